"""Operations on a table of centers that is sorted by group: numbering and lookup."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.cluster.kmeans.coordinates import (
    CoordinateTransform,
)
from polars_mine.cluster.kmeans.lloyd import LloydSolver, build_centers
from polars_mine.cluster.numbering import ClusterAssignment, number_clusters
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import Groups, compute_group_offsets, compute_ranks_within_groups
from polars_mine.core.step import (
    FittedState,
)
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints
from polars_mine.kernels.runtime.types import (
    Float64Array,
    Int32Array,
    Int64Array,
    UInt32Array,
)


def compute_cluster_numbers(
    transform: CoordinateTransform, matrix: Float64Array, group_ids: UInt32Array, group_count: int
) -> Int32Array:
    """Number the centers in `matrix` within each group, by ascending value in input units."""
    center_groups = Groups.from_offsets(compute_group_offsets(group_ids, group_count))
    # Adding the origins of large integers back would round their centers to equal values.
    center_frame = replace(transform, native_origins=None).restore_units(matrix, group_ids)
    return number_clusters(
        center_frame, center_groups, compute_ranks_within_groups(group_ids)
    ).labels


def find_nearest_centers(points: GroupedPoints, centers: GroupedCenters) -> Int64Array:
    """Return the table index of each row's nearest center, or -1 if its group has none."""
    return to_center_indices(
        LloydSolver(points, centers.counts).assign_rows(centers).labels, points, centers
    )


def to_center_indices(
    labels: NDArray[Any], points: GroupedPoints, centers: GroupedCenters
) -> Int64Array:
    """Convert per-group `labels` to table indices. A group without centers needs labels of 0."""
    first_indices = np.where(centers.counts, compute_offsets(centers.counts)[:-1], -1)
    center_indices: Int64Array = np.repeat(first_indices, np.diff(points.offsets)) + labels
    return center_indices


def load_centers(fitted_state: FittedState) -> GroupedCenters:
    table = fitted_state.tables["centers"]
    counts = np.bincount(table["group"].to_numpy(), minlength=fitted_state.keys.height)
    return build_centers(table["center"].to_numpy(), counts)


def gather_or_null(values: pl.Series, indices: NDArray[Any]) -> pl.Series:
    """Gather `values`, with null where the index is -1."""
    return values.extend_constant(None, 1).gather(indices)


def renumber_clusters(clusters: ClusterAssignment, numbers: Int32Array) -> ClusterAssignment:
    """Assign `numbers` to `clusters`, and sort the clusters by group and number."""
    order = np.lexsort([numbers, clusters.group])
    return ClusterAssignment(
        labels=numbers.take(clusters.cluster_indices),
        cluster_indices=np.argsort(order).take(clusters.cluster_indices),
        group=clusters.group,
        number=numbers[order],
        size=clusters.size[order],
        original_labels=clusters.original_labels[order],
    )
