"""Argument validation and point preparation for distance-based verbs that are not steps."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import polars as pl

from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    require_column,
    resolve_columns,
    resolve_keys,
    select_column,
    select_schema,
)
from polars_mine.core.dtypes import get_inner_dtype, is_number, is_text
from polars_mine.core.groups import Groups
from polars_mine.kernels.neighbors.points import Points
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.metrics import MetricOptions

MAX_PAIRS = 20_000_000


class PreparedRows(NamedTuple):
    all_groups: Groups
    usable_groups: Groups  # without the rows whose distances are undefined
    points: Points  # of the usable rows


@dataclass(frozen=True)
class MetricInput:
    """The validated arguments of a distance-based verb. See `resolve_metric_input`."""

    metric_options: MetricOptions
    names: tuple[str, ...]  # the feature columns
    keys: tuple[str, ...]  # the `by` columns
    other: pl.LazyFrame | None

    @property
    def input_columns(self) -> tuple[str, ...]:
        return (*self.keys, *self.names)

    def convert_radius(self, radius: float | timedelta, schema: pl.Schema) -> float:
        """Convert the option `radius` to a distance between rows of a frame with `schema`."""
        feature_schema = select_schema(schema, self.names)
        return self.metric_options.convert_radius("radius", radius, feature_schema)

    def prepare_points(self, rows: pl.DataFrame) -> tuple[Points, Groups]:
        """Return the points of the usable `rows`, and their groups. `other` must be None."""
        prepared = self.prepare_sides(rows)[0]
        return prepared.points, prepared.usable_groups

    def prepare_sides(self, rows: pl.DataFrame) -> tuple[PreparedRows, PreparedRows]:
        """Return the queries `rows`, and the references on which the metric is fitted.

        Without `other`, both are the same object.
        """
        groups = Groups.from_frame(rows, self.keys)
        reference_rows, reference_groups = rows, groups
        if self.other is not None:
            reference_rows = self.other.collect()
            reference_groups = Groups.from_known_keys(reference_rows, groups.keys)
        features, usable = self._select_usable_rows(reference_rows, reference_groups)
        fitted_metric, points = FittedMetric.fit_transform(self.metric_options, features, usable)
        references = PreparedRows(reference_groups, usable, points)
        if self.other is None:
            return references, references
        features, usable = self._select_usable_rows(rows, groups)
        queries = PreparedRows(groups, usable, fitted_metric.build_points(features, usable))
        return queries, references

    def _select_usable_rows(
        self, rows: pl.DataFrame, groups: Groups
    ) -> tuple[pl.DataFrame, Groups]:
        features = rows[list(self.names)]
        usable_groups = groups.filter_rows(self.metric_options.find_usable_rows(features))
        return usable_groups.sort_by_group(features), usable_groups


def resolve_metric_input(
    verb: str,
    schema: pl.Schema,
    columns: ColumnSelection,
    metric_options: MetricOptions,
    by: ColumnNames | None,
    other: pl.DataFrame | pl.LazyFrame | None = None,
    exclude: Iterable[str] = (),
) -> MetricInput:
    """Resolve `columns` and `by` against `schema`, and check that the metric supports them.

    `exclude` names further columns that are not features, such as cluster labels.
    """
    keys = resolve_keys(schema, by)
    names = resolve_columns(schema, columns, exclude=(*keys, *exclude))
    metric_options.check_schema(schema, names, verb)
    if other is not None:
        if not isinstance(other, pl.DataFrame | pl.LazyFrame):
            raise TypeError(
                f"`other` must be a DataFrame or a LazyFrame; got {type(other).__name__}."
            )
        other_schema = other.collect_schema()
        for name in (*keys, *names):
            check_comparable_dtypes(name, schema[name], require_column(other_schema, name, "other"))
        metric_options.check_schema(other_schema, names, verb)
        other = other.lazy().select(map(select_column, (*keys, *names)))
    return MetricInput(metric_options, names, keys, other)


def check_comparable_dtypes(name: str, dtype: pl.DataType, other_dtype: pl.DataType) -> None:
    """Raise `TypeError` unless column `name` has comparable dtypes in the frame and in `other`."""
    has_other_traits = _get_dtype_traits(dtype) != _get_dtype_traits(other_dtype)
    if has_other_traits or _is_incompatible_pair(dtype, other_dtype):
        raise TypeError(
            f'Column "{name}" is {dtype}, but {other_dtype} in `other`. Cast one of them.'
        )


def _is_incompatible_pair(left_dtype: pl.DataType, right_dtype: pl.DataType) -> bool:
    """Detect a naive Datetime against one with a time zone, and words against integer items."""
    if isinstance(left_dtype, pl.Datetime) and isinstance(right_dtype, pl.Datetime):
        return (left_dtype.time_zone is None) != (right_dtype.time_zone is None)
    if isinstance(left_dtype, pl.List) and isinstance(right_dtype, pl.List):
        item_dtypes = get_inner_dtype(left_dtype), get_inner_dtype(right_dtype)
        return any(map(is_text, item_dtypes)) and any(map(is_number, item_dtypes))
    return False


def _get_dtype_traits(dtype: pl.DataType) -> tuple[object, ...]:
    is_instant = dtype in (pl.Date, pl.Datetime)
    return is_text(dtype), is_number(dtype), is_instant, getattr(dtype, "shape", None)
