"""Minimum spanning trees by Borůvka's algorithm (1926), accelerated with k-nearest-neighbor lists.

In each round, every component adds its minimum outgoing edge. The neighbor lists supply most of
those edges. A point searches the k-d tree (`boruvka_search`) only if an edge beyond its list could
improve on its component's best edge. Points are indexed in tree order. The weight of an edge is the
maximum of its reduced distance and the core distances of its endpoints.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.cluster.dendrogram import MergeEdges, record_edge
from polars_mine.kernels.common.union_find import union_sets
from polars_mine.kernels.neighbors.kd_tree import KDNodes
from polars_mine.kernels.runtime.decorators import jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array

MIXED_COMPONENTS = -1
_SKIPPED_WEIGHT = -1.0  # below every edge weight
_ONE = np.uint64(1)


class BoruvkaNeighborLists(NamedTuple):
    """The neighbors of point i, nearest first, are `points[starts[i]:stops[i]]`."""

    starts: Int64Array  # advanced past the neighbors that are in the point's component
    stops: Int64Array
    points: UInt32Array
    reduced_distances: Float64Array


class BoruvkaComponents(NamedTuple):
    """Arrays of shape (point_count,): five indexed by point, then four by component."""

    labels: Int64Array  # the component, identified by its lowest point index
    core_distances: Float64Array
    edge_lower_bounds: Float64Array  # on the outgoing edges that are not in the neighbor list
    search_targets: Int64Array  # the other endpoint of the edge found by a tree search, or -1
    search_weights: Float64Array
    size: Int64Array
    best_weights: Float64Array  # the minimum outgoing edge so far, from `source` to `target`
    source: Int64Array
    target: Int64Array


class NodeSummary(NamedTuple):
    """Arrays of shape (node_count,), used to prune the k-d tree."""

    component: Int64Array  # shared by all points of the node, or MIXED_COMPONENTS
    min_core_distances: Float64Array


@jit_inline
def _relax_edge(components: BoruvkaComponents, source: int, target: int, weight: float) -> None:
    component = components.labels[source]
    if weight < components.best_weights[component]:
        components.best_weights[component] = weight
        components.source[component], components.target[component] = source, target


@jit_inline
def _relax_point_edges(
    neighbor_lists: BoruvkaNeighborLists, components: BoruvkaComponents, point: np.uint64
) -> None:
    component, core_distance = components.labels[point], components.core_distances[point]
    cursor, stop = np.uint64(neighbor_lists.starts[point]), np.uint64(neighbor_lists.stops[point])
    while cursor < stop and components.labels[neighbor_lists.points[cursor]] == component:
        cursor += _ONE
    neighbor_lists.starts[point] = cursor
    while (
        cursor < stop
        and max(neighbor_lists.reduced_distances[cursor], core_distance)
        < components.best_weights[component]
    ):
        neighbor = neighbor_lists.points[cursor]
        if components.labels[neighbor] != component:
            _relax_edge(
                components,
                int(point),
                neighbor,
                max(
                    neighbor_lists.reduced_distances[cursor],
                    max(core_distance, components.core_distances[neighbor]),
                ),
            )
        cursor += _ONE


@kernel_no_alloc
def relax_knn_edges(
    group_offsets: Int64Array,
    neighbor_lists: BoruvkaNeighborLists,
    components: BoruvkaComponents,
    task_queue: TaskQueue,
) -> None:
    """Start a round: set each component's best edge to the minimum in `neighbor_lists`.

    `group_offsets` has shape (group_count + 1,). There is one task per group.
    """
    group = claim_task(task_queue)
    while group >= 0:
        start, stop = group_offsets[group], group_offsets[group + 1]
        largest_component = start
        for point in range(start, stop):
            components.best_weights[point], components.target[point] = math.inf, -1
            if components.size[point] > components.size[largest_component]:
                largest_component = point
        # Skip the largest component: it is the most expensive to search from, and the others
        # connect to it.
        if start < stop:
            components.best_weights[largest_component] = _SKIPPED_WEIGHT
        for point in range(start, stop):
            _relax_point_edges(neighbor_lists, components, np.uint64(point))
        group = claim_task(task_queue)


@kernel_no_alloc
def relax_tree_edges(components: BoruvkaComponents) -> None:
    """Relax each edge in `components.search_targets` for the components of both endpoints."""
    for point in range(len(components.search_targets)):
        neighbor = components.search_targets[point]
        if neighbor >= 0 and components.labels[neighbor] != components.labels[point]:
            _relax_edge(components, point, neighbor, components.search_weights[point])
            _relax_edge(components, neighbor, point, components.search_weights[point])


@kernel_no_alloc
def summarize_nodes(nodes: KDNodes, components: BoruvkaComponents, summary: NodeSummary) -> None:
    """Fill `summary` bottom-up. `nodes` is in preorder, so children follow their parent."""
    for node in range(len(nodes.right) - 1, -1, -1):
        left, right = node + 1, nodes.right[node]
        if right >= 0:
            component = summary.component[left]
            is_single_component = component == summary.component[right]
            min_core_distance = min(
                summary.min_core_distances[left], summary.min_core_distances[right]
            )
        else:
            component, is_single_component, min_core_distance = (
                components.labels[nodes.start[node]],
                True,
                math.inf,
            )
            for point in range(nodes.start[node], nodes.stop[node]):
                is_single_component &= components.labels[point] == component
                min_core_distance = min(min_core_distance, components.core_distances[point])
        summary.component[node] = component if is_single_component else MIXED_COMPONENTS
        summary.min_core_distances[node] = min_core_distance


@kernel_no_alloc
def merge_components(
    group_offsets: Int64Array,
    components: BoruvkaComponents,
    order: UInt32Array,
    edge_counts: Int64Array,
    edges: MergeEdges,
) -> int:
    """End a round: append every best edge that creates no cycle to `edges`, and return their count.

    `order`, of shape (point_count,), maps tree order to row indices. `edge_counts`, of shape
    (group_count,), holds the number of edges in each group and is updated in place.
    """
    added_count = 0
    for group in range(len(group_offsets) - 1):
        start, stop = group_offsets[group], group_offsets[group + 1]
        for component in range(start, stop):
            source, target = components.source[component], components.target[component]
            if target >= 0 and union_sets(components.labels, source, target):
                first, second = order[source] - start, order[target] - start
                record_edge(
                    edges,
                    start + edge_counts[group],
                    first,
                    second,
                    components.best_weights[component],
                )
                edge_counts[group] += 1
                added_count += 1
        for point in range(start, stop):
            components.labels[point] = components.labels[components.labels[point]]
            components.size[point] = 0
            components.size[components.labels[point]] += 1
    return added_count
