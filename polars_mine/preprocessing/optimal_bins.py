"""Selects the candidate edges for the bins of maximum information value, and refines them."""

from typing import NamedTuple

import numpy as np

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.memory import check_memory
from polars_mine.kernels.preprocessing.optimal_bins import (
    BinningProblem,
    BinningWorkspace,
    mark_optimal_cuts,
)
from polars_mine.kernels.preprocessing.quantile_bins import mark_quantiles
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, UInt32Array

_REFINEMENT_RADIUS = 4  # candidates on each side of a selected edge
_MAX_REFINEMENT_COUNT = 12
_MAX_REFINED_EDGES = 32  # per group; the search takes cubic time and memory in this


class BinConstraints(NamedTuple):
    bin_count: int
    min_sizes: Int64Array  # shape (group_count,)
    directions: tuple[int, ...]  # the values of `BinningProblem.direction` to choose from
    max_candidates: int


def find_optimal_bin_starts(
    values: Float64Array,
    is_event: UInt32Array,
    offsets: Int64Array,
    class_totals: Int64Array,
    constraints: BinConstraints,
    task_queue: TaskQueue,
) -> BoolArray:
    """Return the mask of the first row of each bin. `values` ascend within each group.

    The result is optimal among `max_candidates` quantile bins, which are all the distinct values
    unless there are more. It is then improved with ever closer candidates around its edges.
    """
    is_candidate, is_bin_start = np.zeros((2, len(values)), np.bool_)
    mark_quantiles(values, np.empty(0, np.int64), offsets, constraints.max_candidates, is_candidate)
    candidates, cumulative_events = np.flatnonzero(is_candidate), compute_offsets(is_event)
    is_candidate[1:] = values[1:] != values[:-1]
    is_candidate[offsets[offsets < len(values)]] = False
    all_cuts = np.flatnonzero(is_candidate)

    def select_cuts(rows: Int64Array) -> Int64Array:
        return _select_cuts(rows, cumulative_events, offsets, class_totals, constraints, task_queue)

    cuts = select_cuts(candidates)
    if len(candidates) < len(all_cuts):
        # Distances count distinct values, and each group has its own stride.
        cut_offsets = np.searchsorted(all_cuts, offsets)
        is_exact = np.diff(cut_offsets) < constraints.max_candidates
        strides = np.where(is_exact, 0, -(-np.diff(cut_offsets) // constraints.max_candidates))
        steps = np.arange(-_REFINEMENT_RADIUS, _REFINEMENT_RADIUS + 1)
        for _ in range(_MAX_REFINEMENT_COUNT):
            strides[np.diff(np.searchsorted(cuts, offsets)) > _MAX_REFINED_EDGES] = 0
            if not strides.any():
                break
            strides = np.where(strides > 1, -(-strides // 3), 0)
            group = (np.searchsorted(offsets, cuts, side="right") - 1)[:, None]
            indices = np.searchsorted(all_cuts, cuts)[:, None] + strides[group] * steps
            indices = indices.clip(cut_offsets[group], cut_offsets[group + 1] - 1)
            cuts = select_cuts(all_cuts[np.unique(indices)])
    is_bin_start[cuts] = True
    return np.asarray(is_bin_start)


def _select_cuts(
    candidates: Int64Array,
    cumulative_events: Int64Array,
    offsets: Int64Array,
    class_totals: Int64Array,
    constraints: BinConstraints,
    task_queue: TaskQueue,
) -> Int64Array:
    """Return the optimal subset of `candidates`, which are ascending row indices."""
    rows = np.sort(np.concatenate([offsets[:-1], candidates, offsets[1:]]))
    boundary_offsets = np.searchsorted(candidates, offsets) + 2 * np.arange(len(offsets))
    boundary_counts = np.diff(boundary_offsets)
    size = int(boundary_counts.max(initial=2))
    max_bin_count = int((np.diff(offsets) // constraints.min_sizes).max(initial=1))
    bin_count = min(constraints.bin_count, size - 1, max_bin_count)
    check_memory(
        8.0 * size * size * bin_count,
        f"Searching {size - 1:,} candidates for {bin_count:,} bins",
        "Reduce `max_candidates` or `bins`.",
    )
    workspace = BinningWorkspace(
        np.empty((size, size, bin_count)),
        np.empty((size, bin_count)),
        np.empty(size, np.int64),
        np.empty(size),
    )
    direction_count, events = len(constraints.directions), cumulative_events[rows]
    scores = np.zeros((direction_count, len(boundary_counts)))
    is_selected = np.zeros((direction_count, len(rows)), np.bool_)
    for index, direction in enumerate(constraints.directions):
        problem = BinningProblem(
            rows, events, boundary_offsets, class_totals, constraints.min_sizes, direction
        )
        mark_optimal_cuts(problem, workspace, scores[index], is_selected[index], task_queue)
    best_directions = np.repeat(scores.argmax(axis=0), boundary_counts)
    cuts: Int64Array = rows[is_selected[best_directions, np.arange(len(rows))]]
    return cuts
