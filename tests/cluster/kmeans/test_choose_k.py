import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.cluster.kmeans.datasets import make_blobs, make_frame


def test_scores_match_cluster_quality():
    rows = make_frame(make_blobs(60, 2, 3)[0])
    table = rows.mine.choose_k("v", [4, 2], scale="zscore")
    assert table["k"].to_list() == [2, 4] and not table["elbow"].any()
    for k, actual in zip((2, 4), table.drop("k", "elbow").iter_slices(1)):
        expected = rows.mine.kmeans("v", k, scale="zscore").mine.cluster_quality(
            "v", scale="zscore"
        )
        assert_frame_equal(actual, expected[actual.columns])


@pytest.mark.parametrize("k", [2, 3, 6])
def test_elbow_equals_true_cluster_count(k):
    x = 20 * np.eye(6)[np.arange(60) % k] + np.random.default_rng(0).normal(size=(60, 6))
    assert make_frame(x).mine.choose_k("v", 8).filter("elbow")["k"].to_list() == [k]


def test_k_is_limited_to_distinct_row_count_per_group():
    rows = pl.DataFrame({"g": [0, 0, 0, 0, 1, 1], "x": [1, 1, 5, 9, 3, None]})
    actual = rows.mine.choose_k("x", 10**9, by="g")["g", "k", "elbow"]
    assert actual.rows() == [(0, 1, False), (0, 2, False), (0, 3, True), (1, 1, True)]


@pytest.mark.parametrize("k", [0, [], [2, 0], 2.5, "3"])
def test_invalid_k_raises(k):
    with pytest.raises((TypeError, ValueError), match="`k` must"):
        make_frame([1]).lazy().mine.choose_k("v", k)
