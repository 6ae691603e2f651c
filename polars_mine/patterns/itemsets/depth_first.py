"""Runs the depth-first search kernel on threads, and expands its records into itemsets."""

import math
import queue
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.arrays import allocate_array, allocate_zeros, argsort_stable, compute_offsets
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import get_thread_count, map_tasks
from polars_mine.kernels.itemsets import search_state
from polars_mine.kernels.itemsets.projection import MAX_BUFFERED_PATHS, MAX_BUFFERED_RANKS
from polars_mine.kernels.itemsets.records import (
    BUCKET,
    EXPANSION_FRAME,
    RECORD,
    ExpansionWorkspace,
    ItemsetOutput,
    RecordBuffers,
    expand_records,
)
from polars_mine.kernels.itemsets.search import search_itemsets
from polars_mine.kernels.itemsets.search_state import (
    ItemsetProblem,
    ItemsetWorkspace,
    PathBuffer,
    ProjectionScratch,
)
from polars_mine.kernels.itemsets.simd_blocks import BLOCK_SIZE
from polars_mine.kernels.itemsets.transactions import CACHE_SIZE, ROW, RankedRows, SortBuffers
from polars_mine.kernels.runtime.task_queue import TaskQueue, allocate_padded
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray

LIMIT_HINT = "Raise `min_support` or `min_count`, set `max_len`, or use a more selective `kind`"
_BATCHES_PER_THREAD = 12
_MIN_LINKS_PER_BATCH = 500


class _SearchBatch(NamedTuple):
    output: RecordBuffers
    max_depth: int
    max_length: int


class _SearchWorker:
    """One thread's workspace, whose buffers grow when the kernel requests it."""

    def __init__(self, problem: ItemsetProblem, shares_prefixes: bool) -> None:
        self._problem, self._shares_prefixes = problem, shares_prefixes
        rank_count, capacity = len(problem.items), min(2 * len(problem.rows.links) + 64, CACHE_SIZE)
        max_group_ranks = int(np.bincount(problem.items["group"], minlength=1).max()) + 3
        path_buffer = PathBuffer(
            ranks=np.empty(MAX_BUFFERED_RANKS + max_group_ranks + BLOCK_SIZE, np.uint32),
            path_indices=np.empty(MAX_BUFFERED_RANKS + max_group_ranks + BLOCK_SIZE, np.uint32),
            paths=np.empty(MAX_BUFFERED_PATHS + 1, search_state.PATH),
            path_count=allocate_padded(1, np.int64),
        )
        scratch = ProjectionScratch(
            rank_counts=allocate_padded(rank_count + 1, np.int64),
            frequent_ranks=allocate_padded(max_group_ranks, np.uint32),
            is_candidate=allocate_padded(rank_count, np.uint8),
            rank_offsets=allocate_padded(rank_count, np.int64),
            sort_buffers=SortBuffers.from_code_count(rank_count),
            path_buffer=path_buffer,
            row_cache=allocate_zeros(capacity, np.int64),
            digit_counts=allocate_padded(54, np.int64),
        )
        row_arrays = (
            allocate_array(capacity, np.uint32),
            allocate_array(capacity, np.uint32),
            allocate_array(capacity, np.int64),
        )
        self._workspace = ItemsetWorkspace(
            cursor=allocate_padded(1, search_state.SEARCH_CURSOR),
            requested_sizes=np.zeros(8, np.int64),
            nodes=np.zeros(64, search_state.SEARCH_NODE),
            candidates=np.empty(1024, search_state.CANDIDATE),
            words=allocate_array(2**14, np.uint64),
            rows=RankedRows(allocate_array(capacity, ROW), *row_arrays),
            output=RecordBuffers(
                allocate_array(capacity, RECORD),
                allocate_array(capacity, np.uint32),
                allocate_array(capacity, BUCKET),
            ),
            bucket_cache=np.zeros(4096, np.int64),
            scratch=scratch,
        )

    def search_batch(self, root_range: tuple[int, int], task_queue: TaskQueue) -> _SearchBatch:
        self._workspace.cursor.fill(0)
        root_node = self._workspace.nodes[0]
        root_node.next, root_node.tail = root_range
        root_node.min_support, root_node.shares_prefixes = (
            np.iinfo(np.int64).max,
            self._shares_prefixes,
        )
        while not search_itemsets(self._problem, self._workspace, task_queue):
            self._grow_buffers()
        cursor, record_buffers = self._workspace.cursor[0], self._workspace.output
        used_sizes = cursor.record_count, cursor.item_count, cursor.bucket_count
        self._workspace = self._workspace._replace(
            output=RecordBuffers(
                *(array[used_size:] for array, used_size in zip(record_buffers, used_sizes))
            )
        )
        return _SearchBatch(
            RecordBuffers(
                *(array[:used_size] for array, used_size in zip(record_buffers, used_sizes))
            ),
            cursor.max_depth,
            cursor.max_length,
        )

    def _grow_buffers(self) -> None:
        workspace = self._workspace

        def grow_array(array: NDArray[Any], buffer_id: int) -> NDArray[Any]:
            if workspace.requested_sizes[buffer_id] <= len(array):
                return array
            # `array` may be the unused tail of a buffer, so double the size of its base.
            size = 2 * max(
                workspace.requested_sizes[buffer_id],
                len(array if array.base is None else array.base),
            )
            check_memory(size * array.itemsize, "The search for itemsets", f"{LIMIT_HINT}.")
            new_array = allocate_array(size, array.dtype)
            new_array[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
            return new_array

        rows, record_buffers = workspace.rows, workspace.output
        self._workspace = workspace._replace(
            nodes=grow_array(workspace.nodes, search_state.NODE_BUFFER),
            candidates=grow_array(workspace.candidates, search_state.CANDIDATE_BUFFER),
            words=grow_array(workspace.words, search_state.WORD_BUFFER),
            rows=RankedRows(
                grow_array(rows.table, search_state.ROW_BUFFER),
                *(grow_array(array, search_state.RANK_BUFFER) for array in rows[1:]),
            ),
            output=RecordBuffers(
                *map(
                    grow_array,
                    record_buffers,
                    (
                        search_state.RECORD_BUFFER,
                        search_state.ITEM_BUFFER,
                        search_state.BUCKET_BUFFER,
                    ),
                )
            ),
        )
        workspace.requested_sizes.fill(0)


@dataclass(frozen=True)
class DepthFirstResult:
    """The compressed records of a finished search."""

    problem: ItemsetProblem
    batches: list[_SearchBatch]

    @property
    def itemset_counts(self) -> Int64Array:
        """The itemset count of each group; only a lower bound if it exceeds `group_limit`."""
        return self.problem.itemset_counts[:-1]

    def build_itemsets(self, bytes_per_item: int) -> ItemsetArray:
        """Expand the records, after checking that the decoded itemsets fit in memory."""
        limits = self.problem.limits
        buckets = np.concatenate([batch.output.buckets.view(np.int64) for batch in self.batches])
        group, count, _, itemset_counts, item_counts = buckets.reshape(-1, BUCKET.itemsize // 8).T
        order = argsort_stable(group, -count)
        itemset_starts, item_starts = (
            compute_offsets(itemset_counts[order]),
            compute_offsets(item_counts[order]),
        )
        byte_count = 40 * itemset_starts[-1] + (4 + bytes_per_item) * item_starts[-1]
        check_memory(byte_count, f"{itemset_starts[-1]:,} itemsets", f"{LIMIT_HINT}.")
        itemset_counts[order], item_counts[order] = itemset_starts[:-1], item_starts[:-1]

        offsets = allocate_array(itemset_starts[-1] + 1, np.int64)
        offsets[-1] = item_starts[-1]
        codes, counts = (
            allocate_array(item_starts[-1], np.uint32),
            allocate_array(itemset_starts[-1], np.int64),
        )
        output = ItemsetOutput(offsets, codes, counts, limits.min_length)
        ends = np.cumsum([len(batch.output.buckets) for batch in self.batches])
        cursors = np.split(buckets.view(BUCKET), ends[:-1])

        def expand_batch(index: int, task_queue: TaskQueue) -> None:
            record_buffers, max_depth, max_length = self.batches[index]
            list_stack = allocate_padded(
                (max_depth + 2) * (min(max_length, limits.max_length) + BLOCK_SIZE), np.uint32
            )
            free_items, index_stack = (
                allocate_padded(max_length, np.uint32),
                allocate_padded(max_length, np.int64),
            )
            workspace = ExpansionWorkspace(
                list_stack, free_items, index_stack, allocate_padded(max_depth + 3, EXPANSION_FRAME)
            )
            expand_records(
                record_buffers._replace(buckets=cursors[index]), workspace, output, task_queue
            )

        map_tasks(expand_batch, range(len(cursors) - 1, -1, -1), cost=4 * len(output.items))
        # Zeroed pages are allocated on first write, so a single group needs no memory.
        group_ids = np.zeros(len(counts), np.uint32)
        if len(self.itemset_counts) > 1:
            group_ids = np.repeat(
                np.arange(len(self.itemset_counts), dtype=np.uint32), self.itemset_counts
            )
        return ItemsetArray(offsets, codes, counts, group_ids)


def search_depth_first(problem: ItemsetProblem, shares_prefixes: bool) -> DepthFirstResult:
    """Search the subtree of every root, in batches of consecutive roots."""
    root_count, link_count = len(problem.roots), len(problem.rows.links)
    batch_count = max(
        min(
            _BATCHES_PER_THREAD * get_thread_count(), link_count // _MIN_LINKS_PER_BATCH, root_count
        ),
        1,
    )
    # Weight links and roots equally: links dominate the cost on sparse data, roots on dense data.
    cumulative_costs = compute_offsets(
        problem.roots["end"] - problem.roots["start"] + link_count // max(root_count, 1) + 1
    )
    boundaries = [
        *np.searchsorted(
            cumulative_costs, np.arange(batch_count) * cumulative_costs[-1] / batch_count
        ),
        root_count,
    ]
    idle_workers: queue.SimpleQueue[_SearchWorker] = queue.SimpleQueue()
    for _ in range(min(get_thread_count(), batch_count)):
        idle_workers.put(_SearchWorker(problem, shares_prefixes))

    def search_batch(root_range: tuple[int, int], task_queue: TaskQueue) -> _SearchBatch:
        worker = idle_workers.get()
        try:
            return worker.search_batch(root_range, task_queue)
        finally:
            idle_workers.put(worker)

    # The last roots have the largest subtrees, so schedule them first. Few items bound the cost.
    cost = 200 * link_count if len(problem.items) <= 20 else math.inf
    return DepthFirstResult(
        problem, map_tasks(search_batch, list(pairwise(boundaries))[::-1], cost=cost)[::-1]
    )
