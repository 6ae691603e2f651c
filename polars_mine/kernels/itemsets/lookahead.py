"""Lookahead pruning in the search for maximal itemsets, for nodes that store bitsets."""

from typing import Any

from polars_mine.kernels.itemsets.bitsets import intersect_bitsets
from polars_mine.kernels.itemsets.search_node import (
    add_fixed_item,
    append_record,
    copy_parent_state,
    is_within_limits,
    set_count,
)
from polars_mine.kernels.itemsets.search_state import (
    ItemsetProblem,
    ItemsetWorkspace,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.types import RecordArray, UInt64Array


@jit_inline
def _swap_candidates(left: Any, right: Any) -> None:
    left.rank, right.rank = right.rank, left.rank
    left.count, right.count = right.count, left.count
    left.start, right.start = right.start, left.start


@jit_no_alloc
def _extend_greedily(node: Any, candidates: RecordArray, words: UInt64Array) -> tuple[int, bool]:
    """Move to the front a set of candidates that is frequent and that no other one can extend.

    Return its count, and whether no item of another branch can extend it either.
    """
    for i in range(node.first + 1, node.tail):
        j = i
        while j > node.first and candidates[j].count > candidates[j - 1].count:
            _swap_candidates(candidates[j], candidates[j - 1])
            j -= 1
    current_bitset, count = candidates[node.first].start, candidates[node.first].count
    scratch_bitset = node.word_top
    node.next = node.first + 1
    for i in range(node.first + 1, node.end):
        intersection_count = intersect_bitsets(
            words, current_bitset, candidates[i].start, scratch_bitset, node.shifts, node.word_count
        )
        if intersection_count >= node.min_count:
            if i >= node.tail:
                return count, False
            for j in range(i, node.next, -1):
                _swap_candidates(candidates[j], candidates[j - 1])
            node.next += 1
            current_bitset, count, scratch_bitset = (
                scratch_bitset,
                intersection_count,
                2 * node.word_top + node.word_count - scratch_bitset,
            )
    return count, True


@jit_inline
def record_greedy_maximal(problem: ItemsetProblem, workspace: ItemsetWorkspace, node: Any) -> None:
    """Record one greedy maximal itemset below `node`, and skip the branches of its items.

    Every other maximal itemset contains an item outside it, so it is found in another branch.
    """
    cursor = workspace.cursor[0]
    if node.tail == node.first:
        return
    count, is_maximal = _extend_greedily(node, workspace.candidates, workspace.words)
    greedy_node = workspace.nodes[cursor.depth + 1]
    copy_parent_state(node, greedy_node)
    set_count(problem, greedy_node, count)
    for i in range(node.next - node.first):
        item = problem.items[workspace.candidates[node.first + i].rank]
        workspace.output.items[cursor.item_count + i] = item.code
        add_fixed_item(greedy_node, item)
    if (
        is_maximal
        and is_within_limits(problem.limits, greedy_node)
        and greedy_node.fixed_count >= problem.limits.min_length
    ):
        cursor.item_count += node.next - node.first
        append_record(
            problem.limits,
            cursor,
            greedy_node,
            cursor.depth + 1,
            True,
            workspace.output,
            workspace.bucket_cache,
        )
