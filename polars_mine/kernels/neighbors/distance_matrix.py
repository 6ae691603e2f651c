"""Distances in bulk: given ranges of pairs, and the distance matrix of each group."""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import bisect_right, copy_array
from polars_mine.kernels.neighbors.distances import (
    compute_distances,
    compute_rdists,
    convert_rdists,
)
from polars_mine.kernels.neighbors.points import (
    SQUARED_EUCLIDEAN,
    DistanceWorkspace,
    Points,
    create_distance_workspace,
)
from polars_mine.kernels.neighbors.simd_distances import (
    QUERIES_PER_BLOCK,
    compute_block_squared_euclidean,
)
from polars_mine.kernels.runtime.decorators import jit, jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

_PAIRS_PER_POLL = 256


class PairRanges(NamedTuple):
    """Query q is paired with the points from `starts[q]`, at `out[offsets[q]:offsets[q + 1]]`."""

    starts: Int64Array
    offsets: Int64Array
    task_offsets: Int64Array  # task t covers the queries task_offsets[t]:task_offsets[t + 1]


@kernel
def measure_pair_ranges(
    queries: Points, points: Points, ranges: PairRanges, out: Float64Array, task_queue: TaskQueue
) -> None:
    """Write the distance of every pair in `ranges` to `out`, of shape (pair_count,)."""
    workspace = create_distance_workspace(queries, points)
    task = claim_task(task_queue)
    while task >= 0:
        for query in range(ranges.task_offsets[task], ranges.task_offsets[task + 1]):
            query_distances = out[ranges.offsets[query] : ranges.offsets[query + 1]]
            for offset in range(0, len(query_distances), _PAIRS_PER_POLL):
                if is_cancelled(task_queue):
                    return
                start, chunk = (
                    ranges.starts[query] + offset,
                    query_distances[offset : offset + _PAIRS_PER_POLL],
                )
                compute_distances(queries, query, points, start, chunk, workspace)
        task = claim_task(task_queue)


ROWS_PER_TASK = 64


class DistanceMatrix(NamedTuple):
    """The distance matrix of each group, either stored or computed on demand."""

    points: Points
    values: Float64Array  # the concatenated row-major matrices; empty if they are not stored
    offsets: Int64Array  # shape (group_count + 1,); into `values`


@jit
def allocate_distance_block(points: Points) -> Float64Array:
    """Allocate a block of `QUERIES_PER_BLOCK` rows, for as many points as fit in the cache."""
    return np.zeros(
        (QUERIES_PER_BLOCK, LANES * max(1, min(16, 128 // max(points.rows.shape[1], 1))))
    )


@jit_no_alloc
def measure_block(
    points: Points,
    first_row: int,
    column_start: int,
    column_count: int,
    block: Float64Array,
    workspace: DistanceWorkspace,
) -> None:
    """Set `block[i, j]` to the distance between points `first_row + i` and `column_start + j`."""
    is_blocked = points.metric.formula == SQUARED_EUCLIDEAN and len(block) == QUERIES_PER_BLOCK
    for offset in range(0, column_count if is_blocked else 0, LANES):
        compute_block_squared_euclidean(
            points.rows[first_row:], points.columns, column_start + offset, block, offset
        )
    for row in range(len(block)):
        if not is_blocked:
            compute_rdists(
                points, first_row + row, points, column_start, block[row, :column_count], workspace
            )
        convert_rdists(points.metric, block[row, :column_count])


@jit_inline
def read_distance_row(
    matrix: DistanceMatrix, group: int, row: int, out: Float64Array, workspace: DistanceWorkspace
) -> None:
    """Write the distances from `row` to every row of `group` into `out`."""
    if len(matrix.values):
        offset = matrix.offsets[group] + row * len(out)
        copy_array(out, matrix.values[offset : offset + len(out)])
    else:
        start = matrix.points.group_offsets[group]
        compute_distances(matrix.points, start + row, matrix.points, start, out, workspace)


@kernel
def fill_distance_matrix(matrix: DistanceMatrix, task_queue: TaskQueue) -> None:
    """Fill `matrix.values`, computing each pair once. A task is `ROWS_PER_TASK` rows."""
    group_offsets = matrix.points.group_offsets
    workspace, block = (
        create_distance_workspace(matrix.points, matrix.points),
        allocate_distance_block(matrix.points),
    )
    task = claim_task(task_queue)
    while task >= 0:
        first_row, task_stop = (
            task * ROWS_PER_TASK,
            min((task + 1) * ROWS_PER_TASK, group_offsets[-1]),
        )
        while first_row < task_stop:
            group = bisect_right(group_offsets, first_row) - 1
            stop = min(task_stop, group_offsets[group + 1])
            row_start, row_stop = first_row - group_offsets[group], stop - group_offsets[group]
            _fill_band(matrix, group, row_start, row_stop, block, workspace, task_queue)
            first_row = stop
        task = claim_task(task_queue)


@jit_no_alloc
def _fill_band(
    matrix: DistanceMatrix,
    group: int,
    row_start: int,
    row_stop: int,
    block: Float64Array,
    workspace: DistanceWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Fill the upper triangle of rows `row_start:row_stop`, and copy it to the lower triangle."""
    points, values = matrix.points, matrix.values[matrix.offsets[group] :]
    start, group_size = (
        points.group_offsets[group],
        points.group_offsets[group + 1] - points.group_offsets[group],
    )
    for column_start in range(row_start, group_size, block.shape[1]):
        column_stop = min(column_start + block.shape[1], group_size)
        for first_row in range(row_start, row_stop, QUERIES_PER_BLOCK):
            if is_cancelled(task_queue):
                return
            rows = block[: row_stop - first_row]
            measure_block(
                points,
                start + first_row,
                start + column_start,
                column_stop - column_start,
                rows,
                workspace,
            )
            for row in range(len(rows)):
                copy_array(
                    values[(first_row + row) * group_size + column_start :],
                    rows[row, : column_stop - column_start],
                )
        for column in range(max(column_start, row_stop), column_stop):
            transposed_row, source = (
                values[column * group_size + row_start : column * group_size + row_stop],
                row_start * group_size + column,
            )
            for i in range(len(transposed_row)):
                transposed_row[i] = values[source + i * group_size]
