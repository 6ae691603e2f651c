"""The parameters of a neighbor search, and the collection of its results."""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.sorting import sort_pairs
from polars_mine.kernels.neighbors.distances import convert_rdists
from polars_mine.kernels.neighbors.kd_tree import MAX_TREE_DEPTH
from polars_mine.kernels.neighbors.leaf_scan import (
    LowerBoundMetric,
    QueryPacket,
    compute_pruning_limit,
    create_packet,
)
from polars_mine.kernels.neighbors.points import KernelMetric
from polars_mine.kernels.neighbors.quantization import QuantizedPoints, compute_min_score
from polars_mine.kernels.neighbors.top_k import (
    get_worst_index,
    insert_neighbor,
    is_nearer,
    select_smallest_lanes,
    sort_masked_lanes,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import (
    atomic_fetch_add,
    count_set_bits,
    count_trailing_zeros,
)
from polars_mine.kernels.runtime.simd import LANES, mask_at_most
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array

FIND_NEAREST, COUNT_NEIGHBORS, LINK_COMPONENTS = range(3)
_MIN_K_FOR_PRESORT = 4


class SearchQuery(NamedTuple):
    """The parameters of one search."""

    mode: int
    metric: KernelMetric
    max_rdist: float
    is_self_search: bool  # the queries are the references, and a point is not its own neighbor
    max_count: int  # COUNT_NEIGHBORS stops a query at this count
    max_total: int  # the search stops once the total count exceeds this


class NeighborBuffers(NamedTuple):
    """The output of FIND_NEAREST and COUNT_NEIGHBORS. Queries are in tree order."""

    counts: Int64Array  # shape (query_count,)
    total: Int64Array  # shape (1,); updated atomically
    starts: Int64Array  # FIND_NEAREST: the offset of each query's list in `rdists` and `points`
    capacities: Int64Array  # FIND_NEAREST: the maximum length of each list
    rdists: Float64Array  # converted to distances when the list is complete
    points: UInt32Array


class SearchWorkspace(NamedTuple):
    """Per-thread buffers of the search."""

    packet: QueryPacket
    stack: Int64Array  # (node, lanes) pairs
    sorted_rdists: Float64Array
    sorted_points: UInt32Array


def create_search_workspace() -> SearchWorkspace:
    stack = np.zeros(2 * MAX_TREE_DEPTH, np.int64)
    return SearchWorkspace(create_packet(), stack, np.zeros(LANES), np.zeros(LANES, np.uint32))


@jit_inline
def set_lane_bound(
    packet: QueryPacket,
    lower_bound: LowerBoundMetric,
    quantized: QuantizedPoints,
    leaf_index: int,
    lane: int,
    rdist: float,
    point: int,
) -> None:
    """Restrict `lane` to neighbors that precede (`rdist`, `point`)."""
    packet.max_rdists[lane], packet.worst_points[lane] = rdist, point
    packet.pruning_limits[lane] = compute_pruning_limit(lower_bound, rdist)
    if len(quantized.coordinates):
        packet.min_scores[lane] = compute_min_score(
            quantized, leaf_index, lane, packet.pruning_limits[lane]
        )


@jit_inline
def count_neighbors(counts: Int64Array, lanes: int, masks: Int64Array, max_count: int) -> int:
    """Add the bits of `masks` to `counts`, and return the lanes that reached `max_count`."""
    completed_lanes = 0
    while lanes:
        lane = count_trailing_zeros(lanes)
        counts[lane] += count_set_bits(masks[lane])
        completed_lanes |= int(counts[lane] >= max_count) << lane
        lanes &= lanes - 1
    return completed_lanes


@jit_no_alloc
def keep_nearest(
    buffers: NeighborBuffers,
    query_start: int,
    lanes: int,
    point_indices: UInt32Array,
    workspace: SearchWorkspace,
    lower_bound: LowerBoundMetric,
    quantized: QuantizedPoints,
    leaf_index: int,
) -> None:
    """Insert the candidates of `lanes` into their lists, and tighten the bounds of full lists."""
    packet = workspace.packet
    while lanes:
        lane = count_trailing_zeros(lanes)
        lanes &= lanes - 1
        query = np.uint64(query_start + lane)
        offset, capacity = buffers.starts[query], buffers.capacities[query]
        rdists = buffers.rdists[offset : offset + capacity]
        points = buffers.points[offset : offset + capacity]
        candidate_rdists, candidate_mask = packet.rdists[lane], packet.masks[lane]
        candidate_points, count = point_indices, buffers.counts[query]
        if count == 0 and capacity >= _MIN_K_FOR_PRESORT:
            # Presort the first leaf, to avoid a branch misprediction on each insertion.
            candidate_mask = select_smallest_lanes(candidate_mask, candidate_rdists, capacity)
            candidate_mask = sort_masked_lanes(
                candidate_mask,
                candidate_rdists,
                candidate_points,
                workspace.sorted_rdists,
                workspace.sorted_points,
            )
            candidate_rdists, candidate_points = workspace.sorted_rdists, workspace.sorted_points
        max_rdist, worst_point = packet.max_rdists[lane], packet.worst_points[lane]
        while candidate_mask:
            candidate = np.uint64(count_trailing_zeros(candidate_mask))
            candidate_mask &= candidate_mask - 1
            rdist, point = candidate_rdists[candidate], int(candidate_points[candidate])
            if is_nearer(rdist, point, max_rdist, worst_point):
                insert_neighbor(rdists, points, count, rdist, point)
                count = min(count + 1, capacity)
                if count == capacity:
                    max_rdist = rdists[get_worst_index(capacity)]
                    worst_point = int(points[get_worst_index(capacity)])
                    candidate_mask &= mask_at_most(candidate_rdists, max_rdist)
        buffers.counts[query] = count
        set_lane_bound(packet, lower_bound, quantized, leaf_index, lane, max_rdist, worst_point)


@jit_no_alloc
def finalize_results(
    buffers: NeighborBuffers, query_start: int, query_stop: int, search: SearchQuery
) -> None:
    total = 0
    for query in range(query_start, query_stop):
        total += buffers.counts[query]
        if search.mode == FIND_NEAREST:
            start, stop = buffers.starts[query], buffers.starts[query] + buffers.counts[query]
            convert_rdists(search.metric, buffers.rdists[start:stop])
            # Sort again, because two reduced distances can round to the same distance.
            sort_pairs(buffers.rdists[start:stop], buffers.points[start:stop])
    atomic_fetch_add(buffers.total, 0, total)
