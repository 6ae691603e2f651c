import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import polars_mine as pm
from tests.reference import subgroups as naive
from tests.sql_engines import evaluate_predicates
from tests.supervised.test_subgroups import FEATURE_ROWS, SCHEMA, make_mixed_frame


def fit_rules(frame, **options):
    return frame.mine.fit(pm.RuleClassifier(cs.all(), target="y", **options))


@settings(max_examples=settings().max_examples // 3)
@given(rows=FEATURE_ROWS, seed=st.integers(0, 99))
def test_the_first_rule_has_the_highest_accuracy(rows, seed):
    features = pl.DataFrame(rows, SCHEMA, orient="row")
    labels = np.random.default_rng(seed).integers(0, 3, len(rows))
    majority = np.bincount(labels).argmax()
    conjunctions = naive.list_conjunctions(features.to_dict(as_series=False), 3, 1)
    expected = max(
        sum(label == (prediction if row in rows else majority) for row, label in enumerate(labels))
        for rows in {frozenset(), *conjunctions.values()}
        for prediction in range(3)
    )
    model = fit_rules(features.with_columns(y=labels), max_rules=2, min_gain=0)
    assert model.summary()["correct"].sum() == expected
    assert (features.mine.apply(model)["prediction"] == labels).sum() == expected


def test_recovers_a_rule_and_its_exception():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({name: rng.integers(0, 10, 2000) for name in "abcd"})
    is_exception = (pl.col("b") > 6) & (pl.col("c") <= 3)
    frame = frame.with_columns(y=((pl.col("a") > 5) & ~is_exception) ^ (rng.random(2000) < 0.03))
    assert fit_rules(frame).summary().select("rule", "prediction").rows() == [
        ("b > 6 and c <= 3", False),
        ("a > 5", True),
        ("always", False),
    ]


def test_sql_partitions_new_rows_as_apply_does():
    frame = make_mixed_frame(500)
    model = fit_rules(frame[:300], min_gain=0, max_len=2, max_rules=25)
    rules, predictions = model.summary(view="sql"), frame.mine.apply(model)["prediction"]
    assert rules.height > 15
    row_lists = evaluate_predicates(frame, rules["sql"])
    assert sorted(row for rows in row_lists for row in rows) == list(range(frame.height))
    for rows, (prediction, count) in zip(row_lists, model.summary()["prediction", "count"].rows()):
        assert (predictions[rows] == prediction).all()
        assert sum(row < 300 for row in rows) == count


def test_apply_compares_values_across_dtypes():
    model = fit_rules(pl.DataFrame({"x": [1, 2, 3, 4, 5], "y": [*"aabbb"]}))
    new_rows = pl.DataFrame({"x": [2.0, 2.5, None, float("nan"), -9.0]})
    assert new_rows.mine.apply(model)["prediction"].to_list() == [*"abbba"]


def test_balanced_class_weights_find_a_rare_class():
    frame = pl.DataFrame({"x": [0] * 160 + [1] * 40, "y": [False] * 190 + [True] * 10})
    assert fit_rules(frame).summary()["rule"].to_list() == ["always"]
    result = frame.mine.rule_classifier(
        "x", target="y", class_weight="balanced", probabilities=[True]
    )
    assert result["prediction"].equals(frame["x"] == 1, check_names=False)
    assert result["prediction_True"][-1] == pytest.approx(1 / (1 + 30 / 190))


def test_a_numeric_target_is_refused():
    with pytest.raises(TypeError, match='Pass task="classify"'):
        fit_rules(pl.DataFrame({"x": [1, 2], "y": [0.5, 1.5]}))
