import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import rfft

from tests.reference.explore import compute_fourier_magnitudes

SIGNALS = st.lists(st.none() | st.lists(st.integers(-9, 9), max_size=9), max_size=12)


@given(SIGNALS, st.none() | st.integers(1, 10))
def test_equals_the_definition(signals, length):
    actual = pl.Series(signals, dtype=pl.List(pl.Int8)).mine.spectrum(length=length)
    assert actual.dtype == (
        pl.Array(pl.Float64, length // 2 + 1) if length else pl.List(pl.Float64)
    )
    for signal, magnitudes in zip(signals, actual.to_list(), strict=True):
        if signal is None:
            assert magnitudes is None
        else:
            resized = (signal + [0] * length)[:length] if length else signal
            assert magnitudes == pytest.approx(compute_fourier_magnitudes(resized), abs=1e-9)


def test_an_array_gives_an_array_equal_to_scipy(use_threads):
    use_threads(3)
    signals = np.random.default_rng(0).normal(size=(700, 101))
    plan = pl.LazyFrame({"v": signals}).slice(5).select(pl.col("v").mine.spectrum())
    assert plan.collect_schema() == {"v": pl.Array(pl.Float64, 51)}
    np.testing.assert_allclose(plan.collect()["v"].to_numpy(), abs(rfft(signals[5:])), atol=1e-12)


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float64, 2)])
def test_a_missing_value_gives_null(dtype):
    signals = pl.Series("^a$", [[1.0, None], [1.0, 2.0], None, [math.nan, 1.0]], dtype=dtype)
    assert signals.mine.spectrum().to_list() == [None, [3, 1], None, None]


def test_signals_aggregated_by_group():
    readings = pl.DataFrame({"sensor": [1, 2, 1, 2], "x": [1, 2, -1, 2]})
    actual = readings.group_by("sensor").agg(pl.col("x").implode().mine.spectrum()).sort("sensor")
    assert actual["x"].to_list() == [[0, 2], [4, 0]]


def test_errors():
    with pytest.raises(TypeError, match='"x" is Int64.*implode'):
        pl.Series("x", [1]).mine.spectrum()
    with pytest.raises(TypeError, match=r"List\(String\)"):
        pl.Series("x", [["a"]]).mine.spectrum()
    with pytest.raises(ValueError, match='"x" holds infinity'):
        pl.Series("x", [[math.inf]]).mine.spectrum()
    with pytest.raises(ValueError, match="`length`"):
        pl.col("x").mine.spectrum(length=0)


@pytest.mark.parametrize("signal", [[1e308, -1e308, 1e308, -1e308], [2**60 + 1, 2**60 + 2]])
def test_values_that_overflow_or_round_are_refused(signal):
    with pytest.raises(ValueError, match='"wave"'):
        pl.DataFrame({"wave": [signal]}).select(pl.col("wave").mine.spectrum())
