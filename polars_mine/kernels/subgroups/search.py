"""Exact search for the conjunctions of bin ranges with the highest mean residual.

For each set of columns, one pass over the rows fills a contingency table, which is then accumulated
into a summed-area table (Crow, 1984). A conjunction is a box in that table, so its cost does not
depend on the row count. Each cell holds two integers: a row count, then a sum of residuals.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.neighbors.top_k import get_worst_index, insert_neighbor
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import (
    Float64Array,
    Int64Array,
    RecordArray,
    UInt32Array,
    make_record_dtype,
)

# The score is the sum of residuals divided by 1, by the square root of the count, or by the count.
SUM, STANDARDIZED_SUM, MEAN = 0, 1, 2

# One axis of the table. The current box covers its bins `start:end`, which are `ranges[range]`.
AXIS_DTYPE = make_record_dtype("column bin_count stride slab_offset range start end")

_WIDEN = 2
_BOUND_MARGIN = 1 + 1e-9  # covers the rounding of a bound


class SearchSpace(NamedTuple):
    codes: NDArray[np.uint16]  # (columns, rows): bin indices
    residuals: Int64Array  # (rows,)
    row_counts: Int64Array  # (rows,) if equal rows were merged, or else empty
    bin_counts: Int64Array  # (columns,)
    ordered_bin_counts: Int64Array  # (columns,): the leading bins that can form intervals
    range_offsets: Int64Array  # column c owns ranges[range_offsets[c]:range_offsets[c + 1]]
    ranges: Int64Array  # (ranges, 2): the start and end bin of each condition


class SearchOptions(NamedTuple):
    measure: int
    min_count: int
    local_maxima_only: bool


class SearchWorkspace(NamedTuple):
    """Thread-local buffers, and the thread's best conjunctions in the layout of `top_k`."""

    axes: RecordArray
    table: Int64Array  # the summed-area table, then for each later axis its slab within the box
    prefix_cells: UInt32Array  # (rows,): each row's offset on all axes but the last
    negated_scores: Float64Array  # initially the negated score to exceed
    box_ids: Any  # int64: the column set and then the range indices, in mixed radix; initially -1


@kernel_no_alloc
def search_column_sets(
    space: SearchSpace,
    options: SearchOptions,
    column_sets: Int64Array,
    task_offsets: Int64Array,
    first_box_ids: Int64Array,
    workspace: SearchWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Search `column_sets`, of shape (sets, length). Ties go to the lowest box id.

    A task is the sets `task_offsets[task]:task_offsets[task + 1]`, which differ only in their last
    column. `first_box_ids` has shape (sets,) and is ascending.
    """
    axes = workspace.axes
    task = claim_task(task_queue)
    while task >= 0:
        for index in range(task_offsets[task], task_offsets[task + 1]):
            if is_cancelled(task_queue):
                return
            table_size = _set_axes(axes, column_sets[index], space.bin_counts)
            if index == task_offsets[task]:
                _compute_prefix_cells(space.codes, axes, workspace.prefix_cells)
            _fill_table(space, axes, workspace.prefix_cells, workspace.table[:table_size])
            _enumerate_boxes(space, options, first_box_ids[index], workspace, task_queue)
        task = claim_task(task_queue)


@jit_inline
def _set_axes(axes: RecordArray, columns: Int64Array, bin_counts: Int64Array) -> int:
    """Lay out the table in row-major order, with a leading zero plane per axis. Return its size."""
    size = 2
    for index in range(len(axes) - 1, -1, -1):
        axis = axes[index]
        axis.column, axis.bin_count, axis.stride = columns[index], bin_counts[columns[index]], size
        size *= axis.bin_count + 1
    offset = 0
    for index in range(len(axes)):
        axes[index].slab_offset = offset
        offset += axes[index].stride * (axes[index].bin_count + 1)
    return size


@jit_no_alloc
def _compute_prefix_cells(codes: NDArray[np.uint16], axes: RecordArray, cells: UInt32Array) -> None:
    fill_array(cells, np.uint32(0))
    for index in range(len(axes) - 1):
        column_codes, size = codes[axes[index].column], np.uint32(axes[index].bin_count + 1)
        for row in range(len(cells)):
            cells[row] = cells[row] * size + column_codes[row] + np.uint32(1)


@jit_no_alloc
def _fill_table(
    space: SearchSpace, axes: RecordArray, prefix_cells: UInt32Array, table: Int64Array
) -> None:
    fill_array(table, 0)
    last_axis, residuals = axes[len(axes) - 1], space.residuals
    codes, size = space.codes[last_axis.column], np.uint64(last_axis.bin_count + 1)
    counts, sums, row_counts = table[2:], table[3:], space.row_counts
    for row in range(len(residuals)):
        cell = (prefix_cells[row] * size + codes[row]) * np.uint64(2)
        count = counts[cell] + (row_counts[row] if len(row_counts) else 1)
        total = sums[cell] + residuals[row]
        counts[cell], sums[cell] = count, total
    for index in range(len(axes)):
        stride = axes[index].stride
        block_size = stride * (axes[index].bin_count + 1)
        for start in range(0, len(table), block_size):
            for i in range(start + stride, start + block_size):
                table[np.uint64(i)] += table[np.uint64(i - stride)]


@jit_inline
def _compute_score(count: int, total: int, measure: int) -> float:
    # Subtracting half a unit ranks the larger of two boxes with equal means first.
    if measure == SUM:
        return total - 0.5
    return (total - 0.5) / (count if measure == MEAN else math.sqrt(count))


@jit_inline
def _compute_score_bound(slab: Int64Array, measure: int) -> float:
    """Return an upper bound on the score of any range of the one-dimensional `slab`."""
    if measure == SUM:  # the maximum subarray sum
        minimum = best_total = 0
        for i in range(1, len(slab) // 2):
            best_total = max(best_total, slab[2 * i + 1] - minimum)
            minimum = min(minimum, slab[2 * i + 1])
        return best_total - 0.5
    bound = 0.0
    for i in range(1, len(slab) // 2):
        total = float(max(slab[2 * i + 1] - slab[2 * i - 1], 0))
        mean = total / max(slab[2 * i] - slab[2 * i - 2], 1)
        bound = max(bound, mean) if measure == MEAN else bound + mean * total
    # The standardized bound is the Cauchy-Schwarz inequality.
    return _BOUND_MARGIN * (bound if measure == MEAN else math.sqrt(bound))


@jit_no_alloc
def _enumerate_boxes(
    space: SearchSpace,
    options: SearchOptions,
    first_box_id: int,
    workspace: SearchWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Visit the ranges of each axis depth first, reducing the table by one axis per level."""
    axes, table, depth = workspace.axes, workspace.table, 0
    axes[0].range = space.range_offsets[axes[0].column] - 1
    while depth >= 0 and not is_cancelled(task_queue):
        axis = axes[depth]
        axis.range += 1
        if depth == len(axes) - 1:
            _scan_last_axis(space, options, first_box_id, workspace)
            depth -= 1
        elif axis.range == space.range_offsets[axis.column + 1]:
            depth -= 1
        else:
            axis.start, axis.end = space.ranges[axis.range, 0], space.ranges[axis.range, 1]
            low = np.uint64(axis.slab_offset + axis.start * axis.stride)
            high = np.uint64(axis.slab_offset + axis.end * axis.stride)
            size, last_count = np.uint64(axis.stride), np.uint64(axis.stride - 2)
            if table[high + last_count] - table[low + last_count] >= options.min_count:
                depth += 1
                slab = np.uint64(axes[depth].slab_offset)
                for i in range(size):
                    table[slab + i] = table[high + i] - table[low + i]
                axes[depth].range = space.range_offsets[axes[depth].column] - 1


@jit_inline
def _scan_last_axis(
    space: SearchSpace, options: SearchOptions, first_box_id: int, workspace: SearchWorkspace
) -> None:
    axes, negated_scores = workspace.axes, workspace.negated_scores
    axis, worst_index = axes[len(axes) - 1], get_worst_index(len(negated_scores))
    slab = workspace.table[axis.slab_offset : axis.slab_offset + 2 * axis.bin_count + 2]
    min_score = -negated_scores[worst_index]
    if options.local_maxima_only:
        prefix_score = _compute_score(slab[len(slab) - 2], slab[len(slab) - 1], options.measure)
        min_score = max(min_score, prefix_score)
    if _compute_score_bound(slab, options.measure) <= min_score:
        return
    for index in range(space.range_offsets[axis.column], space.range_offsets[axis.column + 1]):
        start, end = np.uint64(2 * space.ranges[index, 0]), np.uint64(2 * space.ranges[index, 1])
        count, total = (
            slab[end] - slab[start],
            slab[end + np.uint64(1)] - slab[start + np.uint64(1)],
        )
        if count < options.min_count:
            continue
        score = _compute_score(count, total, options.measure)
        if score <= min_score:
            continue
        axis.range, axis.start, axis.end = index, space.ranges[index, 0], space.ranges[index, 1]
        if options.local_maxima_only and not (
            _is_maximum_in_slab(score, slab, axis, space, options)
            and _is_local_maximum(score, space, options, workspace)
        ):
            continue
        box_id = 0
        for i in range(len(axes)):
            first_range = space.range_offsets[axes[i].column]
            range_count = space.range_offsets[axes[i].column + 1] - first_range
            box_id = box_id * range_count + axes[i].range - first_range
        box_id += first_box_id
        insert_neighbor(negated_scores, workspace.box_ids, len(negated_scores), -score, box_id)
        min_score = max(min_score, -negated_scores[worst_index])


@jit_inline
def _move_bound(axis: Any, move: int, space: SearchSpace) -> tuple[int, int]:
    """Return the axis's interval with one bound moved by a bin, or an empty one if it cannot move.

    Bit 0 of `move` selects the end as opposed to the start, and `_WIDEN` the direction.
    """
    step, limit = 1 if move & _WIDEN else -1, space.ordered_bin_counts[axis.column]
    start, end = axis.start - step * (1 - (move & 1)), axis.end + step * (move & 1)
    return (start, end) if start >= 0 and max(end, axis.end) <= limit else (0, 0)


@jit_inline
def _is_better(count: int, total: int, move: int, score: float, options: SearchOptions) -> bool:
    """Return whether a box exceeds `score`, or equals it and is the wider one."""
    if count < options.min_count:
        return False
    other_score = _compute_score(count, total, options.measure)
    return other_score > score or (other_score == score and move & _WIDEN != 0)


@jit_inline
def _is_maximum_in_slab(
    score: float, slab: Int64Array, axis: Any, space: SearchSpace, options: SearchOptions
) -> bool:
    """Return whether moving no bound of the last axis gives a better box."""
    for move in range(3, -1, -1):
        start, end = _move_bound(axis, move, space)
        count, total = slab[2 * end] - slab[2 * start], slab[2 * end + 1] - slab[2 * start + 1]
        if _is_better(count, total, move, score, options):
            return False
    return True


@jit_no_alloc
def _is_local_maximum(
    score: float, space: SearchSpace, options: SearchOptions, workspace: SearchWorkspace
) -> bool:
    """Return whether neither moving a bound of an earlier axis nor omitting axes is better."""
    axes = workspace.axes
    for move in range(4 * len(axes) - 5, -1, -1):
        axis = axes[move // 4]
        start, end = axis.start, axis.end
        axis.start, axis.end = _move_bound(axis, move, space)
        count, total = _sum_box(axes, workspace.table, 0) if axis.end else (0, 0)
        axis.start, axis.end = start, end
        if _is_better(count, total, move, score, options):
            return False
    for omitted_axes in range(1, (1 << len(axes)) - 1):
        count, total = _sum_box(axes, workspace.table, omitted_axes)
        if _is_better(count, total, _WIDEN, score, options):
            return False
    return True


@jit_inline
def _sum_box(axes: RecordArray, table: Int64Array, omitted_axes: int) -> tuple[int, int]:
    """Return the count and sum of the current box without the axes in the bit mask."""
    count = total = 0
    for start_axes in range(1 << len(axes)):
        if start_axes & omitted_axes:
            continue
        cell, sign = 0, 1
        for index in range(len(axes)):
            axis = axes[index]
            end = axis.bin_count if omitted_axes >> index & 1 else axis.end
            is_start = start_axes >> index & 1
            cell += (axis.start if is_start else end) * axis.stride
            sign = -sign if is_start else sign
        count += sign * table[np.uint64(cell)]
        total += sign * table[np.uint64(cell + 1)]
    return count, total
