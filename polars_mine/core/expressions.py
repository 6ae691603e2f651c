"""Expression builders for elementwise transforms and lookups of fitted values.

An element is a scalar column, or one position of an Array column.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import polars as pl

from polars_mine.core.columns import check_name_conflicts, make_unique_name, select_column
from polars_mine.core.dtypes import get_inner_dtype, get_leaf_dtype
from polars_mine.core.groups import add_group_ids
from polars_mine.core.numeric import (
    cast_to_float,
    create_infinity_error,
    list_feature_names,
)
from polars_mine.core.step import FittedState

_MAX_STREAMING_COLUMNS = 200

# Takes each row's group id, or None without `by`, and returns the output columns.
ColumnBuilder = Callable[[pl.Expr | None], Iterable[pl.Expr]]


def get_element_dtype(dtype: pl.DataType) -> pl.DataType:
    return get_element_dtype(get_inner_dtype(dtype)) if isinstance(dtype, pl.Array) else dtype


def get_feature_dtypes(schema: pl.Schema) -> dict[str, pl.DataType]:
    """Return the dtype of each feature that `list_feature_names` lists."""
    return {
        feature: get_element_dtype(dtype)
        for name, dtype in schema.items()
        for feature in list_feature_names(pl.Schema({name: dtype}))
    }


def split_elements(expr: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
    """Return `[expr]`, or an Array's elements in the order of `list_feature_names`."""
    if not isinstance(dtype, pl.Array):
        return [expr]
    return [
        element
        for i in range(dtype.size)
        for element in split_elements(expr.arr.get(i), get_inner_dtype(dtype))
    ]


def pack_elements(elements: Sequence[pl.Expr], dtype: pl.DataType) -> pl.Expr:
    """Invert `split_elements`."""
    if not isinstance(dtype, pl.Array):
        return elements[0]
    if get_leaf_dtype(dtype).is_temporal():
        # On an empty frame, `concat_arr` of temporal columns builds an array that Polars panics on.
        flattened = pl.concat_list(elements).list.to_array(len(elements))
    else:
        flattened = pl.concat_arr(elements)
    return flattened if len(dtype.shape) == 1 else flattened.reshape((-1, *dtype.shape))


def mask_nan(element: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Turn NaN into null, which Polars' aggregates skip."""
    return element.fill_nan(None) if dtype.is_float() else element


def to_nullable_float(element: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Cast a scalar numeric or temporal column to Float64, with NaN as null."""
    return mask_nan(cast_to_float(element, dtype), dtype)


def apply_callback(
    statistics: pl.Expr, callback: Callable[[pl.Series], pl.Series], dtype: pl.DataType
) -> pl.Expr:
    """Pass `statistics` through `callback`, in one Python call for all groups."""
    # Without `first`, the streaming engine would call it again for every batch of rows.
    return statistics.map_batches(callback, dtype, is_elementwise=True).first()


def build_finite_guard(x: pl.Expr, name: str) -> pl.Expr:
    """Return the scalar 1.0, or raise if `x`, the Float64 column `name`, contains infinity."""
    bounds = pl.struct(low=x.min(), high=x.max())
    return apply_callback(bounds, partial(_check_finite_bounds, name), pl.Float64())


def _check_finite_bounds(name: str, bounds: pl.Series) -> pl.Series:
    _check_finite(name, pl.concat(bounds.struct.unnest()))
    return pl.ones(len(bounds), eager=True)


def require_finite_values(element: pl.Expr, dtype: pl.DataType, name: str) -> pl.Expr:
    """Return `element` unchanged, raising at the first batch that contains infinity."""
    if not get_element_dtype(dtype).is_float():
        return element
    return element.map_batches(partial(_check_finite, name), dtype, is_elementwise=True)


def _check_finite(name: str, values: pl.Series) -> pl.Series:
    flattened = values.reshape((-1,)) if isinstance(values.dtype, pl.Array) else values
    # A sum is the fastest pass that detects infinity, but NaN also makes it non-finite.
    if not math.isfinite(flattened.sum()) and flattened.alias("").is_infinite().any():
        raise create_infinity_error(name)
    return values


def lookup_group_values(values: pl.Series, group: pl.Expr | None) -> pl.Expr:
    """Return each row's entry in `values`, which has one entry per group."""
    if group is not None:
        # Drop the name, which Series methods would parse as a pattern if it is like "^a$".
        return group.map_batches(values.alias("").gather, values.dtype, is_elementwise=True)
    if values.dtype.is_temporal():  # Python's times have no nanoseconds
        return pl.lit(values.to_physical().item(), pl.Int64).cast(values.dtype)
    return pl.lit(values.item(), values.dtype)


def with_group_ids(
    frame: pl.LazyFrame, fitted_state: FittedState, build_columns: ColumnBuilder
) -> pl.LazyFrame:
    """Add columns that depend on each row's fitted group id, which is null for an unseen key."""
    if not fitted_state.keys.width:
        return frame.with_columns(build_columns(None))
    group = make_unique_name(frame.collect_schema(), "group")
    frame_with_ids = add_group_ids(frame, fitted_state.keys, group)
    return frame_with_ids.with_columns(build_columns(pl.col(group))).drop(group)


def collect_plan(plan: pl.LazyFrame, feature_count: int, *, has_callbacks: bool) -> pl.DataFrame:
    """Collect `plan`, which transforms `feature_count` features, with the faster engine.

    The streaming engine is faster on long columns, but has a higher cost per column. It also copies
    the input of each `implode`, and its time is quadratic in the number of Python callbacks.
    """
    use_memory = has_callbacks or feature_count > _MAX_STREAMING_COLUMNS
    return plan.collect(engine="in-memory" if use_memory else "auto")


def apply_over_groups(expr: pl.Expr, keys: Sequence[str]) -> pl.Expr:
    return expr.over([select_column(key) for key in keys]) if keys else expr


def partition_by_column(table: pl.DataFrame) -> Mapping[str, pl.DataFrame]:
    """Split a fitted table by its "column" column, in one pass."""
    return {partition["column"][0]: partition for partition in table.partition_by("column")}


def resolve_output_names(
    schema: pl.Schema, names: Iterable[str], suffix: str | None
) -> dict[str, str]:
    """Map each of `names` to its output name: itself, or a new name ending in `suffix`."""
    outputs = {name: name + (suffix or "") for name in names}
    if suffix:
        check_name_conflicts(schema, outputs.values(), "Change suffix=")
    return outputs


def split_fields(expr: pl.Expr, dtype: pl.DataType) -> tuple[pl.Schema, dict[str, pl.Expr]]:
    """Return the schema and columns of `expr`: a Struct's fields, or else `expr` itself."""
    if isinstance(dtype, pl.Struct):
        schema = pl.Schema(dtype.to_schema())
        return schema, {name: expr.struct[index] for index, name in enumerate(schema)}
    name = expr.meta.output_name(raise_if_undetermined=False) or ""
    return pl.Schema({name: dtype}), {name: expr}


def pack_fields(results: Mapping[str, pl.Expr], expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Invert `split_fields` on `results`, preserving the name of `expr`."""
    fields = [result.alias(name) for name, result in results.items()]
    if not isinstance(dtype, pl.Struct):
        return fields[0]
    return pl.struct(fields).alias(expr.meta.output_name(raise_if_undetermined=False) or "")
