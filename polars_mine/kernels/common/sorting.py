"""In-place Shellsort of 1-D arrays (Ciura, 2001), which compiles quickly and does not allocate."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import count_trailing_zeros
from polars_mine.kernels.runtime.types import UInt32Array, UInt64Array

# Ciura's gap sequence, extended by a factor of 2.25.
_GAPS = (1, 4, 10, 23, 57, 132, 301, 701, 1750, 3937, 8858, 19930, 44842, 100894, 227011, 510774)


@jit_inline
def _find_initial_gap(size: int) -> int:
    gap_index = 0
    while gap_index + 1 < len(_GAPS) and 6 * _GAPS[gap_index + 1] < size:
        gap_index += 1
    return gap_index


@jit_no_alloc
def sort_keys(keys: NDArray[Any]) -> None:
    """Sort `keys` ascending. For short arrays: NumPy sorts long ones many times faster."""
    for gap_index in range(_find_initial_gap(len(keys)), -1, -1):
        gap = _GAPS[gap_index]
        for i in range(gap, len(keys)):
            key, j = keys[i], i
            while j >= gap and keys[j - gap] > key:
                keys[j] = keys[j - gap]
                j -= gap
            keys[j] = key


@jit_no_alloc
def sort_distinct(values: UInt32Array, bitmap: UInt64Array) -> int:
    """Sort `values`, move the distinct ones to the front and count them.

    `bitmap` is a workspace with one bit per possible value. It is all zeros before and after.
    """
    if len(values) < 2:
        return len(values)
    low = high = values[0]
    for value in values:
        low, high = min(low, value), max(high, value)
    first, last, size = np.int64(low) >> 6, np.int64(high) >> 6, 0
    if last - first > len(values):
        sort_keys(values)
        for i in range(1, len(values)):
            size += int(values[i] != values[size])
            values[size] = values[i]
        return size + 1
    for value in values:
        bitmap[value >> np.uint32(6)] |= np.uint64(1) << np.uint64(value & np.uint32(63))
    for index in range(first, last + 1):
        word, bitmap[index] = bitmap[index], 0
        while word:
            values[np.uint64(size)] = 64 * index + count_trailing_zeros(word)
            word &= word - np.uint64(1)
            size += 1
    return size


@jit_no_alloc
def sort_pairs(keys: NDArray[Any], values: NDArray[Any]) -> None:
    """Sort both arrays by key, then by value."""
    for gap_index in range(_find_initial_gap(len(keys)), -1, -1):
        gap = _GAPS[gap_index]
        for i in range(gap, len(keys)):
            key, value, j = keys[i], values[i], i
            while j >= gap and (
                keys[j - gap] > key or (keys[j - gap] == key and values[j - gap] > value)
            ):
                keys[j], values[j] = keys[j - gap], values[j - gap]
                j -= gap
            keys[j], values[j] = key, value
