"""Dendrogram metrics: the cophenetic correlation and the hierarchical F-measure."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.cluster.linkage import Linkage, build_dendrogram, check_linkage
from polars_mine.cluster.metrics.labels import check_labels, encode_cluster_labels
from polars_mine.cluster.metrics.magnitude import normalize_distances
from polars_mine.cluster.sampling import check_sample, sample_row_indices
from polars_mine.core.columns import ColumnNames, ColumnSelection, resolve_keys
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.validation import check_option_applies
from polars_mine.kernels.cluster.dendrogram import Dendrogram
from polars_mine.kernels.cluster.dendrogram_metrics import (
    ClassLabels,
    LeafOrder,
    compute_best_f_scores,
    compute_cophenetic_sums,
    order_leaves,
)
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.inputs import MetricInput, resolve_metric_input
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    ColumnWeights,
    MetricName,
    MetricOptions,
)
from polars_mine.neighbors.pairwise import check_all_pairs_cost, estimate_all_pairs_cost
from polars_mine.neighbors.points import gather_points
from polars_mine.statistics.scaling import Scale


class _LinkageQualityOptions(NamedTuple):
    metric_input: MetricInput
    truth: str | None
    methods: tuple[Linkage, ...]
    sample: int | None
    seed: int


@include_parameter_docs(METRIC_PARAMETER_DOCS)
def linkage_quality(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    method: Linkage | Sequence[Linkage] = "ward",
    truth: str | None = None,
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    p: float | None = None,
    window: int | None = None,
    sample: int | None = None,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Evaluate the dendrogram that `linkage` builds with each `method`.

    Parameters
    ----------
    columns
    method
        A linkage method or a list of them: see `linkage`.
    truth
        A column of known classes, which adds `f_measure`. Rows with no class do not count in it.
    metric
    scale
    column_weights
    p
    window
    sample
        Build the dendrogram on this many random rows per group. Time is quadratic in the row count.
    seed
    by

    Returns
    -------
    One row per group and `method`. `cophenetic_correlation` is Pearson's correlation, over all
    pairs of
    rows, between their distance and their merge height. `f_measure` is each class's maximum F-score
    over
    all nodes, weighted_sums by class size. Rows with a missing value are omitted.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [0, 1, 3, 7, 8], "kind": list("aabbb")})
    >>> points.mine.linkage_quality("x", method=["single", "complete"], truth="kind")
    shape: (2, 3)
    ┌──────────┬────────────────────────┬───────────┐
    │ method   ┆ cophenetic_correlation ┆ f_measure │
    │ ---      ┆ ---                    ┆ ---       │
    │ str      ┆ f64                    ┆ f64       │
    ╞══════════╪════════════════════════╪═══════════╡
    │ single   ┆ 0.900699               ┆ 0.88      │
    │ complete ┆ 0.901305               ┆ 0.88      │
    └──────────┴────────────────────────┴───────────┘
    """
    check_sample(sample, seed)
    check_option_applies("seed", seed, default=0, applies=sample is not None, requires="`sample`")
    methods = tuple(method) if isinstance(method, list | tuple) and method else (method,)
    schema = frame.collect_schema()
    metric_options = MetricOptions(metric, scale, column_weights, p, window)
    label_columns = () if truth is None else (truth,)
    outputs = {"method": pl.String(), "cophenetic_correlation": pl.Float64()}
    if truth is not None:
        check_labels(schema, truth, "truth", resolve_keys(schema, by))
        outputs["f_measure"] = pl.Float64()
    metric_input = resolve_metric_input(
        "linkage_quality", schema, columns, metric_options, by, exclude=label_columns
    )
    dtypes = [schema[name] for name in metric_input.names]
    for method_name in methods:
        check_linkage("method", method_name, metric_options, dtypes)
    options = _LinkageQualityOptions(metric_input, truth, methods, sample, seed)
    return map_frame(
        frame,
        "linkage_quality",
        (*metric_input.input_columns, *label_columns),
        partial(_score_linkages, options),
        build_keyed_schema(schema, metric_input.keys, outputs),
        by=metric_input.keys,
    )


def _score_linkages(options: _LinkageQualityOptions, rows: pl.DataFrame) -> pl.DataFrame:
    points, groups = options.metric_input.prepare_points(rows)
    sample_rows = sample_row_indices(points.group_offsets, options.sample, options.seed)
    points, _ = normalize_distances(gather_points(points, sample_rows))
    check_all_pairs_cost(points, groups, "linkage_quality", pass_count=len(options.methods))
    trees = [build_dendrogram(points, method, groups) for method in options.methods]
    scores = {
        "cophenetic_correlation": [_compute_cophenetic_correlation(points, tree) for tree in trees]
    }
    if options.truth is not None:
        codes = encode_cluster_labels(rows[options.truth])[groups.row_indices[sample_rows]]
        scores["f_measure"] = [
            _compute_f_measure(points.group_offsets, tree, codes) for tree in trees
        ]
    nonempty_groups = np.flatnonzero(groups.sizes)
    result = pl.DataFrame(
        {
            "method": pl.Series(options.methods).gather(
                np.tile(np.arange(len(trees)), len(nonempty_groups))
            )
        }
        | {
            name: np.transpose(tree_scores)[nonempty_groups].ravel()
            for name, tree_scores in scores.items()
        },
        nan_to_null=True,
    )
    return prepend_group_keys(groups.keys, np.repeat(nonempty_groups, len(trees)), result)


def _compute_cophenetic_correlation(points: Points, tree: Dendrogram) -> Float64Array:
    groups, point_count = Groups.from_offsets(points.group_offsets), len(points.rows)
    leaf_order, sums = LeafOrder(*np.zeros((3, point_count), np.int64)), np.zeros((point_count, 5))
    run_on_threads(
        order_leaves,
        tree,
        points.group_offsets,
        leaf_order,
        task_count=len(groups),
        cost=10 * point_count,
    )
    ordered_points, cost = (
        gather_points(points, leaf_order.row, points.group_offsets),
        estimate_all_pairs_cost(points),
    )
    run_on_threads(
        compute_cophenetic_sums,
        ordered_points,
        tree.height,
        leaf_order,
        sums,
        task_count=point_count,
        cost=cost,
    )
    pair_counts = groups.sizes * (groups.sizes - 1) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y, xx, yy, xy = (
            np.bincount(groups.ids, terms, len(groups)) / pair_counts for terms in sums.T
        )
        deviation_products = np.sqrt(xx - x * x) * np.sqrt(yy - y * y)
        return np.where(
            deviation_products > 0, np.clip((xy - x * y) / deviation_products, -1, 1), np.nan
        )


def _compute_f_measure(offsets: Int64Array, tree: Dendrogram, codes: Int64Array) -> Float64Array:
    groups, is_known = Groups.from_offsets(offsets), codes >= 0
    keys = (groups.ids.astype(np.int64) << 32 | codes)[is_known]
    class_keys, class_indices, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    classes, scores = (
        ClassLabels(np.full(len(codes), -1), class_keys >> 32),
        np.zeros(len(class_keys)),
    )
    classes.labels[is_known] = class_indices
    cost = 10 * int(groups.sizes[classes.group].sum())
    run_on_threads(
        compute_best_f_scores, tree, offsets, classes, scores, task_count=len(scores), cost=cost
    )
    weighted_sums, total_sizes = (
        np.bincount(classes.group, weights, len(groups)) for weights in (scores * sizes, sizes)
    )
    mean: Float64Array = np.divide(
        weighted_sums, total_sizes, out=np.full(len(groups), np.nan), where=total_sizes > 0
    )
    return mean
