"""Array layouts for grouped points and centers, and the loss between a point and a center.

The loss is the squared Euclidean distance, or the Manhattan distance if `is_manhattan`.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.runtime.decorators import jit_fastmath, jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

_MAX_SCALAR_COLUMNS = 6  # up to this many columns, a scalar loop is faster than a SIMD call
_EXTREME_DISTANCE_RATIO = 1e4  # of the distance to a row to that row's L1 norm


class GroupedPoints(NamedTuple):
    """Weighted rows, sorted by group."""

    values: Float64Array  # shape (row_count, column_count)
    weights: Float64Array  # shape (row_count,), all positive
    offsets: Int64Array  # shape (group_count + 1,); group g is rows offsets[g]:offsets[g + 1]
    is_manhattan: bool


class GroupedCenters(NamedTuple):
    """The centers of every group, padded to a common `capacity`."""

    values: Float64Array  # shape (group_count, capacity, column_count)
    counts: Int64Array  # shape (group_count,); group g has values[g, :counts[g]]
    workspace: Float64Array  # shape (group_count, capacity); scratch values


class RowBlocks(NamedTuple):
    """Contiguous row ranges within one group. Each block is one task for a thread."""

    row_offsets: Int64Array  # block b is rows row_offsets[b]:row_offsets[b + 1]
    group_ids: Int64Array  # shape (block_count,)
    group_offsets: Int64Array  # group g is blocks group_offsets[g]:group_offsets[g + 1]


@jit_fastmath
def _compute_loss_simd(left: Float64Array, right: Float64Array, is_manhattan: bool) -> float:
    total = 0.0
    for column in range(len(left)):
        difference = abs(left[column] - right[column])
        total += difference if is_manhattan else difference * difference
    return total


@jit_inline
def compute_loss(left: Float64Array, right: Float64Array, is_manhattan: bool) -> float:
    if len(left) > _MAX_SCALAR_COLUMNS:
        return _compute_loss_simd(left, right, is_manhattan)
    total = 0.0
    for column in range(len(left)):
        difference = abs(left[column] - right[column])
        total += difference if is_manhattan else difference * difference
    return total


@jit_inline
def convert_loss_to_distance(loss: float, is_manhattan: bool) -> float:
    return loss if is_manhattan else np.sqrt(loss)


@jit_no_alloc
def compute_loss_difference(
    point: Float64Array, left: Float64Array, right: Float64Array, is_manhattan: bool
) -> float:
    """Return `loss(point, left) - loss(point, right)`, accurately even for a distant `point`."""
    total = 0.0
    for column in range(len(point)):
        value, left_value, right_value = point[column], left[column], right[column]
        if is_manhattan:
            value = min(max(value, min(left_value, right_value)), max(left_value, right_value))
            total += abs(value - left_value) - abs(value - right_value)
        else:
            total += (right_value - left_value) * ((value - left_value) + (value - right_value))
    return total


@jit_no_alloc
def _find_nearest_by_differences(
    rows: Float64Array, point: Float64Array, best_index: int, excluded_row: int, is_manhattan: bool
) -> int:
    for row in range(len(rows)):
        difference = compute_loss_difference(point, rows[row], rows[best_index], is_manhattan)
        if difference < 0 and row != excluded_row:
            best_index = row
    return best_index


@jit_inline
def find_nearest_row(
    rows: Float64Array, point: Float64Array, excluded_row: int, is_manhattan: bool
) -> int:
    """Return the index of the first row nearest to `point`, other than `excluded_row`."""
    best_index, min_loss = 0, np.inf
    for row in range(len(rows)):
        loss = compute_loss(rows[row], point, is_manhattan)
        if loss < min_loss and row != excluded_row:
            best_index, min_loss = row, loss
    limit = 0.0
    for column in range(len(point)):
        limit += _EXTREME_DISTANCE_RATIO * abs(rows[best_index, column])
    if min_loss > (limit if is_manhattan else limit * limit):
        # The losses of an extreme `point` may round to one value.
        return _find_nearest_by_differences(rows, point, best_index, excluded_row, is_manhattan)
    return best_index


@jit_no_alloc
def find_argmax(scores: Float64Array) -> int:
    """Return the index of the first maximum of `scores`."""
    best_index = 0
    for index in range(len(scores)):
        if scores[index] > scores[best_index]:
            best_index = index
    return best_index
