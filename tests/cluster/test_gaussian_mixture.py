import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_mine as pm
from tests.reference import mixtures as reference

ALL = pl.all()
COVARIANCE_TYPES = ["full", "diagonal", "spherical"]


def generate_points(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(3, column_count)) + 3 * np.arange(3)[:, None]
    return centers[np.arange(row_count) % 3] + rng.normal(size=(row_count, column_count)), centers


@given(
    row_count=st.sampled_from([60, 257, 2100]),
    column_count=st.integers(1, 5),
    covariance_type=st.sampled_from(COVARIANCE_TYPES),
    seed=st.integers(0, 99),
)
def test_iterations_equal_the_reference(row_count, column_count, covariance_type, seed):
    points, centers = generate_points(row_count, column_count, seed)
    result = pl.DataFrame(points, orient="row").mine.gaussian_mixture(
        ALL,
        init=centers,
        covariance_type=covariance_type,
        max_iter=3,
        tol=0,
        regularization=1e-3,
        log_density="log_density",
    )
    labels = np.square(points[:, None] - centers).sum(axis=2).argmin(axis=1)
    deviations = np.abs(points - np.median(points, axis=0))
    floors = 1e-3 * np.nanmedian(np.where(deviations > 0, deviations, np.nan), axis=0) ** 2
    memberships, log_densities = reference.run_expectation_maximization(
        points, labels, covariance_type, floors, 3
    )
    np.testing.assert_allclose(result["memberships"].to_numpy(), memberships, atol=1e-8)
    np.testing.assert_allclose(result["log_density"], log_densities, atol=1e-8)
    assert (result["cluster"] == memberships.argmax(axis=1)).all()


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_parameters_and_criteria_equal_scikit_learn(covariance_type):
    sklearn_mixture = pytest.importorskip("sklearn.mixture")
    points = generate_points(600, 3, 0)[0] * 2.0**30  # large enough to be rescaled internally
    options = {"tol": 1e-11, "max_iter": 2000}
    model = pl.DataFrame(points).mine.fit(
        pm.GaussianMixture(ALL, 3, covariance_type=covariance_type, regularization=1e-12, **options)
    )
    peer = sklearn_mixture.GaussianMixture(
        3, covariance_type=covariance_type.removesuffix("onal"), random_state=0, **options
    ).fit(points)
    order, components = np.argsort(peer.means_[:, 0]), model.summary(view="components")
    np.testing.assert_allclose(components["proportion"], peer.weights_[order], 1e-3)
    np.testing.assert_allclose(
        components["covariance"].to_numpy(), peer.covariances_[order], atol=2.0**60 * 1e-3
    )
    scores = model.summary(view="scores").row(0, named=True)
    assert (scores["bic"], scores["aic"]) == pytest.approx((peer.bic(points), peer.aic(points)))


def test_elongated_clusters_of_unequal_size_are_recovered():
    rng = np.random.default_rng(0)
    truth = (np.arange(900) >= 750).astype(int)
    points = rng.normal(size=(900, 2)) @ [[2, 2], [0.2, -0.2]] + truth[:, None] * [7, 3]
    assert (pl.DataFrame(points).mine.gaussian_mixture(ALL, k=2)["cluster"] == truth).mean() > 0.99


def test_weights_equal_repeated_rows():
    points, centers = generate_points(90, 2, 1)
    frame = pl.DataFrame(points).with_columns(count=pl.int_range(pl.len()) % 4)
    repeated = frame[np.repeat(np.arange(90), frame["count"])].drop("count")
    options = {"init": centers, "regularization": 1e-12}
    actual = frame.mine.fit(pm.GaussianMixture(ALL, weight="count", **options))
    expected = repeated.mine.fit(pm.GaussianMixture(ALL, **options))
    assert actual.summary(view="scores").row(0) == pytest.approx(
        expected.summary(view="scores").row(0)
    )


def test_restarts_never_lower_the_likelihood():
    frame = pl.DataFrame(np.random.default_rng(0).exponential(size=(300, 3)))
    first, best = (
        frame.mine.fit(pm.GaussianMixture(ALL, 6, n_init=n_init)).summary(view="scores")[0, 0]
        for n_init in (1, 8)
    )
    assert best > first


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_collinear_constant_and_equal_rows_give_finite_results(covariance_type):
    x = pl.Series([0.0] * 5 + [1e9, 2e9, 4e9])
    frame = pl.DataFrame({"x": x, "triple": 3 * x, "constant": 7.0})
    with pytest.warns(UserWarning, match="found 4 of the k=6"):
        result = frame.mine.gaussian_mixture(
            ALL, k=6, covariance_type=covariance_type, log_density="log_density"
        )
    assert result["cluster"].to_list() == [0] * 5 + [1, 2, 3]
    assert result["log_density"].is_finite().all()
    model = frame.mine.fit(pm.GaussianMixture(ALL, 2, covariance_type=covariance_type))
    memberships = frame.select(ALL + 1e200).mine.apply(model)["memberships"]
    np.testing.assert_allclose(memberships.arr.sum(), 1)


def test_reaching_max_iter_warns():
    frame = pl.DataFrame(generate_points(90, 2, 0)[0])
    with pytest.warns(UserWarning, match="did not converge in max_iter=1"):
        frame.mine.gaussian_mixture(ALL, k=3, max_iter=1)
