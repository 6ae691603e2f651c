"""Vectorized minimum and argmin of non-negative floats.

Non-negative floats sort as their bit patterns do, and LLVM vectorizes an integer minimum but not a
float minimum. These functions therefore take `distances.view(np.uint64)`.
"""

from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.types import UInt64Array

_BLOCK_SIZE = 256


@jit_inline
def find_minimum(bits: UInt64Array) -> int:
    minimum = bits[0]
    for i in range(len(bits)):
        minimum = min(minimum, bits[i])
    return minimum  # type: ignore[no-any-return]


@jit_no_alloc
def find_argmin(bits: UInt64Array) -> int:
    """Return the index of the first minimum of the non-empty array `bits`."""
    index, minimum = 0, bits[0]
    for start in range(0, len(bits), _BLOCK_SIZE):
        value = find_minimum(bits[start : start + _BLOCK_SIZE])
        if value < minimum:
            index, minimum = start, value
    while bits[index] != minimum:
        index += 1
    return index
