"""BIRCH's subclusters: the leaf entries of a clustering feature tree per group."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from polars_mine.cluster.kmeans.coordinates import build_table
from polars_mine.cluster.kmeans.partitioned_points import (
    concat_by_group,
)
from polars_mine.cluster.linkage import compute_ward_labels
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import compute_group_ids, compute_ranks_within_groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.step import FittedState, Tables
from polars_mine.kernels.cluster.cf_tree import ClusteringFeatures, SubclusterBuffer, build_cf_trees
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    NamedArrays,
)
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.points import build_dense_points

_INITIAL_CAPACITY = 2**17  # subclusters per group without a limit; grows on overflow


class Subclusters(NamedTuple):
    """Clustering features sorted by group."""

    features: ClusteringFeatures
    offsets: Int64Array  # shape (group_count + 1,)
    thresholds: Float64Array  # shape (group_count,): maximum squared radius

    @classmethod
    def from_points(cls, points: GroupedPoints, thresholds: Float64Array) -> Self:
        """Return one subcluster per point."""
        features = ClusteringFeatures(points.values, points.weights, np.zeros(len(points.values)))
        return cls(features, points.offsets, thresholds)

    @classmethod
    def from_fitted_state(cls, fitted_state: FittedState) -> Self:
        table = fitted_state.tables["subclusters"]
        arrays = (np.array(table[name], order="C") for name in ("center", "weight", "scatter"))
        thresholds = fitted_state.tables["thresholds"]["squared_radius"].to_numpy()
        return cls(ClusteringFeatures(*arrays), fitted_state.get_groups(table).offsets, thresholds)

    def build_tables(self, cluster_numbers: Int32Array) -> Tables:
        """Return the model's tables, given the cluster number of each subcluster."""
        means, weights, scatters = self.features
        columns: NamedArrays = {"weight": weights, "scatter": scatters, "center": means}
        group_ids = np.arange(len(self.thresholds), dtype=np.uint32)
        return {
            "subclusters": build_table(
                {"group": compute_group_ids(self.offsets), "cluster": cluster_numbers, **columns}
            ),
            "thresholds": build_table({"group": group_ids, "squared_radius": self.thresholds}),
        }

    def filter_features(self, mask: BoolArray) -> Self:
        features = ClusteringFeatures(*(array[mask] for array in self.features))
        return self._replace(features=features, offsets=compute_offsets(mask)[self.offsets])

    def build_index(self) -> NeighborIndex:
        return NeighborIndex(build_dense_points(self.features.means, self.offsets))

    def compute_cluster_labels(self, k: int | None) -> Int32Array:
        """Merge each group into `k` clusters by Ward's method. None keeps every subcluster."""
        if k is None:
            return compute_ranks_within_groups(compute_group_ids(self.offsets)).astype(np.int32)
        return compute_ward_labels(self.features.means, self.features.weights, self.offsets, k)


class MemberSums(NamedTuple):
    """Sums over the rows that are nearest to each subcluster."""

    size: Float64Array
    weight: Float64Array
    residual_sum: Float64Array  # sum of weight * (row - mean)


def condense_subclusters(
    subclusters: Subclusters,
    branching_factor: int,
    max_subclusters: int | None,
) -> Subclusters:
    """Insert `subclusters` into one tree per group, in order, and return the leaf entries.

    The thresholds are increased until each group has at most `max_subclusters`.
    """
    items, offsets, thresholds = subclusters
    sizes, column_count = np.diff(offsets), items.means.shape[1]
    branching_factor = int(min(branching_factor, max(sizes.max(initial=0), 3)))
    limit = max_subclusters or _INITIAL_CAPACITY
    while True:
        capacities = np.minimum(sizes, limit)
        starts = compute_offsets(capacities + 1)
        value_count = (starts[-1] + 10 * capacities.max(initial=0)) * (column_count + 3)
        check_memory(
            8 * value_count, "The subclusters", "Increase `threshold`, or set `max_subclusters`."
        )
        buffer = ClusteringFeatures(
            np.empty((starts[-1], column_count)), np.empty(starts[-1]), np.empty(starts[-1])
        )
        result = SubclusterBuffer(buffer, starts, np.zeros_like(sizes), thresholds.copy())
        arguments = items, offsets, result, branching_factor, max_subclusters is not None
        run_on_threads(
            build_cf_trees, *arguments, task_count=len(sizes), cost=50.0 * items.means.size
        )
        if (result.counts <= capacities).all():
            break
        limit *= 8
    keep_mask = np.arange(starts[-1]) < np.repeat(starts[:-1] + result.counts, capacities + 1)
    features = ClusteringFeatures(*(values[keep_mask] for values in buffer))
    return Subclusters(features, compute_offsets(result.counts), result.thresholds)


def concat_subclusters(*batches: Subclusters) -> Subclusters:
    """Concatenate `batches` within each group, and keep the highest thresholds."""
    offsets, arrays = concat_by_group(
        [batch.offsets for batch in batches], [batch.features for batch in batches]
    )
    thresholds = np.stack([batch.thresholds for batch in batches]).max(axis=0)
    return Subclusters(ClusteringFeatures(*arrays), offsets, thresholds)


def find_nearest_subclusters(index: NeighborIndex, points: GroupedPoints) -> Int64Array:
    neighbors = index.find_nearest(1, build_dense_points(points.values, points.offsets))
    return neighbors.get_last(neighbors.points.astype(np.int64), -1)


def sum_partition_members(
    subclusters: Subclusters, partition: Iterator[GroupedPoints]
) -> Iterator[MemberSums]:
    index = subclusters.build_index()
    return (
        sum_members(subclusters, index, points, np.ones(len(points.values))) for points in partition
    )


def sum_members(
    subclusters: Subclusters, index: NeighborIndex, points: GroupedPoints, sizes: Float64Array
) -> MemberSums:
    """Sum `points` by nearest subcluster. Point i represents `sizes[i]` rows."""
    subcluster_indices, means = find_nearest_subclusters(index, points), subclusters.features.means
    residuals = (points.values - means[subcluster_indices]).T * points.weights
    size, weight, *residual_sum = (
        np.bincount(subcluster_indices, array, len(means))
        for array in (sizes, points.weights, *residuals)
    )
    return MemberSums._make([size, weight, np.column_stack(residual_sum)])


def add_member_sums(left: MemberSums, right: MemberSums) -> MemberSums:
    return MemberSums(*map(np.add, left, right))
