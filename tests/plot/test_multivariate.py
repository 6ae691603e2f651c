import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from polars_mine.plot.contours import trace_contour


def test_contour_of_a_cone_is_a_closed_circle():
    distances = np.hypot(*(np.indices((21, 21)) - 10.0))
    segments = trace_contour(distances, 6.5)
    assert_allclose(np.linalg.norm(segments - 10, axis=2), 6.5, atol=0.03)
    length = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1).sum()
    assert length == pytest.approx(2 * np.pi * 6.5, rel=0.01)


def test_contours_of_a_gaussian_have_the_chi_radii():
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(50_000, 2)), ["a", "b"])
    for _, fraction, x, y, *_ in frame.mine.plot.contours(["a", "b"]).data.rows():
        expected = np.sqrt(-2 * np.log(1 - fraction))
        assert np.hypot(x, y).mean() == pytest.approx(expected, rel=0.03)


def test_unlabeled_heatmaps_put_interleaved_clusters_together():
    rng, group = np.random.default_rng(0), np.arange(30) % 3
    x, y = rng.normal(20 * group, 1), rng.normal(size=30)
    frame = pl.DataFrame({"x": x, "y": y, "x2": x + 0.1 * y, "z": rng.normal(-9 * group, 1)})
    order = frame.mine.plot.heatmap(["x", "x2", "z"]).data["index"]
    assert np.count_nonzero(np.diff(group[order])) == 2
    similarities = np.array(frame.mine.plot.similarity(["x", "y"]).data["similarity"].to_list())
    assert similarities[:10, :10].min() > similarities[:10, 10:].max()


def test_profile_shows_the_fraction_of_each_nominal_value():
    frame = pl.DataFrame({"plan": ["a", "a", "b", "a"], "cluster": [0, 0, 1, 1]})
    assert frame.mine.plot.profile("plan").data["row", "column", "text"].rows() == [
        ("plan=a", "0", "100%"),
        ("plan=a", "1", "50%"),
        ("plan=b", "0", "0%"),
        ("plan=b", "1", "50%"),
    ]


def test_bags_are_drawn_on_their_components():
    frame = pl.DataFrame({"items": [["a", "b"], ["a"], ["c"], ["c", "d"]], "cluster": 0})
    expected = frame.mine.pca("items", n_components=2)["pc1", "pc2"]
    assert_allclose(frame.mine.plot.scatter("items").data["x", "y"], expected, atol=1e-12)


def test_pie_gathers_the_rest_in_one_sector():
    chart = pl.DataFrame({"v": list("aaabbcd")}).mine.plot.distribution("v", "pie", top=2)
    assert chart.data["value", "count"].rows() == [("a", 3), ("b", 2), ("(other)", 2)]


def test_stem_and_leaf_truncates_toward_zero():
    chart = pl.DataFrame({"v": [-1.2, -0.3, 0.3, 0.7, 2.5]}).mine.plot.distribution("v", "stem")
    assert chart.data["stem", "leaves"].rows() == [(-2, "2"), (-1, "3"), (0, "37"), (2, "5")]
    assert chart.title.subtitle == ["1 | 2 stands for 1.2"]


def test_longitude_in_place_of_latitude_is_refused():
    with pytest.raises(ValueError, match="latitude first"):
        pl.DataFrame({"lon": [120], "lat": [5]}).mine.plot.locations(["lon", "lat"], cluster=None)
