import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.patterns.rules import top_k as top_k_module
from tests.patterns.datasets import (
    CUISINES,
    baskets_strategy,
    build_basket_frame,
    mining_options_strategy,
    parse_baskets,
)
from tests.patterns.rules.test_generation import constraints_strategy
from tests.reference.itemsets import mine_rules
from tests.reference.rules import select_top_rules

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANKINGS = ["count", "confidence", "lift", "leverage"]


@settings(max_examples=2 * settings().max_examples)
@given(
    st.lists(baskets_strategy, min_size=1, max_size=2),
    mining_options_strategy,
    constraints_strategy,
    st.sampled_from(RANKINGS),
    st.booleans(),
)
def test_top_rules_equal_the_definition(groups, options, constraints, rank_by, has_small_limits):
    top_k = options.pop("top_k", 3)
    frame = pl.concat(
        build_basket_frame(baskets).with_columns(g=group) for group, baskets in enumerate(groups)
    )
    with pytest.MonkeyPatch.context() as patch:
        if has_small_limits:
            for name in ("_MIN_ITEMSET_LIMIT", "_ITEMSET_LIMIT_GROWTH", "_MIN_CHUNK_SIZE"):
                patch.setattr(top_k_module, name, 1)
        rules = frame.mine.rules(top_k=top_k, rank_by=rank_by, by="g", **options, **constraints)
    assert rules["g", "antecedent", "consequent"].rows() == [
        (group, *sides)
        for group, baskets in enumerate(groups)
        for sides in select_top_rules(
            mine_rules(baskets, **options, **constraints),
            sum(basket is not None for basket in baskets),
            top_k,
            rank_by,
        )
    ]


@pytest.mark.parametrize("rank_by", RANKINGS)
def test_all_entry_points_give_equal_frames(rank_by):
    frame, options = parse_baskets(CUISINES), {"top_k": 7, "rank_by": rank_by}
    expected = frame.mine.rules(min_count=1, **options)
    assert expected.height == 7
    assert_frame_equal(
        frame.mine.itemsets(min_count=1).lazy().mine.rules(**options).collect(), expected
    )
    assert_frame_equal(frame.mine.rules(min_count=1, backend="batches", **options), expected)
    assert_frame_equal(frame.mine.rules(min_count=1, algorithm="apriori", **options), expected)


@pytest.mark.compiled
def test_an_exponential_tie_is_not_enumerated():
    rules = build_basket_frame([list(range(60))] * 3).mine.rules(top_k=2)
    assert rules["antecedent", "consequent"].rows() == [([0], [1]), ([0], [2])]


def test_max_results_limits_the_result_and_not_the_candidates():
    frame = parse_baskets(CUISINES)
    assert frame.mine.rules(top_k=2, max_results=2).height == 2
    with pytest.raises(pm.LimitError, match="more than 2 rules"):
        frame.mine.rules(top_k=3, max_results=2)


def test_rank_by_is_checked_at_the_call():
    frame = parse_baskets(CUISINES).lazy()
    with pytest.raises(ValueError, match="needs `min_count` or `min_support`"):
        frame.mine.rules(top_k=5, rank_by="lift")
    with pytest.raises(ValueError, match="`rank_by` would be ignored"):
        frame.mine.rules(min_count=1, rank_by="lift")
