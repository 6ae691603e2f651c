"""DBSCAN, neighbor search and the verbs built on it, against their peers."""

from functools import partial
from importlib import import_module

import numpy as np
import polars as pl
import polars.selectors as cs

from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    get_peak_gigabytes,
    read_dataset,
)

FEATURES = cs.starts_with("x")
THREAD_COUNT = pl.thread_pool_size()


def generate_blobs(row_count, column_count):
    """Distinct rows in twenty Gaussian blobs, a twentieth of them uniform noise."""
    rng = np.random.default_rng(0)
    label = rng.integers(0, 20, row_count)
    points = rng.uniform(-20, 20, (20, column_count))[label]
    points += rng.normal(size=points.shape)
    points[::20] = rng.uniform(-24, 24, points[::20].shape)
    names = [f"x{axis}" for axis in range(column_count)]
    return pl.DataFrame(points, names, orient="row").with_columns(label=label)


def create_loader(name):
    return partial(read_dataset, f"points/{name}")


def to_matrix(frame):
    return frame.select(FEATURES).to_numpy(order="c", writable=True)


def count_clusters_and_noise(labels):
    return len(np.unique(labels[labels >= 0])), (labels < 0).sum()


def prepare_our_dbscan(load_frame, eps, min_samples):
    frame = load_frame()
    return Implementation(
        lambda: frame.mine.dbscan(FEATURES, eps=eps, min_samples=min_samples),
        lambda result: count_clusters_and_noise(result["cluster"].to_numpy()),
    )


def prepare_wang_dbscan(load_frame, eps, min_samples):
    from dbscan import DBSCAN

    points = to_matrix(load_frame())
    return Implementation(lambda: DBSCAN(points, eps, min_samples)[0], count_clusters_and_noise)


def prepare_sklearn_dbscan(load_frame, eps, min_samples):
    from sklearn.cluster import DBSCAN

    points, model = (
        to_matrix(load_frame()),
        DBSCAN(eps, min_samples=min_samples, n_jobs=THREAD_COUNT),
    )
    return Implementation(lambda: model.fit_predict(points), count_clusters_and_noise)


def prepare_intelex_dbscan(load_frame, eps, min_samples):
    from sklearnex.cluster import DBSCAN

    points, model = to_matrix(load_frame()), DBSCAN(eps, min_samples=min_samples)
    return Implementation(lambda: model.fit_predict(points), count_clusters_and_noise)


def prepare_our_neighbors(load_frame):
    frame = load_frame()
    return Implementation(
        lambda: frame.mine.neighbors(FEATURES, k=10),
        lambda result: result["distances"].list.last().sum(),
    )


def prepare_scipy_neighbors(load_frame):
    from scipy.spatial import KDTree

    points = to_matrix(load_frame())
    return Implementation(
        lambda: KDTree(points).query(points, 11, workers=THREAD_COUNT)[0],
        lambda distances: distances[:, -1].sum(),
    )


def prepare_intelex_neighbors(load_frame):
    from sklearnex.neighbors import NearestNeighbors

    points, model = to_matrix(load_frame()), NearestNeighbors(n_neighbors=11, n_jobs=THREAD_COUNT)
    return Implementation(
        lambda: model.fit(points).kneighbors(points)[0], lambda distances: distances[:, -1].sum()
    )


def prepare_faiss_neighbors(load_frame):
    import faiss

    points = to_matrix(load_frame()).astype(np.float32)
    return Implementation(
        lambda: faiss.knn(points, points, 11)[0],
        lambda distances: np.sqrt(distances[:, -1], dtype=float).sum(),
    )


def split_train_test(load_frame):
    frame = load_frame()
    return frame.gather_every(2), frame.gather_every(2, 1)


def prepare_our_knn(load_frame):
    import polars_mine as pm

    (train, test), step = (
        split_train_test(load_frame),
        pm.KNN(FEATURES, target="label", task="classify", k=5),
    )
    return Implementation(
        lambda: test.mine.apply(train.mine.fit(step)),
        lambda result: (result["prediction"] == result["label"]).mean(),
    )


def prepare_library_knn(library, load_frame):
    model = import_module(f"{library}.neighbors").KNeighborsClassifier(5, n_jobs=THREAD_COUNT)
    frames = split_train_test(load_frame)
    train, test = map(to_matrix, frames)
    y, truth = (frame["label"].rank("dense").to_numpy().astype(np.int32) for frame in frames)
    return Implementation(
        lambda: model.fit(train, y).predict(test), lambda result: (result == truth).mean()
    )


def prepare_our_lof(load_frame):
    frame = load_frame()
    return Implementation(
        lambda: frame.mine.outliers(FEATURES, method="lof", k=20),
        lambda result: result["outlier_score"].median(),
    )


def prepare_sklearn_lof(load_frame):
    from sklearn.neighbors import LocalOutlierFactor

    points = to_matrix(load_frame())
    model = LocalOutlierFactor(
        20, n_jobs=THREAD_COUNT if len(points) > 2000 else 1
    )  # its best on each
    return Implementation(
        lambda: model.fit(points).negative_outlier_factor_, lambda result: -np.median(result)
    )


def prepare_our_z_scores(load_frame):
    frame = load_frame()
    return Implementation(
        lambda: frame.mine.outliers(FEATURES), lambda result: result["outlier_score"].sum()
    )


def prepare_scipy_z_scores(load_frame):
    from scipy.stats import median_abs_deviation

    def compute_scores():
        z = (points - np.median(points, axis=0)) / median_abs_deviation(points, scale="normal")
        return np.abs(z).max(axis=1)

    points = np.asfortranarray(to_matrix(load_frame()))
    return Implementation(compute_scores, np.sum)


def prepare_our_duplicates(load_frame, radius, metric):
    frame = load_frame()
    return Implementation(
        lambda: frame.mine.duplicates(FEATURES, radius=radius, metric=metric),
        lambda result: result["duplicate_group"].n_unique(),
    )


def count_components(pairs, row_count):
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(pairs[0]), bool), tuple(pairs)), (row_count, row_count))
    return csgraph.connected_components(graph, directed=False)[0]


def prepare_scipy_duplicates(load_frame, radius, metric):
    from scipy.spatial import KDTree

    points = to_matrix(load_frame())
    return Implementation(
        lambda: count_components(
            KDTree(points).query_pairs(radius, output_type="ndarray").T, len(points)
        ),
        int,
    )


def prepare_rapidfuzz_duplicates(load_frame, radius, metric):
    from rapidfuzz import distance, process

    texts = load_frame().to_series().to_list()
    options = {"scorer": distance.Levenshtein.distance, "dtype": np.uint8, "workers": THREAD_COUNT}

    def count_groups():
        edit_distances = process.cdist(texts, texts, score_cutoff=radius, **options)
        return count_components(np.nonzero(edit_distances <= radius), len(texts))

    return Implementation(count_groups, int)


def read_product_names():
    names = read_dataset("orders/online_retail")["Description"]
    return names.drop_nulls().unique().sort().to_frame("x")


def generate_points_with_nans(row_count, column_count):
    points = to_matrix(generate_blobs(row_count, column_count))
    points[np.random.default_rng(1).random(points.shape) < 0.05] = np.nan
    return points


def prepare_our_impute(*shape):
    frame = pl.DataFrame(generate_points_with_nans(*shape), orient="row")
    return Implementation(
        lambda: frame.mine.impute(cs.all(), method="knn"), lambda result: result.to_numpy().std()
    )


def prepare_sklearn_impute(*shape):
    from sklearn.impute import KNNImputer

    points = generate_points_with_nans(*shape)
    return Implementation(lambda: KNNImputer().fit_transform(points), np.std)


PEERS = {
    "dbscan": {
        "dbscan": prepare_wang_dbscan,
        "scikit-learn": prepare_sklearn_dbscan,
        "intelex": prepare_intelex_dbscan,
    },
    "neighbors": {
        "SciPy": prepare_scipy_neighbors,
        "intelex": prepare_intelex_neighbors,
        "faiss": prepare_faiss_neighbors,
    },
    "knn": {
        "scikit-learn": partial(prepare_library_knn, "sklearn"),
        "intelex": partial(prepare_library_knn, "sklearnex"),
    },
    "local outlier factor": {"scikit-learn": prepare_sklearn_lof},
    "robust z-score": {"SciPy": prepare_scipy_z_scores},
    "duplicates": {"SciPy": prepare_scipy_duplicates, "rapidfuzz": prepare_rapidfuzz_duplicates},
    "knn imputation": {"scikit-learn": prepare_sklearn_impute},
}


def define_benchmark(job, prepare_ours, targets, tolerance, case, peer_names, *arguments):
    """Define a comparison with `peer_names`, the peers that are fastest on this case."""
    peers = {name: partial(PEERS[job][name], *arguments) for name in peer_names.split()}
    compare_results = partial(np.allclose, rtol=tolerance, atol=0)
    return ComparisonBenchmark(
        job,
        case,
        partial(prepare_ours, *arguments),
        peers,
        *targets,
        compare_results=compare_results,
    )


define_dbscan = partial(define_benchmark, "dbscan", prepare_our_dbscan, (1, 2), 0)
# faiss works in Float32, and the peers break ties in their own ways.
define_neighbors = partial(define_benchmark, "neighbors", prepare_our_neighbors, (1, 1.5), 1e-4)
define_knn = partial(define_benchmark, "knn", prepare_our_knn, (1.5, None), 1e-2)
define_lof = partial(define_benchmark, "local outlier factor", prepare_our_lof, (3, None), 1e-3)
define_z_scores = partial(define_benchmark, "robust z-score", prepare_our_z_scores, (1, None), 1e-9)
define_duplicates = partial(define_benchmark, "duplicates", prepare_our_duplicates, (1, None), 0)
define_impute = partial(define_benchmark, "knn imputation", prepare_our_impute, (1, None), 1e-4)


def measure_dbscan_peak(row_count, eps):
    generate_blobs(row_count, 2).drop("label").mine.dbscan(FEATURES, eps=eps, min_samples=10)
    return get_peak_gigabytes()


BENCHMARKS = [
    define_dbscan("1M x 2", "dbscan", partial(generate_blobs, 1_000_000, 2), 0.05, 10),
    # The peer finds four more noise points here than SciPy's tree does, which agrees with ours.
    define_dbscan("500k x 3", "dbscan", partial(generate_blobs, 500_000, 3), 0.5, 10),
    define_dbscan("skin", "dbscan", create_loader("skin"), 5.5, 10),
    define_dbscan("shuttle", "dbscan", create_loader("shuttle"), 3.5, 10),
    define_dbscan("letter", "intelex scikit-learn", create_loader("letter"), 2.5, 10),
    define_dbscan("20k x 32", "intelex", partial(generate_blobs, 20_000, 32), 6.0, 10),
    define_dbscan(
        "10k x 128", "intelex scikit-learn", partial(generate_blobs, 10_000, 128), 14.0, 10
    ),
    ThresholdBenchmark(
        "dbscan", "10M x 2", partial(measure_dbscan_peak, 10_000_000, 0.02), "GB", 2
    ),
    ThresholdBenchmark(
        "dbscan", "10M x 2, all within eps", partial(measure_dbscan_peak, 10_000_000, 100), "GB", 2
    ),
    define_neighbors("300k x 2", "SciPy", partial(generate_blobs, 300_000, 2)),
    # The Intel extension misses nearer neighbors here, which SciPy's tree and ours both find.
    define_neighbors("shuttle", "SciPy intelex", create_loader("shuttle")),
    define_neighbors("letter", "intelex", create_loader("letter")),
    define_neighbors("covertype", "SciPy", create_loader("covertype_15k")),
    define_neighbors("10k x 128", "faiss intelex", partial(generate_blobs, 10_000, 128)),
    define_knn("letter", "intelex scikit-learn", create_loader("letter")),
    define_knn("pendigits", "intelex", create_loader("pendigits")),
    define_knn("400k x 3", "intelex", partial(generate_blobs, 400_000, 3)),
    define_knn("20k x 64", "intelex", partial(generate_blobs, 20_000, 64)),
    define_lof("1,000 x 4", "scikit-learn", partial(generate_blobs, 1_000, 4)),
    define_lof("100k x 2", "scikit-learn", partial(generate_blobs, 100_000, 2)),
    define_lof("pendigits", "scikit-learn", create_loader("pendigits")),
    define_lof("10k x 64", "scikit-learn", partial(generate_blobs, 10_000, 64)),
    define_z_scores("1,000 x 4", "SciPy", partial(generate_blobs, 1_000, 4)),
    define_z_scores("1M x 4", "SciPy", partial(generate_blobs, 1_000_000, 4)),
    define_duplicates("300k x 3", "SciPy", partial(generate_blobs, 300_000, 3), 0.05, "euclidean"),
    define_duplicates("product names", "rapidfuzz", read_product_names, 2, "levenshtein"),
    define_impute("5,000 x 8, 5% missing", "scikit-learn", 5_000, 8),
]
