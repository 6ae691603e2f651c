"""Summaries, correlations, samples, cubes and spectra, on small and large inputs."""

from functools import partial
from itertools import combinations

import numpy as np
import polars as pl

from benchmarks.cases.preprocessing import generate_numbers, is_close_absolute
from benchmarks.harness import ComparisonBenchmark, Implementation

DIMENSIONS = {"region": 8, "month": 12, "product": 200}
SIGNAL_LENGTH = 256


def generate_numbers_with_nulls(row_count):
    null_mask = np.random.default_rng(1).random((row_count, 8)) < 0.05
    return pl.DataFrame(
        np.where(null_mask, np.nan, generate_numbers(row_count).to_numpy())
    ).fill_nan(None)


def prepare_our_summary(row_count):
    frame = generate_numbers(row_count)
    compared_columns = (
        "mean",
        "variance",
        "skewness",
        "trimmed_mean",
        "median_abs_deviation",
        "median",
    )
    return Implementation(frame.mine.summary, lambda result: result[compared_columns].to_numpy().T)


def prepare_scipy_summary(row_count):
    from scipy import stats

    matrix = generate_numbers(row_count).to_numpy(order="fortran")

    def run_job():  # omits the mode and the distinct count, which favors the peer
        moments, quartiles = stats.describe(matrix), np.quantile(matrix, [0.25, 0.5, 0.75], axis=0)
        robust = stats.trim_mean(matrix, 0.1), stats.median_abs_deviation(matrix)
        return [moments.mean, moments.variance, moments.skewness, *robust, quartiles[1]]

    return Implementation(run_job, np.array)


def prepare_our_correlation(make_frame, method):
    frame = make_frame()
    return Implementation(
        lambda: frame.mine.correlation(method=method), lambda result: result["correlation"][:64]
    )


def take_first_pairs(matrix):
    return np.asarray(matrix).ravel()[:64]


def prepare_scipy_pearson(make_frame):
    from scipy.spatial.distance import pdist, squareform

    columns = make_frame().to_numpy(order="fortran").T
    return Implementation(lambda: 1 - squareform(pdist(columns, "correlation")), take_first_pairs)


def prepare_numpy_pearson(make_frame):
    columns = make_frame().to_numpy(order="fortran").T
    return Implementation(lambda: np.corrcoef(columns), take_first_pairs)


def prepare_scipy_spearman(make_frame):
    from scipy.stats import spearmanr

    matrix = make_frame().to_numpy(order="fortran")
    return Implementation(lambda: spearmanr(matrix).statistic, take_first_pairs)


def prepare_pandas_correlation(make_frame, method):
    frame = make_frame().to_pandas()
    return Implementation(lambda: frame.corr(method), take_first_pairs)


def define_correlation_benchmark(case, make_frame, method, **peers):
    peers = {name: partial(peer, make_frame) for name, peer in peers.items()}
    peers = peers or {"pandas": partial(prepare_pandas_correlation, make_frame, method)}
    prepare_ours = partial(prepare_our_correlation, make_frame, method)
    return ComparisonBenchmark(
        "correlation",
        f"{method}, {case}",
        prepare_ours,
        peers,
        1,
        compare_results=is_close_absolute,
    )


def generate_labels(row_count):
    return np.random.default_rng(0).permutation(np.arange(row_count) % 10 // 3)


def prepare_our_sample(row_count):
    frame = generate_numbers(row_count).with_columns(label=generate_labels(row_count))
    run_job = partial(frame.mine.sample, row_count // 10, stratify="label")
    return Implementation(run_job, lambda result: np.bincount(result["label"]))


def prepare_sklearn_sample(row_count):
    from sklearn.utils import resample

    matrix, labels = generate_numbers(row_count).to_numpy(order="c"), generate_labels(row_count)
    run_job = partial(
        resample, matrix, labels, replace=False, n_samples=row_count // 10, stratify=labels
    )
    return Implementation(run_job, lambda result: np.bincount(result[1]))


def generate_sales(row_count):
    rng = np.random.default_rng(0)
    keys = {name: rng.integers(0, size, row_count) for name, size in DIMENSIONS.items()}
    return pl.DataFrame({**keys, "sold": rng.random(row_count)})


def summarize_cube(result):
    return len(result), result["sold"].sum()


def prepare_our_cube(row_count):
    return Implementation(
        partial(generate_sales(row_count).mine.cube, list(DIMENSIONS), pl.sum("sold")),
        summarize_cube,
    )


def prepare_pandas_cube(row_count):
    import pandas as pd

    frame = generate_sales(row_count).to_pandas()
    subsets = [list(subset) for size in (3, 2, 1) for subset in combinations(DIMENSIONS, size)]

    def run_job():
        aggregates = [frame.groupby(subset, as_index=False)["sold"].sum() for subset in subsets]
        return pd.concat([*aggregates, frame[["sold"]].agg(["sum"])])

    return Implementation(run_job, summarize_cube)


def generate_signals(row_count):
    return np.random.default_rng(0).normal(size=(row_count, SIGNAL_LENGTH))


def prepare_our_spectrum(row_count):
    column = pl.Series(generate_signals(row_count)).arr.to_list()
    return Implementation(column.mine.spectrum, lambda result: result[-1])


def prepare_scipy_spectrum(row_count):
    from scipy.fft import rfft

    matrix = generate_signals(row_count)
    return Implementation(lambda: np.abs(rfft(matrix, workers=-1)), lambda result: result[-1])


def define_benchmarks(job, shape, prepare_ours, name, peer, sizes):
    for row_count in sizes:
        implementations = partial(prepare_ours, row_count), {name: partial(peer, row_count)}
        yield ComparisonBenchmark(
            job, f"{row_count:,} {shape}", *implementations, 1, compare_results=is_close_absolute
        )


PEARSON_PEERS = {"NumPy": prepare_numpy_pearson, "SciPy": prepare_scipy_pearson}

BENCHMARKS = [
    *define_benchmarks(
        "summary", "x 8", prepare_our_summary, "SciPy", prepare_scipy_summary, (100, 1_000_000)
    ),
    define_correlation_benchmark(
        "100 x 8", partial(generate_numbers, 100), "pearson", **PEARSON_PEERS
    ),
    define_correlation_benchmark("5M x 8", generate_numbers, "pearson", **PEARSON_PEERS),
    define_correlation_benchmark(
        "20,000 x 500",
        partial(generate_numbers, 20_000, 500),
        "pearson",
        NumPy=prepare_numpy_pearson,
    ),
    define_correlation_benchmark(
        "1M x 8, 5% missing", partial(generate_numbers_with_nulls, 1_000_000), "pearson"
    ),
    define_correlation_benchmark(
        "100 x 8", partial(generate_numbers, 100), "spearman", SciPy=prepare_scipy_spearman
    ),
    define_correlation_benchmark(
        "1M x 8", partial(generate_numbers, 1_000_000), "spearman", SciPy=prepare_scipy_spearman
    ),
    define_correlation_benchmark(
        "100,000 x 8, 5% missing", partial(generate_numbers_with_nulls, 100_000), "spearman"
    ),
    *define_benchmarks(
        "sample",
        "x 8, a tenth",
        prepare_our_sample,
        "scikit-learn",
        prepare_sklearn_sample,
        (100, 2_000_000),
    ),
    *define_benchmarks(
        "cube",
        "rows, 3 dimensions",
        prepare_our_cube,
        "pandas",
        prepare_pandas_cube,
        (100, 2_000_000),
    ),
    *define_benchmarks(
        "spectrum",
        f"x {SIGNAL_LENGTH}",
        prepare_our_spectrum,
        "SciPy",
        prepare_scipy_spectrum,
        (100, 100_000),
    ),
]
