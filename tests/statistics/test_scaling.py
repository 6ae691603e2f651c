"""Scalers are exact at any magnitude, and repeatable on any number of threads."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from polars_mine.core.groups import Groups
from polars_mine.statistics.scaling import fit_scales, scale_rows


def scale_columns(method, columns, offsets=None):
    rows = pl.DataFrame(columns)
    groups = Groups.from_offsets(np.array(offsets or [0, rows.height]))
    return scale_rows(method, fit_scales(method, rows, groups), rows, groups.ids)


@pytest.mark.parametrize("method", ["zscore", "minmax", "robust"])
@pytest.mark.parametrize("factor", [1.0, 2.0**80, 2.0**-80])
@pytest.mark.parametrize("count", [1, 99])
def test_a_column_that_is_constant_up_to_rounding_scales_to_zero(method, factor, count):
    values = np.array([0.3] * count + [0.1 + 0.2]) * factor
    assert np.abs(scale_columns(method, {"x": values})).max() < 1e-15


def test_a_spread_just_above_rounding_error_is_measured():
    scaled = scale_columns("zscore", {"x": [0.3] * 99 + [0.3 + 1e-15]}).ravel()
    assert scaled[[0, -1]] == pytest.approx([-0.1, 9.9], abs=0.15)
    assert scale_columns("minmax", {"x": [2**53 - 1, 2**53]}).ravel().tolist() == [0, 1]


def test_groups_are_scaled_independently():
    values = np.outer([2.0**900, 1, 2.0**-900], [1, np.nan, 2, 3]).ravel()
    scaled = scale_columns("zscore", {"x": values}, [0, 4, 4, 8, 12]).ravel()
    np.testing.assert_array_equal(scaled, [-1, np.nan, 0, 1] * 3)


def test_row_norms_neither_overflow_nor_underflow():
    factors = np.array([2.0**900, 1, 2.0**-900, 0])
    scaled = scale_columns("l2", {"x": 3 * factors, "y": 4 * factors})
    assert scaled.tolist() == [[0.6, 0.8]] * 3 + [[0, 0]]


def test_statistics_have_the_same_bits_on_any_number_of_threads():
    script = """
import numpy as np, polars as pl
from polars_mine.core.groups import Groups
from polars_mine.statistics.scaling import ScalerOptions, fit_scales
rows = pl.DataFrame({"x": np.random.default_rng(0).lognormal(size=10**6)})
for method in ("zscore", "robust"):
    options = ScalerOptions(spread="mean_deviation")
    print(fit_scales(method, rows, Groups.from_frame(rows, ()), options).rows())
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"POLARS_MAX_THREADS": count}
        )
        for count in ("1", "4")
    }
    assert len(outputs) == 1
