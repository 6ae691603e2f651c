"""Calls the kernels of itemset and rule mining."""

import polars as pl

from polars_mine.namespaces.dispatch import mine


def call_kernels() -> None:
    baskets = mine(pl.DataFrame({"shop": [1, 2, 1], "items": [["a", "b"], ["b"], ["a", "b", "c"]]}))
    closed_itemsets = baskets.itemsets(min_count=1, kind="closed", by="shop")
    mine(mine(closed_itemsets).expand_itemsets(by="shop")).rules(by="shop")
    baskets.rules(min_count=1, kind="generators", containing="a")
    mine(pl.DataFrame({"items": [list(range(40))]})).itemsets(top_k=1, min_len=10)  # a large tie
    # Long columns and large vocabularies use separate kernels.
    lines = pl.select(row=pl.int_range(2**15)).select(
        order=pl.col("row") % 1000, item=(pl.col("row") % 99).cast(pl.String)
    )
    mine(mine(lines).baskets("item", per="order")).itemsets(min_count=1, max_len=1)
