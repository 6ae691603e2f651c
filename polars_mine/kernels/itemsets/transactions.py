"""Converts baskets to weighted rows of item ranks, with an occurrence list for each rank.

Rank 0 is the most frequent item and ranks ascend within a row. The ranks before an item are
therefore its path to the root of an FP-tree, and its occurrence list (its links) is its header list
(Han, Pei and Yin, "Mining Frequent Patterns without Candidate Generation", 2000). With prefix
sharing, rows that are equal up to an item share one link, which is then a node of that tree and
stores their total weight.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.common.random import GOLDEN_GAMMA
from polars_mine.kernels.common.sorting import sort_distinct
from polars_mine.kernels.itemsets.simd_blocks import MAX_SHORT_LENGTH, sort_short_list
from polars_mine.kernels.runtime.decorators import jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import (
    count_set_bits,
    count_trailing_zeros,
    prefetch_element,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue, allocate_padded, is_cancelled
from polars_mine.kernels.runtime.types import (
    Index,
    Int64Array,
    RecordArray,
    UInt32Array,
    UInt64Array,
    make_record_dtype,
)

ROW = make_record_dtype("start weight")  # the ranks of row i are ranks[start[i]:start[i + 1]]
UNRANKED = np.uint32(2**32 - 1)
# Equal rows and prefixes are found through a direct-mapped cache of this many slots, which
# overwrites on a collision. A cache miss leaves a duplicate row and does not change any count.
CACHE_SIZE = 2**16


class TransactionArray(NamedTuple):
    """Baskets in CSR layout: basket `i` is `items[offsets[i]:offsets[i + 1]]`."""

    offsets: Int64Array  # shape (basket_count + 1,)
    items: UInt32Array  # unsorted; may contain duplicates
    weights: Int64Array  # shape (basket_count,), or empty if every weight is 1


class RankedRows(NamedTuple):
    """Weighted rows of ascending ranks, in CSR layout."""

    table: RecordArray  # of ROW; shape (row_count + 1,)
    ranks: UInt32Array  # followed by BLOCK_SIZE elements of padding
    links: UInt32Array  # the concatenated occurrence lists: row indices, grouped by rank
    link_weights: Int64Array  # aligned with `links`; used only with prefix sharing


class GroupItemBuffers(NamedTuple):
    order: UInt32Array  # shape (basket_count,): basket indices, sorted by group
    group_offsets: Int64Array  # shape (group_count + 1,): offsets into `order`
    latest_ids: Int64Array  # shape (code_count,): workspace, initially -1
    item_codes: UInt32Array  # output: the item code of each group item ID
    group_ends: Int64Array  # output, shape (group_count,): the end of each group's IDs


@kernel_no_alloc
def assign_group_item_ids(
    baskets: TransactionArray,
    buffers: GroupItemBuffers,
    output: TransactionArray,
    task_queue: TaskQueue,
) -> None:
    """Give each (group, item) pair an ID, so that all groups can be mined as one database.

    `output` has the shapes of `baskets`, and receives the baskets of IDs in `buffers.order`.
    """
    order, group_offsets, latest_ids, item_codes, group_ends = buffers
    id_count, end = 0, np.uint64(0)
    for group in range(len(group_ends)):
        first_id = id_count
        for position in range(group_offsets[group], group_offsets[group + 1]):
            if position + 16 < len(order):
                prefetch_element(baskets.offsets, order[position + 16])
                prefetch_element(baskets.items, baskets.offsets[order[position + 8]])
            basket = np.int64(order[position])
            for item in baskets.items[baskets.offsets[basket] : baskets.offsets[basket + 1]]:
                previous_id = latest_ids[item]
                latest_ids[item] = output.items[end] = (
                    previous_id if previous_id >= first_id else id_count
                )
                item_codes[np.uint64(id_count)] = item
                id_count += int(previous_id < first_id)
                end += np.uint64(1)
            output.offsets[position + 1] = end
            if is_cancelled(task_queue):
                return
        group_ends[group] = id_count


@kernel_no_alloc
def count_items(
    baskets: TransactionArray, counts: Int64Array, last_seen: UInt32Array, task_queue: TaskQueue
) -> None:
    """Add each basket's weight to the `counts` of its distinct items.

    `counts` and the workspace `last_seen` have shape (id_count,) and are initially zero.
    """
    offsets, items, weights = baskets
    for basket in range(len(offsets) - 1):
        weight, basket_number = weights[basket] if len(weights) else 1, np.uint32(basket + 1)
        for index in range(np.uint64(offsets[basket]), np.uint64(offsets[basket + 1])):
            item = items[index]
            counts[item] += weight * (last_seen[item] != basket_number)
            last_seen[item] = basket_number
        if is_cancelled(task_queue):
            return


@jit_inline
def hash_to_slot(key: np.uint64, slot_count: int) -> np.uint64:
    return (((key * GOLDEN_GAMMA) >> np.uint64(32)) * np.uint64(slot_count)) >> np.uint64(32)


@jit_inline
def commit_row(
    table: RecordArray,
    ranks: UInt32Array,
    row: int,
    size: Index,
    weight: int,
    row_cache: Int64Array,
) -> int:
    """Commit the `size` ranks written at `table[row].start`, and return the next free row index.

    If the cache finds an equal row in `table`, add `weight` to that row instead. `row_cache` needs
    no initialization.
    """
    if size < 2:  # `count_items` has already counted single items
        return row
    start = np.uint64(table[row].start)
    row_hash = np.uint64(0)
    for index in range(start, start + np.uint64(size)):
        row_hash = (row_hash + np.uint64(ranks[index]) + np.uint64(1)) * GOLDEN_GAMMA
    slot, fingerprint = hash_to_slot(row_hash, len(row_cache)), np.int64(row_hash >> np.uint64(33))
    cached_row = row_cache[slot] & 0xFFFFFFFF
    if row_cache[slot] >> 32 == fingerprint and cached_row < row:
        cached_start = np.uint64(table[cached_row].start)
        is_equal = table[cached_row + 1].start - table[cached_row].start == size
        for i in range(np.uint64(size if is_equal else 0)):
            is_equal &= ranks[cached_start + i] == ranks[start + i]
        if is_equal:
            table[cached_row].weight += weight
            return row
    row_cache[slot] = fingerprint << 32 | row
    table[row].weight = weight
    table[row + 1].start = table[row].start + size
    return row + 1


class ItemRanking(NamedTuple):
    item_ranks: UInt32Array  # shape (id_count,); UNRANKED for an item to drop
    is_required: UInt32Array  # shape (rank_count,): 1 if every row must contain the rank
    required_count: int  # the number of required items per group


class SortBuffers(NamedTuple):
    """Workspace for `sort_unique_codes`."""

    scratch: UInt32Array
    bitmap: UInt64Array

    @classmethod
    def from_code_count(cls, code_count: int) -> SortBuffers:
        return cls(
            allocate_padded(2 * MAX_SHORT_LENGTH, np.uint32),
            allocate_padded(code_count // 64 + 1, np.uint64),
        )


@jit_inline
def sort_unique_codes(codes: UInt32Array, sort_buffers: SortBuffers) -> int:
    """Sort `codes` in place, move the unique values to the front and return their number."""
    if len(codes) <= MAX_SHORT_LENGTH:
        return sort_short_list(codes, sort_buffers.scratch)
    return sort_distinct(codes, sort_buffers.bitmap)


@kernel_no_alloc
def rank_baskets(
    baskets: TransactionArray,
    ranking: ItemRanking,
    rows: RankedRows,
    row_cache: Int64Array,
    sort_buffers: SortBuffers,
    task_queue: TaskQueue,
) -> int:
    """Write `baskets` to `rows`, starting at `rows.table[0].start`, and return the row count.

    `rows.table` needs basket_count + 1 entries, and `rows.ranks` one element per item. `row_cache`
    is one-dimensional and may have any size.
    """
    table, ranks = rows.table, rows.ranks
    offsets, items, weights = baskets
    row = 0
    for basket in range(len(offsets) - 1):
        start = end = np.uint64(table[row].start)
        for index in range(np.uint64(offsets[basket]), np.uint64(offsets[basket + 1])):
            rank = ranking.item_ranks[items[index]]
            ranks[end] = rank
            end += np.uint64(rank != UNRANKED)
        row_ranks = ranks[start:end]
        size = sort_unique_codes(row_ranks, sort_buffers)
        weight = weights[basket] if len(weights) else 1
        # Required items have the highest ranks.
        required_count = ranking.required_count
        if weight and (
            not required_count
            or (size >= required_count and ranking.is_required[row_ranks[size - required_count]])
        ):
            row = commit_row(table, ranks, row, size, weight, row_cache)
        if is_cancelled(task_queue):
            break
    return row


@kernel_no_alloc
def rank_baskets_by_bitmask(
    baskets: TransactionArray,
    item_bits: Int64Array,
    rows: RankedRows,
    row_cache: Int64Array,
    task_queue: TaskQueue,
) -> int:
    """Like `rank_baskets`, for fewer than 64 ranks and no required items.

    `item_bits` has shape (id_count,) and holds `1 << rank`, or 0 for an item to drop. `row_cache`
    holds interleaved (bitmask, row) pairs and is initially zero.
    """
    table, ranks = rows.table, rows.ranks
    offsets, items, weights = baskets
    row = 0
    for basket in range(len(offsets) - 1):
        bitmask, weight = 0, weights[basket] if len(weights) else 1
        # The test of `bitmask` prevents vectorization: gathers are slower on short lists.
        index, end = np.uint64(offsets[basket]), np.uint64(offsets[basket + 1])
        while index < end and bitmask != -1:
            bitmask |= item_bits[items[index]]
            index += np.uint64(1)
        if is_cancelled(task_queue):
            break
        if not weight or count_set_bits(bitmask) < 2:
            continue
        slot = 2 * np.int64(hash_to_slot(np.uint64(bitmask), len(row_cache) // 2))
        if row_cache[slot] == bitmask:
            table[row_cache[slot + 1]].weight += weight
            continue
        row_cache[slot], row_cache[slot + 1], table[row].weight = bitmask, row, weight
        end = np.uint64(table[row].start)
        while bitmask:
            ranks[end] = count_trailing_zeros(bitmask)
            bitmask &= bitmask - 1
            end += np.uint64(1)
        row += 1
        table[row].start = end
    return row


@kernel_no_alloc
def count_ranks(rows: RankedRows, first_row: int, end_row: int, counts: Int64Array) -> None:
    """Add the ranks in rows `first_row:end_row` to `counts`, of shape (rank_count,)."""
    for index in range(
        np.uint64(rows.table[first_row].start), np.uint64(rows.table[end_row].start)
    ):
        counts[rows.ranks[index]] += 1


@kernel_no_alloc
def link_rows(
    rows: RankedRows,
    first_row: int,
    end_row: int,
    cursors: Int64Array,
    node_cache: Int64Array,
    task_queue: TaskQueue,
) -> None:
    """Append rows `first_row:end_row` to the occurrence lists of their ranks.

    `cursors` has shape (rank_count,) and holds the next free index of each list in `rows.links`. A
    non-empty `node_cache` enables prefix sharing.
    """
    table, ranks, links, link_weights = rows
    fill_array(node_cache, -1)  # interleaved pairs: a (parent, rank) key and its link index
    for row in range(first_row, end_row):
        parent = np.int64(0)
        for index in range(np.uint64(table[row].start), np.uint64(table[row + 1].start)):
            rank = ranks[index]
            link_index = np.uint64(cursors[rank])
            if len(node_cache):
                key = parent << 32 | np.int64(rank)
                slot = 2 * np.int64(hash_to_slot(np.uint64(key), len(node_cache) // 2))
                if node_cache[slot] == key:
                    parent = node_cache[slot + 1] + 1
                    link_weights[parent - 1] += table[row].weight
                    continue
                node_cache[slot], node_cache[slot + 1], parent = (
                    key,
                    np.int64(link_index),
                    np.int64(link_index) + 1,
                )
                link_weights[link_index] = table[row].weight
            links[link_index] = row
            cursors[rank] += 1
        if is_cancelled(task_queue):
            return
