"""BIRCH (Zhang, Ramakrishnan and Livny, 1996): one-pass subclusters, then Ward's method."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from functools import partial

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.base import CENTER_PARAMETER_DOCS, CenterClusterer
from polars_mine.cluster.kmeans.centers import compute_cluster_numbers
from polars_mine.cluster.kmeans.coordinates import CoordinateTransform
from polars_mine.cluster.kmeans.lloyd import compute_weighted_means
from polars_mine.cluster.kmeans.partitioned_points import (
    ClusterStatistics,
    PartitionedPoints,
    build_model_tables,
    fit_partitioned_points,
    join_cluster_sizes,
    transform_partitioned_points,
)
from polars_mine.cluster.numbering import warn_too_few_clusters
from polars_mine.cluster.subclusters import (
    Subclusters,
    add_member_sums,
    concat_subclusters,
    condense_subclusters,
    find_nearest_subclusters,
    sum_members,
    sum_partition_members,
)
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, Tables
from polars_mine.core.validation import check_distance, check_integer
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.statistics.scaling import IN_MEMORY_SCALES

_DEFAULT_MAX_SUBCLUSTERS = 2000
_SUBCLUSTERS_PER_CLUSTER = 20
_TOO_FEW_SUBCLUSTERS_MESSAGE = (
    "there are too few subclusters. Lower `threshold`, or increase `max_subclusters`."
)


@include_parameter_docs(CENTER_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class Birch(CenterClusterer):
    """Condense the rows into subclusters in one pass, then merge those into `k` clusters.

    Parameters
    ----------
    columns
    k
        The number of clusters that Ward's method merges the weighted subclusters into. If None,
        each subcluster is a cluster.
    by
    metric
        "euclidean" or "mahalanobis".
    scale
    column_weights
    p
    window
    name
    distance
    weight
    threshold
        The maximum radius of a subcluster: the root mean squared distance from its mean. A row
        that would exceed it starts a new subcluster. On time columns it may be a timedelta.
    branching_factor
        The maximum number of entries per tree node.
    max_subclusters
        Above this count, the threshold is increased and the tree is rebuilt. If `threshold` is also
        None, the threshold starts at 0 and the limit is `max(2000, 20 * k)`.

    Returns
    -------
    The input with the Int32 column `name`, the cluster of the nearest subcluster mean, and
    `distance` to the cluster mean if set. A row with a missing value gets null. The result depends
    on the row order. A model also has `summary(view="subclusters")`.

    Examples
    --------
    >>> pl.DataFrame({"x": [0.0, 0.5, 3.0, 10.0, None]}).mine.birch("x", k=2, threshold=0.5)
    shape: (5, 2)
    ┌──────┬─────────┐
    │ x    ┆ cluster │
    │ ---  ┆ ---     │
    │ f64  ┆ i32     │
    ╞══════╪═════════╡
    │ 0.0  ┆ 0       │
    │ 0.5  ┆ 0       │
    │ 3.0  ┆ 0       │
    │ 10.0 ┆ 1       │
    │ null ┆ null    │
    └──────┴─────────┘
    """

    _: KW_ONLY
    threshold: float | timedelta | None = None
    branching_factor: int = 50
    max_subclusters: int | None = None

    verb = "birch"
    supported_metrics = ("euclidean", "mahalanobis")
    summary_views = ("subclusters",)
    in_memory_options = frozendict(scale=IN_MEMORY_SCALES, metric=("mahalanobis",))

    @property
    def needs_k(self) -> bool:
        return False

    def check_options(self) -> None:
        super().check_options()
        check_distance("threshold", self.threshold, allow_zero=True, optional=True)
        check_integer("branching_factor", self.branching_factor, minimum=3)
        check_integer("max_subclusters", self.max_subclusters, minimum=self.k or 1, optional=True)
        if self.k is None and self.threshold is None and self.max_subclusters is None:
            raise TypeError(
                "`birch` needs `k`, the number of clusters, or `threshold`, their radius."
            )

    def check_schema(self, schema: pl.Schema) -> None:
        super().check_schema(schema)
        self.convert_distance("threshold", schema)

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return super().declare_tables(schema) | {
            "subclusters": ("group", "cluster", "weight", "scatter", "center"),
            "thresholds": ("group", "squared_radius"),
        }

    def fit_points(
        self,
        rows: pl.DataFrame,
        groups: Groups,
        transform: CoordinateTransform,
        points: GroupedPoints,
    ) -> GroupFitResult:
        thresholds = self._compute_squared_thresholds(transform)
        subclusters = self._condense_subclusters(Subclusters.from_points(points, thresholds))
        subcluster_indices = find_nearest_subclusters(subclusters.build_index(), points)
        # A subcluster that is nearest to no row could become an empty cluster.
        is_used = np.bincount(subcluster_indices, minlength=subclusters.offsets[-1]) > 0
        subclusters = subclusters.filter_features(is_used)
        subcluster_indices = compute_offsets(is_used)[subcluster_indices]
        labels = subclusters.compute_cluster_labels(self.k)[subcluster_indices]
        clusters = self.renumber_clusters(rows, groups, labels)
        warn_too_few_clusters(
            self.verb, groups, clusters, self.k or 0, _TOO_FEW_SUBCLUSTERS_MESSAGE
        )

        def compute_centers() -> Float64Array:
            return compute_weighted_means(
                points.values, points.weights, clusters.cluster_indices, len(clusters.size)
            )

        def build_tables() -> Tables:
            numbers = np.empty(subclusters.offsets[-1], np.int32)
            numbers[subcluster_indices] = clusters.labels
            tables = self.build_center_tables(
                transform, clusters, points.weights, compute_centers()
            )
            return {**tables, **subclusters.build_tables(numbers)}

        outputs = self.build_outputs(
            clusters.labels,
            lambda: transform.compute_distances(
                points, compute_centers(), clusters.cluster_indices
            ),
        )
        return GroupFitResult(outputs, build_tables)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        transform, table = self.restore_transform(fitted_state), fitted_state.tables["subclusters"]
        index = Subclusters.from_fitted_state(fitted_state).build_index()
        center_table = fitted_state.tables["centers"].sort("group", "cluster")
        first_indices = fitted_state.get_groups(center_table).offsets[table["group"].to_numpy()]
        center_indices = np.append(first_indices + table["cluster"].to_numpy(), -1)

        def assign_rows(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            points = transform.transform_rows(rows, groups)
            indices = center_indices[find_nearest_subclusters(index, points)]
            return self.gather_outputs(transform, points, center_table, indices)

        return assign_rows

    def subclusters(self, fitted_state: FittedState) -> pl.DataFrame:
        """Return each subcluster's `cluster`, `weight`, `radius` and mean."""
        transform, table = self.restore_transform(fitted_state), fitted_state.tables["subclusters"]
        means = transform.restore_units(table["center"].to_numpy(), table["group"].to_numpy())
        scale_factors = transform.scale_factors[table["group"].to_numpy()]
        radius = (table["scatter"] / table["weight"]).sqrt() / pl.Series(scale_factors)
        subcluster_table = table.select("group", "cluster", "weight", radius=radius)
        return fitted_state.attach_group_keys(self.append_centers(subcluster_table, means))

    def fit_partitioned(
        self, rows: PartitionedData[pl.DataFrame], schema: pl.Schema
    ) -> FittedState:
        data = fit_partitioned_points(self, rows, schema)
        offsets = np.zeros(len(data.groups) + 1, np.int64)
        no_points = data.transform.build_points(data.transform.origins[:0], offsets)
        thresholds = self._compute_squared_thresholds(data.transform)
        tables = self._insert_points(
            data, Subclusters.from_points(no_points, thresholds), np.empty(0)
        )
        return FittedState(schema, data.groups.keys, tables)

    def check_update(self) -> None:
        """Accept all options."""

    def update_partitioned(
        self, fitted_state: FittedState, rows: PartitionedData[pl.DataFrame]
    ) -> FittedState:
        """Condense `rows` with the stored subclusters, which represent the earlier rows."""
        data = transform_partitioned_points(self, fitted_state, rows)
        sizes = join_cluster_sizes(fitted_state, "subclusters").select(
            pl.col("size") * pl.col("weight") / pl.col("weight").sum().over("group", "cluster")
        )
        subclusters = Subclusters.from_fitted_state(fitted_state)
        tables = self._insert_points(data, subclusters, sizes.to_series().to_numpy())
        return FittedState(fitted_state.schema, fitted_state.keys, tables)

    def _compute_squared_thresholds(self, transform: CoordinateTransform) -> Float64Array:
        """Return the square of `threshold` in each group's coordinates."""
        threshold = self.convert_distance("threshold", transform.fitted_metric.schema)
        return np.square(threshold * transform.scale_factors)

    def _condense_subclusters(self, subclusters: Subclusters) -> Subclusters:
        limit = self.max_subclusters
        if limit is None and self.threshold is None:
            limit = max(_DEFAULT_MAX_SUBCLUSTERS, _SUBCLUSTERS_PER_CLUSTER * (self.k or 0))
        return condense_subclusters(subclusters, self.branching_factor, limit)

    def _merge_subclusters(self, *batches: Subclusters) -> Subclusters:
        return self._condense_subclusters(concat_subclusters(*batches))

    def _condense_partition(
        self, thresholds: Float64Array, partition: Iterator[GroupedPoints]
    ) -> list[Subclusters]:
        result: list[Subclusters] = []
        for points in partition:
            result = [self._merge_subclusters(*result, Subclusters.from_points(points, thresholds))]
        return result

    def _insert_points(
        self, data: PartitionedPoints, previous: Subclusters, previous_sizes: Float64Array
    ) -> Tables:
        """Add `data` to the `previous` subclusters of `previous_sizes` rows. Return model tables.

        One pass condenses the rows, and a second sums them by nearest subcluster.
        """
        points, merge = data.points.persist(), self._merge_subclusters
        condense = partial(self._condense_partition, previous.thresholds)
        subclusters = merge(previous, points.map_partitions(condense).reduce(merge))
        previous_points = GroupedPoints(*previous.features[:2], previous.offsets, False)
        sums = add_member_sums(
            sum_members(subclusters, subclusters.build_index(), previous_points, previous_sizes),
            points.map_partitions(partial(sum_partition_members, subclusters)).reduce(
                add_member_sums
            ),
        )
        is_used = sums.weight > 0
        subclusters = subclusters.filter_features(is_used)
        row_counts, weights, residual_sums = (array[is_used] for array in sums)
        group_ids = compute_group_ids(subclusters.offsets)
        labels = subclusters.offsets[group_ids] + subclusters.compute_cluster_labels(self.k)
        _, first_indices, indices = np.unique(labels, return_index=True, return_inverse=True)
        # `previous_sizes` are fractional, so round cumulatively to preserve the total.
        sizes = np.diff(np.rint(np.bincount(indices, row_counts).cumsum()), prepend=0)
        means = subclusters.features.means + residual_sums / weights[:, None]
        statistics = ClusterStatistics(
            group=group_ids[first_indices],
            size=sizes.astype(np.int64),
            weight=np.bincount(indices, weights).astype(float),
            center=compute_weighted_means(means, weights, indices, len(sizes)),
        )
        transform, groups, _ = data
        numbers = compute_cluster_numbers(
            transform, statistics.center, statistics.group, len(groups)
        )
        clusters, tables = build_model_tables(self, transform, statistics, numbers)
        warn_too_few_clusters(
            self.verb, groups, clusters, self.k or 0, _TOO_FEW_SUBCLUSTERS_MESSAGE
        )
        return {**tables, **subclusters.build_tables(numbers[indices])}
