"""The verb `recommend`, which suggests items for baskets from association rules."""

from functools import partial
from typing import Any

import polars as pl

from polars_mine.core.columns import ColumnNames, check_name_conflicts, resolve_keys, select_column
from polars_mine.core.interop import FrameLike, convert_frame
from polars_mine.core.validation import check_integer, check_string
from polars_mine.patterns.indexed_plan import IndexedVerb, IndexSource
from polars_mine.patterns.itemsets.itemset_array import ITEMSET_COLUMNS, check_itemset_schema
from polars_mine.patterns.rules.ranking import Ranking, build_ranking_columns
from polars_mine.patterns.rules.recommendation_index import (
    OUTPUT_MEASURES,
    FallbackIndex,
    RuleIndex,
)
from polars_mine.patterns.rules.rule_set import SIDES, check_rules
from polars_mine.patterns.support_counting import (
    BasketSource,
    Frame,
    check_keys_match,
    resolve_common_item_dtype,
)


def recommend(
    frame: pl.LazyFrame,
    rules: FrameLike,
    items: str | None = None,
    *,
    top: int | None = 5,
    rank_by: Ranking = "confidence",
    fallback: FrameLike | None = None,
    taxonomy: FrameLike | None = None,
    by: ColumnNames | None = None,
    name: str = "recommendations",
) -> pl.LazyFrame:
    """Recommend items for each basket from association rules.

    Parameters
    ----------
    rules
        The result of `rules`, optionally filtered or pruned. A rule matches a basket that contains
        its whole antecedent, and recommends the consequent items that the basket lacks.
    items
        The List column of baskets. It may be omitted if the frame has only one. The baskets are
        read in batches, so they need not fit in memory.
    top
        The maximum number of items per basket, or None for all.
    rank_by
        Numeric columns of the rules, names of measures, or expressions. The highest value ranks
        first and a missing value last. Ties are broken by higher confidence, higher lift, lower
        item, and then shorter and lower antecedent.
    fallback
        A result of `itemsets`. Its single items, the most frequent first, fill each list that is
        shorter than `top`. If it lacks the `by` columns, it serves every group.
    taxonomy
        The taxonomy that the rules were mined with. Baskets are expanded with their items'
        ancestors, so a category can be a reason, but only products are recommended.
    by
        Key columns of both frames. A basket is matched against the rules of its group.
    name
        The name of the output column.

    Returns
    -------
    The frame with the column `name`: a List of structs of `item`, `confidence`, `lift` and
    `because`. Each item appears once, with the measures of its best rule, whose antecedent is
    `because`. An item from `fallback` has its support as `confidence`, a `lift` of 1 and an empty
    `because`. A null basket gives null, and a basket with no recommendation gives [].

    Examples
    --------
    >>> past = pl.DataFrame({"items": [["tea", "milk"], ["tea"], ["milk", "tea", "jam"], []]})
    >>> rules = past.mine.rules(min_support=0.5)
    >>> carts = pl.DataFrame({"items": [["milk", "jam"], ["jam"]]})
    >>> carts.mine.recommend(rules).explode("recommendations").unnest("recommendations")
    shape: (1, 5)
    ┌─────────────────┬──────┬────────────┬──────────┬───────────┐
    │ items           ┆ item ┆ confidence ┆ lift     ┆ because   │
    │ ---             ┆ ---  ┆ ---        ┆ ---      ┆ ---       │
    │ list[str]       ┆ str  ┆ f64        ┆ f64      ┆ list[str] │
    ╞═════════════════╪══════╪════════════╪══════════╪═══════════╡
    │ ["milk", "jam"] ┆ tea  ┆ 1.0        ┆ 1.333333 ┆ ["milk"]  │
    └─────────────────┴──────┴────────────┴──────────┴───────────┘
    """
    schema, rules = frame.collect_schema(), convert_frame("rules", rules)
    rule_schema, keys = rules.collect_schema(), resolve_keys(schema, by)
    item_dtype = check_rules(rule_schema, "recommend", OUTPUT_MEASURES)
    check_rule_keys(rule_schema, keys)
    source = BasketSource.from_frame(
        frame, items, None, taxonomy, keys, rule_schema, item_dtype, "recommend"
    )
    check_integer("top", top, optional=True)
    check_string("name", name)
    check_name_conflicts(schema, [name])
    ranked_rules, ranking_columns = select_ranked_rules(rules.lazy(), keys, rank_by, "recommend")
    if fallback is not None:
        fallback = convert_frame("fallback", fallback)
        fallback_dtype = check_itemset_schema(fallback.collect_schema(), "fallback")
        item_dtype = resolve_common_item_dtype(item_dtype, fallback_dtype, "`rules` and `fallback`")
    entry_dtype = build_entry_dtype(item_dtype, rule_schema["antecedent"])
    options: dict[str, Any] = {"taxonomy": source.taxonomy, "dtype": entry_dtype}
    index_rules = partial(RuleIndex.from_rules, by=keys, ranking_columns=ranking_columns, **options)
    sources = {"rules": IndexSource(ranked_rules, isinstance(rules, pl.LazyFrame), index_rules)}
    if fallback is not None:
        shared_keys = tuple(key for key in keys if key in fallback.collect_schema())
        check_keys_match(shared_keys, schema, fallback.collect_schema())
        sources["fallback"] = IndexSource(
            fallback.lazy().select(map(select_column, (*shared_keys, *ITEMSET_COLUMNS))),
            isinstance(fallback, pl.LazyFrame),
            partial(FallbackIndex.from_itemsets, by=shared_keys, **options),
        )
    callback = partial(_recommend_batch, source.items, source.taxonomy, top)
    outputs = pl.Schema({name: pl.List(entry_dtype)})
    return IndexedVerb("recommend", (*keys, source.items), outputs, callback).build_plan(
        frame, sources
    )


def check_rule_keys(rule_schema: pl.Schema, keys: tuple[str, ...]) -> None:
    if missing_keys := [key for key in keys if key not in rule_schema]:
        raise ValueError(
            f"`by` names {missing_keys}, which the rules lack. Mine them with the same `by=`, or "
            "omit `by` to match every row against all rules."
        )


def select_ranked_rules(
    rules: pl.LazyFrame, keys: tuple[str, ...], rank_by: Ranking, verb: str
) -> tuple[pl.LazyFrame, tuple[str, ...]]:
    """Return the columns of `rules` that an index needs, and the names of the sort keys."""
    schema = rules.collect_schema()
    ranking = build_ranking_columns(schema, rank_by, OUTPUT_MEASURES, verb)
    names = [*keys, *SIDES, *OUTPUT_MEASURES, *({"n_baskets"} & set(schema)), *ranking]
    return rules.with_columns(**ranking).select(map(select_column, dict.fromkeys(names))), tuple(
        ranking
    )


def build_entry_dtype(item_dtype: pl.DataType, antecedent_dtype: pl.DataType) -> pl.Struct:
    """Return the dtype of one recommendation."""
    measures = dict.fromkeys(OUTPUT_MEASURES, pl.Float64())
    return pl.Struct({"item": item_dtype, **measures, "because": antecedent_dtype})


def _recommend_batch(
    items: str,
    taxonomy: Frame | None,
    top: int | None,
    rows: pl.DataFrame,
    rules: RuleIndex,
    fallback: FallbackIndex | None = None,
) -> pl.Series:
    recommendations = rules.recommend_items(rows, items, taxonomy, top)
    if fallback is not None:
        recommendations = fallback.fill_lists(rows, items, recommendations, top)
    return recommendations.to_series(rows[items])
