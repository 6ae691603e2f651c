"""Finds redundant rules (Bayardo, Agrawal and Gunopulos, 2000) and productive ones (Webb, 2007).

A rule is more general than another if it has the same consequent and a proper subset of its
antecedent. A parent is a more general rule with exactly one item fewer.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.arrays import compute_offsets
from polars_mine.kernels.itemsets.hash_table import ItemsetHashTable
from polars_mine.kernels.itemsets.transactions import TransactionArray
from polars_mine.kernels.itemsets.trie import TrieWorkspace
from polars_mine.kernels.rules.redundancy import (
    GeneralRules,
    ParentRules,
    compare_with_ancestors,
    compare_with_parents,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, UInt32Array
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray, gather_lists, union_itemsets
from polars_mine.patterns.rules.contingency import RuleCounts, compute_hypergeometric
from polars_mine.patterns.rules.rule_set import RulesByConsequent, RuleSet
from polars_mine.patterns.support_counting import (
    BasketSource,
    ItemsetIndex,
    build_basket_mismatch_error,
)

_MIN_RULES_FOR_EXTRA_PASS = 2**16


def _find_parents(by_consequent: RulesByConsequent, confidences: Float64Array) -> ParentRules:
    """Compare each rule with its parents. `confidences` and the result use rule indices."""
    itemsets = by_consequent.antecedents
    parent_indices, best_parents = (
        np.empty(len(itemsets.codes), np.int32),
        np.empty(len(itemsets), np.int32),
    )
    parents = ParentRules(parent_indices, best_parents, np.zeros(len(itemsets), np.bool_))

    def compare_rules(rule_range: slice, table: ItemsetHashTable, task_queue: TaskQueue) -> None:
        subset = np.empty(np.diff(table.offsets).max(), np.uint32)
        compare_with_parents(table, rule_range.start, confidences, parents, subset, task_queue)

    by_consequent.map_tables(compare_rules)
    return parents


def find_redundant_rules(rules: RuleSet, counts: RuleCounts) -> BoolArray:
    """Return a mask of the rules for which a more general rule has at least their confidence."""
    by_consequent, code_count = rules.by_consequent, len(rules.vocabulary) + 1
    with np.errstate(invalid="ignore"):
        confidences = (counts.joint / counts.lhs)[by_consequent.rows]
    is_redundant = _find_parents(by_consequent, confidences).is_redundant

    def compare_rules(rule_range: slice, table: ItemsetHashTable, task_queue: TaskQueue) -> None:
        general_indices, specific_indices = _split_general_and_specific(
            table, np.flatnonzero(~is_redundant[rule_range])
        )
        lists = gather_lists(table.offsets, table.items, general_indices)
        index = ItemsetIndex.from_lists(
            *lists, table.group_ids[general_indices], int(table.group_ids[-1]) + 1, code_count
        )
        rows = np.full(len(index.trie.nodes), -1)
        rows[index.node_ids] = general_indices
        workspace = TrieWorkspace.from_trie(
            index.trie, TransactionArray(table.offsets, table.items, rows[:0]), code_count
        )
        general_rules = GeneralRules(index.trie, rows)
        compare_with_ancestors(
            table,
            confidences[rule_range],
            general_rules,
            specific_indices,
            workspace,
            is_redundant[rule_range],
            task_queue,
        )

    by_consequent.map_tables(compare_rules)
    redundant_mask = np.empty_like(is_redundant)
    redundant_mask[by_consequent.rows] = is_redundant
    return redundant_mask


def _split_general_and_specific(
    rules: ItemsetHashTable, candidates: Int64Array
) -> tuple[Int64Array, Int64Array]:
    """Return the `candidates` that can make another redundant, and those that can be made so.

    `candidates` are the rules that no parent makes redundant. Redundancy is transitive, so they
    need only be compared with each other, and only where their lengths differ by at least 2.
    """
    class_ids, lengths = rules.group_ids[candidates], np.diff(rules.offsets)[candidates]
    max_lengths = np.zeros(rules.group_ids[-1] + 1, np.int64)
    np.maximum.at(max_lengths, class_ids, lengths)
    min_lengths = max_lengths.copy()
    np.minimum.at(min_lengths, class_ids, lengths)
    is_general = lengths + 2 <= max_lengths[class_ids]
    return candidates[is_general], candidates[lengths - 2 >= min_lengths[class_ids]]


def find_productive_rules(
    rules: RuleSet,
    counts: RuleCounts,
    source: BasketSource | None,
    alpha: float,
    is_accepted: Callable[[UInt32Array, Float64Array], BoolArray],
) -> tuple[UInt32Array, Float64Array]:
    """Test each antecedent item for dependence on the consequent, given the other items.

    Return the rows for which `is_accepted(rows, p_values)` holds, and the largest p-value of each.
    A rule that has failed is not tested further.
    """
    rows, antecedents = rules.by_consequent.rows, rules.by_consequent.antecedents
    joint_counts, lhs_counts = counts.joint[rows], counts.lhs[rows]
    # An item that does not increase the confidence has a p-value of at least 0.5.
    with np.errstate(invalid="ignore"):
        parents = _find_parents(
            rules.by_consequent,
            joint_counts / lhs_counts if alpha < 0.5 else np.full(len(rows), np.nan),
        )
    max_p_values = np.where(parents.is_redundant, np.inf, 0)

    def test_rules(
        rule_indices: Int64Array, parent_joint_counts: Int64Array, parent_lhs_counts: Int64Array
    ) -> None:
        """Run Fisher's test on each rule, within the baskets that match its parent."""
        tables = RuleCounts(
            joint_counts[rule_indices],
            lhs_counts[rule_indices],
            parent_joint_counts,
            parent_lhs_counts,
        )
        for row in rows[rule_indices[tables.is_inconsistent][:1]]:
            raise build_basket_mismatch_error(
                f"the counts of {rules.format_rule(int(row))} do not match them"
            )
        np.maximum.at(max_p_values, rule_indices, compute_hypergeometric(*tables))

    def test_known_parents(rule_indices: Int64Array, parent_indices: NDArray[Any]) -> None:
        known_indices = np.flatnonzero(parent_indices >= 0)
        test_rules(
            rule_indices[known_indices],
            joint_counts[parent_indices[known_indices]],
            lhs_counts[parent_indices[known_indices]],
        )

    def test_recounted_parents(rule_indices: Int64Array, item_indices: Int64Array) -> None:
        if len(rule_indices):
            required_itemsets = _build_parent_itemsets(rules, rule_indices, item_indices)
            test_rules(
                rule_indices,
                *_count_itemsets(required_itemsets, rules, counts, source).reshape(2, -1),
            )

    def select_candidates() -> Int64Array:
        """Set `max_p_values` to infinity for rejected rules, and return the other indices."""
        rule_indices = np.flatnonzero(max_p_values <= alpha)
        is_candidate = is_accepted(rows[rule_indices], max_p_values[rule_indices])
        max_p_values[rule_indices[~is_candidate]] = np.inf
        return rule_indices[is_candidate]

    is_single = antecedents.lengths == 1
    rule_indices = np.flatnonzero(is_single)
    test_rules(rule_indices, counts.rhs[rows[rule_indices]], counts.total[rows[rule_indices]])
    # One test rejects most rules. Use the most confident parent in the frame. Rules without one use
    # an arbitrary parent, if they are numerous enough to justify another pass over `source`.
    rule_indices = np.flatnonzero(~parents.is_redundant & ~is_single)
    best_parents = parents.best_parents[rule_indices]
    test_known_parents(rule_indices, best_parents)
    parentless_indices = rule_indices[best_parents < 0]
    if source is not None and len(parentless_indices) > counts.total.max(
        initial=_MIN_RULES_FOR_EXTRA_PASS
    ):
        test_recounted_parents(parentless_indices, antecedents.offsets[parentless_indices])
    rule_indices = select_candidates()
    rule_indices, item_indices = _enumerate_items(
        antecedents, rule_indices[~is_single[rule_indices]]
    )
    test_known_parents(rule_indices, parents.parent_indices[item_indices])
    needs_recount = np.isin(rule_indices, select_candidates()) & (
        parents.parent_indices[item_indices] < 0
    )
    test_recounted_parents(rule_indices[needs_recount], item_indices[needs_recount])
    rule_indices = select_candidates()
    return rows[rule_indices], max_p_values[rule_indices]


def _enumerate_items(itemsets: ItemsetArray, rows: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return the row and the index into `itemsets.codes` of each item in `rows`."""
    lengths = itemsets.offsets[rows + 1] - itemsets.offsets[rows]
    shifts = np.repeat(itemsets.offsets[rows] - compute_offsets(lengths)[:-1], lengths)
    return np.repeat(rows, lengths), shifts + np.arange(len(shifts))


def _build_parent_itemsets(
    rules: RuleSet, rule_indices: Int64Array, item_indices: Int64Array
) -> ItemsetArray:
    """Remove the item at `item_indices` from each rule; return the unions, then the antecedents."""
    by_consequent = rules.by_consequent
    antecedents, consequents = (
        by_consequent.antecedents.take_rows(rule_indices),
        rules.consequents.take_rows(by_consequent.rows[rule_indices]),
    )
    codes = np.delete(
        antecedents.codes,
        antecedents.offsets[:-1] + item_indices - by_consequent.antecedents.offsets[rule_indices],
    )
    parent_antecedents = replace(
        consequents, offsets=antecedents.offsets - np.arange(len(antecedents.offsets)), codes=codes
    )
    return union_itemsets(parent_antecedents, consequents).concat_with(parent_antecedents)


def _count_itemsets(
    required_itemsets: ItemsetArray, rules: RuleSet, counts: RuleCounts, source: BasketSource | None
) -> Int64Array:
    """Count `required_itemsets` in `source`, or without one look them up among the rules."""
    groups, vocabulary = rules.groups, rules.vocabulary
    if source is not None:
        return source.count_in_mined_baskets(
            required_itemsets, vocabulary, groups, rules.get_group_values(counts.total)
        )
    itemsets = required_itemsets.concat_with(rules.collect_itemsets())
    index = ItemsetIndex.from_itemsets(itemsets, len(groups), len(vocabulary) + 1)
    node_counts = np.full(len(index.trie.nodes), -1)
    node_counts[index.node_ids[len(required_itemsets) :]] = np.concatenate(counts[:3])
    itemset_counts = node_counts[index.node_ids[: len(required_itemsets)]]
    for row in np.flatnonzero(itemset_counts < 0)[:1]:
        raise ValueError(
            f'"productive" needs the count of {required_itemsets.get_items(int(row), vocabulary)}'
            f"{groups.format_group(int(required_itemsets.group_ids[row]))}, which no rule in "
            "the frame has. Pass the baskets that were mined as `baskets=`."
        )
    return itemset_counts
