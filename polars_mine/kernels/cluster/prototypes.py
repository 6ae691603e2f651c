"""k-prototypes (Huang, 1998): Lloyd's algorithm with means for numbers and modes for categories.

The loss between a row and a prototype is a weighted sum over the columns of squared differences
and of mismatches. A missing value, NaN, adds no term.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.cluster.weighted_sampling import sample_weighted
from polars_mine.kernels.common.arrays import copy_array, fill_array
from polars_mine.kernels.common.random import draw_uniform
from polars_mine.kernels.neighbors.simd_distances import sum_mismatch_weights, sum_present_squares
from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array


class MixedPoints(NamedTuple):
    """Rows sorted by group, in column-major layout."""

    columns: Float64Array  # shape (column_count, row_count + padding): numbers, then category codes
    numeric_count: int
    weights: Float64Array  # shape (column_count,)
    offsets: Int64Array  # shape (group_count + 1,)


class PrototypeRuns(NamedTuple):
    """One entry per task, where task `group * run_count + i` is run i of `group`."""

    prototypes: Float64Array  # shape (task_count, k, column_count)
    counts: Int64Array  # the prototypes in use; a run with 0 samples its own
    total_losses: Float64Array
    max_iterations: Int64Array  # with 0, the rows are only assigned
    seed: int


class RowAssignment(NamedTuple):
    labels: Int64Array  # the nearest prototype; ties go to the lowest index
    losses: Float64Array


class PrototypeWorkspace(NamedTuple):
    """One thread's buffers."""

    assignment: RowAssignment  # of the rows of one group
    overall_prototype: Float64Array  # shape (1, column_count): the group's means and modes
    lane_losses: Float64Array  # shape (2, LANES)
    previous_labels: Int64Array  # shape (LANES,)
    cluster_sums: Float64Array  # shape (2, k): counts, and sums of differences
    category_counts: Int64Array  # shape (k, category_count); all zero between uses


def allocate_workspace(
    max_group_size: int, k: int, column_count: int, category_count: int
) -> PrototypeWorkspace:
    return PrototypeWorkspace(
        RowAssignment(np.zeros(max_group_size, np.int64), np.zeros(max_group_size)),
        np.zeros((1, column_count)),
        np.zeros((2, LANES)),
        np.zeros(LANES, np.int64),
        np.zeros((2, k)),
        np.zeros((k, category_count), np.int64),
    )


@kernel_no_alloc
def run_prototype_iterations(
    points: MixedPoints,
    runs: PrototypeRuns,
    output: RowAssignment,
    workspace: PrototypeWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Update `runs` in place. With one run per group, also fill `output` unless it is empty."""
    task = claim_task(task_queue)
    while task >= 0:
        run_count = len(runs.counts) // (len(points.offsets) - 1)
        start, stop = points.offsets[task // run_count], points.offsets[task // run_count + 1]
        labels = workspace.assignment.labels[: stop - start]
        losses = workspace.assignment.losses[: stop - start]
        max_iteration_count = runs.max_iterations[task] if stop > start else 0
        fill_array(labels, 0)
        if max_iteration_count:
            _initialize_prototypes(
                points, start, runs, task, task % run_count, labels, losses, workspace, task_queue
            )
        prototypes = runs.prototypes[task, : runs.counts[task]]
        for iteration in range(max_iteration_count + 1):
            if iteration:
                _update_prototypes(points, start, prototypes, labels, workspace)
                _relocate_empty_prototype(points, start, prototypes, labels, losses, workspace)
            fill_array(losses, math.inf)
            has_changed = _assign_rows(
                points, start, prototypes, labels, losses, workspace, task_queue
            )
            if (iteration and not has_changed) or is_cancelled(task_queue):
                break
        runs.total_losses[task] = 0.0
        for row in range(len(labels)):
            runs.total_losses[task] += losses[row]
            if len(output.labels):
                output.labels[start + row], output.losses[start + row] = labels[row], losses[row]
        task = claim_task(task_queue)


@jit_no_alloc
def _initialize_prototypes(
    points: MixedPoints,
    start: int,
    runs: PrototypeRuns,
    task: int,
    run: int,
    labels: Int64Array,
    losses: Float64Array,
    workspace: PrototypeWorkspace,
    task_queue: TaskQueue,
) -> None:
    """Extend the run to k prototypes as k-means++ does, while any row has a positive loss."""
    prototypes, overall_prototype = runs.prototypes[task], workspace.overall_prototype
    fill_array(overall_prototype[0], math.nan)
    _update_prototypes(points, start, overall_prototype, labels, workspace)
    fill_array(losses, 1.0)
    for index in range(len(prototypes)):
        if index == runs.counts[task]:
            row = sample_weighted(losses, draw_uniform(runs.seed, run * len(prototypes) + index))
            if row < 0:
                return
            _copy_row(points, start + row, prototypes[index], workspace)
            runs.counts[task] += 1
        for column in range(prototypes.shape[1]):
            if math.isnan(prototypes[index, column]):  # missing in a sample, but not in all rows
                prototypes[index, column] = overall_prototype[0, column]
        if index == 0:
            fill_array(losses, math.inf)
        prototype = prototypes[index : index + 1]
        _assign_rows(points, start, prototype, labels, losses, workspace, task_queue)


@jit_no_alloc
def _copy_row(
    points: MixedPoints, row: int, prototype: Float64Array, workspace: PrototypeWorkspace
) -> None:
    """Copy `row` to `prototype`, with the group's mean or mode for a missing value."""
    copy_array(prototype, workspace.overall_prototype[0])
    for column in range(len(prototype)):
        if not math.isnan(points.columns[column, row]):
            prototype[column] = points.columns[column, row]


@jit_no_alloc
def _assign_rows(
    points: MixedPoints,
    start: int,
    prototypes: Float64Array,
    labels: Int64Array,
    losses: Float64Array,
    workspace: PrototypeWorkspace,
    task_queue: TaskQueue,
) -> bool:
    """Assign each row to the nearest prototype below its loss. Return whether a label changed."""
    split, has_changed = points.numeric_count, False
    squares, mismatches = workspace.lane_losses[0], workspace.lane_losses[1]
    numbers, codes = points.columns[:split], points.columns[split:]
    for first in range(0, len(labels), LANES):
        lane_labels, lane_losses = labels[first : first + LANES], losses[first : first + LANES]
        copy_array(workspace.previous_labels, lane_labels)
        for index in range(len(prototypes)):
            prototype = prototypes[index]
            sum_present_squares(prototype[:split], points.weights, numbers, start + first, squares)
            sum_mismatch_weights(
                prototype[split:], points.weights[split:], codes, start + first, mismatches
            )
            for lane in range(len(lane_labels)):
                loss = squares[lane] + mismatches[lane]
                is_nearer = loss < lane_losses[lane]
                lane_labels[lane] = index if is_nearer else lane_labels[lane]
                lane_losses[lane] = loss if is_nearer else lane_losses[lane]
        for lane in range(len(lane_labels)):
            has_changed |= lane_labels[lane] != workspace.previous_labels[lane]
        if is_cancelled(task_queue):
            break
    return has_changed


@jit_no_alloc
def _update_prototypes(
    points: MixedPoints,
    start: int,
    prototypes: Float64Array,
    labels: Int64Array,
    workspace: PrototypeWorkspace,
) -> None:
    """Set each prototype to the means and lowest modes of its rows' present values, if any."""
    counts, sums = workspace.cluster_sums[0], workspace.cluster_sums[1]
    for column in range(prototypes.shape[1]):
        values = points.columns[column, start:]
        fill_array(counts, 0.0)
        fill_array(sums, 0.0)
        if column < points.numeric_count:
            for row in range(len(labels)):
                label, value = np.uint64(labels[row]), values[row]
                if not math.isnan(value):
                    if counts[label] == 0:  # sum differences from a member, to keep precision
                        prototypes[label, column] = value
                    counts[label] += 1
                    sums[label] += value - prototypes[label, column]
            for index in range(len(prototypes)):
                prototypes[index, column] += sums[index] / max(counts[index], 1.0)
            continue
        for row in range(len(labels)):
            if not math.isnan(values[row]):
                workspace.category_counts[np.uint64(labels[row]), np.uint32(values[row])] += 1
        # Visit the counts through the rows, because a group may have few of the categories.
        for row in range(len(labels)):
            label, value = np.uint64(labels[row]), values[row]
            if not math.isnan(value):
                count = workspace.category_counts[label, np.uint32(value)]
                if count:
                    workspace.category_counts[label, np.uint32(value)] = 0
                    if count + 0.5 * (value < prototypes[label, column]) > counts[label]:
                        counts[label], prototypes[label, column] = count, value


@jit_no_alloc
def _relocate_empty_prototype(
    points: MixedPoints,
    start: int,
    prototypes: Float64Array,
    labels: Int64Array,
    losses: Float64Array,
    workspace: PrototypeWorkspace,
) -> None:
    """Move the first prototype without rows, if any, to the row with the highest positive loss."""
    sizes, farthest_row = workspace.cluster_sums[0], 0
    fill_array(sizes, 0.0)
    for row in range(len(labels)):
        sizes[labels[row]] = 1.0
        if losses[row] > losses[farthest_row]:
            farthest_row = row
    for index in range(len(prototypes)):
        if sizes[index] == 0 and losses[farthest_row] > 0:
            _copy_row(points, start + farthest_row, prototypes[index], workspace)
            return
