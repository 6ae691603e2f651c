"""Depth-first search on partitioned baskets, sharded by root item.

Every itemset is found under one root, its item of highest rank, and a root's subtree needs only the
rows that contain it. Each partition projects its rows by root, and a shard collects the rows of a
range of roots (Li et al., "PFP: Parallel FP-Growth for Query Recommendation", 2008). Unlike in PFP,
a root's rows keep only the items that may be frequent with it, so most rows become equal and are
merged.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from polars_mine.core.arrays import argsort_stable, compute_offsets
from polars_mine.core.parallel import get_thread_count, map_tasks, run_on_threads
from polars_mine.core.partitions import PartitionedData
from polars_mine.kernels.itemsets.lists import sort_unique_lists
from polars_mine.kernels.itemsets.pair_filter import (
    PROJECTION_CURSOR,
    PairHashFilter,
    ProjectionBuffer,
    project_rows,
)
from polars_mine.kernels.itemsets.simd_blocks import BLOCK_SIZE
from polars_mine.kernels.itemsets.transactions import ROW, RankedRows, TransactionArray
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, RecordArray, UInt32Array
from polars_mine.patterns.itemsets.database import split_baskets
from polars_mine.patterns.itemsets.depth_first import DepthFirstResult
from polars_mine.patterns.itemsets.filtered_transactions import (
    FilteredTransactions,
    estimate_pair_cost,
)
from polars_mine.patterns.itemsets.itemset_array import gather_lists
from polars_mine.patterns.itemsets.source import ItemsetQuery

_MAX_BUFFER_ITEMS = 2**22  # per ProjectionBuffer
_MAX_ROW_CACHE_SIZE = 2**18
_BYTES_PER_ROW = 24


class _ProjectedBatch(NamedTuple):
    roots: UInt32Array  # of each row, ascending
    rows: TransactionArray


@dataclass(frozen=True)
class ShardedDatabase:
    batches: PartitionedData[_ProjectedBatch]
    items: RecordArray  # of ITEM
    roots: RecordArray  # of CANDIDATE
    root_bytes: Float64Array  # the bytes of each root's rows

    @classmethod
    def from_transactions(
        cls, transactions: FilteredTransactions, keeps_higher_ranks: bool
    ) -> Self:
        """Project the rows by root in one pass, optionally keeping the ranks above the root."""
        is_root = np.zeros(len(transactions.items), np.bool_)
        is_root[transactions.roots["rank"]] = True
        capacity = min(transactions.rows.budget.batch_bytes // 8, _MAX_BUFFER_ITEMS)
        capacity += int(np.bincount(transactions.items["group"]).max(initial=0))
        batches = transactions.rows.map_partitions(
            partial(
                _project_partition, transactions.pair_filter, is_root, keeps_higher_ranks, capacity
            )
        ).persist()
        root_bytes = batches.map_batches(partial(_compute_root_bytes, len(is_root))).reduce(np.add)
        return cls(batches, transactions.items, transactions.roots, root_bytes[is_root])

    @property
    def is_within_budget(self) -> bool:
        """Whether the rows of every root fit in the memory budget."""
        return bool(self.root_bytes.max(initial=0) <= self.batches.budget.max_in_memory_bytes)

    def search_itemsets(self, query: ItemsetQuery) -> DepthFirstResult:
        # Within a shard's rank range, only the roots have rows.
        bounds = np.append(self.roots["rank"], len(self.items))
        rank_ranges = [
            (bounds[start], bounds[end]) for start, end in self.batches.plan_shards(self.root_bytes)
        ]
        shards = self.batches.shuffle(_slice_roots, rank_ranges)
        results = shards.map_partitions(partial(_search_shard, query, self.items, self.roots))
        return results.reduce(partial(_merge_results, query))


def _project_partition(
    pair_filter: PairHashFilter,
    is_root: BoolArray,
    keeps_higher_ranks: bool,
    capacity: int,
    partition: Iterator[TransactionArray],
) -> Iterator[_ProjectedBatch]:
    buffers = [
        ProjectionBuffer(
            np.zeros(capacity // 4 + 2, ROW),
            np.empty(capacity, np.uint32),
            np.zeros(min(capacity, _MAX_ROW_CACHE_SIZE), np.int64),
            np.zeros(1, PROJECTION_CURSOR),
        )
        for _ in range(get_thread_count())
    ]

    def project_chunk(
        task: tuple[TransactionArray, ProjectionBuffer], task_queue: TaskQueue
    ) -> bool:
        return project_rows(task[0], pair_filter, is_root, keeps_higher_ranks, task[1], task_queue)

    for rows in partition:
        tasks = list(zip(split_baskets(rows, 0), buffers))
        while tasks:
            finished_flags = map_tasks(project_chunk, tasks, cost=estimate_pair_cost(rows))
            tasks = [task for task, is_finished in zip(tasks, finished_flags) if not is_finished]
            yield from (
                _flush_buffer(buffer, len(is_root), keeps_higher_ranks) for _, buffer in tasks
            )
    yield from (_flush_buffer(buffer, len(is_root), keeps_higher_ranks) for buffer in buffers)


def _flush_buffer(
    buffer: ProjectionBuffer, rank_count: int, keeps_higher_ranks: bool
) -> _ProjectedBatch:
    row_count, buffer.cursor[0].row_count = buffer.cursor[0].row_count, 0
    offsets = buffer.table["start"][: row_count + 1].copy()
    last_indices = offsets[1:] - 1
    buffer.ranks[last_indices] = roots = buffer.ranks[last_indices] - np.uint32(rank_count)
    if keeps_higher_ranks:
        run_on_threads(sort_unique_lists, offsets, buffer.ranks, rank_count, cost=offsets[-1])
    order = argsort_stable(roots)
    rows = TransactionArray(
        *gather_lists(offsets, buffer.ranks, order), buffer.table["weight"][order]
    )
    return _ProjectedBatch(roots[order], rows)


def _compute_root_bytes(rank_count: int, batch: _ProjectedBatch) -> Float64Array:
    starts = np.searchsorted(batch.roots, np.arange(rank_count + 1, dtype=np.uint32))
    return np.diff(4.0 * batch.rows.offsets[starts] + _BYTES_PER_ROW * starts)


def _slice_roots(
    rank_range: tuple[int, int], batch: _ProjectedBatch
) -> tuple[tuple[int, int], _ProjectedBatch]:
    first_row, end_row = np.searchsorted(batch.roots, np.array(rank_range, np.uint32))
    offsets, ranks, weights = batch.rows
    sliced_ranks = ranks[offsets[first_row] : offsets[end_row]]
    # Copy the slices, so that the batch can be freed.
    rows = TransactionArray(
        offsets[first_row : end_row + 1] - offsets[first_row],
        sliced_ranks.copy(),
        weights[first_row:end_row] + 0,
    )
    return rank_range, _ProjectedBatch(batch.roots[first_row:end_row].copy(), rows)


def _search_shard(
    query: ItemsetQuery,
    items: RecordArray,
    roots: RecordArray,
    partition: Iterator[tuple[tuple[int, int], _ProjectedBatch]],
) -> list[DepthFirstResult]:
    rank_range, row_roots, rows = _concat_shard(partition)
    roots = roots[slice(*np.searchsorted(roots["rank"], rank_range))].copy()
    link_offsets = compute_offsets(np.bincount(row_roots, minlength=len(items)))
    roots["start"], roots["end"] = link_offsets[roots["rank"]], link_offsets[roots["rank"] + 1]
    result = query.search_rows(items, roots, rows, shares_prefixes=False)
    # `build_itemsets` does not read the rows, so do not return them from the worker.
    empty_rows = RankedRows._make(np.empty(0, array.dtype) for array in rows)
    return [replace(result, problem=result.problem._replace(rows=empty_rows))]


def _concat_shard(
    partition: Iterator[tuple[tuple[int, int], _ProjectedBatch]],
) -> tuple[tuple[int, int], UInt32Array, RankedRows]:
    """Concatenate the batches of a shard. Return its rank range, each row's root, and the rows."""
    rank_ranges, batches = zip(*partition)
    row_roots = np.concatenate([batch.roots for batch in batches])
    table = np.zeros(len(row_roots) + 1, ROW)
    table["start"] = compute_offsets(
        np.concatenate([np.diff(batch.rows.offsets) for batch in batches])
    )
    table["weight"][:-1] = np.concatenate([batch.rows.weights for batch in batches])
    ranks = np.concatenate(
        [*(batch.rows.items for batch in batches), np.zeros(BLOCK_SIZE, np.uint32)]
    )
    links = argsort_stable(row_roots).astype(np.uint32)
    return rank_ranges[0], row_roots, RankedRows(table, ranks, links, np.empty(0, np.int64))


def _merge_results(
    query: ItemsetQuery, left: DepthFirstResult, right: DepthFirstResult
) -> DepthFirstResult:
    problem = left.problem._replace(
        itemset_counts=left.problem.itemset_counts + right.problem.itemset_counts
    )
    result = DepthFirstResult(problem, left.batches + right.batches)
    query.check_result_count(result.itemset_counts)
    return result
