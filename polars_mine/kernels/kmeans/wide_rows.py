"""Reads Float16, Float32 or Float64 rows as Float64 coordinates, one row at a time.

In each kernel that is parallel over rows, a task is `ROWS_PER_TASK` rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.kernels.kmeans.assignment import CenterSums
from polars_mine.kernels.kmeans.points import compute_loss
from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array

ROWS_PER_TASK = 96
_FLOAT16_REBIAS = 2.0**1008  # the exponent biases are 15 and 1023


class RowReader(NamedTuple):
    """Row `i` has the coordinates `(values[i] - origin) * factors[i]`.

    Two of the three value matrices are empty. If `origin` is longer than a row, the last coordinate
    is 1 for a row whose factor is 0, as the cosine transform marks a zero vector.
    """

    float16_bits: NDArray[np.uint16]
    float32_values: NDArray[np.float32]
    float64_values: Float64Array
    origin: Float64Array  # shape (column_count,)
    factors: Float64Array  # shape (row_count,)


@jit_no_alloc
def read_row(reader: RowReader, row: int, coordinates: Float64Array) -> None:
    float16_bits, float32_values, float64_values, origin, factors = reader
    factor = factors[row]
    coordinates[len(origin) - 1] = factor == 0
    for column in range(float16_bits.shape[1]):
        bits = np.int64(float16_bits[row, column])
        value = np.int64((bits & 0x7FFF) << 42 | (bits >> 15) << 63).view(np.float64)
        coordinates[column] = (value * _FLOAT16_REBIAS - origin[column]) * factor
    for column in range(float32_values.shape[1]):
        coordinates[column] = (float32_values[row, column] - origin[column]) * factor
    for column in range(float64_values.shape[1]):
        coordinates[column] = (float64_values[row, column] - origin[column]) * factor


@kernel_no_alloc
def compute_row_losses(
    reader: RowReader,
    centers: Float64Array,
    labels: Int32Array,
    losses: Float64Array,
    coordinates: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write the squared distance from row `i` to `centers[labels[i, j]]` to `losses[i, j]`."""
    task = claim_task(task_queue)
    while task >= 0:
        for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(labels))):
            read_row(reader, row, coordinates)
            for index in range(labels.shape[1]):
                losses[row, index] = compute_loss(coordinates, centers[labels[row, index]], False)
        task = claim_task(task_queue)


@kernel_no_alloc
def accumulate_moved_rows(
    reader: RowReader,
    rows: Int64Array,
    labels: Int32Array,
    weights: Float64Array,
    means: Float64Array,
    sums: CenterSums,
    label_offsets: Int64Array,
    coordinates: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Add `rows` to the clusters `labels` in `sums`, which has one block.

    A negative element of `weights` removes the row. A task is one range of `label_offsets`, so each
    cluster is summed in the order of `rows` on any number of threads.
    """
    task = claim_task(task_queue)
    while task >= 0:
        for index in range(len(rows)):
            label, weight = labels[index], weights[index]
            if label_offsets[task] <= label < label_offsets[task + 1]:
                read_row(reader, rows[index], coordinates)
                residual_sum, mean = sums.residual_sums[0, label], means[label]
                for column in range(len(mean)):
                    residual_sum[column] += weight * (coordinates[column] - mean[column])
                sums.weights[0, label] += weight
                sums.sizes[0, label] += 1 if weight > 0 else -1
        task = claim_task(task_queue)


@kernel_no_alloc
def move_to_second_labels(
    reader: RowReader,
    weights: Float64Array,
    rows: Int64Array,
    labels: Int32Array,
    second_labels: Int32Array,
    means: Float64Array,
    cluster_weights: Float64Array,
    coordinates: Float64Array,
) -> None:
    """Run Hartigan's method on `rows`: swap a row's two labels if that lowers the SSE.

    `means` and `cluster_weights` must match `labels`, and are updated after each move.
    """
    for row in rows:
        source, target, weight = labels[row], second_labels[row], weights[row]
        source_weight = cluster_weights[source] - weight
        target_weight = cluster_weights[target] + weight
        read_row(reader, row, coordinates)
        source_mean, target_mean = means[source], means[target]
        gain = compute_loss(coordinates, source_mean, False) * (1 + weight / source_weight)
        cost = compute_loss(coordinates, target_mean, False) * (1 - weight / target_weight)
        if source_weight > 1e-4 * weight and cost < gain * (1 - 1e-9):
            source_step, target_step = weight / source_weight, weight / target_weight
            for column in range(len(coordinates)):
                source_mean[column] -= (coordinates[column] - source_mean[column]) * source_step
                target_mean[column] += (coordinates[column] - target_mean[column]) * target_step
            cluster_weights[source], cluster_weights[target] = source_weight, target_weight
            labels[row], second_labels[row] = target, source
