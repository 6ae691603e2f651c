"""Decision trees, evaluation, feature selection and PCA against scikit-learn."""

from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

import polars_mine as pm
from benchmarks.harness import ComparisonBenchmark, Implementation, read_dataset


def generate_table(row_count, column_count, has_classes=True):
    """Distinct rows, whose target depends on a few columns and on noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count))
    y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3] + 0.5 * rng.normal(size=row_count)
    label = np.array(["low", "middle", "high"])[np.digitize(y, [-0.7, 0.7])] if has_classes else y
    return pl.DataFrame(x, orient="row").with_columns(label=label)


def prepare_our_tree(load_frame, max_depth):
    frame = load_frame()
    task = "regress" if frame["label"].dtype.is_float() else "classify"
    step = pm.DecisionTree(cs.all(), target="label", task=task, max_depth=max_depth)

    def compute_leaf_impurity(model):
        leaves = model.summary(view="nodes").filter("is_leaf")
        return (leaves["impurity"] * leaves["count"]).sum() / frame.height

    return Implementation(lambda: frame.mine.fit(step), compute_leaf_impurity)


def to_sklearn_arrays(frame, dtype=np.float32):
    """Return scikit-learn's fastest input: a column-major matrix and integer classes."""
    x, y = np.asfortranarray(frame.drop("label").to_numpy(), dtype), frame["label"].to_numpy()
    return x, y if frame["label"].dtype.is_float() else np.unique(y, return_inverse=True)[1]


def prepare_sklearn_tree(load_frame, max_depth):
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    x, y = to_sklearn_arrays(load_frame())
    estimator_class = DecisionTreeRegressor if y.dtype == np.float64 else DecisionTreeClassifier

    def compute_leaf_impurity(model):
        tree = model.tree_
        return (tree.impurity * tree.n_node_samples)[tree.children_left < 0].sum() / len(y)

    return Implementation(
        lambda: estimator_class(max_depth=max_depth, random_state=0).fit(x, y),
        compute_leaf_impurity,
    )


def define_tree_benchmark(case, load_frame, max_depth=None):
    return ComparisonBenchmark(
        "decision tree",
        case,
        partial(prepare_our_tree, load_frame, max_depth),
        {"scikit-learn": partial(prepare_sklearn_tree, load_frame, max_depth)},
        target=5,
        # scikit-learn splits Float32 values, and breaks ties at random.
        compare_results=partial(np.isclose, rtol=2e-3, atol=1e-9),
    )


def prepare_our_evaluation(load_frame, method):
    frame, tree = load_frame(), pm.DecisionTree(cs.all(), target="label")
    return Implementation(
        lambda: frame.mine.evaluate(tree, method=method), lambda folds: folds["accuracy"].mean()
    )


def prepare_sklearn_evaluation(load_frame, method):
    from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    (x, y), tree = to_sklearn_arrays(load_frame()), DecisionTreeClassifier(random_state=0)
    folds = (
        StratifiedKFold(10, shuffle=True, random_state=0) if method == "kfold" else LeaveOneOut()
    )
    return Implementation(lambda: cross_val_score(tree, x, y, cv=folds, n_jobs=-1), np.mean)


def define_evaluation_benchmark(case, load_frame, method):
    prepare_ours, prepare_peer = (
        partial(prepare, load_frame, method)
        for prepare in (prepare_our_evaluation, prepare_sklearn_evaluation)
    )
    # The two use different folds, and break ties differently.
    compare_results = partial(np.isclose, atol=0.03)
    return ComparisonBenchmark(
        "evaluate",
        case,
        prepare_ours,
        {"scikit-learn": prepare_peer},
        target=1,
        compare_results=compare_results,
    )


def prepare_our_selection(load_frame, method):
    frame = load_frame()

    def get_selected_indices(ranking):
        return sorted(map(frame.columns.index, ranking.filter("selected")["feature"]))

    return Implementation(
        lambda: frame.mine.select_features(cs.all(), target="label", method=method, k=2),
        get_selected_indices,
    )


def prepare_sklearn_selection(load_frame, method):
    from sklearn.feature_selection import SelectKBest, SequentialFeatureSelector
    from sklearn.tree import DecisionTreeClassifier

    (x, y), tree = (
        to_sklearn_arrays(load_frame(), np.float64),
        DecisionTreeClassifier(random_state=0),
    )
    selector = SelectKBest(k=2)
    if method == "forward":
        selector = SequentialFeatureSelector(tree, n_features_to_select=2, n_jobs=-1)
    return Implementation(
        lambda: selector.fit(x, y), lambda fitted: fitted.get_support(indices=True)
    )


def define_selection_benchmark(case, load_frame, method):
    prepare_ours, prepare_peer = (
        partial(prepare, load_frame, method)
        for prepare in (prepare_our_selection, prepare_sklearn_selection)
    )
    return ComparisonBenchmark(
        "select_features", case, prepare_ours, {"scikit-learn": prepare_peer}, target=1
    )


def generate_correlated_points(row_count, column_count):
    rng = np.random.default_rng(0)
    return (
        rng.normal(size=(row_count, column_count)) @ rng.normal(size=(column_count, column_count))
        + 5
    )


def prepare_our_pca(row_count, column_count, n_components):
    frame = pl.DataFrame(generate_correlated_points(row_count, column_count), orient="row")
    return Implementation(
        lambda: frame.mine.pca(cs.all(), n_components=n_components),
        lambda result: result.select(cs.starts_with("pc").std()).row(0),
    )


def prepare_sklearn_pca(row_count, column_count, n_components):
    from sklearn.decomposition import PCA

    x = generate_correlated_points(row_count, column_count)
    return Implementation(
        lambda: PCA(n_components).fit_transform(x), lambda scores: scores.std(axis=0, ddof=1)
    )


def define_pca_benchmark(case, *shape):
    peers = {"scikit-learn": partial(prepare_sklearn_pca, *shape)}
    return ComparisonBenchmark("pca", case, partial(prepare_our_pca, *shape), peers, target=1)


BENCHMARKS = [
    define_tree_benchmark("200k x 20, depth 12", partial(generate_table, 200_000, 20), 12),
    define_tree_benchmark("letter", partial(read_dataset, "points/letter")),
    define_tree_benchmark("shuttle", partial(read_dataset, "points/shuttle")),
    define_tree_benchmark(
        "regression, 100k x 10, depth 12", partial(generate_table, 100_000, 10, False), 12
    ),
    define_evaluation_benchmark(
        "a tree, 10 folds, letter", partial(read_dataset, "points/letter"), "kfold"
    ),
    define_evaluation_benchmark(
        "a tree, leave-one-out, 300 x 5", partial(generate_table, 300, 5), "leave_one_out"
    ),
    define_selection_benchmark("ANOVA F, 500k x 20", partial(generate_table, 500_000, 20), "anova"),
    define_selection_benchmark(
        "forward, a tree, 2 of 8, 5k rows", partial(generate_table, 5000, 8), "forward"
    ),
    define_pca_benchmark("5M x 8, 2 components", 5_000_000, 8, 2),
    define_pca_benchmark("500k x 50, 10 components", 500_000, 50, 10),
    define_pca_benchmark("50k x 400, 20 components", 50_000, 400, 20),
]
