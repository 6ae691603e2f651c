"""A partitioned fit is as exact as an in-memory fit."""

from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_mine as pm
from tests.backends.sources import make_partitioner

OFFSETS = pl.Series([0, 1, 1, None, 4, 11, 12, 15] * 2, dtype=pl.Int128)
LARGE_VALUES = OFFSETS + pl.Series([2**60] * 8 + [-(2**61)] * 8, dtype=pl.Int128)
FRAME = pl.DataFrame(
    {
        "g": [0] * 8 + [1] * 8,
        "id": LARGE_VALUES.cast(pl.Int64),
        "amount": LARGE_VALUES.cast(pl.Decimal(38, 2)),
        "time": LARGE_VALUES.cast(pl.Int64).cast(pl.Datetime("ns")),
        "far": OFFSETS.cast(pl.Float64) + 2.0**44,
        "tenths": (OFFSETS.cast(pl.Float64) / 10 + 1000).cast(pl.Float32),
    }
)
COLUMNS = FRAME.columns[1:]


def fit_in_partitions(step, frame=FRAME):
    with patch("polars_mine.models.model.partition_frame", make_partitioner([3, 9], 10**6)):
        return frame.mine.fit(step, backend="batches")


@pytest.mark.parametrize(
    "step",
    [
        *(pm.Normalize(COLUMNS, method=m, by="g") for m in ("zscore", "minmax", "robust")),
        *(pm.Discretize(COLUMNS, method=m, by="g") for m in ("quantile", "width")),
        *(pm.Impute("time", method=m, by="g") for m in ("mean", "median")),
    ],
    ids=repr,
)
def test_large_values_give_the_in_memory_result(step):
    expected = FRAME.mine.apply(FRAME.mine.fit(step))
    assert_frame_equal(FRAME.mine.apply(fit_in_partitions(step)), expected, rel_tol=1e-9)


def test_imputing_a_value_that_float64_would_change_is_an_error():
    with pytest.raises(ValueError, match='"id" contains'):
        fit_in_partitions(pm.Impute("id"))


@given(
    st.lists(st.sampled_from([0, 0, 0, 1, 1 + 1e-12, 1 + 2e-12, 1 + 3e-12, 5, 1e9]), min_size=10),
    st.integers(1, 9),
)
def test_quantile_edges_of_clustered_values_equal_the_in_memory_edges(values, bins):
    frame, step = pl.DataFrame({"x": values}, {"x": pl.Float64}), pm.Discretize("x", bins=bins)
    assert_frame_equal(fit_in_partitions(step, frame).summary(), frame.mine.fit(step).summary())
