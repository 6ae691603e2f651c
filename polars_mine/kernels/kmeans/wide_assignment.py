"""Exact nearest-center search for wide rows.

The centers are divided into ranges, and each row keeps a lower bound on its distance to each range
(Ding et al., "Yinyang k-means", 2015). A range whose bound fails is screened in int16, and only the
centers that pass the screen are compared in Float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.kernels.kmeans.points import compute_loss, compute_loss_difference
from polars_mine.kernels.kmeans.screening import (
    BATCH_ROWS,
    TILE_CENTERS,
    QuantizedVectors,
    screen_batch,
)
from polars_mine.kernels.kmeans.wide_rows import ROWS_PER_TASK, RowReader, read_row
from polars_mine.kernels.runtime.decorators import jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import prefetch_element
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array

_ROUND_DOWN, _ROUND_UP = 1 - 2.0**-22, 1 + 1e-10
_MIN_FLOAT32, _MAX_FLOAT32 = 1e-37, 1e37
_LEVELS_PER_CACHE_LINE = 32


class DistanceBounds(NamedTuple):
    """The assignment of each row. Arrays have shape (row_count,) unless noted."""

    labels: Int32Array  # -1 before the first pass
    second_labels: Int32Array  # approximately the second nearest of the screened centers
    upper: Float64Array  # on the distance to the row's own center
    lower: NDArray[np.float32]  # shape (row_count, range_count): to the other centers of a range
    range_size: int  # a multiple of `TILE_CENTERS`


class ScreenedCenters(NamedTuple):
    values: Float64Array  # shape (center_count, column_count)
    quantized: QuantizedVectors
    max_error: float
    shifts: Float64Array  # shape (center_count,): distance moved since the previous pass
    range_shifts: Float64Array  # shape (range_count,): the maximum of `shifts`


class ScreeningWorkspace(NamedTuple):
    """One thread's buffers for the `ROWS_PER_TASK` rows of a task."""

    coordinates: Float64Array  # shape (column_count,)
    assigned_losses: Float64Array  # shape (ROWS_PER_TASK,)
    pending_rows: Int64Array  # shape (range_count, ROWS_PER_TASK + BATCH_ROWS)
    pending_counts: Int64Array  # shape (range_count,)
    losses: Float64Array  # shape (ROWS_PER_TASK, padded center count): screened lower bounds
    range_losses: Float64Array  # shape (ROWS_PER_TASK, range_count): minima; inf if not screened
    minima: Float64Array  # shape (BATCH_ROWS,)


@jit_inline
def _to_lower_bound(loss: float) -> float:
    return min(math.sqrt(max(loss, 0.0)), _MAX_FLOAT32) * _ROUND_DOWN - _MIN_FLOAT32


@jit_inline
def _prefetch_levels(rows: QuantizedVectors, row: int) -> None:
    width = 2 * rows.levels.shape[1]
    for offset in range(row * width, (row + 1) * width, _LEVELS_PER_CACHE_LINE):
        prefetch_element(rows.levels, offset)


@jit_inline
def _queue_row(
    reader: RowReader,
    rows: QuantizedVectors,
    centers: ScreenedCenters,
    bounds: DistanceBounds,
    workspace: ScreeningWorkspace,
    row: int,
    index: int,
) -> None:
    """Update the bounds of `row`, and queue it as `index` for each range whose bound fails."""
    label, lower, shifts = bounds.labels[row], bounds.lower[row], centers.range_shifts
    upper = (bounds.upper[row] + centers.shifts[label]) * _ROUND_UP if label >= 0 else np.inf
    failure_count, loss = 0, np.inf
    for center_range in range(len(lower)):
        lower[center_range] = (lower[center_range] - shifts[center_range]) * _ROUND_DOWN
        failure_count += lower[center_range] <= upper
    if failure_count > 0 and label >= 0:
        _prefetch_levels(rows, row)
        read_row(reader, row, workspace.coordinates)
        loss = compute_loss(workspace.coordinates, centers.values[label], False)
        upper = math.sqrt(loss) * _ROUND_UP
    bounds.upper[row], workspace.assigned_losses[index] = upper, loss if failure_count > 0 else -1.0
    for center_range in range(len(lower) if failure_count > 0 else 0):
        count = workspace.pending_counts[center_range]
        workspace.pending_rows[center_range, np.uint64(count)] = index
        workspace.pending_counts[center_range] = count + (lower[center_range] <= upper)
        workspace.range_losses[index, center_range] = np.inf


@jit_inline
def _screen_range(
    rows: QuantizedVectors,
    centers: ScreenedCenters,
    workspace: ScreeningWorkspace,
    first_row: int,
    center_range: int,
    tiles_per_range: int,
) -> None:
    _, _, pending_rows, pending_counts, losses, range_losses, minima = workspace
    indices, count = pending_rows[center_range], pending_counts[center_range]
    for padding in range(count, count + BATCH_ROWS):
        indices[padding] = indices[0]
    first_tile, quantized = center_range * tiles_per_range, centers.quantized
    for tile in range(first_tile, min(first_tile + tiles_per_range, len(quantized.levels))):
        for start in range(0, count, BATCH_ROWS):
            batch = indices[start:]
            screen_batch(rows, quantized, batch, first_row, tile, centers.max_error, losses, minima)
            for slot in range(BATCH_ROWS):
                index = np.uint64(batch[slot])
                range_losses[index, center_range] = min(
                    range_losses[index, center_range], minima[slot]
                )
    pending_counts[center_range] = 0


@jit_inline
def _find_minimum(values: Float64Array, start: Any, end: int) -> Any:
    best_index, minimum = start, np.inf
    for index in range(start, min(end, len(values))):
        if values[np.uint64(index)] < minimum:
            best_index, minimum = index, values[np.uint64(index)]
    return best_index


@jit_inline
def _resolve_row(
    reader: RowReader,
    centers: Float64Array,
    bounds: DistanceBounds,
    workspace: ScreeningWorkspace,
    row: int,
    index: int,
) -> None:
    """Compare the screened centers in order of their bounds, until none can be the nearest."""
    losses, range_losses = workspace.losses[index], workspace.range_losses[index]
    lower, size, point = bounds.lower[row], bounds.range_size, workspace.coordinates
    label, min_loss = np.int64(bounds.labels[row]), workspace.assigned_losses[index]
    second_label, second_loss, is_loaded = label, np.inf, False
    for center_range in range(len(lower)):
        if range_losses[center_range] < np.inf:
            lower[center_range] = _MAX_FLOAT32
    while True:
        center_range = _find_minimum(range_losses, np.int64(0), len(lower))
        if range_losses[center_range] == np.inf:
            break
        start = center_range * size
        center = _find_minimum(losses, start, start + size)
        if center != label and losses[center] > min_loss * _ROUND_UP:
            second_label = center if losses[center] < second_loss else second_label
            break
        losses[center] = np.inf
        range_losses[center_range] = losses[_find_minimum(losses, start, start + size)]
        if center == label:
            continue
        if not is_loaded:
            read_row(reader, row, point)
            is_loaded = True
        loss = compute_loss(point, centers[center], False)
        difference = loss - min_loss
        if abs(difference) <= 1e-10 * loss:  # the losses of an extreme row may round to one value
            difference = compute_loss_difference(point, centers[center], centers[label], False)
        if difference < 0 or (difference == 0 and center < label):
            label, min_loss, center, loss = center, loss, label, min_loss
        if center >= 0:
            lower[center // size] = min(lower[center // size], _to_lower_bound(loss))
            if loss < second_loss:
                second_label, second_loss = center, loss
    for center_range in range(len(lower)):
        lower[center_range] = min(lower[center_range], _to_lower_bound(range_losses[center_range]))
    bounds.labels[row], bounds.upper[row] = label, math.sqrt(min_loss) * _ROUND_UP
    bounds.second_labels[row] = second_label if second_label >= 0 else label


@kernel_no_alloc
def assign_wide_rows(
    reader: RowReader,
    rows: QuantizedVectors,
    centers: ScreenedCenters,
    bounds: DistanceBounds,
    workspace: ScreeningWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Assign each row to its nearest center; ties go to the lowest index."""
    task, tiles_per_range = claim_task(task_queue), bounds.range_size // TILE_CENTERS
    while task >= 0:
        first_row = task * ROWS_PER_TASK
        row_count = min(ROWS_PER_TASK, len(bounds.labels) - first_row)
        for index in range(row_count):
            _queue_row(reader, rows, centers, bounds, workspace, first_row + index, index)
        for center_range in range(bounds.lower.shape[1]):
            _screen_range(rows, centers, workspace, first_row, center_range, tiles_per_range)
        for index in range(row_count):
            if workspace.assigned_losses[index] >= 0:
                _resolve_row(reader, centers.values, bounds, workspace, first_row + index, index)
        task = claim_task(task_queue)
