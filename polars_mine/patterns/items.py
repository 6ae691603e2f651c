"""Item dtypes, item columns, and conversion between items and their integer codes."""

from collections.abc import Iterable
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from polars_mine.core.arrays import (
    allocate_array,
    allocate_zeros,
    build_list_series,
    gather_list_series,
)
from polars_mine.core.columns import require_column
from polars_mine.core.dtypes import get_inner_dtype, is_text
from polars_mine.core.parallel import map_tasks
from polars_mine.kernels.itemsets.lists import sort_unique_lists
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, UInt32Array

ItemsLike = str | int | Iterable[str] | Iterable[int]

_CODES_PER_TASK = 2**17
UTILITIES_COLUMN = "utilities"  # the List column that `baskets(utility=...)` adds
_SUPPORTED_ITEM_DTYPES = "integers, strings, Categorical or Enum"


def is_item_dtype(dtype: pl.DataType) -> bool:
    # Null is the dtype of lists that are all empty.
    return dtype.is_integer() or is_text(dtype) or dtype == pl.Null


def check_item_dtype(dtype: pl.DataType, name: str, verb: str) -> None:
    if not is_item_dtype(dtype):
        raise TypeError(
            f'`{verb}` needs items that are {_SUPPORTED_ITEM_DTYPES}, but "{name}" holds {dtype}. '
            "Cast them, or bin numbers with .mine.discretize() first."
        )


def resolve_list_column(
    schema: pl.Schema, name: str | None, verb: str, argument: str = "items"
) -> str:
    """Return `name` after checking that it is a List column, or else the only List column."""
    if name is None:
        list_columns = [
            column_name
            for column_name, dtype in schema.items()
            if isinstance(dtype, pl.List | pl.Array)
        ]
        if len(list_columns) > 1 and UTILITIES_COLUMN in list_columns:
            list_columns.remove(UTILITIES_COLUMN)
        if len(list_columns) > 1:
            raise ValueError(
                f"The frame has the List columns {list_columns}. Set `{argument}` to one."
            )
        if list_columns:
            return list_columns[0]
        reason = "the frame has none"
    elif isinstance(require_column(schema, name, argument), pl.List | pl.Array):
        return name
    else:
        reason = f'"{name}" is {schema[name]}'
    grouping_verb = "baskets" if argument == "items" else "sequences"
    raise TypeError(
        f"`{verb}` needs a List column, but {reason}.\n"
        f'For one item per row, call .mine.{grouping_verb}("{name or "product"}", per=...) first; '
        'for "a,b,c" strings, .mine.parse_items(); for a table of attributes, .mine.itemize().'
    )


def get_item_dtype(dtype: pl.DataType, name: str, verb: str) -> pl.DataType:
    """Return the item dtype of a basket column, or raise if it is not supported."""
    if not isinstance(dtype, pl.List | pl.Array):
        raise TypeError(f'`{verb}` needs a List column, but "{name}" is {dtype}.')
    check_item_dtype(get_inner_dtype(dtype), name, verb)
    return get_inner_dtype(dtype)


def sort_code_lists(
    offsets: Int64Array, codes: UInt32Array, null_code: int, order: UInt32Array | None = None
) -> tuple[Int64Array, UInt32Array]:
    """Return the CSR lists over `codes[order]`, sorted and without duplicates or `null_code`."""
    starts = np.searchsorted(offsets, np.arange(_CODES_PER_TASK, offsets[-1], _CODES_PER_TASK))
    list_ranges = list(pairwise([0, *starts, len(offsets) - 1]))
    sorted_codes = allocate_array(offsets[-1], np.uint32)

    def sort_lists(list_range: tuple[int, int], task_queue: TaskQueue) -> Int64Array:
        first, end = list_range
        indices = slice(offsets[first], offsets[end])
        sorted_codes[indices] = codes[indices] if order is None else codes.take(order[indices])
        task_offsets: Int64Array = offsets[first : end + 1] - offsets[first]
        sort_unique_lists(task_offsets, sorted_codes[indices], null_code, task_queue)
        return task_offsets

    results = map_tasks(sort_lists, list_ranges, cost=4 * len(sorted_codes))
    sorted_offsets = allocate_zeros(len(offsets), np.int64)
    for (first, end), task_offsets in zip(list_ranges, results):  # close the gaps between tasks
        start, size = sorted_offsets[first], task_offsets[-1]
        sorted_codes[start:][:size] = sorted_codes[offsets[first] :][:size]
        sorted_offsets[first : end + 1] = start + task_offsets
    return sorted_offsets, sorted_codes[: sorted_offsets[-1]]


def decode_items(offsets: Int64Array, codes: UInt32Array, vocabulary: pl.Series) -> pl.Series:
    """Convert CSR lists of codes to a List column of the items in `vocabulary`."""
    is_32_bit = len(vocabulary) and vocabulary.dtype in (pl.UInt32, pl.Int32)
    if is_32_bit and vocabulary[0] == 0 and vocabulary[-1] == len(vocabulary) - 1:
        return build_list_series(
            offsets, codes if vocabulary.dtype == pl.UInt32 else codes.view(np.int32)
        )
    return gather_list_series(offsets, vocabulary, codes)


def get_bytes_per_item(dtype: pl.DataType) -> int:
    """Return an upper bound on the bytes per item in a List column. String data is shared."""
    return 16 if dtype in (pl.String, pl.Int128, pl.UInt128) else 8


def to_item_list(items: ItemsLike) -> list[Any]:
    """Return one item, or a collection of items, as a list."""
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def parse_item_argument(
    argument: str, items: ItemsLike | None, dtype: pl.DataType
) -> pl.Series | None:
    """Convert an argument that names items of `dtype` to a Series of unique values."""
    if items is None:
        return None
    item_list = to_item_list(items)
    expected_type, type_description = (
        (Integral, "integers") if dtype.is_integer() else (str, "strings")
    )
    for item in item_list:
        if dtype != pl.Null and (isinstance(item, bool) or not isinstance(item, expected_type)):
            raise TypeError(
                f"The items are {dtype}, so `{argument}` takes {type_description}; got {item!r}."
            )
    unique_items = list(
        dict.fromkeys(int(item) if dtype.is_integer() else str(item) for item in item_list)
    )
    # An item outside the range of `dtype` becomes null, which matches no basket.
    return pl.Series(unique_items, dtype=dtype if dtype.is_integer() else pl.String, strict=False)


def build_item_mask(vocabulary: pl.Series, items: pl.Series | None) -> BoolArray:
    """Return a mask over item codes that selects `items`. The last code is null, and is False."""
    item_mask = np.zeros(len(vocabulary) + 1, np.bool_)
    if items is not None and len(vocabulary):
        item_mask[:-1] = vocabulary.cast(items.dtype).is_in(items.implode()).to_numpy()
    return item_mask
