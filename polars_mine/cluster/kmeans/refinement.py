"""Breathing k-means (Fritzke, 2020): each cycle adds centers and then removes as many."""

from functools import partial

import numpy as np

from polars_mine.cluster.kmeans.initialization import derive_seed
from polars_mine.cluster.kmeans.lloyd import LloydSolver, allocate_centers
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.kmeans.points import GroupedCenters
from polars_mine.kernels.kmeans.refinement import (
    apply_hartigan_moves,
    remove_lowest_utility_centers,
    split_highest_loss_clusters,
)

_INITIAL_SPLIT_COUNT = 5  # centers added per cycle, until a cycle gains too little
_CYCLE_MAX_ITER, _CYCLE_TOL = 50, 0.02  # a cycle only needs to identify its local minimum
_MAX_HARTIGAN_PASSES = 8
_MIN_RELATIVE_GAIN = 0.001  # fraction of the loss


def refine_centers(solver: LloydSolver, start: GroupedCenters, seed: int) -> GroupedCenters:
    """Return centers whose loss is at most that of `initial_centers`.

    A cycle that gains less than `_MIN_RELATIVE_GAIN` reduces the group's split count. A group is
    finished when that count reaches 0.
    """
    points, center_counts, groups = solver.points, start.counts, solver.active_groups
    split_counts = np.minimum(
        np.maximum(_INITIAL_SPLIT_COUNT, center_counts // 16), center_counts
    ) * (center_counts > 1)
    capacity = start.values.shape[1]
    centers = allocate_centers(
        center_counts, points.values.shape[1], extra_capacity=int(split_counts.max(initial=0))
    )
    centers.values[:, :capacity] = start.values
    best_values, best_losses = start.values.copy(), np.full(len(center_counts), np.inf)
    cycle = 0
    while len(groups):
        assignment = solver.compute_losses(
            centers, solver.fit_centers(centers, _CYCLE_MAX_ITER, _CYCLE_TOL, groups), groups
        )
        losses = solver.sum_group_losses(assignment)[groups]
        stalled_groups = groups[~(losses < best_losses[groups] * (1 - _MIN_RELATIVE_GAIN))]
        split_counts[stalled_groups] -= np.maximum(split_counts[stalled_groups] // 3, 1)
        is_better = losses < best_losses[groups] * (1 - 1e-12)
        best_values[groups[is_better]] = centers.values[groups[is_better], :capacity]
        best_losses[groups[is_better]] = losses[is_better]
        groups = groups[(split_counts[groups] > 0) & (losses > 0)]
        if len(groups):
            cycle += 1
            run_per_group = partial(
                run_on_threads, task_count=len(groups), cost=solver.estimate_cost(groups)
            )
            cycle_seed = derive_seed(seed, cycle)
            run_per_group(
                split_highest_loss_clusters,
                points,
                centers,
                groups,
                assignment,
                split_counts,
                cycle_seed,
            )
            solver.fit_centers(centers, _CYCLE_MAX_ITER, _CYCLE_TOL, groups)
            assignment = solver.assign_with_losses(centers, groups)
            run_per_group(
                remove_lowest_utility_centers, points, centers, groups, assignment, center_counts
            )
    return _run_hartigan_passes(solver, start._replace(values=best_values))


def _run_hartigan_passes(solver: LloydSolver, centers: GroupedCenters) -> GroupedCenters:
    """Apply Hartigan's single-row moves. They are skipped for medians and unit vectors."""
    groups = solver.active_groups
    for _ in range(
        0 if solver.is_spherical or solver.points.is_manhattan else _MAX_HARTIGAN_PASSES
    ):
        solver.fit_centers(centers, _CYCLE_MAX_ITER, 0.0, groups)
        has_moved = np.zeros(len(groups), np.bool_)
        arguments = (
            solver.points,
            centers,
            groups,
            solver.assign_with_losses(centers, groups),
            has_moved,
        )
        run_on_threads(
            apply_hartigan_moves,
            *arguments,
            task_count=len(groups),
            cost=solver.estimate_cost(groups),
        )
        groups = groups[has_moved]
        if not len(groups):
            break
    return centers
