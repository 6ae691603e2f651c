"""Centers and scales for `normalize` that stay accurate far from zero.

Where the spread is tiny relative to the center, one Float64 cannot hold the center accurately, and
64-bit values are rounded before it is subtracted. The statistics are then computed again, on exact
differences from an origin near the center, and x is scaled as `(x - origin - offset) / scale`.
The origin is "origin_ticks" for dtypes that `can_exceed_float64`, and otherwise "center".
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from polars_mine.core.arrays import (
    build_list_series,
    compute_offsets,
    flatten_lists,
    gather_list_series,
)
from polars_mine.core.columns import select_column
from polars_mine.core.expressions import (
    get_element_dtype,
    get_feature_dtypes,
    split_elements,
    to_nullable_float,
)
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import (
    cast_to_float,
    create_infinity_error,
    list_feature_names,
    to_floats,
)
from polars_mine.core.origins import can_exceed_float64, get_ticks_per_unit
from polars_mine.core.step import Tables
from polars_mine.kernels.runtime.types import BoolArray, Float64Array
from polars_mine.preprocessing.ticks import round_to_ticks
from polars_mine.statistics import scaling
from polars_mine.statistics.scaling import ScalerOptions

FeatureOrigins = Mapping[str, pl.Series]  # for each feature, the origin of each group
# Returns "center", "scale", "low" and "high" of the differences, for each feature and group.
DifferenceStatistics = Callable[[FeatureOrigins], pl.DataFrame]

_MIN_RELATIVE_SCALE = 2.0**-20  # above this, rounding the center shifts results by under 2**-33
_MIN_ORDINARY_RANGE = 2.0**-90  # from here to its inverse, squares stay within Float64
_MAX_ORIGIN_ERROR = 2.0**16  # in ticks; rounding a 64-bit center errs by less
_MAX_DISTINCT_TICKS = 2.0**48  # below this, `is_constant` separates adjacent integers


def fit_linear_scales(
    method: str, options: ScalerOptions, rows: pl.DataFrame, groups: Groups
) -> Tables:
    """Return the tables of a model, for `rows` ordered by group."""
    statistics = _compute_statistics(method, options, rows, groups)
    compute_difference_statistics = partial(
        _compute_difference_statistics, method, options, rows, groups
    )
    return build_scale_tables(method, statistics, rows.schema, compute_difference_statistics)


def build_scale_tables(
    method: str,
    statistics: pl.DataFrame,
    schema: pl.Schema,
    compute_difference_statistics: DifferenceStatistics,
) -> Tables:
    """Return "scales", and "origins" if any are needed. `statistics` are ordered by feature."""
    dtypes = get_feature_dtypes(schema)
    group_count = statistics.height // len(dtypes)
    features, groups = np.divmod(np.arange(statistics.height), max(group_count, 1))
    names = pl.Series(list(dtypes), dtype=pl.String).gather(features)
    index = pl.DataFrame({"group": groups.astype(np.uint32), "column": names})
    scales = index.hstack(
        _refine_statistics(method, statistics, dtypes, compute_difference_statistics)
    )
    if "origin_ticks" not in scales.columns:
        return {"scales": scales}
    origins = scales.select("group", "column", "origin_ticks").drop_nulls()
    return {"scales": scales.drop("origin_ticks"), "origins": origins}


def compute_ordinary_scales(
    method: str, options: ScalerOptions, rows: pl.DataFrame
) -> dict[str, tuple[float, float]]:
    """Return the center and scale of each feature that needs no origin, rescaling or error.

    This is the fast path for a DataFrame without groups. It copies no Float64 column.
    """
    names = list_feature_names(rows.schema)
    features = (
        to_nullable_float(element, get_element_dtype(dtype))
        for name, dtype in rows.schema.items()
        for element in split_elements(select_column(name), dtype)
    )
    # Sums over a single chunk have the same bits as those of `scale_lists`.
    floats = rows.select(x.alias(str(index)) for index, x in enumerate(features)).rechunk()
    statistics = floats.select(
        scaling.build_linear_statistics(method, pl.col(name), options).alias(name)
        for name in floats.columns
    )
    return {
        name: (row["center"], row["scale"])
        for name, row in zip(names, statistics.row(0))
        if row["scale"] is not None
        and _MIN_ORDINARY_RANGE < row["high"] - row["low"] < 1 / _MIN_ORDINARY_RANGE
        and is_ordinary_scale(row["center"], row["scale"])
    }


def is_ordinary_scale(center: ArrayLike, scale: ArrayLike) -> BoolArray:
    """Return where `(x - center) / scale` is accurate without an origin or rescaling."""
    minimum = np.maximum(_MIN_ORDINARY_RANGE, _MIN_RELATIVE_SCALE * np.abs(center))
    is_ordinary: BoolArray = np.greater(scale, minimum) & np.less(scale, 1 / _MIN_ORDINARY_RANGE)
    return is_ordinary


def apply_linear_scale(
    method: str, feature_range: tuple[float, float], centered: pl.Expr, scale: pl.Expr
) -> pl.Expr:
    """Return `centered / scale`, mapped from [0, 1] to `feature_range`."""
    if method in ("minmax", "maxabs"):
        # Polars multiplies by the reciprocal of a scalar, and 49 * (1 / 49) < 1.
        scale = scale + 0.0 * centered.is_null()
    ratio = centered / scale
    low, high = feature_range
    return ratio if feature_range == (0, 1) else (1 - ratio) * low + ratio * high


def scale_lists(
    method: str,
    options: ScalerOptions,
    feature_range: tuple[float, float],
    name: str,
    lists: pl.Series,
) -> pl.Series:
    """Scale each list of the column `name` by its own statistics. Missing values must be null.

    A list is summed sequentially, so the result does not depend on the threads or chunks.
    """
    lists = lists.alias("")
    offsets, values = flatten_lists(lists)
    dtype, groups = values.dtype, Groups.from_offsets(offsets)
    floats = lists if dtype == pl.Float64 else lists.list.eval(cast_to_float(pl.element(), dtype))
    statistics = scaling.compute_linear_statistics(method, floats, options).struct.unnest()
    compute = partial(
        _compute_difference_statistics, method, options, values.to_frame(name), groups
    )
    scales = _refine_statistics(method, statistics, {name: dtype}, compute).to_dict()
    if "tolerance" in scales:  # an infinite scale gives exact zeros
        scales["scale"] = scales["scale"].set(scales["tolerance"].is_not_null(), np.inf)

    def broadcast_scales(column: str) -> pl.Expr:
        series = scales[column]
        return pl.lit(series).first() if len(groups) == 1 else pl.lit(series.gather(groups.ids))

    if "origin_ticks" in scales:
        centered = _subtract_origin_ticks(pl.first(), dtype, broadcast_scales("origin_ticks"))
    else:
        centered = cast_to_float(pl.first(), dtype) - broadcast_scales("center")
    if "offset" in scales:
        centered = centered - broadcast_scales("offset")
    scaled = apply_linear_scale(method, feature_range, centered, broadcast_scales("scale"))
    result = values.to_frame("x").select(scaled).to_series()
    if len(groups) == 1:
        return result.implode()
    return gather_list_series(offsets, result, np.arange(len(result), dtype=np.uint32))


def _subtract_origin_ticks(element: pl.Expr, dtype: pl.DataType, origin: pl.Expr) -> pl.Expr:
    """Return `element - origin` as Float64, subtracting in the physical integer dtype."""
    tick_dtype = pl.Int64 if dtype == pl.Int64 or dtype.is_temporal() else pl.Int128
    ticks = element.to_physical().cast(tick_dtype, strict=False) - origin.cast(tick_dtype)
    difference = ticks.cast(pl.Float64) / float(get_ticks_per_unit(dtype))
    if dtype.is_decimal() or dtype == pl.UInt128:
        # A group without an origin must be converted as it was for its statistics.
        return pl.when(origin == 0).then(cast_to_float(element, dtype)).otherwise(difference)
    return difference


def compute_differences(
    origins: FeatureOrigins, rows: pl.DataFrame, group_ids: NDArray[Any]
) -> pl.DataFrame:
    """Return each feature in `origins` minus its group's origin, in the unit of that origin."""
    differences = []
    for name, dtype in rows.schema.items():
        features = list_feature_names(pl.Schema({name: dtype}))
        for feature, element in zip(features, split_elements(select_column(name), dtype)):
            if (origin := origins.get(feature)) is not None:
                x = to_nullable_float(element, get_element_dtype(dtype))
                x = x if origin.dtype.is_float() else element.to_physical().cast(pl.Int128)
                difference = x - pl.lit(origin.gather(group_ids))
                differences.append(difference.cast(pl.Float64).alias(feature))
    return rows.select(differences)


def _compute_statistics(
    method: str, options: ScalerOptions, rows: pl.DataFrame, groups: Groups
) -> pl.DataFrame:
    values = np.concatenate([to_floats(series).T.ravel() for series in rows])
    lists = build_list_series(
        compute_offsets(np.tile(groups.sizes, len(list_feature_names(rows.schema)))), values
    )
    if np.isnan(values).any():
        lists = lists.list.eval(pl.element().fill_nan(None))
    return scaling.compute_linear_statistics(method, lists, options).struct.unnest()


def _compute_difference_statistics(
    method: str, options: ScalerOptions, rows: pl.DataFrame, groups: Groups, origins: FeatureOrigins
) -> pl.DataFrame:
    differences = compute_differences(origins, rows, groups.ids)
    return _compute_statistics(method, options, differences, groups)


def _refine_origins(
    origins: FeatureOrigins,
    is_inexact: BoolArray,
    compute_difference_statistics: DifferenceStatistics,
) -> tuple[FeatureOrigins, list[Float64Array]]:
    """Return the origins and the statistics of the differences, of shape (features, groups).

    An origin rounded from a 128-bit center can still be far from the values. It is then moved.
    """
    while True:
        statistics = [
            series.to_numpy().reshape(is_inexact.shape)
            for series in compute_difference_statistics(origins)
        ]
        center, _, low, high = statistics
        needs_shift = is_inexact & (np.abs(center) > np.maximum(high - low, _MAX_ORIGIN_ERROR))
        needs_shift &= np.array([[origin.dtype.is_integer()] for origin in origins.values()])
        if not needs_shift.any():
            return origins, statistics
        origins = {
            name: origin + pl.Series(shift).cast(origin.dtype)
            for (name, origin), shift in zip(origins.items(), np.where(needs_shift, center, 0))
        }


@np.errstate(over="ignore", invalid="ignore")
def _refine_statistics(
    method: str,
    statistics: pl.DataFrame,
    dtypes: Mapping[str, pl.DataType],
    compute_difference_statistics: DifferenceStatistics,
) -> pl.DataFrame:
    """Return "center" and "scale", and "origin_ticks", "offset" and "tolerance" if needed.

    "tolerance" is the range of a group that is constant up to rounding.
    """
    names, shape = list(dtypes), (len(dtypes), statistics.height // len(dtypes))
    center, scale, low, high = (series.to_numpy().reshape(shape) for series in statistics)
    if (has_infinity := np.isinf(low) | np.isinf(high)).any():
        raise create_infinity_error(names[has_infinity.any(axis=1).argmax()])
    if not (is_usable := (statistics["scale"].is_finite() & (statistics["scale"] > 0))).all():
        scaling.check_scale_range(
            names[(~is_usable).arg_true()[0] // shape[1]], statistics["scale"]
        )
    result = statistics[:, :2]
    if method == "maxabs":
        return result
    uses_ticks = np.array([[can_exceed_float64(dtype)] for dtype in dtypes.values()])
    ticks_per_unit = np.array([[float(get_ticks_per_unit(dtype))] for dtype in dtypes.values()])
    is_constant = scaling.is_constant(low, high)
    if (is_rounding_noise := is_constant & (low < high) & ~uses_ticks).any():
        tolerance = np.where(is_rounding_noise, high - low, np.nan)
        result = result.with_columns(tolerance=pl.Series(tolerance.ravel(), nan_to_null=True))
    is_inexact = np.where(
        is_constant,
        uses_ticks & ((ticks_per_unit > 1) | (np.abs(center) > _MAX_DISTINCT_TICKS)),
        (scale < _MIN_RELATIVE_SCALE * np.abs(center)) & (uses_ticks | (method != "minmax")),
    )
    # The differences must fit Int64.
    is_inexact &= ~uses_ticks | ((high - low) * ticks_per_unit < 2.0**62)
    if not len(refined_indices := np.flatnonzero(is_inexact.any(axis=1))):
        return result
    origins: FeatureOrigins = {
        names[index]: round_to_ticks(np.where(is_inexact[index], center[index], 0), dtype)
        if can_exceed_float64(dtype := dtypes[names[index]])
        else pl.Series(center[index])
        for index in refined_indices
    }
    origins, difference_statistics = _refine_origins(
        origins, is_inexact[refined_indices], compute_difference_statistics
    )
    offset, scale, is_inexact = np.full(shape, np.nan), scale.copy(), is_inexact[refined_indices]
    unrefined_offset = np.where(uses_ticks, center, 0)[refined_indices]
    offset[refined_indices] = np.where(
        is_inexact, difference_statistics[0] / ticks_per_unit[refined_indices], unrefined_offset
    )
    exact_scale = np.where(
        difference_statistics[2] < difference_statistics[3],
        difference_statistics[1] / ticks_per_unit[refined_indices],
        1,
    )
    scale[refined_indices] = np.where(is_inexact, exact_scale, scale[refined_indices])
    result = result.with_columns(
        scale=pl.Series(scale.ravel(), nan_to_null=True),
        offset=pl.Series(offset.ravel(), nan_to_null=True),
    )
    ticks = {name: origin for name, origin in origins.items() if origin.dtype.is_integer()}
    if not ticks:
        return result
    nulls = pl.Series(dtype=pl.Int128).clear(shape[1])
    return result.with_columns(origin_ticks=pl.concat([ticks.get(name, nulls) for name in names]))
