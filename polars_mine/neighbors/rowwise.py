"""The `distance` expression: the row-wise distance between two operands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import select_column
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import map_groups
from polars_mine.core.origins import needs_origin, subtract_exactly
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.neighbors.base import intersect_masks
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.inputs import check_comparable_dtypes
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    SERIES_INPUT,
    ColumnWeights,
    MetricName,
    MetricOptions,
)
from polars_mine.neighbors.pairwise import compute_range_distances
from polars_mine.statistics.scaling import Scale

DistanceOperand = (
    pl.Expr | pl.Series | str | float | date | timedelta | Sequence[Any] | Mapping[str, Any]
)


@include_parameter_docs(METRIC_PARAMETER_DOCS)
def distance(
    expr: pl.Expr,
    other: DistanceOperand,
    *,
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    p: float | None = None,
    window: int | None = None,
) -> pl.Expr:
    """Compute the distance from each row to the same row of `other`, or to one point.

    Parameters
    ----------
    other
        An expression, a column name, a Series, or one point: a number, a time, a list, or a dict
        keyed by field name. Wrap a constant string in `pl.lit`, and several columns in `pl.struct`.
        Fields are paired by name if both sides have the same names, and otherwise by position, in
        which case a shared name must have the same position.
    metric
    scale
    column_weights
    p
    window

    Returns
    -------
    Expr
        The Float64 distances, null where either operand has a missing value. Scales, ranges and
        covariances are fitted on this expression, not on `other`.

    Examples
    --------
    >>> trips = pl.DataFrame({"x": [3, 0], "y": [4, 1], "town": ["Johnny", "Jonston"]})
    >>> trips.select(
    ...     from_home=pl.struct("x", "y").mine.distance([0, 0]),
    ...     edits=pl.col("town").mine.distance(pl.lit("Jonston"), metric="levenshtein"),
    ... )
    shape: (2, 2)
    ┌───────────┬───────┐
    │ from_home ┆ edits │
    │ ---       ┆ ---   │
    │ f64       ┆ f64   │
    ╞═══════════╪═══════╡
    │ 5.0       ┆ 5.0   │
    │ 1.0       ┆ 0.0   │
    └───────────┴───────┘
    """
    metric_options = MetricOptions(metric, scale, column_weights, p, window)
    return expr.pipe_with_dtype(partial(_build_distance_expression, metric_options, other))


def _build_distance_expression(
    metric_options: MetricOptions, other: DistanceOperand, expr: pl.Expr, dtype: pl.DataType
) -> pl.Expr:
    name = expr.meta.output_name(raise_if_undetermined=False) or "distance"
    if isinstance(other, Mapping):
        fields = [field.name for field in dtype.fields] if isinstance(dtype, pl.Struct) else [name]
        if set(other) != set(fields):
            raise ValueError(
                f"The keys of `other` must be the column names {fields}; got {list(other)}. "
                "Rename the keys, or pass a list to pair the values by position."
            )
    rowwise_distance = _RowwiseDistance(
        metric_options, name, is_constant_point=not isinstance(other, pl.Expr | pl.Series | str)
    )
    pairs = pl.struct(left=expr, other=convert_operand(other, dtype))
    return pairs.pipe_with_dtype(rowwise_distance.build_expression).alias(name)


def convert_operand(other: DistanceOperand, dtype: pl.DataType) -> pl.Expr:
    if isinstance(other, pl.Expr):
        return other
    if isinstance(other, str):
        return select_column(other)
    if isinstance(other, Mapping):
        return pl.struct(pl.lit(value).alias(name) for name, value in other.items())
    if not isinstance(other, Sequence | np.ndarray):
        return pl.lit(other)
    if isinstance(dtype, pl.Struct):
        return pl.struct(pl.lit(value).alias(f"other[{i}]") for i, value in enumerate(other))
    return pl.lit(pl.Series(list(other), strict=False)).implode()


@dataclass(frozen=True)
class _RowwiseDistance:
    """Computes the distance between the two fields of a Struct column."""

    metric_options: MetricOptions
    name: str
    is_constant_point: bool  # `other` has the same value in every row

    def build_expression(self, pairs: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        # Validate the dtypes before any row is read.
        split_operands(self.metric_options, self.name, pl.Series(dtype=dtype).struct.unnest())
        if self.metric_options.depends_on_rows:
            return map_groups(pairs, "distance", self.measure_groups, {"distance": pl.Float64})
        return pairs.map_batches(self.measure_batch, pl.Float64, is_elementwise=True)

    def measure_batch(self, pairs: pl.Series) -> pl.Series:
        rows = pairs.struct.unnest()
        return self.measure_groups(rows, Groups.from_frame(rows, ()))[0].to_series()

    def measure_groups(
        self, pairs: pl.DataFrame, groups: Groups
    ) -> tuple[pl.DataFrame, Int64Array]:
        left, right = split_operands(self.metric_options, self.name, pairs)
        usable_groups = groups.filter_rows(
            intersect_masks(*map(self.metric_options.find_usable_rows, (left, right)))
        )
        if self.metric_options.scale is None and self.metric_options.is_minkowski:
            left, right = _subtract_native_columns(left, right)
        left = usable_groups.sort_by_group(left)
        fitted_metric = FittedMetric.from_rows(
            self.metric_options, left, usable_groups, use_origins=True
        )
        points = fitted_metric.build_points(left, usable_groups)
        # A constant point is one query per group, which is many times faster than one per row.
        query_groups = (
            Groups.from_offsets(compute_offsets(usable_groups.sizes > 0))
            if self.is_constant_point
            else usable_groups
        )
        starts = (
            np.unique(usable_groups.offsets)
            if self.is_constant_point
            else np.arange(len(points.rows) + 1)
        )
        queries = fitted_metric.build_points(
            usable_groups.sort_by_group(right).head(len(starts) - 1), query_groups
        )
        distances = compute_range_distances(queries, points, starts[:-1], starts)
        return usable_groups.restore_row_order(
            pl.Series(distances, nan_to_null=True).to_frame()
        ), groups.offsets


def _subtract_native_columns(
    left: pl.DataFrame, right: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Replace each pair of columns that Float64 would round by their exact difference and zero."""
    names = [name for name in left.columns if needs_origin(left[name]) or needs_origin(right[name])]
    if not names:
        return left, right
    differences = [subtract_exactly(left[name], right[name]) for name in names]
    zeros = (
        pl.Series(series.name, np.zeros((len(series), *getattr(series.dtype, "shape", ()))))
        for series in differences
    )
    return left.with_columns(differences), right.with_columns(zeros)


def split_operands(
    metric_options: MetricOptions, name: str, pairs: pl.DataFrame, verb: str = "distance"
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return both operands as validated frames with identical column names."""
    left, right = (
        operand.struct.unnest() if operand.dtype == pl.Struct else operand.to_frame(name)
        for operand in pairs
    )
    if left.width != right.width:
        raise ValueError(
            f"`other` must have a value for each of {left.columns}; got {right.width}. "
            "Put several columns in pl.struct()."
        )
    if set(left.columns) != set(right.columns):
        if any(
            right_field != field and right_field in left.columns
            for field, right_field in zip(left.columns, right.columns)
        ):
            raise ValueError(
                f"Cannot pair the fields {left.columns} with {right.columns} of `other`: a shared "
                "name has different positions. Reorder or rename the fields."
            )
        right.columns = left.columns
    column_pairs = [
        _align_list_dtypes(metric_options, series, right[series.name]) for series in left
    ]
    left, right = (pl.DataFrame(operand) for operand in zip(*column_pairs))
    for operand in (left, right):
        metric_options.check_schema(operand.schema, operand.columns, verb)
    for field, dtype in left.schema.items():
        check_comparable_dtypes(field, dtype, right.schema[field])
    return left, right


def _align_list_dtypes(metric_options: MetricOptions, *operands: pl.Series) -> list[pl.Series]:
    """Convert numeric Lists to Arrays, unless the metric reads them as series or sets."""
    if not all(SERIES_INPUT.supports_dtype(operand.dtype) for operand in operands):
        return list(operands)
    lists = [
        operand.arr.to_list() if operand.dtype == pl.Array else operand for operand in operands
    ]
    if all(operand.dtype == pl.Array for operand in operands) and metric_options.metric != "dtw":
        return list(operands)
    if metric_options.find_input_kind(lists[0].to_frame().schema):
        return lists
    lengths = pl.concat([operand.list.len() for operand in lists]).drop_nulls().unique().sort()
    if len(lengths) > 1 or 0 in lengths:
        raise ValueError(
            f'metric="{metric_options.metric}" needs non-empty lists of one length; got lengths '
            f'{lengths[:5].to_list()}. For series that differ in length, use metric="dtw".'
        )
    # Without rows the width is unknown. Use 2, which is valid for every metric.
    return [operand.list.to_array(lengths[0] if len(lengths) else 2) for operand in lists]
