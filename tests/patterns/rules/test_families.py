from itertools import combinations

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.patterns.datasets import build_basket_frame, parse_baskets
from tests.reference import rules as reference


@given(
    st.lists(st.lists(st.integers(0, 11), max_size=6) | st.none(), min_size=1, max_size=14),
    st.integers(1, 40),
    st.none() | st.integers(1, 3),
    st.booleans(),
)
def test_families_equal_the_definition(baskets, stride, top_k, uses_baskets):
    frame = build_basket_frame(baskets)
    rules = frame.mine.rules(min_count=1, max_len=4)[::stride]
    summary = rules.mine.summarize_rules(
        baskets=frame if uses_baskets else None, top_k=top_k, rank_by="lift"
    )
    ranked_rules = rules.sort("lift", "confidence", descending=True, maintain_order=True)
    expected = reference.summarize_rules(
        baskets, ranked_rules["antecedent", "consequent"].rows(), uses_baskets
    )
    rows = summary["antecedent", "consequent", "family_items", "rule_count"].rows()
    assert [((lhs, rhs), *family) for lhs, rhs, *family in rows] == expected[:top_k]


def test_a_best_seller_does_not_chain_families():
    rules = parse_baskets("abm x8, ab x2, cdm x7, cd x2, m x20, z x10").mine.rules(min_count=2)
    assert rules.mine.summarize_rules()["family_items"].to_list() == [list("abm"), list("cdm")]


def test_baskets_merge_families_without_a_shared_item():
    frame = parse_baskets("abcdefgh x5, yz x3")
    rules = pl.DataFrame({"antecedent": list("acegy"), "consequent": list("bdfhz")})
    rules = frame.mine.score_rules(rules.select(pl.all().str.split("")))
    assert rules.mine.summarize_rules().height == 5
    assert rules.mine.summarize_rules(baskets=frame, top_k=2)["rule_count"].to_list() == [4, 1]
    with pytest.raises(ValueError, match="must be the baskets that were mined"):
        rules.mine.summarize_rules(baskets=frame.head(3))


@pytest.mark.compiled
def test_online_retail_gives_twenty_different_rules(data):
    lines = pl.read_parquet(data / "orders/online_retail.parquet").filter(pl.col("Quantity") > 0)
    baskets = lines.mine.baskets("StockCode", per="InvoiceNo")
    summary = baskets.mine.rules(min_support=0.01).mine.summarize_rules(baskets=baskets)
    itemsets = [{*lhs, *rhs} for lhs, rhs in summary["antecedent", "consequent"].rows()]
    assert len(itemsets) == 20
    assert all(2 * len(a & b) <= min(len(a), len(b)) for a, b in combinations(itemsets, 2))
