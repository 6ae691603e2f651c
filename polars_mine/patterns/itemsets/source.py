"""The in-memory transaction source and its queries. `partitioned` has the out-of-core source."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np
import polars as pl

from polars_mine.backends.batches import wrap_single_batch
from polars_mine.core.groups import Groups
from polars_mine.core.partitions import PartitionedData
from polars_mine.kernels.itemsets import search_state
from polars_mine.kernels.itemsets.search_state import AncestorLists, ItemsetLimits, ItemsetProblem
from polars_mine.kernels.itemsets.transactions import UNRANKED, RankedRows, TransactionArray
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, RecordArray, UInt32Array
from polars_mine.patterns.itemsets.database import (
    ItemConstraints,
    TransactionDatabase,
    compute_basket_weights,
    rank_database,
)
from polars_mine.patterns.itemsets.depth_first import DepthFirstResult, search_depth_first
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray
from polars_mine.patterns.support_counting import ItemsetIndex
from polars_mine.patterns.taxonomy import TaxonomyFrame, encode_baskets


class TransactionColumns(NamedTuple):
    """The options that define how rows are converted to baskets."""

    items: str
    weight: str | None
    taxonomy: TaxonomyFrame


class ItemsetQuery(NamedTuple):
    """The constraints and limits of one search."""

    is_frequent: BoolArray  # by group item ID
    constraints: ItemConstraints
    limits: ItemsetLimits
    groups: RecordArray  # of GROUP
    ancestors: AncestorLists  # only condensed kinds combine ancestors with descendants
    is_unmergeable: BoolArray  # by item code
    build_limit_error: Callable[[Int64Array], Exception]  # takes the itemset count of each group

    @property
    def is_condensed(self) -> bool:
        """Whether the itemset kind depends on supersets: closed or maximal."""
        return self.limits.kind in (search_state.CLOSED, search_state.MAXIMAL)

    def search_rows(
        self, items: RecordArray, roots: RecordArray, rows: RankedRows, shares_prefixes: bool
    ) -> DepthFirstResult:
        itemset_counts = np.zeros(len(self.groups) + 1, np.int64)
        problem = ItemsetProblem(
            self.limits,
            items,
            self.groups,
            roots,
            rows,
            self.ancestors,
            self.is_unmergeable,
            itemset_counts,
        )
        result = search_depth_first(problem, shares_prefixes)
        self.check_result_count(result.itemset_counts)
        return result

    def check_result_count(self, itemset_counts: Int64Array) -> None:
        if itemset_counts.sum() > self.limits.total_limit:
            raise self.build_limit_error(itemset_counts)

    def should_share_prefixes(self, row_count: int, value_count: int, rank_count: int) -> bool:
        if self.is_condensed:  # these kinds need whole rows, not prefixes
            return False
        is_dense = row_count > 1000 and value_count > 0.15 * row_count * rank_count
        algorithm = self.limits.algorithm
        return algorithm == search_state.FPGROWTH or (algorithm == search_state.AUTO and is_dense)


class ItemsetSearchResult(Protocol):
    """The result of any search algorithm. See `DepthFirstResult` for the members."""

    @property
    def itemset_counts(self) -> Int64Array: ...
    def build_itemsets(self, bytes_per_item: int) -> ItemsetArray: ...


class IndexedBaskets(NamedTuple):
    baskets: TransactionArray
    item_indices: UInt32Array  # by group item ID; UNRANKED if the ID was not requested


class TransactionSource:
    """An in-memory transaction database that can search for itemsets and count supports."""

    def __init__(
        self,
        database: TransactionDatabase,
        ancestors: AncestorLists,
        lists: pl.Series | None = None,
    ) -> None:
        self.database, self.ancestors, self._lists = database, ancestors, lists

    @classmethod
    def from_frame(cls, columns: TransactionColumns, rows: pl.DataFrame, groups: Groups) -> Self:
        lists = rows[columns.items]
        baskets = lists.arr.to_list() if lists.dtype == pl.Array else lists
        offsets, items, ancestors = encode_baskets(baskets, columns.taxonomy)
        weights = compute_basket_weights(
            lists, None if columns.weight is None else rows[columns.weight]
        )
        return cls(
            TransactionDatabase.from_encoded(offsets, items, weights, groups),
            ancestors,
            baskets.alias(""),
        )

    def count_basket_lengths(self) -> pl.DataFrame:
        """Return the `basket_count` for each `group` index and list `length`, without ancestors."""
        assert self._lists is not None
        groups = self.database.groups
        lengths = groups.sort_by_group(self._lists.list.len().to_frame("length"))
        rows = lengths.select(pl.Series("group", groups.ids), "length").drop_nulls()
        return rows.group_by("group", "length").len("basket_count").cast(pl.Int64)

    def search_itemsets(self, query: ItemsetQuery) -> ItemsetSearchResult:
        return query.search_rows(
            *rank_database(
                self.database, query.is_frequent, query.constraints, query.should_share_prefixes
            )
        )

    def count_supports(self, itemsets: ItemsetArray) -> Int64Array:
        """Return the count of each itemset in the baskets of its group."""
        database, groups = self.database, self.database.groups
        index = ItemsetIndex.from_itemsets(itemsets, len(groups), len(database.vocabulary) + 1)
        baskets = database.baskets._replace(items=database.item_codes[database.baskets.items])
        return index.count_supports(baskets, groups.offsets)

    def index_items(self, group_item_ids: Int64Array) -> PartitionedData[IndexedBaskets]:
        """Return the baskets, and a mapping from each ID to its index in `group_item_ids`."""
        item_indices = np.full(len(self.database.supports), UNRANKED)
        item_indices[group_item_ids] = np.arange(len(group_item_ids), dtype=np.uint32)
        return wrap_single_batch(IndexedBaskets(self.database.baskets, item_indices))
