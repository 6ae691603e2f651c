"""Local search beyond Lloyd's algorithm.

Breathing k-means (Fritzke, 2020) splits the clusters with the highest loss and removes the centers
with the lowest utility. Hartigan's method ("Clustering Algorithms", 1975) moves a single row if
that lowers the SSE after both means are updated, which matters most for small clusters.

In each kernel that takes `groups`, of shape (task_count,), a task is one of its elements.
"""

import numpy as np

from polars_mine.kernels.common.arrays import copy_array, fill_array
from polars_mine.kernels.common.random import draw_uniform
from polars_mine.kernels.kmeans.assignment import AssignmentLosses
from polars_mine.kernels.kmeans.points import (
    GroupedCenters,
    GroupedPoints,
    compute_loss,
    convert_loss_to_distance,
    find_argmax,
    find_nearest_row,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array

_SPLIT_PERTURBATION = 0.01  # small, so that the new boundary passes near the old center


@jit_inline
def _sample_member_row(
    points: GroupedPoints,
    assignment: AssignmentLosses,
    group: int,
    label: int,
    remaining_loss: float,
) -> int:
    """Return the row at which the cumulative loss of cluster `label` exceeds `remaining_loss`."""
    member_row = points.offsets[group]
    for row in range(points.offsets[group], points.offsets[group + 1]):
        if assignment.labels[row] == label:
            member_row = row
            remaining_loss -= points.weights[row] * assignment.losses[row]
            if remaining_loss < 0:
                break
    return int(member_row)


@kernel_no_alloc
def split_highest_loss_clusters(
    points: GroupedPoints,
    centers: GroupedCenters,
    groups: Int64Array,
    assignment: AssignmentLosses,
    split_counts: Int64Array,
    seed: int,
    task_queue: TaskQueue,
) -> None:
    """Split the `split_counts[group]` clusters with the highest positive loss.

    Each split appends a perturbed copy of the center, so `centers` needs that much extra capacity.
    `split_counts` has shape (group_count,).
    """
    task = claim_task(task_queue)
    while task >= 0:
        group = groups[task]
        group_centers, cluster_losses = (
            centers.values[group],
            centers.workspace[group, : centers.counts[group]],
        )
        fill_array(cluster_losses, 0.0)
        for row in range(points.offsets[group], points.offsets[group + 1]):
            cluster_losses[assignment.labels[row]] += points.weights[row] * assignment.losses[row]
        for split_index in range(split_counts[group]):
            split_cluster = find_argmax(cluster_losses)
            if not cluster_losses[split_cluster] > 0:
                break
            row = _sample_member_row(
                points,
                assignment,
                group,
                split_cluster,
                cluster_losses[split_cluster] * draw_uniform(seed, split_index),
            )
            new_center = group_centers[centers.counts[group]]
            for column in range(len(new_center)):
                difference = points.values[row, column] - group_centers[split_cluster, column]
                new_center[column] = (
                    group_centers[split_cluster, column] + _SPLIT_PERTURBATION * difference
                )
            centers.counts[group] += 1
            cluster_losses[split_cluster] = 0.0
        task = claim_task(task_queue)


@kernel_no_alloc
def remove_lowest_utility_centers(
    points: GroupedPoints,
    centers: GroupedCenters,
    groups: Int64Array,
    assignment: AssignmentLosses,
    target_counts: Int64Array,
    task_queue: TaskQueue,
) -> None:
    """Remove centers until each group has `target_counts[group]`, of shape (group_count,).

    A center's utility is the loss increase if its rows move to their second nearest centers. Two
    close centers both have low utility, so removing one freezes its nearest neighbor.
    """
    removed_score, frozen_score = -np.inf, -1e300
    task = claim_task(task_queue)
    while task >= 0:
        group = groups[task]
        group_centers = centers.values[group, : centers.counts[group]]
        removal_scores = centers.workspace[group, : len(group_centers)]  # negated utilities
        fill_array(removal_scores, 0.0)
        for row in range(points.offsets[group], points.offsets[group + 1]):
            second_distance = (
                convert_loss_to_distance(assignment.losses[row], points.is_manhattan)
                + assignment.distance_margins[row]
            )
            loss_increase = (
                second_distance if points.is_manhattan else second_distance * second_distance
            ) - assignment.losses[row]
            removal_scores[assignment.labels[row]] -= points.weights[row] * loss_increase
        for _ in range(len(group_centers) - target_counts[group]):
            removed_center = find_argmax(removal_scores)
            neighbor = find_nearest_row(
                group_centers, group_centers[removed_center], removed_center, points.is_manhattan
            )
            removal_scores[neighbor] = min(removal_scores[neighbor], frozen_score)
            removal_scores[removed_center] = removed_score
        retained_count = 0
        for center in range(len(group_centers)):
            if removal_scores[center] != removed_score:
                copy_array(group_centers[retained_count], group_centers[center])
                retained_count += 1
        centers.counts[group] = retained_count
        task = claim_task(task_queue)


@kernel
def match_centers(
    centers: GroupedCenters,
    reference_centers: Float64Array,
    is_manhattan: bool,
    task_queue: TaskQueue,
) -> None:
    """Reorder each group's centers by greedy closest-pair matching to `reference_centers`.

    `reference_centers` has shape (group_count, capacity, column_count). A task is one group.
    """
    _, capacity, column_count = reference_centers.shape
    original_centers, is_matched = (
        np.empty((capacity, column_count), np.float64),
        np.empty(capacity, np.int64),
    )
    matches, match_scores = np.empty(capacity, np.int64), np.empty(capacity, np.float64)
    group = claim_task(task_queue)
    while group >= 0:
        group_centers = centers.values[group, : centers.counts[group]]
        for center in range(len(group_centers)):
            copy_array(original_centers[center], group_centers[center])
            matches[center], match_scores[center], is_matched[center] = -1, 0.0, 0
        matched_count = 0
        while matched_count < len(group_centers) and not is_cancelled(task_queue):
            # A score only decreases as references are matched, so it is updated lazily.
            center = find_argmax(match_scores[: len(group_centers)])
            if matches[center] >= 0 and not is_matched[matches[center]]:
                copy_array(group_centers[matches[center]], original_centers[center])
                is_matched[matches[center]], match_scores[center] = 1, -np.inf
                matched_count += 1
                continue
            matches[center] = -1
            for reference_index in range(len(group_centers)):
                loss = min(
                    compute_loss(
                        original_centers[center],
                        reference_centers[group, reference_index],
                        is_manhattan,
                    ),
                    1e300,
                )
                if not is_matched[reference_index] and (
                    matches[center] < 0 or -loss > match_scores[center]
                ):
                    matches[center], match_scores[center] = reference_index, -loss
        group = claim_task(task_queue)


@jit_no_alloc
def _move_row(
    row: Float64Array,
    weight: float,
    source_cluster: int,
    means: Float64Array,
    weights: Float64Array,
) -> bool:
    target_cluster = np.int64(source_cluster)
    min_cost = (
        compute_loss(row, means[source_cluster], False)
        * weights[source_cluster]
        / (weights[source_cluster] - weight)
    )
    min_cost *= 1 - 1e-9  # prevents cycling between tied clusters
    for cluster in range(len(means)):
        cost = (
            compute_loss(row, means[cluster], False)
            * weights[cluster]
            / (weights[cluster] + weight)
        )
        if cluster != source_cluster and cost < min_cost:
            target_cluster, min_cost = np.int64(cluster), cost
    if target_cluster == source_cluster:
        return False
    weights[source_cluster] -= weight
    weights[target_cluster] += weight
    for column in range(len(row)):
        means[source_cluster, column] -= (
            (row[column] - means[source_cluster, column]) * weight / weights[source_cluster]
        )
        means[target_cluster, column] += (
            (row[column] - means[target_cluster, column]) * weight / weights[target_cluster]
        )
    return True


@kernel_no_alloc
def apply_hartigan_moves(
    points: GroupedPoints,
    centers: GroupedCenters,
    groups: Int64Array,
    assignment: AssignmentLosses,
    has_moved: BoolArray,
    task_queue: TaskQueue,
) -> None:
    """Run one pass of Hartigan's method. Each center must be the mean of its cluster.

    Set `has_moved[task]`, of shape (task_count,), if any row of `groups[task]` changed cluster.
    """
    task = claim_task(task_queue)
    while task >= 0:
        group = groups[task]
        means, weights = centers.values[group, : centers.counts[group]], centers.workspace[group]
        fill_array(weights, 0.0)
        for row in range(points.offsets[group], points.offsets[group + 1]):
            weights[assignment.labels[row]] += points.weights[row]
        min_weight = np.inf
        for center in range(len(means)):
            min_weight = min(min_weight, weights[center])
        for row in range(points.offsets[group], points.offsets[group + 1]):
            source_cluster, weight, loss = (
                assignment.labels[row],
                points.weights[row],
                assignment.losses[row],
            )
            remaining_weight = weights[source_cluster] - weight
            cost_lower_bound = (
                (np.sqrt(loss) + assignment.distance_margins[row]) ** 2
                * min_weight
                / (min_weight + weight)
            )
            if (
                remaining_weight > 1e-9 * weight
                and cost_lower_bound * remaining_weight < loss * weights[source_cluster]
                and not is_cancelled(task_queue)
            ):
                has_moved[task] |= _move_row(
                    points.values[row], weight, source_cluster, means, weights
                )
        task = claim_task(task_queue)
