import warnings
from datetime import date, timedelta
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from polars_mine.backends import dispatch
from polars_mine.backends.reading import stream_frames
from polars_mine.cluster.kmeans import partitioned
from tests.backends.sources import (
    make_partitioner,
    make_recording_source,
    make_single_use_stream,
    write_and_scan,
)

XYZ = ["x", "y", "z"]
SMALL_BUDGET = pm.Batches(memory=100_000)


def make_table(row_count=2400):
    """Four blobs, sorted by x so that no partition is like the whole, and other columns."""
    rng = np.random.default_rng(0)
    blob = rng.integers(0, 4, row_count)
    x, y, z = (rng.normal(size=(row_count, 3)) + 9 * np.eye(4, 3)[blob]).T
    columns = {
        "shop": rng.choice(["north", None, "south"], row_count, p=[0.8, 0.05, 0.15]).tolist(),
        "x": pl.Series(x + 1.7e9).scatter([4, 90], None),
        "y": pl.Series(y).scatter(11, np.nan),
        "z": z,
        "tied": rng.geometric(0.6, row_count),
        "day": [date(2020, 1, 1) + timedelta(int(days)) for days in 30 * y],
        "pair": pl.Series(np.column_stack([y, z]), dtype=pl.Array(pl.Float32, 2)),
        "pet": pl.Series(rng.choice([*"aabbbc"], row_count)).scatter([1, 2], ["rare", None]),
        "blank": pl.Series([None] * row_count, dtype=pl.Float64),
        "w": rng.integers(0, 4, row_count),
    }
    return pl.DataFrame(columns).sort("x")


TABLE = make_table()
NUMBERS = [*XYZ, "tied", "day", "blank"]
INITIAL_CENTERS = TABLE.drop_nulls("x")[XYZ][::500]


def assert_same_model(model, expected, frame=TABLE, **tolerance):
    tolerance = {"rel_tol": 1e-9, "abs_tol": 1e-5, **tolerance}
    assert repr(model) == repr(expected)
    for step, (actual_state, expected_state) in enumerate(zip(model.learned, expected.learned)):
        assert actual_state.schema == expected_state.schema
        assert {name: state_table.schema for name, state_table in actual_state.tables.items()} == {
            name: state_table.schema for name, state_table in expected_state.tables.items()
        }
        assert_frame_equal(model.summary(step), expected.summary(step), **tolerance)
    assert_frame_equal(frame.mine.apply(model), frame.mine.apply(expected), **tolerance)


def fit_in_batches(frame, step, split_indices, budget=10**6):
    with patch.object(dispatch, "partition_frame", make_partitioner(split_indices, budget)):
        return frame.mine.fit(step, backend="batches")


def list_steps(by):
    return [
        *(
            pm.Normalize([*NUMBERS, "pair"], method=method, by=by)
            for method in ("zscore", "robust", "maxabs")
        ),
        pm.Normalize(XYZ, method="l2", by=by),
        *(pm.Impute([*NUMBERS, "pair"], method=method, by=by) for method in ("mean", "median")),
        pm.Impute(["pet", "tied", "blank", "pair"], method="mode", by=by),
        *(pm.Discretize(NUMBERS, method=method, bins=7, by=by) for method in ("quantile", "width")),
        pm.Discretize("day", bins=[date(2020, 2, 2)], by=by),
        pm.Binarize(["pet", "tied"], min_count=5, by=by),
        pm.PCA([*XYZ, "tied"], variance=0.8, scale="zscore", by=by),
        pm.PCA(["y", "z"], center=False, by=by),
        pm.KMeans(XYZ, init=INITIAL_CENTERS, refine=False, tol=0, by=by),
        pm.KMeans(
            XYZ, init=INITIAL_CENTERS, refine=False, max_iter=2, scale="robust", weight="w", by=by
        ),
        pm.KMeans(["pair", "tied"], k=3, metric="cosine", by=by),
        pm.KMeans(XYZ, k=4, column_weights=[1, 2, 3], scale="zscore", n_init=2, by=by),
    ]


@pytest.mark.compiled
@pytest.mark.parametrize("step", [*list_steps(None), *list_steps("shop")], ids=repr)
def test_partitioned_fit_matches_in_memory_fit(step):
    assert_same_model(fit_in_batches(TABLE, step, [1, 700, 700]), TABLE.mine.fit(step))
    empty = TABLE.clear()
    assert_same_model(fit_in_batches(empty, step, []), empty.mine.fit(step), empty)


@pytest.mark.compiled
def test_a_chain_on_each_backend(backend, tmp_path):
    steps = [
        pm.Impute(XYZ, method="median", by="shop"),
        pm.Impute("pet", method="mode"),
        pm.Discretize("tied", bins=3),
        pm.Normalize(XYZ),
        pm.PCA(XYZ, n_components=2),
        pm.KMeans(["pc1", "pc2"], init=[[0, 0], [1, 1], [-1, 0], [50, 50]], refine=False),
    ]
    write_and_scan(TABLE, tmp_path).mine.fit(*steps, backend=backend).save(tmp_path / "model.mine")
    assert_same_model(pm.load(tmp_path / "model.mine"), TABLE.mine.fit(*steps))


edge_case_floats = st.sampled_from([None, 0.0, -0.0, 0.3, 3 * 0.1, 1.0, 5e-324, -1e150, 1 + 2**-52])
columns = st.lists(edge_case_floats | st.integers(-3, 3).map(float) | st.floats(-9, 9), max_size=40)


@given(columns, st.integers(1, 9), st.lists(st.integers(0, 40), max_size=2))
def test_medians_and_edges_are_exact(values, bins, split_indices):
    frame = pl.DataFrame({"x": values}, {"x": pl.Float64})
    bins = [pm.Discretize("x", method=method, bins=bins) for method in ("quantile", "width")]
    for step in (pm.Impute("x", method="median"), *bins):
        actual, expected = fit_in_batches(frame, step, split_indices, 32), frame.mine.fit(step)
        assert_frame_equal(actual.summary(), expected.summary(), check_exact=True)


@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=20, unique=True),
    st.sets(st.integers(-20, 60), min_size=1, max_size=6),
    st.integers(1, 5),
)
def test_empty_clusters_are_refilled_as_in_memory(values, initial_centers, max_iter):
    # Distinct square roots, so that rounding decides no tie.
    frame = pl.DataFrame({"x": np.sqrt(np.array(values) + 0.37)})
    step = pm.KMeans(
        "x", init=[[0.1313 * x] for x in initial_centers], refine=False, max_iter=max_iter
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        expected = frame.mine.fit(step)
        warning_count = len(caught)
        assert_same_model(fit_in_batches(frame, step, [3, 9]), expected, frame)
    assert len(caught) == 2 * warning_count


@pytest.mark.compiled
@pytest.mark.parametrize("by", [None, "shop"])
@pytest.mark.parametrize("kind", [pm.KMeans, pm.Birch])
def test_clusterers_find_the_blobs(backend, kind, by, tmp_path, monkeypatch):
    monkeypatch.setattr(partitioned, "_MAX_SAMPLE_SIZE", 200)
    step = kind(XYZ, k=4, by=by, weight="w", **{"max_subclusters": 60} if kind is pm.Birch else {})
    assert_same_model(
        write_and_scan(TABLE, tmp_path).mine.fit(step, backend=backend), TABLE.mine.fit(step)
    )


@pytest.mark.compiled
def test_a_lost_worker_changes_no_center(client, lose_worker, tmp_path):
    step = pm.KMeans(XYZ, init=INITIAL_CENTERS, refine=False, tol=0)
    with lose_worker(5):
        model = write_and_scan(TABLE, tmp_path).mine.fit(step, backend=client)
    assert_same_model(model, TABLE.mine.fit(step))


def test_rows_that_fit_the_budget_are_read_once():
    source, reads = make_recording_source(TABLE, TABLE[:5])
    step = pm.Impute("x", method="median")
    assert_same_model(source.mine.fit(step, backend="batches"), TABLE.mine.fit(step))
    assert reads == [["x"]]


def test_a_source_whose_row_count_changes_is_an_error():
    with pytest.raises(ValueError, match="changed between passes"):
        make_recording_source(TABLE, TABLE[1:])[0].mine.fit(
            pm.Normalize(XYZ, by="shop"), backend=SMALL_BUDGET
        )


@pytest.mark.parametrize("change", [{"z": pl.col("z") * 2}, {"shop": pl.lit("new")}])
def test_a_source_whose_values_vary_is_fitted_on_one_read(change):
    step, third_read = pm.Normalize(XYZ, by="shop"), TABLE.with_columns(**change)
    source, reads = make_recording_source(TABLE, TABLE.with_columns(z=0.0), third_read, TABLE)
    assert_same_model(source.mine.fit(step, backend=SMALL_BUDGET), third_read.mine.fit(step))
    assert len(reads) == 3


def test_float_sums_can_be_clustered(backend, tmp_path):
    rows = pl.DataFrame(
        {"c": np.arange(90_000) % 9000, "x": np.random.default_rng(0).random(90_000)}
    )
    sums = write_and_scan(rows, tmp_path).group_by("c").agg(pl.col("x").sum())
    assert sums.mine.fit(pm.KMeans("x", k=3), backend=backend).summary()["size"].sum() == 9000


def test_relative_paths_refer_to_the_working_directory_of_the_client(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.write_parquet("rows.parquet")
    TABLE.write_ipc("rows.arrow")
    step = pm.Normalize(XYZ)
    for source in (pl.scan_parquet("rows.parquet"), pl.scan_ipc("rows.arrow")):
        assert_same_model(source.mine.fit(step, backend=client), TABLE.mine.fit(step))


def test_batches_stream_whatever_the_default_engine():
    source, _ = make_recording_source(TABLE)
    with (
        pl.Config(engine_affinity="in-memory"),
        patch.object(pl.LazyFrame, "collect_batches") as spy,
    ):
        list(stream_frames(source))
    spy.assert_called_once_with(engine="streaming")


@pytest.mark.parametrize("factor", [2.0**600, 2.0**-600])
def test_scales_of_extreme_magnitudes(backend, factor):
    rows = TABLE.select(
        pl.col(XYZ) * factor, constant=pl.when(pl.col("w") > 0).then(0.3).otherwise(0.1 + 0.2)
    )
    summary = rows.mine.fit(pm.Normalize(rows.columns), backend=backend).summary()
    expected = [TABLE[name].fill_nan(None).std() * factor for name in XYZ]
    assert summary["scale"].to_list() == pytest.approx([*expected, 1.0], rel=1e-6, abs=0)


def test_a_single_use_stream_allows_one_pass():
    step = pm.Normalize(XYZ)
    assert_same_model(
        make_single_use_stream(TABLE).mine.fit(step, backend=SMALL_BUDGET), TABLE.mine.fit(step)
    )
    with pytest.raises(ValueError, match="one-shot"):
        make_single_use_stream(TABLE).mine.fit(
            pm.Impute(XYZ, method="median"), backend=SMALL_BUDGET
        )


@pytest.mark.parametrize("method", ["zscore", "minmax"])
@pytest.mark.parametrize(
    ("base", "dtype"),
    [
        (1_700_000_000 * 10**9, pl.Datetime("ns")),
        (10**15, pl.Duration("us")),
        (10**25, pl.Decimal(38, 2)),
        (2**60, pl.Int64),
        (2**64 - 10**4, pl.UInt64),
        (2**120, pl.Int128),
    ],
)
def test_normalize_reads_values_beyond_float64_once(method, base, dtype):
    differences = pl.Series([None] * 700 + [*range(9000)], dtype=pl.Int128)
    values = differences + pl.Series([base], dtype=pl.Int128)
    rows = pl.DataFrame({"x": (values.cast(pl.Int64) if dtype.is_temporal() else values)})
    rows = rows.cast(dtype).with_columns(y=1e15 + differences.cast(pl.Float64))
    source, reads = make_recording_source(rows, rows.clear())
    model = source.mine.fit(pm.Normalize(["x", "y"], method=method), backend=SMALL_BUDGET)
    assert len(reads) == 1
    expected = differences.cast(pl.Float64).mine.normalize(method=method)
    assert_frame_equal(rows.mine.apply(model), pl.DataFrame({"x": expected, "y": expected}))


def test_invalid_values_are_reported(backend):
    with pytest.raises(ValueError, match='"z" holds infinity'):
        TABLE.with_columns(z=1 / (pl.col("w") * 1.0)).mine.fit(pm.PCA(XYZ), backend=backend)
    with pytest.raises(ValueError, match="negative"):
        TABLE.mine.fit(pm.KMeans(XYZ[::2], k=2, weight="y"), backend=backend)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (pm.DBSCAN(XYZ, eps=1), "fits only"),
        (pm.Normalize(XYZ, method="rank"), 'method="rank"'),
        (pm.Impute(XYZ, method="knn"), 'method="knn"'),
        (pm.Discretize(XYZ, method="kmeans"), 'method="kmeans"'),
        (pm.KMeans(XYZ, k=2, metric="manhattan"), 'metric="manhattan"'),
        (pm.KMeans(XYZ, labels="pet"), "labels"),
    ],
)
def test_unsupported_options_raise_before_reading(step, words):
    source, reads = make_recording_source(TABLE)
    with pytest.raises(ValueError, match=words):
        source.mine.fit(pm.Normalize("w"), step, backend="batches")
    assert not reads
