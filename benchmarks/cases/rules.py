"""Sequential patterns against rusket, and the costs of pruning, recounting and recommending."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.cases.itemsets import compute_min_count
from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    get_peak_gigabytes,
    measure_best_seconds,
    measure_seconds,
    read_dataset,
)
from polars_mine.core.arrays import compute_offsets, flatten_lists, gather_list_series

SUPPORTS = {"sign": 0.1, "kosarak_70k": 0.003, "msnbc": 0.02}
MILLION_RULE_OPTIONS = {
    "groceries": {"min_count": 3, "min_confidence": 0.25},
    "mushroom": {"min_support": 0.11, "max_consequent_len": 1},
}


def summarize_counts(counts: Any) -> list[int]:
    return [len(counts), int(counts.sum())]


def prepare_our_patterns(name: str, support: float) -> Implementation:
    run = partial(read_dataset(f"sequences/{name}").mine.sequential_patterns, min_support=support)
    return Implementation(run, lambda result: summarize_counts(result["count"]))


def prepare_rusket_patterns(name: str, support: float) -> Implementation:
    from rusket import PrefixSpan

    offsets, events = flatten_lists(read_dataset(f"sequences/{name}")["events"])
    matrix = offsets.astype(np.uintp), events.list.first().to_numpy()
    miner = PrefixSpan(matrix, compute_min_count(support, len(offsets) - 1))
    return Implementation(miner.mine, lambda result: summarize_counts(result["support"]))


def measure_pruning_ratio(name: str, method: str) -> float:
    baskets = read_dataset(f"baskets/{name}")
    mine_rules = partial(baskets.mine.rules, **MILLION_RULE_OPTIONS[name])
    rules = mine_rules()
    assert rules.height >= 1_000_000, rules.height
    prune_rules = partial(rules.mine.prune_rules, method, baskets=baskets)
    return measure_best_seconds(prune_rules, 2) / measure_best_seconds(mine_rules, 2)


def measure_top_k_ratio(name: str) -> float:
    """Return the time to find the top 1,000 rules, over that of mining at their lowest count."""
    baskets = read_dataset(f"baskets/{name}")
    find_top_rules = partial(baskets.mine.rules, top_k=1000)
    mine_rules = partial(baskets.mine.rules, min_count=find_top_rules()["count"].min())
    return measure_best_seconds(find_top_rules, 5) / measure_best_seconds(mine_rules, 5)


def mine_grocery_rules() -> pl.DataFrame:
    return (
        read_dataset("baskets/groceries").mine.rules(min_count=5, min_confidence=0.3).head(100_000)
    )


def generate_grocery_baskets(basket_count: int, seed: int = 0) -> pl.DataFrame:
    """Return new baskets, each a random half of two real ones."""
    real_baskets, rng = read_dataset("baskets/groceries")["items"], np.random.default_rng(seed)
    offsets, items = flatten_lists(
        real_baskets.gather(rng.integers(0, len(real_baskets), 2 * basket_count))
    )
    keep_mask = rng.random(len(items)) < 0.5
    sampled_baskets = gather_list_series(
        compute_offsets(keep_mask)[offsets[::2]], items, np.flatnonzero(keep_mask)
    )
    return sampled_baskets.to_frame("items")


def measure_million_baskets(verb: str) -> float:
    rules, baskets = mine_grocery_rules(), generate_grocery_baskets(1_000_000)
    assert rules.height == 100_000
    getattr(baskets.head(1000).mine, verb)(rules)
    return measure_seconds(partial(getattr(baskets.mine, verb), rules))


def measure_streaming_growth(verb: str) -> float:
    """Return the peak memory from scan to sink on 5M baskets, over that on 1M."""
    rules, peaks = mine_grocery_rules().head(1000), []
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{seed}.parquet") for seed in range(50)]
        for seed, path in enumerate(paths):
            generate_grocery_baskets(100_000, seed).write_parquet(path)
        for input_paths in (paths[:10], paths):
            getattr(pl.scan_parquet(input_paths).mine, verb)(rules).sink_parquet(
                Path(directory, "result")
            )
            peaks.append(get_peak_gigabytes())
    return peaks[1] / peaks[0]


PRUNING, USING = "Pruning a million rules, over mining them", "Using rules"
TOP_K = "The top 1,000 rules, over mining at the count that they reach"
BENCHMARKS = [
    *(
        ThresholdBenchmark(TOP_K, f"{name}, top_k", partial(measure_top_k_ratio, name), "x", 3)
        for name in ("retail", "groceries", "T10I4D100K", "mushroom")
    ),
    *(
        ComparisonBenchmark(
            "Sequential patterns",
            f"{name}, {support:g}",
            partial(prepare_our_patterns, name, support),
            {"rusket": partial(prepare_rusket_patterns, name, support)},
            target=1,
            mean_target=5,
        )
        for name, support in SUPPORTS.items()
    ),
    *(
        ThresholdBenchmark(
            PRUNING, f"{name}, {method}", partial(measure_pruning_ratio, name, method), "x", 5
        )
        for name in MILLION_RULE_OPTIONS
        for method in ("redundant", "significant", "productive")
    ),
    *(
        ThresholdBenchmark(USING, f"`{verb}`, {case}", partial(measure, verb), unit, maximum)
        for case, measure, unit, maximum in (
            ("1M baskets and 100,000 rules", measure_million_baskets, "s", 10),
            ("scan to sink: peak memory on 5M baskets over 1M", measure_streaming_growth, "x", 1.5),
        )
        for verb in ("recommend", "score_rules")
    ),
]
