import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.patterns.datasets import baskets_strategy, build_basket_frame, parse_baskets
from tests.reference import rules as reference


@given(baskets_strategy, st.integers(1, 4), st.integers(0, 9))
def test_metrics_equal_the_definition(baskets, top_k, seed):
    itemsets = [sorted({*(basket or ())} - {None}) for basket in baskets]
    itemsets = [items for items in itemsets if len(items) > 1]
    rules = build_basket_frame(itemsets[::2]).mine.rules(min_count=1, max_len=3)
    result = build_basket_frame(baskets).mine.evaluate_recommendations(
        rules, top_k=top_k, seed=seed
    )
    if not itemsets:
        assert result.is_empty()
        return
    catalog_size, rng = len(reference.rank_items(itemsets)), np.random.default_rng(seed)
    hidden_items = [items.pop(int(rng.random() * len(items))) for items in itemsets]
    entries = (
        reference.recommend_items(items, rules.to_dicts(), top_k, "confidence")
        for items in itemsets
    )
    ranked_items = reference.rank_items(itemsets)
    item_lists = {
        "rules": [[entry["item"] for entry in basket_entries] for basket_entries in entries],
        "popularity": [
            [item for item in ranked_items if item not in items][:top_k] for items in itemsets
        ],
    }
    assert result["method"].to_list() == list(item_lists)
    for row, lists in zip(result.drop("method").rows(), item_lists.values()):
        assert row == pytest.approx(
            reference.compute_ranking_metrics(hidden_items, lists, catalog_size)
        )


def test_fallback_covers_the_baskets_that_match_no_rule():
    baskets = parse_baskets("pq x5, yz x5")
    rules, fallback = baskets.head(5).mine.rules(min_count=1), baskets.mine.itemsets(min_count=1)
    hit_rates = [
        baskets.mine.evaluate_recommendations(rules, fallback=itemsets)["hit_rate"][0]
        for itemsets in (None, fallback)
    ]
    assert hit_rates == [0.5, 1]
