"""Partitioned baskets restricted to their frequent items, and counting passes over them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.parallel import get_thread_count, map_tasks
from polars_mine.core.partitions import PartitionedData
from polars_mine.kernels.itemsets.pair_filter import SATURATED_SLOT, PairHashFilter, count_pairs
from polars_mine.kernels.itemsets.transactions import ItemRanking, TransactionArray
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Int64Array,
    RecordArray,
    UInt32Array,
)
from polars_mine.patterns.itemsets.database import rank_database, split_baskets, write_ranked_rows
from polars_mine.patterns.itemsets.source import IndexedBaskets, ItemsetQuery, TransactionSource
from polars_mine.patterns.support_counting import ItemsetIndex

NO_BASKETS = TransactionArray(np.zeros(1, np.int64), np.empty(0, np.uint32), np.empty(0, np.int64))
_MAX_FILTER_SLOTS = 2**24
_PASS_THRESHOLD = 0.999 * SATURATED_SLOT  # allows for rounding in the fixed-point increments


@dataclass(frozen=True)
class FilteredTransactions:
    """Weighted rows of at least two ascending ranks. Most duplicate rows are merged."""

    rows: PartitionedData[TransactionArray]
    items: RecordArray  # of ITEM; shape (rank_count,)
    roots: RecordArray  # of CANDIDATE
    pair_filter: PairHashFilter

    @classmethod
    def from_source(cls, source: TransactionSource, query: ItemsetQuery) -> Self:
        """Rank the baskets in one pass, and build the pair filter in a second."""
        database = replace(source.database, baskets=NO_BASKETS)
        items, roots, *_ = rank_database(
            database, query.is_frequent, query.constraints, query.should_share_prefixes
        )
        indexed_baskets = source.index_items(
            database.find_group_item_ids(items["group"], items["code"])
        )
        is_required = items["is_required"].astype(np.uint32)
        rows = indexed_baskets.map_partitions(
            partial(_rank_partition, is_required, query.constraints.required_count)
        ).persist()
        return cls(
            rows, items, roots, _build_pair_filter(rows, items["group"], query.groups["min_count"])
        )

    def is_candidate_pair(self, higher_ranks: UInt32Array, lower_ranks: UInt32Array) -> BoolArray:
        slots = (self.pair_filter.base_slots[higher_ranks] + lower_ranks) & self.pair_filter.mask
        is_candidate: BoolArray = (self.pair_filter.bits[slots >> 3] >> (slots & 7)) & 1 == 1
        return is_candidate


def _rank_partition(
    is_required: UInt32Array, required_count: int, partition: Iterator[IndexedBaskets]
) -> Iterator[TransactionArray]:
    for baskets, item_ranks in partition:
        rows, row_ranges, _ = write_ranked_rows(
            baskets, ItemRanking(item_ranks, is_required, required_count)
        )
        for first_row, end_row in row_ranges:
            starts, weights = rows.table["start"][first_row : end_row + 1], rows.table["weight"]
            ranks = rows.ranks[starts[0] : starts[-1]].copy()
            yield TransactionArray(starts - starts[0], ranks, weights[first_row:end_row].copy())


def _build_pair_filter(
    rows: PartitionedData[TransactionArray], group_ids: Int64Array, min_counts: Int64Array
) -> PairHashFilter:
    first_ranks = np.searchsorted(group_ids, group_ids)
    starts = compute_offsets(np.arange(len(group_ids)) - first_ranks)
    slot_capacity = min(1 << (rows.budget.batch_bytes // 4).bit_length(), _MAX_FILTER_SLOTS)
    pair_filter = PairHashFilter(
        starts[:-1] - first_ranks, slot_capacity - 1, np.empty(0, np.uint8)
    )
    slot_counts = rows.map_partitions(
        partial(
            _count_partition_pairs,
            pair_filter,
            SATURATED_SLOT / min_counts[group_ids],
            min(starts[-1], slot_capacity),
        )
    )
    return pair_filter._replace(
        bits=np.packbits(slot_counts.reduce(_add_saturating) > _PASS_THRESHOLD, bitorder="little")
    )


def _count_partition_pairs(
    pair_filter: PairHashFilter,
    increments: Float64Array,
    slot_count: int,
    partition: Iterator[TransactionArray],
) -> list[UInt32Array]:
    tables = [np.zeros(slot_count, np.uint32) for _ in range(get_thread_count())]

    def count_chunk(task: tuple[TransactionArray, UInt32Array], task_queue: TaskQueue) -> None:
        count_pairs(task[0], pair_filter, increments, task[1], task_queue)

    for rows in partition:
        map_tasks(
            count_chunk, list(zip(split_baskets(rows, 0), tables)), cost=estimate_pair_cost(rows)
        )
    return tables


def _add_saturating(left: UInt32Array, right: UInt32Array) -> UInt32Array:
    sums: UInt32Array = np.minimum(left + right, SATURATED_SLOT)
    return sums


def estimate_pair_cost(rows: TransactionArray) -> float:
    return len(rows.items) ** 2 / len(rows.offsets)


def count_partitioned_supports(
    rows: PartitionedData[TransactionArray],
    offsets: Int64Array,
    item_indices: UInt32Array,
    index_count: int,
) -> Int64Array:
    """Count, in one pass, the rows that contain each CSR list of ascending `item_indices`."""
    return rows.map_partitions(
        partial(_count_partition_supports, offsets, item_indices, index_count)
    ).reduce(np.add)


def _count_partition_supports(
    offsets: Int64Array,
    item_indices: UInt32Array,
    index_count: int,
    partition: Iterator[TransactionArray],
) -> Iterator[Int64Array]:
    index = ItemsetIndex.from_lists(
        offsets, item_indices, np.zeros(len(offsets) - 1, np.uint32), 1, index_count
    )
    return (index.count_supports(rows, np.array([0, len(rows.offsets) - 1])) for rows in partition)
