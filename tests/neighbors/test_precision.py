"""Tests of distances on values that Float64 rounds, or whose squares overflow or underflow."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

import polars_mine as pm
from polars_mine.core.bins import INDEXED_BINS

START = datetime(2024, 3, 1)
HOURS = pl.DataFrame({"t": [START + timedelta(hours=hour) for hour in range(10)]})
parametrize_norms = pytest.mark.parametrize(
    "options",
    [{}, {"metric": "manhattan"}, {"metric": "chebyshev"}, {"metric": "minkowski", "p": 3}],
)


def compute_distances(columns, **options):
    frame = pl.DataFrame(columns)
    return frame.mine.distances(frame.columns, **options)["distance"].to_list()


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("radius", [1 / 24, timedelta(hours=1)])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_times_exactly_at_the_radius_are_neighbors(unit, radius, metric):
    frame = HOURS.cast(pl.Datetime(unit)).with_columns(amount=1.7e9 + 0.1)
    for columns in ("t", ["t", "amount"]):
        actual = frame.mine.neighbors(columns, radius=radius, metric=metric)
        assert actual["distances"].explode().to_list() == [1 / 24] * 18
        assert actual["neighbors"][4].to_list() == [3, 5]
    assert frame.mine.duplicates("t", radius=radius)["duplicate_group"].to_list() == [0] * 10


def test_a_time_one_tick_past_the_radius_is_no_neighbor():
    frame = pl.DataFrame({"t": pl.Series([0, 1000, 2001]) + 17 * 10**17}).cast(pl.Datetime("ns"))
    actual = frame.mine.neighbors("t", radius=timedelta(microseconds=1))
    assert actual["neighbors"].to_list() == [[1], [0], []]


def test_dbscan_and_its_saved_model_are_exact_on_times(tmp_path):
    assert HOURS.mine.dbscan("t", eps=1 / 24, min_samples=2)["cluster"].to_list() == [0] * 10
    HOURS.mine.fit(pm.DBSCAN("t", eps=1 / 24, min_samples=2)).save(tmp_path / "model")
    new_rows = pl.DataFrame({"t": [START - timedelta(hours=1, microseconds=lag) for lag in (0, 1)]})
    assert new_rows.mine.apply(pm.load(tmp_path / "model"))["cluster"].to_list() == [0, -1]


def test_other_may_have_another_dtype():
    queries = pl.DataFrame({"t": [START + timedelta(minutes=20)]}).cast(pl.Datetime("ms"))
    for other in (HOURS, HOURS.cast(pl.Datetime("ns"))):
        assert compute_distances(queries, other=other)[:2] == [20 / 1440, 40 / 1440]
    assert compute_distances(queries.cast(pl.Date), other=HOURS)[:2] == [0, 1 / 24]
    decimals = pl.DataFrame({"x": [Decimal("0.25")]})
    assert compute_distances({"x": [1.5]}, other=decimals) == [1.25]
    assert compute_distances({"x": [2]}, other=decimals) == [1.75]


def test_decimals_and_mixed_units():
    assert compute_distances({"x": list(map(Decimal, ["0.1", "0.2", "0.3"]))}) == [0.1, 0.2, 0.1]
    columns = {"t": [START, START + timedelta(days=3)], "x": [0, 4]}
    assert compute_distances(columns) == [5]
    assert compute_distances(columns, metric="manhattan", column_weights=[2, 1]) == [10]


@pytest.mark.parametrize(
    ("columns", "options"), [("x", {}), ("t", {"scale": "zscore"}), ("t", {"metric": "gower"})]
)
def test_a_timedelta_needs_distances_in_days(columns, options):
    with pytest.raises(TypeError, match="`radius` is a timedelta"):
        HOURS.with_columns(x=1).mine.neighbors(columns, radius=timedelta(1), **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": "zscore"},
        {"scale": "rank"},
        {"column_weights": [2]},
        {"metric": "gower"},
        {"metric": "mahalanobis"},
        {"metric": "hamming"},
    ],
)
@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Int128, pl.Array(pl.Int64, 1)])
def test_exact_origins_are_per_group(options, dtype):
    def measure_shifted(offsets):
        values = pl.Series([offset + x for offset in offsets for x in (1, 2, 4)])
        values = values.reshape((-1, 1)) if dtype == pl.Array else values.cast(dtype)
        frame = pl.DataFrame({"g": [0, 0, 0, 1, 1, 1], "x": values})
        return frame.mine.distances("x", by="g", **options)["distance"].to_list()

    assert measure_shifted([2**60, 2**62]) == pytest.approx(measure_shifted([0, 0]))


@pytest.mark.parametrize("step", [1, 199])
def test_integers_whose_differences_would_be_rounded_are_refused(step):
    columns = {"id": [2**60 + 1, 2**60 + 1 + step, 5, 6, 7]}
    with pytest.raises(ValueError, match='"id" spans more than 2'):
        compute_distances(columns)
    assert compute_distances(columns, metric="hamming") == [1] * 10


def test_row_wise_distances_are_exact_in_every_row():
    frame = pl.DataFrame({"a": [2**60 + 1, 5, None], "b": [2**60 + 3, 6, 1]})
    assert frame.select(pl.col("a").mine.distance("b"))["a"].to_list() == [2, 1, None]
    assert frame.select(pl.col("a").mine.distance(2**60))["a"][0] == 1
    assert HOURS["t"].mine.distance(START).to_list() == [hour / 24 for hour in range(10)]


@pytest.mark.parametrize("extreme", [1e20, -1e20])
@pytest.mark.parametrize(
    "options",
    [
        {"column_weights": [1]},
        {"scale": "zscore"},
        {"scale": "minmax"},
        {"metric": "gower"},
        {"metric": "mahalanobis"},
    ],
)
def test_an_extreme_row_preserves_other_distances(extreme, options):
    *_, unit, second, third = compute_distances({"a": [extreme, 1.0, 2.0, 500.0]}, **options)
    assert [second / unit, third / unit] == pytest.approx([499, 498])
    assert unit == 1 or "column_weights" not in options


@parametrize_norms
@pytest.mark.parametrize("unit", [2.0**-1000, 2.0**-600, 2.0**600, 2.0**1000])
def test_squares_neither_overflow_nor_underflow(options, unit):
    frame = pl.DataFrame({"x": [0, unit, 3 * unit]}, strict=False)
    assert [
        scaled_distance / unit for scaled_distance in compute_distances(frame, **options)
    ] == pytest.approx([1, 3, 2])
    actual = frame.mine.neighbors("x", radius=1.5 * unit, **options)
    assert actual["neighbors"].to_list() == [[1], [0], []]
    origin = pl.DataFrame({"x": [0.0]})
    distances = compute_distances(frame, other=origin, **options)
    assert [distance / unit for distance in distances] == pytest.approx([0, 1, 3])


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_squares_in_series_and_tanimoto(unit):
    assert compute_distances({"x": [[0.0], [unit]]}, metric="dtw") == [unit]
    assert compute_distances({"x": [unit, 2 * unit]}, metric="tanimoto") == [1 / 3]


def test_distances_of_every_magnitude_in_one_frame():
    assert compute_distances({"x": [1e300, 0.0, 1e-200]}) == [1e300, 1e300, 1e-200]


def test_indexed_bins_are_ordinal_under_gower():
    bins = pl.Series(["0: [-inf, 5)", "1: [5, 10)", "4: [40, inf)"], dtype=INDEXED_BINS)
    assert compute_distances({"x": bins}, metric="gower") == [0.25, 1, 0.75]


@pytest.mark.parametrize(
    ("value", "other", "metric"),
    [(START, START.replace(tzinfo=UTC), "euclidean"), (["1"], [1], "jaccard")],
)
def test_incomparable_dtypes_are_refused(value, other, metric):
    with pytest.raises(TypeError, match="in `other`"):
        compute_distances({"x": [value]}, other=pl.DataFrame({"x": [other]}), metric=metric)


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**-300, 2.0**300, 2.0**600])
def test_bags_with_extreme_counts(unit):
    bags = {"x": [[{"word": word, "count": unit} for word in text] for text in ("a", "abcd")]}
    assert compute_distances(bags, metric="cosine") == [0.5]
    assert compute_distances(bags, metric="tanimoto") == [0.75]


def test_series_that_float64_would_round_are_refused():
    with pytest.raises(ValueError, match='"x".*Subtract an offset'):
        compute_distances({"x": [[2**60 + 1], [2**60 + 2]]}, metric="dtw")


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Datetime("ns")])
def test_origins_by_group_of_a_column_named_like_a_pattern(dtype):
    values = (pl.Series([1, 2, 4, 8]) + 2**60).cast(dtype)
    frame = pl.DataFrame({"g": [0, 0, 1, 1], "^x$": values})
    first, second = frame.mine.distances("^x$", by="g")["distance"]
    assert second == 4 * first > 0
    assert frame.mine.summary("^x$", by="g")["range"].to_list() == [first, second]
