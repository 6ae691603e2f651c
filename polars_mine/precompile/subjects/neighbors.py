"""Calls the kernels of distances and neighbor search."""

import numpy as np
import polars as pl

from polars_mine.cluster.dbscan import DBSCAN
from polars_mine.explore.duplicates import duplicates
from polars_mine.neighbors.alignment import align_series
from polars_mine.neighbors.distances import distances
from polars_mine.neighbors.neighbor_lists import neighbors
from polars_mine.supervised.knn import KNN


def call_kernels() -> None:
    pl.select(align_series(pl.lit([1.0, 2.0]), [1.0]))
    # Enough rows and columns for the search to use quantized points.
    rows = pl.LazyFrame({"x": np.random.default_rng(0).random((256, 8)), "y": [True, False] * 128})
    distances(rows.head(3), "x", metric="mahalanobis").collect()
    for step in (DBSCAN("x", eps=0.5), KNN("x", target="y", metric="gower")):
        step.fit_transform_lazy(rows).collect()
    vectors = pl.LazyFrame({"x": np.random.default_rng(0).random((1024, 130))})
    neighbors(vectors.head(1), "x", k=1, other=vectors).collect()
    words = pl.LazyFrame({"word": list(map(str, range(1000)))})
    duplicates(words, "word", radius=1, metric="levenshtein").collect()
