"""One depth-first search for every itemset kind, over rows or bitsets.

A node is extended only by items of lower rank, so each itemset is visited once. An item that occurs
in every row of a node is a perfect extension, and is recorded without branching. If an item of
another branch is a perfect extension, neither the node nor any descendant is closed (Uno, Kiyomi
and Arimura, "LCM ver. 2", 2004). The visit order is the same for rows and bitsets.

The search does not allocate. If a buffer is too small it returns, and the next call resumes.
"""

from typing import Any

import numpy as np

from polars_mine.kernels.itemsets.ancestry import discard_relatives, exceeds_reduced_length
from polars_mine.kernels.itemsets.bitsets import intersect_bitsets
from polars_mine.kernels.itemsets.lookahead import record_greedy_maximal
from polars_mine.kernels.itemsets.projection import (
    ConditionalPaths,
    NodeStorage,
    count_path_items,
    index_rows,
    write_projected_rows,
)
from polars_mine.kernels.itemsets.records import NO_BUCKET
from polars_mine.kernels.itemsets.search_node import (
    add_fixed_item,
    append_record,
    copy_parent_state,
    has_ratio_limits,
    is_within_limits,
    set_count,
)
from polars_mine.kernels.itemsets.search_state import (
    ALL,
    BUCKET_BUFFER,
    CANDIDATE_BUFFER,
    CLOSED,
    FPGROWTH,
    GENERATORS,
    ITEM_BUFFER,
    MAXIMAL,
    NODE_BUFFER,
    RANK_BUFFER,
    RECORD_BUFFER,
    ROW_BUFFER,
    WORD_BUFFER,
    ItemsetLimits,
    ItemsetProblem,
    ItemsetWorkspace,
    request_capacity,
)
from polars_mine.kernels.itemsets.simd_blocks import BLOCK_SIZE
from polars_mine.kernels.itemsets.transactions import UNRANKED
from polars_mine.kernels.runtime.decorators import jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import atomic_fetch_add, atomic_load
from polars_mine.kernels.runtime.task_queue import TaskQueue, cancel_tasks, is_cancelled
from polars_mine.kernels.runtime.types import RecordArray, UInt32Array, UInt64Array

_ACCEPTED, _PRUNED, _BUFFER_FULL = range(3)
_REPORT_INTERVAL = 4096


@kernel_no_alloc
def search_itemsets(
    problem: ItemsetProblem, workspace: ItemsetWorkspace, task_queue: TaskQueue
) -> bool:
    """Search the subtrees of `problem.roots[next:tail]`, as given by `workspace.nodes[0]`.

    Append the results to `workspace.output`. Return False if the caller must grow the buffers to
    `workspace.requested_sizes` and call again. `search_state` describes the arrays.
    """
    cursor, nodes, limits = workspace.cursor[0], workspace.nodes, problem.limits
    while not is_cancelled(task_queue):
        parent = nodes[cursor.depth]
        if parent.next == parent.tail or cursor.unreported_count > _REPORT_INTERVAL:
            if cursor.depth == 0:
                return True
            _backtrack_and_report(problem, workspace, parent, task_queue)
            continue
        if not _has_capacity(workspace, parent, len(workspace.scratch.frequent_ranks)):
            return False
        node = nodes[cursor.depth + 1]
        candidate = (
            workspace.candidates[parent.next] if cursor.depth else problem.roots[parent.next]
        )
        status = _open_node(problem, workspace, parent, candidate, node, task_queue)
        if status == _BUFFER_FULL:
            return False
        parent.next += 1
        if status == _ACCEPTED:
            cursor.depth += 1
            is_reported = limits.kind != MAXIMAL or node.end == node.first
            append_record(
                limits,
                cursor,
                node,
                cursor.depth,
                is_reported,
                workspace.output,
                workspace.bucket_cache,
            )
            if limits.kind == MAXIMAL and node.word_count:
                record_greedy_maximal(problem, workspace, node)
    return True


@jit_inline
def _backtrack_and_report(
    problem: ItemsetProblem, workspace: ItemsetWorkspace, node: Any, task_queue: TaskQueue
) -> None:
    """Pop a finished node, and periodically check the itemset counts against the limits."""
    cursor, itemset_counts = workspace.cursor[0], problem.itemset_counts
    if node.next == node.tail:
        cursor.depth -= 1
        if (
            cursor.record_count == node.record + 1
            and workspace.output.records[node.record].bucket == NO_BUCKET
        ):
            cursor.record_count, cursor.item_count = node.record, node.item_start
    if cursor.depth == 0 or cursor.unreported_count > _REPORT_INTERVAL:
        new_count, cursor.unreported_count = cursor.unreported_count, 0
        if (
            atomic_fetch_add(itemset_counts, node.group, new_count) + new_count
            > problem.limits.group_limit
        ):
            cursor.depth = 0
        if (
            atomic_fetch_add(itemset_counts, len(itemset_counts) - 1, new_count) + new_count
            > problem.limits.total_limit
        ):
            cancel_tasks(task_queue)


@jit_inline
def _has_capacity(workspace: ItemsetWorkspace, parent: Any, rank_count: int) -> bool:
    cursor, requested_sizes, output = (
        workspace.cursor[0],
        workspace.requested_sizes,
        workspace.output,
    )
    max_candidates = parent.end - parent.first + 3 if cursor.depth else rank_count
    return not (
        request_capacity(requested_sizes, NODE_BUFFER, cursor.depth + 3, len(workspace.nodes))
        or request_capacity(
            requested_sizes,
            CANDIDATE_BUFFER,
            parent.end + max_candidates,
            len(workspace.candidates),
        )
        or request_capacity(
            requested_sizes,
            WORD_BUFFER,
            parent.word_top + max_candidates * parent.word_count,
            len(workspace.words),
        )
        or request_capacity(
            requested_sizes, RECORD_BUFFER, cursor.record_count + 2, len(output.records)
        )
        or request_capacity(
            requested_sizes, ITEM_BUFFER, cursor.item_count + max_candidates, len(output.items)
        )
        or request_capacity(
            requested_sizes, BUCKET_BUFFER, cursor.bucket_count + 2, len(output.buckets)
        )
    )


@jit_inline
def _is_condensed(kind: int) -> bool:
    """Return whether `kind` depends on supersets, so a node must count items of other branches."""
    return kind in (CLOSED, MAXIMAL)


@jit_inline
def _open_node(
    problem: ItemsetProblem,
    workspace: ItemsetWorkspace,
    parent: Any,
    candidate: Any,
    node: Any,
    task_queue: TaskQueue,
) -> int:
    """Initialize `node` as `parent` extended by `candidate`, and return a status code."""
    limits, cursor, item = problem.limits, workspace.cursor[0], problem.items[candidate.rank]
    copy_parent_state(parent, node)
    node.rank, node.group, node.item_start = candidate.rank, item.group, cursor.item_count
    set_count(problem, node, candidate.count)
    add_fixed_item(node, item)
    if not is_within_limits(limits, node):
        return _PRUNED
    if cursor.depth == 0 and atomic_load(problem.itemset_counts, node.group) > limits.group_limit:
        return _PRUNED
    is_condensed = _is_condensed(limits.kind)
    is_extendable = is_condensed or (
        node.fixed_count < node.max_length and (parent.next > parent.first or cursor.depth == 0)
    )
    rank_bound = np.int64(UNRANKED) if is_condensed else candidate.rank
    source = workspace.rows if cursor.depth else problem.rows
    paths = ConditionalPaths(
        source, candidate.start, candidate.end, rank_bound, parent.shares_prefixes != 0
    )
    value_count = 0
    if is_extendable and parent.word_count:
        if not _intersect_siblings(
            limits.kind, parent, node, workspace.candidates, workspace.words
        ):
            return _PRUNED
    elif is_extendable:
        value_count, weight = count_path_items(paths, node, workspace.candidates, workspace.scratch)
        if cursor.depth == 0 and limits.required_count > 1:
            set_count(problem, node, weight)
    if len(problem.ancestors.codes) and not is_condensed:
        discard_relatives(problem, item.code, workspace.candidates[node.first : node.end])
    if not _filter_candidates(problem, node, workspace.candidates, workspace.output.items):
        return _PRUNED
    tail_count = node.tail - node.first
    if (
        not is_within_limits(limits, node)
        or node.fixed_count + node.free_count + tail_count < limits.min_length
    ):
        return _PRUNED
    added_count = node.fixed_count - parent.fixed_count + node.free_count - parent.free_count
    workspace.output.items[node.item_start + added_count - 1] = item.code
    if node.fixed_count > limits.max_reduced_length:
        path = workspace.nodes[: cursor.depth + 2]
        if exceeds_reduced_length(problem, path, workspace.output.items):
            return _PRUNED
    if node.fixed_count == node.max_length:
        node.tail = node.first
    elif not parent.word_count and (
        tail_count > 0
        if is_condensed
        else tail_count > 1 and node.fixed_count + 1 < node.max_length
    ):
        node.shares_prefixes = limits.algorithm == FPGROWTH and not is_condensed
        if not _project_node(limits, workspace, paths, value_count, node, task_queue):
            return _BUFFER_FULL
    cursor.item_count += added_count
    return _ACCEPTED


@jit_inline
def _intersect_siblings(
    kind: int, parent: Any, node: Any, candidates: RecordArray, words: UInt64Array
) -> bool:
    """Compute the candidates of `node` from its parent's bitsets. Return False if not closed."""
    node_bitset, word_count = candidates[parent.next].start, parent.word_count
    tail_count = parent.next - parent.first
    candidate_count = parent.end - parent.first - 1 if _is_condensed(kind) else tail_count
    node.tail, node.end = node.first + tail_count, node.first + candidate_count
    word_top = node.word_top
    # Test the items of other branches first, since any of them may prune the node.
    for i in range(candidate_count - 1, -1, -1):
        sibling, candidate = (
            candidates[parent.first + i + (i >= tail_count)],
            candidates[node.first + i],
        )
        intersection_count = intersect_bitsets(
            words, node_bitset, sibling.start, word_top, parent.shifts, word_count
        )
        if i >= tail_count and intersection_count == node.count:
            return False
        if kind == GENERATORS and intersection_count == sibling.count:
            intersection_count = 0
        candidate.rank, candidate.count, candidate.start = (
            sibling.rank,
            intersection_count,
            word_top,
        )
        word_top += word_count * (intersection_count >= node.min_count)
    node.word_top = word_top
    return True


@jit_inline
def _filter_candidates(
    problem: ItemsetProblem, node: Any, candidates: RecordArray, recorded_items: UInt32Array
) -> bool:
    """Remove infrequent candidates and record perfect extensions. Return False if not closed."""
    kind, item_index = problem.limits.kind, node.item_start
    # With a ratio limit or a taxonomy, a perfect extension is not valid for every itemset.
    can_free_perfect = kind == ALL and not (
        has_ratio_limits(problem.limits) or len(problem.ancestors.codes)
    )
    tail = end = node.first
    for i in range(node.first, node.end):
        rank, count, start = candidates[i].rank, candidates[i].count, candidates[i].start
        if count == node.count:
            if i >= node.tail:
                return False
            item = problem.items[rank]
            is_fixed = item.is_required or _is_condensed(kind)
            if is_fixed or can_free_perfect:
                recorded_items[item_index] = item.code
                item_index += 1
                if is_fixed:
                    add_fixed_item(node, item)
                else:
                    node.free_count += 1
            if is_fixed or can_free_perfect or kind == GENERATORS:
                continue
        candidates[end].rank, candidates[end].count, candidates[end].start = rank, count, start
        end += count >= node.min_count
        tail = end if i < node.tail else tail
    node.tail, node.end = tail, end
    return True


@jit_inline
def _project_node(
    limits: ItemsetLimits,
    workspace: ItemsetWorkspace,
    paths: ConditionalPaths,
    value_count: int,
    node: Any,
    task_queue: TaskQueue,
) -> bool:
    """Build the conditional database of `node`. Return False if a buffer is too small."""
    rows, candidates = workspace.rows, workspace.candidates[node.first : node.end]
    if request_capacity(
        workspace.requested_sizes,
        ROW_BUFFER,
        node.row_top + paths.end - paths.start + 2,
        len(rows.table),
    ):
        return False
    if request_capacity(
        workspace.requested_sizes,
        RANK_BUFFER,
        node.rank_top + value_count + BLOCK_SIZE,
        len(rows.ranks),
    ):
        return False
    rows.table[node.row_top].start = node.rank_top
    row_count = write_projected_rows(
        paths, candidates, rows.table[node.row_top :], rows.ranks, workspace.scratch
    )
    storage = NodeStorage(rows, workspace.words, workspace.requested_sizes)
    return index_rows(limits, node, row_count, candidates, storage, workspace.scratch, task_queue)
