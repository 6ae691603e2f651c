"""k-means on sparse rows. Centers are dense, in a matrix of shape (term_count, capacity).

Each group has its own terms, so that one matrix serves all groups.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

ROWS_PER_TASK = 1024


class BagRows(NamedTuple):
    """Weighted rows in CSR layout, sorted by group."""

    offsets: Int64Array  # shape (row_count + 1,)
    terms: Int64Array
    values: Float64Array
    squared_norms: Float64Array  # this and the following fields have shape (row_count,)
    weights: Float64Array
    group_ids: Int64Array


@jit_no_alloc
def _compute_dots(rows: BagRows, row: int, centers: Float64Array, dots: Float64Array) -> None:
    for center in range(len(dots)):
        dots[center] = 0.0
    for entry in range(rows.offsets[row], rows.offsets[row + 1]):
        term_values, value = centers[rows.terms[entry]], rows.values[entry]
        for center in range(len(dots)):
            dots[center] += value * term_values[center]


@kernel_no_alloc
def assign_bags(
    rows: BagRows,
    centers: Float64Array,
    center_norms: Float64Array,
    labels: Int64Array,
    losses: Float64Array,
    dots: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write each row's nearest center and squared distance. A task is `ROWS_PER_TASK` rows.

    `center_norms`, of shape (group_count, capacity), is squared, and infinite for an unused center.
    """
    task = claim_task(task_queue)
    while task >= 0:
        for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(labels))):
            _compute_dots(rows, row, centers, dots)
            norms, label, min_loss = center_norms[rows.group_ids[row]], -1, np.inf
            for center in range(len(dots)):
                if norms[center] - 2 * dots[center] < min_loss:
                    label, min_loss = center, norms[center] - 2 * dots[center]
            labels[row], losses[row] = label, min_loss + rows.squared_norms[row]
        task = claim_task(task_queue)


@kernel_no_alloc
def move_bags(
    rows: BagRows,
    group_offsets: Int64Array,
    sums: Float64Array,
    sum_norms: Float64Array,
    cluster_weights: Float64Array,
    is_spherical: bool,
    pass_count: int,
    labels: Int64Array,
    dots: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Run at most `pass_count` passes of Hartigan's method. A task is one group.

    A row moves, or enters from label -1, to the cluster that maximizes the sum over clusters of
    `|sum|` if `is_spherical` (Dhillon et al., 2002), and otherwise of `|sum|**2 / weight`. Unlike
    Lloyd's algorithm, this ignores the row's share of its own center, which dominates short texts.
    `sum_norms` (squared) and `cluster_weights` have shape (group_count, capacity).
    """
    group = claim_task(task_queue)
    while group >= 0:
        norms, weights = sum_norms[group], cluster_weights[group]
        for _ in range(pass_count):
            has_moved = False
            for row in range(group_offsets[group], group_offsets[group + 1]):
                source, weight = labels[row], rows.weights[row]
                norm = weight * weight * rows.squared_norms[row]
                if is_cancelled(task_queue) or (
                    source >= 0 and weights[source] <= weight * (1 + 1e-9)
                ):
                    continue
                _compute_dots(rows, row, sums, dots)
                if source >= 0:
                    norms[source] = max(norms[source] - 2 * weight * dots[source] + norm, 0.0)
                    dots[source] -= norm / weight
                    weights[source] -= weight
                target, max_gain = source, -np.inf
                for center in range(len(dots)):
                    increase, size = 2 * weight * dots[center] + norm, weights[center]
                    if is_spherical:
                        gain = math.sqrt(abs(norms[center] + increase)) - math.sqrt(norms[center])
                    else:
                        gain = (increase - norms[center] * weight / size) / (size + weight)
                    gain += 1e-9 * norm / weight * (center == source)  # prevents cycling on ties
                    if gain > max_gain and size > 0:
                        target, max_gain = center, gain
                norms[target] = max(norms[target] + 2 * weight * dots[target] + norm, 0.0)
                weights[target] += weight
                if target != source:
                    labels[row], has_moved = target, True
                    for entry in range(rows.offsets[row], rows.offsets[row + 1]):
                        sums[rows.terms[entry], target] += weight * rows.values[entry]
                        if source >= 0:
                            sums[rows.terms[entry], source] -= weight * rows.values[entry]
            if not has_moved:
                break
        group = claim_task(task_queue)
