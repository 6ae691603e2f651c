"""The compressed output of the itemset search, and its expansion into CSR arrays.

A record represents one search node: its fixed items combined with any subset of its free items (the
perfect extensions), all with the same count. It stores only the items that it adds to its parent.
Records with the same group and count share a bucket. The buckets give the exact result size before
allocation, and each record's offset in a result that is sorted by count.
"""

from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.common.sorting import sort_keys
from polars_mine.kernels.itemsets.simd_blocks import BLOCK_SIZE, copy_list, insert_code
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import prefetch_element
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import (
    Int64Array,
    RecordArray,
    UInt32Array,
    make_record_dtype,
)

RECORD = make_record_dtype("bucket depth fixed_count free_count", np.uint32)
BUCKET = make_record_dtype("group count max_length itemset_count item_count")
NO_BUCKET = np.uint32(2**32 - 1)  # for a record that is only the prefix of other records
SATURATED_COUNT = 2.0**44


class RecordBuffers(NamedTuple):
    records: RecordArray  # of RECORD, in depth-first preorder
    items: UInt32Array  # per record: the added free items, then the added fixed items
    buckets: RecordArray  # of BUCKET


@jit_inline
def count_record_itemsets(
    fixed_count: int, free_count: int, min_length: int, max_length: int
) -> tuple[int, int]:
    """Return a record's itemset count and item count, saturating at SATURATED_COUNT."""
    if min_length <= fixed_count and fixed_count + free_count <= max_length and free_count < 32:
        return 1 << free_count, ((2 * fixed_count + free_count) << free_count) >> 1
    return _count_itemsets_by_length(fixed_count, free_count, min_length, max_length)


@jit_no_alloc
def _count_itemsets_by_length(
    fixed_count: int, free_count: int, min_length: int, max_length: int
) -> tuple[int, int]:
    itemset_count = item_count = 0.0
    for subset_size in range(
        max(min_length - fixed_count, 0), min(max_length - fixed_count, free_count) + 1
    ):
        binomial = 1.0
        for i in range(min(subset_size, free_count - subset_size)):
            binomial = binomial * (free_count - i) / (i + 1)
            if binomial > SATURATED_COUNT:
                break
        itemset_count += binomial
        item_count += binomial * (fixed_count + subset_size)
        if itemset_count > SATURATED_COUNT:
            return int(SATURATED_COUNT), int(SATURATED_COUNT)
    return int(itemset_count), int(item_count)


class ItemsetOutput(NamedTuple):
    """Itemsets in CSR layout. `counts` has shape (itemset_count,), and `offsets` one more."""

    offsets: Int64Array
    items: UInt32Array
    counts: Int64Array
    min_length: int


class ExpansionWorkspace(NamedTuple):
    """Workspace for `expand_records`."""

    list_stack: UInt32Array  # sorted lists, each padded to whole blocks
    free_items: UInt32Array
    index_stack: Int64Array  # indices into `free_items`
    path: RecordArray  # of EXPANSION_FRAME: the current record and its ancestors


EXPANSION_FRAME = make_record_dtype("start length free_count")


@jit_inline
def compute_padded_size(size: int) -> int:
    return (size | (BLOCK_SIZE - 1)) + 1


@jit_inline
def _write_subsets(
    workspace: ExpansionWorkspace, frame: Any, bucket: Any, output: ItemsetOutput
) -> None:
    """Write the fixed items with each subset of the free ones, depth first."""
    list_stack, free_items, index_stack, _ = workspace
    start, size, remaining_count, fixed_count = (
        frame.start,
        frame.length,
        frame.free_count,
        frame.length,
    )
    row, item_index, count, max_length = (
        bucket.itemset_count,
        bucket.item_count,
        bucket.count,
        bucket.max_length,
    )
    while True:
        if size >= output.min_length:
            copy_list(list_stack, start, output.items, item_index, size)
            output.offsets[np.uint64(row)], output.counts[np.uint64(row)] = item_index, count
            row, item_index = row + 1, item_index + size
            # Writes alternate between more buckets than the hardware prefetcher can track.
            prefetch_element(output.items, item_index + 2 * BLOCK_SIZE)
            prefetch_element(output.offsets, row + 8)
            prefetch_element(output.counts, row + 8)
        while (
            not remaining_count or size >= max_length or size + remaining_count < output.min_length
        ):
            if size == fixed_count:
                bucket.itemset_count, bucket.item_count = row, item_index
                return
            size -= 1
            start, remaining_count = start - compute_padded_size(size), index_stack[np.uint64(size)]
        remaining_count -= 1
        index_stack[np.uint64(size)] = remaining_count
        insert_code(
            list_stack,
            start,
            size,
            free_items[np.uint64(remaining_count)],
            start + compute_padded_size(size),
        )
        start, size = start + compute_padded_size(size), size + 1


@kernel_no_alloc
def expand_records(
    record_buffers: RecordBuffers,
    workspace: ExpansionWorkspace,
    output: ItemsetOutput,
    task_queue: TaskQueue,
) -> None:
    """Write the itemsets of all records to `output`.

    Each bucket's `itemset_count` and `item_count` must hold its start indices in `output.counts`
    and `output.items`. They are advanced as write cursors.
    """
    list_stack, free_items, _, path = workspace
    item_index = 0
    for node in record_buffers.records:
        depth = np.int64(node.depth)
        parent, frame = path[depth - 1], path[depth]
        frame.start = parent.start + compute_padded_size(parent.length)
        frame.length, frame.free_count = node.fixed_count, node.free_count
        for i in range(parent.free_count, frame.free_count):
            free_items[i] = record_buffers.items[item_index]
            item_index += 1
        added_count = frame.length - parent.length
        if added_count == 1:
            insert_code(
                list_stack,
                parent.start,
                parent.length,
                record_buffers.items[item_index],
                frame.start,
            )
        else:
            copy_array(
                list_stack[frame.start :], list_stack[parent.start : parent.start + parent.length]
            )
            copy_array(
                list_stack[frame.start + parent.length :],
                record_buffers.items[item_index : item_index + added_count],
            )
            sort_keys(list_stack[frame.start : frame.start + frame.length])
        item_index += added_count
        if node.bucket != NO_BUCKET:
            _write_subsets(workspace, frame, record_buffers.buckets[node.bucket], output)
        if is_cancelled(task_queue):
            return
