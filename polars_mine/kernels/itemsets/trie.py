"""A prefix tree of itemsets, which finds the subsets of a basket without scanning all itemsets."""

from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.common.sorting import sort_distinct
from polars_mine.kernels.itemsets.transactions import TransactionArray, hash_to_slot
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import (
    Index,
    Int64Array,
    RecordArray,
    UInt32Array,
    UInt64Array,
    make_record_dtype,
)

TRIE_NODE = make_record_dtype("parent code first_child next_sibling child_count", np.uint32)


class ItemsetTrie(NamedTuple):
    nodes: RecordArray  # of TRIE_NODE; node g is the root of group g, so 0 can mean no child
    edges: UInt32Array  # a hash table from (parent, item) to node; the size is a power of two


class TrieWorkspace(NamedTuple):
    """One thread's workspace for `find_matching_nodes`."""

    basket: UInt32Array  # shape (max_basket_length,)
    item_positions: UInt32Array  # shape (code_count,): the index in `basket` plus 1, or 0
    bitmap: UInt64Array  # for `sort_distinct`
    matching_nodes: UInt32Array  # shape (node_count,)

    @classmethod
    def from_trie(
        cls, trie: ItemsetTrie, baskets: TransactionArray, code_count: int
    ) -> TrieWorkspace:
        return cls(
            np.empty(np.diff(baskets.offsets).max(initial=0), np.uint32),
            np.zeros(code_count, np.uint32),
            np.zeros(code_count // 64 + 1, np.uint64),
            np.empty(len(trie.nodes), np.uint32),
        )


@jit_inline
def _find_edge_slot(trie: ItemsetTrie, parent: Any, item: Any) -> np.uint64:
    """Return the slot of the edge (`parent`, `item`), or the empty slot at which to insert it."""
    slot = hash_to_slot(np.uint64(parent) << np.uint64(32) | np.uint64(item), len(trie.edges))
    while trie.edges[slot]:
        child = trie.nodes[trie.edges[slot]]
        if child.parent == parent and child.code == item:
            break
        slot = (slot + np.uint64(1)) & np.uint64(len(trie.edges) - 1)
    return slot


@jit_inline
def find_child(trie: ItemsetTrie, parent: Any, item: Any) -> int:
    """Return the child of the node `parent` for `item`, or 0 if there is none."""
    return int(np.int64(trie.edges[_find_edge_slot(trie, parent, item)]))


@kernel_no_alloc
def build_trie(
    trie: ItemsetTrie,
    root_count: int,
    offsets: Int64Array,
    items: UInt32Array,
    node_ids: UInt32Array,
    task_queue: TaskQueue,
) -> int:
    """Insert sorted itemsets in CSR layout into a zeroed `trie`, and return the node count.

    `node_ids` has shape (itemset_count,). It holds each itemset's root on input and its node on
    output.
    """
    node_count = root_count
    for row in range(len(node_ids)):
        node = node_ids[row]
        for item in items[offsets[row] : offsets[row + 1]]:
            slot = _find_edge_slot(trie, node, item)
            if not trie.edges[slot]:
                parent, child = trie.nodes[node], trie.nodes[node_count]
                child.parent, child.code, child.next_sibling = node, item, parent.first_child
                trie.edges[slot] = parent.first_child = node_count
                parent.child_count += 1
                node_count += 1
            node = trie.edges[slot]
        node_ids[row] = node
        if is_cancelled(task_queue):
            break
    return node_count


@jit_inline
def load_basket(workspace: TrieWorkspace, items: UInt32Array) -> int:
    """Load the unique `items` into `workspace.basket` and `item_positions`, and count them."""
    copy_array(workspace.basket, items)
    size = sort_distinct(workspace.basket[: len(items)], workspace.bitmap)
    for i in range(size):
        workspace.item_positions[workspace.basket[i]] = i + 1
    return size


@jit_inline
def clear_basket(workspace: TrieWorkspace, size: int) -> None:
    for item in workspace.basket[:size]:
        workspace.item_positions[item] = 0


@jit_no_alloc
def find_matching_nodes(trie: ItemsetTrie, root: Index, workspace: TrieWorkspace, size: int) -> int:
    """Write the subsets of the loaded basket to `matching_nodes` breadth first, and count them."""
    matching_nodes, visited_count, match_count = workspace.matching_nodes, 0, 1
    matching_nodes[0] = root
    while visited_count < match_count:
        parent = matching_nodes[visited_count]
        node = trie.nodes[parent]
        next_position = np.int64(workspace.item_positions[node.code]) if visited_count else 0
        visited_count += 1
        if node.child_count < 2 * (size - next_position):
            child = node.first_child
            while child:
                if workspace.item_positions[trie.nodes[child].code]:
                    matching_nodes[match_count] = child
                    match_count += 1
                child = trie.nodes[child].next_sibling
        else:
            for item in workspace.basket[next_position:size]:
                child = trie.edges[_find_edge_slot(trie, parent, item)]
                if child:
                    matching_nodes[match_count] = child
                    match_count += 1
    return match_count
