"""The scores of `choose_k` for k-medoids, k-prototypes and Gaussian mixtures."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from polars_mine.cluster.kmedoids import KMedoids
from polars_mine.cluster.kprototypes import KPrototypes
from polars_mine.cluster.metrics.internal import compute_quality
from polars_mine.cluster.mixture.api import GaussianMixture
from polars_mine.core.dtypes import is_text
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import Dtypes

ClusterMethod = Literal["kmeans", "kmedoids", "kprototypes", "gaussian_mixture"]
ScoredStep = KMedoids | KPrototypes | GaussianMixture


def get_score_dtypes(step: ScoredStep) -> Dtypes:
    is_mixture = isinstance(step, GaussianMixture)
    names = ("log_likelihood", "bic", "aic") if is_mixture else ("cost", "silhouette")
    return {"k": pl.Int64, **dict.fromkeys(names, pl.Float64), "elbow": pl.Boolean}


def score_candidates(
    step: ScoredStep,
    candidates: Iterable[int],
    sample: int | None,
    build_elbow_expression: Callable[[], pl.Expr],
    rows: pl.DataFrame,
) -> pl.DataFrame:
    """Fit the bound `step` with each candidate `k`. The elbow expression reads "scaled_sse"."""
    groups = Groups.from_frame(rows, step.key_columns).filter_rows(step.compute_valid_mask(rows))
    rows = step.select_features(groups.sort_by_group(rows))
    schema = pl.Schema({"group": pl.UInt32, **get_score_dtypes(step)})
    tables = [schema.to_frame().drop("elbow")]
    for k in candidates:
        if k > groups.sizes.max(initial=0):
            break
        if isinstance(step, GaussianMixture):
            scores = replace(step, k=k).compute_scores(rows, groups)
        else:
            scores = _score_partition(replace(step, k=k), rows, groups, sample)
        tables.append(scores.filter(pl.col("k") == k).select(tables[0].columns))
    table = pl.concat(tables).sort("group", "k")
    if isinstance(step, GaussianMixture):
        elbow = pl.int_range(pl.len()) == pl.col("bic").arg_min()
    else:
        table, elbow = table.with_columns(scaled_sse="cost"), build_elbow_expression()
    result = table.with_columns(elbow=elbow.over("group")).select(schema.names()[1:])
    return prepend_group_keys(groups.keys, table["group"].to_numpy(), result)


def _score_partition(
    step: KMedoids | KPrototypes, rows: pl.DataFrame, groups: Groups, sample: int | None
) -> pl.DataFrame:
    if isinstance(step, KMedoids):
        fitted_metric, points = step.fit_metric(rows, groups)
        _, labels, _, costs = step.search_medoids(rows, groups, fitted_metric, points)
        scored_labels = labels
    else:
        labels, costs = step.search_partition(rows, groups)
        # Gower's distance would use the order of an Enum, which k-prototypes ignores.
        rows = rows.with_columns(series.cast(pl.String) for series in rows if is_text(series.dtype))
        points = step.fit_metric(rows, groups)[1]
        # Rows with more than half of the column weight present always have a column in common.
        weights = points.weights
        scored_labels = np.where(~np.isnan(points.rows) @ weights > weights.sum() / 2, labels, -1)
    quality = compute_quality(
        points, scored_labels, groups, sample=sample, seed=step.seed, verb="choose_k"
    )
    cluster_groups = np.unique((groups.ids.astype(np.int64) << 32 | labels)[labels >= 0]) >> 32
    return pl.DataFrame(
        {
            "group": np.arange(len(groups), dtype=np.uint32),
            "k": np.bincount(cluster_groups, minlength=len(groups)),
            "cost": costs,
            "silhouette": quality["silhouette"],
        }
    )
