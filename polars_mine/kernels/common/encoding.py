"""Hash deduplication of integers and strings, and a counting sort of the resulting codes."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.common.random import GOLDEN_GAMMA
from polars_mine.kernels.runtime.decorators import intrinsic, jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import prefetch_element
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Index,
    Int64Array,
    RecordArray,
    UInt32Array,
    UInt64Array,
    make_record_dtype,
)

HASH_ENTRY = make_record_dtype("low high address row", np.uint64)
_HALF_BITS, _LOW_HALF_MASK = np.uint64(32), np.uint64(2**32 - 1)
# The words of an integer key are equal, and no string is this long.
_NULL_LOW, _NULL_HIGH = np.uint64(2**64 - 1), np.uint64(0)
_MAX_INLINE_BYTES = 12


class HashKeys(NamedTuple):
    """Integers, or Arrow string views: a 32-bit length, then inline text or a buffer reference."""

    words: UInt64Array  # shape (row_count,) for integers, (2 * row_count,) for strings
    buffer_addresses: UInt64Array  # of the data buffers; empty for integers
    is_null: BoolArray  # shape (row_count,), or empty if there are no nulls


class HashTable(NamedTuple):
    """An open-addressing hash table with linear probing."""

    slots: UInt32Array  # a code plus one, or 0; the size is a power of two, above that of `entries`
    entries: RecordArray  # the HASH_ENTRY of each code
    block: RecordArray  # a workspace of HASH_ENTRY: keys, with their first slot as `row`
    hashes_text: bool  # False to identify a string that is not inline by its address


def _emit_load_word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(builder.inttoptr(arguments[0], arguments[0].type.as_pointer()), align=1)


@intrinsic(_emit_load_word, "uint64")
def _read_word(address: np.uint64) -> np.uint64:
    return np.uint64(ctypes.c_uint64.from_address(int(address)).value)


@jit_inline
def _update_hash(digest: np.uint64, word: np.uint64) -> np.uint64:
    return ((digest ^ (digest >> _HALF_BITS)) + word) * GOLDEN_GAMMA


@jit_inline
def _hash_and_compare(
    address: np.uint64, other_address: np.uint64, size: Index
) -> tuple[np.uint64, bool]:
    """Return the hash of `size` >= 8 bytes at `address`, and whether `other_address` matches."""
    digest = differing_bits = np.uint64(0)
    # Rereading the last word costs less than a mispredicted loop length.
    start, last_offset = np.uint64(0), np.uint64(size - 8)
    while start < np.uint64(size):
        for _ in range(4):
            offset = min(start, last_offset)
            digest = _update_hash(digest, _read_word(address + offset))
            differing_bits |= _read_word(address + offset) ^ _read_word(other_address + offset)
            start += np.uint64(8)
    return digest, not differing_bits


@jit_inline
def _compute_first_slot(low: np.uint64, high: np.uint64, mask: np.uint64) -> np.uint64:
    return (_update_hash(low * GOLDEN_GAMMA, high) >> _HALF_BITS) & mask


@jit_inline
def _prefetch_text(keys: HashKeys, address: np.uint64, low: np.uint64) -> None:
    """Prefetch both ends of the string at `address`, as elements far outside `keys.words`."""
    start = np.int64(address) - np.int64(keys.words.ctypes.data)
    prefetch_element(keys.words, start >> 3)
    prefetch_element(keys.words, (start + np.int64(low & _LOW_HALF_MASK) - 1) >> 3)


@jit_inline
def _load_block(keys: HashKeys, table: HashTable, first_row: int, size: int, width: int) -> None:
    """Hash `size` keys into `table.block`, and prefetch what their lookups will read.

    Each loop starts the loads that the next one needs, so that the cache misses overlap.
    """
    slots, entries, block, hashes_text = table
    for index in range(np.uint64(size)):
        key, row = block[index], np.uint64(first_row) + index
        low = keys.words[row * np.uint64(width)]
        high = keys.words[row * np.uint64(width) + np.uint64(width - 1)]
        address = np.uint64(0)
        if len(keys.is_null) and keys.is_null[row]:
            low, high = _NULL_LOW, _NULL_HIGH
        elif len(keys.buffer_addresses) and np.int64(low & _LOW_HALF_MASK) > _MAX_INLINE_BYTES:
            high = address = keys.buffer_addresses[high & _LOW_HALF_MASK] + (high >> _HALF_BITS)
            if hashes_text:
                _prefetch_text(keys, address, low)
        key.low, key.high, key.address = low, high, address
    for index in range(np.uint64(size)):
        key = block[index]
        if hashes_text and key.address:
            length = np.int64(key.low & _LOW_HALF_MASK)
            key.high = _hash_and_compare(key.address, key.address, length)[0]
        key.row = _compute_first_slot(key.low, key.high, np.uint64(len(slots) - 1))
        prefetch_element(slots, key.row)
    for index in range(np.uint64(size)):
        prefetch_element(entries, np.int64(slots[block[index].row]) - 1)
    for index in range(np.uint64(size if hashes_text else 0)):
        key = entries[max(int(np.int64(slots[block[index].row])) - 1, 0)]
        _prefetch_text(keys, key.address, key.low)


@kernel_no_alloc
def assign_hash_codes(
    keys: HashKeys,
    table: HashTable,
    initial_code_count: int,
    has_empty_slots: bool,
    first_row: int,
    codes: UInt32Array,
) -> tuple[int, int]:
    """Write the codes of `keys` from `first_row` on to `codes`, until `table` is full.

    With `has_empty_slots`, the existing entries are inserted first. Return the next row and the
    code count.
    """
    slots, entries, block, _ = table
    one, mask, code_count = np.uint64(1), np.uint64(len(slots) - 1), initial_code_count
    for code in range(code_count if has_empty_slots else 0):
        slot = _compute_first_slot(entries[code].low, entries[code].high, mask)
        while slots[slot]:
            slot = (slot + one) & mask
        slots[slot] = code + 1
    for start in range(first_row, len(codes), len(block)):
        size = min(len(block), len(codes) - start)
        _load_block(keys, table, start, size, len(keys.words) // len(codes))
        for index in range(size):
            key = block[np.uint64(index)]
            low, high, address, slot = key.low, key.high, key.address, key.row
            length = np.int64(low & _LOW_HALF_MASK)
            while slots[slot]:
                entry = entries[np.uint64(slots[slot]) - one]
                if (entry.low == low and entry.high == high) and (
                    address == entry.address or _hash_and_compare(address, entry.address, length)[1]
                ):
                    break
                slot = (slot + one) & mask
            if not slots[slot]:
                if code_count == len(entries):
                    return start + index, code_count
                entry = entries[code_count]
                entry.low, entry.high, entry.address, entry.row = low, high, address, start + index
                code_count += 1
                slots[slot] = code_count
            codes[np.uint64(start + index)] = np.uint64(slots[slot]) - one
    return len(codes), code_count


@kernel_no_alloc
def map_codes(table: UInt32Array, codes: UInt32Array) -> None:
    """Replace each element of `codes` by `table[code]`, in place. Both arrays are 1-D."""
    for row in range(len(codes)):
        codes[row] = table[codes[row]]


@kernel_no_alloc
def counting_sort_rows(codes: UInt32Array, cursors: Int64Array, order: UInt32Array) -> None:
    """Write the row indices, stably sorted by `codes`, to `order`. Both have shape (row_count,).

    `cursors`, of shape (code_count,), must be zeros, and receives the end offset of each code.
    """
    for code in codes:
        cursors[code] += 1
    start = 0
    for code in range(len(cursors)):
        cursors[code], start = start, start + cursors[code]
    for row in range(len(codes)):
        order[np.uint64(cursors[codes[row]])] = row
        cursors[codes[row]] += 1
