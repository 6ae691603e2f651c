"""Center-based clustering against scikit-learn, its Intel extension and faiss."""

from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    measure_best_seconds,
    read_dataset,
)

ITERATION_COUNT = 30
REFERENCE_SSE = {
    "s1": (15, 8.917650e12),
    "a3": (50, 2.893742e10),
    "unbalance": (8, 2.144921e11),
    "birch1": (100, 9.277286e13),
}


def generate_blobs(row_count, column_count, k):
    """Return distinct rows in overlapping clusters, on which Lloyd's algorithm converges slowly."""
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(k, column_count)) * 3 / column_count**0.25
    return centers[rng.integers(0, k, row_count)] + rng.normal(size=(row_count, column_count))


def read_points(name):
    return np.ascontiguousarray(
        read_dataset(f"points/{name}").select(cs.starts_with("x")).to_numpy()
    )


def to_frame(points):
    return pl.DataFrame(points, orient="row")


def compute_sse(points, labels):
    rows = to_frame(points).group_by(pl.Series("cluster", np.asarray(labels).ravel()))
    return rows.agg(pl.all().var(0) * pl.len()).drop("cluster").to_numpy().sum()


def prepare_ours(verb, load_points, *args, **options):
    points = load_points()
    run_job = partial(getattr(to_frame(points).mine, verb), cs.all(), *args, **options)
    return Implementation(run_job, lambda result: compute_sse(points, result["cluster"]))


def prepare_sklearn(estimator_name, load_points, **options):
    from sklearn import cluster

    points, estimator = load_points(), getattr(cluster, estimator_name)(**options)
    return Implementation(lambda: estimator.fit(points).labels_, partial(compute_sse, points))


def is_no_worse(our_sse, peer_sse):
    return our_sse <= peer_sse * (1 + 1e-6)


def is_within_five_percent(our_sse, peer_sse):
    """For methods whose clusters depend on details that their definition leaves open."""
    return our_sse <= peer_sse * 1.05


def draw_initial_centers(points, k):
    """Return `k` rows with a small offset, so that integer data gives no ties between centers."""
    rng = np.random.default_rng(1)
    return points[rng.choice(len(points), k, replace=False)] + 1e-3 * rng.random(
        (k, points.shape[1])
    )


def prepare_our_lloyd(load_points, k):
    return prepare_ours(
        "kmeans",
        load_points,
        init=draw_initial_centers(load_points(), k),
        refine=False,
        max_iter=ITERATION_COUNT,
        tol=0,
    )


def prepare_sklearn_lloyd(load_points, k, algorithm):
    options = {
        "init": draw_initial_centers(load_points(), k),
        "max_iter": ITERATION_COUNT,
        "tol": 0,
        "algorithm": algorithm,
    }
    return prepare_sklearn("KMeans", load_points, n_clusters=k, **options)


def prepare_intelex_lloyd(load_points, k):
    from sklearnex.cluster import KMeans

    points = load_points()
    estimator = KMeans(k, init=draw_initial_centers(points, k), max_iter=ITERATION_COUNT, tol=0)
    return Implementation(lambda: estimator.fit(points).labels_, partial(compute_sse, points))


def prepare_faiss_lloyd(load_points, k):
    import faiss

    points = load_points()
    float32_points, initial_centers = (
        points.astype(np.float32),
        draw_initial_centers(points, k).astype(np.float32),
    )

    def run_job():
        model = faiss.Kmeans(
            points.shape[1], k, niter=ITERATION_COUNT, max_points_per_centroid=len(points)
        )
        model.train(float32_points, init_centroids=initial_centers)
        return model.assign(float32_points)[1]

    return Implementation(run_job, partial(compute_sse, points))


def define_lloyd_benchmark(case, load_points, k, excluded_peer=None):
    peers = {
        "scikit-learn": partial(prepare_sklearn_lloyd, load_points, k, "lloyd"),
        "intelex": partial(prepare_intelex_lloyd, load_points, k),
        "faiss": partial(prepare_faiss_lloyd, load_points, k),
    }
    return ComparisonBenchmark(
        f"Lloyd, {ITERATION_COUNT} steps from one start",
        f"{case}, k={k}",
        partial(prepare_our_lloyd, load_points, k),
        {name: peer for name, peer in peers.items() if name != excluded_peer},
        target=1,
        mean_target=2,
        compare_results=partial(np.isclose, rtol=1e-3),  # faiss works in single precision
    )


def define_default_benchmark(case, load_points, k, target, **options):
    peer = partial(prepare_sklearn, "KMeans", load_points, n_clusters=k, random_state=0, **options)
    job = "Default k-means, against " + ("ten starts" if options else "one start")
    prepare_verb = partial(prepare_ours, "kmeans", load_points, k)
    return ComparisonBenchmark(
        job,
        f"{case}, k={k}",
        prepare_verb,
        {"scikit-learn": peer},
        target,
        compare_results=is_no_worse,
    )


def measure_excess_sse(name):
    """Return the worst of ten seeds, in percent above the SSE of the labeled centers."""
    points, (k, reference) = read_points(name), REFERENCE_SSE[name]
    results = (to_frame(points).mine.kmeans(cs.all(), k, seed=seed) for seed in range(10))
    return 100 * (max(compute_sse(points, result["cluster"]) for result in results) / reference - 1)


def define_birch_benchmark(name, k, threshold):
    load_points = partial(read_points, name)
    peer = partial(prepare_sklearn, "Birch", load_points, n_clusters=k, threshold=threshold)
    return ComparisonBenchmark(
        "BIRCH",
        f"{name}, k={k}, threshold {threshold:,}",
        partial(prepare_ours, "birch", load_points, k, threshold=threshold),
        {"scikit-learn": peer},
        target=10,
        compare_results=is_within_five_percent,
    )


def define_bisecting_benchmark(name, k):
    load_points = partial(read_points, name)
    peer = partial(prepare_sklearn, "BisectingKMeans", load_points, n_clusters=k, random_state=0)
    prepare_verb = partial(prepare_ours, "bisecting_kmeans", load_points, k)
    peers = {"scikit-learn": peer}
    return ComparisonBenchmark(
        "Bisecting k-means",
        f"{name}, k={k}",
        prepare_verb,
        peers,
        target=1,
        compare_results=is_within_five_percent,
    )


def prepare_our_fuzzy(load_points, k):
    return prepare_ours(
        "fuzzy_cmeans",
        load_points,
        init=draw_initial_centers(load_points(), k),
        max_iter=ITERATION_COUNT,
        tol=0,
    )


def prepare_scipy_fuzzy(load_points, k):
    from scipy.spatial.distance import cdist

    points = load_points()

    def run_job():
        centers = draw_initial_centers(points, k)
        for _ in range(ITERATION_COUNT):
            inverse_distances = 1 / cdist(centers, points, "sqeuclidean")
            weights = (inverse_distances / inverse_distances.sum(axis=0)) ** 2
            centers = weights @ points / weights.sum(axis=1, keepdims=True)
        return cdist(points, centers, "sqeuclidean").argmin(axis=1)

    return Implementation(run_job, partial(compute_sse, points))


def define_fuzzy_benchmark(name, k):
    load_points = partial(read_points, name)
    peers = {"SciPy and NumPy": partial(prepare_scipy_fuzzy, load_points, k)}
    job = f"Fuzzy c-means, {ITERATION_COUNT} steps from one start"
    return ComparisonBenchmark(
        job, f"{name}, k={k}", partial(prepare_our_fuzzy, load_points, k), peers, target=1
    )


def generate_block_counts(row_count, column_count, k):
    """Counts that are higher where a row's cluster is its column's."""
    matches = np.arange(row_count)[:, None] % k == np.arange(column_count) % k
    return np.random.default_rng(0).poisson(2 + 6 * matches).astype(np.float64)


def prepare_sklearn_bicluster(load_points, k):
    from sklearn.cluster import SpectralCoclustering

    points = load_points()
    return Implementation(
        lambda: SpectralCoclustering(k, random_state=0).fit(points).row_labels_,
        partial(compute_sse, points),
    )


def define_bicluster_benchmark(row_count, column_count, k):
    load_points = partial(generate_block_counts, row_count, column_count, k)
    peers = {"scikit-learn": partial(prepare_sklearn_bicluster, load_points, k)}
    prepare_verb = partial(prepare_ours, "bicluster", load_points, k)
    return ComparisonBenchmark(
        "Biclusters",
        f"{row_count:,} x {column_count:,}, k={k}",
        prepare_verb,
        peers,
        1,
        compare_results=is_no_worse,
    )


def measure_slowest_milliseconds():
    frame = to_frame(generate_blobs(100, 4, 3))
    verbs = (
        frame.mine.kmeans,
        frame.mine.bisecting_kmeans,
        frame.mine.birch,
        frame.mine.fuzzy_cmeans,
    )
    return 1000 * max(measure_best_seconds(partial(verb, cs.all(), 3)) for verb in verbs)


def define_generated_case(row_count, column_count, k):
    return f"{row_count:,} x {column_count}", partial(generate_blobs, row_count, column_count, k), k


def define_public_case(name, k):
    return name, partial(read_points, name), k


LARGE_CASES = define_generated_case(1_000_000, 3, 8), define_generated_case(1_000_000, 8, 16)

BENCHMARKS = [
    # On so few columns faiss takes about three times as long as scikit-learn.
    *(define_lloyd_benchmark(*case, excluded_peer="faiss") for case in LARGE_CASES),
    define_lloyd_benchmark(*define_generated_case(200_000, 32, 64)),
    define_lloyd_benchmark(*define_generated_case(50_000, 128, 32)),
    define_lloyd_benchmark(*define_public_case("letter", 26)),
    define_lloyd_benchmark(*define_public_case("covertype_15k", 7)),
    *(
        define_default_benchmark(*define_public_case(name, k), 2, n_init=10)
        for name, (k, _) in REFERENCE_SSE.items()
    ),
    *(define_default_benchmark(*case, 1) for case in LARGE_CASES),
    ThresholdBenchmark(
        "Default k-means, above the reference SSE",
        f"the worst of ten seeds on {', '.join(REFERENCE_SSE)}",
        lambda: max(map(measure_excess_sse, REFERENCE_SSE)),
        "%",
        0.5,
    ),
    define_birch_benchmark("birch1", 100, 10_000),
    define_birch_benchmark("pendigits", 10, 40),
    define_bisecting_benchmark("birch1", 100),
    define_fuzzy_benchmark("letter", 26),
    define_bicluster_benchmark(100, 30, 3),
    define_bicluster_benchmark(20_000, 400, 8),
    ThresholdBenchmark(
        "Center-based clusterers", "the slowest on 100 rows", measure_slowest_milliseconds, "ms", 25
    ),
]
