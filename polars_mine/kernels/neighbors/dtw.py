"""Dynamic time warping within a Sakoe-Chiba band (Sakoe and Chiba, 1978).

A search that has an upper bound on the cost skips a series by the cost of its end points, then by
its distance from the query's envelope (Keogh and Ratanamahatana, 2005), and abandons the recurrence
as soon as a whole row exceeds the bound.
"""

import math

import numpy as np

from polars_mine.kernels.common.arrays import copy_array, fill_array
from polars_mine.kernels.neighbors.points import DistanceWorkspace, RaggedArray
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array

_ROUNDING_MARGIN = 1 + 1e-9  # a lower bound sums its terms in another order than the recurrence


@jit_no_alloc
def compute_dtw_rdists(
    window: int,
    queries: RaggedArray,
    query: int,
    points: RaggedArray,
    start: int,
    out: Float64Array,
    workspace: DistanceWorkspace,
) -> None:
    """Write the costs from `query` to the series `start : start + len(out)`.

    A cost above `workspace.max_rdist[0]` may be written as infinity.
    """
    left = queries.values[queries.offsets[query] : queries.offsets[query + 1]]
    max_cost, envelope = workspace.max_rdist[0], workspace.envelope
    has_envelope = max_cost < math.inf and window < len(left)
    if has_envelope:
        _fill_envelope(left, window, envelope)
    for i in range(len(out)):
        right = points.values[points.offsets[start + i] : points.offsets[start + i + 1]]
        radius = _compute_band_radius(window, len(left), len(right))
        limit = max_cost * _ROUNDING_MARGIN
        if _compute_end_cost(left, right) > limit or (
            has_envelope and radius == window and _compute_envelope_cost(right, envelope) > limit
        ):
            out[i] = math.inf
            continue
        costs = workspace.dp_row[: len(right)]
        fill_array(costs, math.inf)
        for row in range(len(left)):
            if _advance_row(left[row], row, right, radius, costs) > max_cost:
                costs[-1] = math.inf
                break
        out[i] = costs[-1]


@jit_inline
def _compute_band_radius(window: int, left_length: int, right_length: int) -> int:
    """Widen `window` to the difference in length, without which no path joins the corners."""
    return max(window, abs(left_length - right_length))


@jit_inline
def _compute_end_cost(left: Float64Array, right: Float64Array) -> float:
    first, last = left[0] - right[0], left[-1] - right[-1]
    return float(first * first + (last * last if len(left) + len(right) > 2 else 0.0))


@jit_inline
def _fill_envelope(series: Float64Array, window: int, envelope: Float64Array) -> None:
    """Write the minimum and maximum of `series` within `window` of each index, interleaved."""
    for index in range(min(len(series) + window, len(envelope) // 2)):
        minimum, maximum = math.inf, -math.inf
        for value in series[max(index - window, 0) : index + window + 1]:
            minimum, maximum = min(minimum, value), max(maximum, value)
        envelope[2 * index], envelope[2 * index + 1] = minimum, maximum


@jit_inline
def _compute_envelope_cost(series: Float64Array, envelope: Float64Array) -> float:
    cost = 0.0
    for index in range(len(series)):
        below, above = envelope[2 * index] - series[index], series[index] - envelope[2 * index + 1]
        excess = max(max(below, above), 0.0)
        cost += excess * excess
    return cost


@jit_no_alloc
def _advance_row(
    value: float, row: int, right: Float64Array, radius: int, costs: Float64Array
) -> float:
    """Turn `costs` from row `row - 1` of the recurrence into row `row`, and return its minimum.

    Only the band is written. `costs` must be infinite before row 0.
    """
    start, stop = max(row - radius, 0), min(row + radius + 1, len(right))
    diagonal_cost = costs[start - 1] if start > 0 else 0.0 if row == 0 else math.inf
    cost = minimum = math.inf
    for column in range(np.uint64(start), np.uint64(stop)):
        difference, upper_cost = value - right[column], costs[column]
        cost = difference * difference + min(min(diagonal_cost, upper_cost), cost)
        diagonal_cost, costs[column] = upper_cost, cost
        minimum = min(minimum, cost)
    return minimum


@kernel_no_alloc
def trace_warping_paths(
    window: int,
    left_series: RaggedArray,
    right_series: RaggedArray,
    costs: Float64Array,
    paths: UInt32Array,
    path_starts: Int64Array,
    task_queue: TaskQueue,
) -> None:
    """Write an optimal path for each pair of non-empty series. A task is one pair.

    `costs` is this thread's workspace for one cost matrix. `paths` has shape (2, total length of
    all series), with the left and the right indices. Pair i's path ends before the column
    `left_series.offsets[i + 1] + right_series.offsets[i + 1]`, and starts at `path_starts[i]`.
    """
    pair = claim_task(task_queue)
    while pair >= 0:
        left = left_series.values[left_series.offsets[pair] : left_series.offsets[pair + 1]]
        right = right_series.values[right_series.offsets[pair] : right_series.offsets[pair + 1]]
        width, radius = len(right), _compute_band_radius(window, len(left), len(right))
        fill_array(costs[:width], math.inf)
        for row in range(len(left)):
            row_costs = costs[row * width : (row + 1) * width]
            if row:
                copy_array(row_costs, costs[(row - 1) * width : row * width])
            _advance_row(left[row], row, right, radius, row_costs)
            fill_array(row_costs[: max(row - radius, 0)], math.inf)
        row, column = len(left) - 1, width - 1
        cursor = left_series.offsets[pair + 1] + right_series.offsets[pair + 1]
        while row >= 0:
            cursor -= 1
            paths[0, cursor], paths[1, cursor] = row, column
            index = row * width + column
            diagonal_cost = costs[index - width - 1] if row and column else math.inf
            upper_cost = costs[index - width] if row else math.inf
            left_cost = costs[index - 1] if column else math.inf
            if row and column and diagonal_cost <= min(upper_cost, left_cost):
                row, column = row - 1, column - 1
            elif not column or (row and upper_cost <= left_cost):
                row -= 1
            else:
                column -= 1
        path_starts[pair] = cursor
        pair = claim_task(task_queue)
