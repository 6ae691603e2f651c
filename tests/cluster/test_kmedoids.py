from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.spatial.distance import cdist

import polars_mine as pm
from polars_mine.neighbors import pairwise
from tests.reference import hierarchy as reference

ALL = pl.all()


@pytest.mark.parametrize(
    ("metric", "scipy_metric"), [("euclidean", "euclidean"), ("manhattan", "cityblock")]
)
@given(row_count=st.integers(8, 60), k=st.integers(1, 8), seed=st.integers(0, 99))
def test_no_swap_lowers_the_total(metric, scipy_metric, row_count, k, seed):
    points = np.random.default_rng(seed).normal(size=(row_count, 3))
    result = pl.DataFrame(points).mine.kmedoids(
        ALL, k=k, metric=metric, seed=seed, distance="distance"
    )
    distances, medoids = (
        cdist(points, points, scipy_metric),
        (result["distance"] == 0).arg_true().to_list(),
    )
    assert len(medoids) == k
    np.testing.assert_allclose(result["distance"], distances[:, medoids].min(axis=1))
    assert result["distance"].sum() == pytest.approx(reference.find_best_swap(distances, medoids))


@pytest.mark.parametrize("seed", range(5))
def test_ruspini(data, seed):
    frame = pl.read_parquet(data / "points/ruspini.parquet")["x0", "x1"]
    model = frame.mine.fit(pm.KMedoids(ALL, k=4, seed=seed, distance="distance"))
    assert model.summary()["x0", "x1"].rows() == [(19, 65), (44, 149), (69, 21), (99, 119)]
    assert frame.mine.apply(model)["distance"].mean() == pytest.approx(11.48637, abs=5e-6)


def test_the_medoid_of_three_friends():
    friends = pl.DataFrame({"age": [43, 38, 42], "education": [2.0, 4.2, 4.1]})
    assert friends.mine.fit(pm.KMedoids(ALL, k=1)).summary()["age"].to_list() == [42]


@given(st.permutations([0, 1, 2, 10, 11, 30]), st.integers(0, 99))
def test_numbers_depend_on_neither_seed_nor_order(values, seed):
    result = pl.DataFrame({"x": values}).mine.kmedoids("x", k=3, seed=seed)
    assert result.sort("x")["cluster"].to_list() == [0, 0, 0, 1, 1, 2]


def test_too_few_distinct_rows_give_fewer_clusters_and_a_warning():
    with pytest.warns(UserWarning, match="distinct"):
        assert pl.Series([2, 2, 2, 9, 9]).mine.kmedoids(k=3).to_list() == [0, 0, 0, 1, 1]


@pytest.mark.compiled
def test_result_is_independent_of_matrix_storage(monkeypatch):
    points = np.random.default_rng(0).normal(size=(700, 20))
    frame = pl.DataFrame({"point": points, "shop": np.arange(700) < 290})
    with_matrix = frame.mine.kmedoids("point", k=6, by="shop", distance="distance")
    monkeypatch.setattr(pairwise, "get_available_bytes", lambda: 0)
    without_matrix = frame.mine.kmedoids("point", k=6, by="shop", distance="distance")
    assert_frame_equal(with_matrix, without_matrix, check_exact=True)


@pytest.mark.compiled
def test_apply_reproduces_fit_with_ties():
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 5, (200, 2)))
    options = {"k": 5, "metric": "manhattan", "distance": "distance"}
    model = frame.mine.fit(pm.KMedoids(ALL, **options))
    assert_frame_equal(frame.mine.apply(model), frame.mine.kmedoids(ALL, **options))


@pytest.mark.compiled
def test_large_input_requires_sample():
    row = pl.int_range(300_000)
    frame = pl.select(x=row % 3 * 10 + row / 300_000, shop=pl.lit("north"))
    with pytest.raises(pm.LimitError, match=r"shop='north'.*sample="):
        frame.mine.kmedoids("x", k=3, by="shop")
    assert (
        frame.mine.kmedoids("x", k=3, sample=200)
        .select((pl.col("cluster") == row % 3).all())
        .item()
    )


def test_sample_must_be_at_least_k():
    with pytest.raises(ValueError, match="`sample`"):
        pm.KMedoids("x", k=5, sample=4)


BASKETS = pl.DataFrame({"items": [["a", "b"]] * 3 + [["c", "d"]] * 3 + [["z"]]})
INDICATORS = BASKETS.select(**{item: pl.col("items").list.contains(item) for item in "cdabz"})
LABELS = pl.DataFrame({"first": list("aaacccy"), "second": list("bbbdddz")})


@pytest.mark.parametrize(
    ("frame", "metric"),
    [
        *product([BASKETS, INDICATORS], ["jaccard", "tanimoto", "cosine"]),
        *product([LABELS], ["matching", "hamming", "gower"]),
    ],
)
def test_row_disjoint_from_all_medoids_is_noise(frame, metric):
    options = {"k": 2, "metric": metric, "distance": "distance"}
    result, model = frame.mine.kmedoids(ALL, **options), frame.mine.fit(pm.KMedoids(ALL, **options))
    assert result["cluster"].to_list() == [0, 0, 0, 1, 1, 1, -1]
    assert result["distance"].to_list() == [0] * 6 + [None]
    assert model.summary()["size"].to_list() == [3, 3]
    assert_frame_equal(frame.mine.apply(model), result)


def test_orthogonal_rows_with_common_features_are_not_noise():
    frame = pl.DataFrame({"x": [1, 1, 1], "y": [1, 1, -1]})
    assert frame.mine.kmedoids(ALL, k=1, metric="cosine")["cluster"].to_list() == [0, 0, 0]


def test_new_row_disjoint_from_hierarchy_is_noise():
    step = pm.Hierarchical("items", k=2, linkage="average", metric="jaccard")
    assert BASKETS.mine.apply(BASKETS[:6].mine.fit(step))["cluster"][5:].to_list() == [1, -1]
