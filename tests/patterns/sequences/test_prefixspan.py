from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import accumulate, product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.reference import sequences as reference

KINDS = ["all", "closed", "maximal"]
EVENTS_DTYPE = pl.List(pl.List(pl.Int64))

item_strategy = st.integers(0, 3)
sequences_strategy = st.one_of(
    st.lists(
        st.lists(st.lists(item_strategy, min_size=1, max_size=1), max_size=7),
        min_size=1,
        max_size=6,
    ),
    st.lists(st.lists(st.lists(item_strategy, max_size=3), max_size=4), min_size=1, max_size=5),
)
gap_limits_strategy = st.fixed_dictionaries(
    {},
    optional={"min_gap": st.integers(0, 2), "max_gap": st.integers(2, 4), "window": item_strategy},
)


def mine_sequences(sequences, **options):
    frame = pl.DataFrame({"events": sequences}, {"events": EVENTS_DTYPE})
    return mine_frame(frame, **options)


def mine_frame(frame, **options):
    return frame.mine.sequential_patterns(**options).select("pattern", "count").rows()


@pytest.mark.parametrize("kind", KINDS)
@given(sequences_strategy, st.integers(1, 3), gap_limits_strategy)
def test_gaps_in_steps_match_reference(kind, sequences, min_count, gaps):
    expected = reference.mine_patterns(sequences, min_count, kind, **gaps)
    assert mine_sequences(sequences, min_count=min_count, kind=kind, **gaps) == expected


@pytest.mark.parametrize("kind", KINDS)
@given(
    sequences_strategy,
    st.integers(1, 3),
    gap_limits_strategy,
    st.sampled_from([pl.Int8, pl.Float64]),
    st.data(),
)
def test_gaps_in_time_match_reference(kind, sequences, min_count, gaps, dtype, data):
    intervals = [
        data.draw(st.lists(item_strategy, min_size=len(row), max_size=len(row)))
        for row in sequences
    ]
    times = [[time - 4 for time in accumulate(row)] for row in intervals]
    frame = pl.DataFrame(
        {"events": sequences, "t": times}, {"events": EVENTS_DTYPE, "t": pl.List(dtype)}
    )
    expected = reference.mine_patterns(sequences, min_count, kind, times, **gaps)
    assert (
        mine_frame(frame, min_count=min_count, kind=kind, times="t" if gaps else None, **gaps)
        == expected
    )


@given(sequences_strategy, gap_limits_strategy, st.integers(2, 4), st.data())
def test_min_len_under_gaps_matches_reference(sequences, gaps, min_len, data):
    steps = [
        data.draw(st.lists(item_strategy, min_size=len(row), max_size=len(row)))
        for row in sequences
    ]
    times, gaps = [list(accumulate(row)) for row in steps], {"max_gap": 2, **gaps}
    frame = pl.DataFrame(
        {"events": sequences, "t": times}, {"events": EVENTS_DTYPE, "t": pl.List(pl.Int64)}
    )
    all_patterns = reference.mine_patterns(sequences, 1, "all", times, **gaps)
    expected = [pair for pair in all_patterns if reference.count_items(pair[0]) >= min_len]
    assert mine_frame(frame, min_count=1, min_len=min_len, times="t", **gaps) == expected


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("gaps", [{"min_gap": 2}, {"max_gap": 50}])
def test_unreachable_min_len_prunes_the_search(kind, gaps):
    times = [*range(50), *range(1000, 1050)]
    frame = pl.DataFrame({"events": [list(range(100))] * 2, "t": [times] * 2})
    assert mine_frame(frame, min_count=2, min_len=51, kind=kind, times="t", **gaps) == []


def test_min_len_prunes_under_min_gap_and_window_together():
    assert (
        mine_sequences(
            [[[item] for item in range(200)]], min_count=1, min_len=52, min_gap=2, window=100
        )
        == []
    )


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64, pl.Decimal(10, 1), pl.Decimal(38, 30)])
@pytest.mark.parametrize(
    "limits", [{"min_gap": 0.3, "max_gap": 0.3}, {"min_gap": 0.3, "window": 0.3}]
)
def test_fractional_gaps_are_inclusive_in_every_dtype(dtype, limits):
    times = pl.Series([[f"{tenth / 10}" for tenth in range(40)]]).cast(pl.List(dtype))
    frame = pl.DataFrame({"events": [list(range(40))], "t": times})
    pairs = mine_frame(frame, min_count=1, min_len=2, max_len=2, times="t", **limits)
    assert pairs == [([[first], [first + 3]], 1) for first in range(37)]


@pytest.mark.parametrize(
    ("dtype", "start", "step"),
    [
        (pl.Int64, 2**60, 2),
        (pl.Int128, -(2**100), 2**64),
        (pl.Int128, -(2**127), 2**127 + 1),
        (pl.UInt128, 2**127 - 1, 2**64),
        (pl.Float32, 2.0**24 - 4, 2),
        (pl.Float64, 2.0**53 - 4, 2),
    ],
)
def test_gaps_between_large_integers_are_exact(dtype, start, step):
    times = pl.Series([start, start + 1, start + 1 + step], dtype=dtype).implode()
    frame = pl.DataFrame({"events": [[1, 2, 3]], "t": times})
    assert mine_frame(frame, min_count=1, min_len=2, times="t", max_gap=1) == [([[1], [2]], 1)]


@pytest.mark.parametrize("gaps", [{}, {"max_gap": 3}])
def test_times_that_no_limit_uses_are_refused(gaps):
    frame = pl.LazyFrame({"events": [[1]], "days": [[date(2026, 1, 1)]]})
    with pytest.raises(ValueError, match="`times` would be ignored"):
        frame.mine.sequential_patterns(min_count=1, times="days", **gaps)


@pytest.mark.parametrize("kind", KINDS)
@given(
    sequences_strategy,
    gap_limits_strategy,
    st.integers(1, 3),
    item_strategy,
    st.none() | st.integers(1, 12),
)
def test_lengths_and_top_k_only_filter_the_result(
    kind, sequences, gaps, min_len, extra_length, top_k
):
    all_patterns = reference.mine_patterns(sequences, 1, kind, **gaps)
    expected = [
        row
        for row in all_patterns
        if min_len <= reference.count_items(row[0]) <= min_len + extra_length
    ]
    limits = {"min_len": min_len, "max_len": min_len + extra_length, "top_k": top_k}
    assert mine_sequences(sequences, min_count=1, kind=kind, **limits, **gaps) == expected[:top_k]


@given(sequences_strategy, st.integers(1, 3))
def test_closed_and_maximal_match_the_standard_definitions(sequences, min_count):
    all_patterns = mine_sequences(sequences, min_count=min_count)
    max_superpattern_counts = [
        max(
            (
                count
                for other, count in all_patterns
                if other != pattern and reference.contains_pattern(other, pattern)
            ),
            default=0,
        )
        for pattern, _ in all_patterns[:60]
    ]
    closed, maximal = (
        mine_sequences(sequences, min_count=min_count, kind=kind) for kind in KINDS[1:]
    )
    for row, superpattern_count in zip(all_patterns, max_superpattern_counts):
        assert (row in closed) == (superpattern_count < row[1])
        assert (row in maximal) == (superpattern_count == 0)


def test_a_late_occurrence_extends_where_the_first_cannot():
    assert ([[1], [2]], 1) in mine_sequences([[[1], [0], [0], [1], [2]]], min_count=1, max_gap=1)


@pytest.mark.compiled
@pytest.mark.parametrize(("item_count", "length", "min_count"), [(70, 150, 9), (700, 400, 5)])
def test_long_sequences_with_repeats_agree_on_both_paths(item_count, length, min_count):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"events": rng.integers(0, item_count, (12, length))})
    options = {"min_count": min_count, "max_len": 3}
    # Any `window` disables bitmap counting, even one that excludes no occurrence.
    general_result = frame.mine.sequential_patterns(window=length, **options)
    assert general_result["pattern"].list.len().max() == 3
    assert_frame_equal(frame.mine.sequential_patterns(**options), general_result)


def test_zaki(data):
    result = mine_frame(pl.read_parquet(data / "sequences/zaki.parquet"), min_support=0.4)
    formatted = {
        ">".join("".join(chr(64 + i) for i in event) for event in pattern) for pattern, _ in result
    }
    published = "A B D F AB AF BF ABF D>A D>B D>F D>BF B>A F>A BF>A D>B>A D>F>A D>BF>A"
    assert len(result) == 18 and formatted == set(published.split())


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("name", "support", "pattern_count"),
    [("sign", 0.1, 110_417), ("kosarak_70k", 0.003, 4_943), ("msnbc", 0.02, 9_682)],
)
def test_public_counts(data, name, support, pattern_count):
    frame = pl.read_parquet(data / f"sequences/{name}.parquet")
    all_patterns = frame.mine.sequential_patterns(min_support=support)
    assert all_patterns.height == pattern_count
    assert_frame_equal(frame.mine.sequential_patterns(top_k=300), all_patterns.head(300))


def test_threshold_is_exact():
    frame = pl.DataFrame({"events": [["p", "q"]] * 7 + [["s"]] * 93})
    assert ([["p"], ["q"]], 7) in mine_frame(frame, min_support=0.07)


def test_missing_values():
    frame = pl.DataFrame({"events": [["p", None, "q"], ["p", "q"], [None], [], None]})
    result = frame.mine.sequential_patterns(min_count=2, min_len=2, max_gap=1)
    assert result.rows() == [([["p"], ["q"]], 2, 4, 0.5)]
    assert mine_sequences(
        [[[1], [], [2]], [[1], None, [2, None]]], top_k=5, min_len=2, max_gap=1
    ) == [([[1], [2]], 1)]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["b", "a"])])
def test_items_keep_their_dtype(dtype):
    frame = pl.DataFrame({"pages": [["a", "b"]]}, {"pages": pl.List(dtype)})
    result = frame.mine.sequential_patterns(min_count=1, kind="maximal")
    assert result.schema["pattern"] == pl.List(pl.List(dtype))
    assert result["pattern"].to_list() == [[["a"], ["b"]]]


@pytest.mark.parametrize(
    ("times", "exact_gap", "smaller_gap"),
    [
        ([datetime(2024, 1, 1), datetime(2024, 1, 1, 1, 30)], "1h30m", "89m59s999ms"),
        ([date(2024, 1, 1), date(2024, 1, 3)], timedelta(days=2), "47h"),
        ([timedelta(0), timedelta(seconds=1)], "1s", "999999us"),
        ([Decimal("0.7"), Decimal("0.8")], 0.1, 0.09),
        ([-(2**63), 2**63 - 1], 2**64 - 1, 2**64 - 2),
    ],
)
def test_gaps_are_inclusive_and_exact(times, exact_gap, smaller_gap):
    frame = pl.DataFrame({"events": [["a", "b"]], "times": [times]})
    options = {"min_count": 1, "min_len": 2, "times": "times"}
    assert mine_frame(frame, min_gap=exact_gap, max_gap=exact_gap, window=exact_gap, **options)
    assert not mine_frame(frame, max_gap=smaller_gap, **options)
    assert not mine_frame(frame, window=smaller_gap, **options)


def test_a_number_counts_steps_beside_a_duration():
    times = [datetime(2024, 1, 1, hour) for hour in (0, 1, 2, 9)]
    frame = pl.DataFrame({"events": [list("abcd")], "times": [times]})
    result = mine_frame(frame, min_count=1, kind="maximal", max_gap=1, window="2h")
    assert result == [([["d"]], 1), ([["a"], ["b"], ["c"]], 1)]


@pytest.mark.compiled
def test_exponential_result_is_refused_unless_condensed():
    order = np.random.default_rng(0).permutation(40).tolist()
    frame = pl.DataFrame({"shop": ["big"] * 2000 + ["small"], "events": [order] * 2000 + [[1]]})
    with pytest.raises(pm.LimitError, match=r"shop='big'.*min_count"):
        frame.mine.sequential_patterns(min_support=0.5, by="shop")
    full_pattern = ([[i] for i in order], 2000)
    assert mine_frame(frame, min_count=2, kind="maximal") == [full_pattern]
    assert mine_frame(frame, min_count=2, kind="closed") == [([[1]], 2001), full_pattern]
    assert len(mine_frame(frame, min_count=2, min_len=39)) == 41
    assert len(mine_frame(frame, top_k=50)) == 50


def test_max_results_is_exact():
    assert len(mine_sequences([[[1], [2], [3]]], min_count=1, max_results=7)) == 7
    assert len(mine_sequences([[[1], [2], [3]]], top_k=2, max_results=2)) == 2
    for options in ({"min_count": 1}, {"top_k": 7}):
        with pytest.raises(pm.LimitError, match="max_results"):
            mine_sequences([[[1], [2], [3]]], max_results=6, **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kind": "generators"}, ValueError, "closed"),
        ({"min_len": 3, "max_len": 2}, ValueError, "max_len"),
        ({"max_gap": 1.5}, TypeError, "counts steps"),
        ({"max_gap": -1}, ValueError, "max_gap"),
        ({"min_gap": 3, "max_gap": 2}, ValueError, "at most `max_gap`"),
        ({"window": "1h"}, ValueError, "`times`"),
        ({"window": "1h", "times": "numbers"}, TypeError, "their unit"),
        ({"window": "1mo", "times": "days"}, ValueError, "1h30m"),
        ({"window": 1, "times": "events"}, TypeError, "List of numbers"),
    ],
)
def test_arguments_are_checked_at_the_call(options, error, message):
    frame = pl.LazyFrame({"events": [["a"]], "numbers": [[1]], "days": [[date(2024, 1, 1)]]})
    with pytest.raises(error, match=message):
        frame.mine.sequential_patterns(min_count=1, **options)


@pytest.mark.parametrize(
    ("times", "message"),
    [([2.0, 1.0], "decreases in row 1"), ([1.0], "row 1 has 1 for 2"), ([0.0, np.inf], "infinity")],
)
def test_invalid_times_raise(times, message):
    frame = pl.DataFrame({"events": [["a"], ["a", "b"]], "t": [[5.0], times]})
    with pytest.raises(ValueError, match=message):
        frame.mine.sequential_patterns(min_count=1, max_gap=1, times="t")


@pytest.mark.parametrize("kind", KINDS)
@given(
    sequences_strategy,
    st.lists(item_strategy, min_size=1, max_size=2),
    st.none() | st.integers(1, 4),
    gap_limits_strategy,
)
def test_containing_filters_the_reference_before_top_k(kind, sequences, items, top_k, gaps):
    expected = [
        (pattern, count)
        for pattern, count in reference.mine_patterns(sequences, 1, kind, **gaps)
        if set(items) <= {item for event in pattern for item in event}
    ]
    options = {"min_count": 1, "kind": kind, "top_k": top_k, **gaps}
    assert mine_sequences(sequences, containing=items, **options) == expected[:top_k]


def test_containing_keeps_the_denominator_of_each_group_with_times_and_nulls():
    visits = pl.DataFrame(
        {
            "site": ["a", "a", "a", None, "c"],
            "events": [["home", "cart"], ["home"], None, ["faq", None, "cart"], ["home"]],
            "times": [[1, 2], [1], None, [1, 2, 9], [1]],
        }
    ).cast({"events": pl.List(pl.Categorical)})
    result = visits.mine.sequential_patterns(
        top_k=2, containing="cart", times="times", max_gap=3, by="site"
    )
    assert result.select("site", "pattern", "n_sequences").rows() == [
        ("a", [["cart"]], 2),
        ("a", [["home"], ["cart"]], 2),
        (None, [["cart"]], 1),
    ]


@pytest.mark.parametrize("kind", ["closed", "maximal"])
@pytest.mark.parametrize("min_gap", [2, 3])
def test_closure_under_min_gap_matches_reference_on_every_short_sequence(kind, min_gap):
    sequences = [[[item] for item in items] for items in product([0, 1], repeat=2 * min_gap + 1)]
    frame = pl.DataFrame({"events": sequences}).with_row_index()
    result = frame.mine.sequential_patterns(min_count=1, kind=kind, min_gap=min_gap, by="index")
    assert result.select("index", "pattern", "count").rows() == [
        (index, *row)
        for index, sequence in enumerate(sequences)
        for row in reference.mine_patterns([sequence], 1, kind, min_gap=min_gap)
    ]
