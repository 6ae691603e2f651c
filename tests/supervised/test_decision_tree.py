from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import beta
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import polars_mine as pm
from polars_mine.supervised.decision_tree import builder
from tests.reference import decision_tree as naive

CRITERIA = list(naive.IMPURITIES)


def fit_tree(frame, **options):
    return frame.mine.fit(pm.DecisionTree(cs.all(), target="y", **options))


def fit_nodes(frame, **options):
    return fit_tree(frame, **options).summary(view="nodes")


def fit_rules(frame, **options):
    return fit_tree(frame, **options).summary()["rule"].to_list()


def with_target(columns, labels, criterion):
    y = pl.Series(labels, dtype=pl.Float64)
    y = y if criterion == "squared_error" else y.cast(pl.String)
    return pl.DataFrame(columns).with_columns(y=y)


def generate_frame(row_count, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(row_count, 3)).astype(np.float32)
    y = x[:, 0] * x[:, 1] + x[:, 2] + generator.normal(size=row_count)
    return pl.DataFrame(x, orient="row").with_columns(y=y)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("padding", [0, 150, 300])
@settings(max_examples=settings().max_examples // 2)
@given(
    rows=st.lists(
        st.tuples(st.none() | st.integers(0, 3), st.integers(0, 30), st.integers(0, 3)),
        min_size=1,
        max_size=20,
    ),
    max_depth=st.sampled_from([2, 99]),
    min_leaf=st.integers(1, 3),
    min_gain=st.sampled_from([0, 0, 0.1]),
)
def test_equals_the_reference_tree(criterion, padding, rows, max_depth, min_leaf, min_gain):
    a, b, labels = zip(*rows)
    frame = with_target({"a": pl.Series(a, dtype=pl.Int64), "b": b}, labels, criterion)
    targets = frame["y"].to_list()
    expected = naive.grow_tree({"a": a, "b": b}, targets, criterion, max_depth, min_leaf, min_gain)
    frame = frame.with_columns(part=0)
    if padding:  # a second group's values select the banded histogram or the presorted path
        padding_values = pl.int_range(padding)
        frame = pl.concat(
            [frame, frame[[0] * padding].with_columns(a=padding_values, b=padding_values, part=1)]
        )
    limits = {"max_depth": max_depth, "min_samples_leaf": min_leaf, "min_gain": min_gain}
    actual = fit_nodes(frame, criterion=criterion, by="part", **limits).filter(part=0)
    assert actual.select("column", "count").rows() == [node[:2] for node in expected]
    assert actual["prediction"].to_list() == pytest.approx([node[2] for node in expected])


@pytest.mark.parametrize("criterion", ["gini", "entropy", "error", "squared_error"])
@given(
    rows=st.lists(
        st.tuples(st.sampled_from([*"pqrst", None]), st.integers(0, 3)), min_size=2, max_size=30
    ),
    class_count=st.integers(2, 4),
    min_leaf=st.integers(1, 3),
)
def test_finds_the_best_subset_of_categories(criterion, rows, class_count, min_leaf):
    xs, labels = [x for x, _ in rows], [label % class_count for _, label in rows]
    frame = with_target({"x": pl.Series(xs, dtype=pl.String)}, labels, criterion)
    targets = frame["y"].to_list()
    root = fit_nodes(frame, criterion=criterion, min_samples_leaf=min_leaf).row(0, named=True)
    best = len(set(targets)) > 1 and naive.find_best_split({"x": xs}, targets, criterion, min_leaf)
    assert root["is_leaf"] == (not best)
    if best:
        left = [root["missing_left"] if x is None else x in root["categories"] for x in xs]
        assert naive.compute_gain(criterion, targets, left) == pytest.approx(
            naive.compute_gain(criterion, targets, best[1])
        )


@pytest.mark.parametrize("ccp_alpha", [0.0, 0.004, 0.02])
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_matches_scikit_learn_with_pruning_and_importances(criterion, ccp_alpha):
    frame, new_rows = generate_frame(1500), generate_frame(500, seed=1)
    reference_type = DecisionTreeRegressor
    if criterion != "squared_error":
        frame, reference_type = frame.with_columns(pl.col("y") > 0), DecisionTreeClassifier
    options = {
        "criterion": criterion,
        "max_depth": 4,
        "min_samples_leaf": 20,
        "ccp_alpha": ccp_alpha,
    }
    reference = reference_type(**options).fit(frame.drop("y").to_numpy(), frame["y"].to_numpy())
    model = fit_tree(frame, **options)
    assert model.summary().height == reference.get_n_leaves()
    expected = reference.predict(new_rows.drop("y").to_numpy())
    np.testing.assert_allclose(new_rows.mine.apply(model)["prediction"], expected)
    importances = model.summary(view="importances")["importance"]
    np.testing.assert_allclose(importances, reference.feature_importances_, atol=1e-12)


@pytest.mark.parametrize("confidence", [0.05, 0.25])
def test_pessimistic_pruning_keeps_the_subtree_with_the_fewest_expected_errors(confidence):
    frame = generate_frame(300).with_columns(pl.col("y") > 0)
    unpruned_nodes = fit_nodes(frame)

    def find_optimal_subtree(node):
        count, correct = unpruned_nodes["count"][node], unpruned_nodes["correct"][node]
        leaf_cost = count * beta.ppf(1 - confidence, count - correct + 1, correct)
        subtrees = [
            find_optimal_subtree(child) for child in unpruned_nodes.filter(parent=node)["node"]
        ]
        if not subtrees or leaf_cost <= sum(cost for cost, _ in subtrees):
            return leaf_cost, [count]
        return sum(cost for cost, _ in subtrees), subtrees[0][1] + subtrees[1][1]

    leaves = fit_tree(frame, pessimistic=True, confidence=confidence).summary()["count"].to_list()
    assert leaves == find_optimal_subtree(0)[1]
    assert 1 < len(leaves) < unpruned_nodes["is_leaf"].sum()


def test_the_verb_equals_applying_the_model_on_any_thread_count(monkeypatch, use_threads):
    generator = np.random.default_rng(0)
    frame = generate_frame(2000).with_columns(
        pl.col("y").round().cast(pl.String),
        pl.when(pl.col("column_1") < 1).then("column_1"),
        shop=pl.Series(generator.integers(0, 300, 2000)).cast(pl.String).replace("7", None),
        size=pl.Series(generator.choice(["S", "M", "L"], 2000), dtype=pl.Enum(["S", "M", "L"])),
    )
    options = {"max_depth": 7, "probabilities": True}
    model = fit_tree(frame, **options)
    monkeypatch.setattr(builder, "_MIN_VALUES_PER_TASK", 0)
    use_threads(7)
    verb_result = frame.mine.decision_tree(cs.all(), target="y", **options)
    assert_frame_equal(verb_result, frame.mine.apply(model))
    assert_frame_equal(fit_nodes(frame, **options), model.summary(view="nodes"))


@pytest.mark.parametrize("change", [lambda x: x + 1.7e9, lambda x: x * 2.0**-60])
def test_splits_are_invariant_to_shift_and_scale(change):
    frame = (generate_frame(300).cast(pl.Float64) * 64).select(pl.all().round())
    expected = fit_nodes(frame).select("column", "count")
    assert_frame_equal(
        fit_nodes(frame.select(change(pl.all()))).select("column", "count"), expected
    )


def test_separates_adjacent_floats_and_treats_signed_zeros_as_equal():
    low = np.nextafter(1.0, 2)
    frame = pl.DataFrame({"x": [-1e300, 0.0, -0.0, low, np.nextafter(low, 2), 1e300]})
    frame = frame.with_columns(y=pl.Series(list("abcdef")))
    assert frame.mine.apply(fit_tree(frame))["prediction"].to_list() == list("abbdef")


def test_learns_exclusive_or_though_the_first_split_gains_nothing():
    frame = pl.DataFrame({"p": list("aabb"), "q": list("abab"), "y": [False, True, True, False]})
    assert frame.mine.apply(fit_tree(frame))["prediction"].equals(frame["y"])


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (pl.Series([1.1, 1.3]), ["x <= 1.2", "x > 1.2"]),
        (pl.Series([False, True]), ["x = false", "x = true"]),
        (pl.Series(["M", "L"], dtype=pl.Enum(["S", "M", "L"])), ["x <= M", "x > M"]),
        (pl.Series(["p", "q"], dtype=pl.Categorical), ["x = q", "x != q"]),
        (pl.Series(["p", None]), ["x is missing", "x is not missing"]),
        (pl.Series([1.0, float("nan")]), ["x is not missing", "x is missing"]),
        (pl.Series([date(2024, 1, 1), date(2024, 1, 4)]), ["x <= 2024-01-02", "x > 2024-01-02"]),
        (
            pl.Series([datetime(2024, 1, 1), datetime(2024, 1, 2)]),
            ["x <= 2024-01-01 12:00:00.000000", "x > 2024-01-01 12:00:00.000000"],
        ),
        (pl.Series([timedelta(1), timedelta(2)]), ["x <= 1d 12h", "x > 1d 12h"]),
        (pl.Series([[0, 1], [0, 2]], dtype=pl.Array(pl.Int8, 2)), ["x[1] <= 1.5", "x[1] > 1.5"]),
    ],
)
def test_rules_format_thresholds_in_the_column_dtype(x, expected):
    assert fit_rules(pl.DataFrame({"x": x, "y": ["a", "b"]})) == expected


def test_rules_drop_implied_conditions_and_mention_missing_values():
    frame = pl.DataFrame({"x": [1, 2, 3, 4, None], "y": list("abcda")})
    assert fit_rules(frame) == [
        "(x <= 1.5 or missing)",
        "x > 1.5 and x <= 2.5",
        "x > 2.5 and x <= 3.5",
        "x > 3.5",
    ]


def test_unseen_categories_and_missing_values_go_to_the_larger_child():
    for dtype in (pl.String, pl.Categorical, pl.Enum(["p", "q"])):
        for x in ("ppq", "qqp"):
            model = fit_tree(pl.DataFrame({"x": pl.Series(list(x), dtype=dtype), "y": list("aab")}))
            new_rows = pl.DataFrame({"x": ["new", None, x[2]]})
            assert new_rows.mine.apply(model)["prediction"].to_list() == ["a", "a", "b"]


@pytest.mark.compiled
def test_a_tree_thousands_of_levels_deep(tmp_path):
    frame = pl.select(x=pl.int_range(2500)).with_columns(y=pl.col("x") % 2 == 0)
    fit_tree(frame).save(tmp_path / "deep.mine")
    model = pm.load(tmp_path / "deep.mine")
    assert model.summary(view="nodes")["depth"].max() == 2499
    assert model.summary()["rule"][1000] == "x > 999.5 and x <= 1000.5"
    assert frame.mine.apply(model)["prediction"].equals(frame["y"])


@pytest.mark.compiled
def test_a_nominal_column_with_100_000_values():
    frame = (
        pl.select(x=pl.int_range(100_000)).select(pl.col("x"), y=pl.col("x") % 3).cast(pl.String)
    )
    model = fit_tree(frame)
    assert model.summary()["rule"].str.len_chars().max() < 500
    assert frame.mine.apply(model)["prediction"].equals(frame["y"])


@pytest.mark.parametrize("names", [("", "*", "^a$"), ("*", "^a$", ""), ("^a$", "", "*")])
def test_special_column_names_are_literal(names):
    frame = pl.DataFrame(dict(zip(names, (["p", "q", None], [1, 1, 1], list("abc")))))
    model = frame.mine.fit(pm.DecisionTree(names[:2], target=names[2]))
    assert frame.mine.apply(model)["prediction"].to_list() == list("abc")
    expected_rules = fit_rules(pl.DataFrame(dict(zip("XZy", frame))))
    assert model.summary()["rule"].to_list() == [
        rule.replace("X", names[0]) for rule in expected_rules
    ]


def test_one_class_gives_one_leaf():
    model = fit_tree(pl.DataFrame({"x": [1, 2], "y": ["a", "a"]}))
    assert model.summary().rows() == [("always", "a", 2, 2, 1.0)]
    assert model.summary(view="importances").rows() == [("x", None)]


def test_a_fit_to_no_rows_predicts_null():
    frame = pl.DataFrame({"x": [1], "c": ["p"], "y": ["a"]})
    model = fit_tree(frame.clear(), probabilities=True)
    assert model.summary().is_empty() and model.summary(view="nodes").is_empty()
    assert frame.mine.apply(model).row(0)[3:] == (None, None)


def test_rows_with_no_target_are_predicted_unless_their_group_has_none():
    frame = pl.DataFrame({"g": [1, 1, 2, 1], "x": [1, 2, 3, 9], "y": ["a", None, None, "b"]})
    result = frame.mine.decision_tree("x", target="y", by="g")
    assert result["prediction"].to_list() == ["a", "a", None, "b"]


def test_probabilities_are_the_class_fractions_of_the_leaf():
    frame = pl.DataFrame({"x": [0, 0, 0, 0, 1], "y": list("abbbc")})
    list_result = frame.mine.decision_tree("x", target="y", probabilities=True, name="p")
    assert list_result["p_probabilities"][0].struct.unnest().rows() == [("b", 0.75), ("a", 0.25)]
    column_result = frame.mine.decision_tree("x", target="y", probabilities=["a", "c"])
    assert column_result["prediction_a", "prediction_c"][3:].rows() == [(0.25, 0.0), (0.0, 1.0)]


@pytest.mark.parametrize(
    ("target", "task", "expected"),
    [
        ("y", "regress", 0.25),
        ("y", "classify", 0),
        ("cluster", "auto", 0),
        ("cluster", "regress", 0.25),
    ],
)
def test_task_decides_how_integers_are_read_and_clusters_default_to_classes(target, task, expected):
    frame = pl.DataFrame({"x": [0] * 4, target: [0, 0, 0, 1]})
    assert frame.mine.decision_tree("x", target=target, task=task)["prediction"][0] == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "y", "criterion": "ginni"}, ValueError, 'mean "gini"'),
        ({"target": "y", "criterion": "squared_error"}, ValueError, "has classes"),
        ({"target": "n", "criterion": "gini"}, ValueError, 'task="classify"'),
        ({"target": "n", "pessimistic": True}, ValueError, 'task="classify"'),
        ({"target": "n", "probabilities": True}, ValueError, 'task="classify"'),
        ({"target": "y", "probabilities": [1]}, ValueError, "not a valid"),
        ({"target": "y", "task": "regress"}, TypeError, "numeric target"),
        ({"target": "list"}, TypeError, "labels or numbers"),
        ({"target": "y", "by": "y"}, ValueError, "both"),
        ({"target": "y", "max_depth": -1}, ValueError, "max_depth"),
    ],
)
def test_invalid_options_raise_before_collect(options, error, message):
    frame = pl.LazyFrame({"x": [1], "y": ["a"], "n": [1], "list": [[1]]})
    with pytest.raises(error, match=message):
        frame.mine.decision_tree("x", **options)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.inf, 1.0, '"x" holds infinity'),
        (1.0, np.inf, '"y" holds infinity'),
        (1.0, 1e300, "span"),
    ],
)
def test_out_of_range_values_are_rejected(x, y, message):
    with pytest.raises(ValueError, match=message):
        fit_tree(pl.DataFrame({"x": [0.0, x], "y": [0.0, y]}))


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("name", "target", "repeats"),
    [
        ("tables/iris", "species", 10),
        ("tables/wine", "class", 20),
        ("tables/titanic", "survived", 5),
        ("tables/adult", "income", 1),
        ("points/letter", "label", 1),
        ("points/shuttle", "label", 1),
    ],
)
def test_accuracy_is_within_a_point_of_scikit_learn(data, name, target, repeats):
    frame = pl.read_parquet(data / f"{name}.parquet").drop_nulls(target)
    x, y = frame.drop(target).to_dummies(cs.string()).to_numpy(), frame[target].to_numpy()
    step = pm.DecisionTree(cs.all(), target=target, task="classify")
    accuracies, reference_accuracies = [], []
    for seed in range(repeats):
        for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(x, y):
            predictions = frame[test].mine.apply(frame[train].mine.fit(step))["prediction"]
            accuracies.append(np.mean(predictions.to_numpy() == y[test]))
            reference = DecisionTreeClassifier(random_state=seed).fit(x[train], y[train])
            reference_accuracies.append(reference.score(x[test], y[test]))
    assert np.mean(accuracies) >= np.mean(reference_accuracies) - 0.01


def test_confidence_without_pessimistic_pruning_is_rejected():
    with pytest.raises(ValueError, match="`confidence` would be ignored"):
        pm.DecisionTree("x", target="y", confidence=0.1)
