"""The assignment step of Lloyd's algorithm, with distance bounds.

A row's margin is a lower bound on its distance to the second nearest center minus its distance to
the nearest. A row is reassigned only when the centers' movement may exceed its margin (Hamerly,
"Making k-means even faster", 2010). The margin is stored added to its cluster's cumulative drift,
so skipped rows need no write.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.kmeans.nearest_center import (
    CHUNK_ROWS,
    NearestCenterWorkspace,
    assign_tile,
    load_float32_centers,
)
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints, RowBlocks, compute_loss
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import prefetch_element
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Index,
    Int32Array,
    Int64Array,
    UInt32Array,
)

_VALUES_PER_CACHE_LINE = 8


class CenterSums(NamedTuple):
    """Per-block changes to each cluster: rows that entered minus rows that left.

    Residuals from the cluster mean, unlike plain sums, stay small at any distance from the origin.
    """

    # shape (block_count, capacity, column_count): sum of weight * (row - mean)
    residual_sums: Float64Array
    weights: Float64Array  # shape (block_count, capacity)
    sizes: Int64Array  # shape (block_count, capacity)


class LloydState(NamedTuple):
    """The mutable state of Lloyd's algorithm for all groups."""

    labels: Int32Array  # shape (row_count,)
    fixed_labels: Int32Array  # required label of each row, or -1; empty without constraints
    is_unweighted: bool  # if every weight is 1, reassignment skips loading the weight
    drift_bounds: Float64Array  # shape (row_count,); a label is valid while drift < bound
    drift: Float64Array  # shape (group_count, capacity): upper bound on total margin loss
    means: Float64Array  # shape (group_count, capacity, column_count)
    targets: Float64Array  # the next centers: means, normalized means or medians
    weights: Float64Array  # shape (group_count, capacity)
    sizes: Int64Array  # shape (group_count, capacity)
    needs_full_pass: BoolArray  # shape (group_count,); whether to recompute sums from zero
    remaining_iterations: Int64Array  # shape (group_count,); -1 after the final assignment


@jit_inline
def _accumulate_row(
    sums: CenterSums, block: int, label: Index, row: Float64Array, mean: Float64Array, weight: float
) -> None:
    residual_sum = sums.residual_sums[block, label]
    for column in range(len(row)):
        residual_sum[column] += weight * (row[column] - mean[column])
    sums.weights[block, label] += weight
    sums.sizes[block, label] += 1 if weight > 0 else -1


@jit_inline
def _clear_sums(sums: CenterSums, block: int, center_count: int) -> None:
    for center in range(center_count):
        sums.weights[block, center] = 0.0
        sums.sizes[block, center] = 0
        for column in range(sums.residual_sums.shape[2]):
            sums.residual_sums[block, center, column] = 0.0


@jit_no_alloc
def _find_rows_to_reassign(
    state: LloydState, group: int, start: int, end: int, pending_rows: UInt32Array
) -> int:
    if state.needs_full_pass[group]:
        for row in range(end - start):
            pending_rows[row] = start + row
        return end - start
    labels, drift_bounds = state.labels[start:end], state.drift_bounds[start:end]
    drift, pending_count = state.drift[group], 0
    for row in range(len(labels)):
        pending_rows[np.uint32(pending_count)] = start + row
        pending_count += not drift_bounds[row] > drift[np.uint32(labels[row])]
    return pending_count


@jit_inline
def _prefetch_rows(values: Float64Array, rows: UInt32Array) -> None:
    column_count = values.shape[1]
    for cache_line in range(
        column_count // _VALUES_PER_CACHE_LINE
    ):  # Rows narrower than a cache line are left to the hardware prefetcher.
        for row in rows:
            prefetch_element(values, row * column_count + cache_line * _VALUES_PER_CACHE_LINE)


@jit_inline
def _apply_fixed_labels(
    fixed_labels: Int32Array, rows: UInt32Array, workspace: NearestCenterWorkspace
) -> None:
    for lane in range(len(rows) if len(fixed_labels) else 0):
        if fixed_labels[rows[lane]] >= 0:
            workspace.labels[lane], workspace.distance_margins[lane] = (
                fixed_labels[rows[lane]],
                np.inf,
            )


@jit_inline
def _update_labels(
    points: GroupedPoints,
    rows: UInt32Array,
    workspace: NearestCenterWorkspace,
    state: LloydState,
    group: int,
    sums: CenterSums,
    block: int,
) -> None:
    means, drift, needs_full_pass = (
        state.means[group],
        state.drift[group],
        state.needs_full_pass[group],
    )
    for lane in range(len(rows)):
        row = rows[lane]
        old_label, new_label = np.uint32(state.labels[row]), np.uint32(workspace.labels[lane])
        state.drift_bounds[row] = drift[new_label] + workspace.distance_margins[lane]
        if needs_full_pass or new_label != old_label:
            state.labels[row] = new_label
            weight = 1.0 if state.is_unweighted else points.weights[row]
            _accumulate_row(sums, block, new_label, points.values[row], means[new_label], weight)
            if not needs_full_pass:
                _accumulate_row(
                    sums, block, old_label, points.values[row], means[old_label], -weight
                )


@jit_no_alloc
def assign_block(
    points: GroupedPoints,
    centers: Float64Array,
    blocks: RowBlocks,
    block: int,
    state: LloydState,
    sums: CenterSums,
    workspace: NearestCenterWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Assign the rows of `block` to `centers`, and write the changes to `sums`.

    `centers` has shape (center_count, column_count) and belongs to the block's group.
    """
    group, start, end = (
        blocks.group_ids[block],
        blocks.row_offsets[block],
        blocks.row_offsets[block + 1],
    )
    load_float32_centers(workspace, centers)
    _clear_sums(sums, block, len(centers))
    while start < end and not is_cancelled(task_queue):
        pending_count = _find_rows_to_reassign(
            state, group, start, min(start + CHUNK_ROWS, end), workspace.pending_rows
        )
        pending_rows = workspace.pending_rows[:pending_count]
        for tile_start in range(0, pending_count, LANES):
            rows = pending_rows[tile_start : tile_start + LANES]
            _prefetch_rows(points.values, pending_rows[tile_start + LANES : tile_start + 2 * LANES])
            assign_tile(workspace, points.values, rows, centers, points.is_manhattan)
            _apply_fixed_labels(state.fixed_labels, rows, workspace)
            _update_labels(points, rows, workspace, state, group, sums, block)
        start += CHUNK_ROWS


class AssignmentLosses(NamedTuple):
    """The label and loss of each row. Arrays have shape (row_count,) unless noted."""

    labels: Int32Array  # index of the nearest center; ties go to the lowest index
    distance_margins: Float64Array  # lower bound on second nearest minus nearest distance
    losses: Float64Array  # unweighted loss to the assigned center
    block_losses: Float64Array  # shape (block_count,): weighted sum of losses


@kernel_no_alloc
def compute_assignment_losses(
    points: GroupedPoints,
    centers: GroupedCenters,
    blocks: RowBlocks,
    block_indices: Int64Array,
    assignment: AssignmentLosses,
    task_queue: TaskQueue,
) -> None:
    """Fill `losses` and `block_losses` from `assignment.labels`.

    A task is one element of `block_indices`, of shape (task_count,).
    """
    task = claim_task(task_queue)
    while task >= 0:
        block = block_indices[task]
        group_centers, total = centers.values[blocks.group_ids[block]], 0.0
        for row in range(blocks.row_offsets[block], blocks.row_offsets[block + 1]):
            loss = compute_loss(
                points.values[row], group_centers[assignment.labels[row]], points.is_manhattan
            )
            assignment.losses[row] = loss
            total += points.weights[row] * loss
        assignment.block_losses[block] = total
        task = claim_task(task_queue)
