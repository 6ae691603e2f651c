import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import polars_mine as pm
from tests.neighbors.datasets import load_dataset, make_blobs
from tests.reference import neighbors as naive


@pytest.mark.parametrize("sample", ["plane", "gower"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_training_rows_are_predicted_leave_one_out(sample, weights):
    frame, options, matrix = load_dataset(sample)
    targets = np.random.default_rng(0).choice(["p", "q", "r"], frame.height)
    options = options | {"target": "answer", "k": 4, "weights": weights}
    frame = frame.with_columns(answer=targets)
    actual = frame.mine.knn(cs.all(), probabilities=True, **options)
    votes = [naive.compute_vote_fractions(row, targets, 4, weights == "distance") for row in matrix]
    for probability_list, probabilities in zip(actual["prediction_probabilities"].to_list(), votes):
        assert {
            entry["class"]: entry["probability"] for entry in probability_list
        } == pytest.approx(probabilities)
    assert actual["prediction"].to_list() == [
        max(probabilities, key=probabilities.get) for probabilities in votes
    ]
    assert frame.mine.knn(cs.all(), **options)["prediction"].equals(actual["prediction"])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_new_rows_match_scikit_learn(weights):
    training_rows, new_rows = make_blobs(3, 200), make_blobs(3, 50)
    values = np.random.default_rng(0).integers(0, 3, 200)
    x, frame = training_rows.to_numpy(), training_rows.with_columns(y=values)

    def predict_new_rows(**options):
        step = pm.KNN(training_rows.columns, target="y", k=7, weights=weights, **options)
        return new_rows.mine.apply(frame.mine.fit(step))

    means = KNeighborsRegressor(7, weights=weights).fit(x, values).predict(new_rows.to_numpy())
    np.testing.assert_allclose(predict_new_rows(task="regress")["prediction"], means)
    probabilities = (
        KNeighborsClassifier(7, weights=weights).fit(x, values).predict_proba(new_rows.to_numpy())
    )
    actual = predict_new_rows(task="classify", probabilities=[0, 1, 2]).select(
        cs.starts_with("prediction_")
    )
    np.testing.assert_allclose(actual.to_numpy(), probabilities)


def test_rows_with_no_target_or_no_neighbors():
    size = pl.Enum(["small", "big"])
    frame = pl.DataFrame(
        {
            "g": [1, 1, 1, 1, 2, 3],
            "x": [0, 1, 5, None, 0, 0],
            "size": pl.Series(["small", None, "big", "big", "big", None], dtype=size),
        }
    )
    actual = frame.mine.knn("x", target="size", k=9, by="g")["prediction"]
    assert actual.dtype == size
    assert actual.to_list() == ["big", "small", "small", None, None, None]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"k": 0}, "`k`"), ({"weights": "far"}, "`weights`"), ({"probabilities": True}, "classes")],
)
def test_invalid_arguments_raise_before_collect(options, words):
    with pytest.raises(ValueError, match=words):
        pl.LazyFrame({"x": [1], "y": [2]}).mine.knn("x", target="y", **options)
