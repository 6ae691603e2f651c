"""Optimal bins, minimum bin sizes, groups of categories, and the summary of a target."""

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.reference import binning as reference

LABELED_ROWS = st.lists(
    st.tuples(st.sampled_from([None, *range(8)]), st.booleans()), min_size=6, max_size=40
)
LOANS = pl.DataFrame(
    {
        "job": [*"aaaabbbbccccdddd", None, None, "e"],
        "bad": [*[1, 0, 0, 0], *[1, 1, 1, 0], *[0, 0, 1, 0], *[1, 1, 0, 1], 1, 0, None],
    }
)


def summarize(frame, columns="x", **options):
    return frame.mine.fit(pm.Discretize(columns, **{"target": "y"} | options)).summary()


@given(
    LABELED_ROWS,
    st.integers(1, 6),
    st.integers(1, 6),
    st.sampled_from([False, True, "ascending", "descending"]),
    st.sampled_from(["left", "right"]),
)
def test_optimal_bins_equal_brute_force(rows, bin_count, min_size, monotonic, closed):
    values, events = map(list, zip(*rows))
    assume(len(set(events)) == 2 and set(values) != {None})
    frame = pl.DataFrame({"x": values, "y": events})
    options = {"bins": bin_count, "min_bin_size": min_size, "monotonic": monotonic}
    summary = summarize(frame, closed=closed, **options).drop_nulls("bin")
    expected = reference.find_max_information_value(values, events, bin_count, min_size, monotonic)
    assert summary["information_value"].sum() == pytest.approx(expected, abs=1e-9)
    bins = reference.split_events(values, events, summary["left"][1:])
    assert summary["count"].to_list() == list(map(len, bins))
    expected_woe = [reference.compute_evidence(members, events)[0] for members in bins]
    assert summary["woe"].to_list() == pytest.approx(expected_woe, abs=1e-9)
    assert reference.is_monotonic(bins, monotonic)
    assert len(bins) == 1 or (len(bins) <= bin_count and min(map(len, bins)) >= min_size)


@given(st.integers(0, 99), st.integers(2, 400), st.integers(1, 150))
def test_the_entropy_cut_is_the_best_one_of_the_minimum_size(seed, row_count, min_size):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 25, row_count)
    classes = ((values < 2) + rng.integers(0, 2, row_count)).tolist()
    frame = pl.DataFrame({"x": values, "y": classes})
    cuts = summarize(frame, method="entropy", bins=2, min_bin_size=min_size)["left"][1:]
    expected = reference.find_entropy_cut(values.tolist(), classes, min_size)
    assert len(cuts) == (expected is not None and len(set(classes)) > 1)
    if len(cuts):
        bins = reference.split_events(values.tolist(), classes, cuts)
        assert sum(map(reference.compute_entropy_cost, bins)) == pytest.approx(expected, abs=1e-4)


def test_refinement_finds_planted_edges_between_the_candidates():
    x = np.arange(20_000)
    frame = pl.DataFrame({"x": x, "y": (x >= 3_333) & (x < 14_141)})
    assert summarize(frame, max_candidates=16)["left"][1:].to_list() == [3332.5, 14140.5]


def test_many_small_bins_are_not_refined_without_bound():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200_000)
    frame = pl.DataFrame({"x": x, "y": x > rng.normal(size=len(x))})
    assert 32 < summarize(frame, bins=10_000, min_bin_size=1).height <= 128


def test_a_fraction_is_of_all_labeled_rows():
    frame = pl.DataFrame({"x": [*range(90), *[None] * 10], "y": [True] * 2 + [False] * 98})
    assert summarize(frame, bins=2, min_bin_size=0.07)["count"].to_list() == [7, 83, 10]
    assert summarize(frame, bins=2)["count"].to_list() == [5, 85, 10]


@pytest.mark.parametrize(
    "options", [{"monotonic": True}, {"method": "entropy", "min_bin_size": 0.2}]
)
def test_groups_equal_a_loop(options):
    rng = np.random.default_rng(0)
    group, x = np.repeat([0, 1, 2, 3], [900, 1, 50, 600]), rng.normal(size=1551)
    frame = pl.DataFrame(
        {
            "g": group,
            "x": pl.Series(x).scatter(range(900, 901), None),
            "t": rng.choice(list("abcdef"), 1551),
            "y": x * (group - 1) > rng.normal(size=1551),
        }
    )
    options = options | {"columns": ["t", "x"], "special_values": ["f", -1]}
    expected = pl.concat(summarize(rows, **options) for rows in frame.partition_by("g"))
    assert_frame_equal(summarize(frame, by="g", **options).drop("g"), expected)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(list("edcba"))])
def test_categories_are_grouped_by_event_rate(dtype):
    frame = LOANS.cast({"job": dtype})
    model = frame.mine.fit(pm.Discretize("job", target="bad"))
    assert model.summary().select("bin", "label", "values", "count", "event_rate").rows() == [
        (0, "{a, c}", ["a", "c"], 8, 0.25),
        (1, "{b, d}", ["b", "d"], 8, 0.75),
        (None, None, None, 2, 0.5),
    ]
    new_rows = pl.DataFrame({"job": ["d", "new", None, "a"]})
    assert new_rows.mine.apply(model)["job"].to_list() == ["{b, d}", None, None, "{a, c}"]
    expression = pl.col("job").mine.discretize(target="bad", monotonic="descending")
    assert frame.select(expression)["job"][3:5].to_list() == ["1: {a, c}", "0: {b, d}"]


def test_labels_of_different_sets_differ():
    values = ["a, b", "a", "b", *(f"v{index}" for index in range(10))]
    frame = pl.DataFrame({"x": values * 2, "y": [1, 1, 1] + [0] * 10 + [1] + [0] * 12})
    assert summarize(frame, method="entropy")["label"].to_list() == [
        "{v0, v1, v2, v3, v4, v5, v6, v7, and 2 more}",
        "{a, b}",
        '{"a, b"}',
    ]


def test_a_model_of_any_method_summarizes_the_target(tmp_path):
    frame = pl.DataFrame({"x": [1, 2, 3, 4, -9, None], "y": ["no", "no", "yes", "no", "yes", "no"]})
    step = pm.Discretize("x", bins=[2.5, 10], target="y", special_values=[-9])
    frame.mine.fit(step).save(tmp_path / "bins.mine")
    summary = pm.load(tmp_path / "bins.mine").summary()
    assert summary.select("label", "count", "event_count", "event_rate").rows() == [
        ("[-inf, 2.5)", 2, 0, 0.0),
        ("[2.5, 10)", 2, 1, 0.5),
        ("[10, inf)", 0, 0, None),
        ("-9", 1, 1, 1.0),
        (None, 1, 0, 0.0),
    ]
    assert summary["woe"].to_list() == pytest.approx(np.log([0.4, 2, 1, 6, 2 / 3]))
    with pytest.raises(ValueError, match="`target` would be ignored"):
        frame.mine.discretize("x", bins=[2.5], target="y")


def test_several_classes_need_positive_for_event_rates():
    frame = pl.DataFrame({"x": range(9), "y": list("aaabbbccc")})
    summary = summarize(frame, method="entropy")
    assert summary.select("count", "event_rate", "woe").rows() == [(3, None, None)] * 3
    assert summarize(frame, positive="c")["event_rate"].to_list() == [0.0, 1.0]
    with pytest.raises(ValueError, match=r"two classes.*`positive`"):
        summarize(frame)
    with pytest.raises(ValueError, match="does not occur"):
        summarize(frame, positive="d")
