import numpy as np
import polars as pl
import pytest
from polars.exceptions import ColumnNotFoundError
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.backends.sources import make_single_use_stream, write_and_scan

XY = ["x", "y"]


def make_blobs(row_count, seed, centers=((0, 0), (20, 0), (40, 20))):
    rng = np.random.default_rng(seed)
    blob = rng.integers(0, len(centers), row_count)
    x, y = (rng.normal(size=(row_count, 2)) + np.array(centers)[blob]).T
    other_columns = {"shop": rng.choice(["a", "b"], row_count), "w": rng.integers(1, 4, row_count)}
    return pl.DataFrame({"x": pl.Series(x).scatter(0, None), "y": y, **other_columns})


@pytest.mark.parametrize("options", [{}, {"by": "shop", "weight": "w", "scale": "minmax"}])
def test_centers_are_the_means_of_the_whole_stream(options, tmp_path):
    batches, step = [make_blobs(60, seed) for seed in range(3)], pm.KMeans(XY, k=3, **options)
    first = batches[0].mine.fit(step)
    before = first.summary()
    first.update(batches[1]).save(tmp_path / "model.mine")
    last = pm.load(tmp_path / "model.mine").update(batches[2].lazy())
    assert_frame_equal(last.summary(), pl.concat(batches).mine.fit(step).summary())
    assert_frame_equal(first.summary(), before)
    assert_frame_equal(first.update(batches[1].clear()).summary(), before)


def test_centers_keep_their_numbers_and_earlier_steps_stay():
    initial_centers = pl.DataFrame({"x": [10.0, 0.0], "cluster": [3, 8]})
    steps = pm.Impute("x"), pm.KMeans("x", init=initial_centers)
    model = pl.DataFrame({"x": [0.0, 0.0, 9.0]}).mine.fit(*steps)
    updated = model.update(pl.DataFrame({"x": [None, 11.0]}))
    assert updated.summary().rows() == [(3, 2, 10.0), (8, 3, 1.0)]
    assert_frame_equal(updated.summary(0), model.summary(0))


def test_cosine_centers_keep_unit_norm():
    model = pl.DataFrame({"x": [2], "y": [0]}).mine.fit(pm.KMeans(XY, k=1, metric="cosine"))
    summary = model.update(pl.DataFrame({"x": [0], "y": [5]})).summary()
    assert summary[XY].row(0) == pytest.approx((0.5**0.5, 0.5**0.5))


@pytest.mark.parametrize("options", [{"k": 3, "max_subclusters": 20}, {"threshold": 4.0}])
@pytest.mark.parametrize("by", [None, "shop"])
def test_birch_finds_a_cluster_that_comes_later(options, by):
    batches = [make_blobs(80, 0, [(0, 0), (20, 0)]), make_blobs(80, 1), make_blobs(80, 2)]
    step = pm.Birch(XY, by=by, **options)
    model = batches[0].mine.fit(step).update(batches[1]).update(batches[2])
    all_rows = pl.concat(batches)
    assert_frame_equal(model.summary(), all_rows.mine.fit(step).summary())
    assert_frame_equal(all_rows.mine.apply(model), all_rows.mine.birch(XY, by=by, **options))
    assert model.summary(view="subclusters")["weight"].sum() == all_rows["x"].count()


@pytest.mark.compiled
@pytest.mark.parametrize("step", [pm.KMeans(XY, k=3), pm.Birch(XY, k=3, max_subclusters=30)])
def test_updates_on_each_backend(backend, step, tmp_path):
    model, batch = make_blobs(50, 0).mine.fit(pm.Normalize(XY), step), make_blobs(3000, 1)
    source = (
        make_single_use_stream(batch)
        if isinstance(backend, pm.Batches)
        else write_and_scan(batch, tmp_path)
    )
    assert_frame_equal(
        model.update(source, backend=backend).summary(), model.update(batch).summary()
    )


def test_unsupported_updates_raise():
    rows = make_blobs(30, 0)
    grouped = rows.mine.fit(pm.KMeans(XY, k=2, by="shop", weight="w"))
    with pytest.raises(ValueError, match="no clusters in the group shop='c'"):
        grouped.update(rows.with_columns(shop=pl.lit("c")))
    with pytest.raises(ColumnNotFoundError, match="weight"):
        grouped.update(rows.drop("w"))
    with pytest.raises(TypeError, match="DataFrame or LazyFrame"):
        grouped.update([1, 2])
    with pytest.raises(ValueError, match="ends in KMeans or Birch"):
        rows.mine.fit(pm.Normalize(XY)).update(rows)
    with pytest.raises(ValueError, match="medians"):
        rows.mine.fit(pm.KMeans(XY, k=2, metric="manhattan")).update(rows)
    with pytest.raises(ValueError, match="saw no rows"):
        rows.clear().mine.fit(pm.Birch(XY, k=2)).update(rows)
