"""Infers the dtype of items that were read as text, and converts them to it."""

from dataclasses import dataclass
from typing import Self

import polars as pl
from polars._typing import PolarsDataType

from polars_mine.core.arrays import flatten_lists
from polars_mine.io.source import ParseError
from polars_mine.patterns.items import check_item_dtype

# Text that an Int64 prints back unchanged: "007" and "+7" are not the item 7.
INTEGER_PATTERN = r"^(?:0|-?[1-9][0-9]{0,17})$"


def resolve_item_dtype(dtype: PolarsDataType, verb: str) -> pl.DataType:
    """Return the argument `dtype` as an instance, if items can have it."""
    instance = pl.Series(dtype=dtype).dtype
    check_item_dtype(instance, "dtype", verb)
    return instance


@dataclass(frozen=True)
class ItemType:
    dtype: PolarsDataType
    is_inferred: bool = False

    @classmethod
    def from_sample(cls, dtype: PolarsDataType | None, sample: pl.Series) -> Self:
        """Return `dtype`, or else Int64 if every item in the lists `sample` is an integer."""
        if dtype is not None:
            return cls(dtype)
        _, items = flatten_lists(sample)
        is_integer = len(items) and items.str.contains(INTEGER_PATTERN).all()
        has_fraction = items.str.ends_with(".0")
        is_mixed = has_fraction.any() and not has_fraction.all()
        if is_mixed and items.str.strip_suffix(".0").str.contains(INTEGER_PATTERN).all():
            example = items.filter(has_fraction)[0]
            raise ParseError(
                f"some integer items are written as floats, such as {example}. "
                "Pass dtype=pl.Int64 if 7 and 7.0 are one item, or dtype=pl.String if they are two."
            )
        return cls(pl.Int64 if is_integer else pl.String, is_inferred=True)

    def cast_items(self, lists: pl.Series, line_numbers: pl.Series) -> pl.Series:
        """Cast a List(String) column. Raise for an item that the dtype would change or lose."""
        if self.dtype == pl.String:
            return lists
        if self.dtype.is_integer() and not self.is_inferred:
            lists = lists.list.eval(pl.element().str.strip_suffix(".0"))  # as pandas writes them
        converted = lists.cast(pl.List(self.dtype), strict=False)
        (offsets, text), (_, items) = flatten_lists(lists), flatten_lists(converted)
        is_invalid = items.is_null()
        if self.is_inferred:
            # Only a sign or a zero sorts before "1", so few items need the pattern.
            indices = (text < "1").arg_true()
            is_altered = ~text.gather(indices).str.contains(INTEGER_PATTERN)
            is_invalid = is_invalid.scatter(indices.filter(is_altered), True)
        for index in is_invalid.arg_true().head(1):
            origin = ", the dtype inferred from the first lines" if self.is_inferred else ""
            raise ParseError(
                f"the item {text[index]!r} cannot be stored unchanged as {self.dtype}{origin}. "
                "Pass dtype=pl.String, or correct it.",
                line_numbers[int(offsets.searchsorted(index, "right")) - 1],
            )
        return converted
