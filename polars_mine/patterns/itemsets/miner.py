"""Translates mining options into search queries, and postprocesses the search results."""

from dataclasses import replace
from functools import partial

import numpy as np

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.itemsets import search_state
from polars_mine.kernels.itemsets.hash_table import find_parents
from polars_mine.kernels.runtime.types import BoolArray, Int64Array
from polars_mine.patterns import taxonomy
from polars_mine.patterns.items import (
    ItemsLike,
    build_item_mask,
    get_bytes_per_item,
    parse_item_argument,
)
from polars_mine.patterns.itemsets.apriori import AprioriSearch
from polars_mine.patterns.itemsets.database import ItemConstraints
from polars_mine.patterns.itemsets.depth_first import LIMIT_HINT
from polars_mine.patterns.itemsets.filtered_transactions import FilteredTransactions
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray
from polars_mine.patterns.itemsets.options import MiningOptions
from polars_mine.patterns.itemsets.source import (
    ItemsetQuery,
    ItemsetSearchResult,
    TransactionSource,
)
from polars_mine.patterns.itemsets.top_k import (
    TopKThreshold,
    find_threshold,
    select_first_ties,
    select_top_k,
)
from polars_mine.patterns.thresholds import (
    build_result_limit_error,
    compute_min_counts,
    get_result_limit,
)

_KIND_CODES = {
    "all": search_state.ALL,
    "closed": search_state.CLOSED,
    "maximal": search_state.MAXIMAL,
    "generators": search_state.GENERATORS,
}
_ALGORITHM_CODES = {"eclat": search_state.ECLAT, "fpgrowth": search_state.FPGROWTH}
_NO_LIMIT = 2**62
# Up to these numbers of itemsets, building them all costs less than searching again for `top_k`.
_MAX_BUILT_TIES = 100_000
_MAX_BUILT_MAXIMAL = 2_000_000
_FILTER_BYTES_PER_ITEM = 50  # temporary arrays, when candidates are filtered after the search


class ItemsetMiner:
    """Mines the itemsets of a transaction source that satisfy the options."""

    def __init__(self, options: MiningOptions, source: TransactionSource) -> None:
        self.database, self._ancestors = source.database, source.ancestors
        self._options, self._source = options, source
        self._build_limit_error = partial(
            build_result_limit_error,
            "itemsets",
            groups=self.database.groups,
            max_results=options.max_results,
            error_hint=LIMIT_HINT,
        )
        self._is_condensed = options.kind in ("closed", "maximal")
        # The search includes all ancestors in condensed itemsets; limits apply after their removal.
        self._drops_ancestors = self._is_condensed and options.taxonomy is not None
        self._max_length = min(options.max_len or _NO_LIMIT, len(self.database.vocabulary) + 1)
        self._constraints = self._build_constraints()
        self._min_counts = compute_min_counts(
            options.min_support, options.min_count, self.database.basket_counts
        )

    def build_mask(self, items: ItemsLike | None) -> BoolArray:
        vocabulary = self.database.vocabulary
        return build_item_mask(vocabulary, parse_item_argument("items", items, vocabulary.dtype))

    def _build_constraints(self) -> ItemConstraints:
        options = self._options
        is_allowed, is_required = (
            ~self.build_mask(options.exclude),
            self.build_mask(options.containing),
        )
        is_allowed[-1] = False  # the null item
        required_items = parse_item_argument(
            "containing", options.containing, self.database.vocabulary.dtype
        )
        if options.taxonomy is not None and not self._is_condensed:
            is_allowed &= ~taxonomy.build_relatives_mask(is_required, self._ancestors)
        is_retained = np.ones_like(is_allowed)
        if self._drops_ancestors:
            is_retained[self._ancestors.codes] = False
        return ItemConstraints(
            is_allowed,
            is_required,
            0 if required_items is None else len(required_items),
            is_allowed,
            is_retained,
        )

    def restrict_items(self, is_allowed: BoolArray, is_root: BoolArray) -> None:
        """Prune itemsets with an item outside `is_allowed` or none in `is_root`, where valid."""
        if self._options.kind == "all" and self._options.top_k is None:
            self._constraints = self._constraints._replace(
                is_allowed=self._constraints.is_allowed & is_allowed, is_root=is_root
            )

    @property
    def min_threshold(self) -> TopKThreshold:
        """The threshold of the options, which selects every frequent itemset."""
        return TopKThreshold(self._min_counts, np.full(len(self._min_counts), self._max_length))

    def mine_within_limit(
        self, threshold: TopKThreshold, group_limit: int
    ) -> tuple[ItemsetArray | None, BoolArray]:
        """Return the itemsets, or None if a group exceeds `group_limit`, and a mask of those."""
        search_result = self._run_search(threshold, group_limit)
        has_overflow = search_result.itemset_counts > group_limit
        return None if has_overflow.any() else self._build_itemsets(search_result), has_overflow

    def mine_itemsets(self) -> ItemsetArray:
        """Return the itemsets, sorted by group and descending count."""
        options, min_counts, min_threshold = self._options, self._min_counts, self.min_threshold
        if options.top_k is None:
            itemsets = self.mine_at_threshold(min_threshold)
        else:
            # One itemset more than `max_results` is enough to raise the error.
            k = min(int(options.top_k), get_result_limit(options.max_results) + 1)
            itemsets = self._mine_top_k(k, min_threshold)
        if len(itemsets) > get_result_limit(options.max_results):
            raise self._build_limit_error(np.diff(itemsets.compute_group_offsets(len(min_counts))))
        return itemsets

    def _mine_top_k(self, k: int, min_threshold: TopKThreshold) -> ItemsetArray:
        def count_at_threshold(threshold: TopKThreshold, limit: int) -> Int64Array:
            return self._run_search(threshold, limit).itemset_counts

        target_count, basket_counts = k, self.database.basket_counts
        if self._options.kind == "maximal":  # most have counts near the threshold
            group_limit = k + _MAX_BUILT_MAXIMAL // max(len(basket_counts), 1)
            search_result = self._run_search(min_threshold, group_limit)
            if (search_result.itemset_counts <= group_limit).all():
                return select_top_k(self._build_itemsets(search_result), k, len(basket_counts))
        while True:
            threshold = find_threshold(
                count_at_threshold,
                target_count,
                min_threshold.min_counts,
                basket_counts,
                self._max_length,
            )
            itemsets = (
                self._mine_with_first_ties(threshold, k)
                if self._options.kind == "all"
                else self.mine_at_threshold(threshold)
            )
            has_too_few = np.diff(itemsets.compute_group_offsets(len(basket_counts))) < k
            can_lower = (threshold.min_counts > min_threshold.min_counts) | (
                threshold.max_tie_lengths < min_threshold.max_tie_lengths
            )
            if not (has_too_few & can_lower & (not self._is_search_exact)).any():
                return select_top_k(itemsets, k, len(basket_counts))
            target_count *= 4

    def _mine_with_first_ties(self, threshold: TopKThreshold, k: int) -> ItemsetArray:
        """Return the itemsets at `threshold`, keeping only the first `k` of a large tie."""
        options, database = self._options, self.database
        group_limit = 8 * k + 1000 + _MAX_BUILT_TIES // max(len(threshold.min_counts), 1)
        search_result = self._run_search(threshold, group_limit)
        has_large_tie = search_result.itemset_counts > group_limit
        if not has_large_tie.any():
            return self._build_itemsets(search_result)
        shorter_itemsets = self.mine_at_threshold(
            threshold._replace(max_tie_lengths=threshold.max_tie_lengths - has_large_tie)
        )

        min_counts = np.where(has_large_tie, threshold.min_counts, database.basket_counts + 1)
        query = self._build_query(TopKThreshold(min_counts, threshold.max_tie_lengths), _NO_LIMIT)
        query.groups["max_tie_length"] = max_length = len(database.vocabulary) + 1
        limits = query.limits._replace(
            kind=search_state.MAXIMAL,
            algorithm=search_state.AUTO,
            max_length=max_length,
            min_all_confidence=0.0,
            min_cross_support=0.0,
        )
        # The count of a tie is known, so `min_all_confidence` is a limit on each item.
        ratios = min_counts[database.group_ids] / np.maximum(database.supports, 1)
        is_frequent = query.is_frequent & (ratios >= (options.min_all_confidence or 0))
        maximal_itemsets = self._source.search_itemsets(
            query._replace(limits=limits, is_frequent=is_frequent)
        ).build_itemsets(0)
        min_cross_support = float(options.min_cross_support or 0)
        ties = select_first_ties(
            self._source,
            maximal_itemsets,
            threshold,
            self._constraints.is_required,
            k,
            min_cross_support,
        )
        return shorter_itemsets.concat_with(ties).drop_duplicates().sort_canonically()

    @property
    def _is_search_exact(self) -> bool:
        """Whether the search result needs no filtering afterwards."""
        return self._options.kind != "generators" and not self._drops_ancestors

    def mine_at_threshold(self, threshold: TopKThreshold) -> ItemsetArray:
        return self._build_itemsets(self._run_search(threshold, _NO_LIMIT))

    def _build_itemsets(self, search_result: ItemsetSearchResult) -> ItemsetArray:
        item_byte_count = get_bytes_per_item(self.database.vocabulary.dtype)
        itemsets = search_result.build_itemsets(
            item_byte_count + (0 if self._is_search_exact else _FILTER_BYTES_PER_ITEM)
        )
        if self._options.kind == "generators":
            itemsets = self._filter_generators(itemsets)
        if self._drops_ancestors:
            itemsets = taxonomy.remove_ancestors(itemsets, self._ancestors)
        if not self._is_search_exact:
            itemsets = itemsets.take_rows(np.flatnonzero(self._build_limits_mask(itemsets)))
        # With lookahead, the visit order of maximal itemsets depends on the algorithm.
        return itemsets.sort_canonically() if self._options.kind == "maximal" else itemsets

    def _run_search(self, threshold: TopKThreshold, group_limit: int) -> ItemsetSearchResult:
        query = self._build_query(threshold, group_limit)
        if self._options.algorithm == "apriori":
            return AprioriSearch(
                self._source, FilteredTransactions.from_source(self._source, query), query
            ).search_itemsets()
        return self._source.search_itemsets(query)

    def _build_query(self, threshold: TopKThreshold, group_limit: int) -> ItemsetQuery:
        options, database = self._options, self.database
        is_maximal = options.kind == "maximal"  # defined by the user's threshold, not top-k's
        min_counts = self._min_counts if is_maximal else threshold.min_counts
        is_frequent = database.supports >= min_counts[database.group_ids]
        if options.kind == "generators":  # an item in every basket has the empty set's count
            is_frequent &= database.supports < database.basket_counts[database.group_ids]
        limits = self._build_limits(group_limit)
        groups = np.empty(len(threshold.min_counts), search_state.GROUP)
        groups["min_count"], groups["cutoff"] = min_counts, threshold.min_counts
        keeps_all_ties = is_maximal or self._drops_ancestors
        groups["max_tie_length"] = (
            limits.max_length if keeps_all_ties else threshold.max_tie_lengths
        )
        is_unmergeable = taxonomy.build_unmergeable_mask(self._ancestors)
        return ItemsetQuery(
            is_frequent,
            self._constraints,
            limits,
            groups,
            self._ancestors,
            is_unmergeable,
            self._build_limit_error,
        )

    def _build_limits(self, group_limit: int) -> search_state.ItemsetLimits:
        options, required_count = self._options, self._constraints.required_count
        # A generator is checked against its subsets, so those one item shorter are needed too.
        min_length = options.min_len - (options.kind == "generators")
        total_limit = get_result_limit(options.max_results)
        # In these cases the search returns more candidates than the result will have.
        if options.top_k is not None or not self._is_search_exact:
            total_limit = max(4 * total_limit, 100_000) + 100 * len(self.database.basket_counts)
        is_deferred = self._drops_ancestors  # `max_len` applies after ancestors are removed
        return search_state.ItemsetLimits(
            kind=_KIND_CODES[options.kind],
            algorithm=_ALGORITHM_CODES.get(options.algorithm, search_state.AUTO),
            min_length=int(max(min_length, required_count, 1)),
            max_length=len(self.database.vocabulary) + 1 if is_deferred else int(self._max_length),
            max_reduced_length=int(self._max_length) if is_deferred else _NO_LIMIT,
            min_all_confidence=float(options.min_all_confidence or 0),
            min_cross_support=float(options.min_cross_support or 0),
            required_count=required_count,
            group_limit=int(group_limit),
            total_limit=total_limit if group_limit == _NO_LIMIT else _NO_LIMIT,
        )

    def _filter_generators(self, itemsets: ItemsetArray) -> ItemsetArray:
        """Keep the itemsets whose count is below that of every subset with one item fewer."""
        parents, lengths = np.empty(len(itemsets.codes), np.int64), itemsets.lengths
        subset = np.empty(lengths.max(initial=0), np.uint32)
        run_on_threads(
            find_parents, itemsets.build_hash_table()[0], parents, subset, cost=10 * len(parents)
        )
        # A missing subset was pruned as a non-generator, and so is every superset of it.
        parent_counts = np.where(parents >= 0, itemsets.counts[parents], 0)
        itemset_indices = np.repeat(np.arange(len(itemsets)), lengths)
        # The search skipped the subsets that lack a required item, so count those separately.
        for code in np.flatnonzero(self._constraints.is_required):
            is_item = itemsets.codes == code
            subsets = replace(
                itemsets, offsets=compute_offsets(lengths - 1), codes=itemsets.codes[~is_item]
            )
            parent_counts[is_item] = self._source.count_supports(subsets)
        is_tied = (parent_counts <= itemsets.counts[itemset_indices]) & (
            lengths[itemset_indices] > 1
        )
        return itemsets.take_rows(
            np.flatnonzero(np.bincount(itemset_indices[is_tied], minlength=len(itemsets)) == 0)
        )

    def _build_limits_mask(self, itemsets: ItemsetArray) -> BoolArray:
        options, database, lengths = self._options, self.database, itemsets.lengths
        keep_mask = (lengths >= options.min_len) & (lengths <= self._max_length)
        if self._drops_ancestors and len(itemsets):
            required_counts = np.diff(
                compute_offsets(self._constraints.is_required[itemsets.codes])[itemsets.offsets]
            )
            supports = database.get_item_supports(itemsets)
            min_supports, max_supports = (
                ufunc.reduceat(supports, itemsets.offsets[:-1])
                for ufunc in (np.minimum, np.maximum)
            )
            keep_mask &= required_counts == self._constraints.required_count
            keep_mask &= itemsets.counts / max_supports >= (options.min_all_confidence or 0)
            keep_mask &= min_supports / max_supports >= (options.min_cross_support or 0)
        return keep_mask
