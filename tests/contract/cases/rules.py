from datetime import datetime, timedelta

import numpy as np
import polars as pl

import polars_mine  # noqa: F401
from tests.contract.cases import ContractCase, make_baskets, make_shop_keys


def make_correlated_baskets():
    """Carts in which a basket with "d" also has "x"."""
    extra = pl.when(pl.col("items").list.contains("d")).then(
        pl.col("items").list.concat(pl.lit("x"))
    )
    return make_baskets(150).with_columns(items=extra.otherwise("items"))


def make_clicks(row_count=240):
    rng = np.random.default_rng(0)
    minutes = rng.integers(0, 8, row_count).tolist()
    return pl.DataFrame(
        {
            "shop": make_shop_keys(row_count),
            "user": pl.Series(rng.integers(0, 12, row_count)).scatter(5, None),
            "at": [datetime(2024, 1, 1) + timedelta(minutes=minute) for minute in minutes],
            "page": pl.Series(rng.choice(list("abcd"), row_count)).scatter(7, None),
        }
    )


BASKETS = make_correlated_baskets()
# The weeks differ in their basket lengths, so that some changes are significant.
WEEKLY_BASKETS = BASKETS.with_columns(week=pl.col("items").list.len().clip(2, 4).cast(pl.Int64))
RULES = BASKETS.mine.rules(min_support=0.1)
SHOP_RULES = BASKETS.mine.rules(min_support=0.1, by="shop")
SHOP_ITEMSETS = BASKETS.mine.itemsets(min_support=0.1, by="shop")
VISITS = make_clicks().mine.sequences("page", per="user", time="at", by="shop")
PATTERNS = VISITS.mine.sequential_patterns(min_count=3, by="shop")
SUMMARY = {"keeps_rows": False}
PRUNING = {"keeps_rows": False, "keeps_columns": True, "always_grouped": True}

CASES = [
    ContractCase("measures", SHOP_RULES, (["conviction", "fisher_p"],)),
    ContractCase("measures", SHOP_ITEMSETS, always_grouped=True, tag="itemsets"),
    ContractCase("prune_rules", SHOP_RULES, ("redundant",), tag="redundant", **PRUNING),
    ContractCase("prune_rules", SHOP_RULES, ("significant",), tag="significant", **PRUNING),
    ContractCase(
        "prune_rules",
        SHOP_RULES,
        ("productive",),
        {"baskets": BASKETS},
        tag="productive",
        **PRUNING,
    ),
    ContractCase("rules", BASKETS, (), {"top_k": 6, "rank_by": "leverage"}, tag="top", **SUMMARY),
    ContractCase("summarize_rules", SHOP_RULES, (), {"baskets": BASKETS, "top_k": 2}, **PRUNING),
    ContractCase("format_rules", SHOP_RULES, (), {"item_names": {"a": "apple"}}),
    ContractCase("score_rules", BASKETS, (RULES,), **SUMMARY),
    ContractCase(
        "score_rules", BASKETS, (SHOP_RULES.lazy(),), always_grouped=True, tag="keyed", **SUMMARY
    ),
    ContractCase(
        "score_rules", BASKETS, (SHOP_ITEMSETS,), always_grouped=True, tag="itemsets", **SUMMARY
    ),
    ContractCase("compare_rules", WEEKLY_BASKETS, (RULES.head(6),), {"period": "week"}, **SUMMARY),
    ContractCase("recommend", BASKETS, (SHOP_RULES.lazy(),), {"top": 2}, always_grouped=True),
    ContractCase(
        "recommend",
        BASKETS,
        (SHOP_RULES,),
        {"fallback": SHOP_ITEMSETS.lazy()},
        always_grouped=True,
        tag="fallback",
    ),
    ContractCase(
        "evaluate_recommendations", BASKETS, (SHOP_RULES,), always_grouped=True, **SUMMARY
    ),
    ContractCase("sequences", make_clicks(), ("page",), {"per": "user", "time": "at"}, **SUMMARY),
    ContractCase("sequential_patterns", VISITS, (), {"min_count": 3}, **SUMMARY),
    ContractCase(
        "sequential_patterns",
        make_clicks().mine.sequences("page", per="user", by="shop"),
        options={"top_k": 30, "kind": "closed"},
        tag="single_items",
        **SUMMARY,
    ),
    ContractCase(
        "sequential_patterns",
        VISITS,
        options={"min_support": 0.3, "kind": "maximal", "max_gap": "2m", "window": 3},
        tag="gaps",
        **SUMMARY,
    ),
    ContractCase(
        "score_patterns",
        VISITS,
        (PATTERNS.lazy(),),
        {"max_gap": "2m"},
        always_grouped=True,
        **SUMMARY,
    ),
    ContractCase(
        "recommend_next", VISITS, (PATTERNS.mine.sequential_rules(by="shop"),), always_grouped=True
    ),
    ContractCase("sequential_rules", PATTERNS, always_grouped=True, **SUMMARY),
]
