"""Conversions between Polars columns and NumPy arrays; fast allocation, sorting and gathering."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray
lazy import pyarrow as pa

from polars_mine.core.parallel import map_tasks
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Int64Array

_VALUES_PER_TASK = 2**17
_MIN_ROWS_PER_CHUNK = 2**12
_MIN_BYTES_FOR_POOL = 2**16  # bytes


class StringViews(NamedTuple):
    """Arrow's string view layout: 16 bytes per value, with inline text or a buffer reference."""

    views: NDArray[np.void]
    data_buffers: list[Any]  # referenced by the views of strings longer than 12 bytes


def get_string_views(strings: pl.Series) -> StringViews:
    """Return the buffers of a String column without copying. A null's view is undefined."""
    array = strings.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    _, views, *data_buffers = array.buffers()
    return StringViews(np.frombuffer(views, "V16", len(array), 16 * array.offset), data_buffers)


def split_chunks(values: pl.Series, max_length: int | None = None) -> list[pl.Series]:
    """Return contiguous slices of `values`, of at most `max_length` rows.

    Only a column of many small chunks is copied.
    """
    is_fragmented = (values.n_chunks() - 1) * _MIN_ROWS_PER_CHUNK >= len(values)
    chunks = [values.rechunk()] if is_fragmented else values.get_chunks()
    if max_length is None:
        return chunks
    return [
        chunk.slice(start, max_length)
        for chunk in chunks
        for start in range(0, len(chunk), max_length)
    ]


def allocate_array(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialized array. Arrow's pool reuses freed pages, avoiding page faults."""
    if (byte_count := int(size) * np.dtype(dtype).itemsize) < _MIN_BYTES_FOR_POOL:
        return np.empty(size, dtype)
    return np.frombuffer(pa.allocate_buffer(byte_count), dtype)[:]


def allocate_zeros(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Like `allocate_array`, filled with zeros. Every page is written immediately."""
    array = allocate_array(size, dtype)
    array.fill(0)
    return array


def argsort_stable(*keys: NDArray[Any]) -> NDArray[Any]:
    """Return the row indices in stable ascending order of integer `keys`, the first being primary.

    >>> argsort_stable(np.array([1, 0, 1, 1]), np.array([5, 9, -2, 5])).tolist()
    [1, 2, 0, 3]
    """
    row_count = len(keys[0])
    packed_keys, row_bits = np.arange(row_count), row_count.bit_length()
    used_bits = row_bits
    for key in reversed(keys if row_count else ()):
        minimum = int(key.min())
        if used_bits + (key_bits := (int(key.max()) - minimum).bit_length()) > 63:
            return np.lexsort(keys[::-1])
        if key_bits:
            packed_keys |= np.subtract(key, minimum, dtype=np.int64) << used_bits
        used_bits += key_bits
    # Sorting the keys and the row index packed into one word is much faster than `argsort`.
    packed_keys.sort()
    packed_keys &= (1 << row_bits) - 1
    return packed_keys


def gather_values(source: NDArray[Any], indices: NDArray[Any]) -> NDArray[Any]:
    """Return `source[indices]`, computed in parallel. Indices are not bounds-checked."""
    target = allocate_array(len(indices), source.dtype)

    def gather_chunk(start: int, task_queue: TaskQueue) -> None:
        chunk = slice(start, start + _VALUES_PER_TASK)
        source.take(indices[chunk], out=target[chunk], mode="wrap")  # "raise" would buffer `out`

    map_tasks(gather_chunk, range(0, len(target), _VALUES_PER_TASK), cost=len(target) / 2)
    return target


NUMPY_INTEGER_DTYPES = (
    pl.Int8,
    pl.Int16,
    pl.Int32,
    pl.Int64,
    pl.UInt8,
    pl.UInt16,
    pl.UInt32,
    pl.UInt64,
)


def compute_offsets(lengths: NDArray[Any]) -> Int64Array:
    """Return the exclusive prefix sum of `lengths`, followed by their total."""
    offsets = allocate_array(len(lengths) + 1, np.int64)
    offsets[0] = 0
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def flatten_lists(lists: pl.Series) -> tuple[Int64Array, pl.Series]:
    """Return offsets and values: list i is `values[offsets[i]:offsets[i + 1]]`, empty if null."""
    unnamed = lists.alias("")  # Polars reads a name such as "^a$" as a pattern
    lengths = unnamed.arr.len() if unnamed.dtype == pl.Array else unnamed.list.len()
    offsets = compute_offsets((lengths.fill_null(0) if lists.has_nulls() else lengths).to_numpy())
    # Exploding several chunks at once would copy them into one.
    chunks = (
        chunk.explode(empty_as_null=False, keep_nulls=False) for chunk in split_chunks(unnamed)
    )
    return offsets, pl.concat(chunks, rechunk=False).alias(lists.name)


def build_list_series(offsets: Int64Array, values: NDArray[Any] | StringViews) -> pl.Series:
    """Return a List column over `offsets` and numeric or string `values`, without copying."""

    # `pa.array` would import pandas, where it is installed.
    def wrap_buffers(
        arrow_type: Any, size: int, array: NDArray[Any], *data_buffers: Any, **children: Any
    ) -> Any:
        buffers = [None, pa.py_buffer(np.ascontiguousarray(array)), *data_buffers]
        return pa.Array.from_buffers(arrow_type, size, buffers, **children)

    if isinstance(values, StringViews):
        inner = wrap_buffers(
            pa.string_view(), len(values.views), values.views, *values.data_buffers
        )
    else:
        inner = wrap_buffers(pa.from_numpy_dtype(values.dtype), len(values), values)
    lists = wrap_buffers(pa.large_list(inner.type), len(offsets) - 1, offsets, children=[inner])
    # Given the array itself, Polars would import `pyarrow.compute`, which takes 30 ms.
    return pl.Series(SimpleNamespace(__arrow_c_array__=lists.__arrow_c_array__))


def gather_list_series(offsets: Int64Array, values: pl.Series, indices: NDArray[Any]) -> pl.Series:
    """Return the List column whose flattened values are `values[indices]`, of any dtype."""
    if len(indices) == 0:
        empty = pl.Series([[]], dtype=pl.List(values.dtype))
        return empty.gather(np.zeros(len(offsets) - 1, np.uint32))
    if values.dtype == pl.String and not values.has_nulls():
        views, data_buffers = get_string_views(values)
        return build_list_series(offsets, StringViews(gather_values(views, indices), data_buffers))
    if values.dtype in NUMPY_INTEGER_DTYPES and not values.has_nulls():
        return build_list_series(offsets, gather_values(values.to_numpy(), indices))
    # An elementwise callback receives the flattened values; a literal would be copied per list.
    lookup = pl.element().map_batches(values.gather, values.dtype, is_elementwise=True)
    return build_list_series(offsets, indices).list.eval(lookup)
