"""Traversals of fitted trees. Nodes are in preorder, so the left child of `i` is `i + 1`."""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import bisect_right
from polars_mine.kernels.decision_tree.state import MISSING
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array

ROWS_PER_TASK = 4096


class SplitArrays(NamedTuple):
    feature: Int64Array  # -1 at a leaf
    threshold: Float64Array  # NaN for a split on categories
    missing_left: BoolArray
    right_child: Int64Array
    offsets: Int64Array  # node i sends categories[offsets[i]:offsets[i + 1]] left
    categories: Float64Array  # ascending within a node
    term_offsets: Int64Array  # an oblique node i has the terms term_offsets[i]:term_offsets[i + 1]
    term_features: Int64Array
    coefficients: Float64Array


class PathConditions(NamedTuple):
    """The condition on the edge into each node. Sides are bits: 1 left, 2 right, 4 oblique."""

    parent: Int64Array  # -1 at a root
    feature: Int64Array
    side: Int64Array
    implied_sides: Int64Array  # the sides of ancestor conditions on this feature that it implies


@jit_inline
def _should_go_left(splits: SplitArrays, node: int, value: float) -> bool:
    if value == MISSING:
        return bool(splits.missing_left[node])
    if not math.isnan(splits.threshold[node]):
        return bool(value <= splits.threshold[node])
    left_categories = splits.categories[splits.offsets[node] : splits.offsets[node + 1]]
    upper_bound = bisect_right(left_categories, value)
    return bool(upper_bound > 0 and left_categories[upper_bound - 1] == value)


@jit_no_alloc
def _find_range_leaves(
    splits: SplitArrays, values: Float64Array, nodes: Int64Array, first_row: int
) -> None:
    has_terms = len(splits.coefficients) > 0
    for row in range(first_row, min(first_row + ROWS_PER_TASK, len(nodes))):
        node = nodes[row]
        while node >= 0 and splits.feature[node] >= 0:
            value = values[splits.feature[node], row]
            if has_terms and splits.term_offsets[node] < splits.term_offsets[node + 1]:
                value = 0.0
                for term in range(splits.term_offsets[node], splits.term_offsets[node + 1]):
                    value += splits.coefficients[term] * values[splits.term_features[term], row]
                value = value if math.isfinite(value) else MISSING
            is_left = _should_go_left(splits, node, value)
            node = node + 1 if is_left else splits.right_child[node]
        nodes[row] = node


@kernel
def find_leaves(
    splits: SplitArrays, values: Float64Array, nodes: Int64Array, task_queue: TaskQueue
) -> None:
    """Replace each root index in `nodes` by the leaf that the row reaches; -1 stays -1.

    `values` has shape (features, rows) and `nodes` (rows,). A task is `ROWS_PER_TASK` rows.
    """
    task = claim_task(task_queue)
    while task >= 0:
        _find_range_leaves(splits, values, nodes, task * ROWS_PER_TASK)
        task = claim_task(task_queue)


@kernel
def prune_splits(parent: Int64Array, leaf_costs: Float64Array, is_split: BoolArray) -> None:
    """Clear `is_split` in every subtree that costs at least as much as its root would as a leaf.

    All arrays have shape (nodes,). `parent` is -1 at a root.
    """
    subtree_costs = np.zeros(len(parent))
    for node in range(len(parent) - 1, -1, -1):
        is_split[node] = is_split[node] and subtree_costs[node] < leaf_costs[node]
        if parent[node] >= 0:
            subtree_costs[parent[node]] += (
                subtree_costs[node] if is_split[node] else leaf_costs[node]
            )
    for node in range(len(parent)):
        is_split[node] = is_split[node] and (parent[node] < 0 or is_split[parent[node]])


@kernel
def collect_rule_conditions(
    conditions: PathConditions,
    leaves: Int64Array,
    feature_count: int,
    ends: Int64Array,
    condition_nodes: Int64Array,
    task_queue: TaskQueue,
) -> None:
    """List the non-redundant conditions of each leaf in `condition_nodes`, root first.

    `leaves` and `ends` have shape (leaves,). The conditions of `leaves[i]` end at `ends[i]`. If
    `condition_nodes` is empty, write their count to `ends[i]` instead.
    """
    implied_sides, last_leaf = np.zeros(feature_count, np.int64), np.zeros(feature_count, np.int64)
    for i in range(len(leaves)):
        if is_cancelled(task_queue):
            return
        node, count = leaves[i], 0
        while conditions.parent[node] >= 0:
            feature = conditions.feature[node]
            if last_leaf[feature] != i:
                last_leaf[feature], implied_sides[feature] = i, 0
            if not implied_sides[feature] & conditions.side[node]:
                count += 1
                if len(condition_nodes):
                    condition_nodes[ends[i] - count] = node
            implied_sides[feature] |= conditions.implied_sides[node]
            node = conditions.parent[node]
        if not len(condition_nodes):
            ends[i] = count
