"""Values are compared with bin edges in their own dtype."""

import math
from datetime import datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mine as pm
from polars_mine.core.bins import get_bin_index
from tests.reference import preprocessing as naive

METHODS = ["quantile", "width", "kmeans", "entropy"]


def compute_bins(frame, **options):
    """Return the bin indices of "x", after checking that every entry point agrees."""
    expected = frame.mine.discretize("x", labels=False, **options)["x"].to_list()
    model = frame.mine.fit(pm.Discretize("x", labels=False, **options))
    assert frame.mine.apply(model)["x"].to_list() == expected
    if not isinstance(options.get("bins"), list):
        lazy = frame.lazy().mine.discretize("x", **options).collect()
        assert get_bin_index(lazy["x"]).to_list() == expected
    return expected


def apply_bins(model, values, dtype):
    return pl.DataFrame({"x": pl.Series(values, dtype=dtype)}).mine.apply(model)["x"].to_list()


@pytest.mark.parametrize("start", [0, -3, 100, 1234])
def test_a_float32_on_an_edge_opens_its_bin(start):
    frame = pl.DataFrame({"x": [round(start + tenth / 10, 1) for tenth in range(11)]})
    float32_frame, options = frame.cast(pl.Float32), {"method": "width", "bins": 10}
    assert compute_bins(float32_frame, **options) == [*range(10), 9]
    expected = frame.mine.discretize("x", **options)
    assert float32_frame.mine.discretize("x", **options).equals(expected)
    assert float32_frame.mine.apply(frame.mine.fit(pm.Discretize("x", **options))).equals(expected)


def test_float32_integers_get_the_bins_of_integers():
    frame = pl.DataFrame({"x": [0, 8_666_666, 8_666_667, 4_333_333, 13_000_000]})
    assert compute_bins(frame.cast(pl.Float32), method="width", bins=3) == [0, 1, 2, 0, 2]


def test_given_float64_edges_apply_to_float32():
    model = pl.DataFrame({"x": [0.0]}).mine.fit(pm.Discretize("x", bins=[0.7], labels=False))
    assert apply_bins(model, [0.6999999, 0.7], pl.Float32) == [0, 1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("dtype", "shift"),
    [
        (pl.Int64, -(2**62)),
        (pl.UInt64, 2**64 - 100),
        (pl.Int128, 2**100),
        (pl.Decimal(38, 2), 10**30),
        (pl.Datetime("ns"), 2**60),
    ],
)
def test_a_large_shift_of_one_group_changes_no_bin(method, dtype, shift):
    values = [0, 1, 2, 3, 10, 11, 12, 30, 31, 32, 33, 36]
    columns = {"y": [value // 10 for value in values] * 2, "g": [0] * 12 + [1] * 12}
    options = {"method": method, "bins": 3, "target": "y" if method == "entropy" else None}
    expected = compute_bins(pl.DataFrame({"x": values * 2, **columns}), by="g", **options)
    shifted = pl.Series(values + [value + shift for value in values], dtype=pl.Int128)
    shifted = shifted.cast(pl.Int64 if dtype.is_temporal() else dtype).cast(dtype)
    frame = pl.DataFrame({"x": shifted, **columns})
    assert compute_bins(frame, by="g", **options) == expected
    assert compute_bins(frame.tail(12), **options) == expected[12:]


@given(
    st.lists(
        st.builds(sum, st.tuples(st.integers(0, 5), st.sampled_from([0, 2**60 + 1, -(2**63)]))),
        min_size=1,
        max_size=12,
    ),
    st.integers(1, 8),
)
def test_quantiles_of_64_bit_integers_equal_the_definition(values, bins):
    frame = pl.DataFrame({"x": [*values, None]})
    assert compute_bins(frame, bins=bins) == [*naive.assign_quantile_bins(values, bins), None]


@pytest.mark.parametrize(
    ("values", "edge"),
    [
        (pl.Series([2**60, 2**60 + 2]), str(2**60 + 1)),
        (
            pl.Series([Decimal(-(10**20)), Decimal(1 - 10**20)], dtype=pl.Decimal(38, 2)),
            "-" + "9" * 20 + ".5",
        ),
        (pl.Series([Decimal("0.5"), Decimal("0.7")], dtype=pl.Decimal(38, 18)), "0.6"),
        (pl.Series([10**18, 10**18 + 2]).cast(pl.Datetime("ns")), "2001-09-09 01:46:40.000000001"),
    ],
)
def test_labels_show_the_exact_edge(values, edge, tmp_path):
    frame = values.to_frame("x")
    frame.mine.fit(pm.Discretize("x", bins=2)).save(tmp_path / "bins.mine")
    result = frame.mine.apply(pm.load(tmp_path / "bins.mine"))
    assert result["x"].to_list() == [f"[-inf, {edge})", f"[{edge}, inf)"]


def test_exact_edges_apply_to_other_dtypes():
    frame = pl.DataFrame({"x": [2**60 + step for step in (0, 2, 4)]})
    model = frame.mine.fit(pm.Discretize("x", bins=3, labels=False))
    assert apply_bins(model, [5, None], pl.Int8) == [0, None]
    assert apply_bins(model, [0.0, 2.0**61], pl.Float64) == [0, 2]
    decimals = [Decimal(2**60) + Decimal(step) for step in ("0.9", "1", "3")]
    assert apply_bins(model, decimals, pl.Decimal(38, 1)) == [0, 1, 2]


def test_given_edges_are_exact():
    frame = pl.DataFrame({"x": [2**60, 2**60 + 1, 2**60 + 2]})
    assert compute_bins(frame, bins=[2**60 + 1, 2**60 + 2, 1e300]) == [0, 1, 2]
    assert frame.mine.discretize("x", bins=[2**60 + 1])["x"][1] == f"[{2**60 + 1}, inf)"
    uint8_frame = pl.DataFrame({"x": [0, 1, 255]}, {"x": pl.UInt8})
    assert compute_bins(uint8_frame, bins=[-5, -1, 0.25, 0.5, 256]) == [2, 4, 4]
    decimals = pl.Series([Decimal("0.6" + "9" * 19), Decimal("0.7")], dtype=pl.Decimal(38, 20))
    assert compute_bins(decimals.to_frame("x"), bins=[0.7]) == [0, 1]


def test_an_edge_between_two_ticks_is_rounded_up():
    start = datetime(2024, 1, 1)
    frame = pl.DataFrame({"x": [start, start + timedelta(milliseconds=1)]})
    edges = [start + timedelta(microseconds=500)]
    assert compute_bins(frame.cast(pl.Datetime("ms")), bins=edges) == [0, 1]


def test_a_model_does_not_convert_times_to_the_fitted_unit():
    durations = pl.DataFrame(schema={"x": pl.Duration("ms")})
    model = durations.mine.fit(pm.Discretize("x", bins=[timedelta(0)], labels=False))
    assert apply_bins(model, [-1, 0], pl.Duration("ns")) == [0, 1]
    times = pl.DataFrame(schema={"x": pl.Datetime("ns")})
    model = times.mine.fit(pm.Discretize("x", bins=[datetime(2024, 1, 1)], labels=False))
    assert apply_bins(model, [datetime(1, 1, 1), datetime(9999, 1, 1)], pl.Datetime("us")) == [0, 1]


def test_given_edges_put_infinity_in_the_outer_bins():
    frame = pl.DataFrame({"x": [1.0, math.inf, -math.inf], "g": 0})
    assert compute_bins(frame, bins=[2]) == compute_bins(frame, bins=[2], by="g") == [0, 1, 0]
    assert frame["x"].mine.discretize(bins=[2], labels=False).to_list() == [0, 1, 0]
