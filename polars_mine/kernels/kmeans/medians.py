"""Weighted medians by quickselect. They are the centers under the Manhattan distance."""

import numpy as np

from polars_mine.kernels.common.random import draw_uniform
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array


@jit_inline
def _partition_below(
    values: Float64Array, weights: Float64Array, limit: float
) -> tuple[int, float]:
    """Move the values below `limit` to the front. Return their count and total weight."""
    count, total = 0, 0.0
    for index in range(len(values)):
        # An unconditional swap is faster than an unpredictable branch.
        value, weight, swap_index = values[index], weights[index], np.uint64(count)
        values[index], weights[index] = values[swap_index], weights[swap_index]
        values[swap_index], weights[swap_index] = value, weight
        count += value < limit
        total += weight * (value < limit)
    return count, total


@jit_no_alloc
def compute_weighted_median(values: Float64Array, weights: Float64Array) -> float:
    """Return the weighted median, reordering `values` and `weights` in place.

    If the weight splits evenly between two values, return their midpoint.
    """
    remaining_weight = 0.0
    for weight in weights:
        remaining_weight += weight / 2
    next_value = np.inf  # the smallest value discarded as above the median
    while True:
        pivot = values[int(draw_uniform(0, len(values)) * len(values))]
        count, weight_below = _partition_below(values, weights, pivot)
        if count > 0 and weight_below >= remaining_weight:
            values, weights, next_value = values[:count], weights[:count], pivot
            continue
        values, weights = values[count:], weights[count:]
        count, pivot_weight = _partition_below(values, weights, np.nextafter(pivot, np.inf))
        values, weights = values[count:], weights[count:]
        remaining_weight -= weight_below + pivot_weight
        if remaining_weight == 0:
            for value in values:
                next_value = min(next_value, value)
            return float(pivot + (next_value - pivot) / 2 if next_value < np.inf else pivot)
        if remaining_weight < 0 or len(values) == 0:
            return float(pivot)


@jit_inline
def _sort_by_label(
    labels: Int32Array, sizes: Int64Array, end_offsets: Int64Array, member_rows: Int64Array
) -> None:
    offset = 0
    for label in range(len(sizes)):
        end_offsets[label] = offset
        offset += sizes[label]
    for row in range(len(labels)):
        member_rows[end_offsets[labels[row]]] = row
        end_offsets[labels[row]] += 1


@kernel
def compute_cluster_medians(
    points: GroupedPoints,
    labels: Int32Array,
    sizes: Int64Array,
    groups: Int64Array,
    medians: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write the medians of the nonempty clusters. A task is one column of one of `groups`.

    `labels` has shape (row_count,), `sizes` (group_count, capacity) and `medians` (group_count,
    capacity, column_count).
    """
    column_count = points.values.shape[1]
    end_offsets, member_rows = np.empty(sizes.shape[1], np.int64), np.empty(len(labels), np.int64)
    values, weights = np.empty(len(labels), np.float64), np.empty(len(labels), np.float64)
    sorted_group, task = -1, claim_task(task_queue)
    while task >= 0:
        group, column = groups[task // column_count], task % column_count
        start, end = points.offsets[group], points.offsets[group + 1]
        if group != sorted_group:
            _sort_by_label(labels[start:end], sizes[group], end_offsets, member_rows)
            sorted_group = group
        for label in range(len(end_offsets)):
            size = sizes[group, label]
            if size > 0 and not is_cancelled(task_queue):
                for index in range(size):
                    row = start + member_rows[end_offsets[label] - size + index]
                    values[index], weights[index] = points.values[row, column], points.weights[row]
                medians[group, label, column] = compute_weighted_median(
                    values[:size], weights[:size]
                )
        task = claim_task(task_queue)
