"""Limits must prune the search: without pruning, most of these inputs never finish."""

import re
from itertools import combinations, islice
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.patterns.itemsets import miner
from polars_mine.patterns.rules import count_bound
from tests.patterns.datasets import (
    baskets_strategy,
    build_basket_frame,
    mining_options_strategy,
    to_itemset_counts,
)
from tests.patterns.rules.test_generation import constraints_strategy
from tests.reference import itemsets as reference

pytestmark = [pytest.mark.compiled, pytest.mark.filterwarnings("ignore:.*which no basket holds")]

TAXONOMY = pl.DataFrame({"item": range(100), "category": [100 + i // 10 for i in range(100)]})
# Every subset of the 40 items is closed.
ALL_BUT_ONE = [[item for item in range(40) if item != missing_item] for missing_item in range(40)]


def repeat_basket(basket_count, item_count):
    return build_basket_frame([list(range(item_count))] * basket_count)


@pytest.mark.parametrize("min_len", [5, 15])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"taxonomy": TAXONOMY},
        {"min_all_confidence": 0.5, "min_cross_support": 0.5},
        {"containing": [1, 3]},
        {"backend": pm.Batches(1e6)},
    ],
    ids=lambda options: "-".join(options),
)
def test_top_k_builds_only_the_first_ties(options, min_len):
    actual = repeat_basket(5, 100).mine.itemsets(top_k=10, min_len=min_len, **options)
    expected = [list(items) for items in islice(combinations(range(100), min_len), 10)]
    assert actual["itemset"].to_list() == expected
    assert actual["count"].to_list() == [5] * 10


@pytest.mark.parametrize("seed", range(12))
def test_first_ties_equal_the_built_ties(seed):
    rng = np.random.default_rng(seed)
    lengths = [30, 28, 28, 25, *rng.integers(1, 6, 20)]
    baskets = build_basket_frame([rng.permutation(40)[:length].tolist() for length in lengths])
    baskets = baskets.with_columns(g=pl.int_range(pl.len()) % 3)
    extra_options = [{}, {"containing": 7}, {"min_cross_support": 0.4}, {"min_all_confidence": 0.3}]
    options = {"top_k": 40, "min_len": 5, "by": "g", **extra_options[seed % 4]}
    if seed % 3 == 0:
        options["taxonomy"] = pl.DataFrame({"child": range(5, 20), "parent": [1, 2, 39] * 5})
    with patch.object(miner, "_MAX_BUILT_TIES", 10**8):
        expected = baskets.mine.itemsets(**options)
    with patch.object(miner, "_MAX_BUILT_TIES", 0):
        assert_frame_equal(baskets.mine.itemsets(**options), expected)


@given(
    baskets_strategy,
    mining_options_strategy,
    st.integers(1, 2),
    st.sampled_from(["auto", "apriori"]),
)
def test_top_maximal_itemsets_match_reference(baskets, options, top_k, algorithm):
    options = {**options, "kind": "maximal", "top_k": top_k}
    with patch.object(miner, "_MAX_BUILT_MAXIMAL", -top_k):
        actual = build_basket_frame(baskets).mine.itemsets(algorithm=algorithm, **options)
    assert to_itemset_counts(actual) == reference.mine_itemsets(baskets, **options)


def test_top_k_prunes_maximal_itemsets():
    baskets = build_basket_frame([*ALL_BUT_ONE, *[[50, 51]] * 1000])
    with patch.object(miner, "_MAX_BUILT_MAXIMAL", 1000):
        actual = baskets.mine.itemsets(min_count=20, kind="maximal", top_k=1)
    assert to_itemset_counts(actual) == {frozenset([50, 51]): 1000}


@pytest.mark.parametrize(
    ("kind", "options", "expected_count"),
    [
        ("closed", {"max_len": 2}, 40 + 780),
        ("closed", {"min_all_confidence": 0.97}, 40 + 780),
        ("maximal", {"max_len": 2}, 0),
        ("maximal", {"min_all_confidence": 0.97}, 0),
    ],
)
def test_limits_prune_under_a_taxonomy(kind, options, expected_count):
    taxonomy = pl.DataFrame({"item": range(40), "category": range(100, 140)})
    actual = build_basket_frame(ALL_BUT_ONE).mine.itemsets(
        min_count=20, kind=kind, taxonomy=taxonomy, **options
    )
    assert actual.height == expected_count


def test_max_len_prunes_itemsets_of_categories():
    baskets = [[item * 40 + row for item in items] for row, items in enumerate(ALL_BUT_ONE)]
    taxonomy = pl.DataFrame({"item": range(1600), "category": np.arange(1600) // 40 + 2000})
    actual = build_basket_frame(baskets).mine.itemsets(
        min_count=2, kind="closed", max_len=2, taxonomy=taxonomy
    )
    assert actual.height == 40 + 780


@pytest.mark.parametrize("kind", ["closed", "maximal"])
@pytest.mark.parametrize("options", [{}, {"min_lift": 1}, {"max_consequent_len": 10}], ids=str)
def test_long_itemset_raises_before_rules_are_built(kind, options):
    with pytest.raises(pm.LimitError, match="more than 20,000,000 rules"):
        repeat_basket(2, 40).mine.rules(min_count=1, kind=kind, **options)


@settings(max_examples=3 * settings().max_examples)
@given(baskets_strategy, constraints_strategy)
def test_rule_bound_never_exceeds_the_rule_count(baskets, options):
    options = {"min_count": 1, "kind": "maximal", **options}
    rule_count = len(reference.mine_rules(baskets, **options))
    with (
        patch.object(count_bound, "_MIN_LENGTH_FOR_BOUND", 2),
        patch("polars_mine.patterns.rules.api.check_rule_count") as check_rule_count,
    ):
        build_basket_frame(baskets).mine.rules(**options)
    assert all(call.args[0].sum() <= rule_count for call in check_rule_count.call_args_list)


@pytest.mark.parametrize(
    ("item_count", "options", "expected_count"),
    [
        (20, {"min_lift": 1.5}, 0),
        (40, {"min_lift": 1.5, "kind": "closed"}, 0),
        (40, {"max_consequent_len": 1, "kind": "closed"}, 40),
        (40, {"max_consequent_len": 1, "antecedent": [0]}, 39),
    ],
)
def test_rule_options_prune(item_count, options, expected_count):
    assert repeat_basket(2, item_count).mine.rules(min_count=1, **options).height == expected_count


@pytest.mark.parametrize("execution_mode", ["memory", "batches", "agg"])
def test_limit_error_describes_the_group_and_a_filter_that_helps(execution_mode):
    baskets = [[1, 2]] * 50 + [[1, 2], [3]] * 490 + [list(range(60))] * 19 + [list(range(70))]
    frame = pl.DataFrame({"month": [1] * 50 + [2] * 1000, "products": baskets})

    def mine_rules(frame):
        if execution_mode == "agg":
            return frame.group_by("month").agg(pl.col("products").mine.rules(min_support=0.02))
        backend = pm.Batches(1e5) if execution_mode == "batches" else execution_mode
        return frame.mine.rules(min_support=0.02, by="month", backend=backend)

    location = "in that group" if execution_mode == "agg" else "in the group month=2"
    message = f"1,000 baskets {location}.*minimum count is 20.*70, 60.*removes 20 "
    with pytest.raises(pm.LimitError, match=message) as error_info:
        mine_rules(frame)
    max_length = re.search(r'pl.col\("products"\).list.len\(\) <= (\d+)', str(error_info.value))[1]
    assert mine_rules(frame.filter(pl.col("products").list.len() <= int(max_length))).height
