"""k-means on bags of words and item lists."""

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

import polars_mine as pm

RNG = np.random.default_rng(0)
TOPICS = RNG.integers(5, size=120)
MATRIX = (RNG.random((120, 60)) < np.where(TOPICS[:, None] == np.arange(60) % 5, 0.7, 0.03)) * 1.0
BAGS = pl.DataFrame({"x": [[f"w{term}" for term in np.flatnonzero(row)] for row in MATRIX]})


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("refine", [True, False])
def test_the_result_is_a_fixed_point_of_dense_lloyd(metric, refine, tmp_path):
    options = {"k": 5, "metric": metric, "refine": refine, "distance": "d"}
    result = BAGS.mine.kmeans("x", **options)
    labels = result["cluster"].to_numpy()
    rows = MATRIX / np.linalg.norm(MATRIX, axis=1, keepdims=True) if metric == "cosine" else MATRIX
    distances = cdist(rows, [rows[labels == label].mean(axis=0) for label in range(5)], metric)
    np.testing.assert_allclose(result["d"], distances.min(axis=1), atol=1e-9)
    assert not refine or len(set(zip(TOPICS, labels))) == 5
    BAGS.mine.fit(pm.KMeans("x", **options)).save(tmp_path / "model")
    applied = BAGS.mine.apply(pm.load(tmp_path / "model"))
    assert applied["cluster"].equals(result["cluster"])
    np.testing.assert_allclose(applied["d"], result["d"], atol=1e-9)


def test_groups_are_independent():
    parts = [BAGS.head(80).with_columns(g=0), BAGS.tail(40).with_columns(g=1)]
    expected = pl.concat([part.mine.kmeans("x", 7, metric="cosine") for part in parts])
    assert pl.concat(parts).mine.kmeans("x", 7, metric="cosine", by="g").equals(expected)


def test_empty_and_unknown_bags_get_null():
    frame = pl.DataFrame({"x": [["a"], [], None, ["b"], ["new"]]})
    model = frame.head(4).mine.fit(pm.KMeans("x", k=2, metric="cosine"))
    assert frame.mine.apply(model)["cluster"].to_list() == [0, None, None, 1, None]
    assert frame.head(0).mine.kmeans("x", 2).is_empty()


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_choose_k_equals_the_dense_scores(metric):
    scores = BAGS.mine.choose_k("x", [1, 5], metric=metric).drop("elbow")
    expected = pl.DataFrame({"x": MATRIX}).mine.choose_k("x", [1, 5], metric=metric).drop("elbow")
    np.testing.assert_allclose(scores.to_numpy(), expected.to_numpy(), rtol=1e-9)
