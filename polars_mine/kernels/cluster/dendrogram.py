"""Builds dendrograms from merge edges with union-find (Müllner, 2011), and cuts them into clusters.

All arrays have shape (row_count,). A group of n rows has n slots for its n - 1 merges, so the group
offsets index both rows and merges. The last slot of each group is unused.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.union_find import find_root
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int32Array, Int64Array


class MergeEdges(NamedTuple):
    """Merges, each given by one row of either cluster. Row indices are relative to the group."""

    first: Int64Array
    second: Int64Array
    height: Float64Array


class Dendrogram(NamedTuple):
    """Merges in order. In a group of n rows, merge i creates node n + i; nodes below n are rows."""

    left: Int64Array
    right: Int64Array
    height: Float64Array
    size: Int64Array


def allocate_edges(row_count: int) -> MergeEdges:
    # NaN keeps each group's unused slot last when the edges are sorted by height.
    return MergeEdges(
        np.zeros(row_count, np.int64), np.zeros(row_count, np.int64), np.full(row_count, np.nan)
    )


@jit_inline
def record_edge(edges: MergeEdges, slot: int, first: int, second: int, height: float) -> None:
    edges.first[slot] = first
    edges.second[slot] = second
    edges.height[slot] = height


@jit_inline
def get_node_size(tree: Dendrogram, start: int, point_count: int, node: int) -> int:
    return 1 if node < point_count else int(tree.size[start + node - point_count])


@kernel
def number_nodes(
    edges: MergeEdges, offsets: Int64Array, tree: Dendrogram, task_queue: TaskQueue
) -> None:
    """Fill `tree` from `edges`, which are in merge order. There is one task per group."""
    group = claim_task(task_queue)
    while group >= 0:
        start, point_count = offsets[group], offsets[group + 1] - offsets[group]
        parent, node = np.arange(point_count), np.arange(point_count)
        for merge in range(point_count - 1):
            slot = start + merge
            first_root, second_root = (
                find_root(parent, edges.first[slot]),
                find_root(parent, edges.second[slot]),
            )
            first_size, second_size = (
                get_node_size(tree, start, point_count, node[first_root]),
                get_node_size(tree, start, point_count, node[second_root]),
            )
            tree.left[slot], tree.right[slot] = (
                min(node[first_root], node[second_root]),
                max(node[first_root], node[second_root]),
            )
            tree.size[slot] = first_size + second_size
            root = first_root if first_size >= second_size else second_root
            parent[first_root] = parent[second_root] = root
            node[root] = point_count + merge
        group = claim_task(task_queue)


@kernel
def cut_dendrogram(
    tree: Dendrogram,
    offsets: Int64Array,
    k: int,
    height: float,
    labels: Int32Array,
    task_queue: TaskQueue,
) -> None:
    """Cut each group's last `k` - 1 merges and those above `height`, and write the row `labels`.

    `offsets` has shape (group_count + 1,). There is one task per group.
    """
    group = claim_task(task_queue)
    while group >= 0:
        start, point_count = offsets[group], offsets[group + 1] - offsets[group]
        is_cut = np.zeros(2 * point_count, np.bool_)
        for merge in range(point_count - 1):
            slot = start + merge
            # Centroid and median linkage have inversions: a node is cut whenever one of its
            # children is.
            has_cut_child = is_cut[tree.left[slot]] or is_cut[tree.right[slot]]
            is_cut[point_count + merge] = (
                merge >= point_count - k or tree.height[slot] > height or has_cut_child
            )
        _label_subtrees(
            tree,
            start,
            is_cut,
            np.zeros(2 * point_count, np.int32),
            labels[start : start + point_count],
        )
        group = claim_task(task_queue)


@jit_no_alloc
def _label_subtrees(
    tree: Dendrogram, start: int, is_cut: BoolArray, node_labels: Int32Array, labels: Int32Array
) -> None:
    point_count, cluster_count = len(labels), 1
    for merge in range(point_count - 2, -1, -1):
        label = node_labels[point_count + merge]
        node_labels[tree.left[start + merge]] = label
        node_labels[tree.right[start + merge]] = (
            cluster_count if is_cut[point_count + merge] else label
        )
        cluster_count += is_cut[point_count + merge]
    for row in range(point_count):
        labels[row] = node_labels[row]
