import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.patterns.datasets import (
    CUISINES,
    baskets_strategy,
    build_basket_frame,
    item_strategy,
    mining_options_strategy,
    parse_baskets,
)
from tests.reference import itemsets as reference

pytestmark = pytest.mark.filterwarnings("ignore:.*which no (basket|itemset) holds")

constraints_strategy = st.fixed_dictionaries(
    {"min_confidence": st.sampled_from([0, 0.5, 2 / 3, 1])},
    optional={
        "min_lift": st.sampled_from([1, 1.25]),
        "max_consequent_len": st.integers(1, 2),
        "antecedent": st.lists(item_strategy, min_size=3),
        "consequent": st.lists(item_strategy, max_size=4),
    },
)


def index_by_rule(rules):
    rules_by_sides = {
        (frozenset(antecedent), frozenset(consequent)): tuple(statistics)
        for antecedent, consequent, *statistics in rules.drop("n_baskets", "support").rows()
    }
    assert len(rules_by_sides) == rules.height
    return rules_by_sides


def get_confidences(rules):
    return {
        f"{''.join(antecedent)}>{''.join(consequent)}": confidence
        for antecedent, consequent, confidence in rules[
            "antecedent", "consequent", "confidence"
        ].rows()
    }


@settings(max_examples=4 * settings().max_examples)
@given(baskets_strategy, mining_options_strategy, constraints_strategy)
def test_rules_from_baskets_equal_the_definition(baskets, options, constraints):
    options.pop("top_k", None)
    rules = build_basket_frame(baskets).mine.rules(**options, **constraints)
    assert index_by_rule(rules) == reference.mine_rules(baskets, **options, **constraints)
    assert rules["count"].is_sorted(descending=True)


@given(baskets_strategy, constraints_strategy)
def test_rules_from_itemsets_in_any_order_equal_the_definition(baskets, constraints):
    itemsets = build_basket_frame(baskets).mine.itemsets(min_count=2)
    rules = (
        itemsets.reverse().with_columns(pl.col("itemset").list.reverse()).mine.rules(**constraints)
    )
    assert index_by_rule(rules) == reference.mine_rules(baskets, min_count=2, **constraints)
    assert rules["count"].is_sorted(descending=True)


def test_all_entry_points_give_equal_frames():
    frame = parse_baskets(CUISINES)
    expected = frame.mine.rules(min_count=2)
    assert_frame_equal(frame.mine.itemsets(min_count=2).mine.rules(), expected)
    assert_frame_equal(frame["items"].mine.rules(min_count=2).struct.unnest(), expected)
    chained = pl.col("items").mine.itemsets(min_count=2).mine.rules()
    assert_frame_equal(frame.select(chained).unnest("items"), expected)


def test_worked_examples():
    rules = parse_baskets(CUISINES).mine.rules(min_count=3, min_confidence=0.75)
    assert get_confidences(rules) == {
        "A>M": 1,
        "MO>I": 1,
        "I>O": 5 / 6,
        "O>I": 5 / 6,
        "IM>O": 3 / 4,
    }
    assert "I>O" in get_confidences(
        parse_baskets(CUISINES).mine.rules(min_count=3, min_confidence=5 / 6)
    )
    rules = parse_baskets("pq x3, p, z x6").mine.rules(min_support=0.1, min_confidence=0.75)
    assert set(get_confidences(rules)) == {"p>q", "q>p"}


@pytest.mark.compiled
def test_groceries(data):
    groceries = pl.read_parquet(data / "baskets/groceries.parquet")
    rules = groceries.mine.rules(min_support=0.001, min_confidence=0.5, max_consequent_len=1)
    sizes = rules["antecedent"].list.len().value_counts().sort("antecedent")["count"]
    assert sizes.to_list() == [11, 1461, 3211, 939, 46]
    honey = rules.filter(pl.col("antecedent") == ["honey"])["count", "confidence", "lift"]
    assert honey.row(0) == pytest.approx((11, 0.7333333, 2.870009))
    assert groceries.mine.itemsets(min_support=10 / 9835)["count"].min() == 10


def test_empty_result_keeps_the_schema():
    rules = parse_baskets("p q r s").mine.itemsets(min_support=0.5).mine.rules()
    assert rules.is_empty() and rules.schema == parse_baskets("pq").mine.rules(min_count=1).schema


@pytest.mark.parametrize("side", ["antecedent", "consequent"])
def test_unknown_item_gives_a_warning_and_no_rules(side):
    baskets = pl.DataFrame({"items": [["tea", "milk"]]})
    with pytest.warns(UserWarning, match=f'`{side}`.*no basket holds. Did you mean "milk"'):
        assert baskets.mine.rules(min_count=1, **{side: "mlik"}).is_empty()
    with pytest.warns(UserWarning, match='no itemset holds. Did you mean "milk"'):
        assert baskets.mine.itemsets(min_count=1).mine.rules(**{side: "mlik"}).is_empty()


def test_missing_subset_error_names_the_remedy():
    maximal = parse_baskets("pq x3, p x2, q").mine.itemsets(min_count=3, kind="maximal")
    with pytest.raises(ValueError, match=r"count of \['[pq]'\].*on the baskets"):
        maximal.mine.rules()


@pytest.mark.parametrize("other_baskets", ["pq pq", "rs rs rs"])
def test_itemsets_of_several_groups_need_by(other_baskets):
    frame = pl.concat(
        [parse_baskets("pq pq").with_columns(g=1), parse_baskets(other_baskets).with_columns(g=2)]
    )
    itemsets = frame.mine.itemsets(min_count=1, by="g")
    assert itemsets.mine.rules(by="g").height == 4
    with pytest.raises(ValueError, match="by="):
        itemsets.mine.rules()


def test_mining_options_are_refused_on_itemsets():
    with pytest.raises(ValueError, match="`max_len` would be ignored.*not of itemsets"):
        parse_baskets("pq").mine.itemsets(min_count=1).lazy().mine.rules(max_len=2)


def test_limit_on_rules_is_exact():
    itemsets = parse_baskets("abcdefg").mine.itemsets(min_count=1)
    assert itemsets.mine.rules(max_results=3**7 - 2**8 + 1).height == 3**7 - 2**8 + 1
    with pytest.raises(pm.LimitError, match="rules.*min_confidence"):
        itemsets.mine.rules(max_results=3**7 - 2**8)


def test_rules_across_a_taxonomy():
    taxonomy = pl.DataFrame({"child": ["a", "b"], "parent": ["X", "X"]})
    rules = parse_baskets("ac bc c d").mine.rules(min_count=2, taxonomy=taxonomy, consequent="c")
    assert get_confidences(rules) == {"X>c": 1}


def test_measures_option_adds_columns():
    baskets = pl.DataFrame({"items": [["tea", "milk"], ["tea"], ["milk", "tea", "jam"], []]})
    names = ["leverage", "lift", "conviction"]
    rules = baskets.lazy().mine.rules(min_count=1, measures=names)
    assert rules.collect_schema().names()[-3:] == ["lift", "leverage", "conviction"]
    assert rules.collect().equals(baskets.mine.rules(min_count=1).mine.measures(names))
    with pytest.raises(ValueError, match="`measures`.*'levrage'"):
        baskets.lazy().mine.rules(min_count=1, measures="levrage")
