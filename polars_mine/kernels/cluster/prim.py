"""Minimum spanning trees by Prim's algorithm (1957), for any metric and in linear memory."""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.cluster.dendrogram import MergeEdges, record_edge
from polars_mine.kernels.common.minimum import find_argmin
from polars_mine.kernels.neighbors.distances import compute_pair_rdist, compute_rdists
from polars_mine.kernels.neighbors.points import (
    SPARSE_EUCLIDEAN,
    DistanceWorkspace,
    Points,
    create_distance_workspace,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import (
    TaskQueue,
    claim_task,
    is_cancelled,
    report_progress,
)
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt64Array


class _PrimFrontier(NamedTuple):
    """Arrays of shape (point_count,), whose prefix holds the points outside the tree."""

    row: Int64Array
    core_distances: Float64Array
    source: Int64Array  # the nearest row in the tree
    distances: Float64Array  # the reduced distance to `source`
    distance_bits: UInt64Array  # a view of `distances`
    workspace: Float64Array


@kernel
def run_prim(
    points: Points, core_distances: Float64Array, edges: MergeEdges, task_queue: TaskQueue
) -> None:
    """Write each group's spanning tree to `edges`, with reduced distances as heights.

    `core_distances`, of shape (point_count,), bounds the weight of a point's edges from below. It
    and
    `points` are permuted in place. There is one task per group.
    """
    scratch = create_distance_workspace(points, points)
    group = claim_task(task_queue)
    while group >= 0:
        start, point_count = (
            points.group_offsets[group],
            points.group_offsets[group + 1] - points.group_offsets[group],
        )
        distances, group_core_distances = (
            np.full(point_count, math.inf),
            core_distances[start : start + point_count],
        )
        frontier = _PrimFrontier(
            np.arange(point_count),
            group_core_distances,
            np.full(point_count, 0),
            distances,
            distances.view(np.uint64),
            np.zeros(point_count),
        )
        _grow_tree(points, start, frontier, edges, scratch, task_queue)
        group = claim_task(task_queue)


@jit_no_alloc
def _grow_tree(
    points: Points,
    start: int,
    frontier: _PrimFrontier,
    edges: MergeEdges,
    scratch: DistanceWorkspace,
    task_queue: TaskQueue,
) -> None:
    point_count = len(frontier.row)
    for remaining_count in range(point_count - 1, 0, -1):
        if is_cancelled(task_queue):
            return
        if len(points.group_offsets) == 2:
            report_progress(
                task_queue,
                point_count * point_count - remaining_count * remaining_count,
                point_count * point_count,
            )
        added_row, new_distances = (
            frontier.row[remaining_count],
            frontier.workspace[:remaining_count],
        )
        if points.metric.formula < SPARSE_EUCLIDEAN:
            compute_rdists(points, start + remaining_count, points, start, new_distances, scratch)
        else:  # ragged rows cannot be swapped, so they are read by index
            for i in range(remaining_count):
                new_distances[i] = compute_pair_rdist(
                    points, start + added_row, points, start + frontier.row[i], scratch
                )
        _relax_edges(frontier, new_distances, added_row, frontier.core_distances[remaining_count])
        nearest_index = find_argmin(frontier.distance_bits[:remaining_count])
        record_edge(
            edges,
            start + point_count - 1 - remaining_count,
            frontier.source[nearest_index],
            frontier.row[nearest_index],
            frontier.distances[nearest_index],
        )
        _swap_points(points, start, frontier, nearest_index, remaining_count - 1)


@jit_no_alloc
def _relax_edges(
    frontier: _PrimFrontier, new_distances: Float64Array, added_row: int, added_core_distance: float
) -> None:
    core_distances, source, distances = frontier.core_distances, frontier.source, frontier.distances
    for i in range(len(new_distances)):
        min_weight = (
            core_distances[i] if core_distances[i] > added_core_distance else added_core_distance
        )
        weight = new_distances[i] if new_distances[i] > min_weight else min_weight
        is_improved = weight < distances[i]
        source[i] = added_row if is_improved else source[i]
        distances[i] = weight if is_improved else distances[i]


@jit_inline
def _swap_points(
    points: Points, start: int, frontier: _PrimFrontier, first: int, second: int
) -> None:
    frontier.row[first], frontier.row[second] = frontier.row[second], frontier.row[first]
    frontier.core_distances[first], frontier.core_distances[second] = (
        frontier.core_distances[second],
        frontier.core_distances[first],
    )
    frontier.source[first], frontier.distances[first] = (
        frontier.source[second],
        frontier.distances[second],
    )
    for axis in range(points.rows.shape[1]):
        first_value, second_value = (
            points.rows[start + first, axis],
            points.rows[start + second, axis],
        )
        points.rows[start + first, axis] = points.columns[axis, start + first] = second_value
        points.rows[start + second, axis] = first_value
