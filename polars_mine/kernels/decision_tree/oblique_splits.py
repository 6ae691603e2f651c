"""The linear combination that a node may split on, in addition to the single features.

It is the least-squares fit of the target, or of the indicator of the node's largest class. For two
classes, that is Fisher's linear discriminant (Hastie, Tibshirani and Friedman, 2009, section 4.3).
"""

import math

import numpy as np

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.common.sorting import sort_pairs
from polars_mine.kernels.decision_tree.buckets import compute_residual
from polars_mine.kernels.decision_tree.state import (
    MAX_TERMS,
    VARIANCE,
    NodeStatistics,
    ObliqueWorkspace,
    TreeFeatures,
    TreeTarget,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.types import Float64Array, UInt32Array

MIN_ROWS_PER_TERM = 8
_RIDGE = 1e-6  # added to the diagonal of the correlation matrix
_MIN_RELATIVE_TERM = 0.05  # of the largest term, in standard deviations
_SIGNIFICANT_DIGITS = 4
_MAX_COEFFICIENT = 1e100


@jit_no_alloc
def project_rows(
    rows: UInt32Array,
    features: TreeFeatures,
    target: TreeTarget,
    statistics: NodeStatistics,
    labels: UInt32Array,
    workspace: ObliqueWorkspace,
) -> bool:
    """Write the combination of `rows` to the last feature, and sort them by it into `order`.

    Return False if it has fewer than two terms. `labels` is aligned with `rows`.
    """
    if len(rows) < 2 * MIN_ROWS_PER_TERM:
        return False
    responses, total = workspace.keys[: len(rows)], 0.0
    for i in range(len(rows)):
        is_regression = statistics.criterion == VARIANCE
        responses[i] = (
            compute_residual(target, rows[i], statistics) if is_regression else labels[i] == 0
        )
        total += _get_weight(target, rows[i]) * responses[i]
    for i in range(len(rows)):
        responses[i] -= total / statistics.weight
    term_count = _select_terms(rows, features, target, statistics, workspace)
    if term_count < 2:
        return False
    _solve_least_squares(rows, features.values, target, term_count, workspace)
    if _set_coefficients(term_count, workspace) < 2:
        return False
    projections = features.values[len(features.values) - 1]
    for row in rows:
        projections[row] = 0.0
    for feature in range(len(features.values) - 1):
        coefficient, values = workspace.coefficients[feature], features.values[feature]
        if coefficient != 0:
            for row in rows:
                projections[row] += coefficient * values[row]
    return _sort_rows(rows, projections, workspace)


@jit_inline
def _get_weight(target: TreeTarget, row: np.uint32) -> float:
    return float(target.weights[row]) if len(target.weights) else 1.0


@jit_no_alloc
def _select_terms(
    rows: UInt32Array,
    features: TreeFeatures,
    target: TreeTarget,
    statistics: NodeStatistics,
    workspace: ObliqueWorkspace,
) -> int:
    """Put the usable features that correlate most with the responses first in `terms`.

    A feature is usable if it varies and has no missing value in `rows`. Return the term count.
    """
    usable_count = 0
    for feature in features.linear_features:
        values = features.values[feature]
        origin, offset, span = values[rows[0]], 0.0, 0.0
        for row in rows:
            offset += _get_weight(target, row) * (values[row] - origin)
            span = max(span, abs(values[row] - origin))
        if not (1e-300 < span < math.inf and abs(offset) < math.inf):
            continue
        mean, inverse_span = origin + offset / statistics.weight, 1 / span
        sum_of_squares = covariance = 0.0
        for i in range(len(rows)):
            deviation, weight = (
                (values[rows[i]] - mean) * inverse_span,
                _get_weight(target, rows[i]),
            )
            sum_of_squares += weight * deviation * deviation
            covariance += weight * deviation * workspace.keys[i]
        if sum_of_squares > 0:
            norm = math.sqrt(sum_of_squares)
            workspace.means[feature], workspace.scales[feature] = mean, inverse_span / norm
            workspace.terms[usable_count] = feature
            workspace.term_keys[usable_count] = -abs(covariance) / norm
            usable_count += 1
    sort_pairs(workspace.term_keys[:usable_count], workspace.terms[:usable_count])
    return min(usable_count, MAX_TERMS, len(rows) // MIN_ROWS_PER_TERM)


@jit_no_alloc
def _solve_least_squares(
    rows: UInt32Array,
    values: Float64Array,
    target: TreeTarget,
    term_count: int,
    workspace: ObliqueWorkspace,
) -> None:
    """Write the coefficients of the standardized terms to `term_keys`, by elimination."""
    system, point, size = workspace.system, workspace.term_keys, term_count + 1
    for j in range(term_count):
        fill_array(system[j], 0.0)
        system[j, j] = _RIDGE
    for i in range(len(rows)):
        for j in range(term_count):
            feature = workspace.terms[j]
            point[j] = (values[feature, rows[i]] - workspace.means[feature]) * workspace.scales[
                feature
            ]
        point[term_count], weight = workspace.keys[i], _get_weight(target, rows[i])
        for j in range(term_count):
            equation, factor = system[j], weight * point[j]
            for k in range(size):
                equation[k] += factor * point[k]
    for pivot in range(term_count):
        for j in range(term_count):
            factor = 0.0 if j == pivot else system[j, pivot] / system[pivot, pivot]
            for k in range(size):
                system[j, k] -= factor * system[pivot, k]
    for j in range(term_count):
        point[j] = system[j, term_count] / system[j, j]


@jit_inline
def _set_coefficients(term_count: int, workspace: ObliqueWorkspace) -> int:
    """Round the coefficients for reading, with 1 for the largest term. Return the nonzero count."""
    solution, largest, nonzero_count = workspace.term_keys, 0, 0
    fill_array(workspace.coefficients, 0.0)
    for j in range(term_count):
        largest = j if abs(solution[j]) > abs(solution[largest]) else largest
    for j in range(term_count):
        if abs(solution[j]) > _MIN_RELATIVE_TERM * abs(solution[largest]):
            feature, ratio = workspace.terms[j], solution[j] / solution[largest]
            value = ratio * (workspace.scales[feature] / workspace.scales[workspace.terms[largest]])
            if 1 / _MAX_COEFFICIENT < abs(value) < _MAX_COEFFICIENT:
                exponent = _SIGNIFICANT_DIGITS - 1 - np.floor(math.log10(abs(value)))
                power = 10.0 ** abs(exponent)
                rounded = (
                    np.rint(value * power) / power
                    if exponent > 0
                    else np.rint(value / power) * power
                )
                workspace.coefficients[feature], workspace.sizes[feature] = rounded, abs(ratio)
                nonzero_count += 1
    return nonzero_count


@jit_no_alloc
def _sort_rows(rows: UInt32Array, values: Float64Array, workspace: ObliqueWorkspace) -> bool:
    """Bucket sort `rows` by `values` into `order`. Return False if all equal or overflow."""
    low, high, total, row_count = math.inf, -math.inf, 0.0, len(rows)
    for row in rows:
        low, high, total = min(low, values[row]), max(high, values[row]), total + 0.0 * values[row]
    if not (total == 0 and 1e-290 < high - low < math.inf):
        return False
    bucket_count = row_count // 2
    offsets, factor = workspace.offsets[: bucket_count + 2], (bucket_count - 1) / (high - low)
    fill_array(offsets, 0)
    for row in rows:
        offsets[int((values[row] - low) * factor) + 2] += 1
    for bucket in range(bucket_count):
        offsets[bucket + 2] += offsets[bucket + 1]
    keys, sorted_rows = workspace.keys, workspace.sorted_rows
    for row in rows:
        bucket = int((values[row] - low) * factor) + 1
        keys[offsets[bucket]], sorted_rows[offsets[bucket]] = values[row], row
        offsets[bucket] += 1
    for bucket in range(bucket_count):
        start, end = offsets[bucket], offsets[bucket + 1]
        if end - start > 1:
            sort_pairs(keys[start:end], sorted_rows[start:end])
    for i in range(row_count):
        workspace.order[i] = sorted_rows[i]
    return True
