"""Sorting and searching within segments.

Segment `i` is `values[offsets[i]:offsets[i + 1]]`. `offsets` has shape (segment_count + 1,), and
all other arrays are one-dimensional.
"""

import numpy as np

from polars_mine.kernels.common.arrays import bisect_right
from polars_mine.kernels.common.sorting import sort_keys, sort_pairs
from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array

MAX_SHORT_SEGMENT = 128  # up to this length, a kernel sorts faster than a NumPy call
_MAGNITUDE_MASK = 2**63 - 1  # all bits of a Float64 except the sign


@kernel_no_alloc
def sort_short_segments(values: Float64Array, offsets: Int64Array) -> None:
    """Sort, in place, each segment of at most `MAX_SHORT_SEGMENT` values."""
    for segment in range(len(offsets) - 1):
        if offsets[segment + 1] - offsets[segment] <= MAX_SHORT_SEGMENT:
            sort_keys(values[offsets[segment] : offsets[segment + 1]])


@kernel_no_alloc
def sort_short_pairs(values: Float64Array, tags: UInt32Array, offsets: Int64Array) -> None:
    """Sort as `sort_short_segments` does, and permute `tags` alongside `values`."""
    for segment in range(len(offsets) - 1):
        start, stop = offsets[segment], offsets[segment + 1]
        if stop - start <= MAX_SHORT_SEGMENT:
            sort_pairs(values[start:stop], tags[start:stop])


@kernel_no_alloc
def pack_tags(bits: Int64Array, tags: UInt32Array, tag_bits: int) -> int:
    """Convert Float64 `bits` in place to order-preserving integers with `tags` in the low bits.

    The tag bits come from the unused exponent range. Return the `magnitude_offset` for
    `unpack_tags`, or -1, leaving `bits` unchanged, if fewer than `tag_bits` are unused.
    """
    magnitude_offset, max_magnitude = _MAGNITUDE_MASK, 0
    for i in range(len(bits)):
        magnitude = bits[i] & _MAGNITUDE_MASK
        magnitude_offset, max_magnitude = (
            min(magnitude_offset, (magnitude - 1) & _MAGNITUDE_MASK),
            max(max_magnitude, magnitude),
        )
    if max_magnitude - magnitude_offset > _MAGNITUDE_MASK >> tag_bits:
        return -1
    for i in range(len(bits)):
        magnitude = max((bits[i] & _MAGNITUDE_MASK) - magnitude_offset, 0)
        bits[i] = (-magnitude if bits[i] < 0 else magnitude) << tag_bits | np.int64(tags[i])
    return magnitude_offset


@kernel_no_alloc
def unpack_tags(bits: Int64Array, tags: UInt32Array, tag_bits: int, magnitude_offset: int) -> None:
    """Invert `pack_tags` in place, restoring `bits` and `tags`."""
    for i in range(len(bits)):
        key = bits[i] >> tag_bits
        tags[i] = bits[i] - (key << tag_bits)
        bits[i] = (abs(key) + magnitude_offset if key else 0) | (key & ~_MAGNITUDE_MASK)


@kernel_no_alloc
def write_ranks(
    values: Float64Array, row_indices: UInt32Array, offsets: Int64Array, ranks: Float64Array
) -> None:
    """Set `ranks[row_indices[i]]` to the 1-based rank of `values[i]` in its sorted segment.

    Ties get their mean rank.
    """
    for segment in range(len(offsets) - 1):
        tie_start = offsets[segment]
        for stop in range(tie_start + 1, offsets[segment + 1] + 1):
            if stop == offsets[segment + 1] or values[stop] != values[tie_start]:
                for tie_index in range(tie_start, stop):
                    ranks[row_indices[tie_index]] = (tie_start + stop + 1) / 2 - offsets[segment]
                tie_start = stop


@kernel_no_alloc
def search_segments(
    sorted_values: Float64Array,
    offsets: Int64Array,
    segment_indices: Int64Array,
    values: Float64Array,
    end_indices: Int64Array,
) -> None:
    """Set `end_indices[i]` to the right insertion point of `values[i]` in `sorted_values`.

    Only the segment `segment_indices[i]` is searched.
    """
    for i in range(len(values)):
        start = offsets[segment_indices[i]]
        end_indices[i] = start + bisect_right(
            sorted_values[start : offsets[segment_indices[i] + 1]], values[i]
        )
