import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from polars_mine.kernels.neighbors.points import GOWER, IDENTITY, KernelMetric
from polars_mine.neighbors.components import label_components
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.metrics import METRICS
from polars_mine.neighbors.points import build_dense_points
from tests.neighbors.datasets import (
    choose_radius,
    compute_distance_matrix,
    load_dataset,
    parametrize_datasets,
)
from tests.reference import neighbors as naive


@parametrize_datasets
def test_groups_are_the_rows_linked_within_the_radius(sample):
    frame, options, matrix = load_dataset(sample)
    for radius in (0, choose_radius(matrix, 0.005)):
        actual = frame.mine.duplicates(cs.all(), radius=radius, **options)["duplicate_group"]
        rows = actual.is_not_null().arg_true().to_list()
        components = naive.find_components(matrix, radius, rows)
        assert len(rows) > 0.9 * frame.height
        expected = naive.renumber_by_first_row(components[row] for row in rows)
        if "gower" in sample:  # missing values do not link rows, so groups refine the components
            assert len(set(zip(actual.drop_nulls(), expected))) == actual.drop_nulls().n_unique()
            complete_frame = frame.drop_nulls()
            distances = compute_distance_matrix(complete_frame, **options)
            rows = range(complete_frame.height)
            components = naive.find_components(distances, radius, list(rows))
            expected = naive.renumber_by_first_row(components[row] for row in rows)
            actual = complete_frame.mine.duplicates(cs.all(), radius=radius, **options)[:, -1]
        assert actual.drop_nulls().to_list() == expected


@pytest.mark.compiled
def test_injected_misspellings_are_recovered():
    generator = np.random.default_rng(0)
    names = list(map("".join, generator.choice(list("abcdefghijklmnop"), (3000, 12))))
    misspelled = [name[:3] + name[4:] + "x" for name in names[:200]]
    frame = pl.DataFrame({"name": names + misspelled})
    actual = frame.mine.duplicates("name", metric="levenshtein", radius=2)["duplicate_group"]
    assert actual.to_list() == [*range(3000), *range(200)]


def test_labels_restart_in_each_group():
    frame = pl.DataFrame({"g": ["b", "a", "b", "a", "b", "b"], "x": [5, 5, 1, 6, None, 5]})
    actual = frame.mine.duplicates("x", by="g", name="entry")
    assert actual["entry"].to_list() == [0, 0, 1, 1, None, 0]


def test_a_negative_radius_is_refused():
    with pytest.raises(ValueError, match="`radius`"):
        pl.LazyFrame({"x": [1]}).mine.duplicates("x", radius=-1)


@pytest.mark.parametrize(
    "metric", [name for name in METRICS if name not in ("haversine", "levenshtein", "dtw")]
)
def test_large_identifiers_are_compared_exactly(metric):
    ids = [2**60 + 1, 2**60 + 2, 5, 6, 2**60 + 1]
    frame = pl.DataFrame({"id": ids, "amount": [5] * 5})
    options = {"metric": metric, "p": 3 if metric == "minkowski" else None}
    actual = frame.mine.duplicates(["id", "amount"], **options)
    assert actual["duplicate_group"].to_list() == [0, 1, 2, 3, 0]


@pytest.mark.parametrize("scale", [None, "zscore", "minmax", "log", "maxabs"])
def test_rounding_in_a_scaler_merges_no_values(scale):
    frame = pl.DataFrame({"x": [-1e20, 1.0, 2.0, 1e15, 1e15 + 1, 1e-200, 2e-200]})
    assert frame.mine.duplicates("x", scale=scale)["duplicate_group"].to_list() == [*range(7)]


def test_the_date_line_and_the_poles_have_one_location():
    frame = pl.DataFrame({"lat": [10, 10, 90, 90, 10], "lon": [180, -180, 0, 45, 0]})
    actual = frame.mine.duplicates(["lat", "lon"], metric="haversine")
    assert actual["duplicate_group"].to_list() == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["ax", "bx", "-x"], [0, 1, 0]),
        (["-x", "bx", "ax"], [0, 0, 1]),
        (["ax1", "bx1", "a-1", "b-1", "--1"], [0, 1, 0, 1, 0]),
        (["a-1", "b-1", "-x1"], [0, 1, 2]),
        (["a-1", "-x1", "by2"], [0, 0, 1]),
    ],
)
def test_missing_values_link_no_distinct_rows(rows, expected):
    frame = pl.DataFrame([list(row) for row in rows], orient="row").select(
        pl.all().replace("-", None)
    )
    actual = frame.mine.duplicates(cs.all(), metric="gower")
    assert actual["duplicate_group"].to_list() == expected


def test_no_gower_group_holds_conflicting_values():
    values = np.random.default_rng(0).choice([0, 1, 2, np.nan], (200, 4))
    frame = pl.DataFrame(values, nan_to_null=True).with_columns(g=pl.int_range(200) % 3)
    actual = frame.mine.duplicates(cs.float(), metric="gower", by="g").drop_nulls("duplicate_group")
    value_counts = actual.group_by("g", "duplicate_group").agg(cs.float().drop_nulls().n_unique())
    assert value_counts.select(pl.max_horizontal(cs.starts_with("column")).max()).item() == 1
    assert value_counts.height < actual.unique(cs.exclude("duplicate_group")).height


@pytest.mark.compiled
@pytest.mark.parametrize("radius", [0, 1, 1.5, 2, 3, 4])
def test_string_join_equals_the_tree_search(radius):
    generator = np.random.default_rng(0)
    words = [generator.choice(list("abcdé"), size).tolist() for size in [*range(20)] * 40]
    for word in [*words, *words[::2]]:
        mutated = word.copy()
        for _ in range(generator.integers(6)):
            position = generator.integers(len(mutated) + 1)
            mutated[position : position + generator.integers(2)] = "x" * generator.integers(2)
        words.append(mutated)
    frame = pl.DataFrame({"word": map("".join, words), "g": generator.integers(0, 2, len(words))})
    frame = frame.filter(pl.col("word").str.len_chars() >= 3 * (radius - 1))
    options = {"metric": "levenshtein", "by": "g"}
    actual = frame.mine.duplicates("word", radius=radius, **options)
    assert_same_partition(actual, frame.mine.neighbors("word", radius=radius, **options))


@pytest.mark.compiled
@pytest.mark.parametrize("radius", [0.05, 0.3, 0.6])
def test_gower_blocking_equals_the_tree_search(radius):
    generator = np.random.default_rng(0)
    labels = generator.integers(0, [500, 90, 70, 2], (2000, 4))
    frame = pl.DataFrame(labels, ["a", "b", "c", "g"]).cast(pl.String)
    frame = pl.concat([frame, frame.head(200)]).with_columns(x=generator.random(2200))
    options = {"metric": "gower", "by": "g", "radius": radius}
    actual = frame.mine.duplicates(cs.all(), **options)
    assert_same_partition(actual, frame.mine.neighbors(cs.all(), **options))


@pytest.mark.compiled
@pytest.mark.parametrize("radius", [0.002, 0.1, 0.3])
def test_gower_blocking_with_missing_labels_equals_the_tree_search(radius):
    generator = np.random.default_rng(0)
    rows = np.column_stack([generator.integers(0, 200, (1500, 2)), generator.random((1500, 2))])
    rows[generator.random(rows.shape) < 0.08] = np.nan
    points = build_dense_points(rows, np.array([0, 300, 1500]), KernelMetric(GOWER, IDENTITY, 1.0))
    expected = NeighborIndex(points).find_density_components(radius, 0).labels
    actual = label_components(points, radius)
    assert naive.renumber_by_first_row(actual) == naive.renumber_by_first_row(expected)


def assert_same_partition(actual, neighbors):
    edges = (
        neighbors.with_row_index().select("index", "neighbors").explode("neighbors").drop_nulls()
    )
    graph = coo_array((np.ones(edges.height), edges.to_numpy().T), (actual.height, actual.height))
    expected = naive.renumber_by_first_row(connected_components(graph)[1])
    assert naive.renumber_by_first_row(actual.select("g", "duplicate_group").rows()) == expected


def test_groups_that_disagree_on_the_target_are_flagged():
    frame = pl.DataFrame(
        {
            "x": [1.0, 1.1, 5.0, 5.0, 5.0, 9.0, None, 1.0, 1.0],
            "y": [0.0, 1.0, 2.0, None, np.nan, 3.0, 4.0, 0.0, -0.0],
            "g": [0] * 7 + [1] * 2,
        }
    )
    actual = frame.mine.duplicates(cs.all(), radius=0.5, target="y", by="g")
    assert actual["duplicate_group"].to_list() == [0, 0, 1, 1, 1, 2, None, 0, 0]
    assert actual["inconsistent"].to_list() == [True, True, *[False] * 4, None, False, False]
    assert frame.mine.duplicates("x", target="y", name="d").columns[-2:] == ["d", "d_inconsistent"]
