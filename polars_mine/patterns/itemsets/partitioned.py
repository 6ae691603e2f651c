"""The out-of-core transaction source. Each batch encodes its own items; only counts are merged."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.groups import Groups, add_group_ids, prepend_group_keys
from polars_mine.core.partitions import PartitionedData
from polars_mine.exceptions import LimitError
from polars_mine.kernels.itemsets import search_state
from polars_mine.kernels.itemsets.transactions import UNRANKED, TransactionArray
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.patterns.itemsets.apriori import AprioriSearch
from polars_mine.patterns.itemsets.database import TransactionDatabase, compute_basket_weights
from polars_mine.patterns.itemsets.filtered_transactions import (
    NO_BASKETS,
    FilteredTransactions,
    count_partitioned_supports,
)
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray
from polars_mine.patterns.itemsets.shards import ShardedDatabase
from polars_mine.patterns.itemsets.source import (
    IndexedBaskets,
    ItemsetQuery,
    ItemsetSearchResult,
    TransactionColumns,
    TransactionSource,
)
from polars_mine.patterns.taxonomy import encode_items


class _EncodedBatch(NamedTuple):
    baskets: TransactionArray
    id_count: int
    # One row per group item ID that occurs: its group keys renamed "0", "1", ..., its "item" and
    # its "support". Each group also has a row with a null item, whose support is its basket count.
    counts: pl.DataFrame
    group_item_ids: Int64Array  # of the first rows of `counts`
    length_counts: pl.DataFrame  # the renamed keys, a list "length" and its "basket_count"


class PartitionedTransactionSource(TransactionSource):
    """Reads its input once. Its `database` has the merged counts and no baskets."""

    def __init__(
        self,
        columns: TransactionColumns,
        keys: tuple[str, ...],
        rows: PartitionedData[pl.DataFrame],
    ) -> None:
        if columns.taxonomy is not None:
            columns = columns._replace(taxonomy=columns.taxonomy.lazy().collect())
        self._batches = rows.map_batches(partial(_encode_batch, columns, keys)).persist()
        counts = self._batches.map_batches(_get_item_counts).reduce(_merge_counts)
        self._item_keys = counts.drop("support")  # one row per group item ID
        self._shard_cache: tuple[ItemsetQuery, FilteredTransactions, ShardedDatabase] | None = None
        groups = Groups.from_frame(counts, counts.columns[: len(keys)])
        groups = replace(groups, keys=groups.keys.rename(dict(zip(counts.columns, keys))))
        group_ids = np.empty(counts.height, np.uint32)
        group_ids[groups.row_indices] = groups.ids
        basket_counts = groups.sort_by_group(counts).filter(pl.col("item").is_null())["support"]
        # Each batch was checked, but not their sum.
        compute_basket_weights(basket_counts, basket_counts.alias(columns.weight or ""))
        (codes, vocabulary), ancestors = encode_items(
            counts["item"], columns.taxonomy, includes_ancestors=True
        )
        supports = counts["support"].to_numpy()
        super().__init__(
            TransactionDatabase(
                NO_BASKETS, groups, basket_counts.to_numpy(), vocabulary, codes, group_ids, supports
            ),
            ancestors,
        )

    def count_basket_lengths(self) -> pl.DataFrame:
        counts, keys = (
            self._batches.map_batches(_get_length_counts).reduce(_merge_counts),
            self.database.groups.keys,
        )
        keys = keys.rename(dict(zip(keys.columns, counts.columns)))
        indexed_counts = add_group_ids(counts.lazy(), keys, "group").collect()
        return indexed_counts.select("group", "length", "basket_count").cast(pl.Int64)

    def index_items(self, group_item_ids: Int64Array) -> PartitionedData[IndexedBaskets]:
        return self._batches.map_batches(
            partial(_index_batch_items, self._item_keys[pl.Series(group_item_ids)])
        )

    def count_supports(self, itemsets: ItemsetArray) -> Int64Array:
        member_ids = self.database.find_group_item_ids(
            np.repeat(itemsets.group_ids, itemsets.lengths), itemsets.codes
        )
        group_item_ids = np.unique(member_ids)
        group_item_ids = group_item_ids[
            np.argsort(self.database.item_codes[group_item_ids])
        ]  # indices must ascend
        item_indices = np.empty(len(self.database.supports), np.uint32)
        item_indices[group_item_ids] = np.arange(len(group_item_ids))
        rows = self.index_items(group_item_ids).map_batches(
            partial(_to_indexed_items, len(group_item_ids))
        )
        return count_partitioned_supports(
            rows, itemsets.offsets, item_indices[member_ids], len(group_item_ids) + 1
        )

    def search_itemsets(self, query: ItemsetQuery) -> ItemsetSearchResult:
        transactions, shards = self._get_shards(query)
        if shards.is_within_budget:
            return shards.search_itemsets(query)
        if query.limits.algorithm == search_state.AUTO:
            return AprioriSearch(self, transactions, query).search_itemsets()
        raise LimitError(
            f"The projected baskets of one item take {shards.root_bytes.max() / 1e6:,.2f} MB, "
            "which exceeds a quarter of the memory budget. Raise the budget, or use "
            'algorithm="auto" or "apriori".'
        )

    def _get_shards(self, query: ItemsetQuery) -> tuple[FilteredTransactions, ShardedDatabase]:
        """Return shards for `query`. Top-k probes reuse the shards built for a lower threshold."""
        if (
            self._shard_cache is not None
            and self._shard_cache[0].is_condensed == query.is_condensed
        ):
            cached_query, transactions, shards = self._shard_cache
            if (query.groups["min_count"] >= cached_query.groups["min_count"]).all():
                return transactions, shards
            groups = query.groups.copy()
            groups["min_count"] = np.minimum(groups["min_count"], cached_query.groups["min_count"])
            query = query._replace(
                is_frequent=query.is_frequent | cached_query.is_frequent, groups=groups
            )
        transactions = FilteredTransactions.from_source(self, query)
        self._shard_cache = (
            query,
            transactions,
            ShardedDatabase.from_transactions(transactions, query.is_condensed),
        )
        return self._shard_cache[1:]


def _encode_batch(
    columns: TransactionColumns, keys: tuple[str, ...], rows: pl.DataFrame
) -> _EncodedBatch:
    groups = Groups.from_frame(rows, keys)
    source = TransactionSource.from_frame(columns, rows, groups)
    database = source.database
    vocabulary = database.vocabulary
    group_item_ids = np.flatnonzero(
        (database.supports > 0) & (database.item_codes < len(vocabulary))
    )
    counts = {
        "item": vocabulary.gather(database.item_codes[group_item_ids]).extend_constant(
            None, len(groups)
        ),
        "support": np.concatenate([database.supports[group_item_ids], database.basket_counts]),
    }
    renamed_keys = groups.keys.rename({name: str(index) for index, name in enumerate(keys)})
    group_ids = np.concatenate([database.group_ids[group_item_ids], np.arange(len(groups))])
    keyed_counts = prepend_group_keys(renamed_keys, group_ids, pl.DataFrame(counts))
    lengths = source.count_basket_lengths()
    length_counts = prepend_group_keys(
        renamed_keys, lengths["group"].to_numpy(), lengths.drop("group")
    )
    return _EncodedBatch(
        database.baskets, len(database.supports), keyed_counts, group_item_ids, length_counts
    )


def _get_length_counts(batch: _EncodedBatch) -> pl.DataFrame:
    return batch.length_counts


def _get_item_counts(batch: _EncodedBatch) -> pl.DataFrame:
    return batch.counts


def _merge_counts(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([left, right]).group_by(left.columns[:-1]).sum()


def _index_batch_items(item_keys: pl.DataFrame, batch: _EncodedBatch) -> IndexedBaskets:
    matches = add_group_ids(
        batch.counts[: len(batch.group_item_ids)].lazy(), item_keys, "number"
    ).collect()
    item_indices = np.full(batch.id_count, UNRANKED)
    item_indices[batch.group_item_ids] = matches["number"].fill_null(int(UNRANKED)).to_numpy()
    return IndexedBaskets(batch.baskets, item_indices)


def _to_indexed_items(fallback_index: int, batch: IndexedBaskets) -> TransactionArray:
    return batch.baskets._replace(
        items=np.minimum(batch.item_indices, fallback_index)[batch.baskets.items]
    )
