"""Tests of `sequences` and `sequential_rules`."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mine as pm
from tests.reference import sequences as reference

optional_integer_strategy = st.none() | st.integers(0, 3)
event_rows_strategy = st.lists(
    st.tuples(optional_integer_strategy, optional_integer_strategy, optional_integer_strategy),
    max_size=25,
)
sequences_strategy = st.lists(
    st.lists(st.lists(st.integers(0, 2), max_size=2), max_size=4), min_size=1, max_size=5
)
VISITS = pl.DataFrame({"events": [list("abc"), list("ac"), list("b")]})


def build_event_log(rows):
    return pl.DataFrame(rows, dict.fromkeys(["user", "at", "page"], pl.Int64), orient="row")


@given(event_rows_strategy)
def test_lines_that_share_a_time_make_an_event(rows):
    expected = []
    for user in sorted({row[0] for row in rows} - {None}):
        user_rows = {row[1:] for row in rows if row[0] == user and None not in row}
        times = sorted({time for time, _ in user_rows})
        expected.append((user, [sorted(p for at, p in user_rows if at == t) for t in times], times))
    assert build_event_log(rows).mine.sequences("page", per="user", time="at").rows() == expected


@given(event_rows_strategy)
def test_without_times_each_line_is_an_event(rows):
    expected = [
        (user, [[page] for row_user, _, page in rows if row_user == user and page is not None])
        for user in sorted({row[0] for row in rows} - {None})
    ]
    assert build_event_log(rows).mine.sequences("page", per="user").rows() == expected


def test_nan_time_is_missing_and_string_time_is_refused():
    log = pl.DataFrame({"user": 1, "at": [2.5, float("nan"), -1], "page": list("abc")})
    assert log.mine.sequences("page", per="user", time="at").row(0) == (
        1,
        [["c"], ["a"]],
        [-1, 2.5],
    )
    with pytest.raises(TypeError, match="to_datetime"):
        log.cast({"at": pl.String}).lazy().mine.sequences("page", per="user", time="at")


@pytest.mark.parametrize("renamed_column", ["user", "at", "page", "events", "times"])
def test_regex_like_column_name_is_literal(renamed_column):
    names = {
        name: "^a$" if name == renamed_column else name
        for name in ("user", "at", "page", "events", "times")
    }
    user, at, page, events, times = names.values()
    log = pl.DataFrame({user: [1, 1, 1], at: [0.0, 1, None], page: list("abc")})
    visits = log.mine.sequences(page, per=user, time=at).rename({"events": events, "times": times})
    assert visits.mine.sequential_patterns(events, top_k=9, times=times, max_gap=1).height == 3


@given(
    sequences_strategy,
    st.sampled_from([{}, {"max_gap": 1}, {"window": 2}]),
    st.sampled_from([1, 2, None]),
)
def test_rules_equal_their_definition(sequences, gaps, max_consequent_len):
    patterns, sequence_count = reference.mine_patterns(sequences, 1, **gaps), len(sequences)
    counts, expected = {str(pattern): count for pattern, count in patterns}, []
    for pattern, count in patterns:
        for split_index in range(max(len(pattern) - (max_consequent_len or 9), 1), len(pattern)):
            sides = pattern[:split_index], pattern[split_index:]
            lhs_count, rhs_count = (counts[str(side)] for side in sides)
            measures = (
                count / sequence_count,
                count / lhs_count,
                count * sequence_count / (lhs_count * rhs_count),
            )
            if measures[1] >= 1 / 3 and measures[2] >= 1:
                expected.append((*sides, count, lhs_count, rhs_count, sequence_count, *measures))
    frame = pl.DataFrame({"events": sequences}, {"events": pl.List(pl.List(pl.Int64))})
    rules = frame.mine.sequential_patterns(min_count=1, **gaps).mine.sequential_rules(
        min_confidence=1 / 3, min_lift=1, max_consequent_len=max_consequent_len
    )
    assert rules.rows() == expected


def test_rules_refuse_invalid_patterns():
    all_patterns = VISITS.mine.sequential_patterns(min_count=1)
    with pytest.raises(ValueError, match=r"needs the count of \[\['a'\]\].*kind=\"all\""):
        VISITS.mine.sequential_patterns(min_count=2, kind="closed").mine.sequential_rules()
    with pytest.raises(ValueError, match="repeat.*`by=`"):
        pl.concat([all_patterns, all_patterns]).mine.sequential_rules()
    with pytest.raises(pm.LimitError, match="max_results"):
        all_patterns.mine.sequential_rules(max_results=1)
    with pytest.raises(ValueError, match="sequential_patterns"):
        VISITS.lazy().mine.sequential_rules()
