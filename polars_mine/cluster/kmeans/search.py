"""k-means on arrays: initialization, refinement, Lloyd's algorithm and restarts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from polars_mine.cluster.kmeans.initialization import (
    INIT_METHODS,
    build_search_coreset,
    derive_seed,
)
from polars_mine.cluster.kmeans.lloyd import (
    LloydSolver,
    allocate_centers,
    build_centers,
    get_center_mask,
    select_points,
)
from polars_mine.cluster.kmeans.refinement import refine_centers
from polars_mine.cluster.kmeans.wide_lloyd import WideLloydSolver
from polars_mine.cluster.kmeans.wide_rows import WideRows
from polars_mine.cluster.kmeans.wide_search import (
    refine_solution,
    select_greedy_centers,
    select_random_centers,
)
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.validation import check_boolean, check_integer, check_number
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints
from polars_mine.kernels.kmeans.refinement import match_centers
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int32Array, Int64Array

DEFAULT_MAX_ITER, DEFAULT_TOL = 300, 1e-4
_MAX_CENTERS_WITHOUT_CORESET = 4  # seeding this many centers costs less than sampling
_MIN_WIDE_ROWS, _MIN_WIDE_COLUMNS = 2048, 96  # from this shape on, int16 screening is faster
_WIDE_INIT_METHODS = {"kmeans++": select_greedy_centers, "random": select_random_centers}


class KMeansOptions(NamedTuple):
    """The options of `KMeans` that control the optimization."""

    init: str = "kmeans++"
    n_init: int = 1
    refine: bool = True
    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL
    seed: int = 0

    def check_values(self) -> None:
        check_integer("n_init", self.n_init)
        check_boolean("refine", self.refine)
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol, minimum=0)
        check_integer("seed", self.seed, minimum=0)


class KMeansSolution(NamedTuple):
    centers: GroupedCenters  # a cluster is empty if its group has too few distinct rows
    labels: Int32Array


def clip_center_counts(offsets: Int64Array, k: int | Int64Array) -> Int64Array:
    return np.minimum(np.diff(offsets), k)


def fit_kmeans_points(
    points: GroupedPoints,
    k: int | Int64Array,
    options: KMeansOptions,
    *,
    is_spherical: bool = False,
) -> KMeansSolution:
    """Find `k` clusters in each group."""
    return fit_centers(
        points, clip_center_counts(points.offsets, k), options, None, is_spherical=is_spherical
    )


def find_wide_groups(sizes: Int64Array, column_count: int, options: KMeansOptions) -> BoolArray:
    """Return a mask of the groups for `fit_wide_groups`. The dtype must not affect it."""
    is_supported = column_count >= _MIN_WIDE_COLUMNS and options.init in _WIDE_INIT_METHODS
    return (sizes >= _MIN_WIDE_ROWS) & is_supported


def fit_centers(
    points: GroupedPoints,
    center_counts: Int64Array,
    options: KMeansOptions,
    initial_centers: GroupedCenters | None,
    *,
    is_spherical: bool,
) -> KMeansSolution:
    """Fit each group with the solver that suits its shape."""
    sizes, column_count = np.diff(points.offsets), points.values.shape[1]
    is_wide = find_wide_groups(sizes, column_count, options) & (center_counts > 0)
    if points.is_manhattan or not is_wide.any():
        solver = LloydSolver(points, center_counts, is_spherical=is_spherical)
        initialize = partial(initialize_centers, solver, options, initial_centers=initial_centers)
        return run_restarts(solver, options, initialize)
    wide_rows = {}
    for group in np.flatnonzero(is_wide).tolist():
        span = slice(*points.offsets[group : group + 2])
        wide_rows[group] = WideRows.from_coordinates(points.values[span], points.weights[span])
    solution = fit_wide_groups(
        wide_rows,
        points.offsets,
        center_counts,
        options,
        initial_centers,
        is_spherical=is_spherical,
    )
    if len(other_rows := np.flatnonzero(np.repeat(~is_wide, sizes))):
        if initial_centers is not None:
            mask = get_center_mask(initial_centers) & ~is_wide[:, None]
            initial_centers = build_centers(initial_centers.values[mask], mask.sum(axis=1))
        other_points = select_points(points, other_rows, points.weights[other_rows])
        centers, solution.labels[other_rows] = fit_centers(
            other_points,
            center_counts * ~is_wide,
            options,
            initial_centers,
            is_spherical=is_spherical,
        )
        solution.centers.values[~is_wide, : centers.values.shape[1]] = centers.values[~is_wide]
    return solution


def fit_wide_groups(
    wide_rows: dict[int, WideRows],
    offsets: Int64Array,
    center_counts: Int64Array,
    options: KMeansOptions,
    initial_centers: GroupedCenters | None,
    *,
    is_spherical: bool,
) -> KMeansSolution:
    """Fit the groups in `wide_rows`, and remove each from it to release its int16 copy."""
    centers = allocate_centers(center_counts, next(iter(wide_rows.values())).column_count)
    labels = np.zeros(offsets[-1], np.int32)
    while wide_rows:
        group, rows = wide_rows.popitem()
        k, min_loss = int(center_counts[group]), np.inf
        has_start = initial_centers is not None and initial_centers.counts[group] > 0
        start = initial_centers.values[group, :k] if initial_centers and has_start else None
        for restart in range(options.n_init):
            rng = np.random.default_rng(derive_seed(options.seed, restart))
            solver = WideLloydSolver(
                rows,
                _WIDE_INIT_METHODS[options.init](rows, k, rng) if start is None else start,
                is_spherical=is_spherical,
            )
            if options.refine and start is not None:
                solver.run_iterations(options.max_iter, options.tol)
                reference_centers = solver.centers[None].copy()
                refine_solution(solver, rng)
                refined_centers = build_centers(solver.centers, np.array([k]))
                run_on_threads(match_centers, refined_centers, reference_centers, False)
                solver.move_centers(refined_centers.values[0])
            elif options.refine:
                refine_solution(solver, rng)
            solver.run_iterations(options.max_iter, options.tol)
            loss = solver.compute_total_loss() if options.n_init > 1 else 0.0
            if restart == 0 or loss < min_loss * (1 - 1e-12):
                centers.values[group, :k], min_loss = solver.centers, loss
                labels[offsets[group] : offsets[group + 1]] = solver.labels
    return KMeansSolution(centers, labels)


def initialize_centers(
    solver: LloydSolver,
    options: KMeansOptions,
    seed: int,
    initial_centers: GroupedCenters | None = None,
) -> GroupedCenters:
    """Return the centers for the final Lloyd run, starting from `initial_centers` where set."""
    needs_seeding = initial_centers is None or bool(
        (initial_centers.counts < solver.center_counts).any()
    )
    needs_coreset = options.refine or (
        needs_seeding and solver.center_counts.max(initial=0) > _MAX_CENTERS_WITHOUT_CORESET
    )
    coreset = build_search_coreset(solver, seed) if needs_coreset else solver
    centers = (
        INIT_METHODS[options.init](solver, coreset, seed)
        if needs_seeding or initial_centers is None
        else initial_centers
    )
    if initial_centers is not None:
        centers = centers._replace(values=centers.values.copy())
        has_initial_centers = initial_centers.counts > 0
        centers.values[has_initial_centers, : initial_centers.values.shape[1]] = (
            initial_centers.values[has_initial_centers]
        )
    if not options.refine:
        return centers
    if initial_centers is None:
        return refine_centers(coreset, centers, seed)
    coreset.fit_centers(centers, options.max_iter, options.tol)
    refined_centers, cost = (
        refine_centers(coreset, centers, seed),
        centers.values.size * centers.values.shape[1],
    )
    run_on_threads(
        match_centers,
        refined_centers,
        centers.values,
        solver.points.is_manhattan,
        task_count=len(has_initial_centers),
        cost=cost,
    )
    return refined_centers


def run_restarts(
    solver: LloydSolver, options: KMeansOptions, initialize: Callable[[int], GroupedCenters]
) -> KMeansSolution:
    """Fit from `initialize(seed)` `options.n_init` times. Keep each group's lowest loss."""

    def run_restart(restart: int) -> KMeansSolution:
        centers = initialize(derive_seed(options.seed, restart))
        return KMeansSolution(centers, solver.fit_centers(centers, options.max_iter, options.tol))

    best_solution = run_restart(0)
    if options.n_init == 1:
        return best_solution
    best_losses: Float64Array = solver.sum_group_losses(solver.compute_losses(*best_solution))
    for restart in range(1, options.n_init):
        centers, labels = run_restart(restart)
        losses = solver.sum_group_losses(solver.compute_losses(centers, labels))
        is_better = losses < best_losses * (1 - 1e-12)
        best_losses[is_better], best_solution.centers.values[is_better] = (
            losses[is_better],
            centers.values[is_better],
        )
        np.copyto(
            best_solution.labels, labels, where=np.repeat(is_better, np.diff(solver.points.offsets))
        )
    return best_solution
