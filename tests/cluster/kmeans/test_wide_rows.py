"""k-means on groups that are wide and large enough for int16 screening."""

import os

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

import polars_mine as pm

pytestmark = pytest.mark.skipif(bool(os.getenv("NUMBA_DISABLE_JIT")), reason="needs large input")


def generate_rows(cluster_count, separation):
    rng = np.random.default_rng(0)
    labels = rng.integers(cluster_count, size=2100)
    rows = separation * rng.normal(size=(cluster_count, 97))[labels] + rng.normal(size=(2100, 97))
    return rows.astype(np.float16).astype(np.float64), labels


@pytest.mark.parametrize("k", [3, 290])
def test_iterations_equal_naive_lloyd(k):
    rows, _ = generate_rows(10, 0.3)
    centers, frame = rows[:k], pl.DataFrame({"x": rows.astype(np.float32)})
    result = frame.mine.kmeans("x", init=centers, refine=False, max_iter=6, tol=0, distance="d")
    for _ in range(6):
        labels = cdist(rows, centers).argmin(axis=1)
        centers = np.stack([rows[labels == label].mean(axis=0) for label in range(k)])
    assert (result["cluster"].to_numpy() == cdist(rows, centers).argmin(axis=1)).all()
    np.testing.assert_allclose(result["d"], cdist(rows, centers).min(axis=1), atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_planted_clusters_are_recovered_in_every_dtype(metric):
    rows, labels = generate_rows(40, 1.0)
    frames = [pl.DataFrame({"x": rows.astype(dtype)}) for dtype in ("f2", "f4", "f8")]
    results = [frame.mine.kmeans("x", 40, metric=metric)["cluster"] for frame in frames]
    results.append(
        frames[0].mine.apply(frames[0].mine.fit(pm.KMeans("x", k=40, metric=metric)))["cluster"]
    )
    assert all(result.equals(results[0]) for result in results)
    assert len(set(zip(labels, results[0]))) == 40


def test_groups_and_an_extreme_row_are_independent():
    rows, labels = generate_rows(4, 1.0)
    rows[7], labels[7] = 1e30, 4
    frame = pl.DataFrame({"x": rows, "g": 0})
    parts = [frame, frame.head(50).with_columns(g=1)]
    expected = pl.concat([part.mine.kmeans("x", 5) for part in parts])
    assert pl.concat(parts).mine.kmeans("x", 5, by="g").equals(expected)
    assert len(set(zip(labels, expected["cluster"]))) == 5


def test_duplicates_warn_and_infinity_is_refused():
    rows = np.tile(generate_rows(3, 1.0)[0][:3], (700, 1)).astype(np.float16)
    with pytest.warns(UserWarning, match="found 3 of the k=5"):
        pl.DataFrame({"x": rows}).mine.kmeans("x", 5)
    rows[5, 5] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        pl.DataFrame({"x": rows}).mine.kmeans("x", 2)


@pytest.mark.parametrize("first_row_factor", [0, 1])
def test_cosine_clusters_do_not_depend_on_the_dtype(first_row_factor):
    rows, _ = generate_rows(5, 1.0)
    rows[0] *= first_row_factor
    frames = [pl.DataFrame({"x": rows.astype(dtype)}) for dtype in ("f4", "f8")]
    single, double = (frame.mine.kmeans("x", 30, metric="cosine")["cluster"] for frame in frames)
    assert single.equals(double)
