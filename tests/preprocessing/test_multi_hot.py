"""`binarize` on Lists, and with null as a category."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm

BASKETS = st.lists(
    st.none() | st.lists(st.sampled_from(["a", "b", "c", None]), max_size=4), min_size=1, max_size=8
)


@given(BASKETS, st.integers(1, 2), st.booleans())
def test_lists_become_multi_hot_columns(baskets, min_count, null_as_category):
    frame = pl.DataFrame(
        {"id": range(len(baskets)), "x": pl.Series(baskets, dtype=pl.List(pl.String))}
    )
    counts = {item: sum(item in (basket or ()) for basket in baskets) for item in "abc"}
    columns = {item: {item} for item, count in counts.items() if count >= min_count}
    columns |= {"other": set("abc") - set(columns)} if min_count > 1 else {}
    null_value = False if null_as_category else None
    expected = {
        f"x_{label}": [
            null_value if basket is None else bool(items & set(basket)) for basket in baskets
        ]
        for label, items in columns.items()
    }
    expected |= {"x_null": [basket is None for basket in baskets]} if null_as_category else {}
    result = frame.mine.binarize("x", min_count=min_count, null_as_category=null_as_category)
    assert list(result.to_dict(as_series=False).items())[1:] == list(expected.items())


def test_a_model_of_lists_handles_unseen_items_and_partitions():
    frame, new_rows = pl.DataFrame({"x": [[2, 10], [], [2]]}), pl.DataFrame({"x": [[10, 7], [2]]})
    for unseen, expected in (("rare", (False, True)), ("null", (None, None))):
        model = frame.mine.fit(pm.Binarize("x", unseen=unseen))
        assert new_rows.mine.apply(model).rows() == [expected, (True, False)]
    assert_frame_equal(
        frame.lazy().mine.fit(pm.Binarize("x"), backend="batches").summary(), model.summary()
    )
    with pytest.raises(ValueError, match="holds 7"):
        new_rows.mine.apply(frame.mine.fit(pm.Binarize("x", unseen="error")))
    with pytest.raises(TypeError, match="one value per row"):
        frame.mine.binarize("x", method="binary")


def test_a_bag_of_words_gives_the_presence_of_each_term():
    bags = pl.DataFrame({"x": ["tea tea milk", "tea"]}).select(pl.col("x").mine.bag_of_words())
    assert bags.mine.binarize("x").to_dict(as_series=False) == {
        "x_milk": [True, False],
        "x_tea": [True, True],
    }


def test_null_as_a_category():
    frame = pl.DataFrame({"x": ["null", None, "a"]})
    result = frame.mine.binarize("x", null_as_category=True)
    assert result.columns == ["x_a", "x_null", "x_null_"]
    assert result.rows() == [(False, True, False), (False, False, True), (True, False, False)]
    bits = frame.mine.binarize("x", null_as_category=True, method="binary")
    assert bits.rows() == [(False, True), (True, False), (False, False)]
