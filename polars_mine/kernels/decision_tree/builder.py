"""Tree growth by exact binary splits (CART; Breiman, Friedman, Olshen and Stone, 1984)."""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.decision_tree.buckets import (
    build_histogram,
    read_histogram_buckets,
    read_sorted_buckets,
)
from polars_mine.kernels.decision_tree.feature_choice import (
    choose_feature,
    compute_split_information,
)
from polars_mine.kernels.decision_tree.node_statistics import summarize_classes, summarize_values
from polars_mine.kernels.decision_tree.nominal_splits import (
    find_multiway_split,
    find_nominal_split,
    get_side_index,
)
from polars_mine.kernels.decision_tree.oblique_splits import project_rows
from polars_mine.kernels.decision_tree.ordered_splits import (
    find_histogram_split,
    find_ordered_split,
)
from polars_mine.kernels.decision_tree.state import (
    GAIN_RATIO,
    MISSING,
    PROJECTED,
    VARIANCE,
    GrowthOptions,
    NodeStatistics,
    Record,
    TreeFeatures,
    TreeTarget,
    TreeWorkspace,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import atomic_fetch_add
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled, report_progress
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Int64Array,
    RecordArray,
    UInt8Array,
    UInt32Array,
)

NODE_COUNT, LEAF_ROW_COUNT, COMBINATION_COUNT = 0, 1, 2


class GrowthState(NamedTuple):
    """State shared by all threads. Node indices depend on thread scheduling."""

    nodes: RecordArray
    root_spans: Float64Array  # (roots, features): the `span` of each feature at the root
    counters: Int64Array  # indexed by NODE_COUNT, LEAF_ROW_COUNT and COMBINATION_COUNT
    combinations: Float64Array  # (oblique splits, 2, features): `coefficients` and `sizes`
    min_task_rows: int  # a child becomes a task only if both children have this many rows


@kernel_no_alloc
def grow_nodes(
    state: GrowthState,
    features: TreeFeatures,
    target: TreeTarget,
    options: GrowthOptions,
    workspace: TreeWorkspace,
    stack_size: int,
    task_queue: TaskQueue,
) -> int:
    """Grow the nodes `workspace.stack[:stack_size]` depth first, and return the new stack size.

    A nonzero result means that the top node is large enough to pass to another thread.
    `state.nodes` is a preallocated array of `NODE_DTYPE`. Each node's range of `features.orders` is
    partitioned in place.
    """
    while stack_size > 0 and not is_cancelled(task_queue):
        stack_size -= 1
        parent = workspace.stack[stack_size]
        node = state.nodes[parent]
        left_count = _split_node(
            node, state.root_spans[node.root], features, target, options, workspace, task_queue
        )
        if left_count == 0:
            row_count = node.end - node.start
            leaf_row_count = atomic_fetch_add(state.counters, LEAF_ROW_COUNT, row_count) + row_count
            report_progress(task_queue, leaf_row_count, features.values.shape[1])
            continue
        left_index = atomic_fetch_add(state.counters, NODE_COUNT, 2)
        left, right = state.nodes[left_index], state.nodes[left_index + 1]
        left.start, right.end = node.start, node.end
        left.end = right.start = node.start + left_count
        left.root = right.root = node.root
        left.parent = right.parent = parent
        left.depth = right.depth = node.depth + 1
        if workspace.node.splits[node.feature].has_more_branches:
            right.is_continuation, right.feature, right.depth = True, node.feature, node.depth
        if features.order_indices[node.feature] == PROJECTED:
            node.combination = atomic_fetch_add(state.counters, COMBINATION_COUNT, 1)
            copy_array(state.combinations[node.combination, 0], workspace.oblique.coefficients)
            copy_array(state.combinations[node.combination, 1], workspace.oblique.sizes)
        workspace.stack[stack_size], workspace.stack[stack_size + 1] = left_index, left_index + 1
        stack_size += 2
        if min(left_count, right.end - right.start) >= state.min_task_rows:
            return stack_size
    return 0


@jit_inline
def _split_node(
    node: Record,
    root_spans: Float64Array,
    features: TreeFeatures,
    target: TreeTarget,
    options: GrowthOptions,
    workspace: TreeWorkspace,
    task_queue: TaskQueue,
) -> int:
    """Fill `node` and partition its rows. Return the left child's row count, or 0 for a leaf."""
    buffers, categories, counts = workspace.node, workspace.categories, workspace.class_counts
    start, end = node.start, node.end
    rows = features.orders[0][start:end]
    if options.criterion == VARIANCE:
        statistics = summarize_values(node, rows, target, options, counts)
    else:
        statistics = summarize_classes(node, rows, target, options, buffers, counts)
    first_feature, end_feature = node.feature, node.feature + 1
    node.feature = -1
    if not node.is_continuation:
        first_feature, end_feature = 0, len(buffers.splits)
        is_too_small = statistics.row_count // 2 < options.min_leaf_size
        if node.impurity == 0 or is_too_small or node.depth >= options.max_depth:
            return 0
    for feature in range(first_feature, end_feature):
        if is_cancelled(task_queue):
            return 0
        split = buffers.splits[feature]
        _find_feature_split(
            feature, start, rows, features, target, statistics, options, workspace, split
        )
        if statistics.is_weighted and options.criterion == GAIN_RATIO:
            _set_weighted_information(
                feature, rows, features, target, statistics, options, workspace
            )
        if node.parent < 0:
            root_spans[feature] = split.span
    best_feature = first_feature
    if not node.is_continuation:
        best_feature = choose_feature(buffers.splits, root_spans, statistics, options.min_gain)
    if best_feature < 0:
        return 0
    split = buffers.splits[best_feature]
    node.feature, node.threshold = best_feature, split.threshold
    node.missing_left = split.missing_left
    sides = categories.sides[features.side_offsets[best_feature] :]
    node.has_missing = _mark_left_rows(
        split, rows, features.values[best_feature], sides, buffers.goes_left
    )
    for i in range(len(features.orders)):
        _partition_rows(features.orders[i][start:end], buffers.goes_left, buffers.right_rows)
    return int(split.left_count)


@jit_inline
def _find_feature_split(
    feature: int,
    start: int,
    rows: UInt32Array,
    features: TreeFeatures,
    target: TreeTarget,
    statistics: NodeStatistics,
    options: GrowthOptions,
    workspace: TreeWorkspace,
    split: Record,
) -> None:
    """Write the best split of `rows` on `feature` to `split`."""
    buffers, categories, counts = workspace.node, workspace.categories, workspace.class_counts
    side_offset = features.side_offsets[feature]
    is_ordered = features.side_offsets[feature + 1] == side_offset
    order_index = features.order_indices[feature]
    if order_index != 0:
        if order_index != PROJECTED:
            order = features.orders[order_index][start : start + len(rows)]
        elif project_rows(rows, features, target, statistics, buffers.labels, workspace.oblique):
            order = workspace.oblique.order[: len(rows)]
        else:
            split.gain = -math.inf
            return
        bucket_count = read_sorted_buckets(
            features.values[feature],
            order,
            target,
            statistics,
            buffers.class_labels,
            buffers.buckets,
        )
    else:
        levels, band_bits = features.levels[feature], features.band_bits[feature]
        band_mask = build_histogram(
            features.bins[feature], band_bits, rows, target, statistics, buffers
        )
        if is_ordered and features.is_complete[feature] and statistics.criterion != VARIANCE:
            find_histogram_split(
                levels, band_bits, band_mask, buffers.histogram, statistics, counts, split
            )
            return
        bucket_count = int(
            read_histogram_buckets(levels, band_bits, band_mask, statistics.label_count, buffers)
        )
    buckets = buffers.buckets[:bucket_count]
    if is_ordered:
        find_ordered_split(buckets, buffers.scratch_buckets, statistics, counts, split)
        if order_index == PROJECTED:
            split.gap = 0.0  # a single feature wins a tie
        return
    if options.is_multiway:
        find_multiway_split(buckets, statistics, counts, categories, side_offset, split)
    else:
        split.gain, split.left_count = find_nominal_split(
            buckets, buffers.scratch_buckets, statistics, counts, categories, side_offset
        )
    split.gap, split.threshold, split.missing_left = 0.0, math.nan, categories.sides[side_offset]


@jit_inline
def _set_weighted_information(
    feature: int,
    rows: UInt32Array,
    features: TreeFeatures,
    target: TreeTarget,
    statistics: NodeStatistics,
    options: GrowthOptions,
    workspace: TreeWorkspace,
) -> None:
    """Set the `information` of the feature's split, if it is binary."""
    split, goes_left = workspace.node.splits[feature], workspace.node.goes_left
    if split.gain == -math.inf or (options.is_multiway and math.isnan(split.threshold)):
        return
    sides, left_weight = workspace.categories.sides[features.side_offsets[feature] :], 0.0
    _mark_left_rows(split, rows, features.values[feature], sides, goes_left)
    for row in rows:
        left_weight += goes_left[row] * target.weights[row]
    split.information = max(
        compute_split_information(left_weight, statistics.weight), statistics.tolerance
    )


@jit_no_alloc
def _mark_left_rows(
    split: Record, rows: UInt32Array, values: Float64Array, sides: BoolArray, goes_left: UInt8Array
) -> bool:
    """Set `goes_left` for `rows`, and return whether any of their values is missing."""
    threshold, missing_left = split.threshold, split.missing_left
    is_nominal, has_missing = math.isnan(threshold), False
    for row in rows:
        value = values[row]
        if value == MISSING:
            goes_left[row], has_missing = missing_left, True
        else:
            goes_left[row] = sides[get_side_index(value)] if is_nominal else value <= threshold
    return has_missing


@jit_no_alloc
def _partition_rows(rows: UInt32Array, goes_left: UInt8Array, right_rows: UInt32Array) -> None:
    """Partition `rows` in place, left rows first. The loop is stable and branch-free."""
    left_count = right_count = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        is_left = np.uint64(goes_left[row])
        rows[left_count] = right_rows[right_count] = row
        left_count += is_left
        right_count += np.uint64(1) - is_left
    copy_array(rows[np.int64(left_count) :], right_rows[: np.int64(right_count)])
