"""A blocked int16 scan of wide Euclidean points, which are partitioned into cells.

Each query scans the cells that it probes. The queries of a task share each leaf of `LANES` points
while it is in the cache. Quantized distances are integers, so every processor ranks them alike.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy from llvmlite import ir

from polars_mine.kernels.common.sorting import sort_pairs
from polars_mine.kernels.common.union_find import find_root, union_sets
from polars_mine.kernels.neighbors.distances import convert_rdists
from polars_mine.kernels.neighbors.points import KernelMetric
from polars_mine.kernels.neighbors.quantization import SCREEN_BATCH_SIZE, emit_multiply_add
from polars_mine.kernels.neighbors.top_k import get_worst_index, insert_neighbor, is_nearer
from polars_mine.kernels.runtime.decorators import (
    intrinsic,
    jit_inline,
    jit_no_alloc,
    kernel_no_alloc,
)
from polars_mine.kernels.runtime.intrinsics import count_trailing_zeros
from polars_mine.kernels.runtime.simd import (
    LANES,
    SimdVector,
    choose_lane_count,
    emit_element_load,
    emit_reduction_loop,
    pack_bits,
    unpack_arguments,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    UInt32Array,
)

RANK_QUANTIZED, RANK_EXACT, LINK_POINTS = range(3)
QUERIES_PER_TASK = 256
_MIN_SCORE = -(2.0**31)


class QuantizedVectors(NamedTuple):
    """Points in row-major order. Each int32 holds two int16 coordinates."""

    coordinates: Int32Array  # shape (point_count, axis_pair_count)
    half_norms: Int32Array  # floor(squared norm / 2)


class Cells(NamedTuple):
    """Quantized points sorted by cell. Each cell is padded to whole leaves of `LANES` slots."""

    coordinates: Int32Array  # shape (leaf_count, axis_pair_count, LANES)
    half_norms: Int32Array  # shape (leaf_count, LANES)
    points: UInt32Array  # the point in each slot
    starts: Int64Array  # the first slot of each cell
    stops: Int64Array


class ExactRows(NamedTuple):
    """The Float64 rows behind the quantized ones."""

    query_rows: Float64Array
    point_rows: Float64Array
    scale: float  # of the quantization
    max_rdist: float


class CellQueries(NamedTuple):
    """A batch of queries. The first axis of the other arrays is that of `indices`."""

    vectors: QuantizedVectors
    indices: Int64Array  # into `ExactRows.query_rows`
    probes: UInt32Array  # shape (query_count, probe_count); the cells to scan, nearest first
    is_self_search: bool  # `indices` are points, and a point is not its own neighbor


class TopLists(NamedTuple):
    """The nearest points of each query, in the order of `insert_neighbor`."""

    rdists: Float64Array  # shape (query_count, capacity)
    points: UInt32Array
    counts: Int64Array


class ScanWorkspace(NamedTuple):
    """Per-thread buffers. An entry is `probe * QUERIES_PER_TASK + query`, within the task."""

    first_entries: Int64Array  # per cell, the head of a linked list; all -1 between tasks
    next_entries: Int64Array
    active_queries: Int64Array
    scores: Int32Array  # shape (SCREEN_BATCH_SIZE, LANES)
    masks: Int64Array


def create_scan_workspace(cells: Cells, queries: CellQueries) -> ScanWorkspace:
    return ScanWorkspace(
        np.full(len(cells.starts), -1),
        np.empty(QUERIES_PER_TASK * queries.probes.shape[1], np.int64),
        np.empty(QUERIES_PER_TASK + SCREEN_BATCH_SIZE, np.int64),
        np.empty((SCREEN_BATCH_SIZE, LANES), np.int32),
        np.empty(SCREEN_BATCH_SIZE, np.int64),
    )


@kernel_no_alloc
def scan_cells(
    mode: int,
    cells: Cells,
    queries: CellQueries,
    exact: ExactRows,
    lists: TopLists,
    parents: Int64Array,
    min_scores: Int32Array,
    workspace: ScanWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Fill `lists`, or for LINK_POINTS merge the sets `parents`, within `exact.max_rdist`.

    Under RANK_QUANTIZED, an rdist is a squared quantized distance. `min_scores` is a workspace with
    an entry per query. A task is `QUERIES_PER_TASK` queries.
    """
    first_entries, next_entries, active_queries, scores, masks = workspace
    vectors, initial_limit = queries.vectors, _compute_quantized_limit(exact, exact.max_rdist)
    task = claim_task(task_queue)
    while task >= 0:
        first_query = task * QUERIES_PER_TASK
        query_stop = min(first_query + QUERIES_PER_TASK, len(queries.indices))
        for query in range(first_query, query_stop):
            min_scores[query] = _compute_min_score(vectors.half_norms[query], initial_limit)
            for probe in range(queries.probes.shape[1]):
                cell = queries.probes[query, probe]
                entry = probe * QUERIES_PER_TASK + query - first_query
                next_entries[entry], first_entries[cell] = first_entries[cell], entry
        query_count = query_stop - first_query
        for position in range(queries.probes.shape[1] * query_count):
            cell = queries.probes[first_query + position % query_count, position // query_count]
            entry, active_count = first_entries[cell], 0
            if entry < 0:
                continue
            first_entries[cell] = -1
            while entry >= 0:
                active_queries[active_count] = first_query + entry % QUERIES_PER_TASK
                entry, active_count = next_entries[entry], active_count + 1
            for padding_index in range(active_count, active_count + SCREEN_BATCH_SIZE):
                active_queries[padding_index] = active_queries[0]
            for slot in range(cells.starts[cell], cells.stops[cell], LANES):
                if is_cancelled(task_queue):
                    return
                point_mask = (1 << min(cells.stops[cell] - slot, LANES)) - 1
                for start in range(0, active_count, SCREEN_BATCH_SIZE):
                    score_leaf(
                        vectors.coordinates,
                        active_queries[start:],
                        cells.coordinates[slot // LANES],
                        cells.half_norms[slot // LANES],
                        min_scores,
                        scores,
                        masks,
                    )
                    for i in range(min(SCREEN_BATCH_SIZE, active_count - start)):
                        if masks[i] & point_mask:
                            _add_candidates(
                                mode,
                                queries,
                                active_queries[start + i],
                                cells.points[slot:],
                                scores[i],
                                masks[i] & point_mask,
                                exact,
                                lists,
                                parents,
                                min_scores,
                            )
        task = claim_task(task_queue)


@jit_inline
def _add_candidates(
    mode: int,
    queries: CellQueries,
    query: int,
    leaf_points: UInt32Array,
    scores: Int32Array,
    mask: int,
    exact: ExactRows,
    lists: TopLists,
    parents: Int64Array,
    min_scores: Int32Array,
) -> None:
    row, half_norm = queries.indices[query], np.int64(queries.vectors.half_norms[query])
    rdists, points, count = lists.rdists[query], lists.points[query], lists.counts[query]
    worst = get_worst_index(len(rdists))
    while mask:
        lane = count_trailing_zeros(mask)
        mask &= mask - 1
        point = int(np.int64(leaf_points[lane]))
        if queries.is_self_search and point == row:
            continue
        is_full, rdist = count == len(rdists), 2.0 * (half_norm - scores[lane])
        if mode != RANK_QUANTIZED:
            if mode == LINK_POINTS and find_root(parents, row) == find_root(parents, point):
                continue
            if is_full and not is_nearer(0.0, point, rdists[worst], points[worst]):
                continue
            rdist = _compute_exact_rdist(exact.query_rows[row], exact.point_rows[point])
            if rdist > exact.max_rdist:
                continue
        if mode == LINK_POINTS:
            union_sets(parents, row, point)
        elif not is_full or is_nearer(rdist, point, rdists[worst], points[worst]):
            insert_neighbor(rdists, points, count, rdist, point)
            count = min(count + 1, len(rdists))
    lists.counts[query] = count
    if count == len(rdists):
        limit = rdists[worst]
        if mode == RANK_EXACT:
            limit = _compute_quantized_limit(exact, limit)
        min_scores[query] = _compute_min_score(half_norm, limit)


@jit_inline
def _compute_quantized_limit(exact: ExactRows, rdist: float) -> float:
    """Return the maximum squared quantized distance of two points within `rdist`."""
    radius = math.sqrt(rdist) * exact.scale + math.sqrt(exact.point_rows.shape[1]) + 1.0
    return radius * radius


@jit_inline
def _compute_min_score(half_norm: Any, quantized_limit: float) -> int:
    return math.floor(max(float(half_norm) - 0.5 * quantized_limit, _MIN_SCORE))


@jit_no_alloc
def _compute_exact_rdist(left: Float64Array, right: Float64Array) -> float:
    rdist = 0.0  # summed in order, as in the tree search
    for axis in range(len(left)):
        rdist += (left[axis] - right[axis]) * (left[axis] - right[axis])
    return rdist


@kernel_no_alloc
def rerank_candidates(
    metric: KernelMetric,
    indices: Int64Array,
    exact: ExactRows,
    candidates: TopLists,
    lists: TopLists,
    is_complete: BoolArray,
    task_queue: TaskQueue,
) -> None:
    """Fill `lists` with the exact distances to the nearest `candidates`, sorted.

    Set `is_complete` where no other scanned point can be nearer. A task is `QUERIES_PER_TASK`
    queries.
    """
    capacity = lists.rdists.shape[1]
    worst = get_worst_index(capacity)
    task = claim_task(task_queue)
    while task >= 0:
        first_query = task * QUERIES_PER_TASK
        for query in range(first_query, min(first_query + QUERIES_PER_TASK, len(indices))):
            rdists, points, count = lists.rdists[query], lists.points[query], int(np.int64(0))
            candidate_count = candidates.counts[query]
            bounds = candidates.rdists[query][:candidate_count]
            candidate_points = candidates.points[query][:candidate_count]
            sort_pairs(bounds, candidate_points)
            is_complete[query] = candidate_count < candidates.rdists.shape[1]
            for i in range(candidate_count):
                is_full, point = count == capacity, int(np.int64(candidate_points[i]))
                if is_full and bounds[i] > _compute_quantized_limit(exact, rdists[worst]):
                    is_complete[query] = True
                    break
                rdist = _compute_exact_rdist(
                    exact.query_rows[indices[query]], exact.point_rows[point]
                )
                if rdist <= exact.max_rdist and (
                    not is_full or is_nearer(rdist, point, rdists[worst], points[worst])
                ):
                    insert_neighbor(rdists, points, count, rdist, point)
                    count = min(count + 1, capacity)
            lists.counts[query] = count
            convert_rdists(metric, rdists[:count])
            sort_pairs(rdists[:count], points[:count])
        task = claim_task(task_queue)


def _emit_score_leaf(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    queries, indices, coordinates, half_norms, min_scores, scores, masks = unpack_arguments(
        context, builder, signature, arguments
    )
    int64, lane_count = ir.IntType(64), choose_lane_count(context, 4 * SCREEN_BATCH_SIZE)
    broadcast = partial(SimdVector.from_scalar, builder, lane_count=lane_count)
    pair_count = builder.extract_value(coordinates.shape, 0)
    rows = [emit_element_load(builder, indices, int64(i)) for i in range(SCREEN_BATCH_SIZE)]

    def load_vector(array: Any, index: Any) -> SimdVector:
        return SimdVector.from_pointer(builder, builder.gep(array.data, [index]), lane_count)

    def add_pair(first_lane: int, pair: Any, totals: list[SimdVector]) -> list[SimdVector]:
        y = load_vector(
            coordinates, builder.add(builder.mul(pair, int64(LANES)), int64(first_lane))
        )
        offsets = (builder.add(builder.mul(row, pair_count), pair) for row in rows)
        xs = (broadcast(emit_element_load(builder, queries, offset)) for offset in offsets)
        return [
            SimdVector(builder, builder.add(total.vector, emit_multiply_add(x, y)))
            for total, x in zip(totals, xs)
        ]

    bitmasks = [int64(0)] * SCREEN_BATCH_SIZE
    for first_lane in range(0, LANES, lane_count):
        initial_score = builder.neg(load_vector(half_norms, int64(first_lane)).vector)
        initial_scores = [SimdVector(builder, initial_score)] * SCREEN_BATCH_SIZE
        totals = emit_reduction_loop(
            builder, pair_count, initial_scores, partial(add_pair, first_lane)
        )
        for i, score in enumerate(totals):
            score.store_at(builder.gep(scores.data, [int64(i * LANES + first_lane)]))
            min_score = broadcast(emit_element_load(builder, min_scores, rows[i]))
            is_candidate = builder.icmp_signed(">=", score.vector, min_score.vector)
            bitmask = builder.shl(SimdVector(builder, is_candidate).to_bitmask(), int64(first_lane))
            bitmasks[i] = builder.or_(bitmasks[i], bitmask)
    for i, bitmask in enumerate(bitmasks):
        builder.store(bitmask, builder.gep(masks.data, [int64(i)]))
    return context.get_dummy_value()


@intrinsic(_emit_score_leaf, "void")
def score_leaf(
    queries: Int32Array,
    indices: Int64Array,
    coordinates: Int32Array,
    half_norms: Int32Array,
    min_scores: Int32Array,
    scores: Int32Array,
    masks: Int64Array,
) -> None:
    """Score one leaf for the queries `indices[:SCREEN_BATCH_SIZE]`, as `x . y - half_norm(y)`.

    Set `masks` to the points that reach `min_scores`.
    """
    points = np.ascontiguousarray(coordinates.T).view(np.int16).astype(np.int64)
    for i, query in enumerate(indices[:SCREEN_BATCH_SIZE]):
        scores[i] = points @ queries[query].view(np.int16) - half_norms
        masks[i] = pack_bits(scores[i] >= min_scores[query])
