import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.exceptions import ColumnNotFoundError
from polars.testing import assert_frame_equal
from sklearn import metrics

import polars_mine as pm
from polars_mine.core.groups import Groups
from polars_mine.model_selection import cross_validation
from polars_mine.model_selection.splitters import (
    SPLITTERS,
    FoldSampler,
    ResamplingOptions,
    sample_training_rows,
)

TREE = pm.DecisionTree(cs.starts_with("column"), target="y", max_depth=3)
STRATA = st.lists(st.integers(0, 2), min_size=2, max_size=60)


def generate_frame(row_count, classes=True):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(row_count, 2))
    y = x[:, 0] + 0.5 * generator.normal(size=row_count)
    labels = np.array(list("abc"))[np.digitize(y, [-0.5, 1])]
    return pl.DataFrame(x, orient="row").with_columns(y=labels if classes else y)


def create_sampler(strata):
    return FoldSampler(
        Groups.from_offsets(np.array([0, len(strata)])), np.array(strata, np.uint32), 0
    )


def predict_fold(frame, train, test):
    """Return the truth and the predictions of one fold."""
    result = frame[test].mine.apply(frame[train].mine.fit(TREE))
    return result["y"].to_numpy(), result["prediction"].to_numpy()


def assert_stratified(strata, rows, fraction):
    actual = np.bincount(np.array(strata)[rows], minlength=3)
    assert np.abs(actual - np.bincount(strata, minlength=3) * fraction).max() <= 1


@given(strata=STRATA, folds=st.integers(2, 7))
def test_kfold_is_stratified_and_tests_each_row_once(strata, folds):
    actual_folds = list(SPLITTERS["kfold"](create_sampler(strata), ResamplingOptions(folds, 0)))
    all_rows = list(range(len(strata)))
    assert sorted(np.concatenate([fold.test for fold in actual_folds])) == all_rows
    assert np.ptp([len(fold.test) for fold in actual_folds]) <= 1
    for train, test in actual_folds:
        assert sorted([*train, *test]) == all_rows
        assert_stratified(strata, test, 1 / folds)


@given(strata=STRATA, test_size=st.floats(0.01, 0.99))
def test_samples_are_stratified_and_have_the_requested_size(strata, test_size):
    sampler, size = create_sampler(strata), len(strata)
    ((train, test),) = SPLITTERS["holdout"](sampler, ResamplingOptions(5, test_size))
    assert len(test) == np.clip(round(size * test_size), 1, size - 1)
    assert sorted([*train, *test]) == list(range(size))
    assert_stratified(strata, test, len(test) / size)
    assert_stratified(
        strata, sample_training_rows(sampler, np.arange(size), np.array([2]), 1), 2 / size
    )


@pytest.mark.parametrize("method", ["kfold", "subsampling"])
@pytest.mark.parametrize("positive", [None, "c"])
def test_class_scores_match_scikit_learn(method, positive):
    frame = generate_frame(90)
    options = {"method": method, "folds": 3, "stratify": False, "positive": positive}
    scores = frame.mine.evaluate(TREE, **options)
    folds = list(SPLITTERS[method](create_sampler([0] * 90), ResamplingOptions(3, 1 / 3)))
    assert scores.height == 3 and scores["accuracy"].n_unique() > 1
    for row, (train, test) in zip(scores.iter_rows(), folds):
        pair = predict_fold(frame, train, test)
        expected_scores = metrics.precision_recall_fscore_support(
            *pair, labels=positive and [positive], average="macro", zero_division=0
        )
        accuracy = metrics.accuracy_score(*pair)
        assert row[1:9] == pytest.approx((60, 30, 0, accuracy, 1 - accuracy, *expected_scores[:3]))


def test_leave_one_out_of_a_regression():
    frame = generate_frame(8, classes=False)
    scores = frame.mine.evaluate(TREE, method="leave_one_out")
    residuals = [
        np.subtract(*predict_fold(frame, np.delete(range(8), row), [row]))[0] for row in range(8)
    ]
    np.testing.assert_allclose(scores["rmse"], np.abs(residuals))
    np.testing.assert_allclose(scores["mae"], np.abs(residuals))


def test_bootstrap_weights_out_of_bag_and_training_scores():
    frame = generate_frame(300, classes=False)
    scores = frame.mine.evaluate(TREE, method="bootstrap", folds=2)
    training_rmse = metrics.root_mean_squared_error(*predict_fold(frame, range(300), range(300)))
    for fold_index, fold in enumerate(
        SPLITTERS["bootstrap"](create_sampler([0] * 300), ResamplingOptions(2, 0))
    ):
        assert len(fold.train) == 300 and 85 < len(fold.test) < 135
        assert not set(fold.train) & set(fold.test)
        out_of_bag_rmse = metrics.root_mean_squared_error(*predict_fold(frame, *fold))
        assert scores["rmse"][fold_index] == pytest.approx(
            0.632 * out_of_bag_rmse + 0.368 * training_rmse
        )


def test_the_seed_changes_the_folds():
    first, second = (generate_frame(90).mine.evaluate(TREE, folds=3, seed=seed) for seed in (0, 1))
    assert not first.equals(second)


def test_rows_with_no_target_are_left_out_and_null_predictions_are_counted():
    frame = pl.DataFrame({"g": [1, 1, 1, 2, 1], "x": range(5), "y": ["a", "a", "a", "b", None]})
    scores = frame.mine.evaluate(pm.DecisionTree("x", target="y", by="g"), method="leave_one_out")
    expected = [(3, 0, 1.0)] * 3 + [(3, 1, None)]
    assert scores.select("n_train", "n_unpredicted", "accuracy").rows() == expected


def test_groups_smaller_than_the_folds_equal_a_loop():
    frame = generate_frame(12).with_columns(g=pl.Series([0] * 8 + [1] * 3 + [2]))
    grouped_result = frame.mine.evaluate(TREE, folds=4, by="g")
    assert grouped_result["g"].to_list() == [0] * 4 + [1] * 3 + [2]
    for group in range(3):
        single_result = frame.filter(g=group).mine.evaluate(TREE, folds=4)
        assert_frame_equal(grouped_result.filter(g=group).drop("g"), single_result)


def test_a_chain_whose_columns_depend_on_the_data_is_still_lazy():
    steps = pm.PCA(cs.float(), variance=0.99), pm.DecisionTree(cs.starts_with("pc"), target="y")
    assert (
        generate_frame(200).lazy().mine.evaluate(*steps, folds=2).collect()["accuracy"].mean() > 0.5
    )


def test_a_shuffled_target_scores_at_chance_unless_a_step_sees_the_test_rows():
    generator = np.random.default_rng(0)
    frame = pl.DataFrame(generator.normal(size=(400, 4)), orient="row")
    frame = frame.with_columns(y=generator.permutation(frame["column_0"].to_numpy() > 0))
    bins = pm.Discretize(cs.starts_with("column"), method="entropy", bins=60, target="y")
    tree = pm.DecisionTree(cs.starts_with("column"), target="y")
    assert frame.mine.evaluate(bins, tree, folds=4)["accuracy"].mean() == pytest.approx(
        0.5, abs=0.07
    )
    leaked = frame.mine.apply(frame.mine.fit(bins)).cast({cs.enum(): pl.String})
    assert leaked.mine.evaluate(tree, folds=4)["accuracy"].mean() > 0.65


@pytest.mark.parametrize("step", [TREE, pm.KNN(cs.float(), target="y", scale="zscore")])
@pytest.mark.parametrize("batch_value_count", [0, 400])
def test_batching_folds_changes_no_score(monkeypatch, step, batch_value_count):
    frame = generate_frame(45).with_columns(g=pl.int_range(45) % 2)
    expected = frame.mine.evaluate(step, folds=5, by="g")
    monkeypatch.setattr(cross_validation, "_MAX_VALUES_PER_BATCH", batch_value_count)
    assert_frame_equal(frame.mine.evaluate(step, folds=5, by="g"), expected)


def test_leave_one_out_rejects_too_many_rows():
    with pytest.raises(pm.LimitError, match="kfold"):
        generate_frame(10_001).mine.evaluate(TREE, method="leave_one_out")


@pytest.mark.parametrize(
    ("steps", "options", "error", "message"),
    [
        ((), {}, TypeError, "one or more steps"),
        ((pm.PCA("column_0"),), {}, TypeError, "must be a predictor"),
        ((pm.DecisionTree("colum_0", target="y"),), {}, ColumnNotFoundError, "column_0"),
        ((TREE,), {"method": "k-fold"}, ValueError, 'mean "kfold"'),
        ((TREE,), {"folds": 1}, ValueError, "at least 2"),
        ((TREE,), {"test_size": 30}, ValueError, "below 1"),
        ((TREE,), {"positive": 1}, ValueError, "not a valid"),
        ((TREE,), {"positive": ["a"]}, ValueError, "not a valid"),
    ],
)
def test_invalid_arguments_raise_before_collect(steps, options, error, message):
    with pytest.raises(error, match=message):
        generate_frame(9).lazy().mine.evaluate(*steps, **options)


def test_a_positive_class_that_never_occurs_is_named():
    with pytest.raises(ValueError, match="does not occur"):
        generate_frame(9).mine.evaluate(TREE, positive="A")


def test_confusion_counts_pairs_and_leaves_out_missing_rows():
    frame = pl.DataFrame({"y": ["b", "a", "a", "a", None], "guess": ["b", "b", "a", None, "a"]})
    assert frame.mine.confusion("y", "guess").rows() == [
        ("a", "a", 1, 0.5, 1.0),
        ("a", "b", 1, 0.5, 0.5),
        ("b", "b", 1, 1.0, 0.5),
    ]


@pytest.mark.parametrize(("classes", "score"), [(True, "accuracy"), (False, "rmse")])
def test_learning_curve_ends_at_the_cross_validated_score(classes, score):
    frame = generate_frame(200, classes)
    curve = frame.mine.learning_curve(TREE, start=10, factor=3, tolerance=None, folds=2)
    assert curve["n_train"].to_list() == [10, 30, 90, 100]
    scores = frame.mine.evaluate(TREE, folds=2)[score]
    assert curve.select(score, "std").row(-1) == pytest.approx((scores.mean(), scores.std()))


def test_each_group_of_a_learning_curve_stops_at_convergence():
    generator = np.random.default_rng(0)
    easy, hard = generator.integers(0, 2, 1000), generator.integers(0, 150, 1000)
    frame = pl.DataFrame({"g": ["easy"] * 1000 + ["hard"] * 1000, "x": [*easy, *hard]})
    frame = frame.with_columns(y=pl.col("x") % 2 == 0)
    curve = frame.mine.learning_curve(pm.DecisionTree("x", target="y"), folds=2, start=32, by="g")
    assert curve.filter("levelled").select("g", "n_train").rows() == [("easy", 128)]
    assert curve["n_train"].to_list() == [32, 64, 128, 32, 64, 128, 256, 500]


@pytest.mark.parametrize("fold_count", [2, 10])
def test_a_class_that_is_never_predicted_has_precision_zero(fold_count):
    frame = pl.DataFrame({"x": 1, "y": ["ok"] * 98 + ["fraud"] * 2})
    tree = pm.DecisionTree("x", target="y")
    scores = frame.mine.evaluate(tree, folds=fold_count)
    assert scores["precision"].mean() == pytest.approx(0.49)
    assert scores["recall"].to_list() == [0.5] * fold_count
    assert frame.mine.evaluate(tree, folds=fold_count, positive="fraud")["precision"].mean() == 0


def test_a_perfect_predictor_scores_one_in_folds_that_lack_a_class():
    frame = pl.DataFrame({"x": [0] * 27 + [9] * 3, "y": ["ok"] * 27 + ["fraud"] * 3})
    scores = frame.mine.evaluate(pm.DecisionTree("x", target="y"))
    assert scores.select("precision", "recall", "f_measure").unique().rows() == [(1, 1, 1)]


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("holdout", "folds", 7),
        ("leave_one_out", "folds", 7),
        ("leave_one_out", "seed", 1),
        ("kfold", "test_size", 0.2),
        ("bootstrap", "test_size", 0.2),
    ],
)
def test_an_ignored_option_is_rejected(method, option, value):
    with pytest.raises(ValueError, match=f"`{option}` would be ignored"):
        generate_frame(9).lazy().mine.evaluate(TREE, method=method, **{option: value})


@pytest.mark.parametrize("factor", [2.0**-600, 2.0**600])
def test_rmse_does_not_overflow_or_underflow(factor):
    frame = generate_frame(40, classes=False)
    expected = frame.mine.evaluate(TREE, folds=2)["rmse"] * factor
    scaled = frame.with_columns(pl.col("y") * factor)
    np.testing.assert_allclose(scaled.mine.evaluate(TREE, folds=2)["rmse"], expected)


def test_too_many_folds_are_rejected_before_allocation():
    with pytest.raises(pm.LimitError, match="`folds`"):
        generate_frame(3000).mine.evaluate(TREE, method="subsampling", folds=10**9)
    with pytest.raises(pm.LimitError, match="`folds`"):
        generate_frame(300_000).mine.learning_curve(TREE, folds=10**6)
