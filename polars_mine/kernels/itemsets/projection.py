"""Builds the conditional database of a search node, as rows or bitsets, from an occurrence list."""

from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.itemsets.bitsets import (
    WORDS_PER_VECTOR,
    compute_bitset_size,
    write_bitsets,
)
from polars_mine.kernels.itemsets.search_state import (
    AUTO,
    ECLAT,
    MAXIMAL,
    WORD_BUFFER,
    ItemsetLimits,
    PathBuffer,
    ProjectionScratch,
    request_capacity,
)
from polars_mine.kernels.itemsets.simd_blocks import BLOCK_SIZE, copy_block, count_below, fill_block
from polars_mine.kernels.itemsets.transactions import (
    CACHE_SIZE,
    RankedRows,
    commit_row,
    link_rows,
    sort_unique_codes,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import prefetch_element
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Index, Int64Array, RecordArray, UInt64Array

MAX_BUFFERED_PATHS, MAX_BUFFERED_RANKS = 2**9, 2**13  # the last path may exceed the rank limit


class ConditionalPaths(NamedTuple):
    """The rows that contain an item, each truncated before `rank_bound`."""

    rows: RankedRows
    start: int  # `start:end` is the item's occurrence list in `rows.links`
    end: int
    rank_bound: Index
    shares_prefixes: bool


@jit_no_alloc
def _buffer_paths(paths: ConditionalPaths, link_index: int, path_buffer: PathBuffer) -> int:
    """Copy as many paths as fit into `path_buffer`, from `link_index` on, and count them."""
    table, ranks, links, link_weights = paths.rows
    batch_paths = path_buffer.paths[: min(paths.end - link_index, len(path_buffer.paths) - 1)]
    # Row accesses are random. This loop is branch-free, so their cache misses overlap.
    for path in batch_paths:
        row = np.uint64(links[np.uint64(link_index)])
        path.start = table[row].start
        path.weight = (
            link_weights[np.uint64(link_index)] if paths.shares_prefixes else table[row].weight
        )
        path.length = (table[row + np.uint64(1)].start - path.start) * (path.weight > 0)
        prefetch_element(ranks, path.start)
        prefetch_element(ranks, path.start + BLOCK_SIZE - 1)
        link_index += 1
    end = path_count = 0
    for path in batch_paths:
        path.first, start, size, copied_count = end, path.start, path.length, BLOCK_SIZE
        while copied_count == BLOCK_SIZE:
            copied_count = count_below(ranks, start, size, paths.rank_bound)
            copy_block(ranks, start, path_buffer.ranks, end)
            fill_block(path_buffer.path_indices, end, path_count)
            start, size, end = start + copied_count, size - copied_count, end + copied_count
        path_count += 1
        if end > MAX_BUFFERED_RANKS:
            break
    path_buffer.paths[path_count].first, path_buffer.path_count[0] = end, path_count
    return path_count


@jit_no_alloc
def count_path_items(
    paths: ConditionalPaths, node: Any, candidates: RecordArray, scratch: ProjectionScratch
) -> tuple[int, int]:
    """Write the frequent items of `paths` as candidates. Return the total length and weight."""
    rank_counts, frequent_ranks, path_buffer = (
        scratch.rank_counts,
        scratch.frequent_ranks,
        scratch.path_buffer,
    )
    if rank_counts[-1] > 2**62:
        fill_array(rank_counts, 0)
    link_index, baseline, frequent_count, value_count, total_weight = (
        paths.start,
        rank_counts[-1],
        0,
        0,
        0,
    )
    threshold = baseline + node.min_count
    while link_index < paths.end:
        path_count = _buffer_paths(paths, link_index, path_buffer)
        for index in range(np.uint64(path_buffer.paths[path_count].first)):
            rank, weight = (
                path_buffer.ranks[index],
                path_buffer.paths[path_buffer.path_indices[index]].weight,
            )
            rank_counts[rank] = count = max(rank_counts[rank], baseline) + weight
            # The unsigned comparison is true only when `count` first reaches `threshold`.
            if np.uint64(count - threshold) < np.uint64(weight) and rank != node.rank:
                frequent_ranks[frequent_count] = rank
                frequent_count += 1
        for path in path_buffer.paths[:path_count]:
            total_weight += path.weight
        link_index, value_count = (
            link_index + path_count,
            value_count + path_buffer.paths[path_count].first,
        )
    rank_counts[-1] += total_weight
    sort_unique_codes(frequent_ranks[:frequent_count], scratch.sort_buffers)
    node.tail = node.end = node.first
    for rank in frequent_ranks[:frequent_count]:
        candidate = candidates[node.end]
        candidate.rank, candidate.count = rank, rank_counts[rank] - baseline
        node.end += 1
        node.tail += rank < node.rank
    return value_count, total_weight


@jit_no_alloc
def write_projected_rows(
    paths: ConditionalPaths,
    candidates: RecordArray,
    table: RecordArray,
    ranks: Any,
    scratch: ProjectionScratch,
) -> int:
    """Write `paths` restricted to `candidates`, merging equal rows. Return the row count."""
    is_candidate, path_buffer = scratch.is_candidate, scratch.path_buffer
    for candidate in candidates:
        is_candidate[candidate.rank] = 1
    row_cache = scratch.row_cache[: min(paths.end - paths.start + 1, CACHE_SIZE)]
    link_index, row_count, filtered_offsets = paths.start, 0, path_buffer.path_indices
    # If all paths fit in `path_buffer`, it still holds them from `count_path_items`.
    is_buffered = path_buffer.path_count[0] == paths.end - paths.start
    while link_index < paths.end:
        path_count = (
            path_buffer.path_count[0]
            if is_buffered
            else _buffer_paths(paths, link_index, path_buffer)
        )
        value_count, filtered_count = np.uint64(path_buffer.paths[path_count].first), np.uint64(0)
        for index in range(value_count):
            rank = path_buffer.ranks[index]
            filtered_offsets[index], path_buffer.ranks[filtered_count] = filtered_count, rank
            filtered_count += np.uint64(is_candidate[rank])
        filtered_offsets[value_count], filtered_path_count, start = (
            filtered_count,
            np.uint64(0),
            np.int64(0),
        )
        for path in range(path_count):
            end = np.int64(filtered_offsets[np.uint64(path_buffer.paths[path + 1].first)])
            filtered_path = path_buffer.paths[filtered_path_count]
            filtered_path.start, filtered_path.length, filtered_path.weight = (
                start,
                end - start,
                path_buffer.paths[path].weight,
            )
            filtered_path_count, start = filtered_path_count + np.uint64(end - start > 1), end
        for filtered_path in path_buffer.paths[:filtered_path_count]:
            for offset in range(0, filtered_path.length, BLOCK_SIZE):
                copy_block(
                    path_buffer.ranks,
                    filtered_path.start + offset,
                    ranks,
                    table[row_count].start + offset,
                )
            row_count = commit_row(
                table, ranks, row_count, filtered_path.length, filtered_path.weight, row_cache
            )
        link_index += path_count
    for candidate in candidates:
        is_candidate[candidate.rank] = 0
    return row_count


@jit_inline
def _should_use_bitsets(
    limits: ItemsetLimits, node: Any, row_count: int, value_count: int, word_count: int
) -> bool:
    candidate_count, tail_count = node.end - node.first, node.tail - node.first
    if candidate_count * word_count > 4 * value_count + 2**17:  # the bitsets would be too sparse
        return False
    # The lookahead for maximal itemsets needs bitsets under every algorithm.
    if limits.kind != MAXIMAL and limits.algorithm != AUTO:
        return limits.algorithm == ECLAT
    # Estimated nanoseconds per child node.
    sibling_count = candidate_count - tail_count / 2
    bitset_cost = sibling_count * (2 + word_count / WORDS_PER_VECTOR)
    row_cost = 100 + value_count / candidate_count * (
        15 + 4 * sibling_count * value_count / (candidate_count * max(row_count, 1))
    )
    return bool(bitset_cost < row_cost)


class NodeStorage(NamedTuple):
    """The stacks that store the rows or bitsets of search nodes."""

    rows: RankedRows
    words: UInt64Array
    requested_sizes: Int64Array


@jit_no_alloc
def index_rows(
    limits: ItemsetLimits,
    node: Any,
    row_count: int,
    candidates: RecordArray,
    storage: NodeStorage,
    scratch: ProjectionScratch,
    task_queue: TaskQueue,
) -> bool:
    """Build bitsets or occurrence lists for the new rows. Return False if a buffer is too small."""
    rows, rank_offsets = storage.rows, scratch.rank_offsets
    table = rows.table[node.row_top : node.row_top + row_count + 1]
    value_count = table[row_count].start - node.rank_top
    word_count = compute_bitset_size(table, scratch.digit_counts)
    if _should_use_bitsets(limits, node, row_count, value_count, word_count):
        word_top = node.word_top + (len(candidates) + 1) * word_count
        if request_capacity(
            storage.requested_sizes, WORD_BUFFER, word_top + 2 * word_count, len(storage.words)
        ):
            return False
        for i in range(len(candidates)):
            rank_offsets[candidates[i].rank] = (i + 1) * word_count
            candidates[i].start = node.word_top + (i + 1) * word_count
        write_bitsets(
            table,
            rows.ranks,
            scratch.digit_counts,
            rank_offsets,
            storage.words[node.word_top : word_top],
        )
        node.word_count, node.shifts, node.word_top = word_count, node.word_top, word_top
    else:
        for rank in rows.ranks[node.rank_top : node.rank_top + value_count]:
            rank_offsets[rank] += 1
        for candidate in candidates:
            candidate.start = node.rank_top
            node.rank_top += rank_offsets[candidate.rank]
            rank_offsets[candidate.rank] = candidate.start
        node_cache = scratch.row_cache[
            : min(4 * value_count + 2, CACHE_SIZE) if node.shares_prefixes else 0
        ]
        link_rows(
            rows, node.row_top, node.row_top + row_count, rank_offsets, node_cache, task_queue
        )
        for candidate in candidates:
            candidate.end = rank_offsets[candidate.rank]
        node.row_top += row_count + 1
    for candidate in candidates:
        rank_offsets[candidate.rank] = 0
    return True
