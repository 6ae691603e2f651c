"""Calls the kernels of linkages, HDBSCAN, k-medoids and cluster metrics."""

import numpy as np
import polars as pl

from polars_mine.namespaces.dispatch import mine


def call_kernels() -> None:
    # Wide and long enough for the distance matrix to be stored.
    points = np.random.default_rng(0).normal(size=(300, 32))
    frame = mine(pl.DataFrame({"point": points, "cluster": np.arange(300) % 3}))
    frame.hierarchical("point", k=2, name="ward")
    frame.linkage_quality("point", method=["single", "average"], truth="cluster")
    frame.linkage("point", method="single", metric="tanimoto")
    frame.hdbscan("point", name="dense")
    frame.kmedoids("point", k=2, name="medoid")
    frame.cluster_quality("point", sample=50)
