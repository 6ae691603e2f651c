"""Calls the kernels of related items, substitutes and high-utility itemsets."""

import polars as pl

from polars_mine.namespaces.dispatch import mine


def call_kernels() -> None:
    frame = pl.DataFrame({"items": [[1, 2], [1, 3], [4]], "utilities": [[1, 2], [3, 4], [5]]})
    mine(frame).find_substitutes(min_count=1)
    mine(frame).find_utility_itemsets(top_k=2)
