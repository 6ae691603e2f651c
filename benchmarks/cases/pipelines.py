"""Whole processes, long chains from order lines to rules, and jobs that take a peer seconds."""

import compileall
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import polars_mine as pm
from benchmarks.cases.itemsets import (
    define_itemset_benchmark,
    prepare_our_chain,
    prepare_our_rules,
    prepare_pyfim_rules,
    summarize_rule_counts,
)
from benchmarks.datasets import generate_baskets
from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    get_dataset_path,
    get_peak_gigabytes,
    measure_best_seconds,
    read_dataset,
)

OUR_RULES_SCRIPT = """
import sys, polars as pl, polars_mine
baskets = pl.scan_parquet(sys.argv[1]).mine.baskets("Description", per="InvoiceNo")
rules = baskets.mine.rules(min_support=0.01, min_confidence=0.3, max_consequent_len=1)
print(rules.collect().height)
"""
PYFIM_RULES_SCRIPT = """
import sys, fim, polars as pl
items = pl.col("Description").drop_nulls().unique()
baskets = pl.scan_parquet(sys.argv[1]).group_by("InvoiceNo").agg(items).collect()
print(len(fim.arules(baskets["Description"].to_list(), supp=1, conf=30, zmin=2, mode="o")))
"""
OUR_KMEANS_SCRIPT = """
import sys, polars as pl, polars.selectors as cs, polars_mine
rows = pl.scan_parquet(sys.argv[1]).select(cs.numeric()).mine.normalize(cs.all())
print(rows.mine.kmeans(cs.all(), k=8).collect()["cluster"].n_unique())
"""
SKLEARN_KMEANS_SCRIPT = """
import sys, polars as pl, polars.selectors as cs
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler
rows = pl.read_parquet(sys.argv[1]).select(cs.numeric()).to_numpy()
print(len(set(KMeans(8, random_state=0).fit_predict(StandardScaler().fit_transform(rows)))))
"""
PRODUCT_COUNT, ORDERS_PER_FILE = 50_000, 1_000_000
RULE_OPTIONS = {"min_confidence": 0.3, "max_consequent_len": 1}


def prepare_script(script: str, dataset: str) -> Implementation:
    compileall.compile_dir(Path(pm.__file__).parent, quiet=1)  # as an installer does
    command = [sys.executable, "-c", script, get_dataset_path(dataset)]
    return Implementation(partial(subprocess.check_output, command), int)


def write_order_lines(order_count: int, dtype: type[pl.DataType]) -> tempfile.TemporaryDirectory:
    """Write Parquet files of about ten lines per order, from 200 stores."""
    directory = tempfile.TemporaryDirectory()
    products = pl.Series(
        [f"product {index:05} of the catalog"[: 18 + index % 11] for index in range(PRODUCT_COUNT)]
        if dtype == pl.String
        else range(PRODUCT_COUNT),
        dtype=dtype,
    )
    for seed, start in enumerate(range(0, order_count, ORDERS_PER_FILE)):
        baskets = generate_baskets(min(ORDERS_PER_FILE, order_count - start), PRODUCT_COUNT, seed)
        stores = np.random.default_rng(seed).integers(0, 200, baskets.height)
        lines = baskets.with_columns(order=start + pl.int_range(pl.len()), store=stores)
        lines = lines.explode("items")
        lines = lines.select("store", "order", product=products.gather(lines["items"]))
        lines.write_parquet(Path(directory.name, f"{seed:04}.parquet"))
    return directory


def mine_order_lines(
    directory: tempfile.TemporaryDirectory, min_count: int = 200, backend: str = "memory"
) -> pl.DataFrame:
    lines = pl.scan_parquet(directory.name)
    baskets = lines.mine.baskets("product", per="order", backend=backend)
    return baskets.mine.rules(min_count=min_count, backend=backend, **RULE_OPTIONS).collect()


def prepare_our_lines(dtype: type[pl.DataType]) -> Implementation:
    run_job = partial(mine_order_lines, write_order_lines(3_000_000, dtype))
    return Implementation(run_job, summarize_rule_counts)


def prepare_pyfim_lines(dtype: type[pl.DataType]) -> Implementation:
    import fim

    directory = write_order_lines(3_000_000, dtype)

    def run_job() -> list[tuple]:
        baskets = pl.scan_parquet(directory.name).group_by("order").agg("product").collect()
        lists = baskets["product"].to_list()
        return fim.arules(lists, supp=-200, conf=30, zmin=2, mode="o", report="aCl")

    return Implementation(run_job, summarize_pyfim_rules)


def prepare_pyfim_retail() -> Implementation:
    import fim

    def run_job() -> list[tuple]:
        lines = pl.scan_parquet(get_dataset_path("orders/online_retail"))
        baskets = lines.group_by("InvoiceNo").agg(pl.col("Description").drop_nulls()).collect()
        lists = baskets["Description"].to_list()
        return fim.arules(lists, supp=1, conf=30, zmin=2, mode="o", report="aCl")

    return Implementation(run_job, summarize_pyfim_rules)


def summarize_pyfim_rules(rules: list[tuple]) -> list[int]:
    return [len(rules), sum(rule[2] for rule in rules)]


def measure_string_overhead() -> float:
    string_seconds, integer_seconds = (
        measure_best_seconds(prepare_our_lines(dtype).run, 2) for dtype in (pl.String, pl.Int32)
    )
    return string_seconds / integer_seconds


def measure_late_filter_overhead() -> float:
    def mine_stores(lines: pl.LazyFrame) -> pl.LazyFrame:
        baskets = lines.mine.baskets("product", per="order", by="store")
        itemsets = baskets.mine.itemsets(min_count=5, by="store")
        return itemsets.mine.rules(by="store", **RULE_OPTIONS)

    with write_order_lines(500_000, pl.String) as directory:
        lines = pl.scan_parquet(directory)
        late_plan, early_plan = (
            mine_stores(lines).filter(store=7),
            mine_stores(lines.filter(store=7)),
        )
        assert late_plan.collect().equals(early_plan.collect())
        return measure_best_seconds(late_plan.collect) / measure_best_seconds(early_plan.collect)


def measure_batches_gigabytes(order_count: int) -> float:
    directory = write_order_lines(order_count, pl.String)
    assert mine_order_lines(directory, order_count // 15_000, "batches").height
    return get_peak_gigabytes()


def define_rule_benchmark(name: str, support: float) -> ComparisonBenchmark:
    def prepare_peer() -> Implementation:
        return prepare_pyfim_rules(read_dataset(f"baskets/{name}")["items"].to_list(), support, 0.7)

    prepare_ours: Callable[[], Implementation] = partial(prepare_our_rules, name, support, 0.7)
    job = "Long rule jobs, confidence 0.7, one consequent"
    return ComparisonBenchmark(
        job, f"{name}, {support:g}", prepare_ours, {"pyfim": prepare_peer}, 3, 6
    )


PROCESS, LINES, COSTS = "Whole processes", "30M order lines to rules", "Costs of the chain"
BENCHMARKS = [
    ComparisonBenchmark(
        "Order lines to rules, both from Parquet",
        "online_retail, 0.01, 0.3, one consequent",
        partial(prepare_our_chain, max_consequent_len=1),
        {"Polars and pyfim": prepare_pyfim_retail},
        2,
    ),
    ComparisonBenchmark(
        PROCESS,
        "online_retail to rules",
        partial(prepare_script, OUR_RULES_SCRIPT, "orders/online_retail"),
        {"Polars and pyfim": partial(prepare_script, PYFIM_RULES_SCRIPT, "orders/online_retail")},
        round(1 / 1.7, 2),
    ),
    ComparisonBenchmark(
        PROCESS,
        "letter, z-scores and k-means",
        partial(prepare_script, OUR_KMEANS_SCRIPT, "points/letter"),
        {"scikit-learn": partial(prepare_script, SKLEARN_KMEANS_SCRIPT, "points/letter")},
        1.5,
    ),
    *(
        ComparisonBenchmark(
            LINES,
            f"{dtype} items",
            partial(prepare_our_lines, dtype),
            {"Polars and pyfim": partial(prepare_pyfim_lines, dtype)},
            6,
        )
        for dtype in (pl.String, pl.Int32)
    ),
    *(
        define_rule_benchmark(name, support)
        for name, support in {
            "adult": 0.0025,
            "T10I4D100K": 0.0001,
            "retail": 0.00007,
            "chess": 0.6,
            "mushroom": 0.12,
        }.items()
    ),
    *(
        define_itemset_benchmark(
            "Long itemset jobs", name, pl.UInt32, support, "all", target=3, mean_target=5
        )
        for name, support in {
            "chess": 0.4,
            "connect": 0.7,
            "adult": 0.0005,
            "T10I4D100K": 0.00005,
            "retail": 0.00005,
        }.items()
    ),
    ThresholdBenchmark(
        COSTS, "String over Int32 items, 30M lines", measure_string_overhead, "x", 1.5
    ),
    ThresholdBenchmark(
        COSTS,
        "Filtering one of 200 stores last, over first",
        measure_late_filter_overhead,
        "x",
        1.5,
    ),
    ThresholdBenchmark(
        COSTS,
        'Peak memory on a billion lines, `backend="batches"`',
        partial(measure_batches_gigabytes, 100_000_000),
        "GB",
        2,
    ),
]
