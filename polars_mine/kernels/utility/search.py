"""Depth-first search for high-utility itemsets, with the bounds of EFIM (Zida et al., 2015).

A node is an itemset. It has a link to each basket that contains it: the itemset's utility there,
and the span of the basket's later items. Only positive utilities of later items enter a bound, so
negative utilities are exact. With a length limit, a bound counts only as many later items as fit.
"""

from typing import NamedTuple, cast

import numpy as np

from polars_mine.kernels.common.sorting import sort_pairs
from polars_mine.kernels.neighbors.top_k import get_worst_index, insert_neighbor
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import (
    Float64Array,
    Int64Array,
    RecordArray,
    UInt32Array,
    make_record_dtype,
)


def _make_dtype(integer_names: str, float_names: str) -> np.dtype[np.record]:
    fields = make_record_dtype(integer_names).descr + make_record_dtype(float_names, float).descr
    return cast(np.dtype[np.record], np.dtype((np.record, fields)))


ENTRY = _make_dtype("rank", "utility")
LINK = _make_dtype("start end", "utility")
# `link_top` and `entry_top` are the stack sizes that the node and its pending siblings need.
NODE = _make_dtype("rank length group link_start link_end link_top entry_top", "bound")
# The sums for one extension. `local` bounds all itemsets below the node that contain the item, and
# `subtree` those that continue after it.
TOTALS = _make_dtype("count cursor", "utility local subtree")
RESULT = _make_dtype("group length count", "utility")
# `demand` is the number of entries to scan at the next node, once the search has paused for it.
STATE = make_record_dtype("node_count result_count item_count heap_size heap_group demand")
BOUND_MARGIN = 1 + 1e-9  # a bound and the utility below it are summed in different orders


class UtilityProblem(NamedTuple):
    entries: RecordArray  # of ENTRY; the items ascend within a basket
    links: RecordArray  # of LINK, into `entries`
    roots: RecordArray  # of NODE, sorted by group; one task each
    thresholds: Float64Array  # shape (group_count,): positive; raised by all threads for top-k
    min_length: int
    max_length: int


class SearchWorkspace(NamedTuple):
    """The state of one thread. The caller enlarges the first five arrays on demand."""

    entries: RecordArray  # stack of ENTRY
    links: RecordArray  # stack of LINK
    nodes: RecordArray  # stack of NODE
    results: RecordArray  # of RESULT
    result_items: UInt32Array  # the concatenated itemsets of `results`
    totals: RecordArray  # of TOTALS; shape (item_count,); zeros between nodes
    extensions: UInt32Array  # shape (item_count + 1,)
    bounds: Float64Array  # shape (item_count,)
    path: Int64Array  # the items of the current node
    heap: Float64Array  # shape (top_k,): the negated best utilities; empty without top-k
    heap_items: UInt32Array  # shape (top_k,): zeros
    state: RecordArray  # of STATE; shape (1,)


@jit_inline
def _bound_remainder(total: float, largest: float, item_count: int) -> float:
    """Bound the sum of `item_count` utilities, given the total and the largest positive one."""
    return min(total, item_count * largest)


@jit_no_alloc
def _sum_extensions(
    entries: RecordArray,
    links: RecordArray,
    free_length: int,
    totals: RecordArray,
    extensions: UInt32Array,
) -> int:
    """Fill `count`, `utility` and `local` of `totals`, list their items and return how many."""
    extension_count = np.uint64(0)
    for link_index in range(len(links)):
        link = links[link_index]
        start, end, prefix = np.uint64(link.start), np.uint64(link.end), link.utility
        total = largest = 0.0
        if free_length > 1:
            for index in range(start, end):
                utility = max(entries[index].utility, 0.0)
                total, largest = total + utility, max(largest, utility)
        local = max(prefix + _bound_remainder(total, largest, free_length) * BOUND_MARGIN, 0.0)
        for index in range(start, end):
            item = np.uint64(entries[index].rank)
            sums = totals[item]
            extensions[extension_count] = item
            extension_count += np.uint64(sums.count == 0)
            sums.count += 1
            sums.utility += prefix + entries[index].utility
            sums.local += local
    return int(extension_count)


@jit_no_alloc
def _project_baskets(
    entries: RecordArray,
    links: RecordArray,
    threshold: float,
    totals: RecordArray,
    stack: RecordArray,
    top: int,
) -> int:
    """Push the promising entries of each link on `stack`, and return the new top.

    Each link becomes a header entry, which has its length and utility, followed by its entries.
    """
    for link_index in range(len(links)):
        link = links[link_index]
        end = np.uint64(top + 1)
        for index in range(np.uint64(link.start), np.uint64(link.end)):
            entry = entries[index]
            stack[end].rank, stack[end].utility = entry.rank, entry.utility
            end += np.uint64(totals[np.uint64(entry.rank)].local * BOUND_MARGIN >= threshold)
        if np.int64(end) - top >= 3:
            stack[top].rank, stack[top].utility = np.int64(end) - top - 1, link.utility
            top = int(np.int64(end))
    return top


@jit_no_alloc
def _bound_subtrees(
    stack: RecordArray, header: int, top: int, free_length: int, totals: RecordArray
) -> None:
    """Add the projected baskets in `stack[header:top]` to the `subtree` bounds of their items.

    Consecutive baskets with equal items count as one, so that a return cancels its order.
    """
    while header < top:
        stride = stack[header].rank + 1
        end = header + stride
        while end < top and stack[end].rank == stack[end - stride].rank:
            end += 1
        end -= (end - header) % stride
        prefix = total = largest = 0.0
        for index in range(header, end, stride):
            prefix += stack[index].utility
        for position in range(header + stride - 1, header, -1):
            utility = 0.0
            for index in range(position, end, stride):
                utility += stack[index].utility
            if position < header + stride - 1:
                remainder = _bound_remainder(total, largest, free_length - 1) * BOUND_MARGIN
                totals[stack[position].rank].subtree += max(prefix + utility + remainder, 0.0)
            total, largest = total + max(utility, 0.0), max(largest, utility)
        header = end


@jit_no_alloc
def _link_children(
    stack: RecordArray, header: int, top: int, totals: RecordArray, links: RecordArray
) -> None:
    """Link each projected basket in `stack[header:top]` to its items that have a `cursor`."""
    while header < top:
        end = header + 1 + stack[header].rank
        for index in range(np.uint64(header + 1), np.uint64(end - 1)):
            sums = totals[np.uint64(stack[index].rank)]
            if sums.cursor:
                link = links[np.uint64(sums.cursor)]
                link.start, link.end = np.int64(index) + 1, end
                link.utility = stack[header].utility + stack[index].utility
                sums.cursor += 1
        header = end


@kernel_no_alloc
def search_utility_itemsets(
    problem: UtilityProblem, workspace: SearchWorkspace, task_queue: TaskQueue
) -> bool:
    """Append the itemsets of two or more items that reach their group's threshold to `workspace`.

    Return True when no task remains. Return False if an array may be too small for the next node;
    the caller then enlarges it and calls again.
    """
    entries, links, nodes, results, result_items, totals, extensions, bounds = workspace[:8]
    path, heap, state = workspace.path, workspace.heap, workspace.state[0]
    while not is_cancelled(task_queue):
        if not state.node_count:
            task = claim_task(task_queue)
            if task < 0:
                break
            nodes[0], state.node_count = problem.roots[task], 1
        node = nodes[state.node_count - 1]
        length, group, link_top, entry_top = node.length, node.group, node.link_top, node.entry_top
        if node.bound * BOUND_MARGIN < problem.thresholds[group]:
            state.node_count -= 1
            continue
        source = problem.entries if length == 1 else entries
        node_links = (problem.links if length == 1 else links)[node.link_start : node.link_end]
        demand = 2 * len(node_links)
        for index in range(len(node_links)):
            demand += node_links[index].end - node_links[index].start
        free_length, max_extensions = problem.max_length - length, min(demand, len(totals))
        stack_demand = demand if free_length > 1 else 0
        if (
            entry_top + stack_demand > len(entries)
            or link_top + stack_demand > len(links)
            or state.node_count + max_extensions > len(nodes)
            or state.result_count + max_extensions > len(results)
            or state.item_count + max_extensions * (length + 1) > len(result_items)
        ):
            state.demand = demand
            return False
        state.node_count -= 1
        path[length - 1] = node.rank
        if group != state.heap_group:
            state.heap_group, state.heap_size = group, 0

        extension_count = _sum_extensions(source, node_links, free_length, totals, extensions)
        for index in range(extension_count if length + 1 >= problem.min_length else 0):
            sums = totals[extensions[index]]
            if sums.utility < problem.thresholds[group]:
                continue
            result = results[state.result_count]
            result.group, result.length = group, length + 1
            result.count, result.utility = sums.count, sums.utility
            path[length] = extensions[index]
            for position in range(length + 1):
                result_items[state.item_count + position] = path[position]
            state.result_count += 1
            state.item_count += length + 1
            worst = get_worst_index(len(heap))
            if state.heap_size < len(heap) or (len(heap) and -sums.utility < heap[worst]):
                insert_neighbor(heap, workspace.heap_items, state.heap_size, -sums.utility, 0)
                state.heap_size = min(state.heap_size + 1, len(heap))
                if state.heap_size == len(heap):
                    # A lost update only delays pruning: every value written is a valid threshold.
                    problem.thresholds[group] = max(problem.thresholds[group], -heap[worst])

        threshold, top = problem.thresholds[group], entry_top
        if free_length > 1:
            top = _project_baskets(source, node_links, threshold, totals, entries, top)
            _bound_subtrees(entries, entry_top, top, free_length, totals)
        child_count = 0
        for index in range(extension_count):
            item = extensions[index]
            sums = totals[item]
            if sums.subtree * BOUND_MARGIN >= threshold:
                extensions[child_count], bounds[child_count] = item, sums.subtree
                child_count += 1
            else:
                sums.count, sums.utility, sums.local, sums.subtree = 0, 0.0, 0.0, 0.0
        if not child_count:
            continue
        # The child with the highest bound is searched first, so that thresholds rise early.
        sort_pairs(bounds[:child_count], extensions[:child_count])
        link_top += 1  # a cursor of 0 marks an item that is not a child
        for index in range(child_count):
            sums, child = totals[extensions[index]], nodes[state.node_count + index]
            child.rank, child.length, child.group = extensions[index], length + 1, group
            child.link_start = sums.cursor = link_top
            link_top += sums.count
            child.link_top, child.entry_top, child.bound = link_top, top, sums.subtree
        _link_children(entries, entry_top, top, totals, links)
        for index in range(child_count):
            sums = totals[extensions[index]]
            nodes[state.node_count + index].link_end = sums.cursor
            sums.count, sums.cursor, sums.utility, sums.local, sums.subtree = 0, 0, 0.0, 0.0, 0.0
        state.node_count += child_count
    return True
