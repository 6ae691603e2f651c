"""Loops over 1-D arrays that replace NumPy calls which are slow to compile, such as `a[:] = b`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_mine.kernels.runtime.decorators import jit, jit_inline


@jit_inline
def copy_array(target: NDArray[Any], source: NDArray[Any]) -> None:
    """Copy `source` to the start of `target`."""
    for i in range(len(source)):
        target[i] = source[i]


@jit_inline
def fill_array(array: NDArray[Any], value: Any) -> None:
    for i in range(len(array)):
        array[i] = value


@jit
def ensure_capacity(array: NDArray[Any], size: int) -> NDArray[Any]:
    """Return `array` if it has `size` elements, or else a copy at least twice as long."""
    if size <= len(array):
        return array
    resized = np.empty(max(size, 2 * len(array)), array.dtype)
    copy_array(resized, array)
    return resized


@jit_inline
def bisect_right(sorted_values: NDArray[Any], value: Any) -> int:
    """Return the number of elements of `sorted_values` that are at most `value`."""
    low, high = 0, len(sorted_values)
    while low < high:
        middle = (low + high) >> 1
        if sorted_values[middle] <= value:
            low = middle + 1
        else:
            high = middle
    return low
