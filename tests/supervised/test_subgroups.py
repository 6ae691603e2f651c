from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.supervised.subgroups.significance import compute_tail_probabilities
from tests.reference import subgroups as naive
from tests.sql_engines import evaluate_predicates

SCHEMA = {"a": pl.Int64, "b": pl.String, "c": pl.Float64}
FEATURE_ROWS = st.lists(
    st.tuples(
        st.sampled_from([0, 1, 2, 3, None]),
        st.sampled_from(["p", "q", None]),
        st.sampled_from([-0.5, 0.1, 7.0]),
    ),
    min_size=2,
    max_size=25,
)


def find_subgroups(frame, **options):
    return frame.mine.find_subgroups(cs.all(), target="y", **options)


def select_rows(frame, predicates):
    return [
        frozenset(frame.with_row_index().filter(pl.sql_expr(predicate))["index"])
        for predicate in predicates
    ]


def make_mixed_frame(row_count=300):
    """A column of each kind, with missing values and names and values that need quoting."""
    rng = np.random.default_rng(0)
    pools = {
        'a."b"': pl.Series(["it's", "x.y", '"', None]),
        "it's": pl.Series([0.1, 1 / 3, 2.5, float("nan"), None]),
        "single": pl.Series([0.1, 0.2, 0.3, None], dtype=pl.Float32),
        "id": pl.Series([2**62, 2**62 + 1, 2**62 + 2, None]),
        "day": pl.Series([date(2020, 1, 1), date(2020, 1, 2), date(2021, 5, 1), None]),
        "time": pl.Series([1, 2, 5, None]).cast(pl.Datetime("ns")),
        "zoned": pl.Series([datetime(2020, 1, 1, hour) for hour in (1, 2, 3)]).dt.replace_time_zone(
            "Europe/Paris"
        ),
        "wait": pl.Series([timedelta(hours=-1), timedelta(0), timedelta(days=2), None]),
        "price": pl.Series([Decimal("1.10"), Decimal("1.11"), Decimal(20), None]),
        "flag": pl.Series([True, False, None]),
        "size": pl.Series(["S", "M", "L", None], dtype=pl.Enum(["S", "M", "L"])),
        "pair": pl.Series([[1.0, 2.0], [3.0, None], [0.0, 5.0]], dtype=pl.Array(pl.Float64, 2)),
    }
    columns = {name: pool[rng.integers(0, len(pool), row_count)] for name, pool in pools.items()}
    return pl.DataFrame(columns | {"y": rng.random(row_count) < 0.5})


@pytest.mark.parametrize("rank_by", ["wracc", "z_score", "lift"])
@settings(max_examples=settings().max_examples // 3)
@given(
    rows=FEATURE_ROWS,
    seed=st.integers(0, 99),
    top_k=st.sampled_from([1, 4, 70]),
    max_len=st.sampled_from([3, 2, 1]),
    min_count=st.integers(1, 3),
    kind=st.sampled_from(["diverse", "numeric", "boolean"]),
)
def test_equals_brute_force(rank_by, rows, seed, top_k, max_len, min_count, kind):
    features, y = (
        pl.DataFrame(rows, SCHEMA, orient="row"),
        np.random.default_rng(seed).random(len(rows)),
    )
    frame = features.with_columns(y=y < 0.4 if kind == "boolean" else y)
    options = {"top_k": top_k, "max_len": max_len, "min_count": min_count, "rank_by": rank_by}
    options["diverse"] = kind == "diverse"
    targets, result = frame["y"].to_list(), find_subgroups(frame, **options)
    expected = naive.find_subgroups(features.to_dict(as_series=False), targets, **options)
    actual = select_rows(frame, result["sql"])
    assert [naive.compute_score(rows, targets, rank_by) for rows in actual] == [
        naive.compute_score(rows, targets, rank_by) for rows in expected
    ]
    counts = np.array([len(rows) for rows in actual])
    means = np.array([np.mean([targets[row] for row in rows]) for rows in actual])
    scores = {
        "wracc": counts / len(rows) * (means - np.mean(targets)),
        "z_score": np.sqrt(counts) * (means - np.mean(targets)) / np.std(targets),
        "lift": means / np.mean(targets),
    }
    expected_values = np.column_stack([counts, means, scores["lift"], scores[rank_by]])
    np.testing.assert_allclose(result["count", "target_mean", "lift", "score"], expected_values)


def test_recovers_a_planted_subgroup_among_many_categories():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "gain": np.where(rng.random(8000) < 0.8, 0, rng.integers(1, 11, 8000)),
            "city": rng.integers(0, 25, 8000).astype(str),
            "noise": rng.normal(size=8000),
            "id": np.arange(8000).astype(str),
        }
    )
    is_planted = pl.col("gain").is_between(3, 7) & (pl.col("city") == "7")
    frame = frame.with_columns(y=pl.when(is_planted).then(pl.lit("bad")).otherwise(pl.lit("good")))
    best = find_subgroups(frame, positive="bad").row(0, named=True)
    assert best["conditions"] == "2 < gain <= 7 and city = 7"
    assert best["target_mean"] == 1 and best["p_value"] < 1e-30


def test_a_frequent_value_takes_one_bin():
    frame = pl.DataFrame({"x": [0] * 900 + list(range(1, 101))}).with_columns(y=pl.col("x") > 75)
    assert find_subgroups(frame, max_bins=5)["conditions"][0] == "x > 75"


def test_rows_without_a_target_are_excluded():
    frame = make_mixed_frame()[:, -4:]
    padded = pl.concat([frame.with_columns(y=pl.lit(None, pl.Boolean)), frame])
    assert_frame_equal(find_subgroups(padded), find_subgroups(frame))


def test_a_large_offset_of_the_target_changes_no_score():
    frame = pl.DataFrame({"x": range(40), "y": np.arange(40) ** 2 % 17})
    shifted = find_subgroups(frame.with_columns(pl.col("y") + 2**60))
    names = ["conditions", "score", "p_value"]
    assert_frame_equal(shifted[names], find_subgroups(frame)[names])


def test_sql_selects_the_counted_rows():
    frame = make_mixed_frame()
    result = find_subgroups(frame, max_len=1, top_k=99, diverse=False)
    result = pl.concat([result, find_subgroups(frame, positive=False, max_len=2)])
    assert list(map(len, evaluate_predicates(frame, result["sql"]))) == result["count"].to_list()


@pytest.mark.parametrize(
    "targets", [[0, 1, 0, 0, 1, 0, 0, 0, 1, 1], [0, 0, 1, 1, 2, 3, 5, 9, 30, 99]]
)
def test_tail_probability_bounds_the_permutation_test(targets):
    row_sets = [[9], [8, 9], [1, 4, 8, 9], [0, 7, 8], list(range(1, 10))]
    deviations = np.array(targets) - np.mean(targets)
    sums = np.array([deviations[rows].sum() for rows in row_sets])
    actual = compute_tail_probabilities(deviations, np.array([*map(len, row_sets)]), sums)
    expected = np.array([naive.compute_permutation_p_value(rows, targets) for rows in row_sets])
    if max(targets) == 1:
        np.testing.assert_allclose(actual, expected)
    assert (actual >= expected * (1 - 1e-9)).all() and actual[1] < 0.2


def test_p_value_is_corrected_for_every_conjunction():
    frame = pl.DataFrame({"a": [*"pq"] * 10, "b": [*"rrss"] * 5})
    frame = frame.with_columns(y=(pl.col("a") == "p") & (pl.col("b") == "r"))
    # Four conjunctions have two conditions, and there are two lengths.
    expected = 4 * 2 * naive.compute_permutation_p_value(range(0, 20, 4), frame["y"].to_list())
    assert find_subgroups(frame)["p_value"][0] == pytest.approx(expected)


@pytest.mark.parametrize("is_boolean", [True, False])
def test_a_shuffled_target_is_rarely_significant(is_boolean):
    rng = np.random.default_rng(0)
    y = rng.lognormal(0, 2, 8000)
    frame = pl.DataFrame(rng.normal(size=(8000, 3))).with_columns(
        y=y > 3 if is_boolean else y, run=np.arange(8000) // 200
    )
    result = find_subgroups(frame, by="run", rank_by="z_score", top_k=3, max_bins=6)
    assert result["run"].n_unique() == 40
    assert result.filter(pl.col("p_value") < 0.05)["run"].n_unique() <= 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "Pass the one to find as `positive`"),
        ({"positive": "Yes"}, ValueError, "does not occur in \"y\". Its values include \\['no'"),
        ({"positive": "yes", "max_bins": 300}, ValueError, "`max_bins`"),
        ({"positive": "yes", "max_bins": 256}, pm.LimitError, "Lower `max_len`"),
    ],
)
def test_invalid_options_name_the_remedy(options, error, message, monkeypatch):
    monkeypatch.setattr("polars_mine.supervised.subgroups.search._MAX_OPERATIONS", 1e6)
    frame = pl.DataFrame({"a": range(300), "b": range(300), "y": ["no", "yes"] * 150})
    with pytest.raises(error, match=message):
        find_subgroups(frame, **options)
