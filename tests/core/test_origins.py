"""Differences are exact in the native type, whatever the magnitude of the values."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from polars_mine.core import bins, dtypes, origins
from polars_mine.core.groups import Groups
from polars_mine.core.validation import check_option_applies

START = datetime(2024, 1, 1)


def shift_column(series, offsets=None):
    groups = Groups.from_offsets(np.array(offsets or [0, len(series)]))
    rows = series.alias("x").to_frame()
    table = origins.compute_origins(rows, groups)
    return origins.subtract_origins(rows, table, groups.ids), table, groups


@pytest.mark.parametrize(
    ("dtype", "base"),
    [
        (pl.Int64, 2**60),
        (pl.Int64, -(2**63)),
        (pl.UInt64, 2**64 - 9),
        (pl.Int128, 2**120),
        (pl.UInt128, 2**128 - 9),
        (pl.Decimal(38, 2), 10**25),
    ],
)
def test_differences_of_large_numbers_are_exact(dtype, base):
    series = pl.Series([base, None, base + 1, base + 3], dtype=dtype)
    assert shift_column(series)[0]["x"].to_list() == [-1, None, 0, 2]


def test_each_group_has_an_origin_that_ignores_an_extreme_row():
    series = pl.Series([-(2**63), 2**62, 2**62 + 1, None, 5, 6, 7])
    shifted, _, _ = shift_column(series, [0, 3, 3, 4, 7])
    assert shifted["x"].to_list() == [-1.5 * 2**63, 0, 1, None, -1, 0, 1]


def test_array_elements_have_separate_origins():
    series = pl.Series([[2**60, 1], None, [2**60 + 1, 3], [7, 8]], dtype=pl.Array(pl.Int64, 2))
    shifted, _, _ = shift_column(series, [0, 3, 4])
    assert shifted["x"].to_list() == [[-1, -2], [None, None], [0, 0], [0, 0]]


def test_times_round_trip_to_the_nanosecond():
    series = pl.Series([1_700_000_000 * 10**9 + i for i in range(3)]).cast(pl.Datetime("ns", "CET"))
    shifted, table, groups = shift_column(series)
    assert origins.add_origins(shifted, table, groups.ids)["x"].equals(series)


def test_decimals_round_trip():
    series = pl.Series([Decimal(f"100000000000000000000.0{i}") for i in (1, 2, 4)])
    shifted, table, groups = shift_column(series)
    origin = origins.get_origin(table, "x").gather(groups.ids)
    assert origins.add_origin(shifted["x"], origin, native=True).equals(series)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (pl.Series([2.0**60]), pl.Series([2**60 + 1]), -1),
        (pl.Series([2**60 + 1]), pl.Series([2.0**60]), 1),
        (pl.Series([3]), pl.Series([Decimal("0.25")]), 2.75),
        (pl.Series([date(2024, 1, 2)]), pl.Series([START + timedelta(hours=6)]), 0.75),
        (pl.Series([START]).dt.cast_time_unit("ns"), pl.Series([START]), 0),
    ],
)
def test_operands_may_differ_in_dtype(left, right, expected):
    assert origins.subtract_exactly(left, right).to_list() == [expected]


def test_ordinary_columns_are_not_copied():
    rows = pl.DataFrame({"a": [1, 2], "b": [0.5, 1e300]})
    groups = Groups.from_frame(rows, ())
    assert origins.subtract_origins(rows, origins.compute_origins(rows, groups), groups.ids) is rows


def test_values_that_would_change_are_rejected():
    origins.check_exact_in_float64(pl.Series("id", [2**60, None]))
    origins.check_exact_in_float64(pl.Series("id", [Decimal("0.1")]))
    for value in (2**60 + 1, 2**63 - 1, Decimal("0.10000000000000000001")):
        with pytest.raises(ValueError, match=f'"id" contains {value}'):
            origins.check_exact_in_float64(pl.Series("id", [value]))
    series = pl.Series("id", [0, 1, 2, 2**60, 2**60 + 1])
    shifted, _, groups = shift_column(series)
    with pytest.raises(ValueError, match="cannot distinguish"):
        origins.check_values_stay_distinct(series, shifted["x"], groups.ids)


def test_float_origins_and_scale_factors_are_per_group():
    matrix = np.array([[1e300], [1], [2], [np.nan], [3e-300], [np.nan]])
    offsets = np.array([0, 3, 3, 5, 6])
    assert origins.compute_float_origins(matrix, offsets).ravel().tolist() == [2, 0, 3e-300, 0]
    magnitudes = origins.compute_max_magnitudes(matrix, offsets)
    squares = (magnitudes * origins.compute_scale_factors(magnitudes)).ravel() ** 2
    assert 1e200 < squares[0] < 1e290
    assert 0.25 <= squares[2] < 1


def test_predicates_recognize_named_categoricals():
    named = pl.Series(["a"], dtype=pl.Categorical("shop")).dtype
    ordinal = pl.Series(["a"], dtype=bins.INDEXED_BINS).dtype
    candidates = [pl.String(), pl.Categorical(), named, ordinal, pl.Enum(["a"]), pl.Int64()]
    assert list(map(dtypes.is_nominal, candidates)) == [True, True, True, False, False, False]
    assert list(map(dtypes.is_ordinal, candidates)) == [False, False, False, True, True, False]


def test_an_ignored_option_is_rejected_unless_it_has_its_default():
    check_option_applies("folds", 5, default=5, applies=False, requires='method="kfold"')
    check_option_applies("folds", 7, default=5, applies=True, requires='method="kfold"')
    with pytest.raises(ValueError, match='`folds` would be ignored.*method="kfold"'):
        check_option_applies("folds", 7, default=5, applies=False, requires='method="kfold"')
