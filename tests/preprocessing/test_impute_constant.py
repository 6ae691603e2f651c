"""`impute` by a constant, and its missing indicators."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_mine as pm


def test_a_constant_fills_each_dtype_and_is_saved(tmp_path):
    frame = pl.DataFrame(
        {
            "id": [2**63 - 1, None],
            "ratio": pl.Series([0.5, math.nan], dtype=pl.Float32),
            "price": [Decimal("1.50"), None],
            "size": pl.Series(["S", None], dtype=pl.Enum(["S", "M"])),
            "time": [datetime(2024, 1, 1, tzinfo=UTC), None],
        }
    )
    values = {"id": -1, "ratio": 0, "price": 0.25, "size": "unknown", "time": datetime(2000, 1, 1)}
    frame.mine.fit(pm.Impute(frame.columns, method="constant", value=values)).save(
        tmp_path / "model"
    )
    result = frame.mine.apply(pm.load(tmp_path / "model"))
    assert result.rows() == [
        frame.row(0),
        (-1, 0.0, Decimal("0.25"), "unknown", datetime(2000, 1, 1, tzinfo=UTC)),
    ]
    assert result.schema == frame.schema | {"size": pl.Enum(["S", "M", "unknown"])}
    assert frame["id"].mine.impute(method="constant", value=0).to_list() == [2**63 - 1, 0]


@pytest.mark.parametrize(
    "value", [0.5, -1, "0", math.nan, date(1970, 1, 1), [0], {"y": 0}, {"x": None}]
)
def test_a_value_that_the_column_cannot_hold_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="`value`"):
        pl.LazyFrame(schema={"x": pl.UInt8}).mine.impute("x", method="constant", value=value)


@pytest.mark.parametrize("method", ["mean", "mode", "interpolate", "knn"])
def test_indicators_mark_the_missing_values(method):
    frame = pl.DataFrame({"x": [1.0, None, math.nan], "y": [1.0, 2.0, 3.0]})
    expected = frame.mine.impute(["x", "y"], method=method).with_columns(
        x_missing=pl.Series([False, True, True]), y_missing=False
    )
    options = {"columns": ["x", "y"], "method": method, "indicator": True}
    assert_frame_equal(frame.mine.impute(**options), expected)
    assert_frame_equal(frame.lazy().mine.impute(**options).collect(), expected)
    assert_frame_equal(frame.mine.apply(frame.mine.fit(pm.Impute(**options))), expected)
