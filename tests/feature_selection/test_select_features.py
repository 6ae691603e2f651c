from functools import cache
from typing import get_args

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.feature_selection import f_classif, f_regression

import polars_mine as pm
from polars_mine.feature_selection.options import SelectionMethod
from polars_mine.feature_selection.wrappers import SUBSET_SEARCHES, SubsetSearchState
from tests.reference import feature_selection as naive

METHODS = get_args(SelectionMethod)
LABELS = st.sampled_from([*"pqrs", None])
NUMBERS = st.none() | st.integers(-5, 5)


def rank_all_features(frame, **options):
    return frame.mine.select_features(cs.all(), **{"target": "y"} | options)


def create_method_options(method, fold_count):
    """Return `method`, with `folds` if it is a wrapper."""
    return {"method": method} | ({"folds": fold_count} if method in SUBSET_SEARCHES else {})


def compute_scores(frame, **options):
    return dict(rank_all_features(frame, **options).select("feature", "score").rows())


def list_selected(frame, **options):
    return rank_all_features(frame, **options).filter("selected")["feature"].to_list()


def generate_frame(row_count=120, classes=True):
    """The target depends on a, less on b, and not on c. d is nearly a."""
    generator = np.random.default_rng(0)
    a, b, c, noise, jitter = (generator.normal(size=(5, row_count)) * 64).round()
    y = 2 * a + b + noise / 2
    frame = pl.DataFrame({"a": a, "b": b, "c": c, "d": a + (jitter / 4).round()})
    return frame.with_columns(y=np.where(y > 0, "up", "down") if classes else y)


@given(rows=st.lists(st.tuples(LABELS, NUMBERS, LABELS, NUMBERS), min_size=1, max_size=25))
def test_filters_equal_their_definitions(rows):
    schema = {"label": pl.String, "number": pl.Int64, "y": pl.String, "size": pl.Int64}
    frame = pl.DataFrame(rows, schema, orient="row")
    columns = frame.to_dict(as_series=False)
    for target, task in (("y", "classify"), ("size", "regress")):
        for name, score in compute_scores(
            frame, target=target, task=task, method="correlation"
        ).items():
            assert score == pytest.approx(
                naive.compute_correlation(columns[name], columns[target]), abs=1e-7
            )
    xs, ys = naive.drop_incomplete_pairs(columns["label"], columns["y"])
    for method in ("information_gain", "gain_ratio", "chi_squared") if xs else ():
        assert compute_scores(frame, method=method)["label"] == pytest.approx(
            getattr(naive, f"compute_{method}")(xs, ys)
        )


def test_anova_and_variance_match_scikit_learn_and_numpy():
    classes, numbers = (
        generate_frame().with_columns(y=pl.int_range(120) % 3),
        generate_frame(classes=False),
    )
    x = classes.drop("y").to_numpy()
    for frame, method, expected in [
        (classes, "anova", f_classif(x, classes["y"])[0]),
        (numbers, "anova", f_regression(x, numbers["y"].to_numpy())[0]),
        (numbers, "variance", x.var(axis=0, ddof=1)),
    ]:
        assert compute_scores(frame, method=method) == pytest.approx(dict(zip("abcd", expected)))


@pytest.mark.parametrize("method", ["information_gain", "gain_ratio", "chi_squared"])
def test_numbers_are_scored_by_their_bins(method):
    frame = generate_frame().with_columns(pl.when(pl.col("c") < 50).then("a"))
    bins = frame.mine.discretize(cs.float(), method="mdl", target="y")
    expected = {name: score or 0 for name, score in compute_scores(bins, method=method).items()}
    assert compute_scores(frame, method=method) == pytest.approx(expected)
    assert expected["a"] > 0 == expected["c"]


def test_information_gain_on_iris_follows_the_published_cuts(data):
    iris = pl.read_parquet(data / "tables/iris.parquet").rename({"species": "y"})
    actual, cuts = compute_scores(iris), [(5.55, 6.15), (2.95, 3.35), (2.45, 4.75), (0.8, 1.75)]
    for series, edges in zip(iris.drop("y"), cuts):
        bins = np.digitize(series, edges).tolist()
        assert actual[series.name] == pytest.approx(
            naive.compute_information_gain(bins, iris["y"].to_list())
        )


@pytest.mark.parametrize("method", [m for m in METHODS if m != "variance"])
@pytest.mark.parametrize("row_count", [6, 40])
def test_a_perfect_feature_is_first_and_a_constant_one_last(method, row_count):
    row = pl.int_range(row_count)
    frame = pl.select(
        constant=row * 0 + 0.1, noise=row // 2 * 7 % 5, perfect=row % 2 * 0.1, y=row % 2 == 0
    )
    ranking = rank_all_features(frame, k=3, **create_method_options(method, 3))
    assert ranking["feature"].to_list() == ["perfect", "noise", "constant"]
    assert ranking.select("rank", "selected").rows() == [(1, True), (2, True), (3, False)]
    assert ranking["score"][2] in (0, None)
    assert method != "anova" or ranking["score"][0] == np.inf


@pytest.mark.parametrize("method", ["correlation", "anova", "information_gain", "redundancy"])
@pytest.mark.parametrize(
    "change", [lambda x: x + 1.7e9, lambda x: x * 2.0**-600, lambda x: x * 2.0**600]
)
def test_shifting_or_scaling_changes_no_score(method, change):
    frame = generate_frame()
    transformed = frame.with_columns(change(cs.float()))
    assert_frame_equal(
        rank_all_features(transformed, method=method),
        rank_all_features(frame, method=method),
        rel_tol=1e-12,
    )


def test_k_min_score_and_max_correlation_each_narrow_the_selection():
    frame = generate_frame(classes=False).with_columns(d=pl.col("a") - pl.col("b") / 8)
    assert list_selected(frame) == ["a", "d", "b", "c"]
    assert list_selected(frame, k=2) == ["a", "d"]
    assert list_selected(frame, min_score=compute_scores(frame)["b"]) == ["a", "d", "b"]
    assert list_selected(frame, k=2, max_correlation=0.9) == ["a", "b"]
    assert list_selected(frame, method="redundancy") == ["a", "b", "c"]
    assert "c" not in list_selected(generate_frame())


def test_only_selected_features_make_others_redundant():
    a, b = np.random.default_rng(0).normal(size=(2, 200))
    frame = pl.DataFrame({"first": 3 * a, "between": a + b, "last": b})
    assert list_selected(frame, target=None, max_correlation=0.5) == ["first", "last"]


def test_redundancy_with_no_target_selects_the_least_correlated_first():
    frame = generate_frame().with_columns(again=pl.col("y") + "!")
    ranking, columns = (
        rank_all_features(frame, target=None, method="redundancy"),
        frame.to_dict(as_series=False),
    )
    order = ranking["feature"].to_list()
    for index, (name, score, _, is_selected) in enumerate(ranking.iter_rows()):
        max_correlation = max(
            (
                naive.compute_correlation(columns[name], columns[previous])
                for previous in order[:index]
            ),
            default=0,
        )
        assert (score, is_selected) == (pytest.approx(1 - max_correlation), max_correlation <= 0.9)
    assert ranking["score"].is_sorted(descending=True) and order[-2:] == ["d", "again"]


def test_tree_scores_are_the_importances_of_the_given_tree():
    frame, tree = generate_frame(), pm.DecisionTree(cs.all(), target="y", max_depth=2)
    expected = dict(frame.mine.fit(tree).summary(view="importances").rows())
    assert compute_scores(frame, target=None, method="tree", predictor=tree) == expected


@pytest.mark.parametrize("method", SUBSET_SEARCHES)
@pytest.mark.parametrize(("k", "penalty"), [(None, None), (None, 0.15), (1, None), (4, None)])
def test_searches_equal_the_reference_in_every_group(method, k, penalty):
    generator, bits = np.random.default_rng(0), 1 << np.arange(6)
    sizes = np.bitwise_count(np.arange(64)).astype(np.int64)
    table = (generator.integers(0, 6, (60, 64)) + sizes) / 10  # coarse, so that there are ties
    correlations = generator.random((60, 6))
    correlations[::3, 2] = np.nan
    state = SubsetSearchState(
        lambda group, subsets: table[group, subsets @ bits], correlations, k, penalty
    )
    SUBSET_SEARCHES[method](state)
    for group_scores, group_correlations, best in zip(table, correlations, state.best_subsets):
        features = sorted(
            np.flatnonzero(group_correlations >= 0),
            key=lambda f, group_correlations=group_correlations: -group_correlations[f],
        )
        expected = getattr(naive, f"search_{method}")(
            features,
            lambda subset, group_scores=group_scores: group_scores[bits[list(subset)].sum()],
            k,
            penalty or 0,
        )
        assert set(np.flatnonzero(best)) == expected


@pytest.mark.parametrize("classes", [True, False])
def test_a_wrapper_scores_what_each_feature_adds_under_evaluate(classes):
    frame = generate_frame(classes=classes)

    @cache
    def compute_score(subset):
        folds = frame.mine.evaluate(pm.KNN(sorted(subset), target="y"), folds=3, seed=1)
        if classes:
            return folds["accuracy"].mean()
        return 1 - (folds["rmse"] ** 2).mean() / frame["y"].var(ddof=0)

    options = {"method": "exhaustive", "k": 2, "folds": 3, "seed": 1}
    ranking = rank_all_features(frame, predictor=pm.KNN(cs.all(), target="y"), **options)
    best = naive.search_exhaustive("abcd", compute_score, 2)
    assert set(ranking["feature"][:2]) == best and ranking["selected"].to_list() == [
        True,
        True,
        False,
        False,
    ]
    for name, contribution in ranking.select("feature", "score").rows():
        assert contribution == pytest.approx(
            compute_score(best | {name}) - compute_score(best - {name})
        )


def test_only_a_wrapper_detects_a_feature_interaction():
    p, q, noise = np.random.default_rng(0).random((3, 100)) < 0.5
    frame = pl.DataFrame({"noise": noise, "p": p, "q": q, "y": p ^ q})
    assert max(compute_scores(frame).values()) < 0.05
    assert sorted(list_selected(frame, method="backward")) == ["p", "q"]


def test_a_wrapper_gains_nothing_from_rows_that_get_no_prediction():
    frame = generate_frame().select(
        "a", "y", rare=pl.when(pl.int_range(120) < 20).then(pl.col("y") == "up")
    )
    assert list_selected(frame, predictor=pm.KNN("a", target="y", k=1), k=1) == ["a"]


@pytest.mark.parametrize("method", METHODS)
def test_groups_of_every_kind_equal_a_loop(method):
    group = pl.Series([0] * 25 + [1] * 20 + [2] * 12 + [3] * 2 + [4])
    frame = generate_frame(60).drop("d").with_columns(g=group)
    frame = frame.with_columns(
        pl.when(pl.col("g") != 1).then("a"),
        pl.when(pl.col("g") != 2).then("b").otherwise(1),
        pl.when(pl.col("g") != 3).then("y"),
    ).sample(fraction=1, shuffle=True, seed=0)
    grouped_result = rank_all_features(frame, by="g", **create_method_options(method, 2))
    single_results = [
        rank_all_features(frame.filter(g=g).drop("g"), **create_method_options(method, 2))
        for g in range(5)
    ]
    assert_frame_equal(grouped_result.drop("g"), pl.concat(single_results))
    assert grouped_result["g"].unique().to_list() == [0, 1, 2, 4]


@pytest.mark.compiled
def test_two_nominal_columns_with_100_000_values():
    frame = pl.select(x=pl.int_range(100_000), y=-pl.int_range(100_000)).cast(pl.String)
    assert compute_scores(frame) == pytest.approx({"x": np.log2(100_000)})


@pytest.mark.parametrize("method", ["correlation", "forward"])
def test_the_step_narrows_an_array_and_drops_a_column(method):
    flat_frame = generate_frame(classes=False)
    frame = flat_frame.select("d", "y", v=pl.concat_arr("a", "c", "b")).with_columns(d=1)
    model = frame.mine.fit(pm.SelectFeatures(["d", "v"], target="y", method=method, k=2))
    assert model.summary()["feature"].to_list() == ["v[0]", "v[2]", "v[1]", "d"]
    assert_frame_equal(frame.mine.apply(model), flat_frame.select("y", v=pl.concat_arr("a", "b")))


def test_the_step_nulls_a_column_in_the_groups_that_do_not_select_it():
    frame = pl.DataFrame({"g": [1, 1, 2, 2], "a": [0, 1, 5, 5], "b": [5, 5, 0, 1], "c": 0})
    result = frame.mine.apply(frame.mine.fit(pm.SelectFeatures(cs.all(), by="g")))
    assert result.rows() == [(1, 0, None), (1, 1, None), (2, None, 0), (2, None, 1)]


def test_a_later_step_may_name_the_columns_that_are_dropped():
    steps = (
        pm.SelectFeatures(list("abc"), target="y", k=2),
        pm.DecisionTree(list("abc"), target="y"),
    )
    assert generate_frame().mine.fit(*steps).steps[1].columns == ("a", "b")
    assert generate_frame().lazy().mine.evaluate(*steps, folds=2).collect()["accuracy"].mean() > 0.7


def test_the_components_of_selected_columns_can_be_inverted():
    frame = generate_frame()
    model = frame.mine.fit(pm.SelectFeatures(cs.float(), target="y", k=2), pm.PCA(cs.float()))
    reconstructed = model.invert(frame.mine.apply(model).drop("a", "d"))
    assert_frame_equal(reconstructed, frame.select("y", "a", "d"), abs_tol=1e-9)


@pytest.mark.parametrize("names", [("", "*", "^a$"), ("*", "^a$", ""), ("^a$", "", "*")])
@pytest.mark.parametrize("method", ["information_gain", "tree", "forward"])
def test_special_column_names_are_literal(names, method):
    frame = generate_frame(20).select("a", "y", g=pl.int_range(20) % 2)
    renamed_frame = pl.DataFrame(dict(zip(names, frame)))
    actual = renamed_frame.mine.select_features(
        names[0], target=names[1], by=names[2], **create_method_options(method, 2)
    )
    assert actual["score"].equals(
        rank_all_features(frame, by="g", **create_method_options(method, 2))["score"]
    )


@pytest.mark.compiled
def test_selecting_inside_the_folds_does_not_leak():
    x = np.random.default_rng(0).normal(size=(60, 400))
    frame = pl.DataFrame(x, orient="row").with_columns(y=pl.int_range(60) % 2 == 0)
    select, knn = (
        pm.SelectFeatures(cs.all(), target="y", method="anova", k=15),
        pm.KNN(cs.all(), target="y"),
    )
    assert frame.mine.evaluate(select, knn, folds=4)["accuracy"].mean() < 0.6
    assert (
        frame.mine.apply(frame.mine.fit(select)).mine.evaluate(knn, folds=4)["accuracy"].mean()
        > 0.7
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "chi2"}, ValueError, "chi_squared"),
        ({"method": "anova", "target": None}, ValueError, "requires `target`"),
        ({"method": "anova"}, TypeError, '"label" is String'),
        ({"target": None}, TypeError, '"y" is String'),
        ({"method": "gain_ratio", "target": "a"}, ValueError, "requires classes"),
        ({"method": "forward", "max_correlation": 0.5}, ValueError, "ignores `max_correlation`"),
        ({"method": "exhaustive", "max_subsets": 30}, pm.LimitError, "max_subsets"),
        ({"method": "backward", "max_subsets": 14}, pm.LimitError, "max_subsets"),
        ({"predictor": pm.PCA("a")}, TypeError, "must be pm.DecisionTree"),
        ({"predictor": pm.KNN("a", target="y"), "method": "tree"}, TypeError, "DecisionTree"),
        (
            {"predictor": pm.KNN("a", target="y"), "method": "anova"},
            ValueError,
            "ignores `predictor`",
        ),
        ({"predictor": pm.KNN("a", target="b")}, ValueError, "same column"),
        ({"predictor": pm.KNN("a", target="y", by="b")}, ValueError, "not to its"),
        ({"predictor": pm.KNN("a", target="y")}, TypeError, '"label"'),
        ({"by": "y"}, ValueError, "both"),
        ({"k": 0}, ValueError, "at least 1"),
    ],
)
def test_invalid_options_raise_before_collect(options, error, message):
    with pytest.raises(error, match=message):
        rank_all_features(generate_frame().lazy().with_columns(label=pl.lit("p")), **options)


def test_a_search_that_runs_past_max_subsets_stops():
    with pytest.raises(pm.LimitError, match="max_subsets"):
        rank_all_features(generate_frame(), method="forward", max_subsets=5)


@pytest.mark.parametrize(
    "options", [{"folds": 3}, {"seed": 1}, {"max_subsets": 9}, {"task": "classify"}]
)
def test_an_ignored_option_is_rejected(options):
    with pytest.raises(ValueError, match="would be ignored"):
        pm.SelectFeatures("x", method="variance", **options)
