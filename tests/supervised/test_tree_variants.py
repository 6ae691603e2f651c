"""Weighted, multiway and oblique trees, and the SQL export of trees."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import polars_mine as pm
from tests.reference import decision_tree as naive
from tests.sql_engines import evaluate_predicates
from tests.supervised.test_decision_tree import (
    fit_nodes,
    fit_rules,
    fit_tree,
    generate_frame,
    with_target,
)
from tests.supervised.test_subgroups import make_mixed_frame

# Quinlan (1986), table 1.
WEATHER = pl.DataFrame(
    {
        "outlook": [{"s": "sunny", "o": "overcast", "r": "rain"}[x] for x in "ssorrrossrsoor"],
        "temperature": [{"h": "hot", "m": "mild", "c": "cool"}[x] for x in "hhhmcccmcmmmhm"],
        "humidity": [{"h": "high", "n": "normal"}[x] for x in "hhhhnnnhnnnhnh"],
        "windy": [x == "t" for x in "ftfffttfffttft"],
        "y": [*"NNPPPNPNPPPPPN"],
    }
)


def generate_diagonal(row_count, seed):
    a, b, noise = np.random.default_rng(seed).normal(size=(3, row_count))
    return pl.DataFrame({"a": a, "b": 100 * b, "noise": noise, "y": a - 2 * b > 0.5})


@pytest.mark.parametrize("criterion", ["gini", "entropy", "gain_ratio", "error", "squared_error"])
@settings(max_examples=settings().max_examples // 4)
@given(
    rows=st.lists(
        st.tuples(
            st.none() | st.integers(0, 5),
            st.sampled_from("pqr"),
            st.integers(0, 2),
            st.integers(1, 4),
        ),
        min_size=1,
        max_size=20,
    )
)
def test_integer_weights_equal_repeated_rows(criterion, rows):
    a, b, labels, weights = zip(*rows)
    frame = with_target({"a": pl.Series(a, dtype=pl.Int64), "b": b}, labels, criterion)
    options = {"criterion": criterion, "split": "multiway"}
    actual = fit_nodes(frame.with_columns(w=pl.Series(weights)), weight="w", **options)
    expected = fit_nodes(frame[np.repeat(np.arange(len(rows)), weights)], **options)
    # The order of multiway branches depends on their row counts.
    actual, expected = (
        nodes.select(
            "depth", "column", "threshold", "prediction", "impurity", size=pl.col(size) * 1.0
        )
        .with_columns(cs.float().round(7))
        .sort(pl.all())
        for nodes, size in ((actual, "weight"), (expected, "count"))
    )
    assert_frame_equal(actual, expected)


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_weights_of_binary_nominal_splits_equal_repeated_rows(criterion):
    rng = np.random.default_rng(0)
    columns, weights = {"x": rng.integers(0, 14, 200).astype(str)}, rng.integers(1, 30, 200)
    frame = with_target(columns, rng.integers(0, 2, 200), criterion)
    weighted = fit_tree(frame.with_columns(w=weights), weight="w", max_depth=2)
    repeated = fit_tree(frame[np.repeat(np.arange(200), weights)], max_depth=2)
    assert_frame_equal(frame.mine.apply(weighted), frame.mine.apply(repeated))


@pytest.mark.parametrize("is_classifier", [True, False])
def test_weights_match_scikit_learn(is_classifier):
    frame, weights = generate_frame(800), np.random.default_rng(0).lognormal(size=800)
    options = {"max_depth": 4, "min_samples_leaf": 20, "ccp_alpha": 0.004}
    x, reference = frame.drop("y").to_numpy(), DecisionTreeRegressor(**options)
    if is_classifier:
        frame, reference = frame.with_columns(pl.col("y") > 1), DecisionTreeClassifier(**options)
        options |= {"probabilities": [True]}
    reference.fit(x, frame["y"].to_numpy(), sample_weight=weights)
    model = fit_tree(frame.with_columns(w=weights), weight="w", **options)
    expected = reference.predict_proba(x)[:, 1] if is_classifier else reference.predict(x)
    np.testing.assert_allclose(frame.mine.apply(model)[:, -1], expected)
    importances = model.summary(view="importances")["importance"]
    np.testing.assert_allclose(importances, reference.feature_importances_, atol=1e-12)


def test_balanced_class_weights_match_scikit_learn():
    frame = generate_frame(800).with_columns(pl.col("y") > 2)
    options = {"max_depth": 3, "min_samples_leaf": 20, "class_weight": "balanced"}
    x = frame.drop("y").to_numpy()
    expected = DecisionTreeClassifier(**options).fit(x, frame["y"].to_numpy()).predict_proba(x)
    actual = frame.mine.apply(fit_tree(frame, probabilities=[True], **options))
    np.testing.assert_allclose(actual["prediction_True"], expected[:, 1])


def test_rows_without_weight_are_only_predicted():
    frame = pl.DataFrame({"x": [1, 2, 3, 4, 5], "y": [*"aabba"], "w": [1.0, 0.0, 2.0, 1.0, None]})
    assert frame.mine.decision_tree("x", target="y", weight="w")["prediction"].to_list() == [
        *"aabbb"
    ]
    with pytest.raises(ValueError, match='`weight` must not be negative, but "w" contains -2'):
        fit_tree(frame.with_columns(-pl.col("w")), weight="w")


@pytest.mark.parametrize("criterion", ["gini", "gain_ratio", "squared_error"])
@settings(max_examples=settings().max_examples // 4)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from([*"pqrs", None]), st.sampled_from("tuv"), st.integers(0, 2)),
        min_size=1,
        max_size=30,
    ),
    min_leaf=st.integers(1, 3),
)
def test_multiway_equals_the_reference_tree(criterion, rows, min_leaf):
    a, b, labels = zip(*rows)
    frame = with_target({"a": pl.Series(a, dtype=pl.String), "b": b}, labels, criterion)
    expected = naive.grow_multiway_tree({"a": a, "b": b}, labels, criterion, min_leaf)
    actual = fit_nodes(frame, split="multiway", criterion=criterion, min_samples_leaf=min_leaf)
    assert actual.select("column", "count").rows() == expected


def test_multiway_gives_the_published_weather_tree():
    options = {"split": "multiway", "criterion": "gain_ratio"}
    assert fit_rules(WEATHER, **options) == [
        "outlook = overcast",
        "outlook = rain and windy = false",
        "outlook = rain and windy = true",
        "outlook = sunny and humidity = normal",
        "outlook = sunny and humidity = high",
    ]
    nodes = fit_nodes(WEATHER, max_depth=1, **options)
    assert nodes.select("parent", "depth", "count").rows() == [
        (None, 0, 14),
        *((0, 1, count) for count in (4, 5, 5)),
    ]
    assert nodes.mine.plot.tree().data["condition"][-1] == "outlook = sunny"


def test_pruning_keeps_or_drops_a_whole_multiway_split():
    frame = pl.DataFrame({"x": [*"pqrs"] * 5, "y": [*"abbb"] * 5})
    # The split removes an impurity of 0.375 and adds three leaves.
    assert len(fit_rules(frame, split="multiway", ccp_alpha=0.12)) == 4
    assert fit_rules(frame, split="multiway", ccp_alpha=0.13) == ["always"]


def test_an_oblique_split_recovers_a_diagonal_boundary():
    frame, new_rows = generate_diagonal(3000, 0), generate_diagonal(3000, 1)
    oblique, binary = (fit_tree(frame, split=split, max_depth=1) for split in ("oblique", "binary"))
    oblique_accuracy, binary_accuracy = (
        (new_rows.mine.apply(model)["prediction"] == new_rows["y"]).mean()
        for model in (oblique, binary)
    )
    assert oblique_accuracy > 0.98 and binary_accuracy < 0.88
    coefficient, *rest = oblique.summary()["rule"][0].split()
    assert float(coefficient) == pytest.approx(-50, rel=0.05) and rest[:5] == [
        "*",
        "a",
        "+",
        "b",
        "<=",
    ]
    importances = oblique.summary(view="importances")["importance"]
    np.testing.assert_allclose(importances, [1 / 3, 2 / 3, 0], atol=0.02)
    assert len(fit_rules(frame, split="oblique", ccp_alpha=0.01)) == 2


@pytest.mark.parametrize("split", ["binary", "multiway", "oblique"])
def test_sql_partitions_new_rows_as_a_saved_model_does(split, tmp_path):
    rng = np.random.default_rng(1)
    frame = make_mixed_frame(400).with_columns(u=rng.normal(size=400), v=rng.integers(0, 9, 400))
    frame = frame.with_columns(
        y=pl.col("u") * 3
        + pl.col("v")
        + pl.col("y") * 4
        + pl.col('a."b"').str.len_bytes().fill_null(9) * 4
    )
    frame = frame.drop("id") if split == "oblique" else frame
    # These two columns are missing only in new rows.
    is_training = pl.int_range(pl.len()) < 250
    frame = frame.with_columns(
        pl.when(is_training | (rng.random(400) < 0.8)).then("u").otherwise(float("nan")),
        pl.when(is_training | (rng.random(400) < 0.8)).then("v"),
    )
    fit_tree(frame[:250], split=split, min_samples_leaf=5).save(tmp_path / "tree.mine")
    model = pm.load(tmp_path / "tree.mine")
    assert_sql_matches_apply(model, frame)
    assert model.summary()["rule"].str.contains(" * ", literal=True).any() == (split == "oblique")
    assert_frame_equal(
        frame[:250].mine.apply(model),
        frame[:250].mine.decision_tree(pl.all(), target="y", split=split, min_samples_leaf=5),
    )


@pytest.mark.parametrize("name", [*make_mixed_frame(1).columns[:-1], "bins"])
def test_sql_covers_every_dtype(name):
    frame = make_mixed_frame(60).with_columns(y=np.random.default_rng(0).normal(size=60))
    bins = frame.lazy().select(bins="it's").mine.discretize("bins", bins=3).collect()
    frame = frame.hstack(bins)[[name, "y"]]
    for training_rows in (frame, frame.drop_nulls().drop_nans()):
        assert_sql_matches_apply(fit_tree(training_rows), frame)


def assert_sql_matches_apply(model, frame):
    leaves, predictions = model.summary(view="sql"), frame.mine.apply(model)["prediction"]
    row_lists = evaluate_predicates(frame, leaves["sql"])
    assert leaves.height > 1
    assert sorted(row for rows in row_lists for row in rows) == list(range(frame.height))
    for rows, prediction in zip(row_lists, leaves["prediction"]):
        assert (predictions.gather(rows) == prediction).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "multiway"}, "a text column"),
        ({"split": "oblique"}, "two or more numeric columns"),
        ({"class_weight": "balanced"}, "a target of classes"),
    ],
)
def test_an_option_without_effect_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit_tree(pl.DataFrame({"x": [1, 2], "y": [0.5, 1.5]}), **options)
