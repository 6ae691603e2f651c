"""The bins of maximum information value, by dynamic programming over candidate edges."""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import bisect_right
from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array

PURE_BIN_PSEUDOCOUNT = 0.5  # added to both counts of a bin with one class
_MIN_GAIN = 1e-12  # of information value per additional bin; a smaller gain is rounding error


class BinningProblem(NamedTuple):
    """The boundaries `offsets[g]:offsets[g + 1]` are group g's start, candidate edges and end."""

    rows: Int64Array  # the number of sorted rows before each boundary
    events: Int64Array  # the number of events in those rows
    offsets: Int64Array
    class_totals: Int64Array  # shape (group_count, 2): non-events and events
    min_sizes: Int64Array  # shape (group_count,)
    direction: int  # the sign of the change in event rate from bin to bin, or 0 for any


class BinningWorkspace(NamedTuple):
    """Buffers for the largest group. The last axis is the bin count minus 1."""

    scores: Float64Array  # [i, j, k]: the best k + 1 bins of which the last spans i to j
    prefix_maxima: Float64Array  # [n, k]: the best of the first n bins of `starts`
    starts: Int64Array  # of the bins that end at one boundary, ascending by key
    keys: Float64Array  # of those bins


@kernel_no_alloc
def mark_optimal_cuts(
    problem: BinningProblem,
    workspace: BinningWorkspace,
    best_scores: Float64Array,
    is_selected: BoolArray,
    task_queue: TaskQueue,
) -> None:
    """Set `is_selected` at the optimal edges, and `best_scores` to each group's optimum.

    A group with m boundaries and k bins takes O(m**2 * k) time, plus m insertion sorts.
    """
    scores, prefix_maxima, starts, keys = workspace
    for group in range(len(problem.offsets) - 1):
        first = problem.offsets[group]
        last = problem.offsets[group + 1] - first - 1
        rows, events = problem.rows[first:], problem.events[first:]
        min_size, class_totals = problem.min_sizes[group], problem.class_totals[group]
        bin_count = min(scores.shape[2], last, (rows[last] - rows[0]) // min_size)
        best_scores[group] = 0.0
        if bin_count < 2 or class_totals[0] == 0 or class_totals[1] == 0:
            continue
        for i in range(last):
            if is_cancelled(task_queue):
                return
            predecessor_count = 0
            while rows[i] - rows[predecessor_count] >= min_size:
                key = _compute_key(rows, events, predecessor_count, i, problem.direction)
                position = predecessor_count
                while position > 0 and keys[position - 1] > key:
                    keys[position], starts[position] = keys[position - 1], starts[position - 1]
                    position -= 1
                keys[position], starts[position] = key, predecessor_count
                predecessor_count += 1
            for k in range(bin_count):
                prefix_maxima[0, k] = -np.inf
            for n in range(predecessor_count):
                for k in range(bin_count):
                    prefix_maxima[n + 1, k] = max(prefix_maxima[n, k], scores[starts[n], i, k])
            sorted_keys = keys[:predecessor_count]
            for j in range(i + 1, last + 1):
                if rows[j] - rows[i] >= min_size:
                    score = _compute_information_value(
                        rows[j] - rows[i], events[j] - events[i], class_totals
                    )
                    n = bisect_right(
                        sorted_keys, _compute_max_key(rows, events, i, j, problem.direction)
                    )
                    scores[i, j, 0] = score if i == 0 else -np.inf
                    for k in range(1, bin_count):
                        scores[i, j, k] = prefix_maxima[n, k - 1] + score

        # Trace back from the end. Each pass selects the start of the bin that ends at `stop`.
        stop, max_key, min_k, max_k = last, np.inf, 0, bin_count - 1
        while stop > 0:
            best_start, best_k, best_score, start = 0, 0, -np.inf, 0
            while rows[stop] - rows[start] >= min_size:
                if _compute_key(rows, events, start, stop, problem.direction) <= max_key:
                    for k in range(min_k, max_k + 1):
                        if scores[start, stop, k] - k * _MIN_GAIN > best_score:
                            best_start, best_k = start, k
                            best_score = scores[start, stop, k] - k * _MIN_GAIN
                start += 1
            if stop == last:
                best_scores[group] = best_score
            is_selected[first + best_start] = best_start > 0
            max_key = _compute_max_key(rows, events, best_start, stop, problem.direction)
            stop, min_k, max_k = best_start, best_k - 1, best_k - 1


@jit_no_alloc
def _compute_key(
    rows: Int64Array, events: Int64Array, start: int, stop: int, direction: int
) -> float:
    """Return the bin's event rate, signed so that the keys of consecutive bins must ascend."""
    key: float = direction * (events[stop] - events[start]) / (rows[stop] - rows[start])
    return key


@jit_no_alloc
def _compute_max_key(
    rows: Int64Array, events: Int64Array, start: int, stop: int, direction: int
) -> float:
    """Return the largest key that the previous bin may have."""
    if direction == 0:
        return np.inf
    return _compute_key(rows, events, start, stop, direction) - 1e-15  # excludes an equal rate


@jit_no_alloc
def _compute_information_value(row_count: int, event_count: int, class_totals: Int64Array) -> float:
    pseudocount = PURE_BIN_PSEUDOCOUNT * (event_count == 0 or event_count == row_count)
    event_share: float = (event_count + pseudocount) / class_totals[1]
    non_event_share: float = (row_count - event_count + pseudocount) / class_totals[0]
    return (event_share - non_event_share) * math.log(event_share / non_event_share)
