"""Calls every kernel of the k-means family and BIRCH."""

import numpy as np
import polars as pl

from polars_mine.cluster.birch import Birch
from polars_mine.cluster.kmeans.api import KMeans
from polars_mine.cluster.kmeans.bisecting import BisectingKMeans
from polars_mine.cluster.kmeans.fuzzy import FuzzyCMeans
from polars_mine.models.model import apply, fit


def call_kernels() -> None:
    large_frame = pl.LazyFrame({"x": np.arange(20_000.0)})  # enough to be sampled
    small_frame = large_frame.head(20)
    fit(large_frame, KMeans("x", k=2))
    fit(small_frame, KMeans("x", init=[[0.0], [100.0]], metric="manhattan"))
    fit(small_frame, KMeans("x", k=2, cannot_link=[(0, 1)]))
    fit(small_frame, KMeans("x", init=[[0.0], [1.0]], refine=False), backend="batches")
    fit(pl.LazyFrame({"x": np.random.default_rng(0).random((2048, 96))}), KMeans("x", k=8))
    fit(pl.LazyFrame({"x": [["a"], ["a", "b"], ["c"]]}), KMeans("x", k=2))
    fit(small_frame, KMeans("x", k=2, metric="kl"))
    for step in (BisectingKMeans("x", k=2), Birch("x", k=2), FuzzyCMeans("x", k=2)):
        apply(small_frame, fit(small_frame, step)).collect()
