"""The k nearest points of one query, ordered by reduced distance and then by point index.

A list of up to `_MAX_SORTED_SIZE` entries uses insertion sort. A longer one becomes a max-heap once
it is full.
"""

import numpy as np

from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import count_set_bits, count_trailing_zeros
from polars_mine.kernels.runtime.simd import mask_at_most
from polars_mine.kernels.runtime.types import Float64Array, UInt32Array

_MAX_SORTED_SIZE = 64


@jit_inline
def is_nearer(rdist: float, point: int, other_rdist: float, other_point: int) -> bool:
    return rdist < other_rdist or (rdist == other_rdist and point < other_point)


@jit_inline
def get_worst_index(size: int) -> int:
    """Return the index of the farthest neighbor in a full list of `size` entries."""
    return size - 1 if size <= _MAX_SORTED_SIZE else 0


@jit_inline
def select_smallest_lanes(mask: int, rdists: Float64Array, count: int) -> int:
    """Return a subset of `mask` that includes its `count` smallest `rdists`, by quickselect."""
    pivots = mask
    while pivots and count_set_bits(mask) > count:
        lower_mask = mask & mask_at_most(rdists, rdists[np.uint64(count_trailing_zeros(pivots))])
        if lower_mask == mask:  # otherwise each of many equal values would become a pivot
            break
        has_count = count_set_bits(lower_mask) >= count
        mask = lower_mask if has_count else mask
        pivots &= (pivots - 1) & (lower_mask if has_count else ~lower_mask)
    return mask


@jit_inline
def sort_masked_lanes(
    mask: int, rdists: Float64Array, points: UInt32Array, out: Float64Array, out_points: UInt32Array
) -> int:
    """Copy the lanes in `mask` to `out` by ascending rdist, branch-free. Return their new mask."""
    pending_mask, occupied_mask, count = mask, 0, count_set_bits(mask)
    while pending_mask:
        lane = np.uint64(count_trailing_zeros(pending_mask))
        reverse_rank = count - count_set_bits(mask & mask_at_most(rdists, rdists[lane]))
        # Ties take the next free indices.
        reverse_rank += count_trailing_zeros(~occupied_mask >> reverse_rank)
        index = np.uint64(count - 1 - reverse_rank)
        out[index], out_points[index] = rdists[lane], points[lane]
        occupied_mask |= 1 << reverse_rank
        pending_mask &= pending_mask - 1
    return occupied_mask


@jit_inline
def insert_neighbor(
    rdists: Float64Array, points: UInt32Array, count: int, rdist: float, point: int
) -> None:
    """Insert `point` into a list of `count` entries. If it is full, evict the farthest."""
    if len(rdists) <= _MAX_SORTED_SIZE:
        index = min(count, len(rdists) - 1)
        while index > 0 and is_nearer(rdist, point, rdists[index - 1], points[index - 1]):
            rdists[index], points[index] = rdists[index - 1], points[index - 1]
            index -= 1
        rdists[index], points[index] = rdist, point
    elif count == len(rdists):
        _push_down(rdists, points, 0, rdist, point)
    else:
        rdists[count], points[count] = rdist, point
        if count + 1 == len(rdists):
            for index in range(len(rdists) // 2 - 1, -1, -1):
                _push_down(rdists, points, index, rdists[index], int(points[index]))


@jit_no_alloc
def _push_down(
    rdists: Float64Array, points: UInt32Array, index: int, rdist: float, point: int
) -> None:
    child = 2 * index + 1
    while child < len(rdists):
        if child + 1 < len(rdists):
            child += is_nearer(rdists[child], points[child], rdists[child + 1], points[child + 1])
        if not is_nearer(rdist, point, rdists[child], points[child]):
            break
        rdists[index], points[index] = rdists[child], points[child]
        index, child = child, 2 * child + 1
    rdists[index], points[index] = rdist, point
