"""HDBSCAN's spanning tree under row weights, or from approximate neighbors."""

import numpy as np

from polars_mine.cluster.spanning_tree import build_spanning_tree
from polars_mine.core.groups import compute_group_ids
from polars_mine.kernels.cluster.dendrogram import MergeEdges, allocate_edges
from polars_mine.kernels.common.union_find import compress_paths, union_pairs
from polars_mine.kernels.neighbors.distances import convert_rdists_in_place
from polars_mine.kernels.neighbors.points import GOWER, IDENTITY, INCOMPARABLE, Points
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.points import gather_points
from polars_mine.neighbors.vector_index import select_indexed_groups

WEIGHT_TOLERANCE = 1e-12  # relative; ten weights of 0.1 reach 1
_GRAPH_DEGREE = 16
_NEIGHBORS_PER_BATCH = 2**22
_BRIDGE_SAMPLE_SIZE = 2048


def build_reachability_tree(
    points: Points, min_samples: int, weights: Float64Array | None, approximation_seed: int | None
) -> tuple[MergeEdges, Float64Array]:
    """Return the result of `build_spanning_tree`, and the core distances if there are `weights`."""
    offsets, point_count = points.group_offsets, len(points.rows)
    edges, core_distances = allocate_edges(point_count), np.zeros(point_count)
    is_exact = np.ones(point_count, np.bool_)
    if approximation_seed is not None:
        for group in select_indexed_groups(points, is_approximate=True):
            rows = np.arange(offsets[group], offsets[group + 1])
            index = NeighborIndex(_reduce_metric(_select_rows(points, rows)), approximation_seed)
            group_edges, core_distances[rows] = _build_approximate_tree(
                index, min_samples, np.ones(len(rows)) if weights is None else weights[rows]
            )
            convert_rdists_in_place(points.metric, group_edges.height)
            for target, source in zip(edges, group_edges):
                target[rows[:-1]] = source
            is_exact[rows] = False
    rows, core_rdists = np.flatnonzero(is_exact), None
    exact_points = _select_rows(points, rows)
    if weights is not None:
        index = NeighborIndex(_reduce_metric(exact_points))
        core_distances[rows] = core_rdists = _compute_core_rdists(index, weights[rows], min_samples)
    for target, source in zip(edges, build_spanning_tree(exact_points, min_samples, core_rdists)):
        target[rows] = source
    convert_rdists_in_place(points.metric, core_distances)
    return edges, core_distances


def _reduce_metric(points: Points) -> Points:
    return points._replace(metric=points.metric._replace(transform=IDENTITY))


def _select_rows(points: Points, rows: Int64Array) -> Points:
    return points if len(rows) == len(points.rows) else gather_points(points, rows)


def _compute_core_rdists(
    index: NeighborIndex, weights: Float64Array, min_samples: int
) -> Float64Array:
    """Return the least rdist from each point within which the `weights` sum to `min_samples`.

    It is 0 in a group whose total weight is lower.
    """
    points, min_weight = index.points, min_samples * (1 - WEIGHT_TOLERANCE)
    group_ids, core_rdists = compute_group_ids(points.group_offsets), np.zeros(len(weights))
    pending = np.flatnonzero(np.bincount(group_ids, weights)[group_ids] >= min_weight)
    core_rdists[pending] = INCOMPARABLE if points.metric.formula == GOWER else np.inf
    k = min(int(min_samples / max(weights.mean() if len(pending) else 1, 1)) + 1, len(weights))
    while len(pending):
        unresolved = []
        for batch in np.array_split(pending, k * len(pending) // _NEIGHBORS_PER_BATCH + 1):
            neighbors = index.find_nearest(k, _select_rows(points, batch))
            totals = np.zeros((len(batch), k))
            totals[np.arange(k) < neighbors.counts[:, None]] = weights[neighbors.points]
            ranks = (totals.cumsum(axis=1) < min_weight).sum(axis=1)
            is_found = ranks < k
            entries = (neighbors.offsets[:-1] + ranks)[is_found]
            core_rdists[batch[is_found]] = neighbors.distances[entries]
            unresolved.append(batch[~is_found & (neighbors.counts == k)])
        pending, k = np.concatenate(unresolved), 4 * k
    return core_rdists


def _build_approximate_tree(
    index: NeighborIndex, min_samples: int, weights: Float64Array
) -> tuple[MergeEdges, Float64Array]:
    """Return the minimum spanning tree of one group's neighbor graph, and the core rdists."""
    point_count, core_rdists = len(weights), _compute_core_rdists(index, weights, min_samples)
    neighbors = index.find_nearest(_GRAPH_DEGREE + min(min_samples, 3 * _GRAPH_DEGREE))
    graph = MergeEdges(
        neighbors.query_indices, neighbors.points.astype(np.int64), neighbors.distances
    )
    forest, roots = _select_forest_edges(graph, core_rdists)
    if len(forest.height) < point_count - 1:
        # Connect the components by the exact tree of a sample that has a point of each.
        sample = np.union1d(roots, np.arange(0, point_count, point_count // _BRIDGE_SAMPLE_SIZE))
        first, second, heights = build_spanning_tree(gather_points(index.points, sample), 1)
        bridges = sample[first[:-1]], sample[second[:-1]], heights[:-1]
        graph = MergeEdges._make(map(np.concatenate, zip(forest, bridges)))
        forest = _select_forest_edges(graph, core_rdists)[0]
    return forest, core_rdists


def _select_forest_edges(
    edges: MergeEdges, core_rdists: Float64Array
) -> tuple[MergeEdges, Int64Array]:
    """Return Kruskal's (1956) forest under mutual reachability, and the root of each point."""
    first, second, heights = edges
    heights = np.maximum(heights, np.maximum(core_rdists[first], core_rdists[second]))
    order = np.argsort(heights, kind="stable")
    parents, is_selected = np.arange(len(core_rdists)), np.empty(len(order), np.bool_)
    union_pairs(parents, first[order], second[order], is_selected)
    compress_paths(parents)
    selected = order[is_selected]
    return MergeEdges(first[selected], second[selected], heights[selected]), parents
