"""Conversion of numeric columns to and from Float64, and detection of missing values."""

from collections.abc import Iterable
from datetime import timedelta
from typing import cast

import numpy as np
import polars as pl

from polars_mine.core.columns import check_dtypes, select_column
from polars_mine.core.dtypes import get_inner_dtype, get_leaf_dtype, is_number, is_time
from polars_mine.kernels.runtime.types import BoolArray, Float64Array

_MAX_MAGNITUDE = 1e303
_TICKS_PER_DAY = {"ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def check_numeric_columns(schema: pl.Schema, names: Iterable[str], verb: str) -> None:
    error_hint = "Cast it, exclude it, or encode it with .mine.binarize() first."
    check_dtypes(
        schema, names, is_number, requirement=f"`{verb}` needs numbers", error_hint=error_hint
    )


def get_ticks_per_day(dtype: pl.DataType) -> float:
    """Return the physical units per day of a Datetime or Duration, and otherwise 1."""
    return _TICKS_PER_DAY[dtype.time_unit] if isinstance(dtype, pl.Datetime | pl.Duration) else 1.0


def cast_to_float(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert a scalar numeric column to Float64, with times in days. NaN is preserved."""
    if not dtype.is_temporal():
        return expr.cast(pl.Float64)
    return expr.to_physical().cast(pl.Float64) / get_ticks_per_day(dtype)


def restore_dtype[Values: (pl.Expr, pl.Series)](values: Values, dtype: pl.DataType) -> Values:
    """Invert `cast_to_float` for times. Other numbers stay Float64, as they may be fractional."""
    if not dtype.is_temporal():
        return values
    return (values * get_ticks_per_day(dtype)).round().cast(pl.Int64).cast(dtype)


def convert_distance(name: str, distance: float | timedelta, schema: pl.Schema) -> float:
    """Return the option `name` as a float. A timedelta becomes days, and needs a time column."""
    if not isinstance(distance, timedelta):
        return float(distance)
    if not any(is_time(get_leaf_dtype(dtype)) for dtype in schema.dtypes()):
        raise TypeError(
            f"`{name}` is a timedelta, but none of the columns {schema.names()} is a Date, "
            "Datetime or Duration. Pass a number."
        )
    return distance / timedelta(days=1)


def create_infinity_error(name: str) -> ValueError:
    return ValueError(
        f'"{name}" holds infinity, which cannot be measured. Filter those rows out, '
        f'or make them missing with pl.col("{name}").replace([-math.inf, math.inf], None).'
    )


def _check_magnitude(name: str, extreme_value: float) -> None:
    if np.isinf(extreme_value):
        raise create_infinity_error(name)
    if abs(extreme_value) > _MAX_MAGNITUDE:
        raise ValueError(
            f'"{name}" contains {extreme_value:g}, and sums above {_MAX_MAGNITUDE:g} overflow. '
            "Rescale the column, or make the value missing if it is a placeholder."
        )


def list_feature_names(schema: pl.Schema) -> list[str]:
    """Return a name per column of `to_matrix`. An Array "v" gives "v[0]", "v[1]", ..."""
    return [
        f"{name}[{i}]" if isinstance(dtype, pl.Array) else name
        for name, dtype in schema.items()
        for i in range(_count_features(dtype))
    ]


def _count_features(dtype: pl.DataType) -> int:
    return int(np.prod(dtype.shape)) if isinstance(dtype, pl.Array) else 1


def flatten_arrays(series: pl.Series) -> pl.Series:
    """Return the elements of an Array column in row-major order, or any other column unchanged."""
    series = series.alias("")  # Polars reads a name such as "^a$" as a pattern
    while isinstance(series.dtype, pl.Array):
        if series.has_nulls():
            # A null row must yield `size` nulls, whereas `explode` would yield one.
            null_row = pl.Series([[None] * series.dtype.size], dtype=series.dtype)
            series = series.zip_with(series.is_not_null(), null_row)
        series = series.arr.explode()
    return series


def to_floats(series: pl.Series) -> Float64Array:
    """Return a column as a Float64 array of shape (rows, width), with NaN where it is missing."""
    row_count, width = len(series), _count_features(series.dtype)
    name, series = series.name, flatten_arrays(series)
    dtype = series.dtype
    physical = series.to_physical() if dtype.is_temporal() else series
    values = physical.cast(pl.Float64).to_numpy()
    if dtype.is_float():
        bounds = (
            cast(float, bound or 0.0) for bound in (series.min(), series.max())
        )  # they skip NaN
        _check_magnitude(name, max(bounds, key=abs))
    return (values / get_ticks_per_day(dtype) if dtype.is_temporal() else values).reshape(
        row_count, width
    )


def to_floats_unchecked(series: pl.Series) -> Float64Array:
    """Like `to_floats`, for a caller that detects infinity in its own pass."""
    return series.to_numpy()[:, None] if series.dtype == pl.Float64 else to_floats(series)


def to_matrix(frame: pl.DataFrame) -> Float64Array:
    """Return numeric columns as a row-major Float64 matrix, which may share Polars' buffer."""
    blocks = [to_floats(series) for series in frame]
    if len(blocks) == 1:
        return np.ascontiguousarray(blocks[0])
    matrix = np.empty((frame.height, sum(block.shape[1] for block in blocks)))
    # Strided writes are several times faster while their rows stay in the cache.
    block_size = max(2**15 // matrix.shape[1], 2048)
    for start in range(0, frame.height, block_size):
        rows = slice(start, start + block_size)
        np.concatenate([block[rows] for block in blocks], axis=1, out=matrix[rows])
    return matrix


def from_floats(matrix: Float64Array, dtype: pl.DataType) -> pl.Series:
    """Invert `to_floats` for a column of `dtype`, as `restore_dtype` does. NaN becomes null."""
    values = pl.Series(matrix.ravel(), nan_to_null=True)
    if isinstance(dtype, pl.Array):
        return values.reshape((len(matrix), *dtype.shape))
    return restore_dtype(values, dtype)


def from_matrix(matrix: Float64Array, schema: pl.Schema) -> pl.DataFrame:
    """Invert `to_matrix` for the columns of `schema`, as `from_floats` does."""
    if all(dtype.is_numeric() for dtype in schema.dtypes()):  # faster for wide frames
        return pl.DataFrame(dict(zip(schema, matrix.T)), nan_to_null=True)
    blocks = np.split(matrix, np.cumsum(list(map(_count_features, schema.dtypes())))[:-1], axis=1)
    return pl.DataFrame(dict(zip(schema, map(from_floats, blocks, schema.dtypes()))))


def is_missing(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return whether each value is null or NaN, or is an Array that contains either."""
    if isinstance(dtype, pl.Array):
        is_element_missing = is_missing(pl.element(), get_inner_dtype(dtype))
        return expr.arr.eval(is_element_missing).arr.any().fill_null(True)
    return expr.is_nan().fill_null(True) if dtype.is_float() else expr.is_null()


def compute_complete_mask(frame: pl.DataFrame, names: Iterable[str]) -> BoolArray | None:
    """Return a mask of the rows without missing values in `names`, or None if all."""
    nullable_columns = [
        series for series in map(frame.get_column, names) if _may_be_missing(series)
    ]
    if not nullable_columns:
        return None
    has_missing = pl.any_horizontal(
        is_missing(select_column(series.name), series.dtype) for series in nullable_columns
    )
    is_complete = frame.select(~has_missing).to_series()
    return None if is_complete.all() else is_complete.to_numpy()


def _may_be_missing(series: pl.Series) -> bool:
    if series.has_nulls():
        return True
    if isinstance(series.dtype, pl.Array):
        return _may_be_missing(flatten_arrays(series))
    # A sum is the fastest pass that detects NaN.
    return series.dtype.is_float() and bool(np.isnan(float(series.sum())))
