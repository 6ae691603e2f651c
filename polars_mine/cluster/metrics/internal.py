"""Internal cluster metrics: compactness and separation, without ground truth."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.cluster.metrics.labels import (
    LABEL_PARAMETER_DOCS,
    NoiseRule,
    check_noise_rule,
    is_noise,
)
from polars_mine.cluster.metrics.magnitude import normalize_distances
from polars_mine.cluster.metrics.partition import ClusteringInput, ClusterPartition
from polars_mine.cluster.metrics.scatter import compute_scatter
from polars_mine.cluster.metrics.significance import estimate_p_values
from polars_mine.cluster.metrics.silhouette import compute_distance_sums, compute_silhouettes
from polars_mine.cluster.metrics.uniform import check_uniform_sampling
from polars_mine.cluster.sampling import check_sample
from polars_mine.core.columns import ColumnNames, ColumnSelection
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import Dtypes, build_keyed_schema, map_frame
from polars_mine.core.validation import check_boolean, check_integer, check_option_applies
from polars_mine.kernels.neighbors.points import Points
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    ColumnWeights,
    MetricName,
    MetricOptions,
)
from polars_mine.neighbors.precision import get_coordinate_scale
from polars_mine.statistics.scaling import Scale

# These expressions read the table of `_compute_cluster_statistics`, which has one row per cluster.
_CLUSTER_COUNT, _ROW_COUNT = pl.len().cast(pl.Int64), pl.sum("size")
_SCALE = pl.col("scale_factor")  # "sse" and "ssb" are in coordinates multiplied by this factor


def _sum_or_null(name: str) -> pl.Expr:
    return pl.when(pl.count(name) > 0).then(pl.sum(name))


def _unscale_squares(squares: pl.Expr) -> pl.Expr:
    return squares / _SCALE.first() / _SCALE.first()


def _compute_correlation() -> pl.Expr:
    """Return the point-biserial form of Pearson's correlation coefficient."""
    within_pair_count, between_pair_count = (
        pl.sum("within_pair_count"),
        pl.sum("between_pair_count"),
    )
    mean_difference = (
        pl.sum("between_sum") / between_pair_count - pl.sum("within_sum") / within_pair_count
    )
    pair_count = within_pair_count + between_pair_count
    offset = (pl.sum("within_sum") + pl.sum("between_sum")) / pair_count - pl.max("origin")
    variance = pl.sum("sum_of_squares") / pair_count - offset**2
    return (
        pl.when(variance > 0)
        .then(
            mean_difference
            * (within_pair_count * between_pair_count / variance).sqrt()
            / pair_count
        )
        .clip(-1, 1)
    )


_OVERALL_METRICS = {
    "sse": _unscale_squares(_sum_or_null("sse")),
    "ssb": _unscale_squares(_sum_or_null("ssb")),
    "silhouette": _sum_or_null("silhouette_sum") / pl.sum("sample_size"),
    "calinski_harabasz": (_sum_or_null("ssb") / (_CLUSTER_COUNT - 1))
    / (_sum_or_null("sse") / (_ROW_COUNT - _CLUSTER_COUNT)),
    "davies_bouldin": pl.mean("overlap"),
    "correlation": _compute_correlation(),
}

_PER_CLUSTER_METRICS = {
    "sse": pl.col("sse") / _SCALE / _SCALE,
    "ssb": pl.col("ssb") / _SCALE / _SCALE,
    "silhouette": pl.col("silhouette_sum") / pl.col("sample_size"),
    "cohesion": pl.col("within_sum") / pl.col("within_pair_count") * pl.col("distance_unit"),
    "separation": pl.col("between_sum") / pl.col("between_pair_count") * pl.col("distance_unit"),
}


class _QualityOptions(NamedTuple):
    clustering: ClusteringInput
    noise: NoiseRule
    sample: int | None
    seed: int
    trials: int


@include_parameter_docs(LABEL_PARAMETER_DOCS, METRIC_PARAMETER_DOCS)
def cluster_quality(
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
    per_cluster: bool = False,
    trials: int = 0,
    sample: int | None = None,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Measure the compactness and separation of the clusters in the `cluster` column.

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
    per_cluster
        Return one row per cluster instead of one per group.
    trials
        Add a `p_value` from this many trials: the probability that k-means on uniform random data
        in the same bounding box leaves at most the observed fraction of variance within clusters.
    sample
        Compute the pairwise metrics on this many random rows per group.
    seed
    by

    Returns
    -------
    One row per group, with `n_clusters`, `n_noise` and:

    - `sse`, `ssb`: the within-cluster and between-cluster sums of squares.
    - `silhouette`: the mean over rows; higher is better.
    - `calinski_harabasz`: (ssb / (k - 1)) / (sse / (n - k)); higher is better.
    - `davies_bouldin`: the mean over clusters of the maximum ratio of the sum of two radii to the
      distance between the means; lower is better.
    - `correlation`: between a pair's negated distance and its sharing a cluster; higher is better.

    With `per_cluster`: `size`, `sse`, `ssb`, `silhouette`, `cohesion` (the mean distance within the
    cluster) and `separation` (the mean distance to the other rows).

    Notes
    -----
    Metrics based on means are Euclidean in the metric's coordinates, and null for a metric that has
    no
    means. Rows with a missing value or label are omitted.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [0, 2, 10, 12, 50], "cluster": [0, 0, 1, 1, -1]})
    >>> points.mine.cluster_quality("x").select("n_noise", "sse", "ssb", "davies_bouldin")
    shape: (1, 4)
    ┌─────────┬─────┬───────┬────────────────┐
    │ n_noise ┆ sse ┆ ssb   ┆ davies_bouldin │
    │ ---     ┆ --- ┆ ---   ┆ ---            │
    │ i64     ┆ f64 ┆ f64   ┆ f64            │
    ╞═════════╪═════╪═══════╪════════════════╡
    │ 1       ┆ 4.0 ┆ 100.0 ┆ 0.2            │
    └─────────┴─────┴───────┴────────────────┘
    """
    check_noise_rule(noise)
    check_boolean("per_cluster", per_cluster)
    check_integer("trials", trials, minimum=0)
    check_sample(sample, seed)
    is_random = sample is not None or trials > 0
    check_option_applies(
        "seed", seed, default=0, applies=is_random, requires="`sample` or `trials`"
    )
    schema = frame.collect_schema()
    metric_options = MetricOptions(metric, scale, column_weights, p, window)
    clustering = ClusteringInput.from_arguments(
        schema, "cluster_quality", columns, cluster, metric_options, by
    )
    if trials:
        if per_cluster:
            raise ValueError(
                "`trials` tests the whole clustering, so it requires per_cluster=False."
            )
        check_uniform_sampling(
            metric_options, schema, clustering.metric_input.names, "cluster_quality"
        )
    outputs: Dtypes
    if per_cluster:
        outputs = {"size": pl.Int64} | dict.fromkeys(_PER_CLUSTER_METRICS, pl.Float64)
    else:
        scores = [*_OVERALL_METRICS, "p_value"] if trials else _OVERALL_METRICS
        outputs = {"n_clusters": pl.Int64, "n_noise": pl.Int64} | dict.fromkeys(scores, pl.Float64)
    keys = (*clustering.metric_input.keys, cluster) if per_cluster else clustering.metric_input.keys
    options = _QualityOptions(clustering, noise, sample, seed, trials)
    callback = partial(
        _compute_cluster_metrics if per_cluster else _compute_overall_metrics, options
    )
    return map_frame(
        frame,
        "cluster_quality",
        clustering.input_columns,
        callback,
        build_keyed_schema(schema, keys, outputs),
        by=clustering.metric_input.keys,
    )


def compute_quality(
    points: Points,
    labels: NDArray[Any],
    groups: Groups,
    *,
    sample: int | None = None,
    seed: int = 0,
    verb: str = "cluster_quality",
) -> pl.DataFrame:
    """Return "n_clusters" and the overall metrics, one row per group. Negative labels are omitted.

    "scaled_sse" is "sse" times a constant that keeps it within the range of Float64.
    """
    statistics = _compute_cluster_statistics(points, labels, groups, sample, seed, verb)
    scores = statistics.group_by("group").agg(
        n_clusters=_CLUSTER_COUNT, **_OVERALL_METRICS, scaled_sse=_sum_or_null("sse")
    )
    all_groups = pl.DataFrame({"group": np.arange(len(groups), dtype=np.uint32)})
    all_scores = all_groups.join(scores, on="group", how="left", maintain_order="left")
    return all_scores.drop("group").with_columns(pl.col("n_clusters").fill_null(0)).fill_nan(None)


def _compute_cluster_statistics(
    points: Points, labels: NDArray[Any], groups: Groups, sample: int | None, seed: int, verb: str
) -> pl.DataFrame:
    """Return one row per cluster, with the sufficient statistics of every metric."""
    coordinate_scale = get_coordinate_scale(points)
    points, distance_unit = normalize_distances(points)
    partition = ClusterPartition.from_labels(points, labels)
    sample_partition = (
        partition if sample is None else ClusterPartition.from_labels(points, labels, sample, seed)
    )
    sums = compute_distance_sums(sample_partition, groups, verb)
    sample_sizes = sample_partition.sizes.astype(np.float64)
    pairwise_columns = {
        **_get_cluster_keys(sample_partition, labels),
        "sample_size": sample_sizes,
        "silhouette_sum": sample_partition.sum_per_cluster(
            compute_silhouettes(sample_partition, sums)
        ),
        "within_sum": sample_partition.sum_per_cluster(sums.within),
        "within_pair_count": sample_sizes * (sample_sizes - 1),
        "between_sum": sample_partition.sum_per_cluster(sums.between),
        "between_pair_count": sample_sizes
        * (
            np.diff(sample_partition.points.group_offsets)[sample_partition.groups.ids]
            - sample_sizes
        ),
        "origin": sums.origin[sample_partition.cluster_offsets[:-1]],
        "sum_of_squares": sample_partition.sum_per_cluster(sums.squares),
    }
    cluster_columns = {
        "first_row": partition.source_indices[partition.cluster_offsets[:-1]],
        "size": partition.sizes,
    }
    cluster_columns["scale_factor"] = np.full(len(partition.sizes), coordinate_scale)
    cluster_columns["distance_unit"] = np.full(len(partition.sizes), distance_unit)
    return pl.DataFrame(
        _get_cluster_keys(partition, labels)
        | cluster_columns
        | compute_scatter(partition)._asdict(),
        nan_to_null=True,
    ).join(
        pl.DataFrame(pairwise_columns, nan_to_null=True),
        on=["group", "label"],
        how="left",
        maintain_order="left",
    )


def _get_cluster_keys(partition: ClusterPartition, labels: NDArray[Any]) -> dict[str, NDArray[Any]]:
    return {
        "group": partition.groups.ids,
        "label": labels[partition.source_indices[partition.cluster_offsets[:-1]]],
    }


def _compute_overall_metrics(options: _QualityOptions, rows: pl.DataFrame) -> pl.DataFrame:
    clustering, noise, sample, seed, trials = options
    points, groups, labels, codes = clustering.prepare_points(rows, noise)
    scores = compute_quality(points, codes, groups, sample=sample, seed=seed).drop("scaled_sse")
    noise_mask = (
        labels.to_frame().select(is_noise(labels.name, labels.dtype)).to_series().to_numpy()
    )
    noise_counts = np.bincount(groups.ids[noise_mask], minlength=len(groups))
    scores = scores.insert_column(1, pl.Series("n_noise", noise_counts))
    if trials:
        p_value_array = estimate_p_values(ClusterPartition.from_labels(points, codes), trials, seed)
        scores = scores.with_columns(pl.Series("p_value", p_value_array, nan_to_null=True))
    nonempty_groups = np.flatnonzero(scores["n_clusters"].to_numpy() + noise_counts)
    return prepend_group_keys(groups.keys, nonempty_groups, scores[nonempty_groups])


def _compute_cluster_metrics(options: _QualityOptions, rows: pl.DataFrame) -> pl.DataFrame:
    clustering, noise, sample, seed, _ = options
    points, groups, labels, codes = clustering.prepare_points(rows, noise)
    statistics = _compute_cluster_statistics(points, codes, groups, sample, seed, "cluster_quality")
    scores = statistics.select("size", **_PER_CLUSTER_METRICS).fill_nan(None)
    result = scores.insert_column(0, labels.gather(statistics["first_row"]))
    return prepend_group_keys(groups.keys, statistics["group"].to_numpy(), result)
