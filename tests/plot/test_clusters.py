import math
from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import polars_mine  # noqa: F401
from polars_mine.plot.figure import GRAY

CLUSTER = np.arange(40) % 2
POINTS = np.random.default_rng(0).normal(CLUSTER[:, None] * [5, 0, 2], [1, 2, 1])
ROWS = pl.DataFrame(POINTS, ["a", "b", "c"]).with_columns(cluster=CLUSTER)


def test_more_than_two_columns_are_drawn_on_their_components():
    u, s, _ = np.linalg.svd(POINTS - POINTS.mean(axis=0), full_matrices=False)
    array_frame = ROWS.select("cluster", pc1=pl.concat_arr("a", "b", "c"))
    for chart in (ROWS.mine.plot.scatter(["a", "b", "c"]), array_frame.mine.plot.scatter("pc1")):
        assert_allclose(np.abs(chart.data["x", "y"]), np.abs(u * s)[:, :2])
        title = chart.to_dict()["encoding"]["x"]["axis"]["title"]
        assert title == f"PC1 ({s[0] ** 2 / (s @ s):.0%} of the variance)"


def test_sample_is_reported_stratified_and_deterministic():
    large_frame = pl.DataFrame({"a": range(50_000), "b": 0}).with_columns(cluster=pl.col("a") < 3)
    first, repeated, other = (
        large_frame.mine.plot.scatter(["a", "b"], sample=99, seed=s) for s in (0, 0, 1)
    )
    assert first.title.subtitle == ["A sample of 99 of 50,000 rows"]
    assert first.data.filter(cluster="true")["x"].to_list() == [0, 1, 2]
    assert first.data.equals(repeated.data) and not first.data.equals(other.data)


def test_clusters_keep_their_order_and_noise_is_gray():
    rows = pl.DataFrame({"a": [0.0, 1, 2, math.nan], "b": 0, "cluster": [10, -1, 9, 3]})
    chart = rows.mine.plot.scatter(["a", "b"])
    scale = chart.to_dict()["encoding"]["color"]["scale"]
    assert scale["domain"] == ["noise", "9", "10"] and scale["range"][0] == GRAY
    assert chart.title.subtitle == ["Leaves out 1 row with a missing value"]


@pytest.mark.parametrize("row_count", [1, 3])
def test_identical_rows_can_be_drawn(row_count):
    plot = ROWS[[0] * row_count].mine.plot
    assert plot.scatter(["a", "b", "c"]).data["x", "y"].unique().rows() == [(0, 0)]
    assert plot.profile("a").data["gap"].to_list() == [0]
    assert plot.parallel("a").data["position"].unique().to_list() == [0.5]
    assert plot.similarity("a").data["similarity"].to_list() == [[1] * row_count] * row_count


def test_the_profile_shows_the_columns_that_differ_most():
    cells = ROWS.mine.plot.profile(["a", "b", "c"], top=2).data
    top_columns = POINTS[:, [0, 2]]
    means = np.array([top_columns[cluster == CLUSTER].mean(axis=0) for cluster in (0, 1)])
    assert cells["row", "column"].rows() == [("a", "0"), ("a", "1"), ("c", "0"), ("c", "1")]
    assert_allclose(cells["mean"], means.T.ravel())
    assert_allclose(
        cells["gap"], ((means - top_columns.mean(axis=0)) / top_columns.std(axis=0)).T.ravel()
    )


def test_the_profile_writes_dates_and_large_numbers_so_that_they_differ():
    days = [date(2024, 1, 1), date(2024, 3, 1)]
    rows = pl.DataFrame({"day": days, "id": [1.7e9, 1.7e9 + 5], "cluster": [0, 1]})
    texts = rows.mine.plot.profile(["day", "id"]).data["text"].to_list()
    assert texts == ["2024-01-01", "2024-03-01", "1,700,000,000", "1,700,000,005"]


def test_parallel_lines_are_a_sample_but_their_means_are_of_all_rows():
    chart = ROWS.mine.plot.parallel(["a", "b", "c"], sample=10)
    scaled = (POINTS - POINTS.min(axis=0)) / np.ptp(POINTS, axis=0)
    sample_indices = chart.data["line"][:10].to_numpy()
    assert_allclose(chart.data["position"], scaled[sample_indices].T.ravel())
    means = [scaled[cluster == CLUSTER].mean(axis=0) for cluster in (0, 1)]
    assert_allclose(chart.layer[1].data["position"], np.transpose(means).ravel())


def test_similarities_are_ordered_by_cluster():
    matrix = ROWS.mine.plot.similarity(["a", "b", "c"], metric="manhattan").data["similarity"]
    ordered = POINTS[np.argsort(CLUSTER, kind="stable")]
    distances = cdist(ordered, ordered, "cityblock")
    assert_allclose(matrix.to_list(), 1 - distances / distances.max(), atol=5e-4)


def test_silhouette_bands_are_sorted_and_proportional_to_cluster_size():
    scores = pl.DataFrame({"silhouette": [0.1, -0.5, 0.7, 0.9, None], "cluster": [0, 0, 0, 1, 1]})
    chart = scores.mine.plot.silhouette()
    first, second = chart.data.partition_by("cluster")
    assert first["score"].unique(maintain_order=True).to_list() == [0.7, 0.1, -0.5]
    assert first.height - 1 == 3 * (second.height - 1)
    assert chart.layer[1].data.item() == pytest.approx(0.3)


def test_elbow_is_marked_and_infinite_measure_is_omitted():
    k_scores = pl.DataFrame({"k": [2, 3], "calinski_harabasz": [9, math.inf]}, strict=False)
    chart = k_scores.with_columns(elbow=pl.col("k") == 3).mine.plot.elbow("calinski_harabasz")
    assert chart.data.rows() == [(2, 9, False), (3, None, True)]
    assert chart.title.subtitle == ["The ring marks the elbow, at k = 3"]


def test_long_k_distance_curve_is_downsampled_and_excludes_outliers():
    distance = np.append(np.arange(9999.0), 1e9)
    curve = pl.DataFrame({"rank": range(1, 10_001), "distance": distance, "eps": 70.0})
    chart = curve.mine.plot.k_distances()
    assert chart.data.height == 1000 and (chart.data["rank"] == chart.data["distance"] + 1).all()
    assert 9800 < chart.data["distance"].max() < 10_000
    assert chart.title.subtitle[0].startswith("Out of view: 100 rows")
    assert chart.layer[1].data["distance"].item() == 70


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"columns": "a"}, ValueError, "at least two columns"),
        ({"columns": ["a", "name"]}, TypeError, '"name" is String'),
        ({"columns": ["a", "b", "far"]}, ValueError, '"far" holds infinity'),
        ({"columns": ["a", "b"], "sample": 5001}, ValueError, "at most 5000"),
        ({"columns": ["a", "b"], "scale": "z"}, ValueError, "`scale`"),
    ],
)
def test_invalid_arguments_raise(options, error, message):
    with pytest.raises(error, match=message):
        ROWS.with_columns(name=pl.lit("x"), far=math.inf).mine.plot.scatter(**options)


def test_scale_applies_to_two_columns():
    frame = pl.DataFrame({"f": [0, 9, 99], "m": [999.0, 0.0, 9.0], "cluster": 0})
    chart = frame.mine.plot.scatter(["f", "m"], scale="log")
    assert_allclose(chart.data["x", "y"], np.log1p(frame["f", "m"].to_numpy()))
    assert chart.to_dict()["encoding"]["x"]["axis"]["title"] == "f (log)"


def test_values_that_float64_would_merge_are_drawn_as_differences():
    times = pl.Series([17 * 10**17 + tick for tick in (0, 1, 5)]).cast(pl.Datetime("ns"))
    frame = pl.DataFrame({"id": [2**60 + 1, 2**60 + 2, 2**60 + 4], "t": times, "cluster": 0})
    chart = frame.mine.plot.scatter(["id", "t"])
    assert_allclose(chart.data["x", "y"], [[0, 0], [1, 1e-9], [3, 5e-9]])
    assert chart.to_dict()["encoding"]["x"]["axis"]["title"] == f"id (minus {2**60 + 1})"


def test_an_extreme_row_does_not_change_the_means_of_other_clusters():
    frame = pl.DataFrame({"x": [-1e20, 1.0, 2.0], "cluster": [0, 1, 1]})
    assert frame.mine.plot.profile("x").data["mean"].to_list() == [-1e20, 1.5]
