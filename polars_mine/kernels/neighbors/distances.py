"""Distances from one point to many. `compute_rdists` dispatches to every formula.

    workspace = create_distance_workspace(queries, points)  # once per thread
    compute_distances(queries, i, points, start, out, workspace)  # to start, start + 1, ...
    compute_pair_distance(queries, i, points, j, workspace)

`queries` may be `points` itself. A call has an overhead of about 30 ns, so process hundreds of
points per call, and run many queries over one range of points while it is in the cache. Make
scattered points contiguous first with `gather_points`. A kernel that needs only SQUARED_EUCLIDEAN,
MANHATTAN or CHEBYSHEV compiles faster with `compute_norm_rdists`.
"""

import math

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.neighbors.dtw import compute_dtw_rdists
from polars_mine.kernels.neighbors.points import (
    CHEBYSHEV,
    DTW,
    GOWER,
    HAMMING,
    IDENTITY,
    INCOMPARABLE,
    LEVENSHTEIN,
    MANHATTAN,
    MINKOWSKI,
    SPARSE_EUCLIDEAN,
    SQUARE_ROOT,
    SQUARED_EUCLIDEAN,
    TANIMOTO,
    DistanceWorkspace,
    KernelMetric,
    Points,
    to_distance,
)
from polars_mine.kernels.neighbors.ragged_distances import (
    compute_sparse_rdists,
    compute_string_rdists,
)
from polars_mine.kernels.neighbors.simd_distances import (
    find_max_difference,
    sum_absolute_differences,
    sum_gower_terms,
    sum_mismatch_weights,
    sum_present_squares,
    sum_present_weights,
    sum_products,
    sum_squared_differences,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.types import Float64Array


@jit_inline
def compute_norm_rdists(
    formula: int, point: Float64Array, columns: Float64Array, start: int, out: Float64Array
) -> None:
    """Write the SQUARED_EUCLIDEAN, MANHATTAN or CHEBYSHEV rdists to `LANES` points from `start`."""
    if formula == SQUARED_EUCLIDEAN:
        sum_squared_differences(point, point, columns, start, out)
    elif formula == MANHATTAN:
        sum_absolute_differences(point, point, columns, start, out)
    else:
        find_max_difference(point, point, columns, start, out)


@jit_inline
def compute_power(base: float, power: float) -> float:
    """Return `base ** power`, by repeated multiplication if `power` is a small integer."""
    if power > 16.0 or power != math.floor(power):
        return math.pow(base, power)
    product = base
    for _ in range(int(power) - 1):
        product *= base
    return product


@jit_inline
def _compute_minkowski(point: Float64Array, other: Float64Array, power: float) -> float:
    max_difference = total = 0.0
    for axis in range(len(point)):
        max_difference = max(max_difference, abs(point[axis] - other[axis]))
    # Divide by the maximum difference if the power would otherwise overflow.
    scale = (
        1.0
        if max_difference == 0.0 or abs(math.log2(max_difference)) * power < 500.0
        else max_difference
    )
    for axis in range(len(point)):
        total += compute_power(abs(point[axis] - other[axis]) / scale, power)
    return scale * math.pow(total, 1.0 / power)


@jit_inline
def _compute_weighted_rdists(
    formula: int,
    point: Float64Array,
    points: Points,
    start: int,
    out: Float64Array,
    denominators: Float64Array,
) -> None:
    weights, columns = points.weights, points.columns
    if formula == HAMMING:
        sum_mismatch_weights(point, weights, columns, start, out)
    elif formula == TANIMOTO:
        sum_squared_differences(point, point, columns, start, out)
        sum_products(point, point, columns, start, denominators)
        for lane in range(LANES):
            out[lane] = out[lane] / (out[lane] + denominators[lane]) if out[lane] > 0.0 else 0.0
    else:
        sum_present_weights(point, weights, columns, start, denominators)
        if formula == GOWER:
            sum_gower_terms(point, weights, columns, start, out)
        else:
            sum_present_squares(point, weights, columns, start, out)
        incomparable = INCOMPARABLE if formula == GOWER else math.inf
        for lane in range(LANES):
            out[lane] = out[lane] / denominators[lane] if denominators[lane] > 0.0 else incomparable


@jit_no_alloc
def compute_rdists(
    queries: Points,
    query: int,
    points: Points,
    start: int,
    out: Float64Array,
    workspace: DistanceWorkspace,
) -> None:
    """Write the reduced distances from `query` to the points `start : start + len(out)`."""
    formula, point = points.metric.formula, queries.rows[query]
    if formula == DTW:
        compute_dtw_rdists(
            points.metric.window, queries.ragged, query, points.ragged, start, out, workspace
        )
    elif formula >= LEVENSHTEIN:
        compute_string_rdists(formula, queries.ragged, query, points.ragged, start, out, workspace)
    elif formula >= SPARSE_EUCLIDEAN:
        compute_sparse_rdists(
            formula, queries.ragged, query, points.ragged, start, out, workspace.dense_query
        )
    elif formula == MINKOWSKI:
        for i in range(len(out)):
            out[i] = _compute_minkowski(point, points.rows[start + i], points.metric.power)
    else:
        for offset in range(0, len(out), LANES):
            is_partial = len(out) - offset < LANES
            target = workspace.rdists if is_partial else out[offset:]
            if formula <= CHEBYSHEV:
                compute_norm_rdists(formula, point, points.columns, start + offset, target)
            else:
                _compute_weighted_rdists(
                    formula, point, points, start + offset, target, workspace.lane_buffer
                )
            if is_partial:
                copy_array(out[offset:], target[: len(out) - offset])


@jit_no_alloc
def convert_rdists(metric: KernelMetric, rdists: Float64Array) -> None:
    """Convert `rdists` to distances in place."""
    # A separate loop, so that it is vectorized.
    if metric.transform == SQUARE_ROOT and metric.divisor == 1.0:
        for i in range(len(rdists)):
            rdists[i] = math.sqrt(rdists[i])
    elif metric.transform != IDENTITY:
        for i in range(len(rdists)):
            rdists[i] = to_distance(metric, rdists[i])


@jit_inline
def compute_distances(
    queries: Points,
    query: int,
    points: Points,
    start: int,
    out: Float64Array,
    workspace: DistanceWorkspace,
) -> None:
    """Write the distances from `query` to the points `start : start + len(out)`."""
    compute_rdists(queries, query, points, start, out, workspace)
    convert_rdists(points.metric, out)


@jit_inline
def compute_pair_rdist(
    queries: Points, query: int, points: Points, point: int, workspace: DistanceWorkspace
) -> float:
    compute_rdists(queries, query, points, point, workspace.rdists[:1], workspace)
    return float(workspace.rdists[0])


@jit_inline
def compute_pair_distance(
    queries: Points, query: int, points: Points, point: int, workspace: DistanceWorkspace
) -> float:
    return to_distance(points.metric, compute_pair_rdist(queries, query, points, point, workspace))


@kernel
def convert_rdists_in_place(metric: KernelMetric, rdists: Float64Array) -> None:
    """Convert `rdists`, a contiguous 1-D array, to distances. Callable from Python."""
    convert_rdists(metric, rdists)
