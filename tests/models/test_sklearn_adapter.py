"""`pm.to_sklearn` under scikit-learn's estimator checks, in pipelines and in searches."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import polars_mine as pm

TRANSFORMER = pm.to_sklearn(pm.Impute(cs.all()), pm.Normalize(cs.all()))
ESTIMATORS = [
    TRANSFORMER,
    pm.to_sklearn(pm.DecisionTree(cs.all(), target="y")),
    pm.to_sklearn(pm.DecisionTree(cs.all(), target="y", task="regress")),
]


def make_loans(row_count=300):
    rng = np.random.default_rng(0)
    age, job = rng.uniform(20, 70, row_count), rng.choice(["clerk", "cook", "nurse"], row_count)
    is_bad = (abs(age - 45) > 15) ^ (rng.random(row_count) < 0.05)
    return pl.DataFrame({"age": age, "job": job}), pl.Series(np.where(is_bad, "bad", "good"))


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_checks(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert [
        (result["check_name"], result["exception"])
        for result in results
        if result["status"] == "failed"
    ] == []
    estimator_checks.check_dataframe_column_names_consistency("estimator", estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_frame_checks_of_a_transformer(check):
    check("transformer", TRANSFORMER)


@pytest.mark.parametrize(
    "convert", [lambda data: data, lambda data: data.to_pandas()], ids=["polars", "pandas"]
)
def test_a_search_tunes_nested_options(convert):
    features, labels = map(convert, make_loans())
    encoder = pm.to_sklearn(pm.Discretize("age", target="y"), pm.EncodeTarget(cs.all(), target="y"))
    pipeline = make_pipeline(encoder, LogisticRegression())
    parameter = "chaintransformer__discretize__bins"
    search = GridSearchCV(pipeline, {parameter: [1, 3]}, scoring="roc_auc", cv=2).fit(
        features, labels
    )
    assert search.best_params_ == {parameter: 3}
    assert search.best_estimator_[0].model_.summary(0).height == 3
    assert encoder.get_params()["discretize__bins"] is None


def test_fit_transform_is_the_verb_and_the_target_is_dropped():
    features, labels = make_loans()
    rows, encoder = (
        features.with_columns(y=labels),
        pm.to_sklearn(pm.EncodeTarget("job", target="y")),
    )
    expected = rows.mine.encode_target("job", target="y").drop("y")
    assert_frame_equal(encoder.fit_transform(features, labels), expected)
    assert_frame_equal(encoder.fit_transform(rows), expected)
    assert_frame_equal(encoder.transform(rows), features.mine.apply(encoder.model_))


def test_repeated_steps_are_numbered_and_options_change_together():
    estimator = pm.to_sklearn(pm.Impute("a"), pm.Impute("b"))
    estimator = clone(estimator).set_params(
        **{"impute-2__value": 0, "impute-2__method": "constant"}
    )
    assert estimator.steps == (pm.Impute("a"), pm.Impute("b", method="constant", value=0))
    with pytest.raises(ValueError, match='Did you mean "impute-1__method"'):
        estimator.set_params(**{"impute-1__metod": "mode"})
