"""The indexes of `recommend`: a trie of rule antecedents, and the items that fill short lists."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_mine.core.arrays import (
    argsort_stable,
    build_list_series,
    compute_offsets,
    gather_list_series,
)
from polars_mine.core.groups import Groups, compute_group_ids, compute_ranks_within_groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import map_tasks
from polars_mine.kernels.itemsets.transactions import TransactionArray
from polars_mine.kernels.itemsets.trie import TrieWorkspace
from polars_mine.kernels.rules.recommendation import (
    NO_RANK,
    QueryBaskets,
    RecommendationIndex,
    TopRecommendations,
    select_recommendations,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.patterns.rules.rule_set import RuleSet, parse_itemsets
from polars_mine.patterns.support_counting import (
    Frame,
    ItemsetIndex,
    encode_with_vocabulary,
)
from polars_mine.patterns.taxonomy import build_category_mask

OUTPUT_MEASURES = ("confidence", "lift")
_RECOMMENDATIONS_PER_TASK = 2**15
_BYTES_PER_RECOMMENDATION = 200


class Recommendations(NamedTuple):
    """The list of basket `i` is `entries[indices[offsets[i]:offsets[i + 1]]]`."""

    offsets: Int64Array
    indices: UInt32Array
    entries: pl.Series  # Structs with the field "item"

    @classmethod
    def create_empty(cls, basket_count: int, entries: pl.Series) -> Recommendations:
        return cls(np.zeros(basket_count + 1, np.int64), np.empty(0, np.uint32), entries.clear())

    def to_item_lists(self) -> pl.Series:
        return gather_list_series(self.offsets, self.entries.struct["item"], self.indices)

    def to_series(self, queries: pl.Series) -> pl.Series:
        """Return the lists of entries, with null where `queries` is null."""
        lists = gather_list_series(self.offsets, self.entries, self.indices)
        if queries.has_nulls():
            return pl.select(pl.when(queries.alias("").is_not_null()).then(lists)).to_series()
        return lists


def _get_group_ids(rows: pl.DataFrame, keys: pl.DataFrame) -> Int64Array:
    """Return the index in `keys` of each row's group, or -1."""
    groups, group_ids = Groups.from_known_keys(rows, keys), np.full(rows.height, -1)
    group_ids[groups.row_indices] = groups.ids
    return group_ids


@dataclass(frozen=True)
class RuleIndex:
    """An index of all entries, where an entry is one consequent item of one rule."""

    index: RecommendationIndex
    ranked_entries: pl.Series  # the output struct of each entry, best first
    vocabulary: pl.Series
    keys: pl.DataFrame

    @classmethod
    def from_rules(
        cls,
        frame: pl.DataFrame,
        by: tuple[str, ...],
        ranking_columns: tuple[str, ...],
        taxonomy: Frame | None,
        dtype: pl.Struct,
    ) -> Self:
        rules = RuleSet.from_frame(frame, by)
        antecedents, consequents = rules.antecedents, rules.consequents
        index = ItemsetIndex.from_itemsets(
            antecedents, len(rules.groups), len(rules.vocabulary) + 1
        )
        byte_count = int(
            (consequents.lengths * (_BYTES_PER_RECOMMENDATION + 24 * antecedents.lengths)).sum()
        )
        check_memory(
            byte_count, f"The index of {frame.height:,} rules", "Filter or prune the rules."
        )
        rule_rows = np.repeat(np.arange(frame.height), consequents.lengths)
        sort_keys = frame.select(ranking_columns)[rule_rows].with_columns(
            item=consequents.codes,
            length=antecedents.lengths[rule_rows],
            codes=build_list_series(antecedents.offsets, antecedents.codes)[rule_rows],
        )
        descending = [name in ranking_columns for name in sort_keys.columns]
        ranking = pl.arg_sort_by(sort_keys.columns, descending=descending, nulls_last=True)
        order = sort_keys.select(ranking).to_series().to_numpy()
        order = order[~build_category_mask(rules.vocabulary, taxonomy)[consequents.codes[order]]]
        rule_rows, items = rule_rows[order], consequents.codes[order]
        ranked_entries = frame[rule_rows].select(
            rules.vocabulary.gather(items).alias("item"),
            pl.col(OUTPUT_MEASURES).cast(pl.Float64),
            because="antecedent",
        )
        nodes = index.node_ids[rule_rows]
        ranks = pl.Series(nodes).arg_sort().cast(pl.UInt32).to_numpy()
        node_offsets = compute_offsets(np.bincount(nodes, minlength=len(index.trie.nodes)))
        recommendation_index = RecommendationIndex(index.trie, node_offsets, ranks, items[ranks])
        return cls(
            recommendation_index,
            ranked_entries.to_struct().cast(dtype),
            rules.vocabulary,
            rules.groups.keys,
        )

    def recommend_items(
        self, rows: pl.DataFrame, items: str, taxonomy: Frame | None, top: int | None
    ) -> Recommendations:
        baskets, root_nodes = rows[items].alias("items"), _get_group_ids(rows, self.keys)
        offsets, codes = encode_with_vocabulary(self.vocabulary, baskets, taxonomy)
        code_count, sizes = len(self.vocabulary) + 1, np.zeros(len(baskets), np.int64)
        top = min(top or code_count, code_count)
        baskets_per_task = max(_RECOMMENDATIONS_PER_TASK // top, 256)

        def recommend_range(first_row: int, task_queue: TaskQueue) -> UInt32Array:
            rows = slice(first_row, first_row + baskets_per_task)
            queries = QueryBaskets(
                offsets[first_row : first_row + baskets_per_task + 1], codes, root_nodes[rows]
            )
            workspace = TrieWorkspace.from_trie(
                self.index.trie, TransactionArray(*queries), code_count
            )
            best_ranks, candidates = np.full((2, code_count), NO_RANK, np.uint32)
            output = TopRecommendations(
                best_ranks, candidates, sizes[rows], np.empty(baskets_per_task * top, np.uint32)
            )
            count = select_recommendations(self.index, queries, top, workspace, output, task_queue)
            return output.ranks[:count].copy()

        cost = len(baskets) * len(self.ranked_entries)
        rank_chunks = map_tasks(
            recommend_range, range(0, len(baskets), baskets_per_task), cost=cost
        )
        check_memory(
            int(sizes.sum()) * _BYTES_PER_RECOMMENDATION, "These recommendations", "Lower `top`."
        )
        return Recommendations(
            compute_offsets(sizes), np.concatenate(rank_chunks), self.ranked_entries
        )


@dataclass(frozen=True)
class FallbackIndex:
    """The single items of a frame of itemsets, sorted by group and descending count."""

    ranked_entries: pl.Series  # each has the measures of a rule with an empty antecedent
    group_offsets: Int64Array  # into `ranked_entries`
    item_keys: Int64Array  # ascending: group << 32 | item code
    item_ranks: Int64Array  # the rank within its group of each of `item_keys`
    vocabulary: pl.Series
    keys: pl.DataFrame

    @classmethod
    def from_itemsets(
        cls, frame: pl.DataFrame, by: tuple[str, ...], taxonomy: Frame | None, dtype: pl.Struct
    ) -> Self:
        itemsets, vocabulary, groups = parse_itemsets(frame, by)
        codes = itemsets.codes[itemsets.offsets[:-1]]
        is_product = ~build_category_mask(vocabulary, taxonomy)[codes]
        rows = np.flatnonzero((itemsets.lengths == 1) & is_product)
        counts = frame["count"].cast(pl.Int64).fill_null(0).to_numpy()
        rows = rows[argsort_stable(itemsets.group_ids[rows], -counts[rows], codes[rows])]
        group_ids = itemsets.group_ids[rows]
        entries = frame[rows].select(
            item=vocabulary.gather(codes[rows]),
            confidence=pl.col("count").cast(pl.Float64) / pl.col("n_baskets").cast(pl.Float64),
            lift=1.0,
            because=pl.lit([], dtype.to_schema()["because"]),
        )
        item_keys = group_ids.astype(np.int64) << 32 | codes[rows]
        order = np.argsort(item_keys)
        return cls(
            entries.to_struct().cast(dtype),
            compute_offsets(np.bincount(group_ids, minlength=len(groups) + 1)),
            item_keys[order],
            compute_ranks_within_groups(group_ids)[order],
            vocabulary,
            groups.keys,
        )

    def fill_lists(
        self, rows: pl.DataFrame, items: str, lists: Recommendations, top: int | None
    ) -> Recommendations:
        """Extend `lists` to `top` items that are neither listed nor in the baskets `items`."""
        baskets, sizes = rows[items].alias("items"), np.diff(lists.offsets)
        group_ids = _get_group_ids(rows, self.keys)  # -1 selects the empty last group
        top = min(top or 2**32, 2**32)
        is_short = (sizes < top) & baskets.is_not_null().to_numpy()
        exclusions = [
            encode_with_vocabulary(self.vocabulary, item_lists, None)
            for item_lists in (baskets, lists.to_item_lists())
        ]
        # A basket excludes at most its own length from the first candidates of its group.
        group_sizes = np.diff(self.group_offsets)[group_ids]
        candidate_counts = np.minimum(top + np.diff(exclusions[0][0]), group_sizes) * is_short
        candidate_offsets = compute_offsets(candidate_counts)
        byte_count = int(candidate_offsets[-1]) * _BYTES_PER_RECOMMENDATION
        check_memory(byte_count, "These recommendations", "Lower `top`.")
        if not byte_count:
            return lists
        is_available = np.ones(candidate_offsets[-1], np.bool_)
        for offsets, codes in exclusions:
            owners = compute_group_ids(offsets)
            keys = group_ids[owners] << 32 | codes
            positions = np.searchsorted(self.item_keys[:-1], keys)
            ranks = self.item_ranks[positions]
            is_candidate = (self.item_keys[positions] == keys) & (ranks < candidate_counts[owners])
            is_available[(candidate_offsets[owners] + ranks)[is_candidate]] = False

        available_offsets = compute_offsets(is_available)[candidate_offsets]
        added_offsets = compute_offsets(np.minimum(np.diff(available_offsets), top - sizes))
        owners, steps = compute_group_ids(added_offsets), np.arange(added_offsets[-1])
        candidates = np.flatnonzero(is_available)[
            (available_offsets - added_offsets)[owners] + steps
        ]
        added_indices = (self.group_offsets[group_ids] - candidate_offsets[:-1])[
            owners
        ] + candidates
        indices = np.insert(
            lists.indices, lists.offsets[1:][owners], len(lists.entries) + added_indices
        )
        entries = pl.concat([lists.entries, self.ranked_entries])
        return Recommendations(lists.offsets + added_offsets, indices, entries)
