"""Kernels that renumber cluster labels and sum the rows of each cluster."""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array


class ClusterSums(NamedTuple):
    """Arrays of shape (cluster_count, column_count).

    Values are summed relative to `origins`, so a large common offset costs no precision.
    """

    origins: Float64Array  # the first present value of each cluster and column
    offset_sums: Float64Array
    counts: Float64Array


@kernel_no_alloc
def index_clusters(
    labels: Int32Array,
    group_offsets: Int64Array,
    index_by_label: Int64Array,
    cluster_indices: Int64Array,
    first_rows: Int64Array,
    sizes: Int64Array,
) -> int:
    """Index the clusters in order of their first rows, and return their count.

    `labels` and the output `cluster_indices` (-1 for noise) have shape (row_count,). The outputs
    `first_rows` and `sizes` have an entry per cluster, and the workspace `index_by_label` has one
    per
    label. `sizes` and `index_by_label` must be zeroed.
    """
    cluster_count = 0
    for group in range(len(group_offsets) - 1):
        group_first_cluster = cluster_count
        for row in range(np.uint64(group_offsets[group]), np.uint64(group_offsets[group + 1])):
            if labels[row] < 0:
                cluster_indices[row] = -1
                continue
            label = np.uint64(labels[row])
            if index_by_label[label] <= group_first_cluster:
                first_rows[cluster_count] = row
                cluster_count += 1
                index_by_label[label] = cluster_count
            cluster_indices[row] = cluster_index = index_by_label[label] - 1
            sizes[np.uint64(cluster_index)] += 1
    return cluster_count


@kernel_no_alloc
def accumulate_cluster_sums(
    rows: Float64Array, cluster_indices: Int64Array, sums: ClusterSums
) -> None:
    """Add `rows`, of shape (row_count, column_count), to `sums`. Skip NaN and cluster index -1."""
    origins, offset_sums, counts = sums
    for row in range(len(cluster_indices)):
        if cluster_indices[row] >= 0:
            cluster_index = np.uint64(cluster_indices[row])
            for axis in range(rows.shape[1]):
                if not math.isnan(rows[row, axis]):
                    if counts[cluster_index, axis] == 0:
                        origins[cluster_index, axis] = rows[row, axis]
                    offset_sums[cluster_index, axis] += (
                        rows[row, axis] - origins[cluster_index, axis]
                    )
                    counts[cluster_index, axis] += 1


@kernel_no_alloc
def reorder_clusters(
    new_indices: Int64Array,
    cluster_labels: Int32Array,
    cluster_indices: Int64Array,
    labels: Int32Array,
) -> None:
    """Map `cluster_indices` through `new_indices` in place, and write each row's label to `labels`.

    `new_indices` and `cluster_labels` have shape (cluster_count,), the others (row_count,).
    """
    for row in range(len(cluster_indices)):
        labels[row] = -1
        if cluster_indices[row] >= 0:
            cluster_indices[row] = cluster_index = new_indices[np.uint64(cluster_indices[row])]
            labels[row] = cluster_labels[np.uint64(cluster_index)]
