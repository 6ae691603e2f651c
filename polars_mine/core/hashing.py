"""Deduplicates a column of integers or strings in parallel, with one hash table per thread."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.arrays import (
    allocate_array,
    allocate_zeros,
    compute_offsets,
    get_string_views,
    split_chunks,
)
from polars_mine.core.parallel import get_thread_count, map_tasks
from polars_mine.kernels.common.encoding import (
    HASH_ENTRY,
    HashKeys,
    HashTable,
    assign_hash_codes,
    map_codes,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue, allocate_padded, is_cancelled
from polars_mine.kernels.runtime.types import UInt32Array

_MIN_ROWS_PER_THREAD = 2**16
_MAX_ROWS_PER_BATCH = 2**19
_INITIAL_ENTRY_COUNT = 2**13
_SLOTS_PER_ENTRY = 4
_KEYS_PER_BLOCK = 128
# With at most this much text per row, most equal strings must share one address.
_MAX_SHARED_BYTES_PER_ROW = 2


class Deduplication(NamedTuple):
    """A column as indices into its distinct values, with separate indices for each thread."""

    codes: UInt32Array  # shape (row_count,)
    thread_codes: list[UInt32Array]  # consecutive views of `codes`
    thread_value_counts: list[int]
    values: pl.Series  # those of each thread in turn
    is_exact: bool  # whether `values` has no duplicates

    def remap_codes(self, value_codes: UInt32Array) -> UInt32Array:
        """Return the element of `value_codes`, aligned with `values`, for each row. Call once."""
        code_maps = np.split(value_codes, np.cumsum(self.thread_value_counts[:-1], dtype=np.int64))

        def remap_thread(index: int, task_queue: TaskQueue) -> None:
            map_codes(code_maps[index], self.thread_codes[index])

        map_tasks(remap_thread, range(len(code_maps)), cost=len(self.codes) / 4)
        return self.codes


def deduplicate_values(values: pl.Series, *, is_exact: bool = False) -> Deduplication:
    """Remove most duplicates from non-empty `values`, or with `is_exact` all, on one thread.

    Equal strings from a Parquet dictionary or a gather share a buffer address. Unless `is_exact`,
    such strings are compared by address, without reading their text.
    """
    thread_count = 1 if is_exact else min(get_thread_count(), len(values) // _MIN_ROWS_PER_THREAD)
    thread_count = max(thread_count, 1)
    batch_size = min(-(-len(values) // thread_count), _MAX_ROWS_PER_BATCH)
    batches = split_chunks(values, batch_size)
    buffer_sizes: dict[int, int] = {}
    batch_keys = [_build_hash_keys(batch, buffer_sizes) for batch in batches]
    hashes_text = is_exact or sum(buffer_sizes.values()) > _MAX_SHARED_BYTES_PER_ROW * len(values)
    offsets = compute_offsets(np.array([len(batch) for batch in batches]))
    row_bounds = np.arange(thread_count + 1) * len(values) // thread_count
    batch_ranges = list(pairwise(np.unique(np.searchsorted(offsets, row_bounds))))
    codes = allocate_array(len(values), np.uint32)

    def hash_batches(batch_range: tuple[int, int], task_queue: TaskQueue) -> list[UInt32Array]:
        encoder = _HashEncoder(hashes_text)
        return [
            encoder.encode_batch(batch_keys[index], codes[offsets[index] : offsets[index + 1]])
            for index in range(*batch_range)
            if not is_cancelled(task_queue)
        ]

    thread_rows = map_tasks(hash_batches, batch_ranges, cost=4 * len(codes))
    first_rows = [rows for batch_rows in thread_rows for rows in batch_rows]
    return Deduplication(
        codes,
        [codes[offsets[first] : offsets[end]] for first, end in batch_ranges],
        [sum(map(len, batch_rows)) for batch_rows in thread_rows],
        pl.concat(map(pl.Series.gather, batches, first_rows)),
        len(batch_ranges) == 1 and (hashes_text or not buffer_sizes),
    )


def _build_hash_keys(batch: pl.Series, buffer_sizes: dict[int, int]) -> HashKeys:
    """Return the keys of `batch`, and add its text buffers to `buffer_sizes`, by address."""
    is_null = batch.is_null().to_numpy() if batch.has_nulls() else np.empty(0, np.bool_)
    if batch.dtype != pl.String:
        words = batch.cast(pl.UInt64, wrap_numerical=True).to_numpy()
        return HashKeys(words, words[:0], is_null)
    views, data_buffers = get_string_views(batch)
    buffer_sizes |= {buffer.address: buffer.size for buffer in data_buffers if buffer}
    addresses = [buffer.address if buffer else 0 for buffer in data_buffers]
    # Arrow frees an imported array's buffers together, so `views` keeps the data buffers alive.
    return HashKeys(views.view(np.uint64), np.array(addresses, np.uint64), is_null)


class _HashEncoder:
    """Numbers keys in order of first occurrence, over several batches."""

    def __init__(self, hashes_text: bool) -> None:
        self._code_count = 0
        block = allocate_padded(_KEYS_PER_BLOCK, HASH_ENTRY)
        self._table = HashTable(np.empty(0, np.uint32), block[:0], block, hashes_text)

    def encode_batch(self, keys: HashKeys, codes: UInt32Array) -> UInt32Array:
        """Fill `codes`, and return the first row of each key that no earlier batch had."""
        first_code, row = self._code_count, 0
        while row < len(codes):
            if is_new_table := self._code_count == len(self._table.entries):
                self._grow_table()
            row, self._code_count = assign_hash_codes(
                keys, self._table, self._code_count, is_new_table, row, codes
            )
        return self._table.entries["row"][first_code : self._code_count].astype(np.uint32)

    def _grow_table(self) -> None:
        entries = allocate_array(max(2 * self._code_count, _INITIAL_ENTRY_COUNT), HASH_ENTRY)
        entries.view(np.uint64)[: self._table.entries.nbytes // 8] = self._table.entries.view(
            np.uint64
        )
        slots = allocate_zeros(_SLOTS_PER_ENTRY * len(entries), np.uint32)
        self._table = self._table._replace(slots=slots, entries=entries)
