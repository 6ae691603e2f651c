"""Itemsets and rules against pyfim, rusket and mlxtend, and their costs in time and memory."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import polars_mine as pm
from benchmarks.datasets import generate_baskets
from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    get_dataset_path,
    get_peak_gigabytes,
    measure_added_bytes,
    measure_best_seconds,
    measure_seconds,
    read_dataset,
)
from polars_mine.core.encoding import encode_values
from polars_mine.patterns.thresholds import compute_min_counts

SUPPORTS = {
    "chess": 0.5,
    "mushroom": 0.1,
    "connect": 0.8,
    "retail": 0.0002,
    "T10I4D100K": 0.0005,
    "BMS-WebView-1": 0.00062,
    "groceries": 0.0003,
    "adult": 0.008,
}
CONDENSED_SUPPORTS = {
    "chess": 0.5,
    "connect": 0.4,
    "retail": 0.0001,
    "T10I4D100K": 0.0002,
    "adult": 0.002,
}


def read_baskets(name: str, dtype: pl.DataType) -> pl.DataFrame:
    frame = read_dataset(f"baskets/{name}")
    if frame.schema["items"].inner == pl.String and dtype != pl.String:
        frame = frame.cast(pl.List(pl.Categorical)).select(pl.col("items").to_physical())
    return frame.cast(pl.List(dtype))


def compute_min_count(support: float, basket_count: int) -> int:
    return int(compute_min_counts(support, None, np.array([basket_count]))[0])


def summarize_counts(counts: object, basket_count: int) -> list[int]:
    """Return the number and sum of `counts`, without items in every basket, which pyfim omits."""
    counts = np.asarray(counts, np.int64)
    return [int((counts < basket_count).sum()), int(counts[counts < basket_count].sum())]


def prepare_our_itemsets(
    name: str, dtype: pl.DataType, support: float, kind: str
) -> Implementation:
    frame = read_baskets(name, dtype)
    run_job = partial(frame.mine.itemsets, min_support=support, kind=kind)
    return Implementation(run_job, lambda result: summarize_counts(result["count"], frame.height))


def prepare_pyfim_itemsets(
    algorithm: str, name: str, dtype: pl.DataType, support: float, kind: str
) -> Implementation:
    import fim

    lists = read_baskets(name, dtype)["items"].to_list()
    target = {"all": "s", "closed": "c", "maximal": "m"}[kind]
    run_job = partial(
        getattr(fim, algorithm), lists, target=target, supp=-compute_min_count(support, len(lists))
    )
    return Implementation(
        run_job, lambda result: summarize_counts([count for _, count in result], len(lists))
    )


def prepare_rusket_itemsets(
    name: str, dtype: pl.DataType, support: float, kind: str
) -> Implementation:
    import rusket
    from scipy.sparse import csr_matrix

    lists = read_baskets(name, dtype)["items"].list.unique().list.sort()
    offsets = np.concatenate([[0], lists.list.len().cum_sum()])
    items = lists.explode().to_numpy().astype(np.int32)
    matrix, basket_count = csr_matrix((np.ones(len(items), np.uint8), items, offsets)), len(lists)
    run_job = partial(
        rusket.fpgrowth,
        matrix,
        (compute_min_count(support, basket_count) - 0.5) / basket_count,
        use_colnames=False,
    )
    return Implementation(
        run_job,
        lambda result: summarize_counts(
            np.rint(result["support"].to_numpy() * basket_count), basket_count
        ),
    )


def define_itemset_benchmark(
    job: str, *case: object, target: float, mean_target: float | None = None
) -> ComparisonBenchmark:
    name, dtype, support, kind = case
    peers = {
        f"pyfim {algorithm}": partial(prepare_pyfim_itemsets, algorithm, *case)
        for algorithm in ("fpgrowth", "eclat")
    }
    if kind == "all" and dtype != pl.String:
        peers["rusket"] = partial(prepare_rusket_itemsets, *case)
    if kind != "all" and name in ("chess", "connect"):  # where its eclat is many times slower
        del peers["pyfim eclat"]
    label = f"{name}, {support:g}" + (f", {kind}" if kind != "all" else "")
    return ComparisonBenchmark(
        job, label, partial(prepare_our_itemsets, *case), peers, target, mean_target
    )


def prepare_our_rules(name: str, support: float, confidence: float) -> Implementation:
    frame = read_dataset(f"baskets/{name}")
    options = {"min_confidence": confidence, "max_len": 10, "max_consequent_len": 1}
    return Implementation(
        partial(frame.mine.rules, min_support=support, **options), summarize_rule_counts
    )


def summarize_rule_counts(rules: pl.DataFrame) -> list[int]:
    return [rules.height, rules["count"].sum()]


def prepare_pyfim_rules(
    lists: list[list[str]], support: float, confidence: float
) -> Implementation:
    import fim

    limits = {
        "supp": -compute_min_count(support, len(lists)),
        "conf": 100 * confidence,
        "zmin": 2,
        "zmax": 10,
    }
    run_job = partial(fim.arules, lists, mode="o", report="aCl", **limits)
    return Implementation(run_job, lambda rules: [len(rules), sum(rule[2] for rule in rules)])


def define_rule_benchmark(name: str, support: float, confidence: float) -> ComparisonBenchmark:
    def prepare_peer() -> Implementation:
        return prepare_pyfim_rules(
            read_dataset(f"baskets/{name}")["items"].to_list(), support, confidence
        )

    prepare_ours, case = (
        partial(prepare_our_rules, name, support, confidence),
        f"{name}, {support:g}, {confidence:g}",
    )
    return ComparisonBenchmark(
        "Rules with one consequent", case, prepare_ours, {"pyfim": prepare_peer}, 3
    )


def scan_invoices() -> pl.LazyFrame:
    lines = pl.scan_parquet(get_dataset_path("orders/online_retail"))
    return lines.mine.baskets("Description", per="InvoiceNo")


def prepare_our_chain(**options: int) -> Implementation:
    def run_job() -> pl.DataFrame:
        itemsets = scan_invoices().mine.itemsets(min_support=0.01)
        return itemsets.mine.rules(min_confidence=0.3, **options).collect()

    return Implementation(run_job, summarize_rule_counts)


def prepare_mlxtend_chain() -> Implementation:
    import pandas as pd
    from mlxtend.frequent_patterns import association_rules, fpgrowth

    lists = scan_invoices().collect()["items"]
    codes, names = encode_values(lists.explode())
    one_hot = np.zeros((len(lists), len(names)), bool)
    one_hot[np.repeat(np.arange(len(lists)), lists.list.len()), codes] = True
    table = pd.DataFrame(one_hot, columns=names.to_list())

    def run_job() -> pd.DataFrame:
        return association_rules(fpgrowth(table, 0.01, use_colnames=True), min_threshold=0.3)

    return Implementation(
        run_job, lambda rules: [len(rules), np.rint(rules["support"] * len(table)).sum()]
    )


def measure_group_overhead() -> float:
    """Time 10,000 groups against one call on the same rows that finds as many itemsets."""
    frame = generate_baskets(1_000_000)
    frame = frame.with_columns(g=np.random.default_rng(0).integers(0, 10_000, frame.height))
    mine_groups = partial(frame.mine.itemsets, min_support=0.04, by="g")
    equivalent_count = frame.mine.itemsets(top_k=mine_groups().height)["count"].min()
    return measure_best_seconds(mine_groups) / measure_best_seconds(
        partial(frame.mine.itemsets, min_count=equivalent_count)
    )


def measure_growth(basket_count: int) -> float:
    runs = (
        partial(generate_baskets(basket_count).mine.itemsets, min_support=0.0005)
        for basket_count in (basket_count, 10 * basket_count)
    )
    small_seconds, large_seconds = map(measure_best_seconds, runs)
    return large_seconds / small_seconds


def measure_small_call(verb: str) -> float:
    frame = generate_baskets(10, item_count=20).cast(pl.List(pl.String))
    return 1000 * measure_best_seconds(partial(getattr(frame.mine, verb), min_count=2), 20)


def measure_working_memory(make_frame: Callable[[], pl.DataFrame], **options: float) -> float:
    """Return the peak of the memory that a call adds, over the size of its input and output."""
    generate_baskets(20_000).mine.itemsets(min_count=5)
    frame = make_frame()
    run_job = partial(frame.mine.itemsets, **options)
    return measure_added_bytes(run_job) / (frame.estimated_size() + run_job().estimated_size())


def generate_long_basket() -> pl.DataFrame:
    long_basket = pl.DataFrame({"items": [list(range(10_000))]}, {"items": pl.List(pl.UInt32)})
    return pl.concat([generate_baskets(1_000_000, 10_000), long_basket], rechunk=True)


def measure_import_milliseconds() -> float:
    script = "import polars, time; t = time.time(); import polars_mine; print(time.time() - t)"
    return 1000 * min(
        float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(3)
    )


def measure_example_seconds() -> float:
    command = [sys.executable, Path(__file__).parents[2] / "examples" / "market_basket.py"]
    return measure_best_seconds(
        partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    )


def measure_refusal_seconds() -> float:
    """Return the longest time that any exploding input takes to be refused."""
    generate_baskets(100).mine.itemsets(min_count=5)
    dense_baskets = [[item for item in range(40) if item != row] for row in range(40)]

    def assert_refused(lists: list[list[int]], **options: object) -> None:
        with suppress(pm.LimitError):
            pl.DataFrame({"items": lists, "store": "a"}).mine.itemsets(**options)
            raise AssertionError("the input was not refused")

    return max(
        measure_seconds(partial(assert_refused, dense_baskets, min_count=1)),
        measure_seconds(partial(assert_refused, [list(range(40))], min_count=1)),
        measure_seconds(
            partial(assert_refused, [list(range(30))] * 6, min_support=0.01, by="store")
        ),
    )


def measure_refusal_gigabytes() -> float:
    measure_refusal_seconds()
    return get_peak_gigabytes()


CHAIN, COSTS, MEMORY = "Order lines to rules", "Costs of itemsets", "Memory over input plus output"
BENCHMARKS = [
    ComparisonBenchmark(
        CHAIN,
        "online_retail, 0.01, 0.3, one consequent",
        partial(prepare_our_chain, max_consequent_len=1),
        {
            "pyfim": lambda: prepare_pyfim_rules(
                scan_invoices().collect()["items"].to_list(), 0.01, 0.3
            )
        },
        2,
    ),
    ComparisonBenchmark(
        CHAIN, "online_retail, 0.01, 0.3", prepare_our_chain, {"mlxtend": prepare_mlxtend_chain}, 30
    ),
    *(
        define_itemset_benchmark(
            "Itemsets of integers", name, pl.UInt32, support, "all", target=2, mean_target=4
        )
        for name, support in SUPPORTS.items()
    ),
    *(
        define_itemset_benchmark("Itemsets of strings", name, pl.String, support, "all", target=2)
        for name, support in SUPPORTS.items()
    ),
    *(
        define_itemset_benchmark(
            "Closed and maximal itemsets", name, pl.UInt32, support, kind, target=1, mean_target=2
        )
        for kind in ("closed", "maximal")
        for name, support in CONDENSED_SUPPORTS.items()
    ),
    define_rule_benchmark("adult", 0.01, 0.6),
    define_rule_benchmark("groceries", 0.001, 0.5),
    define_rule_benchmark("groceries", 0.0003, 0.5),
    ThresholdBenchmark(
        COSTS, "10,000 groups over one call, 1M baskets", measure_group_overhead, "x", 3
    ),
    ThresholdBenchmark(COSTS, "1M baskets over 100,000", partial(measure_growth, 100_000), "x", 12),
    ThresholdBenchmark(COSTS, "10M baskets over 1M", partial(measure_growth, 1_000_000), "x", 12),
    ThresholdBenchmark(
        COSTS, "`itemsets` on ten baskets", partial(measure_small_call, "itemsets"), "ms", 3
    ),
    ThresholdBenchmark(
        COSTS, "`rules` on ten baskets", partial(measure_small_call, "rules"), "ms", 3
    ),
    ThresholdBenchmark(
        COSTS,
        f"{MEMORY}, 2M baskets",
        partial(measure_working_memory, partial(generate_baskets, 2_000_000), min_support=0.0005),
        "x",
        3,
    ),
    ThresholdBenchmark(
        COSTS,
        f"{MEMORY}, 1M distinct items",
        partial(
            measure_working_memory, partial(generate_baskets, 2_000_000, 1_000_000), min_count=5
        ),
        "x",
        3,
    ),
    ThresholdBenchmark(
        COSTS,
        f"{MEMORY}, a basket of 10,000",
        partial(measure_working_memory, generate_long_basket, min_count=50),
        "x",
        3,
    ),
    ThresholdBenchmark(COSTS, "`import polars_mine`", measure_import_milliseconds, "ms", 50),
    ThresholdBenchmark(COSTS, "The example, as a process", measure_example_seconds, "s", 1.5),
    ThresholdBenchmark(COSTS, "Refusing an exploding input", measure_refusal_seconds, "s", 2),
    ThresholdBenchmark(COSTS, "Peak memory while refusing", measure_refusal_gigabytes, "GB", 2),
]
