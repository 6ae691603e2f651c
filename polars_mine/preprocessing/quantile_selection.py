"""Finds the cuts of a few equal-frequency bins in a long column, without a full sort.

A sample brackets each cut (Floyd and Rivest, 1975). One pass then counts the values below each
bracket and gathers those inside, which are few enough to sort. The sample affects only the cost.
"""

import numpy as np

from polars_mine.kernels.preprocessing.quantile_bins import gather_between, mark_quantiles
from polars_mine.kernels.runtime.types import BoolArray, Float64Array

MIN_ROWS_FOR_SELECTION = 2**18
_SAMPLE_SIZE = 2**15
_MAX_BIN_COUNT = 16


def select_quantiles(values: Float64Array, bin_count: int) -> tuple[Float64Array, BoolArray] | None:
    """Return the sorted values near the extremes and the cuts, and a mask of the bin starts.

    Return None if the caller must sort: the column is short, contains infinity, or has a cut
    outside its bracket.
    """
    if (
        len(values) < MIN_ROWS_FOR_SELECTION
        or bin_count > _MAX_BIN_COUNT
        or (bounds := _estimate_brackets(values, bin_count)) is None
    ):
        return None
    counts, candidates = np.zeros(len(bounds), np.int64), np.empty(len(values))
    candidates = np.sort(candidates[: gather_between(values, bounds, counts, candidates)])
    # Brackets alternate with gaps. The rows of a gap are attributed to the preceding candidate.
    interval_sizes = np.diff(counts, prepend=0)
    bracket_sizes, gap_sizes = interval_sizes[::2], interval_sizes[1::2]
    ranks = np.arange(len(candidates) + 1)
    ranks[:-1] += np.repeat(np.append(0, np.cumsum(gap_sizes)), bracket_sizes)
    ranks[-1] = counts[-1]
    is_bin_start = np.zeros(len(candidates), np.bool_)
    mark_quantiles(candidates, ranks, np.array([0, len(candidates)]), bin_count, is_bin_start)
    # A gap affects the cuts only if it is heavy or contains an edge. It is then adjacent to a cut.
    gap_values = candidates[np.cumsum(bracket_sizes)[:-1][gap_sizes > 0] - 1]
    cuts = np.flatnonzero(is_bin_start)
    cut_values = candidates[np.append(cuts - 1, cuts)]
    if np.isinf(candidates[[0, -1]]).any() or np.isin(cut_values, gap_values).any():
        return None
    return candidates, is_bin_start


def _estimate_brackets(values: Float64Array, bin_count: int) -> Float64Array | None:
    """Return ascending bounds: above the minimum, around each cut, and around the maximum."""
    sample = values[:: len(values) // _SAMPLE_SIZE]
    distinct_values, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    if len(distinct_values) < 4 * bin_count:
        return None
    sample_ranks = np.arange(1, bin_count) * counts.sum() / bin_count
    margin = 2 * np.sqrt(counts.sum())  # at least four standard deviations of a sample rank
    brackets = np.cumsum(counts).searchsorted(sample_ranks[:, None] + [-margin, margin])
    # A bracket excludes its lower bound, and its last value cannot be adjacent to the cut.
    brackets += [-2, 2]
    indices = np.concatenate([[0], brackets.ravel(), [len(distinct_values) - 2]])
    return np.append(distinct_values[indices], np.inf) if (np.diff(indices) >= 0).all() else None
