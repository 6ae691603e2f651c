"""Exact k-means bins for many distinct values, by branch and bound over candidate cuts.

The sorted values are split into blocks. Moving a block's rows to its minimum and maximum, while
keeping their sum, cannot lower the optimal gain, and leaves one candidate cut inside the block. A
block is pruned when this upper bound, for every cut through it, is below the gain of a feasible
solution. The other blocks are subdivided until none is divisible, so the result is exact.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.core.memory import check_memory
from polars_mine.kernels.preprocessing.kmeans_bins import (
    CutLayers,
    PrefixSumCurve,
    backtrack_cuts,
    condition_values,
    fill_layers,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array

_SUBDIVISION_COUNT = 16  # per block, both by row count and by value
_RELATIVE_TOLERANCE = 1e-11  # prevents rounding error from pruning the optimal cut


class _CutSearchState(NamedTuple):
    candidate_cuts: Int64Array  # row indices, including 0 and the row count
    is_divisible: BoolArray  # whether a cut may also lie before the next candidate
    min_cuts: Float64Array  # the minimum row index of each cut, including both endpoints
    max_cuts: Float64Array


def find_optimal_cuts(values: Float64Array, bin_count: int, task_queue: TaskQueue) -> Int64Array:
    """Return the first row of each bin but the first.

    `values` are ascending, and more than `bin_count` of them are distinct.
    """
    value_count, conditioned_values = len(values), condition_values(values, bin_count)
    ends = np.array([0, value_count])
    min_cuts, max_cuts = np.zeros(bin_count + 1), np.full(bin_count + 1, float(value_count))
    min_cuts[-1], max_cuts[0] = value_count, 0
    initial_search = _CutSearchState(ends, np.array([True]), min_cuts, max_cuts)
    search = _subdivide_blocks(values, initial_search, ends, np.array([0]), max(256, 8 * bin_count))
    while True:
        sums = np.cumsum(np.add.reduceat(conditioned_values, search.candidate_cuts[:-1]))
        exact_curve = PrefixSumCurve(search.candidate_cuts.astype(np.float64), np.append(0.0, sums))
        layers = _solve_layers(exact_curve, search.min_cuts, search.max_cuts, task_queue)
        blocks = np.flatnonzero(search.is_divisible)
        if not len(blocks) or is_cancelled(task_queue):
            cuts = search.candidate_cuts[backtrack_cuts(layers)]
            return np.compress(cuts < value_count, cuts)
        search = _prune_candidates(
            values,
            search,
            _build_upper_bound_curve(conditioned_values, search, exact_curve),
            layers,
            task_queue,
        )


def _solve_layers(
    curve: PrefixSumCurve, min_cuts: Float64Array, max_cuts: Float64Array, task_queue: TaskQueue
) -> CutLayers:
    lows = np.searchsorted(curve.row_counts, min_cuts)
    highs = np.searchsorted(curve.row_counts, max_cuts, side="right") - 1
    byte_count = 40.0 * (highs - lows + 1).sum()
    check_memory(byte_count, f"Finding {len(lows) - 1:,} k-means bins", "Reduce `bins`.")
    return fill_layers(curve, lows, highs, task_queue)


def _build_upper_bound_curve(
    conditioned_values: Float64Array, search: _CutSearchState, exact_curve: PrefixSumCurve
) -> PrefixSumCurve:
    """Add to `exact_curve` the upper-bound cut inside each divisible block."""
    blocks = np.flatnonzero(search.is_divisible)
    starts, stops = search.candidate_cuts[blocks], search.candidate_cuts[blocks + 1]
    block_min, block_max, sizes = (
        conditioned_values[starts],
        conditioned_values[stops - 1],
        stops - starts,
    )
    sum_deficit = sizes * block_max - np.diff(exact_curve.sums)[blocks]
    count_at_min = np.divide(
        sum_deficit, block_max - block_min, out=sizes / 2, where=block_max > block_min
    )
    count_at_min = np.clip(count_at_min, 1, sizes - 1)
    return PrefixSumCurve(
        np.insert(exact_curve.row_counts, blocks + 1, starts + count_at_min),
        np.insert(
            exact_curve.sums, blocks + 1, exact_curve.sums[blocks] + count_at_min * block_min
        ),
    )


def _prune_candidates(
    values: Float64Array,
    search: _CutSearchState,
    curve: PrefixSumCurve,
    exact_layers: CutLayers,
    task_queue: TaskQueue,
) -> _CutSearchState:
    """Keep the points of `curve` that can reach the feasible gain, and subdivide their blocks."""
    value_count, min_cuts, max_cuts = len(values), search.min_cuts, search.max_cuts
    forward_layers = _solve_layers(curve, min_cuts, max_cuts, task_queue)
    reversed_curve = PrefixSumCurve(
        value_count - curve.row_counts[::-1], curve.sums[-1] - curve.sums[::-1]
    )
    backward_layers = _solve_layers(
        reversed_curve, value_count - max_cuts[::-1], value_count - min_cuts[::-1], task_queue
    )
    total_gains = forward_layers.gains + backward_layers.gains[::-1]
    # Keep at least one candidate for every cut, despite rounding error.
    gain_lower_bound = min(
        exact_layers.gains[-1], np.maximum.reduceat(total_gains, forward_layers.starts[:-1]).min()
    )
    state_indices = np.flatnonzero(total_gains >= gain_lower_bound * (1 - _RELATIVE_TOLERANCE))
    layer = np.searchsorted(forward_layers.starts, state_indices, side="right") - 1
    rows = curve.row_counts[
        state_indices - forward_layers.starts[layer] + forward_layers.lows[layer]
    ]
    # For a candidate cut, floor == ceiling. For an upper-bound cut, they delimit its block.
    floor = np.searchsorted(search.candidate_cuts, rows, side="right") - 1
    ceiling = np.searchsorted(search.candidate_cuts, rows)
    layer_starts = np.searchsorted(layer, np.arange(len(min_cuts)))
    min_cuts = np.maximum.accumulate(
        np.minimum.reduceat(search.candidate_cuts[floor], layer_starts)
    )
    max_cuts = np.maximum.accumulate(
        np.maximum.reduceat(search.candidate_cuts[ceiling], layer_starts)
    )
    bounded_search = search._replace(
        min_cuts=min_cuts.astype(float), max_cuts=max_cuts.astype(float)
    )
    retained_cuts = search.candidate_cuts[np.union1d(floor, ceiling)]
    return _subdivide_blocks(
        values, bounded_search, retained_cuts, np.unique(floor[floor < ceiling]), _SUBDIVISION_COUNT
    )


def _subdivide_blocks(
    values: Float64Array,
    search: _CutSearchState,
    retained_cuts: Int64Array,
    blocks: Int64Array,
    subdivision_count: int,
) -> _CutSearchState:
    """Return a search over `retained_cuts` and the subdivisions of `blocks`."""
    starts, stops = search.candidate_cuts[blocks], search.candidate_cuts[blocks + 1]
    fractions = np.arange(1, subdivision_count)[:, None] / subdivision_count
    block_min, block_max = values[starts], values[stops - 1]
    quantile_splits = values[starts + (fractions * (stops - starts)).astype(np.int64)]
    uniform_splits = (1 - fractions) * block_min + fractions * block_max
    split_values = np.clip(
        [quantile_splits, uniform_splits], block_min, np.nextafter(block_max, -np.inf)
    )
    candidate_cuts = np.union1d(
        retained_cuts, np.searchsorted(values, split_values.ravel(), side="right")
    )
    left, right = candidate_cuts[:-1], candidate_cuts[1:]
    is_in_block = np.searchsorted(starts, left, "right") > np.searchsorted(stops, left, "right")
    return search._replace(
        candidate_cuts=candidate_cuts, is_divisible=is_in_block & (values[left] < values[right - 1])
    )
