"""An open-addressing hash table that maps a group and an itemset to its row index."""

from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.common.random import GOLDEN_GAMMA, mix_bits
from polars_mine.kernels.runtime.decorators import jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import prefetch_element
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array, UInt64Array

_PREFETCH_ROWS = 8


class ItemsetHashTable(NamedTuple):
    offsets: Int64Array  # itemset i is items[offsets[i]:offsets[i + 1]]
    items: UInt32Array  # ascending and distinct within an itemset
    group_ids: UInt32Array  # shape (itemset_count,)
    slots: UInt64Array  # hash >> 32 << 32 | (row + 1), or 0; the size is a power of two

    @classmethod
    def from_lists(
        cls, offsets: Int64Array, items: UInt32Array, group_ids: UInt32Array
    ) -> ItemsetHashTable:
        """Allocate an empty table for these itemsets; `insert_itemsets` fills it."""
        return cls(offsets, items, group_ids, np.zeros(2 << len(group_ids).bit_length(), np.uint64))


@jit_inline
def hash_item(item: Any) -> np.uint64:
    """Hash one item. An itemset's hash is their sum, so removing an item is one subtraction."""
    return mix_bits(np.uint64(item) + GOLDEN_GAMMA)


@jit_inline
def hash_itemset(items: UInt32Array) -> np.uint64:
    hash_value = np.uint64(0)
    for item in items:
        hash_value += hash_item(item)
    return hash_value


@jit_inline
def prefetch_slot(table: ItemsetHashTable, group: Any, hash_value: np.uint64) -> None:
    """Prefetch the first slot that `find_itemset` will probe."""
    prefetch_element(
        table.slots,
        (hash_value + np.uint64(group) * GOLDEN_GAMMA) & np.uint64(len(table.slots) - 1),
    )


@jit_inline
def _probe_table(
    table: ItemsetHashTable, group: Any, items: UInt32Array, hash_value: np.uint64
) -> tuple[int, Any, Any]:
    """Return the itemset's row or -1, the last probed slot, and the hash fingerprint."""
    hash_value += np.uint64(group) * GOLDEN_GAMMA
    mask, fingerprint = np.uint64(len(table.slots) - 1), hash_value >> np.uint64(32)
    slot = hash_value & mask
    while table.slots[slot]:
        if table.slots[slot] >> np.uint64(32) == fingerprint:
            row = np.int64(table.slots[slot] & np.uint64(0xFFFFFFFF)) - 1
            start, size = np.uint64(table.offsets[row]), table.offsets[row + 1] - table.offsets[row]
            is_equal = table.group_ids[row] == group and size == len(items)
            for i in range(np.uint64(len(items) if is_equal else 0)):
                is_equal &= table.items[start + i] == items[i]
            if is_equal:
                return int(row), slot, fingerprint
        slot = (slot + np.uint64(1)) & mask
    return -1, slot, fingerprint


@jit_inline
def _write_slot(table: ItemsetHashTable, slot: Any, fingerprint: Any, row: int) -> None:
    table.slots[slot] = fingerprint << np.uint64(32) | np.uint64(row + 1)


@jit_inline
def find_itemset(
    table: ItemsetHashTable, group: Any, items: UInt32Array, hash_value: np.uint64
) -> int:
    """Return the row of the itemset with these sorted `items` and `hash_value`, or -1."""
    return _probe_table(table, group, items, hash_value)[0]


@kernel_no_alloc
def insert_itemsets(table: ItemsetHashTable, task_queue: TaskQueue) -> int:
    """Insert every itemset of `table`. Return the first duplicate row, or -1."""
    duplicate_row, row_count = -1, len(table.group_ids)
    for row in range(row_count):
        next_row = min(row + _PREFETCH_ROWS, row_count - 1)
        items = table.items[table.offsets[next_row] : table.offsets[next_row + 1]]
        prefetch_slot(table, table.group_ids[next_row], hash_itemset(items))
        items = table.items[table.offsets[row] : table.offsets[row + 1]]
        existing_row, slot, fingerprint = _probe_table(
            table, table.group_ids[row], items, hash_itemset(items)
        )
        if existing_row < 0:
            _write_slot(table, slot, fingerprint, row)
        elif duplicate_row < 0:
            duplicate_row = row
        if is_cancelled(task_queue):
            break
    return duplicate_row


@kernel_no_alloc
def find_parents(
    table: ItemsetHashTable, parents: Int64Array, subset: UInt32Array, task_queue: TaskQueue
) -> None:
    """For each item of each itemset, write the row of the itemset without that item, or -1.

    `parents` is aligned with `table.items`. `subset` is a workspace of shape (max_length,).
    """
    for row in range(len(table.group_ids)):
        start = table.offsets[row]
        items = table.items[start : table.offsets[row + 1]]
        hash_value, parent_items = hash_itemset(items), subset[: len(items) - 1]
        copy_array(parent_items, items[1:])
        for i in range(len(items)):
            parents[start + i] = find_itemset(
                table, table.group_ids[row], parent_items, hash_value - hash_item(items[i])
            )
            subset[i] = items[i]
        if is_cancelled(task_queue):
            return


@kernel_no_alloc
def insert_parents(
    keyed_supersets: UInt32Array,
    table: ItemsetHashTable,
    row_count: int,
    parents: Int64Array,
    task_queue: TaskQueue,
) -> int:
    """Insert every subset with one item fewer of each superset, and return the new row count.

    `keyed_supersets` has shape (superset_count, length + 2): a group ID, then the sorted items.
    `table` holds `row_count` itemsets of `length` items and has spare capacity; insertion stops
    when it is full. `parents` has shape (superset_count * (length + 1),) and receives the subsets'
    rows.
    """
    index = 0
    for superset in keyed_supersets:
        items = superset[1:]
        hash_value = hash_itemset(items)
        for dropped_index in range(len(items)):
            parent_items = table.items[table.offsets[row_count] : table.offsets[row_count + 1]]
            for i in range(len(parent_items)):
                parent_items[i] = items[i + (i >= dropped_index)]
            row, slot, fingerprint = _probe_table(
                table, superset[0], parent_items, hash_value - hash_item(items[dropped_index])
            )
            if row < 0:
                row, table.group_ids[row_count] = row_count, superset[0]
                _write_slot(table, slot, fingerprint, row)
                row_count += 1
            parents[index] = row
            index += 1
            if row_count == len(table.group_ids) or is_cancelled(task_queue):
                return row_count
    return row_count
