"""k-means on sentence embeddings against faiss, and on TF-IDF against scikit-learn; divergences."""

import tracemalloc
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse

from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    measure_best_seconds,
    read_dataset,
)
from polars_mine.cluster.kmeans.api import KMeans
from polars_mine.cluster.kmeans.centers import load_centers
from polars_mine.cluster.kmeans.lloyd import LloydSolver
from polars_mine.core.sparse import encode_bags

DATASET = "text/wordnet_nouns"


def read_embeddings():
    return (
        read_dataset(DATASET).select(pl.col("embedding").cast(pl.Array(pl.Float32, 384))).rechunk()
    )


def read_bags():
    return read_dataset(DATASET).select(pl.col("text").mine.bag_of_words()).mine.tf_idf("text")


def compute_cluster_norms(matrix, labels):
    """Return the squared norm of each cluster's sum."""
    labels = np.asarray(labels).ravel()
    sums = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels))))) @ matrix
    return (sums * sums).sum(axis=1)


def compute_sse(matrix, labels):
    sizes = np.maximum(np.bincount(np.asarray(labels).ravel()), 1)
    total = (matrix * matrix).sum(dtype=np.float64)
    return total - (compute_cluster_norms(matrix, labels) / sizes).sum()


def compute_cosine_loss(matrix, labels):
    return matrix.shape[0] - np.sqrt(compute_cluster_norms(matrix, labels)).sum()


def draw_initial_centers(matrix, k):
    return matrix[np.random.default_rng(0).choice(len(matrix), k, replace=False)]


def prepare_our_embeddings(k, iteration_count):
    frame, options = read_embeddings(), {}
    matrix = frame["embedding"].to_numpy()
    if iteration_count:
        init = pl.DataFrame({"embedding": draw_initial_centers(matrix, k)})
        options = {"init": init, "refine": False, "max_iter": iteration_count, "tol": 0}
    return Implementation(
        lambda: frame.mine.kmeans("embedding", k, **options)["cluster"],
        partial(compute_sse, matrix),
    )


def prepare_faiss(k, iteration_count):
    import faiss

    matrix = read_embeddings()["embedding"].to_numpy(writable=True)

    def run_job():
        model = faiss.Kmeans(
            384,
            k,
            niter=iteration_count,
            min_points_per_centroid=1,
            max_points_per_centroid=len(matrix),
        )
        model.train(matrix, init_centroids=draw_initial_centers(matrix, k))
        return model.assign(matrix)[1]

    return Implementation(run_job, partial(compute_sse, matrix))


def prepare_our_bags(**options):
    frame = read_bags()
    return Implementation(
        lambda: frame.mine.kmeans("text", 50, metric="cosine", **options)["cluster"].fill_null(0),
        partial(compute_cosine_loss, encode_bags(frame["text"]).matrix),
    )


def prepare_sklearn_bags(**options):
    from sklearn import cluster

    matrix = encode_bags(read_bags()["text"]).matrix
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    estimator = cluster.KMeans(50, random_state=0, n_init=1, **options)
    return Implementation(
        lambda: estimator.fit(matrix).labels_, partial(compute_cosine_loss, matrix)
    )


def measure_added_memory(dtype, k):
    """Return NumPy's peak allocation during a default fit, relative to the column's size."""
    frame = read_embeddings().cast(pl.Array(dtype, 384))
    frame.head(3000).mine.kmeans("embedding", 20)
    tracemalloc.start()
    frame.mine.kmeans("embedding", k)
    return tracemalloc.get_traced_memory()[1] / frame.estimated_size()


def measure_divergence_cost(metric):
    """Return the time of one assignment and summation, relative to the Euclidean one."""
    rows = np.random.default_rng(0).gamma(2, size=(200_000, 32))
    frame = pl.DataFrame({"x": rows})
    step = KMeans("x", init=rows[:64], metric=metric, refine=False, max_iter=1).bind_schema(
        frame.schema
    )
    fitted_state = step.fit(frame).fitted_state
    transform, centers = step.restore_transform(fitted_state), load_centers(fitted_state)
    points = transform.build_points(rows, np.array([0, len(rows)]))
    seconds = measure_best_seconds(partial(transform.assign_rows, points, centers))
    return seconds / measure_best_seconds(
        partial(LloydSolver(points, centers.counts).assign_rows, centers)
    )


BENCHMARKS = [
    *(
        ThresholdBenchmark(
            "Embeddings, added memory",
            f"{dtype}, k=500",
            partial(measure_added_memory, dtype, 500),
            "x",
            2,
        )
        for dtype in (pl.Float32, pl.Float16)
    ),
    *(
        ThresholdBenchmark(
            "Bregman iteration",
            f"{metric}, 200,000 x 32, k=64",
            partial(measure_divergence_cost, metric),
            "x",
            2,
        )
        for metric in ("kl", "itakura_saito")
    ),
    *(
        ComparisonBenchmark(
            "Embeddings, 10 Lloyd iterations from one start",
            f"wordnet_nouns, k={k}",
            partial(prepare_our_embeddings, k, 10),
            {"faiss": partial(prepare_faiss, k, 10)},
            target=1,
            mean_target=1.5,
            compare_results=partial(np.isclose, rtol=1e-3),
        )
        for k in (50, 500, 2000)
    ),
    *(
        ComparisonBenchmark(
            "Embeddings, default k-means against 25 iterations",
            f"wordnet_nouns, k={k}",
            partial(prepare_our_embeddings, k, None),
            {"faiss": partial(prepare_faiss, k, 25)},
            target=1,
            compare_results=np.less_equal,
        )
        for k in (50, 500, 2000)
    ),
    *(
        ComparisonBenchmark(
            "Sparse k-means",
            f"TF-IDF of wordnet_nouns, k=50, {case}",
            partial(prepare_our_bags, **options, refine=not options),
            {"scikit-learn": partial(prepare_sklearn_bags, **options)},
            target=3,
            compare_results=np.less_equal,
        )
        for case, options in (("30 iterations", {"max_iter": 30}), ("defaults", {}))
    ),
]
