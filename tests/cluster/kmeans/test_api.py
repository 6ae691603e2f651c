from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from polars.exceptions import ColumnNotFoundError
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.cluster.kmeans import lloyd
from polars_mine.kernels.kmeans import barrier
from tests.cluster.kmeans.datasets import make_blobs, make_frame
from tests.reference import kmeans as naive

INIT_METHODS = ("kmeans++", "random", "farthest", "hierarchical")
REFERENCE_SSE = {
    "s1": (15, 8.917650e12),
    "a3": (50, 2.893742e10),
    "unbalance": (8, 2.144921e11),
    "birch1": (100, 9.277286e13),
}


def fit_labels(x, *args, **options):
    return make_frame(x).mine.kmeans("v", *args, **options)["cluster"].to_numpy()


def test_friends_dataset_matches_expected_clusters():
    age = [55, 43, 37, 82, 23, 46, 38, 50, 29, 42]
    friends = pl.DataFrame({"age": age, "education": [1.0, 2, 5, 3, 3.2, 5, 4.2, 4, 4.5, 4.1]})
    for seed in range(5):
        actual = friends.mine.kmeans(cs.all(), k=4, scale="zscore", distance="d", seed=seed)
        assert actual["cluster"].to_list() == [2, 2, 1, 3, 0, 1, 1, 1, 0, 1]
        assert (actual["d"] ** 2).sum() == pytest.approx(2.169425, abs=1e-6)


@given(st.permutations(range(6)), st.integers(0, 1000), st.sampled_from(INIT_METHODS))
def test_numbering_is_independent_of_seed_and_row_order(order, seed, init):
    x = np.array([0, 1, 2, 10, 11, 30])[order]
    assert_array_equal(fit_labels(x, 3, seed=seed, init=init), np.array([0, 0, 0, 1, 1, 2])[order])


@pytest.mark.parametrize("k", [3, 9])
@pytest.mark.parametrize("init", INIT_METHODS)
def test_too_few_distinct_rows_warn(k, init):
    with pytest.warns(UserWarning, match=f"found 2 of the k={k} clusters"):
        assert fit_labels([2, 2, 2, 9, 9], k, init=init).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize(("column_count", "iteration_count"), [(2, 1), (3, 4), (17, 30)])
def test_iterations_match_lloyd_reference(metric, column_count, iteration_count):
    x, _ = make_blobs(150, column_count, 5, spacing=1)
    labels, centers = naive.run_lloyd(x, x[:5], iteration_count, metric)
    step = pm.KMeans("v", init=x[:5], metric=metric, refine=False, max_iter=iteration_count, tol=0)
    model = make_frame(x).mine.fit(step)
    assert_allclose(model.summary()["v"].to_numpy(), centers, atol=1e-12)
    assert_array_equal(make_frame(x).mine.apply(model)["cluster"], labels)


@given(st.lists(st.tuples(*[st.integers(0, 6)] * 2), min_size=1, max_size=25), st.integers(1, 5))
def test_result_is_a_fixed_point_even_with_ties(rows, k):
    k = min(k, len(set(rows)))
    labels = fit_labels(rows, k, tol=0)
    centers = naive.compute_means(rows, labels)
    losses = naive.compute_losses(rows, centers)
    assert len(centers) == k
    assert_allclose(losses[np.arange(len(rows)), labels], losses.min(axis=1), atol=1e-9)
    assert (np.diff(centers[:, 0]) >= -1e-12).all()


@pytest.mark.compiled
@pytest.mark.parametrize("name", ["s1", "a3", "letter", "pendigits", "covertype_15k"])
def test_lloyd_matches_scikit_learn(data, name):
    from sklearn.cluster import KMeans

    x = pl.read_parquet(data / f"points/{name}.parquet").select(cs.starts_with("x")).to_numpy()
    # Perturb the integer-valued centers, so that no distances tie.
    initial_centers = (
        x[:: len(x) // 12][:12] + np.random.default_rng(0).random((12, x.shape[1])) / 1e3
    )
    expected = KMeans(12, init=initial_centers, max_iter=20, tol=0).fit(x).labels_
    assert_array_equal(
        fit_labels(x, init=initial_centers, refine=False, max_iter=20, tol=0), expected
    )


@pytest.mark.compiled
@pytest.mark.parametrize("name", REFERENCE_SSE)
def test_default_reaches_the_reference_sse(data, name):
    rows, (k, reference) = pl.read_parquet(data / f"points/{name}.parquet"), REFERENCE_SSE[name]
    for seed in range(10):
        actual = rows.mine.kmeans(["x0", "x1"], k=k, seed=seed, distance="d")
        assert (actual["d"] ** 2).sum() < 1.005 * reference


@pytest.mark.compiled
def test_coreset_preserves_small_distant_cluster():
    x = np.vstack([make_blobs(60_000, 2, 3)[0], [[900, 900], [901, 900]]])
    assert np.bincount(fit_labels(x, 4))[-1] == 2


def test_refinement_and_restarts_escape_local_minima():
    x, true_labels = make_blobs(120, 2, 12, spacing=300)
    assert naive.to_partition(fit_labels(x, 12, init="random")) == naive.to_partition(true_labels)
    single_run_labels, best_run_labels = (
        fit_labels(x, 12, init="random", refine=False, n_init=n_init) for n_init in (1, 8)
    )
    assert naive.compute_sse(x, best_run_labels) < naive.compute_sse(x, single_run_labels)


def test_empty_cluster_is_refilled_with_farthest_row():
    actual = fit_labels([0, 1, 2, 9], init=[[1.0], [500.0]], refine=False)
    assert actual.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "transform", [lambda x: x + 1.7e9, lambda x: x * 2.0**-60, lambda x: x * 2.0**400]
)
def test_labels_are_shift_and_scale_invariant(transform):
    x = np.round(make_blobs(100, 3, 4, spacing=1)[0] * 64) / 64
    assert_array_equal(fit_labels(transform(x), 6), fit_labels(x, 6))


def test_differences_below_float32_precision_are_resolved():
    x = np.array([0, 1, 2, 1e12, 1e12 + 1, 1e12 + 50, 1e12 + 51])
    assert fit_labels(x, 3).tolist() == [0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_weights_are_equivalent_to_repeated_rows(metric):
    x, weights = make_blobs(60, 2, 3)[0], np.arange(60) % 4
    options = {"init": x[1:4], "refine": False, "tol": 0, "metric": metric}
    weighted_model = make_frame(x, w=weights).mine.fit(pm.KMeans("v", weight="w", **options))
    repeated_model = make_frame(x.repeat(weights, axis=0)).mine.fit(pm.KMeans("v", **options))
    assert_frame_equal(weighted_model.summary().drop("size"), repeated_model.summary().drop("size"))
    weighted_result = make_frame(x, w=weights).mine.kmeans("v", weight="w", **options)
    assert_array_equal(
        weighted_result["cluster"], make_frame(x).mine.apply(repeated_model)["cluster"]
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("step", [pm.KMeans, pm.BisectingKMeans])
def test_apply_assigns_extreme_rows_to_nearest_center(step, metric):
    model = make_frame([0, 1, 10, 11, 20, 21]).mine.fit(step("v", k=3, metric=metric))
    assert make_frame([1e20, -1e20]).mine.apply(model)["cluster"].to_list() == [2, 0]


def test_init_model_preserves_cluster_numbers():
    original_frame = pl.DataFrame({"x": [0.0, 1, 10, 11], "y": [0.0, 0, 90, 90]})
    model = original_frame.mine.fit(pm.KMeans(["x", "y"], k=2))
    mirrored_frame = original_frame.with_columns(x=11 - pl.col("x"))
    assert mirrored_frame.mine.kmeans(["x", "y"], init=model)["cluster"].to_list() == [0, 0, 1, 1]
    assert mirrored_frame.mine.kmeans(["x", "y"], k=2)["cluster"].to_list() == [1, 1, 0, 0]


def test_series_accepts_initial_centers():
    for init in ([[9], [0]], pl.DataFrame({"x": [9, 0]})):
        assert pl.Series([1, 2, 8]).mine.kmeans(init=init).to_list() == [1, 1, 0]


def test_numbered_initial_centers_for_subset_of_groups():
    rows = pl.DataFrame({"g": list("aabb"), "x": [0, 9, 9, 0]})
    init = pl.DataFrame({"g": ["a", "a"], "cluster": [7, 3], "x": [1, 8]})
    assert rows.mine.kmeans("x", init=init, by="g")["cluster"].to_list() == [7, 3, 1, 0]


@pytest.mark.parametrize(
    "options",
    [{"scale": "zscore"}, {"metric": "mahalanobis"}, {"column_weights": [9, 1]}],
    ids=str,
)
def test_centers_are_in_input_units(options):
    x = make_blobs(90, 2, 3)[0] * [1, 1000] + 50
    rows = pl.DataFrame(x, ["a", "b"], orient="row")
    model = rows.mine.fit(pm.KMeans(cs.all(), k=3, tol=0, **options))
    expected = naive.compute_means(x, rows.mine.apply(model)["cluster"])
    assert_allclose(model.summary()["a", "b"].to_numpy(), expected)


def test_haversine_centers_cross_the_date_line():
    locations = pl.DataFrame({"lat": [0, 0, 50, 52], "lon": [179, -179, 10, 10]})
    centers = locations.mine.fit(pm.KMeans(cs.all(), k=2, metric="haversine")).summary()
    assert_allclose(np.abs(centers["lat", "lon"].to_numpy()), [[0, 180], [51, 10]], atol=1e-9)


def test_numeric_dtypes_and_special_column_names():
    rows = pl.DataFrame(
        {
            "*": [date(2024, 1, 1), date(2024, 1, 3), date(2025, 1, 1)],
            "^a$": [Decimal("1.5"), Decimal("2.5"), Decimal(9)],
            "": [True, False, True],
            "size": [1, 1, 1],
        }
    )
    assert rows.lazy().mine.kmeans(cs.all(), k=2).collect()["cluster"].to_list() == [0, 0, 1]
    model = rows.mine.fit(pm.KMeans(cs.all(), k=2))
    assert model.summary().row(0) == (0, 2, datetime(2024, 1, 2), 2.0, 0.5, 1.0)
    assert rows.mine.kmeans(cs.all(), init=model)["cluster"].to_list() == [0, 0, 1]


@pytest.mark.parametrize("verb", ["kmeans", "bisecting_kmeans", "birch", "fuzzy_cmeans"])
def test_expressions_match_frames_and_nulls_stay_null(verb):
    rows = make_frame(make_blobs(40, 2, 2)[0], g=np.arange(40) // 15, blank=[None] * 40)
    labels = getattr(pl.col("v").mine, verb)(k=2).over("g").alias("labels")
    actual, expected = rows.select(labels).to_series(), getattr(rows.mine, verb)("v", k=2, by="g")
    actual = actual.struct.field("cluster") if verb == "fuzzy_cmeans" else actual
    assert_array_equal(actual, expected["cluster"])
    null_result = getattr(rows.cast({"blank": pl.Float64}).mine, verb)("blank", k=2, distance="d")
    assert null_result["cluster"].null_count() == null_result["d"].null_count() == 40


@pytest.mark.compiled
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_result_is_bitwise_independent_of_thread_count(metric, use_threads):
    rows = make_frame(make_blobs(9000, 3, 5, spacing=1)[0], g=np.arange(9000) % 9 // 4)
    actual = []
    for thread_count in (1, 2, 7):
        use_threads(thread_count)
        actual.append(rows.mine.kmeans("v", k=5, metric=metric, distance="d", by="g"))
    assert actual[0].equals(actual[1]) and actual[0].equals(actual[2])


def test_iterations_resume_after_barrier_timeout(monkeypatch):
    def create_closed_barriers(barrier_count):
        barriers = barrier.create_barriers(barrier_count)
        barriers[:, barrier._CLOSED] = 1
        return barriers

    x, _ = make_blobs(200, 2, 5, spacing=1)
    monkeypatch.setattr(lloyd, "create_barriers", create_closed_barriers)
    actual = fit_labels(x, init=x[:5], refine=False, max_iter=4, tol=0)
    assert_array_equal(actual, naive.run_lloyd(x, x[:5], 4)[0])


@pytest.mark.parametrize(
    ("options", "error", "message_pattern"),
    [
        ({}, TypeError, "needs `k`"),
        ({"k": 0}, ValueError, "`k` must be"),
        ({"k": 2, "init": "k-means++"}, ValueError, 'Did you mean "kmeans\\+\\+"'),
        ({"k": 2, "metric": "chebyshev"}, ValueError, "kmedoids"),
        ({"k": 3, "init": [[0], [1]]}, ValueError, "`init` has 2 centers"),
        ({"init": [[0, 1]]}, ValueError, "a row of 1 numbers"),
        ({"init": [["a"]]}, TypeError, "`init` needs numbers"),
        ({"init": [[float("nan")]]}, ValueError, "no null, NaN or infinity"),
        ({"init": pl.DataFrame({"y": [0]})}, ColumnNotFoundError, '`init` needs a column "x"'),
        ({"k": 2, "weight": "word"}, TypeError, "`weight` needs numbers"),
    ],
)
def test_invalid_options_raise_before_collect(options, error, message_pattern):
    with pytest.raises(error, match=message_pattern):
        pl.LazyFrame({"x": [1], "word": ["a"]}).mine.kmeans("x", **options)


def test_invalid_value_error_names_column():
    with pytest.raises(ValueError, match='"v" holds infinity'):
        fit_labels([1, np.inf], 1)
    with pytest.raises(ValueError, match='"w" holds -1'):
        make_frame([1, 2], w=[1, -1]).mine.kmeans("v", k=1, weight="w")


@pytest.mark.parametrize("values", [[np.inf] * 3, [0.0, 1.0, -np.inf], [0.0, 1.0, 1e305]])
def test_out_of_range_value_error_names_column_in_fit_and_apply(values):
    frame = pl.DataFrame({"x": [0.0, 1.0, 2.0], "y": values})
    model = frame.with_columns(y="x").mine.fit(pm.KMeans(["x", "y"], k=2))
    with pytest.raises(ValueError, match='"y" (holds|contains)'):
        frame.mine.kmeans(["x", "y"], k=2)
    with pytest.raises(ValueError, match='"y" (holds|contains)'):
        frame.mine.apply(model)
