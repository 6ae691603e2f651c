"""Basket and itemset lengths around the SIMD block size and the other kernel thresholds."""

from collections import Counter
from itertools import combinations

import numpy as np
import polars as pl
import pytest


def to_tuple_counts(actual):
    assert actual["itemset"].is_unique().all()
    return {tuple(items): count for items, count in actual["itemset", "count"].rows()}


@pytest.mark.compiled
@pytest.mark.parametrize("algorithm", ["eclat", "fpgrowth"])
@pytest.mark.parametrize("item_count", [63, 64, 70])
def test_triples_in_baskets_of_every_length(item_count, algorithm):
    rng = np.random.default_rng(item_count)
    lengths = [*range(0, 70, 3), 16, 32, 47, 49, *[6] * 1500]
    baskets = [(item_count * rng.random(n) ** 2).astype(int).tolist() for n in lengths]
    counts = Counter(
        subset
        for basket in baskets
        for n in (1, 2, 3)
        for subset in combinations(sorted({*basket}), n)
    )
    actual = pl.DataFrame({"items": baskets}).mine.itemsets(
        min_count=3, max_len=3, algorithm=algorithm
    )
    assert to_tuple_counts(actual) == {
        items: count for items, count in counts.items() if count >= 3
    }


@pytest.mark.parametrize("size", [16, 17, 32, 33, 34])
def test_long_itemsets_are_sorted(size):
    items = np.random.default_rng(size).permutation(100)[:size].tolist()
    frame = pl.DataFrame({"items": [items, items[::-1], items[2:]]})
    actual = frame.mine.itemsets(min_count=2, min_len=size - 2)
    subsets = [
        subset for n in range(size - 2, size + 1) for subset in combinations(sorted(items), n)
    ]
    assert to_tuple_counts(actual) == {
        subset: 2 + (set(subset) <= set(items[2:])) for subset in subsets
    }


@pytest.mark.compiled
def test_counts_are_exact_with_large_weights():
    baskets = [[first_item, first_item + 1, first_item + 2] for first_item in range(1200)]
    frame = pl.DataFrame({"items": [*baskets, list(range(1202))], "w": [1] * 1200 + [2**53 - 1300]})
    actual = frame.mine.itemsets(min_count=2**53 - 1298, weight="w", max_len=2)
    extra_counts = Counter(
        subset for basket in baskets for n in (1, 2) for subset in combinations(basket, n)
    )
    assert to_tuple_counts(actual) == {
        subset: 2**53 - 1300 + n for subset, n in extra_counts.items() if n >= 2
    }
