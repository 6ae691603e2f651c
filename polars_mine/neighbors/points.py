"""Construction and indexing of `Points`."""

import math
import struct
from bisect import bisect_right
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.arrays import compute_offsets
from polars_mine.kernels.neighbors.points import (
    MINKOWSKI,
    SPARSE_EUCLIDEAN,
    SQUARE_ROOT,
    SQUARED_EUCLIDEAN,
    KernelMetric,
    Points,
    RaggedArray,
    to_distance,
)
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

EUCLIDEAN = KernelMetric(SQUARED_EUCLIDEAN, SQUARE_ROOT, 2.0)

_EMPTY_RAGGED = RaggedArray(np.zeros(1, np.int64), np.empty(0, np.uint32), np.empty(0), 0)
_ELEMENTS_PER_BLOCK = 2**15
_CACHE_LINE_BYTES = 64


def build_dense_points(
    rows: Float64Array,
    group_offsets: Int64Array,
    metric: KernelMetric = EUCLIDEAN,
    weights: Float64Array | None = None,
    *,
    is_search_only: bool = False,
) -> Points:
    """Wrap already transformed coordinates, such as cluster centers, as `Points`.

    With `is_search_only`, omit the transposed copy if `NeighborIndex` would not read it.
    """
    rows = np.ascontiguousarray(rows)
    weights = np.ones(rows.shape[1]) if weights is None else weights
    omits_columns = is_search_only and metric.formula <= MINKOWSKI
    columns = np.empty((0, 0)) if omits_columns else transpose_rows(rows)
    return Points(metric, group_offsets, rows, columns, weights, _EMPTY_RAGGED)


def build_ragged_points(
    ragged: RaggedArray, group_offsets: Int64Array, metric: KernelMetric
) -> Points:
    return build_dense_points(
        np.empty((len(ragged.offsets) - 1, 0)), group_offsets, metric
    )._replace(ragged=ragged)


def allocate_columns(point_count: int, width: int) -> Float64Array:
    # Use an odd number of cache lines per column, to avoid cache set conflicts.
    return allocate_aligned((width, 8 * ((point_count + LANES + 7) // 8 | 1)), np.float64)


def allocate_aligned(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """Return a zeroed array aligned to a cache line, which makes vector loads twice as fast."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    padding = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[padding : padding + byte_count].view(dtype).reshape(shape)


def transpose_rows(rows: Float64Array) -> Float64Array:
    point_count, width = rows.shape
    columns = allocate_columns(point_count, width)
    block_size = max(_ELEMENTS_PER_BLOCK // max(width, 1), 64)
    for start in range(0, point_count, block_size):
        block = rows[start : start + block_size]
        columns[:, start : start + len(block)] = block.T
    return columns


def gather_points(
    points: Points, indices: NDArray[Any], group_offsets: Int64Array | None = None
) -> Points:
    """Return the points at `indices`, which must be sorted by group without `group_offsets`."""
    if group_offsets is None:
        group_ids = np.searchsorted(points.group_offsets, indices, side="right") - 1
        group_offsets = compute_offsets(
            np.bincount(group_ids, minlength=len(points.group_offsets) - 1)
        )
    subset = build_dense_points(
        points.rows.take(indices, axis=0), group_offsets, points.metric, points.weights
    )
    if points.metric.formula < SPARSE_EUCLIDEAN:
        return subset
    ragged = points.ragged
    lengths = np.diff(ragged.offsets)[indices]
    offsets = compute_offsets(lengths)
    element_indices = np.repeat(ragged.offsets[indices] - offsets[:-1], lengths) + np.arange(
        offsets[-1]
    )
    symbols = ragged.symbols[element_indices] if len(ragged.symbols) else ragged.symbols
    values = ragged.values[element_indices] if len(ragged.values) else ragged.values
    return subset._replace(ragged=RaggedArray(offsets, symbols, values, ragged.capacity))


def estimate_distance_cost(points: Points) -> float:
    """Return the approximate number of arithmetic operations per distance."""
    if points.metric.formula < SPARSE_EUCLIDEAN:
        return float(points.rows.shape[1])
    mean_length = float(points.ragged.offsets[-1]) / max(len(points.rows), 1)
    return 8 * (1 + mean_length) * (1 if len(points.ragged.symbols) else mean_length)


def compute_max_rdist(metric: KernelMetric, radius: float) -> float:
    """Return the largest reduced distance whose rounded distance is at most `radius`."""

    def to_float(bits: int) -> float:
        return float(struct.unpack("d", struct.pack("q", bits))[0])

    # Non-negative floats have the same order as their bit patterns.
    finite_bits = range(0x7FF0 << 48)
    first_excluded = bisect_right(
        finite_bits, radius, key=lambda bits: to_distance(metric, to_float(bits))
    )
    return to_float(first_excluded - 1)
