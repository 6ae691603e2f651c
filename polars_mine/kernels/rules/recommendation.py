"""Selects the top recommendations per basket. An entry is one consequent item of one rule."""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.sorting import sort_keys
from polars_mine.kernels.itemsets.trie import (
    ItemsetTrie,
    TrieWorkspace,
    clear_basket,
    find_matching_nodes,
    load_basket,
)
from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array

NO_RANK = 2**32 - 1


class RecommendationIndex(NamedTuple):
    """The entries of each antecedent in CSR layout. Rank 0 is the best entry."""

    trie: ItemsetTrie  # the antecedents, with one root per group
    node_offsets: Int64Array  # shape (node_count + 1,), into `ranks` and `items`
    ranks: UInt32Array
    items: UInt32Array


class QueryBaskets(NamedTuple):
    offsets: Int64Array
    items: UInt32Array
    root_nodes: Int64Array  # shape (basket_count,): the basket's trie root, or -1 if it has none


class TopRecommendations(NamedTuple):
    best_ranks: UInt32Array  # scratch of shape (code_count,); all NO_RANK between baskets
    candidates: UInt32Array  # scratch of shape (code_count,)
    sizes: Int64Array  # output of shape (basket_count,): the number of recommendations
    ranks: UInt32Array  # output of shape (basket_count * top_k,): their ranks, concatenated


@kernel_no_alloc
def select_recommendations(
    index: RecommendationIndex,
    queries: QueryBaskets,
    top_k: int,
    workspace: TrieWorkspace,
    output: TopRecommendations,
    task_queue: TaskQueue,
) -> int:
    """Write the ranks of each basket's `top_k` best new items, and return the number written.

    `queries` holds the baskets in CSR layout. Each item is represented by its best entry.
    """
    best_ranks, candidates, output_count = output.best_ranks, output.candidates, 0
    for basket in range(len(queries.root_nodes)):
        if queries.root_nodes[basket] < 0 or is_cancelled(task_queue):
            continue
        basket_items = queries.items[queries.offsets[basket] : queries.offsets[basket + 1]]
        size, candidate_count = load_basket(workspace, basket_items), 0
        match_count = find_matching_nodes(index.trie, queries.root_nodes[basket], workspace, size)
        for node in workspace.matching_nodes[:match_count]:
            for entry in range(
                np.uint64(index.node_offsets[node]), np.uint64(index.node_offsets[node + 1])
            ):
                item = index.items[entry]
                candidates[candidate_count] = item
                candidate_count += int(best_ranks[item] == NO_RANK)
                best_ranks[item] = min(best_ranks[item], index.ranks[entry])
        new_item_count = 0
        for item in candidates[:candidate_count]:
            candidates[new_item_count], best_ranks[item] = best_ranks[item], NO_RANK
            new_item_count += int(workspace.item_positions[item] == 0)
        clear_basket(workspace, size)
        sort_keys(candidates[:new_item_count])
        output.sizes[basket] = min(new_item_count, top_k)
        for rank in candidates[: min(new_item_count, top_k)]:
            output.ranks[output_count] = rank
            output_count += 1
    return output_count
