"""The verb `summarize_rules`, which keeps the best rule of each family of overlapping rules."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import (
    ColumnNames,
    check_name_conflicts,
    make_unique_name,
    resolve_keys,
    select_column,
)
from polars_mine.core.groups import compute_ranks_within_groups
from polars_mine.core.interop import FrameLike
from polars_mine.core.lazy import add_columns
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.validation import check_integer
from polars_mine.kernels.rules.families import FamilyWorkspace, RankedItemsets, assign_families
from polars_mine.kernels.runtime.types import BoolArray, Int64Array
from polars_mine.patterns.items import decode_items
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray, union_itemsets
from polars_mine.patterns.rules.contingency import (
    COUNT_COLUMNS,
    ContingencyTable,
    check_count_dtypes,
)
from polars_mine.patterns.rules.formulas import RULE_MEASURES
from polars_mine.patterns.rules.ranking import Ranking, build_ranking_columns
from polars_mine.patterns.rules.rule_set import SIDES, RuleSet, check_rules
from polars_mine.patterns.support_counting import BasketSource, check_baskets_given

# A lower correlation between the sides would let one best seller chain unrelated families.
_MIN_COHESIVE_PHI = 0.4
_MIN_BASKET_JACCARD = 0.5
_BYTES_PER_PAIR_ITEM = 120  # in the union of two leaders and in its trie


def summarize_rules(
    frame: pl.LazyFrame,
    *,
    baskets: FrameLike | None = None,
    top_k: int | None = 20,
    rank_by: Ranking = "leverage",
    items: str | None = None,
    weight: str | None = None,
    taxonomy: FrameLike | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Reduce rules to a short list, with one row for each family of overlapping rules.

    Rules are taken best first. Each joins a family that has half of its items, or starts a new one.

    Parameters
    ----------
    baskets
        The baskets that were mined. With them, families whose best rules occur in mostly the same
        baskets are merged too, even if they share no item.
    top_k
        The maximum number of families in each group, or None for all.
    rank_by
        Numeric columns, names of measures, or expressions. The highest value ranks first and a
        missing value last. Ties are broken by higher confidence, and then by row order.
    items, weight, taxonomy
        How to read `baskets`, as for `itemsets`.
    by
        The columns that the rules were grouped by. Each group is summarized independently.

    Returns
    -------
    The best rule of each family with all its columns, best first, and `family_items` (the items of
    all the family's rules) and `rule_count`. No rule has most of its items in another's.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": 3 * [["gin", "lime", "tonic"]] + 2 * [["milk", "tea"]]})
    >>> summary = carts.mine.rules(min_count=2).mine.summarize_rules(rank_by="count")
    >>> summary.select("count", "family_items", "rule_count")
    shape: (2, 3)
    ┌───────┬──────────────────────────┬────────────┐
    │ count ┆ family_items             ┆ rule_count │
    │ ---   ┆ ---                      ┆ ---        │
    │ i64   ┆ list[str]                ┆ i64        │
    ╞═══════╪══════════════════════════╪════════════╡
    │ 3     ┆ ["gin", "lime", "tonic"] ┆ 12         │
    │ 2     ┆ ["milk", "tea"]          ┆ 2          │
    └───────┴──────────────────────────┴────────────┘
    """
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    item_dtype = check_rules(schema, "summarize_rules", COUNT_COLUMNS)
    check_count_dtypes(schema, COUNT_COLUMNS, "summarize_rules")
    check_integer("top_k", top_k, optional=True)
    check_baskets_given(baskets, items, weight, taxonomy)
    source = None
    if baskets is not None:
        source = BasketSource.from_frame(
            baskets, items, weight, taxonomy, keys, schema, item_dtype, "summarize_rules"
        )
    ranking = build_ranking_columns(schema, rank_by, ["confidence"], "summarize_rules")
    rank_name = make_unique_name(schema, "family_rank")
    outputs = {rank_name: pl.Int64(), "family_items": pl.List(item_dtype), "rule_count": pl.Int64()}
    check_name_conflicts(schema, outputs, "Use .rename()")
    summarizer = _RuleSummarizer(source, top_k, tuple(ranking), keys, tuple(outputs))
    input_columns = (*keys, *SIDES, *COUNT_COLUMNS, *ranking)
    labeled_rules = add_columns(
        frame.with_columns(**ranking),
        "summarize_rules",
        input_columns,
        summarizer,
        outputs,
        by=keys,
    )
    return (
        labeled_rules.filter(pl.col(rank_name).is_not_null())
        .sort(*map(select_column, keys), rank_name, nulls_last=True)
        .drop(rank_name, *ranking)
    )


@dataclass(frozen=True)
class _RuleSummarizer:
    """Calling it returns `output_names`, which are null except for the rules to keep."""

    source: BasketSource | None
    top_k: int | None
    ranking_columns: tuple[str, ...]
    by: tuple[str, ...]
    output_names: tuple[str, ...]

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        rules = RuleSet.from_frame(frame, self.by)
        sort_keys = frame.select(*self.ranking_columns, group=rules.group_ids)
        ranking = pl.arg_sort_by(
            -pl.col("group").cast(pl.Int64),
            *self.ranking_columns,
            descending=True,
            nulls_last=True,
            maintain_order=True,
        )
        rows = sort_keys.select(ranking).to_series().to_numpy()
        itemsets = union_itemsets(rules.antecedents, rules.consequents).take_rows(rows)
        phi = RULE_MEASURES["phi"](ContingencyTable.from_count_columns()).fill_nan(None)
        is_cohesive = frame.select((phi >= _MIN_COHESIVE_PHI).fill_null(False)).to_series()
        leaders = _assign_leaders(itemsets, is_cohesive.to_numpy()[rows], len(rules.vocabulary))
        top_k = self.top_k or frame.height
        if self.source is not None and frame.height:
            first_leaders, family_ids = np.unique(leaders, return_inverse=True)
            merger = _FamilyMerger(
                self.source,
                rules,
                rules.get_group_values(frame["n_baskets"].cast(pl.Float64).to_numpy()),
            )
            leaders = first_leaders[merger.merge_families(itemsets.take_rows(first_leaders), top_k)]
            leaders = leaders[family_ids]

        leader_indices, family_ids = np.unique(leaders, return_inverse=True)
        memberships = pl.Series(np.repeat(family_ids << 32, itemsets.lengths) | itemsets.codes)
        item_families, codes = np.divmod(memberships.unique().sort().to_numpy(), 2**32)
        family_items = decode_items(
            compute_offsets(np.bincount(item_families)), codes.astype(np.uint32), rules.vocabulary
        )
        ranks = compute_ranks_within_groups(itemsets.group_ids[leader_indices])
        columns = (ranks, family_items, np.bincount(family_ids))
        families = pl.DataFrame(dict(zip(self.output_names, columns)))
        row_families = pl.Series(dtype=pl.UInt32).extend_constant(None, frame.height)
        top_families = np.flatnonzero(ranks < top_k)
        return families[row_families.scatter(rows[leader_indices[top_families]], top_families)]


def _assign_leaders(itemsets: ItemsetArray, is_cohesive: BoolArray, code_count: int) -> Int64Array:
    """Return, for each of the ranked `itemsets`, the index of the first one of its family."""
    group_starts = np.arange(len(itemsets)) - compute_ranks_within_groups(itemsets.group_ids)
    workspace = FamilyWorkspace(
        np.full(code_count, -1, np.int64),
        *np.empty((2, len(itemsets.codes)), np.int64),
        *np.zeros((3, len(itemsets)), np.int64),
    )
    ranked_itemsets = RankedItemsets(itemsets.offsets, itemsets.codes, group_starts, is_cohesive)
    leaders = np.empty(len(itemsets), np.int64)
    run_on_threads(assign_families, ranked_itemsets, workspace, leaders, cost=20 * len(itemsets))
    return leaders


@dataclass(frozen=True)
class _FamilyMerger:
    """Merges each family into the first remaining one whose leader has mostly the same baskets."""

    source: BasketSource
    rules: RuleSet
    basket_counts: Int64Array

    def merge_families(self, leaders: ItemsetArray, top_k: int) -> Int64Array:
        """Return the target of each family. It is exact for the first `top_k` targets per group."""
        indices, ranks = np.arange(len(leaders)), compute_ranks_within_groups(leaders.group_ids)
        candidate_count = min(2 * top_k, len(leaders))
        while True:
            earlier, later = self._find_similar_pairs(leaders, ranks, candidate_count)
            # Each iteration fixes the targets of at least one more family, in rank order.
            targets, previous_targets = indices, None
            while previous_targets is None or (targets != previous_targets).any():
                previous_targets, targets = targets, indices.copy()
                is_remaining = previous_targets[earlier] == earlier
                np.minimum.at(targets, later[is_remaining], earlier[is_remaining])
            is_candidate = ranks < candidate_count
            target_counts = np.bincount(leaders.group_ids, is_candidate & (targets == indices))
            if (target_counts[leaders.group_ids[~is_candidate]] >= top_k).all():
                return targets
            candidate_count *= 4

    def _find_similar_pairs(
        self, leaders: ItemsetArray, ranks: Int64Array, candidate_count: int
    ) -> tuple[Int64Array, Int64Array]:
        """Compare each leader with the earlier ones among its group's first `candidate_count`."""
        pair_counts = np.minimum(ranks, candidate_count)
        check_memory(
            2 * _BYTES_PER_PAIR_ITEM * int(pair_counts @ leaders.lengths),
            f"Comparing the baskets of {len(leaders):,} families",
            "Lower `top_k`, or omit `baskets`.",
        )
        later = np.repeat(np.arange(len(leaders)), pair_counts)
        earlier = later - ranks[later] + compute_ranks_within_groups(later)
        unions = union_itemsets(leaders.take_rows(earlier), leaders.take_rows(later))
        counts = self.source.count_in_mined_baskets(
            leaders.concat_with(unions),
            self.rules.vocabulary,
            self.rules.groups,
            self.basket_counts,
        )
        shared_counts = counts[len(leaders) :]
        union_counts = counts[earlier] + counts[later] - shared_counts
        is_similar = shared_counts > _MIN_BASKET_JACCARD * union_counts
        return earlier[is_similar], later[is_similar]
