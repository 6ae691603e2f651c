"""Selection of initial centers, and coreset construction.

References: Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", 2007; Bachem,
Lucic and Krause, "Scalable k-means clustering via lightweight coresets", 2018.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import bisect_right, copy_array, fill_array
from polars_mine.kernels.common.random import draw_uniform
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints, find_argmax
from polars_mine.kernels.neighbors.simd_distances import (
    sum_absolute_differences,
    sum_squared_differences,
)
from polars_mine.kernels.runtime.decorators import jit_fastmath, jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array

KMEANS_PLUS_PLUS, RANDOM_ROWS, FARTHEST_FIRST = range(3)
_MAX_TRIALS = 32


class SeedingWorkspace(NamedTuple):
    """One thread's buffers."""

    losses: Float64Array  # shape (row_count,): loss to the nearest selected center
    cumulative_weights: Float64Array  # shape (row_count,): cumulative sampling weights
    tile_losses: Float64Array


@jit_inline
def _accumulate_probabilities(
    weights: Float64Array,
    losses: Float64Array,
    weight_by_loss: bool,
    cumulative_weights: Float64Array,
) -> float:
    """Write the cumulative sampling weights of the rows, and return their total."""
    total = 0.0
    for row in range(len(weights)):
        total += weights[row] * (losses[row] if weight_by_loss else 1.0 * (losses[row] > 0))
        cumulative_weights[row] = total
    return total


@jit_fastmath
def _compute_candidate_loss(
    points: GroupedPoints,
    columns: Float64Array,
    group: int,
    row: int,
    workspace: SeedingWorkspace,
    store_losses: np.bool_,
) -> float:
    """Return the group's loss with `row` added as a center. `store_losses` commits it."""
    end, total = points.offsets[group + 1], 0.0
    for start in range(points.offsets[group], end, LANES):
        if points.is_manhattan:
            sum_absolute_differences(
                points.values[row], points.values[row], columns, start, workspace.tile_losses
            )
        else:
            sum_squared_differences(
                points.values[row], points.values[row], columns, start, workspace.tile_losses
            )
        losses = workspace.losses[start : min(start + LANES, end)]
        weights = points.weights[start : start + len(losses)]
        for lane in range(len(losses)):
            loss = (
                workspace.tile_losses[lane]
                if workspace.tile_losses[lane] < losses[lane]
                else losses[lane]
            )
            total += weights[lane] * loss
            if store_losses:
                losses[lane] = loss
    return total


def select_center_rows(
    points: GroupedPoints,
    columns: Float64Array,
    centers: GroupedCenters,
    strategy: int,
    seed: int,
    task_queue: TaskQueue,
) -> None:
    workspace = SeedingWorkspace(
        np.empty(len(points.values)), np.empty(len(points.values)), np.empty(LANES)
    )
    _select_center_rows(points, columns, centers, strategy, seed, workspace, task_queue)


@kernel_no_alloc
def _select_center_rows(
    points: GroupedPoints,
    columns: Float64Array,
    centers: GroupedCenters,
    strategy: int,
    seed: int,
    workspace: SeedingWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Fill `centers` with rows. Rows repeat only if a group has too few distinct ones.

    `KMEANS_PLUS_PLUS` is greedy k-means++: each center is the best of 2 + ln k candidates.
    `columns` is `points.values` transposed, with `LANES` padding elements per column. A task is one
    group.
    """
    group = claim_task(task_queue)
    while group >= 0:
        start, end = points.offsets[group], points.offsets[group + 1]
        weights, losses = points.weights[start:end], workspace.losses[start:end]
        center_count = centers.counts[group]
        fill_array(losses, np.inf)
        for center in range(center_count):
            if is_cancelled(task_queue):
                return
            center_strategy = strategy if center > 0 else RANDOM_ROWS
            total = _accumulate_probabilities(
                weights, losses, center_strategy == KMEANS_PLUS_PLUS, workspace.cumulative_weights
            )
            trial_count = (
                2 + int(np.log(center_count)) if center_strategy == KMEANS_PLUS_PLUS else 1
            )
            best_row, min_loss = (
                start + find_argmax(losses) if center_strategy == FARTHEST_FIRST else start,
                np.inf,
            )
            for trial in range(trial_count if center_strategy != FARTHEST_FIRST else 0):
                random_weight = total * draw_uniform(seed, center * _MAX_TRIALS + trial)
                row = start + bisect_right(
                    workspace.cumulative_weights[: len(losses) - 1], random_weight
                )
                loss = (
                    _compute_candidate_loss(points, columns, group, row, workspace, np.bool_(False))
                    if trial_count > 1
                    else 0.0
                )
                if loss < min_loss:
                    best_row, min_loss = row, loss
            copy_array(centers.values[group, center], points.values[best_row])
            _compute_candidate_loss(points, columns, group, best_row, workspace, np.bool_(True))
        group = claim_task(task_queue)


@kernel_no_alloc
def compute_coreset_weights(
    points: GroupedPoints,
    labels: Int32Array,
    losses: Float64Array,
    pilot_centers: GroupedCenters,
    sample_sizes: Int64Array,
    seed: int,
    coreset_weights: Float64Array,
) -> None:
    """Sample about `sample_sizes[group]` rows of each group by sensitivity.

    `labels`, `losses` and `coreset_weights` have shape (row_count,). A sampled row gets its weight
    divided by its inclusion probability, and other rows get 0. Half of the probability is
    proportional to loss and half is divided equally among the clusters of `pilot_centers`, so that
    outliers and small clusters are represented.
    """
    weights = points.weights
    for group in range(len(sample_sizes)):
        start, end = points.offsets[group], points.offsets[group + 1]
        if sample_sizes[group] >= end - start:
            copy_array(coreset_weights[start:end], weights[start:end])
            continue
        cluster_weights = pilot_centers.workspace[group]
        fill_array(cluster_weights, 0.0)
        total = 0.0
        for row in range(start, end):
            cluster_weights[labels[row]] += weights[row]
            total += weights[row] * losses[row]
        for row in range(start, end):
            sensitivity = 1 / (pilot_centers.counts[group] * cluster_weights[labels[row]])
            sensitivity = (sensitivity + losses[row] / total) / 2 if total > 0 else sensitivity
            probability = min(sample_sizes[group] * weights[row] * sensitivity, 1.0)
            coreset_weights[row] = (
                weights[row] / probability if draw_uniform(seed, row - start) < probability else 0.0
            )
