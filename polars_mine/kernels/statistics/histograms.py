"""Mergeable moments and histograms of one column whose rows are sorted by group. NaN is skipped."""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import bisect_right
from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import (
    Float64Array,
    Int64Array,
    RecordArray,
    make_record_dtype,
)

# The mean is origin + offset. The origin is the first value, so a large shift loses no precision.
COLUMN_STATISTICS = make_record_dtype("count origin offset squares low high", np.float64)
HISTOGRAM_BIN = make_record_dtype("count low high")
SIGN_BIT = np.int64(-(2**63))


@kernel_no_alloc
def accumulate_statistics(
    values: Float64Array, offsets: Int64Array, statistics: RecordArray, task_queue: TaskQueue
) -> None:
    """Write the `COLUMN_STATISTICS` of each group to `statistics`.

    `values` has shape (row_count,), `offsets` (group_count + 1,), and `statistics`, which must be
    zeros, (group_count,).
    """
    for group in range(len(statistics)):
        group_values, record = values[offsets[group] : offsets[group + 1]], statistics[group]
        for value in group_values:
            if value == value:
                record.origin = value
                break
        origin, count, total, squares, low, high = record.origin, 0, 0.0, 0.0, np.inf, -np.inf
        for value in group_values:
            if value == value:
                count, total = count + 1, total + (value - origin)
                low, high = min(low, value), max(high, value)
        offset = total / max(count, 1)
        for value in group_values:
            deviation = value - origin - offset
            squares += deviation * deviation if value == value else 0.0
        record.count, record.offset, record.squares, record.low, record.high = (
            count,
            offset,
            squares,
            low,
            high,
        )
        if is_cancelled(task_queue):
            return


class KeyRanges(NamedTuple):
    """Disjoint key ranges, ascending within each group, each split into `bins_per_range` bins.

    A key is a float's bits, transformed so that keys sort as the floats do.
    """

    offsets: Int64Array  # shape (group_count + 1,), into the following arrays
    lows: Int64Array
    highs: Int64Array
    shifts: Int64Array  # a key's bin within its range is (key - low) >> shift
    bins_per_range: int


@kernel_no_alloc
def accumulate_histogram(
    bits: Int64Array,
    offsets: Int64Array,
    ranges: KeyRanges,
    bins: RecordArray,
    task_queue: TaskQueue,
) -> None:
    """Add each value that is in one of `ranges` to its `HISTOGRAM_BIN` in `bins`.

    `bits` is the Int64 view of the values, of shape (row_count,). `offsets` has shape (group_count
    + 1,), and `bins` (range_count * bins_per_range,).
    """
    for group in range(len(offsets) - 1):
        first_range = ranges.offsets[group]
        lows = ranges.lows[first_range : ranges.offsets[group + 1]]
        for value_bits in bits[offsets[group] : offsets[group + 1] if len(lows) else 0]:
            key = value_bits if value_bits >= 0 else SIGN_BIT - value_bits
            range_index = first_range + bisect_right(lows, key) - 1
            if range_index >= first_range and key <= ranges.highs[range_index]:
                bin_index = np.uint64(key - ranges.lows[range_index]) >> np.uint64(
                    ranges.shifts[range_index]
                )
                histogram_bin = bins[range_index * ranges.bins_per_range + np.int64(bin_index)]
                histogram_bin.count += 1
                histogram_bin.low, histogram_bin.high = (
                    min(histogram_bin.low, key),
                    max(histogram_bin.high, key),
                )
        if is_cancelled(task_queue):
            return
