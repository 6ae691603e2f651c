"""Calls the kernels of the partitioned backends."""

import polars as pl

from polars_mine.backends.batches import Batches
from polars_mine.cluster.kmeans.api import KMeans
from polars_mine.namespaces.dispatch import mine
from polars_mine.preprocessing.impute import Impute


def call_kernels() -> None:
    backend = Batches(memory=2000)
    baskets = mine(pl.DataFrame({"items": [[1, 2]] * 50}))
    baskets.itemsets(min_count=1, kind="closed", backend=backend)
    baskets.itemsets(min_count=1, algorithm="apriori")
    numbers = mine(pl.DataFrame({"x": range(1000)}))
    numbers.fit(Impute("x", method="median"), backend=backend)
    numbers.fit(KMeans("x", init=[[0.0], [1.0]], refine=False, max_iter=1), backend=backend)
