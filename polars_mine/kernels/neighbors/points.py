"""The point and metric structures that the distance kernels read.

Kernels compare *reduced distances* (`rdist`), which are monotonic in the distance and cheaper to
compute: the Euclidean `rdist` is the squared distance. `to_distance` converts one to a distance.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.runtime.decorators import jit, jit_inline
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array, UInt64Array

EARTH_RADIUS_KM = 6371.0088  # the mean radius

# Formulas for the reduced distance. Up to CHEBYSHEV, k-d tree boxes bound it directly.
SQUARED_EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI = range(4)
HAMMING, TANIMOTO, GOWER, NAN_EUCLIDEAN = range(4, 8)
SPARSE_EUCLIDEAN, SPARSE_MANHATTAN, SPARSE_COSINE, SPARSE_TANIMOTO = range(8, 12)
LEVENSHTEIN, STRING_HAMMING, DTW = range(12, 15)

# Transforms from a reduced distance to a distance.
DIVISION, SQUARE_ROOT, ARC_LENGTH, IDENTITY = range(4)

# The Gower distance of two rows with no commonly present value: just above the maximum of 1.
INCOMPARABLE = math.nextafter(1.0, 2.0)


class KernelMetric(NamedTuple):
    """A metric as kernels compute it: a reduced distance and its transform to a distance."""

    formula: int  # SQUARED_EUCLIDEAN, MANHATTAN, ...
    transform: int  # DIVISION, SQUARE_ROOT, ...
    power: float  # the exponent of MINKOWSKI
    divisor: float = 1.0  # divides the rdist under DIVISION, and its root under SQUARE_ROOT
    window: int = 0  # the radius of DTW's band


class RaggedArray(NamedTuple):
    """Points of variable length in CSR layout: strings, series, or sparse vectors."""

    offsets: Int64Array  # shape (point_count + 1,); point i is offsets[i]:offsets[i + 1]
    symbols: UInt32Array  # code points, or the ascending indices of a sparse vector
    values: Float64Array  # the samples of a series, or the values of a sparse vector
    capacity: int  # greater than every symbol and every length


class Points(NamedTuple):
    """Points sorted by group, with their metric. Fields that the metric does not use are empty."""

    metric: KernelMetric
    group_offsets: Int64Array  # shape (group_count + 1,)
    rows: Float64Array  # shape (point_count, width), C order
    columns: Float64Array  # `rows` transposed, with at least LANES elements of padding per row
    weights: Float64Array  # shape (width,); 1 where the weights are already multiplied into `rows`
    ragged: RaggedArray


class DistanceWorkspace(NamedTuple):
    """Per-thread buffers for distance computations."""

    rdists: Float64Array
    lane_buffer: Float64Array
    dense_query: Float64Array  # all zeros between calls
    symbol_masks: UInt64Array  # all zeros between calls
    dp_row: Float64Array
    envelope: Float64Array  # shape (2 * capacity,) under DTW
    max_rdist: Float64Array  # shape (1,); a greater rdist may be reported as infinity


@jit
def create_distance_workspace(queries: Points, points: Points) -> DistanceWorkspace:
    capacity = max(queries.ragged.capacity, points.ragged.capacity)
    return DistanceWorkspace(
        np.zeros(LANES),
        np.zeros(LANES),
        np.zeros(capacity),
        np.zeros(capacity, np.uint64),
        np.zeros(capacity),
        np.zeros(2 * capacity if points.metric.formula == DTW else 0),
        np.full(1, math.inf),
    )


@jit_inline
def to_distance(metric: KernelMetric, rdist: float) -> float:
    """Convert the reduced distance `rdist` to a distance."""
    if metric.transform == SQUARE_ROOT:
        return math.sqrt(rdist) / metric.divisor
    if metric.transform == DIVISION:
        return rdist / metric.divisor
    if metric.transform == IDENTITY:
        return rdist
    return 2.0 * EARTH_RADIUS_KM * math.asin(min(0.5 * math.sqrt(rdist), 1.0))
