import math

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from scipy import stats
from sklearn.neighbors import LocalOutlierFactor

import polars_mine as pm
from tests.neighbors.datasets import load_dataset, make_blobs
from tests.reference import neighbors as naive

parametrize_methods = pytest.mark.parametrize("method", ["zscore", "iqr", "knn", "lof", "cluster"])


def compute_scores(frame, **options):
    return pl.DataFrame(frame).mine.outliers(cs.all(), **options)["outlier_score"].to_list()


def test_robust_z_score_of_the_most_extreme_value():
    frame = make_blobs(3, 50)
    x = frame.to_numpy()
    z = (x - np.median(x, axis=0)) / stats.median_abs_deviation(x, scale="normal")
    assert compute_scores(frame) == pytest.approx(np.abs(z).max(axis=1))


def test_iqr_flags_what_a_box_plot_does():
    x = np.random.default_rng(0).standard_t(2, (200, 2))
    low, high = np.quantile(x, [0.25, 0.75], axis=0)
    lower, upper = low - 1.5 * (high - low), high + 1.5 * (high - low)
    frame = pl.DataFrame({"v": x})
    flags = frame.mine.outliers("v", method="iqr")["outlier"]
    assert flags.to_list() == ((x < lower) | (x > upper)).any(axis=1).tolist()
    model = frame.mine.fit(pm.Outliers("v", method="iqr"))
    assert model.summary().rows() == [(200, flags.sum(), 1.5)]
    bounds = model.summary(view="bounds")
    assert bounds["column"].to_list() == ["v[0]", "v[1]"]
    np.testing.assert_allclose(bounds["lower", "upper"], np.column_stack([lower, upper]))


def test_constant_and_nearly_constant_columns():
    nearly_constant = {"x": [0.1] * 9 + [5.1], "constant": [7] * 10}
    assert compute_scores(nearly_constant) == pytest.approx(
        [0] * 9 + [5 / 0.9 * math.sqrt(2 / math.pi)]
    )
    assert compute_scores(nearly_constant, method="iqr") == [0] * 9 + [math.inf]


@pytest.mark.parametrize("sample", ["plane", "gower"])
def test_neighbor_scores_from_their_definitions(sample):
    frame, options, matrix = load_dataset(sample)
    assert compute_scores(frame, method="knn", k=9, **options) == np.sort(matrix)[:, 8].tolist()
    expected = naive.compute_local_outlier_factors(matrix, 30)
    assert compute_scores(frame, method="lof", k=30, **options) == pytest.approx(expected)


def test_local_outlier_factor_matches_scikit_learn():
    training_rows, new_rows = make_blobs(3, 150), make_blobs(3, 30, seed=1)
    sklearn_model = LocalOutlierFactor(novelty=True).fit(training_rows.to_numpy())
    assert compute_scores(training_rows, method="lof") == pytest.approx(
        -sklearn_model.negative_outlier_factor_
    )
    actual = new_rows.mine.apply(training_rows.mine.fit(pm.Outliers(cs.all(), method="lof")))
    np.testing.assert_allclose(
        actual["outlier_score"], -sklearn_model.score_samples(new_rows.to_numpy())
    )
    assert actual["outlier"].to_list() == (sklearn_model.predict(new_rows.to_numpy()) < 0).tolist()


def test_local_outlier_factor_is_finite_next_to_duplicates():
    # The duplicates have the k-distance 0.5, so the mean reachabilities are 0.5, 1 and 1.5.
    assert compute_scores({"x": [1, 1, 1, 2, 3]}, method="lof", k=2) == pytest.approx(
        [1, 1, 1, 2, 2.25]
    )
    assert compute_scores({"x": [0] * 25 + [20]}, method="lof") == pytest.approx([1] * 25 + [2])
    assert compute_scores({"x": [7] * 4}, method="lof", k=2) == [1] * 4


@pytest.mark.parametrize("duplicate_count", [4, 1000])
@pytest.mark.parametrize("options", [{"method": "lof", "k": 3}, {"method": "iqr"}])
def test_duplicates_do_not_hide_the_outlier(duplicate_count, options):
    frame = pl.DataFrame({"x": [5.0] * duplicate_count + [5.1, 5.2, 5.3, 5.4, 5.5, 5.6, 90]})
    step = pm.Outliers("x", contamination=1 / frame.height, **options)
    for result in (
        step.bind_schema(frame.schema).fit_transform_eager(frame),
        frame.mine.apply(frame.mine.fit(step)),
    ):
        assert result["outlier_score"].is_finite().all()
        assert result.filter("outlier")["x"].to_list() == [90]


@pytest.mark.parametrize("method", ["zscore", "iqr"])
def test_rounding_error_is_not_an_outlier(method):
    values = [0.3] * 99 + [0.1 + 0.2]
    assert compute_scores({"x": values}, method=method) == [0] * 100
    result = pl.DataFrame({"x": [*values, 0.4]}).mine.outliers("x", method=method)
    assert result["outlier"].arg_true().to_list() == [100]


def test_evenly_spaced_floats_have_no_distance_outlier():
    frame = pl.DataFrame({"x": np.arange(200) * 0.1})
    assert not frame.mine.outliers("x", method="knn", k=1)["outlier"].any()


def test_column_scores_and_bounds_of_large_integers_and_times():
    values = pl.Series("x", [1, 2, 3, 4, 14])
    assert compute_scores({"x": values + 2**60}, method="iqr") == [0.5, 0, 0, 0, 5]
    times = values.cast(pl.Date).cast(pl.Datetime("ns")).to_frame()
    bounds = times.mine.fit(pm.Outliers("x", method="iqr")).summary(view="bounds")
    assert bounds.rows() == [("x", -1, 7)]


def test_outliers_are_excluded_from_the_center_fit():
    frame = pl.DataFrame({"x": [0, 1, 2, 10, 11, 12]})
    assert compute_scores(frame, method="cluster", k=2) == [1, 0, 1, 1, 0, 1]
    injected = pl.concat([frame, pl.DataFrame({"x": [1011, 100_011]})])
    assert compute_scores(injected, method="cluster", k=2) == [1, 0, 1, 1, 0, 1, 1000, 100_000]


@parametrize_methods
def test_injected_outliers_are_recovered_in_fit_and_apply(method):
    generator = np.random.default_rng(0)
    injected = generator.choice([-1, 1], (6, 3)) * generator.uniform(10, 100, (6, 3))
    frame = pl.DataFrame(np.vstack([generator.normal(size=(294, 3)), injected]))
    step = pm.Outliers(cs.all(), method=method)
    for actual in (
        frame.mine.outliers(cs.all(), method=method),
        frame.mine.apply(frame[:250].mine.fit(step)),
    ):
        assert actual["outlier"][294:].all() and actual["outlier"][:294].mean() < 0.1
    flags = frame.mine.outliers(cs.all(), method=method, contamination=0.02)["outlier"]
    assert flags.arg_true().to_list() == list(range(294, 300))


@parametrize_methods
def test_flags_are_shift_and_scale_invariant(method):
    x = np.round(np.random.default_rng(0).standard_t(2, (100, 2)) * 64)
    flags = [
        pl.DataFrame(values).mine.outliers(cs.all(), method=method)["outlier"].to_list()
        for values in (x, x + 1.7e9, x * 2.0**-60)
    ]
    assert any(flags[0]) and flags[0] == flags[1] == flags[2]


@parametrize_methods
def test_groups_with_one_row_or_none(method):
    frame = pl.DataFrame({"g": [1, 2, 3, 3], "x": [None, 1, 2, 4]})
    options = {"method": method, "by": "g", "k": 1 if method == "cluster" else None}
    actual = frame.mine.outliers("x", **options)
    single_row_flag = None if method in ("knn", "lof") else False
    assert actual["outlier"].to_list() == [None, single_row_flag, False, False]
    model = frame.mine.fit(pm.Outliers("x", **options))
    assert pl.DataFrame({"g": [1], "x": [0]}).mine.apply(model).row(0) == (1, 0, None, None)


def test_threshold_name_and_expression():
    frame = pl.DataFrame({"g": [1, 1, 1, 2, 2], "x": [0, 1, 4, 0, 2]})
    options = {"method": "knn", "k": 1, "threshold": 2, "name": "odd"}
    actual = frame.mine.outliers("x", by="g", **options)["odd_score", "odd"]
    assert actual.rows() == [(1, False), (1, False), (3, True), (2, False), (2, False)]
    assert frame.select(pl.col("x").mine.outliers(**options).over("g")).unnest("x").equals(actual)


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        ("x", {"method": "LOF"}, ValueError, 'mean "lof"'),
        ("x", {"k": 3}, ValueError, "`k` would be ignored"),
        ("x", {"method": "iqr", "scale": "log"}, ValueError, "`scale` would be ignored"),
        ("x", {"method": "lof", "seed": 1}, ValueError, "`seed` would be ignored"),
        ("x", {"threshold": 1, "contamination": 0.1}, ValueError, "got both"),
        ("x", {"contamination": 5}, ValueError, "`contamination`"),
        ("x", {"method": "cluster", "metric": "gower"}, ValueError, "`metric`"),
        ("kind", {}, TypeError, '"kind" is String'),
    ],
)
def test_invalid_arguments_raise_before_collect(columns, options, error, message):
    with pytest.raises(error, match=message):
        pl.LazyFrame({"x": [1], "kind": ["a"]}).mine.outliers(columns, **options)


def test_only_column_methods_have_bounds():
    model = pl.DataFrame({"x": [1, 2]}).mine.fit(pm.Outliers("x", method="knn"))
    with pytest.raises(ValueError, match="have bounds"):
        model.summary(view="bounds")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "lof", "k": 2},
        {"method": "knn", "column_weights": [1, 2, 3]},
        {"method": "knn", "metric": "mahalanobis"},
        {"method": "knn", "metric": "hamming"},
    ],
)
def test_saved_models_keep_exact_origins(options, tmp_path):
    values = pl.Series([1, 2, 4, 8, 16, 32, 64, 999])
    times = (values + 17 * 10**17).cast(pl.Datetime("ns"))
    frame = pl.DataFrame({"id": values + 2**60, "time": times, "small": values % 3})
    model = frame[:-1].mine.fit(pm.Outliers(cs.all(), **options))
    model.save(tmp_path / "model")
    actual = frame.mine.apply(pm.load(tmp_path / "model"))
    assert actual.equals(frame.mine.apply(model))
    assert actual["outlier_score"][-1] == actual["outlier_score"].max() > 0
