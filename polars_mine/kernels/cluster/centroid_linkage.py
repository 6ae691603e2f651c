"""Ward, centroid and median linkage from cluster centers, in linear memory.

Ward linkage uses nearest-neighbor chains (Murtagh, 1983). Centroid and median linkage use the
generic algorithm of Müllner (2011).
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.cluster.dendrogram import MergeEdges, record_edge
from polars_mine.kernels.cluster.dynamic_kd_tree import (
    MAX_QUERY_COUNT,
    DynamicKDTree,
    NearestClusters,
    allocate_tree,
    find_nearest,
    merge_centers,
    rebuild_tree,
)
from polars_mine.kernels.common.sorting import sort_keys
from polars_mine.kernels.runtime.decorators import jit, jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.task_queue import (
    TaskQueue,
    claim_task,
    is_cancelled,
    report_progress,
)
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

WARD, CENTROID, MEDIAN = range(3)

_ORIGIN_SAMPLE_SIZE = 15
_MIN_COLUMNS_FOR_BATCH_SEARCH = 12  # wider searches read enough tiles for batching to be faster


class WeightedPoints(NamedTuple):
    """Weighted points, sorted by group. The linkage overwrites `centers` and `weights`."""

    centers: Float64Array  # shape (point_count, column_count), C order
    weights: Float64Array  # shape (point_count,), positive
    group_offsets: Int64Array  # shape (group_count + 1,)


class _CentroidLinkageState(NamedTuple):
    method_code: int
    tree: DynamicKDTree
    weights: Float64Array
    inverse_weights: Float64Array  # 0 for a cluster that was merged into another
    nearest: NearestClusters
    search_times: Int64Array  # the time of each cluster's last search
    merge_times: Int64Array  # the time of each cluster's last merge
    clock: Int64Array  # shape (1,): the logical time, which is the merge count plus 1
    edges: MergeEdges  # views of the group's slots
    is_only_group: bool


class _TournamentTree(NamedTuple):
    """A priority queue: node i holds the argmin of nodes 2i and 2i + 1; leaf n + c is cluster c."""

    cost: Float64Array
    argmin: Int64Array


@kernel
def compute_centroid_linkage(
    points: WeightedPoints, method_code: int, edges: MergeEdges, task_queue: TaskQueue
) -> None:
    """Write each group's merges to `edges`: unsorted for Ward, in merge order otherwise.

    There is one task per group. If a cost overflows, the group's remaining heights stay NaN.
    """
    group = claim_task(task_queue)
    while group >= 0:
        point_count = points.group_offsets[group + 1] - points.group_offsets[group]
        if point_count > 1:
            state = _allocate_state(points, group, method_code, edges)
            if method_code == WARD:
                chain_count = (
                    MAX_QUERY_COUNT
                    if points.centers.shape[1] >= _MIN_COLUMNS_FOR_BATCH_SEARCH
                    else 1
                )
                _merge_reciprocal_neighbors(
                    state, np.full(min(chain_count, 1 + point_count // LANES), 0), task_queue
                )
            else:
                _merge_closest_first(
                    state,
                    _TournamentTree(np.zeros(point_count), np.full(2 * point_count, 0)),
                    task_queue,
                )
        group = claim_task(task_queue)


@jit
def _allocate_state(
    points: WeightedPoints, group: int, method_code: int, edges: MergeEdges
) -> _CentroidLinkageState:
    start, stop = points.group_offsets[group], points.group_offsets[group + 1]
    point_count, centers, weights = (
        stop - start,
        points.centers[start:stop],
        points.weights[start:stop],
    )
    _move_origin(centers, np.zeros(min(point_count, _ORIGIN_SAMPLE_SIZE)))
    inverse_weights = np.zeros(point_count)
    for row in range(point_count):
        inverse_weights[row] = _compute_inverse_weight(method_code, weights[row])
    return _CentroidLinkageState(
        method_code,
        allocate_tree(centers),
        weights,
        inverse_weights,
        NearestClusters(np.full(point_count, 0), np.zeros(point_count)),
        np.full(point_count, 0),
        np.full(point_count, 1),
        np.full(1, 1),
        MergeEdges(edges.first[start:stop], edges.second[start:stop], edges.height[start:stop]),
        len(points.group_offsets) == 2,
    )


@jit_no_alloc
def _move_origin(centers: Float64Array, sample: Float64Array) -> None:
    """Subtract the median of a sample from each column, so that means keep their precision.

    The median is one of the values, so exactly shifted data gives bit-identical results.
    """
    point_count, column_count = centers.shape
    for axis in range(column_count):
        for i in range(len(sample)):
            sample[i] = centers[i * point_count // len(sample), axis]
        sort_keys(sample)
        for row in range(point_count):
            centers[row, axis] -= sample[len(sample) // 2]


@jit_inline
def _compute_inverse_weight(method_code: int, weight: float) -> float:
    """Return the inverse weight for which the merge cost equals the squared height."""
    return 0.5 / weight if method_code == WARD else 0.5


@jit_inline
def _is_finished(state: _CentroidLinkageState) -> bool:
    return bool(state.clock[0] == len(state.weights))


@jit_inline
def _is_nearest_current(state: _CentroidLinkageState, cluster: int) -> bool:
    """Return whether neither `cluster` nor its nearest neighbor merged since its last search."""
    last_merge_time = max(
        state.merge_times[cluster], state.merge_times[state.nearest.cluster[cluster]]
    )
    return bool(last_merge_time <= state.search_times[cluster])


@jit_no_alloc
def _search_nearest(state: _CentroidLinkageState, query_clusters: Int64Array) -> bool:
    """Update the nearest neighbors of `query_clusters`, and return whether all costs are finite."""
    find_nearest(state.tree, query_clusters, state.nearest)
    is_finite = True
    for cluster in query_clusters:
        state.search_times[cluster] = state.clock[0]
        is_finite &= state.nearest.cost[cluster] < math.inf
    return is_finite


@jit_no_alloc
def _merge_with_nearest(state: _CentroidLinkageState, cluster: int, task_queue: TaskQueue) -> int:
    """Merge `cluster` with its nearest neighbor, and return the id of the merged cluster."""
    weights, tree, merge = state.weights, state.tree, state.clock[0] - 1
    neighbor = state.nearest.cluster[cluster]
    target, source = (
        (cluster, neighbor) if weights[cluster] >= weights[neighbor] else (neighbor, cluster)
    )
    weights[target] += weights[source]
    fraction = 0.5 if state.method_code == MEDIAN else weights[source] / weights[target]
    state.inverse_weights[target], state.inverse_weights[source] = (
        _compute_inverse_weight(state.method_code, weights[target]),
        0,
    )
    merge_centers(tree, target, source, fraction, state.inverse_weights[target])
    record_edge(state.edges, merge, cluster, neighbor, math.sqrt(state.nearest.cost[cluster]))
    state.clock[0] = state.merge_times[target] = state.merge_times[source] = merge + 2
    if tree.shape[1] > LANES and len(weights) - merge < 0.7 * tree.shape[1]:
        rebuild_tree(tree, state.inverse_weights)
    if state.is_only_group:
        report_progress(task_queue, merge, len(weights))
    return int(target)


@jit_no_alloc
def _merge_reciprocal_neighbors(
    state: _CentroidLinkageState, chain_tails: Int64Array, task_queue: TaskQueue
) -> None:
    """Merge reciprocal nearest neighbors, which is exact because Ward linkage is reducible.

    Each of `chain_tails` advances along its own chain, and then all of them search as one batch.
    """
    tree, count, cursor = state.tree, 0, 0
    rebuild_tree(tree, state.inverse_weights)
    while not is_cancelled(task_queue):
        for chain in range(len(chain_tails)):
            if chain >= count or state.inverse_weights[chain_tails[chain]] == 0.0:
                # Visiting slots in order keeps one region of the tree in the cache.
                cursor = _find_next_slot(tree, cursor)
                chain_tails[chain] = tree.cluster[cursor]
            chain_tails[chain] = _advance_chain(state, chain_tails[chain], task_queue)
            if _is_finished(state):
                return
        count = _keep_distinct(chain_tails)
        if not _search_nearest(state, chain_tails[:count]):
            return


@jit_inline
def _find_next_slot(tree: DynamicKDTree, slot: int) -> int:
    while True:
        slot = (slot + 1) % int(tree.shape[1])
        if tree.cluster[slot] >= 0:
            return slot


@jit_no_alloc
def _advance_chain(state: _CentroidLinkageState, cluster: int, task_queue: TaskQueue) -> int:
    """Advance from `cluster` until a search is needed or a pair merges, and return the new tail."""
    nearest = state.nearest
    while _is_nearest_current(state, cluster):
        neighbor = nearest.cluster[cluster]
        # The cost decreases strictly along the chain, so ties and rounding cannot cause a cycle.
        if _is_nearest_current(state, neighbor) and nearest.cost[neighbor] >= nearest.cost[cluster]:
            return _merge_with_nearest(state, cluster, task_queue)
        cluster = neighbor
    return cluster


@jit_inline
def _keep_distinct(chain_tails: Int64Array) -> int:
    """Move the distinct values of `chain_tails` to its front, and return their count."""
    count = 0
    for cluster in chain_tails:
        is_new = True
        for previous_tail in chain_tails[:count]:
            is_new &= previous_tail != cluster
        chain_tails[count] = cluster
        count += is_new
    return count


@jit_no_alloc
def _merge_closest_first(
    state: _CentroidLinkageState, queue: _TournamentTree, task_queue: TaskQueue
) -> None:
    """Repeatedly merge the globally closest pair.

    The newer cluster of that pair searched after the older was created, so its queue entry is a
    lower
    bound on their cost. A stale entry is recomputed only when it reaches the front of `queue`.
    """
    point_count = len(queue.cost)
    rebuild_tree(state.tree, state.inverse_weights)
    for cluster in range(point_count):
        queue.argmin[point_count + cluster] = cluster
    for node in range(point_count - 1, 0, -1):
        queue.argmin[node] = queue.argmin[2 * node]
    while not is_cancelled(task_queue):
        cluster = queue.argmin[1]
        if _is_nearest_current(state, cluster):
            id_sum = cluster + state.nearest.cluster[cluster]
            cluster = _merge_with_nearest(state, cluster, task_queue)
            _update_cost(queue, id_sum - cluster, math.inf)
        if _is_finished(state) or not _search_nearest(
            state, queue.argmin[point_count + cluster : point_count + cluster + 1]
        ):
            return
        _update_cost(queue, cluster, state.nearest.cost[cluster])


@jit_no_alloc
def _update_cost(queue: _TournamentTree, cluster: int, cost: float) -> None:
    queue.cost[cluster] = cost
    node = (len(queue.cost) + cluster) >> 1
    while node >= 1:
        left, right = queue.argmin[2 * node], queue.argmin[2 * node + 1]
        queue.argmin[node] = left if queue.cost[left] <= queue.cost[right] else right
        node >>= 1
