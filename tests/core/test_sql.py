"""SQL predicates select the expected rows in DuckDB and in Polars."""

from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from polars_mine.core.sql import build_sql_columns
from tests.sql_engines import evaluate_predicates

NAME = 'a.b "c" it\'s'
TICKS = pl.Series([-90_000_001_001, -1, 0, 1, 1001, 1_700_000_000_001])
ASCENDING_VALUES = [
    pl.Series([-1e300, -0.1, 5e-324, 0.1, 0.1 + 2**-56, 1 / 3, 1e15, 2.0**70]),
    pl.Series([-0.3, 0.1, 0.2, 16_777_216.0], dtype=pl.Float32),
    pl.Series([-(2**63), -1, 2**62, 2**62 + 1]),
    pl.Series([0, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
    pl.Series([Decimal("-1.10"), Decimal(10**20) + Decimal("0.01"), Decimal(10**20 + 1)]),
    pl.Series([False, True]),
    pl.Series([date(1, 1, 1), date(1969, 12, 31), date(2024, 2, 29)]),
    *(TICKS.cast(pl.Datetime(unit)) for unit in ("ms", "us", "ns")),
    TICKS.cast(pl.Datetime("us", "Europe/Paris")),
    TICKS.cast(pl.Duration("ms")),
    TICKS.cast(pl.Duration("us")),
]


def append_missing(values):
    missing = [None, float("nan")] if values.dtype.is_float() else [None]
    return pl.concat([values, pl.Series(missing, dtype=values.dtype)]).to_frame(NAME)


@pytest.mark.parametrize("is_array", [False, True])
@pytest.mark.parametrize("values", ASCENDING_VALUES, ids=lambda values: str(values.dtype))
def test_ranges_select_exact_rows(values, is_array):
    frame, count = append_missing(values), len(values)
    if is_array:
        frame = frame[NAME].reshape((frame.height, 1)).to_frame()
    (column,) = build_sql_columns(frame.schema).values()
    unbounded = values.clear(count)
    predicates = [
        *column.format_ranges(values, unbounded),
        *column.format_ranges(values, unbounded, "left"),
        *column.format_ranges(values.shift(), values),
        *column.format_ranges(unbounded[:1], unbounded[:1]),
        column.format_is_missing(),
    ]
    assert evaluate_predicates(frame, predicates) == [
        *(list(range(index + 1, count)) for index in range(count)),
        *(list(range(index, count)) for index in range(count)),
        *([index] for index in range(count)),
        list(range(count)),
        list(range(count, frame.height)),
    ]


def test_float_literals_are_exact():
    rng = np.random.default_rng(0)
    scales = 10.0 ** rng.integers(1, 17, 150)
    values = pl.Series(np.unique(np.round(rng.normal(size=150) * 30 * scales) / scales))
    neighbors = [np.nextafter(values.to_numpy(), limit) for limit in (-np.inf, np.inf)]
    frame = pl.DataFrame({"x": np.concatenate([values, *neighbors])})
    predicates = build_sql_columns(frame.schema)["x"].format_memberships(
        values.reshape((-1, 1)).arr.to_list()
    )
    assert evaluate_predicates(frame, predicates) == [[row] for row in range(len(values))]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, "enum"])
def test_text_stays_text(dtype):
    labels = ["it's", "'); DROP TABLE t; --", 'a\\"b\\', "", "{} %\n é"]
    frame = append_missing(pl.Series(labels, dtype=pl.Enum(labels) if dtype == "enum" else dtype))
    column, lists = build_sql_columns(frame.schema)[NAME], pl.Series([labels[:1], labels[1:], []])
    members = column.format_memberships(lists)
    predicates = [
        *members,
        *column.format_memberships(lists, negate=True),
        *column.include_missing(members),
    ]
    assert evaluate_predicates(frame, predicates) == [
        *([0], [1, 2, 3, 4], []),
        *([1, 2, 3, 4], [0], [0, 1, 2, 3, 4]),
        *([0, 5], [1, 2, 3, 4, 5], [5]),
    ]
