"""Linkages, HDBSCAN, k-medoids and the silhouette against their fastest peers."""

from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    get_peak_gigabytes,
    measure_seconds,
    read_dataset,
)

FEATURES = cs.starts_with("x")


def generate_blobs(row_count, column_count):
    """Return twenty overlapping Gaussian clusters with different variances."""
    rng = np.random.default_rng(0)
    label = rng.integers(0, 20, row_count)
    deviations, centers = rng.uniform(0.5, 1.5, (20, 1)), rng.normal(size=(20, column_count))
    points = (
        rng.normal(size=(row_count, column_count)) * deviations[label]
        + centers[label] * 12 / column_count**0.5
    )
    return pl.DataFrame(points, [f"x{i}" for i in range(column_count)], orient="row").with_columns(
        label=label
    )


def load_frame(source):
    """Load a public set by name, or draw blobs of a shape."""
    return read_dataset(f"points/{source}") if isinstance(source, str) else generate_blobs(*source)


def load_matrix(source):
    return load_frame(source).select(FEATURES).to_numpy(order="c", writable=True)


def define_benchmarks(job, sources, prepare_ours, peers, target=1, **options):
    return [
        ComparisonBenchmark(
            job,
            source if isinstance(source, str) else "blobs, {:,} x {}".format(*source),
            partial(prepare_ours, source),
            {name: partial(peer, source) for name, peer in peers.items()},
            target,
            **options,
        )
        for source in sources
    ]


def prepare_our_linkage(method, source):
    frame = load_frame(source)
    return Implementation(
        lambda: frame.mine.linkage(FEATURES, method=method), lambda linkage: linkage["height"].sum()
    )


def prepare_fastcluster_linkage(method, source):
    import fastcluster

    points = load_matrix(source)
    # With few columns, its matrix-free algorithm is the faster one.
    is_narrow = method == "ward" and points.shape[1] <= 4
    compute_linkage = fastcluster.linkage_vector if is_narrow else fastcluster.linkage
    return Implementation(
        lambda: compute_linkage(points, method), lambda linkage: linkage[:, 2].sum()
    )


def define_linkage_benchmarks(method, sources):
    return define_benchmarks(
        f"{method} linkage",
        sources,
        partial(prepare_our_linkage, method),
        {"fastcluster": partial(prepare_fastcluster_linkage, method)},
        mean_target=2,
        # The public sets hold integers, whose ties may be broken either way.
        compare_results=partial(np.isclose, rtol=2e-3),
    )


def prepare_quitefastmst(source):
    from quitefastmst import mst_euclid

    points = load_matrix(source)
    return Implementation(lambda: mst_euclid(points), lambda tree: tree[0].sum())


def prepare_our_hdbscan(source):
    frame = load_frame(source)
    return Implementation(
        lambda: frame.mine.hdbscan(FEATURES, min_cluster_size=50, min_samples=10),
        lambda result: (result["cluster"] >= 0).mean(),
    )


def prepare_fast_hdbscan(source):
    from fast_hdbscan.hdbscan import build_kdtree, clusters_from_spanning_tree, parallel_boruvka
    from numba import get_num_threads

    points, unweighted = load_matrix(source).astype(np.float32), np.empty(1, np.float32)

    def compute_labels():
        # The steps of its estimator, which itself turns approximate beyond 30 columns. Its
        # `min_samples` leaves out the point itself.
        edges = parallel_boruvka(build_kdtree(points), get_num_threads(), 9, unweighted, False)[0]
        return clusters_from_spanning_tree(edges, min_cluster_size=50)[0]

    return Implementation(compute_labels, lambda compute_labels: (compute_labels >= 0).mean())


def prepare_our_kmedoids(source):
    frame = load_frame(source)
    return Implementation(
        lambda: frame.mine.kmedoids(FEATURES, k=10, distance="distance"),
        lambda result: result["distance"].sum(),
    )


def prepare_fasterpam(source):
    import kmedoids
    from sklearn.metrics import euclidean_distances

    points = load_matrix(source)
    return Implementation(
        lambda: kmedoids.fasterpam(euclidean_distances(points), 10, random_state=0),
        lambda result: result.loss,
    )


def prepare_our_silhouette(source):
    frame = load_frame(source)
    return Implementation(
        lambda: frame.mine.silhouette(FEATURES, cluster="label"),
        lambda result: result["silhouette"].mean(),
    )


def prepare_sklearn_silhouette(source):
    from sklearn.metrics import silhouette_samples

    points, labels = load_matrix(source), load_frame(source)["label"].rank("dense").to_numpy()
    return Implementation(lambda: silhouette_samples(points, labels), np.mean)


def measure_ward_seconds():
    frame = generate_blobs(500_000, 2)
    return measure_seconds(lambda: frame.mine.hierarchical(FEATURES, k=20))


def measure_ward_memory():
    measure_ward_seconds()
    return get_peak_gigabytes()


BENCHMARKS = [
    *define_linkage_benchmarks("ward", ["letter", (8000, 2), (4000, 128)]),
    ThresholdBenchmark("ward linkage", "500,000 x 2, time", measure_ward_seconds, "s", 60),
    ThresholdBenchmark("ward linkage", "500,000 x 2, memory", measure_ward_memory, "GB", 1),
    *define_linkage_benchmarks("average", ["letter", "s1", (4000, 128)]),
    *define_linkage_benchmarks("complete", ["s1", (5000, 32)]),
    *define_benchmarks(
        "single linkage",
        ["birch1", "letter", (200_000, 3), (4000, 128)],
        partial(prepare_our_linkage, "single"),
        {"quitefastmst": prepare_quitefastmst},
        mean_target=1,
        compare_results=partial(np.isclose, rtol=1e-6),
    ),
    *define_benchmarks(
        "hdbscan",
        ["birch1", "pendigits", (4000, 128)],
        prepare_our_hdbscan,
        {"fast_hdbscan": prepare_fast_hdbscan},
        mean_target=2,
        # The fraction of rows in clusters. The peer works in Float32, and takes ties one by one.
        compare_results=partial(np.isclose, atol=0.01),
    ),
    *define_benchmarks(
        "kmedoids",
        ["pendigits", (4000, 2), (4000, 128)],
        prepare_our_kmedoids,
        {"kmedoids": prepare_fasterpam},
        mean_target=2,
        compare_results=lambda prepare_ours, theirs: (
            prepare_ours <= 1.005 * theirs
        ),  # both stop at a local minimum
    ),
    *define_benchmarks(
        "silhouette",
        ["letter", (8000, 2), (8000, 128)],
        prepare_our_silhouette,
        {"scikit-learn": prepare_sklearn_silhouette},
        mean_target=5,
        compare_results=partial(np.isclose, rtol=1e-6),
    ),
]
