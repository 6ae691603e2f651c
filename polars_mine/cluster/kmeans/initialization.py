"""The `init` methods, and the coreset on which large groups are seeded and refined."""

from collections.abc import Callable

import numpy as np

from polars_mine.cluster.kmeans.lloyd import (
    LloydSolver,
    allocate_centers,
    build_centers,
    compute_weighted_means,
    select_points,
)
from polars_mine.cluster.linkage import compute_ward_labels
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.kmeans.initialization import (
    FARTHEST_FIRST,
    KMEANS_PLUS_PLUS,
    RANDOM_ROWS,
    compute_coreset_weights,
    select_center_rows,
)
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array
from polars_mine.neighbors.points import transpose_rows

_MIN_CORESET_SIZE = 8192
_CORESET_ROWS_PER_CENTER = 100
_MIN_WARD_SAMPLE_SIZE, _WARD_ROWS_PER_CENTER = (
    2000,
    10,
)


def derive_seed(seed: int, stage: int) -> int:
    """Return a deterministic seed for `stage`, derived from `seed`."""
    return hash((seed, stage)) % 2**63


def select_centers(
    points: GroupedPoints, center_counts: Int64Array, seed: int, strategy: int = KMEANS_PLUS_PLUS
) -> GroupedCenters:
    """Select `center_counts[group]` rows of each group as centers."""
    centers = allocate_centers(center_counts, points.values.shape[1])
    cost = 4.0 * points.values.size * centers.values.shape[1]
    columns = transpose_rows(points.values)
    run_on_threads(
        select_center_rows,
        points,
        columns,
        centers,
        strategy,
        seed,
        task_count=len(center_counts),
        cost=cost,
    )
    return centers


def build_coreset(solver: LloydSolver, sample_sizes: Int64Array, seed: int) -> LloydSolver:
    """Replace each group larger than `sample_sizes[group]` by about that many weighted rows."""
    points, center_counts = solver.points, solver.center_counts
    needs_sampling = np.diff(points.offsets) > sample_sizes
    if not needs_sampling.any():
        return solver

    def draw_sample(
        labels: Int32Array, losses: Float64Array, pilot_centers: GroupedCenters, stage: int
    ) -> GroupedPoints:
        weights = np.empty(len(labels))
        compute_coreset_weights(
            points, labels, losses, pilot_centers, sample_sizes, derive_seed(seed, stage), weights
        )
        rows = np.flatnonzero(weights > 0)
        return select_points(points, rows, weights[rows])

    row_count, single_centers = len(points.values), allocate_centers(np.ones_like(center_counts), 1)
    pilot_sample = draw_sample(
        np.zeros(row_count, np.int32), np.zeros(row_count), single_centers, 0
    )
    pilot_centers = select_centers(pilot_sample, center_counts, seed)
    assignment = solver.assign_with_losses(pilot_centers, np.flatnonzero(needs_sampling))
    sample = draw_sample(assignment.labels, assignment.losses, pilot_centers, 1)
    return LloydSolver(sample, center_counts, is_spherical=solver.is_spherical)


def build_search_coreset(solver: LloydSolver, seed: int) -> LloydSolver:
    """Return the solver for seeding and refinement, in which large groups are sampled."""
    sizes = np.diff(solver.points.offsets)
    sample_sizes = np.maximum(
        np.maximum(_CORESET_ROWS_PER_CENTER * solver.center_counts, sizes // 32), _MIN_CORESET_SIZE
    )
    return build_coreset(solver, np.where(sizes > 2 * sample_sizes, sample_sizes, sizes), seed)


def _initialize_with_ward(_: LloydSolver, coreset: LloydSolver, seed: int) -> GroupedCenters:
    """Return the means of Ward's clusters of a small sample."""
    center_counts, sample_sizes = (
        coreset.center_counts,
        np.maximum(_WARD_ROWS_PER_CENTER * coreset.center_counts, _MIN_WARD_SAMPLE_SIZE),
    )
    values, weights, offsets, _manhattan = build_coreset(coreset, sample_sizes, seed).points
    labels = compute_ward_labels(values, weights, offsets, int(center_counts.max(initial=1)))
    cluster_indices = np.repeat(compute_offsets(center_counts)[:-1], np.diff(offsets)) + labels
    return build_centers(
        compute_weighted_means(values, weights, cluster_indices, int(center_counts.sum())),
        center_counts,
    )


# Each function takes the solver for all rows, the solver for the coreset, and a seed.
INIT_METHODS: dict[str, Callable[[LloydSolver, LloydSolver, int], GroupedCenters]] = {
    "kmeans++": lambda _, sample, seed: select_centers(sample.points, sample.center_counts, seed),
    "random": lambda _, sample, seed: select_centers(
        sample.points, sample.center_counts, seed, RANDOM_ROWS
    ),
    "farthest": lambda solver, _, seed: select_centers(
        solver.points, solver.center_counts, seed, FARTHEST_FIRST
    ),
    "hierarchical": _initialize_with_ward,
}
