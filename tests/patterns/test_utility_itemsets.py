import math
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mine as pm
from polars_mine.patterns.utility import miner
from tests.reference import related as reference

line_strategy = st.tuples(st.none() | st.integers(0, 6), st.none() | st.integers(-6, 9))
RESULT_COLUMNS = ("itemset", "utility", "count")


def build_frame(baskets, dtype=pl.Int64):
    return pl.DataFrame(
        {
            "items": [[item for item, _ in basket] for basket in baskets],
            "utilities": [[utility for _, utility in basket] for basket in baskets],
        },
        schema={"items": pl.List(pl.Int64), "utilities": pl.List(pl.Int64)},
    ).cast({"utilities": pl.List(dtype)})


@given(
    st.lists(st.lists(line_strategy, max_size=8), max_size=10),
    st.sampled_from([(None, 1), (None, 12), (1, None), (5, None), (70, None), (4, 10)]),
    st.sampled_from([(1, None), (1, 1), (1, 2), (2, 3), (3, None)]),
    st.sampled_from([pl.Int8, pl.Float64, pl.Decimal(9, 2), pl.Decimal(38, 20)]),
)
def test_itemsets_equal_the_reference(baskets, limits, lengths, dtype):
    options = dict(zip(("top_k", "min_utility", "min_len", "max_len"), limits + lengths))
    actual = build_frame(baskets, dtype).mine.find_utility_itemsets(**options)
    assert actual[RESULT_COLUMNS].rows() == reference.find_utility_itemsets(baskets, **options)


@pytest.mark.parametrize(
    "options", [{"min_utility": 60}, {"top_k": 100, "min_len": 3}, {"top_k": 20, "max_len": 3}]
)
def test_groups_that_outgrow_the_workspace_equal_the_reference(options):
    rng = np.random.default_rng(0)
    baskets = np.dstack([rng.integers(0, 14, (300, 9)), rng.integers(-9, 12, (300, 9))]).tolist()
    frame = build_frame(baskets).with_columns(shop=pl.int_range(300) % 2)
    actual = frame.mine.find_utility_itemsets(**options, by="shop")
    for shop in range(2):
        expected = reference.find_utility_itemsets(baskets[shop::2], **options)
        assert actual.filter(shop=shop)[RESULT_COLUMNS].rows() == expected


@given(
    st.lists(st.tuples(st.integers(0, 3), line_strategy), max_size=20),
    st.sampled_from([pl.Int8, pl.Float32, pl.Decimal(3, 2)]),
)
def test_baskets_sum_the_utility_of_each_item(lines, dtype):
    rows = [(order, *line) for order, line in lines]
    frame = pl.DataFrame(rows, dict.fromkeys(("order", "item", "value"), pl.Int64), orient="row")
    actual = frame.cast({"value": dtype}).mine.baskets("item", per="order", utility="value")
    assert actual.drop("utilities").equals(frame.mine.baskets("item", per="order"))
    for order, items, utilities in actual.rows():
        assert utilities == [
            sum(row[2] or 0 for row in rows if row[:2] == (order, item)) for item in items
        ]


def test_rare_bundle_of_high_revenue_is_recovered():
    rng = np.random.default_rng(0)
    baskets = [[(item, 2) for item in rng.integers(0, 30, 4)] for _ in range(2000)]
    baskets += [[(100, 900), (101, 400), (102, 300), (index, 1)] for index in range(3)]
    best = build_frame(baskets).mine.find_utility_itemsets(top_k=1)
    assert best.row(0) == ([100, 101, 102], 4800, 3, 2003, 3 / 2003)


def test_top_k_of_a_long_basket_does_not_enumerate_its_subsets():
    frame = build_frame([[(item, item + 1) for item in range(200)]])
    assert frame.mine.find_utility_itemsets(top_k=3)["utility"].to_list() == [20100, 20099, 20098]


def test_returned_order_is_pruned_without_enumerating_its_subsets():
    order = [(item, item + 1) for item in range(100)]
    returned = [(item, -utility) for item, utility in [*order, (100, 7)]]
    frame = build_frame([order, [(200, 1), (201, 1)], returned], pl.Float64)
    result = frame.mine.find_utility_itemsets(top_k=5)
    assert result["itemset"].to_list() == [[200, 201], [200], [201]]


def test_decimal_threshold_is_exact():
    frame = pl.DataFrame({"items": [[1], [1]], "utilities": [[Decimal("0.7")], [Decimal("0.1")]]})
    for threshold, expected in ((0.8, [Decimal("0.8")]), (Decimal("0.81"), [])):
        result = frame.mine.find_utility_itemsets(min_utility=threshold)
        assert result["utility"].to_list() == expected


def test_null_basket_is_excluded_and_other_verbs_skip_the_utilities():
    frame = pl.DataFrame({"items": [[1], None, [1], []], "utilities": [[2.0], [5.0], None, []]})
    assert frame.mine.find_utility_itemsets(top_k=5).rows() == [([1], 2.0, 1, 2, 0.5)]
    assert frame.mine.itemsets(min_count=1)["count"].to_list() == [2]


def test_exponential_results_are_refused(monkeypatch):
    frame = build_frame([[(0, 5), *((item, 0) for item in range(1, 60))]])
    with pytest.raises(pm.LimitError, match="max_len"):
        frame.mine.find_utility_itemsets(min_utility=1, max_results=1000)
    monkeypatch.setattr(miner, "_MAX_TIE_COUNT", 1000)
    with pytest.raises(pm.LimitError, match="zero utility"):
        frame.mine.find_utility_itemsets(top_k=2)


@pytest.mark.parametrize(
    ("utilities", "message"),
    [([1], "2 items and 1"), ([1.0, math.inf], "infinity"), ([2**60, 1], "2\\*\\*53")],
)
def test_invalid_utilities_are_refused(utilities, message):
    with pytest.raises(ValueError, match=message):
        pl.DataFrame({"items": [[1, 2]], "utilities": [utilities]}).mine.find_utility_itemsets(
            top_k=1
        )


@pytest.mark.parametrize("values", [[2**62, 2**62], [math.inf, -math.inf]])
def test_unrepresentable_sum_is_refused(values):
    lines = pl.DataFrame({"order": [1, 1], "item": [1, 1], "value": values})
    with pytest.raises(ValueError, match=r'"value" (overflows|holds infinity)'):
        lines.mine.baskets("item", per="order", utility="value")


def test_fractional_weight_points_to_utility_mining():
    with pytest.raises(TypeError, match="find_utility_itemsets"):
        pl.DataFrame({"items": [[1]], "paid": [1.5]}).mine.itemsets(min_count=1, weight="paid")
