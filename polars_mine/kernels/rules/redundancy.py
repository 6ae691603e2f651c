"""Compares rules with more general rules of the same consequent (Bayardo et al., 2000)."""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.itemsets.hash_table import (
    ItemsetHashTable,
    find_itemset,
    hash_item,
    hash_itemset,
    prefetch_slot,
)
from polars_mine.kernels.itemsets.trie import (
    ItemsetTrie,
    TrieWorkspace,
    clear_basket,
    find_matching_nodes,
    load_basket,
)
from polars_mine.kernels.runtime.decorators import jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    UInt32Array,
)

_PREFETCH_DISTANCE = 4  # in rules


class ParentRules(NamedTuple):
    """A parent of a rule has the same consequent and one antecedent item fewer.

    The index arrays are complete only for rules that are not redundant. -1 means no such rule.
    """

    parent_indices: Int32Array  # shape (antecedent_item_count,): the parent without that item
    best_parents: Int32Array  # shape (rule_count,): the most confident parent
    is_redundant: BoolArray  # shape (rule_count,): whether a parent is at least as confident


@jit_inline
def _prefetch_parents(rules: ItemsetHashTable, row: int) -> None:
    items = rules.items[rules.offsets[row] : rules.offsets[row + 1]]
    antecedent_hash = hash_itemset(items)
    for item in items:
        prefetch_slot(rules, rules.group_ids[row], antecedent_hash - hash_item(item))


@kernel_no_alloc
def compare_with_parents(
    rules: ItemsetHashTable,
    first_index: int,
    confidences: Float64Array,
    out: ParentRules,
    subset: UInt32Array,
    task_queue: TaskQueue,
) -> None:
    """Fill `out` for the rules from `first_index`, whose antecedents are in the table `rules`.

    The table has one group per consequent. `confidences` has shape (rule_count,), and `subset` is
    scratch of shape (max_antecedent_length,).
    """
    rule_count, local_confidences = len(rules.group_ids), confidences[first_index:]
    for row in range(rule_count):
        _prefetch_parents(rules, min(row + _PREFETCH_DISTANCE, rule_count - 1))
        start, best_parent = rules.offsets[row], -1
        items = rules.items[start : rules.offsets[row + 1]]
        antecedent_hash, parent_items = hash_itemset(items), subset[: len(items) - 1]
        copy_array(parent_items, items[1:])
        for i in range(len(items)):
            parent = find_itemset(
                rules, rules.group_ids[row], parent_items, antecedent_hash - hash_item(items[i])
            )
            out.parent_indices[start + i], subset[i] = (
                first_index + parent if parent >= 0 else -1,
                items[i],
            )
            if parent >= 0 and local_confidences[parent] >= local_confidences[row]:
                out.is_redundant[first_index + row] = True
                break
            if parent >= 0 and (
                best_parent < 0 or local_confidences[parent] > local_confidences[best_parent]
            ):
                best_parent = parent
        out.best_parents[first_index + row] = first_index + best_parent if best_parent >= 0 else -1
        if is_cancelled(task_queue):
            return


class GeneralRules(NamedTuple):
    """Rules that can make a more specific rule redundant."""

    trie: ItemsetTrie  # the antecedents, with one root per consequent
    rows: Int64Array  # shape (node_count,): the rule that ends at the node, or -1


@kernel_no_alloc
def compare_with_ancestors(
    rules: ItemsetHashTable,
    confidences: Float64Array,
    general_rules: GeneralRules,
    specific_rows: Int64Array,
    workspace: TrieWorkspace,
    is_redundant: BoolArray,
    task_queue: TaskQueue,
) -> None:
    """Mark the `specific_rows` for which one of `general_rules` is at least as confident.

    `confidences` and `is_redundant` have one element per row of the table `rules`.
    """
    for row in specific_rows:
        size = load_basket(workspace, rules.items[rules.offsets[row] : rules.offsets[row + 1]])
        root = np.int64(rules.group_ids[row])
        match_count = find_matching_nodes(general_rules.trie, root, workspace, size)
        for node in workspace.matching_nodes[:match_count]:
            general_row = general_rules.rows[node]
            is_redundant[row] |= (
                0 <= general_row != row and confidences[general_row] >= confidences[row]
            )
        clear_basket(workspace, size)
        if is_cancelled(task_queue):
            return
