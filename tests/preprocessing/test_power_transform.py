"""The Yeo-Johnson transform of `normalize` and of `scale=`."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

import polars_mine as pm


@given(st.integers(0, 99), st.sampled_from([-1, 1]), st.sampled_from([-2, 0, 1]))
def test_exponent_and_values_equal_scipy(seed, sign, shift):
    x = sign * (np.random.default_rng(seed).lognormal(size=40) + shift)
    model = pl.DataFrame({"x": x}).mine.fit(pm.Normalize("x", method="yeo_johnson"))
    exponent = model.summary()["exponent"].item()
    assert exponent == pytest.approx(stats.yeojohnson_normmax(x), abs=1e-4)
    new_rows = pl.DataFrame({"x": [-3.0, 0.0, 2.0, *x]})
    fitted, expected = (
        stats.yeojohnson(x, exponent),
        stats.yeojohnson(new_rows["x"].to_numpy(), exponent),
    )
    result = new_rows.mine.apply(model)
    assert result["x"].to_list() == pytest.approx(
        (expected - fitted.mean()) / fitted.std(ddof=1), abs=1e-8
    )
    assert_frame_equal(model.invert(result), new_rows, abs_tol=1e-7)


@pytest.mark.parametrize(
    "values",
    [
        [2003, 1950, 1997, 2000, 2009, 2009, 1980],
        [1e9 + 1, 1e9 + 2, 1e9 + 9],
        [1e-9, 2e-9, 9e-9],
        [-1e300, 0, 1, 2],
        [0] * 999 + [1],
    ],
)
def test_extreme_columns_stay_distinct(values):
    x = pl.Series(values, dtype=pl.Float64)
    result = x.mine.normalize(method="yeo_johnson")
    assert result.rank().equals(x.rank())
    assert (result.mean(), result.std()) == pytest.approx((0, 1), abs=1e-9)


def test_groups_constants_and_missing_values():
    frame = pl.DataFrame({"g": [*"aaaabbc"], "x": [1.0, 2.0, None, 9.0, -5.0, -5.0, np.nan]})
    expected = [*frame["x"][:4].mine.normalize(method="yeo_johnson"), 0.0, 0.0, None]
    model = frame.mine.fit(pm.Normalize("x", method="yeo_johnson", by="g"))
    assert frame.mine.normalize("x", method="yeo_johnson", by="g")["x"].to_list() == expected
    assert frame.mine.apply(model)["x"].to_list() == expected


def test_scale_clusters_the_transformed_values():
    frame = pl.DataFrame(np.random.default_rng(0).lognormal(3, 1, (200, 2)), ["a", "b"])
    scaled = frame.mine.normalize(["a", "b"], method="yeo_johnson")
    for verb in ("kmeans", "hierarchical"):
        result = getattr(frame.mine, verb)(["a", "b"], k=3, scale="yeo_johnson")
        assert_frame_equal(
            result, frame.hstack(getattr(scaled.mine, verb)(["a", "b"], k=3)[["cluster"]])
        )
    with pytest.raises(ValueError, match="needs all the rows in memory"):
        frame.lazy().mine.fit(pm.KMeans("a", k=2, scale="yeo_johnson"), backend="batches")
