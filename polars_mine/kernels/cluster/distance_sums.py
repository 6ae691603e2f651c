"""Sums each point's distances to every cluster, without storing the distance matrix.

Each group is split into panels of consecutive points. A tile is a pair of panels; it is computed
once and added to the points of both. Each point must receive its distances in index order, so that
it needs only one partial cluster sum at a time.
"""

from typing import NamedTuple

from polars_mine.kernels.common.arrays import bisect_right
from polars_mine.kernels.neighbors.distance_matrix import allocate_distance_block, measure_block
from polars_mine.kernels.neighbors.distances import compute_pair_distance
from polars_mine.kernels.neighbors.points import (
    DistanceWorkspace,
    Points,
    create_distance_workspace,
)
from polars_mine.kernels.neighbors.simd_distances import QUERIES_PER_BLOCK
from polars_mine.kernels.runtime.decorators import jit_fastmath, jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array


class DistanceSums(NamedTuple):
    """Arrays of shape (point_count,)."""

    within: Float64Array  # the sum of distances to the point's cluster
    between: Float64Array  # the sum of distances to all other clusters
    partial: Float64Array  # the incomplete sum for the current cluster
    nearest: Float64Array  # the minimum mean distance to another cluster, or infinity
    neighbor: Int64Array  # the cluster that attains `nearest`
    origin: Float64Array  # a typical distance of the group
    # The sum of (distance - origin)**2; the shift keeps the variance precise. Only the total of a
    # group is meaningful: it covers every ordered pair.
    squares: Float64Array


@kernel
def sum_by_cluster(
    points: Points,
    cluster_offsets: Int64Array,
    tiles: Int64Array,
    sums: DistanceSums,
    task_queue: TaskQueue,
) -> None:
    """Add the distances in `tiles` to `sums`. `points` is sorted by group and cluster.

    `cluster_offsets` has shape (cluster_count + 1,). `tiles` has shape (task_count, 4): the start
    and
    stop of one panel, then of the same or a later panel. No two tasks may share a panel.
    """
    scratch, block = create_distance_workspace(points, points), allocate_distance_block(points)
    task = claim_task(task_queue)
    while task >= 0:
        _add_tile(points, cluster_offsets, tiles[task], sums, block, scratch, task_queue)
        task = claim_task(task_queue)


@jit_no_alloc
def _add_tile(
    points: Points,
    cluster_offsets: Int64Array,
    tile: Int64Array,
    sums: DistanceSums,
    block: Float64Array,
    scratch: DistanceWorkspace,
    task_queue: TaskQueue,
) -> None:
    row_start, row_stop, start, stop = tile[0], tile[1], tile[2], tile[3]
    origin, is_mirrored = _get_reference_distance(points, row_start, scratch), start > row_start
    for column_start in range(start, stop, block.shape[1]):
        column_count = min(block.shape[1], stop - column_start)
        row_cluster, column_cluster = (
            bisect_right(cluster_offsets, row_start) - 1,
            bisect_right(cluster_offsets, column_start) - 1,
        )
        for block_start in range(row_start, row_stop, QUERIES_PER_BLOCK):
            if is_cancelled(task_queue):
                return
            measure_block(
                points,
                block_start,
                column_start,
                column_count,
                block[: row_stop - block_start],
                scratch,
            )
            for point in range(block_start, min(block_start + QUERIES_PER_BLOCK, row_stop)):
                distances, sums.origin[point] = block[point - block_start, :column_count], origin
                squares = _add_row(
                    distances, column_start, cluster_offsets, column_cluster, point, sums
                )
                sums.squares[point] += 2 * squares if is_mirrored else squares
                if is_mirrored:
                    row_cluster = _add_column(
                        distances, column_start, cluster_offsets, row_cluster, point, sums
                    )


@jit_inline
def _get_reference_distance(points: Points, point: int, scratch: DistanceWorkspace) -> float:
    """Return the distance between the first and last points in the group of `point`."""
    group = bisect_right(points.group_offsets, point) - 1
    start, stop = points.group_offsets[group], points.group_offsets[group + 1]
    return compute_pair_distance(points, start, points, stop - 1, scratch)


@jit_inline
def _add_column(
    distances: Float64Array,
    column_start: int,
    cluster_offsets: Int64Array,
    cluster: int,
    point: int,
    sums: DistanceSums,
) -> int:
    """Add `distances` to the sums of the column points, and return the cluster of `point` + 1."""
    partial_sums = sums.partial[column_start:]
    for i in range(len(distances)):
        partial_sums[i] += distances[i]
    if point + 1 < cluster_offsets[cluster + 1]:
        return cluster
    for column_point in range(column_start, column_start + len(distances)):
        _finalize_cluster_sum(sums, column_point, cluster, cluster_offsets[cluster], point + 1)
    return cluster + 1


@jit_inline
def _add_row(
    distances: Float64Array,
    column_start: int,
    cluster_offsets: Int64Array,
    cluster: int,
    point: int,
    sums: DistanceSums,
) -> float:
    """Add `distances` to the cluster sums of `point`, and return their shifted sum of squares."""
    column_stop, total = column_start + len(distances), 0.0
    while cluster_offsets[cluster] < column_stop:
        start, stop = cluster_offsets[cluster], cluster_offsets[cluster + 1]
        distance_sum, squares = sum_moments(
            distances[max(start - column_start, 0) : stop - column_start], sums.origin[point]
        )
        sums.partial[point] += distance_sum
        total += squares
        if stop <= column_stop:
            _finalize_cluster_sum(sums, point, cluster, start, stop)
        cluster += 1
    return total


@jit_inline
def _finalize_cluster_sum(
    sums: DistanceSums, point: int, cluster: int, start: int, stop: int
) -> None:
    total, sums.partial[point] = sums.partial[point], 0.0
    if start <= point < stop:
        sums.within[point] = total
        sums.squares[point] -= sums.origin[point] * sums.origin[point]  # exclude the self-pair
    else:
        sums.between[point] += total
        if total / (stop - start) < sums.nearest[point]:
            sums.nearest[point], sums.neighbor[point] = total / (stop - start), cluster


@jit_fastmath
def sum_moments(distances: Float64Array, origin: float) -> tuple[float, float]:
    """Return the sum of `distances`, and the sum of their squared differences from `origin`."""
    distance_sum = squares = 0.0
    for i in range(len(distances)):
        distance_sum += distances[i]
        squares += (distances[i] - origin) * (distances[i] - origin)
    return distance_sum, squares
