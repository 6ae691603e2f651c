"""First calls, interrupt latency and memory growth."""

import gc
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import polars as pl
import psutil

import polars_mine as pm
from benchmarks.harness import ThresholdBenchmark, measure_seconds
from benchmarks.sweep import define_calls, prepare_call

# One verb for each family of kernels.
FAMILY_VERBS = """birch correlation dbscan decision_tree discretize hdbscan hierarchical itemsets
kmeans kmedoids pca rules sequential_patterns silhouette""".split()  # noqa: SIM905
_SECONDS_BEFORE_CTRL_C = 0.7


def measure_first_call(verb: str) -> float:
    call = define_calls()[verb]
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["NUMBA_CACHE_DIR"] = cache_directory
        return measure_seconds(prepare_call(verb, call, call.row_count))


def define_long_jobs() -> dict[str, Callable[[], Any]]:
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1_000_000, 24))
    rows = pl.DataFrame(
        {"x": values, "y": values[:, 0], "cluster": rng.integers(0, 9, len(values))}
    )
    large_frame, medium_frame, small_frame = (
        rows.head(size).mine for size in (1_000_000, 100_000, 20_000)
    )
    lists = pl.DataFrame({"items": rng.integers(0, 300, (3000, 200)).tolist()}).mine
    tree = pm.DecisionTree("x", target="cluster")
    return {
        "itemsets": lambda: lists.itemsets(min_count=5, min_len=30),
        "apriori": lambda: lists.itemsets(min_count=300, algorithm="apriori"),
        "sequential_patterns": lambda: lists.sequential_patterns(min_count=5, min_len=30),
        "kmeans": lambda: large_frame.kmeans("x", k=500, name="k"),
        "bisecting_kmeans": lambda: large_frame.bisecting_kmeans("x", k=500, name="k"),
        "fuzzy_cmeans": lambda: large_frame.fuzzy_cmeans("x", k=30, fuzziness=1.05, name="k"),
        "birch": lambda: large_frame.birch("x", threshold=1.0, name="k"),
        "kmedoids": lambda: small_frame.kmedoids("x", k=50, name="k"),
        "dbscan": lambda: large_frame.dbscan("x", eps=3.0, name="k"),
        "hdbscan": lambda: medium_frame.hdbscan("x", name="k"),
        "neighbors": lambda: large_frame.neighbors("x", k=5),
        "ward": lambda: medium_frame.linkage("x", method="ward"),
        "centroid": lambda: medium_frame.linkage("x", method="centroid"),
        "average": lambda: small_frame.linkage("x", method="average"),
        "single": lambda: medium_frame.linkage("x", method="single", metric="minkowski", p=3),
        "silhouette": lambda: medium_frame.silhouette("x"),
        "decision_tree": lambda: large_frame.decision_tree("x", target="cluster"),
        "evaluate": lambda: medium_frame.evaluate(tree),
    }


def measure_interrupt_latency(run: Callable[[], Any]) -> float:
    """Return the seconds from the signal until the call has raised and the process is idle."""
    signal_time = time.perf_counter() + _SECONDS_BEFORE_CTRL_C
    threading.Timer(_SECONDS_BEFORE_CTRL_C, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        run()
    except KeyboardInterrupt:
        while psutil.Process().cpu_percent(0.05) > 50:
            pass
        return time.perf_counter() - signal_time
    raise AssertionError("the job ended before the signal")


def measure_max_interrupt_latency() -> float:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    pm.warmup()
    latencies = {name: measure_interrupt_latency(run) for name, run in define_long_jobs().items()}
    print({name: round(latency, 2) for name, latency in latencies.items()}, file=sys.stderr)
    return max(latencies.values())


def measure_memory_growth() -> float:
    runs = [prepare_call(verb, call, call.row_count // 10) for verb, call in define_calls().items()]

    def measure_rss_after(call_count: int) -> int:
        for run in islice(cycle(runs), call_count):
            run()
        gc.collect()
        return int(psutil.Process().memory_info().rss)

    initial_rss = measure_rss_after(5 * len(runs))
    return (measure_rss_after(1000) - initial_rss) / 1e6


BENCHMARKS = [
    *(
        ThresholdBenchmark(
            "First call after installation", f"`{verb}`", partial(measure_first_call, verb), "s", 1
        )
        for verb in FAMILY_VERBS
    ),
    ThresholdBenchmark(
        "Interrupt latency and memory growth",
        "The slowest of 18 long jobs to stop after Ctrl-C",
        measure_max_interrupt_latency,
        "s",
        1,
    ),
    ThresholdBenchmark(
        "Interrupt latency and memory growth",
        "Memory gained over 1,000 calls of all verbs",
        measure_memory_growth,
        "MB",
        20,
    ),
]
