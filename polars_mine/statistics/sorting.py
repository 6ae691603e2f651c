"""Sorting and ranking of one column within segments: `values[offsets[i]:offsets[i + 1]]`.

No function here calls Polars, so worker threads may use them.
"""

import numpy as np

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.numeric import create_infinity_error
from polars_mine.kernels.common import segments as ordering
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, UInt32Array


def drop_missing_values(
    name: str, values: Float64Array, offsets: Int64Array, keep_mask: BoolArray | None = None
) -> tuple[Float64Array, Int64Array, BoolArray | None]:
    """Return a copy of the non-NaN `values` in `keep_mask`, their offsets, and the mask used.

    Raise if the column `name` contains infinity.
    """
    if not np.isfinite(values).all():
        if np.isinf(values).any():
            raise create_infinity_error(name)
        keep_mask = ~np.isnan(values) if keep_mask is None else keep_mask & ~np.isnan(values)
    if keep_mask is None:
        return values.copy(), offsets, None
    values = values[keep_mask]
    offsets = (
        compute_offsets(keep_mask)[offsets] if len(offsets) > 2 else np.array([0, len(values)])
    )
    return values, offsets, keep_mask


def _find_long_segments(offsets: Int64Array) -> list[slice]:
    segments = np.flatnonzero(np.diff(offsets) > ordering.MAX_SHORT_SEGMENT)
    return list(map(slice, offsets[segments].tolist(), offsets[segments + 1].tolist()))


def sort_segments(values: Float64Array, offsets: Int64Array) -> None:
    ordering.sort_short_segments(values, offsets)
    for segment in _find_long_segments(offsets):
        values[segment].sort()


def sort_with_tags(
    values: Float64Array, tags: UInt32Array, offsets: Int64Array, tag_count: int
) -> None:
    """Sort each segment in place, and permute `tags`, which are below `tag_count`, alongside."""
    ordering.sort_short_pairs(values, tags, offsets)
    tag_bits = max(tag_count - 1, 1).bit_length()
    for segment in _find_long_segments(offsets):
        # Sorting values with packed tags is several times faster than an argsort.
        bits = values[segment].view(np.int64)
        if (magnitude_offset := ordering.pack_tags(bits, tags[segment], tag_bits)) >= 0:
            bits.sort()
            ordering.unpack_tags(bits, tags[segment], tag_bits, magnitude_offset)
        else:
            order = values[segment].argsort()
            values[segment], tags[segment] = values[segment][order], tags[segment][order]


def rank_within_segments(name: str, values: Float64Array, offsets: Int64Array) -> Float64Array:
    """Return each value's 1-based rank in its segment: the mean rank for ties, NaN for NaN."""
    sorted_values, valid_offsets, keep_mask = drop_missing_values(name, values, offsets)
    row_indices = (
        np.arange(len(values)) if keep_mask is None else np.flatnonzero(keep_mask)
    ).astype(np.uint32)
    sort_with_tags(sorted_values, row_indices, valid_offsets, len(values))
    ranks = np.full(len(values), np.nan)
    ordering.write_ranks(sorted_values, row_indices, valid_offsets, ranks)
    return ranks
