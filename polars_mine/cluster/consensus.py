"""Consensus clustering by the median partition (Topchy, Jain and Punch, 2005).

It runs k-means on one indicator column per label, so rows that share more labels are closer. Rows
with identical labels are merged into one weighted row.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.cluster.base import CLUSTER_PARAMETER_DOCS
from polars_mine.cluster.kmeans.base import TOO_FEW_ROWS_MESSAGE
from polars_mine.cluster.kmeans.search import KMeansOptions, fit_kmeans_points
from polars_mine.cluster.metrics.labels import (
    NOISE,
    NoiseRule,
    check_labels,
    check_noise_rule,
    encode_cluster_labels,
)
from polars_mine.cluster.numbering import number_clusters, warn_too_few_clusters
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_name_conflicts,
    resolve_columns,
    resolve_keys,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import add_columns
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import compute_complete_mask
from polars_mine.core.validation import check_integer, check_string
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array


class _ConsensusOptions(NamedTuple):
    column_names: tuple[str, ...]
    key_columns: tuple[str, ...]
    k: int | None
    noise: NoiseRule
    seed: int
    output_names: tuple[str, ...]


class _LabelIndicators(NamedTuple):
    """The non-noise entries of the distinct rows. Labels are distinct per group and column."""

    row: Int64Array
    label: Int64Array  # numbered consecutively across groups
    label_counts: Int64Array  # shape (group_count, column_count)


@include_parameter_docs(CLUSTER_PARAMETER_DOCS)
def consensus(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    k: int | None = None,
    *,
    noise: NoiseRule = "exclude",
    name: str = "cluster",
    agreement: str = "agreement",
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Combine several columns of cluster labels into one partition.

    Parameters
    ----------
    columns
        The label columns. Only equality of labels within a column matters.
    k
        The number of clusters. The default is the median cluster count of `columns`.
    noise
        "exclude" treats the label -1 as noise, which matches no other row. "cluster" treats it as
        an ordinary label.
    name
    agreement
        The name of the output column with the fraction of the row's cluster that has the row's
        label, averaged over `columns`. It is 1 if all columns agree.
    seed
    by

    Returns
    -------
    The input with the columns `name`, numbered by first row, and `agreement`. A row that is noise
    in
    most columns gets -1, with the fraction of those columns as its agreement. A row with a missing
    label
    gets null.

    Examples
    --------
    >>> runs = pl.DataFrame({"a": [0, 0, 1, 1], "b": ["y", "y", "x", "x"], "c": [5, 5, 5, 7]})
    >>> runs.mine.consensus(["a", "b", "c"])
    shape: (4, 5)
    ┌─────┬─────┬─────┬─────────┬───────────┐
    │ a   ┆ b   ┆ c   ┆ cluster ┆ agreement │
    │ --- ┆ --- ┆ --- ┆ ---     ┆ ---       │
    │ i64 ┆ str ┆ i64 ┆ i32     ┆ f64       │
    ╞═════╪═════╪═════╪═════════╪═══════════╡
    │ 0   ┆ y   ┆ 5   ┆ 0       ┆ 1.0       │
    │ 0   ┆ y   ┆ 5   ┆ 0       ┆ 1.0       │
    │ 1   ┆ x   ┆ 5   ┆ 1       ┆ 0.833333  │
    │ 1   ┆ x   ┆ 7   ┆ 1       ┆ 0.833333  │
    └─────┴─────┴─────┴─────────┴───────────┘
    """
    check_integer("k", k, optional=True)
    check_noise_rule(noise)
    check_string("name", name)
    check_string("agreement", agreement)
    check_integer("seed", seed, minimum=0)
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    names = resolve_columns(schema, columns, exclude=keys)
    for column in names:
        check_labels(schema, column, "columns", keys)
    check_name_conflicts(schema, [name])
    check_name_conflicts([*schema, name], [agreement], "Pass agreement=")
    callback = partial(
        _compute_consensus, _ConsensusOptions(names, keys, k, noise, int(seed), (name, agreement))
    )
    outputs = {name: pl.Int32, agreement: pl.Float64}
    return add_columns(frame, "consensus", (*keys, *names), callback, outputs, by=keys)


def _compute_consensus(options: _ConsensusOptions, rows: pl.DataFrame) -> pl.DataFrame:
    groups = Groups.from_frame(rows, options.key_columns).filter_rows(
        compute_complete_mask(rows, options.column_names)
    )
    rows = groups.sort_by_group(rows)
    first_rows, distinct_indices = _find_distinct_rows(
        [pl.Series(groups.ids), *map(rows.get_column, options.column_names)]
    )
    codes = np.c_[
        *(
            encode_cluster_labels(rows[name][first_rows], options.noise)
            for name in options.column_names
        )
    ]
    agreement = (codes == NOISE).mean(axis=1)
    non_noise_rows = np.flatnonzero(agreement <= 0.5)
    distinct_groups = Groups.from_offsets(
        np.searchsorted(first_rows[non_noise_rows], groups.offsets)
    )
    label_indicators, weights = (
        _build_indicators(codes[non_noise_rows], distinct_groups),
        np.bincount(distinct_indices)[non_noise_rows].astype(np.float64),
    )
    median_label_counts = np.sort(label_indicators.label_counts, axis=1)[
        :, (len(options.column_names) - 1) // 2
    ].clip(1)
    requested_k = (
        median_label_counts if options.k is None else np.full(len(distinct_groups), options.k)
    )
    raw_labels = _cluster_indicators(
        label_indicators, weights, distinct_groups, requested_k, options.seed
    )
    clusters = number_clusters(pl.DataFrame(), distinct_groups, raw_labels)
    warn_too_few_clusters("consensus", groups, clusters, options.k or 0, TOO_FEW_ROWS_MESSAGE)
    labels = np.full(len(first_rows), NOISE, np.int32)
    labels[non_noise_rows], agreement[non_noise_rows] = (
        clusters.labels,
        _compute_agreement(label_indicators, weights, clusters.cluster_indices),
    )
    result = dict(
        zip(options.output_names, (labels[distinct_indices], agreement[distinct_indices]))
    )
    return groups.restore_row_order(pl.DataFrame(result))


def _find_distinct_rows(columns: list[pl.Series]) -> tuple[Int64Array, Int64Array]:
    """Return the first index of each distinct row, and each row's index among the distinct rows."""
    names = [str(index) for index in range(len(columns))]
    values = pl.LazyFrame(dict(zip(names, columns)))
    first_row_frame = values.with_row_index().select(pl.first("index").over(names)).collect()
    first_rows = first_row_frame.to_series().to_numpy()
    is_first = first_rows == np.arange(len(first_rows))
    return np.flatnonzero(is_first), compute_offsets(is_first)[first_rows]


def _build_indicators(codes: Int64Array, groups: Groups) -> _LabelIndicators:
    row, column = np.nonzero(codes != NOISE)
    shape = len(groups), codes.shape[1], codes.max(initial=0) + 1
    keys = (groups.ids[row].astype(np.int64) * shape[1] + column) * shape[2] + codes[row, column]
    label, distinct_keys = _encode_keys(keys)
    label_counts = np.bincount(distinct_keys // shape[2], minlength=shape[0] * shape[1])
    return _LabelIndicators(row, label, label_counts.reshape(shape[:2]))


def _encode_keys(keys: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return each key's index among the sorted distinct keys, and those keys."""
    distinct_keys = (
        pl.Series(keys).unique().sort().to_numpy()
    )  # hashing is faster: most keys repeat
    return np.searchsorted(distinct_keys, keys), distinct_keys


def _cluster_indicators(
    label_indicators: _LabelIndicators,
    weights: Float64Array,
    groups: Groups,
    k: Int64Array,
    seed: int,
) -> Int32Array:
    widths, group = label_indicators.label_counts.sum(axis=1), groups.ids
    column_indices = label_indicators.label - compute_offsets(widths)[group[label_indicators.row]]
    labels = np.empty(len(group), np.int32)
    # Batch groups by width. Padding to a common width would change the rounding of ties.
    for width in np.unique(widths[widths > 0]):
        batch_groups, is_in_batch = np.flatnonzero(widths == width), widths[group] == width
        rows, entry_mask = np.flatnonzero(is_in_batch), is_in_batch[label_indicators.row]
        description = f"{len(rows):,} distinct rows with {width:,} labels among them"
        check_memory(
            16.0 * len(rows) * width, description, "Use `columns` with fewer distinct labels."
        )
        indicators = np.zeros((len(rows), width))
        indicators[
            compute_offsets(is_in_batch)[label_indicators.row[entry_mask]],
            column_indices[entry_mask],
        ] = 1.0
        points = GroupedPoints(
            indicators, weights[rows], compute_offsets(groups.sizes[batch_groups]), False
        )
        labels[rows] = fit_kmeans_points(points, k[batch_groups], KMeansOptions(seed=seed)).labels
    return labels


def _compute_agreement(
    label_indicators: _LabelIndicators, weights: Float64Array, clusters: Int64Array
) -> Float64Array:
    pair_codes, _ = _encode_keys(
        label_indicators.label * len(clusters) + clusters[label_indicators.row]
    )
    matching_weights = np.bincount(
        label_indicators.row,
        np.bincount(pair_codes, weights[label_indicators.row])[pair_codes],
        len(clusters),
    )
    fractions: Float64Array = matching_weights / (
        label_indicators.label_counts.shape[1] * np.bincount(clusters, weights)[clusters]
    )
    return fractions
