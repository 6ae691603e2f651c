"""Chooses the feature to split on, given each feature's best split."""

import math

import numpy as np

from polars_mine.kernels.common.impurity import ERROR, compute_x_log_x
from polars_mine.kernels.decision_tree.state import GAIN_RATIO, NodeStatistics
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.types import Float64Array, RecordArray


@jit_no_alloc
def choose_feature(
    splits: RecordArray, root_spans: Float64Array, statistics: NodeStatistics, min_gain: float
) -> int:
    """Return the best feature, or -1 if no gain reaches `min_gain`.

    Ties are common in small nodes. They go to the largest `gap` relative to `root_spans`, which
    generalizes best.
    """
    best_gain = _find_max_gain(splits)
    required_gain = min_gain * statistics.weight - statistics.tolerance
    # For ERROR, the fractional part of the gain is only a tie-breaker.
    is_count = statistics.criterion == ERROR and not statistics.is_weighted
    effective_gain = np.floor(best_gain + statistics.tolerance) if is_count else best_gain
    if best_gain == -math.inf or (min_gain > 0 and effective_gain < required_gain):
        return -1
    if statistics.criterion == GAIN_RATIO and best_gain > statistics.tolerance:
        _convert_to_gain_ratios(splits, statistics, required_gain)
        best_gain = _find_max_gain(splits)
    best_feature, max_margin = -1, -1.0
    for feature in range(len(splits)):
        split = splits[feature]
        if split.gain >= best_gain - statistics.tolerance:
            margin = split.gap / root_spans[feature] if split.gap > 0 else 0.0
            if margin > max_margin:
                best_feature, max_margin = feature, margin
    return best_feature


@jit_inline
def compute_split_information(left_weight: float, weight: float) -> float:
    """Return the entropy of a binary split's two sides, times `weight`."""
    return (
        compute_x_log_x(weight)
        - compute_x_log_x(left_weight)
        - compute_x_log_x(weight - left_weight)
    )


@jit_inline
def _find_max_gain(splits: RecordArray) -> float:
    best_gain = -math.inf
    for feature in range(len(splits)):
        best_gain = max(best_gain, splits[feature].gain)
    return best_gain


@jit_inline
def _convert_to_gain_ratios(
    splits: RecordArray, statistics: NodeStatistics, required_gain: float
) -> None:
    """Exclude gains below the mean, as in C4.5 (Quinlan, 1993), and convert the others to ratios.

    Without the exclusion, splitting off a single row would have a high ratio.
    """
    total_gain = splittable_count = 0.0
    for feature in range(len(splits)):
        if splits[feature].gain > -math.inf:
            total_gain += splits[feature].gain
            splittable_count += 1
    gain_threshold = max(total_gain / splittable_count - statistics.tolerance, required_gain)
    for feature in range(len(splits)):
        split = splits[feature]
        if split.gain >= gain_threshold:
            information = split.information
            if information == 0:
                information = compute_split_information(float(split.left_count), statistics.weight)
            split.gain *= statistics.weight / max(information, statistics.tolerance)
        else:
            split.gain = -math.inf
