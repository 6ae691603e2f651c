"""The stored tables of a `Normalize` model, and the expressions that apply and invert them.

See `linear_scales` and `rank_scales` for the meaning of "origins", "offset" and "tolerance".
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.arrays import flatten_lists, gather_list_series
from polars_mine.core.expressions import lookup_group_values, to_nullable_float
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import restore_dtype
from polars_mine.core.origins import get_ticks_per_unit, subtract_exactly
from polars_mine.core.step import Tables
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.preprocessing.linear_scales import apply_linear_scale
from polars_mine.preprocessing.ticks import convert_from_ticks
from polars_mine.statistics import scaling
from polars_mine.statistics.power_transform import (
    PowerParameters,
    apply_power_transform,
    invert_power_transform,
)
from polars_mine.statistics.scaling import LINEAR_SCALERS, Scale, ScalerOptions

_ORIGINS_SCHEMA = pl.Schema({"group": pl.UInt32, "column": pl.String, "origin_ticks": pl.Int128})
_PRECISION_COLUMNS = dict.fromkeys(LINEAR_SCALERS, ("offset", "tolerance")) | {"rank": ("offset",)}


def declare_scale_tables(method: Scale) -> dict[str, tuple[str, ...]]:
    """Return the columns of each table that a `Normalize` model stores for `method`."""
    columns = (*scaling.list_scale_columns(method), *_PRECISION_COLUMNS.get(method, ()))
    return {"scales": columns, "origins": tuple(_ORIGINS_SCHEMA)}


def complete_scale_tables(method: Scale, tables: Tables) -> Tables:
    """Add the declared columns that `tables` lack as nulls, and an absent "origins" as empty."""
    scales = tables["scales"].select(
        pl.col(name) if name in tables["scales"] else pl.lit(None, pl.Float64).alias(name)
        for name in declare_scale_tables(method)["scales"]
    )
    return {"scales": scales, "origins": tables.get("origins", _ORIGINS_SCHEMA.to_frame())}


class FeatureScaler(NamedTuple):
    """The fitted scaler of one feature. A `group` argument is None for a model without `by`."""

    method: Scale
    feature_range: tuple[float, float]
    table: pl.DataFrame  # the feature's rows of "scales"
    origin_ticks: pl.Series | None  # one per group
    fitted_dtype: pl.DataType

    def transform_element(
        self, element: pl.Expr, dtype: pl.DataType, group: pl.Expr | None
    ) -> pl.Expr:
        table, has_origin = self.table, self.origin_ticks is not None
        if self.origin_ticks is None:
            x = to_nullable_float(element, dtype)
        else:
            origins = convert_from_ticks(self.origin_ticks, self.fitted_dtype)
            x = _map_grouped_values(element, group, partial(_subtract_origins, origins))
        if self.method == "log":
            return propagate_nulls(scaling.compute_signed_log(x), group)
        if self.method == "yeo_johnson":
            return _map_grouped_values(x, group, partial(_map_power, apply_power_transform, table))
        if self.method == "rank":
            axes = ("offset" if has_origin else "value", "rank")
            return _map_grouped_values(x, group, partial(_interpolate_knots, table, axes))
        if not has_origin:
            x = x - lookup_group_values(table["center"], group)
        if table["offset"].count():
            x = x - lookup_group_values(table["offset"], group)
        if table["tolerance"].count():
            is_noise = x.abs() <= lookup_group_values(table["tolerance"], group)
            x = pl.when(is_noise).then(0.0).otherwise(x)
        scale = lookup_group_values(table["scale"], group)
        return apply_linear_scale(self.method, self.feature_range, x, scale)

    def invert_element(self, x: pl.Expr, group: pl.Expr | None) -> pl.Expr:
        table, dtype = self.table, self.fitted_dtype
        origins = self.origin_ticks if dtype.is_temporal() else None  # numbers stay Float64
        if self.method == "log":
            restored = propagate_nulls(scaling.compute_signed_exp(x), group)
        elif self.method == "yeo_johnson":
            restored = _map_grouped_values(
                x, group, partial(_map_power, invert_power_transform, table)
            )
        elif self.method == "rank":
            axes = ("rank", "value" if origins is None else "offset")
            restored = _map_grouped_values(x, group, partial(_interpolate_knots, table, axes))
        else:
            low, high = self.feature_range
            center = lookup_group_values(table["center" if origins is None else "offset"], group)
            scale = lookup_group_values(table["scale"], group)
            restored = scaling.unstandardize_values((x - low) / (high - low), center, scale)
        if origins is None:
            return restore_dtype(restored, dtype)
        ticks = (restored * float(get_ticks_per_unit(dtype))).round().cast(pl.Int128)
        return (ticks + lookup_group_values(origins, group)).cast(pl.Int64).cast(dtype)


def propagate_nulls(result: pl.Expr, null_source: pl.Expr | None) -> pl.Expr:
    """Return `result`, with null wherever `null_source` is null."""
    return result if null_source is None else pl.when(null_source.is_not_null()).then(result)


def _map_grouped_values(x: pl.Expr, group: pl.Expr | None, callback: partial[pl.Series]) -> pl.Expr:
    """Apply `callback` to batches of (x, group) pairs."""
    pairs = pl.struct(x=x, group=pl.lit(0) if group is None else group)
    return pairs.map_batches(callback, pl.Float64, is_elementwise=True)


def _subtract_origins(origins: pl.Series, pairs: pl.Series) -> pl.Series:
    x, group = pairs.struct.unnest()
    return subtract_exactly(x, origins if len(origins) == 1 else origins.gather(group))


def _map_power(
    function: Callable[[Float64Array, PowerParameters], Float64Array],
    table: pl.DataFrame,
    pairs: pl.Series,
) -> pl.Series:
    x, group = pairs.struct.unnest()
    columns = table.select(PowerParameters._fields)
    if table.height != 1 or group.has_nulls():
        columns = columns.select(pl.all().extend_constant(None, 1).gather(group))
    parameters = PowerParameters(*(column.to_numpy() for column in columns))
    return pl.Series(function(x.to_numpy(), parameters), nan_to_null=True)


def _interpolate_knots(knots: pl.DataFrame, axes: tuple[str, str], pairs: pl.Series) -> pl.Series:
    x, group = pairs.struct.unnest()
    group_ids = group.cast(pl.Int64).fill_null(-1).to_numpy()
    result = scaling.interpolate_knots(knots, axes, x.to_numpy(), group_ids)
    return pl.Series(result, nan_to_null=True)


def transform_power_lists(scaler_options: ScalerOptions, name: str, lists: pl.Series) -> pl.Series:
    """Fit and apply "yeo_johnson" within each list of Float64 values of the column `name`."""
    offsets, values = flatten_lists(lists)
    rows, groups = values.to_frame(name), Groups.from_offsets(offsets)
    scales = scaling.fit_scales("yeo_johnson", rows, groups, scaler_options)
    scaled = pl.Series(
        scaling.scale_rows("yeo_johnson", scales, rows, groups.ids).ravel(), nan_to_null=True
    )
    return gather_list_series(offsets, scaled, np.arange(len(scaled), dtype=np.uint32))
