"""A row with weight w counts as w equal rows."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.spatial.distance import cdist

import polars_mine as pm
from polars_mine.cluster.sampling import sample_by_priority

XY = ["x", "y"]


def generate_weighted_points(row_count, seed, min_weight=1):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, row_count))
    return pl.DataFrame({"x": x, "y": y, "weight": rng.integers(min_weight, 6, row_count)})


@pytest.mark.parametrize(
    ("verb", "options"), [("dbscan", {"eps": 0.5, "min_samples": 9}), ("kmedoids", {"k": 3})]
)
@given(row_count=st.integers(5, 60), seed=st.integers(0, 99))
def test_weights_equal_repeated_rows(verb, options, row_count, seed):
    frame = generate_weighted_points(row_count, seed)
    indices = np.repeat(np.arange(row_count), frame["weight"])
    actual = getattr(frame.mine, verb)(XY, weight="weight", distance="distance", **options)
    expected = getattr(frame[indices].mine, verb)(XY, distance="distance", **options)
    assert_frame_equal(actual[indices], expected)


@given(seed=st.integers(0, 99), exponent=st.integers(1, 8))
def test_core_rows_have_min_samples_of_weight_within_eps(seed, exponent):
    frame = generate_weighted_points(200, seed, min_weight=0)
    frame = frame.with_columns((pl.col("weight") / 4) ** exponent)
    result = frame.mine.dbscan(XY, eps=0.7, min_samples=10, weight="weight", role="role")
    is_near, weights = cdist(frame[XY], frame[XY]) <= 0.7, frame["weight"].to_numpy()
    is_core = (is_near @ weights >= 10) & (weights > 0)
    expected = np.where(is_core, "core", np.where(is_near @ is_core, "border", "noise"))
    assert result["role"].to_list() == expected.tolist()


def test_summary_has_weighted_means_and_modes():
    frame = pl.DataFrame({"x": [0, 1, 4], "tier": [*"aab"], "weight": [0.1, 0.1, 0.8]})
    step = pm.DBSCAN(["x", "tier"], eps=1, min_samples=1, metric="gower", weight="weight")
    assert frame.mine.fit(step).summary().row(0) == (0, 3, pytest.approx(3.3), "b")


@given(seed=st.integers(0, 99))
def test_no_swap_lowers_the_weighted_total(seed):
    frame = generate_weighted_points(25, seed)
    result = frame.mine.kmedoids(XY, k=3, weight="weight", distance="distance")
    costs = cdist(frame[XY], frame[XY]) * frame["weight"].to_numpy()
    medoids = (result["distance"] == 0).arg_true().to_list()
    best_total = min(
        costs[[*(set(medoids) - {removed}), added]].min(axis=0).sum()
        for removed in medoids
        for added in range(25)
    )
    assert result["distance"].dot(frame["weight"]) == pytest.approx(best_total)


def test_many_equal_rows_need_no_sample():
    frame = pl.select(x=pl.int_range(300_000) % 6 // 3 * 10 + pl.int_range(300_000) % 3)
    assert frame.mine.fit(pm.KMedoids("x", k=2)).summary()["x"].to_list() == [1, 11]


def test_more_samples_lower_the_total_distance():
    frame = generate_weighted_points(600, 1)
    totals = [
        frame.mine.kmedoids(XY, k=5, sample=15, n_samples=count, distance="d")["d"].sum()
        for count in (1, 3, 20)
    ]
    assert totals[0] >= totals[1] >= totals[2] and totals[0] > totals[2]


def test_priority_sampling_is_unbiased():
    weights, rng = np.array([1.0, 1, 2, 5, 30, 7, 7]), np.random.default_rng(0)
    totals = np.zeros(7)
    for _ in range(2000):
        indices, adjusted_weights = sample_by_priority(np.array([0, 5, 7]), weights, 3, rng)
        totals[indices] += adjusted_weights
    np.testing.assert_allclose(totals / 2000, weights, rtol=0.15)
