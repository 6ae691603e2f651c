"""The silhouette of each row (Rousseeuw, 1987)."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from polars_mine.cluster.metrics.labels import LABEL_PARAMETER_DOCS, NoiseRule, check_noise_rule
from polars_mine.cluster.metrics.partition import ClusteringInput, ClusterPartition
from polars_mine.cluster.sampling import check_sample
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import ColumnNames, ColumnSelection, check_name_conflicts
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import add_columns
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.validation import check_option_applies, check_string
from polars_mine.kernels.cluster.distance_sums import DistanceSums, sum_by_cluster
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    ColumnWeights,
    MetricName,
    MetricOptions,
)
from polars_mine.neighbors.pairwise import (
    check_all_pairs_cost,
    check_finite_distances,
    estimate_pair_cost,
)
from polars_mine.statistics.scaling import Scale

_MIN_TILE_COST = 2**20  # smaller tiles are dominated by overhead
_MAX_PANELS_PER_GROUP = 64


@include_parameter_docs(LABEL_PARAMETER_DOCS, METRIC_PARAMETER_DOCS)
def silhouette(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    cluster: str = "cluster",
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    p: float | None = None,
    window: int | None = None,
    noise: NoiseRule = "exclude",
    sample: int | None = None,
    seed: int = 0,
    name: str = "silhouette",
    neighbor: str | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Add each row's silhouette, from -1 to 1: how much better its cluster fits than the next.

    Parameters
    ----------
    columns
    cluster
    metric
    scale
    column_weights
    p
    window
    noise
    sample
        Score only this many random rows per group, among themselves; the others get null. Time is
        quadratic in the row count, and memory is linear.
    seed
    name
    neighbor
        The name of an optional output column with the label of the nearest other cluster.
    by

    Returns
    -------
    The input with the column `name`: (b - a) / max(a, b), where a is the row's mean distance to the
    rest
    of its cluster and b is its minimum mean distance to another cluster. It is 0 if a equals b or
    the
    cluster is a singleton. It is null if there is only one cluster, for a row with a missing value
    or
    label, and for excluded noise.

    Notes
    -----
    Pass the same `metric` and `scale` as for the clustering.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [0, 1, 4, 9], "cluster": [0, 0, 0, 1]})
    >>> points.mine.silhouette("x")
    shape: (4, 3)
    ┌─────┬─────────┬────────────┐
    │ x   ┆ cluster ┆ silhouette │
    │ --- ┆ ---     ┆ ---        │
    │ i64 ┆ i64     ┆ f64        │
    ╞═════╪═════════╪════════════╡
    │ 0   ┆ 0       ┆ 0.722222   │
    │ 1   ┆ 0       ┆ 0.75       │
    │ 4   ┆ 0       ┆ 0.3        │
    │ 9   ┆ 1       ┆ 0.0        │
    └─────┴─────────┴────────────┘
    """
    check_noise_rule(noise)
    check_sample(sample, seed)
    check_option_applies("seed", seed, default=0, applies=sample is not None, requires="`sample`")
    check_string("name", name)
    schema = frame.collect_schema()
    metric_options = MetricOptions(metric, scale, column_weights, p, window)
    clustering = ClusteringInput.from_arguments(
        schema, "silhouette", columns, cluster, metric_options, by
    )
    outputs = {name: pl.Float64()}
    check_name_conflicts(schema, outputs)
    if neighbor is not None:
        check_string("neighbor", neighbor)
        check_name_conflicts([*schema, name], [neighbor], "Pass neighbor=")
    output_dtypes = outputs if neighbor is None else {**outputs, neighbor: schema[cluster]}
    callback = partial(_score_rows, clustering, noise, sample, seed, tuple(output_dtypes))
    return add_columns(
        frame,
        "silhouette",
        clustering.input_columns,
        callback,
        output_dtypes,
        by=clustering.metric_input.keys,
    )


def _score_rows(
    clustering: ClusteringInput,
    noise: NoiseRule,
    sample: int | None,
    seed: int,
    outputs: tuple[str, ...],
    rows: pl.DataFrame,
) -> pl.DataFrame:
    points, groups, labels, codes = clustering.prepare_points(rows, noise)
    partition = ClusterPartition.from_labels(points, codes, sample, seed)
    sums = compute_distance_sums(partition, groups, "silhouette")
    scores = pl.Series(compute_silhouettes(partition, sums), nan_to_null=True)
    neighbors = pl.Series(partition.source_indices[partition.cluster_offsets[sums.neighbor]]).set(
        scores.is_null(), None
    )
    result = pl.DataFrame(dict(zip(outputs, (scores, labels.gather(neighbors)))))
    scored_groups = Groups(
        groups.keys,
        partition.points.group_offsets,
        groups.row_indices[partition.source_indices],
        rows.height,
    )
    return scored_groups.restore_row_order(result)


def compute_distance_sums(partition: ClusterPartition, groups: Groups, verb: str) -> DistanceSums:
    """Sum the distances of all pairs in each group. `groups` and `verb` are for error messages."""
    points, point_count = partition.points, len(partition.source_indices)
    check_all_pairs_cost(points, groups, verb)
    within_sums, between_sums, partial_sums, origin, squares = np.zeros((5, point_count))
    sums = DistanceSums(
        within_sums,
        between_sums,
        partial_sums,
        np.full(point_count, np.inf),
        np.zeros(point_count, np.int64),
        origin,
        squares,
    )
    for tiles in _iter_tile_batches(points):
        pair_count = (tiles[:, 1] - tiles[:, 0]) @ (tiles[:, 3] - tiles[:, 2])
        cost = float(pair_count) * estimate_pair_cost(points)
        run_on_threads(
            sum_by_cluster,
            points,
            partition.cluster_offsets,
            tiles,
            sums,
            task_count=len(tiles),
            cost=cost,
        )
    check_finite_distances(within_sums + between_sums)
    return sums


def _iter_tile_batches(points: Points) -> Iterator[Int64Array]:
    """Yield every pair of panels in each group, in batches whose tiles can run in parallel.

    Tile (i, j) is in batch i + j, so a panel occurs once per batch and meets the others in index
    order.
    """
    offsets, sizes = points.group_offsets, np.diff(points.group_offsets)
    min_length = np.sqrt(_MIN_TILE_COST / estimate_pair_cost(points))
    lengths = LANES * np.ceil(np.maximum(sizes / _MAX_PANELS_PER_GROUP, min_length) / LANES).astype(
        np.int64
    )
    panels = Groups.from_offsets(compute_offsets(-(-sizes // lengths)))
    group = panels.ids
    panel_indices, panel_counts = np.arange(len(group)) - panels.offsets[group], panels.sizes[group]
    starts = offsets[group] + panel_indices * lengths[group]
    bounds = np.stack([starts, np.append(starts, offsets[-1])[1:]], axis=1)
    for diagonal in range(2 * panel_counts.max(initial=0) - 1):
        first_panels = np.flatnonzero(
            (2 * panel_indices <= diagonal) & (diagonal - panel_indices < panel_counts)
        )
        yield np.hstack(
            [
                bounds[first_panels],
                bounds[first_panels + diagonal - 2 * panel_indices[first_panels]],
            ]
        )


def compute_silhouettes(partition: ClusterPartition, sums: DistanceSums) -> Float64Array:
    """Return each point's silhouette, or NaN where its group has one cluster."""
    other_member_counts = partition.repeat_per_point(partition.sizes - 1)
    a, b = sums.within / np.maximum(other_member_counts, 1), sums.nearest
    scores = np.where(b < np.inf, 0.0, np.nan)
    np.divide(
        b - a,
        np.maximum(a, b),
        out=scores,
        where=(other_member_counts > 0) & (a != b) & (b < np.inf),
    )
    return scores
