"""External cluster metrics: agreement with known classes, from the contingency table."""

from functools import partial

import polars as pl

from polars_mine.cluster.metrics.labels import (
    LABEL_PARAMETER_DOCS,
    NoiseRule,
    check_labels,
    check_noise_rule,
    is_labeled,
)
from polars_mine.core.columns import ColumnNames, make_unique_name, resolve_keys, select_column
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import Dtypes, build_keyed_schema, map_frame
from polars_mine.core.validation import check_boolean

# Each row of the contingency table is one (cluster, class) cell, with its marginal totals.
_COUNT, _SIZE, _CLASS_SIZE, _TOTAL = map(pl.col, ("count", "size", "class_size", "total"))


def _compute_row_mean(value: pl.Expr) -> pl.Expr:
    return (_COUNT * value).sum() / _COUNT.sum()


def _count_pairs_within(size: pl.Expr) -> pl.Expr:
    """Count the ordered pairs of rows that share a cell, a cluster, a class or the group."""
    return (_COUNT * (size - 1)).sum()


def _compute_entropy(denominator: pl.Expr, numerator: pl.Expr) -> pl.Expr:
    return _compute_row_mean((denominator / numerator).log(2))


def _compute_rand() -> pl.Expr:
    both, cluster_only, class_only, neither = _count_pair_types()
    return (both + neither) / (both + cluster_only + class_only + neither)


def _compute_adjusted_rand() -> pl.Expr:
    both, cluster_only, class_only, neither = _count_pair_types()
    denominator = (both + class_only) * (class_only + neither)
    denominator += (both + cluster_only) * (cluster_only + neither)
    return 2 * (both * neither - cluster_only * class_only) / denominator


def _compute_jaccard() -> pl.Expr:
    both, cluster_only, class_only, _ = _count_pair_types()
    return both / (both + cluster_only + class_only)


def _count_pair_types() -> list[pl.Expr]:
    """Count the pairs that share both labels, only the cluster, only the class, and neither."""
    both, cluster, truth, all_pairs = map(_count_pairs_within, (_COUNT, _SIZE, _CLASS_SIZE, _TOTAL))
    counts = both, cluster - both, truth - both, all_pairs - cluster - truth + both
    return [count.cast(pl.Float64) for count in counts]


def _compute_nmi() -> pl.Expr:
    classes, clusters = _compute_entropy(_TOTAL, _CLASS_SIZE), _compute_entropy(_TOTAL, _SIZE)
    mutual_information = classes - _compute_entropy(_SIZE, _COUNT)
    return (2 * mutual_information / (classes + clusters)).clip(0, 1)


_F_MEASURE = 2 * _COUNT / (_SIZE + _CLASS_SIZE)

_OVERALL_METRICS = {
    "rand": _compute_rand(),
    "adjusted_rand": _compute_adjusted_rand(),
    "jaccard": _compute_jaccard(),
    "nmi": _compute_nmi(),
    "purity": _compute_row_mean(pl.col("max_count") / _SIZE),
    "entropy": _compute_entropy(_SIZE, _COUNT),
    "f_measure": _compute_row_mean(pl.col("best_f")),
}

# A cluster's cells are sorted by descending count, so `first` refers to its majority class.
_PER_CLUSTER_METRICS = {
    "precision": (_COUNT / _SIZE).first(),
    "recall": (_COUNT / _CLASS_SIZE).first(),
    "f_measure": _F_MEASURE.first(),
    "entropy": _compute_entropy(_SIZE, _COUNT),
}


@include_parameter_docs(LABEL_PARAMETER_DOCS)
def compare_clusters(
    frame: pl.LazyFrame,
    truth: str,
    cluster: str = "cluster",
    *,
    per_cluster: bool = False,
    noise: NoiseRule = "cluster",
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Measure the agreement between the `cluster` column and the classes in `truth`.

    Parameters
    ----------
    truth
        The column of known classes.
    cluster
    per_cluster
        Return one row per cluster instead of one per group.
    noise
        "cluster" treats the rows labeled -1 as one cluster, so that labeling difficult rows as
        noise is not rewarded. "exclude" omits them.
    by

    Returns
    -------
    One row per group, with:

    - `rand`: the fraction of row pairs that are together in both labelings or apart in both.
    - `adjusted_rand`: the same, scaled so that chance gives 0 and full agreement 1.
    - `jaccard`: the pairs that are together in both labelings, over those together in either.
    - `nmi`: the mutual information over the mean of the two entropies.
    - `purity`: the fraction of rows in their cluster's majority class.
    - `entropy`: the class entropy within a cluster, in bits, averaged over rows.
    - `f_measure`: each class's maximum F-score over the clusters, weighted by class size.

    With `per_cluster`: the cluster's majority class (the lowest on a tie), its `size`, its
    `precision`,
    `recall` and `f_measure` for that class, and its `entropy`. Rows with a missing label are
    omitted, and
    a metric of 0/0 is null.

    Examples
    --------
    >>> flowers = pl.DataFrame({"species": list("aaabbb"), "cluster": [0, 0, 1, 1, 1, 1]})
    >>> flowers.mine.compare_clusters("species").select("rand", "jaccard", "purity")
    shape: (1, 3)
    ┌──────────┬──────────┬──────────┐
    │ rand     ┆ jaccard  ┆ purity   │
    │ ---      ┆ ---      ┆ ---      │
    │ f64      ┆ f64      ┆ f64      │
    ╞══════════╪══════════╪══════════╡
    │ 0.666667 ┆ 0.444444 ┆ 0.833333 │
    └──────────┴──────────┴──────────┘
    """
    check_boolean("per_cluster", per_cluster)
    check_noise_rule(noise)
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    check_labels(schema, truth, "truth", keys)
    check_labels(schema, cluster, "cluster", keys)
    outputs: Dtypes = dict.fromkeys(_OVERALL_METRICS, pl.Float64)
    if per_cluster:
        outputs = {"size": pl.Int64} | dict.fromkeys(_PER_CLUSTER_METRICS, pl.Float64)
    result = build_keyed_schema(schema, (*keys, cluster, truth) if per_cluster else keys, outputs)

    labels = list(dict.fromkeys((*keys, cluster, truth)))
    count = make_unique_name(labels, "count")
    cells = (
        frame.filter(is_labeled(truth, schema[truth]), is_labeled(cluster, schema[cluster], noise))
        .group_by(map(select_column, labels))
        .agg(pl.len().cast(pl.Int64).alias(count))
    )
    callback = partial(
        _compute_cluster_metrics if per_cluster else _compute_overall_metrics, keys, cluster, truth
    )
    return map_frame(cells, "compare_clusters", [*labels, count], callback, result, by=keys)


def _build_contingency_table(
    keys: tuple[str, ...], cluster: str, truth: str, counts: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the group keys, and the cells with fixed column names in a deterministic order."""
    groups = Groups.from_frame(counts, keys)
    counts = groups.sort_by_group(counts)
    cells = pl.DataFrame(
        {
            "group": groups.ids,
            "cluster": counts[cluster],
            "truth": counts[truth],
            "count": counts.to_series(-1),
        }
    )
    return groups.keys, (
        cells.sort("group", "cluster", -_COUNT, "truth")
        .with_columns(
            size=_COUNT.sum().over("group", "cluster"),
            max_count=_COUNT.max().over("group", "cluster"),
            class_size=_COUNT.sum().over("group", "truth"),
            total=_COUNT.sum().over("group"),
        )
        .with_columns(best_f=_F_MEASURE.max().over("group", "truth"))
    )


def _compute_overall_metrics(
    keys: tuple[str, ...], cluster: str, truth: str, counts: pl.DataFrame
) -> pl.DataFrame:
    group_keys, cells = _build_contingency_table(keys, cluster, truth, counts)
    scores = cells.group_by("group", maintain_order=True).agg(**_OVERALL_METRICS).fill_nan(None)
    return prepend_group_keys(group_keys, scores["group"].to_numpy(), scores.drop("group"))


def _compute_cluster_metrics(
    keys: tuple[str, ...], cluster: str, truth: str, counts: pl.DataFrame
) -> pl.DataFrame:
    group_keys, cells = _build_contingency_table(keys, cluster, truth, counts)
    scores = cells.group_by("group", "cluster", maintain_order=True).agg(
        pl.first("truth", "size"), **_PER_CLUSTER_METRICS
    )
    label_columns = {cluster: scores["cluster"], truth: scores["truth"]}
    result = pl.DataFrame(label_columns).hstack(scores.select("size", *_PER_CLUSTER_METRICS))
    return prepend_group_keys(group_keys, scores["group"].to_numpy(), result)
