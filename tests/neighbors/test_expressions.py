"""`distance` and `bag_of_words`."""

import pickle
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.neighbors.datasets import load_dataset, parametrize_datasets

POINTS = pl.DataFrame({"x": [3, 0, None], "y": [4, 1, 2], "u": [0, 0, 0], "v": [0, 3, 0]})


@parametrize_datasets
def test_distance_agrees_with_distances(sample):
    frame, options, matrix = load_dataset(sample)
    row = pl.struct(pl.all())
    actual = frame.select(row.mine.distance(row.reverse(), **options)).to_series()
    np.testing.assert_allclose(actual.to_numpy(), np.fliplr(matrix).diagonal())


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (pl.struct("u", "v"), [5, 2, None]),
        (pl.struct("y", "x"), [0, 0, None]),
        ([3, 1], [3, 3, None]),
        (np.array([3.0, 1.0]), [3, 3, None]),
        ({"y": 1, "x": 3}, [3, 3, None]),
    ],
)
def test_fields_are_paired_by_name_or_position(other, expected):
    plan = POINTS.lazy().select(gap=pl.struct("x", "y").mine.distance(other))
    assert plan.collect_schema() == {"gap": pl.Float64}
    assert pickle.loads(pickle.dumps(plan)).collect()["gap"].to_list() == expected
    assert plan.head(0).collect().is_empty()


def test_columns_series_and_vectors():
    assert POINTS.select(pl.col("y").mine.distance("v"))["y"].to_list() == [4, 2, 2]
    assert POINTS["y"].mine.distance(POINTS["v"]).to_list() == [4, 2, 2]
    assert POINTS["y"].mine.distance(2).to_list() == [2, 1, 0]
    vectors = pl.Series([[3.0, 4.0], None, [0.0, 1.0]])
    for series in (vectors, vectors.list.to_array(2)):
        assert series.mine.distance([0, 0]).to_list() == [5, None, 1]
    assert pl.Series([["a", "b"]]).mine.distance(["b", "z"], metric="jaccard")[0] == 2 / 3


def test_scales_are_fitted_per_window():
    frame = pl.DataFrame({"g": [1, 2, 1, 2], "x": [0, 0, 2, 10]})
    distances = pl.col("x").mine.distance(1, scale="minmax").over("g")
    assert frame.select(distances)["x"].to_list() == pytest.approx([0.5, 0.1, 0.5, 0.9])


def test_mismatched_operands_raise():
    with pytest.raises(ValueError, match="a value for each"):
        POINTS.select(pl.struct("x", "y").mine.distance([1, 2, 3]))
    with pytest.raises(TypeError, match="String"):
        POINTS.select(pl.col("x").mine.distance(pl.lit("a")))
    with pytest.raises(ValueError, match="one length.*dtw"):
        pl.Series([[1.0], [1.0, 2.0]]).mine.distance([0.0])


@given(st.lists(st.none() | st.text("aAb ", max_size=12)))
def test_bag_of_words_counts_each_text(texts):
    bags = pl.Series(texts, dtype=pl.String).mine.bag_of_words(stop_words=["B"]).to_list()
    for text, bag in zip(texts, bags, strict=True):
        counts = sorted(Counter((text or "").lower().split()).items())
        expected = [{"word": word, "count": count} for word, count in counts if word != "b"]
        assert bag == (None if text is None else expected)


def test_bag_of_words_options():
    text = pl.Series(["It's it"], dtype=pl.Categorical)
    bag = text.mine.bag_of_words(pattern=r"[\w']+", lowercase=False)[0]
    assert bag.struct["word"].to_list() == ["It's", "it"]
    with pytest.raises(ValueError, match="`pattern`"):
        text.mine.bag_of_words(pattern="(")
    with pytest.raises(TypeError, match="`stop_words`"):
        text.mine.bag_of_words(stop_words="the")
    with pytest.raises(TypeError, match="requires text"):
        pl.Series([1]).mine.bag_of_words()


@pytest.mark.parametrize("other", [{"y": 9, "X": 1}, {"u": 9, "v": 1}, pl.struct("y", "v")])
def test_mismatched_field_names_are_refused(other):
    with pytest.raises(ValueError, match="`other`"):
        POINTS.select(pl.struct("x", "y").mine.distance(other))


def test_an_empty_match_is_not_a_word():
    bag = pl.Series(["a  b"]).mine.bag_of_words(pattern=r"\w*")[0]
    assert bag.struct["word"].to_list() == ["a", "b"]
