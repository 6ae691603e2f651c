"""Counts the supports of given itemsets, in encoded baskets or in a streamed frame."""

from collections.abc import Iterable
from contextvars import copy_context
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_mine.core.arrays import flatten_lists
from polars_mine.core.columns import resolve_keys, select_column
from polars_mine.core.dtypes import is_text, is_time
from polars_mine.core.groups import Groups
from polars_mine.core.interop import FrameLike, convert_frame
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.itemsets.support_counting import (
    BasketBlocks,
    BlockBitsets,
    count_node_supports,
)
from polars_mine.kernels.itemsets.transactions import TransactionArray
from polars_mine.kernels.itemsets.trie import (
    TRIE_NODE,
    ItemsetTrie,
    build_trie,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, UInt32Array
from polars_mine.patterns.items import get_item_dtype, resolve_list_column
from polars_mine.patterns.itemsets.database import check_weight_column, compute_basket_weights
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray
from polars_mine.patterns.taxonomy import (
    build_unused_taxonomy_error,
    convert_taxonomy,
    encode_baskets,
    resolve_taxonomy_dtype,
)

Frame = pl.DataFrame | pl.LazyFrame
_BASKETS_PER_BATCH = 2**17
_WORDS_PER_BLOCK = 64
_MAX_BITSET_WORDS = 2**21  # per thread, over the bitsets of all items


@dataclass(frozen=True)
class ItemsetIndex:
    """A trie of itemsets, built once for any number of basket batches. Duplicates share a node."""

    trie: ItemsetTrie
    node_ids: UInt32Array  # shape (itemset_count,)
    code_count: int  # exceeds every item code in the itemsets and the baskets
    max_length: int

    @classmethod
    def from_lists(
        cls,
        offsets: Int64Array,
        codes: UInt32Array,
        group_ids: UInt32Array,
        group_count: int,
        code_count: int,
    ) -> Self:
        """Index itemsets in CSR layout. The codes of each must ascend."""
        edges, node_ids = np.zeros(2 << len(codes).bit_length(), np.uint32), group_ids.copy()
        trie = ItemsetTrie(np.zeros(group_count + len(codes), TRIE_NODE), edges)
        [node_count] = run_on_threads(
            build_trie, trie, group_count, offsets, codes, node_ids, cost=10 * len(codes)
        )
        max_length = int(np.diff(offsets).max(initial=0))
        return cls(ItemsetTrie(trie.nodes[:node_count], edges), node_ids, code_count, max_length)

    @classmethod
    def from_itemsets(cls, itemsets: ItemsetArray, group_count: int, code_count: int) -> Self:
        return cls.from_lists(
            itemsets.offsets, itemsets.codes, itemsets.group_ids, group_count, code_count
        )

    @cached_property
    def _bitset_indices(self) -> UInt32Array:
        is_used = np.bincount(self.trie.nodes["code"], minlength=self.code_count) > 0
        return (np.cumsum(is_used) * is_used).astype(np.uint32)

    def count_supports(self, baskets: TransactionArray, group_offsets: Int64Array) -> Int64Array:
        """Return, for each non-empty itemset, the weight of its group's baskets that contain it.

        The baskets of group `g` are those at `group_offsets[g]:group_offsets[g + 1]`.
        """
        bitset_count, basket_count = int(self._bitset_indices.max()) + 1, group_offsets[-1]
        word_count = int(np.clip(_MAX_BITSET_WORDS // bitset_count, 1, _WORDS_PER_BLOCK))
        starts = np.union1d(group_offsets, np.arange(0, basket_count, 64 * word_count))
        blocks = BasketBlocks(starts, np.searchsorted(group_offsets, starts[:-1], "right") - 1)

        def count_on_thread(task_queue: TaskQueue) -> Int64Array:
            bitsets = BlockBitsets(
                self._bitset_indices,
                items=np.zeros((bitset_count, word_count), np.uint64),
                path=np.empty((self.max_length + 1, word_count), np.uint64),
                is_present=np.zeros(bitset_count, np.bool_),
                present_items=np.empty(bitset_count, np.uint32),
            )
            counts = np.zeros(len(self.trie.nodes), np.int64)
            count_node_supports(self.trie, baskets, blocks, bitsets, counts, task_queue)
            return counts

        cost = len(self.trie.nodes) * (1 + basket_count / 64) + len(baskets.items)
        thread_counts = run_on_threads(count_on_thread, task_count=len(blocks.roots), cost=cost)
        return sum(thread_counts, np.zeros(len(self.trie.nodes), np.int64))[self.node_ids]


def to_lazy_frame(frame: FrameLike, argument: str) -> pl.LazyFrame:
    return convert_frame(argument, frame).lazy()


def resolve_common_item_dtype(
    first: pl.DataType, second: pl.DataType, description: str
) -> pl.DataType:
    """Return a dtype in which both item dtypes are comparable. Errors name `description`."""
    if first == second or pl.Null in (first, second):
        return second if first == pl.Null else first
    if is_text(first) != is_text(second):
        raise TypeError(
            f"The items of {description} are {first} and {second}, which can never be equal. "
            "Cast one column, as with .cast(pl.List(pl.String))."
        )
    return pl.String() if is_text(first) else pl.Int128()


def check_keys_match(keys: Iterable[str], baskets: pl.Schema, pattern_schema: pl.Schema) -> None:
    """Raise if a key column has incomparable dtypes in the two schemas."""
    for key in keys:
        dtypes = baskets[key], pattern_schema[key]
        is_time_pair = all(map(is_time, dtypes)) and dtypes[0].base_type() == dtypes[1].base_type()
        is_comparable = (
            all(map(is_text, dtypes))
            or all(dtype.is_numeric() for dtype in dtypes)
            or (is_time_pair and len({getattr(dtype, "time_zone", None) for dtype in dtypes}) == 1)
        )
        if not is_comparable and dtypes[0] != dtypes[1]:
            raise TypeError(
                f'`by` names "{key}", which is {dtypes[0]} in the baskets and {dtypes[1]} in '
                "the patterns. Cast one to the other."
            )


def encode_with_vocabulary(
    vocabulary: pl.Series, lists: pl.Series, taxonomy: Frame | None
) -> tuple[Int64Array, UInt32Array]:
    """Encode `lists` in CSR layout. Items outside `vocabulary` get the code `len(vocabulary)`."""
    offsets, (codes, basket_vocabulary), _ = encode_baskets(lists, taxonomy)
    code_mapping = np.full(len(basket_vocabulary) + 1, len(vocabulary), np.uint32)
    if len(basket_vocabulary) and len(vocabulary):
        dtype = resolve_common_item_dtype(
            basket_vocabulary.dtype, vocabulary.dtype, "the baskets and the rules"
        )
        basket_items, known_items = (
            items.cast(dtype).to_frame("item") for items in (basket_vocabulary, vocabulary)
        )
        matches = basket_items.with_row_index("basket_code").join(
            known_items.with_row_index("code"), on="item"
        )
        code_mapping[matches["basket_code"].to_numpy()] = matches["code"].to_numpy()
    return offsets, code_mapping[codes]


class SupportCounts(NamedTuple):
    counts: Int64Array  # shape (itemset_count,)
    basket_counts: Int64Array  # shape (group_count,): the total weight of the baskets
    has_rows: BoolArray  # shape (group_count,)


@dataclass(frozen=True)
class BasketSource:
    """A validated lazy frame of baskets, which is streamed to count supports."""

    frame: pl.LazyFrame
    items: str
    weight: str | None
    taxonomy: Frame | None

    @classmethod
    def from_frame(
        cls,
        baskets: FrameLike,
        items: str | None,
        weight: str | None,
        taxonomy: FrameLike | None,
        keys: tuple[str, ...],
        pattern_schema: pl.Schema,
        pattern_dtype: pl.DataType,
        verb: str,
    ) -> Self:
        """Validate `baskets` against the schema and item dtype of the patterns to count."""
        frame, taxonomy = to_lazy_frame(baskets, "baskets"), convert_taxonomy(taxonomy)
        schema = frame.collect_schema()
        check_keys_match(
            set(resolve_keys(schema, keys)) & set(pattern_schema), schema, pattern_schema
        )
        items_column = resolve_list_column(schema, items, verb)
        basket_dtype = get_item_dtype(schema[items_column], items_column, verb)
        basket_dtype = resolve_taxonomy_dtype(basket_dtype, taxonomy)
        resolve_common_item_dtype(basket_dtype, pattern_dtype, "the baskets and the patterns")
        check_weight_column(schema, weight)
        input_columns = dict.fromkeys([*keys, items_column, *([] if weight is None else [weight])])
        return cls(frame.select(map(select_column, input_columns)), items_column, weight, taxonomy)

    def count_supports(
        self, itemsets: ItemsetArray, vocabulary: pl.Series, keys: pl.DataFrame
    ) -> SupportCounts:
        """Count each itemset in the baskets that match its group's row of `keys`, in batches."""
        index = ItemsetIndex.from_itemsets(itemsets, keys.height, len(vocabulary) + 1)
        counts, basket_counts = np.zeros(len(itemsets), np.int64), np.zeros(keys.height)
        has_rows = np.zeros(keys.height, np.bool_)
        has_items = may_have_ancestors = False

        def count_batch(batch: pl.DataFrame) -> None:
            nonlocal has_items, may_have_ancestors
            groups = Groups.from_known_keys(batch, keys)
            rows = groups.sort_by_group(batch)
            lists = rows[self.items].alias("items")
            weights = compute_basket_weights(
                lists, None if self.weight is None else rows[self.weight]
            )
            basket_counts[:] += np.bincount(groups.ids, weights, keys.height)
            has_rows[groups.sizes > 0] = True
            # A null basket has no items, so only `basket_counts` needs its weight of 0.
            weights = np.empty(0, np.int64) if weights is None or self.weight is None else weights
            offsets, codes = encode_with_vocabulary(vocabulary, lists, self.taxonomy)
            counts[:] += index.count_supports(
                TransactionArray(offsets, codes, weights), groups.offsets
            )
            if self.taxonomy is not None and not may_have_ancestors:
                values = flatten_lists(lists)[1]
                has_items |= values.count() > 0
                may_have_ancestors = len(codes) > len(values) or rows.height < batch.height

        # Under the in-memory engine this runs on a thread of Polars' pool. `collect_batches` would
        # block that thread, and deadlock once it had blocked them all.
        context = copy_context()  # so that all batches share one progress bar
        self.frame.sink_batches(
            lambda batch: context.run(count_batch, batch),
            chunk_size=_BASKETS_PER_BATCH,
            engine="streaming",
        )
        if self.taxonomy is not None and has_items and not may_have_ancestors:
            raise build_unused_taxonomy_error(self.taxonomy.collect_schema())
        if self.weight is not None:  # each batch was checked, but not their sum
            compute_basket_weights(pl.Series(basket_counts), pl.Series(self.weight, basket_counts))
        return SupportCounts(counts, basket_counts.astype(np.int64), has_rows)

    def count_in_mined_baskets(
        self,
        itemsets: ItemsetArray,
        vocabulary: pl.Series,
        groups: Groups,
        basket_counts: Int64Array,
    ) -> Int64Array:
        """Count `itemsets`, and raise unless the baskets per group equal `basket_counts`."""
        support_counts = self.count_supports(itemsets, vocabulary, groups.keys)
        for group in np.flatnonzero(support_counts.basket_counts != basket_counts)[:1]:
            raise build_basket_mismatch_error(
                f"it has {support_counts.basket_counts[group]:,} baskets"
                f"{groups.format_group(int(group))}, and `n_baskets` is {basket_counts[group]:,}"
            )
        return support_counts.counts


def check_baskets_given(baskets: FrameLike | None, *options: object) -> None:
    if baskets is None and any(option is not None for option in options):
        raise ValueError("`items`, `weight` and `taxonomy` describe `baskets`, so pass that too.")


def build_basket_mismatch_error(reason: str) -> ValueError:
    return ValueError(
        f"`baskets` must be the baskets that were mined, but {reason}. Pass the same `by=`, "
        "`weight=` and `taxonomy=`. To evaluate rules on other baskets, first recount them with "
        ".mine.score_rules()."
    )
