"""Chooses the origin and the unit of coordinates so that their differences lose no precision.

One hour is not a Float64 number of days, and the square of 1e200 is not a Float64 at all. Points
may therefore hold coordinates times a constant, which `KernelMetric.divisor` removes.
"""

import math
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.dtypes import get_leaf_dtype
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import flatten_arrays, to_floats, to_matrix
from polars_mine.core.origins import (
    MAX_EXACT_INTEGER,
    check_values_stay_distinct,
    compute_float_origins,
    compute_max_magnitudes,
    get_origin,
    get_ticks_per_unit,
    needs_origin,
    subtract_exactly,
)
from polars_mine.kernels.neighbors.magnitudes import find_exponent_range
from polars_mine.kernels.neighbors.points import (
    DIVISION,
    DTW,
    MINKOWSKI,
    SPARSE_EUCLIDEAN,
    SPARSE_TANIMOTO,
    SQUARE_ROOT,
    SQUARED_EUCLIDEAN,
    TANIMOTO,
    KernelMetric,
    Points,
    RaggedArray,
)
from polars_mine.kernels.runtime.types import Float64Array

MAX_SAFE_EXPONENT = 500  # of a coordinate; sums of 2**20 squared differences stay finite
MIN_SAFE_EXPONENT = -450  # of a coordinate; the square of its last bit stays a normal Float64
_MIN_SQUARABLE_EXPONENT = -505
_SAMPLE_SIZE = 15  # rows per group
_MAX_DECIMAL_TICKS = 10**9
_MAX_DIFFERENCE_ERROR = 1e-3  # relative
_MAX_CENTER_RATIO = 2.0**16  # of a scaler's center to the typical magnitude of its column


def choose_ticks_per_unit(rows: pl.DataFrame) -> int:
    """Return a multiplier that turns the days and Decimals of `rows` into integers."""
    return math.lcm(*map(_choose_column_ticks, rows))


def _choose_column_ticks(series: pl.Series) -> int:
    dtype = get_leaf_dtype(series.dtype)
    if isinstance(dtype, pl.Datetime | pl.Duration):
        # Depend on the values, not on the time unit, so that equal times give equal distances.
        return get_ticks_per_unit(
            pl.Duration("ns" if dtype.time_unit == "ns" and has_nanoseconds(series) else "us")
        )
    return min(get_ticks_per_unit(dtype), _MAX_DECIMAL_TICKS)


def has_nanoseconds(series: pl.Series) -> bool:
    """Return whether any time of `series`, whose unit is "ns", is a fractional microsecond."""
    return bool((flatten_arrays(series).to_physical() % 1000 != 0).any())


def convert_to_ticks(
    rows: pl.DataFrame, origins: pl.DataFrame, group_ids: NDArray[Any], ticks_per_unit: int
) -> pl.DataFrame:
    """Return `subtract_origins(rows, ...)`, with each shifted column times `ticks_per_unit`."""

    def convert_column(series: pl.Series, origin: pl.Series) -> pl.Series:
        dtypes = [get_leaf_dtype(operand.dtype) for operand in (series, origin)]
        column_ticks = 1 if dtypes[0].is_float() else max(map(get_ticks_per_unit, dtypes))
        is_scalar = len(origin) == 1 and not isinstance(origin.dtype, pl.Array)
        subtrahend = origin if is_scalar else origin.gather(group_ids)
        ticks = to_floats(subtract_exactly(series, subtrahend, in_ticks=True))
        # Both ratios are integers, so one correctly rounded division remains.
        common_divisor = math.gcd(ticks_per_unit, column_ticks)
        values = (
            ticks * float(ticks_per_unit // common_divisor) / float(column_ticks // common_divisor)
        )
        return pl.Series(
            series.name, values.reshape(len(series), *getattr(series.dtype, "shape", ()))
        )

    return rows.with_columns(
        convert_column(series, origin)
        for series in rows
        if (origin := get_origin(origins, series.name)) is not None
    )


def check_differences_preserved(series: pl.Series, shifted: pl.Series, groups: Groups) -> None:
    """Raise if rounding to `shifted` changes the difference of two values in one group."""
    check_values_stay_distinct(series, shifted, groups.ids)
    if not series.dtype.is_integer() or not (np.abs(to_floats(shifted)) > MAX_EXACT_INTEGER).any():
        return
    table = pl.DataFrame({"group": groups.ids, "exact": series, "rounded": shifted})
    table = table.drop_nulls("exact").sort("group", "exact")
    exact_differences = subtract_exactly(table["exact"][1:], table["exact"][:-1]).to_numpy()
    errors = np.abs(np.diff(table["rounded"].to_numpy()) - exact_differences)
    if (errors > _MAX_DIFFERENCE_ERROR * exact_differences)[
        np.diff(table["group"].to_numpy()) == 0
    ].any():
        raise ValueError(
            f'Column "{series.name}" spans more than 2**53, so Float64 cannot represent the '
            "differences of its closest values. Cast it to String if it holds identifiers, or to "
            "Float64 to accept rounding."
        )


def has_wide_values(series: pl.Series) -> bool:
    """Return whether `series` is a Decimal, a time in nanoseconds, or has integers past 2**53."""
    dtype = get_leaf_dtype(series.dtype)
    if getattr(dtype, "time_unit", "ns") != "ns" or not needs_origin(series):
        return False
    return not dtype.is_integer() or bool((np.abs(to_floats(series)) >= MAX_EXACT_INTEGER).any())


def rank_natively(series: pl.Series) -> pl.Series:
    """Replace each value by its dense rank, which keeps order and equality exact in Float64."""
    ranks = flatten_arrays(series).rank("dense")
    if isinstance(series.dtype, pl.Array):
        ranks = ranks.reshape((len(series), *series.dtype.shape))
    return ranks.alias(series.name)


def broadcast_to_rows(table: Float64Array, groups: Groups) -> Float64Array:
    """Return a table with a row per group in a shape that broadcasts over the groups' rows."""
    return table if len(groups) == 1 else np.repeat(table, groups.sizes, axis=0)


def compute_lossless_origins(matrix: Float64Array, groups: Groups) -> Float64Array:
    """Return a central value per group and column, or 0 where it would round smaller values."""
    origins = compute_float_origins(matrix, groups.offsets)
    row_origins = broadcast_to_rows(origins, groups)
    is_rounded = (matrix - row_origins) + row_origins != matrix
    is_rounded &= np.abs(matrix) < np.abs(row_origins)
    is_nonempty = groups.sizes > 0
    is_lossy = np.logical_or.reduceat(is_rounded, groups.offsets[:-1][is_nonempty], axis=0)
    origins[is_nonempty] *= ~is_lossy
    return origins


def replace_extreme_centers(
    scales: pl.DataFrame, rows: pl.DataFrame, groups: Groups
) -> pl.DataFrame:
    """Replace each center of a linear scaler that an extreme row has moved far from the others.

    Subtracting such a center would round them all to one value. Differences do not depend on it.
    """
    sample_sizes = np.minimum(groups.sizes, _SAMPLE_SIZE)
    sample = Groups.from_offsets(compute_offsets(sample_sizes))
    group_ids = sample.ids
    sample_positions = np.arange(len(group_ids)) - sample.offsets[group_ids]
    matrix = to_matrix(
        rows[
            pl.Series(
                groups.offsets[group_ids]
                + sample_positions * groups.sizes[group_ids] // sample_sizes[group_ids]
            )
        ]
    )
    magnitudes = np.where(matrix == 0, np.nan, np.abs(matrix))
    typical_magnitudes = compute_float_origins(magnitudes, sample.offsets).T.ravel()
    centers = scales["center"].to_numpy()
    is_extreme = np.abs(centers) / _MAX_CENTER_RATIO > typical_magnitudes
    if not is_extreme.any():
        return scales
    origins = compute_float_origins(matrix, sample.offsets).T.ravel()
    new_centers = pl.Series(np.where(is_extreme, origins, centers), nan_to_null=True)
    return scales.with_columns(center=new_centers)


def normalize_bag_magnitudes(ragged: RaggedArray) -> RaggedArray:
    """Scale each sparse vector by a power of two if a product of squared norms could overflow."""
    min_exponent, max_exponent = find_exponent_range(ragged.values.view(np.int64))
    if max(-min_exponent, max_exponent) < MAX_SAFE_EXPONENT // 4:
        return ragged
    exponents = np.frexp(compute_max_magnitudes(ragged.values[:, None], ragged.offsets)[:, 0])[1]
    return ragged._replace(
        values=np.ldexp(ragged.values, -np.repeat(exponents, np.diff(ragged.offsets)))
    )


def get_coordinate_scale(points: Points) -> float:
    """Return the ratio of a length between `points.rows` to the same length as a distance."""
    metric = points.metric
    is_chord = metric.formula == SQUARED_EUCLIDEAN and metric.transform != SQUARE_ROOT
    return 1.0 if is_chord or metric.formula > MINKOWSKI else metric.divisor


def scale_metric(metric: KernelMetric, factor: float) -> KernelMetric:
    """Return the metric that gives unchanged distances on coordinates times `factor`."""
    if factor == 1 or metric.formula in (TANIMOTO, SPARSE_TANIMOTO):
        return metric
    transform = SQUARE_ROOT if metric.transform == SQUARE_ROOT else DIVISION
    return metric._replace(transform=transform, divisor=metric.divisor * factor)


def scale_points(points: Points, factor: float) -> Points:
    """Multiply the coordinates by the power of two `factor`, which changes no distance."""
    if factor == 1:
        return points
    with np.errstate(over="ignore"):
        return points._replace(
            metric=scale_metric(points.metric, factor),
            rows=points.rows * factor,
            columns=points.columns * factor,
            ragged=points.ragged._replace(values=points.ragged.values * factor),
        )


def compute_exponent_range(*point_sets: Points) -> tuple[int, int]:
    """Return the lowest and highest exponent of the coordinates, or (0, 0) if none is squared."""
    metric = point_sets[0].metric
    if metric.formula in (SPARSE_EUCLIDEAN, SPARSE_TANIMOTO, DTW):
        arrays = [points.ragged.values for points in point_sets]
    elif metric.transform == SQUARE_ROOT or metric.formula in (MINKOWSKI, TANIMOTO):
        arrays = [points.rows for points in point_sets]
    else:
        return 0, 0
    min_exponent, max_exponent = zip(
        *(find_exponent_range(array.ravel().view(np.int64)) for array in arrays)
    )
    return int(min(min_exponent)), int(max(max_exponent))


def choose_scale_factor(points: Points) -> float:
    """Return the power of two that keeps the squared differences of `points` within Float64.

    It is 1 for ordinary data, and where shrinking the largest values would lose the smallest.
    """
    min_exponent, max_exponent = compute_exponent_range(points)
    shift = MAX_SAFE_EXPONENT - 1 - max_exponent
    if shift < 0:
        return 2.0**shift if min_exponent + shift >= _MIN_SQUARABLE_EXPONENT else 1.0
    # Half of the headroom is left for new rows, and for sums over clusters.
    return 2.0 ** max(min(MIN_SAFE_EXPONENT - min_exponent, shift - min(shift // 2, 64)), 0)
