"""Scores of probabilities, out-of-fold predictions, and scikit-learn predictors in a chain."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import LinearSVC

import polars_mine as pm
from polars_mine.model_selection.probability_metrics import score_probabilities

CLASSES = ["a", "b", "c"]


def make_rows(row_count=150):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 3, row_count)
    return pl.DataFrame({"x": codes + rng.normal(size=row_count), "y": np.array(CLASSES)[codes]})


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.tuples(*[st.integers(0, 3)] * 3).filter(any)), max_size=15
    ),
    st.sampled_from([None, "b"]),
)
def test_scores_equal_their_definitions(rows, positive):
    rows = [*rows, (0, (1, 1, 0)), (1, (0, 1, 0))]
    truth, weights = map(np.array, zip(*rows))
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    lists = [
        [{"class": label, "probability": p} for label, p in zip(CLASSES, row) if p]
        for row in probabilities
    ]
    frame = pl.LazyFrame(
        {"group": 0, "fold": 0, "truth": np.array(CLASSES)[truth], "probabilities": lists}
    )
    scores = score_probabilities(frame, positive and pl.Series([positive])).collect()
    areas = []
    for code in [1] if positive else np.unique(truth):
        p, is_event = probabilities[:, code], truth == code
        auc = np.mean((np.sign(p[is_event, None] - p[~is_event]) + 1) / 2)
        areas.append((auc, np.mean([is_event[p >= value].mean() for value in p[is_event]])))
    loss = -np.log(probabilities[np.arange(len(truth)), truth].clip(2.0**-52)).mean()
    assert scores.row(0)[2:] == pytest.approx((*np.mean(areas, axis=0), loss))


def test_evaluate_scores_the_out_of_fold_predictions():
    rows, step = make_rows(), pm.KNN("x", target="y", k=9, probabilities=CLASSES)
    predictions = rows.mine.predict_out_of_fold(step, folds=3)
    scores = rows.mine.evaluate(step, folds=3)
    assert scores["accuracy"].mean() == pytest.approx(
        (predictions["prediction"] == rows["y"]).mean()
    )
    expected_loss = metrics.log_loss(rows["y"], predictions.select(cs.starts_with("prediction_")))
    assert scores["log_loss"].mean() == pytest.approx(expected_loss)


def test_a_fold_with_one_class_has_no_area():
    scores = make_rows(12).mine.evaluate(pm.KNN("x", target="y"), method="leave_one_out")
    assert scores.select("roc_auc", "average_precision", "log_loss").count().row(0) == (0, 0, 12)


def test_out_of_fold_predictions_equal_a_loop_and_cover_unlabeled_rows():
    x, y = np.arange(8.0) ** 2, np.arange(8.0)
    rows = pl.DataFrame({"x": x, "y": pl.Series(y).scatter(2, None)})
    result = rows.mine.predict_out_of_fold(
        pm.Normalize("x"), LinearRegression(), target="y", folds=7
    )
    expected = [
        np.polyval(np.polyfit(np.delete(x, [2, i]), np.delete(y, [2, i]), 1), x[i])
        for i in range(8)
    ]
    assert result["prediction"].to_list() == pytest.approx(expected)
    assert result.drop("prediction").equals(rows)


def test_a_scikit_learn_classifier_ends_a_chain():
    rows = make_rows().cast({"y": pl.Enum(CLASSES[::-1])}).with_columns(g=pl.int_range(150) % 2)
    scores = rows.mine.evaluate(LogisticRegression(), target="y", folds=3, by="g")
    assert scores["roc_auc"].mean() > 0.7
    scores = rows.mine.evaluate(pm.Normalize("x"), LinearSVC(), target="y", columns="x", folds=3)
    assert scores["accuracy"].min() > 0.45
    assert scores["roc_auc"].count() == 0


def test_errors_of_a_scikit_learn_predictor():
    rows = make_rows().with_columns(city=pl.lit("Ayr"))
    with pytest.raises(TypeError, match="requires `target`"):
        rows.mine.evaluate(LogisticRegression())
    with pytest.raises(ValueError, match=r"\['city'\] are not numeric"):
        rows.mine.evaluate(LogisticRegression(), target="y")
    with pytest.raises(ValueError, match="`target` would be ignored"):
        rows.mine.evaluate(pm.KNN("x", target="y"), target="y")


FEATURES = cs.exclude("y")


@pytest.mark.parametrize(
    "steps",
    [
        [pm.EncodeTarget("id", target="y"), pm.KNN("id", target="y")],
        [
            pm.EncodeTarget("id", target="y", method="mean", smoothing=0),
            pm.DecisionTree(FEATURES, target="y"),
        ],
        [
            pm.Discretize(FEATURES, target="y", bins=20, min_bin_size=1),
            pm.EncodeTarget(FEATURES, target="y"),
            LogisticRegression(),
        ],
        [
            pm.Discretize(FEATURES, target="y", method="entropy"),
            pm.DecisionTree(FEATURES, target="y"),
        ],
        [pm.SelectFeatures(cs.float(), target="y", k=2), pm.KNN(cs.float(), target="y")],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_a_shuffled_target_scores_at_chance(steps):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.normal(size=(900, 6))).with_columns(
        id=rng.integers(0, 300, 900).astype(str), y=rng.permutation(900) < 450
    )
    scores = rows.mine.evaluate(*steps, folds=3)
    assert scores["roc_auc"].mean() == pytest.approx(0.5, abs=0.06)  # three standard errors
