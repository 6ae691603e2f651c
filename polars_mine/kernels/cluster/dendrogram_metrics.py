"""The cophenetic correlation (Sokal and Rohlf, 1962) and F-measure (Larsen and Aone, 1999) of a
tree.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.cluster.dendrogram import Dendrogram, get_node_size
from polars_mine.kernels.cluster.distance_sums import sum_moments
from polars_mine.kernels.common.arrays import bisect_right
from polars_mine.kernels.neighbors.distances import compute_distances, compute_pair_distance
from polars_mine.kernels.neighbors.points import Points, create_distance_workspace
from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int64Array


class LeafOrder(NamedTuple):
    """The leaves from left to right, in arrays of shape (row_count,) indexed by position."""

    row: Int64Array
    merge: Int64Array  # the slot of the merge whose right subtree starts at this position
    end: Int64Array  # the position after that subtree


class ClassLabels(NamedTuple):
    labels: Int64Array  # shape (row_count,); -1 for a missing class
    group: Int64Array  # shape (class_count,); each class belongs to one group


@kernel
def order_leaves(
    tree: Dendrogram, offsets: Int64Array, leaf_order: LeafOrder, task_queue: TaskQueue
) -> None:
    """Fill `leaf_order`, with one task per group. `offsets` has shape (group_count + 1,)."""
    group = claim_task(task_queue)
    while group >= 0:
        start, point_count = offsets[group], offsets[group + 1] - offsets[group]
        first_indices = np.full(2 * point_count, start)
        for slot in range(start + point_count - 2, start - 1, -1):
            first = first_indices[point_count + slot - start]
            middle = first + get_node_size(tree, start, point_count, tree.left[slot])
            first_indices[tree.left[slot]], first_indices[tree.right[slot]] = first, middle
            leaf_order.merge[middle], leaf_order.end[middle] = slot, first + tree.size[slot]
        for row in range(point_count):
            leaf_order.row[first_indices[row]] = start + row
        group = claim_task(task_queue)


@kernel
def compute_cophenetic_sums(
    points: Points,
    heights: Float64Array,
    leaf_order: LeafOrder,
    sums: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Sum x, y, xx, yy and xy over the pairs of each point with the later points of its group.

    x is the distance and y the cophenetic distance, each shifted by a typical value of the group.
    `points` is in `leaf_order`, and `sums` has shape (point_count, 5). There is one task per point.
    """
    scratch, distances = create_distance_workspace(points, points), np.zeros(len(heights))
    index = claim_task(task_queue)
    while index >= 0:
        group = bisect_right(points.group_offsets, index) - 1
        start, stop = points.group_offsets[group], points.group_offsets[group + 1]
        origin = compute_pair_distance(points, start, points, stop - 1, scratch)
        compute_distances(points, index, points, index + 1, distances[index + 1 : stop], scratch)
        branch = index + 1
        while branch < stop:
            end, y = leaf_order.end[branch], heights[leaf_order.merge[branch]] - heights[stop - 2]
            distance_sum, squares = sum_moments(distances[branch:end], origin)
            x = distance_sum - origin * (end - branch)
            for column, term in enumerate(
                (x, y * (end - branch), squares, y * y * (end - branch), x * y)
            ):
                sums[index, column] += term
            branch = end
        index = claim_task(task_queue)


@kernel
def compute_best_f_scores(
    tree: Dendrogram,
    offsets: Int64Array,
    classes: ClassLabels,
    scores: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write each class's maximum F-score over the nodes of its group's `tree` to `scores`.

    `scores` has shape (class_count,). There is one task per class.
    """
    label = claim_task(task_queue)
    while label >= 0:
        group = classes.group[label]
        start, point_count = offsets[group], offsets[group + 1] - offsets[group]
        class_counts, labeled_counts = np.full(2 * point_count, 0), np.full(2 * point_count, 0)
        scores[label] = _compute_best_f(
            tree,
            start,
            classes.labels[start : start + point_count],
            label,
            class_counts,
            labeled_counts,
        )
        label = claim_task(task_queue)


@jit_no_alloc
def _compute_best_f(
    tree: Dendrogram,
    start: int,
    labels: Int64Array,
    label: int,
    class_counts: Int64Array,
    labeled_counts: Int64Array,
) -> float:
    point_count, size = len(labels), 0
    for row in range(point_count):
        class_counts[row], labeled_counts[row] = labels[row] == label, labels[row] >= 0
        size += class_counts[row]
    best_score = 2 / (1 + size)
    for merge in range(point_count - 1):
        left, right, node = tree.left[start + merge], tree.right[start + merge], point_count + merge
        class_counts[node], labeled_counts[node] = (
            class_counts[left] + class_counts[right],
            labeled_counts[left] + labeled_counts[right],
        )
        best_score = max(best_score, 2 * class_counts[node] / (labeled_counts[node] + size))
    return best_score
