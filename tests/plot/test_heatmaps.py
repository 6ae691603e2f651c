import numpy as np
import polars as pl
from numpy.testing import assert_allclose

import polars_mine as pm


def get_axis_domain(chart, axis):
    return chart.to_dict()["layer"][0]["encoding"][axis]["scale"]["domain"]


def test_confusion_lists_the_same_classes_on_both_sides():
    rows = pl.DataFrame({"truth": [2, 10, 10, 10, 7], "prediction": [2, 2, 9, 9, 9]})
    counts = rows.mine.confusion("truth")
    chart = counts.mine.plot.confusion()
    assert get_axis_domain(chart, "x") == get_axis_domain(chart, "y") == ["2", "7", "9", "10"]
    truncated_chart = counts.mine.plot.confusion(top=3)
    assert truncated_chart.data["row", "column", "count", "share_of_truth"].rows() == [
        ("2", "2", 1, 1),
        ("10", "2", 1, 1 / 3),
        ("10", "9", 2, 2 / 3),
    ]
    assert truncated_chart.title.subtitle == ["Shows 3 of 4 classes, the most frequent"]


def test_confusion_matches_classes_of_different_dtypes():
    rows = pl.DataFrame({"truth": [0, 1], "prediction": [0.0, 1.0]})
    cells = rows.mine.confusion("truth").mine.plot.confusion().data
    assert cells["row"].equals(cells["column"])


def test_correlation_keeps_the_most_correlated_columns_in_order():
    noise, z, other = np.random.default_rng(0).normal(size=(3, 50))
    rows = pl.DataFrame({"z": z, "noise": noise, "constant": 1, "a": other - 3 * z})
    chart = rows.mine.correlation().mine.plot.correlation(top=2)
    assert get_axis_domain(chart, "x") == get_axis_domain(chart, "y") == ["z", "a"]
    assert_allclose(chart.data["value"], np.corrcoef(rows["z"], rows["a"]).ravel())
    chart = rows.mine.correlation(method="covariance").mine.plot.correlation()
    assert_allclose(chart.data["value"], np.cov(rows.to_numpy().T).ravel(), atol=1e-12)
    assert "constant" not in rows.mine.correlation().mine.plot.correlation().data["row"]


def test_scree_shows_the_first_components():
    points = np.random.default_rng(0).normal(0, [1, 5, 3], (50, 3))
    variances = np.linalg.eigvalsh(np.cov(points.T))[::-1]
    summary = pl.DataFrame(points).mine.fit(pm.PCA(pl.all())).summary()
    chart = summary.mine.plot.scree(top=2)
    assert_allclose(chart.data["cumulative_ratio"], variances.cumsum()[:2] / variances.sum())
    assert "Shows the first 2 of 3 components" in chart.title.subtitle


def test_large_integer_classes_of_different_dtypes_stay_distinct():
    ids = pl.Series([2**60 + 1, 2**60 + 2])
    counts = pl.DataFrame({"y": ids, "prediction": ids.cast(pl.UInt64)}).mine.confusion("y")
    assert counts.mine.plot.confusion().data["row"].to_list() == ids.cast(pl.String).to_list()
