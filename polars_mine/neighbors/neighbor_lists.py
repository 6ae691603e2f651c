"""The `neighbors` verb and the `Neighbors` step: k-nearest-neighbor and radius queries."""

import math
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from functools import partial

import polars as pl

from polars_mine.core.arrays import build_list_series
from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_name_conflicts,
    select_schema,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes, add_columns
from polars_mine.core.step import BatchTransform, FitResult, FittedState, GroupFitResult, Tables
from polars_mine.core.validation import check_distance, check_integer, check_string
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import UInt32Array
from polars_mine.neighbors.approximation import (
    APPROXIMATION_PARAMETER_DOCS,
    check_approximation_applies,
    check_approximation_options,
)
from polars_mine.neighbors.base import MetricStep, count_stored_rows
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.inputs import MAX_PAIRS, MetricInput, resolve_metric_input
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    ColumnWeights,
    MetricName,
)
from polars_mine.statistics.scaling import Scale


@include_parameter_docs(METRIC_PARAMETER_DOCS, APPROXIMATION_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class Neighbors(MetricStep):
    """Index rows, so that `apply` finds the nearest of them for each new row.

    Parameters
    ----------
    columns
    k, radius
        Find the `k` nearest rows, all rows within `radius`, or the `k` nearest within `radius`.
    metric
    scale
    column_weights
    p
    window
    approximate
    seed
    name
        Name the output columns `name` and `{name}_distances`.
    by
        Search within each row's group.
    max_results
        As in `neighbors`, for each batch of new rows.

    Returns
    -------
    DataFrame or LazyFrame
        From `apply`, the input with the List columns `neighbors` (row indices of the fitted frame)
        and `distances`.

    Notes
    -----
    A model stores the rows. It builds its index on the first `apply`, and keeps it in memory.

    Examples
    --------
    >>> model = pl.DataFrame({"x": [0, 1, 2, 7]}).mine.fit(pm.Neighbors("x", k=2))
    >>> pl.DataFrame({"x": [6]}).mine.apply(model).rows()
    [(6, [3, 2], [1.0, 4.0])]
    """

    _: KW_ONLY
    k: int | None = None
    radius: float | timedelta | None = None
    approximate: bool = False
    seed: int = 0
    name: str = "neighbors"
    max_results: int | None = None

    verb = "neighbors"
    caches_transform = is_search_only = True

    def check_options(self) -> None:
        if self.k is None and self.radius is None:
            raise ValueError("`neighbors` needs `k`, `radius` or both, such as k=5; got neither.")
        check_integer("k", self.k, optional=True)
        check_distance("radius", self.radius, allow_zero=True, optional=True)
        check_integer("max_results", self.max_results, optional=True)
        check_string("name", self.name)
        check_approximation_options(self.approximate, self.seed)
        self.check_option_applies("approximate", applies=self.k is not None, requires="`k`")
        super().check_options()

    def check_schema(self, schema: pl.Schema) -> None:
        super().check_schema(schema)
        feature_schema = select_schema(schema, self.column_names)
        check_approximation_applies(self.approximate, self.metric_options, feature_schema)
        self.convert_radius(schema)

    def convert_radius(self, schema: pl.Schema) -> float:
        if self.radius is None:
            return math.inf
        feature_schema = select_schema(schema, self.column_names)
        return self.metric_options.convert_radius("radius", self.radius, feature_schema)

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        distance_name = "distances" if self.name == "neighbors" else f"{self.name}_distances"
        return {self.name: pl.List(pl.UInt32), distance_name: pl.List(pl.Float64)}

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return super().declare_tables(schema) | {"rows": ("group", "row", "row_index")}

    def fit(self, frame: pl.DataFrame) -> FitResult:
        # The search among the fitted rows is quadratic, so it runs only if a later step reads it.
        rows = frame[list(self.fit_columns)]
        groups = Groups.from_frame(rows, self.key_columns)
        groups = groups.filter_rows(self.compute_valid_mask(rows))
        sorted_rows = groups.sort_by_group(rows)
        tables = self._build_tables(sorted_rows, groups, self.fit_metric(sorted_rows, groups)[0])
        fitted_state = FittedState(rows.schema, groups.keys, tables)
        return FitResult(fitted_state, self.fit_transform_lazy(frame.lazy()))

    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        # No filter may be pushed down, because it would change the row indices.
        outputs = self._resolve_outputs(schema := frame.collect_schema(), schema)
        return add_columns(frame, self.verb, self.fit_columns, self._compute_outputs, outputs)

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        fitted_metric, points = self.fit_metric(rows, groups)
        result = self.search_index(
            self.build_index(points), groups.row_indices, None, groups, rows.schema
        )
        return GroupFitResult(result, partial(self._build_tables, rows, groups, fitted_metric))

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        fitted_metric, table = self.restore_metric(fitted_state), fitted_state.tables["rows"]
        index = self.build_index(self.restore_points(fitted_state, table))
        row_indices, schema = table["row_index"].to_numpy(), fitted_state.schema
        return lambda rows, groups: self.search_index(
            index, row_indices, fitted_metric.build_points(rows, groups), groups, schema
        )

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return fitted_state.attach_group_keys(count_stored_rows(fitted_state.tables["rows"]))

    def build_index(self, points: Points) -> NeighborIndex:
        return NeighborIndex(points, self.seed if self.approximate else None)

    def search_index(
        self,
        index: NeighborIndex,
        row_indices: UInt32Array,
        queries: Points | None,
        groups: Groups,
        schema: pl.Schema,
    ) -> pl.DataFrame:
        """Return the output columns of `queries`. `row_indices` has an entry per indexed point."""
        radius = self.convert_radius(schema)
        if self.k is None:
            lists = index.find_within_radius(radius, queries, groups, self.max_results or MAX_PAIRS)
        else:
            lists = index.find_nearest(self.k, queries, radius=radius, max_results=self.max_results)
        columns = (
            build_list_series(lists.offsets, values)
            for values in (row_indices.take(lists.points), lists.distances)
        )
        return pl.DataFrame(dict(zip(self.get_output_dtypes(schema), columns)))

    def _build_tables(self, rows: pl.DataFrame, groups: Groups, metric: FittedMetric) -> Tables:
        table = self.pack_rows(rows, groups.ids, row_index=pl.Series(groups.row_indices))
        return {**metric.tables, "rows": table}


@include_parameter_docs(METRIC_PARAMETER_DOCS, APPROXIMATION_PARAMETER_DOCS)
def neighbors(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    k: int | None = None,
    radius: float | timedelta | None = None,
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    p: float | None = None,
    window: int | None = None,
    approximate: bool = False,
    seed: int = 0,
    other: pl.DataFrame | pl.LazyFrame | None = None,
    name: str = "neighbors",
    by: ColumnNames | None = None,
    max_results: int | None = None,
) -> pl.LazyFrame:
    """Find the nearest neighbors of each row. The search is exact by default.

    Parameters
    ----------
    columns
    k, radius
        Find the `k` nearest rows, all rows within `radius`, or the `k` nearest within `radius`. On
        temporal columns, `radius` is a number of days or a `timedelta`.
    metric
    scale
    column_weights
    p
    window
    approximate
    seed
    other
        Search this frame and return its row indices. Scales are fitted on it.
    name
        Name the output columns `name` and `{name}_distances`.
    by
        Search within each row's group. Row indices still refer to the whole frame.
    max_results
        Raise `LimitError` if the total number of neighbors exceeds this. The default is 20 million
        for `radius` alone, and no limit with `k`.

    Returns
    -------
    DataFrame or LazyFrame
        The input with the List columns `neighbors` (row indices) and `distances`, sorted by
        distance and then by index. A row is never its own neighbor. A row with a missing value gets
        null and is not a neighbor of any row.

    Examples
    --------
    >>> pl.DataFrame({"x": [0, 1, 2, 7, None]}).mine.neighbors("x", k=2)
    shape: (5, 3)
    ┌──────┬───────────┬────────────┐
    │ x    ┆ neighbors ┆ distances  │
    │ ---  ┆ ---       ┆ ---        │
    │ i64  ┆ list[u32] ┆ list[f64]  │
    ╞══════╪═══════════╪════════════╡
    │ 0    ┆ [1, 2]    ┆ [1.0, 2.0] │
    │ 1    ┆ [0, 2]    ┆ [1.0, 1.0] │
    │ 2    ┆ [1, 0]    ┆ [1.0, 2.0] │
    │ 7    ┆ [2, 1]    ┆ [5.0, 6.0] │
    │ null ┆ null      ┆ null       │
    └──────┴───────────┴────────────┘
    """
    schema = frame.collect_schema()
    step = Neighbors(
        columns,
        k=k,
        radius=radius,
        metric=metric,
        scale=scale,
        column_weights=column_weights,
        p=p,
        window=window,
        approximate=approximate,
        seed=seed,
        name=name,
        by=by,
        max_results=max_results,
    ).bind_schema(schema)
    if other is None:
        return step.fit_transform_lazy(frame)
    metric_input = resolve_metric_input(
        "neighbors", schema, columns, step.metric_options, by, other
    )
    check_name_conflicts(schema, outputs := step.get_output_dtypes(schema))
    callback = partial(_search_other_frame, step, metric_input)
    return add_columns(frame, "neighbors", metric_input.input_columns, callback, outputs)


def _search_other_frame(
    step: Neighbors, metric_input: MetricInput, rows: pl.DataFrame
) -> pl.DataFrame:
    (_, groups, queries), (_, other_groups, points) = metric_input.prepare_sides(rows)
    return groups.restore_row_order(
        step.search_index(
            step.build_index(points), other_groups.row_indices, queries, groups, rows.schema
        )
    )
