"""The benchmarks, one subject a module."""

import pkgutil
from importlib import import_module

from benchmarks.harness import ComparisonBenchmark, ThresholdBenchmark


def list_subjects() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def load_benchmarks(subject: str) -> list[ComparisonBenchmark | ThresholdBenchmark]:
    return list(import_module(f"{__name__}.{subject}").BENCHMARKS)
