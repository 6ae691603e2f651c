"""Fuzzy c-means (Bezdek, 1981): each row has a degree of membership in every cluster."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.base import (
    CENTER_PARAMETER_DOCS,
    MEAN_METRICS,
    TOO_FEW_ROWS_MESSAGE,
    CenterClusterer,
    Init,
)
from polars_mine.cluster.kmeans.centers import (
    compute_cluster_numbers,
    load_centers,
    to_center_indices,
)
from polars_mine.cluster.kmeans.coordinates import CoordinateTransform
from polars_mine.cluster.kmeans.initial_centers import InitializationPlan
from polars_mine.cluster.kmeans.lloyd import (
    LloydSolver,
    build_centers,
    get_center_mask,
    normalize_rows,
)
from polars_mine.cluster.kmeans.search import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    KMeansOptions,
    initialize_centers,
)
from polars_mine.cluster.numbering import ClusterAssignment, warn_too_few_clusters
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import check_name_conflicts
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult
from polars_mine.core.validation import check_number, check_string
from polars_mine.kernels.kmeans.fuzzy import FuzzyProblem, FuzzySums, allocate_tile, run_fuzzy_pass
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.points import transpose_rows

_RELATIVE_PASS_COST = 4  # cost of one pass, in passes of Lloyd's algorithm


def check_membership_memory(row_count: int, k: int) -> None:
    description = f"The memberships of {row_count:,} rows in {k:,} clusters"
    check_memory(16.0 * row_count * k, description, "Lower `k`, or use .mine.kmeans().")


class _FuzzySolver:
    """Fits centers and computes memberships for the points of `lloyd_solver`."""

    def __init__(self, lloyd_solver: LloydSolver, fuzziness: float) -> None:
        self.lloyd_solver = lloyd_solver
        columns = transpose_rows(lloyd_solver.points.values)
        self.problem = FuzzyProblem(
            lloyd_solver.points, columns, lloyd_solver.blocks, float(fuzziness)
        )

    def fit_centers(self, centers: GroupedCenters, max_iter: int, tol: float) -> None:
        """Update `centers` in place until no shift exceeds `tol` times the RMS cluster radius."""
        groups, block_counts = (
            self.lloyd_solver.active_groups,
            np.diff(self.lloyd_solver.blocks.group_offsets),
        )
        for _ in range(max_iter):
            if not len(groups):
                return
            sums = self._run_pass(centers, groups, np.empty((0, 0)))
            block_offsets, block_indices = (
                compute_offsets(block_counts[groups])[:-1],
                self.lloyd_solver.get_group_blocks(groups),
            )
            residual_sums, weights, losses = (
                np.add.reduceat(block_sums[block_indices], block_offsets) for block_sums in sums
            )
            previous_centers = centers.values[groups]
            updated_centers = (
                previous_centers
                + residual_sums / np.where(weights > 0, weights, np.inf)[:, :, None]
            )
            centers.values[groups] = updated_centers = (
                normalize_rows(updated_centers)
                if self.lloyd_solver.is_spherical
                else updated_centers
            )
            squared_shifts = np.square(updated_centers - previous_centers).sum(axis=2).max(axis=1)
            groups = groups[squared_shifts * weights.sum(axis=1) > tol * tol * losses]

    def compute_memberships(
        self, centers: GroupedCenters, k: int
    ) -> tuple[Float64Array, Int64Array]:
        """Return the (row_count, k) memberships, and the center index of each row's maximum."""
        row_count = len(self.problem.points.values)
        check_membership_memory(row_count, k)
        memberships = np.zeros((row_count, k))
        self._run_pass(centers, self.lloyd_solver.active_groups, memberships)
        return memberships, to_center_indices(
            memberships.argmax(axis=1), self.problem.points, centers
        )

    def _run_pass(
        self, centers: GroupedCenters, groups: Int64Array, memberships: Float64Array
    ) -> FuzzySums:
        shape = len(self.problem.blocks.group_ids), *centers.values.shape[1:]
        sums = FuzzySums(np.zeros(shape), np.zeros(shape[:2]), np.zeros(shape[0]))
        block_indices = self.lloyd_solver.get_group_blocks(groups)

        def run_worker(task_queue: TaskQueue) -> None:
            run_fuzzy_pass(
                self.problem,
                centers,
                block_indices,
                sums,
                memberships,
                allocate_tile(shape[1]),
                task_queue,
            )

        run_on_threads(
            run_worker,
            task_count=len(block_indices),
            cost=_RELATIVE_PASS_COST * self.lloyd_solver.estimate_cost(groups),
        )
        return sums


@include_parameter_docs(CENTER_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class FuzzyCMeans(CenterClusterer):
    """Compute each row's membership in each of `k` clusters, from 0 to 1 and summing to 1.

    Parameters
    ----------
    columns
    k
        The number of clusters. Defaults to the number of centers in `init`.
    by
    metric
        As in `kmeans`, except "manhattan".
    scale
    column_weights
    p
    window
    name
    distance
    weight
    init
    max_iter
        The maximum number of iterations.
    tol
        Stop when no center moves more than `tol` times the root mean squared cluster radius.
    seed
    fuzziness
        Above 1. A membership is proportional to `distance ** (-2 / (fuzziness - 1))`, and a center
        is the mean of all rows weighted by `membership ** fuzziness`. Values near 1 approximate
        k-means, and higher values give more uniform memberships.
    memberships
        The name of the membership column.

    Returns
    -------
    The input with `memberships`, an Array in order of cluster number, the Int32 column `name` with
    the cluster of highest membership (the lowest number on a tie), and `distance` if set. Clusters
    are numbered by ascending center. A row with a missing value gets null. Unless `init` holds
    centers, the iteration starts from the result of `kmeans`.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [0, 1, 4, 9, 10]}).mine.fuzzy_cmeans("x", k=2)
    >>> points.with_columns(pl.col("memberships").arr.eval(pl.element().round(2)))
    shape: (5, 3)
    ┌─────┬─────────┬───────────────┐
    │ x   ┆ cluster ┆ memberships   │
    │ --- ┆ ---     ┆ ---           │
    │ i64 ┆ i32     ┆ array[f64, 2] │
    ╞═════╪═════════╪═══════════════╡
    │ 0   ┆ 0       ┆ [0.98, 0.02]  │
    │ 1   ┆ 0       ┆ [1.0, 0.0]    │
    │ 4   ┆ 0       ┆ [0.81, 0.19]  │
    │ 9   ┆ 1       ┆ [0.0, 1.0]    │
    │ 10  ┆ 1       ┆ [0.0, 1.0]    │
    └─────┴─────────┴───────────────┘
    """

    _: KW_ONLY
    init: Init = "kmeans++"
    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL
    seed: int = 0
    fuzziness: float = 2.0
    memberships: str = "memberships"

    verb = "fuzzy_cmeans"
    supported_metrics = tuple(metric for metric in MEAN_METRICS if metric != "manhattan")

    def check_options(self) -> None:
        super().check_options()
        KMeansOptions(max_iter=self.max_iter, tol=self.tol, seed=self.seed).check_values()
        check_number("fuzziness", self.fuzziness, above=1, error_hint="For 1, use .mine.kmeans().")
        check_string("memberships", self.memberships)
        check_name_conflicts(
            super().get_output_dtypes(pl.Schema()), [self.memberships], "Pass memberships="
        )

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        return {
            **super().get_output_dtypes(schema),
            self.memberships: pl.Array(pl.Float64, self.max_cluster_count),
        }

    def fit_points(
        self,
        rows: pl.DataFrame,
        groups: Groups,
        transform: CoordinateTransform,
        points: GroupedPoints,
    ) -> GroupFitResult:
        check_membership_memory(rows.height, self.max_cluster_count)
        plan = self.plan_initialization(transform, groups)
        lloyd_solver = LloydSolver(points, plan.center_counts, is_spherical=transform.is_spherical)
        centers, solver = (
            self._initialize_centers(lloyd_solver, plan),
            _FuzzySolver(lloyd_solver, self.fuzziness),
        )
        solver.fit_centers(centers, self.max_iter, self.tol)
        group_indices, original_labels = np.nonzero(get_center_mask(centers))
        group_ids, matrix = (
            group_indices.astype(np.uint32),
            centers.values[group_indices, original_labels],
        )
        numbers = plan.apply_initial_numbers(
            group_ids,
            original_labels,
            compute_cluster_numbers(transform, matrix, group_ids, len(groups)),
        )
        order = np.lexsort((numbers, group_ids))
        numbers, matrix = numbers[order], matrix[order]
        memberships, center_indices = solver.compute_memberships(
            build_centers(matrix, centers.counts), self.max_cluster_count
        )
        sizes = np.bincount(center_indices, minlength=len(group_ids))
        clusters = ClusterAssignment(
            numbers[center_indices], center_indices, group_ids, numbers, sizes, original_labels
        )
        warn_too_few_clusters(
            self.verb, groups, clusters, plan.requested_counts, TOO_FEW_ROWS_MESSAGE
        )
        result = self.build_outputs(
            clusters.labels, lambda: transform.compute_distances(points, matrix, center_indices)
        )
        return GroupFitResult(
            result.hstack([pl.Series(self.memberships, memberships)]),
            partial(self.build_center_tables, transform, clusters, points.weights, matrix),
        )

    def _initialize_centers(
        self, lloyd_solver: LloydSolver, plan: InitializationPlan
    ) -> GroupedCenters:
        """Return the centers from `init` unchanged, or else the distinct k-means centers."""
        options = KMeansOptions(self.init_method, refine=plan.initial_centers is None)
        centers = initialize_centers(lloyd_solver, options, self.seed, plan.centers)
        keep_mask = lloyd_solver.compute_sums(centers).sizes > 0
        if plan.centers is not None:
            keep_mask |= get_center_mask(centers) & (plan.centers.counts > 0)[:, None]
        return build_centers(centers.values[keep_mask], keep_mask.sum(axis=1))

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        transform, centers = self.restore_transform(fitted_state), load_centers(fitted_state)

        def assign_rows(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            points = transform.transform_rows(rows, groups)
            solver = _FuzzySolver(LloydSolver(points, centers.counts), self.fuzziness)
            memberships, indices = solver.compute_memberships(centers, self.max_cluster_count)
            result = self.gather_outputs(transform, points, fitted_state.tables["centers"], indices)
            membership_column = pl.when(pl.Series(indices >= 0)).then(pl.Series(memberships))
            return result.with_columns(membership_column.alias(self.memberships))

        return assign_rows
