from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from rapidfuzz.distance import Levenshtein
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

import polars_mine as pm
from polars_mine.cluster.linkage import LINKAGES, compute_ward_labels
from tests.reference.hierarchy import compute_min_ward_heights, compute_ward_partition, to_partition

ALL = pl.all()
ANY_METRIC_METHODS = ["single", "complete", "average", "weighted"]
FRIENDS = pl.DataFrame(
    {
        "age": [55, 43, 37, 82, 23, 46, 38, 50, 29, 42],
        "education": [1.0, 2, 5, 3, 3.2, 5, 4.2, 4, 4.5, 4.1],
    },
    strict=False,
)
parametrize_methods = pytest.mark.parametrize("method", LINKAGES)


def generate_blobs(row_count, width, seed=0):
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=(row_count, width))
        + 6 * rng.normal(size=(5, width))[np.arange(row_count) % 5]
    )


def compute_tree(points, method, **options):
    return pl.DataFrame(points, orient="row").mine.linkage(ALL, method=method, **options).to_numpy()


@parametrize_methods
@pytest.mark.compiled
@given(row_count=st.integers(2, 80), width=st.integers(1, 5), seed=st.integers(0, 99))
def test_matches_scipy(method, row_count, width, seed):
    points = generate_blobs(row_count, width, seed)
    expected = hierarchy.linkage(pdist(points), method)
    np.testing.assert_allclose(compute_tree(points, method), expected, rtol=1e-9)


@parametrize_methods
@pytest.mark.parametrize(("row_count", "width"), [(1500, 2), (700, 12), (400, 70)])
@pytest.mark.compiled
def test_matches_scipy_on_deep_trees_and_wide_rows(method, row_count, width):
    points = generate_blobs(row_count, width)
    np.testing.assert_allclose(
        compute_tree(points, method), hierarchy.linkage(points, method), 1e-9
    )


@pytest.mark.parametrize("method", ANY_METRIC_METHODS)
@pytest.mark.parametrize(
    ("metric", "scipy_metric", "options"),
    [
        ("manhattan", "cityblock", {}),
        ("chebyshev", "chebyshev", {}),
        ("cosine", "cosine", {}),
        ("minkowski", "minkowski", {"p": 3}),
    ],
)
@pytest.mark.compiled
def test_other_metrics_match_scipy(method, metric, scipy_metric, options):
    points = generate_blobs(200, 4)
    expected = hierarchy.linkage(pdist(points, scipy_metric, **options), method)
    np.testing.assert_allclose(
        compute_tree(points, method, metric=metric, **options), expected, 1e-8
    )


@pytest.mark.parametrize("method", ANY_METRIC_METHODS)
@pytest.mark.compiled
def test_ties_give_scipys_heights(method):
    points = np.random.default_rng(0).integers(0, 7, (600, 3)).astype(float)
    expected = hierarchy.linkage(points, method)
    np.testing.assert_allclose(compute_tree(points, method)[:, 2], expected[:, 2], rtol=1e-12)


@pytest.mark.parametrize("method", ANY_METRIC_METHODS)
def test_strings(method):
    frame = pl.DataFrame({"word": ["cat", "mouse", "cart", "house", "card", "mousse"]})
    condensed = [Levenshtein.distance(*pair) for pair in combinations(frame["word"], 2)]
    heights = frame.mine.linkage("word", method=method, metric="levenshtein")["height"]
    np.testing.assert_allclose(heights, hierarchy.linkage(condensed, method)[:, 2])


@pytest.mark.parametrize("width", [2, 14])
def test_ward_merges_have_minimum_cost_with_ties(width):
    points = np.random.default_rng(0).integers(0, 4 if width == 2 else 2, (90, width))
    tree = compute_tree(points, "ward")
    np.testing.assert_allclose(tree[:, 2], compute_min_ward_heights(points, tree), atol=1e-12)


@pytest.mark.parametrize("method", ["ward", "centroid"])
@pytest.mark.compiled
def test_differences_below_float32_precision_are_resolved(method):
    points = generate_blobs(100, 14) + 1e7 * (np.arange(100) % 3)[:, None]
    points[0] = 1e30
    np.testing.assert_allclose(
        compute_tree(points, method), hierarchy.linkage(points, method), 1e-7
    )


@parametrize_methods
@pytest.mark.compiled
def test_maximum_chain_length(method):
    points = 1.02 ** np.arange(300.0)[::-1, None]
    np.testing.assert_allclose(
        compute_tree(points, method), hierarchy.linkage(points, method), 1e-9
    )


@parametrize_methods
@pytest.mark.compiled
def test_equal_rows(method):
    tree = compute_tree(np.full((500, 2), 0.1), method)
    assert hierarchy.is_valid_linkage(tree) and not tree[:, 2].any()


@parametrize_methods
@pytest.mark.compiled
def test_tree_is_shift_and_scale_invariant(method):
    points = np.round(generate_blobs(300, 2) * 64)
    tree = compute_tree(points, method)
    np.testing.assert_array_equal(compute_tree(points + 1.7e9, method), tree)
    np.testing.assert_array_equal(
        compute_tree(points * 2.0**-60, method) * [1, 1, 2.0**60, 1], tree
    )


@parametrize_methods
@pytest.mark.compiled
def test_grouped_result_matches_loop_on_any_thread_count(method, use_threads):
    sizes = [1, 700, 2, 40, 3, 300]
    frame = pl.DataFrame(np.round(generate_blobs(sum(sizes), 2) * 4)).with_columns(
        shop=np.repeat(np.arange(len(sizes)), sizes)
    )
    expected_trees = [
        group_rows.mine.linkage(ALL, method=method, by="shop")
        for group_rows in frame.partition_by("shop")
    ]
    use_threads(5)
    actual = frame.mine.linkage(ALL, method=method, by="shop")
    assert_frame_equal(actual, pl.concat(expected_trees), check_exact=True)


@parametrize_methods
def test_heights_scale_with_extreme_magnitudes(method):
    frame = pl.DataFrame({"x": [0.0, 1.0, 5.0, 11.0]})
    expected = frame.mine.linkage("x", method=method)["height"].to_numpy()
    for factor in (2.0**700, 2.0**-700):
        heights = (frame * factor).mine.linkage("x", method=method)["height"].to_numpy()
        np.testing.assert_allclose(heights / factor, expected)


def test_friends():
    def compute_heights(method):
        return FRIENDS.mine.linkage(ALL, method=method, scale="zscore")["height"].to_list()

    expected_heights = [0.2587, 0.5560, 0.6285, 0.8009, 0.9113, 1.0659, 1.5017, 2.3412, 2.8205]
    assert compute_heights("average") == pytest.approx(expected_heights, abs=5e-5)
    root_heights = [compute_heights(method)[-1] for method in ("single", "complete", "ward")]
    assert root_heights == pytest.approx([2.1200, 3.6479, 4.5533], abs=5e-5)
    labels = FRIENDS.mine.hierarchical(ALL, k=4, linkage="average", scale="zscore")["cluster"]
    assert labels.to_list() == [2, 2, 1, 3, 0, 1, 1, 1, 1, 1]


def test_usarrests(data):
    frame = pl.read_parquet(data / "tables/usarrests.parquet")
    heights = frame.mine.linkage(pl.selectors.numeric(), method="average")["height"]
    expected = [2.29128784747792, 77.6050243110769, 89.232093175428, 152.313999380806]
    assert heights[[0, -3, -2, -1]].to_list() == pytest.approx(expected, rel=1e-13)


@parametrize_methods
@pytest.mark.compiled
def test_public_points(method, data):
    points = pl.read_parquet(data / "points/chameleon_t4_8k.parquet")["x0", "x1"][:2000].to_numpy()
    expected = hierarchy.linkage(points, method)
    np.testing.assert_allclose(compute_tree(points, method)[:, 2], expected[:, 2], rtol=1e-9)


def test_a_cut_gives_exactly_k_despite_an_inversion():
    frame = pl.DataFrame({"x": [0, 10, 5, 100], "y": [0, 0, 9, 0]})
    heights = frame.mine.linkage(ALL, method="centroid")["height"]
    assert heights.to_list() == pytest.approx([10, 9, 95.047357])
    assert frame.mine.hierarchical(ALL, k=3, linkage="centroid")["cluster"].n_unique() == 3
    assert frame.mine.hierarchical(ALL, height=9.5, linkage="centroid")["cluster"].n_unique() == 4


@given(
    method=st.sampled_from(list(LINKAGES)),
    values=st.lists(st.integers(0, 4), min_size=8, max_size=12),
    k=st.integers(1, 8),
)
def test_a_cut_gives_exactly_k_despite_ties(method, values, k):
    assert set(pl.Series(values).mine.hierarchical(k=k, linkage=method)) == set(range(k))


def test_fewer_rows_than_k_give_a_warning():
    frame = pl.DataFrame({"x": [1, 2, 3, 9, 8], "shop": list("aaabb")})
    with pytest.warns(UserWarning, match="2 of the k=3 clusters in the group shop='b'"):
        assert frame.mine.hierarchical("x", k=3, by="shop")["cluster"].to_list() == [0, 1, 2, 1, 0]


@parametrize_methods
@pytest.mark.compiled
def test_a_cut_by_height_matches_scipy(method):
    points = generate_blobs(120, 2)
    tree = compute_tree(points, method)
    for height in tree[::17, 2]:
        labels = pl.DataFrame(points).mine.hierarchical(ALL, height=height, linkage=method)
        assert to_partition(labels["cluster"]) == to_partition(
            hierarchy.fcluster(tree, height, "distance")
        )


@given(seed=st.integers(0, 99), k=st.integers(1, 5))
def test_weighted_ward_adds_least_error(seed, k):
    rng = np.random.default_rng(seed)
    points, weights = rng.normal(size=(9, 2)), rng.uniform(0.1, 20, 9)
    labels = compute_ward_labels(points, weights, np.array([0, 0, 9]), k)
    assert to_partition(labels) == compute_ward_partition(points, weights, k)


def test_model_labels_by_nearest_row_and_stores_dendrogram():
    frame = pl.DataFrame({"x": [0, 2, 4, 6, 8, 12]})
    model = frame.mine.fit(pm.Hierarchical("x", k=2, linkage="single", distance="distance"))
    assert pl.DataFrame({"x": [9, 11]}).mine.apply(model).rows() == [(9, 0, 5), (11, 1, 1)]
    assert_frame_equal(model.summary(view="merges"), frame.mine.linkage("x", method="single"))


@pytest.mark.compiled
def test_oversized_matrix_raises_limit_error():
    frame = pl.select(x=pl.int_range(2_000_000), shop=pl.lit("north"))
    with pytest.raises(pm.LimitError, match=r"shop='north'.*\"ward\""):
        frame.mine.linkage("x", method="average", by="shop")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either `k`"),
        ({"k": 2, "height": 1.0}, "either `k`"),
        ({"k": 0}, "`k`"),
        ({"k": 2, "linkage": "wards"}, 'Did you mean "ward"'),
        ({"k": 2, "metric": "manhattan"}, 'linkage="average"'),
    ],
)
def test_invalid_options_raise_before_collect(options, message):
    with pytest.raises(ValueError, match=message):
        FRIENDS.lazy().mine.hierarchical(ALL, **options)
