"""Lower bounds that prune a neighbor search: the tree coordinates and the int16 quantization."""

import sys

import numpy as np

from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.neighbors.kd_tree import LEAVES_PER_TASK, KDForest
from polars_mine.kernels.neighbors.leaf_scan import NO_LOWER_BOUND, LowerBoundMetric
from polars_mine.kernels.neighbors.points import (
    CHEBYSHEV,
    GOWER,
    HAMMING,
    LEVENSHTEIN,
    MANHATTAN,
    MINKOWSKI,
    NAN_EUCLIDEAN,
    SQUARED_EUCLIDEAN,
    STRING_HAMMING,
    Points,
)
from polars_mine.kernels.neighbors.quantization import (
    QUANTIZATION_RADIUS,
    QuantizedPoints,
    quantize_points,
)
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.points import allocate_aligned

NO_QUANTIZATION = QuantizedPoints(
    np.empty((0, 0, LANES, 2), np.int16), np.empty((0, LANES), np.int32), np.empty(0), 0.0
)

_QUANTIZED_WIDTHS = range(7, 2**14)  # at greater widths, rounding errors could overflow int32
_MIN_POINTS_FOR_QUANTIZATION = 8 * LANES  # per group
_SAMPLE_SIZE = 512
_CHARACTER_BINS = 26
_MAX_TREE_AXES = 24  # more axes would slow down searches that boxes cannot prune
_ROUNDING_MARGIN = 1 + 2.0**-30
_MAX_PARITY_CODE = 16
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples are evenly spread modulo 1


def choose_lower_bound(points: Points, queries: Points | None = None) -> LowerBoundMetric:
    """Return the metric of the tree coordinates for a search of `queries` among `points`."""
    formula, width = points.metric.formula, points.rows.shape[1]
    min_tested_size = 4 * width if should_quantize(points) else 0
    if formula <= CHEBYSHEV:
        return LowerBoundMetric(formula, formula, 0.0, min_tested_size)
    if formula == MINKOWSKI:
        # Hoelder's inequality bounds the Euclidean distance by Minkowski's.
        expansion = width ** max(0.5 - 1 / points.metric.power, 0.0) * _ROUNDING_MARGIN
        return LowerBoundMetric(
            SQUARED_EUCLIDEAN, SQUARED_EUCLIDEAN, expansion, min_tested_size, is_squared=True
        )
    if formula in (LEVENSHTEIN, STRING_HAMMING):
        return LowerBoundMetric(MANHATTAN, MANHATTAN, 2.0, 0)
    if not len(axes := _select_tree_axes(points)):
        return LowerBoundMetric(NO_LOWER_BOUND, NO_LOWER_BOUND, 1.0, sys.maxsize)
    box_formula = SQUARED_EUCLIDEAN if formula == NAN_EUCLIDEAN else MANHATTAN
    point_sets = [points] if queries is None or queries is points else [points, queries]
    has_missing = any(np.isnan(point_set.rows)[:, axes].any() for point_set in point_sets)
    # The divisor of a mean over the present columns is at most the total weight.
    expansion = 1.0 if formula == HAMMING else float(points.weights.sum())
    leaf_formula = NO_LOWER_BOUND if has_missing else box_formula
    return LowerBoundMetric(box_formula, leaf_formula, expansion * _ROUNDING_MARGIN, 0)


def compute_tree_coordinates(points: Points, references: Points) -> Float64Array:
    """Return the coordinates that index `points` in a search among `references`, with any NaN."""
    if points.metric.formula <= MINKOWSKI:
        return points.rows
    if points.metric.formula in (LEVENSHTEIN, STRING_HAMMING):
        return _count_characters(points)
    axes = _select_tree_axes(references)
    values = points.rows[:, axes]
    if points.metric.formula == NAN_EUCLIDEAN:
        return values
    # After reflection into [0, 1], a difference exceeds neither the original difference nor 1. The
    # reflection and the power-of-two weights are exact.
    reflected = np.abs(values - 2 * np.round(values / 2))
    # Reflection reduces label codes to their parity. Spread many labels over [0, 1) instead.
    has_many_labels = np.fmax.reduce(references.rows, initial=0.0)[axes] > _MAX_PARITY_CODE
    reflected[:, has_many_labels] = np.modf(np.abs(values[:, has_many_labels]) * _GOLDEN_RATIO)[0]
    weighted_values: Float64Array = np.ldexp(reflected, np.frexp(points.weights[axes])[1] - 1)
    return weighted_values


def _select_tree_axes(points: Points) -> Int64Array:
    """Return up to `_MAX_TREE_AXES` columns with positive weight, the most complete first."""
    if points.metric.formula not in (HAMMING, GOWER, NAN_EUCLIDEAN):
        return np.empty(0, np.int64)
    missing_counts = np.isnan(points.rows).sum(axis=0)
    axes = np.flatnonzero((points.weights > 0) & (2 * missing_counts <= len(points.rows)))
    return axes[np.argsort(missing_counts[axes], kind="stable")[:_MAX_TREE_AXES]]


def _count_characters(points: Points) -> Float64Array:
    point_count = len(points.rows)
    # One edit changes the length and the character counts by at most 2 in total.
    lengths = np.diff(points.ragged.offsets)
    bin_indices = (
        np.repeat(np.arange(point_count) * _CHARACTER_BINS, lengths)
        + points.ragged.symbols % _CHARACTER_BINS
    )
    counts = np.bincount(bin_indices, minlength=point_count * _CHARACTER_BINS).reshape(
        point_count, _CHARACTER_BINS
    )
    return np.column_stack([counts, lengths]).astype(np.float64)


def should_quantize(points: Points) -> bool:
    point_count, width = points.rows.shape
    is_large = point_count >= _MIN_POINTS_FOR_QUANTIZATION * max(len(points.group_offsets) - 1, 1)
    return (
        points.metric.formula in (SQUARED_EUCLIDEAN, MINKOWSKI)
        and width in _QUANTIZED_WIDTHS
        and is_large
    )


def fit_quantizer(rows: Float64Array) -> QuantizedPoints:
    """Choose the origin and scale of the quantization. Outliers are clipped to keep resolution."""
    sample = rows[:: max(len(rows) // _SAMPLE_SIZE, 1)]
    origin = np.sort(sample, axis=0)[len(sample) // 2]
    # an infinite radius gives scale 0, which disables quantization
    with np.errstate(over="ignore"):
        lengths = np.sort(np.linalg.norm(sample - origin, axis=1))
    radius = 1.5 * (lengths[len(lengths) * 49 // 50] or lengths[-1] or 1.0)
    return NO_QUANTIZATION._replace(origin=origin, scale=float(QUANTIZATION_RADIUS / radius))


def quantize_forest(forest: KDForest, quantizer: QuantizedPoints) -> QuantizedPoints:
    """Quantize the points of `forest` with `quantizer`, unless its scale is 0."""
    if not quantizer.scale:
        return NO_QUANTIZATION
    leaf_count, axis_pair_count = len(forest.leaves), (len(quantizer.origin) + 1) // 2
    quantized = quantizer._replace(
        coordinates=allocate_aligned((leaf_count, axis_pair_count, LANES, 2), np.int16),
        half_norms=allocate_aligned((leaf_count, LANES), np.int32),
    )
    run_on_threads(
        quantize_points,
        quantized,
        forest,
        task_count=-(-leaf_count // LEAVES_PER_TASK),
        cost=forest.rows.size,
    )
    return quantized
