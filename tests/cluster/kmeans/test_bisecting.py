import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polars_mine as pm
from tests.cluster.kmeans.datasets import make_blobs, make_frame
from tests.reference import kmeans as naive


def fit_labels(x, k, **options):
    return make_frame(x).mine.bisecting_kmeans("v", k, **options)["cluster"].to_numpy()


def test_each_split_bisects_cluster_with_highest_sse():
    x, _ = make_blobs(120, 2, 6)
    previous_partition = naive.to_partition(fit_labels(x, 1))
    for k in range(2, 8):
        current_partition = naive.to_partition(fit_labels(x, k, tol=0))
        (parent,), children = (
            previous_partition - current_partition,
            [sorted(rows) for rows in current_partition - previous_partition],
        )
        assert parent == max(
            previous_partition, key=lambda rows: x[sorted(rows)].var(axis=0).sum() * len(rows)
        )
        centers = [x[rows].mean(axis=0) for rows in children]
        for child_index, rows in enumerate(children):
            assert (naive.compute_losses(x[rows], centers).argmin(axis=1) == child_index).all()
        previous_partition = current_partition


def test_split_by_size_bisects_largest_cluster():
    x = [0, 0, 1, 1, 100, 110]
    assert fit_labels(x, 3).tolist() == [0, 0, 0, 0, 1, 2]
    assert fit_labels(x, 3, split="size").tolist() == [0, 0, 1, 1, 2, 2]


def test_summary_and_apply_match_fit_labels():
    x, _ = make_blobs(150, 3, 5, spacing=1)
    model = make_frame(x).mine.fit(pm.BisectingKMeans("v", k=7, tol=0))
    nodes, labels = model.summary(), fit_labels(x, 7, tol=0)
    assert_array_equal(make_frame(x).mine.apply(model)["cluster"], labels)
    leaves = nodes.drop_nulls("cluster").sort("cluster")
    assert_allclose(leaves["v"].to_numpy(), naive.compute_means(x, labels))
    assert leaves["sse"].sum() == pytest.approx(naive.compute_sse(x, labels))
    totals = nodes.drop_nulls("parent").group_by("parent").agg(pl.sum("size"))
    assert_array_equal(nodes["size"].gather(totals["parent"]), totals["size"])


def test_duplicate_rows_are_not_split():
    with pytest.warns(UserWarning, match="found 2 of the k=3"):
        assert fit_labels([0.1, 0.1, 0.1, 9, 9], 3).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_separated_clusters_are_recovered(metric):
    true_labels = np.arange(40) % 4
    x = 50 * np.eye(4)[true_labels] + np.random.default_rng(0).normal(size=(40, 4))
    assert naive.to_partition(fit_labels(x, 4, metric=metric)) == naive.to_partition(true_labels)
