"""Optimal one-dimensional k-means by dynamic programming over candidate cuts.

A candidate cut is a point (row count, sum) on the prefix-sum curve. The bin between two points has
the gain sum**2 / row count, and maximizing the total gain minimizes the squared error. The optimal
previous cut is monotonic in the current cut, so divide and conquer fills a layer in O(n log n).

Wang and Song, "Ckmeans.1d.dp", The R Journal, 2011. Gronlund et al., "Fast Exact k-Means, k-Medians
and Bregman Divergence Clustering in 1D", 2017.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.runtime.decorators import jit, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, UInt32Array

MAX_EXHAUSTIVE_VALUES = 4096  # distinct values; above this, the caller prunes candidates
_MAX_GAP_RANK = 16


class PrefixSumCurve(NamedTuple):
    """The row count and value sum before each candidate cut, of shape (point_count,)."""

    row_counts: Float64Array
    sums: Float64Array


class CutLayers(NamedTuple):
    """The dynamic programming table, with one layer per cut.

    Cut `j` is one of the points `lows[j]` to `highs[j]`, inclusive. The first and last cuts are the
    endpoints of the curve.
    """

    lows: Int64Array
    highs: Int64Array
    starts: Int64Array  # offset of each layer in `gains` and `previous`
    gains: Float64Array  # maximum total gain of the bins before this cut
    previous: UInt32Array  # point index of the optimal previous cut


@kernel
def fill_layers(
    curve: PrefixSumCurve, lows: Int64Array, highs: Int64Array, task_queue: TaskQueue
) -> CutLayers:
    """Return the filled table. `lows` and `highs` have shape (bin_count + 1,)."""
    starts = np.zeros(len(lows) + 1, np.int64)
    for layer in range(len(lows)):
        starts[layer + 1] = starts[layer] + highs[layer] - lows[layer] + 1
    layers = CutLayers(lows, highs, starts, np.zeros(starts[-1]), np.zeros(starts[-1], np.uint32))
    for layer in range(1, len(lows)):
        if not is_cancelled(task_queue):
            _fill_layer(curve, layers, layer)
    return layers


@jit_no_alloc
def _fill_layer(curve: PrefixSumCurve, layers: CutLayers, layer: int) -> None:
    low, min_point, max_point = layers.lows[layer], layers.lows[layer - 1], layers.highs[layer - 1]
    previous_gains = layers.gains[layers.starts[layer - 1] : layers.starts[layer]]
    gains = layers.gains[layers.starts[layer] : layers.starts[layer + 1]]
    previous = layers.previous[layers.starts[layer] : layers.starts[layer + 1]]
    stride = 1
    while 2 * stride <= len(gains):
        stride *= 2
    while stride:  # each pass solves the midpoints between solved points
        for index in range(stride - 1, len(gains), 2 * stride):
            first = np.int64(previous[index - stride]) if index >= stride else min_point
            last = np.int64(previous[index + stride]) if index + stride < len(gains) else max_point
            point, best_gain, best_cut = low + index, -1.0, first
            for cut in range(first, min(last, point) + 1):
                bin_sum = curve.sums[point] - curve.sums[cut]
                bin_size = curve.row_counts[point] - curve.row_counts[cut]
                gain = previous_gains[cut - min_point] + (
                    bin_sum * bin_sum / bin_size if bin_size > 0 else 0.0
                )
                if gain > best_gain:
                    best_gain, best_cut = gain, cut
            gains[index], previous[index] = best_gain, best_cut
        stride //= 2


@kernel
def backtrack_cuts(layers: CutLayers) -> Int64Array:
    """Return the point indices of the optimal inner cuts, of shape (bin_count - 1,)."""
    points = np.empty(len(layers.lows) - 2, np.int64)
    point = layers.lows[-1]
    for layer in range(len(layers.lows) - 1, 1, -1):
        point = np.int64(layers.previous[layers.starts[layer] + point - layers.lows[layer]])
        point = max(point, layers.lows[layer - 1])  # applies only after cancellation
        points[layer - 2] = point
    return points


@kernel
def condition_values(values: Float64Array, bin_count: int) -> Float64Array:
    """Return well-conditioned values with the same optimal bins as the ascending `values`.

    Both arrays have shape (row_count,). The values are scaled and centered. A gap too wide for any
    optimal bin to span is narrowed, because the square of an outlier would otherwise absorb all
    other differences.
    """
    exponent = math.floor(math.log2(max(values[-1] / 2 - values[0] / 2, 1e-300)))
    scale_factor = math.pow(2.0, -float(exponent))
    gap_limit = _compute_gap_limit(
        values,
        scale_factor,
        _find_nth_widest_gap(values, scale_factor, min(bin_count, _MAX_GAP_RANK)),
    )
    result, middle = np.empty(len(values)), len(values) // 2
    result[middle] = 0.0
    for step in (1, -1):
        anchor, base = values[middle] * scale_factor, 0.0
        for row in range(middle + step, len(values) if step > 0 else -1, step):
            value = values[row] * scale_factor
            if abs(value - values[row - step] * scale_factor) > gap_limit:
                anchor, base = value, result[row - step] + step * gap_limit
            result[row] = base + (value - anchor)
    return result


@jit
def _find_nth_widest_gap(values: Float64Array, scale_factor: float, gap_rank: int) -> float:
    """Return the `gap_rank`-th widest scaled gap between adjacent values."""
    widest_gaps = np.zeros(gap_rank)
    for row in range(1, len(values)):
        gap, index = values[row] * scale_factor - values[row - 1] * scale_factor, gap_rank - 1
        if gap > widest_gaps[index]:
            while index and gap > widest_gaps[index - 1]:
                widest_gaps[index] = widest_gaps[index - 1]
                index -= 1
            widest_gaps[index] = gap
    return float(widest_gaps[-1])


@jit_no_alloc
def _compute_gap_limit(values: Float64Array, scale_factor: float, gap_threshold: float) -> float:
    """Return a gap that costs more to span than cutting every gap above `gap_threshold`."""
    squared_error, anchor = 0.0, values[0] * scale_factor
    for row in range(1, len(values)):
        value = values[row] * scale_factor
        if value - values[row - 1] * scale_factor > gap_threshold:
            anchor = value
        squared_error += (value - anchor) ** 2
    return 2 * math.sqrt(squared_error) if squared_error > 0 else math.inf


@kernel
def mark_kmeans_cuts(
    values: Float64Array,
    offsets: Int64Array,
    bin_count: int,
    is_bin_start: BoolArray,
    task_queue: TaskQueue,
) -> BoolArray:
    """Set `is_bin_start` for the groups with at most `MAX_EXHAUSTIVE_VALUES` distinct values.

    `values` and `is_bin_start` have shape (row_count,), and `values[offsets[g]:offsets[g + 1]]` is
    ascending. Return a mask of the skipped groups, of shape (group_count,).
    """
    needs_pruned_search = np.zeros(len(offsets) - 1, np.bool_)
    distinct_starts = np.empty(MAX_EXHAUSTIVE_VALUES + 2, np.int64)
    for group in range(len(needs_pruned_search)):
        start, stop = offsets[group], offsets[group + 1]
        distinct_count = _find_distinct_starts(values[start:stop], distinct_starts)
        needs_pruned_search[group] = distinct_count > MAX_EXHAUSTIVE_VALUES
        if distinct_count <= min(bin_count, MAX_EXHAUSTIVE_VALUES):
            for point in range(distinct_count):
                is_bin_start[start + distinct_starts[point]] = True
        elif distinct_count <= MAX_EXHAUSTIVE_VALUES and not is_cancelled(task_queue):
            conditioned_values = condition_values(values[start:stop], bin_count)
            for point in _solve_exhaustively(
                conditioned_values, distinct_starts[: distinct_count + 1], bin_count, task_queue
            ):
                is_bin_start[start + distinct_starts[min(point, distinct_count - 1)]] = True
    return needs_pruned_search


@jit_no_alloc
def _find_distinct_starts(values: Float64Array, distinct_starts: Int64Array) -> int:
    """Write the first row of each distinct value, then `len(values)`, and return the count.

    The count stops at `MAX_EXHAUSTIVE_VALUES + 1`.
    """
    distinct_count = 0
    for row in range(len(values)):
        if row == 0 or values[row] != values[row - 1]:
            distinct_starts[distinct_count] = row
            distinct_count += 1
            if distinct_count > MAX_EXHAUSTIVE_VALUES:
                break
    distinct_starts[distinct_count] = len(values)
    return distinct_count


@jit
def _solve_exhaustively(
    values: Float64Array, distinct_starts: Int64Array, bin_count: int, task_queue: TaskQueue
) -> Int64Array:
    curve = PrefixSumCurve(np.zeros(len(distinct_starts)), np.zeros(len(distinct_starts)))
    for point in range(1, len(distinct_starts)):
        start, stop = distinct_starts[point - 1], distinct_starts[point]
        curve.row_counts[point] = stop
        curve.sums[point] = curve.sums[point - 1] + (stop - start) * values[start]
    lows, highs = np.zeros(bin_count + 1, np.int64), np.zeros(bin_count + 1, np.int64)
    for layer in range(1, bin_count + 1):
        highs[layer] = len(distinct_starts) - 1 - (bin_count - layer)
        lows[layer] = layer if layer < bin_count else highs[layer]
    return backtrack_cuts(fill_layers(curve, lows, highs, task_queue))
