import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polars_mine as pm
from tests.cluster.kmeans.datasets import make_blobs, make_frame
from tests.reference import kmeans as naive


def fit_subclusters(rows, **options):
    return rows.mine.fit(pm.Birch("v", **options)).summary(view="subclusters")


def test_single_node_tree_matches_reference():
    x, _ = make_blobs(150, 2, 4)
    expected = naive.build_subclusters(x, 0.8)
    actual = fit_subclusters(make_frame(x), threshold=0.8, branching_factor=150)
    assert actual["weight"].to_list() == [len(rows) for rows in expected]
    assert_allclose(actual["v"].to_numpy(), [np.mean(rows, axis=0) for rows in expected])
    assert_allclose(actual["radius"] ** 2, [np.var(rows, axis=0).sum() for rows in expected])


@pytest.mark.parametrize("options", [{"threshold": 0.3}, {"max_subclusters": 20}], ids=str)
def test_deep_tree_preserves_weight_and_scatter(options):
    x, weights = make_blobs(300, 2, 4)[0], 1 + np.arange(300) % 3
    actual = fit_subclusters(make_frame(x, w=weights), branching_factor=4, weight="w", **options)
    assert actual["radius"].max() <= options.get("threshold", np.inf)
    assert 5 < actual.height <= options.get("max_subclusters", 299)
    assert actual["weight"].sum() == weights.sum()
    means, counts = actual["v"].to_numpy(), actual["weight"].to_numpy()
    assert_allclose(counts @ means, weights @ x)
    squares = (means**2).sum(axis=1) + actual["radius"].to_numpy() ** 2
    assert counts @ squares == pytest.approx(weights @ (x**2).sum(axis=1))


def test_small_input_without_threshold_matches_ward():
    rows = make_frame(make_blobs(80, 3, 4, spacing=1)[0])
    assert rows.mine.birch("v", k=5).equals(rows.mine.hierarchical("v", k=5))


def test_fit_and_apply_assign_by_nearest_subcluster():
    x, _ = make_blobs(200, 2, 3, spacing=2)
    model = make_frame(x).mine.fit(pm.Birch("v", k=3, threshold=0.5, distance="d"))
    table, actual = model.summary(view="subclusters"), make_frame(x).mine.apply(model)
    labels = table["cluster"].gather(naive.compute_losses(x, table["v"].to_numpy()).argmin(axis=1))
    assert_array_equal(actual["cluster"], labels)
    assert_array_equal(make_frame(x).mine.birch("v", k=3, threshold=0.5)["cluster"], labels)
    assert_allclose(actual["d"], np.linalg.norm(x - naive.compute_means(x, labels)[labels], axis=1))


@pytest.mark.parametrize(("shift", "factor"), [(1.7e9, 1), (0, 2.0**-60)])
def test_labels_are_shift_and_scale_invariant(shift, factor):
    x = np.round(make_blobs(150, 2, 4)[0] * 64) / 64
    actual = make_frame(x * factor + shift).mine.birch(
        "v", threshold=0.5 * factor, branching_factor=5
    )
    expected = make_frame(x).mine.birch("v", threshold=0.5, branching_factor=5)
    assert_array_equal(actual["cluster"], expected["cluster"])


@pytest.mark.parametrize("seed", range(6))
def test_rebuilt_tree_is_independent_of_extreme_row_magnitude(seed):
    x, _ = make_blobs(90, 2, 3, seed=seed)
    expected, actual = (
        make_frame(np.insert(x, 9 * seed, value, axis=0)).mine.birch(
            "v", max_subclusters=8, branching_factor=3
        )
        for value in (1e9, 1e20)
    )
    assert_array_equal(actual["cluster"], expected["cluster"])


def test_large_threshold_warns_of_too_few_clusters():
    with pytest.warns(UserWarning, match="found 1 of the k=2.*Lower `threshold`"):
        make_frame([0, 1, 2]).mine.birch("v", k=2, threshold=9)


@pytest.mark.compiled
def test_defaults_recover_birch1_clusters(data):
    actual = pl.read_parquet(data / "points/birch1.parquet").mine.birch(["x0", "x1"], k=100)
    assert actual.mine.compare_clusters("label", "cluster")["adjusted_rand"].item() > 0.8


def test_k_or_threshold_is_required():
    with pytest.raises(TypeError, match="needs `k`.*or `threshold`"):
        pm.Birch("v")
