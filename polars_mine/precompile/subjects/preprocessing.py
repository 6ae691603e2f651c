"""Calls the kernels of discretization."""

import numpy as np
import polars as pl

from polars_mine.kernels.preprocessing.kmeans_bins import MAX_EXHAUSTIVE_VALUES
from polars_mine.preprocessing.discretize import Discretize
from polars_mine.preprocessing.quantile_selection import MIN_ROWS_FOR_SELECTION, select_quantiles


def call_kernels() -> None:
    rows = np.arange(2 * MAX_EXHAUSTIVE_VALUES)
    frame = pl.DataFrame({"x": np.sqrt(rows), "class": rows // MAX_EXHAUSTIVE_VALUES})
    for step in (
        Discretize("x"),
        Discretize("x", method="width"),
        Discretize("x", method="kmeans"),
        Discretize("x", method="mdl", target="class"),
        Discretize("x", target="class"),
    ):
        step.bind_schema(frame.schema).fit_transform_eager(frame)
    select_quantiles(np.arange(float(MIN_ROWS_FOR_SELECTION)), 2)
