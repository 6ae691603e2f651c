"""Computes a node's prediction and impurity."""

import numpy as np

from polars_mine.kernels.common.impurity import ENTROPY, compute_impurity
from polars_mine.kernels.common.sorting import sort_keys
from polars_mine.kernels.decision_tree.state import (
    GAIN_RATIO,
    ClassCounts,
    GrowthOptions,
    NodeStatistics,
    NodeWorkspace,
    Record,
    TreeTarget,
)
from polars_mine.kernels.runtime.decorators import jit_no_alloc
from polars_mine.kernels.runtime.types import UInt32Array

_RELATIVE_TOLERANCE = 1e-12  # relative to the sums from which gains are computed
_LOW_32_BITS = 2**32 - 1


@jit_no_alloc
def summarize_classes(
    node: Record,
    rows: UInt32Array,
    target: TreeTarget,
    options: GrowthOptions,
    buffers: NodeWorkspace,
    counts: ClassCounts,
) -> NodeStatistics:
    """Fill `node`, and label its classes by descending count, then ascending class code."""
    row_count, label_count, class_counts = len(rows), 0, buffers.histogram
    label_counts, label_weights, is_weighted = counts.total, counts.weights, len(target.weights) > 0
    for row in rows:
        class_code = target.classes[row]
        if class_counts[class_code] == 0:
            buffers.class_ranking[label_count] = class_code
            label_count += 1
        class_counts[class_code] += 1
    ranking = buffers.class_ranking[:label_count]
    for i in range(label_count):
        ranking[i] -= np.int64(class_counts[ranking[i]]) << 32
    sort_keys(ranking)
    for label in range(label_count):
        class_code = ranking[label] & _LOW_32_BITS
        buffers.class_labels[class_code], label_counts[label] = label, class_counts[class_code]
        label_weights[label] = 0.0 if is_weighted else class_counts[class_code]
        class_counts[class_code] = 0
    for i in range(row_count):
        buffers.labels[i] = buffers.class_labels[target.classes[rows[i]]]
    majority, weight = 0, float(row_count)
    if is_weighted:
        for i in range(row_count):
            label_weights[buffers.labels[i]] += target.weights[rows[i]]
        weight = max_weight = 0.0
        for label in range(label_count):
            weight, max_weight = (
                weight + label_weights[label],
                max(max_weight, label_weights[label]),
            )
        min_code = _LOW_32_BITS
        for label in range(label_count):
            is_tied = label_weights[label] >= max_weight * (1 - _RELATIVE_TOLERANCE)
            if is_tied and ranking[label] & _LOW_32_BITS < min_code:
                majority, min_code = label, ranking[label] & _LOW_32_BITS
    criterion = ENTROPY if options.criterion == GAIN_RATIO else options.criterion
    node.value = ranking[majority] & _LOW_32_BITS
    node.errors = row_count - np.int64(label_counts[majority])
    node.weight, node.error_weight = weight, weight - label_weights[majority]
    node.impurity = compute_impurity(criterion, label_weights[:label_count], weight)
    return NodeStatistics(
        row_count,
        label_count,
        0.0,
        0.0,
        _RELATIVE_TOLERANCE * weight,
        options.criterion,
        options.min_leaf_size,
        weight,
        is_weighted,
    )


@jit_no_alloc
def summarize_values(
    node: Record, rows: UInt32Array, target: TreeTarget, options: GrowthOptions, counts: ClassCounts
) -> NodeStatistics:
    values, origin, is_weighted = target.values, target.values[rows[0]], len(target.weights) > 0
    weight = mean_offset = sum_of_squares = 0.0
    for row in rows:
        row_weight = target.weights[row] if is_weighted else 1.0
        weight += row_weight
        mean_offset += row_weight * (values[row] - origin)
    mean_offset /= weight
    for row in rows:
        row_weight = target.weights[row] if is_weighted else 1.0
        sum_of_squares += row_weight * ((values[row] - origin) - mean_offset) ** 2
    node.value, node.errors, node.impurity = origin + mean_offset, 0, sum_of_squares / weight
    node.weight = counts.weights[0] = weight
    tolerance = _RELATIVE_TOLERANCE * sum_of_squares
    return NodeStatistics(
        len(rows),
        1,
        origin,
        mean_offset,
        tolerance,
        options.criterion,
        options.min_leaf_size,
        weight,
        is_weighted,
    )
