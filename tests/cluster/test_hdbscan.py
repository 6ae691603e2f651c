import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist, squareform
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

import polars_mine as pm
from polars_mine.cluster import spanning_tree
from polars_mine.neighbors.points import build_dense_points
from tests.reference import hierarchy as reference

ALL = pl.all()
TWO_CLUSTERS = pl.DataFrame({"x": [0.0, 1, 2, 3, 20, 21, 22, 23, 100]})


def generate_blobs(row_count, width, seed=0):
    rng = np.random.default_rng(seed)
    blob_ids = np.arange(row_count) % 6
    deviations = rng.uniform(0.3, 1.5, 6)[blob_ids, None]
    return (
        deviations * rng.normal(size=(row_count, width)) + 5 * rng.normal(size=(6, width))[blob_ids]
    )


def compute_labels(points, **options):
    return pl.DataFrame(points, orient="row").mine.hdbscan(ALL, **options)["cluster"].to_numpy()


@pytest.mark.parametrize("metric", ["euclidean", "minkowski"])
@given(
    row_count=st.integers(6, 45),
    size=st.integers(2, 5),
    min_samples=st.integers(1, 5),
    selection=st.sampled_from(["eom", "leaf"]),
    is_tied=st.booleans(),
    seed=st.integers(0, 99),
)
def test_matches_the_definition(metric, row_count, size, min_samples, selection, is_tied, seed):
    points = (
        np.round(generate_blobs(row_count, 2, seed))
        if is_tied
        else generate_blobs(row_count, 2, seed)
    )
    metric_options = {"p": 3} if metric == "minkowski" else {}
    distances = cdist(points, points, metric, **metric_options)
    options = {"min_samples": min_samples, "cluster_selection_method": selection, **metric_options}
    labels = compute_labels(points, min_cluster_size=size, metric=metric, **options)
    assert reference.to_partition(labels) == reference.run_hdbscan(
        distances, size, min_samples, selection == "leaf"
    )


@pytest.mark.parametrize(("row_count", "width"), [(1500, 2), (900, 9), (500, 40)])
@pytest.mark.parametrize("min_samples", [3, 25])
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.compiled
def test_spanning_tree_is_minimal(row_count, width, min_samples, is_tied):
    points = (
        np.round(generate_blobs(row_count, width)) if is_tied else generate_blobs(row_count, width)
    )
    distances = cdist(points, points)
    core_values = np.sort(distances)[:, min_samples - 1]
    reachability = squareform(
        np.maximum(distances, np.maximum.outer(core_values, core_values)), checks=False
    )
    heights = spanning_tree.build_spanning_tree(
        build_dense_points(points, np.array([0, row_count])), min_samples
    ).height
    np.testing.assert_allclose(
        np.sort(heights)[:-1], linkage(reachability, "single")[:, 2], rtol=1e-12
    )


@pytest.mark.parametrize("selection", ["eom", "leaf"])
@pytest.mark.compiled
def test_matches_scikit_learn_without_ties(selection):
    points = generate_blobs(400, 2)
    options = {"min_cluster_size": 8, "min_samples": 1, "cluster_selection_method": selection}
    actual = pl.DataFrame(points).mine.hdbscan(ALL, probability="p", **options)
    expected = HDBSCAN(copy=True, **options).fit(points)
    assert reference.to_partition(actual["cluster"]) == reference.to_partition(expected.labels_)
    np.testing.assert_allclose(actual["p"], expected.probabilities_, rtol=1e-9)


@pytest.mark.parametrize(("epsilon", "cluster_count"), [(0, 4), (5, 4), (5.5, 3), (8, 2), (99, 2)])
@pytest.mark.parametrize("selection", ["eom", "leaf"])
def test_clusters_closer_than_epsilon_are_merged(selection, epsilon, cluster_count):
    points = np.add.outer([0, 7, 100, 109], [0.0, 1, 2]).reshape(-1, 1)
    options = {"cluster_selection_method": selection, "cluster_selection_epsilon": epsilon}
    labels = compute_labels(points, min_cluster_size=3, min_samples=1, **options)
    assert len(reference.to_partition(labels)) == cluster_count


@pytest.mark.compiled
def test_agrees_with_scikit_learn_on_public_points(data):
    points = pl.read_parquet(data / "points/chameleon_t4_8k.parquet")["x0", "x1"].to_numpy()
    expected = HDBSCAN(min_cluster_size=15, copy=True).fit_predict(points)
    assert adjusted_rand_score(compute_labels(points, min_cluster_size=15), expected) > 0.995


@pytest.mark.compiled
def test_row_order_does_not_matter():
    points = np.round(generate_blobs(600, 2) * 3)
    order = np.random.default_rng(1).permutation(600)
    np.testing.assert_array_equal(compute_labels(points[order]), compute_labels(points)[order])


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_batched_core_distances_match_unbatched(metric, monkeypatch):
    frame = pl.DataFrame(np.round(generate_blobs(130, 2) * 3)).with_columns(
        group=pl.int_range(130) < 5
    )
    options = {"min_samples": 9, "metric": metric, "probability": "p", "by": "group"}
    expected = frame.mine.hdbscan(ALL, **options)
    monkeypatch.setattr(spanning_tree, "_MAX_STORED_NEIGHBORS", 400)
    assert_frame_equal(frame.mine.hdbscan(ALL, **options), expected, check_exact=True)
    assert expected["cluster"].max() > 0


def test_too_few_rows_are_noise():
    assert set(compute_labels(generate_blobs(4, 2))) == {-1}
    assert set(compute_labels(generate_blobs(30, 2), min_cluster_size=2, min_samples=31)) == {-1}


def test_one_blob_is_a_cluster_only_when_allowed():
    points = np.zeros((50, 2))
    assert set(compute_labels(points)) == {-1}
    assert set(compute_labels(points, allow_single_cluster=True)) == {0}


def test_new_rows_are_labeled_within_birth_distance():
    step = pm.HDBSCAN("x", min_cluster_size=3, min_samples=2, probability="p", distance="distance")
    model = TWO_CLUSTERS.mine.fit(step)
    actual = pl.DataFrame({"x": [1.5, -4, -17, 27, 99]}, strict=False).mine.apply(model)
    assert actual["cluster"].to_list() == [0, 0, -1, 1, -1]
    assert actual["p"].to_list() == [1, 0.25, 0, 0.25, 0]
    assert actual["distance"].to_list() == [0, 5.5, None, 5.5, None]


@pytest.mark.compiled
def test_apply_reproduces_fit_on_training_rows():
    frame = pl.DataFrame(generate_blobs(300, 2))
    model = frame.mine.fit(pm.HDBSCAN(ALL, probability="p", distance="distance"))
    assert_frame_equal(
        frame.mine.apply(model), frame.mine.hdbscan(ALL, probability="p", distance="distance")
    )


def test_expression_over_groups():
    frame = pl.concat(
        [TWO_CLUSTERS.with_columns(-pl.col("x") * sign, group=sign) for sign in (-1, 1)]
    )
    labels = frame.select(pl.struct("x").mine.hdbscan(min_cluster_size=3).over("group")).to_series()
    assert labels.to_list() == [0] * 4 + [1] * 4 + [-1] + [1] * 4 + [0] * 4 + [-1]


@pytest.mark.parametrize("core_values", [[0.0] * 8, [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]])
def test_an_outlier_of_a_single_cluster_is_noise(core_values):
    frame = pl.DataFrame({"x": [*core_values, 20.0]})
    options = {"allow_single_cluster": True, "probability": "p"}
    result, model = frame.mine.hdbscan("x", **options), frame.mine.fit(pm.HDBSCAN("x", **options))
    assert result["cluster"].to_list() == [0] * 8 + [-1]
    assert (result["p"] > 0).to_list() == [True] * 8 + [False]
    assert_frame_equal(frame.mine.apply(model), result)
    assert pl.DataFrame({"x": [0, -9, 21]}).mine.apply(model)["cluster"].to_list() == [0, -1, -1]


def test_epsilon_widens_a_single_cluster():
    points = np.array([[0.0]] * 8 + [[2.0], [20.0]])
    labels = compute_labels(points, allow_single_cluster=True, cluster_selection_epsilon=2)
    assert labels.tolist() == [0] * 9 + [-1]


def test_members_next_to_duplicates_have_a_positive_probability():
    frame = pl.DataFrame({"x": [0.0] * 5 + [1, 2] + [50.0] * 5})
    result = frame.mine.hdbscan("x", min_cluster_size=3, probability="p")
    assert result["cluster"].to_list() == [0] * 7 + [1] * 5
    assert result["p"].to_list() == [1] * 6 + [0.5] + [1] * 5


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
@pytest.mark.parametrize(
    "options",
    [
        {"min_cluster_size": 4},
        {"min_cluster_size": 3, "min_samples": 9, "cluster_selection_method": "leaf"},
        {"min_cluster_size": 40, "min_samples": 5, "allow_single_cluster": True},
    ],
    ids=str,
)
def test_weights_equal_repeated_rows(metric, options):
    generator = np.random.default_rng(0)
    frame = pl.DataFrame(generator.normal(size=(150, 2)) ** 3, ["x", "y"], orient="row")
    frame = frame.with_columns(
        w=generator.choice([1, 1, 1, 2, 3, 7, 12], 150), g=np.minimum(np.arange(150) % 70, 2)
    )
    rows = np.repeat(np.arange(150), frame["w"])
    options |= {"metric": metric, "by": "g", "probability": "p"}
    actual = frame.mine.hdbscan(["x", "y"], weight="w", **options)[rows]
    expected = frame[rows].mine.hdbscan(["x", "y"], **options)
    first_row = pl.col("index").min().over("g", "cluster") * pl.col("cluster").ge(0)
    assert (
        actual.with_row_index()
        .select(first_row)
        .equals(expected.with_row_index().select(first_row))
    )
    np.testing.assert_allclose(actual["p"], expected["p"])


def test_fractional_and_zero_weights():
    frame = pl.DataFrame({"x": [0.0] * 30 + [9.0] * 30 + [0.1], "w": [0.1] * 60 + [0.0]})
    actual = frame.mine.hdbscan("x", min_cluster_size=3, weight="w")
    assert actual["cluster"].to_list() == [0] * 30 + [1] * 30 + [0]
