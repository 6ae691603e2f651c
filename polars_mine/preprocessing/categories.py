"""The categories of a nominal column in each group: their text form, encoding and lookup."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_mine.core.bins import is_indexed_bins, strip_bin_index
from polars_mine.core.dtypes import is_text
from polars_mine.core.encoding import encode_labels, encode_values, lookup_vocabulary_codes
from polars_mine.core.groups import Groups
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array


def is_category_dtype(dtype: pl.DataType) -> bool:
    return is_text(dtype) or dtype.is_integer() or dtype in (pl.Boolean, pl.Date)


def format_categories(source: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return the text under which a model stores each value."""
    if is_indexed_bins(dtype):
        return strip_bin_index(source)
    if dtype.is_float() or dtype.is_decimal():
        integral_values = pl.when(source == source.floor()).then(source)
        return integral_values.cast(pl.Int128, strict=False).cast(pl.String)
    return source.cast(pl.String)


def _format_labels(labels: pl.Series) -> pl.Series:
    if labels.dtype == pl.String:
        return labels
    text = format_categories(pl.first(), labels.dtype)
    return labels.to_frame().select(text).to_series()


class EncodedCategories(NamedTuple):
    table: (
        pl.DataFrame
    )  # pairs of "group" and "value", ascending with null last; some may not occur
    codes: UInt32Array  # each row's index in `table`


def encode_categories(
    values: pl.Series, groups: Groups, *, is_compiler_loaded: bool = False
) -> EncodedCategories:
    """Encode `values`, which are ordered by group. Null is a category."""
    codes, labels = encode_values(values, is_compiler_loaded=is_compiler_loaded)
    labels, radix = _format_labels(labels).extend_constant(None, 1), len(labels) + 1
    if len(groups) == 1 and radix <= 2 * len(codes):
        pairs, pair_codes = np.arange(radix), codes
    else:
        distinct_pairs, pair_codes = encode_labels(
            pl.Series(groups.ids.astype(np.int64) * radix + codes)
        )
        pairs = distinct_pairs.to_numpy()
        labels = labels.gather(pairs % radix)
    table = {"group": (pairs // radix).astype(np.uint32), "value": labels}
    return EncodedCategories(pl.DataFrame(table), pair_codes)


@dataclass(frozen=True)
class CategoryLookup:
    """Maps each pair of group and value to its output, or to null if the fit did not see it."""

    vocabulary: pl.Series
    keys: Int64Array  # ascending, and terminated by a sentinel
    outputs: pl.Series  # aligned with `keys`

    @classmethod
    def from_table(cls, table: pl.DataFrame, outputs: pl.Series) -> Self:
        """`table` has distinct pairs of "group" and "value", and `outputs` is aligned with it."""
        vocabulary = table["value"].drop_nulls().unique()
        keys = _compute_pair_keys(vocabulary, table["value"], table["group"])
        order = np.argsort(keys)
        sorted_outputs = outputs.gather(order).extend_constant(None, 1)
        return cls(vocabulary, np.append(keys[order], np.iinfo(np.int64).max), sorted_outputs)

    def build_expression(
        self, source: pl.Expr, dtype: pl.DataType, group: pl.Expr | None
    ) -> pl.Expr:
        """Return the output of each row of `source`. `group` is None without `by`."""
        # A fraction has no text form here, and must not match the null category.
        text = format_categories(source, dtype)
        if not is_category_dtype(dtype):
            text = pl.coalesce(text, source.cast(pl.String))
        pairs = pl.struct(value=text, group=pl.lit(0) if group is None else group)
        return pairs.map_batches(self, self.outputs.dtype, is_elementwise=True)

    def __call__(self, pairs: pl.Series) -> pl.Series:
        keys = _compute_pair_keys(self.vocabulary, *pairs.struct.unnest())
        indices = np.searchsorted(self.keys, keys)
        return self.outputs.gather(np.where(self.keys[indices] == keys, indices, -1))


def _compute_pair_keys(vocabulary: pl.Series, values: pl.Series, group: pl.Series) -> Int64Array:
    codes = lookup_vocabulary_codes(vocabulary, values).fill_null(len(vocabulary) + 1)
    return (group.cast(pl.Int64).fill_null(-1) * (len(vocabulary) + 2) + codes).to_numpy()
