"""HDBSCAN's condensed tree and cluster selection (Campello, Moulavi and Sander, 2013).

Merges of equal height are split simultaneously, as in the paper. Mutual reachability distances tie
often, and splitting them sequentially would make the clusters depend on the row order.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.cluster.dendrogram import Dendrogram
from polars_mine.kernels.runtime.decorators import jit, jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int32Array, Int64Array


class ClusterSelectionOptions(NamedTuple):
    min_cluster_size: float  # a total weight
    min_samples: float  # a group with less weight has no core distances, and is all noise
    selects_leaves: bool  # select the leaf clusters instead of the most stable ones
    allow_root: bool
    epsilon: float  # splits below this height are not made


class RowWeights(NamedTuple):
    """Arrays of shape (row_count,). A row acts as equal rows that split at its core distance."""

    weights: Float64Array
    core_distances: Float64Array  # read only where a weight reaches `min_cluster_size`


class HDBSCANMembership(NamedTuple):
    """Arrays of shape (row_count,)."""

    label: Int32Array
    probability: Float64Array
    birth_distance: Float64Array  # the height at which the row's cluster splits from its parent
    death_distance: Float64Array  # the height at which that cluster vanishes or splits


class _CondensedTree(NamedTuple):
    """The condensed tree. Cluster 0 is the root, and a parent comes before its children."""

    parent: Int64Array
    birth: Float64Array  # a height
    stability: Float64Array
    last_cluster: Int64Array  # per dendrogram node: the deepest cluster that contains all of it
    exit_height: Float64Array  # per dendrogram node: where it leaves `last_cluster`, or NaN


@kernel
def select_clusters(
    tree: Dendrogram,
    offsets: Int64Array,
    rows: RowWeights,
    selection: ClusterSelectionOptions,
    membership: HDBSCANMembership,
    exit_heights: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Fill `membership`, which must start as noise, from each group's single-linkage `tree`.

    `exit_heights`, of shape (row_count,), receives the height at which each row leaves its cluster
    or that cluster splits. `offsets` has shape (group_count + 1,). There is one task per group.
    """
    group = claim_task(task_queue)
    while group >= 0:
        start, point_count = offsets[group], offsets[group + 1] - offsets[group]
        sizes, branch_counts = np.zeros(2 * point_count), np.zeros(2 * point_count, np.int64)
        total = _count_branches(tree, start, point_count, selection, rows, sizes, branch_counts)
        if total >= max(selection.min_cluster_size, selection.min_samples):
            leaf_count = int(min(total / selection.min_cluster_size + 1, point_count))
            clusters = _allocate_condensed_tree(point_count, 2 * leaf_count)
            cluster_count = _condense_tree(
                tree, start, point_count, selection, rows, sizes, branch_counts, clusters
            )
            is_selected, selected_ancestors = (
                np.zeros(cluster_count, np.bool_),
                np.full(cluster_count, -1),
            )
            _select_stable_clusters(clusters, selection, np.zeros(cluster_count), is_selected)
            _label_points(
                clusters,
                is_selected,
                selected_ancestors,
                np.full(cluster_count, np.inf),
                membership,
                exit_heights,
                start,
                point_count,
            )
        group = claim_task(task_queue)


@jit
def _allocate_condensed_tree(point_count: int, capacity: int) -> _CondensedTree:
    parent, last_cluster = np.zeros(capacity, np.int64), np.zeros(2 * point_count, np.int64)
    return _CondensedTree(
        parent,
        np.zeros(capacity),
        np.zeros(capacity),
        last_cluster,
        np.full(2 * point_count, np.nan),
    )


@jit_inline
def _is_branch(
    selection: ClusterSelectionOptions,
    rows: RowWeights,
    sizes: Float64Array,
    start: int,
    point_count: int,
    node: int,
    height: float,
) -> bool:
    """Return whether `node` is large enough for a cluster, and still connected below `height`."""
    if sizes[node] < selection.min_cluster_size:
        return False
    return bool(node >= point_count or rows.core_distances[start + node] < height)


@jit_no_alloc
def _count_branches(
    tree: Dendrogram,
    start: int,
    point_count: int,
    selection: ClusterSelectionOptions,
    rows: RowWeights,
    sizes: Float64Array,
    branch_counts: Int64Array,
) -> float:
    """Set each node's total weight and the number of branches it splits into. Return the total."""
    for row in range(point_count):
        sizes[row] = rows.weights[start + row]
    for merge in range(point_count - 1):
        node, height = point_count + merge, tree.height[start + merge]
        for child in (tree.left[start + merge], tree.right[start + merge]):
            sizes[node] += sizes[child]
            if child >= point_count and tree.height[start + child - point_count] == height:
                branch_counts[node] += branch_counts[child]
            else:
                branch_counts[node] += _is_branch(
                    selection, rows, sizes, start, point_count, child, height
                )
    return float(sizes[2 * point_count - 2]) if point_count else 0.0


@jit_no_alloc
def _condense_tree(
    tree: Dendrogram,
    start: int,
    point_count: int,
    selection: ClusterSelectionOptions,
    rows: RowWeights,
    sizes: Float64Array,
    branch_counts: Int64Array,
    clusters: _CondensedTree,
) -> int:
    """Fill `clusters` top-down, and return the number of clusters."""
    cluster_count = 1
    clusters.birth[0] = np.inf
    for merge in range(point_count - 2, -1, -1):
        node, height = point_count + merge, tree.height[start + merge]
        cluster = clusters.last_cluster[node]
        for child in (tree.left[start + merge], tree.right[start + merge]):
            clusters.last_cluster[child], clusters.exit_height[child] = (
                cluster,
                clusters.exit_height[node],
            )
            if not np.isnan(clusters.exit_height[node]):
                continue
            if child >= point_count and tree.height[start + child - point_count] == height:
                branch_counts[child] = branch_counts[node]
                continue
            size = sizes[child]
            if not _is_branch(selection, rows, sizes, start, point_count, child, height):
                clusters.exit_height[child] = height
            elif branch_counts[node] > 1:
                clusters.parent[cluster_count], clusters.birth[cluster_count] = cluster, height
                clusters.last_cluster[child] = cluster_count
                cluster_count += 1
            else:
                continue
            clusters.stability[cluster] += size * (1 / height - 1 / clusters.birth[cluster])
    for row in range(point_count):
        if np.isnan(clusters.exit_height[row]):  # its weight alone reaches `min_cluster_size`
            cluster, height = clusters.last_cluster[row], rows.core_distances[start + row]
            clusters.exit_height[row] = height
            clusters.stability[cluster] += sizes[row] * (1 / height - 1 / clusters.birth[cluster])
    return cluster_count


@jit_no_alloc
def _select_stable_clusters(
    clusters: _CondensedTree,
    selection: ClusterSelectionOptions,
    descendant_stability: Float64Array,
    is_selected: BoolArray,
) -> None:
    """Set `is_selected` for each cluster that is preferred to its descendants."""
    for cluster in range(len(is_selected) - 1, -1, -1):
        stability = clusters.stability[cluster]
        is_selected[cluster] = (
            descendant_stability[cluster] == 0
            if selection.selects_leaves
            else stability >= descendant_stability[cluster]
        )
        if cluster:
            descendant_stability[clusters.parent[cluster]] += max(
                stability, descendant_stability[cluster]
            )
    for cluster in range(1, len(is_selected)):
        if clusters.birth[cluster] < selection.epsilon:
            is_selected[clusters.parent[cluster]] = True
    is_selected[0] = is_selected[0] and selection.allow_root


@jit_no_alloc
def _label_points(
    clusters: _CondensedTree,
    is_selected: BoolArray,
    selected_ancestors: Int64Array,
    death_distances: Float64Array,
    membership: HDBSCANMembership,
    exit_heights: Float64Array,
    start: int,
    point_count: int,
) -> None:
    """Assign each row to the highest selected cluster that contains it."""
    for cluster in range(len(is_selected)):
        ancestor = selected_ancestors[clusters.parent[cluster]]
        selected_ancestors[cluster] = cluster if ancestor < 0 and is_selected[cluster] else ancestor
        if ancestor == clusters.parent[cluster]:
            death_distances[ancestor] = min(death_distances[ancestor], clusters.birth[cluster])
    for row in range(point_count):
        last_cluster = clusters.last_cluster[row]
        # Duplicates exit at height 0, which would give every other member probability 0.
        if clusters.exit_height[row] > 0:
            death_distances[last_cluster] = min(
                death_distances[last_cluster], clusters.exit_height[row]
            )
    for row in range(point_count):
        cluster, height = selected_ancestors[clusters.last_cluster[row]], clusters.exit_height[row]
        if cluster >= 0:
            membership.label[start + row] = cluster
            membership.birth_distance[start + row] = clusters.birth[cluster]
            membership.death_distance[start + row] = (
                death_distances[cluster] if death_distances[cluster] < np.inf else 0.0
            )
            is_direct = clusters.last_cluster[row] == cluster
            exit_heights[start + row] = height if is_direct else death_distances[cluster]
            has_max_density = height <= death_distances[cluster]
            membership.probability[start + row] = (
                1.0 if has_max_density else death_distances[cluster] / height
            )
