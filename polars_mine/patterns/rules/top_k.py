"""The exact top-k rules. Two thresholds adapt to the best rules that were found so far.

The support threshold descends until no itemset below it can give a better rule. At each threshold
the itemsets are split in chunks, and the k-th score raises `min_confidence` or `min_lift` for the
next chunk. See Fournier-Viger, Wu and Tseng, "Mining Top-K Association Rules" (2012), and for the
bound on leverage, Webb and Zhang, "K-Optimal Rule Discovery" (2005).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.arrays import argsort_stable, build_list_series, compute_offsets
from polars_mine.core.groups import compute_ranks_within_groups
from polars_mine.kernels.rules.generation import RuleConstraints
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array
from polars_mine.patterns.itemsets.database import TransactionDatabase
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray, gather_lists
from polars_mine.patterns.itemsets.miner import ItemsetMiner
from polars_mine.patterns.itemsets.top_k import TopKThreshold
from polars_mine.patterns.rules.splitting import ItemsetSplitter

RuleRanking = Literal["count", "confidence", "lift", "leverage"]
RATIO_RANKINGS = ("confidence", "lift")

# Each function takes the four counts of `COUNT_COLUMNS` as floats. Leverage is scaled by
# `total**2`, which makes it an integer, so that ties are exact.
_SCORES: dict[str, Callable[..., Float64Array]] = {
    "count": lambda joint, lhs, rhs, total: joint,
    "confidence": lambda joint, lhs, rhs, total: joint / lhs,
    "lift": lambda joint, lhs, rhs, total: joint * total / (lhs * rhs),
    "leverage": lambda joint, lhs, rhs, total: joint * total - lhs * rhs,
}
_MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE = 2**10, 2**17  # in itemsets
_MIN_ITEMSET_LIMIT = 2**12
_ITEMSET_LIMIT_GROWTH = 16


class TopRules(NamedTuple):
    rules: UInt32Array  # shape (3, rule_count): rows of the itemsets; sorted by group, best first
    rule_counts: Int64Array  # shape (group_count,), like the next two fields
    kth_scores: Float64Array  # -inf for a group with fewer than k rules
    kth_counts: Int64Array


@dataclass(frozen=True)
class TopRuleSelector:
    """Selects the best `top_k` rules of each group."""

    top_k: int
    rank_by: str
    min_length: int
    constraints: RuleConstraints

    def select_rules(self, splitter: ItemsetSplitter) -> TopRules:
        """Return the best rules among all splits of the itemsets of `splitter`."""
        itemsets = splitter.itemsets
        rows = np.flatnonzero(itemsets.lengths >= self.min_length)
        rows = rows[argsort_stable(itemsets.group_ids[rows], -itemsets.counts[rows])]
        # Interleave the groups, so that the thresholds of all groups rise together.
        rows = rows[argsort_stable(compute_ranks_within_groups(itemsets.group_ids[rows]))]
        best = self._rank_rules(np.empty((3, 0), np.uint32), itemsets)
        chunk_size = max(2 * self.top_k * len(splitter.groups), _MIN_CHUNK_SIZE)
        while len(rows):
            chunk_size = min(chunk_size, _MAX_CHUNK_SIZE)
            chunk, rows, chunk_size = rows[:chunk_size], rows[chunk_size:], 2 * chunk_size
            counts, group_ids = itemsets.counts[chunk], itemsets.group_ids[chunk]
            # The higher count wins a tie, so a less frequent rule needs a strictly higher score.
            min_scores = best.kth_scores[group_ids]
            is_rarer = counts < best.kth_counts[group_ids]
            min_scores[is_rarer] = np.nextafter(min_scores[is_rarer], np.inf)
            can_qualify = self._compute_max_scores(counts, group_ids) >= min_scores
            if can_qualify.any():
                constraints = self._raise_constraints(float(min_scores[can_qualify].min()))
                rules = splitter.split_itemsets(chunk[can_qualify], constraints)
                best = self._rank_rules(np.hstack([best.rules, rules]), splitter.itemsets)
        return best

    def _compute_max_scores(self, counts: Int64Array, group_ids: UInt32Array) -> Float64Array:
        """Return the score of a rule whose sides occur only together, which is an upper bound."""
        joint, total = counts.astype(float), self.constraints.totals[group_ids].astype(float)
        return _SCORES[self.rank_by](joint, joint, joint, total)

    def _raise_constraints(self, min_score: float) -> RuleConstraints:
        constraints = self.constraints
        if self.rank_by == "confidence":
            return constraints._replace(min_confidence=max(constraints.min_confidence, min_score))
        if self.rank_by == "lift":
            return constraints._replace(min_lift=max(constraints.min_lift, min_score))
        return constraints

    def _rank_rules(self, rules: UInt32Array, itemsets: ItemsetArray) -> TopRules:
        totals, group_ids = self.constraints.totals, itemsets.group_ids[rules[0]]
        counts = itemsets.counts[rules]
        scores = _SCORES[self.rank_by](*counts.astype(float), totals[group_ids].astype(float))
        lengths = itemsets.offsets[rules[0] + 1] - itemsets.offsets[rules[0]]
        keys = np.array([counts[1], lengths, -counts[0], -scores, group_ids])
        order = np.lexsort(keys)
        # Item lists are slow to compare, so first drop the rules that rank below every tie at k.
        starts_tie = np.diff(keys[:, order], prepend=-1).any(axis=0)
        tie_ids, ranks = np.cumsum(starts_tie), compute_ranks_within_groups(group_ids[order])
        is_candidate = ranks[starts_tie][tie_ids - 1] < self.top_k
        order, tie_ids, ranks = order[is_candidate], tie_ids[is_candidate], ranks[is_candidate]
        antecedents, consequents = (
            build_list_series(*gather_lists(itemsets.offsets, itemsets.codes, side[order]))
            for side in rules[1:]
        )
        ties = pl.DataFrame({"tie": tie_ids, "antecedent": antecedents, "consequent": consequents})
        order = order[ties.select(pl.arg_sort_by(ties.columns)).to_series().to_numpy()]

        kth_rules, order = order[ranks == self.top_k - 1], order[ranks < self.top_k]
        kth_scores, kth_counts = np.full(len(totals), -np.inf), np.zeros(len(totals), np.int64)
        kth_scores[group_ids[kth_rules]] = scores[kth_rules]
        kth_counts[group_ids[kth_rules]] = counts[0, kth_rules]
        rule_counts = np.bincount(group_ids[order], minlength=len(totals))
        return TopRules(rules[:, order], rule_counts, kth_scores, kth_counts)

    def compute_required_counts(self, best: TopRules) -> Int64Array:
        """Return, for each group, a count below which no rule can displace one of `best`."""
        if self.rank_by == "count":
            return best.kth_counts
        if self.rank_by != "leverage":
            return np.zeros_like(best.kth_counts)
        # The smaller root of `count * (total - count) == score`, in a form without cancellation.
        scores, totals = np.maximum(best.kth_scores, 0), np.maximum(self.constraints.totals, 1.0)
        roots = 2 * scores / (totals + np.sqrt(np.maximum(totals**2 - 4 * scores, 0)))
        return np.asarray(roots, np.int64)


def search_top_rules(
    miner: ItemsetMiner,
    selector: TopRuleSelector,
    create_splitter: Callable[[ItemsetArray], ItemsetSplitter],
) -> tuple[UInt32Array, ItemsetArray]:
    """Return the best rules of each group, and the itemsets whose rows they refer to.

    A probe that finds too many itemsets is abandoned, and its threshold is raised by bisection. If
    a single count has too many, its itemsets are searched by ascending length.
    """
    floor_counts, max_length = miner.min_threshold
    basket_counts = miner.database.basket_counts
    if selector.rank_by in RATIO_RANKINGS:
        splitter = create_splitter(miner.mine_itemsets())
        return selector.select_rules(splitter).rules, splitter.itemsets

    # Every itemset with a count of `searched_counts` or more has been split, and so have those of
    # the next lower count up to the length `searched_lengths`.
    searched_counts, searched_lengths = basket_counts + 1, np.ones_like(basket_counts)
    probe_counts = np.maximum(_estimate_counts(miner.database, selector.top_k), floor_counts)
    itemset_limit = max(_ITEMSET_LIMIT_GROWTH * selector.top_k, _MIN_ITEMSET_LIMIT)
    is_active, results = np.ones(len(basket_counts), np.bool_), []
    while True:
        threshold = TopKThreshold(np.where(is_active, probe_counts, basket_counts + 1), max_length)
        itemsets, has_overflow = miner.mine_within_limit(threshold, itemset_limit)
        if itemsets is None:
            can_bisect = has_overflow & (probe_counts < searched_counts - 1)
            if can_bisect.any():
                midpoints = np.sqrt(probe_counts * searched_counts.astype(float)).astype(np.int64)
                midpoints = np.clip(midpoints, probe_counts + 1, searched_counts - 1)
                probe_counts = np.where(can_bisect, midpoints, probe_counts)
                continue
            tie_lengths = np.minimum(searched_lengths + 1, max_length)
            threshold = threshold._replace(
                max_tie_lengths=np.where(has_overflow, tie_lengths, max_length)
            )
            itemsets = miner.mine_at_threshold(threshold)

        splitter = create_splitter(itemsets)
        best = selector.select_rules(splitter)
        has_all_ties = threshold.max_tie_lengths == max_length
        searched_counts = probe_counts + ~has_all_ties
        searched_lengths = np.where(has_all_ties, 1, threshold.max_tie_lengths)
        required_counts = np.maximum(selector.compute_required_counts(best), floor_counts)
        is_finished = searched_counts <= required_counts
        if selector.rank_by == "count":  # the shorter rule wins a tie, so the longer are not needed
            is_finished |= best.rule_counts == selector.top_k
        is_result = is_finished[splitter.itemsets.group_ids[best.rules[0]]]
        results.append(splitter.itemsets.take_rows(best.rules[:, is_result].T.ravel()))
        is_active &= ~is_finished
        if not is_active.any():
            sides = results[0].concat_with(*results[1:])
            order = argsort_stable(sides.group_ids[::3])
            return (3 * order + np.arange(3)[:, None]).astype(np.uint32), sides

        next_counts = _lower_counts(probe_counts, basket_counts, best.rule_counts / selector.top_k)
        probe_counts = np.maximum(
            np.where(has_all_ties, next_counts, probe_counts), required_counts
        )
        largest_group_size = int(np.bincount(itemsets.group_ids).max(initial=0))
        itemset_limit = max(itemset_limit, _ITEMSET_LIMIT_GROWTH * largest_group_size)


def _estimate_counts(database: TransactionDatabase, top_k: int) -> Int64Array:
    """Return the first threshold of each group, from the item supports. It affects only speed."""
    is_item = (database.supports > 0) & (database.item_codes < len(database.vocabulary))
    supports, group_ids = database.supports[is_item], database.group_ids[is_item]
    item_counts = np.bincount(group_ids, minlength=len(database.basket_counts))
    sorted_supports = np.append(supports[argsort_stable(group_ids, -supports)], 0)
    # Sparse baskets need about k / 2 items for k rules. In dense ones, a few items combine freely.
    sparse_counts, dense_counts = (
        sorted_supports[compute_offsets(item_counts)[:-1] + np.minimum(item_counts // 2, rank)]
        for rank in (top_k // 2 + 8, int(1.2 * np.log2(top_k)) + 1)
    )
    is_dense = 2 * dense_counts > database.basket_counts
    return np.where(item_counts > 0, np.where(is_dense, dense_counts, sparse_counts), 0)


def _lower_counts(
    counts: Int64Array, basket_counts: Int64Array, found_fractions: Float64Array
) -> Int64Array:
    """Return the next thresholds, given the fraction of `top_k` that `counts` gave."""
    # The number of rules grows about as the inverse cube of the threshold, and faster near 100%.
    ratios = np.clip(np.cbrt(found_fractions / 2), 0.4, 1)
    next_counts = np.maximum(counts * ratios, basket_counts - (basket_counts - counts) / ratios)
    thresholds: Int64Array = np.minimum(next_counts.astype(np.int64), counts - 1)
    return thresholds
