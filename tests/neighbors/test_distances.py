"""Tests of each metric against its definition."""

from datetime import date, timedelta
from decimal import Decimal
from itertools import combinations

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.exceptions import ColumnNotFoundError
from scipy.spatial.distance import cdist, pdist

import polars_mine as pm
from tests.neighbors.datasets import insert_nulls, make_bags, make_blobs, make_mixed_frame
from tests.reference import neighbors as naive

WEIGHTS = [0.5, 3.0, 0.0, 1.0]


def compute_distances(frame, **options):
    return pl.DataFrame(frame).mine.distances(cs.all(), **options)["distance"].to_list()


def compute_expected_pairs(distance_function, rows):
    return pytest.approx([distance_function(*pair) for pair in combinations(rows, 2)])


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("metric", "scipy_metric", "options"),
    [
        ("euclidean", "euclidean", {}),
        ("manhattan", "cityblock", {}),
        ("minkowski", "minkowski", {"p": 3}),
        ("minkowski", "minkowski", {"p": 1.5}),
        ("minkowski", "minkowski", {"p": 2}),
        ("cosine", "cosine", {}),
        ("correlation", "correlation", {}),
        ("matching", "hamming", {}),
        ("jaccard", "jaccard", {}),
    ],
)
def test_numbers_match_scipy(metric, scipy_metric, options, weights):
    frame = make_blobs(4, 40)
    if metric in ("matching", "jaccard"):
        frame = frame.select(pl.all() > 0)
    expected = pdist(frame.to_numpy(), scipy_metric, w=weights, **options)
    actual = compute_distances(frame, metric=metric, column_weights=weights, **options)
    assert actual == pytest.approx(expected)


def test_other_metrics_on_numbers():
    frame = make_blobs(4, 20)
    x = frame.to_numpy()
    for metric in ("chebyshev", "mahalanobis"):
        assert compute_distances(frame, metric=metric) == pytest.approx(pdist(x, metric))
    weighted = compute_distances(frame, metric="chebyshev", column_weights=WEIGHTS)
    assert weighted == pytest.approx(pdist(x * WEIGHTS, "chebyshev"))
    assert (
        compute_distances(frame, metric="minkowski", p=float("inf"))
        == pdist(x, "chebyshev").tolist()
    )
    assert compute_distances(frame, metric="tanimoto") == compute_expected_pairs(
        naive.compute_tanimoto, x
    )
    locations = frame.select(pl.col("x0") * 10, pl.col("x1") * 40)
    assert compute_distances(locations, metric="haversine") == compute_expected_pairs(
        naive.compute_haversine, locations.rows()
    )


def test_published_answers():
    friends = {
        "age": [55, 43, 37, 82, 23, 46, 38, 50, 29, 42],
        "education": [1.0, 2, 5, 3, 3.2, 5, 4.2, 4, 4.5, 4.1],
    }
    expected_first_row = [1.07, 3.26, 2.26, 2.60, 3.11, 2.67, 2.32, 3.13, 2.51]
    assert compute_distances(friends, scale="zscore")[:9] == pytest.approx(
        expected_first_row, abs=0.005
    )
    assert compute_distances({"a": ["James", "Jimmy"]}, metric="hamming") == [3]
    for pair in (["Johnny", "Jonston"], ["composition", "conception"]):
        assert compute_distances({"a": pair}, metric="levenshtein") == [5]
    bits = np.array([[digit == "1" for digit in row] for row in ("1000000000", "0000001001")])
    assert compute_distances(bits, metric="matching") == [0.3]
    assert compute_distances(bits, metric="jaccard") == [1]


@pytest.mark.parametrize("weights", [None, [2, 3]])
def test_distances_are_shift_invariant_and_scale_equivariant(weights):
    x = np.array([[0.0, 0], [3, 4], [0, 1]])
    baseline = compute_distances(x, column_weights=weights)
    assert compute_distances(x + 1.7e9, column_weights=weights) == baseline
    assert compute_distances(x * 2.0**-60, column_weights=weights) == [
        distance * 2.0**-60 for distance in baseline
    ]


def test_a_high_power_does_not_overflow():
    assert compute_distances({"x": [0.0, 1e9]}, metric="minkowski", p=100) == pytest.approx([1e9])


def test_mahalanobis_ignores_collinear_and_constant_columns():
    frame = make_blobs(2, 20)
    extended = frame.with_columns(total=pl.col("x0") + pl.col("x1"), constant=0.1)
    expected = compute_distances(frame, metric="mahalanobis")
    assert compute_distances(extended, metric="mahalanobis") == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["mahalanobis", "cosine", "gower"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_dimensionless_metrics_are_scale_invariant(metric, unit):
    x = make_blobs(2, 9).to_numpy()
    assert compute_distances(x * unit, metric=metric) == pytest.approx(
        compute_distances(x, metric=metric)
    )


def test_zero_vectors_match_only_each_other():
    assert compute_distances(np.array([[0, 0], [0, 0], [1, 2]]), metric="cosine") == pytest.approx(
        [0, 1, 1]
    )
    constant_rows = np.array([[0.1] * 3, [7.0] * 3, [1, 2, 4]])
    assert compute_distances(constant_rows, metric="correlation") == pytest.approx([0, 1, 1])


def test_gower_ranks_enums_matches_strings_and_skips_nulls():
    frame = insert_nulls(make_mixed_frame().head(30), ["x0", "grade", "colour"])
    encoded = frame.with_columns(pl.col("grade").to_physical(), pl.col("sold").cast(pl.Int8))
    ranges = [
        None if series.dtype == pl.String else series.max() - series.min() for series in encoded
    ]
    weights = [1, 2, 0.5, 3, 1]
    expected = compute_expected_pairs(
        lambda a, b: naive.compute_gower(a, b, ranges, weights), encoded.rows()
    )
    assert compute_distances(frame, metric="gower", column_weights=weights) == expected
    disjoint_rows = {"x": [1, None, 3], "y": [None, "a", "b"]}
    assert compute_distances(disjoint_rows, metric="gower") == [None, 1, 1]


def test_sets_ignore_nulls_and_repeats():
    baskets = {"items": [["a", "b", "b", None], ["b", "c"], [], [None], None]}
    expected = [2 / 3, 1, 1, None, 1, 1, None, 0, None, None]
    assert compute_distances(baskets, metric="jaccard") == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "tanimoto", "jaccard"])
def test_sparse_vectors_match_dense_counts(metric):
    texts = make_bags().head(25)
    counts = [{entry["word"]: entry["count"] for entry in bag} for bag in texts["text"].to_list()]
    dense = np.array([[bag.get(word, 0) for word in "abcdefg"] for bag in counts])
    assert compute_distances(texts, metric=metric) == pytest.approx(
        compute_distances(dense, metric=metric)
    )
    # Words that `other` lacks still count.
    other_distances = compute_distances(texts, metric=metric, other=texts.tail(1))
    assert other_distances == pytest.approx(
        compute_distances(dense, metric=metric, other=pl.DataFrame(dense[-1:]))
    )


@given(st.lists(st.text("ab😀", max_size=9), min_size=2, max_size=4), st.sampled_from([1, 16, 29]))
def test_levenshtein(words, repeats):
    texts = [word * repeats for word in words]  # some patterns then span several 64-bit bands
    assert compute_distances({"a": texts}, metric="levenshtein") == compute_expected_pairs(
        naive.compute_levenshtein, texts
    )


@given(st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=6), min_size=2, max_size=4))
def test_dtw(series):
    assert compute_distances({"a": series}, metric="dtw") == compute_expected_pairs(
        naive.compute_dtw, series
    )


def test_empty_or_incomplete_series_are_missing():
    series = {"a": [[1.0], [], [1.0, None], [float("nan")], [4.0, 5.0]]}
    assert compute_distances(series, metric="dtw")[:4] == [None, None, None, 5]


@pytest.mark.parametrize(
    "values",
    [
        [Decimal("1.5"), Decimal("3.5")],
        [date(2024, 2, 28), date(2024, 3, 1)],
        [timedelta(hours=12), timedelta(hours=60)],
        pl.Series([[1, 7], [3, 7]], dtype=pl.Array(pl.UInt8, 2)),
    ],
)
@pytest.mark.parametrize("name", ["*", "^a$", ""])
def test_numeric_dtypes_and_special_column_names(values, name):
    frame = pl.DataFrame({name: values})
    assert frame.mine.distances(name)["distance"].to_list() == [2]
    assert frame.mine.neighbors(name, k=1)["distances"].to_list() == [[2], [2]]


def test_scales_are_fitted_on_other():
    frame, other = make_blobs(3, 5), make_blobs(3, 40, seed=1)
    actual = frame.mine.distances(cs.all(), other=other.lazy(), scale="zscore")
    assert actual["left", "right"].rows() == list(np.ndindex(5, 40))
    expected = cdist(frame.to_numpy(), other.to_numpy(), "seuclidean", V=other.var().row(0))
    assert actual["distance"].to_list() == pytest.approx(expected.ravel())


def test_grouped_pairs_use_frame_row_indices():
    frame = pl.DataFrame({"g": ["b", "a", "b", "a", "c", "b"], "x": [0, 1, None, 4, 5, 9]})
    expected = [("a", 1, 3, 3), ("b", 0, 2, None), ("b", 0, 5, 9), ("b", 2, 5, None)]
    assert frame.mine.distances("x", by="g").rows() == expected


def test_too_many_pairs_name_the_group_and_the_setting():
    frame = pl.DataFrame({"x": range(100_000)}).with_columns(g=pl.col("x") > 9)
    with pytest.raises(pm.LimitError, match="g=True.*max_results"):
        frame.mine.distances("x", by="g")


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        ("x0", {"metric": "euclidian"}, ValueError, 'mean "euclidean"'),
        (["x0", "colour"], {}, TypeError, '"colour" is String.*"gower"'),
        (["colour", "grade"], {"metric": "levenshtein"}, TypeError, "one String column"),
        ("x0", {"metric": "minkowski"}, TypeError, "`p`"),
        ("x0", {"metric": "minkowski", "p": 0.5}, ValueError, "at least 1"),
        ("x0", {"p": 3}, ValueError, "minkowski"),
        ("x0", {"metric": "haversine"}, ValueError, "two columns"),
        ("x0", {"metric": "gower", "scale": "zscore"}, ValueError, "`scale` would be ignored"),
        ("x0", {"column_weights": [1, 2]}, ValueError, "a weight for each"),
        ("x0", {"column_weights": [-1]}, ValueError, "at least 0"),
        ("x0", {"column_weights": {"x1": 1}}, ValueError, "not among the measured"),
        ("x0", {"other": [1]}, TypeError, "`other`"),
        ("x0", {"other": pl.DataFrame({"y": [1]})}, ColumnNotFoundError, "`other`"),
        ("x0", {"other": pl.DataFrame({"x0": ["a"]})}, TypeError, "String in `other`"),
    ],
)
def test_invalid_arguments_raise_before_collect(columns, options, error, message):
    with pytest.raises(error, match=message):
        make_mixed_frame().lazy().mine.distances(columns, **options)


def test_invalid_values_raise():
    with pytest.raises(ValueError, match='"x" holds infinity'):
        compute_distances({"x": [1.0, float("inf")]})
    with pytest.raises(ValueError, match="latitude first"):
        compute_distances({"east": [120, 0], "north": [30, 0]}, metric="haversine")
