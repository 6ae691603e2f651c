import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist
from sklearn import metrics

import polars_mine as pm
from polars_mine.cluster.linkage import LINKAGES
from polars_mine.cluster.metrics import silhouette
from tests.reference import cluster_metrics as reference

FRIENDS = pl.DataFrame(
    {
        "age": [55, 43, 37, 82, 23, 46, 38, 50, 29, 42],
        "education": [1.0, 2, 5, 3, 3.2, 5, 4.2, 4, 4.5, 4.1],
        "cluster": [2, 2, 1, 3, 0, 1, 1, 1, 0, 1],
    },
    strict=False,
)
ALL = pl.all()


def generate_labeled_points(row_count, k, width=2, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.append([0, 1], rng.integers(0, k, row_count - 2))
    points = rng.normal(size=(row_count, width)) + labels[:, None]
    return pl.DataFrame(points, orient="row").with_columns(cluster=labels), points, labels


@given(row_count=st.integers(3, 90), k=st.integers(2, 30), seed=st.integers(0, 99))
def test_silhouette_matches_the_definition(row_count, k, seed):
    frame, points, labels = generate_labeled_points(row_count, k, seed=seed)
    scores = frame.mine.silhouette(ALL, metric="manhattan")["silhouette"]
    expected = reference.compute_silhouettes(cdist(points, points, "cityblock"), labels)
    np.testing.assert_allclose(scores, expected, atol=1e-12)


@pytest.mark.parametrize(("row_count", "k", "width"), [(2500, 2, 2), (1100, 40, 3), (700, 5, 50)])
@pytest.mark.compiled
def test_quality_matches_scikit_learn(row_count, k, width):
    frame, points, labels = generate_labeled_points(row_count, k, width)
    scores = frame.mine.silhouette(ALL)["silhouette"]
    np.testing.assert_allclose(scores, metrics.silhouette_samples(points, labels), atol=1e-8)
    quality = frame.mine.cluster_quality(ALL).row(0, named=True)
    is_between_clusters = pdist(labels[:, None], "hamming")
    assert quality["sse"] + quality["ssb"] == pytest.approx(row_count * points.var(axis=0).sum())
    assert quality["silhouette"] == pytest.approx(scores.mean())
    assert quality["calinski_harabasz"] == pytest.approx(
        metrics.calinski_harabasz_score(points, labels)
    )
    assert quality["davies_bouldin"] == pytest.approx(metrics.davies_bouldin_score(points, labels))
    assert quality["correlation"] == pytest.approx(
        np.corrcoef(pdist(points), is_between_clusters)[0, 1]
    )


def test_tiled_scores_are_identical_on_any_thread_count(monkeypatch, use_threads):
    frame, points, labels = generate_labeled_points(260, 7)
    group_ids = np.repeat([0, 1, 2], [150, 20, 90])
    frame = frame.with_columns(shop=group_ids)
    expected = [
        reference.compute_silhouettes(
            cdist(points[group_mask], points[group_mask]), labels[group_mask]
        )
        for group_mask in group_ids == np.c_[:3]
    ]
    monkeypatch.setattr(silhouette, "_MIN_TILE_COST", 1)
    scores = frame.mine.silhouette(ALL, by="shop")
    np.testing.assert_allclose(scores["silhouette"], np.concatenate(expected), atol=1e-12)
    use_threads(5)
    assert_frame_equal(frame.mine.silhouette(ALL, by="shop"), scores, check_exact=True)


def test_friends():
    quality = FRIENDS.mine.cluster_quality(ALL, scale="zscore")
    assert quality["sse", "silhouette"].row(0) == pytest.approx((2.169425, 0.331110), abs=5e-7)
    tree = FRIENDS.drop("cluster").mine.linkage_quality(ALL, method="average", scale="zscore")
    assert tree["cophenetic_correlation"][0] == pytest.approx(0.8938, abs=5e-5)


def test_per_cluster():
    frame = pl.DataFrame({"x": [0, 2, 10, 14, 30], "cluster": list("aabbc")})
    result = frame.mine.cluster_quality("x", per_cluster=True)
    assert result["cluster", "size", "sse", "cohesion", "separation"].rows() == [
        ("a", 2, 2, 2, 17),
        ("b", 2, 8, 4, pytest.approx(80 / 6)),
        ("c", 1, 0, None, 23.5),
    ]
    scores = frame.mine.silhouette("x", neighbor="next")
    assert scores["next"].to_list() == list("bbaab")
    assert result["silhouette"][1] == pytest.approx(scores["silhouette"][2:4].mean())


def test_noise_is_excluded_by_default():
    frame, *_ = generate_labeled_points(50, 3)
    noisy_frame = frame.with_columns(pl.col("cluster") - 1)
    is_noise = noisy_frame["cluster"] == -1
    assert (
        noisy_frame.mine.silhouette(ALL)["silhouette"].is_null().equals(is_noise, check_names=False)
    )
    quality = noisy_frame.mine.cluster_quality(ALL)
    assert quality["n_noise"][0] == is_noise.sum()
    filtered_quality = noisy_frame.filter(~is_noise).mine.cluster_quality(ALL)
    assert_frame_equal(quality.drop("n_noise"), filtered_quality.drop("n_noise"))
    noise_cluster_quality = noisy_frame.mine.cluster_quality(ALL, noise="cluster")
    assert_frame_equal(
        noise_cluster_quality.drop("n_noise"), frame.mine.cluster_quality(ALL).drop("n_noise")
    )


@pytest.mark.parametrize(
    ("x", "cluster", "expected"),
    [
        ([0.1, 0.2, 0.7], [-1, -1, -1], (0, 3, None, None, None, None, None, None)),
        ([1.0, 2.0, 3.0], [0, 0, 0], (1, 0, 2, 0, None, None, None, None)),
        ([0.1, 0.1, 0.1], [0, 0, 1], (2, 0, 0, 0, 0, None, None, None)),
        ([1.0, 1.0, 4.0], [0, 0, 1], (2, 0, 0, 6, 2 / 3, np.inf, 0, 1)),
    ],
)
def test_undefined_metrics_are_null(x, cluster, expected):
    result = pl.DataFrame({"x": x, "cluster": cluster}).mine.cluster_quality("x")
    assert result.row(0) == pytest.approx(expected)


@pytest.mark.compiled
def test_quality_is_shift_invariant():
    frame = generate_labeled_points(200, 4)[0].select(
        (pl.exclude("cluster") * 64).round(), "cluster"
    )
    shifted = frame.with_columns(pl.exclude("cluster") + 1.7e9)
    assert_frame_equal(
        shifted.mine.cluster_quality(ALL), frame.mine.cluster_quality(ALL), rel_tol=1e-13
    )


@pytest.mark.compiled
def test_sample_is_scored_independently():
    frame, *_ = generate_labeled_points(500, 3)
    sample_scores = frame.mine.silhouette(ALL, sample=60).drop_nulls()
    assert sample_scores.height == 60
    assert_frame_equal(sample_scores, sample_scores.drop("silhouette").mine.silhouette(ALL))
    quality = frame.mine.cluster_quality(ALL, sample=60)
    assert quality["silhouette"][0] == pytest.approx(sample_scores["silhouette"].mean())
    assert quality["sse"][0] == frame.mine.cluster_quality(ALL)["sse"][0]


@pytest.mark.parametrize("verb", ["silhouette", "cluster_quality", "linkage_quality"])
@pytest.mark.compiled
def test_too_many_pairs_require_sample(verb):
    frame = pl.select(x=pl.int_range(1_000_000), cluster=pl.int_range(1_000_000) % 2)
    with pytest.raises(pm.LimitError, match="sample="):
        getattr(frame.mine, verb)("x")


@pytest.mark.compiled
def test_only_real_clusters_are_significant():
    row = pl.int_range(1500)
    uniform_data = pl.DataFrame(np.random.default_rng(2).random((1500, 2))).with_columns(
        shop=row // 50
    )
    clustered_data = uniform_data.with_columns(pl.exclude("shop") + row % 3 * 3)
    clustered_quality, uniform_quality = (
        frame.mine.kmeans(ALL, k=3, by="shop").mine.cluster_quality(ALL, trials=19, by="shop")
        for frame in (clustered_data, uniform_data)
    )
    assert set(clustered_quality["p_value"]) == {0.05}
    assert uniform_quality["p_value"].mean() == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize("method", LINKAGES)
def test_linkage_quality_matches_the_definitions(method):
    frame, points, labels = generate_labeled_points(50, 4)
    tree = hierarchy.linkage(points, method)
    nodes = [set(node.pre_order()) for node in hierarchy.to_tree(tree, rd=True)[1]]
    expected = (
        method,
        hierarchy.cophenet(tree, pdist(points))[0],
        reference.compute_f_measure(labels, nodes),
    )
    result = frame.mine.linkage_quality(ALL, method=method, truth="cluster")
    assert result.row(0) == pytest.approx(expected)


@pytest.mark.parametrize("points", [np.eye(7) / 3, np.eye(2), np.eye(1)])
def test_equal_distances_have_no_cophenetic_correlation(points):
    result = pl.DataFrame(points).mine.linkage_quality(ALL, method="single")
    assert result["cophenetic_correlation"].to_list() == [None]


@pytest.mark.parametrize("sample", [None, 300])
@pytest.mark.compiled
def test_hopkins_distinguishes_clustered_uniform_and_grid_data(sample):
    uniform_data = np.random.default_rng(0).random((900, 2))
    grid = np.stack(np.divmod(np.arange(900.0), 30), axis=1)
    clustered_data = uniform_data + np.arange(900)[:, None] % 3 * 10
    scores = [
        pl.DataFrame(x).mine.hopkins(ALL, sample=sample).item()
        for x in (grid, uniform_data, clustered_data)
    ]
    assert scores == pytest.approx([0.277, 0.5, 0.99], abs=0.03)


def test_hopkins_requires_distinct_rows_and_coordinate_metric():
    frame = pl.DataFrame({"x": [1, 1, 5], "shop": list("aab")})
    assert frame.mine.hopkins("x", by="shop")["hopkins"].to_list() == [None, None]
    with pytest.raises(ValueError, match="box"):
        frame.mine.hopkins("x", metric="cosine")
