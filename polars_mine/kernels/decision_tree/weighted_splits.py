"""Split gains from sums of weights: for weighted rows, and for multiway splits.

A gain is the parent's cost minus the costs of its branches. In regression, a branch's cost is its
sum of squared residuals, less a term that is the same for every split.
"""

import math

import numpy as np

from polars_mine.kernels.common.impurity import ENTROPY, ERROR, compute_gini, compute_impurity
from polars_mine.kernels.decision_tree.state import (
    GAIN_RATIO,
    VARIANCE,
    ClassCounts,
    CutPoint,
    NodeStatistics,
    Record,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.types import Float64Array, RecordArray

# Fractional weights leave no integer step below which to break ties, so the tie-breaker is small.
_WEIGHTED_TIE_BREAKER = 1e-3
_MIN_WEIGHT = 1e-100


@jit_inline
def get_bucket_weight(bucket: Record, statistics: NodeStatistics) -> float:
    return float(bucket.weight) if statistics.is_weighted else float(bucket.count)


@jit_no_alloc
def compute_branch_cost(weights: Float64Array, total: float, statistics: NodeStatistics) -> float:
    """Return the cost of a branch with label `weights` and the residual sum `total`."""
    weights, weight = weights[: statistics.label_count], _MIN_WEIGHT
    for label_weight in weights:
        weight += max(label_weight, 0.0)
    if statistics.criterion == VARIANCE:
        # A weight that is only the rounding error of a subtraction must not be a divisor.
        return -total * (total / max(weight, 1e-14 * statistics.weight))
    criterion = ENTROPY if statistics.criterion == GAIN_RATIO else statistics.criterion
    impurity = compute_impurity(criterion, weights, weight)
    if criterion == ERROR:
        tie_breaker = _WEIGHTED_TIE_BREAKER if statistics.is_weighted else 1.0
        impurity += tie_breaker * compute_gini(weights, weight) / statistics.row_count
    return weight * impurity


@jit_inline
def start_weighted_sweep(statistics: NodeStatistics, counts: ClassCounts) -> float:
    """Put all the weight on the right, and return the node's cost."""
    for label in range(statistics.label_count):
        counts.left_weights[label], counts.right_weights[label] = 0.0, counts.weights[label]
    return compute_branch_cost(counts.right_weights, 0.0, statistics)


@jit_inline
def move_bucket_left(bucket: Record, statistics: NodeStatistics, counts: ClassCounts) -> None:
    weight = get_bucket_weight(bucket, statistics)
    counts.left_weights[bucket.label] += weight
    counts.right_weights[bucket.label] -= weight


@jit_no_alloc
def find_weighted_cut(
    buckets: RecordArray, statistics: NodeStatistics, counts: ClassCounts
) -> CutPoint:
    """Like `find_best_cut`, for weighted rows."""
    parent_cost, left_count, total = start_weighted_sweep(statistics, counts), 0, 0.0
    best_gain, best_index, best_left_count = -math.inf, -1, 0
    for i in range(len(buckets) - 1):
        move_bucket_left(buckets[i], statistics, counts)
        left_count += int(np.int64(buckets[i].count))
        total += buckets[i].total
        smaller_count = min(left_count, statistics.row_count - left_count)
        if buckets[i].key != buckets[i + 1].key and smaller_count >= statistics.min_leaf_size:
            gain = parent_cost - compute_branch_cost(counts.left_weights, total, statistics)
            gain -= compute_branch_cost(counts.right_weights, total, statistics)
            if gain > best_gain + statistics.tolerance:
                best_gain, best_index, best_left_count = gain, i, left_count
    return best_gain, best_index, best_left_count
