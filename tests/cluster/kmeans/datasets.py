"""Synthetic data for the tests of the center-based clusterers."""

import numpy as np
import polars as pl


def make_blobs(row_count, column_count, k, spacing=3.0, seed=0):
    """Return Gaussian rows around `k` random centers, and each row's center index."""
    generator = np.random.default_rng(seed)
    true_labels = np.arange(row_count) % k
    centers = generator.normal(size=(k, column_count)) * spacing
    return centers[true_labels] + generator.normal(size=(row_count, column_count)), true_labels


def make_frame(x, **extra_columns):
    """Return a frame with `x` as the Array column "v"."""
    x = np.asarray(x, float)
    return pl.DataFrame({"v": x.reshape(len(x), -1), **extra_columns})
