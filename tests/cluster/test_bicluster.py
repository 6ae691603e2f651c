import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_mine as pm
from tests.cluster.kmeans.datasets import make_frame
from tests.reference.kmeans import to_partition


def generate_blocks(shape, k, noise):
    """Return a block matrix, and the true labels of its rows followed by those of its columns."""
    rng = np.random.default_rng(0)
    rows, columns = (rng.permutation(size) % k for size in shape)
    matrix = 10.0 * (rows[:, None] == columns) + noise * rng.normal(size=shape)
    return matrix, np.concatenate([rows, columns])


def compute_clusters(matrix, k, **options):
    model = make_frame(matrix).mine.fit(pm.Bicluster("v", k, **options))
    rows = make_frame(matrix).mine.bicluster("v", k, **options)
    assert rows.equals(make_frame(matrix).mine.apply(model))
    return np.concatenate([rows["cluster"], model.summary()["cluster"]])


@pytest.mark.parametrize(
    ("shape", "k", "noise"),
    [
        ((40, 12), 3, 0),
        ((20, 60), 4, 0),
        ((60, 30), 5, 2),
        pytest.param((500, 400), 12, 6, marks=pytest.mark.compiled),
    ],
)
def test_planted_blocks_are_recovered(shape, k, noise):
    matrix, truth = generate_blocks(shape, k, noise)
    assert to_partition(compute_clusters(matrix, k)) == to_partition(truth)


def test_matches_scikit_learn_on_noisy_blocks():
    from sklearn.cluster import SpectralCoclustering

    matrix, truth = generate_blocks((70, 20), 3, 9)
    peer = SpectralCoclustering(3, n_svd_vecs=20, n_init=30, random_state=0).fit(matrix)
    expected = to_partition(np.concatenate([peer.row_labels_, peer.column_labels_]))
    assert to_partition(compute_clusters(matrix, 3)) == expected != to_partition(truth)


def test_result_is_scale_invariant():
    matrix, _ = generate_blocks((30, 10), 3, 8)
    assert (compute_clusters(matrix * 2.0**-60, 3) == compute_clusters(matrix, 3)).all()


def test_rows_and_columns_of_zeros_get_null():
    rows = pl.DataFrame({"a": [5, 0, 0, 4, None], "none": [0] * 5, "b": [0, 0, 3, 1, 1]})
    actual = rows.mine.bicluster(cs.all(), k=2)
    assert actual["cluster"].to_list() == [1, None, 0, 1, None]
    assert actual["cluster_columns"].to_list() == [["a"], None, ["b"], ["a"], None]
    model = rows.mine.fit(pm.Bicluster(cs.all(), k=2, cluster_columns=None))
    assert model.summary().rows() == [("a", 1), ("none", None), ("b", 0)]
    new_result = pl.DataFrame({"a": [0, 0, -3], "none": [9, 9, 0], "b": [0, 1, 1]}).mine.apply(
        model
    )
    assert new_result.columns[-1] == "cluster" and new_result["cluster"].to_list() == [None, 0, 0]


@pytest.mark.parametrize(("value", "cluster_count"), [(0, 0), (3, 1)])
def test_constant_matrix_warns(value, cluster_count):
    with pytest.warns(UserWarning, match=f"found {cluster_count} of the k=2"):
        make_frame(np.full((4, 3), value)).mine.bicluster("v", k=2)
