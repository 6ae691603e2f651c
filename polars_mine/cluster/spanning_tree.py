"""Minimum spanning trees under a distance or HDBSCAN's mutual reachability distance."""

import numpy as np

from polars_mine.core.groups import compute_group_ids
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.cluster.boruvka import (
    BoruvkaComponents,
    BoruvkaNeighborLists,
    NodeSummary,
    merge_components,
    relax_knn_edges,
    relax_tree_edges,
    summarize_nodes,
)
from polars_mine.kernels.cluster.boruvka_search import (
    TILES_PER_TASK,
    BoruvkaIndex,
    search_outgoing_edges,
)
from polars_mine.kernels.cluster.dendrogram import MergeEdges, allocate_edges
from polars_mine.kernels.cluster.prim import run_prim
from polars_mine.kernels.neighbors.distances import convert_rdists_in_place
from polars_mine.kernels.neighbors.points import CHEBYSHEV, GOWER, IDENTITY, INCOMPARABLE, Points
from polars_mine.kernels.neighbors.traversal import SearchSide
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array
from polars_mine.neighbors.index import NeighborIndex, NeighborLists
from polars_mine.neighbors.pairwise import estimate_all_pairs_cost
from polars_mine.neighbors.points import gather_points

_MAX_STORED_NEIGHBORS = 2**25  # per batch, when computing core distances
_FIRST_BATCH_STRIDE = 16  # every 16th leaf searches first, to give the others a bound


def build_spanning_tree(
    points: Points, min_samples: int, core_rdists: Float64Array | None = None
) -> MergeEdges:
    """Return the unsorted edges of each group's minimum spanning tree.

    An edge's height is at least the core distance of both endpoints: the distance to the
    `min_samples`-th nearest point, including the point itself. `core_rdists` replaces these with
    given reduced distances.
    """
    # Use reduced distances throughout: ties must stay exact, and the conversion is not invertible.
    reduced_points = points._replace(metric=points.metric._replace(transform=IDENTITY))
    build_tree = _run_boruvka if points.metric.formula <= CHEBYSHEV else _run_prim
    edges = build_tree(reduced_points, min_samples - 1 if core_rdists is None else 0, core_rdists)
    convert_rdists_in_place(points.metric, edges.height)
    return edges


def _get_kth_distances(points: Points, neighbors: NeighborLists, k: Int64Array) -> Float64Array:
    """Return the reduced distance to each point's `k`-th neighbor, or 0 where `k` is 0."""
    # A list is shorter than `k` only if some distances are undefined.
    missing_distance = INCOMPARABLE if points.metric.formula == GOWER else np.inf
    reduced_distances = np.where(k > 0, missing_distance, 0.0)
    complete_lists = np.flatnonzero((k > 0) & (k <= neighbors.counts))
    reduced_distances[complete_lists] = neighbors.distances.take(
        (neighbors.offsets[:-1] + k - 1).take(complete_lists)
    )
    return reduced_distances


def _count_other_points(points: Points, maximum: int) -> Int64Array:
    """Count the other points in each point's group, up to `maximum`."""
    sizes = np.diff(points.group_offsets)
    return np.repeat(np.minimum(sizes - 1, maximum), sizes)


def _compute_core_distances(index: NeighborIndex, points: Points, k: int) -> Float64Array:
    """Return each point's reduced distance to its `k`-th neighbor, in bounded memory."""
    ranks, core_distances = _count_other_points(points, k) + 1, np.zeros(len(points.rows))
    batch_size = max(_MAX_STORED_NEIGHBORS // int(ranks.max(initial=1)), 1)
    for start in range(0, len(core_distances), batch_size):
        batch = np.arange(start, min(start + batch_size, len(core_distances)))
        # As an external query, each point finds itself first, hence k + 1.
        core_distances[batch] = _get_kth_distances(
            points, index.find_nearest(k + 1, gather_points(points, batch)), ranks[batch]
        )
    return core_distances


def _run_prim(points: Points, k: int, core_rdists: Float64Array | None) -> MergeEdges:
    point_count, group_count = len(points.rows), len(points.group_offsets) - 1
    core_distances = (
        _compute_core_distances(NeighborIndex(points), points, k) if k else np.zeros(point_count)
    )
    if core_rdists is not None:
        core_distances = core_rdists.copy()
    edges, point_copy = (
        allocate_edges(point_count),
        gather_points(points, np.arange(point_count), points.group_offsets),
    )
    run_on_threads(
        run_prim,
        point_copy,
        core_distances,
        edges,
        task_count=group_count,
        cost=estimate_all_pairs_cost(points),
    )
    return edges


def _build_neighbor_lists(
    index: NeighborIndex, k: int
) -> tuple[BoruvkaNeighborLists, Float64Array, Float64Array]:
    """Return the neighbor lists, core distances and edge lower bounds of the indexed points."""
    points = index.references.points
    # Tree searches cost more on wide rows, and longer lists avoid more of them.
    neighbor_count = min(2 * points.rows.shape[1], 16)
    if k * len(points.rows) <= _MAX_STORED_NEIGHBORS:
        neighbor_count = max(neighbor_count, k)
    neighbors = index.find_nearest(neighbor_count)
    if k <= neighbor_count:
        core_distances = _get_kth_distances(points, neighbors, _count_other_points(points, k))
    else:
        core_distances = _compute_core_distances(index, points, k)
    edge_lower_bounds = np.maximum(
        _get_kth_distances(points, neighbors, _count_other_points(points, neighbor_count)),
        core_distances,
    )
    neighbor_lists = BoruvkaNeighborLists(
        neighbors.offsets[:-1].copy(), neighbors.offsets[1:], neighbors.points, neighbors.distances
    )
    return neighbor_lists, core_distances, edge_lower_bounds


def _run_boruvka(points: Points, k: int, core_rdists: Float64Array | None) -> MergeEdges:
    (point_count, column_count), group_offsets = points.rows.shape, points.group_offsets
    index, edges = NeighborIndex(points), allocate_edges(point_count)
    order = _renumber_points(index)
    indexed_points, node_count = index.references, len(index.references.forest.nodes.start)
    neighbor_lists, core_distances, edge_lower_bounds = _build_neighbor_lists(index, k)
    if core_rdists is not None:
        core_distances = core_rdists[order]
        np.maximum(edge_lower_bounds, core_distances, out=edge_lower_bounds)

    source, target, search_targets = np.full((3, point_count), -1)
    best_weights, search_weights = np.zeros((2, point_count))
    size = np.ones(point_count, np.int64)
    components = BoruvkaComponents(
        np.arange(point_count),
        core_distances,
        edge_lower_bounds,
        search_targets,
        search_weights,
        size,
        best_weights,
        source,
        target,
    )
    node_summary = NodeSummary(np.empty(node_count, np.int64), np.empty(node_count))
    search_side = SearchSide(indexed_points.forest, indexed_points.quantized, np.zeros(0, np.bool_))
    boruvka_index = BoruvkaIndex(search_side, index.lower_bound, node_summary)
    leaf_batches = _split_leaf_batches(
        indexed_points.forest.nodes.start[indexed_points.forest.leaves], group_offsets
    )
    edge_counts, remaining_count = (
        np.zeros(len(group_offsets) - 1, np.int64),
        point_count - np.count_nonzero(np.diff(group_offsets)),
    )
    while remaining_count:
        run_on_threads(
            relax_knn_edges,
            group_offsets,
            neighbor_lists,
            components,
            task_count=len(edge_counts),
            cost=len(neighbor_lists.reduced_distances),
        )
        summarize_nodes(indexed_points.forest.nodes, components, node_summary)
        for tiles in leaf_batches:
            relax_tree_edges(components)
            task_count, cost = (
                -(-len(tiles) // TILES_PER_TASK),
                100 * LANES * len(tiles) * column_count,
            )
            run_on_threads(
                search_outgoing_edges,
                boruvka_index,
                tiles,
                components,
                task_count=task_count,
                cost=cost,
            )
        relax_tree_edges(components)
        added_count = merge_components(group_offsets, components, order, edge_counts, edges)
        if not added_count:  # the remaining components are at infinite distances
            break
        remaining_count -= added_count
    return edges


def _renumber_points(index: NeighborIndex) -> UInt32Array:
    """Renumber the points in tree order for cache locality, and return their old indices."""
    forest = index.references.forest
    indices = np.arange(len(forest.order), dtype=np.uint32)
    nodes = forest.nodes._replace(min_point=forest.nodes.start)
    index.references = index.references._replace(forest=forest._replace(nodes=nodes, order=indices))
    index.points = index.references.points
    return forest.order


def _split_leaf_batches(
    leaf_starts: Int64Array, group_offsets: Int64Array
) -> tuple[Int64Array, Int64Array]:
    """Split the leaves into a strided first batch and the remainder, by index within the group."""
    first_leaves = np.searchsorted(leaf_starts, group_offsets)
    ranks = np.arange(len(leaf_starts)) - first_leaves[compute_group_ids(first_leaves)]
    is_in_first_batch = ranks % _FIRST_BATCH_STRIDE == 0
    return np.flatnonzero(is_in_first_batch), np.flatnonzero(~is_in_first_batch)
