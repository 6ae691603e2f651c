"""Counts the itemsets of a trie by intersecting bitsets, one block of baskets at a time."""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.itemsets.transactions import TransactionArray
from polars_mine.kernels.itemsets.trie import ItemsetTrie, find_child
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import count_set_bits, count_trailing_zeros
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, UInt32Array, UInt64Array


class BasketBlocks(NamedTuple):
    """Block `b` is the baskets `starts[b]:starts[b + 1]`, all in the group `roots[b]`."""

    starts: Int64Array
    roots: Int64Array


class BlockBitsets(NamedTuple):
    """One thread's workspace. Each bitset has one bit per basket of the largest block."""

    # shape (code_count,); items that are not in the trie share bitset 0
    bitset_indices: UInt32Array
    items: UInt64Array  # shape (bitset_count, word_count); zero between blocks
    path: UInt64Array  # shape (max_length + 1, word_count): one bitset per itemset prefix
    is_present: BoolArray  # shape (bitset_count,); False between blocks
    present_items: UInt32Array  # shape (bitset_count,): one item code per non-zero bitset


@kernel_no_alloc
def count_node_supports(
    trie: ItemsetTrie,
    baskets: TransactionArray,
    blocks: BasketBlocks,
    bitsets: BlockBitsets,
    counts: Int64Array,
    task_queue: TaskQueue,
) -> None:
    """Add each basket's weight to the `counts` of its subsets in its group's subtree.

    `counts` has shape (node_count,). Each task of `task_queue` is one block.
    """
    fill_array(bitsets.path[0], ~np.uint64(0))
    block = claim_task(task_queue)
    while block >= 0:
        start, stop = blocks.starts[block], blocks.starts[block + 1]
        item_count = _write_item_bits(baskets.offsets[start : stop + 1], baskets.items, bitsets)
        weights, word_count = baskets.weights[start:stop], (stop - start + 63) >> 6
        # Look up the block's items instead of scanning the root's children, which may be far more.
        for item in bitsets.present_items[:item_count]:
            node = find_child(trie, blocks.roots[block], item)
            _count_subtree(trie, node, weights, bitsets, word_count, counts, task_queue)
        for item in bitsets.present_items[:item_count]:
            row = bitsets.bitset_indices[item]
            fill_array(bitsets.items[row][:word_count], 0)
            bitsets.is_present[row] = False
        block = claim_task(task_queue)


@jit_no_alloc
def _write_item_bits(offsets: Int64Array, items: UInt32Array, bitsets: BlockBitsets) -> int:
    """Set the bits of a block's items, list them in `present_items` and return their number."""
    item_count = np.uint64(0)
    for basket in range(len(offsets) - 1):
        word, mask = np.uint64(basket >> 6), np.uint64(1) << np.uint64(basket & 63)
        for item in items[offsets[basket] : offsets[basket + 1]]:
            row = bitsets.bitset_indices[item]
            bitsets.items[row, word] |= mask
            if not bitsets.is_present[row]:
                bitsets.is_present[row], bitsets.present_items[item_count] = True, item
                item_count += np.uint64(1)
    return int(np.int64(item_count))


@jit_no_alloc
def _count_subtree(
    trie: ItemsetTrie,
    node: int,
    weights: Int64Array,
    bitsets: BlockBitsets,
    word_count: int,
    counts: Int64Array,
    task_queue: TaskQueue,
) -> None:
    """Count `node`, unless it is 0, and its descendants. Skip those of a node with count 0."""
    nodes, path, depth = trie.nodes, bitsets.path, 0
    while node and not is_cancelled(task_queue):
        intersection, row = path[depth + 1][:word_count], bitsets.bitset_indices[nodes[node].code]
        count = _intersect_words(path[depth], bitsets.items[row], intersection)
        counts[node] += _sum_weights(intersection, weights) if count and len(weights) else count
        if count and nodes[node].first_child:
            node, depth = nodes[node].first_child, depth + 1
            continue
        while depth and not nodes[node].next_sibling:
            node, depth = nodes[node].parent, depth - 1
        node = nodes[node].next_sibling if depth else 0


@jit_inline
def _intersect_words(left: UInt64Array, right: UInt64Array, intersection: UInt64Array) -> int:
    count = 0
    for word in range(len(intersection)):
        intersection[word] = left[word] & right[word]
        count += count_set_bits(intersection[word])
    return count


@jit_inline
def _sum_weights(intersection: UInt64Array, weights: Int64Array) -> int:
    total = 0
    for index in range(len(intersection)):
        word = intersection[index]
        while word:
            total += weights[64 * index + count_trailing_zeros(word)]
            word &= word - np.uint64(1)
    return total
