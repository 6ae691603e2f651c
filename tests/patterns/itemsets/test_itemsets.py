import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.exceptions import ColumnNotFoundError
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.patterns.datasets import (
    CUISINES,
    baskets_strategy,
    build_basket_frame,
    mining_options_strategy,
    parse_baskets,
    to_itemset_counts,
    to_string_counts,
)
from tests.reference import itemsets as reference

pytestmark = pytest.mark.filterwarnings("ignore:.*which no basket holds")

KINDS = ["all", "closed", "maximal", "generators"]
extended_settings = settings(max_examples=5 * settings().max_examples)


@extended_settings
@given(baskets_strategy, mining_options_strategy, st.data())
def test_every_kind_and_limit_matches_reference(baskets, options, data):
    weight_strategy = st.sampled_from([None, 0, 1, 2, 7, 2**40])
    weights = data.draw(
        st.none() | st.lists(weight_strategy, min_size=len(baskets), max_size=len(baskets))
    )
    frame, weight = build_basket_frame(baskets, weights), "w" if weights else None
    actual = frame.mine.itemsets(weight=weight, **options)
    assert to_itemset_counts(actual) == reference.mine_itemsets(baskets, weights=weights, **options)
    assert actual["count"].is_sorted(descending=True)
    assert actual["itemset"].equals(actual["itemset"].list.sort())
    assert all(
        count / basket_count == support for _, count, basket_count, support, *_ in actual.rows()
    )
    for algorithm in ("eclat", "fpgrowth"):
        assert_frame_equal(
            frame.mine.itemsets(weight=weight, algorithm=algorithm, **options), actual
        )


@given(st.lists(baskets_strategy, min_size=2, max_size=4), mining_options_strategy)
def test_groups_and_expressions_equal_a_loop(groups, options):
    group_frames = [
        build_basket_frame(baskets).with_columns(g=index) for index, baskets in enumerate(groups)
    ]
    shuffled_frame = pl.concat(group_frames).sample(fraction=1, shuffle=True, seed=0)
    expected = pl.concat(
        group_frame.mine.itemsets(by="g", **options) for group_frame in group_frames
    )
    assert_frame_equal(shuffled_frame.mine.itemsets(by="g", **options), expected)
    aggregated_frame = (
        shuffled_frame.group_by("g").agg(pl.col("items").mine.itemsets(**options)).sort("g")
    )
    assert_frame_equal(aggregated_frame.explode("items").unnest("items"), expected)


@pytest.mark.compiled
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("item_count", "density", "min_count"), [(14, 0.6, 900), (300, 0.02, 5)])
def test_algorithms_agree_on_many_baskets(kind, item_count, density, min_count):
    probabilities = density * np.linspace(0.3, 1.6, item_count)
    incidence = np.random.default_rng(1).random((20_000, item_count)) < probabilities
    frame = pl.DataFrame({"items": [np.flatnonzero(row) for row in incidence]})
    actual = frame.mine.itemsets(min_count=min_count, kind=kind)
    for items, count in actual.sample(50, seed=0)["itemset", "count"].rows():
        assert incidence[:, items].all(axis=1).sum() == count
    for algorithm in ("eclat", "fpgrowth"):
        assert_frame_equal(
            frame.mine.itemsets(min_count=min_count, kind=kind, algorithm=algorithm), actual
        )


def test_cuisines_example():
    cuisines = parse_baskets(CUISINES).mine
    expected = {"A": 3, "I": 6, "M": 7, "O": 6, "AM": 3, "IM": 4, "IO": 5, "MO": 3, "IMO": 3}
    assert to_string_counts(cuisines.itemsets(min_count=3)) == expected
    assert cuisines.itemsets(min_count=2).height == 13
    for kind, names in zip(KINDS[1:], ["I M O AM IM IO IMO", "AM IMO", "A I M O IM IO MO"]):
        assert set(to_string_counts(cuisines.itemsets(min_count=3, kind=kind))) == set(
            names.split()
        )


@pytest.mark.parametrize(
    ("name", "min_count", "kind", "expected"),
    [
        ("T10I4D100K", 100, "all", 27_532),
        ("T10I4D100K", 100, "closed", 26_806),
        ("T10I4D100K", 100, "maximal", 4_054),
        ("chess", 2500, "all", 11_493),
        ("mushroom", 1000, "all", 123_277),
    ],
)
@pytest.mark.compiled
def test_published_counts(data, name, min_count, kind, expected):
    baskets = pl.read_parquet(data / f"baskets/{name}.parquet")
    assert baskets.mine.itemsets(min_count=min_count, kind=kind).height == expected


@pytest.mark.parametrize("min_support", [0.07, 0.065])
def test_threshold_is_met_by_division(min_support):
    actual = parse_baskets("pq x7, r x6, s x87").mine.itemsets(min_support=min_support)
    assert to_string_counts(actual) == {"p": 7, "q": 7, "s": 87, "pq": 7}
    assert actual["support"].min() == 0.07


def test_duplicate_and_null_items_are_ignored():
    assert to_string_counts(parse_baskets("pppq pq qq rrrr").mine.itemsets(min_support=0.5)) == {
        "p": 2,
        "q": 3,
        "pq": 2,
    }
    frame = pl.DataFrame({"items": [["p", None, "q"], ["p", None], [None], [], None]})
    actual = frame.mine.itemsets(min_support=0.25)
    assert to_string_counts(actual) == {"p": 2, "q": 1, "pq": 1}
    assert set(actual["n_baskets"]) == {4}


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (pl.Int8, -128, 127),
        (pl.UInt8, 1, 255),
        (pl.Int32, 0, 7),
        (pl.UInt32, 0, 2**32 - 1),
        (pl.Int64, -(2**63), 2**63 - 1),
        (pl.Int64, 2**63 - 3, 2**63 - 1),
        (pl.UInt64, 2**64 - 2, 2**64 - 1),
        (pl.Int128, -(2**100), 2**100),
        (pl.String, "", "é and more than twelve bytes"),
        (pl.Categorical, "apple", "zebra"),
        (pl.Categorical("shop"), "apple", "zebra"),
        (pl.Enum(["zebra", "unused", "apple"]), "zebra", "apple"),
    ],
)
def test_items_keep_dtype_and_are_sorted(dtype, low, high):
    frame = pl.DataFrame({"items": [[high, low], [high, None]]}, schema={"items": pl.List(dtype)})
    for baskets in (frame, frame.cast(pl.Array(dtype, 2))):
        actual = baskets.mine.itemsets(min_count=1)
        assert actual.schema["itemset"] == pl.List(dtype)
        assert actual["itemset"].to_list() == [[high], [low], [low, high]]
    assert frame.mine.itemsets(min_count=1, exclude=high)["itemset"].to_list() == [[low]]
    assert frame.mine.rules(min_count=1, min_confidence=1)["consequent"].to_list() == [[high]]


def test_baskets_that_are_all_empty():
    assert pl.DataFrame({"items": [[], []]}).mine.rules(min_count=1, exclude="a").is_empty()


@pytest.mark.compiled
def test_one_long_basket():
    basket = pl.DataFrame({"items": [list(range(40))]}).mine
    assert basket.itemsets(min_count=1, max_len=2).height == 820
    assert basket.itemsets(min_count=1, min_len=39).height == 41
    assert basket.itemsets(min_count=1, kind="maximal").height == 1
    assert basket.itemsets(top_k=42)["itemset"].to_list()[38:] == [[38], [39], [0, 1], [0, 2]]
    with pytest.raises(pm.LimitError, match="max_results"):
        basket.itemsets(min_count=1)


@pytest.mark.parametrize("kind", ["all", "closed", "generators"])
@pytest.mark.compiled
def test_exponential_result_raises_limit_error(kind):
    frame = pl.DataFrame({"items": [[j for j in range(40) if j != i] for i in range(40)]})
    with pytest.raises(pm.LimitError):
        frame.mine.itemsets(min_count=1, kind=kind, max_results=100_000)
    assert frame.mine.itemsets(min_count=1, kind="maximal").height == 40


def test_limit_is_exact_and_names_the_group():
    assert parse_baskets("abc").mine.itemsets(min_count=1, max_results=7).height == 7
    with pytest.raises(pm.LimitError):
        parse_baskets("abc").mine.itemsets(min_count=1, max_results=6)
    stores = pl.DataFrame({"store": ["big"] * 6 + ["a"], "items": [list(range(30))] * 6 + [[1]]})
    with pytest.raises(pm.LimitError, match="store='big'.*min_count"):
        stores.mine.itemsets(min_support=0.01, by="store")


@pytest.mark.parametrize("argument", ["containing", "exclude"])
def test_unknown_item_gives_a_warning(argument):
    baskets = pl.DataFrame({"items": [["tea", "milk"]]})
    with pytest.warns(UserWarning, match=f"`{argument}` names .'mlik'.*mean \"milk\""):
        baskets.mine.itemsets(min_count=1, **{argument: ["mlik", "tea"]})
    with pytest.warns(UserWarning, match=r"names \[2, 300\]"):
        build_basket_frame([[1, 3]]).cast(pl.List(pl.Int8)).mine.itemsets(
            min_count=1, **{argument: [2, 300]}
        )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "min_support"),
        ({"min_support": 5}, ValueError, "fraction"),
        ({"min_support": float("nan")}, ValueError, "min_support"),
        ({"min_count": 0.5}, TypeError, "min_count"),
        ({"min_count": 1, "kind": "close"}, ValueError, 'mean "closed"'),
        ({"top_k": 1, "kind": "maximal"}, ValueError, "threshold"),
        ({"min_count": 1, "min_len": 3, "max_len": 2}, ValueError, "max_len"),
        ({"min_count": 1, "exclude": [1]}, TypeError, "strings"),
        ({"min_count": 1, "exclude": "a", "containing": "a"}, ValueError, "both"),
        ({"min_count": 1, "weight": "price"}, TypeError, "integers"),
        ({"min_count": 1, "items": "price"}, TypeError, "baskets"),
        ({"min_count": 1, "items": "item"}, ColumnNotFoundError, 'mean "items"'),
        ({"min_count": 1, "taxonomy": pl.DataFrame({"a": [1], "b": [2]})}, TypeError, "taxonomy"),
    ],
)
def test_invalid_options_raise_before_collect(options, error, message):
    with pytest.raises(error, match=message):
        parse_baskets("ab").with_columns(price=1.5).lazy().mine.itemsets(**options)


def test_negative_weight_raises():
    with pytest.raises(ValueError, match="-1"):
        parse_baskets("ab").with_columns(w=-1).mine.itemsets(min_count=1, weight="w")
