"""Finds the best cut point in a sorted array of buckets.

For class counts c that sum to n, `n * gini` is `n - sum(c * c) / n` and `n * entropy` is `n log n -
sum(c log c)`. Moving a bucket across the cut changes one term of either sum.
"""

import math

import numpy as np

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.common.impurity import ENTROPY, ERROR, compute_x_log_x
from polars_mine.kernels.decision_tree.state import (
    GAIN_RATIO,
    MISSING,
    VARIANCE,
    ClassCounts,
    CutPoint,
    NodeStatistics,
    Record,
)
from polars_mine.kernels.decision_tree.weighted_splits import find_weighted_cut
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import count_trailing_zeros
from polars_mine.kernels.runtime.types import Float64Array, RecordArray, UInt32Array


@jit_inline
def _uses_squared_counts(criterion: int) -> bool:
    return criterion != ENTROPY and criterion != GAIN_RATIO


@kernel_no_alloc
def fill_criterion_terms(terms: Float64Array, criterion: int) -> None:
    """Set `terms[c]` to `c * c`, or to `c log c` for the entropy criteria.

    `terms` has shape (max_group_size + 1,).
    """
    uses_squares = _uses_squared_counts(criterion)
    for count in range(len(terms)):
        terms[count] = (
            float(count) * float(count) if uses_squares else compute_x_log_x(float(count))
        )


@jit_inline
def _has_min_leaf_size(left_count: int, statistics: NodeStatistics) -> bool:
    return min(left_count, statistics.row_count - left_count) >= statistics.min_leaf_size


@jit_no_alloc
def _find_regression_cut(buckets: RecordArray, statistics: NodeStatistics) -> CutPoint:
    best_gain, best_index, best_left_count = -math.inf, -1, 0
    left_count, total = 0, 0.0
    for i in range(len(buckets) - 1):
        left_count += int(np.int64(buckets[i].count))
        total += buckets[i].total
        if buckets[i].key != buckets[i + 1].key and _has_min_leaf_size(left_count, statistics):
            # Residuals sum to zero, so the right side's total is the left's negated.
            gain = (
                total
                * total
                * (
                    statistics.row_count
                    / (float(left_count) * float(statistics.row_count - left_count))
                )
            )
            if gain > best_gain + statistics.tolerance:
                best_gain, best_index, best_left_count = gain, i, left_count
    return best_gain, best_index, best_left_count


@jit_inline
def _compute_error_reduction(counts: ClassCounts, label_count: int) -> float:
    max_left = max_right = 0.0
    for label in range(label_count):
        left = float(counts.left[label])
        max_left, max_right = max(max_left, left), max(max_right, counts.total[label] - left)
    return max_left + max_right - float(counts.total[0])


@jit_inline
def _start_sweep(statistics: NodeStatistics, counts: ClassCounts) -> float:
    """Reset the left counts to zero, and return the sum of the node's terms."""
    total = 0.0
    for label in range(statistics.label_count):
        counts.left[label] = 0
        total += counts.terms[counts.total[label]]
    return total


@jit_inline
def _compute_gain(
    left_sum: float,
    right_sum: float,
    parent_sum: float,
    left_count: int,
    statistics: NodeStatistics,
    counts: ClassCounts,
) -> float:
    """Return a cut's gain from the term sums of both children and of their parent."""
    row_count, terms = statistics.row_count, counts.terms
    if not _uses_squared_counts(statistics.criterion):
        return float(
            (left_sum - terms[left_count])
            + (right_sum - terms[row_count - left_count])
            - (parent_sum - terms[row_count])
        )
    gain = left_sum / left_count + right_sum / (row_count - left_count) - parent_sum / row_count
    # Most cuts leave the error count unchanged. The Gini gain, scaled below 1, breaks ties.
    return (
        _compute_error_reduction(counts, statistics.label_count) + gain / row_count
        if statistics.criterion == ERROR
        else gain
    )


@jit_no_alloc
def _find_classification_cut(
    buckets: RecordArray, statistics: NodeStatistics, counts: ClassCounts
) -> CutPoint:
    terms, parent_sum = counts.terms, _start_sweep(statistics, counts)
    left_sum, right_sum, left_count = 0.0, parent_sum, 0
    best_gain, best_index, best_left_count = -math.inf, -1, 0
    for i in range(len(buckets) - 1):
        label, moved_count = buckets[i].label, buckets[i].count
        left = counts.left[label]
        right = counts.total[label] - left
        left_sum += terms[left + moved_count] - terms[left]
        right_sum += terms[right - moved_count] - terms[right]
        counts.left[label] = left + moved_count
        left_count += int(np.int64(moved_count))
        if buckets[i].key != buckets[i + 1].key and _has_min_leaf_size(left_count, statistics):
            gain = _compute_gain(left_sum, right_sum, parent_sum, left_count, statistics, counts)
            if gain > best_gain + statistics.tolerance:
                best_gain, best_index, best_left_count = gain, i, left_count
    return best_gain, best_index, best_left_count


@jit_inline
def find_best_cut(
    buckets: RecordArray, statistics: NodeStatistics, counts: ClassCounts
) -> CutPoint:
    """Return the first best cut between unequal keys. Its index is -1 if no cut is valid."""
    if statistics.is_weighted:
        return find_weighted_cut(buckets, statistics, counts)
    if statistics.criterion == VARIANCE:
        return _find_regression_cut(buckets, statistics)
    return _find_classification_cut(buckets, statistics, counts)


@jit_inline
def _set_threshold(split: Record, low: float, high: float) -> None:
    midpoint = low / 2 + high / 2
    # The midpoint of adjacent floats may round up to `high`, and would not separate them.
    split.threshold = midpoint if low <= midpoint < high or high == MISSING else low
    split.gap = 0.0 if high == MISSING else high / 2 - low / 2


@jit_inline
def find_ordered_split(
    buckets: RecordArray,
    scratch: RecordArray,
    statistics: NodeStatistics,
    counts: ClassCounts,
    split: Record,
) -> None:
    """Find the best threshold, and the side for missing values that maximizes the gain."""
    gain, index, left_count = find_best_cut(buckets, statistics, counts)
    split.gain, split.left_count = gain, left_count
    if index >= 0:
        _set_threshold(split, buckets[index].key, buckets[index + 1].key)
    present_count = len(buckets)
    while present_count > 1 and buckets[present_count - 1].key == MISSING:
        present_count -= 1
    missing_count = len(buckets) - present_count
    split.span = buckets[present_count - 1].key / 2 - buckets[0].key / 2
    split.missing_left = missing_count == 0 and 2 * left_count > statistics.row_count
    if missing_count > 0:
        copy_array(scratch, buckets[present_count:])
        copy_array(scratch[missing_count:], buckets[:present_count])
        missing_left_gain, index, left_count = find_best_cut(
            scratch[: len(buckets)], statistics, counts
        )
        if index >= missing_count and missing_left_gain > gain + statistics.tolerance:
            split.gain, split.left_count, split.missing_left = missing_left_gain, left_count, True
            _set_threshold(split, scratch[index].key, scratch[index + 1].key)


@jit_inline
def find_histogram_split(
    levels: Float64Array,
    band_bits: int,
    band_mask: np.uint64,
    histogram: UInt32Array,
    statistics: NodeStatistics,
    counts: ClassCounts,
    split: Record,
) -> None:
    """Like `find_ordered_split`, for a class histogram without missing values. Clears `histogram`.

    Moving one level at a time is faster than building buckets.
    """
    parent_sum, left_count = _start_sweep(statistics, counts), 0
    gain = split.gain = -math.inf
    min_value = previous_value = math.inf
    while band_mask:
        band = count_trailing_zeros(band_mask)
        band_mask &= band_mask - np.uint64(1)
        for level in range(band << band_bits, (band + 1) << band_bits):
            previous_count, left_sum, right_sum = left_count, 0.0, 0.0
            for label in range(statistics.label_count):
                index = np.uint64(level * statistics.label_count + label)
                moved_count, histogram[index] = histogram[index], 0
                left = counts.left[label] + moved_count
                counts.left[label] = left
                left_count += int(np.int64(moved_count))
                left_sum += counts.terms[left]
                right_sum += counts.terms[counts.total[label] - left]
            if left_count == previous_count:
                continue
            # `gain` belongs to the cut between the previous level and this one.
            if gain > split.gain + statistics.tolerance:
                split.gain, split.left_count = gain, previous_count
                _set_threshold(split, previous_value, levels[level])
            min_value, previous_value, gain = (
                min(min_value, levels[level]),
                levels[level],
                -math.inf,
            )
            if _has_min_leaf_size(left_count, statistics):
                gain = _compute_gain(
                    left_sum, right_sum, parent_sum, left_count, statistics, counts
                )
    split.span, split.missing_left = (
        previous_value / 2 - min_value / 2,
        2 * split.left_count > statistics.row_count,
    )
