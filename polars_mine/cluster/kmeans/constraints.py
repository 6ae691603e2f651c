"""Converts `labels`, `must_link` and `cannot_link` to components and a cannot-link graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.cluster.metrics.labels import encode_cluster_labels
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import Groups, compute_ranks_within_groups
from polars_mine.core.memory import check_memory
from polars_mine.kernels.common.union_find import compress_paths
from polars_mine.kernels.kmeans.constraints import CannotLinkGraph, MustLinkComponents, union_pairs
from polars_mine.kernels.runtime.types import Int64Array

RowPairs = pl.DataFrame | Sequence[Sequence[int]]


class ClusterConstraints(NamedTuple):
    components: MustLinkComponents
    graph: CannotLinkGraph
    class_components: Int64Array  # the component of each class, sorted by group


def parse_row_pairs(pairs: RowPairs | None, parameter_name: str) -> Int64Array:
    """Validate `pairs` and return row indices of shape (pair_count, 2)."""
    if isinstance(pairs, pl.DataFrame):
        pairs = pairs["left", "right"] if {"left", "right"} <= set(pairs.columns) else pairs
        values = pairs.to_numpy()
    elif isinstance(pairs, tuple) and all(
        isinstance(pair, tuple) and len(pair) == 2 for pair in pairs
    ):
        values = np.array(pairs)
    else:
        values = np.empty((0 if pairs is None else 1, 1))
    if not len(values):
        return np.empty((0, 2), np.int64)
    if values.dtype.kind not in "iu" or values.shape[1:] != (2,) or values.min() < 0:
        raise TypeError(
            f"`{parameter_name}` must be pairs of non-negative row indices, such as "
            "[(0, 5), (2, 3)], or a "
            f'DataFrame of "left" and "right" row indices; got {pairs!r:.200}.'
        )
    return np.ascontiguousarray(values, np.int64)


def build_constraints(
    labels: pl.Series | None, must_link: Int64Array, cannot_link: Int64Array, groups: Groups
) -> ClusterConstraints:
    """Build the constraints for rows sorted by `groups`. The pairs index the unsorted input."""
    if (
        (max_row := max(must_link.max(initial=-1), cannot_link.max(initial=-1)))
        >= groups.row_count
        > 0
    ):
        raise ValueError(
            f"A pair in `must_link` or `cannot_link` has row index {max_row:,}, "
            f"but valid indices are 0 to {groups.row_count - 1:,}."
        )
    source_rows, group_ids = groups.row_indices.astype(np.int64), groups.ids.astype(np.int64)
    must_link, cannot_link = (
        (must_link, cannot_link) if len(source_rows) else (must_link[:0], cannot_link[:0])
    )
    labeled_rows, representatives = _find_class_representatives(labels, group_ids)
    class_rows = np.unique(representatives)
    # Must-link is transitive, also through rows that are excluded from the fit.
    roots = find_component_roots(
        groups.row_count, np.vstack([must_link, source_rows[np.c_[labeled_rows, representatives]]])
    )
    if len(conflicts := cannot_link[roots[cannot_link[:, 0]] == roots[cannot_link[:, 1]]]):
        raise _build_contradiction_error(conflicts[0], "`cannot_link` separates them")
    is_constrained = np.zeros(groups.row_count, np.bool_)
    is_constrained[
        roots[np.concatenate([must_link.ravel(), cannot_link.ravel(), source_rows[class_rows]])]
    ] = True
    constrained_rows = np.flatnonzero(is_constrained[roots[source_rows]])
    _check_linked_rows_agree(
        constrained_rows, roots, source_rows, group_ids, "`by` puts them in different groups"
    )
    _check_linked_rows_agree(
        class_rows, roots, source_rows, np.arange(len(group_ids)), "their `labels` differ"
    )
    component_roots, component_ids, sizes = np.unique(
        roots[source_rows[constrained_rows]], return_inverse=True, return_counts=True
    )
    rows, offsets = (
        constrained_rows[np.argsort(component_ids, kind="stable")],
        compute_offsets(sizes),
    )
    components = MustLinkComponents(rows, offsets, group_ids[rows[offsets[:-1]]])
    edges = np.searchsorted(
        component_roots,
        roots[cannot_link][np.isin(roots[cannot_link], component_roots).all(axis=1)],
    )
    edges = edges[components.group_ids[edges[:, 0]] == components.group_ids[edges[:, 1]]]
    class_components = np.searchsorted(component_roots, roots[source_rows[class_rows]])
    edges = np.vstack([edges, class_components[_enumerate_group_pairs(group_ids[class_rows])]])
    degrees = np.bincount(edges.ravel(), minlength=len(component_roots))
    incident_edges = np.argsort(edges.ravel(), kind="stable") // 2
    return ClusterConstraints(
        components,
        CannotLinkGraph(edges, incident_edges, compute_offsets(degrees)),
        class_components,
    )


def find_component_roots(node_count: int, pairs: Int64Array) -> Int64Array:
    """Return the lowest node index in the connected component of each node."""
    parents = np.arange(node_count)
    union_pairs(parents, np.ascontiguousarray(pairs))
    compress_paths(parents)
    return parents


def _find_class_representatives(
    labels: pl.Series | None, group_ids: Int64Array
) -> tuple[Int64Array, Int64Array]:
    """Return the labeled rows, and for each the first row with the same class and group."""
    codes = np.full(len(group_ids), -1) if labels is None else encode_cluster_labels(labels)
    labeled_rows = np.flatnonzero(codes >= 0)
    keys = group_ids[labeled_rows] * (len(codes) + 1) + codes[labeled_rows]
    _, first_indices, class_ids = np.unique(keys, return_index=True, return_inverse=True)
    return labeled_rows, labeled_rows[first_indices[class_ids]]


def _enumerate_group_pairs(group_ids: Int64Array) -> Int64Array:
    ranks = compute_ranks_within_groups(group_ids)
    check_memory(
        64.0 * ranks.sum(), "The pairs of classes", "Pass `labels` with fewer distinct values."
    )
    right_indices = np.repeat(np.arange(len(group_ids)), ranks)
    return np.stack(
        [right_indices - 1 - compute_ranks_within_groups(right_indices), right_indices], axis=1
    )


def _check_linked_rows_agree(
    rows: Int64Array,
    roots: Int64Array,
    source_rows: Int64Array,
    attributes: Int64Array,
    reason: str,
) -> None:
    """Raise if two of `rows` are in one component but have different `attributes`."""
    _, first_indices, component_ids = np.unique(
        roots[source_rows[rows]], return_index=True, return_inverse=True
    )
    pairs = np.c_[rows[first_indices[component_ids]], rows]
    if len(conflicts := pairs[attributes[pairs[:, 0]] != attributes[pairs[:, 1]]]):
        raise _build_contradiction_error(source_rows[conflicts[0]], reason)


def _build_contradiction_error(pair: Int64Array, reason: str) -> ValueError:
    return ValueError(
        f"The constraints contradict each other: rows {pair[0]} and {pair[1]} must share a "
        f"cluster, by `must_link` or `labels`, but {reason}. Remove one of those constraints."
    )
