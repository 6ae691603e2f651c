"""The exponent range of an array, which determines whether its squares fit in Float64."""

from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.types import Int64Array

_MAGNITUDE_MASK = 2**63 - 1
_INFINITY_BITS = 0x7FF0 << 48


@kernel_no_alloc
def find_exponent_range(float_bits: Int64Array) -> tuple[int, int]:
    """Return the lowest and highest binary exponent among the finite, non-zero values.

    `float_bits` is a contiguous 1-D Float64 array viewed as Int64, whose reductions vectorize.
    With no such value, the lowest exponent is above the highest.
    """
    min_bits, max_bits = _INFINITY_BITS, 0
    for index in range(len(float_bits)):
        magnitude = float_bits[index] & _MAGNITUDE_MASK
        min_bits = min(min_bits, magnitude if magnitude else _INFINITY_BITS)
        max_bits = max(max_bits, magnitude if magnitude < _INFINITY_BITS else 0)
    return (min_bits >> 52) - 1023, (max_bits >> 52) - 1023
