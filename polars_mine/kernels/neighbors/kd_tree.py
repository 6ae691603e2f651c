"""One k-d tree per group, stored in shared arrays. `build_kd_forest` builds them.

See Bentley (1975), "Multidimensional binary search trees used for associative searching".

Nodes are numbered in preorder: the children of an internal node are `node + 1` and `right[node]`,
so a reverse pass visits children before their parent. A split assigns half of the leaves, all full,
to the left child, so the depth is below 64 for any data.

Positions (`start`, `stop`, `rows`, `columns`) are in tree order, and `order` maps them to point
indices. Each group keeps its range of positions.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array

MAX_TREE_DEPTH = 64  # also the capacity of a traversal stack
LEAVES_PER_TASK = 64
_VARIANCE_SAMPLE_SIZE = 128


class KDNodes(NamedTuple):
    """The nodes of all trees. The first axis of each array is the node."""

    start: Int64Array  # a node covers the positions start:stop
    stop: Int64Array
    right: Int64Array  # -1 for a leaf
    axis: Int64Array  # the split axis of an internal node
    min_point: Int64Array  # the minimum point index in the node, for breaking ties
    lower: Float64Array  # shape (node_count, width); the minimum bounding box
    upper: Float64Array


class KDForest(NamedTuple):
    nodes: KDNodes
    roots: Int64Array  # group g has the nodes roots[g]:roots[g + 1], root first; none if empty
    leaves: Int64Array  # node indices, ascending
    order: UInt32Array  # the point index at each position
    rows: Float64Array  # shape (point_count, width), C order
    columns: Float64Array  # transposed and padded, as in `Points`


@kernel
def split_nodes(
    nodes: KDNodes,
    order: UInt32Array,
    rows: Float64Array,
    frontier: Int64Array,
    leaf_size: int,
    max_unsplit_size: int,
    task_queue: TaskQueue,
) -> None:
    """Recursively split each node of `frontier` that has more than `max_unsplit_size` points.

    `rows` has shape (point_count, width), in C order and point order. `order` is permuted in place.
    A task is one node of `frontier`.
    """
    stack, moments = np.empty(MAX_TREE_DEPTH, np.int64), np.empty((2, rows.shape[1]))
    task = claim_task(task_queue)
    while task >= 0:
        stack[0], stack_size = frontier[task], 1
        keys = np.empty(nodes.stop[stack[0]] - nodes.start[stack[0]])
        while stack_size > 0 and not is_cancelled(task_queue):
            stack_size -= 1
            node = stack[stack_size]
            start, stop = nodes.start[node], nodes.stop[node]
            if stop - start <= max_unsplit_size:
                continue
            left_leaf_count = ((stop - start - 1) // leaf_size + 2) // 2
            split_position, right = start + left_leaf_count * leaf_size, node + 2 * left_leaf_count
            if rows.shape[1] > 0:
                nodes.axis[node] = partition_points(
                    rows, order[start:stop], split_position - start, keys, moments
                )
            nodes.right[node] = right
            nodes.start[node + 1], nodes.stop[node + 1] = start, split_position
            nodes.start[right], nodes.stop[right] = split_position, stop
            stack[stack_size], stack[stack_size + 1] = right, node + 1
            stack_size += 2
        task = claim_task(task_queue)


@jit_inline
def partition_points(
    rows: Float64Array,
    point_indices: UInt32Array,
    count: int,
    keys: Float64Array,
    moments: Float64Array,
) -> int:
    """Move the `count` lowest points on the axis of maximum variance first. Return that axis."""
    axis = _find_max_variance_axis(
        rows,
        point_indices,
        max(len(point_indices) // _VARIANCE_SAMPLE_SIZE, 3),
        moments[0],
        moments[1],
    )
    if axis < 0:
        axis = max(_find_max_variance_axis(rows, point_indices, 1, moments[0], moments[1]), 0)
    for i in range(len(point_indices)):
        keys[i] = rows[point_indices[i], axis]
    low, high = 0, len(point_indices)
    while low < count < high:
        pivot = _choose_pivot(keys[low:high])
        boundary = low + _partition_below(keys[low:high], point_indices[low:high], pivot)
        if boundary == low:  # the pivot is the minimum, so partition off its duplicates
            low += _partition_below(
                keys[low:high], point_indices[low:high], np.nextafter(pivot, math.inf)
            )
        elif boundary <= count:
            low = boundary
        else:
            high = boundary
    return axis


@jit_no_alloc
def _find_max_variance_axis(
    rows: Float64Array,
    point_indices: UInt32Array,
    step: int,
    sums: Float64Array,
    squares: Float64Array,
) -> int:
    """Return the axis of maximum variance over every `step`-th point, or -1 if all are equal."""
    origin, count = rows[point_indices[0]], (len(point_indices) + step - 1) // step
    for axis in range(len(origin)):
        sums[axis] = squares[axis] = 0.0
    for i in range(count):
        row = rows[point_indices[i * step]]
        for axis in range(len(origin)):
            difference = row[axis] - origin[axis]
            sums[axis] += difference
            squares[axis] += difference * difference
    best_axis, max_variance = -1, 0.0
    for axis in range(len(origin)):
        variance = squares[axis] - sums[axis] * sums[axis] / count
        if variance > max_variance:
            best_axis, max_variance = axis, variance
    return best_axis


@jit_inline
def _choose_pivot(keys: Float64Array) -> float:
    """Return the median of three `keys`, at irregular positions to resist periodic data."""
    size = len(keys)
    a, b, c = keys[size * 211 >> 10], keys[size * 499 >> 10], keys[size * 823 >> 10]
    return float(max(min(a, b), min(max(a, b), c)))


@jit_no_alloc
def _partition_below(keys: Float64Array, point_indices: UInt32Array, pivot: float) -> int:
    """Move the `keys` below `pivot` to the front and return their count (branch-free Lomuto)."""
    count = np.uint64(0)
    for i in range(len(keys)):
        key, point_index = keys[i], point_indices[i]
        keys[i], point_indices[i] = keys[count], point_indices[count]
        keys[count], point_indices[count] = key, point_index
        count += np.uint64(key < pivot)
    return int(np.int64(count))


@kernel
def fill_leaves(forest: KDForest, rows: Float64Array, task_queue: TaskQueue) -> None:
    """Copy `rows`, of shape (point_count, width), into tree order and compute the leaf boxes."""
    task = claim_task(task_queue)
    while task >= 0:
        for node in forest.leaves[task * LEAVES_PER_TASK : (task + 1) * LEAVES_PER_TASK]:
            _fill_leaf(forest, rows, node)
        task = claim_task(task_queue)


@jit_no_alloc
def _fill_leaf(forest: KDForest, rows: Float64Array, node: int) -> None:
    nodes = forest.nodes
    start, stop = nodes.start[node], nodes.stop[node]
    point_indices, block = forest.order[start:stop], forest.rows[start:stop]
    min_point = point_indices[0]
    for i in range(len(point_indices)):
        min_point = min(min_point, point_indices[i])
        for axis in range(rows.shape[1]):
            block[i, axis] = rows[point_indices[i], axis]
    nodes.min_point[node] = min_point
    for axis in range(rows.shape[1]):
        column, lower, upper = forest.columns[axis, start:stop], math.inf, -math.inf
        for i in range(len(column)):
            column[i] = block[i, axis]
            lower, upper = min(lower, column[i]), max(upper, column[i])
        nodes.lower[node, axis], nodes.upper[node, axis] = lower, upper


@kernel
def fit_boxes(nodes: KDNodes) -> None:
    """Set the box and `min_point` of each internal node from those of its children."""
    lower, upper = nodes.lower, nodes.upper
    for node in range(len(nodes.right) - 1, -1, -1):
        left, right = node + 1, nodes.right[node]
        if right >= 0:
            nodes.min_point[node] = min(nodes.min_point[left], nodes.min_point[right])
            for axis in range(lower.shape[1]):
                lower[node, axis] = min(lower[left, axis], lower[right, axis])
                upper[node, axis] = max(upper[left, axis], upper[right, axis])
