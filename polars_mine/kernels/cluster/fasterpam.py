"""FasterPAM (Schubert and Rousseeuw, 2021): apply any medoid swap that lowers the total distance.

One pass over a candidate's distances evaluates its swap with every medoid. The points are kept
sorted by medoid, which reduces that pass to branch-free sums.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.cluster.weighted_sampling import sample_weighted, sum_values
from polars_mine.kernels.common.arrays import copy_array, fill_array
from polars_mine.kernels.common.random import draw_uniform
from polars_mine.kernels.neighbors.distance_matrix import DistanceMatrix, read_distance_row
from polars_mine.kernels.neighbors.points import DistanceWorkspace, create_distance_workspace
from polars_mine.kernels.runtime.decorators import (
    jit,
    jit_fastmath,
    jit_inline,
    jit_no_alloc,
    kernel,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array

# A smaller relative gain may be rounding error, and accepting it could cause a cycle.
_MIN_RELATIVE_GAIN = 2.0**-44


class FasterPAMOptions(NamedTuple):
    start_count: int  # random initializations per group
    max_pass_count: int  # passes over the candidates per initialization
    seed: int
    weights: Float64Array  # shape (point_count,), all positive; empty if all are 1


class FasterPAMResult(NamedTuple):
    """One entry per task, where task `group * start_count + i` is initialization i of `group`."""

    medoids: Int64Array  # shape (task_count, k): indices within the group, padded with -1
    total_distance: Float64Array


class _FasterPAMState(NamedTuple):
    medoid_distances: Float64Array  # shape (k, point_count)
    labels: Int64Array
    nearest_distances: Float64Array  # the distance to the nearest medoid
    second_distances: Float64Array  # the distance to the second-nearest medoid
    # the points of medoid m are `members[member_offsets[m]:member_offsets[m + 1]]`
    member_offsets: Int64Array
    members: UInt32Array
    member_nearest_distances: Float64Array
    member_second_distances: Float64Array
    candidate_distances: Float64Array  # shape (point_count,)


@kernel
def run_fasterpam(
    distance_matrix: DistanceMatrix,
    options: FasterPAMOptions,
    result: FasterPAMResult,
    task_queue: TaskQueue,
) -> None:
    """Fill `result`, whose `medoids` must start as -1. A task is one start of one group."""
    offsets = distance_matrix.points.group_offsets
    scratch = create_distance_workspace(distance_matrix.points, distance_matrix.points)
    task = claim_task(task_queue)
    while task >= 0:
        group, start = task // options.start_count, task % options.start_count
        point_count = offsets[group + 1] - offsets[group]
        if point_count > 0:
            medoids = result.medoids[task]
            state = _allocate_state(min(len(medoids), point_count), point_count)
            draw_index = start * len(medoids)
            k = _initialize_medoids(
                distance_matrix,
                group,
                options,
                draw_index,
                medoids,
                state,
                scratch,
                task_queue,
            )
            result.total_distance[task] = _swap_medoids(
                distance_matrix, group, options, medoids[:k], state, scratch, task_queue
            )
        task = claim_task(task_queue)


@jit
def _allocate_state(k: int, point_count: int) -> _FasterPAMState:
    return _FasterPAMState(
        np.zeros((k, point_count)),
        np.full(point_count, 0),
        np.full(point_count, math.inf),
        np.full(point_count, math.inf),
        np.full(k + 2, 0),
        np.zeros(point_count, np.uint32),
        np.zeros(point_count),
        np.zeros(point_count),
        np.zeros(point_count),
    )


@jit_no_alloc
def _initialize_medoids(
    distance_matrix: DistanceMatrix,
    group: int,
    options: FasterPAMOptions,
    draw_index: int,
    medoids: Int64Array,
    state: _FasterPAMState,
    scratch: DistanceWorkspace,
    task_queue: TaskQueue,
) -> int:
    """Sample `medoids` in proportion to their distance from the previous ones; return the count."""
    point_count = len(state.candidate_distances)
    selected_index = int(draw_uniform(options.seed, draw_index) * point_count)
    for medoid in range(len(state.medoid_distances)):
        medoids[medoid] = selected_index
        _read_weighted_distances(
            distance_matrix,
            options.weights,
            group,
            selected_index,
            state.medoid_distances[medoid],
            scratch,
        )
        for point in range(point_count):
            _update_nearest(state, point, medoid, state.medoid_distances[medoid, point])
        selected_index = sample_weighted(
            state.nearest_distances, draw_uniform(options.seed, draw_index + medoid + 1)
        )
        if selected_index < 0 or is_cancelled(task_queue):
            return medoid + 1
    return len(state.medoid_distances)


@jit_no_alloc
def _read_weighted_distances(
    distance_matrix: DistanceMatrix,
    weights: Float64Array,
    group: int,
    row: int,
    out: Float64Array,
    scratch: DistanceWorkspace,
) -> None:
    """Write each point's distance to `row` times its weight, which keeps its nearest medoids."""
    read_distance_row(distance_matrix, group, row, out, scratch)
    if len(weights):
        group_weights = weights[distance_matrix.points.group_offsets[group] :]
        for point in range(len(out)):
            out[point] *= group_weights[point]


@jit_inline
def _update_nearest(state: _FasterPAMState, point: int, medoid: int, distance: float) -> None:
    if distance < state.nearest_distances[point]:
        state.second_distances[point] = state.nearest_distances[point]
        state.nearest_distances[point], state.labels[point] = distance, medoid
    elif distance < state.second_distances[point]:
        state.second_distances[point] = distance


@jit_no_alloc
def _swap_medoids(
    distance_matrix: DistanceMatrix,
    group: int,
    options: FasterPAMOptions,
    medoids: Int64Array,
    state: _FasterPAMState,
    scratch: DistanceWorkspace,
    task_queue: TaskQueue,
) -> float:
    """Swap until `point_count` consecutive candidates are rejected; return the total distance."""
    point_count, k = len(state.candidate_distances), len(medoids)
    total = _sort_members(state, k)
    stride, candidate, rejected_count, attempt_count = _choose_stride(point_count), 0, 0, 0
    while (
        rejected_count < point_count
        and attempt_count // point_count < options.max_pass_count
        and not is_cancelled(task_queue)
    ):
        _read_weighted_distances(
            distance_matrix, options.weights, group, candidate, state.candidate_distances, scratch
        )
        medoid, change = _find_best_swap(state, k)
        rejected_count, attempt_count = rejected_count + 1, attempt_count + 1
        if change < -_MIN_RELATIVE_GAIN * total:
            medoids[medoid] = candidate
            _replace_medoid(state, k, medoid)
            total, rejected_count = _sort_members(state, k), 1
        candidate = (candidate + stride) % point_count
    return total


@jit_inline
def _choose_stride(point_count: int) -> int:
    """Return a large stride coprime to `point_count`, because sorted input converges slowly."""
    stride = int(0.618 * point_count)
    while math.gcd(stride, point_count) != 1:
        stride += 1
    return stride


@jit_fastmath
def _find_best_swap(state: _FasterPAMState, k: int) -> tuple[int, float]:
    """Return the best medoid to replace with the candidate, and the change in total distance."""
    gain, best_medoid, min_loss = 0.0, 0, math.inf
    for medoid in range(k):
        start, stop = state.member_offsets[medoid], state.member_offsets[medoid + 1]
        members = state.members[start:stop]
        nearest = state.member_nearest_distances[start:stop]
        second_nearest = state.member_second_distances[start:stop]
        loss = 0.0
        for i in range(len(members)):
            distance = state.candidate_distances[members[i]]
            difference = (
                distance if distance < second_nearest[i] else second_nearest[i]
            ) - nearest[i]
            gain += difference if difference < 0.0 else 0.0
            loss += difference if difference > 0.0 else 0.0
        if loss < min_loss:
            best_medoid, min_loss = medoid, loss
    return best_medoid, gain + min_loss


@jit_no_alloc
def _replace_medoid(state: _FasterPAMState, k: int, medoid: int) -> None:
    old_distances = state.medoid_distances[medoid]
    for point in range(len(old_distances)):
        if old_distances[point] <= state.second_distances[point]:
            state.nearest_distances[point] = state.second_distances[point] = math.inf
            for index in range(k):
                if index != medoid:
                    _update_nearest(state, point, index, state.medoid_distances[index, point])
        _update_nearest(state, point, medoid, state.candidate_distances[point])
    copy_array(old_distances, state.candidate_distances)


@jit_no_alloc
def _sort_members(state: _FasterPAMState, k: int) -> float:
    """Sort the points by their medoid, and return their total distance."""
    offsets = state.member_offsets
    fill_array(offsets, 0)
    for label in state.labels:
        offsets[label + 2] += 1
    for medoid in range(k):
        offsets[medoid + 2] += offsets[medoid + 1]
    for point in range(len(state.labels)):
        index = offsets[state.labels[point] + 1]
        offsets[state.labels[point] + 1] += 1
        state.members[index] = point
        state.member_nearest_distances[index], state.member_second_distances[index] = (
            state.nearest_distances[point],
            state.second_distances[point],
        )
    return sum_values(state.nearest_distances)
