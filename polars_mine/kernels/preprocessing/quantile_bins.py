"""Equal-frequency bins that keep tied values together.

A heavy value, one with more rows than a bin's capacity, is weighted as exactly one bin, and the
light values share the remaining bins. Each distinct value is assigned to the bin that contains the
midpoint of its weight. No weight exceeds the capacity, so no bin is empty.
"""

import numpy as np

from polars_mine.kernels.common.arrays import bisect_right, fill_array
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel, kernel_no_alloc
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array

_BLOCK_SIZE = 1024  # values; a block stays in the L1 cache for all bounds


@jit_inline
def find_tie_range(sorted_values: Float64Array, row: int) -> tuple[int, int]:
    """Return the start and stop index of the values equal to `sorted_values[row]`."""
    value = sorted_values[row]
    start = bisect_right(sorted_values, np.nextafter(value, -np.inf))
    return start, bisect_right(sorted_values, value)


@kernel_no_alloc
def mark_quantiles(
    values: Float64Array,
    ranks: Int64Array,
    offsets: Int64Array,
    bin_count: int,
    is_bin_start: BoolArray,
) -> None:
    """Set `is_bin_start` at the first value of each bin except a group's first.

    `values` and `is_bin_start` have shape (value_count,), and `values[offsets[g]:offsets[g + 1]]`
    is ascending. `ranks` is empty if each value is one row. Otherwise it has shape
    (value_count + 1,), and `values[i]` represents `ranks[i + 1] - ranks[i]` rows.
    """
    for group in range(len(offsets) - 1):
        start, stop = offsets[group], offsets[group + 1]
        if start < stop:
            group_ranks = ranks[start : stop + 1]
            _mark_group(values[start:stop], group_ranks, bin_count, is_bin_start[start:stop])


@jit_inline
def _find_tied_rows(values: Float64Array, ranks: Int64Array, row: int) -> tuple[int, int, int]:
    """Return the first index in `values` of the value at `row`, and its start and stop row."""
    if len(ranks) == 0:
        start, stop = find_tie_range(values, row)
        return start, start, stop
    start, stop = find_tie_range(values, bisect_right(ranks, ranks[0] + row) - 1)
    return start, ranks[start] - ranks[0], ranks[stop] - ranks[0]


@jit_no_alloc
def _count_light_rows(
    values: Float64Array, ranks: Int64Array, row_count: int, bin_count: int
) -> tuple[int, int]:
    """Return the row count and bin count that remain after each heavy value takes one bin."""
    shared_row_count, shared_bin_count = row_count, bin_count
    while True:
        light_row_count, light_bin_count, row = row_count, bin_count, 0
        while row < row_count:
            _, start, stop = _find_tied_rows(values, ranks, row)
            if (stop - start) * shared_bin_count > shared_row_count:
                light_row_count -= stop - start
                light_bin_count -= 1
            # A stride of one bin cannot skip a heavy value.
            row = max(stop, row + shared_row_count // shared_bin_count)
        if light_bin_count == shared_bin_count:
            return shared_row_count, shared_bin_count
        shared_row_count, shared_bin_count = light_row_count, light_bin_count


@jit_no_alloc
def _mark_group(
    values: Float64Array, ranks: Int64Array, max_bin_count: int, is_bin_start: BoolArray
) -> None:
    row_count = ranks[-1] - ranks[0] if len(ranks) else len(values)
    bin_count = min(max_bin_count, row_count)
    # Integer weights: a light row weighs `row_weight`, and a bin holds `capacity`.
    capacity, row_weight = _count_light_rows(values, ranks, row_count, bin_count)
    row, weight, started_bin_count = 0, 0, 1
    while started_bin_count < bin_count and row < row_count:
        skip_count = min(max(started_bin_count * capacity - weight, 0), capacity) // row_weight
        index, start, stop = _find_tied_rows(values, ranks, min(row + skip_count, row_count - 1))
        weight += (start - row) * row_weight
        tie_weight = min((stop - start) * row_weight, capacity)
        if start > 0 and weight + tie_weight // 2 >= started_bin_count * capacity:
            is_bin_start[index] = True
            started_bin_count += 1
        row, weight = stop, weight + tie_weight


@kernel
def gather_between(
    values: Float64Array, bounds: Float64Array, counts: Int64Array, output: Float64Array
) -> int:
    """Add the number of `values <= bounds[i]` to `counts[i]`, and gather alternate intervals.

    `values` and `output` have shape (row_count,). `bounds`, which is ascending, and `counts` have
    shape (bound_count,). A value is written to `output` if an odd number of bounds are at or above
    it. Return the number written. NaN is neither counted nor written.
    """
    is_odd, output_count = np.empty(_BLOCK_SIZE, np.int64), 0
    for start in range(0, len(values), _BLOCK_SIZE):
        block = values[start : start + _BLOCK_SIZE]
        fill_array(is_odd, 0)
        for index in range(len(bounds)):
            counts[index] += _flip_flags_up_to(block, bounds[index], is_odd)
        for i in range(len(block)):
            output[np.uint64(output_count)] = block[i]
            output_count += is_odd[i]
    return output_count


@jit_no_alloc
def _flip_flags_up_to(values: Float64Array, bound: float, flags: Int64Array) -> int:
    count = 0
    for i in range(len(values)):
        is_reached = int(values[i] <= bound)
        flags[i] ^= is_reached
        count += is_reached
    return count
