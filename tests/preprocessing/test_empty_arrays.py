"""Tests of imputation on Array columns of an empty frame."""

import polars as pl
import pytest


@pytest.mark.parametrize("method", ["knn", "mean", "median"])
@pytest.mark.parametrize(
    "dtype",
    [pl.Array(pl.Datetime("us"), 2), pl.Array(pl.Duration("ns"), (2, 2)), pl.Array(pl.Date, 2)],
)
def test_an_empty_temporal_array_keeps_the_schema_of_a_nonempty_one(method, dtype):
    frame = pl.DataFrame(schema={"v": dtype})
    actual = frame.mine.impute("v", method=method)
    assert actual.is_empty()
    assert actual.to_struct().struct.schema == frame.clear(1).mine.impute("v", method=method).schema
