"""A hash filter of candidate item pairs, and the projection of rows through it.

The filter is the hash table of Park, Chen and Yu, "An Effective Hash-Based Algorithm for Mining
Association Rules" (1995). A pair's slot is its index in a triangular matrix, modulo the table size.
Collisions cause false positives and never false negatives.
"""

from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.itemsets.transactions import TransactionArray, commit_row
from polars_mine.kernels.runtime.decorators import jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Int64Array,
    RecordArray,
    UInt8Array,
    UInt32Array,
    make_record_dtype,
)

# A slot stores a fixed-point fraction of the minimum count, rounded up, so groups can share it.
SATURATED_SLOT = np.uint32(2**30)
PROJECTION_CURSOR = make_record_dtype("row index row_count")


class PairHashFilter(NamedTuple):
    base_slots: Int64Array  # a pair's slot is (base_slots[higher_rank] + lower_rank) & mask
    mask: int
    bits: UInt8Array  # one bit per slot: whether its pairs may be frequent


@kernel_no_alloc
def count_pairs(
    rows: TransactionArray,
    pair_filter: PairHashFilter,
    increments: Float64Array,
    slots: UInt32Array,
    task_queue: TaskQueue,
) -> None:
    """Add the pairs in weighted `rows` of ascending ranks to `slots`, of shape (slot_count,).

    `increments` has shape (rank_count,) and holds the fixed-point value of a weight of 1.
    """
    for row in range(len(rows.weights)):
        ranks = rows.items[rows.offsets[row] : rows.offsets[row + 1]]
        increment = np.uint32(
            min(rows.weights[row] * increments[ranks[0]] + 1, np.float64(SATURATED_SLOT))
        )
        for index in range(1, len(ranks)):
            base_slot = pair_filter.base_slots[ranks[index]]
            for lower_rank in ranks[:index]:
                slot = np.uint64((base_slot + lower_rank) & pair_filter.mask)
                slots[slot] = min(np.uint32(slots[slot] + increment), SATURATED_SLOT)
            if is_cancelled(task_queue):
                return


@jit_inline
def _get_pair_bit(pair_filter: PairHashFilter, higher_rank: Any, lower_rank: Any) -> np.uint64:
    slot = np.uint64((pair_filter.base_slots[higher_rank] + lower_rank) & pair_filter.mask)
    return (np.uint64(pair_filter.bits[slot >> np.uint64(3)]) >> (slot & np.uint64(7))) & np.uint64(
        1
    )


class ProjectionBuffer(NamedTuple):
    """Projected rows, with equal rows merged. Each row ends with `root + rank_count`."""

    table: RecordArray  # of ROW
    ranks: UInt32Array
    row_cache: Int64Array
    cursor: RecordArray  # of PROJECTION_CURSOR; shape (1,): where the next call resumes


@kernel_no_alloc
def project_rows(
    rows: TransactionArray,
    pair_filter: PairHashFilter,
    is_root: BoolArray,
    keeps_higher_ranks: bool,
    buffer: ProjectionBuffer,
    task_queue: TaskQueue,
) -> bool:
    """For each root in each row, write the lower ranks that pass `pair_filter` with it.

    With `keeps_higher_ranks`, also write the higher ones. `rows` are weighted and their ranks
    ascend; `is_root` has shape (rank_count,). Return False if `buffer` is full.
    """
    table, output_ranks, cursor = buffer.table, buffer.ranks, buffer.cursor[0]
    output_row_count, first_index = cursor.row_count, cursor.index
    for row in range(cursor.row, len(rows.weights)):
        ranks = rows.items[rows.offsets[row] : rows.offsets[row + 1]]
        for index in range(first_index, len(ranks)):
            root = ranks[index]
            if not is_root[root]:
                continue
            start = end = np.uint64(table[output_row_count].start)
            is_full = output_row_count + 2 > len(table) or np.int64(start) + len(ranks) > len(
                output_ranks
            )
            if is_full or is_cancelled(task_queue):
                cursor.row, cursor.index, cursor.row_count = row, index, output_row_count
                return False
            for lower_rank in ranks[:index]:
                output_ranks[end] = lower_rank
                end += _get_pair_bit(pair_filter, root, lower_rank)
            for higher_rank in ranks[index + 1 : len(ranks) if keeps_higher_ranks else 0]:
                output_ranks[end] = higher_rank
                end += _get_pair_bit(pair_filter, higher_rank, root)
            output_ranks[end] = root + len(is_root)
            size = np.int64(end - start) + 1
            output_row_count = commit_row(
                table, output_ranks, output_row_count, size, rows.weights[row], buffer.row_cache
            )
        first_index = 0
    cursor.row, cursor.index, cursor.row_count = 0, 0, output_row_count
    return True
