import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mine as pm
from tests.reference.text import compute_tf_idf

BAG_DTYPE = pl.List(pl.Struct({"word": pl.String, "count": pl.UInt32}))
bag_lists = st.lists(st.none() | st.dictionaries(st.sampled_from("abcde"), st.integers(1, 9)))


def to_frame(bags):
    rows = [
        bag if bag is None else [{"word": w, "count": c} for w, c in bag.items()] for bag in bags
    ]
    return pl.DataFrame({"bag": pl.Series(rows, dtype=BAG_DTYPE)})


@given(bag_lists, bag_lists, st.sampled_from(["l1", "l2", None]), st.booleans(), st.integers(0, 2))
def test_verb_and_model_equal_the_definition(fitted_bags, new_bags, norm, sublinear, min_count):
    options = {"norm": norm, "sublinear": sublinear, "min_count": min_count or None}
    model = to_frame(fitted_bags).mine.fit(pm.TfIdf("bag", **options))
    documents = [bag for bag in fitted_bags if bag is not None]
    for bags, result in (
        (fitted_bags, to_frame(fitted_bags).mine.tf_idf("bag", **options)),
        (new_bags, to_frame(new_bags).mine.apply(model)),
    ):
        for bag, entries in zip(bags, result["bag"].to_list(), strict=True):
            if bag is None:
                assert entries is None
                continue
            expected = compute_tf_idf(documents, bag, norm, sublinear, min_count)
            assert [entry["word"] for entry in entries] == list(expected)
            assert [entry["weight"] for entry in entries] == pytest.approx([*expected.values()])


def test_weights_equal_scikit_learn():
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = ["the cat sat on the mat", "the dog", "cat and dog and cat"]
    bags = pl.Series(texts).mine.bag_of_words().mine.tf_idf()
    expected = TfidfVectorizer().fit_transform(texts).sorted_indices().data
    np.testing.assert_allclose(bags.explode().struct["weight"], expected)


def test_new_integer_items_of_a_wider_dtype_are_kept():
    model = pl.DataFrame({"items": [[1], [1, 2]]}, {"items": pl.List(pl.UInt8)}).mine.fit(
        pm.TfIdf("items", norm=None)
    )
    [entries] = pl.DataFrame({"items": [[257, 1, 1]]}).mine.apply(model)["items"].to_list()
    assert entries == [{"item": 1, "weight": 1}, {"item": 257, "weight": np.log(3) + 1}]
    assert model.summary()["term", "count"].rows() == [(1, 2), (2, 1)]


def test_text_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="bag_of_words"):
        pl.DataFrame({"text": ["a b"]}).mine.tf_idf("text")
