"""Related items against a SciPy sparse product, and high-utility itemsets against rusket."""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.harness import ComparisonBenchmark, Implementation, read_dataset
from polars_mine.core.arrays import flatten_lists
from polars_mine.core.encoding import encode_values

TOP_K, MIN_COUNT = 10, 2
UTILITY_OPTIONS = {"min_utility": 30_000, "max_len": 2}


def read_baskets(name: str) -> pl.DataFrame:
    """Return baskets. online_retail has its sales only, since rusket cannot mine returns."""
    if name != "online_retail":
        return read_dataset(f"baskets/{name}")
    lines = read_dataset("orders/online_retail").filter(
        pl.col("Quantity") > 0, pl.col("UnitPrice") > 0
    )
    lines = lines.with_columns(revenue=pl.col("Quantity") * pl.col("UnitPrice"))
    return lines.mine.baskets("StockCode", per="InvoiceNo", utility="revenue")


def summarize_values(values) -> list[float]:
    return [len(values), float(values.sum())]


def prepare_our_related_items(name: str, rank_by: str) -> Implementation:
    find_pairs = partial(read_baskets(name).mine.find_related_items, rank_by=rank_by)
    return Implementation(find_pairs, lambda result: summarize_values(result["score"]))


def prepare_scipy_related_items(name: str, rank_by: str) -> Implementation:
    from scipy.sparse import csr_array

    offsets, items = flatten_lists(read_baskets(name)["items"])
    codes = encode_values(items).codes.astype(np.int32)
    baskets = csr_array((np.ones(len(codes), np.int32), codes, offsets.astype(np.int32)))

    def find_top_scores() -> np.ndarray:
        pairs = baskets.T.tocsr() @ baskets
        supports = pairs.diagonal().astype(float)
        top_scores = []
        for item in np.flatnonzero(supports >= MIN_COUNT):
            row = slice(pairs.indptr[item], pairs.indptr[item + 1])
            partners, scores = pairs.indices[row], pairs.data[row]
            is_kept = (scores >= MIN_COUNT) & (partners != item)
            partners, scores = partners[is_kept], scores[is_kept]
            if rank_by == "cosine":
                scores = scores / np.sqrt(supports[item] * supports[partners])
            if len(scores) > TOP_K:
                scores = scores[np.argpartition(scores, -TOP_K)[-TOP_K:]]
            top_scores.append(scores)
        return np.concatenate(top_scores)

    return Implementation(find_top_scores, summarize_values)


def prepare_our_utility_itemsets() -> Implementation:
    run = partial(read_baskets("online_retail").mine.find_utility_itemsets, **UTILITY_OPTIONS)
    return Implementation(run, lambda result: summarize_values(result["utility"]))


def prepare_rusket_utility_itemsets() -> Implementation:
    from rusket.miners.hupm import HUPM

    baskets = read_baskets("online_retail")
    items = baskets["items"].cast(pl.List(pl.Categorical)).to_physical().to_list()
    run = HUPM(items, baskets["utilities"].to_list(), **UTILITY_OPTIONS).mine
    return Implementation(run, lambda result: summarize_values(result["utility"]))


BENCHMARKS = [
    *(
        ComparisonBenchmark(
            "Related items",
            f"{name}, top {TOP_K} by {rank_by}",
            partial(prepare_our_related_items, name, rank_by),
            {"SciPy": partial(prepare_scipy_related_items, name, rank_by)},
            target=3,
        )
        for name in ("online_retail", "retail")
        for rank_by in ("count", "cosine")
    ),
    ComparisonBenchmark(
        "High-utility itemsets",
        "online_retail, revenue 30,000, two items at most",
        prepare_our_utility_itemsets,
        {"rusket": prepare_rusket_utility_itemsets},
        target=20,
        compare_results=lambda ours, peer: bool(np.allclose(ours, peer, 1e-5, 0)),
    ),
]
