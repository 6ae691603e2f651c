import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

from tests.reference import explore as naive

NULLABLE_NUMBERS = st.integers(-12, 40).map(lambda n: n / 4) | st.sampled_from([None, math.nan])


def summarize_values(values, dtype=None, **options):
    frame = pl.Series("x", values, dtype).to_frame()
    return frame.mine.summary(**options).row(0, named=True)


@given(st.lists(NULLABLE_NUMBERS, min_size=1, max_size=30), st.sampled_from([0, 0.1, 0.25, 0.49]))
def test_equals_the_definitions(values, trim):
    actual = summarize_values(values, pl.Float64, trim=trim)
    actual["mode"] = actual["mode"] and float(actual["mode"])
    for name, expected in naive.describe_values(values, trim).items():
        assert actual[name] == pytest.approx(expected and float(expected), abs=1e-12), name


def test_equals_scipy_on_a_long_column():
    x = np.random.default_rng(0).lognormal(size=1001).round(1)
    actual = summarize_values(x, percentiles=[0.999, 0.05, 0, 1])
    expected = {
        "trimmed_mean": stats.trim_mean(x, 0.1),
        "skewness": stats.skew(x),
        "iqr": stats.iqr(x),
        "median_abs_deviation": stats.median_abs_deviation(x),
        **dict(zip(["p0", "p5", "p99.9", "p100"], np.quantile(x, [0, 0.05, 0.999, 1]))),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert float(actual["mode"]) == stats.mode(x).mode


def test_published_mean_and_std():
    actual = summarize_values([55, 43, 37, 82, 23, 46, 38, 50, 29, 42])
    assert (actual["mean"], actual["std"]) == pytest.approx((44.5, 16.18813))


def test_the_trim_count_is_decided_by_division():
    assert summarize_values([0] * 71 + [1] * 29, trim=0.29)["trimmed_mean"] == 0


def test_no_absolute_epsilons():
    x = np.array([0.0, 1, 1, 3, 11])
    baseline = summarize_values(x)
    for shift, scale in ((1.7e9, 1), (0, 2.0**-600), (0, 2.0**600)):
        actual = summarize_values(x * scale + shift)
        assert (actual["skewness"], actual["std"] / scale) == (
            baseline["skewness"],
            baseline["std"],
        )
    constant = summarize_values([0.1] * 3)
    assert (constant["mean"], constant["variance"], constant["skewness"]) == (0.1, 0, None)


@pytest.mark.parametrize(
    ("pair", "dtype", "mode", "mean"),
    [
        (["b", "a"], pl.String, "a", None),
        (["b", "a"], pl.Categorical, "a", None),
        (["b", "a"], pl.Enum(["b", "a"]), "b", None),
        ([True, False], pl.Boolean, "false", 0.5),
        ([0.75, 0.1], pl.Float32, "0.1", 0.425),
        ([2**62 + 1, 2**62 + 2], pl.Int64, str(2**62 + 1), 2**62),
        ([Decimal("1.50"), Decimal("2.00")], pl.Decimal(9, 2), "1.50", 1.75),
        ([date(1970, 1, 2), date(1970, 1, 5)], pl.Date, "1970-01-02", 2.5),
        ([datetime(1970, 1, 2), datetime(1970, 1, 3)], None, "1970-01-02 00:00:00.000000", 1.5),
        ([timedelta(hours=12), timedelta(1)], None, "12h", 0.75),
        ([time(9), time(8)], pl.Time, "08:00:00", None),
    ],
)
@pytest.mark.parametrize("by", [None, "g"])
def test_supported_dtypes(pair, dtype, mode, mean, by):
    x = pl.Series([*pair, None, *pair, None], dtype=dtype)
    frame = pl.DataFrame({"x": x, "g": [0] * 5 + [1]})
    actual = frame.mine.summary("x", by=by).select("count", "distinct", "mode", "mean")
    assert actual.row(0) == pytest.approx((4, 2, mode, mean))
    assert actual.rows()[1:] == [(0, 0, None, None)] * bool(by)


def test_the_default_is_every_supported_column():
    frame = pl.DataFrame({"*": [1], "list": [[1]], "": [None], "^a$": ["a"], "v": [[1, 2]]})
    frame = frame.with_columns(pl.col("v").cast(pl.Array(pl.Int8, 2)))
    assert frame.mine.summary()["column", "dtype", "missing", "max"].rows() == [
        ("*", "Int64", 0, 1),
        ("", "Null", 1, None),
        ("^a$", "String", 0, None),
        ("v[0]", "Int8", 0, 1),
        ("v[1]", "Int8", 0, 2),
    ]
    assert_frame_equal(frame.mine.summary(by="*")[:, 1:], frame.mine.summary()[1:])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"columns": "list"}, TypeError, '"list" is List'),
        ({"columns": "far"}, ValueError, '"far" holds infinity'),
        ({"trim": 0.5}, ValueError, "`trim`"),
        ({"percentiles": [95]}, ValueError, "`percentiles`.*fractions"),
        ({"by": "mean"}, ValueError, '"mean".*already exists'),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        pl.DataFrame({"mean": [1], "list": [[1]], "far": [math.inf]}).mine.summary(**options)


@pytest.mark.parametrize(
    ("dtype", "ticks_per_unit"), [(pl.Int64, 1), (pl.Datetime("ns"), 86_400e9)]
)
def test_dispersion_of_values_past_53_bits(dtype, ticks_per_unit):
    frame = pl.DataFrame({"g": [0, 0, 0, 1, 1], "x": [2**60 + 1, 2**60 + 2, 2**60 + 3, 5, 9]})
    actual = frame.cast({"x": dtype}).mine.summary("x", by="g")
    assert (actual["range"] * ticks_per_unit).to_list() == pytest.approx([2, 4])
    assert (actual["variance"] * ticks_per_unit**2).to_list() == pytest.approx([1, 8])
    assert (actual["min"] * ticks_per_unit).to_list() == pytest.approx([2**60, 5])


@pytest.mark.parametrize(
    "dtype", [pl.Datetime("us", "Asia/Tokyo"), pl.Datetime("ms"), pl.Duration("ns")]
)
@pytest.mark.parametrize("start", [-(2**40), 2**42])
def test_temporal_counts_distinguish_single_ticks(dtype, start):
    values = (pl.Series([2, 1, None, 0, 1]) + start).cast(dtype)
    actual, expected = summarize_values(values), summarize_values(values[1:2])
    assert (actual["count"], actual["distinct"], actual["mode"]) == (4, 3, expected["mode"])
    assert actual["mode"] != summarize_values(values[:1])["mode"]


def test_whole_microseconds_give_equal_statistics_in_either_time_unit():
    values = (pl.Series([7, 1, None, 0, 1]) + 17 * 10**14).cast(pl.Datetime("us"))
    expected, actual = summarize_values(values), summarize_values(values.cast(pl.Datetime("ns")))
    assert actual == expected | {"mode": expected["mode"] + "000"}


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Int128, pl.UInt128, pl.Datetime("ns")])
@pytest.mark.parametrize("minimum", [0, 2**60])
def test_counts_of_values_past_53_bits(dtype, minimum):
    values = pl.Series([2**60 + 2, 2**60 + 1, minimum, 2**60 + 2, None, 5]).cast(dtype)
    actual = pl.DataFrame({"g": [0, 0, 0, 0, 1, 2], "x": values}).mine.summary("x", by="g")
    assert actual["distinct"].to_list() == [3, 0, 1]
    assert actual["mode"].to_list() == values.gather([0, 4, 5]).cast(pl.String).to_list()
