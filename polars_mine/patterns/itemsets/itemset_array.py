"""Itemsets as CSR arrays of item codes, and their conversion from and to frames."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.exceptions import ColumnNotFoundError

from polars_mine.core.arrays import (
    allocate_array,
    build_list_series,
    compute_offsets,
    flatten_lists,
)
from polars_mine.core.columns import check_dtypes
from polars_mine.core.encoding import encode_values
from polars_mine.core.groups import Groups, compute_group_offsets
from polars_mine.core.parallel import map_tasks, run_on_threads
from polars_mine.kernels.itemsets.hash_table import ItemsetHashTable, insert_itemsets
from polars_mine.kernels.itemsets.lists import copy_lists, sum_list_lengths, union_lists
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.patterns.items import decode_items, get_item_dtype, sort_code_lists

ITEMSET_COLUMNS = ("itemset", "count", "n_baskets")
_LISTS_PER_TASK = 2**15


def gather_lists(
    offsets: Int64Array, codes: UInt32Array, rows: NDArray[Any]
) -> tuple[Int64Array, UInt32Array]:
    """Return the offsets and codes of the lists with the indices `rows`."""
    rows = np.ascontiguousarray(rows, np.uint32)
    chunks = [
        rows[start : start + _LISTS_PER_TASK] for start in range(0, len(rows), _LISTS_PER_TASK)
    ]
    sizes = map_tasks(lambda chunk, _: sum_list_lengths(offsets, chunk), chunks, cost=len(rows))
    starts = compute_offsets(np.array(sizes, np.int64))
    output_offsets = allocate_array(len(rows) + 1, np.int64)
    output_offsets[0], output_codes = 0, allocate_array(starts[-1], np.uint32)

    def copy_chunk(index: int, task_queue: TaskQueue) -> None:
        ends = output_offsets[1 + index * _LISTS_PER_TASK :]
        output = ends, output_codes[starts[index] : starts[index + 1]]
        copy_lists((offsets, codes), chunks[index], output, int(starts[index]))

    map_tasks(copy_chunk, range(len(chunks)), cost=len(output_codes))
    return output_offsets, output_codes


@dataclass(frozen=True)
class ItemsetArray:
    """Itemsets in CSR layout, with their counts and groups. Codes ascend within an itemset."""

    offsets: Int64Array
    codes: UInt32Array
    counts: Int64Array
    group_ids: UInt32Array

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def lengths(self) -> Int64Array:
        return np.diff(self.offsets)

    def compute_group_offsets(self, group_count: int) -> Int64Array:
        """Return the row offsets of the groups. The itemsets must be sorted by group."""
        return compute_group_offsets(self.group_ids, group_count)

    def take_rows(self, rows: NDArray[Any]) -> Self:
        lists = gather_lists(self.offsets, self.codes, rows)
        return type(self)(*lists, self.counts[rows], self.group_ids[rows])

    def concat_with(self, *others: Self) -> Self:
        fields = [
            (itemsets.lengths, itemsets.codes, itemsets.counts, itemsets.group_ids)
            for itemsets in (self, *others)
        ]
        lengths, *other_fields = map(np.concatenate, zip(*fields))
        return type(self)(compute_offsets(lengths), *other_fields)

    def _build_sort_keys(self) -> pl.DataFrame:
        lists = build_list_series(self.offsets, self.codes)
        return pl.DataFrame(
            [pl.Series(self.group_ids), -pl.Series(self.counts), lists.list.len(), lists],
            schema=["group", "negated_count", "length", "codes"],
        )

    def sort_canonically(self) -> Self:
        """Sort by group, descending count, length, and then item codes."""
        order = self._build_sort_keys().select(
            pl.arg_sort_by("group", "negated_count", "length", "codes")
        )
        return self.take_rows(order.to_series().to_numpy())

    def drop_duplicates(self) -> Self:
        """Keep the first occurrence of each itemset in each group."""
        is_first = self._build_sort_keys().select(pl.struct("group", "codes").is_first_distinct())
        return self.take_rows(np.flatnonzero(is_first.to_series().to_numpy()))

    def build_hash_table(self) -> tuple[ItemsetHashTable, int]:
        """Return a hash table of these itemsets, and the first duplicate row or -1."""
        hash_table = ItemsetHashTable.from_lists(self.offsets, self.codes, self.group_ids)
        return hash_table, run_on_threads(insert_itemsets, hash_table, cost=len(self.codes))[0]

    def get_items(self, row: int, vocabulary: pl.Series) -> list[Any]:
        return vocabulary.gather(self.codes[self.offsets[row] : self.offsets[row + 1]]).to_list()

    def to_frame(self, vocabulary: pl.Series, basket_counts: Int64Array) -> pl.DataFrame:
        """Return the result columns of `itemsets`, given each group's basket count."""
        lists = decode_items(self.offsets, self.codes, vocabulary)
        frame = pl.DataFrame({"itemset": lists, "count": self.counts})
        return add_support_columns(frame, basket_counts, self.group_ids)


def build_itemset_schema(item_dtype: pl.DataType) -> dict[str, pl.DataType]:
    counts = {"count": pl.Int64(), "n_baskets": pl.Int64(), "support": pl.Float64()}
    return {"itemset": pl.List(item_dtype), **counts}


def add_support_columns(
    frame: pl.DataFrame,
    basket_counts: Int64Array,
    group_ids: UInt32Array,
    **extra_columns: pl.Series,
) -> pl.DataFrame:
    """Add `n_baskets`, `support` and `extra_columns` to a frame with a `count` column."""
    denominator = basket_counts[0] if len(basket_counts) == 1 else basket_counts[group_ids]
    # Polars divides by a constant through its reciprocal, which can differ in the last bit.
    support = pl.Series(
        np.divide(frame["count"].to_numpy(), denominator, allocate_array(len(frame), float))
    )
    basket_count_column = (
        pl.lit(int(denominator), pl.Int64) if len(basket_counts) == 1 else pl.Series(denominator)
    )
    return frame.with_columns(n_baskets=basket_count_column, support=support, **extra_columns)


@dataclass(frozen=True)
class ItemsetTable:
    """A result frame of `itemsets`, parsed and indexed."""

    itemsets: ItemsetArray
    hash_table: ItemsetHashTable
    basket_counts: Int64Array
    vocabulary: pl.Series

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, groups: Groups) -> Self:
        """Parse and validate a `frame` of itemsets that is sorted by group."""
        count_columns = frame["count", "n_baskets"].cast(pl.Int64, strict=False).fill_null(0)
        counts, row_basket_counts = (series.to_numpy() for series in count_columns)
        if frame["itemset"].has_nulls() or ((counts < 1) | (counts > row_basket_counts)).any():
            raise ValueError(
                "Every row needs an `itemset`, and a `count` from 1 to its `n_baskets`. "
                "Pass the result of .mine.itemsets(), or filter the other rows out."
            )
        offsets, values = flatten_lists(frame["itemset"])
        codes, vocabulary = encode_values(values)
        itemsets = ItemsetArray(
            *sort_code_lists(offsets, codes, len(vocabulary)), counts, groups.ids
        )
        basket_counts = np.zeros(len(groups), np.int64)
        basket_counts[itemsets.group_ids] = row_basket_counts
        hash_table, duplicate_row = itemsets.build_hash_table()
        mismatched_rows = np.flatnonzero(basket_counts[itemsets.group_ids] != row_basket_counts)
        if duplicate_row >= 0 or len(mismatched_rows):
            row = duplicate_row if duplicate_row >= 0 else int(mismatched_rows[0])
            reason = (
                f"repeat {itemsets.get_items(row, vocabulary)}"
                if duplicate_row >= 0
                else "differ in `n_baskets`"
            )
            raise ValueError(
                f"The itemsets {reason}{groups.format_group(int(itemsets.group_ids[row]))}, so "
                "they come from several groups. Pass the same `by=` that they were mined with."
            )
        return cls(itemsets, hash_table, basket_counts, vocabulary)


def check_itemset_schema(schema: pl.Schema, verb: str) -> pl.DataType:
    """Require the columns that `itemsets` returns, and return the dtype of the items."""
    if missing_columns := [name for name in ITEMSET_COLUMNS if name not in schema]:
        raise ColumnNotFoundError(
            f"`{verb}` needs the result of .mine.itemsets(), but the frame lacks {missing_columns}."
        )
    requirement = f"`{verb}` needs the integer counts of `itemsets`"
    check_dtypes(
        schema, ITEMSET_COLUMNS[1:], lambda dtype: dtype.is_integer(), requirement=requirement
    )
    return get_item_dtype(schema["itemset"], "itemset", verb)


def has_itemset_columns(schema: pl.Schema) -> bool:
    return all(name in schema for name in ITEMSET_COLUMNS)


def union_itemsets(first: ItemsetArray, second: ItemsetArray) -> ItemsetArray:
    """Return the union of each itemset with the one in the same row. The counts are `first`'s."""
    code_count = len(first.codes) + len(second.codes)
    offsets, codes = np.zeros_like(first.offsets), np.empty(code_count, np.uint32)
    lists = ((itemsets.offsets, itemsets.codes) for itemsets in (first, second))
    run_on_threads(union_lists, *lists, (offsets, codes), cost=code_count)
    return replace(first, offsets=offsets, codes=codes[: offsets[-1]])
