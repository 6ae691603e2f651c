from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm


def make_strata(*sizes):
    keys = [key or None for key, size in enumerate(sizes) for _ in range(size)]
    return pl.DataFrame({"key": pl.Series(keys, dtype=pl.Int64).shuffle(0)}).with_row_index("row")


@given(st.lists(st.integers(1, 20), min_size=1, max_size=6), st.booleans(), st.data())
def test_allocation_is_proportional(sizes, with_replacement, data):
    frame, total = make_strata(*sizes), sum(sizes)
    n, seed = data.draw(st.integers(0, total)), data.draw(st.integers(0, 99))
    sampled = frame.mine.sample(n, stratify="key", with_replacement=with_replacement, seed=seed)
    counts = Counter(sampled["key"].fill_null(0))
    assert sampled.height == n and sampled["row"].is_sorted()
    assert all(abs(counts[key] * total - n * size) < total for key, size in enumerate(sizes))
    assert with_replacement or sampled["row"].is_unique().all()
    assert_frame_equal(sampled, frame[sampled["row"]])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"n": 9}, [3, 3, 3]),
        ({"n": 10}, [3, 3, 4]),
        ({}, [4, 4, 4]),
        ({"fraction": 2, "with_replacement": True}, [40, 40, 40]),
    ],
)
def test_equal_allocation(options, expected):
    sampled = make_strata(4, 16, 40).mine.sample(stratify="key", allocation="equal", **options)
    assert sorted(Counter(sampled["key"]).values()) == expected


@pytest.mark.parametrize("with_replacement", [False, True])
def test_inclusion_probabilities_are_equal(with_replacement):
    frame, options = make_strata(1, 2, 7), {"with_replacement": with_replacement}
    samples = [frame.mine.sample(3, stratify="key", seed=seed, **options) for seed in range(200)]
    counts = Counter(pl.concat(samples)["row"])
    assert len(counts) == 10 and all(40 < count < 80 for count in counts.values())


def test_a_fraction_is_rounded_to_the_nearest_count():
    assert [
        make_strata(100).mine.sample(fraction=fraction).height for fraction in (0, 0.29, 0.996)
    ] == [0, 29, 100]


def test_by_draws_a_whole_sample_from_each_group():
    assert Counter(make_strata(5, 50).mine.sample(5, by="key")["key"]) == {None: 5, 1: 5}


def test_names_that_look_like_patterns():
    frame = make_strata(4, 4).rename({"key": "*", "row": "^a$"})
    assert frame.mine.sample(4, stratify="*").null_count().row(0) == (0, 2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "needs a size"),
        ({"n": 1, "fraction": 0.5}, ValueError, "not both"),
        ({"n": 0.5}, TypeError, "fraction=0.5"),
        ({"fraction": 1.5}, ValueError, "with_replacement"),
        ({"n": 13}, ValueError, "needs 13 rows, and there are 12"),
        ({"n": 6, "stratify": "key", "allocation": "equal"}, ValueError, "3 rows in.*key=1.*are 2"),
        ({"n": 2, "allocation": "equal"}, ValueError, "needs `stratify`"),
        ({"n": 2, "stratify": "kye"}, pl.exceptions.ColumnNotFoundError, "`stratify`"),
        ({"n": 2**62, "with_replacement": True}, pm.LimitError, "Lower `n`"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        make_strata(10, 2).mine.sample(**options)
