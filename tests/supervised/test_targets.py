"""How the predictors and `select_features` read their target."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_mine as pm
from polars_mine.core import memory

CALLS = {
    "knn": lambda frame, **task: frame.mine.knn("x", target="y", **task),
    "tree": lambda frame, **task: (
        frame.lazy().mine.decision_tree("x", target="y", **task).collect()
    ),
    "fit": lambda frame, **task: frame.mine.fit(pm.KNN("x", target="y", **task)).summary(),
    "evaluate": lambda frame, **task: frame.mine.evaluate(pm.KNN("x", target="y", **task), folds=2),
    "select": lambda frame, **task: frame.mine.select_features("x", target="y", **task),
}


def create_frame(targets):
    return pl.DataFrame({"x": range(len(targets)), "y": targets})


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("targets", [[0, 2, 0, 2, 7], list(range(26)) * 2])
def test_integers_that_may_be_class_codes_need_a_task(call, targets):
    with pytest.raises(ValueError, match='"y".*task="classify" or task="regress"'):
        call(create_frame(targets))
    for task in ("classify", "regress"):
        assert call(create_frame(targets), task=task).height


def test_two_class_codes_need_a_task_except_for_a_correlation():
    frame = create_frame([0, 2, 0, 2])
    with pytest.raises(ValueError, match="`task`"):
        frame.mine.knn("x", target="y")
    assert CALLS["select"](frame)["score"].item() == pytest.approx(0.2**0.5)


def test_integer_quantities_are_regressed_even_in_small_folds():
    frame = create_frame([100 + 7 * (index % 25) for index in range(100)])
    tree = pm.DecisionTree("x", target="y")
    assert frame.mine.decision_tree("x", target="y")["prediction"].dtype == pl.Float64
    curve = frame.mine.learning_curve(tree, folds=2, start=12, tolerance=None)
    assert curve["rmse"].is_finite().all()


def test_integer_quantities_are_not_taken_as_classes():
    with pytest.raises(ValueError, match="30 distinct values"):
        create_frame(list(range(30))).mine.select_features("x", target="y", method="anova")


def test_a_regression_target_that_float64_would_round_is_rejected():
    frame = create_frame([2**60 + 1, 2**60 + 2])
    with pytest.raises(ValueError, match="Float64"):
        frame.mine.decision_tree("x", target="y")
    assert CALLS["tree"](frame, task="classify")["prediction"].equals(frame["y"])


@pytest.mark.parametrize("verb", ["evaluate", "learning_curve"])
def test_a_selector_does_not_leak_the_target(verb):
    generator = np.random.default_rng(0)
    frame = pl.DataFrame(generator.normal(size=(300, 2)) / 100, orient="row")
    frame = frame.with_columns(y=generator.integers(0, 2, 300))
    pca = pm.PCA(cs.numeric(), n_components=2)
    knn = pm.KNN(cs.starts_with("pc"), target="y", task="classify")
    assert getattr(frame.mine, verb)(pca, knn, folds=2)["accuracy"].max() < 0.62


@pytest.mark.parametrize("probabilities", [True, list(range(500))], ids=["list", "columns"])
def test_probabilities_are_checked_against_memory(probabilities, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 2**28)
    frame = pl.DataFrame({"x": 0, "y": range(50_000)})
    with pytest.raises(pm.LimitError, match="`probabilities`"):
        CALLS["tree"](frame, task="classify", probabilities=probabilities)
