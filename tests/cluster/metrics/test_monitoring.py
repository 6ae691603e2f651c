import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

import polars_mine as pm


@given(seed=st.integers(0, 99), bins=st.sampled_from([2, 5, 10]))
def test_drift_equals_the_definition(seed, bins):
    rng = np.random.default_rng(seed)
    reference, current = rng.normal(size=500), rng.normal(0.2, size=700)
    reference[:50] = current[:20] = np.nan
    edges = np.sort(reference[50:])[450 // bins - 1 : -1 : 450 // bins]
    counts = np.array(
        [
            np.bincount(np.where(np.isnan(values), bins, np.searchsorted(edges, values)))
            for values in (current, reference)
        ]
    )
    p, q = counts / counts.sum(axis=1, keepdims=True)
    expected = ((p - q) * np.log(p / q)).sum(), chi2_contingency(counts, correction=False).pvalue
    actual = pl.DataFrame({"x": current}).mine.measure_drift(
        pl.DataFrame({"x": reference}), bins=bins
    )
    assert actual.row(0)[1:] == pytest.approx(expected)


def test_drift_from_a_constant_and_in_an_unknown_group():
    reference = pl.DataFrame({"shop": "a", "x": [0] * 50, "y": 0})
    current = pl.DataFrame({"shop": ["a"] * 50 + ["b"], "x": -1, "y": 0})
    psi = current.mine.measure_drift(reference, by="shop")["psi"]
    assert psi.to_list() == [pytest.approx(2 * 0.99 * np.log(100)), 0, None, None]


def test_stability_equals_the_definition():
    x = np.random.default_rng(0).normal(size=60)
    x[:20] += 50
    frame, step = pl.DataFrame({"x": x}), pm.KMeans("x", k=4)
    labels, matches = frame.mine.kmeans("x", k=4)["cluster"].to_numpy(), []
    for resample in range(4):
        draws = np.sort((np.random.default_rng([0, resample]).random(60) * 60).astype(int))
        new_labels = frame[draws].mine.kmeans("x", k=4)["cluster"].to_numpy()
        old, new = ([set(draws[ids == c]) for c in range(4)] for ids in (labels[draws], new_labels))
        matches.append([max(len(a & b) / len(a | b) for b in new) if a else np.nan for a in old])
    actual = frame.mine.measure_stability(step, n_resamples=4)["stability"]
    np.testing.assert_allclose(actual, np.nanmean(matches, axis=0))
    assert actual.min() < 1


@pytest.mark.parametrize("method", ["kmedoids", "kprototypes", "gaussian_mixture"])
def test_choose_k_finds_planted_clusters_with_each_method(method):
    points = np.random.default_rng(0).normal(size=(300, 3)) + 12 * np.eye(3)[np.arange(300) % 3]
    frame = pl.DataFrame(points).with_columns(shop=pl.int_range(300) < 150)
    scores = frame.mine.choose_k(pl.all(), k=5, method=method, by="shop").filter("elbow")
    assert scores["k"].to_list() == [3, 3]
    if method == "gaussian_mixture":
        model = frame.mine.fit(pm.GaussianMixture(pl.all(), 3, by="shop"))
        np.testing.assert_allclose(scores["bic"], model.summary(view="scores")["bic"])
    else:
        result = getattr(frame.mine, method)(pl.all(), 3, by="shop", distance="cost")
        np.testing.assert_allclose(scores["cost"].sum(), result["cost"].sum())
