"""The mean or median of each group, for `impute`."""

import math
from typing import Literal

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_mine.core.arrays import flatten_lists
from polars_mine.core.dtypes import get_leaf_dtype
from polars_mine.core.numeric import create_infinity_error
from polars_mine.core.origins import MAX_EXACT_INTEGER, can_exceed_float64, check_exact_in_float64

Average = Literal["mean", "median"]

_MAX_ACCURATE_TICKS = 2.0**44  # below this, a Float64 mean is accurate to a fraction of a tick
_OVERFLOW_FACTOR = 2.0**64  # more than any row count


def check_fillable_as_float64(name: str, values: pl.Series) -> pl.Series:
    """Return `values`, or raise if the cast to Float64 that filling needs would change one."""
    error_hint = 'Exclude the column, use method="mode", or cast it to Float64 to accept rounding.'
    check_exact_in_float64(values.alias(name), error_hint)
    return values


def compute_averages(average: Average, name: str, lists: pl.Series) -> pl.Series:
    """Return the average of each list, as Float64 unless the values are temporal.

    Each list is summed sequentially, so the result does not depend on the threads or chunks.
    """
    lists = lists.alias("")
    dtype = get_leaf_dtype(lists.dtype)
    if dtype.is_temporal():
        return _average_ticks(average, lists).cast(dtype)
    if can_exceed_float64(dtype):
        check_fillable_as_float64(name, flatten_lists(lists)[1])
    averages = _average_lists(average, lists)
    if dtype.is_float() and (average == "median" or not np.isfinite(averages.to_numpy()).all()):
        if flatten_lists(lists)[1].is_infinite().any():
            raise create_infinity_error(name)
        if not (is_finite := averages.is_finite()).all():
            scaled = _average_lists(average, lists.cast(pl.List(pl.Float64)) / _OVERFLOW_FACTOR)
            return averages.zip_with(is_finite, scaled * _OVERFLOW_FACTOR)
    return averages


def compute_ordinary_means(rows: pl.DataFrame) -> dict[str, float]:
    """Return the mean of each Float64 or integer column that has no NaN and needs no check.

    This is the fast path without groups. `rows` must have one chunk, so that sums are repeatable.
    """
    columns = [series for series in rows if series.dtype == pl.Float64 or series.dtype.is_integer()]
    if not columns:
        return {}
    numbers = pl.DataFrame(columns)
    integers = numbers.select(cs.integer())
    large_columns = {
        low.name
        for low, high in zip(integers.select(cs.all().min()), integers.select(cs.all().max()))
        if max(-(low[0] or 0), high[0] or 0) > MAX_EXACT_INTEGER
    }
    return {
        name: mean
        for name, mean in numbers.select(cs.all().mean()).row(0, named=True).items()
        if mean is not None and math.isfinite(mean) and name not in large_columns
    }


def _average_lists(average: Average, lists: pl.Series) -> pl.Series:
    averages_in_float64 = lists.dtype in (pl.List(pl.Float64), pl.List(pl.Int64))
    numbers = lists if averages_in_float64 else lists.cast(pl.List(pl.Float64))
    return numbers.list.mean() if average == "mean" else numbers.list.median()


def _average_ticks(average: Average, lists: pl.Series) -> pl.Series:
    estimates = _average_lists(average, lists.to_physical()).round()
    origins = estimates.clip(-(2.0**63), 2.0**63 - 1024).cast(pl.Int64)
    if not (estimates.abs() > _MAX_ACCURATE_TICKS).any():
        return origins
    differences = lists.to_physical().cast(pl.List(pl.Int128)) - origins.cast(pl.Int128)
    return origins + _average_lists(average, differences).round().cast(pl.Int64)
