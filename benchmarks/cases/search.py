"""Search among embeddings against faiss and pynndescent, and the scaling of record matching."""

from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

from benchmarks.harness import (
    ComparisonBenchmark,
    Implementation,
    ThresholdBenchmark,
    measure_best_seconds,
    measure_seconds,
    read_dataset,
)

K = 10
MIN_RECALL = 0.95


def read_embeddings():
    return read_dataset("text/wordnet_nouns").select("embedding").cast(pl.Array(pl.Float32, 384))


def read_matrix():
    return read_embeddings().to_series().to_numpy(writable=True)


def measure_recall(neighbors):
    """Return the fraction of the `K` nearest neighbors of every 50th row that `neighbors` has."""
    matrix = read_matrix()
    rows = np.arange(0, len(matrix), 50)
    scores = matrix[rows] @ matrix.T - np.square(matrix).sum(axis=1) / 2
    scores[np.arange(len(rows)), rows] = -np.inf
    limits = np.partition(scores, -K)[:, [-K]] - 1e-6
    return (np.take_along_axis(scores, neighbors[rows], axis=1) >= limits).sum() / (K * len(rows))


def prepare_our_search(**options):
    frame = read_embeddings()
    return Implementation(
        lambda: frame.mine.neighbors("embedding", k=K, **options),
        lambda result: measure_recall(result["neighbors"].list.to_array(K).to_numpy()),
    )


def prepare_faiss_flat():
    import faiss

    matrix = read_matrix()
    return Implementation(lambda: faiss.knn(matrix, matrix, K + 1)[1], measure_recall)


def prepare_faiss_ivf(cell_count, probe_count):
    import faiss

    def search_index():
        index = faiss.index_factory(matrix.shape[1], f"IVF{cell_count},Flat")
        index.train(matrix)
        index.add(matrix)
        index.nprobe = probe_count
        return index.search(matrix, K + 1)[1]

    matrix = read_matrix()
    return Implementation(search_index, measure_recall)


def prepare_pynndescent(neighbor_count):
    from pynndescent import NNDescent

    def build_graph(rows):
        return NNDescent(rows, n_neighbors=neighbor_count, random_state=0).neighbor_graph[0]

    matrix = read_matrix()
    return Implementation(lambda: build_graph(matrix)[:, : K + 1], measure_recall)


def prepare_our_query():
    import polars_mine as pm

    frame = read_embeddings()
    model, query = frame.mine.fit(pm.Neighbors("embedding", k=K)), frame[7]
    return Implementation(
        lambda: query.mine.apply(model), lambda result: result["neighbors"][0].to_numpy()
    )


def prepare_faiss_query():
    import faiss

    matrix, index = read_matrix(), faiss.IndexFlatL2(384)
    index.add(matrix)
    return Implementation(lambda: index.search(matrix[7:8], K)[1], lambda result: result[0])


def measure_hdbscan_seconds(**options):
    frame = read_embeddings()
    frame.head(5000).mine.hdbscan("embedding", **options)
    return measure_seconds(lambda: frame.mine.hdbscan("embedding", **options))


def generate_words(row_count):
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (row_count, 12), np.uint8)
    return pl.DataFrame({"word": letters.view("S12")[:, 0].astype(str)})


def generate_records(row_count, missing_fraction=0.0):
    generator = np.random.default_rng(0)
    labels = generator.integers(0, [row_count // 5, 500, 4], (row_count, 3))
    frame = pl.DataFrame(labels, ["name", "town", "kind"]).cast(pl.String)
    frame = frame.with_columns(x=generator.random(row_count), y=generator.normal(size=row_count))
    return frame.select(
        series.set(pl.Series(generator.random(row_count) < missing_fraction), None)
        for series in frame
    )


def measure_duplicate_scaling(generate_frame, **options):
    """Return the ratio of the times for 100,000 and for 10,000 rows."""
    small, large = (
        measure_best_seconds(
            partial(generate_frame(row_count).mine.duplicates, cs.all(), **options)
        )
        for row_count in (10_000, 100_000)
    )
    return large / small


def measure_imputation_seconds():
    matrix = np.random.default_rng(0).normal(size=(150_000, 10))
    matrix[::5, 0] = np.nan
    return measure_best_seconds(
        partial(pl.DataFrame(matrix).mine.impute, cs.all(), method="knn"), 1
    )


def define_scaling(case, generate_frame, **options):
    measure = partial(measure_duplicate_scaling, generate_frame, **options)
    return ThresholdBenchmark("duplicates, time for 10x the rows", case, measure, "x", 15)


BENCHMARKS = [
    ComparisonBenchmark(
        "embedding neighbors",
        "exact, 50,000 x 384",
        prepare_our_search,
        {"faiss flat": prepare_faiss_flat},
        2,
        compare_results=partial(np.isclose, atol=1e-3),
    ),
    ComparisonBenchmark(
        "embedding neighbors",
        "one query",
        prepare_our_query,
        {"faiss flat": prepare_faiss_query},
        1,
    ),
    ComparisonBenchmark(
        "embedding neighbors",
        "recall 0.95",
        partial(prepare_our_search, approximate=True),
        {
            # Of 256, 512 and 1,024 cells, faiss reaches the recall fastest with 1,024.
            "faiss IVF": partial(prepare_faiss_ivf, 1024, 27),
            "pynndescent": partial(prepare_pynndescent, 20),
        },
        1,
        compare_results=lambda *recalls: min(recalls) >= MIN_RECALL,
    ),
    ThresholdBenchmark(
        "hdbscan",
        "embeddings, approximate",
        partial(measure_hdbscan_seconds, approximate=True),
        "s",
        30,
    ),
    ThresholdBenchmark("hdbscan", "embeddings, exact", measure_hdbscan_seconds, "s", 30),
    define_scaling("Levenshtein, radius 1", generate_words, metric="levenshtein", radius=1),
    define_scaling("Gower", generate_records, metric="gower", radius=0.02),
    define_scaling(
        "Gower, 3% missing",
        partial(generate_records, missing_fraction=0.03),
        metric="gower",
        radius=0.02,
    ),
    ThresholdBenchmark("knn imputation", "150,000 x 10", measure_imputation_seconds, "s", 3),
]
