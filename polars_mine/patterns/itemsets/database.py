"""Counts the items of encoded baskets, and builds the ranked rows that the search reads."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_mine.core.arrays import allocate_array, allocate_zeros, argsort_stable, compute_offsets
from polars_mine.core.columns import check_dtypes, require_column
from polars_mine.core.encoding import DictionaryEncoding
from polars_mine.core.groups import Groups
from polars_mine.core.parallel import get_thread_count, map_tasks, run_on_threads
from polars_mine.kernels.itemsets import transactions
from polars_mine.kernels.itemsets.search_state import CANDIDATE, ITEM
from polars_mine.kernels.itemsets.simd_blocks import BLOCK_SIZE
from polars_mine.kernels.itemsets.transactions import (
    CACHE_SIZE,
    ROW,
    UNRANKED,
    ItemRanking,
    RankedRows,
    TransactionArray,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue, allocate_padded
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, RecordArray, UInt32Array
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray

_MAX_TOTAL_WEIGHT = 2**53  # larger counts are not exact in Float64
_MIN_ITEMS_PER_CHUNK = 2**15


def check_weight_column(schema: pl.Schema, weight: str | None) -> None:
    """Raise unless `weight` is None or the name of an integer column."""
    if weight is not None:
        require_column(schema, weight, "weight")
        check_dtypes(
            schema,
            [weight],
            lambda dtype: dtype.is_integer(),
            requirement="`weight` needs integers, the number of occurrences of each basket",
            error_hint="Cast it. For money, use .mine.baskets(utility=...) and then "
            ".mine.find_utility_itemsets().",
        )


def compute_basket_weights(lists: pl.Series, weights: pl.Series | None) -> Int64Array | None:
    """Return each basket's weight, or None if all are 1. A null basket or weight gives 0."""
    if weights is None:
        return lists.is_not_null().to_numpy().astype(np.int64) if lists.has_nulls() else None
    weights = weights.fill_null(0)
    if (weights < 0).any() or weights.cast(pl.Float64).sum() >= _MAX_TOTAL_WEIGHT:
        raise ValueError(
            f'`weight` must be non-negative with a sum below 2**53, but "{weights.name}" '
            f"ranges from {weights.min()!r} to {weights.max()!r}. Filter or rescale it."
        )
    basket_weights: Int64Array = weights.cast(pl.Int64).to_numpy() * lists.is_not_null().to_numpy()
    return basket_weights


@dataclass(frozen=True)
class TransactionDatabase:
    """Baskets of group item IDs, with their supports. Each ID is one item in one group."""

    baskets: TransactionArray
    groups: Groups
    basket_counts: Int64Array  # shape (group_count,): the total weight of the baskets
    vocabulary: pl.Series
    item_codes: UInt32Array  # shape (id_count,), like the next two fields
    group_ids: UInt32Array
    supports: Int64Array

    @classmethod
    def from_encoded(
        cls,
        offsets: Int64Array,
        items: DictionaryEncoding,
        weights: Int64Array | None,
        groups: Groups,
    ) -> Self:
        """Build the database from baskets in the original row order of `groups`."""
        code_count = len(items.vocabulary) + 1
        if weights is None:
            weights, basket_counts = np.empty(0, np.int64), groups.sizes
        else:
            weights = weights if groups.order is None else weights[groups.order]
            basket_counts = np.diff(compute_offsets(weights)[groups.offsets])
        baskets = TransactionArray(offsets, items.codes, weights)
        if len(groups) == 1 and groups.order is None:
            item_codes, group_ids = (
                np.arange(code_count, dtype=np.uint32),
                np.zeros(code_count, np.uint32),
            )
        else:
            baskets, item_codes, group_ids = _assign_group_item_ids(baskets, code_count, groups)

        def count_chunk(chunk: TransactionArray, task_queue: TaskQueue) -> Int64Array:
            counts = allocate_padded(len(item_codes), np.int64)
            transactions.count_items(
                chunk, counts, allocate_padded(len(item_codes), np.uint32), task_queue
            )
            return counts

        chunks = split_baskets(baskets, len(item_codes))
        supports = sum(map_tasks(count_chunk, chunks, cost=len(baskets.items)), np.int64(0))
        return cls(
            baskets,
            groups,
            basket_counts,
            items.vocabulary,
            item_codes,
            group_ids,
            np.asarray(supports),
        )

    def find_group_item_ids(self, group_ids: UInt32Array, codes: UInt32Array) -> Int64Array:
        """Return the ID of each (group, item code) pair. Every pair must exist."""
        sort_keys = self.group_ids.astype(np.int64) << 32 | self.item_codes
        order = np.argsort(sort_keys)
        return order[
            np.searchsorted(sort_keys, group_ids.astype(np.int64) << 32 | codes, sorter=order)
        ]

    def get_item_supports(self, itemsets: ItemsetArray) -> Int64Array:
        """Return the support of each element of `itemsets.codes` in its itemset's group."""
        group_ids = np.repeat(itemsets.group_ids, itemsets.lengths)
        return self.supports[self.find_group_item_ids(group_ids, itemsets.codes)]


def _assign_group_item_ids(
    baskets: TransactionArray, code_count: int, groups: Groups
) -> tuple[TransactionArray, UInt32Array, UInt32Array]:
    value_count = len(baskets.items)
    grouped_baskets = TransactionArray(
        np.zeros(groups.row_count + 1, np.int64), np.empty(value_count, np.uint32), baskets.weights
    )
    group_ends = np.zeros(len(groups), np.int64)
    item_codes = np.empty(min(value_count, code_count * len(groups)) + 1, np.uint32)
    latest_ids = np.full(code_count, -1, np.int64)
    id_buffers = transactions.GroupItemBuffers(
        groups.row_indices, groups.offsets, latest_ids, item_codes, group_ends
    )
    run_on_threads(
        transactions.assign_group_item_ids, baskets, id_buffers, grouped_baskets, cost=value_count
    )
    group_ids = np.repeat(np.arange(len(groups), dtype=np.uint32), np.diff(group_ends, prepend=0))
    return grouped_baskets, item_codes[: len(group_ids)], group_ids


def split_baskets(baskets: TransactionArray, counter_count: int) -> list[TransactionArray]:
    """Split `baskets` into at most one chunk per thread. Each needs `counter_count` counters."""
    offsets, items, weights = baskets
    chunk_count = min(
        get_thread_count(), len(items) // max(_MIN_ITEMS_PER_CHUNK, 2 * counter_count)
    )
    if chunk_count < 2:
        return [baskets]
    boundaries = [
        *np.searchsorted(offsets, np.arange(chunk_count) * len(items) // chunk_count),
        len(offsets) - 1,
    ]
    return [
        TransactionArray(offsets[start : end + 1], items, weights[start:end])
        for start, end in pairwise(boundaries)
    ]


class ItemConstraints(NamedTuple):
    """Constraints on items, as masks over item codes."""

    is_allowed: BoolArray
    is_required: BoolArray  # every itemset contains all of these
    required_count: int  # includes required items that occur in no basket
    is_root: BoolArray  # every itemset contains at least one of these
    is_retained: BoolArray  # never removed from a result as the ancestor of another item


class RankedDatabase(NamedTuple):
    items: RecordArray  # of ITEM
    roots: RecordArray  # of CANDIDATE
    rows: RankedRows
    shares_prefixes: bool


def rank_database(
    database: TransactionDatabase,
    is_frequent: BoolArray,
    constraints: ItemConstraints,
    should_share_prefixes: Callable[[int, int, int], bool],
) -> RankedDatabase:
    """Rank the IDs in `is_frequent` by descending support, and build rows and occurrence lists.

    `should_share_prefixes(row_count, value_count, rank_count)` decides whether to build an FP-tree.
    """
    group_item_ids = np.flatnonzero(is_frequent & constraints.is_allowed[database.item_codes])
    codes = database.item_codes[group_item_ids]
    # A root is extended only by lower ranks, so root and required items get the highest ranks.
    priority = constraints.is_root[codes] + 2 * constraints.is_required[codes]
    group_item_ids = group_item_ids[
        argsort_stable(
            database.group_ids[group_item_ids], priority, -database.supports[group_item_ids], codes
        )
    ]
    items = np.empty(len(group_item_ids), ITEM)
    items["code"], items["group"] = (
        database.item_codes[group_item_ids],
        database.group_ids[group_item_ids],
    )
    items["support"], items["is_required"] = (
        database.supports[group_item_ids],
        constraints.is_required[items["code"]],
    )
    items["retained_support"] = np.where(
        constraints.is_retained[items["code"]], items["support"], 1
    )

    item_ranks = np.full(len(database.supports), UNRANKED)
    item_ranks[group_item_ids] = np.arange(len(group_item_ids), dtype=np.uint32)
    ranking = ItemRanking(
        item_ranks, items["is_required"].astype(np.uint32), constraints.required_count
    )
    rows, row_ranges, counts = write_ranked_rows(database.baskets, ranking)
    starts = compute_offsets(counts.sum(axis=0))
    shares_prefixes = should_share_prefixes(
        sum(end_row - first_row for first_row, end_row in row_ranges),
        int(starts[-1]),
        len(group_item_ids),
    )
    rows = _build_occurrence_lists(
        rows,
        row_ranges,
        starts[:-1] + np.cumsum(counts, axis=0) - counts,
        starts[-1],
        shares_prefixes,
    )

    is_root = constraints.is_root[items["code"]]
    if constraints.required_count:
        is_root = (items["is_required"] == 1) & (np.diff(items["group"], append=-1) != 0)
    ranks = np.flatnonzero(is_root)
    roots = np.empty(len(ranks), CANDIDATE)
    roots["rank"], roots["count"] = ranks, items["support"][ranks]
    roots["start"], roots["end"] = starts[ranks], starts[ranks + 1]
    return RankedDatabase(items, roots, rows, shares_prefixes)


def write_ranked_rows(
    baskets: TransactionArray, ranking: ItemRanking
) -> tuple[RankedRows, list[tuple[int, int]], Int64Array]:
    """Return the rows, each chunk's row range, and counts of shape (chunk_count, rank_count)."""
    rank_count = len(ranking.is_required)
    chunks = split_baskets(baskets, rank_count)
    first_rows = compute_offsets(np.array([len(chunk.offsets) for chunk in chunks])).tolist()
    table, ranks = (
        allocate_array(first_rows[-1], ROW),
        allocate_array(len(baskets.items) + BLOCK_SIZE, np.uint32),
    )
    rows = RankedRows(table, ranks, np.empty(0, np.uint32), np.empty(0, np.int64))
    counts = np.zeros((len(chunks), rank_count), np.int64)
    if fits_in_word := rank_count < 64 and not ranking.required_count:
        item_bits = np.left_shift(1, ranking.item_ranks, dtype=np.int64)  # UNRANKED shifts to 0

    def write_chunk(index: int, task_queue: TaskQueue) -> tuple[int, int]:
        chunk, first_row = chunks[index], first_rows[index]
        table["start"][first_row] = chunk.offsets[0]
        row_cache = allocate_zeros(min(4 * len(chunk.offsets), CACHE_SIZE), np.int64)
        chunk_rows = rows._replace(table=table[first_row:])
        if fits_in_word:
            end_row = first_row + transactions.rank_baskets_by_bitmask(
                chunk, item_bits, chunk_rows, row_cache, task_queue
            )
        else:
            sorter = transactions.SortBuffers.from_code_count(rank_count)
            end_row = first_row + transactions.rank_baskets(
                chunk, ranking, chunk_rows, row_cache, sorter, task_queue
            )
        transactions.count_ranks(
            rows, first_row, end_row, rank_counts := allocate_padded(rank_count, np.int64)
        )
        counts[index] = rank_counts
        return first_row, end_row

    return rows, map_tasks(write_chunk, range(len(chunks)), cost=len(ranks)), counts


def _build_occurrence_lists(
    rows: RankedRows,
    row_ranges: list[tuple[int, int]],
    cursors: Int64Array,
    link_count: int,
    shares_prefixes: bool,
) -> RankedRows:
    # Prefix sharing leaves unused links between chunks; their weight stays 0.
    links, link_weights = (
        allocate_zeros(link_count, np.uint32),
        allocate_zeros(link_count if shares_prefixes else 0, np.int64),
    )
    rows = rows._replace(links=links, link_weights=link_weights)

    def link_chunk(index: int, task_queue: TaskQueue) -> None:
        node_cache = allocate_array(
            2 * min(link_count + 1, CACHE_SIZE) if shares_prefixes else 0, np.int64
        )
        chunk_cursors = allocate_padded(cursors.shape[1], np.int64)
        chunk_cursors[:] = cursors[index]
        transactions.link_rows(rows, *row_ranges[index], chunk_cursors, node_cache, task_queue)

    map_tasks(link_chunk, range(len(row_ranges)), cost=link_count)
    return rows
