"""The per-cluster terms of the Davies-Bouldin index (Davies and Bouldin, 1979)."""

import math

from polars_mine.kernels.common.arrays import bisect_right
from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int64Array


@kernel_no_alloc
def compute_max_overlaps(
    centers: Float64Array,
    radii: Float64Array,
    group_offsets: Int64Array,
    max_ratios: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write each cluster's maximum (sum of radii) / (center distance) within its group.

    `centers` has shape (cluster_count, column_count), sorted by group. `radii` and `max_ratios`
    have
    shape (cluster_count,). `max_ratios` starts as NaN, and stays NaN if every ratio is 0/0. There
    is
    one task per cluster.
    """
    cluster = claim_task(task_queue)
    while cluster >= 0:
        group = bisect_right(group_offsets, cluster) - 1
        for other_cluster in range(group_offsets[group], group_offsets[group + 1]):
            squared_distance = 0.0
            for axis in range(centers.shape[1]):
                squared_distance += (centers[cluster, axis] - centers[other_cluster, axis]) ** 2
            ratio = (radii[cluster] + radii[other_cluster]) / math.sqrt(squared_distance)
            if other_cluster != cluster and (
                ratio > max_ratios[cluster] or math.isnan(max_ratios[cluster])
            ):
                max_ratios[cluster] = ratio
        cluster = claim_task(task_queue)
