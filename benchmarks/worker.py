"""Runs one implementation or threshold benchmark, and prints its measurements as a line of JSON."""

import json
import sys
import time
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.cases import load_benchmarks
from benchmarks.harness import (
    MAX_SECONDS_TO_REPEAT,
    ThresholdBenchmark,
    get_peak_gigabytes,
    measure_seconds,
)

OUR_NAME = "polars_mine"
# This peer has no build for our Python, so it runs under an older one, without polars_mine.
INTELEX = "intelex"


def measure_benchmark(
    subject: str, index: int, implementation_name: str, repeat_count: int
) -> dict[str, Any]:
    if implementation_name != INTELEX:
        import_module("polars_mine")
    benchmark = load_benchmarks(subject)[index]
    if isinstance(benchmark, ThresholdBenchmark):
        return {"figure": benchmark.measure()}
    implementation = (
        benchmark.prepare_ours
        if implementation_name == OUR_NAME
        else benchmark.peers[implementation_name]
    )()
    start_time = time.perf_counter()
    result = implementation.run()
    first_seconds = time.perf_counter() - start_time
    peak_gigabytes = get_peak_gigabytes()
    summary = np.asarray(implementation.summarize_result(result)).tolist()
    del result
    durations = [first_seconds]
    for _ in range(repeat_count):
        durations.append(measure_seconds(implementation.run))
        if durations[-1] > MAX_SECONDS_TO_REPEAT:
            break
    return {"seconds": min(durations), "answer": summary, "peak": peak_gigabytes}


if __name__ == "__main__":
    subject, index, contestant, repeats = sys.argv[1:]
    print("\n" + json.dumps(measure_benchmark(subject, int(index), contestant, int(repeats))))
