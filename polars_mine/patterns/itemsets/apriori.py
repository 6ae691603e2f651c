"""Apriori: level-wise candidate generation and pruning, with one counting pass per level.

See Agrawal and Srikant, "Fast Algorithms for Mining Association Rules" (1994). Candidate pairs must
also pass the hash filter of `FilteredTransactions`. Required items are omitted from the levels,
because every remaining row contains them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import open_job
from polars_mine.exceptions import LimitError
from polars_mine.kernels.itemsets import search_state
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, UInt32Array
from polars_mine.patterns.itemsets.depth_first import LIMIT_HINT
from polars_mine.patterns.itemsets.filtered_transactions import (
    FilteredTransactions,
    count_partitioned_supports,
)
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray
from polars_mine.patterns.itemsets.source import ItemsetQuery, TransactionSource
from polars_mine.patterns.thresholds import MAX_RESULTS

_JOINS_PER_BATCH = 2**18
_JOINS_PER_CANDIDATE = 20  # joins allowed per candidate of the candidate limit
_BYTES_PER_CANDIDATE_ITEM = 50


class _AprioriLevel(NamedTuple):
    """Itemsets of one length, sorted by group and ranks."""

    group_ids: Int64Array
    ranks: UInt32Array  # shape (itemset_count, length)
    parents: UInt32Array  # same shape: the previous level's row of the itemset without that item
    counts: Int64Array

    def take_rows(self, rows: NDArray[Any]) -> Self:
        return type(self)(*(field[rows] for field in self))


@dataclass(frozen=True)
class AprioriResult:
    """The itemsets of a finished search."""

    levels: list[ItemsetArray]
    itemset_counts: Int64Array

    def build_itemsets(self, bytes_per_item: int) -> ItemsetArray:
        byte_count = sum(
            80 * len(level) + (8 + bytes_per_item) * len(level.codes) for level in self.levels
        )
        check_memory(byte_count, f"{self.itemset_counts.sum():,} itemsets", f"{LIMIT_HINT}.")
        return ItemsetArray.concat_with(*self.levels).sort_canonically()


class AprioriSearch:
    def __init__(
        self, source: TransactionSource, transactions: FilteredTransactions, query: ItemsetQuery
    ) -> None:
        self._database, self._transactions, self._query = source.database, transactions, query
        self._itemset_counts = np.zeros(len(query.groups), np.int64)
        self._candidate_count = 0
        items = transactions.items
        self._required_items = items[items["is_required"] == 1]
        # The minimum and maximum support of each group's required items.
        self._min_supports, self._max_supports = (
            source.database.basket_counts.copy(),
            np.ones_like(self._itemset_counts),
        )
        np.minimum.at(
            self._min_supports, self._required_items["group"], self._required_items["support"]
        )
        np.maximum.at(
            self._max_supports,
            self._required_items["group"],
            self._required_items["retained_support"],
        )

    def search_itemsets(self) -> AprioriResult:
        level, next_level = self._build_initial_levels()
        reported_levels = []
        while True:
            next_level = next_level.take_rows(self._is_extendable(next_level, level))
            reported_levels.append(
                self._to_itemsets(level.take_rows(self._is_reported(level, next_level)))
            )
            self._itemset_counts += np.bincount(
                reported_levels[-1].group_ids, minlength=len(self._itemset_counts)
            )
            self._query.check_result_count(self._itemset_counts)
            if not len(next_level.counts):
                return AprioriResult(reported_levels, self._itemset_counts)
            level, next_level = next_level, self._count_level(self._generate_candidates(next_level))

    def _build_initial_levels(self) -> tuple[_AprioriLevel, _AprioriLevel]:
        """Return level 0 (only the required items) and level 1 (one more item)."""
        items, required_count = self._transactions.items, self._query.constraints.required_count
        ranks, group_ids = np.arange(len(items), dtype=np.uint32)[:, None], items["group"]
        singletons = _AprioriLevel(
            group_ids, ranks, group_ids.astype(np.uint32)[:, None], items["support"]
        )
        counts, is_required = self._database.basket_counts, items["is_required"] == 1
        if required_count:
            singletons, counts = self._count_level(singletons), np.zeros_like(counts)
            # The rows omit single-item baskets, so they undercount a single required item.
            supports = items["support"] if required_count == 1 else singletons.counts
            counts[group_ids[is_required]] = supports[is_required]
        empty_ranks = np.empty((len(counts), 0), np.uint32)
        return _AprioriLevel(
            np.arange(len(counts)), empty_ranks, empty_ranks, counts
        ), singletons.take_rows(~is_required)

    def _get_length(self, level: _AprioriLevel) -> int:
        return int(level.ranks.shape[1] + self._query.constraints.required_count)

    def _is_frequent(self, level: _AprioriLevel, extra_length: int = 0) -> BoolArray:
        """Mask the frequent itemsets that exceed their length limit by at most `extra_length`."""
        limits = self._query.groups[level.group_ids]
        is_tie = level.counts == limits["cutoff"]
        max_lengths = np.where(is_tie, limits["max_tie_length"], self._query.limits.max_length)
        return np.logical_and(
            level.counts >= limits["min_count"],
            self._get_length(level) <= max_lengths + extra_length,
        )

    def _is_within_ratio_limits(self, level: _AprioriLevel) -> BoolArray:
        """Mask the itemsets that meet `min_all_confidence` and `min_cross_support`."""
        limits, supports = self._query.limits, self._transactions.items["support"][level.ranks]
        min_supports = np.minimum(
            supports.min(axis=1, initial=2**62), self._min_supports[level.group_ids]
        )
        retained_supports = self._transactions.items["retained_support"][level.ranks]
        max_supports = np.maximum(
            retained_supports.max(axis=1, initial=1), self._max_supports[level.group_ids]
        )
        keep_mask: BoolArray = level.counts / max_supports >= limits.min_all_confidence
        keep_mask &= min_supports / max_supports >= limits.min_cross_support
        return keep_mask

    def _is_extendable(self, level: _AprioriLevel, previous_level: _AprioriLevel) -> BoolArray:
        """Mask the itemsets that may be reported, extend to a reported one or exclude a subset."""
        if self._query.is_condensed:
            return self._is_frequent(level, extra_length=1)
        keep_mask = self._is_frequent(level) & self._is_within_ratio_limits(level)
        if self._query.limits.kind == search_state.GENERATORS:
            keep_mask &= (previous_level.counts[level.parents] > level.counts[:, None]).all(axis=1)
        return keep_mask

    def _is_reported(self, level: _AprioriLevel, next_level: _AprioriLevel) -> BoolArray:
        limits = self._query.limits
        keep_mask = self._is_frequent(level) & self._is_within_ratio_limits(level)
        keep_mask &= level.counts >= self._query.groups["cutoff"][level.group_ids]
        if limits.kind == search_state.MAXIMAL:
            keep_mask[next_level.parents] = False
        elif limits.kind == search_state.CLOSED:
            keep_mask[
                next_level.parents[level.counts[next_level.parents] == next_level.counts[:, None]]
            ] = False
        return keep_mask & (self._get_length(level) >= limits.min_length)

    def _to_itemsets(self, level: _AprioriLevel) -> ItemsetArray:
        required_codes = np.flatnonzero(self._query.constraints.is_required)
        level_codes = self._transactions.items["code"][level.ranks]
        codes = np.sort(
            np.hstack([level_codes, np.tile(required_codes, (len(level_codes), 1))]).astype(
                np.uint32
            )
        )
        offsets = np.arange(len(codes) + 1) * codes.shape[1]
        return ItemsetArray(offsets, codes.ravel(), level.counts, level.group_ids.astype(np.uint32))

    def _count_level(self, level: _AprioriLevel) -> _AprioriLevel:
        itemset_count, length = level.ranks.shape
        if not itemset_count:
            return level
        offsets, rank_count = np.arange(itemset_count + 1) * length, len(self._transactions.items)
        counts = count_partitioned_supports(
            self._transactions.rows, offsets, level.ranks.ravel(), rank_count
        )
        return level._replace(counts=counts)

    def _generate_candidates(self, level: _AprioriLevel) -> _AprioriLevel:
        """Join the itemsets that differ only in their last item, and prune the results."""
        query, prefixes = self._query, level.parents[:, -1]
        partner_counts = (
            np.searchsorted(prefixes, prefixes, side="right") - np.arange(len(prefixes)) - 1
        )
        partner_counts[self._itemset_counts[level.group_ids] > query.limits.group_limit] = 0
        partner_counts *= self._get_length(level) < query.limits.max_length + query.is_condensed
        self._check_candidate_count(
            level, partner_counts, partner_counts.sum() // _JOINS_PER_CANDIDATE
        )
        keys, parent_batches = self._build_keys(prefixes, level.ranks[:, -1]), []
        for left, right in _iter_join_pairs(partner_counts):
            parent_batches.append(self._prune_joins(level, keys, left, right))
            self._candidate_count += len(parent_batches[-1])
            self._check_candidate_count(level, partner_counts, self._candidate_count)
        byte_count = _BYTES_PER_CANDIDATE_ITEM * sum(parents.size for parents in parent_batches)
        check_memory(byte_count, "The candidates of Apriori", f"{LIMIT_HINT}.")
        parents = np.concatenate(parent_batches)
        right_parents, left_parents = parents[:, -2], parents[:, -1]
        ranks = np.column_stack([level.ranks[left_parents], level.ranks[right_parents, -1]])
        return _AprioriLevel(
            level.group_ids[left_parents], ranks, parents, np.zeros(len(ranks), np.int64)
        )

    def _build_keys(self, prefixes: UInt32Array, last_ranks: UInt32Array) -> Int64Array:
        return prefixes.astype(np.int64) * len(self._transactions.items) + last_ranks

    def _prune_joins(
        self, level: _AprioriLevel, keys: Int64Array, left: Int64Array, right: Int64Array
    ) -> UInt32Array:
        """Return the `parents` of the joins whose subsets are all in `level`."""
        last_ranks, parents = level.ranks[right, -1], [right, left]
        if level.ranks.shape[1] == 1:
            keep_mask = self._is_candidate_pair(last_ranks, level.ranks[left, 0])
            parents = [rows[keep_mask] for rows in parents]
        for dropped_index in range(level.ranks.shape[1] - 2, -1, -1):
            subset_keys = self._build_keys(level.parents[parents[-1], dropped_index], last_ranks)
            indices = np.minimum(np.searchsorted(keys, subset_keys), len(keys) - 1)
            keep_mask = keys[indices] == subset_keys
            last_ranks, *parents = (rows[keep_mask] for rows in (last_ranks, indices, *parents))
        return np.column_stack(parents).astype(np.uint32)

    def _is_candidate_pair(self, higher_ranks: UInt32Array, lower_ranks: UInt32Array) -> BoolArray:
        keep_mask, ancestors = (
            self._transactions.is_candidate_pair(higher_ranks, lower_ranks),
            self._query.ancestors,
        )
        if len(ancestors.codes) and not self._query.is_condensed:
            children = np.repeat(np.arange(len(ancestors.offsets) - 1), np.diff(ancestors.offsets))
            higher_codes, lower_codes = (
                self._transactions.items["code"][ranks] for ranks in (higher_ranks, lower_ranks)
            )
            related_keys = children << 32 | ancestors.codes
            keep_mask &= ~np.isin(
                [higher_codes << 32 | lower_codes, lower_codes << 32 | higher_codes], related_keys
            ).any(axis=0)
        return keep_mask

    def _check_candidate_count(
        self, level: _AprioriLevel, partner_counts: Int64Array, candidate_count: int
    ) -> None:
        total_limit = self._query.limits.total_limit
        limit = (
            max(total_limit, MAX_RESULTS)
            if total_limit < self._query.limits.group_limit
            else MAX_RESULTS
        )
        if candidate_count > limit:
            group_description = self._database.groups.format_group(
                int(np.bincount(level.group_ids, partner_counts).argmax())
            )
            raise LimitError(
                f"Apriori has too many candidates of {self._get_length(level) + 1} items"
                f"{group_description}. {LIMIT_HINT}, raise `max_results`, or use "
                'algorithm="auto" with enough memory.'
            )


def _iter_join_pairs(partner_counts: Int64Array) -> Iterator[tuple[Int64Array, Int64Array]]:
    """Yield batches of index pairs that join row `i` with the next `partner_counts[i]` rows."""
    starts = compute_offsets(partner_counts)
    boundaries = np.searchsorted(starts, np.arange(_JOINS_PER_BATCH, starts[-1], _JOINS_PER_BATCH))
    with open_job("polars_mine") as current_job:
        for first, last in pairwise([0, *boundaries, len(partner_counts)]):
            current_job.update_progress(starts[first], starts[-1])
            left = np.repeat(np.arange(first, last), partner_counts[first:last])
            yield left, left + 1 + np.arange(starts[first], starts[last]) - starts[left]
