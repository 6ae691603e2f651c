"""Chosen quantiles, the closed side, shared names and special values of `discretize`."""

import math
from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.sql_engines import evaluate_predicates

SIDES = st.sampled_from(["left", "right"])
VALUES = st.lists(st.integers(0, 20), min_size=1, max_size=30)


@given(VALUES, st.sets(st.integers(1, 15), min_size=1, max_size=4), SIDES)
def test_quantiles_partition_as_polars_does(values, numerators, closed):
    x, quantiles = pl.Series(values), [numerator / 16 for numerator in sorted(numerators)]
    edges = [x.quantile(quantile, "linear") for quantile in quantiles]
    expected = sum((x >= edge if closed == "left" else x > edge).cast(pl.Int32) for edge in edges)
    result = x.mine.discretize(quantiles=[0, *quantiles, 1], closed=closed, labels=False)
    assert result.to_list() == (expected.rank("dense") - 1).to_list()


@given(VALUES, st.sampled_from(["quantile", "width", "kmeans"]), st.integers(1, 5))
def test_right_closed_labels_contain_their_values(values, method, bin_count):
    frame = pl.DataFrame({"x": values}).select(pl.col("x") / 10)
    result = frame.mine.discretize("x", method=method, bins=bin_count, closed="right", suffix="_b")
    for value, label in result.rows():
        low, high = map(float, label.removeprefix("(").removesuffix("]").split(", "))
        assert low < value <= high


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([0, 1, 2], dtype=pl.UInt8),
        pl.Series([0.0, 0.1, 0.2], dtype=pl.Float32),
        pl.Series([Decimal("0.0"), Decimal("0.1"), Decimal("0.2")]),
        pl.Series([2**62, 2**62 + 1, 2**62 + 2]),
        pl.Series([date(2024, 1, day) for day in (1, 2, 3)]),
        pl.Series([datetime(2024, 1, 1, 0, 0, 0, tick) for tick in range(3)]).dt.cast_time_unit(
            "ns"
        ),
        pl.Series([timedelta(hours=hours) for hours in range(3)]),
    ],
    ids=lambda values: str(values.dtype),
)
def test_a_value_on_an_edge_or_equal_to_a_special_value(values):
    middle = 0.1 if values.dtype == pl.Float32 else values[1]

    def get_bins(**options):
        return values.mine.discretize(labels=False, **options).to_list()

    for options in ({"bins": [middle]}, {"bins": 2, "method": "width"}, {"quantiles": [0.5]}):
        assert get_bins(**options) == [0, 1, 1]
        assert get_bins(closed="right", **options) == [0, 0, 1]
    assert get_bins(bins=2, special_values=[middle]) == [0, 2, 1]


def test_bins_may_share_a_name():
    result = pl.Series([1, 5, 9]).mine.discretize(bins=[3, 7], labels=["out", "in", "out"])
    assert result.to_list() == ["out", "in", "out"]
    assert result.dtype == pl.Enum(["out", "in"])


def test_special_values_are_excluded_from_the_fit():
    frame = pl.DataFrame({"x": [0.0, 4.0, 10.0, -999.0, math.inf, None], "g": list("aaaabb")})
    options = {"method": "width", "bins": 2, "special_values": [-999, math.inf, 7]}
    model = frame.mine.fit(pm.Discretize("x", **options))
    result = frame.mine.apply(model)["x"]
    assert result.to_list() == ["[-inf, 5)", "[-inf, 5)", "[5, inf)", "-999", "inf", None]
    assert result.dtype == pl.Enum(["[-inf, 5)", "[5, inf)", "-999", "inf", "7"])
    named = frame.lazy().mine.discretize("x", labels=["low", "high"], by="g", **options)
    assert named.collect()["x"].to_list() == ["low", "low", "high", "-999", "inf", None]
    batched_model = frame.lazy().mine.fit(pm.Discretize("x", **options), backend="batches")
    assert_frame_equal(batched_model.summary(), model.summary())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"quantiles": 4}, TypeError, "pass `bins`"),
        ({"quantiles": [50, 90]}, ValueError, "at most 1"),
        ({"quantiles": [0.9, 0.5]}, ValueError, "ascending"),
        ({"quantiles": [0.5], "bins": 2}, ValueError, "one of them"),
        ({"quantiles": [0.5], "method": "width"}, ValueError, "`quantiles` would be ignored"),
        ({"min_bin_size": 5}, ValueError, "`min_bin_size` would be ignored"),
        ({"min_bin_size": 5.0, "target": "y"}, ValueError, "a float is a fraction"),
        ({"monotonic": True, "method": "mdl", "target": "y"}, ValueError, 'method="optimal"'),
        ({"monotonic": "up", "target": "y"}, ValueError, "`monotonic` must be"),
        ({"special_values": -1}, TypeError, "must be a list"),
        ({"special_values": ["-1"]}, TypeError, "matches none of the columns"),
        ({"special_values": [math.nan]}, ValueError, "NaN"),
        ({"closed": "both"}, ValueError, "`closed`"),
    ],
)
def test_invalid_options(options, error, message):
    with pytest.raises(error, match=message):
        pl.LazyFrame({"x": [1], "y": [True]}).mine.discretize("x", **options)


@pytest.mark.parametrize("closed", ["left", "right"])
def test_sql_selects_the_rows_of_each_bin(closed):
    index = pl.int_range(40)
    frame = pl.select(
        (index % 9).alias('a"b.c'),
        narrow=(index / 10).cast(pl.Float32),
        large=index + 2**62,
        money=(index / 4).cast(pl.Decimal(6, 2)),
        day=pl.date(2024, 1, index // 2 + 1),
        time=pl.datetime(2024, 1, 1, 0, index, time_unit="ns"),
        flag=index > 20,
        text=pl.format("it's {}", index // 8),
        y=(index // 7 % 2 == 0) | (index > 30),
    ).with_columns(pl.when(index != 5).then(pl.exclude("y")))
    new_rows = pl.concat(
        [frame, frame.head(1).with_columns(text=pl.lit("new"), narrow=pl.lit(math.nan, pl.Float32))]
    )
    names, special_values = frame.columns[:-1], [3, 0.7, date(2024, 1, 4), "it's 2"]
    for step in (
        pm.Discretize(names, target="y", special_values=special_values, closed=closed),
        pm.Discretize(names[:4], bins=[0.7, 3], closed=closed),
    ):
        model = frame.mine.fit(step)
        bins, labels = model.summary(view="sql"), new_rows.mine.apply(model)
        expected = [
            labels[name].cast(pl.String).eq_missing(label).arg_true().to_list()
            for name, label in bins["column", "label"].rows()
        ]
        assert evaluate_predicates(new_rows, bins["sql"]) == expected
