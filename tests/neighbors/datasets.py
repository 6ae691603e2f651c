"""One dataset per metric and input kind. Most contain many ties, to test tie-breaking."""

from functools import cache

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

ROW_COUNT = 300  # several tree leaves, and enough to enable quantization


def make_blobs(width, row_count=ROW_COUNT, seed=0):
    generator = np.random.default_rng(seed)
    centers = generator.normal(scale=3, size=(4, width))
    values = centers[generator.integers(0, 4, row_count)] + generator.normal(
        size=(row_count, width)
    )
    return pl.DataFrame(values, [f"x{axis}" for axis in range(width)], orient="row")


def make_integer_blobs(width):
    return make_blobs(width).select(pl.all().round())


def make_lists(values, min_length, max_length):
    generator = np.random.default_rng(0)
    return [
        generator.choice(values, size).tolist()
        for size in generator.integers(min_length, max_length, ROW_COUNT)
    ]


def make_mixed_frame():
    grade = pl.Enum(["low", "middle", "high"])
    generator = np.random.default_rng(0)
    return make_integer_blobs(2).with_columns(
        grade=pl.Series(generator.choice(grade.categories, ROW_COUNT), dtype=grade),
        colour=generator.choice(["red", "green", "blue"], ROW_COUNT),
        sold=generator.random(ROW_COUNT) < 0.5,
    )


def insert_nulls(frame, names):
    generator = np.random.default_rng(1)
    return frame.with_columns(
        pl.when(pl.Series(generator.random(frame.height) > 0.15)).then(pl.col(name))
        for name in names
    )


def make_strings():
    return pl.DataFrame({"name": ["".join(letters) for letters in make_lists(list("abcé"), 0, 8)]})


def make_bags():
    texts = pl.Series("text", [" ".join(words) for words in make_lists(list("abcdefg"), 1, 9)])
    return texts.mine.bag_of_words().to_frame()


DATASETS = {
    "line": (lambda: make_integer_blobs(1), {}),
    "plane": (lambda: make_integer_blobs(2), {}),
    "quantized": (lambda: make_integer_blobs(9), {}),
    "large offset": (lambda: make_blobs(33).select(pl.all() ** 5 + 1.7e9), {}),
    "manhattan": (
        lambda: make_integer_blobs(3),
        {"metric": "manhattan", "column_weights": [1, 2, 0]},
    ),
    "chebyshev": (lambda: make_integer_blobs(3), {"metric": "chebyshev"}),
    "minkowski": (lambda: make_integer_blobs(7), {"metric": "minkowski", "p": 3}),
    "low minkowski": (lambda: make_integer_blobs(2), {"metric": "minkowski", "p": 1.5}),
    "mahalanobis": (lambda: make_blobs(3), {"metric": "mahalanobis"}),
    "cosine": (lambda: make_integer_blobs(3), {"metric": "cosine"}),
    "correlation": (lambda: make_integer_blobs(8), {"metric": "correlation"}),
    "haversine": (lambda: make_blobs(2).select(pl.all() * 7), {"metric": "haversine"}),
    "hamming": (make_mixed_frame, {"metric": "hamming", "column_weights": {"colour": 0.3}}),
    "matching": (make_mixed_frame, {"metric": "matching"}),
    "tanimoto": (lambda: make_integer_blobs(3), {"metric": "tanimoto"}),
    "flags": (lambda: make_blobs(9).select(pl.all() > 0), {"metric": "jaccard"}),
    "items": (lambda: pl.DataFrame({"items": make_lists(range(9), 0, 6)}), {"metric": "jaccard"}),
    "words": (make_bags, {"metric": "cosine"}),
    "word counts": (make_bags, {"metric": "manhattan"}),
    "gower": (
        lambda: insert_nulls(make_mixed_frame(), ["x1"]),
        {"metric": "gower", "column_weights": {"x0": 3}},
    ),
    "gower with nulls": (
        lambda: insert_nulls(make_integer_blobs(2), ["x0", "x1"]),
        {"metric": "gower"},
    ),
    "levenshtein": (make_strings, {"metric": "levenshtein"}),
    "letters": (make_strings, {"metric": "hamming"}),
    "dtw": (lambda: pl.DataFrame({"series": make_lists(range(5), 1, 6)}), {"metric": "dtw"}),
}

parametrize_datasets = pytest.mark.parametrize(
    "sample",
    [
        name if name in ("plane", "gower") else pytest.param(name, marks=pytest.mark.compiled)
        for name in DATASETS
    ],
)


def compute_distance_matrix(frame, **options):
    """Return all the distances within a frame, with NaN for null and on the diagonal."""
    left, right, distance = frame.mine.distances(cs.all(), **options)[:, -3:]
    matrix = np.full((frame.height, frame.height), np.nan)
    matrix[left, right] = matrix[right, left] = distance.to_numpy()
    return matrix


@cache
def load_dataset(sample):
    """Return the frame, the metric options and the distance matrix of the dataset `sample`."""
    make_frame, options = DATASETS[sample]
    frame = make_frame()
    return frame, options, compute_distance_matrix(frame, **options)


def choose_radius(matrix, quantile):
    """Return a distance that occurs, so that some pairs lie exactly at the radius."""
    return float(np.nanquantile(matrix, quantile, method="lower"))
