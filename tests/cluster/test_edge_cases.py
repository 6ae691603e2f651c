"""Times, extreme values, the date line, ignored options and limits, across the clusterers."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.core import memory

HOUR = timedelta(hours=1)
START = datetime(2024, 5, 17, 3)
CENTER_STEPS = [pm.KMeans, pm.BisectingKMeans, pm.Birch, pm.FuzzyCMeans]


def build_times(hours, time_unit="us"):
    times = [START + hour * HOUR for hour in hours]
    return pl.Series("time", times, pl.Datetime(time_unit)).to_frame()


def fit_labels(frame, step, backend="memory"):
    return frame.mine.apply(frame.mine.fit(step, backend=backend))["cluster"].to_list()


@pytest.mark.parametrize("time_unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("distance", [1 / 24, HOUR])
def test_hourly_times_are_exactly_one_hour_apart(distance, time_unit):
    frame = build_times(range(10), time_unit)
    assert frame.mine.dbscan("time", eps=distance, min_samples=2)["cluster"].to_list() == [0] * 10
    result = frame.mine.hierarchical("time", height=distance, linkage="single")
    assert result["cluster"].to_list() == [0] * 10


@pytest.mark.parametrize(
    ("step", "option", "options"),
    [
        (pm.DBSCAN, "eps", {"min_samples": 2}),
        (pm.Hierarchical, "height", {}),
        (pm.HDBSCAN, "cluster_selection_epsilon", {"min_cluster_size": 2}),
        (pm.Birch, "threshold", {}),
    ],
)
def test_a_distance_on_times_may_be_a_timedelta(step, option, options, tmp_path):
    frame, options = build_times([0, 1, 4, 5, 100, 101]), {option: 6 * HOUR, **options}
    frame.mine.fit(step("time", **options)).save(tmp_path / "model")
    model = pm.load(tmp_path / "model")
    assert frame.mine.apply(model)["cluster"].to_list() == [0, 0, 0, 0, 1, 1]
    assert model.summary()["time"].to_list() == [START + 2.5 * HOUR, START + 100.5 * HOUR]
    with pytest.raises(TypeError, match=f"`{option}` is a timedelta"):
        pl.DataFrame({"x": [1.0]}).mine.fit(step("x", **options))


@pytest.mark.parametrize("step", [*CENTER_STEPS, pm.Hierarchical])
def test_summaries_keep_nanoseconds(step):
    ticks = 1_700_000_000 * 10**9 + np.array([0, 0, 101, 101])
    frame = pl.Series("time", ticks).cast(pl.Datetime("ns")).to_frame()
    summary = frame.mine.fit(step("time", k=2)).summary().drop_nulls("cluster").sort("cluster")
    assert summary["time"].to_physical().to_list() == ticks[::2].tolist()


@pytest.mark.parametrize("step", [pm.KMeans, pm.Birch])
@pytest.mark.parametrize("backend", ["memory", pm.Batches(1e5)], ids=["memory", "batches"])
@pytest.mark.parametrize("scale", [None, "zscore"])
class TestPrecisionOnEveryBackend:
    def test_large_integers(self, step, backend, scale):
        frame = pl.DataFrame({"x": 2**60 + np.tile([20, 21, 0, 1], 4000)})
        assert fit_labels(frame, step("x", k=2, scale=scale), backend) == [1, 1, 0, 0] * 4000

    def test_extreme_first_row(self, step, backend, scale):
        frame = pl.DataFrame({"x": [1e20, *[9, 9.1, 1, 1.1] * 4000]})
        assert fit_labels(frame, step("x", k=3, scale=scale), backend) == [2, *[1, 1, 0, 0] * 4000]


@pytest.mark.parametrize("step", [*CENTER_STEPS, pm.Hierarchical, pm.KMedoids])
@pytest.mark.parametrize("extreme", [1e20, 1e200])
def test_an_extreme_row_neither_merges_nor_renumbers_the_others(step, extreme):
    frame = pl.DataFrame({"x": [extreme, 9, 9.1, 9.2, 1, 1.1, 1.2]})
    assert fit_labels(frame, step("x", k=3)) == [2, 1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("step", CENTER_STEPS)
def test_groups_are_scaled_independently(step):
    factors = np.repeat([2.0**-700, 1, 2.0**700], 4)
    frame = pl.DataFrame({"x": np.tile([0, 0, 9, 9], 3) * factors, "factor": factors})
    model = frame.mine.fit(step("x", k=2, by="factor"))
    assert frame.mine.apply(model)["cluster"].to_list() == [0, 0, 1, 1] * 3
    centers = model.summary().filter(cluster=1)
    assert (centers["x"] / centers["factor"]).to_list() == [9, 9, 9]


def test_the_distance_of_an_extreme_new_row_is_finite():
    model = pl.DataFrame({"x": [0.0, 1.0]}).mine.fit(pm.KMeans("x", k=1, distance="distance"))
    assert pl.DataFrame({"x": [-1e200]}).mine.apply(model)["distance"].item() == 1e200


def test_an_extreme_cluster_does_not_change_the_overlap_of_the_others():
    frame = pl.DataFrame({"x": [1e20, 0, 2, 10, 12], "cluster": [0, 1, 1, 2, 2]})
    assert frame.mine.cluster_quality("x")["davies_bouldin"].item() == pytest.approx(0.4 / 3)


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (pm.DBSCAN, {"eps": 50, "min_samples": 2}),
        (pm.HDBSCAN, {"min_cluster_size": 3, "allow_single_cluster": True}),
        (pm.Hierarchical, {"k": 1, "linkage": "average"}),
        (pm.KMeans, {"k": 1}),
        (pm.BisectingKMeans, {"k": 1}),
        (pm.FuzzyCMeans, {"k": 1}),
    ],
)
def test_a_cluster_on_the_date_line_is_centered_there(step, options):
    frame = pl.DataFrame({"lat": -17, "lon": [179.9, 179.8, -179.9, -179.8]})
    model = frame.mine.fit(step(["lat", "lon"], metric="haversine", **options))
    for table in (model.summary(), frame.mine.apply(model).mine.describe_clusters()):
        assert table["lat"].item() == pytest.approx(-17, abs=1e-3)
        assert abs(table["lon"].item()) == pytest.approx(180)


@pytest.mark.parametrize("dtype", [pl.Decimal(5, 0), pl.String, pl.Categorical("labels")])
def test_noise_is_recognized_in_any_dtype(dtype):
    frame = pl.DataFrame({"x": [0, 2, 10, 12, 50], "cluster": [0, 0, 1, 1, -1]})
    retyped = frame.with_columns(pl.col("cluster").cast(pl.String).cast(dtype))
    assert_frame_equal(retyped.mine.cluster_quality("x"), frame.mine.cluster_quality("x"))


@pytest.mark.parametrize(
    ("verb", "options", "ignored"),
    [
        ("kmeans", {"init": [[0], [1]], "refine": False, "n_init": 3}, "n_init"),
        ("kmeans", {"labels": "cluster", "init": "random", "name": "new"}, "init"),
        ("kmeans", {"labels": "cluster", "n_init": 3, "name": "new"}, "n_init"),
        ("silhouette", {"seed": 1}, "seed"),
        ("cluster_quality", {"seed": 1}, "seed"),
        ("linkage_quality", {"seed": 1}, "seed"),
        ("describe_clusters", {"top": 0, "min_effect": 1}, "min_effect"),
    ],
)
def test_ignored_option_raises(verb, options, ignored):
    with pytest.raises(ValueError, match=f"`{ignored}` would be ignored"):
        getattr(pl.LazyFrame({"x": [1.0], "cluster": [0]}).mine, verb)("x", **options)


def test_memberships_of_new_rows_are_checked_against_memory(monkeypatch):
    frame = pl.DataFrame({"x": range(20)})
    model = frame.mine.fit(pm.FuzzyCMeans("x", k=2))
    monkeypatch.setattr(memory, "_MIN_BYTES_FOR_CHECK", 500)
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 0)
    with pytest.raises(pm.LimitError, match="memberships"):
        pl.concat([frame] * 500, rechunk=True).mine.apply(model)


def test_a_huge_range_of_k_is_not_materialized():
    result = pl.DataFrame({"x": [0, 1, 10]}).mine.choose_k("x", k=range(2, 10**15))
    assert result["k"].to_list() == [2, 3]


def test_initial_centers_keep_large_integers():
    frame = pl.DataFrame({"x": 2**60 + np.array([0, 1, 10, 11])})
    result = frame.mine.kmeans("x", init=[[2**60 + 10], [2**60]], refine=False)
    assert result["cluster"].to_list() == [1, 1, 0, 0]


def test_batches_distinguish_the_largest_integers():
    frame = pl.DataFrame({"x": np.tile(np.uint64(2**64 - 1) - np.uint64([0, 1, 10, 11]), 4000)})
    assert fit_labels(frame, pm.KMeans("x", k=2), pm.Batches(1e5)) == [1, 1, 0, 0] * 4000


@pytest.mark.parametrize("seed", [4, 29, 42])
def test_an_outlier_does_not_collapse_a_small_birch_tree(seed):
    values = np.random.default_rng(seed).normal(size=90) + np.arange(90) % 3 * 20
    frame = pl.DataFrame({"x": [1e9, *values]})
    labels = frame.mine.birch("x", max_subclusters=4, branching_factor=3)["cluster"]
    assert labels[0] not in labels[1:]


def test_overflowing_weights_raise():
    with pytest.raises(ValueError, match='"w" holds 1e[+]300'):
        pl.DataFrame({"x": [0, 1], "w": 1e300}).mine.kmeans("x", k=1, weight="w")
