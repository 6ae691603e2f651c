"""Calls the kernels of summaries, correlations and samples."""

import polars as pl

from polars_mine.explore.correlation import correlation
from polars_mine.explore.sampling import sample
from polars_mine.explore.summary import summary


def call_kernels() -> None:
    frame = pl.LazyFrame({"x": [1.0, 2.0, 4.0], "y": [3.0, None, 1.0]})
    for plan in (summary(frame), correlation(frame, method="spearman"), sample(frame, 1)):
        plan.collect()
