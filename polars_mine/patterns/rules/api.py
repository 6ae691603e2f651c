"""The verb `rules`, which generates association rules from itemsets or from baskets."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Self, cast, get_args

import numpy as np
import polars as pl

from polars_mine.core.arrays import argsort_stable
from polars_mine.core.columns import ColumnNames, resolve_keys
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.validation import check_choice, check_integer
from polars_mine.kernels.rules.generation import RuleConstraints
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, UInt32Array
from polars_mine.patterns.items import ItemsLike, build_item_mask, parse_item_argument
from polars_mine.patterns.itemsets.diagnostics import warn_unknown_items
from polars_mine.patterns.itemsets.itemset_array import (
    ITEMSET_COLUMNS,
    ItemsetArray,
    ItemsetTable,
    check_itemset_schema,
    has_itemset_columns,
)
from polars_mine.patterns.itemsets.miner import ItemsetMiner
from polars_mine.patterns.itemsets.options import MINING_PARAMETER_DOCS, MiningOptions
from polars_mine.patterns.itemsets.source import TransactionSource
from polars_mine.patterns.rules.generation import (
    build_rule_frame,
    build_rule_schema,
    check_rule_count,
    check_rule_options,
)
from polars_mine.patterns.rules.measures import add_rule_measures, build_rule_measures
from polars_mine.patterns.rules.splitting import ItemsetSplitter
from polars_mine.patterns.rules.top_k import (
    RATIO_RANKINGS,
    RuleRanking,
    TopRuleSelector,
    search_top_rules,
)
from polars_mine.patterns.thresholds import MAX_RESULTS, get_result_limit


@include_parameter_docs(MINING_PARAMETER_DOCS)
@dataclass(frozen=True)
class Rules(MiningOptions):
    """Find association rules: baskets with the antecedent tend to contain the consequent.

    The frame holds either baskets or the result of `itemsets`. For baskets, the options from
    `min_support` to `algorithm` select the itemsets to split into rules, and nulls are treated as
    in `itemsets`. For itemsets, those options, except `top_k`, and `backend` must keep their
    defaults.

    Parameters
    ----------
    items
    min_support
    min_count
    top_k
        Keep the k best rules of each group by `rank_by`, among those that meet the other options.
        Ties are broken by higher count, fewer items, higher confidence, and then lower items.
    kind
    min_len
    max_len
    containing
    exclude
    min_all_confidence
    min_cross_support
    taxonomy
    weight
    algorithm
    by
    backend
    max_results
    min_confidence
        The minimum of `count / antecedent_count`.
    min_lift
        The minimum ratio of the confidence to the consequent's support.
    max_consequent_len
        The maximum number of items in a consequent. By default there is no limit.
    antecedent, consequent
        The only items allowed on that side. An item that occurs in no basket gives a warning.
    measures
        The names of additional measures to add, as the verb `measures` does.
    rank_by
        The measure for `top_k`: "count" or "leverage", which need no support threshold, or
        "confidence" or "lift", which need `min_count` or `min_support`.

    Returns
    -------
    The `by` columns, `antecedent`, `consequent`, `count`, `antecedent_count`, `consequent_count`,
    `n_baskets`, `support`, `confidence`, `lift` and any `measures`, by descending `count`, or
    with `top_k`, the best rule first.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": [["tea", "milk"], ["tea"], ["milk", "tea", "jam"], []]})
    >>> rules = carts.mine.rules(min_support=0.5, min_confidence=0.6)
    >>> rules.select("antecedent", "consequent", "count", "confidence", "lift")
    shape: (2, 5)
    ┌────────────┬────────────┬───────┬────────────┬──────────┐
    │ antecedent ┆ consequent ┆ count ┆ confidence ┆ lift     │
    │ ---        ┆ ---        ┆ ---   ┆ ---        ┆ ---      │
    │ list[str]  ┆ list[str]  ┆ i64   ┆ f64        ┆ f64      │
    ╞════════════╪════════════╪═══════╪════════════╪══════════╡
    │ ["tea"]    ┆ ["milk"]   ┆ 2     ┆ 0.666667   ┆ 1.333333 │
    │ ["milk"]   ┆ ["tea"]    ┆ 2     ┆ 1.0        ┆ 1.333333 │
    └────────────┴────────────┴───────┴────────────┴──────────┘
    """

    _: KW_ONLY
    min_confidence: float = 0.5
    min_lift: float | None = None
    max_consequent_len: int | None = None
    antecedent: ItemsLike | None = None
    consequent: ItemsLike | None = None
    measures: ColumnNames = ()
    rank_by: RuleRanking = "count"

    verb = "rules"

    def bind_schema(self, schema: pl.Schema) -> Self:
        check_rule_options(self.min_confidence, self.min_lift, self.max_consequent_len)
        check_choice("rank_by", self.rank_by, get_args(RuleRanking))
        self.check_option_applies("rank_by", applies=self.top_k is not None, requires="`top_k`")
        has_support_threshold = self.min_support is not None or self.min_count is not None
        has_threshold = has_support_threshold or self.top_k is not None
        if self.items in (None, "itemset") and (
            has_itemset_columns(schema) or ("itemset" in schema and not has_threshold)
        ):
            bound = self._bind_to_itemsets(schema)
        elif self.rank_by in RATIO_RANKINGS and not has_support_threshold:
            raise ValueError(
                f'rank_by="{self.rank_by}" needs `min_count` or `min_support`, since rules that '
                'occur in a single basket would rank first. Pass one, or use rank_by="leverage".'
            )
        else:
            bound = super().bind_schema(schema)
        parse_item_argument("antecedent", self.antecedent, bound.resolve_item_dtype(schema))
        parse_item_argument("consequent", self.consequent, bound.resolve_item_dtype(schema))
        return bound

    def _bind_to_itemsets(self, schema: pl.Schema) -> Self:
        check_itemset_schema(schema, "rules")
        requires = "a frame of baskets, not of itemsets"
        for field in fields(MiningOptions):
            applies = field.name in ("items", "top_k", "by", "max_results")
            self.check_option_applies(field.name, applies=applies, requires=requires)
        resolve_keys(schema, self.by)
        check_integer("top_k", self.top_k, optional=True)
        check_integer("max_results", self.max_results)
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        options["items"] = "itemset"
        return cast(Self, _RulesFromItemsets(**options))

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        columns = build_rule_schema(self.resolve_item_dtype(schema))
        return {**columns, **dict.fromkeys(self._build_measures(columns), pl.Float64)}

    def _build_measures(self, columns: Collection[str]) -> dict[str, pl.Expr]:
        return build_rule_measures(self.measures or (), columns, "measures")

    def mine_patterns(self, transactions: TransactionSource) -> tuple[pl.DataFrame, UInt32Array]:
        database = transactions.database
        constraints = self._build_constraints(database.basket_counts, database.vocabulary)
        miner = self._create_miner(transactions, constraints)

        def create_splitter(itemsets: ItemsetArray) -> ItemsetSplitter:
            return ItemsetSplitter(
                itemsets,
                itemsets.build_hash_table()[0],
                database.vocabulary,
                database.groups,
                transactions,
                self._max_candidates,
            )

        if self.top_k is None:
            splitter = create_splitter(miner.mine_itemsets())
            rows = np.flatnonzero(splitter.itemsets.lengths >= max(self.min_len, 2))
            rules, itemsets = splitter.split_itemsets(rows, constraints), splitter.itemsets
        else:
            selector = self._create_selector(self.top_k, constraints)
            rules, itemsets = search_top_rules(miner, selector, create_splitter)
        return self._build_result(
            rules, itemsets, database.vocabulary, database.groups, constraints
        )

    @property
    def _max_candidates(self) -> int:
        """The limit on the itemsets and rules of the search, of which `top_k` returns a few."""
        return self.max_results if self.top_k is None else max(self.max_results, MAX_RESULTS)

    def _create_miner(
        self, transactions: TransactionSource, constraints: RuleConstraints
    ) -> ItemsetMiner:
        antecedent_mask, consequent_mask = constraints.antecedent_mask, constraints.consequent_mask
        # Itemsets below `min_len` are the sides of the rules, and mining them is cheaper than
        # counting them afterward. Under `top_k`, they could outnumber the candidates by far.
        mines_subsets = self.kind == "all" and (self.top_k is None or self.min_len <= 3)
        min_length = 1 if mines_subsets else self.min_len
        # An itemset longer than both sides together has no rule.
        consequent_length = min(
            int(consequent_mask.sum()), self.max_consequent_len or len(consequent_mask)
        )
        rule_length = max(int(antecedent_mask.sum()) + consequent_length, min_length)
        options = replace(
            self,
            top_k=None,
            min_len=min_length,
            max_len=min(self.max_len or rule_length, rule_length),
            max_results=self._max_candidates,
        )
        miner = ItemsetMiner(options, transactions)
        miner.restrict_items(is_allowed=antecedent_mask | consequent_mask, is_root=consequent_mask)
        return miner

    def _create_selector(self, top_k: int, constraints: RuleConstraints) -> TopRuleSelector:
        # One rule more than `max_results` is enough to raise the error.
        top_k = min(int(top_k), get_result_limit(self.max_results) + 1)
        return TopRuleSelector(top_k, self.rank_by, max(self.min_len, 2), constraints)

    def _build_result(
        self,
        rules: UInt32Array,
        itemsets: ItemsetArray,
        vocabulary: pl.Series,
        groups: Groups,
        constraints: RuleConstraints,
    ) -> tuple[pl.DataFrame, UInt32Array]:
        if self.top_k is not None:
            rule_counts = np.bincount(itemsets.group_ids[rules[0]]).astype(float)
            check_rule_count(rule_counts, groups, self.max_results)
        frame, group_ids = build_rule_frame(rules, itemsets, vocabulary, constraints.totals)
        if measures := self._build_measures(frame.columns):
            frame = add_rule_measures(frame.lazy(), measures).collect()
        return frame, group_ids

    def _build_side_masks(self, vocabulary: pl.Series) -> list[BoolArray]:
        """Return masks of the item codes allowed in an antecedent and in a consequent."""
        return [
            build_item_mask(vocabulary, parse_item_argument("side", items, vocabulary.dtype))
            | (items is None)
            for items in (self.antecedent, self.consequent)
        ]

    def _build_constraints(self, totals: Int64Array, vocabulary: pl.Series) -> RuleConstraints:
        """Return the constraints without `counts`, which `ItemsetSplitter` supplies."""
        thresholds = float(self.min_confidence), float(self.min_lift or 0)
        max_consequent_length = int(self.max_consequent_len or len(vocabulary))
        return RuleConstraints(
            totals[:0],
            totals,
            *thresholds,
            max_consequent_length,
            *self._build_side_masks(vocabulary),
        )


class _RulesFromItemsets(Rules):
    """The options of `rules`, bound to a result of `itemsets`."""

    @property
    def input_columns(self) -> list[str]:
        return list(ITEMSET_COLUMNS)

    def mine_rows(self, rows: pl.DataFrame, groups: Groups) -> tuple[pl.DataFrame, UInt32Array]:
        table = ItemsetTable.from_frame(groups.sort_by_group(rows), groups)
        itemsets, vocabulary = table.itemsets, table.vocabulary
        if arguments := self._get_item_arguments():
            present_items = vocabulary.gather(np.flatnonzero(np.bincount(itemsets.codes)))
            warn_unknown_items(arguments, present_items, "itemset")
        constraints = self._build_constraints(table.basket_counts, vocabulary)
        splitter = ItemsetSplitter(
            itemsets, table.hash_table, vocabulary, groups, None, self._max_candidates
        )
        if self.top_k is None:
            order = argsort_stable(itemsets.group_ids, -itemsets.counts)
            rules = splitter.split_itemsets(order, constraints)
        else:
            rules = self._create_selector(self.top_k, constraints).select_rules(splitter).rules
        return self._build_result(rules, itemsets, vocabulary, groups, constraints)
