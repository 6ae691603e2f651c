"""Small basket frames and Hypothesis strategies for the itemset and rule tests."""

import polars as pl
from hypothesis import strategies as st

CUISINES = "IM IOF IMO AM O IMO AM IOF IMO AM"


def parse_baskets(text):
    """Parse "pq x2, r" as the baskets [p, q], [p, q] and [r], and "pq r" as [p, q] and [r]."""
    if "," not in text and " x" not in text:
        return pl.DataFrame({"items": [list(word) for word in text.split()]})
    entries = (entry.strip().partition(" x") for entry in text.split(","))
    return pl.DataFrame(
        {
            "items": [
                list(letters)
                for letters, _, repeat_count in entries
                for _ in range(int(repeat_count or 1))
            ]
        }
    )


def to_string_counts(itemsets):
    return {"".join(items): count for items, count in itemsets["itemset", "count"].rows()}


def to_itemset_counts(itemsets):
    counts = {frozenset(items): count for items, count in itemsets["itemset", "count"].rows()}
    assert len(counts) == itemsets.height
    return counts


def build_basket_frame(baskets, weights=None):
    frame = pl.DataFrame({"items": baskets}, schema={"items": pl.List(pl.Int64)})
    return frame.with_columns(w=pl.Series(weights, dtype=pl.Int64)) if weights else frame


item_strategy = st.integers(0, 6)
item_list_strategy = st.lists(item_strategy, max_size=2)
basket_strategy = st.lists(item_strategy | item_strategy | st.none(), max_size=8) | st.sets(
    item_strategy, min_size=3
).map(list)
baskets_strategy = st.lists(basket_strategy | basket_strategy | st.none(), min_size=1, max_size=14)
mining_options_strategy = st.fixed_dictionaries(
    {
        "min_count": st.integers(1, 3),
        "kind": st.sampled_from(["all", "closed", "maximal", "generators"]),
    },
    optional={
        "min_support": st.sampled_from([0.1, 0.25, 1 / 3]),
        "top_k": st.integers(1, 12),
        "min_len": st.integers(1, 3),
        "max_len": st.integers(3, 4),
        "containing": st.lists(st.integers(0, 4), max_size=2),
        "exclude": st.lists(st.integers(5, 7), max_size=1),
        "min_all_confidence": st.sampled_from([0.3, 0.5]),
        "min_cross_support": st.sampled_from([0.5, 0.75]),
    },
)
