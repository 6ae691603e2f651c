"""The `measure_drift` verb: compares each column's distribution with that of a reference frame."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
lazy from scipy import special

from polars_mine.core.bins import is_indexed_bins, strip_bin_index
from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_dtypes,
    require_column,
    resolve_columns,
    resolve_keys,
    select_column,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import is_number, is_text, is_time
from polars_mine.core.encoding import encode_values
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.numeric import create_infinity_error
from polars_mine.core.origins import get_ticks_per_unit
from polars_mine.core.validation import check_integer
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array

_OUTPUT_DTYPES = {"column": pl.String, "psi": pl.Float64, "p_value": pl.Float64}
_MIN_CATEGORY_COUNT = 10  # rarer categories share a bin, if there are more than `bins` categories
_EMPTY_BIN_COUNT = 0.5


class _ValueCounts(NamedTuple):
    """One entry per group and distinct value, ascending. The missing value is last in its group."""

    group_ids: Int64Array
    is_missing: BoolArray
    current: Float64Array
    reference: Float64Array


@include_parameter_docs()
def measure_drift(
    frame: pl.LazyFrame,
    reference: pl.DataFrame | pl.LazyFrame,
    columns: ColumnSelection | None = None,
    *,
    bins: int = 10,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Measure how much each column's distribution differs from that in `reference`.

    Parameters
    ----------
    reference
        The rows to compare with, such as those on which a model was fitted.
    columns
        The default is every scalar numeric or categorical column that both frames have.
    bins
        The number of quantile bins of `reference` for a numeric column. Each category is a bin, but
        in a column of more than `bins` categories, those with fewer than 10 rows share one.
    by

    Returns
    -------
    One row per `column`, with the population stability index `psi`, and the `p_value` of Pearson's
    chi-squared test on the same bins. Missing values form a bin. Both are null for a group that
    `reference` lacks.

    Examples
    --------
    >>> before = pl.DataFrame({"plan": ["free"] * 80 + ["pro"] * 20})
    >>> after = pl.DataFrame({"plan": ["free"] * 60 + ["pro"] * 40})
    >>> after.mine.measure_drift(before).with_columns(pl.col(pl.Float64).round(3)).rows()
    [('plan', 0.196, 0.002)]
    """
    if not isinstance(reference, pl.DataFrame | pl.LazyFrame):
        raise TypeError(
            f"`reference` must be a DataFrame or a LazyFrame; got {type(reference).__name__}."
        )
    check_integer("bins", bins, minimum=2)
    schema, reference_schema = frame.collect_schema(), reference.collect_schema()
    keys = resolve_keys(schema, by)
    if columns is None:
        columns = [name for name in schema if name in reference_schema and _is_scalar(schema[name])]
    names = resolve_columns(schema, columns, exclude=keys)
    requirement = "`measure_drift` requires scalar numeric or categorical columns"
    check_dtypes(schema, names, _is_scalar, requirement=requirement, error_hint="Omit it.")
    for name in (*keys, *names):
        dtype = require_column(reference_schema, name, "reference")
        if _classify_dtype(dtype) != _classify_dtype(schema[name]):
            raise TypeError(
                f'Column "{name}" is {schema[name]}, but {dtype} in `reference`. Cast one of them.'
            )
    reference_plan = reference.lazy().select(map(select_column, (*keys, *names)))
    return map_frame(
        frame,
        "measure_drift",
        (*keys, *names),
        partial(_compute_drift, reference_plan, keys, names, int(bins)),
        build_keyed_schema(schema, keys, _OUTPUT_DTYPES),
        by=keys,
    )


def _is_scalar(dtype: pl.DataType) -> bool:
    return is_text(dtype) or (is_number(dtype) and not dtype.is_nested())


def _classify_dtype(dtype: pl.DataType) -> object:
    """Return a value that is equal for dtypes whose values can be compared."""
    if dtype.base_type() in (pl.Date, pl.Datetime):
        return "local time" if getattr(dtype, "time_zone", None) is None else "instant"
    return "label" if is_text(dtype) else "number" if dtype.is_numeric() else dtype.base_type()


def _compute_drift(
    reference: pl.LazyFrame,
    keys: tuple[str, ...],
    names: tuple[str, ...],
    bin_count: int,
    rows: pl.DataFrame,
) -> pl.DataFrame:
    groups, reference_rows = Groups.from_frame(rows, keys), reference.collect()
    reference_groups = Groups.from_known_keys(reference_rows, groups.keys)
    rows = groups.sort_by_group(rows)
    reference_rows = reference_groups.sort_by_group(reference_rows)
    scores = np.empty((len(groups), len(names), 2))
    for index, name in enumerate(names):
        counts = _count_values(rows[name], groups, reference_rows[name], reference_groups)
        assign_bins = _bin_categories if is_text(rows.schema[name]) else _bin_numbers
        scores[:, index] = _score_bins(counts, assign_bins(counts, bin_count), len(groups))
    scores[reference_groups.sizes == 0] = np.nan
    group_ids = np.flatnonzero(groups.sizes)
    columns = (
        pl.Series(names).gather(np.tile(np.arange(len(names)), len(group_ids))),
        *(pl.Series(values, nan_to_null=True) for values in scores[group_ids].reshape(-1, 2).T),
    )
    result = pl.DataFrame(dict(zip(_OUTPUT_DTYPES, columns)))
    return prepend_group_keys(groups.keys, np.repeat(group_ids, len(names)), result)


def _convert_values(values: pl.Series, other_dtype: pl.DataType) -> pl.DataFrame:
    """Return `values` in a dtype that can be concatenated with the other side's, NaN as null."""
    name, dtype, values = values.name, values.dtype, values.alias("value")
    if is_text(dtype):
        values = (strip_bin_index(values) if is_indexed_bins(dtype) else values).cast(pl.String)
    elif dtype.is_float():
        if values.is_infinite().any():
            raise create_infinity_error(name)
        values = values.cast(pl.Float64).fill_nan(None)
    elif is_time(dtype) and dtype != other_dtype:
        factor = get_ticks_per_unit(pl.Duration("ns")) // get_ticks_per_unit(dtype)
        values = values.to_physical().cast(pl.Int128) * factor
    return values.to_frame("value")


def _count_values(
    values: pl.Series, groups: Groups, reference_values: pl.Series, reference_groups: Groups
) -> _ValueCounts:
    sides = (
        _convert_values(values, reference_values.dtype),
        _convert_values(reference_values, values.dtype),
    )
    codes, vocabulary = encode_values(pl.concat(sides, how="vertical_relaxed").to_series())
    radix = len(vocabulary) + 1
    group_ids = np.concatenate([groups.ids, reference_groups.ids]).astype(np.int64)
    # The lowest bit marks a reference row.
    keys = (group_ids * radix + codes) * 2 + (np.arange(len(codes)) >= len(values))
    keys.sort()
    is_first = np.diff(keys >> 1, prepend=-1) > 0
    indices, is_reference = np.cumsum(is_first) - 1, keys & 1
    value_groups, value_codes = np.divmod(keys[is_first] >> 1, radix)
    counts = (
        np.bincount(indices, flags).astype(float) for flags in (1 - is_reference, is_reference)
    )
    return _ValueCounts(value_groups, value_codes == len(vocabulary), *counts)


def _bin_numbers(counts: _ValueCounts, bin_count: int) -> Int64Array:
    """Return each entry's bin. A tied value that fills a whole quantile gets a separate bin."""
    group_ids, present = counts.group_ids, counts.reference * ~counts.is_missing
    totals = np.maximum(np.bincount(group_ids, present)[group_ids], 1)
    preceding = np.cumsum(present) - present
    preceding -= preceding[np.searchsorted(group_ids, group_ids)]
    # Values above the reference's maximum stay in its last bin.
    quantiles = np.minimum(preceding, totals - 1) * bin_count // totals
    is_separate = counts.is_missing | ((present > 1) & (present * bin_count >= totals))
    is_start = (np.diff(group_ids, prepend=-1) > 0) | (np.diff(quantiles, prepend=0) != 0)
    bin_indices: Int64Array = np.cumsum(is_start | is_separate | np.roll(is_separate, 1)) - 1
    return bin_indices


def _bin_categories(counts: _ValueCounts, bin_count: int) -> Int64Array:
    """Return each entry's bin. The bin of a group's rare categories follows all other bins."""
    group_ids, entry_count = counts.group_ids, len(counts.group_ids)
    is_rare = (counts.current + counts.reference < _MIN_CATEGORY_COUNT) & ~counts.is_missing
    is_rare &= np.bincount(group_ids, ~counts.is_missing)[group_ids] > bin_count
    return np.where(is_rare, entry_count + group_ids, np.arange(entry_count))


def _score_bins(counts: _ValueCounts, bin_ids: Int64Array, group_count: int) -> Float64Array:
    """Return each group's PSI and p-value, of shape (group_count, 2)."""
    bin_groups = np.full(bin_ids.max(initial=-1) + 1, -1)
    bin_groups[bin_ids] = counts.group_ids
    is_used = bin_groups >= 0
    bin_groups = bin_groups[is_used]

    def sum_per_group(values: Float64Array) -> Float64Array:
        return np.bincount(bin_groups, values, group_count).astype(np.float64)

    observed = np.stack([np.bincount(bin_ids, side)[is_used] for side in counts[2:]])
    totals = np.maximum(np.stack([sum_per_group(side)[bin_groups] for side in observed]), 1)
    shares = observed / totals
    expected = totals * observed.sum(axis=0) / totals.sum(axis=0)
    statistics = sum_per_group((np.square(observed - expected) / expected).sum(axis=0))
    freedoms = np.bincount(bin_groups, minlength=group_count) - 1
    p_values = np.where(freedoms > 0, special.chdtrc(np.maximum(freedoms, 1), statistics), 1.0)
    # An empty bin counts as half a row, but as no more than the other side's share.
    shares = np.where(observed > 0, shares, np.minimum(_EMPTY_BIN_COUNT / totals, shares[::-1]))
    psi = sum_per_group((shares[0] - shares[1]) * np.log(shares[0] / shares[1]))
    return np.stack([psi, p_values], axis=1)
