"""Benchmark definitions and measurements. Each module in `cases` lists its `BENCHMARKS`."""

import os
import resource
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import psutil

MAX_SECONDS_TO_REPEAT = 4.0  # seconds


class Implementation(NamedTuple):
    """One implementation of a job, with its input prepared."""

    run: Callable[[], Any]  # the timed part
    summarize_result: Callable[[Any], Any]  # reduces its result to numbers that can be compared


def is_close(our_result: Any, peer_result: Any) -> bool:
    return np.shape(our_result) == np.shape(peer_result) and bool(
        np.allclose(our_result, peer_result, 1e-9, 0)
    )


@dataclass(frozen=True)
class ComparisonBenchmark:
    """polars_mine against its peers. Each is prepared and timed in a separate process."""

    job: str  # benchmarks of one job share a table and a geometric mean
    case: str
    prepare_ours: Callable[[], Implementation]
    peers: dict[str, Callable[[], Implementation]]
    target: float  # the minimum ratio of the fastest peer's time to ours, on this case
    mean_target: float | None = None  # the minimum geometric mean over the job
    compare_results: Callable[[Any, Any], bool] = is_close


@dataclass(frozen=True)
class ThresholdBenchmark:
    """One measurement with an upper bound, taken in a separate process."""

    job: str
    case: str
    measure: Callable[[], float]
    unit: str
    maximum: float


def read_dataset(name: str) -> pl.DataFrame:
    """Read a public data set, such as "baskets/chess"."""
    return pl.read_parquet(get_dataset_path(name))


def get_dataset_path(name: str) -> Path:
    return Path(os.environ["POLARS_MINE_DATA"], f"{name}.parquet")


def measure_seconds(run: Callable[[], Any]) -> float:
    start_time = time.perf_counter()
    result = run()
    elapsed = time.perf_counter() - start_time
    del result  # after the clock has stopped
    return elapsed


def measure_best_seconds(run: Callable[[], Any], repeat_count: int = 3) -> float:
    """Return the shortest time of `repeat_count` runs, after one warm-up run."""
    run()
    return min(measure_seconds(run) for _ in range(repeat_count))


def get_peak_gigabytes() -> float:
    """Return this process's peak resident memory."""
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return max_rss / 1e9 if sys.platform == "darwin" else max_rss * 1024 / 1e9


def measure_added_bytes(run: Callable[[], Any]) -> int:
    """Return the peak resident memory that `run` adds."""
    process, finished_event = psutil.Process(), threading.Event()
    rss_samples = [process.memory_info().rss]

    def sample_rss() -> None:
        while not finished_event.wait(0.002):
            rss_samples.append(process.memory_info().rss)

    sampler_thread = threading.Thread(target=sample_rss)
    sampler_thread.start()
    try:
        run()
    finally:
        finished_event.set()
        sampler_thread.join()
    return max(rss_samples) - rss_samples[0]
