"""Gaussian mixtures against scikit-learn, and k-prototypes against kmodes."""

import warnings
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

from benchmarks.cases.kmeans import generate_blobs, read_points, to_frame
from benchmarks.harness import ComparisonBenchmark, Implementation, read_dataset

ITERATION_COUNT = 30
# Each data set's loader and component count.
MIXTURE_DATASETS = {
    "letter": (partial(read_points, "letter"), 26),
    "100,000 x 8": (partial(generate_blobs, 100_000, 8, 10), 10),
}


def load_standardized(load_points):
    """Return columns of unit spread, on which both libraries' regularizations are equal."""
    points = load_points()
    deviations = np.abs(points - np.median(points, axis=0))
    return points / np.nanmedian(np.where(deviations > 0, deviations, np.nan), axis=0)


def prepare_our_mixture(load_points, k, covariance_type, **options):
    frame = to_frame(load_standardized(load_points))
    options |= {"covariance_type": covariance_type, "log_density": "log_density"}
    return Implementation(
        partial(frame.mine.gaussian_mixture, cs.all(), k, **options),
        lambda result: result["log_density"].mean(),
    )


def prepare_sklearn_mixture(load_points, k, covariance_type, **options):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    warnings.simplefilter("ignore", ConvergenceWarning)
    points = load_standardized(load_points)
    estimator = GaussianMixture(
        k, covariance_type=covariance_type.removesuffix("onal"), random_state=0, **options
    )
    return Implementation(partial(estimator.fit_predict, points), lambda _: estimator.score(points))


def has_no_lower_likelihood(ours, peer):
    return ours >= peer - 1e-3  # scikit-learn's tolerance


def load_adult(row_count):
    """Return the complete rows of the census table, with standardized numbers."""
    frame = read_dataset("tables/adult").drop("income").drop_nulls().head(row_count)
    numbers = cs.numeric()
    return frame.select((numbers - numbers.mean()) / numbers.std(), (~numbers).cast(pl.String))


def compute_prototype_cost(frame, labels):
    numbers, cluster = cs.numeric(), pl.Series("cluster", np.asarray(labels))
    costs = frame.group_by(cluster).agg(
        numbers.var(0) * pl.len(), -cs.string().unique_counts().max().cast(pl.Int64) + pl.len()
    )
    return costs.drop("cluster").to_numpy().sum()


def prepare_our_prototypes(row_count, k, **options):
    frame = load_adult(row_count)
    return Implementation(
        partial(frame.mine.kprototypes, cs.all(), k, scale=None, **options),
        lambda result: compute_prototype_cost(frame, result["cluster"]),
    )


def prepare_kmodes(row_count, k, **options):
    from kmodes.kprototypes import KPrototypes

    frame = load_adult(row_count)
    values = frame.with_columns(cs.string().rank("dense")).to_numpy()
    categorical = [index for index, dtype in enumerate(frame.dtypes) if dtype == pl.String]
    estimator = KPrototypes(k, gamma=1.0, random_state=0, **options)
    return Implementation(
        lambda: estimator.fit(values, categorical=categorical).labels_,
        partial(compute_prototype_cost, frame),
    )


BENCHMARKS = [
    *(
        ComparisonBenchmark(
            f"Gaussian mixture, {job}",
            f"{name}, k={k}, {covariance_type}",
            partial(prepare_our_mixture, load_points, k, covariance_type, **options),
            {
                "scikit-learn": partial(
                    prepare_sklearn_mixture, load_points, k, covariance_type, **options
                )
            },
            target=3,
            compare_results=has_no_lower_likelihood,
        )
        for job, options in {
            "defaults": {},
            f"{ITERATION_COUNT} iterations": {"max_iter": ITERATION_COUNT, "tol": 0},
        }.items()
        for name, (load_points, k) in MIXTURE_DATASETS.items()
        for covariance_type in ("full", "diagonal", "spherical")
    ),
    ComparisonBenchmark(
        "k-prototypes, 10 iterations",
        "adult, 10,000 rows, k=6; 10 initializations against 1",
        partial(prepare_our_prototypes, 10_000, 6, max_iter=10),
        {"kmodes": partial(prepare_kmodes, 10_000, 6, max_iter=10, n_init=1)},
        target=50,
        compare_results=lambda our_cost, peer_cost: our_cost <= peer_cost,
    ),
]
