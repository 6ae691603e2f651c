"""Complete, average and weighted linkage by the nearest-neighbor chain (Murtagh, 1983).

A merge changes one row and one column of the distance matrix, and column access is slow, so columns
are never written. A row is updated lazily by replaying the merge log, with bit-identical results.
The row of a singleton is computed on demand, so only the rows of merged clusters are stored: at
most half of the matrix, and usually much less.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.cluster.dendrogram import MergeEdges, record_edge
from polars_mine.kernels.common.minimum import find_argmin
from polars_mine.kernels.neighbors.distance_matrix import DistanceMatrix, read_distance_row
from polars_mine.kernels.neighbors.points import DistanceWorkspace, create_distance_workspace
from polars_mine.kernels.runtime.decorators import jit, jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.intrinsics import atomic_fetch_add
from polars_mine.kernels.runtime.task_queue import (
    TaskQueue,
    claim_task,
    is_cancelled,
    report_progress,
)
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Int64Array,
    UInt32Array,
    UInt64Array,
)

COMPLETE, AVERAGE, WEIGHTED = range(3)

_MAX_CACHED_LINKS = 16  # singletons that are deeper in the chain release their rows


class RowBuffer(NamedTuple):
    """Storage for distance rows. It is allocated by NumPy, which requests huge pages."""

    values: Float64Array
    used_size: Int64Array  # shape (1,): the number of values that threads have reserved
    groups: Int64Array  # by descending size, so a thread's first reservation fits all its tasks


class _RowCache(NamedTuple):
    values: Float64Array
    bits: UInt64Array  # a view of `values`
    start: Int64Array  # the offset of each cluster's row in `values`, or -1
    applied_merge_counts: Int64Array  # the number of log entries applied to each cluster's row
    free_starts: Int64Array  # a stack of unused offsets, whose size is the last element


class _MergeLog(NamedTuple):
    """The merges so far, in order. Cluster `source` was merged into `target`."""

    source: UInt32Array
    target: UInt32Array
    source_size: Float64Array
    target_size: Float64Array


class _ChainState(NamedTuple):
    size: Float64Array  # 0 for a cluster that was merged into another
    chain: Int64Array
    is_chained: BoolArray
    rows: _RowCache
    log: _MergeLog


@jit_inline
def count_cached_rows(point_count: int) -> int:
    return point_count // 2 + _MAX_CACHED_LINKS + 2


@kernel
def compute_chain_linkage(
    distance_matrix: DistanceMatrix,
    method_code: int,
    row_buffer: RowBuffer,
    edges: MergeEdges,
    task_queue: TaskQueue,
) -> None:
    """Write each group's merges to `edges`, unsorted. A group stops at an infinite distance.

    Task i is group `row_buffer.groups[i]`. A group of n points needs `n * count_cached_rows(n)`
    elements of `row_buffer.values`.
    """
    offsets = distance_matrix.points.group_offsets
    scratch = create_distance_workspace(distance_matrix.points, distance_matrix.points)
    values = row_buffer.values[:0]
    task = claim_task(task_queue)
    while task >= 0:
        group = row_buffer.groups[task]
        point_count = offsets[group + 1] - offsets[group]
        if len(values) == 0:
            first = atomic_fetch_add(
                row_buffer.used_size, 0, point_count * count_cached_rows(point_count)
            )
            values = row_buffer.values[first : first + point_count * count_cached_rows(point_count)]
        _merge_group(
            distance_matrix,
            group,
            method_code,
            _allocate_state(point_count, values),
            edges,
            scratch,
            task_queue,
        )
        task = claim_task(task_queue)


@jit
def _allocate_state(point_count: int, values: Float64Array) -> _ChainState:
    count = count_cached_rows(point_count)
    free_starts = np.full(count + 1, count)
    for i in range(count):
        free_starts[i] = (count - 1 - i) * point_count
    rows = _RowCache(
        values,
        values.view(np.uint64),
        np.full(point_count, -1),
        np.full(point_count, 0),
        free_starts,
    )
    log = _MergeLog(
        np.zeros(point_count, np.uint32),
        np.zeros(point_count, np.uint32),
        np.zeros(point_count),
        np.zeros(point_count),
    )
    return _ChainState(
        np.full(point_count, 1.0),
        np.full(point_count, 0),
        np.zeros(point_count, np.bool_),
        rows,
        log,
    )


@jit_no_alloc
def _merge_group(
    distance_matrix: DistanceMatrix,
    group: int,
    method_code: int,
    state: _ChainState,
    edges: MergeEdges,
    scratch: DistanceWorkspace,
    task_queue: TaskQueue,
) -> None:
    size, chain, is_chained, rows, _ = state
    point_count = len(size)
    depth = merge_count = first_active = 0
    while merge_count < point_count - 1 and not is_cancelled(task_queue):
        if depth == 0:
            while size[first_active] == 0:
                first_active += 1
            chain[0], is_chained[first_active], depth = first_active, True, 1
        tail_cluster = chain[depth - 1]
        row_start = _update_row(
            distance_matrix, group, method_code, state, tail_cluster, merge_count, scratch
        )
        nearest = find_argmin(rows.bits[row_start : row_start + point_count])
        distance = rows.values[row_start + nearest]
        if not distance < math.inf:
            return
        # Only rounding can make an earlier chain element the nearest, so treat that as a tie.
        if depth > 1 and (
            rows.values[row_start + chain[depth - 2]] <= distance or is_chained[nearest]
        ):
            previous_cluster = chain[depth - 2]
            _update_row(
                distance_matrix, group, method_code, state, previous_cluster, merge_count, scratch
            )
            record_edge(
                edges,
                distance_matrix.points.group_offsets[group] + merge_count,
                tail_cluster,
                previous_cluster,
                rows.values[row_start + previous_cluster],
            )
            _merge_clusters(
                method_code,
                state,
                min(tail_cluster, previous_cluster),
                max(tail_cluster, previous_cluster),
                merge_count,
            )
            is_chained[tail_cluster] = is_chained[previous_cluster] = False
            depth, merge_count = depth - 2, merge_count + 1
            if len(distance_matrix.points.group_offsets) == 2:
                report_progress(task_queue, merge_count, point_count)
        else:
            chain[depth], is_chained[nearest] = nearest, True
            depth += 1
            if depth > _MAX_CACHED_LINKS and size[chain[depth - _MAX_CACHED_LINKS - 1]] == 1:
                _release_row(rows, chain[depth - _MAX_CACHED_LINKS - 1])


@jit_inline
def _update_distance(
    method_code: int, left: float, right: float, left_size: float, right_size: float
) -> float:
    """Return the distance to a merged cluster by the Lance-Williams formula (1967)."""
    if method_code == COMPLETE:
        return left if left > right else right
    if method_code == WEIGHTED:
        return 0.5 * (left + right)
    return (left_size * left + right_size * right) / (left_size + right_size)


@jit_no_alloc
def _update_row(
    distance_matrix: DistanceMatrix,
    group: int,
    method_code: int,
    state: _ChainState,
    cluster: int,
    merge_count: int,
    scratch: DistanceWorkspace,
) -> int:
    """Apply the pending merges to the row of `cluster`, and return its offset in the cache."""
    rows, log, point_count = state.rows, state.log, len(state.size)
    is_new = rows.start[cluster] < 0
    if is_new:
        rows.free_starts[-1] -= 1
        rows.start[cluster], rows.applied_merge_counts[cluster] = (
            rows.free_starts[rows.free_starts[-1]],
            0,
        )
    row = rows.values[rows.start[cluster] : rows.start[cluster] + point_count]
    if is_new:
        read_distance_row(distance_matrix, group, cluster, row, scratch)
        row[cluster] = math.inf
    for merge in range(np.uint64(rows.applied_merge_counts[cluster]), np.uint64(merge_count)):
        source_cluster, target_cluster = log.source[merge], log.target[merge]
        row[target_cluster] = _update_distance(
            method_code,
            row[source_cluster],
            row[target_cluster],
            log.source_size[merge],
            log.target_size[merge],
        )
        row[source_cluster] = math.inf
    rows.applied_merge_counts[cluster] = merge_count
    return int(rows.start[cluster])


@jit_no_alloc
def _merge_clusters(
    method_code: int, state: _ChainState, source_cluster: int, target_cluster: int, merge: int
) -> None:
    size, rows, log = state.size, state.rows, state.log
    source_size, target_size = size[source_cluster], size[target_cluster]
    source = rows.values[rows.start[source_cluster] : rows.start[source_cluster] + len(size)]
    target = rows.values[rows.start[target_cluster] : rows.start[target_cluster] + len(size)]
    for i in range(len(target)):
        target[i] = _update_distance(method_code, source[i], target[i], source_size, target_size)
    log.source[merge], log.source_size[merge] = source_cluster, source_size
    log.target[merge], log.target_size[merge] = target_cluster, target_size
    size[source_cluster], size[target_cluster] = 0.0, source_size + target_size
    rows.applied_merge_counts[target_cluster] = merge + 1
    _release_row(rows, source_cluster)


@jit_inline
def _release_row(rows: _RowCache, cluster: int) -> None:
    if rows.start[cluster] >= 0:
        rows.free_starts[rows.free_starts[-1]] = rows.start[cluster]
        rows.free_starts[-1] += 1
        rows.start[cluster] = -1
