"""Tests of the neighbor search against a sort of the full distance matrix."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

import polars_mine as pm
from tests.neighbors.datasets import (
    choose_radius,
    compute_distance_matrix,
    insert_nulls,
    load_dataset,
    make_integer_blobs,
    make_mixed_frame,
    parametrize_datasets,
)
from tests.reference.neighbors import find_nearest


def assert_neighbors_match(frame, matrix, options, **limits):
    actual = frame.mine.neighbors(cs.all(), **options, **limits)
    expected = [find_nearest(row, **limits) for row in matrix]
    assert actual["neighbors"].fill_null([]).to_list() == expected
    distances = [row[indices].tolist() for row, indices in zip(matrix, expected)]
    assert actual["distances"].fill_null([]).to_list() == distances


@parametrize_datasets
def test_finds_exactly_the_nearest(sample):
    frame, options, matrix = load_dataset(sample)
    radius = choose_radius(matrix, 0.03)
    for limits in ({"k": 1}, {"k": 7}, {"k": 70}, {"radius": radius}, {"k": 4, "radius": radius}):
        assert_neighbors_match(frame, matrix, options, **limits)


@parametrize_datasets
def test_searches_another_frame(sample):
    frame, options, _ = load_dataset(sample)
    queries, options = frame.tail(40), options | {"other": frame.head(260)}
    matrix = queries.mine.distances(cs.all(), **options)["distance"].to_numpy().reshape(40, -1)
    assert_neighbors_match(queries, matrix, options, k=5)


def test_queries_may_have_nulls_where_references_have_none():
    queries, options = (
        insert_nulls(make_mixed_frame().head(40), ["x0"]),
        {"metric": "gower", "other": make_mixed_frame()},
    )
    matrix = queries.mine.distances(cs.all(), **options)["distance"].to_numpy().reshape(40, -1)
    assert_neighbors_match(queries, matrix, options, k=3)


@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.none() | st.integers(0, 5))),
    st.integers(1, 6),
)
def test_groups_with_nulls(rows, k):
    frame = pl.DataFrame(rows, {"g": pl.String, "x": pl.Int64}, orient="row")
    actual = frame.mine.neighbors("x", k=k, by="g")["neighbors"].to_list()
    expected = [find_nearest(row, k) for row in compute_distance_matrix(frame, by="g")]
    assert actual == [None if x is None else neighbors for (_, x), neighbors in zip(rows, expected)]


def test_self_and_other_groups_are_excluded_and_ties_break_by_index():
    frame = pl.DataFrame({"g": ["a", "b", "a", "a"], "x": [1, 1, 1, 1]})
    assert frame.mine.neighbors("x", k=1, by="g")["neighbors"].to_list() == [[2], [], [0], [0]]


def test_equal_rounded_distances_are_ordered_by_index():
    actual = make_integer_blobs(3).select(pl.all() / 10).mine.neighbors(cs.all(), k=20)
    for distances, neighbors in actual["distances", "neighbors"].rows():
        assert list(zip(distances, neighbors)) == sorted(zip(distances, neighbors))


def test_a_group_that_the_other_frame_lacks_has_no_neighbors():
    frame = pl.DataFrame({"g": ["a", "b"], "x": [1, 2]})
    other = pl.DataFrame({"g": ["c", "b", "b"], "x": [1, 7, 3]})
    actual = frame.mine.neighbors("x", k=1, other=other, by="g", scale="zscore", name="near")
    assert actual["near"].to_list() == [[], [2]]
    assert actual.columns == ["g", "x", "near", "near_distances"]


@pytest.mark.compiled
def test_duplicate_rows_avoid_quadratic_search():
    actual = pl.DataFrame({"x": np.zeros(300_000)}).mine.neighbors("x", k=2)["neighbors"]
    assert actual[2:].unique().to_list() == [[0, 1]]


@pytest.mark.compiled
@pytest.mark.parametrize("name", ["pendigits", "world_cities"])
def test_matches_scipy_on_public_data(data, name):
    frame = pl.read_parquet(data / "points" / f"{name}.parquet").select(cs.starts_with("x"))
    actual = frame.mine.neighbors(cs.all(), k=6)["distances"].gather_every(10).list.to_array(6)
    x = frame.to_numpy()
    np.testing.assert_allclose(actual.to_numpy(), KDTree(x).query(x[::10], 7)[0][:, 1:])


@pytest.mark.compiled
def test_overflowing_distances_do_not_affect_near_neighbors():
    x = np.random.default_rng(0).integers(0, 3, (300, 8)).astype(float)
    x[::10] = 1e200
    frame = pl.DataFrame(x)
    assert_neighbors_match(frame, compute_distance_matrix(frame), {}, radius=2)
    assert_neighbors_match(frame, compute_distance_matrix(frame), {}, k=40)
    x[::10], x[1] = 1e300, 1e-100  # no scale factor keeps both squares within Float64
    with pytest.raises(ValueError, match="too large for Float64"):
        pl.DataFrame(x).mine.neighbors(cs.all(), k=40)


def test_limits_and_invalid_arguments():
    frame = pl.DataFrame({"g": ["a"] + ["b"] * 40, "x": range(41)})
    with pytest.raises(pm.LimitError, match="g='b'.*`radius`.*`max_results`"):
        frame.mine.neighbors("x", radius=50, max_results=100, by="g")
    with pytest.raises(ValueError, match="`k`, `radius` or both"):
        frame.lazy().mine.neighbors("x")
    with pytest.raises(ValueError, match="`k`"):
        frame.lazy().mine.neighbors("x", k=0)
    with pytest.raises(ValueError, match="`radius`"):
        frame.lazy().mine.neighbors("x", radius=-1)


@pytest.mark.compiled
def test_results_beyond_memory_raise():
    with pytest.raises(pm.LimitError, match="Lower `k`"):
        pl.DataFrame({"x": range(500_000)}).mine.neighbors("x", k=10**6)


def test_max_results_also_limits_the_k_nearest():
    frame = pl.DataFrame({"x": [0, 1, 10, 20]})
    with pytest.raises(pm.LimitError, match="`max_results` is 7"):
        frame.mine.neighbors("x", k=2, max_results=7)
    actual = frame.mine.neighbors("x", k=2, radius=1, max_results=2)
    assert actual["neighbors"].to_list() == [[1], [0], [], []]


@pytest.mark.compiled
def test_a_large_k_within_a_radius_allocates_only_its_results():
    frame = pl.DataFrame({"x": range(100_000)})
    actual = frame.mine.neighbors("x", k=100_000, radius=1)
    assert actual["neighbors"].list.len().sum() == 199_998
