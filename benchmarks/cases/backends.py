"""The batch and Dask backends: memory, cost against the in-memory backend, and Spark MLlib.

The inputs are about 8 GB of Parquet files, generated once in the temporary directory.
POLARS_MINE_SCALE, such as 0.02, shrinks them.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import polars_mine as pm
from benchmarks.datasets import generate_baskets
from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    get_peak_gigabytes,
    measure_seconds,
)
from polars_mine.patterns.thresholds import compute_min_counts

SCALE = float(os.environ.get("POLARS_MINE_SCALE", "1"))
ROWS_PER_FILE = int(1_000_000 * SCALE)
BATCHES = pm.Batches(memory=pm.Batches().memory * SCALE)
COLUMNS = [f"x{number}" for number in range(8)]
Job = Callable[[pl.LazyFrame, Any], Any]  # takes a scan and a backend


def generate_basket_file(seed: int) -> pl.DataFrame:
    return generate_baskets(ROWS_PER_FILE, seed=seed)


def generate_point_file(seed: int) -> pl.DataFrame:
    """Return rows from 16 round clusters, some of which overlap."""
    centers, rng = (
        np.random.default_rng(0).normal(0, 2, (8, 16)),
        np.random.default_rng([seed, 1]),
    )
    values = (
        rng.standard_normal((8, ROWS_PER_FILE)) + centers[:, rng.integers(0, 16, ROWS_PER_FILE)]
    )
    return pl.DataFrame(dict(zip(COLUMNS, values)))


def write_files(generate_file: Callable[[int], pl.DataFrame], file_count: int) -> list[str]:
    directory = Path(
        tempfile.gettempdir(), "polars_mine_benchmarks", f"{generate_file.__name__}-{ROWS_PER_FILE}"
    )
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{seed}.parquet" for seed in range(file_count)]
    for seed, path in enumerate(paths):
        if not path.exists():
            generate_file(seed).write_parquet(directory / "partial", compression="lz4")
            (directory / "partial").replace(path)
    return list(map(str, paths))


def format_millions(file_count: int) -> str:
    return f"{file_count * SCALE:g}M"


def mine_itemsets(support: float, scan: pl.LazyFrame, backend: Any) -> pl.DataFrame:
    return scan.mine.itemsets(min_support=support, backend=backend).collect()


def fit_step(step: pm.Step, scan: pl.LazyFrame, backend: Any) -> pm.Model:
    return scan.mine.fit(step, backend=backend)


def measure_peak(job: Job, generate_file: Callable[[int], pl.DataFrame], file_count: int) -> float:
    scan = pl.scan_parquet(write_files(generate_file, file_count))
    print(f"{measure_seconds(lambda: job(scan, BATCHES)):.1f} seconds", file=sys.stderr)
    return get_peak_gigabytes()


def measure_time_ratio(
    job: Job, generate_file: Callable[[int], pl.DataFrame], file_count: int
) -> float:
    scan = pl.scan_parquet(write_files(generate_file, file_count))
    for backend in ("memory", pm.Batches(memory=2e6)):  # to load the kernels
        job(scan.head(20_000), backend)
    batch_seconds, memory_seconds = (
        measure_seconds(partial(job, scan, backend)) for backend in (BATCHES, "memory")
    )
    print(f"{batch_seconds:.2f} and {memory_seconds:.2f} seconds", file=sys.stderr)
    return batch_seconds / memory_seconds


def prepare_dask(
    worker_count: int,
    job: Job,
    generate_file: Callable[[int], pl.DataFrame],
    summarize_result: Any,
    file_count: int = 5,
) -> Implementation:
    from distributed import Client, LocalCluster

    # Workers import Polars before Dask's own `env` takes effect.
    os.environ["POLARS_MAX_THREADS"] = "1"
    cluster = LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )
    scan, client = pl.scan_parquet(write_files(generate_file, file_count)), Client(cluster)
    assert set(client.run(pl.thread_pool_size).values()) == {1}
    job(scan.head(20_000), client)  # to load the kernels
    return Implementation(partial(job, scan, client), summarize_result)


def summarize_itemsets(itemsets: pl.DataFrame) -> list[int]:
    return [itemsets.height, itemsets["count"].sum()]


def get_cluster_sizes(model: pm.Model) -> list[int]:
    return model.summary()["size"].to_list()


def prepare_spark_itemsets(support: float) -> Implementation:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    from pyspark.ml.fpm import FPGrowth
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "10g",
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    # Spark needs distinct items. It gets them ready-made and cached, while we read the files.
    distinct = "cast(array_distinct(items) as array<int>) as items"
    frame = spark.read.parquet(*write_files(generate_basket_file, 5)).selectExpr(distinct).cache()
    basket_count = frame.count()
    min_count = int(compute_min_counts(support, None, np.array([basket_count]))[0])
    miner = FPGrowth(minSupport=(min_count - 0.5) / basket_count, numPartitions=8)

    def run_job(rows: Any) -> list[Any]:
        return list(miner.fit(rows).freqItemsets.collect())

    run_job(frame.limit(20_000))  # to warm the JVM
    return Implementation(
        partial(run_job, frame), lambda result: [len(result), sum(row.freq for row in result)]
    )


ITEMSETS = partial(mine_itemsets, 0.001)
KMEANS = partial(fit_step, pm.KMeans(COLUMNS, k=16))
INITIAL_CENTERS = np.random.default_rng(1).normal(0, 2, (16, 8))
LLOYD_ITERATIONS = partial(
    fit_step, pm.KMeans(COLUMNS, init=INITIAL_CENTERS, refine=False, max_iter=30, tol=0)
)
ZSCORES = partial(fit_step, pm.Normalize(COLUMNS))
BINS = partial(fit_step, pm.Discretize(COLUMNS, bins=10))


def define_peak_benchmark(case: str, *run: Any) -> ThresholdBenchmark:
    return ThresholdBenchmark("Peak memory of batches", case, partial(measure_peak, *run), "GB", 2)


def define_cost_benchmark(
    case: str, job: Job, generate_file: Callable[[int], pl.DataFrame], file_count: int
) -> ThresholdBenchmark:
    unit = "baskets" if generate_file is generate_basket_file else "x 8"
    size = f"{format_millions(file_count)} {unit}"
    measure = partial(measure_time_ratio, job, generate_file, file_count)
    return ThresholdBenchmark(
        "Time of batches against memory", f"{case}, {size}", measure, "times", 2
    )


def define_worker_benchmark(case: str, *run: Any) -> ComparisonBenchmark:
    peers = {"one worker": partial(prepare_dask, 1, *run)}
    job = "Two Dask workers against one (peak memory is the client's)"
    return ComparisonBenchmark(job, case, partial(prepare_dask, 2, *run), peers, 1.6)


BENCHMARKS = [
    define_peak_benchmark(
        f"itemsets at 0.001, {format_millions(50)} baskets", ITEMSETS, generate_basket_file, 50
    ),
    define_peak_benchmark(
        f"k-means, k=16, {format_millions(100)} x 8", KMEANS, generate_point_file, 100
    ),
    define_cost_benchmark(
        "within the budget: itemsets at 0.001", ITEMSETS, generate_basket_file, 2
    ),
    define_cost_benchmark(
        "within the budget: k-means, 30 steps", LLOYD_ITERATIONS, generate_point_file, 2
    ),
    define_cost_benchmark("by passes: itemsets at 0.001", ITEMSETS, generate_basket_file, 6),
    define_cost_benchmark("by passes: k-means, k=16", KMEANS, generate_point_file, 5),
    define_cost_benchmark("by passes: k-means, 30 steps", LLOYD_ITERATIONS, generate_point_file, 5),
    define_cost_benchmark("by passes: z-scores", ZSCORES, generate_point_file, 5),
    define_cost_benchmark("by passes: quantile bins", BINS, generate_point_file, 5),
    define_worker_benchmark(
        f"itemsets at 0.001, {format_millions(5)} baskets",
        ITEMSETS,
        generate_basket_file,
        summarize_itemsets,
    ),
    define_worker_benchmark(
        f"itemsets at 0.001, {format_millions(15)} baskets",
        ITEMSETS,
        generate_basket_file,
        summarize_itemsets,
        15,
    ),
    define_worker_benchmark(
        f"k-means, 30 steps, {format_millions(5)} x 8",
        LLOYD_ITERATIONS,
        generate_point_file,
        get_cluster_sizes,
    ),
    ComparisonBenchmark(
        "Two Dask workers against Spark (peak memory is the client's)",
        f"itemsets at 0.02, {format_millions(5)} baskets",
        partial(
            prepare_dask, 2, partial(mine_itemsets, 0.02), generate_basket_file, summarize_itemsets
        ),
        {"MLlib FPGrowth, local[2]": partial(prepare_spark_itemsets, 0.02)},
        5,
    ),
]
