"""Semi-supervised k-means (Wagstaff, Cardie, Rogers and Schroedl, 2001; Basu et al., 2002).

Two steps alternate, and neither increases the loss: assign the must-link components to clusters,
then run Lloyd's algorithm with the labels of their rows fixed.
"""

import numpy as np

from polars_mine.cluster.kmeans.constraints import ClusterConstraints, find_component_roots
from polars_mine.cluster.kmeans.lloyd import (
    LloydSolver,
    allocate_centers,
    compute_weighted_means,
    normalize_rows,
)
from polars_mine.cluster.kmeans.search import KMeansOptions, initialize_centers
from polars_mine.core.groups import Groups, compute_ranks_within_groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.kmeans.constraints import (
    PenaltySearchState,
    compute_component_costs,
    optimize_assignment,
    resolve_violations,
)
from polars_mine.kernels.kmeans.points import GroupedCenters
from polars_mine.kernels.kmeans.refinement import match_centers
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int32Array, Int64Array

_PENALTY_INCREMENT = 0.1  # per round, as a fraction of the mean cost of a move


class ConstrainedLloydSolver(LloydSolver):
    """Lloyd's algorithm with constraints. `source_groups` is used for error messages."""

    def __init__(
        self, solver: LloydSolver, constraints: ClusterConstraints, source_groups: Groups
    ) -> None:
        super().__init__(solver.points, solver.center_counts, is_spherical=solver.is_spherical)
        self.components, self.graph, self.class_components = constraints
        self.fixed_labels = np.full(len(self.points.values), -1, np.int32)
        self._source_groups = source_groups
        self._component_ids = Groups.from_offsets(self.components.offsets).ids.astype(np.int64)
        self._subgraph_ids = find_component_roots(len(self.components.group_ids), self.graph.edges)

    def initialize_centers(
        self, options: KMeansOptions, initial_centers: GroupedCenters | None, seed: int
    ) -> GroupedCenters:
        """Initialize with each component collapsed to its mean, then set a center per class."""
        points, rows = self.points, self.components.rows
        component_count, class_groups = (
            len(self.components.group_ids),
            self.components.group_ids[self.class_components],
        )
        means = compute_weighted_means(
            points.values[rows], points.weights[rows], self._component_ids, component_count
        )
        if (
            initial_centers is None
            and (
                np.bincount(class_groups, minlength=len(self.center_counts)) == self.center_counts
            ).all()
        ):
            centers = allocate_centers(self.center_counts, means.shape[1])
        else:
            values = points.values.copy()
            values[rows] = means[self._component_ids]
            collapsed_solver = LloydSolver(
                points._replace(values=values), self.center_counts, is_spherical=self.is_spherical
            )
            centers = initialize_centers(collapsed_solver, options, seed, initial_centers)
        if initial_centers is None and len(class_groups):
            class_centers = (
                normalize_rows(means[self.class_components])
                if self.is_spherical
                else means[self.class_components]
            )
            reference_centers, class_indices = (
                np.full(centers.values.shape, np.inf),
                (class_groups, compute_ranks_within_groups(class_groups)),
            )
            reference_centers[class_indices] = class_centers
            cost = reference_centers.size * centers.values.shape[1]
            run_on_threads(
                match_centers,
                centers,
                reference_centers,
                points.is_manhattan,
                task_count=len(reference_centers),
                cost=cost,
            )
            centers.values[class_indices] = class_centers
        return centers

    def fit_centers(
        self, centers: GroupedCenters, max_iter: int, tol: float, groups: Int64Array | None = None
    ) -> Int32Array:
        labels = np.zeros(len(self.fixed_labels), np.int32)
        assignment, groups = (
            self._assign_components(centers, None),
            self.active_groups if groups is None else groups,
        )
        for _ in range(max_iter):
            self.fixed_labels[self.components.rows] = assignment[self._component_ids]
            is_active_row = np.isin(np.arange(len(self.center_counts)), groups).repeat(
                self._group_sizes
            )
            np.copyto(
                labels, super().fit_centers(centers, max_iter, tol, groups), where=is_active_row
            )
            previous_assignment, assignment = (
                assignment,
                self._assign_components(centers, assignment),
            )
            groups = np.unique(self.components.group_ids[assignment != previous_assignment])
            if not len(groups):
                break
        return labels

    def _assign_components(
        self, centers: GroupedCenters, previous_assignment: Int64Array | None
    ) -> Int64Array:
        """Return a cluster for each component, at no more cost than `previous_assignment`."""
        costs, edges = self._compute_component_costs(centers), self.graph.edges
        search_state = PenaltySearchState(
            costs, np.zeros(len(edges)), costs.argmin(axis=1), np.empty(costs.shape[1])
        )
        run_on_threads(
            resolve_violations,
            self.graph,
            search_state,
            self._compute_penalty_increments(costs),
            cost=200.0 * len(edges),
        )
        assignment = search_state.assignment
        violated_edges = edges[assignment[edges[:, 0]] == assignment[edges[:, 1]]]
        if previous_assignment is not None:
            np.copyto(
                assignment,
                previous_assignment,
                where=~self._is_improvement(costs, assignment, previous_assignment, violated_edges),
            )
        elif len(violated_edges):
            raise self._build_infeasible_error(violated_edges[0])
        optimize_assignment(
            self.graph, search_state._replace(penalties=np.full(len(edges), np.inf))
        )
        return assignment

    def _compute_component_costs(self, centers: GroupedCenters) -> Float64Array:
        shape = len(self.components.group_ids), centers.values.shape[1]
        check_memory(32.0 * shape[0] * shape[1], "The constraints", "Lower `k`, or remove some.")
        costs = np.empty(shape)
        cost = len(self.components.rows) * centers.values[:1].size
        run_on_threads(
            compute_component_costs,
            self.points,
            centers,
            self.components,
            costs,
            task_count=shape[1],
            cost=cost,
        )
        return costs

    def _compute_penalty_increments(self, costs: Float64Array) -> Float64Array:
        """Scale each edge's increment by the mean regret of its connected subgraph."""
        if costs.shape[1] < 2:
            return np.ones(len(self.graph.edges))
        min_costs, second_costs = np.partition(costs, 1, axis=1)[:, :2].T
        regrets = np.nan_to_num(second_costs - min_costs, posinf=0.0)
        edge_subgraphs = self._subgraph_ids[self.graph.edges[:, 0]]
        mean_regrets = (
            np.bincount(self._subgraph_ids, regrets)[edge_subgraphs]
            / np.bincount(self._subgraph_ids)[edge_subgraphs]
        )
        return _PENALTY_INCREMENT * np.where(mean_regrets > 0, mean_regrets, 1.0)

    def _is_improvement(
        self,
        costs: Float64Array,
        assignment: Int64Array,
        previous_assignment: Int64Array,
        violated_edges: Int64Array,
    ) -> BoolArray:
        """Return a mask of the components whose subgraph has a lower cost and no violation."""
        new_costs, old_costs = (
            np.bincount(self._subgraph_ids, costs[np.arange(len(costs)), candidate])
            for candidate in (assignment, previous_assignment)
        )
        is_improved: BoolArray = new_costs < old_costs * (1 - 1e-12)
        is_improved[self._subgraph_ids[violated_edges[:, 0]]] = False
        return is_improved[self._subgraph_ids]

    def _build_infeasible_error(self, edge: Int64Array) -> ValueError:
        group = int(self.components.group_ids[edge[0]])
        left_row, right_row = self._source_groups.row_indices[
            self.components.rows[self.components.offsets[edge]]
        ]
        return ValueError(
            f"Found no assignment that satisfies `cannot_link` with "
            f"k={self.center_counts[group]} clusters"
            f"{self._source_groups.format_group(group)}: rows {left_row} and {right_row} remain in "
            "one cluster. Increase `k`, or remove contradictory pairs."
        )
