from datetime import date

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from sklearn.impute import KNNImputer

import polars_mine as pm
from tests.neighbors.datasets import insert_nulls, make_blobs

NAMES = ["x0", "x1", "x2", "x3"]


def test_matches_scikit_learn():
    train_frame, new_frame = (
        insert_nulls(make_blobs(4, row_count), NAMES) for row_count in (120, 30)
    )
    reference_imputer = KNNImputer(n_neighbors=3).fit(train_frame.to_numpy())
    options = {"method": "knn", "k": 3}
    np.testing.assert_allclose(
        train_frame.mine.impute(NAMES, **options),
        reference_imputer.transform(train_frame.to_numpy()),
    )
    model = train_frame.mine.fit(pm.Impute(NAMES, **options))
    np.testing.assert_allclose(
        new_frame.mine.apply(model), reference_imputer.transform(new_frame.to_numpy())
    )


def test_donors_are_found_beyond_many_incomplete_neighbors():
    frame = pl.DataFrame({"x": range(60), "y": [None] * 50 + list(range(10))})
    assert frame.mine.impute(["x", "y"], method="knn", k=3)["y"][:50].to_list() == [1] * 50


def test_scale_chooses_the_donors_and_leaves_the_units():
    frame = pl.DataFrame({"a": [0, 1, 0, 0], "b": [0, 10, 20, 1000], "c": [None, 5, 7, 9]})
    assert frame.mine.impute(cs.all(), method="knn", k=1)["c"][0] == 5
    assert frame.mine.impute(cs.all(), method="knn", k=1, scale="minmax")["c"][0] == 7


def test_gower_fills_labels_and_dates():
    days = [date(2024, 1, day) for day in (1, 3, 20)]
    frame = pl.DataFrame({"x": [1, 2, 9, 0], "day": [*days, None], "kind": ["a", "a", "b", None]})
    imputed = frame.mine.impute(cs.all(), method="knn", k=2, metric="gower")
    assert imputed.row(3) == (0, date(2024, 1, 2), "a")


def test_all_null_row_gets_group_means_and_all_null_column_stays_null():
    frame = pl.DataFrame({"g": [1, 1, 1, 2], "a": [1, 3, None, 9], "b": [4, 8, None, None]})
    imputed = frame.mine.impute(["a", "b"], method="knn", k=1, by="g")
    assert imputed.rows() == [(1, 1, 4), (1, 3, 8), (1, 2, 6), (2, 9, None)]


def test_arrays_and_expressions():
    frame = insert_nulls(make_blobs(4, 40), NAMES)
    expected = frame.mine.impute(NAMES, method="knn")
    array_result = frame.select(pl.concat_arr(NAMES).mine.impute(method="knn")).to_series()
    np.testing.assert_array_equal(array_result.to_numpy(), expected)
    assert frame.select(pl.struct(NAMES).mine.impute(method="knn")).unnest("x0").equals(expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 3}, ValueError, 'only with method="knn"'),
        ({"method": "knn", "metric": "cosine"}, ValueError, "`metric`"),
        ({"method": "knn", "scale": "l2"}, ValueError, "`scale`"),
        ({"method": "knn"}, TypeError, '"gower"'),
    ],
)
def test_invalid_arguments_raise_before_collect(options, error, message):
    with pytest.raises(error, match=message):
        pl.LazyFrame({"x": [1], "kind": ["a"]}).mine.impute(cs.all(), **options)
