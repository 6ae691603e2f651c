"""Scaling, discretization, imputation and streaming `apply`."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import polars_mine as pm
from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    get_peak_gigabytes,
    measure_best_seconds,
    measure_seconds,
)

ROW_COUNT = 5_000_000


def generate_numbers(row_count=ROW_COUNT, column_count=8):
    return pl.DataFrame(list(np.random.default_rng(0).normal(3, 2, (column_count, row_count))))


def take_head_and_tail(result):
    return np.vstack([result[:50], result[-50:]]).astype(float)


def prepare_ours(verb, shape=(), **options):
    frame = generate_numbers(*shape)
    return Implementation(
        lambda: getattr(frame.mine, verb)(frame.columns, **options), take_head_and_tail
    )


def prepare_polars(expr):
    frame = generate_numbers()
    return Implementation(lambda: frame.lazy().with_columns(expr).collect(), take_head_and_tail)


def prepare_sklearn(name, shape=(), **options):
    from sklearn import preprocessing

    matrix = generate_numbers(*shape).to_numpy()
    return Implementation(
        lambda: getattr(preprocessing, name)(**options).fit_transform(matrix), take_head_and_tail
    )


def prepare_polars_zscore():
    x = pl.all().fill_nan(None)
    return prepare_polars(
        pl.when(x.min() == x.max()).then(x * 0).otherwise((x - x.mean()) / x.std())
    )


def is_close_absolute(our_result, peer_result):
    return np.allclose(our_result, peer_result, 1e-9, 1e-9)


def define_benchmark(job, prepare_verb, name, peer, target, size="5M x 8"):
    return ComparisonBenchmark(
        job,
        f"{size}, {name}",
        prepare_verb,
        {name: peer},
        target,
        compare_results=is_close_absolute,
    )


def measure_sort_ratio(method, shape):
    """Return the time to bin a column, in units of the time that Polars takes to sort it."""
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 10 if shape == "ten classes" else 3, ROW_COUNT)
    x = (
        rng.lognormal(0, 2, ROW_COUNT)
        if shape == "skewed"
        else classes + rng.normal(size=ROW_COUNT)
    )
    frame = pl.DataFrame({"x": x, "class": classes})
    options = {"target": "class"} if method == "mdl" else {"bins": 20 if shape == "skewed" else 5}
    binning_seconds = measure_best_seconds(
        lambda: frame.mine.discretize("x", method=method, **options)
    )
    return binning_seconds / measure_best_seconds(frame["x"].sort)


def measure_growth(verb, axis):
    """Return how much longer ten times as many columns or groups take."""

    def measure_size(size):
        if axis == "columns":
            frame, by = generate_numbers(2000, size // 100), None
        else:
            frame, by = (
                generate_numbers(10 * size, 2).with_columns(g=pl.int_range(pl.len()) % size),
                "g",
            )
        return measure_best_seconds(
            lambda: getattr(frame.mine, verb)(pl.selectors.float(), by=by), 2
        )

    return measure_size(100_000) / measure_size(10_000)


def measure_streaming_peak():
    """Apply three steps from a 1.3 GB scan to a sink."""
    partition = generate_numbers(250_000)
    steps = (
        pm.Impute(partition.columns),
        pm.Normalize(partition.columns),
        pm.Discretize(partition.columns),
    )
    with tempfile.TemporaryDirectory() as directory:
        partition.write_parquet(source := Path(directory, "part.parquet"))
        plan = pl.scan_parquet([source] * 80).mine.apply(partition.mine.fit(*steps))
        measure_seconds(lambda: plan.sink_parquet(Path(directory, "result.parquet")))
    return get_peak_gigabytes()


QUANTILES = partial(prepare_ours, "discretize", bins=5, labels=False)

BENCHMARKS = [
    define_benchmark(
        "z-score",
        partial(prepare_ours, "normalize", ddof=0),
        "scikit-learn",
        partial(prepare_sklearn, "StandardScaler"),
        3,
    ),
    define_benchmark(
        "z-score",
        partial(prepare_ours, "normalize", (2_000_000, 12), ddof=0),
        "scikit-learn",
        partial(prepare_sklearn, "StandardScaler", (2_000_000, 12)),
        3,
        size="2M x 12",
    ),
    define_benchmark(
        "z-score",
        partial(prepare_ours, "normalize"),
        "plain Polars",
        prepare_polars_zscore,
        1 / 1.2,
    ),
    define_benchmark(
        "robust scaling",
        partial(prepare_ours, "normalize", method="robust"),
        "scikit-learn",
        partial(prepare_sklearn, "RobustScaler"),
        1,
    ),
    define_benchmark(
        "quantile bins",
        QUANTILES,
        "scikit-learn",
        partial(prepare_sklearn, "KBinsDiscretizer", n_bins=5, encode="ordinal", subsample=None),
        5,
    ),
    define_benchmark(
        "quantile bins",
        QUANTILES,
        "plain Polars",
        lambda: prepare_polars(pl.all().bin_quantiles(5, labels=False)),
        1,
    ),
    *(
        ThresholdBenchmark(
            "bins against a sort",
            f"{method}, 5M, {shape}",
            partial(measure_sort_ratio, method, shape),
            "x",
            3,
        )
        for method, shape in (
            ("mdl", "three classes"),
            ("mdl", "ten classes"),
            ("kmeans", "three bumps"),
            ("kmeans", "skewed"),
        )
    ),
    *(
        ThresholdBenchmark(
            "preprocessing, 10x larger",
            f"{verb}, {case}",
            partial(measure_growth, verb, axis),
            "x",
            15,
        )
        for verb in ("normalize", "discretize", "impute")
        for axis, case in (("columns", "1,000 columns"), ("groups", "100,000 groups"))
    ),
    ThresholdBenchmark(
        "streaming apply", "20M x 8, scan to sink", measure_streaming_peak, "GB", 0.8
    ),
]
