from datetime import date, timedelta
from decimal import Decimal
from statistics import median

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine  # noqa: F401
from polars_mine.patterns.sequences import recommendation, scoring
from tests.reference import sequences as reference

EVENTS_DTYPE = pl.List(pl.List(pl.Int64))
sequences_strategy = st.lists(
    st.lists(st.lists(st.integers(0, 2), max_size=2), max_size=6), min_size=1, max_size=4
)
pattern_strategy = st.lists(
    st.sets(st.integers(0, 2), min_size=1, max_size=2).map(sorted), min_size=1, max_size=3
)
gaps_strategy = st.fixed_dictionaries(
    {},
    optional={
        "min_gap": st.integers(1, 2),
        "max_gap": st.integers(2, 4),
        "window": st.integers(0, 6),
    },
)


def build_frame(sequences):
    """Return the sequences with uneven times, some of them equal."""
    times = [[0, 1, 1, 3, 6, 7][: len(sequence)] for sequence in sequences]
    schema = {"events": EVENTS_DTYPE, "at": pl.List(pl.Int64)}
    return pl.DataFrame({"events": sequences, "at": times}, schema), times


@given(sequences_strategy, st.lists(pattern_strategy, min_size=1, max_size=6), gaps_strategy)
def test_counts_and_durations_equal_the_definition(sequences, patterns, gaps):
    (frame, times), expected = build_frame(sequences), []
    for pattern in patterns:
        spans = [reference.find_spans(pattern, *row, **gaps) for row in zip(sequences, times)]
        durations = [at[found[0][1]] - at[found[0][0]] for found, at in zip(spans, times) if found]
        expected.append((len(durations), median(durations) if durations else None))
    patterns = pl.DataFrame({"pattern": patterns})
    scores = frame.mine.score_patterns(patterns, times="at", n_shuffles=1, **gaps)
    assert scores["count", "median_duration"].rows() == expected


@given(sequences_strategy, pattern_strategy, gaps_strategy)
def test_contains_sequence_equals_the_definition(sequences, pattern, gaps):
    lists = pl.Series([None, *sequences], dtype=EVENTS_DTYPE)
    expected = [bool(reference.find_spans(pattern, row, range(6), **gaps)) for row in sequences]
    assert lists.mine.contains_sequence(pattern, **gaps).to_list() == [None, *expected]


@given(sequences_strategy, gaps_strategy, st.sampled_from([1, 2, None]), st.booleans())
def test_next_items_equal_the_definition(sequences, gaps, top_k, uses_times):
    frame, times = build_frame(sequences)
    patterns = frame.mine.sequential_patterns(min_count=1, max_len=3)
    rules = patterns.mine.sequential_rules(min_confidence=0, max_consequent_len=2)[::3]
    options = {"times": "at"} if uses_times and gaps else {}
    result = frame.mine.recommend_next(rules, top_k=top_k, **gaps, **options)
    assert result["recommendations"].to_list() == [
        reference.recommend_next(sequence, at if options else None, rules.to_dicts(), **gaps)[
            :top_k
        ]
        for sequence, at in zip(sequences, times)
    ]


def test_chunks_of_occurrences_do_not_change_the_result(monkeypatch):
    frame = pl.DataFrame({"events": np.random.default_rng(0).integers(0, 4, (9, 5)).tolist()})
    patterns = frame.mine.sequential_patterns(min_count=2)
    rules = patterns.mine.sequential_rules()
    expected = frame.mine.score_patterns(patterns), frame.mine.recommend_next(rules)
    for module in (scoring, recommendation):
        monkeypatch.setattr(module, "MAX_OCCURRENCES", 7)
    assert_frame_equal(frame.mine.score_patterns(patterns), expected[0])
    assert_frame_equal(frame.mine.recommend_next(rules), expected[1])


@pytest.mark.compiled
@pytest.mark.parametrize("max_gap", [None, 1])
def test_order_lift_is_one_by_chance_and_finds_a_planted_step(max_gap):
    clicks = np.random.default_rng(0).integers(0, 6, (4000, 8))
    clicks[::4, 3:5] = 6, 7
    patterns = pl.DataFrame({"pattern": [[0, 1], [2, 2], [6, 7], [7, 6], [9, 9]]})
    scores = pl.DataFrame({"events": clicks}).mine.score_patterns(patterns, max_gap=max_gap)
    expected = [1, 1, 8 if max_gap else 2, 0, -1]
    assert scores["order_lift"].fill_null(-1).to_list() == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([date(2026, 1, 1), None, date(2026, 1, 4)], timedelta(days=3)),
        ([Decimal("0.25"), None, Decimal("1.00")], 0.75),
        ([2**62, 2**62 + 1], 1),
        ([None, 1.0, 2.0], None),
    ],
)
def test_duration_has_the_unit_of_the_times(times, expected):
    frame = pl.DataFrame({"events": [["a", *"x" * (len(times) - 2), "b"]], "times": [times]})
    scores = frame.mine.score_patterns(pl.DataFrame({"pattern": [["a", "b"]], "label": "mine"}))
    assert scores["count", "median_duration", "label"].row(0) == (1, expected, "mine")


def test_an_item_outside_the_dtype_matches_nothing():
    lists = pl.Series([[1, 44]], dtype=pl.List(pl.UInt8))
    assert lists.mine.contains_sequence([[1, 300]]).to_list() == [False]


def test_unusable_patterns_and_rules_are_refused():
    frame = pl.DataFrame({"events": [["a", "b"]]})
    with pytest.raises(ValueError, match="null or empty"):
        frame.mine.score_patterns(pl.DataFrame({"pattern": [[["a"], []]]}))
    with pytest.raises(ValueError, match=r"\.mine\.recommend\(\)"):
        frame.mine.recommend_next(frame.mine.rules(min_count=1))
    with pytest.raises(TypeError, match="takes strings"):
        frame["events"].mine.contains_sequence([1])
