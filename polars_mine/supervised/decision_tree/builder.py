"""Grows the trees of all groups in parallel, and prunes them."""

from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

import numpy as np
lazy from scipy.special import betaincinv

from polars_mine.core.groups import Groups
from polars_mine.core.parallel import get_thread_count, run_on_threads
from polars_mine.kernels.decision_tree.builder import (
    LEAF_ROW_COUNT,
    NODE_COUNT,
    GrowthState,
    grow_nodes,
)
from polars_mine.kernels.decision_tree.ordered_splits import fill_criterion_terms
from polars_mine.kernels.decision_tree.state import (
    NODE_DTYPE,
    GrowthOptions,
    TreeFeatures,
    TreeTarget,
    allocate_workspace,
)
from polars_mine.kernels.decision_tree.traversal import prune_splits
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, RecordArray

_MIN_VALUES_PER_TASK = 10_000
_TASKS_PER_THREAD = 16
_POLL_SECONDS = 0.1


def get_node_sizes(nodes: RecordArray) -> Int64Array:
    sizes: Int64Array = nodes["end"] - nodes["start"]
    return sizes


def grow_trees(
    features: TreeFeatures, target: TreeTarget, options: GrowthOptions, groups: Groups
) -> tuple[RecordArray, Float64Array]:
    """Return the nodes of one tree per nonempty group, ordered by group and then in preorder.

    Also return `GrowthState.combinations`.
    """
    feature_count, row_count = features.values.shape
    nonempty_groups = np.flatnonzero(groups.sizes)
    max_binary_depth = 32 if options.is_multiway else min(options.max_depth, 32)
    max_leaf_count = min(
        row_count // options.min_leaf_size, len(nonempty_groups) << max_binary_depth
    )
    nodes = np.zeros(2 * max_leaf_count + len(nonempty_groups), NODE_DTYPE)
    roots = nodes[: len(nonempty_groups)]
    roots["start"], roots["end"] = (
        groups.offsets[nonempty_groups],
        groups.offsets[nonempty_groups + 1],
    )
    roots["root"], roots["parent"] = np.arange(len(nonempty_groups)), -1
    root_spans = np.empty((len(nonempty_groups), feature_count))
    criterion_terms = np.empty(groups.sizes.max(initial=0) + 1)
    fill_criterion_terms(criterion_terms, options.criterion)
    min_task_rows = max(
        row_count // (_TASKS_PER_THREAD * get_thread_count()),
        _MIN_VALUES_PER_TASK // feature_count,
        1,
    )
    combinations = np.empty(
        (max_leaf_count if len(features.linear_features) else 0, 2, feature_count)
    )
    counters = np.array([len(nonempty_groups), 0, 0])
    state = GrowthState(nodes, root_spans, counters, combinations, min_task_rows)
    # Batch small trees, so that a task has about `min_task_rows` rows.
    batch_indices = roots["start"] // min_task_rows
    node_queue: SimpleQueue[Int64Array | None] = SimpleQueue()
    for pending_nodes in np.split(
        np.arange(len(nonempty_groups)), np.flatnonzero(np.diff(batch_indices)) + 1
    ):
        node_queue.put(pending_nodes)

    def run_worker(task_queue: TaskQueue) -> None:
        workspace = allocate_workspace(
            features, target.class_count, criterion_terms, len(criterion_terms) + min_task_rows
        )
        for pending_nodes in _iterate_node_batches(node_queue, task_queue):
            stack_size = len(pending_nodes)
            workspace.stack[:stack_size] = pending_nodes
            while stack_size := grow_nodes(
                state, features, target, options, workspace, stack_size, task_queue
            ):
                stack_size -= 1
                node_queue.put(workspace.stack[[stack_size]])
            if state.counters[LEAF_ROW_COUNT] == row_count:
                node_queue.put(None)

    run_on_threads(run_worker, task_count=get_thread_count(), cost=10 * features.values.size)
    nodes = nodes[: state.counters[NODE_COUNT]]
    return _select_nodes(nodes, np.argsort(nodes["start"] << 32 | nodes["depth"])), combinations


def _iterate_node_batches(
    node_queue: SimpleQueue[Int64Array | None], task_queue: TaskQueue
) -> Iterator[Int64Array]:
    """Yield batches of node indices until the sentinel None arrives or the job is cancelled."""
    while not is_cancelled(task_queue):
        with suppress(Empty):
            if (pending_nodes := node_queue.get(timeout=_POLL_SECONDS)) is None:
                node_queue.put(None)  # pass the sentinel to the next thread
                return
            yield pending_nodes


def _select_nodes(nodes: RecordArray, selected_indices: Int64Array) -> RecordArray:
    """Return `nodes[selected_indices]` with the parent indices remapped."""
    new_indices = np.full(len(nodes) + 1, -1)  # the last element maps the roots' parent, -1
    new_indices[selected_indices] = np.arange(len(selected_indices))
    selected_nodes: RecordArray = nodes.take(selected_indices)
    selected_nodes["parent"] = new_indices[selected_nodes["parent"]]
    return selected_nodes


def prune_trees(nodes: RecordArray, leaf_costs: Float64Array) -> RecordArray:
    """Return the smallest subtrees that minimize the sum of `leaf_costs` over their leaves."""
    parent = np.ascontiguousarray(nodes["parent"])
    is_split: BoolArray = nodes["feature"] >= 0
    # A multiway split is pruned as a whole.
    prune_splits(parent, np.where(nodes["is_continuation"], np.inf, leaf_costs), is_split)
    retained_indices = np.flatnonzero((parent < 0) | is_split[parent])
    retained_nodes = _select_nodes(nodes, retained_indices)
    retained_nodes["feature"][~is_split[retained_indices]] = -1
    return retained_nodes


def compute_complexity_cost(nodes: RecordArray, alpha: float) -> Float64Array:
    """Return each node's impurity times its fraction of the tree's weight, plus `alpha`."""
    sizes, is_root = nodes["weight"], nodes["parent"] < 0
    cost: Float64Array = nodes["impurity"] * sizes / sizes[is_root][np.cumsum(is_root) - 1] + alpha
    return cost


def estimate_pessimistic_errors(nodes: RecordArray, confidence: float) -> Float64Array:
    """Return each node's weight times the upper confidence limit of its error rate (C4.5)."""
    sizes, errors = nodes["weight"], nodes["error_weight"]
    expected_errors: Float64Array = sizes * betaincinv(errors + 1, sizes - errors, 1 - confidence)
    return expected_errors
