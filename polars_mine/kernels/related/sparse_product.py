"""Rows of a sparse matrix product, with a dense accumulator (Gustavson, 1978)."""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import prefetch_element
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array


class SparseMatrix(NamedTuple):
    """A CSR matrix of positive values. The columns of a row may be in any order."""

    offsets: Int64Array  # shape (row_count + 1,)
    columns: UInt32Array
    values: Float64Array  # aligned with `columns`; empty if every value is 1


@kernel_no_alloc
def multiply_rows(
    left: SparseMatrix,
    right: SparseMatrix,
    scan_ranges: Int64Array,
    min_value: float,
    sums: Float64Array,
    output: SparseMatrix,
    task_queue: TaskQueue,
) -> None:
    """Write the nonzero entries of `left @ right` that are at least `min_value` to `output`.

    `scan_ranges` has shape (row_count, 2). A nonempty range covers the row's columns and is scanned
    for them, which is faster for a dense row than tracking each column's first update. `sums`, of
    shape (column_count,), is all zeros before and after. `output` needs one spare entry.
    """
    one, end = np.uint64(1), np.uint64(0)
    last_link = len(left.columns) - 1
    for row in range(len(left.offsets) - 1):
        is_scanned, tracked_end = scan_ranges[row, 0] < scan_ranges[row, 1], end
        for link in range(left.offsets[row], left.offsets[row + 1]):
            prefetch_element(right.offsets, left.columns[min(link + 8, last_link)])
            prefetch_element(right.columns, right.offsets[left.columns[min(link + 4, last_link)]])
            factor = left.values[link] if len(left.values) else 1.0
            right_row = np.uint64(left.columns[link])
            start, stop = (
                np.uint64(right.offsets[right_row]),
                np.uint64(right.offsets[right_row + one]),
            )
            if is_scanned and not len(right.values):
                for index in range(start, stop):
                    sums[right.columns[index]] += factor
            else:
                for index in range(start, stop):
                    column = right.columns[index]
                    output.columns[tracked_end] = column
                    tracked_end += np.uint64(sums[column] == 0)
                    sums[column] += factor * right.values[index] if len(right.values) else factor
            if is_cancelled(task_queue):
                return
        first = np.uint64(scan_ranges[row, 0]) if is_scanned else end
        for index in range(first, np.uint64(scan_ranges[row, 1]) if is_scanned else tracked_end):
            column = np.uint32(index) if is_scanned else output.columns[index]
            value, sums[column] = sums[column], 0.0
            output.columns[end], output.values[end] = column, value
            end += np.uint64(value >= min_value)
        output.offsets[row + 1] = end
