"""Bregman k-means and overlapping clusters."""

import numpy as np
import polars as pl
import pytest
from scipy.special import kl_div

import polars_mine as pm

FORMULAS = {
    "kl": kl_div,
    "itakura_saito": lambda x, c: x / c - np.log(x / c) - 1,
}


@pytest.mark.parametrize("metric", FORMULAS)
def test_iterations_equal_the_definition(metric):
    rows = np.random.default_rng(0).poisson(3, (300, 6)) + (metric != "kl") * 0.5
    centers, frame = rows[:4] + np.random.default_rng(1).random((4, 6)), pl.DataFrame({"x": rows})
    options = {"init": centers, "refine": False, "max_iter": 3, "distance": "d", "overlap": 0.3}
    result = frame.mine.kmeans("x", metric=metric, **options)
    for _ in range(4):
        divergences = FORMULAS[metric](rows[:, None], centers).sum(axis=2)
        labels = divergences.argmin(axis=1)
        centers = np.stack([rows[labels == label].mean(axis=0) for label in range(4)])
    np.testing.assert_allclose(result["d"], divergences.min(axis=1))
    expected = [[c for c in row.argsort() if row[c] <= 1.3 * row.min()] for row in divergences]
    assert result["clusters"].to_list() == expected
    assert result["cluster"].to_list() == labels.tolist()
    assert frame.mine.apply(frame.mine.fit(pm.KMeans("x", metric=metric, **options))).equals(result)


def test_itakura_saito_recovers_magnitudes_that_euclidean_distance_misses():
    labels = np.arange(90) % 3
    frame = pl.DataFrame({"x": np.random.default_rng(0).gamma(20, 100.0**labels)})
    assert frame.mine.kmeans("x", 3, metric="itakura_saito")["cluster"].to_list() == labels.tolist()
    assert frame.mine.kmeans("x", 3)["cluster"].to_list() != labels.tolist()


def test_groups_zeros_nulls_and_empty_input():
    frame = pl.DataFrame({"x": [0, 0, 9, None, 1, 50, None], "g": [0, 0, 0, 0, 1, 1, 2]})
    options = {"metric": "kl", "by": "g", "overlap": 0.1}
    expected = [[0], [0], [1], None, [0], [1], None]
    assert frame.mine.kmeans("x", 2, **options)["clusters"].to_list() == expected
    assert frame.clear().mine.kmeans("x", 2, **options).is_empty()
    refilled = frame.head(3).mine.kmeans("x", init=[[1.0], [900.0]], metric="kl", refine=False)
    assert refilled["cluster"].n_unique() == 2


@pytest.mark.parametrize(("metric", "value"), [("kl", -1), ("itakura_saito", 0)])
def test_values_outside_the_domain_are_refused(metric, value):
    with pytest.raises(ValueError, match=f'"x" has {value}'):
        pl.DataFrame({"x": [1, 2, value]}).mine.kmeans("x", 2, metric=metric)
