"""Connected components of the points within a radius, by the fastest method for each metric."""

from contextlib import suppress

import numpy as np

from polars_mine.core.arrays import argsort_stable
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.exceptions import LimitError
from polars_mine.kernels.common.union_find import compress_paths, union_pairs
from polars_mine.kernels.neighbors.points import GOWER, LEVENSHTEIN, Points
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.points import compute_max_rdist, gather_points
from polars_mine.neighbors.string_join import MAX_JOIN_RADIUS, link_similar_strings

_MIN_POINTS_FOR_JOIN = 1_000
_MIN_BLOCK_LABELS = 64
_MAX_BLOCKING_KEYS = 4


def label_components(
    points: Points, radius: float, approximation_seed: int | None = None
) -> Int64Array:
    """Label each point with its component, an arbitrary integer below the number of points."""
    if approximation_seed is not None:
        return _link_approximately(NeighborIndex(points, approximation_seed), radius)
    formula, is_large = points.metric.formula, len(points.rows) >= _MIN_POINTS_FOR_JOIN
    if is_large and formula == LEVENSHTEIN and radius < MAX_JOIN_RADIUS + 1:
        if (labels := link_similar_strings(points, int(radius))) is not None:
            return labels
    elif is_large and formula == GOWER and len(axes := _choose_blocking_axes(points, radius)):
        with suppress(LimitError):  # the points without labels match too many others to list
            return _link_within_blocks(points, radius, axes)
    return NeighborIndex(points).find_density_components(radius, 0).labels


def _link_approximately(index: NeighborIndex, radius: float) -> Int64Array:
    points, offsets = index.points, index.points.group_offsets
    labels = np.full(len(points.rows), -1)
    for group, vector_index in index.vector_indices.items():
        group_labels = vector_index.label_components(compute_max_rdist(points.metric, radius))
        labels[offsets[group] : offsets[group + 1]] = offsets[group] + group_labels
    rows = np.flatnonzero(labels < 0)
    labels[rows] = rows[label_components(gather_points(points, rows), radius)]
    return labels


def _choose_blocking_axes(points: Points, radius: float) -> Int64Array:
    """Return label columns of which two complete points within `radius` share a value, if any."""
    # Numbers are scaled to [0, 1], so only label codes are larger.
    label_counts = np.fmax.reduce(points.rows) + 1
    axes = np.flatnonzero((label_counts >= _MIN_BLOCK_LABELS) & (points.weights > 0))
    axes = axes[np.argsort(-label_counts[axes], kind="stable")[:_MAX_BLOCKING_KEYS]]
    is_sufficient = np.cumsum(points.weights[axes]) > _compute_mismatch_limit(points, radius)
    if not is_sufficient.any():
        return axes[:0]
    required_axes = axes[: is_sufficient.argmax() + 1]
    return axes if np.isnan(points.rows[:, required_axes]).any() else required_axes


def _compute_mismatch_limit(points: Points, radius: float) -> float:
    """Return an upper bound on the weight of the unequal labels of points within `radius`."""
    return radius * float(points.weights.sum()) * (1 + 1e-9)


def _link_within_blocks(points: Points, radius: float, axes: Int64Array) -> Int64Array:
    """Compare the points that share a label in one of `axes`, and those with too few labels."""
    parents, group_ids = np.arange(len(points.rows)), compute_group_ids(points.group_offsets)

    def link_pairs(left: Int64Array, right: Int64Array) -> None:
        union_pairs(parents, left, right, np.empty(len(left), np.bool_))

    def link_subset(rows: Int64Array, offsets: Int64Array | None = None) -> None:
        index = NeighborIndex(gather_points(points, rows, offsets))
        labels, representatives = index.find_density_components(radius, 0).labels, rows.copy()
        representatives[labels] = rows
        link_pairs(rows, representatives[labels])

    is_present = ~np.isnan(points.rows[:, axes])
    is_blocked = is_present @ points.weights[axes] > _compute_mismatch_limit(points, radius)
    if len(rows := np.flatnonzero(~is_blocked)):
        queries = gather_points(points, rows)
        groups, max_results = Groups.from_offsets(queries.group_offsets), 8 * len(parents)
        matches = NeighborIndex(points).find_within_radius(radius, queries, groups, max_results)
        link_pairs(rows[matches.query_indices], matches.points.astype(np.int64))
    link_subset(np.flatnonzero(is_blocked & ~is_present.all(axis=1)))
    for axis, has_label in zip(axes, is_present.T):
        rows = np.flatnonzero(has_label)
        rows = rows[argsort_stable(group_ids[rows], points.rows[rows, axis].astype(np.int64))]
        is_first = np.append(True, np.diff(points.rows[rows, axis]) != 0)
        is_first[1:] |= np.diff(group_ids[rows]) != 0
        is_shared = ~(is_first & np.append(is_first[1:], True))
        link_subset(rows[is_shared], np.flatnonzero(np.append(is_first[is_shared], True)))
    compress_paths(parents)
    return parents
