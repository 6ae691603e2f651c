"""Trees, PCA and feature selection on values that Float64 rounds, overflows or underflows."""

from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.core.bins import INDEXED_BINS

TREE = pm.DecisionTree("x", target="y")
TICKS = pl.Series([2**60 + step for step in (1, 2, 3, 4)])
ADJACENT_VALUES = [
    TICKS,
    -TICKS,
    TICKS.cast(pl.UInt64) * 15,
    pl.Series([2**100 + step for step in range(4)], dtype=pl.Int128),
    TICKS.cast(pl.Datetime("ns")),
    TICKS.cast(pl.Duration("us")),
    (TICKS % 8 + 17 * 10**14).cast(pl.Datetime("us", "Asia/Tokyo")),
    pl.Series([Decimal(f"1.0000000000000000000{digit}") for digit in "1234"]),
    TICKS.reshape((4, 1)),
]


@pytest.mark.parametrize("values", ADJACENT_VALUES, ids=lambda values: str(values.dtype))
def test_a_tree_separates_adjacent_values(values, tmp_path):
    frame = pl.DataFrame({"x": pl.concat([values, values.clear(1)]), "y": list("ababc")})
    assert frame.mine.decision_tree("x", target="y")["prediction"].equals(frame["y"])
    frame.mine.fit(TREE).save(tmp_path / "tree.mine")
    model = pm.load(tmp_path / "tree.mine")
    assert frame.mine.apply(model)["prediction"].equals(frame["y"])
    assert model.summary()["rule"].n_unique() == 5


def test_thresholds_of_large_integers_are_exact_next_to_a_distant_value():
    frame = pl.DataFrame({"x": [0, 2**60 + 1, 2**60 + 6], "y": list("aab")})
    model = frame.mine.fit(TREE)
    assert model.summary()["rule"][0] == f"x <= {2**60 + 3}"
    for values in ([2**60 + 3, 2**60 + 4], [2.0**60, 2.0**61]):
        assert pl.DataFrame({"x": values}).mine.apply(model)["prediction"].to_list() == ["a", "b"]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_time_at_the_threshold_goes_left_in_any_unit(unit):
    times = pl.Series([datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(49)])
    model = pl.DataFrame({"x": times[::2], "y": map(str, range(25))}).mine.fit(TREE)
    predictions = pl.DataFrame({"x": times.dt.cast_time_unit(unit)}).mine.apply(model)["prediction"]
    assert predictions.to_list() == [str(hour // 2) for hour in range(49)]


def test_a_tree_splits_lazy_bins_as_it_splits_an_enum():
    labels = ["[-inf, 5)", "[5, 10)", "[10, 20)", "[20, inf)"]
    eager = pl.DataFrame({"x": pl.Series(labels, dtype=pl.Enum(labels)), "y": list("abba")})
    indexed = [f"{index}: {label}" for index, label in enumerate(labels)]
    lazy = eager.with_columns(x=pl.Series(indexed, dtype=INDEXED_BINS))
    assert_frame_equal(lazy.mine.fit(TREE).summary(), eager.mine.fit(TREE).summary())
    for training in (eager, lazy):
        for new_rows in (eager, lazy):
            assert new_rows.mine.apply(training.mine.fit(TREE))["prediction"].equals(eager["y"])


@pytest.mark.parametrize("factor", [2.0**-600, 2.0**600])
def test_extreme_magnitudes_scale_the_results(factor):
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), ["x", "y"])
    tree, pca = pm.DecisionTree("x", target="y", max_depth=2), pm.PCA(["x", "y"])
    for step, statistics in ((tree, ["prediction", "rmse"]), (pca, ["singular_value"])):
        expected = frame.mine.fit(step).summary()[statistics].to_numpy() * factor
        assert_allclose((frame * factor).mine.fit(step).summary()[statistics], expected)
    expected = frame.mine.pca(["x", "y"]).to_numpy() * factor
    assert_allclose((frame * factor).mine.pca(["x", "y"]), expected)


@pytest.mark.parametrize("backend", ["memory", "batches"])
@pytest.mark.parametrize("scale", [None, "zscore"])
@pytest.mark.parametrize("shift", [2**60, 2.0**44])
def test_pca_is_invariant_to_a_large_shift(backend, scale, shift):
    frame = pl.DataFrame({"a": [0, 1, 5, 2, 9, 3, 3], "b": [1, 0, 7, 7, 8, 2, 5]})
    shifted = frame.with_columns(pl.col("a") + shift)
    model = shifted.mine.fit(pm.PCA(["a", "b"], scale=scale), backend=backend)
    scores = shifted.mine.apply(model)["pc1", "pc2"]
    assert_allclose(scores, frame.mine.pca(["a", "b"], scale=scale)["pc1", "pc2"], rtol=1e-5)
    assert_allclose(model.invert(scores)["a"], shifted["a"], rtol=1e-15)


def test_pca_restores_nanoseconds():
    frame = pl.DataFrame({"t": TICKS.cast(pl.Datetime("ns"))})
    model = frame.mine.fit(pm.PCA("t"))
    assert_frame_equal(model.invert(frame.mine.apply(model).select("pc1")), frame)


@pytest.mark.parametrize("values", ADJACENT_VALUES, ids=lambda values: str(values.dtype))
def test_feature_scores_keep_the_differences_of_adjacent_values(values):
    frame = pl.DataFrame({"x": values, "y": [0.5, 1.5, 2.5, 3.5]})
    assert frame.mine.select_features("x", target="y")["score"].item() == pytest.approx(1)
