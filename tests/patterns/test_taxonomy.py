import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.patterns.datasets import (
    baskets_strategy,
    build_basket_frame,
    mining_options_strategy,
    to_itemset_counts,
)
from tests.reference import itemsets as reference

pytestmark = pytest.mark.filterwarnings("ignore:.*which no basket holds")


def build_baskets(*baskets):
    return pl.DataFrame({"items": [basket.split() for basket in baskets]})


def build_taxonomy(columns, *rows):
    return pl.DataFrame(rows, schema=columns.split(), orient="row")


def count_items(baskets, taxonomy, **options):
    itemsets = baskets.mine.itemsets(min_count=1, max_len=1, taxonomy=taxonomy, **options)
    return {item: count for (item,), count in itemsets["itemset", "count"].rows()}


@settings(max_examples=5 * settings().max_examples)
@given(baskets_strategy, mining_options_strategy, st.sampled_from([None, 1, 2]), st.booleans())
def test_edge_list_matches_reference(baskets, options, max_len, is_tree):
    edges = [(0, 3), (1, 3), (3, 9), (2, 8), (8, 4)]
    ancestors = {0: {3, 9}, 1: {3, 9}, 2: {8, 4}, 3: {9}, 8: {4}}
    if not is_tree:
        edges.append((2, 3))
        ancestors[2] |= {3, 9}
    assume(any(item in ancestors for basket in baskets for item in basket or ()))
    if max_len:
        options = {**options, "min_len": 1, "max_len": max_len}
    taxonomy = build_taxonomy("child parent", *edges)
    actual = build_basket_frame(baskets).mine.itemsets(taxonomy=taxonomy, **options)
    assert to_itemset_counts(actual) == reference.mine_itemsets(
        baskets, ancestors=ancestors, **options
    )


def test_null_level_is_skipped():
    taxonomy = build_taxonomy("item sub dept", ("tea", None, "food"), ("jam", "spread", "food"))
    expected = {"food": 3, "tea": 2, "jam": 1, "spread": 1}
    assert count_items(build_baskets("tea", "tea", "jam"), taxonomy) == expected


@pytest.mark.parametrize("backend", ["memory", pm.Batches(2000)])
@pytest.mark.parametrize(
    "dtype", [pl.String, pl.Categorical("shop"), pl.Enum(["salami", "ham"])], ids=str
)
def test_item_and_category_of_one_name_are_distinct(dtype, backend):
    baskets = build_baskets("ham", "salami", "salami").cast(pl.List(dtype))
    taxonomy = build_taxonomy("item category", ("ham", "ham"), ("salami", "ham")).cast(dtype)
    expected = {"category=ham": 3, "salami": 2, "ham": 1}
    assert count_items(baskets, taxonomy, backend=backend) == expected


def test_qualified_names_are_the_same_in_rule_verbs():
    baskets = build_baskets("ham bread", "salami bread", "salami bread", "jam")
    taxonomy = build_taxonomy("item category", ("ham", "ham"), ("salami", "ham"))
    rules = baskets.mine.rules(min_count=3, taxonomy=taxonomy, consequent="bread")
    assert rules["antecedent"].to_list() == [["category=ham"]]
    assert_frame_equal(baskets.mine.score_rules(rules, taxonomy=taxonomy), rules)
    recommendations = build_baskets("salami").mine.recommend(rules, taxonomy=taxonomy)
    assert recommendations["recommendations"][0][0]["item"] == "bread"


def test_subcategory_in_two_departments_does_not_join_them():
    taxonomy = build_taxonomy("item sub dept", ("tea", "other", "drink"), ("jam", "other", "food"))
    expected = {"other": 3, "tea": 2, "drink": 2, "jam": 1, "food": 1}
    assert count_items(build_baskets("tea", "tea", "jam"), taxonomy) == expected


def test_overlapping_integer_levels_raise():
    baskets, taxonomy = (
        build_basket_frame([[1], [1], [2]]),
        build_taxonomy("product category", (1, 2), (2, 3)),
    )
    with pytest.raises(ValueError, match='2 occurs in "category".*pl.String'):
        count_items(baskets, taxonomy)
    counts = count_items(baskets.cast(pl.List(pl.String)), taxonomy.cast(pl.String))
    assert counts == {"1": 2, "category=2": 2, "2": 1, "3": 1}
    with pytest.raises(ValueError, match='"category".*Int8'):
        count_items(baskets.cast(pl.List(pl.Int8)), build_taxonomy("product category", (1, 999)))


@pytest.mark.parametrize("backend", ["memory", pm.Batches(2000)])
@pytest.mark.parametrize(
    ("columns", "rows", "message"),
    [
        ("category item", [("drink", "tea")], "contains 'tea'.*Order the columns"),
        ("item category", [("tea", "jam")], "contains 'jam'.*add a row"),
        ("item category", [("TEA", "drink")], "No item.*`taxonomy`.*item"),
        ("child parent", [("drink", "tea")], "No item.*`taxonomy`"),
        ("a b", [("tea", "drink"), ("drink", "food")], "ambiguous: 'drink'.*child"),
        ("a b", [("tea", "tea"), ("jam", "b=tea")], "two nodes named 'b=tea'"),
        ("child parent", [("tea", "jam"), ("jam", "tea")], "own ancestor"),
    ],
)
def test_invalid_taxonomy_raises(columns, rows, message, backend):
    with pytest.raises(ValueError, match=message):
        count_items(build_baskets("tea", "jam"), build_taxonomy(columns, *rows), backend=backend)


def test_score_rules_rejects_reversed_edge_list():
    baskets = build_baskets("tea jam")
    taxonomy = build_taxonomy("child parent", ("drink", "tea"))
    with pytest.raises(ValueError, match='No item.*"child"'):
        baskets.mine.score_rules(baskets.mine.rules(min_count=1), taxonomy=taxonomy)


def test_groceries_hierarchy(data):
    baskets = pl.read_parquet(data / "baskets/groceries.parquet")
    taxonomy = pl.read_parquet(data / "tables/groceries_hierarchy.parquet")
    counts = count_items(baskets, taxonomy)
    assert counts["sausage"] == 924
    item_rows = (
        baskets.with_row_index().explode("items").join(taxonomy, left_on="items", right_on="item")
    )
    for level in ("level2", "level1"):
        for name, expected in item_rows.group_by(level).agg(pl.col("index").n_unique()).rows():
            assert counts.get(f"{level}={name}", counts[name]) == expected
