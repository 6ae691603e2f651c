"""The base class of distance-based steps.

A subclass calls `fit_metric` when it fits, stores the result's `tables` with its own, and calls
`restore_metric` to transform new rows. Verbs that are not steps use `resolve_metric_input`.
"""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import polars as pl

from polars_mine.core.columns import select_schema
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import compute_complete_mask
from polars_mine.core.step import FittedState, KernelStep
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import BoolArray, UInt32Array
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.metrics import ColumnWeights, MetricName, MetricOptions
from polars_mine.statistics.scaling import Scale


@dataclass(frozen=True, repr=False)
class MetricStep(KernelStep):
    """A step with the fields of `MetricOptions`. Subclasses call `super()` in their checks."""

    _: KW_ONLY
    metric: MetricName = "euclidean"
    scale: Scale | None = None
    column_weights: ColumnWeights | None = None
    p: float | None = None
    window: int | None = None

    is_search_only: ClassVar[bool] = False  # see `FittedMetric`

    @property
    def metric_options(self) -> MetricOptions:
        return MetricOptions(self.metric, self.scale, self.column_weights, self.p, self.window)

    def check_options(self) -> None:
        _ = self.metric_options

    def check_schema(self, schema: pl.Schema) -> None:
        self.metric_options.check_schema(schema, self.column_names, self.verb)

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        feature_schema = select_schema(schema, self.column_names)
        return FittedMetric(self.metric_options, feature_schema, {}).declare_tables()

    def compute_valid_mask(self, rows: pl.DataFrame) -> BoolArray | None:
        other_columns = set(self.required_columns) - set(self.column_names)
        return intersect_masks(
            self.metric_options.find_usable_rows(self.select_features(rows)),
            compute_complete_mask(rows, other_columns),
        )

    def select_features(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows[list(self.column_names)]

    def fit_metric(self, rows: pl.DataFrame, groups: Groups) -> tuple[FittedMetric, Points]:
        return FittedMetric.fit_transform(
            self.metric_options,
            self.select_features(rows),
            groups,
            is_search_only=self.is_search_only,
        )

    def restore_metric(self, fitted_state: FittedState) -> FittedMetric:
        schema = select_schema(fitted_state.schema, self.column_names)
        return FittedMetric(self.metric_options, schema, fitted_state.tables, self.is_search_only)

    def pack_rows(
        self, rows: pl.DataFrame, group_ids: UInt32Array, **extra_columns: pl.Series
    ) -> pl.DataFrame:
        """Return a model table with the columns "group", "row" (a Struct) and `extra_columns`."""
        return pl.DataFrame(
            {"group": group_ids, "row": self.select_features(rows).to_struct(), **extra_columns}
        )

    def restore_points(self, fitted_state: FittedState, table: pl.DataFrame) -> Points:
        """Return the points of a `table` from `pack_rows`."""
        return self.restore_metric(fitted_state).build_points(*unpack_rows(fitted_state, table))


def unpack_rows(fitted_state: FittedState, table: pl.DataFrame) -> tuple[pl.DataFrame, Groups]:
    """Return the rows and groups of a `table` from `MetricStep.pack_rows`."""
    return table["row"].struct.unnest(), fitted_state.get_groups(table)


def count_stored_rows(table: pl.DataFrame) -> pl.DataFrame:
    """Return the row count of each group in a model `table`."""
    return table.group_by("group").len("n_rows").sort("group")


def intersect_masks(left: BoolArray | None, right: BoolArray | None) -> BoolArray | None:
    """Return the intersection of two row masks, where None means all rows."""
    return right if left is None else left if right is None else left & right
