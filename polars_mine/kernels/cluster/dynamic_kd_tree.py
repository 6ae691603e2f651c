"""A k-d tree of cluster centers that supports merging two centers.

A merged center reuses the slot of one input, and the ancestor boxes expand to contain it. The tree
is rebuilt when enough slots are empty. Each leaf is a tile of LANES float32 centers, so a search
degrades to a vectorized scan if the boxes prune nothing. The candidates that pass the float32 test
are verified in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.kernels.neighbors.kd_tree import MAX_TREE_DEPTH, partition_points
from polars_mine.kernels.neighbors.simd_distances import (
    QUERIES_PER_BLOCK,
    compute_block_squared_euclidean,
)
from polars_mine.kernels.runtime.decorators import jit, jit_fastmath, jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import count_trailing_zeros
from polars_mine.kernels.runtime.simd import LANES, mask_at_most
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

MAX_QUERY_COUNT = 4 * QUERIES_PER_BLOCK  # query clusters per search

Float32Array = NDArray[np.float32]


class _CentroidSearchWorkspace(NamedTuple):
    """Buffers for one batch of queries."""

    queries: Float32Array  # shape (MAX_QUERY_COUNT, column_count)
    error_bounds: Float64Array  # per query: the rounding error of its squared distances
    squared_distances: Float32Array  # shape (MAX_QUERY_COUNT, LANES): to the current tile
    excess: Float64Array  # shape (LANES,): the squared distance minus its upper bound
    stack: Int64Array  # (node, query bitmask) pairs


class NearestClusters(NamedTuple):
    """The result of each cluster's last search, in arrays of shape (point_count,)."""

    cluster: Int64Array
    cost: Float64Array


class DynamicKDTree(NamedTuple):
    """The merge cost of two clusters is their squared distance over the sum of `inverse_weights`.

    Node 1 is the root, node i has children 2i and 2i + 1, and tile t is node `shape[0] + t`.
    """

    centers: Float64Array  # shape (point_count, column_count); a cluster's id is one of its rows
    slots: Int64Array  # by cluster
    cluster: Int64Array  # by slot; -1 if the slot is empty
    inverse_weights: Float64Array  # by slot; 0 if the slot is empty
    tiles: Float32Array  # shape (tile_count, column_count, LANES)
    scale_factor: float  # `tiles` holds `centers * scale_factor`, which is within [-1, 1]
    low: Float64Array  # shape (node_count, column_count): the bounding boxes
    high: Float64Array
    max_inverse_weights: Float64Array  # by node
    shape: Int64Array  # the leaf count, which is a power of two, and the used slot count
    workspace: _CentroidSearchWorkspace


@jit
def allocate_tree(centers: Float64Array) -> DynamicKDTree:
    """Allocate a tree that owns and overwrites `centers`. Call `rebuild_tree` to fill it."""
    point_count, column_count = centers.shape
    tile_count, node_count, max_magnitude = (
        (point_count + LANES - 1) // LANES,
        2 * _count_leaves(point_count),
        1e-300,
    )
    for row in range(point_count):
        for axis in range(column_count):
            max_magnitude = max(max_magnitude, abs(centers[row, axis]))
    error_bounds = np.zeros(MAX_QUERY_COUNT)
    workspace = _CentroidSearchWorkspace(
        np.zeros((len(error_bounds), column_count), np.float32),
        error_bounds,
        np.zeros((len(error_bounds), LANES), np.float32),
        np.zeros(LANES),
        np.full(2 * (MAX_TREE_DEPTH + MAX_QUERY_COUNT), 0),
    )
    return DynamicKDTree(
        centers,
        np.full(point_count, 0),
        np.arange(tile_count * LANES),
        np.zeros(tile_count * LANES),
        np.zeros((tile_count, column_count, LANES), np.float32),
        1 / max_magnitude,
        np.zeros((node_count, column_count)),
        np.zeros((node_count, column_count)),
        np.zeros(node_count),
        np.full(2, point_count),
        workspace,
    )


@jit_inline
def _count_leaves(count: int) -> int:
    leaf_count = 1
    while leaf_count * LANES < count:
        leaf_count *= 2
    return leaf_count


@jit_no_alloc
def rebuild_tree(tree: DynamicKDTree, inverse_weight: Float64Array) -> None:
    """Index the remaining clusters. `inverse_weight` is indexed by cluster."""
    count = 0
    for slot in range(tree.shape[1]):
        tree.cluster[count] = tree.cluster[slot]
        count += tree.cluster[slot] >= 0
    leaf_count = _count_leaves(count)
    tree.shape[0], tree.shape[1] = leaf_count, count
    span = leaf_count * LANES
    while span > LANES:
        for start in range(0, count - span // 2, span):
            members: NDArray[Any] = tree.cluster[start : min(start + span, count)]
            # `inverse_weights` and `low` are overwritten below, so they serve as workspace here.
            partition_points(tree.centers, members, span // 2, tree.inverse_weights, tree.low)
        span //= 2
    for node in range(2 * leaf_count):
        tree.max_inverse_weights[node] = 0.0
        for axis in range(tree.centers.shape[1]):
            tree.low[node, axis], tree.high[node, axis] = math.inf, -math.inf
    for slot in range((count + LANES - 1) // LANES * LANES):
        if slot < count:
            _insert_center(tree, slot, tree.cluster[slot], inverse_weight[tree.cluster[slot]])
        else:
            _clear_slot(tree, slot)
        if slot % LANES == LANES - 1:
            _update_max_inverse_weight(tree, slot // LANES)


@jit_no_alloc
def _insert_center(tree: DynamicKDTree, slot: int, cluster: int, inverse_weight: float) -> None:
    tree.slots[cluster], tree.inverse_weights[slot] = slot, inverse_weight
    for axis in range(tree.centers.shape[1]):
        value, node = tree.centers[cluster, axis], tree.shape[0] + slot // LANES
        tree.tiles[slot // LANES, axis, slot % LANES] = value * tree.scale_factor
        while node >= 1 and not tree.low[node, axis] <= value <= tree.high[node, axis]:
            tree.low[node, axis] = min(tree.low[node, axis], value)
            tree.high[node, axis] = max(tree.high[node, axis], value)
            node >>= 1


@jit_inline
def _clear_slot(tree: DynamicKDTree, slot: int) -> None:
    tree.cluster[slot], tree.inverse_weights[slot] = -1, 0.0
    tree.tiles[slot // LANES, 0, slot % LANES] = math.inf


@jit_no_alloc
def _update_max_inverse_weight(tree: DynamicKDTree, tile: int) -> None:
    node, max_inverse_weight = tree.shape[0] + tile, 0.0
    for inverse_weight in tree.inverse_weights[tile * LANES : (tile + 1) * LANES]:
        max_inverse_weight = max(max_inverse_weight, inverse_weight)
    while node >= 1 and tree.max_inverse_weights[node] != max_inverse_weight:
        tree.max_inverse_weights[node] = max_inverse_weight
        max_inverse_weight = max(max_inverse_weight, tree.max_inverse_weights[node ^ 1])
        node >>= 1


@jit_no_alloc
def merge_centers(
    tree: DynamicKDTree, target: int, source: int, fraction: float, inverse_weight: float
) -> None:
    """Move center `target` toward center `source` by `fraction`, and remove `source`."""
    center, source_center = tree.centers[target], tree.centers[source]
    for axis in range(len(center)):
        center[axis] += (source_center[axis] - center[axis]) * fraction
    slot, source_slot = tree.slots[target], tree.slots[source]
    _insert_center(tree, slot, target, inverse_weight)
    _clear_slot(tree, source_slot)
    _update_max_inverse_weight(tree, slot // LANES)
    _update_max_inverse_weight(tree, source_slot // LANES)


@jit_fastmath
def _compute_squared_distance(left: Float64Array, right: Float64Array) -> float:
    total = 0.0
    for axis in range(len(left)):
        total += (left[axis] - right[axis]) * (left[axis] - right[axis])
    return total


@jit_fastmath
def _compute_box_distance(low: Float64Array, high: Float64Array, point: Float64Array) -> float:
    total = 0.0
    for axis in range(len(point)):
        lower_distance, upper_distance = low[axis] - point[axis], point[axis] - high[axis]
        distance = lower_distance if lower_distance > upper_distance else upper_distance
        distance = distance if distance > 0.0 else 0.0
        total += distance * distance
    return total


@jit_no_alloc
def find_nearest(tree: DynamicKDTree, query_clusters: Int64Array, nearest: NearestClusters) -> None:
    """Write the minimum-cost partner of each of `query_clusters` to `nearest`.

    The cost is infinite if there is none. The queries traverse the tree as a batch, so each tile is
    loaded once for all of them.
    """
    stack, leaf_count, all_queries = (
        tree.workspace.stack,
        tree.shape[0],
        (1 << len(query_clusters)) - 1,
    )
    # Each query scans its own tile first. The search then ascends from the first query's tile,
    # visiting one sibling subtree per level.
    ancestor = leaf_count + tree.slots[query_clusters[0]] // LANES
    stack[0], stack[1], stack_size = ancestor, all_queries - 1, 2
    for query in range(len(query_clusters)):
        _prepare_query(tree, query, tree.centers[query_clusters[query]])
        nearest.cost[query_clusters[query]] = math.inf
        stack[stack_size], stack[stack_size + 1] = (
            leaf_count + tree.slots[query_clusters[query]] // LANES,
            1 << query,
        )
        stack_size += 2
    while stack_size > 0 or ancestor > 1:
        if stack_size == 0:
            node, query_mask, ancestor = ancestor ^ 1, all_queries, ancestor >> 1
        else:
            stack_size -= 2
            node, query_mask = stack[stack_size], stack[stack_size + 1]
        query_mask = _filter_queries(tree, node, query_clusters, query_mask, nearest)
        if query_mask and node < leaf_count:
            stack[stack_size], stack[stack_size + 2] = 2 * node + 1, 2 * node
            stack[stack_size + 1] = stack[stack_size + 3] = query_mask
            stack_size += 4
        elif query_mask:
            _scan_tile(tree, node - leaf_count, query_clusters, query_mask, nearest)


@jit_inline
def _prepare_query(tree: DynamicKDTree, query: int, center: Float64Array) -> None:
    squared_length = 0.0
    for axis in range(len(center)):
        value = center[axis] * tree.scale_factor
        tree.workspace.queries[query, axis] = value
        squared_length += value * value
    tree.workspace.error_bounds[query] = squared_length * 2.0**-34 + 2.0**-120


@jit_inline
def _filter_queries(
    tree: DynamicKDTree,
    node: int,
    query_clusters: Int64Array,
    query_mask: int,
    nearest: NearestClusters,
) -> int:
    """Return the queries in `query_mask` whose cost could improve in the subtree of `node`."""
    result_mask, max_inverse_weight = 0, tree.max_inverse_weights[node]
    while query_mask and max_inverse_weight > 0.0:
        cluster = query_clusters[count_trailing_zeros(query_mask)]
        distance = _compute_box_distance(tree.low[node], tree.high[node], tree.centers[cluster])
        if (
            distance / (tree.inverse_weights[tree.slots[cluster]] + max_inverse_weight)
            < nearest.cost[cluster]
        ):
            result_mask |= query_mask & -query_mask
        query_mask &= query_mask - 1
    return result_mask


@jit_fastmath
def _compute_float32_distances(
    queries: Float32Array, tile: Float32Array, squared_distances: Float32Array
) -> None:
    """Compute one block of distances. It is a separate function to allow fused multiply-add."""
    compute_block_squared_euclidean(queries, tile, 0, squared_distances, 0)


@jit_inline
def _scan_tile(
    tree: DynamicKDTree,
    tile: int,
    query_clusters: Int64Array,
    query_mask: int,
    nearest: NearestClusters,
) -> None:
    computed_count = 0
    while query_mask:
        query = count_trailing_zeros(query_mask)
        if query >= computed_count:
            first = min(query, MAX_QUERY_COUNT - QUERIES_PER_BLOCK)
            _compute_float32_distances(
                tree.workspace.queries[first:],
                tree.tiles[tile],
                tree.workspace.squared_distances[first:],
            )
            computed_count = first + QUERIES_PER_BLOCK
        _update_nearest(tree, tile, query, query_clusters[query], nearest)
        query_mask &= query_mask - 1


@jit_inline
def _update_nearest(
    tree: DynamicKDTree, tile: int, query: int, cluster: int, nearest: NearestClusters
) -> None:
    """Update the nearest cluster of `cluster` from the float32 distances to `tile`."""
    point, query_inverse_weight = tree.centers[cluster], tree.inverse_weights[tree.slots[cluster]]
    candidate_mask = _mask_candidates(
        tree, tile, query, query_inverse_weight, nearest.cost[cluster]
    )
    while candidate_mask and nearest.cost[cluster] > 0.0:
        slot = tile * LANES + count_trailing_zeros(candidate_mask)
        candidate, candidate_mask = tree.cluster[slot], candidate_mask & (candidate_mask - 1)
        cost = _compute_squared_distance(tree.centers[candidate], point) / (
            query_inverse_weight + tree.inverse_weights[slot]
        )
        if cost < nearest.cost[cluster] and candidate != cluster:
            nearest.cluster[cluster], nearest.cost[cluster] = candidate, cost
            candidate_mask &= _mask_candidates(tree, tile, query, query_inverse_weight, cost)


@jit_inline
def _mask_candidates(
    tree: DynamicKDTree, tile: int, query: int, query_inverse_weight: float, limit: float
) -> int:
    """Return the bitmask of lanes whose cost may be below `limit`, allowing for float32 rounding.

    Rounding increases a distance g from a query x by at most about s = |x| / 2**23, and
    (g + s)**2 < (1 + 2**-10) * g**2 + 2**11 * s**2. `error_bounds` covers the last term.
    """
    workspace, squared_distances, tile_inverse_weights = (
        tree.workspace,
        tree.workspace.squared_distances[query],
        tree.inverse_weights[tile * LANES :],
    )
    upper_bound = (
        limit
        * tree.scale_factor
        * tree.scale_factor
        * (1 + 2.0**-9 + tree.centers.shape[1] * 2.0**-22)
    )
    for lane in range(LANES):
        workspace.excess[lane] = squared_distances[lane] - upper_bound * (
            query_inverse_weight + tile_inverse_weights[lane]
        )
    return mask_at_most(workspace.excess, workspace.error_bounds[query])
