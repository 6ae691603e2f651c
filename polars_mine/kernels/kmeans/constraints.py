"""Assigns must-link components to clusters so that no cannot-link edge is violated.

This is graph coloring, which is NP-hard. The heuristic is the breakout method (Morris, "The
breakout method for escaping from local minima", 1993): the penalty of a violated edge grows until
another cluster is cheaper for one of its endpoints.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.common.union_find import union_sets
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints, compute_loss
from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

_MAX_ROUNDS = 4000
# One search evaluates at most this many edges and clusters, plus an allowance per edge.
_BASE_OPERATION_LIMIT = 10**8
_OPERATIONS_PER_EDGE = 500
_PENALTY_GROWTH_FACTOR = 1.02  # geometric growth reaches the cost of any component


class MustLinkComponents(NamedTuple):
    """Sets of rows that must share a cluster, in CSR layout."""

    rows: Int64Array  # component c is rows[offsets[c]:offsets[c + 1]]
    offsets: Int64Array
    group_ids: Int64Array  # shape (component_count,)


class CannotLinkGraph(NamedTuple):
    """An undirected graph of the components that must be in different clusters."""

    edges: Int64Array  # shape (edge_count, 2)
    incident_edges: Int64Array  # component c has incident_edges[offsets[c]:offsets[c + 1]]
    offsets: Int64Array


class PenaltySearchState(NamedTuple):
    costs: Float64Array  # shape (component_count, capacity): loss in each cluster
    penalties: Float64Array  # shape (edge_count,): cost of violating each edge
    assignment: Int64Array  # shape (component_count,): cluster index
    penalized_costs: Float64Array  # shape (capacity,); scratch values


@kernel_no_alloc
def union_pairs(parents: Int64Array, pairs: Int64Array) -> None:
    """Merge the union-find sets of each row of `pairs`, of shape (pair_count, 2)."""
    for index in range(len(pairs)):
        union_sets(parents, pairs[index, 0], pairs[index, 1])


@kernel_no_alloc
def compute_component_costs(
    points: GroupedPoints,
    centers: GroupedCenters,
    components: MustLinkComponents,
    costs: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write each component's loss at each center of its group. A task is one center index.

    `costs` has shape (component_count, capacity), and is infinite past a group's last center.
    """
    cluster = claim_task(task_queue)
    while cluster >= 0:
        for component in range(len(components.group_ids)):
            group = components.group_ids[component]
            total = 0.0 if cluster < centers.counts[group] else np.inf
            for row in components.rows[
                components.offsets[component] : components.offsets[component + 1]
            ]:
                center = centers.values[group, cluster]
                total += points.weights[row] * compute_loss(
                    points.values[row], center, points.is_manhattan
                )
            costs[component, cluster] = total
        cluster = claim_task(task_queue)


@jit_no_alloc
def _find_best_move(
    graph: CannotLinkGraph, state: PenaltySearchState, component: int
) -> tuple[float, int]:
    """Return the gain of moving `component` to the cheapest other cluster, and that cluster."""
    penalized_costs, current_cluster = state.penalized_costs, state.assignment[component]
    copy_array(penalized_costs, state.costs[component])
    for edge in graph.incident_edges[graph.offsets[component] : graph.offsets[component + 1]]:
        adjacent_component = graph.edges[edge, 0] + graph.edges[edge, 1] - component
        penalized_costs[state.assignment[adjacent_component]] += state.penalties[edge]
    best_cluster, min_cost = current_cluster, np.inf
    for cluster in range(len(penalized_costs)):
        if cluster != current_cluster and penalized_costs[cluster] < min_cost:
            best_cluster, min_cost = cluster, penalized_costs[cluster]
    return penalized_costs[current_cluster] - min_cost, best_cluster


@kernel_no_alloc
def resolve_violations(
    graph: CannotLinkGraph,
    state: PenaltySearchState,
    penalty_increments: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Raise penalties and move components until no edge is violated or a limit is reached.

    `penalty_increments` has shape (edge_count,).
    """
    remaining_operations = _BASE_OPERATION_LIMIT + _OPERATIONS_PER_EDGE * len(graph.edges)
    for _ in range(_MAX_ROUNDS):
        has_violation = False
        for edge in range(len(graph.edges)):
            left, right = graph.edges[edge, 0], graph.edges[edge, 1]
            if state.assignment[left] == state.assignment[right]:
                has_violation = True
                for component in (left, right):
                    remaining_operations -= (
                        graph.offsets[component + 1]
                        - graph.offsets[component]
                        + len(state.penalized_costs)
                    )
                state.penalties[edge] = (
                    state.penalties[edge] * _PENALTY_GROWTH_FACTOR + penalty_increments[edge]
                )
                left_gain, left_cluster = _find_best_move(graph, state, left)
                right_gain, right_cluster = _find_best_move(graph, state, right)
                if left_gain > max(right_gain, 0.0):
                    state.assignment[left] = left_cluster
                elif right_gain > 0:
                    state.assignment[right] = right_cluster
        if not has_violation or remaining_operations < 0 or is_cancelled(task_queue):
            return


@kernel_no_alloc
def optimize_assignment(graph: CannotLinkGraph, state: PenaltySearchState) -> None:
    """Move single components in `state.assignment` until no move has a positive gain."""
    has_moved = True
    while has_moved:
        has_moved = False
        for component in range(len(state.assignment)):
            gain, cluster = _find_best_move(graph, state, component)
            if gain > 0:
                state.assignment[component], has_moved = cluster, True
