"""Tests a packet of up to `LANES` queries against the box of a node, or the points of a leaf.

Sets of queries and of points are bitmasks with one bit per lane. Trees are built on coordinates
whose distances are at most a known multiple of the true distances (`LowerBoundMetric`). For most
metrics these are the points themselves. Without a lower bound, no box is tested and the search is a
blocked linear scan.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.neighbors.distances import compute_norm_rdists, compute_rdists
from polars_mine.kernels.neighbors.kd_tree import KDNodes
from polars_mine.kernels.neighbors.points import (
    HAMMING,
    MANHATTAN,
    SPARSE_COSINE,
    SPARSE_EUCLIDEAN,
    SPARSE_TANIMOTO,
    SQUARED_EUCLIDEAN,
    DistanceWorkspace,
    Points,
    create_distance_workspace,
)
from polars_mine.kernels.neighbors.quantization import (
    SCREEN_BATCH_SIZE,
    QuantizedPoints,
    screen_batch,
)
from polars_mine.kernels.neighbors.ragged_distances import compute_sparse_tile
from polars_mine.kernels.neighbors.simd_distances import (
    compute_box_chebyshev,
    compute_box_manhattan,
    compute_box_squared_euclidean,
)
from polars_mine.kernels.runtime.decorators import jit, jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import count_trailing_zeros
from polars_mine.kernels.runtime.simd import LANES, mask_at_most
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array

NO_LOWER_BOUND = -1


class LowerBoundMetric(NamedTuple):
    """The metric of the tree coordinates, which bounds the true metric from below."""

    formula: int  # SQUARED_EUCLIDEAN, MANHATTAN, CHEBYSHEV or NO_LOWER_BOUND
    leaf_formula: int  # `formula`, or NO_LOWER_BOUND if the tree coordinates contain NaN
    expansion: float  # tree rdist <= expansion * true rdist; 0 if the metrics are identical
    min_tested_size: int  # a node with fewer points is scanned without a box test
    is_squared: bool = False  # the tree rdist is at most the square of that product


class ExactMetricState(NamedTuple):
    """Per-thread state for a metric that differs from its lower bound. Points are in tree order."""

    queries: Points
    points: Points
    workspace: DistanceWorkspace
    query_table: Float64Array  # for `compute_sparse_tile`; no rows under other formulas


def create_exact_state(queries: Points, points: Points) -> ExactMetricState:
    max_length = int(np.diff(queries.ragged.offsets).max(initial=0))
    is_tiled = points.metric.formula in (SPARSE_EUCLIDEAN, SPARSE_COSINE, SPARSE_TANIMOTO)
    query_table = np.zeros(
        (is_tiled * (1 + min(queries.ragged.capacity, LANES * max_length)), LANES)
    )
    return ExactMetricState(
        queries, points, create_distance_workspace(queries, points), query_table
    )


class QueryPacket(NamedTuple):
    """Per-thread traversal state. The first axis of each array is the query lane."""

    max_rdists: Float64Array  # the maximum rdist of an acceptable neighbor
    pruning_limits: Float64Array  # `max_rdists` in the lower-bound metric
    min_scores: Int32Array  # `max_rdists` as a minimum quantized score
    worst_points: Int64Array  # at exactly `max_rdists`, only lower point indices are accepted
    box_rdists: Float64Array  # to the most recently tested box
    rdists: Float64Array  # shape (LANES, LANES); to the points of the last leaf
    masks: Int64Array  # the bitmask of that leaf's points within the bound
    active_lanes: Int64Array


@jit
def create_packet() -> QueryPacket:
    return QueryPacket(
        np.zeros(LANES),
        np.zeros(LANES),
        np.zeros(LANES, np.int32),
        np.zeros(LANES, np.int64),
        np.zeros(LANES),
        np.zeros(LANES * LANES).reshape(LANES, LANES),
        np.zeros(LANES, np.int64),
        np.zeros(LANES + SCREEN_BATCH_SIZE, np.int64),
    )


@jit_inline
def compute_pruning_limit(lower_bound: LowerBoundMetric, rdist: float) -> float:
    if lower_bound.expansion == 0.0:
        return rdist
    limit = rdist * lower_bound.expansion
    return limit * limit if lower_bound.is_squared else limit


@jit_inline
def filter_lanes_by_box(
    packet: QueryPacket,
    formula: int,
    columns: Float64Array,
    start: int,
    lanes: int,
    nodes: KDNodes,
    node: int,
) -> int:
    """Return the subset of `lanes` for which the box of `node` may contain a neighbor."""
    lower, upper, box_rdists = nodes.lower[node], nodes.upper[node], packet.box_rdists
    if formula == SQUARED_EUCLIDEAN:
        compute_box_squared_euclidean(lower, upper, columns, start, box_rdists)
    elif formula == MANHATTAN:
        compute_box_manhattan(lower, upper, columns, start, box_rdists)
    else:
        compute_box_chebyshev(lower, upper, columns, start, box_rdists)
    lanes &= mask_at_most(box_rdists, packet.pruning_limits)
    # Prune ties by point index, or duplicate points would take quadratic time.
    tied_lanes = lanes & mask_at_most(packet.pruning_limits, box_rdists)
    while tied_lanes:
        lane = count_trailing_zeros(tied_lanes)
        if nodes.min_point[node] > packet.worst_points[lane]:
            lanes ^= 1 << lane
        tied_lanes &= tied_lanes - 1
    return lanes


@jit_no_alloc
def screen_quantized_leaf(
    packet: QueryPacket,
    lanes: int,
    quantized_queries: QuantizedPoints,
    query_leaf: int,
    quantized_points: QuantizedPoints,
    point_leaf: int,
    point_mask: int,
) -> int:
    """Set `packet.masks` to the points that pass the int16 filter. Return the non-empty lanes."""
    active_lanes, masks, lane_count = packet.active_lanes, packet.masks, 0
    while lanes:
        active_lanes[lane_count] = count_trailing_zeros(lanes)
        lanes &= lanes - 1
        lane_count += 1
    for padding_index in range(lane_count, lane_count + SCREEN_BATCH_SIZE):
        active_lanes[padding_index] = active_lanes[0]
    queries, coordinates, half_norms = (
        quantized_queries.coordinates[query_leaf],
        quantized_points.coordinates[point_leaf],
        quantized_points.half_norms[point_leaf],
    )
    for batch_start in range(0, lane_count, SCREEN_BATCH_SIZE):
        screen_batch(
            queries, active_lanes[batch_start:], coordinates, half_norms, packet.min_scores, masks
        )
    for i in range(lane_count):
        lane = np.uint64(active_lanes[i])
        masks[lane] &= point_mask
        lanes |= int(masks[lane] != 0) << active_lanes[i]
    return lanes


@jit_no_alloc
def scan_leaf(
    packet: QueryPacket,
    lanes: int,
    formula: int,
    queries: Float64Array,
    columns: Float64Array,
    start: int,
    point_mask: int,
) -> int:
    """Set `packet.masks` to the points within the pruning limits. Return the non-empty lanes."""
    matched_lanes = 0
    while lanes:
        bit, lane = lanes & -lanes, np.uint64(count_trailing_zeros(lanes))
        compute_norm_rdists(formula, queries[lane], columns, start, packet.rdists[lane])
        packet.masks[lane] = (
            mask_at_most(packet.rdists[lane], packet.pruning_limits[lane]) & point_mask
        )
        matched_lanes |= bit if packet.masks[lane] else 0
        lanes ^= bit
    return matched_lanes


@jit_no_alloc
def verify_single_candidates(
    packet: QueryPacket, lanes: int, queries: Float64Array, rows: Float64Array
) -> int:
    """Compute the exact rdist of each lane with one candidate, and return the other lanes."""
    remaining_lanes = 0
    while lanes:
        lane = count_trailing_zeros(lanes)
        mask = packet.masks[lane]
        if mask & (mask - 1):
            remaining_lanes |= 1 << lane
        else:
            query, row, rdist = queries[lane], rows[count_trailing_zeros(mask)], 0.0
            for axis in range(len(query)):
                rdist += (query[axis] - row[axis]) * (query[axis] - row[axis])
            packet.rdists[lane, count_trailing_zeros(mask)] = rdist
            packet.masks[lane] = mask if rdist <= packet.pruning_limits[lane] else 0
        lanes &= lanes - 1
    return remaining_lanes


@jit_inline
def measure_candidates(
    packet: QueryPacket, lanes: int, exact_state: ExactMetricState, query_start: int, start: int
) -> None:
    """Compute the true rdist of each candidate, and clear those beyond `packet.max_rdists`."""
    queries, points, workspace, query_table = exact_state
    formula = points.metric.formula
    if len(query_table):
        compute_sparse_tile(
            formula,
            queries.ragged,
            query_start,
            points.ragged,
            start,
            packet.rdists,
            query_table,
            workspace,
        )
    while lanes:
        lane = count_trailing_zeros(lanes)
        rdists, candidate_mask = packet.rdists[lane], 0 if len(query_table) else packet.masks[lane]
        if HAMMING <= formula < SPARSE_EUCLIDEAN:
            candidate_mask = (1 << LANES) - 1  # these formulas are vectorized over the leaf
        workspace.max_rdist[0] = packet.max_rdists[lane]
        while candidate_mask:
            run_start, carry_mask = (
                count_trailing_zeros(candidate_mask),
                candidate_mask + (candidate_mask & -candidate_mask),
            )
            out = rdists[run_start : count_trailing_zeros(carry_mask)]
            compute_rdists(queries, query_start + lane, points, start + run_start, out, workspace)
            candidate_mask &= carry_mask
        packet.masks[lane] &= mask_at_most(rdists, packet.max_rdists[lane])
        lanes &= lanes - 1
