"""Cluster-wise stability under the bootstrap (Hennig, 2007)."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_mine.cluster.base import Clusterer
from polars_mine.cluster.bicluster import Bicluster
from polars_mine.core.chain import (
    bind_in_chain,
    check_steps,
    fit_transform_chain,
    list_input_columns,
)
from polars_mine.core.columns import ColumnNames, resolve_keys
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.parallel import open_job
from polars_mine.core.step import Step
from polars_mine.core.validation import check_integer
from polars_mine.kernels.runtime.types import Float64Array, Int64Array


@include_parameter_docs()
def measure_stability(
    frame: pl.LazyFrame,
    *steps: Step,
    n_resamples: int = 20,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Measure how reliably each cluster recurs when a chain is refitted on bootstrap samples.

    Parameters
    ----------
    steps
        The steps, as for `fit`. The last is a clusterer, such as `KMeans`.
    n_resamples
        The number of bootstrap samples. Each costs one fit of the chain.
    seed
    by

    Returns
    -------
    One row per cluster of the fit to all rows, except noise, with its label, `size` and
    `stability`: the mean, over the samples that contain any of its rows, of its highest Jaccard
    similarity to a cluster of the sample, on the distinct rows drawn.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [*range(20), *range(100, 130)]})
    >>> points.mine.measure_stability(pm.KMeans("x", k=2), n_resamples=5).rows()
    [(0, 20, 1.0), (1, 30, 1.0)]
    """
    check_steps("measure_stability", steps)
    check_integer("n_resamples", n_resamples)
    check_integer("seed", seed, minimum=0)
    if not isinstance(clusterer := steps[-1], Clusterer | Bicluster):
        raise TypeError(
            f"The last step of `measure_stability` must be a clusterer, such as pm.KMeans; "
            f"got {clusterer!r}."
        )
    if any(getattr(clusterer, option, None) is not None for option in ("must_link", "cannot_link")):
        raise ValueError(
            "`must_link` and `cannot_link` index rows, which resampling changes. Use `labels`."
        )
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    steps = tuple(replace(step, by=(*keys, *step.key_columns) or None) for step in steps)
    bind_in_chain(steps, 0, schema)
    cluster_keys = resolve_keys(schema, steps[-1].by)
    outputs = {clusterer.name: pl.Int32, "size": pl.Int64, "stability": pl.Float64}
    return map_frame(
        frame,
        "measure_stability",
        list_input_columns(steps, schema),
        partial(_compute_stability, steps, clusterer.name, n_resamples, int(seed)),
        build_keyed_schema(schema, cluster_keys, outputs),
        by=keys,
    )


def _compute_stability(
    steps: tuple[Step, ...], name: str, resample_count: int, seed: int, rows: pl.DataFrame
) -> pl.DataFrame:
    def fit_labels(sample: pl.DataFrame) -> pl.Series:
        return fit_transform_chain(sample.lazy(), steps)[2].collect()[name].fill_null(-1)

    keys, labels = steps[-1].key_columns, fit_labels(rows)
    labeled_rows = pl.DataFrame([*(rows[key] for key in keys), labels])
    clusters = Groups.from_frame(labeled_rows, (*keys, name))
    cluster_ids = np.empty(rows.height, np.int64)
    cluster_ids[clusters.row_indices] = clusters.ids
    groups = Groups.from_frame(rows, keys)
    group_ids = groups.ids.astype(np.int64)
    starts, sizes = groups.offsets[group_ids], groups.sizes[group_ids]
    totals, counts = np.zeros((2, len(clusters)))
    with open_job("measure_stability") as job:
        for resample in range(resample_count if rows.height else 0):
            # Every group reads the same random stream, so that its samples depend on no other.
            fractions = np.random.default_rng([seed, resample]).random(sizes.max())
            draws = starts + (fractions[np.arange(rows.height) - starts] * sizes).astype(np.int64)
            draws.sort()
            indices, is_first = groups.row_indices[draws], np.diff(draws, prepend=-1) > 0
            new_labels = fit_labels(rows[indices]).to_numpy()
            new_ids = np.where(new_labels < 0, -1, starts + new_labels)
            similarities = _match_clusters(
                cluster_ids[indices[is_first]], new_ids[is_first], len(clusters)
            )
            totals += np.nan_to_num(similarities)
            counts += ~np.isnan(similarities)
            job.update_progress(resample + 1, resample_count)
    stability = pl.Series("stability", totals / np.where(counts, counts, np.nan), nan_to_null=True)
    result = clusters.keys.with_columns(pl.Series("size", clusters.sizes), stability)
    return result.filter(result[name] >= 0)


def _match_clusters(
    cluster_ids: Int64Array, new_ids: Int64Array, cluster_count: int
) -> Float64Array:
    """Return each cluster's best Jaccard match, or NaN without rows. A new id of -1 is noise."""
    sizes, is_clustered = np.bincount(cluster_ids, minlength=cluster_count), new_ids >= 0
    new_sizes = np.bincount(new_ids[is_clustered], minlength=1)
    pair_keys = (cluster_ids * len(new_sizes) + new_ids)[is_clustered]
    pairs, overlaps = np.unique(pair_keys, return_counts=True)
    old, new = np.divmod(pairs, len(new_sizes))
    similarities = np.zeros(cluster_count)
    np.maximum.at(similarities, old, overlaps / (sizes[old] + new_sizes[new] - overlaps))
    return np.where(sizes > 0, similarities, np.nan)
