"""The node visitor of the installed Polars describes sources as the Dask backend expects."""

import polars as pl

from polars_mine.backends import plans


def test_sources_are_classified(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pl.DataFrame({"x": [1, 2, 3], " SCAN ": 0})
    rows.write_parquet("rows.parquet")
    scan = pl.scan_parquet(tmp_path / "rows.parquet")
    assert plans.is_in_memory(rows.lazy().filter(pl.col("x") > 1))
    assert not plans.is_in_memory(scan.join(rows.lazy(), on="x"))
    assert plans.supports_slice_pushdown(scan.with_columns(y=pl.col("x") + 1))
    for plan in (scan.filter(pl.col("x") > 1), scan.group_by("x").len(), scan.sort("x")):
        assert not plans.supports_slice_pushdown(plan)
    assert not plans.may_use_relative_paths(scan)
    assert plans.may_use_relative_paths(pl.scan_parquet("rows.parquet"))
