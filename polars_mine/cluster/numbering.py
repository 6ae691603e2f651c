"""Canonical cluster numbering for all groups at once, and the warning for too few clusters."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.dtypes import is_number
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import to_floats, to_matrix
from polars_mine.core.origins import compute_origins, needs_origin, subtract_origins
from polars_mine.kernels.cluster.labels import (
    ClusterSums,
    accumulate_cluster_sums,
    index_clusters,
    reorder_clusters,
)
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array, UInt32Array

_FLOAT_DTYPES = (pl.Float16, pl.Float32, pl.Float64)


class ClusterAssignment(NamedTuple):
    """A partition of rows, with a cluster table that is sorted by group and cluster number."""

    labels: Int32Array  # per row: the cluster number within the group, or -1 for noise
    cluster_indices: Int64Array  # per row: the index into the cluster table, or -1
    group: UInt32Array  # this and the following fields are per cluster
    number: Int32Array
    size: Int64Array
    original_labels: Int64Array  # the label before renumbering
    row_weights: Float64Array | None = None  # per row; they weight the means


def number_clusters(
    rows: pl.DataFrame,
    groups: Groups,
    labels: NDArray[Any],
    *,
    keep_labels: bool = False,
    row_weights: Float64Array | None = None,
) -> ClusterAssignment:
    """Number each group's clusters by their means on the numeric columns, then by first row.

    `labels` may have gaps and may repeat across groups; a negative label is noise. With
    `keep_labels`, the numbers are the labels themselves.
    """
    assignment = number_clusters_by_first_row(groups, labels)._replace(row_weights=row_weights)
    keys: list[NDArray[Any]] = (
        [assignment.group, assignment.original_labels]
        if keep_labels
        else _compute_sort_keys(rows, groups, assignment)
    )
    order = np.lexsort(keys[::-1])
    original_labels = assignment.original_labels[order]
    number = original_labels.astype(np.int32) if keep_labels else assignment.number
    reorder_clusters(np.argsort(order), number, assignment.cluster_indices, assignment.labels)
    return assignment._replace(
        number=number, size=assignment.size[order], original_labels=original_labels
    )


def number_clusters_by_first_row(groups: Groups, labels: NDArray[Any]) -> ClusterAssignment:
    """Number each group's clusters in order of their first rows."""
    labels = np.ascontiguousarray(labels, np.int32)
    lookup_table = np.zeros(labels.max(initial=0) + 1, np.int64)
    capacity = min(len(labels), len(lookup_table) * len(groups))
    cluster_indices, first_rows, sizes = (
        np.zeros(size, np.int64) for size in (len(labels), capacity, capacity)
    )
    cluster_count = index_clusters(
        labels, groups.offsets, lookup_table, cluster_indices, first_rows, sizes
    )
    group = np.searchsorted(groups.offsets, first_rows[:cluster_count], side="right") - 1
    number = (np.arange(cluster_count) - np.searchsorted(group, group)).astype(np.int32)
    new_labels = np.empty_like(labels)
    reorder_clusters(np.arange(cluster_count), number, cluster_indices, new_labels)
    original_labels = labels[first_rows[:cluster_count]].astype(np.int64)
    return ClusterAssignment(
        new_labels,
        cluster_indices,
        group.astype(np.uint32),
        number,
        sizes[:cluster_count],
        original_labels,
    )


def _compute_sort_keys(
    rows: pl.DataFrame, groups: Groups, clusters: ClusterAssignment
) -> list[NDArray[Any]]:
    """Return the clusters' group ids, followed by as many column means as break all ties."""
    keys: list[NDArray[Any]] = [clusters.group]
    for series in _iter_sort_columns(rows):
        if is_number(series.dtype) and _has_ties(keys):
            origins, offset_sums, counts = _compute_cluster_sums(
                clusters, _convert_for_ordering(series, groups)
            )
            # Use a common origin and a single division, so that equal means of integers or
            # constants compare equal.
            shifts = origins - compute_common_offsets(origins, clusters.group)
            means = np.where(
                offset_sums == 0, shifts, (shifts * counts + offset_sums) / (counts + (counts == 0))
            )
            keys.extend(np.where(counts > 0, means, np.inf).T)
    return keys


def _iter_sort_columns(rows: pl.DataFrame) -> Iterator[pl.Series]:
    """Yield the columns. The first elements of a wide Array precede it, and rarely leave a tie."""
    for series in rows:
        dtype = series.dtype
        if isinstance(dtype, pl.Array) and dtype.size > 32 and dtype.inner in _FLOAT_DTYPES:
            yield from (series.alias("").arr.get(index).alias(series.name) for index in range(3))
        yield series


def _convert_for_ordering(series: pl.Series, groups: Groups) -> Float64Array:
    """Convert to Float64, after subtracting an origin where the conversion would merge values."""
    if not needs_origin(series):
        return to_floats(series)
    rows = series.to_frame()
    return to_matrix(subtract_origins(rows, compute_origins(rows, groups), groups.ids))


def compute_common_offsets(matrix: Float64Array, group_ids: UInt32Array) -> Float64Array:
    """Return, for each row, the point of its group's bounding box that is nearest to zero.

    Subtracting it removes a common offset without losing precision to an extreme row. `group_ids`
    must
    be ascending.
    """
    is_first = np.diff(group_ids.astype(np.int64), prepend=-1) > 0
    starts = np.flatnonzero(is_first)
    minima, maxima = (bound.reduceat(matrix, starts) for bound in (np.minimum, np.maximum))
    offsets: Float64Array = np.clip(0.0, minima, maxima)[np.cumsum(is_first) - 1]
    return offsets


def _has_ties(keys: list[NDArray[Any]]) -> bool:
    ordered = np.stack(keys)[:, np.lexsort(keys)]
    return bool((ordered[:, 1:] == ordered[:, :-1]).all(axis=0).any())


def _compute_cluster_sums(clusters: ClusterAssignment, matrix: Float64Array) -> ClusterSums:
    sums = ClusterSums(*np.zeros((3, len(clusters.size), matrix.shape[1])))
    accumulate_cluster_sums(np.ascontiguousarray(matrix), clusters.cluster_indices, sums)
    if clusters.row_weights is None:
        return sums
    is_member = clusters.cluster_indices >= 0
    indices, weights = clusters.cluster_indices[is_member], clusters.row_weights[is_member]
    for values, origins, offset_sums, counts in zip(matrix.T, *(array.T for array in sums)):
        offsets = values[is_member] - origins[indices]
        offset_sums[:] = np.bincount(indices, weights * np.nan_to_num(offsets), len(counts))
        counts[:] = np.bincount(indices, weights * ~np.isnan(offsets), len(counts))
    return sums


def compute_cluster_means(clusters: ClusterAssignment, matrix: Float64Array) -> Float64Array:
    """Return each cluster's mean of the rows of `matrix`, ignoring NaN."""
    origins, offset_sums, counts = _compute_cluster_sums(clusters, matrix)
    return np.where(counts > 0, origins + offset_sums / (counts + (counts == 0)), np.nan)


def warn_too_few_clusters(
    verb: str, groups: Groups, clusters: ClusterAssignment, k: int | Int64Array, reason: str
) -> None:
    """Issue one warning if any non-empty group has fewer than `k` clusters."""
    cluster_counts, requested_k = np.broadcast_arrays(
        np.bincount(clusters.group, minlength=len(groups)), k
    )
    affected_groups = np.flatnonzero((cluster_counts < requested_k) & (groups.sizes > 0))
    if len(affected_groups):
        first_group, other_count = affected_groups[0], len(affected_groups) - 1
        suffix = f" and too few in {other_count:,} more" if other_count else ""
        warnings.warn(
            f"`{verb}` found {cluster_counts[first_group]} of the k={requested_k[first_group]} "
            f"clusters{groups.format_group(first_group)}{suffix}: {reason}",
            stacklevel=2,
        )
