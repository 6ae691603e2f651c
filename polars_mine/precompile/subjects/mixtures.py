"""Calls the kernels of k-prototypes and Gaussian mixtures."""

import numpy as np
import polars as pl

from polars_mine.cluster.kprototypes import KPrototypes
from polars_mine.cluster.mixture.api import GaussianMixture
from polars_mine.models.model import apply, fit


def call_kernels() -> None:
    frame = pl.LazyFrame({"x": np.arange(20.0), "category": ["a", "b"] * 10})
    for step in (KPrototypes(["x", "category"], k=2), GaussianMixture("x", k=2)):
        apply(frame, fit(frame, step)).collect()
