"""Within-cluster and between-cluster sums of squares."""

from typing import NamedTuple

import numpy as np

from polars_mine.cluster.metrics.partition import ClusterPartition
from polars_mine.cluster.numbering import compute_common_offsets
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.cluster.davies_bouldin import compute_max_overlaps
from polars_mine.kernels.neighbors.points import MINKOWSKI
from polars_mine.kernels.runtime.types import Float64Array


class ClusterScatter(NamedTuple):
    """Arrays of shape (cluster_count,), which are NaN if the metric has no means."""

    sse: Float64Array
    ssb: Float64Array
    overlap: Float64Array  # the cluster's term of the Davies-Bouldin index


def compute_scatter(partition: ClusterPartition) -> ClusterScatter:
    rows, sizes, groups = partition.points.rows, partition.sizes, partition.groups
    if partition.points.metric.formula > MINKOWSKI:
        return ClusterScatter(*np.full((3, len(sizes)), np.nan))
    # Subtract each cluster's first row, so that a large offset costs no precision.
    origins = rows[partition.cluster_offsets[:-1]]
    deviations = rows - partition.repeat_per_point(origins)
    means = partition.sum_per_cluster(deviations) / sizes[:, None]
    deviations -= partition.repeat_per_point(means)
    squares = np.einsum("ij,ij->i", deviations, deviations)

    is_first = np.diff(groups.ids.astype(np.int64), prepend=-1) > 0
    starts, segment_ids = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    centers = origins - compute_common_offsets(origins, groups.ids) + means
    centers -= compute_common_offsets(centers, groups.ids)  # a single cluster is then exactly at 0
    group_means = (
        np.add.reduceat(centers * sizes[:, None], starts) / np.add.reduceat(sizes, starts)[:, None]
    )
    between_squares = sizes * np.square(centers - group_means[segment_ids]).sum(axis=1)

    overlap, radii = (
        np.full(len(sizes), np.nan),
        partition.sum_per_cluster(np.sqrt(squares)) / sizes,
    )
    cost = centers.size * groups.sizes.max(initial=0)
    run_on_threads(
        compute_max_overlaps,
        centers,
        radii,
        groups.offsets,
        overlap,
        task_count=len(sizes),
        cost=cost,
    )
    return ClusterScatter(partition.sum_per_cluster(squares), between_squares, overlap)
