import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.patterns.datasets import (
    CUISINES,
    baskets_strategy,
    build_basket_frame,
    parse_baskets,
    to_itemset_counts,
)
from tests.reference import itemsets as reference


@given(baskets_strategy, st.integers(1, 3))
def test_closed_itemsets_expand_to_all(baskets, min_count):
    closed_itemsets = build_basket_frame(baskets).mine.itemsets(min_count=1, kind="closed")
    assert (
        closed_itemsets["closed_rank"].to_list()
        == closed_itemsets["count"].rank("max", descending=True).to_list()
    )
    actual = closed_itemsets.filter(pl.col("count") >= min_count).reverse().mine.expand_itemsets()
    assert to_itemset_counts(actual) == reference.mine_itemsets(baskets, min_count=min_count)
    assert actual["count"].is_sorted(descending=True)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "maximal"},
        {"kind": "generators"},
        {"kind": "all", "min_len": 2},
        {"min_len": 2},
        {"max_len": 1},
        {"top_k": 1},
        {"containing": "b"},
        {"min_all_confidence": 0.9},
        {"min_cross_support": 0.9},
        {"taxonomy": pl.DataFrame({"item": ["a"], "category": ["X"]})},
    ],
    ids=lambda options: next(iter(options)),
)
def test_incomplete_results_raise_before_collect(options):
    itemsets = (
        parse_baskets("ab ab a a")
        .lazy()
        .mine.itemsets(min_count=2, **{"kind": "closed", **options})
    )
    with pytest.raises(ValueError, match='lacks "closed_rank"'):
        itemsets.mine.expand_itemsets()


def test_filtered_closed_itemsets_raise():
    baskets = pl.concat([parse_baskets("ab ab a a").with_columns(g=group) for group in (1, 2)])
    closed_itemsets = baskets.mine.itemsets(min_count=2, kind="closed", by="g")
    assert closed_itemsets.mine.expand_itemsets(by="g")["count"].to_list() == [4, 2, 2] * 2
    filtered_itemsets = closed_itemsets.filter(
        (pl.col("itemset").list.len() > 1) | (pl.col("g") == 1)
    )
    with pytest.raises(ValueError, match="g=2.*Filter after"):
        filtered_itemsets.mine.expand_itemsets(by="g")


def test_assume_complete_accepts_itemsets_from_another_source():
    closed_itemsets = parse_baskets(CUISINES).mine.itemsets(min_count=3, kind="closed")
    actual = closed_itemsets.drop("closed_rank").mine.expand_itemsets(assume_complete=True)
    assert_frame_equal(actual, closed_itemsets.mine.expand_itemsets())
    with pytest.raises(ValueError, match="assume_complete.*closed_rank"):
        closed_itemsets.mine.expand_itemsets(assume_complete=True)
    maximal_itemsets = parse_baskets(CUISINES).mine.itemsets(min_count=3, kind="maximal")
    with pytest.raises(ValueError, match=r"\['M'\].*closed"):
        maximal_itemsets.mine.expand_itemsets(assume_complete=True)


def test_max_results_is_exact():
    closed_itemsets = parse_baskets("abcde fghij").mine.itemsets(min_count=1, kind="closed")
    assert closed_itemsets.mine.expand_itemsets(max_results=62).height == 62
    for max_results in (5, 35, 61):
        with pytest.raises(pm.LimitError):
            closed_itemsets.mine.expand_itemsets(max_results=max_results)
