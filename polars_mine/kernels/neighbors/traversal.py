"""The exact k-d tree search, for every metric and search mode.

The queries are indexed in their own tree. Each query leaf traverses the reference tree as one
packet, nearer child first, as in Friedman, Bentley and Finkel (1977), "An algorithm for finding
best matches in logarithmic expected time". A box is tested for the whole packet at once, and a leaf
is scanned while it is in the cache. Where boxes do not prune, the traversal therefore degrades to a
blocked linear scan. Boruvka's search shares `push_children` and `scan_leaf_pair`.
"""

from typing import NamedTuple

from polars_mine.kernels.common.arrays import bisect_right
from polars_mine.kernels.neighbors.components import (
    EMPTY_NODE,
    MIXED_COMPONENTS,
    ComponentState,
    find_leaf_representative,
    find_unlinked_lanes,
    link_across_leaves,
    link_within_leaf,
    merge_representatives,
)
from polars_mine.kernels.neighbors.kd_tree import KDForest, KDNodes
from polars_mine.kernels.neighbors.leaf_scan import (
    NO_LOWER_BOUND,
    ExactMetricState,
    LowerBoundMetric,
    QueryPacket,
    filter_lanes_by_box,
    measure_candidates,
    scan_leaf,
    screen_quantized_leaf,
    verify_single_candidates,
)
from polars_mine.kernels.neighbors.quantization import QuantizedPoints
from polars_mine.kernels.neighbors.results import (
    COUNT_NEIGHBORS,
    FIND_NEAREST,
    LINK_COMPONENTS,
    NeighborBuffers,
    SearchQuery,
    SearchWorkspace,
    count_neighbors,
    finalize_results,
    keep_nearest,
    set_lane_bound,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import (
    atomic_fetch_add,
    prefetch_element,
)
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Int64Array

PACKETS_PER_TASK = 8
_MAX_POINT_INDEX = 2**62


class SearchSide(NamedTuple):
    """The queries or the reference points, in tree order."""

    forest: KDForest
    quantized: QuantizedPoints
    is_active: BoolArray  # shape (point_count,); empty if every point is active


@kernel_no_alloc
def search_neighbors(
    search: SearchQuery,
    lower_bound: LowerBoundMetric,
    queries: SearchSide,
    references: SearchSide,
    buffers: NeighborBuffers,
    components: ComponentState,
    exact_state: ExactMetricState | None,
    workspace: SearchWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Run `search` and write to `buffers`, or for LINK_COMPONENTS to `components`.

    A task is `PACKETS_PER_TASK` query leaves. `exact_state` is None if the metric equals its lower
    bound, which avoids compiling the other formulas.
    """
    task = claim_task(task_queue)
    while task >= 0 and atomic_fetch_add(buffers.total, 0, 0) <= search.max_total:
        first_leaf = task * PACKETS_PER_TASK
        for leaf_index in range(
            first_leaf, min(first_leaf + PACKETS_PER_TASK, len(queries.forest.leaves))
        ):
            _traverse_tree(
                search,
                lower_bound,
                queries,
                leaf_index,
                references,
                buffers,
                components,
                exact_state,
                workspace,
                task_queue,
            )
        task = claim_task(task_queue)


@jit_inline
def _traverse_tree(
    search: SearchQuery,
    lower_bound: LowerBoundMetric,
    queries: SearchSide,
    query_leaf: int,
    references: SearchSide,
    buffers: NeighborBuffers,
    components: ComponentState,
    exact_state: ExactMetricState | None,
    workspace: SearchWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Run `search` for the queries of one leaf."""
    packet, stack = workspace.packet, workspace.stack
    nodes, roots = references.forest.nodes, references.forest.roots
    query_nodes = queries.forest.nodes
    query_node = queries.forest.leaves[query_leaf]
    query_start, query_stop = query_nodes.start[query_node], query_nodes.stop[query_node]
    group = bisect_right(queries.forest.roots, query_node) - 1
    root, initial_lanes = roots[group], _get_active_mask(queries.is_active, query_start, query_stop)
    if root == roots[group + 1] or not initial_lanes:
        return
    first_leaf = bisect_right(references.forest.leaves, root - 1)
    for lane in range(query_stop - query_start):
        set_lane_bound(
            packet,
            lower_bound,
            queries.quantized,
            query_leaf,
            lane,
            search.max_rdist,
            _MAX_POINT_INDEX,
        )
        if search.mode == FIND_NEAREST:
            prefetch_element(buffers.rdists, buffers.starts[query_start + lane])
            prefetch_element(buffers.points, buffers.starts[query_start + lane])
    query_columns = queries.forest.columns
    self_position = query_start if search.is_self_search else -1
    stack[0], stack[1], stack_size, active_lanes = root, initial_lanes, 2, initial_lanes
    while stack_size > 0 and active_lanes and not is_cancelled(task_queue):
        stack_size -= 2
        node, lanes = stack[stack_size], stack[stack_size + 1] & active_lanes
        start, stop, right = nodes.start[node], nodes.stop[node], nodes.right[node]
        if not start <= self_position < stop:
            # Each pair of leaves is linked from the later one.
            if search.mode == LINK_COMPONENTS and start > self_position:
                continue
            if stop - start >= lower_bound.min_tested_size:
                lanes = filter_lanes_by_box(
                    packet, lower_bound.formula, query_columns, query_start, lanes, nodes, node
                )
            if search.mode == LINK_COMPONENTS and lanes:
                lanes = _filter_linked_lanes(
                    components, query_start, lanes, references.is_active, node, start, stop, right
                )
        if not lanes:
            continue
        if right >= 0:
            stack_size = push_children(
                stack, stack_size, lanes, nodes, node, query_nodes, query_node, self_position
            )
            continue

        point_mask = _get_active_mask(references.is_active, start, stop)
        point_leaf = first_leaf + (start - nodes.start[root]) // LANES
        lanes = scan_leaf_pair(
            packet,
            lanes,
            lower_bound.leaf_formula,
            queries,
            query_leaf,
            references,
            node,
            point_leaf,
            point_mask,
        )
        if exact_state is not None:
            measure_candidates(packet, lanes, exact_state, query_start, start)

        if search.mode == LINK_COMPONENTS:
            if start == self_position:
                link_within_leaf(components, query_start, lanes, packet.masks)
            else:
                link_across_leaves(components, query_start, lanes, packet.masks, start)
            continue
        if start == self_position:
            for lane in range(LANES):
                packet.masks[lane] &= ~(1 << lane)
        if search.mode == COUNT_NEIGHBORS:
            active_lanes &= ~count_neighbors(
                buffers.counts[query_start:], lanes, packet.masks, search.max_count
            )
        else:
            point_indices = references.forest.order[start:]
            keep_nearest(
                buffers,
                query_start,
                lanes,
                point_indices,
                workspace,
                lower_bound,
                queries.quantized,
                query_leaf,
            )
    if search.mode != LINK_COMPONENTS:
        finalize_results(buffers, query_start, query_stop, search)


@jit_inline
def _get_active_mask(is_active: BoolArray, start: int, stop: int) -> int:
    if not len(is_active):
        return (1 << (stop - start)) - 1
    leaf_flags, lanes = is_active[start:stop], 0
    for lane in range(len(leaf_flags)):
        lanes |= int(leaf_flags[lane]) << lane
    return lanes


@jit_inline
def push_children(
    stack: Int64Array,
    stack_size: int,
    lanes: int,
    nodes: KDNodes,
    node: int,
    query_nodes: KDNodes,
    query_node: int,
    self_position: int,
) -> int:
    """Push both children of `node` with `lanes`, the nearer one on top. Return the stack size.

    `self_position` is the position of the query leaf in `nodes`, or -1 if it is in another tree.
    """
    left, right = node + 1, nodes.right[node]
    if is_right_nearer(nodes, node, query_nodes, query_node, self_position):
        stack[stack_size], stack[stack_size + 2] = left, right
    else:
        stack[stack_size], stack[stack_size + 2] = right, left
    stack[stack_size + 1] = stack[stack_size + 3] = lanes
    return stack_size + 4


@jit_inline
def scan_leaf_pair(
    packet: QueryPacket,
    lanes: int,
    formula: int,
    queries: SearchSide,
    query_leaf: int,
    references: SearchSide,
    node: int,
    point_leaf: int,
    point_mask: int,
) -> int:
    """Compare `lanes` of a query leaf with the points `point_mask` of the reference leaf `node`.

    Set `packet.masks` to the points within the pruning limits, and `packet.rdists` to their
    distances under `formula`. Return the lanes that may have any. `query_leaf` and `point_leaf`
    index the `leaves` of their forests.
    """
    if formula == NO_LOWER_BOUND:
        for lane in range(LANES):
            packet.masks[lane] = point_mask
        return lanes
    query_start = queries.forest.nodes.start[queries.forest.leaves[query_leaf]]
    query_rows = queries.forest.rows[query_start:]
    forest, quantized, _ = references
    start, verified_lanes = forest.nodes.start[node], 0
    if len(quantized.coordinates):
        verified_lanes = screen_quantized_leaf(
            packet, lanes, queries.quantized, query_leaf, quantized, point_leaf, point_mask
        )
        lanes = verify_single_candidates(packet, verified_lanes, query_rows, forest.rows[start:])
        verified_lanes &= ~lanes
    return verified_lanes | scan_leaf(
        packet, lanes, formula, query_rows, forest.columns, start, point_mask
    )


@jit_inline
def is_right_nearer(
    nodes: KDNodes, node: int, query_nodes: KDNodes, query_node: int, self_position: int
) -> bool:
    right, axis = nodes.right[node], nodes.axis[node]
    if nodes.start[node] <= self_position < nodes.stop[node]:
        return bool(self_position >= nodes.start[right])
    if nodes.lower.shape[1] == 0:
        return False
    query_midpoint = query_nodes.lower[query_node, axis] + query_nodes.upper[query_node, axis]
    # The box of a child with missing values is unbounded.
    right_lower = nodes.lower[right, axis]
    split_midpoint = min(nodes.upper[node + 1, axis], right_lower) + right_lower
    if query_midpoint == split_midpoint or nodes.lower[node, axis] == nodes.upper[node, axis]:
        return bool(nodes.min_point[right] < nodes.min_point[node + 1])
    return bool(query_midpoint > split_midpoint)


@jit_no_alloc
def _filter_linked_lanes(
    components: ComponentState,
    query_start: int,
    lanes: int,
    is_active: BoolArray,
    node: int,
    start: int,
    stop: int,
    right: int,
) -> int:
    """Return the subset of `lanes` that `node` could link to another component."""
    representative = components.representatives[node]
    if representative == MIXED_COMPONENTS:
        if right < 0:
            representative = find_leaf_representative(
                components, start, _get_active_mask(is_active, start, stop)
            )
        else:
            representative = merge_representatives(
                components, components.representatives[node + 1], components.representatives[right]
            )
        if representative == MIXED_COMPONENTS:
            return lanes
        components.representatives[node] = representative
    return (
        0
        if representative == EMPTY_NODE
        else find_unlinked_lanes(components, query_start, lanes, representative)
    )
