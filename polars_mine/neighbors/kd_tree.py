"""Parallel construction of the k-d trees that `kernels.neighbors.kd_tree` defines."""

import numpy as np

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.parallel import get_thread_count, run_on_threads
from polars_mine.kernels.neighbors.kd_tree import (
    LEAVES_PER_TASK,
    KDForest,
    KDNodes,
    fill_leaves,
    fit_boxes,
    split_nodes,
)
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.points import allocate_columns


def build_kd_forest(
    rows: Float64Array, group_offsets: Int64Array, leaf_size: int = LANES
) -> KDForest:
    """Build one tree per group over `rows`, which must not contain NaN."""
    rows = np.ascontiguousarray(rows)
    point_count, width = rows.shape
    sizes = np.diff(group_offsets)
    roots = compute_offsets(np.maximum(2 * -(-sizes // leaf_size) - 1, 0))
    start, stop, axis, min_point = (np.zeros(roots[-1], np.int64) for _ in range(4))
    lower, upper = (np.empty((roots[-1], width)) for _ in range(2))
    nodes = KDNodes(start, stop, np.full(roots[-1], -1), axis, min_point, lower, upper)
    nonempty_roots = roots[:-1][sizes > 0]
    start[nonempty_roots], stop[nonempty_roots] = (
        group_offsets[:-1][sizes > 0],
        group_offsets[1:][sizes > 0],
    )
    order = np.arange(point_count, dtype=np.uint32)
    # Split the top levels one at a time, until there is a subtree for every thread.
    size_limits = [
        int(0.6 * point_count) >> size_limit
        for size_limit in range(get_thread_count().bit_length())
    ]
    for size_limit in (*size_limits, 0):
        max_unsplit_size = max(size_limit, leaf_size)
        frontier = np.flatnonzero((nodes.right < 0) & (stop - start > max_unsplit_size))
        arguments = nodes, order, rows, frontier, leaf_size, max_unsplit_size
        run_on_threads(
            split_nodes,
            *arguments,
            task_count=len(frontier),
            cost=point_count * (5 if size_limit else 25),
        )
    leaves = np.flatnonzero(nodes.right < 0)
    forest = KDForest(
        nodes, roots, leaves, order, np.empty(rows.shape), allocate_columns(point_count, width)
    )
    run_on_threads(
        fill_leaves, forest, rows, task_count=-(-len(leaves) // LEAVES_PER_TASK), cost=rows.size
    )
    fit_boxes(nodes)
    return forest


def build_incomplete_kd_forest(
    rows: Float64Array, group_offsets: Int64Array, *, widen_boxes: bool
) -> KDForest:
    """Build one tree per group over `rows`, in which NaN is at distance 0 from every value.

    With `widen_boxes`, a box is unbounded on each axis on which one of its points has NaN.
    """
    is_missing = np.isnan(rows)
    minima, maxima = (np.nan_to_num(bound.reduce(rows)) for bound in (np.fmin, np.fmax))
    # A placeholder below the other values makes the splits separate the missing ones.
    placeholders = np.nextafter(minima - (maxima - minima) / 4, -np.inf)
    forest = build_kd_forest(np.where(is_missing, placeholders, rows), group_offsets)
    forest.columns[:, : len(rows)][is_missing[forest.order].T] = np.nan
    if widen_boxes:
        is_unbounded = forest.nodes.lower == placeholders
        forest.nodes.lower[is_unbounded], forest.nodes.upper[is_unbounded] = -np.inf, np.inf
    return forest
