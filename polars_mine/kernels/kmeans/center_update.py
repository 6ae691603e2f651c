"""The update step of Lloyd's algorithm: compute the centers and test for convergence."""

import numpy as np

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.kmeans.assignment import CenterSums, LloydState
from polars_mine.kernels.kmeans.points import (
    GroupedCenters,
    GroupedPoints,
    compute_loss,
    convert_loss_to_distance,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

# Incremental sums are recomputed after a change this many times larger than the result, as when an
# outlier enters and leaves a cluster. Its rounding error would otherwise persist.
_CANCELLATION_RATIO = 1e4


@jit_inline
def _merge_cluster_sums(
    sums: CenterSums, first_block: int, end_block: int, state: LloydState, group: int, label: int
) -> bool:
    """Add the block sums to one cluster. Return whether its weight has mostly cancelled."""
    previous_weight = 0.0 if state.needs_full_pass[group] else state.weights[group, label]
    weight, size = previous_weight, 0 if state.needs_full_pass[group] else state.sizes[group, label]
    residual_sum, mean = sums.residual_sums[first_block, label], state.means[group, label]
    for block in range(first_block, end_block):
        weight += sums.weights[block, label]
        size += sums.sizes[block, label]
    for block in range(first_block + 1, end_block):
        for column in range(len(residual_sum)):
            residual_sum[column] += sums.residual_sums[block, label, column]
    if size > 0 and weight > 0:
        for column in range(len(residual_sum)):
            mean[column] += residual_sum[column] / weight
    state.weights[group, label], state.sizes[group, label] = weight, size
    return bool(weight * _CANCELLATION_RATIO < previous_weight)


@jit_inline
def merge_sums(
    sums: CenterSums,
    first_block: int,
    end_block: int,
    state: LloydState,
    group: int,
    center_count: int,
) -> bool:
    """Update the means of `group` from its blocks. Return whether any cluster is empty."""
    has_cancellation, has_empty_cluster = False, False
    for label in range(center_count):
        has_cancellation |= _merge_cluster_sums(sums, first_block, end_block, state, group, label)
        has_empty_cluster |= state.sizes[group, label] == 0
    state.needs_full_pass[group] = has_cancellation
    return has_empty_cluster


@jit_no_alloc
def refill_empty_clusters(
    points: GroupedPoints,
    centers: Float64Array,
    state: LloydState,
    group: int,
    task_queue: TaskQueue,
) -> None:
    """Move to each empty cluster the unconstrained row with the highest positive loss."""
    start, end = points.offsets[group], points.offsets[group + 1]
    values, labels = points.values[start:end], state.labels[start:end]
    means, weights, sizes = state.means[group], state.weights[group], state.sizes[group]
    losses = state.drift_bounds[start:end]  # reusable: the next pass recomputes every bound
    state.needs_full_pass[group] = True
    for row in range(len(values)):
        losses[row] = compute_loss(values[row], centers[labels[row]], points.is_manhattan)
        if len(state.fixed_labels) and state.fixed_labels[start + row] >= 0:
            losses[row] = 0.0
    for empty_cluster in range(len(centers)):
        if sizes[empty_cluster] > 0:
            continue
        farthest_row, max_loss = -1, 0.0
        for row in range(len(values)):
            if losses[row] > max_loss and sizes[labels[row]] > 1:
                farthest_row, max_loss = row, losses[row]
        if farthest_row < 0 or is_cancelled(task_queue):
            return
        source_cluster, weight = labels[farthest_row], points.weights[start + farthest_row]
        weights[source_cluster] -= weight
        sizes[source_cluster] -= 1
        weight_ratio = weight / weights[source_cluster] if weights[source_cluster] > 0 else 0.0
        for column in range(values.shape[1]):
            means[source_cluster, column] += weight_ratio * (
                means[source_cluster, column] - values[farthest_row, column]
            )
            means[empty_cluster, column] = values[farthest_row, column]
        labels[farthest_row], weights[empty_cluster], sizes[empty_cluster] = (
            empty_cluster,
            weight,
            1,
        )


@jit_no_alloc
def normalize_centers(means: Float64Array, unit_centers: Float64Array) -> None:
    """Write each nonzero row of `means`, scaled to unit length, to `unit_centers`."""
    for center in range(len(means)):
        squared_norm = 0.0
        for column in range(means.shape[1]):
            squared_norm += means[center, column] * means[center, column]
        for column in range(means.shape[1] if squared_norm > 0 else 0):
            unit_centers[center, column] = means[center, column] / np.sqrt(squared_norm)


@jit_no_alloc
def _compute_separation(
    centers: Float64Array, sizes: Int64Array, center: int, is_manhattan: bool
) -> float:
    """Return the distance from `center` to the nearest other nonempty center."""
    min_loss = np.inf
    for other_center in range(len(centers)):
        if other_center != center and sizes[other_center] > 0:
            min_loss = min(
                min_loss, compute_loss(centers[center], centers[other_center], is_manhattan)
            )
    return convert_loss_to_distance(min_loss, is_manhattan)


@jit_inline
def _add_drift(drift: Float64Array, shifts: Float64Array) -> int:
    """Add each center's shift plus the largest other shift to `drift`. Return argmax(shifts)."""
    max_shift_center, max_shift, second_shift = 0, 0.0, 0.0
    for center in range(len(shifts)):
        second_shift = max(second_shift, min(max_shift, shifts[center]))
        if shifts[center] > max_shift:
            max_shift_center, max_shift = center, shifts[center]
    for center in range(len(shifts)):
        max_other_shift = second_shift if center == max_shift_center else max_shift
        # Round up, so that rounding error never causes a row to be skipped.
        drift[center] = (drift[center] + shifts[center] + max_other_shift) * (1 + 1e-12)
    return max_shift_center


@jit_no_alloc
def move_centers(
    centers: GroupedCenters, state: LloydState, group: int, is_manhattan: bool, tol: float
) -> None:
    """Move the centers of `group` to `state.targets`, and test for convergence.

    If no center moved more than `tol` times its distance to the nearest other center, set the
    group's `remaining_iterations` to 0.
    """
    group_centers, sizes = centers.values[group, : centers.counts[group]], state.sizes[group]
    shifts, targets = centers.workspace[group, : len(group_centers)], state.targets[group]
    for center in range(len(group_centers)):
        loss = compute_loss(group_centers[center], targets[center], is_manhattan)
        shifts[center] = convert_loss_to_distance(loss, is_manhattan)
        copy_array(group_centers[center], targets[center])
    max_shift_center = _add_drift(state.drift[group], shifts)
    if shifts[max_shift_center] > _CANCELLATION_RATIO * _compute_separation(
        group_centers, sizes, max_shift_center, is_manhattan
    ):
        state.needs_full_pass[group] = True
    for center in range(len(group_centers)):
        if shifts[center] > 0 and (
            state.needs_full_pass[group]
            or not shifts[center]
            <= tol * _compute_separation(group_centers, sizes, center, is_manhattan)
        ):
            return
    state.remaining_iterations[group] = 0
