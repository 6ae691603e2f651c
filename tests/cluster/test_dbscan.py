"""DBSCAN and the k-distance curve."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN

import polars_mine as pm
from tests.neighbors.datasets import (
    choose_radius,
    compute_distance_matrix,
    load_dataset,
    make_blobs,
    make_integer_blobs,
    parametrize_datasets,
)
from tests.reference import neighbors as reference


def assert_matches_reference(frame, matrix, eps, min_samples, **options):
    actual = frame.mine.dbscan(cs.all(), eps=eps, min_samples=min_samples, role="role", **options)
    labels, core_rows = reference.run_dbscan(matrix, eps, min_samples)
    assert reference.renumber_by_first_row(
        actual["cluster"].fill_null(-1)
    ) == reference.renumber_by_first_row(labels)
    assert (actual["role"] == "core").arg_true().to_list() == core_rows
    assert (actual["role"] == "noise").equals(actual["cluster"] == -1)


@parametrize_datasets
def test_any_metric(sample):
    frame, options, matrix = load_dataset(sample)
    for pair_fraction, min_samples in ((0.004, 3), (0.02, 8), (0.2, 70)):
        assert_matches_reference(
            frame, matrix, choose_radius(matrix, pair_fraction), min_samples, **options
        )


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=80),
    st.sampled_from([0, 1, 2**0.5, 2, 3]),
    st.integers(1, 5),
)
def test_small_grids(rows, eps, min_samples):
    frame = pl.DataFrame(rows, orient="row")
    assert_matches_reference(frame, compute_distance_matrix(frame), eps, min_samples)


def test_friends():
    age = [55, 43, 37, 82, 23, 46, 38, 50, 29, 42]
    friends = pl.DataFrame({"age": age, "education": [1.0, 2, 5, 3, 3.2, 5, 4.2, 4, 4.5, 4.1]})
    actual = friends.mine.dbscan(cs.all(), eps=0.8, min_samples=3, scale="zscore")
    assert actual["cluster"].to_list() == [-1, -1, 0, -1, -1, 0, 0, 0, 0, 0]


def test_iris(data):
    iris = pl.read_parquet(data / "tables" / "iris.parquet")
    labels = iris.mine.dbscan(cs.float(), eps=0.42)["cluster"].to_numpy()
    assert np.bincount(labels + 1).tolist() == [29, 48, 37, 36]


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("name", "eps", "min_samples"),
    [("chameleon_t4_8k", 8.5, 15), ("s1", 2e4, 10), ("pendigits", 25.5, 8), ("spiral", 2.01, 3)],
)
def test_matches_scikit_learn(data, name, eps, min_samples):
    frame = pl.read_parquet(data / "points" / f"{name}.parquet").select(cs.starts_with("x"))
    actual = frame.mine.dbscan(cs.all(), eps=eps, min_samples=min_samples, role="role")
    expected = DBSCAN(eps, min_samples=min_samples).fit(frame.to_numpy())
    core_rows, labels = expected.core_sample_indices_, actual["cluster"].to_numpy()
    assert (actual["role"] == "core").arg_true().to_list() == core_rows.tolist()
    assert ((labels < 0) == (expected.labels_ < 0)).all()
    assert reference.renumber_by_first_row(labels[core_rows]) == reference.renumber_by_first_row(
        expected.labels_[core_rows]
    )


@pytest.mark.parametrize("width", [2, pytest.param(9, marks=pytest.mark.compiled)])
def test_labels_are_shift_and_scale_invariant(width):
    def compute_labels(expression, eps):
        return (
            make_integer_blobs(width)
            .select(expression)
            .mine.dbscan(cs.all(), eps=eps)["cluster"]
            .to_list()
        )

    eps = {2: 0.5, 9: 3}[width]
    expected = compute_labels(pl.all(), eps)
    assert len(set(expected)) > 2
    assert (
        compute_labels(pl.all() + 1.7e9, eps)
        == compute_labels(pl.all() * 2.0**-60, eps * 2.0**-60)
        == expected
    )


@pytest.mark.compiled
def test_everything_within_eps_stores_no_pairs():
    actual = make_blobs(2, 300_000).mine.dbscan(cs.all(), eps=1000)
    assert actual["cluster"].unique().to_list() == [0]


@pytest.mark.compiled
def test_concurrent_union_is_deterministic(use_threads):
    frame, actual = make_blobs(2, 50_000), []
    for thread_count in (1, 6):
        use_threads(thread_count)
        actual.append(frame.mine.dbscan(cs.all(), eps=0.03)["cluster"])
    assert actual[0].n_unique() > 100 and actual[0].equals(actual[1])


def test_new_rows_join_the_nearest_core_row_within_eps():
    frame = pl.DataFrame({"x": [20, 21, 22, 0, 1, 2, 50]})
    model = frame.mine.fit(pm.DBSCAN("x", eps=1, min_samples=3, role="role", distance="distance"))
    assert model.summary().rows() == [(0, 3, 1), (1, 3, 21)]
    actual = pl.DataFrame({"x": [1.5, 2.5, 20, None]}).mine.apply(model).drop("x")
    assert actual.rows() == [(0, 0.5, "border"), (-1, None, "noise"), (1, 1, "border"), (None,) * 3]


def test_model_with_only_noise():
    model = pl.DataFrame({"x": [0, 9]}).mine.fit(pm.DBSCAN("x", eps=1, distance="distance"))
    assert model.summary().is_empty()
    assert pl.DataFrame({"x": [0]}).mine.apply(model).row(0) == (0, -1, None)


def test_expression_under_over():
    frame = make_integer_blobs(2).with_columns(g=pl.int_range(pl.len()) % 3)
    labels = frame.select(pl.struct("x0", "x1").mine.dbscan(eps=1).over("g")).to_series()
    assert labels.equals(frame.mine.dbscan(["x0", "x1"], eps=1, by="g")["cluster"])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"eps": -1}, ValueError, "`eps`.*k_distances"),
        ({"eps": 1, "min_samples": 0}, ValueError, "`min_samples`"),
        ({"eps": 1, "role": "cluster"}, ValueError, "already exists"),
        ({"eps": 1, "role": True}, TypeError, "`role`"),
        ({"eps": 1, "metric": "gower", "distance": "distance"}, ValueError, "no means"),
    ],
)
def test_invalid_arguments_raise_before_collect(options, error, message):
    with pytest.raises(error, match=message):
        pl.LazyFrame({"x": [1]}).mine.dbscan("x", **options)


def test_k_distances_identify_core_rows():
    frame, _, matrix = load_dataset("plane")
    curve = frame.mine.k_distances(cs.all(), k=6)
    assert curve["distance"].to_list() == sorted(np.sort(matrix)[:, 5])
    assert curve["rank"].to_list() == list(range(1, frame.height + 1))
    eps = curve["eps"].unique().item()
    roles = frame.mine.dbscan(cs.all(), eps=eps, min_samples=7, role="role")["role"]
    assert (roles == "core").sum() == (curve["distance"] <= eps).sum()


@pytest.mark.compiled
def test_suggested_eps_finds_blobs_among_noise():
    rng = np.random.default_rng(0)
    blobs = rng.normal(size=(1500, 2)) + 30 * np.repeat(np.eye(3, 2), 500, axis=0)
    frame = pl.DataFrame(np.vstack([blobs, rng.uniform(-40, 70, (75, 2)), [[1e6, 0]]]))
    eps = frame.mine.k_distances(cs.all())["eps"][0]
    labels = frame.mine.dbscan(cs.all(), eps=eps)["cluster"]
    assert labels.max() == 2
    assert (labels[:1500] >= 0).mean() > 0.97 and (labels[1500:] < 0).mean() > 0.9


def test_k_distances_omit_small_groups():
    frame = pl.DataFrame({"g": ["a", "b", "b", "b"], "x": [0, 1, None, 4]})
    assert frame.mine.k_distances("x", k=1, by="g").rows() == [("b", 1, 3, 3), ("b", 2, 3, 3)]
