"""The `choose_k` verb: k-means scores for a range of `k`, with the elbow marked."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, get_args

import polars as pl

from polars_mine.cluster.kmeans.bags import (
    check_bag_metric,
    compute_bag_scores,
    encode_training_bags,
)
from polars_mine.cluster.kmeans.base import CENTER_PARAMETER_DOCS, MEAN_METRICS, check_center_metric
from polars_mine.cluster.kmeans.coordinates import CoordinateTransform
from polars_mine.cluster.kmeans.search import KMeansOptions, fit_kmeans_points
from polars_mine.cluster.kmedoids import KMedoids
from polars_mine.cluster.kprototypes import KPrototypes
from polars_mine.cluster.method_scores import (
    ClusterMethod,
    ScoredStep,
    get_score_dtypes,
    score_candidates,
)
from polars_mine.cluster.metrics.internal import compute_quality
from polars_mine.cluster.mixture.api import GaussianMixture
from polars_mine.cluster.mixture.solver import CovarianceType
from polars_mine.cluster.sampling import check_sample
from polars_mine.core.columns import ColumnNames, ColumnSelection, resolve_columns, resolve_keys
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.numeric import check_numeric_columns
from polars_mine.core.sparse import check_not_vectors, is_bag
from polars_mine.core.validation import check_choice, check_integer, check_option_applies
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.metrics import ColumnWeights, MetricName, MetricOptions
from polars_mine.statistics.scaling import Scale

_SCORE_COLUMNS = ("sse", "silhouette", "calinski_harabasz", "davies_bouldin")
_OUTPUT_DTYPES = {"k": pl.Int64, **dict.fromkeys(_SCORE_COLUMNS, pl.Float64), "elbow": pl.Boolean}


@include_parameter_docs(CENTER_PARAMETER_DOCS)
def choose_k(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    k: int | Iterable[int] = 10,
    *,
    method: ClusterMethod = "kmeans",
    covariance_type: CovarianceType = "full",
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    sample: int | None = None,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Run `kmeans` or another `method` for each candidate `k`, and score each result.

    Parameters
    ----------
    columns
    k
        The cluster counts to try, or an integer that means 1 to `k`. Counts above the number of
        distinct rows are omitted.
    method
        "kmeans", "kmedoids", "kprototypes" or "gaussian_mixture", each with its default options.
        "kmedoids" and "kprototypes" give the total `cost`, its `elbow`, and the `silhouette`, which
        for "kprototypes" is under Gower's distance. "gaussian_mixture" gives `log_likelihood`,
        `bic` and `aic`, and `elbow` marks the lowest BIC.
    covariance_type
        As in `gaussian_mixture`.
    metric
        As in `kmeans` or `kmedoids`.
    scale
    column_weights
    sample
        Compute the silhouette on this many random rows per group, instead of on all pairs of rows.
    seed
    by

    Returns
    -------
    One row per `k`, with `sse`, `silhouette`, `calinski_harabasz` and `davies_bouldin` as in
    `cluster_quality`. `elbow` marks the `k` whose log SSE is farthest below the line from the first
    to the last `k`, which needs three candidates, or the first `k` with an SSE of 0. Rows with a
    missing value are excluded.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [0, 1, 10, 11, 30, 31]})
    >>> points.mine.choose_k("x", k=range(2, 6)).select("k", "sse", "elbow")
    shape: (4, 3)
    ┌─────┬───────┬───────┐
    │ k   ┆ sse   ┆ elbow │
    │ --- ┆ ---   ┆ ---   │
    │ i64 ┆ f64   ┆ bool  │
    ╞═════╪═══════╪═══════╡
    │ 2   ┆ 101.5 ┆ false │
    │ 3   ┆ 1.5   ┆ true  │
    │ 4   ┆ 1.0   ┆ false │
    │ 5   ┆ 0.5   ┆ false │
    └─────┴───────┴───────┘
    """
    candidates = _parse_candidates(k)
    check_sample(sample, seed)
    check_choice("method", method, get_args(ClusterMethod))
    for option, value, default, methods in (
        ("covariance_type", covariance_type, "full", ["gaussian_mixture"]),
        ("metric", metric, "euclidean", ["kmeans", "kmedoids"]),
        ("column_weights", column_weights, None, ["kmeans", "kmedoids", "kprototypes"]),
        ("sample", sample, None, ["kmeans", "kmedoids", "kprototypes"]),
    ):
        requires = "method=" + " or ".join(f'"{name}"' for name in methods)
        check_option_applies(
            option, value, default=default, applies=method in methods, requires=requires
        )
    if method != "kmeans":
        options: dict[str, Any] = {"seed": seed, "by": by, **({"scale": scale} if scale else {})}
        if method == "gaussian_mixture":
            step: ScoredStep = GaussianMixture(
                columns, 1, covariance_type=covariance_type, **options
            )
        elif method == "kprototypes":
            step = KPrototypes(columns, 1, column_weights=column_weights, **options)
        else:
            options |= {"metric": metric, "column_weights": column_weights, "sample": sample}
            step = KMedoids(columns, 1, **options)
        step = step.bind_schema(frame.collect_schema())
        return map_frame(
            frame,
            "choose_k",
            step.fit_columns,
            partial(score_candidates, step, candidates, sample, _build_elbow_expression),
            build_keyed_schema(frame.collect_schema(), step.key_columns, get_score_dtypes(step)),
            by=step.key_columns,
        )
    metric_options, schema = MetricOptions(metric, scale, column_weights), frame.collect_schema()
    check_center_metric("choose_k", metric, MEAN_METRICS)
    keys = resolve_keys(schema, by)
    names = resolve_columns(schema, columns, exclude=keys)
    if len(names) == 1 and is_bag(schema[names[0]]):
        check_bag_metric("choose_k", names[0], metric)
    else:
        check_numeric_columns(schema, names, "choose_k")
    metric_options.check_schema(schema, names, "choose_k")
    evaluate = partial(
        _evaluate_candidates, names, keys, metric_options, candidates, sample, int(seed)
    )
    return map_frame(
        frame,
        "choose_k",
        (*keys, *names),
        evaluate,
        build_keyed_schema(schema, keys, _OUTPUT_DTYPES),
        by=keys,
    )


def _parse_candidates(k: int | Iterable[int]) -> range | list[int]:
    if not isinstance(k, Iterable):
        check_integer("k", k)
        return range(1, k + 1)
    if isinstance(k, range) and k:
        ascending_range = k if k.step > 0 else k[::-1]
        check_integer("k", ascending_range[0])
        return ascending_range
    values = list(k)
    for value in values:
        check_integer("k", value)
    if not values:
        raise ValueError(
            f"`k` must contain at least one cluster count, such as range(2, 11); got {k!r}."
        )
    return sorted({int(value) for value in values})


def _build_dense_scorer(
    features: pl.DataFrame,
    groups: Groups,
    metric_options: MetricOptions,
    sample: int | None,
    seed: int,
) -> Callable[[int], pl.DataFrame]:
    transform, values = CoordinateTransform.from_rows(metric_options, features, groups)
    points = transform.build_points(values, groups.offsets)
    metric_points = FittedMetric.fit_transform(metric_options, features, groups)[1]

    def compute_scores(k: int) -> pl.DataFrame:
        _, labels = fit_kmeans_points(
            points, k, KMeansOptions(seed=seed), is_spherical=transform.is_spherical
        )
        return compute_quality(
            metric_points, labels, groups, sample=sample, seed=seed, verb="choose_k"
        )

    return compute_scores


def _build_bag_scorer(
    features: pl.DataFrame,
    groups: Groups,
    metric_options: MetricOptions,
    sample: int | None,
    seed: int,
) -> Callable[[int], pl.DataFrame]:
    bags, is_spherical = features.to_series(), metric_options.is_spherical
    check_not_vectors(bags, "choose_k")
    solver, _, is_usable = encode_training_bags(bags, groups, None, is_spherical=is_spherical)
    points = None
    if sample is not None or not is_spherical:
        _, points = FittedMetric.fit_transform(
            metric_options, features.filter(is_usable), solver.groups
        )

    def compute_scores(k: int) -> pl.DataFrame:
        labels = solver.fit_centers(k, KMeansOptions(seed=seed))[2]
        scores = compute_bag_scores(solver, labels, k)
        if points is None:
            return scores
        quality = compute_quality(
            points, labels, solver.groups, sample=sample, seed=seed, verb="choose_k"
        )
        return scores.with_columns(quality["silhouette"])

    return compute_scores


def _evaluate_candidates(
    names: tuple[str, ...],
    keys: tuple[str, ...],
    metric_options: MetricOptions,
    candidates: range | list[int],
    sample: int | None,
    seed: int,
    rows: pl.DataFrame,
) -> pl.DataFrame:
    features = rows[list(names)]
    groups = Groups.from_frame(rows, keys).filter_rows(metric_options.find_usable_rows(features))
    features = groups.sort_by_group(features)
    build_scorer = _build_bag_scorer if is_bag(features.dtypes[0]) else _build_dense_scorer
    compute_scores = build_scorer(features, groups, metric_options, sample, seed)
    schema = {"group": pl.UInt32, **_OUTPUT_DTYPES, "scaled_sse": pl.Float64}
    tables = [pl.DataFrame(schema=schema).drop("elbow")]
    for k in candidates:
        if k > groups.sizes.max(initial=0):
            break
        scores = compute_scores(k)
        scores = scores.with_columns(group=pl.int_range(pl.len(), dtype=pl.UInt32), k="n_clusters")
        tables.append(scores.filter(pl.col("k") == k).select(tables[0].columns))
    table = (
        pl.concat(tables)
        .sort("group", "k")
        .with_columns(elbow=_build_elbow_expression().over("group"))
    )
    return prepend_group_keys(
        groups.keys, table["group"].to_numpy(), table.drop("group", "scaled_sse")
    )


def _build_elbow_expression() -> pl.Expr:
    k, sse = pl.col("k"), pl.col("scaled_sse")
    log_sse = sse.log()
    chord = log_sse.first() + (log_sse.last() - log_sse.first()) * (k - k.first()) / (
        k.last() - k.first()
    )
    chord_distance = pl.when(k > k.first(), k < k.last()).then(chord - log_sse)
    elbow_score = pl.when(sse.min() > 0).then(chord_distance).otherwise(-sse)
    return (pl.int_range(pl.len()) == elbow_score.arg_max()).fill_null(False)
