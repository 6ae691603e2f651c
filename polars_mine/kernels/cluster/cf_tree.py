"""BIRCH's clustering feature tree (Zhang, Ramakrishnan and Livny, 1996).

An entry holds a weight, a mean and the scatter about that mean, as in BETULA (Lang and Schubert,
2020). The original sums of squares suffer catastrophic cancellation far from the origin.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.common.sorting import sort_pairs
from polars_mine.kernels.kmeans.medians import compute_weighted_median
from polars_mine.kernels.kmeans.points import (
    compute_loss,
    compute_loss_difference,
    find_nearest_row,
)
from polars_mine.kernels.runtime.decorators import jit, jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import (
    TaskQueue,
    claim_task,
    is_cancelled,
    report_progress,
)
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

# Up to this many subclusters, each one contributes its nearest neighbor in any leaf to the median.
# Otherwise one outlier could set it, and give a threshold that merges all the other rows.
_SMALL_TREE_SIZE = 16
_NO_CHILD = -1
_ROOT, _NODE_COUNT, _SUBCLUSTER_COUNT = range(3)
_MAX_DEPTH = 64  # every node has at least two entries


class ClusteringFeatures(NamedTuple):
    """Summaries of sets of rows. A single row has its weight and a scatter of 0."""

    means: Float64Array  # shape (feature_count, column_count)
    weights: Float64Array  # shape (feature_count,)
    scatters: Float64Array  # the weighted sum of squared distances to the mean


class SubclusterBuffer(NamedTuple):
    """Output buffer for the subclusters of every group."""

    features: ClusteringFeatures
    offsets: Int64Array  # group g owns offsets[g]:offsets[g + 1], which is its capacity + 1
    counts: Int64Array  # shape (group_count,); capacity + 1 signals overflow
    thresholds: Float64Array  # shape (group_count,): maximum squared radius


class CFTree(NamedTuple):
    entries: ClusteringFeatures  # node n starts at entry n * node_capacity
    children: Int64Array  # child node of each entry, or `_NO_CHILD`
    entry_counts: Int64Array  # shape (node_count,)
    node_capacity: int  # branching factor + 1, since a node overflows before it splits
    state: Int64Array
    path: Int64Array  # the entries visited from the root during an insertion
    split_scores: Float64Array  # scratch values for a node split
    order: Int64Array


@jit
def _allocate_tree(capacity: int, column_count: int, node_capacity: int) -> CFTree:
    node_count = capacity // (_get_min_entry_count(node_capacity) - 1) + 2
    entry_count = node_count * node_capacity
    return CFTree(
        ClusteringFeatures(
            np.empty((entry_count, column_count)), np.empty(entry_count), np.empty(entry_count)
        ),
        np.empty(entry_count, np.int64),
        np.empty(node_count, np.int64),
        node_capacity,
        np.empty(3, np.int64),
        np.empty(_MAX_DEPTH, np.int64),
        np.empty(node_capacity),
        np.empty(node_capacity, np.int64),
    )


@jit_inline
def _get_min_entry_count(node_capacity: int) -> int:
    return max(2, node_capacity // 4)


@jit_inline
def _clear_tree(tree: CFTree) -> None:
    (
        tree.state[_ROOT],
        tree.state[_NODE_COUNT],
        tree.state[_SUBCLUSTER_COUNT],
        tree.entry_counts[0],
    ) = 0, 1, 0, 0


@jit_no_alloc
def _copy_feature(
    target: ClusteringFeatures, target_index: int, source: ClusteringFeatures, source_index: int
) -> None:
    copy_array(target.means[target_index], source.means[source_index])
    target.weights[target_index], target.scatters[target_index] = (
        source.weights[source_index],
        source.scatters[source_index],
    )


@jit_inline
def _compute_merged_scatter(
    target: ClusteringFeatures, target_index: int, source: ClusteringFeatures, source_index: int
) -> float:
    target_weight, source_weight = target.weights[target_index], source.weights[source_index]
    squared_distance = compute_loss(target.means[target_index], source.means[source_index], False)
    return float(
        target.scatters[target_index]
        + source.scatters[source_index]
        + source_weight / (target_weight + source_weight) * target_weight * squared_distance
    )


@jit_inline
def _compute_merged_squared_radius(
    target: ClusteringFeatures, target_index: int, source: ClusteringFeatures, source_index: int
) -> float:
    weight = target.weights[target_index] + source.weights[source_index]
    return float(_compute_merged_scatter(target, target_index, source, source_index) / weight)


@jit_no_alloc
def _merge_feature(
    target: ClusteringFeatures, target_index: int, source: ClusteringFeatures, source_index: int
) -> None:
    target.scatters[target_index] = _compute_merged_scatter(
        target, target_index, source, source_index
    )
    target.weights[target_index] += source.weights[source_index]
    weight_fraction, mean = (
        source.weights[source_index] / target.weights[target_index],
        target.means[target_index],
    )
    for column in range(len(mean)):
        mean[column] += weight_fraction * (source.means[source_index, column] - mean[column])


@jit_inline
def _add_entry(tree: CFTree, node: int) -> int:
    tree.entry_counts[node] += 1
    return int(node * tree.node_capacity + tree.entry_counts[node] - 1)


@jit_inline
def _add_node(tree: CFTree) -> int:
    node = int(tree.state[_NODE_COUNT])
    tree.state[_NODE_COUNT] += 1
    tree.entry_counts[node] = 0
    return node


@jit_no_alloc
def _summarize_node(tree: CFTree, entry: int, node: int) -> None:
    """Make `entry` the parent of `node`, with the merged feature of its entries."""
    first_entry = node * tree.node_capacity
    tree.children[entry] = node
    _copy_feature(tree.entries, entry, tree.entries, first_entry)
    for member in range(first_entry + 1, first_entry + tree.entry_counts[node]):
        _merge_feature(tree.entries, entry, tree.entries, member)


@jit_no_alloc
def _find_farthest_pair(means: Float64Array) -> tuple[int, int]:
    """Return the indices of the two most distant rows of `means`, in ascending order."""
    left, right, max_squared_distance = 0, 1, 0.0
    for index in range(len(means)):
        for other_index in range(index):
            squared_distance = compute_loss(means[index], means[other_index], False)
            if squared_distance > max_squared_distance:
                left, right, max_squared_distance = other_index, index, squared_distance
    # The distances from an extreme row may round to one value, so compare their differences.
    for index in range(len(means)):
        if compute_loss_difference(means[left], means[index], means[right], False) > 0:
            right = index
        elif compute_loss_difference(means[right], means[index], means[left], False) > 0:
            left = index
    return min(left, right), max(left, right)


@jit_no_alloc
def _split_node(tree: CFTree, node: int) -> int:
    """Split a full node around its two most distant entries. Return the new sibling."""
    node_capacity, first_entry = tree.node_capacity, node * tree.node_capacity
    means = tree.entries.means[first_entry : first_entry + node_capacity]
    left, right = _find_farthest_pair(means)
    left_count = 0
    for index in range(node_capacity):
        # Sort by projection, which keeps its precision when `left` or `right` is extreme.
        projection = 0.0
        for column in range(means.shape[1]):
            projection += means[index, column] * (means[right, column] - means[left, column])
        tree.split_scores[index], tree.order[index] = projection, index
        left_count += compute_loss_difference(means[index], means[left], means[right], False) <= 0
    # A minimum entry count bounds the depth and the node count.
    left_count = min(
        max(left_count, _get_min_entry_count(node_capacity)),
        node_capacity - _get_min_entry_count(node_capacity),
    )
    sort_pairs(tree.split_scores, tree.order)
    for rank in range(node_capacity):
        tree.split_scores[tree.order[rank]] = rank
    sibling, tree.entry_counts[node] = _add_node(tree), 0
    for index in range(node_capacity):
        entry = _add_entry(tree, node if tree.split_scores[index] < left_count else sibling)
        _copy_feature(tree.entries, entry, tree.entries, first_entry + index)
        tree.children[entry] = tree.children[first_entry + index]
    return sibling


@jit_no_alloc
def _insert_feature(
    tree: CFTree, source: ClusteringFeatures, source_index: int, threshold: float
) -> None:
    entries, node, depth, entry = tree.entries, tree.state[_ROOT], 0, -1
    while tree.entry_counts[node] > 0:
        first_entry = node * tree.node_capacity
        means = entries.means[first_entry : first_entry + tree.entry_counts[node]]
        entry = first_entry + find_nearest_row(means, source.means[source_index], -1, False)
        if tree.children[entry] == _NO_CHILD:
            break
        _merge_feature(entries, entry, source, source_index)
        tree.path[depth], node = entry, tree.children[entry]
        depth += 1
    if (
        entry >= 0
        and _compute_merged_squared_radius(entries, entry, source, source_index) <= threshold
    ):
        _merge_feature(entries, entry, source, source_index)
        return
    entry = _add_entry(tree, node)
    _copy_feature(entries, entry, source, source_index)
    tree.children[entry] = _NO_CHILD
    tree.state[_SUBCLUSTER_COUNT] += 1
    while tree.entry_counts[node] == tree.node_capacity:
        sibling = _split_node(tree, node)
        depth -= 1
        if depth < 0:
            tree.state[_ROOT] = _add_node(tree)
        entry = tree.path[depth] if depth >= 0 else _add_entry(tree, tree.state[_ROOT])
        _summarize_node(tree, entry, node)
        node = entry // tree.node_capacity
        _summarize_node(tree, _add_entry(tree, node), sibling)


@jit_no_alloc
def _collect_subclusters(tree: CFTree, target: ClusteringFeatures, start: int) -> int:
    """Copy the leaf entries to `target` from index `start`. Return the end index."""
    end = start
    for node in range(tree.state[_NODE_COUNT]):
        for entry in range(
            node * tree.node_capacity, node * tree.node_capacity + tree.entry_counts[node]
        ):
            if tree.children[entry] == _NO_CHILD:
                _copy_feature(target, end, tree.entries, entry)
                end += 1
    return end


@jit_no_alloc
def _find_min_joint_radius(tree: CFTree, entry: int) -> float:
    """Return the minimum squared radius of subcluster `entry` merged with any other one."""
    min_squared_radius = np.inf
    for node in range(tree.state[_NODE_COUNT]):
        for other_index in range(
            node * tree.node_capacity, node * tree.node_capacity + tree.entry_counts[node]
        ):
            if other_index != entry and tree.children[other_index] == _NO_CHILD:
                min_squared_radius = min(
                    min_squared_radius,
                    _compute_merged_squared_radius(tree.entries, entry, tree.entries, other_index),
                )
    return min_squared_radius


@jit
def _compute_next_threshold(tree: CFTree, threshold: float) -> float:
    """Return a threshold at which about half of the subclusters can merge with a neighbor."""
    merge_radii, unit_weights = (
        np.empty(tree.state[_SUBCLUSTER_COUNT]),
        np.empty(tree.state[_SUBCLUSTER_COUNT]),
    )
    entries, count = tree.entries, 0
    for node in range(tree.state[_NODE_COUNT]):
        first_entry = node * tree.node_capacity
        means = entries.means[first_entry : first_entry + tree.entry_counts[node]]
        for index in range(len(means) if tree.children[first_entry] == _NO_CHILD else 0):
            other_index = find_nearest_row(means, means[index], index, False)
            merge_radii[count] = _compute_merged_squared_radius(
                entries, first_entry + index, entries, first_entry + other_index
            )
            if len(merge_radii) <= _SMALL_TREE_SIZE:
                merge_radii[count] = max(
                    _find_min_joint_radius(tree, first_entry + index), 1.25 * threshold
                )
            unit_weights[count] = 1.0
            count += merge_radii[count] > threshold
    return (
        compute_weighted_median(merge_radii[:count], unit_weights[:count])
        if count
        else 1.25 * threshold
    )


@kernel
def build_cf_trees(
    items: ClusteringFeatures,
    offsets: Int64Array,
    result: SubclusterBuffer,
    branching_factor: int,
    can_rebuild: bool,
    task_queue: TaskQueue,
) -> None:
    """Insert each group's `items` into a tree in order, and write its leaf entries to `result`.

    Group g is `items[offsets[g]:offsets[g + 1]]`, and is one task. On overflow, a group raises its
    threshold and rebuilds its tree if `can_rebuild`, and stops otherwise.
    """
    group = claim_task(task_queue)
    while group >= 0:
        start, threshold = result.offsets[group], result.thresholds[group]
        capacity = result.offsets[group + 1] - start - 1
        tree = _allocate_tree(capacity + 1, items.means.shape[1], branching_factor + 1)
        _clear_tree(tree)
        item, reinsert_index, reinsert_end = offsets[group], start, start
        while not is_cancelled(task_queue):
            if reinsert_index < reinsert_end:
                _insert_feature(tree, result.features, reinsert_index, threshold)
                reinsert_index += 1
            elif tree.state[_SUBCLUSTER_COUNT] > capacity and can_rebuild:
                threshold = _compute_next_threshold(tree, threshold)
                reinsert_index, reinsert_end = (
                    start,
                    _collect_subclusters(tree, result.features, start),
                )
                _clear_tree(tree)
            elif tree.state[_SUBCLUSTER_COUNT] <= capacity and item < offsets[group + 1]:
                _insert_feature(tree, items, item, threshold)
                item += 1
                if len(offsets) == 2:
                    report_progress(task_queue, item, offsets[1])
            else:
                break
        result.counts[group] = _collect_subclusters(tree, result.features, start) - start
        result.thresholds[group] = threshold
        group = claim_task(task_queue)
