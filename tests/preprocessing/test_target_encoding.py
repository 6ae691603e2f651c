"""`encode_target` equals its definition, and no row's encoding depends on its own target."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mine as pm
from tests.reference.binning import encode_category

ROWS = st.lists(
    st.tuples(st.sampled_from(["a", "b", "c", None]), st.booleans()), min_size=2, max_size=20
)
SCHEMA = {"x": pl.String, "y": pl.Boolean}


@given(ROWS, st.sampled_from(["woe", "mean"]), st.sampled_from([0, 2.5]))
def test_encodings_equal_the_definition(rows, method, smoothing):
    frame = pl.DataFrame([*rows, ("a", None)], SCHEMA, orient="row")
    options = {"target": "y", "method": method, "smoothing": smoothing, "folds": 99}

    def encode(category, training_rows):
        return encode_category(category, *zip(*training_rows), method, smoothing)

    # With a fold for each row, a labeled row is encoded from all the others.
    expected = [encode(x, rows[:i] + rows[i + 1 :]) for i, (x, _) in enumerate(rows)]
    result = frame.mine.encode_target("x", **options)["x"]
    assert result.to_list() == pytest.approx([*expected, encode("a", rows)], abs=1e-9)
    new_rows = pl.DataFrame({"x": ["b", None, "unseen"]})
    result = new_rows.mine.apply(frame.mine.fit(pm.EncodeTarget("x", **options)))["x"]
    assert result.to_list() == pytest.approx([encode(x, rows) for x in new_rows["x"]], abs=1e-9)


def test_a_target_does_not_change_the_encoding_of_its_row():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.integers(0, 4, 50), "y": rng.normal(size=50)})
    before, after = (
        rows.mine.encode_target("x", target="y", method="mean")["x"]
        for rows in (frame, frame.with_columns(frame["y"].clone().scatter(7, 1e30)))
    )
    assert before[7] == after[7]
    assert (before != after).sum() == 40


def test_later_steps_are_fitted_on_out_of_fold_encodings():
    frame = pl.DataFrame({"id": range(400), "y": np.random.default_rng(0).random(400) < 0.5})
    model = frame.mine.fit(pm.EncodeTarget("id", target="y"), pm.Normalize("id", method="minmax"))
    assert model.summary().select("center", "scale").row(0) == (0.0, 1.0)  # a constant column
    assert frame.mine.apply(model)["id"].n_unique() == 2


def test_unsmoothed_woe_equals_the_summary_of_the_bins():
    frame = pl.DataFrame({"x": [1, 2, 3, 4, 5, 6, None], "y": [0, 0, 1, 0, 1, 1, 1]})
    model = frame.mine.fit(
        pm.Discretize("x", bins=[2.5], target="y"), pm.EncodeTarget("x", target="y", smoothing=0)
    )
    assert (
        model.summary(1).select("value", "encoding").rows()
        == model.summary(0).select("label", "woe").rows()
    )


def test_new_rows_may_have_another_dtype_or_group():
    frame = pl.DataFrame({"g": 1, "x": [1, 2, None], "y": [10, 20, 60]})
    model = frame.mine.fit(pm.EncodeTarget("x", target="y", method="mean", smoothing=0, by="g"))
    new_rows = pl.DataFrame({"g": [1, 1, 1, 2], "x": [2.0, 2.5, float("nan"), 1.0]})
    assert new_rows.mine.apply(model)["x"].to_list() == [20.0, 30.0, 60.0, None]


def test_woe_refuses_a_numeric_target():
    with pytest.raises(ValueError, match='unlike "mean", requires two classes'):
        pl.DataFrame({"x": list("abc"), "y": [1, 2, 3]}).mine.encode_target("x", target="y")
