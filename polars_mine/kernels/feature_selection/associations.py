"""Association measures for pairs of features, over the rows where both are present."""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.decision_tree.state import MISSING, Record
from polars_mine.kernels.runtime.decorators import jit_fastmath, jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Int64Array,
    RecordArray,
    make_record_dtype,
)

# `correlation` is Pearson's |r|, the correlation ratio, or Cramér's V. `statistic` is F, or
# chi-squared for a nominal pair. The gains need a nominal pair, and `variance` a numeric pair.
ASSOCIATION_DTYPE = make_record_dtype("correlation statistic gain gain_ratio variance", np.float64)

# Accumulators of one category. The counts are zero between uses.
LEVEL_DTYPE = make_record_dtype("count cell_count", np.int64)
MEAN_DTYPE = make_record_dtype("count origin offset", np.float64)

SELF_REFERENCE = -1  # as a reference feature: pair each feature with itself


class AssociationInput(NamedTuple):
    values: Float64Array  # (features, rows); categories are numbered from 0
    is_nominal: BoolArray
    level_count: int  # greater than every category code
    offsets: Int64Array  # (groups + 1,)


class AssociationWorkspace(NamedTuple):
    means: RecordArray
    levels: RecordArray
    last_row: Int64Array  # head of each category's linked list of rows; 1-based, 0 if empty
    previous_row: Int64Array  # next link of each row


@kernel
def measure_associations(
    matrix: AssociationInput,
    reference_features: Int64Array,
    is_requested: BoolArray,
    associations: RecordArray,
    task_queue: TaskQueue,
) -> None:
    """Measure each requested feature against its group's reference feature. A task is a feature.

    `reference_features` has shape (groups,). `is_requested` and the output `associations` have
    shape (groups, features).
    """
    workspace = AssociationWorkspace(
        np.zeros(matrix.level_count, MEAN_DTYPE),
        np.zeros(matrix.level_count, LEVEL_DTYPE),
        np.zeros(matrix.level_count, np.int64),
        np.empty(matrix.values.shape[1], np.int64),
    )
    feature = claim_task(task_queue)
    while feature >= 0:
        for group in range(len(reference_features)):
            if is_requested[group, feature] and not is_cancelled(task_queue):
                reference = (
                    feature
                    if reference_features[group] == SELF_REFERENCE
                    else reference_features[group]
                )
                _measure_pair(
                    matrix, group, feature, reference, workspace, associations[group, feature]
                )
        feature = claim_task(task_queue)


@jit_inline
def _is_complete_pair(x: float, y: float) -> bool:
    return (x != MISSING) & (y != MISSING)


@jit_no_alloc
def _measure_pair(
    matrix: AssociationInput,
    group: int,
    feature: int,
    reference: int,
    workspace: AssociationWorkspace,
    association: Record,
) -> None:
    start, end = matrix.offsets[group], matrix.offsets[group + 1]
    while start < end and not _is_complete_pair(
        matrix.values[feature, start], matrix.values[reference, start]
    ):
        start += 1
    if start == end:
        return
    if matrix.is_nominal[reference] and not matrix.is_nominal[feature]:
        feature, reference = reference, feature
    x, y = matrix.values[feature][start:end], matrix.values[reference][start:end]
    if matrix.is_nominal[reference]:
        _measure_nominal_pair(x, y, workspace, association)
    elif matrix.is_nominal[feature]:
        _measure_mixed_pair(x, y, workspace.means, association)
    else:
        _measure_numeric_pair(x, y, association)


@jit_inline
def _compute_deviation(value: float, origin: float, offset: float, is_complete: bool) -> float:
    # Compiled without fastmath, which could add `offset` to a much larger `origin` first.
    return (value - origin) - offset if is_complete else 0.0


@jit_fastmath
def _summarize_column(x: Float64Array, y: Float64Array) -> tuple[float, float, float]:
    """Return the count of complete pairs, the mean of `x` minus `x[0]`, and a scale factor.

    The squares of deviations multiplied by the factor neither overflow nor underflow.
    """
    row_count = total = absolute_sum = 0.0
    for i in range(len(x)):
        is_complete = _is_complete_pair(x[i], y[i])
        deviation = _compute_deviation(x[i], x[0], 0.0, is_complete)
        row_count, total, absolute_sum = (
            row_count + (1.0 if is_complete else 0.0),
            total + deviation,
            absolute_sum + abs(deviation),
        )
    return row_count, total / row_count, 1 / absolute_sum if absolute_sum > 0 else 1.0


@jit_fastmath
def _measure_numeric_pair(x: Float64Array, y: Float64Array, association: Record) -> None:
    row_count, x_offset, x_factor = _summarize_column(x, y)
    _, y_offset, y_factor = _summarize_column(y, x)
    xx = xy = yy = np.float64(0.0)
    for i in range(len(x)):
        is_complete = _is_complete_pair(x[i], y[i])
        x_deviation = _compute_deviation(x[i], x[0], x_offset, is_complete) * x_factor
        y_deviation = _compute_deviation(y[i], y[0], y_offset, is_complete) * y_factor
        xx, xy, yy = (
            xx + x_deviation * x_deviation,
            xy + x_deviation * y_deviation,
            yy + y_deviation * y_deviation,
        )
    explained = xy * (xy / xx)
    _set_fit_statistics(explained, max(yy - explained, 0.0), 1.0, row_count, association)
    association.variance = xx / (row_count - 1) / x_factor / x_factor


@jit_no_alloc
def _set_fit_statistics(
    explained: float,
    residual: float,
    degrees_of_freedom: float,
    row_count: float,
    association: Record,
) -> None:
    """Set the correlation and the F statistic from the explained and residual sums of squares."""
    association.correlation = math.sqrt(explained / (explained + residual))
    association.statistic = (
        explained / degrees_of_freedom / (residual / (row_count - degrees_of_freedom - 1))
    )


@jit_no_alloc
def _measure_mixed_pair(
    x: Float64Array, y: Float64Array, means: RecordArray, association: Record
) -> None:
    """Run a one-way analysis of variance of `y` over the categories of `x`."""
    row_count, offset, factor = _summarize_column(y, x)
    for i in range(len(x)):
        if _is_complete_pair(x[i], y[i]):
            mean = means[np.uint32(x[i])]
            if mean.count == 0:  # a constant category then has a residual of exactly 0
                mean.origin, mean.offset = y[i], 0.0
            mean.count += 1
            mean.offset += y[i] - mean.origin
    between_sum = within_sum = np.float64(0.0)
    category_count = 0.0
    for i in range(len(x)):
        if _is_complete_pair(x[i], y[i]):
            mean = means[np.uint32(x[i])]
            if mean.count > 0:
                mean.offset /= mean.count
                mean_difference = (mean.origin - y[0]) + (mean.offset - offset)
                between_sum += mean.count * (mean_difference * factor) ** 2
                category_count, mean.count = category_count + 1, 0
            within_sum += (((y[i] - mean.origin) - mean.offset) * factor) ** 2
    if category_count > 1:
        _set_fit_statistics(between_sum, within_sum, category_count - 1, row_count, association)


@jit_no_alloc
def _measure_nominal_pair(
    x: Float64Array, y: Float64Array, workspace: AssociationWorkspace, association: Record
) -> None:
    """Process the contingency table one row at a time, since it may not fit in memory."""
    row_count = y_category_count = 0
    for i in range(len(x)):
        if _is_complete_pair(x[i], y[i]):
            category, column = np.uint32(x[i]), workspace.levels[np.uint32(y[i])]
            workspace.previous_row[i], workspace.last_row[category] = (
                workspace.last_row[category],
                i + 1,
            )
            row_count, y_category_count = row_count + 1, y_category_count + int(column.count == 0)
            column.count += 1
    chi_squared = gain = entropy = np.float64(0.0)
    x_category_count = 0
    for i in range(len(x)):
        if _is_complete_pair(x[i], y[i]) and workspace.last_row[np.uint32(x[i])] > 0:
            fraction, chi_squared_term, gain_term = _score_contingency_row(
                y, workspace.last_row[np.uint32(x[i])], row_count, workspace
            )
            workspace.last_row[np.uint32(x[i])] = 0
            chi_squared, gain, x_category_count = (
                chi_squared + chi_squared_term,
                gain + gain_term,
                x_category_count + 1,
            )
            entropy -= fraction * math.log2(fraction)
    for category in y:
        if category != MISSING:
            workspace.levels[np.uint32(category)].count = 0
    association.statistic, association.gain, association.gain_ratio = (
        chi_squared,
        gain,
        gain / entropy,
    )
    if min(x_category_count, y_category_count) > 1:
        max_chi_squared = row_count * (min(x_category_count, y_category_count) - 1.0)
        association.correlation = math.sqrt(min(chi_squared / max_chi_squared, 1.0))


@jit_no_alloc
def _score_contingency_row(
    y: Float64Array, last_row: int, row_count: int, workspace: AssociationWorkspace
) -> tuple[float, float, float]:
    """Return a category's fraction of the rows, and its terms of chi-squared and of the gain."""
    row, total = last_row, 0.0
    while row > 0:
        workspace.levels[np.uint32(y[row - 1])].cell_count += 1
        row, total = workspace.previous_row[row - 1], total + 1
    row, empty_cell_total, chi_squared_term, gain_term = last_row, row_count, 0.0, 0.0
    while row > 0:
        column = workspace.levels[np.uint32(y[row - 1])]
        if column.cell_count > 0:
            expected = total * column.count / row_count
            chi_squared_term += (column.cell_count - expected) ** 2 / expected
            gain_term += column.cell_count * math.log2(column.cell_count / expected)
            empty_cell_total, column.cell_count = empty_cell_total - column.count, 0
        row = workspace.previous_row[row - 1]
    # Each empty cell adds its expected count.
    return (
        total / row_count,
        chi_squared_term + total * empty_cell_total / row_count,
        gain_term / row_count,
    )
