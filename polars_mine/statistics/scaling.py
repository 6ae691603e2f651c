"""The scalers of `normalize` and of every `scale` option, defined as Polars expressions.

A verb with a `scale` option calls three functions, which all accept `scale=None`:

    scales = fit_scales(scale, rows, groups)              # a table to store in the model
    points = scale_rows(scale, scales, rows, groups.ids)  # instead of `to_matrix(rows)`
    centers = unscale_rows(scale, scales, centers, center_group_ids)
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.arrays import build_list_series, compute_offsets, flatten_lists
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import list_feature_names, to_floats, to_matrix
from polars_mine.core.origins import MAX_EXACT_INTEGER, compute_scale_factors
from polars_mine.core.validation import check_choice
from polars_mine.kernels.runtime.types import BoolArray, Float64Array
from polars_mine.statistics.power_transform import (
    PowerParameters,
    apply_power_transform,
    fit_power_transforms,
    invert_power_transform,
)

Scale = Literal["zscore", "minmax", "robust", "maxabs", "log", "yeo_johnson", "rank", "l1", "l2"]
Dispersion = Literal["iqr", "mean_deviation"]

IN_MEMORY_SCALES = ("rank", "yeo_johnson")  # these cannot be fitted on partitions
_ROUNDING_ERROR = 4 * np.finfo(np.float64).eps  # relative error of a few arithmetic operations


class ScalerOptions(NamedTuple):
    """The options that only `normalize` offers."""

    ddof: int = 1
    spread: Dispersion = "iqr"


def check_scale(scale: object, argument: str = "scale") -> None:
    if scale is not None:
        check_choice(argument, scale, get_args(Scale))


def _compute_robust_scale(x: pl.Expr, scaler_options: ScalerOptions) -> pl.Expr:
    deviation = (x - x.median()).abs().mean()
    if scaler_options.spread == "mean_deviation":
        return deviation
    iqr = x.quantile(0.75, "linear") - x.quantile(0.25, "linear")
    # A column that is mostly one value has an IQR of 0, but still needs a nonzero scale.
    return pl.when(iqr > 0).then(iqr).otherwise(deviation)


def _replace_zero_with_one(norm: pl.Expr) -> pl.Expr:
    return pl.when(norm == 0).then(1.0).otherwise(norm)


# The center and the scale of a Float64 column whose missing values are null.
LINEAR_SCALERS: dict[str, Callable[[pl.Expr, ScalerOptions], tuple[pl.Expr, pl.Expr]]] = {
    "zscore": lambda x, scaler_options: (x.mean(), x.std(scaler_options.ddof)),
    "minmax": lambda x, _: (x.min(), x.max() - x.min()),
    "robust": lambda x, scaler_options: (x.median(), _compute_robust_scale(x, scaler_options)),
    "maxabs": lambda x, _: (x.max().clip(0.0, 0.0), _replace_zero_with_one(x.abs().max())),
}

# The term that each element adds to its row's sum, and the function from that sum to the norm.
ROW_NORMS: dict[str, tuple[Callable[[pl.Expr], pl.Expr], Callable[[pl.Expr], pl.Expr]]] = {
    "l1": (pl.Expr.abs, _replace_zero_with_one),
    "l2": (lambda x: x * x, lambda total: _replace_zero_with_one(total.sqrt())),
}


def build_linear_statistics(method: str, x: pl.Expr, scaler_options: ScalerOptions) -> pl.Expr:
    """Return a Struct of "center", "scale", "low" (minimum) and "high" (maximum) of `x`."""
    center, scale = LINEAR_SCALERS[method](x, scaler_options)
    return pl.struct(center=center, scale=scale, low=x.min(), high=x.max())


def is_constant(low: Float64Array, high: Float64Array) -> BoolArray:
    """Return where `high - low` is within rounding error. Integers up to 2**53 are exact."""
    magnitude = np.maximum(np.abs(low), np.abs(high))
    are_integers = (low == np.floor(low)) & (high == np.floor(high))
    tolerance = np.where(
        are_integers & (magnitude <= MAX_EXACT_INTEGER), 0, _ROUNDING_ERROR * magnitude
    )
    constant_mask: BoolArray = (low + tolerance >= high) & np.isfinite(magnitude)
    return constant_mask


def adjust_constant_scales(method: str, statistics: pl.Series) -> pl.Series:
    """Return "center" and "scale" of `statistics`, adjusted to map a constant to zero."""
    center, scale, low, high = statistics.struct.unnest()
    # Compare the bounds, since rounding can give equal values a nonzero standard deviation.
    if method != "maxabs" and (constant_mask := is_constant(low.to_numpy(), high.to_numpy())).any():
        # Dividing by the magnitude keeps the rounding error of large values near zero too.
        unit = low.abs().clip(1.0).set((low == high).fill_null(False), 1.0)
        constant = pl.Series(constant_mask)
        center, scale = low.zip_with(constant, center), unit.zip_with(constant, scale)
    return pl.DataFrame({"center": center, "scale": scale}).to_struct()


def compute_linear_statistics(
    method: str, lists: pl.Series, scaler_options: ScalerOptions
) -> pl.Series:
    """Return a Struct of "center", "scale", "low" and "high" for each list of Float64 values.

    Missing values must be null. Each list is summed sequentially, so the result has the same bits
    on any number of threads. An infinite "low" or "high" is left for the caller to report.
    """
    lists = lists.alias("")
    statistics = lists.list.agg(
        build_linear_statistics(method, pl.element(), scaler_options)
    ).struct.unnest()
    if method == "zscore":
        statistics = _refine_moments(statistics, lists, scaler_options)
    bounds = statistics["low", "high"]
    return (
        adjust_constant_scales(method, statistics.to_struct())
        .struct.unnest()
        .hstack(bounds)
        .to_struct()
    )


@np.errstate(over="ignore", invalid="ignore")
def _refine_moments(
    statistics: pl.DataFrame, lists: pl.Series, scaler_options: ScalerOptions
) -> pl.DataFrame:
    """Recompute on shifted, rescaled values where sums overflow, underflow or lose the spread."""
    center, scale, low, high = (series.to_numpy() for series in statistics)
    span = high - low
    factors = compute_scale_factors(span)
    is_inexact = (factors != 1) | ~(scale > 2.0**-26 * np.abs(center)) | np.isinf(scale)
    indices = np.flatnonzero(is_inexact & (span > 0) & np.isfinite(span))
    if not len(indices):
        return statistics
    origins, factors = low[indices], factors[indices]
    shifted = (lists.gather(indices) - pl.Series(origins)) * pl.Series(factors)
    return statistics.with_columns(
        statistics["center"].scatter(indices, shifted.list.mean() / factors + origins),
        statistics["scale"].scatter(indices, shifted.list.std(scaler_options.ddof) / factors),
    )


def standardize_values[Values: (pl.Expr, Float64Array)](
    x: Values, center: Values, scale: Values
) -> Values:
    return (x - center) / scale


def unstandardize_values[Values: (pl.Expr, Float64Array)](
    x: Values, center: Values, scale: Values
) -> Values:
    return x * scale + center


def compute_signed_log(x: pl.Expr) -> pl.Expr:
    return x.sign() * x.abs().log1p()


def compute_signed_exp(x: pl.Expr) -> pl.Expr:
    # exp(x) - 1 would lose the digits of a small x.
    return x.sign() * 2 * (x.abs() / 2).sinh() * (x.abs() / 2).exp()


def compute_unit_rank(x: pl.Expr) -> pl.Expr:
    """Return ranks from 0 to 1. Ties share their mean rank, and a constant column is 0."""
    max_rank = (x.count() - 1).cast(pl.Float64)
    span = pl.when(x.min() < x.max()).then(max_rank).otherwise(float("inf"))
    return (x.rank("average") - 1) / span


def check_scale_range(name: str, scale: pl.Series) -> pl.Series:
    """Return `scale`, or raise if a value overflowed or underflowed Float64."""
    if not (scale.is_finite() & (scale > 0)).all():
        raise ValueError(
            f'The spread of "{name}" is too large or too small for Float64. '
            'Multiply the column by a constant first, or use the "maxabs" or "rank" method.'
        )
    return scale


def fit_scales(
    scale: Scale | None,
    rows: pl.DataFrame,
    groups: Groups,
    scaler_options: ScalerOptions | None = None,
) -> pl.DataFrame:
    """Fit `scale` on every column of `rows`, which are sorted by group. Missing values are skipped.

    The table is sorted by feature (see `list_feature_names`) and then by group. Its columns are
    those of `list_scale_columns`. For ranks it has a row per distinct value, and it is empty for a
    method without parameters.
    """
    if scale is None or (scale not in LINEAR_SCALERS and scale not in IN_MEMORY_SCALES):
        return pl.DataFrame(schema={"group": pl.UInt32, "column": pl.String})
    # One list per feature and group, so that a single expression handles any number of both.
    names = pl.Series(list_feature_names(rows.schema), dtype=pl.String)
    values = np.concatenate([to_floats(series).T.ravel() for series in rows])
    offsets = compute_offsets(np.tile(groups.sizes, len(names)))
    if scale == "yeo_johnson":
        parameters = fit_power_transforms(values, offsets, (scaler_options or ScalerOptions()).ddof)
        feature, group = np.divmod(np.arange(len(offsets) - 1), max(len(groups), 1))
        keys = {"group": group.astype(np.uint32), "column": names.gather(feature)}
        return pl.DataFrame(keys | parameters._asdict(), nan_to_null=True)
    lists = build_list_series(offsets, values)
    if np.isnan(values).any():
        lists = lists.list.eval(pl.element().fill_nan(None))
    if scale == "rank":
        sorted_lists = lists.list.eval(pl.element().drop_nulls().sort())
        knots = pl.struct(value=pl.element(), rank=compute_unit_rank(pl.element()))
        offsets, statistics = flatten_lists(
            sorted_lists.list.eval(knots.filter(pl.element().is_first_distinct()))
        )
        list_indices = np.repeat(np.arange(len(lists)), np.diff(offsets))
    else:
        statistics = compute_linear_statistics(scale, lists, scaler_options or ScalerOptions())
        list_indices = np.arange(len(lists))
    feature, group = np.divmod(list_indices, max(len(groups), 1))
    table = pl.DataFrame({"group": group.astype(np.uint32), "column": names.gather(feature)})
    table = table.hstack(statistics.struct.unnest()[:, :2])
    if scale in LINEAR_SCALERS:
        invalid_scales = table.filter(~(table["scale"].is_finite() & (table["scale"] > 0)))
        if invalid_scales.height:
            check_scale_range(invalid_scales["column"][0], invalid_scales["scale"])
    return table


def list_scale_columns(scale: Scale | None) -> tuple[str, ...]:
    """Return the columns of the table that `fit_scales` returns for `scale`."""
    if scale in LINEAR_SCALERS:
        return "group", "column", "center", "scale"
    if scale == "yeo_johnson":
        return "group", "column", *PowerParameters._fields
    return ("group", "column", "value", "rank") if scale == "rank" else ("group", "column")


def scale_rows(
    scale: Scale | None, scales: pl.DataFrame, rows: pl.DataFrame, group_ids: NDArray[Any]
) -> Float64Array:
    """Return `to_matrix(rows)` scaled, with NaN for a missing value or a group that was empty."""
    matrix = to_matrix(rows)
    if scale is None or not len(matrix):
        return matrix
    if scale in LINEAR_SCALERS:
        return standardize_values(matrix, *_get_parameters(scales, matrix.shape[1], group_ids))
    if scale in ROW_NORMS:
        term, finalize = ROW_NORMS[scale]
        with np.errstate(over="ignore"):
            totals = _map_elements(term, matrix).sum(axis=1, keepdims=True)
        if len(unsafe_rows := np.flatnonzero((totals < 2.0**-900) | np.isinf(totals))):
            matrix = matrix.copy()
            matrix[unsafe_rows] *= compute_scale_factors(
                np.abs(matrix[unsafe_rows]).max(1, keepdims=True)
            )
            totals[unsafe_rows] = _map_elements(term, matrix[unsafe_rows]).sum(
                axis=1, keepdims=True
            )
        return matrix / _map_elements(finalize, totals)
    if scale == "log":
        return _map_elements(compute_signed_log, matrix)
    if scale == "yeo_johnson":
        return apply_power_transform(
            matrix, _get_power_parameters(scales, matrix.shape[1], group_ids)
        )
    return _interpolate_columns(scales, ("value", "rank"), matrix, group_ids)


def unscale_rows(
    scale: Scale | None, scales: pl.DataFrame, matrix: Float64Array, group_ids: NDArray[Any]
) -> Float64Array:
    """Invert `scale_rows`. Row norms cannot be inverted, so those rows are returned unchanged."""
    if scale is None or scale in ROW_NORMS or not len(matrix):
        return matrix
    if scale in LINEAR_SCALERS:
        return unstandardize_values(matrix, *_get_parameters(scales, matrix.shape[1], group_ids))
    if scale == "log":
        return _map_elements(compute_signed_exp, matrix)
    if scale == "yeo_johnson":
        return invert_power_transform(
            matrix, _get_power_parameters(scales, matrix.shape[1], group_ids)
        )
    return _interpolate_columns(scales, ("rank", "value"), matrix, group_ids)


def _get_power_parameters(
    scales: pl.DataFrame, width: int, group_ids: NDArray[Any]
) -> PowerParameters:
    return PowerParameters(*_get_parameters(scales, width, group_ids, PowerParameters._fields))


def _get_parameters(
    scales: pl.DataFrame,
    width: int,
    group_ids: NDArray[Any],
    names: Sequence[str] = ("center", "scale"),
) -> list[Float64Array]:
    """Return the columns `names`, in shapes that broadcast over the rows."""
    by_group = [scales[name].to_numpy().reshape(width, -1).T for name in names]
    return [table if len(table) == 1 else table[group_ids] for table in by_group]


def _map_elements(formula: Callable[[pl.Expr], pl.Expr], matrix: Float64Array) -> Float64Array:
    values = pl.Series(matrix.ravel()).to_frame().select(formula(pl.first()))
    return values.to_series().to_numpy().reshape(matrix.shape)


def _interpolate_columns(
    scales: pl.DataFrame, axes: Sequence[str], matrix: Float64Array, group_ids: NDArray[Any]
) -> Float64Array:
    result = np.full(matrix.shape, np.nan)
    for feature, knots in enumerate(scales.partition_by("column")):
        result[:, feature] = interpolate_knots(knots, axes, matrix[:, feature], group_ids)
    return result


def interpolate_knots(
    knots: pl.DataFrame, axes: Sequence[str], values: Float64Array, group_ids: NDArray[Any]
) -> Float64Array:
    """Interpolate linearly from column `axes[0]` to `axes[1]` of each group's `knots`.

    Values outside the knots get the result of the nearest knot.
    """
    if knots.is_empty():
        return np.full(len(values), np.nan)
    groups, source, target = (knots[name].to_numpy() for name in ("group", *axes))
    # Complex numbers sort by their real part first, so one search serves every group.
    upper_indices = np.searchsorted(groups + 1j * source, group_ids + 1j * values, side="right")
    first = np.searchsorted(groups, group_ids)
    last = np.searchsorted(groups, group_ids, side="right") - 1
    low, high = np.clip(upper_indices - 1, first, last), np.clip(upper_indices, first, last)
    width = source[high] - source[low]
    fraction = np.divide(values - source[low], width, out=values * 0, where=width > 0)
    return np.where(first <= last, target[low] + fraction * (target[high] - target[low]), np.nan)
