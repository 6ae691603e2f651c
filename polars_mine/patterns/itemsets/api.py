"""The `itemsets` verb."""

from dataclasses import dataclass

import polars as pl

from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.lazy import Dtypes
from polars_mine.kernels.runtime.types import UInt32Array
from polars_mine.patterns.itemsets.expansion import RANK_COLUMN, rank_by_count
from polars_mine.patterns.itemsets.itemset_array import build_itemset_schema
from polars_mine.patterns.itemsets.miner import ItemsetMiner
from polars_mine.patterns.itemsets.options import MINING_PARAMETER_DOCS, MiningOptions
from polars_mine.patterns.itemsets.source import TransactionSource


@include_parameter_docs(MINING_PARAMETER_DOCS)
@dataclass(frozen=True)
class Itemsets(MiningOptions):
    """Find the frequent itemsets, sorted by descending count.

    Null items are ignored, and duplicate items in a basket count once. An empty basket counts
    toward `n_baskets`; a null basket, or one with a null weight, does not.

    Parameters
    ----------
    items
    min_support
    min_count
    top_k
    kind
    min_len
    max_len
    containing
    exclude
    min_all_confidence
    min_cross_support
    taxonomy
    weight
    algorithm
    by
    backend
    max_results

    Returns
    -------
    DataFrame or LazyFrame
        The `by` columns, `itemset`, `count`, `n_baskets` and `support`. With `kind="closed"` and no
        `taxonomy`, `top_k`, `containing`, length or ratio limit, also `closed_rank`, which
        `expand_itemsets` requires. An expression returns one Struct per itemset.

    Examples
    --------
    >>> baskets = pl.DataFrame({"items": [["tea", "milk"], ["tea"], ["milk", "tea", "jam"], []]})
    >>> baskets.mine.itemsets(min_support=0.5)
    shape: (3, 4)
    ┌─────────────────┬───────┬───────────┬─────────┐
    │ itemset         ┆ count ┆ n_baskets ┆ support │
    │ ---             ┆ ---   ┆ ---       ┆ ---     │
    │ list[str]       ┆ i64   ┆ i64       ┆ f64     │
    ╞═════════════════╪═══════╪═══════════╪═════════╡
    │ ["tea"]         ┆ 3     ┆ 4         ┆ 0.75    │
    │ ["milk"]        ┆ 2     ┆ 4         ┆ 0.5     │
    │ ["milk", "tea"] ┆ 2     ┆ 4         ┆ 0.5     │
    └─────────────────┴───────┴───────────┴─────────┘
    """

    verb = "itemsets"

    @property
    def _is_expandable(self) -> bool:
        """Whether the result is every closed itemset that meets the threshold."""
        limits = (self.top_k, self.max_len, self.min_all_confidence, self.min_cross_support)
        is_limited = any(limits) or self.min_len > 1 or self.containing is not None
        return self.kind == "closed" and not is_limited and self.taxonomy is None

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        columns = build_itemset_schema(self.resolve_item_dtype(schema))
        return {**columns, RANK_COLUMN: pl.Int64()} if self._is_expandable else columns

    def mine_patterns(self, source: TransactionSource) -> tuple[pl.DataFrame, UInt32Array]:
        itemsets, database = ItemsetMiner(self, source).mine_itemsets(), source.database
        frame = itemsets.to_frame(database.vocabulary, database.basket_counts)
        if self._is_expandable:
            frame = frame.hstack(
                [pl.Series(RANK_COLUMN, rank_by_count(itemsets.counts, itemsets.group_ids))]
            )
        return frame, itemsets.group_ids
