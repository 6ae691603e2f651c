"""Distances between given pairs of points, and cost limits for all-pairs computations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import Groups
from polars_mine.core.memory import get_available_bytes
from polars_mine.core.parallel import run_on_threads
from polars_mine.exceptions import LimitError
from polars_mine.kernels.neighbors.distance_matrix import (
    ROWS_PER_TASK,
    DistanceMatrix,
    PairRanges,
    fill_distance_matrix,
    measure_pair_ranges,
)
from polars_mine.kernels.neighbors.points import GOWER, INCOMPARABLE, Points
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array
from polars_mine.neighbors.points import estimate_distance_cost
from polars_mine.neighbors.precision import (
    MAX_SAFE_EXPONENT,
    MIN_SAFE_EXPONENT,
    compute_exponent_range,
    scale_points,
)

_OPERATIONS_PER_TASK = 2**20


def compute_range_distances(
    queries: Points, points: Points, starts: Int64Array, offsets: Int64Array
) -> Float64Array:
    """Return the distances from each query to its range of `points` (see `PairRanges`).

    A Gower distance is NaN if the two rows have no commonly present value.
    """
    distances = _measure_ranges(queries, points, starts, offsets)
    # checking the output is then faster than checking the input
    if len(distances) < points.rows.size:
        min_distance = distances.min(initial=np.inf) * points.metric.divisor
        if min_distance >= 2.0**-MAX_SAFE_EXPONENT and np.isfinite(distances.max(initial=0.0)):
            return distances
    # A single scale may not fit every pair, so recompute those that overflowed or underflowed.
    min_exponent, max_exponent = compute_exponent_range(queries, points)

    def recompute_scaled(is_inexact: BoolArray, factor: float) -> None:
        scaled_points = scale_points(queries, factor), scale_points(points, factor)
        scaled_distances = _measure_ranges(*scaled_points, starts, offsets)
        np.copyto(distances, scaled_distances, where=is_inexact & np.isfinite(scaled_distances))

    if max_exponent > MAX_SAFE_EXPONENT:
        recompute_scaled(~np.isfinite(distances), 2.0 ** (MAX_SAFE_EXPONENT - 1 - max_exponent))
    if min_exponent < MIN_SAFE_EXPONENT and points.metric.divisor < 2.0**MAX_SAFE_EXPONENT:
        is_tiny = distances * points.metric.divisor < 2.0**-MAX_SAFE_EXPONENT
        recompute_scaled(is_tiny, 2.0**MAX_SAFE_EXPONENT)
    return distances


def _measure_ranges(
    queries: Points, points: Points, starts: Int64Array, offsets: Int64Array
) -> Float64Array:
    out = np.empty(offsets[-1])
    cumulative_cost = offsets * estimate_distance_cost(points) + 64.0 * np.arange(len(offsets))
    task_starts = np.unique(
        np.searchsorted(
            cumulative_cost,
            np.arange(
                0, cumulative_cost[-1], max(_OPERATIONS_PER_TASK, cumulative_cost[-1] / 4096)
            ),
        )
    )
    ranges = PairRanges(starts, offsets, np.append(task_starts, len(starts)))
    run_on_threads(
        measure_pair_ranges,
        queries,
        points,
        ranges,
        out,
        task_count=len(task_starts),
        cost=cumulative_cost[-1],
    )
    if points.metric.formula == GOWER:
        out[out == INCOMPARABLE] = np.nan
    return out


def compute_paired_distances(
    queries: Points, points: Points, point_indices: NDArray[Any]
) -> Float64Array:
    """Return the distance from query `i` to `point_indices[i]`, or NaN for a negative index."""
    is_paired = point_indices >= 0
    result = np.full(len(point_indices), np.nan)
    starts = point_indices.astype(np.int64)
    result[is_paired] = compute_range_distances(queries, points, starts, compute_offsets(is_paired))
    return result


# Costs are in the units of `estimate_distance_cost`.
_PAIR_OVERHEAD = 10.0
_STORAGE_COST = 24.0
_MAX_TOTAL_COST = 2.5e12  # a few minutes on one core


def estimate_pair_cost(points: Points) -> float:
    return _PAIR_OVERHEAD + estimate_distance_cost(points)


def estimate_all_pairs_cost(points: Points) -> float:
    return float(
        np.square(np.diff(points.group_offsets), dtype=np.float64).sum()
    ) * estimate_pair_cost(points)


def check_all_pairs_cost(points: Points, groups: Groups, verb: str, pass_count: float = 1) -> None:
    """Raise `LimitError` if `pass_count` passes over all pairs would take minutes."""
    if estimate_all_pairs_cost(points) * pass_count > _MAX_TOTAL_COST:
        sizes = np.diff(points.group_offsets)
        largest_group = int(sizes.argmax())
        raise LimitError(
            f"`{verb}` would take too long to measure every pair of {sizes[largest_group]:,} rows"
            f"{groups.format_group(largest_group)}. "
            "Pass sample=, such as sample=10_000, or lower it."
        )


def build_distance_matrix(
    points: Points, pass_count: float, reserved_bytes: float = 0
) -> DistanceMatrix:
    """Store the matrices if `pass_count` passes make that faster and they fit in memory."""
    element_counts = np.square(np.diff(points.group_offsets))
    byte_count = 8 * element_counts.sum(dtype=np.float64)
    is_faster_stored = (
        pass_count * estimate_distance_cost(points) > _STORAGE_COST
        and element_counts.max(initial=0) > 2**16
    )
    if not (is_faster_stored and byte_count + reserved_bytes < get_available_bytes() / 3):
        return DistanceMatrix(points, np.empty(0), compute_offsets(element_counts))
    matrix = DistanceMatrix(points, np.empty(element_counts.sum()), compute_offsets(element_counts))
    task_count = -(-len(points.rows) // ROWS_PER_TASK)
    run_on_threads(
        fill_distance_matrix, matrix, task_count=task_count, cost=estimate_all_pairs_cost(points)
    )
    return matrix


def check_finite_distances(distances: Float64Array) -> None:
    if not np.isfinite(distances).all():
        raise ValueError(
            "Some distances are too large for Float64. Pass scale=, or rescale the columns."
        )
