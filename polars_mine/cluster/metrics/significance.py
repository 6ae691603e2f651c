"""A Monte Carlo test of a clustering against k-means on uniform random data."""

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.api import KMeans
from polars_mine.cluster.metrics.partition import ClusterPartition
from polars_mine.cluster.metrics.scatter import compute_scatter
from polars_mine.cluster.metrics.uniform import draw_uniform_rows
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import Groups
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array
from polars_mine.neighbors.points import build_dense_points


def estimate_p_values(partition: ClusterPartition, trials: int, seed: int) -> Float64Array:
    """Return each group's p-value under the uniform null hypothesis; NaN below two clusters."""
    offsets, observed = partition.points.group_offsets, _compute_within_fraction(partition)
    counts, exceedance_counts = (
        np.where(np.isnan(observed), 0, partition.groups.sizes),
        np.zeros(len(observed)),
    )
    rng = np.random.default_rng(seed)
    for _ in range(trials):
        rows = draw_uniform_rows(partition.points, offsets, rng.spawn(1)[0])
        labels = _cluster_groups(rows, offsets, counts, seed)
        exceedance_counts += (
            _compute_within_fraction(
                ClusterPartition.from_labels(build_dense_points(rows, offsets), labels)
            )
            <= observed
        )
    # Count the observed data as one trial, so that the p-value is never 0.
    return np.where(counts > 1, (exceedance_counts + 1) / (trials + 1), np.nan)


def _compute_within_fraction(partition: ClusterPartition) -> Float64Array:
    scatter, groups = compute_scatter(partition), partition.groups
    sse, ssb = (np.bincount(groups.ids, sums, len(groups)) for sums in (scatter.sse, scatter.ssb))
    fraction: Float64Array = np.divide(
        sse, sse + ssb, out=np.full(len(sse), np.nan), where=sse + ssb > 0
    )
    return fraction


def _cluster_groups(
    rows: Float64Array, offsets: Int64Array, counts: Int64Array, seed: int
) -> Int32Array:
    """Cluster group g into `counts[g]` clusters, with one k-means fit per distinct count."""
    sizes, labels = np.diff(offsets), np.zeros(len(rows), np.int32)
    for k in np.unique(counts[counts > 1]).tolist():
        row_mask = np.repeat(counts == k, sizes)
        frame, batch_offsets = (
            pl.DataFrame({"row": rows[row_mask]}),
            compute_offsets(sizes[counts == k]),
        )
        fit_result = KMeans("row", k=k, seed=seed).fit_groups(
            frame, Groups.from_offsets(batch_offsets)
        )
        labels[row_mask] = fit_result.result.to_series().to_numpy()
    return labels
