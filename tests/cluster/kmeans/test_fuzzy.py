import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polars_mine as pm
from tests.cluster.kmeans.datasets import make_blobs, make_frame
from tests.reference import kmeans as naive


@pytest.mark.parametrize("fuzziness", [1.2, 2, 3.5])
def test_iterations_match_reference(fuzziness):
    x, weights = make_blobs(300, 3, 4)[0], 1 + np.arange(300) % 3
    initial_centers = x[:4] + 0.1
    step = pm.FuzzyCMeans(
        "v", init=initial_centers, fuzziness=fuzziness, weight="w", max_iter=5, tol=0
    )
    model = make_frame(x, w=weights).mine.fit(step)
    centers = naive.run_fuzzy_cmeans(x, initial_centers, fuzziness, 5, weights)
    assert_allclose(model.summary()["v"].to_numpy(), centers)
    actual = make_frame(x + 1).mine.apply(model)
    assert_allclose(
        actual["memberships"].to_numpy(), naive.compute_memberships(x + 1, centers, fuzziness)
    )


@pytest.mark.parametrize("row_count", [90, pytest.param(5000, marks=pytest.mark.compiled)])
def test_defaults_converge_with_memberships_in_cluster_order(row_count):
    x, _ = make_blobs(row_count, 2, 3, spacing=6)
    actual = make_frame(x).mine.fuzzy_cmeans("v", k=3, distance="d")
    centers = make_frame(x).mine.fit(pm.FuzzyCMeans("v", k=3)).summary()["v"].to_numpy()
    memberships = actual["memberships"].to_numpy()
    assert (np.diff(centers[:, 0]) > 0).all()
    assert_allclose(naive.run_fuzzy_cmeans(x, centers, 2, 50), centers, atol=1e-3)
    assert_allclose(memberships, naive.compute_memberships(x, centers, 2))
    assert_allclose(memberships.sum(axis=1), 1, rtol=1e-14)
    assert_array_equal(actual["cluster"], memberships.argmax(axis=1))
    assert_allclose(actual["d"] ** 2, naive.compute_losses(x, centers).min(axis=1))


def test_row_equal_to_center_has_membership_one():
    with pytest.warns(UserWarning, match="found 2 of the k=3"):
        actual = make_frame([9, 2, 2, np.nan]).mine.fuzzy_cmeans("v", k=3)
    assert actual["memberships"].to_list() == [[0, 1, 0], [1, 0, 0], [1, 0, 0], None]


@pytest.mark.parametrize("fuzziness", [1 + 1e-9, 5000])
def test_memberships_sum_to_one_at_extreme_fuzziness(fuzziness):
    actual = make_frame(make_blobs(40, 2, 3)[0]).mine.fuzzy_cmeans("v", k=3, fuzziness=fuzziness)
    assert_allclose(actual["memberships"].arr.sum(), 1)


@pytest.mark.parametrize("transform", [lambda x: x + 1.7e9, lambda x: x * 2.0**-60])
def test_result_is_shift_and_scale_invariant(transform):
    x = np.round(make_blobs(50, 2, 3)[0] * 64) / 64
    expected, actual = (
        make_frame(rows).mine.fuzzy_cmeans("v", k=3).drop("v") for rows in (x, transform(x))
    )
    assert expected.equals(actual)


def test_cosine_ignores_row_norms():
    actual = make_frame([[1, 0.1], [90, 1], [0, 3], [0.1, 50]]).mine.fuzzy_cmeans(
        "v", 2, metric="cosine"
    )
    assert actual["cluster"].to_list() == [1, 1, 0, 0]
    assert actual["memberships"].arr.max().min() > 0.99


@pytest.mark.parametrize(
    ("options", "message_pattern"),
    [
        ({"fuzziness": 1}, "above 1"),
        ({"metric": "manhattan"}, "`metric`"),
        ({"memberships": "cluster"}, "already exists"),
    ],
)
def test_invalid_options_raise(options, message_pattern):
    with pytest.raises(ValueError, match=message_pattern):
        pm.FuzzyCMeans("v", k=2, **options)
