"""Supervised binning by recursive minimum-entropy splits.

The cost of a set of rows is its row count times its class entropy. Costs are fixed-point integers,
so incremental updates accumulate no rounding error.

Fayyad and Irani, "Multi-Interval Discretization of Continuous-Valued Attributes for Classification
Learning", IJCAI 1993.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.common.impurity import compute_entropy, compute_x_log_x
from polars_mine.kernels.preprocessing.quantile_bins import find_tie_range
from polars_mine.kernels.runtime.decorators import jit, jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, UInt32Array

COST_PER_BIT = 2.0**26  # fixed-point scale; the cost of 2**32 rows fits in 63 bits
_MAX_PROBE_COUNT = 32


class LabeledValues(NamedTuple):
    """One column with its classes. Group `g` is rows `offsets[g]:offsets[g + 1]`."""

    values: Float64Array  # shape (row_count,), ascending within each group
    classes: UInt32Array
    offsets: Int64Array
    class_count: int
    min_sizes: Int64Array  # shape (group_count,); the minimum row count of a bin


class _ClassPrefixCounts(NamedTuple):
    """One group, with the class counts that precede every `stride`-th row."""

    values: Float64Array
    classes: UInt32Array
    stride: int
    checkpoints: UInt32Array  # shape (checkpoint_count, class_count)
    costs: Int64Array  # `x_log_x` of every count, in fixed point
    min_size: int


class _SplitWorkspace(NamedTuple):
    """Class counts for the interval being split, each of shape (class_count,)."""

    preceding: Int64Array  # of the rows before the interval
    total: Int64Array
    left: Int64Array


@kernel
def mark_entropy_cuts(
    rows: LabeledValues,
    costs: Int64Array,
    bin_count: int,
    use_mdl: bool,
    is_bin_start: BoolArray,
    task_queue: TaskQueue,
) -> None:
    """Set `is_bin_start`, of shape (row_count,), making the split of highest gain first.

    `costs` comes from `build_cost_table` for the largest group size.
    """
    class_count = rows.class_count
    counts = _SplitWorkspace(
        np.empty(class_count, np.int64),
        np.empty(class_count, np.int64),
        np.empty(class_count, np.int64),
    )
    for group in range(len(rows.offsets) - 1):
        start, stop = rows.offsets[group], rows.offsets[group + 1]
        if stop - start > 1 and not is_cancelled(task_queue):
            stride = max(32, 4 * class_count)
            checkpoints = np.zeros(((stop - start) // stride + 1, class_count), np.uint32)
            prefix_counts = _ClassPrefixCounts(
                rows.values[start:stop],
                rows.classes[start:stop],
                stride,
                checkpoints,
                costs,
                rows.min_sizes[group],
            )
            _fill_checkpoints(prefix_counts)
            _split_group(
                prefix_counts,
                counts,
                min(bin_count, stop - start),
                use_mdl,
                is_bin_start[start:stop],
                task_queue,
            )


@jit_no_alloc
def _fill_checkpoints(prefix_counts: _ClassPrefixCounts) -> None:
    for block in range(1, len(prefix_counts.checkpoints)):
        for class_code in range(prefix_counts.checkpoints.shape[1]):
            prefix_counts.checkpoints[block, class_code] = prefix_counts.checkpoints[
                block - 1, class_code
            ]
        for class_code in prefix_counts.classes[
            (block - 1) * prefix_counts.stride : block * prefix_counts.stride
        ]:
            prefix_counts.checkpoints[block, class_code] += 1


@jit
def _split_group(
    prefix_counts: _ClassPrefixCounts,
    counts: _SplitWorkspace,
    bin_count: int,
    use_mdl: bool,
    is_bin_start: BoolArray,
    task_queue: TaskQueue,
) -> None:
    # One record per splittable interval: start, cut, stop and gain.
    pending_splits = np.empty((bin_count + 1, 4), np.int64)
    pending_count = _evaluate_split(
        prefix_counts, counts, 0, len(prefix_counts.values), use_mdl, pending_splits[0]
    )
    for _ in range(bin_count - 1):
        if pending_count == 0 or is_cancelled(task_queue):
            return
        best_index = 0
        for index in range(1, pending_count):
            gain_difference = pending_splits[index, 3] - pending_splits[best_index, 3]
            if gain_difference > 0 or (
                gain_difference == 0 and pending_splits[index, 0] < pending_splits[best_index, 0]
            ):
                best_index = index
        start, cut, stop = (
            pending_splits[best_index, 0],
            pending_splits[best_index, 1],
            pending_splits[best_index, 2],
        )
        is_bin_start[cut] = True
        pending_count -= 1
        for field in range(4):
            pending_splits[best_index, field] = pending_splits[pending_count, field]
        pending_count += _evaluate_split(
            prefix_counts, counts, start, cut, use_mdl, pending_splits[pending_count]
        )
        pending_count += _evaluate_split(
            prefix_counts, counts, cut, stop, use_mdl, pending_splits[pending_count]
        )


@jit_no_alloc
def _evaluate_split(
    prefix_counts: _ClassPrefixCounts,
    counts: _SplitWorkspace,
    start: int,
    stop: int,
    use_mdl: bool,
    split_record: Int64Array,
) -> int:
    """Write the best split to `split_record` and return 1, or return 0 if there is none."""
    fill_array(counts.preceding, 0)
    _count_classes(prefix_counts, start, counts.preceding, counts.preceding)
    _count_classes(prefix_counts, stop, counts.preceding, counts.total)
    unsplit_cost = prefix_counts.costs[stop - start]
    for count in counts.total:
        unsplit_cost -= prefix_counts.costs[count]
    min_size, values = prefix_counts.min_size, prefix_counts.values
    if unsplit_cost == 0 or stop - start < 2 * min_size:
        return 0
    if values[start + min_size - 1] == values[stop - min_size]:
        return 0
    cut, cost = _find_best_cut(prefix_counts, counts, start, stop)
    _count_classes(prefix_counts, cut, counts.preceding, counts.left)
    if use_mdl and (unsplit_cost - cost) / COST_PER_BIT <= _compute_mdl_threshold(
        counts, cut - start, stop - cut
    ):
        return 0
    split_record[0], split_record[1], split_record[2], split_record[3] = (
        start,
        cut,
        stop,
        unsplit_cost - cost,
    )
    return 1


@jit_no_alloc
def _count_classes(
    prefix_counts: _ClassPrefixCounts, row: int, baseline_counts: Int64Array, counts: Int64Array
) -> None:
    """Set `counts` to the class counts of the rows before `row`, minus `baseline_counts`."""
    block = row // prefix_counts.stride
    for class_code in range(len(counts)):
        counts[class_code] = (
            prefix_counts.checkpoints[block, class_code] - baseline_counts[class_code]
        )
    for class_code in prefix_counts.classes[block * prefix_counts.stride : row]:
        counts[class_code] += 1


@jit_no_alloc
def _compute_cut_costs(
    prefix_counts: _ClassPrefixCounts, counts: _SplitWorkspace, start: int, cut: int, stop: int
) -> tuple[int, int]:
    """Return the costs left and right of `cut`, and update `counts.left`."""
    _count_classes(prefix_counts, cut, counts.preceding, counts.left)
    left_cost, right_cost = prefix_counts.costs[cut - start], prefix_counts.costs[stop - cut]
    for class_code in range(len(counts.left)):
        left_cost -= prefix_counts.costs[counts.left[class_code]]
        right_cost -= prefix_counts.costs[counts.total[class_code] - counts.left[class_code]]
    return left_cost, right_cost


@jit_no_alloc
def _estimate_cost_bound(
    prefix_counts: _ClassPrefixCounts, counts: _SplitWorkspace, start: int, stop: int
) -> int:
    """Return an upper bound on the minimum cost, from evenly spaced cuts."""
    bound = 2**62
    for probe in range(1, min(_MAX_PROBE_COUNT, (stop - start) // (4 * prefix_counts.stride))):
        row = start + probe * (stop - start) // min(
            _MAX_PROBE_COUNT, (stop - start) // (4 * prefix_counts.stride)
        )
        cut = find_tie_range(prefix_counts.values, row)[0]
        if start + prefix_counts.min_size <= cut <= stop - prefix_counts.min_size:
            left_cost, right_cost = _compute_cut_costs(prefix_counts, counts, start, cut, stop)
            bound = min(bound, left_cost + right_cost)
    return bound


@jit_no_alloc
def _find_best_cut(
    prefix_counts: _ClassPrefixCounts, counts: _SplitWorkspace, start: int, stop: int
) -> tuple[int, int]:
    """Return the first cut of minimum cost, and that cost."""
    tolerance = 2 * len(counts.total) + 2
    best_cut, best_cost = (
        0,
        _estimate_cost_bound(prefix_counts, counts, start, stop) + 2 * tolerance,
    )
    first_row, max_cut = start + prefix_counts.min_size - 1, stop - prefix_counts.min_size
    left_cost, block_count = _compute_cut_costs(prefix_counts, counts, start, first_row, stop)[0], 1
    while first_row < max_cut:
        last_row = min(
            (first_row // prefix_counts.stride + block_count) * prefix_counts.stride, max_cut
        )
        next_left_cost, right_cost = _compute_cut_costs(
            prefix_counts, counts, start, last_row, stop
        )
        # Cost is monotonic in the row set, so `left_cost + right_cost` bounds these cuts below.
        if (
            left_cost + right_cost >= best_cost
            or prefix_counts.values[first_row] == prefix_counts.values[last_row]
        ):
            block_count += 1 + block_count // 2
        elif block_count > 1:
            block_count //= 2
            continue
        else:
            cost = left_cost + _compute_cut_costs(prefix_counts, counts, start, first_row, stop)[1]
            for row in range(first_row, last_row):
                cost += _move_row_left(prefix_counts, counts, row, row - start, stop - row)
                if (
                    cost < best_cost - tolerance
                    and prefix_counts.values[row] < prefix_counts.values[row + 1]
                ):
                    best_cut, best_cost = row + 1, cost
        first_row, left_cost = last_row, next_left_cost
    return best_cut, best_cost


@jit_inline
def _move_row_left(
    prefix_counts: _ClassPrefixCounts,
    counts: _SplitWorkspace,
    row: int,
    left_count: int,
    right_count: int,
) -> int:
    """Move `row` to the left of the cut, and return the change in cost."""
    class_code = prefix_counts.classes[np.uint64(row)]
    left_class_count = counts.left[class_code]
    counts.left[class_code] = left_class_count + 1
    left_increase = _get_cost_increment(prefix_counts.costs, left_count) - _get_cost_increment(
        prefix_counts.costs, left_class_count
    )
    right_decrease = _get_cost_increment(
        prefix_counts.costs, right_count - 1
    ) - _get_cost_increment(prefix_counts.costs, counts.total[class_code] - left_class_count - 1)
    return left_increase - right_decrease


@jit_inline
def _get_cost_increment(costs: Int64Array, count: int) -> int:
    increment: int = costs[np.uint64(count + 1)] - costs[np.uint64(count)]
    return increment


@jit_no_alloc
def _compute_mdl_threshold(counts: _SplitWorkspace, left_count: int, right_count: int) -> float:
    """Return the gain in bits that a cut must exceed under the MDL criterion."""
    class_count, total_bits = _compute_class_entropy(counts.total, left_count + right_count)
    left_bits = _compute_class_entropy(counts.left, left_count)[1]
    for class_code in range(len(counts.left)):
        counts.left[class_code] = counts.total[class_code] - counts.left[class_code]
    right_bits = _compute_class_entropy(counts.left, right_count)[1]
    # log2(3**k - 2), in a form that does not overflow.
    class_coding_bits = class_count * math.log2(3.0) + math.log2(
        1.0 - 2.0 * math.pow(3.0, -class_count)
    )
    return (
        math.log2(left_count + right_count - 1.0)
        + class_coding_bits
        - (total_bits - left_bits - right_bits)
    )


@jit_no_alloc
def _compute_class_entropy(counts: Int64Array, total: int) -> tuple[float, float]:
    """Return the number of nonzero `counts`, and that number times the entropy."""
    class_count = 0.0
    for count in counts:
        class_count += count > 0
    return class_count, class_count * compute_entropy(counts, total)


@kernel
def build_cost_table(max_count: int) -> Int64Array:
    """Return `x_log_x(count)` in fixed point, of shape (max_count + 1,)."""
    costs = np.empty(max_count + 1, np.int64)
    for count in range(len(costs)):
        costs[count] = int(compute_x_log_x(float(count)) * COST_PER_BIT + 0.5)
    return costs
