"""Operations on lists of item codes in CSR layout.

List `i` is `items[offsets[i]:offsets[i + 1]]`, and `offsets` has shape (list_count + 1,).
"""

import numpy as np

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.itemsets.simd_blocks import BLOCK_SIZE, MAX_SHORT_LENGTH, copy_block
from polars_mine.kernels.itemsets.transactions import SortBuffers, sort_unique_codes
from polars_mine.kernels.runtime.decorators import kernel, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import prefetch_element
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array

CodeLists = tuple[Int64Array, UInt32Array]  # offsets, and codes that ascend within each list


@kernel
def sort_unique_lists(
    offsets: Int64Array, items: UInt32Array, null_code: int, task_queue: TaskQueue
) -> None:
    """Sort each list, and remove duplicates and `null_code`, the highest code. Works in place."""
    sort_buffers = SortBuffers(
        np.empty(2 * MAX_SHORT_LENGTH, np.uint32), np.zeros(null_code // 64 + 1, np.uint64)
    )
    start = end = 0
    for row in range(1, len(offsets)):
        members = items[start : offsets[row]]
        size = sort_unique_codes(members, sort_buffers)
        size -= size > 0 and members[size - 1] == null_code
        copy_array(items[end:], members[:size])
        end += size
        start, offsets[row] = offsets[row], end
        if is_cancelled(task_queue):
            return


@kernel_no_alloc
def sum_list_lengths(offsets: Int64Array, rows: UInt32Array) -> int:
    """Return the total length of the lists with the indices `rows`."""
    total = 0
    for row in rows:
        total += offsets[np.uint64(row) + np.uint64(1)] - offsets[row]
    return total


@kernel_no_alloc
def copy_lists(lists: CodeLists, rows: UInt32Array, output: CodeLists, first_offset: int) -> None:
    """Concatenate the `lists` with the indices `rows` into the codes of `output`.

    Its offsets, of shape (row_count,), receive the end of each list plus `first_offset`.
    """
    offsets, items = lists
    output_ends, output_items = output
    end = 0
    for i in range(len(rows)):
        prefetch_element(offsets, rows[np.uint64(min(i + 32, len(rows) - 1))])
        prefetch_element(items, offsets[rows[np.uint64(min(i + 16, len(rows) - 1))]])
        start = offsets[rows[i]]
        size = offsets[np.uint64(rows[i]) + np.uint64(1)] - start
        if size <= BLOCK_SIZE <= min(len(items) - start, len(output_items) - end):
            copy_block(items, start, output_items, end)
        else:
            copy_array(output_items[end:], items[start : start + size])
        end += size
        output_ends[i] = first_offset + end


@kernel_no_alloc
def find_first_non_subset(
    offsets: Int64Array,
    items: UInt32Array,
    subset_rows: Int64Array,
    superset_rows: Int64Array,
    task_queue: TaskQueue,
) -> int:
    """Return the first `i` where list `subset_rows[i]` is not a subset of `superset_rows[i]`.

    Return -1 if there is none. The lists must be sorted.
    """
    for pair in range(len(subset_rows)):
        index, end = offsets[subset_rows[pair]], offsets[subset_rows[pair] + 1]
        for item in items[offsets[superset_rows[pair]] : offsets[superset_rows[pair] + 1]]:
            index += index < end and items[index] == item
        if index < end or is_cancelled(task_queue):
            return pair
    return -1


_END_SENTINEL = 2**32


@kernel_no_alloc
def union_lists(
    first: CodeLists, second: CodeLists, output: CodeLists, task_queue: TaskQueue
) -> None:
    """Write the row-wise union of two arrays of sorted lists with equal list counts.

    `output` needs capacity for the codes of both, and its first offset must be 0.
    """
    offsets, codes = output
    i = j = end = 0
    for row in range(1, len(offsets)):
        left_stop, right_stop = first[0][row], second[0][row]
        while i < left_stop or j < right_stop:
            left = np.int64(first[1][i]) if i < left_stop else _END_SENTINEL
            right = np.int64(second[1][j]) if j < right_stop else _END_SENTINEL
            codes[end] = min(left, right)
            i, j, end = i + int(left <= right), j + int(right <= left), end + 1
        offsets[row] = end
        if is_cancelled(task_queue):
            return
