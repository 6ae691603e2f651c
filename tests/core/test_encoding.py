import datetime as dt
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polars_mine.core import encoding, hashing
from polars_mine.core import groups as groups_module
from polars_mine.core.arrays import argsort_stable, gather_list_series
from polars_mine.core.groups import Groups


def assert_encodes(values):
    numbers, vocabulary = encoding.encode_values(values)
    assert vocabulary.dtype == values.dtype
    assert vocabulary.equals(vocabulary.unique().sort())
    assert pl.concat([vocabulary, vocabulary.clear(1)]).gather(numbers).equals(values)


STEMS = ["", "a", "twelve bytes", "thirteen byte", "x" * 31, "y" * 32, "z" * 70]
texts = st.builds("{0}{1}{0}".format, st.sampled_from(STEMS), st.text("aé\0", max_size=2))
wide_integers = st.sampled_from([-(2**63), -5, 0, 7, 2**40, 2**63 - 1])


@given(
    st.lists(texts | st.none()) | st.lists(wide_integers | st.none()),
    st.integers(0, 3),
    st.sampled_from([0, 1000]),
)
def test_hashing_matches_sorting(values, skip_count, shared_bytes):
    series = pl.Series(values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "_MIN_ROWS_FOR_KERNEL", 1)
        patch.setattr(encoding, "_MAX_ROWS_FOR_RANK", 2)
        patch.setattr(hashing, "_MAX_ROWS_PER_BATCH", 7)
        patch.setattr(hashing, "_MIN_ROWS_PER_THREAD", 7)
        patch.setattr(hashing, "_INITIAL_ENTRY_COUNT", 1)
        patch.setattr(hashing, "_MAX_SHARED_BYTES_PER_ROW", shared_bytes)
        assert_encodes(pl.concat([series, series.reverse()]).slice(skip_count))


@pytest.mark.compiled
@pytest.mark.parametrize("distinct_count", [50, 200_000])
def test_long_columns_in_chunks(distinct_count):
    numbers = pl.Series(
        np.random.default_rng(0).integers(0, distinct_count, 300_000) * 10**9
    ).sort()
    numbers = pl.concat([numbers.head(100).sample(20_000, with_replacement=True, seed=0), numbers])
    assert_encodes(numbers)
    names = ("product " + numbers.cast(pl.String)).scatter([3, 50_000], None)
    assert_encodes(names)
    assert_encodes(pl.concat([names.gather(np.arange(100_000) % 999), names]))  # shared text


@given(st.lists(st.tuples(st.integers(-2, 2), wide_integers | st.integers(0, 2), st.booleans())))
def test_argsort_stable_matches_sorted(rows):
    *numbers, flags = np.array(rows, np.int64).reshape(-1, 3).T
    order = argsort_stable(*numbers, flags.astype(bool))
    assert order.tolist() == sorted(range(len(rows)), key=rows.__getitem__)


KEYS = [
    pl.Series([2.5, -0.0, float("nan"), 0.0, None, float("nan")]),
    pl.Series([True, None, False, True]),
    pl.Series([dt.date(2020, 1, 2), None, dt.date(1960, 1, 1), dt.date(2020, 1, 2)]),
    pl.Series([dt.datetime(2020, 1, 2), dt.datetime(2020, 1, 1)]).dt.replace_time_zone(
        "Asia/Tokyo"
    ),
    pl.Series([dt.time(3), dt.time(1), dt.time(3)]),
    pl.Series([Decimal("1.5"), Decimal("-2"), None]),
    pl.Series([127, -128, 0], dtype=pl.Int8),
    pl.Series([2**64 - 1, 2**64 - 2, None], dtype=pl.UInt64),
    pl.Series(["b", "a", None, "b"], dtype=pl.Categorical),
    pl.Series(["a", "z", None], dtype=pl.Enum(["z", "m", "a"])),
    pl.Series([[2], [1, 2], None, [2]]),
    pl.Series([{"a": 2}, {"a": 1}, {"a": 2}]),
    pl.Series([None, None]),
    pl.Series([1, 2, 5]),
    pl.Series([], dtype=pl.String),
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: str(key.dtype))
@pytest.mark.parametrize("by", [["key"], ["key", "parity"], ["parity", "key"]])
@pytest.mark.parametrize(("run_length", "repeat_count"), [(1, 3), (6, 3), (6, 1)])
def test_groups_match_polars_group_by(key, by, run_length, repeat_count, monkeypatch):
    monkeypatch.setattr(groups_module, "_MIN_ROWS_FOR_RUNS", 1)
    monkeypatch.setattr(groups_module, "_ROWS_PER_SLICE", 5)
    key = key.gather(np.repeat(np.arange(len(key)), run_length))
    frame = pl.DataFrame({"key": pl.concat([key] * repeat_count)}).with_row_index("row")
    frame = frame.with_columns(parity=pl.col("row") // run_length % 2)
    expected = frame.group_by(by).agg("row").sort(by, nulls_last=True)
    groups = Groups.from_frame(frame, by)
    assert groups.keys.equals(expected.select(by))
    assert groups.sizes.tolist() == expected["row"].list.len().to_list()
    assert groups.row_indices.tolist() == [row for rows in expected["row"] for row in rows]


def test_gathered_text_outlives_its_source():
    strings = pl.Series(["short", "a text too long for its view"] * 2).slice(1) + "!"
    lists = gather_list_series(np.array([0, 2, 2, 3]), strings, np.array([0, 1, 2], np.uint32))
    expected = [strings[:2].to_list(), [], [strings[2]]]
    del strings
    assert lists.to_list() == expected
    assert lists.explode(empty_as_null=False).str.len_bytes().sum() == 64
