"""Order-preserving dictionary encoding: the codes of a column sort as its values do."""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from polars_mine.core.arrays import (
    allocate_array,
    argsort_stable,
    compute_offsets,
    gather_values,
    split_chunks,
)
from polars_mine.core.dtypes import is_categorical, is_text
from polars_mine.core.hashing import deduplicate_values
from polars_mine.core.parallel import map_tasks
from polars_mine.kernels.common.encoding import (
    counting_sort_rows,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array

_MAX_ROWS_FOR_RANK = 2**12
_MIN_ROWS_FOR_KERNEL = 2**15
_SAMPLE_ROW_COUNT = 2**13
_MAX_ROWS_PER_TASK = 2**19


class DictionaryEncoding(NamedTuple):
    codes: UInt32Array  # indices into `vocabulary`; null is `len(vocabulary)`
    vocabulary: pl.Series  # ascending and distinct; it may hold values that do not occur


def encode_values(values: pl.Series, *, is_compiler_loaded: bool = False) -> DictionaryEncoding:
    """Return the codes and the sorted vocabulary of a column that is not nested.

    A caller that runs kernels anyway sets `is_compiler_loaded`, so that shorter text uses one too.

    >>> codes, vocabulary = encode_values(pl.Series(["b", None, "a", "b"]))
    >>> codes.tolist(), vocabulary.to_list()
    ([1, 2, 0, 1], ['a', 'b'])
    """
    dtype, values = values.dtype, values.alias("")
    if values.null_count() == len(values):
        return DictionaryEncoding(np.zeros(len(values), np.uint32), values.clear())
    min_row_count = _MAX_ROWS_FOR_RANK if is_compiler_loaded else _MIN_ROWS_FOR_KERNEL
    if dtype == pl.String and len(values) >= min_row_count:
        return _encode_by_hashing(values)
    if values.has_nulls():
        return _encode_with_nulls(encode_values, values)
    if dtype.is_integer():
        return _encode_integers(values)
    if dtype.is_temporal() or dtype == pl.Boolean:
        codes, integers = _encode_integers(values.cast(pl.Int64))
        return DictionaryEncoding(codes, integers.cast(dtype))
    if dtype == pl.Enum:
        codes, integers = _encode_integers(values.to_physical())
        return DictionaryEncoding(codes, integers.cat.to(dtype))
    if is_categorical(dtype):
        return _encode_categories(values)
    return _encode_by_sorting(values)


def _encode_with_nulls(
    encoder: Callable[[pl.Series], DictionaryEncoding], values: pl.Series
) -> DictionaryEncoding:
    non_null_codes, vocabulary = encoder(values.drop_nulls())
    codes = np.full(len(values), len(vocabulary), np.uint32)
    codes[values.is_not_null().to_numpy()] = non_null_codes
    return DictionaryEncoding(codes, vocabulary)


def _encode_by_sorting(values: pl.Series) -> DictionaryEncoding:
    if values.dtype != pl.String or len(values) <= _MAX_ROWS_FOR_RANK:
        return _encode_by_rank(values)
    codes, labels = encode_values(values.cast(pl.Categorical(pl.Categories.random())))
    return DictionaryEncoding(codes, labels.cast(pl.String))


def _encode_by_rank(values: pl.Series) -> DictionaryEncoding:
    if values.has_nulls():
        return _encode_with_nulls(_encode_by_rank, values)
    codes = values.rank("dense").cast(pl.UInt32).to_numpy() - np.uint32(1)
    rows = np.empty(codes.max() + 1, np.uint32)
    rows[codes] = np.arange(len(codes), dtype=np.uint32)
    return DictionaryEncoding(codes, values.gather(rows))


def _encode_integers(values: pl.Series) -> DictionaryEncoding:
    minimum, maximum = cast(int, values.min()), cast(int, values.max())
    max_range = max(len(values) // 2, 1024)
    if maximum - minimum >= max_range:
        if len(values) < _MIN_ROWS_FOR_KERNEL or maximum - minimum >= 2**64:
            return _encode_by_sorting(values)
        return _encode_ascending(values) if values.is_sorted() else _encode_by_hashing(values)
    # For a narrow range of integers, the code is the value minus the minimum.
    minimum = 0 if minimum >= 0 and maximum < max_range else minimum
    wide_dtype = pl.Int32() if values.dtype in (pl.Int8, pl.Int16) else values.dtype
    start = pl.Series([minimum], dtype=wide_dtype)
    vocabulary = (
        pl.int_range(maximum - minimum + 1, dtype=pl.UInt32, eager=True).cast(wide_dtype) + start
    )
    return DictionaryEncoding(_subtract_minimum(values, minimum), vocabulary.cast(values.dtype))


def _subtract_minimum(values: pl.Series, minimum: int) -> UInt32Array:
    """Return `values - minimum`, which must fit in 32 bits, so that wrapping casts are exact."""
    if values.dtype in (pl.Int128, pl.UInt128):
        values = values.cast(pl.UInt32, wrap_numerical=True)
    if not minimum and values.n_chunks() == 1 and values.dtype in (pl.Int32, pl.UInt32):
        return values.to_numpy().view(np.uint32)
    chunks = [chunk.to_numpy() for chunk in split_chunks(values, _MAX_ROWS_PER_TASK)]
    offsets = compute_offsets(np.array([len(chunk) for chunk in chunks]))
    codes, shift = allocate_array(len(values), np.uint32), np.uint32(minimum % 2**32)

    def subtract_chunk(index: int, task_queue: TaskQueue) -> None:
        output = codes[offsets[index] : offsets[index + 1]]
        np.subtract(chunks[index], shift, out=output, dtype=np.uint32, casting="unsafe")

    map_tasks(subtract_chunk, range(len(chunks)), cost=len(codes) / 4)
    return codes


def _encode_ascending(values: pl.Series) -> DictionaryEncoding:
    is_first = values.ne_missing(values.shift(1))
    codes = np.cumsum(is_first.to_numpy(), dtype=np.uint32) - np.uint32(1)
    return DictionaryEncoding(codes, values.filter(is_first))


def _encode_categories(values: pl.Series) -> DictionaryEncoding:
    codes, integers = _encode_integers(values.to_physical())
    # A physical code that does not occur may not belong to any category.
    is_used = np.zeros(len(integers), np.bool_)
    is_used[codes] = True
    used_codes = np.flatnonzero(is_used)
    labels = integers.gather(used_codes).cat.to(values.dtype)
    order = labels.arg_sort()
    code_map = np.zeros(len(integers), np.uint32)
    code_map[used_codes[order.to_numpy()]] = np.arange(len(used_codes), dtype=np.uint32)
    return DictionaryEncoding(gather_values(code_map, codes), labels.gather(order))


def _encode_by_hashing(values: pl.Series, *, is_exact: bool = False) -> DictionaryEncoding:
    """Deduplicate with hash tables, encode the distinct values, and remap the codes."""
    if not is_exact and _is_mostly_distinct(values):
        return _encode_by_sorting(values)
    deduplication = deduplicate_values(values, is_exact=is_exact)
    distinct = deduplication.values
    if deduplication.is_exact or distinct.dtype != pl.String or len(distinct) <= _MAX_ROWS_FOR_RANK:
        codes, vocabulary = _encode_by_rank(distinct)
        if vocabulary.dtype == pl.String:
            # Copy the text out of the buffers of `values`, which it would otherwise keep alive.
            vocabulary = vocabulary + ""
    else:
        codes, vocabulary = _encode_by_hashing(distinct, is_exact=True)
    return DictionaryEncoding(deduplication.remap_codes(codes), vocabulary)


def _is_mostly_distinct(values: pl.Series) -> bool:
    """Estimate whether over a quarter of the rows are distinct, so that hashing gains little."""
    if len(values) < 8 * _SAMPLE_ROW_COUNT:
        return False
    duplicate_count = _SAMPLE_ROW_COUNT - values.head(_SAMPLE_ROW_COUNT).n_unique()
    # A sample of s rows from d equally frequent values has about s**2 / (2 * d) duplicates.
    return duplicate_count < 2 * _SAMPLE_ROW_COUNT**2 / len(values)


def group_rows_by_code(codes: UInt32Array) -> tuple[UInt32Array | None, Int64Array]:
    """Return the row indices stably sorted by code, and the offsets of the codes that occur.

    The indices are None if `codes` is already sorted.
    """
    if (codes[1:] >= codes[:-1]).all():
        ends = np.flatnonzero(codes[1:] != codes[:-1]) + 1
        return None, np.concatenate([[0], ends, [len(codes)]]) if len(codes) else np.zeros(1, int)
    if len(codes) < _MIN_ROWS_FOR_KERNEL:
        order, ends = argsort_stable(codes).astype(np.uint32), np.bincount(codes).cumsum()
    else:
        order = allocate_array(len(codes), np.uint32)
        ends = np.zeros(int(codes.max()) + 1, np.int64)
        counting_sort_rows(codes, ends, order)
    offsets = np.concatenate([[0], ends])
    return order, offsets[np.diff(offsets, prepend=-1) > 0]


def build_sorted_vocabulary(values: pl.Series) -> pl.Series:
    """Return an Enum's categories, or else the distinct values, ascending. Text becomes String."""
    if isinstance(values.dtype, pl.Enum):
        return values.dtype.categories
    return cast_text_to_string(values.alias("").unique()).drop_nulls().sort()


def lookup_vocabulary_codes(vocabulary: pl.Series, values: pl.Series) -> pl.Series:
    """Return each value's UInt32 index in `vocabulary`: its length if absent, null for null."""
    values = cast_text_to_string(values)
    cast_values = values.cast(vocabulary.dtype, strict=False)
    if vocabulary.dtype == pl.String:
        codes = cast_values.cast(pl.Enum(vocabulary), strict=False).to_physical()
        codes = codes.cast(pl.UInt32).fill_null(len(vocabulary))
    else:
        if values.dtype != vocabulary.dtype:  # a cast may truncate, as from 1.5 to 1
            is_changed = cast_values.cast(values.dtype, strict=False).ne_missing(values)
            cast_values = cast_values.set(is_changed, None)
        indices = pl.int_range(len(vocabulary), dtype=pl.UInt32, eager=True)
        codes = cast_values.replace_strict(
            vocabulary, indices, default=len(vocabulary), return_dtype=pl.UInt32
        )
    return codes.set(values.is_null(), None) if values.has_nulls() else codes


def cast_text_to_string(values: pl.Series) -> pl.Series:
    values = values.alias("")  # Series methods read a name such as "^a$" as a pattern
    return values.cast(pl.String) if is_text(values.dtype) or values.dtype == pl.Null else values


class EncodedLabels(NamedTuple):
    labels: pl.Series  # ascending and distinct, in the column's own dtype
    codes: UInt32Array  # indices into `labels`; `len(labels)` for null


def encode_labels(values: pl.Series) -> EncodedLabels:
    """Like `encode_values`, but every label occurs in `values`, so the codes are dense."""
    codes, labels = encode_values(values)
    is_present = np.bincount(codes, minlength=len(labels) + 1) > 0
    if is_present[:-1].all():
        return EncodedLabels(labels, codes)
    compact_codes = compute_offsets(is_present).astype(np.uint32)
    return EncodedLabels(labels.filter(is_present[:-1]), compact_codes[codes])
