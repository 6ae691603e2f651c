"""The exact and approximate search of wide points, and the `Neighbors` step."""

import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.spatial.distance import cdist

import polars_mine as pm
from polars_mine.neighbors import vector_index

pytestmark = pytest.mark.compiled


def generate_vectors(row_count, width, seed=0):
    """Return Float32 vectors near an eight-dimensional subspace."""
    generator = np.random.default_rng(seed)
    basis = np.random.default_rng(0).normal(size=(8, width))
    vectors = generator.normal(size=(row_count, 8)) @ basis
    return (vectors + generator.normal(size=vectors.shape) / 2).astype(np.float32)


def compute_recall(actual, expected):
    shared = actual["neighbors"].list.set_intersection(expected["neighbors"])
    return shared.list.len().sum() / expected["neighbors"].list.len().sum()


def test_wide_points_equal_a_linear_scan():
    vectors = generate_vectors(1100, 131)
    distances = cdist(vectors, vectors) + np.diag(np.full(1100, np.inf))
    actual = pl.DataFrame({"v": vectors}).mine.neighbors("v", k=7)
    assert actual["neighbors"].to_list() == distances.argsort()[:, :7].tolist()
    np.testing.assert_allclose(actual["distances"].to_list(), np.sort(distances)[:, :7], 1e-12)


@pytest.mark.parametrize("duplicate_count", [15, 300])
@pytest.mark.parametrize(
    "options", [{"k": 3}, {"k": 80, "metric": "cosine"}, {"k": 5, "radius": 22}], ids=str
)
def test_scan_equals_the_tree_search(options, duplicate_count, monkeypatch):
    vectors = generate_vectors(1500, 130).astype(np.float64)
    vectors[:duplicate_count] = vectors[0]
    vectors[500:503] *= [[1e6], [1e100], [np.nan]]
    frame = pl.DataFrame({"v": vectors, "g": np.arange(1500) % 10 == 3})

    def search_frames():
        return [
            frame.mine.neighbors("v", by="g", other=other, **options) for other in (None, frame)
        ]

    actual = search_frames()
    monkeypatch.setattr(vector_index, "_MIN_EXACT_SIZE", 10**9)
    for result, expected in zip(actual, search_frames()):
        assert_frame_equal(result, expected, check_exact=True)


def test_approximate_search_reaches_its_recall_in_each_group():
    frame = pl.DataFrame({"v": generate_vectors(5100, 32), "g": np.arange(5100) >= 100})
    exact = frame.mine.neighbors("v", k=10, by="g")
    actual = frame.mine.neighbors("v", k=10, by="g", approximate=True)
    assert_frame_equal(actual.head(100), exact.head(100))
    assert 0.95 <= compute_recall(actual, exact) < 1
    alone = frame[100:].mine.neighbors("v", k=10, approximate=True)
    assert alone["distances"].equals(actual["distances"][100:])
    reseeded = frame[100:].mine.neighbors("v", k=10, approximate=True, seed=1)
    assert not reseeded.equals(alone)


@pytest.mark.parametrize("approximate", [False, True])
def test_model_equals_a_search_of_the_other_frame(approximate, tmp_path):
    frame = pl.DataFrame({"v": generate_vectors(4200, 130)})
    queries = pl.DataFrame({"v": generate_vectors(300, 130, seed=1)})
    options = {"k": 4, "metric": "cosine", "approximate": approximate}
    expected = queries.mine.neighbors("v", other=frame, **options)
    model = frame.mine.fit(pm.Neighbors("v", **options))
    assert_frame_equal(queries.mine.apply(model), expected, check_exact=True)
    assert_frame_equal(queries[7].mine.apply(model), expected[7], check_exact=True)
    model.save(tmp_path / "index.mine")
    for copy in (pm.load(tmp_path / "index.mine"), pickle.loads(pickle.dumps(model))):
        assert_frame_equal(queries.mine.apply(copy), expected, check_exact=True)


def test_model_builds_its_index_once(monkeypatch):
    frame = pl.DataFrame({"x": [5, None, 1, 2], "g": ["b", "a", "a", "b"]})
    model = frame.mine.fit(pm.Neighbors("x", k=1, by="g"))
    assert frame.mine.apply(model)["neighbors"].to_list() == [[0], None, [2], [3]]
    monkeypatch.setattr(pm.Neighbors, "build_index", None)
    assert frame[3].mine.apply(model)["neighbors"].to_list() == [[3]]


def test_approximate_duplicates_and_outliers_recover_planted_rows():
    vectors = generate_vectors(4500, 32)
    vectors[-100:] = vectors[:100] + 1e-3
    vectors[200] += 30
    frame = pl.DataFrame({"v": vectors, "g": np.arange(4500) % 100 == 7})
    options = {"radius": 0.1, "by": "g"}
    actual = frame.mine.duplicates("v", approximate=True, **options)
    assert_frame_equal(actual, frame.mine.duplicates("v", **options))
    assert actual.select("g", "duplicate_group").n_unique() == 4400
    for method in ("knn", "lof"):
        scores = frame.mine.outliers("v", method=method, approximate=True)["outlier_score"]
        exact_scores = frame.mine.outliers("v", method=method)["outlier_score"]
        assert scores.arg_max() == 200
        assert 0 < (scores / exact_scores - 1).abs().mean() < 0.01


def test_approximate_hdbscan_connects_distant_clusters():
    labels = np.arange(4200) % 3
    frame = pl.DataFrame({"v": generate_vectors(4200, 32) + 100 * np.eye(32)[labels]})
    actual = frame.mine.hdbscan("v", min_cluster_size=50, min_samples=5, approximate=True)
    assert sorted(actual["cluster"][:3]) == [0, 1, 2]
    assert actual["cluster"].equals(actual["cluster"].gather(labels))


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        ("neighbors", {"k": 1, "seed": 1}),
        ("neighbors", {"radius": 1, "approximate": True}),
        ("neighbors", {"k": 1, "metric": "manhattan", "approximate": True}),
        ("duplicates", {"approximate": True}),
        ("outliers", {"approximate": True}),
        ("hdbscan", {"metric": "gower", "approximate": True}),
    ],
)
def test_ignored_approximation_options_are_refused(verb, options):
    with pytest.raises(ValueError, match="would be ignored"):
        getattr(pl.LazyFrame({"x": [1.0]}).mine, verb)("x", **options)
