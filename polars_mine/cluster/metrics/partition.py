"""Labeled points, sorted so that each cluster is contiguous."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.cluster.metrics.labels import NoiseRule, check_labels, encode_cluster_labels
from polars_mine.cluster.sampling import sample_row_indices
from polars_mine.core.columns import ColumnNames, ColumnSelection, resolve_keys
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.neighbors.inputs import MetricInput, resolve_metric_input
from polars_mine.neighbors.metrics import MetricOptions
from polars_mine.neighbors.points import gather_points


@dataclass(frozen=True)
class ClusterPartition:
    points: Points  # sorted by group, then by cluster
    source_indices: Int64Array  # each point's index before sorting
    cluster_offsets: Int64Array  # cluster c is `points[cluster_offsets[c]:cluster_offsets[c + 1]]`

    @classmethod
    def from_labels(
        cls, points: Points, labels: NDArray[Any], sample: int | None = None, seed: int = 0
    ) -> Self:
        """Sort `points` by label. Omit negative labels, and keep up to `sample` rows per group."""
        rows = np.flatnonzero(labels >= 0)
        rows = rows[sample_row_indices(np.searchsorted(rows, points.group_offsets), sample, seed)]
        offsets = np.searchsorted(rows, points.group_offsets)
        keys = compute_group_ids(offsets).astype(np.int64) << 32 | labels[rows]
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        return cls(
            gather_points(points, rows[order], offsets), rows[order], np.append(starts, len(rows))
        )

    @property
    def sizes(self) -> Int64Array:
        return np.diff(self.cluster_offsets)

    @property
    def groups(self) -> Groups:
        """The groups, with offsets that index clusters."""
        return Groups.from_offsets(np.searchsorted(self.cluster_offsets, self.points.group_offsets))

    def sum_per_cluster(self, values: NDArray[Any]) -> NDArray[Any]:
        """Sum the per-point `values` within each cluster."""
        return np.add.reduceat(values, self.cluster_offsets[:-1])

    def repeat_per_point(self, values: NDArray[Any]) -> NDArray[Any]:
        """Broadcast the per-cluster `values` to the points."""
        return np.repeat(values, self.sizes, axis=0)


class ClusteringInput(NamedTuple):
    """The validated feature columns, metric and label column of a cluster metric."""

    metric_input: MetricInput
    cluster: str

    @classmethod
    def from_arguments(
        cls,
        schema: pl.Schema,
        verb: str,
        columns: ColumnSelection,
        cluster: str,
        metric_options: MetricOptions,
        by: ColumnNames | None,
    ) -> Self:
        check_labels(schema, cluster, "cluster", resolve_keys(schema, by))
        metric_input = resolve_metric_input(
            verb, schema, columns, metric_options, by, exclude=[cluster]
        )
        return cls(metric_input, cluster)

    @property
    def input_columns(self) -> tuple[str, ...]:
        return (*self.metric_input.input_columns, self.cluster)

    def prepare_points(
        self, rows: pl.DataFrame, noise: NoiseRule
    ) -> tuple[Points, Groups, pl.Series, Int64Array]:
        """Return the points of the usable `rows`, their groups, labels and label codes."""
        points, groups = self.metric_input.prepare_points(rows)
        labels = groups.sort_by_group(rows[self.cluster].to_frame()).to_series()
        return points, groups, labels, encode_cluster_labels(labels, noise)
