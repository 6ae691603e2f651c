"""Covariance and correlation of column pairs over their pairwise complete rows."""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.runtime.decorators import jit_fastmath, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array


class CorrelationMatrices(NamedTuple):
    """Arrays of shape (group_count, width, width). A count of -1 marks a pending pair."""

    counts: Int64Array
    covariance: Float64Array
    correlation: Float64Array


@kernel
def compute_pairwise_correlations(
    columns: Float64Array,
    offsets: Int64Array,
    max_group_size: int,
    matrices: CorrelationMatrices,
    task_queue: TaskQueue,
) -> None:
    """Compute the pending pairs of `matrices`. A task is one group and one column.

    `columns` has shape (width, row_count), in C order and sorted by group. A positive
    `max_group_size` indicates that it holds ranks, which are recomputed for each pair.
    """
    workspace = np.empty((3, max_group_size))
    task = claim_task(task_queue)
    while task >= 0:
        group, left = divmod(task, len(columns))
        start, stop = offsets[group], offsets[group + 1]
        for right in range(left + 1):
            if matrices.counts[group, left, right] < 0 and not is_cancelled(task_queue):
                x, y = columns[left][start:stop], columns[right][start:stop]
                if max_group_size:
                    _rank_complete_rows(x, y, workspace[2], workspace[0])
                    _rank_complete_rows(y, x, workspace[2], workspace[1])
                    x, y = workspace[0][: len(x)], workspace[1][: len(y)]
                count, covariance, correlation = _compute_pair_statistics(x, y)
                for row, column in ((left, right), (right, left)):
                    matrices.counts[group, row, column] = count
                    matrices.covariance[group, row, column] = covariance
                    matrices.correlation[group, row, column] = correlation
        task = claim_task(task_queue)


@jit_no_alloc
def _rank_complete_rows(
    ranks: Float64Array, other: Float64Array, histogram: Float64Array, result: Float64Array
) -> None:
    """Rank again over the rows present in `other`. Only tied ranks have the same integer part."""
    row_count = len(ranks)
    fill_array(histogram[:row_count], 0.0)
    for row in range(row_count):
        if not math.isnan(ranks[row] + other[row]):
            histogram[np.uint64(ranks[row] - 1)] += 1
    cumulative_count = 0.0
    for index in range(row_count):
        histogram[index], cumulative_count = (
            cumulative_count + (histogram[index] + 1) / 2,
            cumulative_count + histogram[index],
        )
    for row in range(row_count):
        result[row] = math.nan if math.isnan(ranks[row]) else histogram[np.uint64(ranks[row] - 1)]


@jit_no_alloc
def _compute_pair_statistics(x: Float64Array, y: Float64Array) -> tuple[int, float, float]:
    """Return the count, the covariance and the correlation."""
    for first_complete in range(len(x)):
        if not math.isnan(x[first_complete] + y[first_complete]):
            break
    count, x_total, y_total, x_magnitude, y_magnitude = _sum_differences(
        x, y, x[first_complete], y[first_complete]
    )
    if count < 2:
        return count, math.nan, math.nan
    if x_magnitude == 0 or y_magnitude == 0:
        return count, 0.0, math.nan
    means = x[first_complete] + x_total / count, y[first_complete] + y_total / count
    x_residual, y_residual, xx, yy, xy = _sum_deviation_products(
        x, y, means, (1 / x_magnitude, 1 / y_magnitude)
    )
    # Correct for the rounding error of the means.
    xx, yy = xx - x_residual * x_residual / count, yy - y_residual * y_residual / count
    xy -= x_residual * y_residual / count
    return count, xy / (count - 1) * x_magnitude * y_magnitude, xy / math.sqrt(xx * yy)


@jit_fastmath
def _sum_differences(
    x: Float64Array, y: Float64Array, x0: float, y0: float
) -> tuple[int, float, float, float, float]:
    """Count the complete rows, and sum their signed and absolute differences from (`x0`, `y0`)."""
    count, x_total, y_total, x_magnitude, y_magnitude = 0, 0.0, 0.0, 0.0, 0.0
    for row in range(len(x)):
        is_complete = (x[row] == x[row]) & (y[row] == y[row])
        dx, dy = (x[row] if is_complete else x0) - x0, (y[row] if is_complete else y0) - y0
        count += int(is_complete)
        x_total, y_total = x_total + dx, y_total + dy
        x_magnitude, y_magnitude = x_magnitude + abs(dx), y_magnitude + abs(dy)
    return count, x_total, y_total, x_magnitude, y_magnitude


@jit_fastmath
def _sum_deviation_products(
    x: Float64Array, y: Float64Array, means: tuple[float, float], scale: tuple[float, float]
) -> tuple[float, float, float, float, float]:
    """Sum the deviations from `means` and their products, times `scale` to avoid overflow."""
    x_total, y_total, xx, yy, xy = 0.0, 0.0, 0.0, 0.0, 0.0
    for row in range(len(x)):
        is_complete = (x[row] == x[row]) & (y[row] == y[row])
        dx, dy = (x[row] - means[0]) * scale[0], (y[row] - means[1]) * scale[1]
        dx, dy = dx if is_complete else 0.0, dy if is_complete else 0.0
        x_total, y_total = x_total + dx, y_total + dy
        xx, yy, xy = xx + dx * dx, yy + dy * dy, xy + dx * dy
    return x_total, y_total, xx, yy, xy
