import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.patterns.datasets import parse_baskets

TAXONOMY = pl.DataFrame({"child": list("abXc"), "parent": list("XXTY")})
BASKETS = parse_baskets("acd x20, bcd x20, a x9, bd x9, c x9, d x20, e x20")
BASKETS = pl.concat([BASKETS, BASKETS.clear(1)])
RULES = BASKETS.mine.rules(min_count=5, min_confidence=0.6, taxonomy=TAXONOMY)
ANCESTORS = {"a": "XT", "b": "XT", "c": "Y"}
EXTENDED_BASKETS = pl.DataFrame(
    {
        "items": [
            basket and [name for item in basket for name in item + ANCESTORS.get(item, "")]
            for basket in BASKETS["items"].to_list()
        ]
    }
)


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(list("abcde"))])
def test_baskets_are_extended_with_ancestors(engine, dtype):
    baskets, options = BASKETS.lazy().cast(pl.List(dtype)), {"taxonomy": TAXONOMY.lazy()}
    assert_frame_equal(baskets.mine.score_rules(RULES, **options).collect(engine=engine), RULES)
    recommendations = baskets.mine.recommend(RULES, **options).collect(engine=engine)
    is_product = pl.element().struct["item"].is_in(list("abcde"))
    unfiltered = EXTENDED_BASKETS.mine.recommend(RULES, top=None)["recommendations"]
    products = unfiltered.list.filter(is_product).list.head(5)
    assert (
        recommendations["recommendations"].to_list() == products.to_list() != unfiltered.to_list()
    )
    actual = RULES.lazy().mine.prune_rules("productive", baskets=baskets, **options)
    expected = RULES.mine.prune_rules("productive", baskets=EXTENDED_BASKETS)
    assert 0 < expected.height < RULES.height
    assert_frame_equal(actual.collect(engine=engine), expected)


def test_itemsets_are_measured_across_levels():
    pairs = BASKETS.mine.itemsets(min_count=5, min_len=2, taxonomy=TAXONOMY)
    actual = pairs.mine.measures(baskets=BASKETS, taxonomy=TAXONOMY)
    assert_frame_equal(actual, pairs.mine.measures(baskets=EXTENDED_BASKETS))


def test_edge_columns_are_matched_by_name():
    reordered_taxonomy = TAXONOMY.select("parent", "child")
    assert_frame_equal(
        BASKETS.mine.rules(min_count=5, min_confidence=0.6, taxonomy=reordered_taxonomy), RULES
    )
