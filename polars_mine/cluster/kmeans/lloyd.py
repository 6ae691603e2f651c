"""Lloyd's algorithm on arrays. Each kernel call processes all groups."""

from typing import NamedTuple

import numpy as np

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import get_thread_count, run_on_threads
from polars_mine.kernels.kmeans.assignment import (
    AssignmentLosses,
    CenterSums,
    LloydState,
    compute_assignment_losses,
)
from polars_mine.kernels.kmeans.barrier import create_barriers
from polars_mine.kernels.kmeans.lloyd import (
    LloydProblem,
    move_to_medians,
    run_lloyd_iterations,
    update_from_group_sums,
)
from polars_mine.kernels.kmeans.medians import compute_cluster_medians
from polars_mine.kernels.kmeans.nearest_center import allocate_workspace
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints, RowBlocks
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int32Array, Int64Array

_MIN_BLOCK_ROWS = 1024
_MAX_BLOCKS_PER_GROUP = 128  # each block has separate sums, which one thread merges
_SIMD_SPEEDUP = 64  # differences computed in the time of one scalar operation
_TYPICAL_PASS_COUNT = 8  # cost of a fit in full passes; later iterations skip most rows


class CenterAssignment(NamedTuple):
    labels: Int32Array  # index of the nearest center; ties go to the lowest index
    distance_margins: Float64Array  # lower bound on second nearest minus nearest distance
    sums: CenterSums  # per block


def split_row_blocks(offsets: Int64Array, center_counts: Int64Array) -> RowBlocks:
    """Split groups into blocks. The split ignores the thread count, so sums are reproducible."""
    sizes = np.diff(offsets)
    block_counts = np.clip(
        sizes // np.maximum(_MIN_BLOCK_ROWS, 16 * center_counts), sizes > 0, _MAX_BLOCKS_PER_GROUP
    )
    groups, block_offsets = (
        np.repeat(np.arange(len(sizes)), block_counts),
        compute_offsets(block_counts),
    )
    block_ranks = np.arange(len(groups)) - block_offsets[groups]
    starts = offsets[groups] + sizes[groups] * block_ranks // block_counts[groups]
    return RowBlocks(np.append(starts, offsets[-1]), groups, block_offsets)


def allocate_centers(
    center_counts: Int64Array, column_count: int, extra_capacity: int = 0
) -> GroupedCenters:
    """Allocate `center_counts[group] + extra_capacity` zeroed centers per group."""
    capacity = max(int(center_counts.max(initial=0)), 1) + extra_capacity
    description = f"{capacity:,} centers for each of {len(center_counts):,} groups"
    check_memory(
        8 * 6 * len(center_counts) * capacity * (column_count + 2),
        description,
        "Lower `k`, or use fewer groups.",
    )
    return GroupedCenters(
        np.zeros((len(center_counts), capacity, column_count)),
        center_counts.copy(),
        np.zeros((len(center_counts), capacity)),
    )


def get_center_mask(centers: GroupedCenters) -> BoolArray:
    """Return a (group_count, capacity) mask that is False for padding."""
    return np.arange(centers.values.shape[1]) < centers.counts[:, None]


def build_centers(matrix: Float64Array, center_counts: Int64Array) -> GroupedCenters:
    """Convert `matrix`, whose rows are centers sorted by group, to the padded layout."""
    centers = allocate_centers(center_counts, matrix.shape[1])
    centers.values[get_center_mask(centers)] = matrix
    return centers


def compute_weighted_means(
    values: Float64Array, weights: Float64Array, cluster_indices: Int64Array, cluster_count: int
) -> Float64Array:
    """Return the weighted mean of each cluster. No cluster may be empty."""
    weight_fractions = (
        weights / np.bincount(cluster_indices, weights, cluster_count)[cluster_indices]
    )
    return np.stack(
        [
            np.bincount(cluster_indices, weight_fractions * column, cluster_count)
            for column in values.T
        ],
        axis=1,
        dtype=np.float64,
    )


def normalize_rows(matrix: Float64Array) -> Float64Array:
    """Scale each nonzero row to unit length."""
    norms = np.linalg.norm(matrix, axis=-1, keepdims=True)
    unit_vectors: Float64Array = matrix / np.where(norms > 0, norms, 1.0)
    return unit_vectors


def select_points(points: GroupedPoints, rows: Int64Array, weights: Float64Array) -> GroupedPoints:
    """Return the points at the ascending indices `rows`, with new `weights`."""
    offsets = np.searchsorted(rows, points.offsets)
    return GroupedPoints(points.values.take(rows, axis=0), weights, offsets, points.is_manhattan)


class LloydSolver:
    """Fits centers to `points`. `center_counts` is the approximate count per group."""

    def __init__(
        self, points: GroupedPoints, center_counts: Int64Array, *, is_spherical: bool = False
    ) -> None:
        self.points = points
        self.center_counts = center_counts
        self.is_spherical = is_spherical
        self.blocks = split_row_blocks(points.offsets, center_counts)
        self.fixed_labels: Int32Array = np.empty(0, np.int32)  # see `LloydState`
        self._group_sizes = np.diff(points.offsets)
        self._is_unweighted = bool((points.weights == 1).all())
        self._extra_thread_counts = (
            np.minimum(np.diff(self.blocks.group_offsets), get_thread_count()) - 1
        )
        self._group_costs = (
            self._group_sizes * (center_counts + 32) * (points.values.shape[1] + 2) / _SIMD_SPEEDUP
        )

    @property
    def active_groups(self) -> Int64Array:
        """The indices of the groups that have both rows and centers."""
        return np.flatnonzero((self._group_sizes > 0) & (self.center_counts > 0))

    def estimate_cost(self, groups: Int64Array) -> float:
        """Estimate the operation count of one pass over `groups`."""
        return float(self._group_costs[groups].sum())

    def assign_rows(
        self, centers: GroupedCenters, groups: Int64Array | None = None
    ) -> CenterAssignment:
        """Assign the rows of `groups` to their nearest centers. Other elements are undefined."""
        problem = self._run_iterations(centers, 0, 0.0, groups)
        return CenterAssignment(problem.state.labels, problem.state.drift_bounds, problem.sums)

    def assign_with_losses(
        self, centers: GroupedCenters, groups: Int64Array | None = None
    ) -> AssignmentLosses:
        """Assign the rows of `groups` to their nearest centers, and compute their losses."""
        labels, distance_margins, _ = self.assign_rows(centers, groups)
        return self.compute_losses(centers, labels, groups)._replace(
            distance_margins=distance_margins
        )

    def compute_losses(
        self, centers: GroupedCenters, labels: Int32Array, groups: Int64Array | None = None
    ) -> AssignmentLosses:
        """Compute the losses for `labels`. The result's `distance_margins` is empty."""
        groups = self.active_groups if groups is None else groups
        result = AssignmentLosses(
            labels, np.empty(0), np.empty(len(labels)), np.zeros(len(self.blocks.group_ids))
        )
        block_indices = self.get_group_blocks(groups)
        arguments = self.points, centers, self.blocks, block_indices, result
        run_on_threads(
            compute_assignment_losses,
            *arguments,
            task_count=len(block_indices),
            cost=self.estimate_cost(groups),
        )
        return result

    def sum_group_losses(self, losses: AssignmentLosses) -> Float64Array:
        """Return the weighted loss of each group."""
        totals = np.bincount(self.blocks.group_ids, losses.block_losses, len(self.center_counts))
        return totals.astype(np.float64)

    def compute_sums(self, centers: GroupedCenters) -> CenterSums:
        """Assign the rows, and return each cluster's residual sum, weight and size per group.

        Sums of separate partitions are additive. A mean is `center + residual_sum / weight`.
        """
        totals = allocate_sums(centers.values.shape)
        for total, block_sums in zip(totals, self.assign_rows(centers).sums):
            np.add.at(total, self.blocks.group_ids, block_sums)
        return totals

    def fit_centers(
        self, centers: GroupedCenters, max_iter: int, tol: float, groups: Int64Array | None = None
    ) -> Int32Array:
        """Update the centers of `groups` in place until convergence. Return the row labels."""
        return self._run_iterations(centers, max_iter, tol, groups).state.labels

    def update_centers(self, centers: GroupedCenters, sums: CenterSums, tol: float) -> BoolArray:
        """Run one update step in place from `sums`. Return a mask of the unconverged groups.

        `sums` are the totals of `compute_sums` over all partitions. `self.points` only supplies the
        rows that refill empty clusters.
        """
        state = self._allocate_state(centers, 1)._replace(labels=self.assign_rows(centers).labels)
        problem = LloydProblem(
            self.points, centers, self.blocks, state, sums, self.is_spherical, float(tol)
        )
        cost = centers.values.size * centers.values.shape[1]
        run_on_threads(update_from_group_sums, problem, task_count=len(centers.counts), cost=cost)
        return (state.remaining_iterations > 0) & (centers.counts > 0)

    def get_group_blocks(self, groups: Int64Array) -> Int64Array:
        is_selected = np.zeros(len(self.center_counts), np.bool_)
        is_selected[groups] = True
        return is_selected[self.blocks.group_ids].nonzero()[0]

    def _run_iterations(
        self, centers: GroupedCenters, iteration_count: int, tol: float, groups: Int64Array | None
    ) -> LloydProblem:
        groups = self.active_groups if groups is None else groups
        state = self._allocate_state(centers, iteration_count)
        sums = allocate_sums((len(self.blocks.group_ids), *centers.values.shape[1:]))
        problem = LloydProblem(
            self.points, centers, self.blocks, state, sums, self.is_spherical, float(tol)
        )
        pass_count = (
            1 if self.points.is_manhattan else min(iteration_count + 1, _TYPICAL_PASS_COUNT)
        )
        while len(groups):
            # Repeated groups come last, so threads share a group only when none is unclaimed.
            tasks = np.concatenate([groups, groups.repeat(self._extra_thread_counts[groups])])
            arguments = problem, tasks, create_barriers(len(self.center_counts))
            run_on_threads(
                _run_worker,
                *arguments,
                task_count=len(tasks),
                cost=pass_count * self.estimate_cost(groups),
            )
            groups = groups[state.remaining_iterations[groups] >= 0]
            if self.points.is_manhattan and len(groups):
                self._move_to_medians(problem, groups)
        return problem

    def _allocate_state(self, centers: GroupedCenters, iteration_count: int) -> LloydState:
        has_targets = self.is_spherical or self.points.is_manhattan
        state = allocate_state(
            centers, len(self.points.values), iteration_count, has_targets=has_targets
        )
        return state._replace(fixed_labels=self.fixed_labels, is_unweighted=self._is_unweighted)

    def _move_to_medians(self, problem: LloydProblem, groups: Int64Array) -> None:
        state = problem.state
        arguments = self.points, state.labels, state.sizes, groups, state.targets
        tasks = len(groups) * state.targets.shape[2]
        run_on_threads(
            compute_cluster_medians,
            *arguments,
            task_count=tasks,
            cost=8 * self.estimate_cost(groups),
        )
        move_to_medians(problem.centers, state, groups, problem.tol)


def _run_worker(
    problem: LloydProblem, groups: Int64Array, barriers: Int64Array, task_queue: TaskQueue
) -> None:
    run_lloyd_iterations(
        problem, groups, barriers, allocate_workspace(*problem.centers.values.shape[1:]), task_queue
    )


def allocate_sums(shape: tuple[int, ...]) -> CenterSums:
    return CenterSums(np.zeros(shape), np.zeros(shape[:2]), np.zeros(shape[:2], np.int64))


def allocate_state(
    centers: GroupedCenters, row_count: int, iteration_count: int, *, has_targets: bool
) -> LloydState:
    """Return the initial state. `has_targets` is set if the centers are not the means."""
    shape, means = centers.workspace.shape, centers.values.copy()
    return LloydState(
        labels=np.zeros(row_count, np.int32),
        fixed_labels=np.empty(0, np.int32),
        is_unweighted=False,
        drift_bounds=np.empty(row_count),
        drift=np.zeros(shape),
        means=means,
        targets=means.copy() if has_targets else means,
        weights=np.zeros(shape),
        sizes=np.zeros(shape, np.int64),
        needs_full_pass=np.ones(len(means), np.bool_),
        remaining_iterations=np.full(len(means), iteration_count, np.int64),
    )
