"""TF-IDF and sparse PCA against scikit-learn, and the bounds of dynamic time warping."""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.harness import ComparisonBenchmark, Implementation, read_dataset
from polars_mine.core.sparse import encode_bags

COMPONENT_COUNT = 20


def read_bags():
    return read_dataset("text/wordnet_nouns").select(bag=pl.col("text").mine.bag_of_words())


def prepare_our_tf_idf():
    return Implementation(
        partial(read_bags().mine.tf_idf, "bag"),
        lambda result: result["bag"].explode().struct["weight"].sum(),
    )


def prepare_sklearn_tf_idf():
    from sklearn.feature_extraction.text import TfidfTransformer

    counts = encode_bags(read_bags()["bag"]).matrix
    return Implementation(lambda: TfidfTransformer().fit_transform(counts), lambda x: x.sum())


def prepare_our_vectorizer():
    texts = read_dataset("text/wordnet_nouns")["text"]
    return Implementation(
        lambda: texts.mine.bag_of_words().mine.tf_idf(),
        lambda bags: bags.explode().struct["weight"].sum(),
    )


def prepare_sklearn_vectorizer():
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = read_dataset("text/wordnet_nouns")["text"].to_list()
    vectorizer = TfidfVectorizer(token_pattern=r"\w+")
    return Implementation(partial(vectorizer.fit_transform, texts), lambda x: x.sum())


def prepare_our_pca():
    frame = read_bags().mine.tf_idf("bag")
    return Implementation(
        partial(frame.mine.pca, "bag", n_components=COMPONENT_COUNT, as_array=True),
        lambda result: result["pc"].to_numpy().std(axis=0),
    )


def prepare_sklearn_pca():
    from sklearn.decomposition import PCA

    weights = encode_bags(read_bags().mine.tf_idf("bag")["bag"]).matrix
    return Implementation(lambda: PCA(COMPONENT_COUNT).fit_transform(weights), lambda x: x.std(0))


def generate_random_walks():
    return pl.DataFrame({"s": np.random.default_rng(0).normal(size=(1000, 128)).cumsum(axis=1)})


DTW_OPTIONS = {"metric": "dtw", "window": 12, "scale": "zscore"}


def prepare_dtw_search():
    return Implementation(
        partial(generate_random_walks().mine.neighbors, "s", k=1, **DTW_OPTIONS),
        lambda result: result["distances"].list.first().sum(),
    )


def prepare_dtw_all_pairs():
    def sum_minima(pairs):
        distances = pairs.unpivot(["left", "right"], index="distance")
        return distances.group_by("value").agg(pl.min("distance"))["distance"].sum()

    frame = generate_random_walks()
    return Implementation(partial(frame.mine.distances, "s", **DTW_OPTIONS), sum_minima)


BENCHMARKS = [
    ComparisonBenchmark(
        "tf_idf",
        "50,000 definitions, from text",
        prepare_our_vectorizer,
        {"scikit-learn": prepare_sklearn_vectorizer},
        1,
    ),
    ComparisonBenchmark(
        "tf_idf",
        "from bags of words; the peer gets an encoded count matrix",
        prepare_our_tf_idf,
        {"scikit-learn": prepare_sklearn_tf_idf},
        1,
    ),
    ComparisonBenchmark(
        "Sparse pca",
        f"their TF-IDF, {COMPONENT_COUNT} components",
        prepare_our_pca,
        {"scikit-learn": prepare_sklearn_pca},
        1,
        compare_results=partial(np.allclose, rtol=1e-6),
    ),
    ComparisonBenchmark(
        "Dynamic time warping with lower bounds",
        "nearest of 1,000 series of 128 values, window 12",
        prepare_dtw_search,
        {"all pairs": prepare_dtw_all_pairs},
        2,
    ),
]
