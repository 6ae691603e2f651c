from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mine as pm
from tests.reference.dtw import compute_dtw_cost

series_values = st.lists(st.integers(-4, 4), min_size=1, max_size=8)
windows = st.none() | st.integers(0, 4)


@given(series_values, series_values, windows)
def test_distance_and_path_equal_the_recurrence(left, right, window):
    expected = compute_dtw_cost(left, right, window)
    namespace = pl.Series([left]).mine
    assert namespace.distance(right, metric="dtw", window=window).item() == expected**0.5
    path = namespace.align_series(right, window=window)[0].struct.unnest().rows()
    assert (path[0], path[-1]) == ((0, 0), (len(left) - 1, len(right) - 1))
    assert {(c - a, d - b) for (a, b), (c, d) in pairwise(path)} <= {(0, 1), (1, 0), (1, 1)}
    assert sum((left[i] - right[j]) ** 2 for i, j in path) == expected
    if window is not None:
        assert max(abs(i - j) for i, j in path) <= max(window, abs(len(left) - len(right)))


@pytest.mark.compiled
@pytest.mark.parametrize("window", [None, 0, 2])
def test_lower_bounds_lose_no_neighbor(window):
    rng = np.random.default_rng(0)
    series = [rng.integers(-2, 3, rng.integers(8, 13)).cumsum().tolist() for _ in range(150)]
    frame, options = pl.DataFrame({"s": series}), {"metric": "dtw", "window": window}
    pairs = frame.mine.distances("s", other=frame, **options).filter(
        pl.col("left") != pl.col("right")
    )
    nearest = pairs.sort("left", "distance", "right").group_by("left", maintain_order=True).head(3)
    result = frame.mine.neighbors("s", k=3, **options).explode("neighbors", "distances")
    assert result["neighbors", "distances"].rows() == nearest["right", "distance"].rows()


def test_scale_normalizes_each_series_so_clusters_follow_shape(tmp_path):
    shapes = np.array([[0, 1, 2, 1, 0, 0], [2, 1, 0, 0, 1, 2]] * 3)
    frame = pl.DataFrame({"s": shapes * np.repeat([[1], [50], [900]], 2, axis=0) + 7})
    model = frame.mine.fit(pm.KMedoids("s", k=2, metric="dtw", scale="zscore", window=1))
    model.save(tmp_path / "model.mine")
    labels = frame.mine.apply(pm.load(tmp_path / "model.mine"))["cluster"].to_list()
    assert labels in ([0, 1] * 3, [1, 0] * 3)


def test_missing_and_empty_series_have_no_path():
    paths = pl.Series(
        [None, [], [1, None], [1e300, -1e300]], dtype=pl.List(pl.Float64)
    ).mine.align_series([1e300, 1e300, -1e300])
    assert paths.list.len().to_list() == [None, None, None, 3]
    assert paths[3].struct["left"].to_list() == [0, 0, 1]


def test_window_is_refused_for_other_metrics():
    with pytest.raises(ValueError, match="window.*dtw"):
        pl.DataFrame({"x": [1.0]}).mine.distances("x", window=1)
