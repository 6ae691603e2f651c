import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import polars_mine as pm
from tests.cluster.kmeans.datasets import make_blobs, make_frame
from tests.reference import kmeans as naive

COLLINEAR_POINTS = make_frame([0, 1, 2, 10, 11, 12])


def fit_labels(rows, **options):
    return rows.mine.kmeans("v", **options)["cluster"].to_list()


def mask_labels(true_labels, stride):
    return pl.Series(true_labels).scatter(
        np.flatnonzero(np.arange(len(true_labels)) % stride), None
    )


def test_labels_match_seeded_kmeans_reference():
    x, true_labels = make_blobs(200, 2, 4, spacing=1)
    known_labels = mask_labels(true_labels, 7)
    actual = fit_labels(make_frame(x, known=known_labels), labels="known", tol=0)
    expected = naive.run_seeded_lloyd(x, known_labels.fill_null(-1).to_numpy())
    assert naive.to_partition(actual) == naive.to_partition(expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_distant_labeled_row_keeps_its_class(metric):
    rows = COLLINEAR_POINTS.with_columns(known=pl.Series(["a", "a", None, "b", None, "a"]))
    assert fit_labels(rows, labels="known", metric=metric) == [0, 0, 0, 1, 1, 0]


def test_extra_clusters_recover_unlabeled_classes():
    x, true_labels = make_blobs(100, 2, 5, spacing=200)
    rows = make_frame(x, known=[*"ab", *[None] * 98])
    model = rows.mine.fit(pm.KMeans("v", k=5, labels="known"))
    actual = make_frame(x).mine.apply(model)["cluster"]
    assert naive.to_partition(actual) == naive.to_partition(true_labels)
    assert model.summary()["known"].gather(actual[:3]).to_list() == ["a", "b", None]


def test_classes_with_equal_means_get_distinct_clusters():
    actual = fit_labels(make_frame([0, 2, 1], known=["a", "a", "b"]), labels="known")
    assert actual == [0, 0, 1]


def test_labels_combine_with_by_and_init():
    rows = COLLINEAR_POINTS.with_columns(
        g=pl.Series([0, 0, 0, 1, 1, 1]), known=pl.Series([5, 6, 7, 7, None, 5])
    )
    assert len(set(fit_labels(rows, labels="known", by="g")[:3])) == 3
    rows = COLLINEAR_POINTS.with_columns(known=pl.Series(["a", None, None, None, None, "b"]))
    assert fit_labels(rows, labels="known", init=[[9], [3]]) == [1, 1, 1, 0, 0, 0]


PAIR_LISTS = st.lists(st.lists(st.integers(0, 6), min_size=2, max_size=2, unique=True), max_size=14)


@pytest.mark.filterwarnings("ignore:.*too few distinct")
@given(
    st.lists(st.integers(0, 9), min_size=7, max_size=7), PAIR_LISTS, PAIR_LISTS, st.integers(2, 3)
)
def test_constraints_are_satisfied_if_and_only_if_feasible(x, must_link, cannot_link, k):
    options = {"must_link": must_link[:2], "cannot_link": cannot_link}
    if next(naive.enumerate_labelings(7, k, **options), None) is None:
        with pytest.raises(ValueError, match="contradict"):
            fit_labels(make_frame(x), k=k, **options)
    else:
        actual = fit_labels(make_frame(x), k=k, **options)
        assert all(actual[left] == actual[right] for left, right in must_link[:2])
        assert all(actual[left] != actual[right] for left, right in cannot_link)


@pytest.mark.parametrize(
    "options",
    [
        {"cannot_link": [(0, 2)]},
        {"cannot_link": [(2, 0), (5, 3)]},
        {"must_link": [(2, 3), (3, 4)]},
        {"must_link": [(0, 3), (1, 4), (2, 5)]},
        {"must_link": [(0, 1)], "cannot_link": [(1, 2), (2, 3)]},
    ],
    ids=str,
)
def test_small_inputs_reach_minimum_sse(options):
    x = COLLINEAR_POINTS["v"].to_numpy()
    min_sse = min(
        naive.compute_sse(x, labels) for labels in naive.enumerate_labelings(6, 2, **options)
    )
    assert naive.compute_sse(x, fit_labels(COLLINEAR_POINTS, k=2, **options)) == pytest.approx(
        min_sse
    )


@pytest.mark.compiled
@pytest.mark.parametrize(("k", "n_pairs"), [(2, 2000), (3, 2000), (3, 4500), (5, 9000)])
def test_many_constraints_are_satisfied_and_improve_agreement(k, n_pairs):
    x, true_labels = make_blobs(1000, 6, k, spacing=0.7)
    pairs = np.random.default_rng(0).integers(0, 1000, (n_pairs, 2))
    left, right = pairs[true_labels[pairs[:, 0]] != true_labels[pairs[:, 1]]].T
    rows = make_frame(x, truth=true_labels)
    constrained = rows.mine.kmeans(
        "v", k=k, cannot_link=pl.DataFrame({"left": left, "right": right})
    )
    assert (constrained["cluster"][left] != constrained["cluster"][right]).all()
    unconstrained_score, constrained_score = (
        actual.mine.compare_clusters("truth", "cluster")["adjusted_rand"].item()
        for actual in (rows.mine.kmeans("v", k=k), constrained)
    )
    assert constrained_score > unconstrained_score
    model = rows.mine.fit(pm.KMeans("v", k=k, cannot_link=np.c_[left, right]))
    assert_allclose(
        model.summary()["v"].to_numpy(), naive.compute_means(x, constrained["cluster"]), atol=1e-2
    )


def test_pairs_index_input_rows_and_link_through_null_rows():
    rows = pl.DataFrame({"g": [1, 0, 1, 1, 1, 0, 1], "v": [0, 5, None, 1, 10, 6, 11]})
    actual = fit_labels(rows, k=2, by="g", must_link=[(3, 2), (2, 4)], cannot_link=[(0, 1), (0, 3)])
    assert actual == [0, 0, None, 1, 1, 1, 1]


def test_pairs_are_saved_and_do_not_constrain_apply(tmp_path):
    COLLINEAR_POINTS.mine.fit(pm.KMeans("v", k=2, must_link=[(2, 3)])).save(tmp_path / "model.mine")
    model = pm.load(tmp_path / "model.mine")
    assert model.steps[0].must_link == ((2, 3),)
    assert_array_equal(COLLINEAR_POINTS.mine.apply(model)["cluster"], [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("options", "message_pattern"),
    [
        ({"must_link": [(0, 1), (1, 2)], "cannot_link": [(2, 0)]}, "rows 2 and 0.*`cannot_link`"),
        ({"cannot_link": [(4, 4)]}, "rows 4 and 4"),
        ({"labels": "known", "must_link": [(0, 4), (4, 5)]}, "rows 0 and 5.*`labels` differ"),
        ({"labels": "known", "cannot_link": [(0, 1)]}, "rows 0 and 1"),
        ({"by": "g", "must_link": [(2, 3)]}, "rows 2 and 3.*different groups"),
        ({"by": "g", "cannot_link": [(3, 4), (4, 5), (3, 5)]}, "k=2 clusters in the group g=1"),
        ({"labels": "known", "k": 1}, "has 2 classes.*at least 2"),
        ({"labels": "known", "k": None, "by": "w"}, "has 0 classes in the group w=0"),
        ({"must_link": [(0, 6)]}, "has row index 6"),
        ({"must_link": [(0, 2)], "weight": "w"}, "Row 2 .* `weight` is 0"),
    ],
)
def test_contradictory_constraints_raise(options, message_pattern):
    known_labels = ["a", "a", None, None, None, "b"]
    rows = COLLINEAR_POINTS.hstack(
        pl.DataFrame({"known": known_labels, "g": [0] * 3 + [1] * 3, "w": [1, 1, 0] + [1] * 3})
    )
    with pytest.raises(ValueError, match=message_pattern):
        fit_labels(rows, **{"k": 2} | options)


@pytest.mark.parametrize("pairs", [(0, 1), [(0, 1, 2)], [(0.5, 1)], [(-1, 0)], "ab", [(0, None)]])
def test_malformed_pairs_raise(pairs):
    with pytest.raises(TypeError, match="pairs of non-negative row indices"):
        pm.KMeans("v", k=2, must_link=pairs)


def test_expressions_accept_labels_and_reject_pairs():
    rows = COLLINEAR_POINTS.with_columns(known=pl.Series(["a", "a", None, "b", None, "a"]))
    actual = rows.select(pl.struct("v", "known").mine.kmeans(labels="known"))
    assert actual.to_series().to_list() == [0, 0, 0, 1, 1, 0]
    with pytest.raises(TypeError, match="an expression takes neither"):
        rows["v"].mine.kmeans(k=2, must_link=[(0, 1)])
