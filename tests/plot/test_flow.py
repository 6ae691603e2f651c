from collections import Counter
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import polars_mine  # noqa: F401


def get_transitions(chart):
    return {row[:3]: row[3] for row in chart.data["step", "source", "target", "count"].rows()}


@pytest.mark.parametrize("is_nested", [False, True])
def test_counts_equal_a_naive_count(is_nested):
    rng = np.random.default_rng(0)

    def sample_event():
        return rng.choice(list("abcdef"), rng.integers(3) if is_nested else 1).tolist()

    sequences = [[sample_event() for _ in range(rng.integers(7))] for _ in range(300)]
    paths = [[", ".join(sorted(set(event))) for event in row if event][:4] for row in sequences]
    for step in range(4):
        counts = Counter(path[step] for path in paths if len(path) > step)
        top_events = sorted(counts, key=lambda event: (-counts[event], event))[:3]
        for path in paths:
            if len(path) > step and path[step] not in top_events:
                path[step] = "other"
    rows = sequences if is_nested else [[event[0] for event in row] for row in sequences]
    chart = pl.DataFrame({"events": rows}).mine.plot.flow(top=3)
    assert get_transitions(chart) == Counter(
        (step, *pair) for path in paths for step, pair in enumerate(pairwise(path), 1)
    )
    nodes = chart.layer[1].data["step", "event", "count"].rows()
    assert {row[:2]: row[2] for row in nodes} == Counter(
        node for path in paths for node in enumerate(path, 1)
    )
    widths = chart.layer[0].data.select((pl.col("y2") - pl.col("y")) / pl.col("count")).to_series()
    assert widths.min() == pytest.approx(widths.max())


def test_an_event_named_other_is_distinct_from_the_merged_events():
    frame = pl.DataFrame({"events": [["other", "a"], ["other", "a"], ["b", "a"]]})
    expected = {(1, "other", "a"): 2, (1, "(other)", "a"): 1}
    assert get_transitions(frame.mine.plot.flow(top=1)) == expected


@pytest.mark.parametrize("dtype", [pl.Int8, pl.Categorical, pl.Enum(["1", "2"])])
def test_nulls_are_skipped_and_omissions_are_reported(dtype):
    events = pl.Series([[["2", "1"], None, [None], ["2"], ["1"]], [], None])
    frame = events.cast(pl.List(pl.List(dtype))).to_frame("events")
    chart = frame.mine.plot.flow(steps=2)
    assert get_transitions(chart) == {(1, "1, 2", "2"): 1}
    assert chart.title.subtitle == [
        "Leaves out 1 row with a missing value",
        "Leaves out 1 empty sequence",
        "Shows the first 2 events of 1 longer sequence",
    ]
    assert get_transitions(frame[1].mine.plot.flow()) == {}


@pytest.mark.parametrize(("name", "value"), [("steps", 1), ("top", 0)])
def test_invalid_arguments_raise(name, value):
    with pytest.raises(ValueError, match=f"`{name}`"):
        pl.DataFrame({"events": [[1, 2]]}).mine.plot.flow(**{name: value})
