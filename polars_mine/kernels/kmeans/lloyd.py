"""Lloyd's algorithm ("Least squares quantization in PCM", 1982): assign rows, update centers."""

from typing import NamedTuple

from polars_mine.kernels.kmeans.assignment import CenterSums, LloydState, assign_block
from polars_mine.kernels.kmeans.barrier import (
    claim_block,
    close_barrier,
    finish_block,
    start_next_iteration,
)
from polars_mine.kernels.kmeans.center_update import (
    merge_sums,
    move_centers,
    normalize_centers,
    refill_empty_clusters,
)
from polars_mine.kernels.kmeans.nearest_center import NearestCenterWorkspace
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints, RowBlocks
from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Int64Array


class LloydProblem(NamedTuple):
    """The inputs and state of Lloyd's algorithm. Each field's class states its shapes."""

    points: GroupedPoints
    centers: GroupedCenters
    blocks: RowBlocks
    state: LloydState
    sums: CenterSums
    is_spherical: bool
    tol: float


@jit_no_alloc
def _update_group(
    problem: LloydProblem, group: int, first_block: int, end_block: int, task_queue: TaskQueue
) -> None:
    """Update the means of `group` from its block sums. Move the centers unless they are medians."""
    points, centers, _, state, sums, is_spherical, tol = problem
    group_centers = centers.values[group, : centers.counts[group]]
    if merge_sums(sums, first_block, end_block, state, group, len(group_centers)):
        refill_empty_clusters(points, group_centers, state, group, task_queue)
    if is_spherical:
        normalize_centers(state.means[group], state.targets[group])
    if not points.is_manhattan:
        move_centers(centers, state, group, points.is_manhattan, tol)


@kernel_no_alloc
def update_from_group_sums(problem: LloydProblem, task_queue: TaskQueue) -> None:
    """Run one update step, where `problem.sums` has one block per group. A task is one group."""
    group = claim_task(task_queue)
    while group >= 0:
        if problem.centers.counts[group] > 0:
            _update_group(problem, group, group, group + 1, task_queue)
        group = claim_task(task_queue)


@kernel_no_alloc
def run_lloyd_iterations(
    problem: LloydProblem,
    groups: Int64Array,
    barriers: Int64Array,
    workspace: NearestCenterWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Iterate each group until `remaining_iterations` is 0, then assign its rows once more.

    `groups`, of shape (task_count,), repeats a group for each thread that may work on it.
    `barriers` has one row per group. A group returns unfinished if its barrier times out, and under
    the Manhattan distance after each assignment, so that the caller can compute the medians.
    """
    points, centers, blocks, state, sums, _, _ = problem
    task = claim_task(task_queue)
    while task >= 0:
        group = groups[task]
        first_block, end_block = blocks.group_offsets[group], blocks.group_offsets[group + 1]
        group_centers, barrier = centers.values[group, : centers.counts[group]], barriers[group]
        while not is_cancelled(task_queue):
            block_rank = claim_block(barrier, end_block - first_block)
            if block_rank < 0:
                break
            assign_block(
                points,
                group_centers,
                blocks,
                first_block + block_rank,
                state,
                sums,
                workspace,
                task_queue,
            )
            if not finish_block(barrier, end_block - first_block):
                continue
            state.remaining_iterations[group] -= 1
            is_finished = state.remaining_iterations[group] < 0
            if not is_finished:
                _update_group(problem, group, first_block, end_block, task_queue)
            if is_finished or points.is_manhattan:
                close_barrier(barrier)
                break
            start_next_iteration(barrier)
        task = claim_task(task_queue)


@kernel_no_alloc
def move_to_medians(
    centers: GroupedCenters, state: LloydState, groups: Int64Array, tol: float
) -> None:
    """Move the centers of `groups`, of shape (count,), to the medians in `state.targets`."""
    for group in groups:
        move_centers(centers, state, group, True, tol)
