"""The k-d tree search of a Borůvka round: the minimum outgoing edge of each component.

The points of one leaf and one component traverse the tree as a packet with a common bound, similar
to the dual-tree search of March, Ram and Gray (2010). Traversals share no mutable state, so ties
resolve identically on any thread count.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.cluster.boruvka import BoruvkaComponents, NodeSummary
from polars_mine.kernels.common.arrays import bisect_right
from polars_mine.kernels.neighbors.kd_tree import MAX_TREE_DEPTH
from polars_mine.kernels.neighbors.leaf_scan import (
    LowerBoundMetric,
    QueryPacket,
    create_packet,
    filter_lanes_by_box,
)
from polars_mine.kernels.neighbors.quantization import QuantizedPoints, compute_min_score
from polars_mine.kernels.neighbors.traversal import (
    SearchSide,
    push_children,
    scan_leaf_pair,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.intrinsics import count_trailing_zeros
from polars_mine.kernels.runtime.simd import LANES, mask_at_most
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Int64Array

TILES_PER_TASK = 8


class BoruvkaIndex(NamedTuple):
    """The search index. Bounding boxes must bound the metric's reduced distances directly."""

    points: SearchSide
    lower_bound_metric: LowerBoundMetric
    summary: NodeSummary


@kernel
def search_outgoing_edges(
    index: BoruvkaIndex, tiles: Int64Array, components: BoruvkaComponents, task_queue: TaskQueue
) -> None:
    """Search from the points that could improve their component's best edge.

    `tiles` holds indices into the forest's leaves, and a task is `TILES_PER_TASK` of them. Results
    go
    to `components.search_targets` and `components.search_weights`.
    """
    forest = index.points.forest
    packet, stack = create_packet(), np.zeros(2 * MAX_TREE_DEPTH, np.int64)
    for lane in range(LANES):
        packet.worst_points[lane] = len(components.labels)
    task = claim_task(task_queue)
    while task >= 0:
        for tile in tiles[task * TILES_PER_TASK : (task + 1) * TILES_PER_TASK]:
            node = forest.leaves[tile]
            query_start, query_stop = forest.nodes.start[node], forest.nodes.stop[node]
            pending_mask = 0
            for point in range(query_start, query_stop):
                pending_mask |= int(
                    components.edge_lower_bounds[point]
                    < components.best_weights[components.labels[point]]
                ) << (point - query_start)
            while pending_mask and not is_cancelled(task_queue):
                component = components.labels[query_start + count_trailing_zeros(pending_mask)]
                external_mask = _mask_external_points(
                    components, query_start, query_stop, component, math.inf
                )
                _traverse_tree(
                    index, tile, pending_mask & ~external_mask, components, packet, stack
                )
                pending_mask &= external_mask
        task = claim_task(task_queue)


@jit_inline
def _mask_external_points(
    components: BoruvkaComponents, start: int, stop: int, component: int, bound: float
) -> int:
    """Return the bitmask of points outside `component` with a core distance of at most `bound`."""
    labels, core_distances, mask = (
        components.labels[start:stop],
        components.core_distances[start:stop],
        0,
    )
    for lane in range(len(core_distances)):
        mask |= int((labels[lane] != component) & (core_distances[lane] <= bound)) << lane
    return mask


@jit_no_alloc
def _traverse_tree(
    index: BoruvkaIndex,
    tile: int,
    query_mask: int,
    components: BoruvkaComponents,
    packet: QueryPacket,
    stack: Int64Array,
) -> None:
    points, lower_bound_metric, summary = index
    forest, quantized_points, _ = points
    nodes, query_leaf = forest.nodes, forest.leaves[tile]
    query_start, root = (
        nodes.start[query_leaf],
        forest.roots[bisect_right(forest.roots, query_leaf) - 1],
    )
    component = components.labels[query_start + count_trailing_zeros(query_mask)]
    best_weight, source, target = components.best_weights[component], -1, -1
    active_mask = _update_search_bounds(
        best_weight, query_mask, query_start, tile, quantized_points, components, packet
    )
    stack[0], stack[1], stack_size = root, query_mask, 2
    while stack_size > 0 and active_mask:
        stack_size -= 2
        node, lanes = stack[stack_size], stack[stack_size + 1] & active_mask
        start, stop, right = nodes.start[node], nodes.stop[node], nodes.right[node]
        if summary.component[node] == component or summary.min_core_distances[node] >= best_weight:
            continue
        if stop - start >= lower_bound_metric.min_tested_size and not start <= query_start < stop:
            lanes = filter_lanes_by_box(
                packet, lower_bound_metric.formula, forest.columns, query_start, lanes, nodes, node
            )
        if lanes and right >= 0:
            stack_size = push_children(
                stack, stack_size, lanes, nodes, node, nodes, query_leaf, query_start
            )
        elif lanes:
            candidate_mask = _mask_external_points(components, start, stop, component, best_weight)
            reference_tile = tile + (start - query_start) // LANES
            lanes = scan_leaf_pair(
                packet,
                lanes,
                lower_bound_metric.formula,
                points,
                tile,
                points,
                node,
                reference_tile,
                candidate_mask,
            )
            weight, lane, reference_lane = _find_min_edge(
                lanes, query_start, start, components, packet
            )
            if weight < best_weight:
                best_weight, source, target = weight, query_start + lane, start + reference_lane
                active_mask = _update_search_bounds(
                    best_weight,
                    active_mask,
                    query_start,
                    tile,
                    quantized_points,
                    components,
                    packet,
                )
    while query_mask:
        point = query_start + count_trailing_zeros(query_mask)
        components.edge_lower_bounds[point] = max(components.edge_lower_bounds[point], best_weight)
        query_mask &= query_mask - 1
    if source >= 0:
        components.search_targets[source], components.search_weights[source] = target, best_weight


@jit_no_alloc
def _update_search_bounds(
    weight: float,
    lanes: int,
    query_start: int,
    tile: int,
    quantized_points: QuantizedPoints,
    components: BoruvkaComponents,
    packet: QueryPacket,
) -> int:
    """Restrict the search to edges below `weight`, and return the `lanes` that may have one."""
    limit, active_mask = np.nextafter(weight, -1.0), 0
    while lanes:
        lane = count_trailing_zeros(lanes)
        if components.edge_lower_bounds[query_start + lane] < weight:
            active_mask |= 1 << lane
            packet.pruning_limits[lane] = limit
            if len(quantized_points.coordinates):
                packet.min_scores[lane] = compute_min_score(quantized_points, tile, lane, limit)
        lanes &= lanes - 1
    return active_mask


@jit_no_alloc
def _find_min_edge(
    lanes: int, query_start: int, start: int, components: BoruvkaComponents, packet: QueryPacket
) -> tuple[float, int, int]:
    """Return the weight, query lane and reference lane of the minimum edge in `packet.masks`."""
    best_weight, source, target = math.inf, -1, -1
    while lanes:
        lane = count_trailing_zeros(lanes)
        mask = packet.masks[lane] & mask_at_most(packet.rdists[lane], best_weight)
        while mask:
            reference_lane = count_trailing_zeros(mask)
            core_distance = max(
                components.core_distances[query_start + lane],
                components.core_distances[start + reference_lane],
            )
            weight = max(packet.rdists[lane, reference_lane], core_distance)
            if weight < best_weight:
                best_weight, source, target = weight, lane, reference_lane
            mask &= mask - 1
        lanes &= lanes - 1
    return best_weight, source, target
