"""Origins and scale factors that preserve precision when columns become Float64 arrays.

Float64 has 53 bits, fewer than an Int64, a Decimal or a Datetime. A computation that is invariant
to shifts therefore subtracts an origin in the native type first:

    origins = compute_origins(rows, groups)              # a table to store in the model
    rows = subtract_origins(rows, origins, groups.ids)   # affected columns become Float64
    centers = add_origins(centers, origins, center_group_ids)

All three return at once if no column needs an origin, and the last two accept None for a model
without that table.
"""

from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.dtypes import get_leaf_dtype, is_time
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import flatten_arrays, get_ticks_per_day, to_floats
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

MAX_EXACT_INTEGER = 2**53
# Above this, Float64 holds an integer but leaves too few fractional bits for a mean.
_MAX_UNSHIFTED_INTEGER = 2**42
_SAMPLE_SIZE = 15  # evenly spaced rows per group, whose median is the origin
_PREFIX = "origin of "
_WIDE_INTEGERS = (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128)
# Squares of magnitudes within 2**±this can be summed over 2**63 rows.
_MAX_SAFE_EXPONENT = 470


def can_exceed_float64(dtype: pl.DataType) -> bool:
    """Return whether some values of `dtype` change in Float64, with times counted in days."""
    return get_leaf_dtype(dtype).base_type() in (
        *_WIDE_INTEGERS,
        pl.Decimal,
        pl.Datetime,
        pl.Duration,
    )


def needs_origin(series: pl.Series) -> bool:
    """Return whether `series` is a Decimal, Datetime or Duration, or has very large integers."""
    if isinstance(series.dtype, pl.List) or not can_exceed_float64(series.dtype):
        return False
    values = flatten_arrays(series)
    return not values.dtype.is_integer() or _has_large_integers(values)


def _has_large_integers(integers: pl.Series) -> bool:
    bounds = (cast(int, bound or 0) for bound in (integers.min(), integers.max()))
    return max(map(abs, bounds)) > _MAX_UNSHIFTED_INTEGER


def compute_origins(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
    """Select a central value per group for each column that `needs_origin`.

    `rows` are ordered by group. The result has a row per group: "group", and "origin of <name>" in
    each such column's own dtype. An origin is null where a group has no value.
    """
    origins = [pl.Series("group", np.arange(len(groups), dtype=np.uint32))]
    for series in filter(needs_origin, rows):
        values = flatten_arrays(series)
        shape = getattr(series.dtype, "shape", ())
        width = int(np.prod(shape))
        medians = pl.concat(
            _select_medians(values.gather_every(width, index), groups.offsets)
            for index in range(width)
        )
        if shape:
            row_major = np.arange(len(medians)).reshape(width, -1).T.ravel()
            medians = medians.gather(row_major).reshape((len(groups), *shape))
        origins.append(medians.alias(_PREFIX + series.name))
    return pl.DataFrame(origins)


def _select_medians(values: pl.Series, offsets: Int64Array) -> pl.Series:
    if values.has_nulls():
        offsets = compute_offsets(values.is_not_null().to_numpy())[offsets]
        values = values.drop_nulls()
    indices = _compute_sample_indices(offsets)
    indices[np.diff(offsets) == 0] = len(values)
    samples = pl.concat([values, values.clear(1)]).gather(indices.ravel())
    ranks = samples.to_physical().rank("ordinal").to_numpy().reshape(indices.shape)
    medians = np.argsort(ranks, axis=1)[:, _SAMPLE_SIZE // 2]
    return samples.gather(np.arange(len(indices)) * _SAMPLE_SIZE + medians)


def _compute_sample_indices(offsets: Int64Array) -> Int64Array:
    """Return evenly spaced row indices, of shape (group_count, _SAMPLE_SIZE)."""
    steps = 2 * np.arange(_SAMPLE_SIZE) + 1
    indices: Int64Array = offsets[:-1, None] + np.diff(offsets)[:, None] * steps // (
        2 * _SAMPLE_SIZE
    )
    return indices


def get_origin(origins: pl.DataFrame | None, name: str) -> pl.Series | None:
    """Return the origin of column `name` for each group, or None if it has none."""
    return None if origins is None else origins.get_column(_PREFIX + name, default=None)


def subtract_origins(
    rows: pl.DataFrame, origins: pl.DataFrame | None, group_ids: NDArray[Any]
) -> pl.DataFrame:
    """Replace each column that has an origin by its Float64 difference from it, times in days."""
    if origins is None or origins.width == 1:
        return rows
    return rows.with_columns(
        subtract_exactly(series, _broadcast_origin(origin, group_ids))
        for series in rows
        if (origin := get_origin(origins, series.name)) is not None
    )


def _broadcast_origin(origin: pl.Series, group_ids: NDArray[Any]) -> pl.Series:
    is_scalar = len(origin) == 1 and not isinstance(origin.dtype, pl.Array)
    return origin if is_scalar else origin.gather(group_ids)


def get_ticks_per_unit(dtype: pl.DataType) -> int:
    """Return the physical value of one day for a time, and of the number 1 otherwise."""
    return int(10**dtype.scale if isinstance(dtype, pl.Decimal) else get_ticks_per_day(dtype))


def subtract_exactly(left: pl.Series, right: pl.Series, *, in_ticks: bool = False) -> pl.Series:
    """Return `left - right` as Float64, subtracted in the native types and then rounded.

    `right` has the length of `left`, or one row. The dtypes may differ. Times are counted in days,
    or with `in_ticks` in the finer of the two time units. A null in `right` counts as zero.
    """
    minuend, subtrahend = flatten_arrays(left), flatten_arrays(right)
    if minuend.dtype.is_float():
        differences = to_floats(minuend.alias(left.name))[:, 0]
        rounded = pl.Series(np.nan_to_num(to_floats(subtrahend)[:, 0]))
        differences = differences - rounded.to_numpy()
        if subtrahend.dtype.is_integer():
            differences -= subtract_exactly(subtrahend, rounded).fill_null(0.0).to_numpy()
    elif subtrahend.dtype.is_float():
        integer_part = subtrahend.cast(pl.Int128, strict=False)
        remainder = subtrahend.cast(pl.Float64) - integer_part.cast(pl.Float64).fill_null(0.0)
        differences = (
            subtract_exactly(minuend, integer_part) - remainder.fill_null(0.0)
        ).to_numpy()
    else:
        differences = _subtract_ticks(minuend, subtrahend, in_ticks)
    result = pl.Series(left.name, differences, nan_to_null=True)
    if isinstance(left.dtype, pl.Array):
        return result.alias("").reshape((len(left), *left.dtype.shape)).alias(left.name)
    return result


def _subtract_ticks(left: pl.Series, right: pl.Series, in_ticks: bool) -> Float64Array:
    units = [get_ticks_per_unit(series.dtype) for series in (left, right)]
    operands = [left.to_physical(), right.to_physical().fill_null(strategy="zero")]
    is_narrow = units[0] == units[1] and all(series.dtype == pl.Int64 for series in operands)
    dtype, limit = (pl.Int64, 2.0**62) if is_narrow else (pl.Int128, 2.0**126)
    wrapped, rounded = [], []
    for series, unit in zip(operands, units):
        factor = max(units) // unit
        integers = series.cast(dtype, wrap_numerical=True)
        wrapped.append(integers if factor == 1 else integers * pl.Series([factor], dtype=dtype))
        rounded.append(series.cast(pl.Float64).to_numpy() * float(factor))
    # Wrapping arithmetic is exact if the difference fits. Otherwise there is no cancellation.
    exact = (wrapped[0] - wrapped[1]).cast(pl.Float64).to_numpy()
    approximate = rounded[0] - rounded[1]
    ticks: Float64Array = np.where(np.abs(approximate) < limit, exact, approximate)
    return ticks if in_ticks or max(units) == 1 else ticks / float(max(units))


def add_origins(
    differences: pl.DataFrame, origins: pl.DataFrame | None, group_ids: NDArray[Any]
) -> pl.DataFrame:
    """Invert `subtract_origins`. Times regain their dtype, and numbers stay Float64."""
    if origins is None or origins.width == 1:
        return differences
    return differences.with_columns(
        add_origin(series, origin.gather(group_ids))
        for series in differences
        if (origin := get_origin(origins, series.name)) is not None
    )


def add_origin(differences: pl.Series, origin: pl.Series, *, native: bool = False) -> pl.Series:
    """Add Float64 `differences` to an `origin` of equal length.

    Times, and with `native` also integers and Decimals, are rounded to the dtype of `origin`.
    """
    values, start = flatten_arrays(differences).fill_nan(None), flatten_arrays(origin)
    if is_time(start.dtype) or (native and not start.dtype.is_float()):
        unit, physical = get_ticks_per_unit(start.dtype), start.to_physical()
        total = (values * float(unit)).round().cast(pl.Int128) + physical.cast(pl.Int128)
        if isinstance(start.dtype, pl.Decimal):
            tick = pl.Series([f"1e-{start.dtype.scale}"]).cast(pl.Decimal(38, start.dtype.scale))
            result = (total.cast(pl.Decimal(38, 0)) * tick).cast(start.dtype)
        else:
            result = total.cast(physical.dtype).cast(start.dtype)
    else:
        result = values + start.cast(pl.Float64)
    if isinstance(origin.dtype, pl.Array):
        result = result.reshape((len(origin), *origin.dtype.shape))
    return result.alias(differences.name)


def check_exact_in_float64(series: pl.Series, error_hint: str = "") -> None:
    """Raise if a cast to Float64 would change a present integer or Decimal of `series`."""
    if not needs_origin(series) or is_time(get_leaf_dtype(series.dtype)):
        return
    values = flatten_arrays(series)
    floats = values.cast(pl.Float64)
    # A Decimal is preserved if it equals the shortest representation of its Float64.
    restored = floats.cast(pl.String) if values.dtype.is_decimal() else floats
    changed = values.filter(restored.cast(values.dtype, strict=False).ne_missing(values))
    if len(changed):
        raise ValueError(
            f'Column "{series.name}" contains {changed[0]}, which Float64 cannot represent '
            f"exactly. {error_hint or 'Exclude it, or cast it to Float64 to accept rounding.'}"
        )


def check_values_stay_distinct(
    series: pl.Series, converted: pl.Series, group_ids: NDArray[Any]
) -> None:
    """Raise if distinct integers or Decimals of one group are equal in `converted`.

    `converted` is the result of `subtract_origins` for `series`. This happens only if the group's
    values span more than 2**53 ticks.
    """
    dtype = get_leaf_dtype(series.dtype)
    if is_time(dtype) or not can_exceed_float64(dtype):
        return
    magnitude = cast(float, flatten_arrays(converted).cast(pl.Float64).abs().max() or 0.0)
    if magnitude * get_ticks_per_unit(dtype) < MAX_EXACT_INTEGER / 2:
        return
    original_count, converted_count = (
        pl.DataFrame({"group": group_ids, "value": values}).n_unique()
        for values in (series, converted)
    )
    if converted_count < original_count:
        raise ValueError(
            f'Column "{series.name}" spans more than 2**53 steps, so Float64 cannot distinguish '
            "some of its values. Cast it to String if it holds identifiers, or to Float64 to "
            "accept rounding."
        )


def compute_float_origins(matrix: Float64Array, offsets: Int64Array) -> Float64Array:
    """Return a central value of each group and column, of shape (group_count, column_count).

    It is the median of evenly spaced rows, so it is a value of the data and ignores a few extreme
    rows. NaN is skipped, and the origin is 0 where no sampled value remains.
    """
    origins = np.zeros((len(offsets) - 1, matrix.shape[1]))
    is_nonempty = np.diff(offsets) > 0
    samples = np.sort(matrix[_compute_sample_indices(offsets)[is_nonempty]], axis=1)
    median_indices = (~np.isnan(samples)).sum(axis=1, keepdims=True) // 2
    origins[is_nonempty] = np.take_along_axis(samples, median_indices, axis=1)[:, 0]
    return np.where(np.isnan(origins), 0.0, origins)


def compute_max_magnitudes(matrix: Float64Array, offsets: Int64Array) -> Float64Array:
    """Return `max(abs(x))` of each group and column, skipping NaN. It is 0 for an empty group."""
    magnitudes = np.zeros((len(offsets) - 1, matrix.shape[1]))
    is_nonempty = np.diff(offsets) > 0
    magnitudes[is_nonempty] = np.fmax.reduceat(np.abs(matrix), offsets[:-1][is_nonempty], axis=0)
    return np.where(np.isnan(magnitudes), 0.0, magnitudes)


def compute_scale_factors(max_magnitudes: Float64Array) -> Float64Array:
    """Return the powers of two to multiply by, so that sums of squares stay within Float64.

    The factor is 1 for ordinary magnitudes. Large ones shrink no more than necessary, so that the
    squares of the other rows do not underflow. Multiplying by a power of two is exact.
    """
    exponents = np.frexp(max_magnitudes)[1]
    shifts = np.where(exponents < -100, -exponents, np.minimum(_MAX_SAFE_EXPONENT - exponents, 0))
    factors: Float64Array = np.ldexp(1.0, np.minimum(shifts, 1022))
    return factors
