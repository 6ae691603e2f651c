import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.core import memory
from polars_mine.patterns.related import matrices
from tests.reference import related as reference

baskets_strategy = st.lists(
    st.none() | st.lists(st.none() | st.integers(0, 7), max_size=5), max_size=25
)


def build_frame(baskets):
    return pl.DataFrame({"items": baskets}, schema={"items": pl.List(pl.Int64)})


def generate_baskets(basket_count, item_count, length):
    rng = np.random.default_rng(0)
    return (item_count * rng.random((basket_count, length)) ** 2).astype(int).tolist()


def assert_equals_reference(baskets, **options):
    actual = build_frame(baskets).mine.find_related_items(**options)
    expected = reference.find_related_items(baskets, **options)
    np.testing.assert_allclose(actual[:, :8].rows(), expected, atol=1e-9)
    confidence = actual["count"] / actual["item_count"]
    np.testing.assert_allclose(actual["confidence"], confidence)
    lift = confidence * actual["n_baskets"] / actual["related_count"]
    np.testing.assert_allclose(actual["lift"], lift)


@given(
    baskets_strategy,
    st.integers(1, 8),
    st.sampled_from(list(reference.MEASURES)),
    st.integers(1, 3),
)
def test_related_items_equal_the_reference(baskets, top_k, rank_by, min_count):
    assert_equals_reference(baskets, top_k=top_k, rank_by=rank_by, min_count=min_count)


@pytest.mark.parametrize("rank_by", reference.MEASURES)
@pytest.mark.parametrize("top_k", [3, 70])
def test_long_lists_in_many_blocks_equal_the_reference(rank_by, top_k, monkeypatch):
    monkeypatch.setattr(matrices, "_ENTRIES_PER_BLOCK", 500)
    assert_equals_reference(
        generate_baskets(200, 120, 14), top_k=top_k, rank_by=rank_by, min_count=1
    )


@given(baskets_strategy, st.integers(1, 4), st.integers(1, 2), st.integers(1, 4))
def test_substitutes_equal_the_reference(baskets, top_k, min_count, max_companions):
    actual = build_frame(baskets).mine.find_substitutes(
        top_k=top_k, min_count=min_count, max_companions=max_companions
    )
    expected = reference.score_substitutes(baskets, min_count, max_companions)
    for item, other, _, *values in actual.rows():
        assert values == pytest.approx(expected[item, other])
    for item in range(8):
        scores = sorted((row[0] for pair, row in expected.items() if pair[0] == item), reverse=True)
        assert actual.filter(item=item)["score"].to_list() == pytest.approx(scores[:top_k])


def test_planted_substitutes_are_recovered():
    baskets = generate_baskets(3000, 60, 3)
    for index, basket in enumerate(baskets[:600]):
        basket += [100 + index % 2, 102 + index % 3]
    best = build_frame(baskets).mine.find_substitutes(top_k=1).filter(pl.col("item") >= 100)
    assert best["related_item"][:2].to_list() == [101, 100]
    assert best["related_item"][2:].is_between(102, 104).all()
    assert (best["count"] == 0).all() and (best["p_value"] < 1e-5).all()


@pytest.mark.parametrize("verb", ["find_related_items", "find_substitutes"])
def test_weight_equals_repeated_baskets(verb):
    frame = build_frame(generate_baskets(60, 20, 4)).with_columns(n=pl.int_range(60) % 4)
    repeated = frame[np.repeat(np.arange(60), frame["n"])]
    assert_frame_equal(getattr(frame.mine, verb)(weight="n"), getattr(repeated.mine, verb)())


def test_result_beyond_the_memory_limit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10**8)
    with pytest.raises(pm.LimitError, match="top_k"):
        build_frame([list(range(1500))] * 2).mine.find_related_items(top_k=10**6)
