"""Cluster profiles: centers in the units of the data, and distinguishing traits."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.cluster.base import get_center_column_name
from polars_mine.cluster.geography import find_longitude_columns, unwrap_longitudes
from polars_mine.cluster.metrics.labels import LABEL_PARAMETER_DOCS, check_labels, is_labeled
from polars_mine.cluster.metrics.traits import (
    TraitStatistics,
    compute_effects,
    compute_other_maxima,
    rank_terms,
)
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_dtypes,
    check_name_conflicts,
    resolve_columns,
    resolve_keys,
    to_name_tuple,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import get_inner_dtype, is_number, is_text
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.numeric import from_floats, list_feature_names, to_floats, to_matrix
from polars_mine.core.origins import (
    compute_max_magnitudes,
    compute_origins,
    compute_scale_factors,
    subtract_origins,
)
from polars_mine.core.sparse import get_term_dtype, is_bag
from polars_mine.core.validation import check_integer, check_number, check_option_applies
from polars_mine.kernels.runtime.types import Float64Array, UInt32Array
from polars_mine.statistics.moments import pool_moments

_RESERVED_COLUMNS = ("size", "share", "traits")
_MIN_EFFECT = 0.5
_ROUNDING = 2.0**-52  # a relative standard deviation this small is rounding error


class _ColumnProfile(NamedTuple):
    centers: pl.Series  # a mean or a mode for each cluster
    traits: pl.DataFrame  # "cluster", "trait", "effect" and "robust_effect"


@include_parameter_docs(LABEL_PARAMETER_DOCS)
def describe_clusters(
    frame: pl.LazyFrame,
    columns: ColumnSelection | None = None,
    *,
    cluster: str = "cluster",
    top: int = 3,
    top_terms: int = 10,
    min_effect: float = _MIN_EFFECT,
    longitude: ColumnNames | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Describe each cluster by its size, its typical values and its distinguishing traits.

    Parameters
    ----------
    columns
        The columns to describe, which need not be the clustered ones. The default is every numeric,
        categorical and bag column, except Lists of integers, which may be vectors.
        One named "size", "share" or "traits" gets the suffix "_centre".
    cluster
    top
        The maximum number of traits per cluster.
    top_terms
        The maximum number of terms per cluster for a bag of words or an item list.
    min_effect
        The minimum effect size of a listed trait: the difference between the cluster's mean and
        that of all other rows, in standard deviations. A category counts as a 0/1 indicator column.
        The trait must also reach it without the most favorable row inside or outside the cluster.
    longitude
        The columns in degrees whose means wrap around at the date line. The default is those with
        the word "lon", "lng" or "longitude" in their name, or "long" with a matching "lat" column.
    by

    Returns
    -------
    One row per cluster, including noise (-1), with `size`, `share` of the labeled rows, and
    `traits`: phrases such as "high spend" or "plan=basic", strongest first. A numeric column gives
    its mean, a scalar one also `<column>_median`, and a categorical one its mode (the lowest on a
    tie). A bag of words or an item list gives the terms that set the cluster apart. Unlabeled rows
    and missing values are ignored.

    Examples
    --------
    >>> customers = pl.DataFrame({"spend": [10, 20, 60, 400, 500], "cluster": [0, 0, 0, 1, 1]})
    >>> customers.mine.describe_clusters().drop("share").rows()
    [(0, 3, 30.0, 20.0, ['low spend']), (1, 2, 450.0, 450.0, ['high spend'])]
    """
    check_integer("top", top, minimum=0)
    check_integer("top_terms", top_terms)
    check_number("min_effect", min_effect, minimum=0)
    check_option_applies(
        "min_effect", min_effect, default=_MIN_EFFECT, applies=top > 0, requires="`top` above 0"
    )
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    check_labels(schema, cluster, "cluster", keys)
    if columns is None:
        names = tuple(
            column_name
            for column_name in schema
            if _is_default_column(schema[column_name]) and column_name not in (*keys, cluster)
        )
    else:
        names = resolve_columns(schema, columns, exclude=(*keys, cluster))
    requirement = "`describe_clusters` requires numeric or categorical columns, or bags"
    check_dtypes(
        schema, names, _is_supported, requirement=requirement, error_hint="Cast it or omit it."
    )
    longitudes = _resolve_longitudes(schema, names, longitude)
    output_names = [get_center_column_name(name, _RESERVED_COLUMNS) for name in names]
    check_name_conflicts(_RESERVED_COLUMNS, output_names, "Use .rename()")
    median_names = _name_medians(schema, names, (*keys, cluster, *output_names))
    centers = {}
    for name, output_name in zip(names, output_names):
        centers[output_name] = _get_center_dtype(schema[name])
        if name in median_names:
            centers[median_names[name]] = centers[output_name]
    has_bags = any(is_bag(schema[name]) for name in names)
    check_option_applies(
        "top_terms", top_terms, default=10, applies=has_bags, requires="a bag or item list column"
    )
    outputs = {"size": pl.Int64(), "share": pl.Float64(), **centers, "traits": pl.List(pl.String)}
    return map_frame(
        frame.filter(is_labeled(cluster, schema[cluster])),
        "describe_clusters",
        (*keys, cluster, *names),
        partial(
            _build_description,
            keys,
            cluster,
            names,
            longitudes,
            median_names,
            top,
            top_terms,
            min_effect,
        ),
        build_keyed_schema(schema, (*keys, cluster), outputs),
        by=keys,
    )


def _resolve_longitudes(
    schema: pl.Schema, names: tuple[str, ...], longitude: ColumnNames | None
) -> tuple[str, ...]:
    if longitude is None:
        return tuple(name for name in find_longitude_columns(schema) if name in names)
    longitudes = to_name_tuple(longitude, "longitude")
    for name in longitudes:
        if name not in names or not schema[name].is_numeric():
            raise ValueError(
                f'`longitude` must name numeric columns among {list(names)}; got "{name}".'
            )
    return longitudes


def _is_supported(dtype: pl.DataType) -> bool:
    return is_number(dtype) or is_text(dtype) or is_bag(dtype)


def _is_default_column(dtype: pl.DataType) -> bool:
    may_be_vector = isinstance(dtype, pl.List) and get_inner_dtype(dtype).is_integer()
    return _is_supported(dtype) and not may_be_vector


def _get_center_dtype(dtype: pl.DataType) -> pl.DataType:
    if is_bag(dtype):
        return pl.List(get_term_dtype(dtype))
    if isinstance(dtype, pl.Array):
        return pl.Array(pl.Float64, dtype.shape)
    if dtype == pl.Date:
        return pl.Datetime("us")
    return dtype if is_text(dtype) or dtype.is_temporal() else pl.Float64()


def _build_description(
    keys: tuple[str, ...],
    cluster: str,
    names: tuple[str, ...],
    longitudes: tuple[str, ...],
    median_names: dict[str, str],
    top: int,
    top_terms: int,
    min_effect: float,
    rows: pl.DataFrame,
) -> pl.DataFrame:
    clusters = Groups.from_frame(rows, (*keys, cluster))
    rows = clusters.sort_by_group(rows)
    cluster_groups = Groups.from_frame(clusters.keys, keys).ids
    rows = rows.with_columns(
        pl.Series(name, unwrap_longitudes(to_floats(rows[name])[:, 0], clusters.ids))
        for name in longitudes
    )
    profiles, centers = [], []
    for values in map(rows.get_column, names):
        if is_bag(values.dtype):
            profile = _summarize_bags(values, clusters, cluster_groups, top_terms)
        else:
            summarize = _summarize_nominal if is_text(values.dtype) else _summarize_numeric
            profile = summarize(values, clusters, cluster_groups)
        profiles.append(profile)
        centers.append(
            profile.centers.alias(get_center_column_name(values.name, _RESERVED_COLUMNS))
        )
        if values.name in median_names:
            centers.append(_compute_medians(values, clusters).alias(median_names[values.name]))
    size = clusters.sizes
    fraction = size / np.bincount(cluster_groups, size)[cluster_groups]
    return clusters.keys.with_columns(
        pl.Series("size", size),
        pl.Series("share", fraction),
        *centers,
        _select_top_traits(
            [profile.traits for profile in profiles], len(clusters), top, min_effect
        ),
    )


def _summarize_numeric(
    values: pl.Series, clusters: Groups, cluster_groups: UInt32Array
) -> _ColumnProfile:
    offsets = clusters.offsets[compute_offsets(np.bincount(cluster_groups))]
    groups, frame = Groups.from_offsets(offsets), values.to_frame()
    origins = compute_origins(frame, groups)
    matrix = to_matrix(subtract_origins(frame, origins, groups.ids))
    factors = compute_scale_factors(compute_max_magnitudes(matrix, offsets))
    if (factors != 1).any():
        matrix = matrix * factors[groups.ids]
    counts_per_cluster, first_values, mean_offsets, squares = pool_moments(
        clusters.ids, ~np.isnan(matrix), matrix
    )
    means = first_values + mean_offsets
    total, first_means, mean_offsets, total_squares = (
        statistic[cluster_groups]
        for statistic in pool_moments(cluster_groups, counts_per_cluster, means, 0.0, squares)
    )
    overall_mean = first_means + mean_offsets
    differences = means - overall_mean
    maxima, minima = (
        bound.reduceat(matrix, clusters.offsets[:-1]) - overall_mean for bound in (np.fmax, np.fmin)
    )
    is_high = differences > 0
    other_extremes = (compute_other_maxima(bounds, cluster_groups) for bounds in (-minima, maxima))
    statistics = TraitStatistics(
        counts_per_cluster,
        total,
        np.abs(differences),
        total_squares,
        np.where(is_high, maxima, -minima),
        -np.where(is_high, *other_extremes),
    )
    effects = compute_effects(statistics)
    is_constant = np.sqrt(total_squares / np.maximum(total, 1)) <= _ROUNDING * np.abs(overall_mean)
    cluster, feature = np.nonzero((effects["effect"] > 0) & ~is_constant)
    names = list_feature_names(values.to_frame().schema)
    phrases = pl.Series([f"{direction} {name}" for name in names for direction in ("low", "high")])
    traits = {
        "cluster": cluster.astype(np.uint32),
        "trait": phrases.gather(2 * feature + (differences[cluster, feature] > 0)),
        **{name: array[cluster, feature] for name, array in effects.items()},
    }
    if origins.width > 1 or (factors != 1).any():
        matrix = to_floats(values)
        _, first_values, mean_offsets, _ = pool_moments(clusters.ids, ~np.isnan(matrix), matrix)
        means = first_values + mean_offsets
    return _ColumnProfile(_restore_units(values, means, clusters), pl.DataFrame(traits))


def _restore_units(values: pl.Series, means: Float64Array, clusters: Groups) -> pl.Series:
    dtype = _get_center_dtype(values.dtype)
    if dtype.is_temporal():
        # Average in the time dtype, because Float64 days would lose microseconds.
        times = pl.DataFrame({"cluster": clusters.ids, "time": values.cast(dtype)})
        return times.group_by("cluster", maintain_order=True).mean()["time"].alias(values.name)
    return from_floats(means, dtype).alias(values.name)


def _summarize_nominal(
    values: pl.Series, clusters: Groups, cluster_groups: UInt32Array
) -> _ColumnProfile:
    cluster_ids = clusters.ids
    count = pl.col("len").cast(pl.Float64)
    counts = (
        pl.DataFrame(
            {"group": cluster_groups[cluster_ids], "cluster": cluster_ids, "value": values}
        )
        .drop_nulls()
        .group_by("group", "cluster", "value")
        .len()
        .sort("cluster", -count, "value")
    )
    counts_per_cluster, total = count.sum().over("cluster"), count.sum().over("group")
    overall_mean = count.sum().over("group", "value") / total
    cluster_size, row_count, hit_count, share = (
        column.to_numpy()
        for column in counts.select(a=counts_per_cluster, b=total, c=count, d=overall_mean)
    )
    squares = row_count * share * (1 - share)
    statistics = TraitStatistics(
        cluster_size, row_count, hit_count / cluster_size - share, squares, 1 - share, -share
    )
    traits = counts.select(
        "cluster", trait=pl.lit(f"{values.name}=") + pl.col("value").cast(pl.String)
    ).with_columns(**compute_effects(statistics))
    top_traits = traits.filter(pl.col("effect") == pl.col("effect").max().over("cluster"))
    top_values = counts.unique("cluster", keep="first")
    modes = _reindex_clusters(len(clusters), top_values)["value"].alias(values.name)
    return _ColumnProfile(modes, top_traits.unique("cluster", keep="first", maintain_order=True))


def _summarize_bags(
    bags: pl.Series, clusters: Groups, cluster_groups: UInt32Array, top_terms: int
) -> _ColumnProfile:
    ranked = rank_terms(bags, clusters, cluster_groups)
    terms = ranked.group_by("cluster").agg(pl.col("term").head(top_terms))
    lists = _reindex_clusters(len(clusters), terms)["term"].cast(_get_center_dtype(bags.dtype))
    phrase = pl.lit(f"{bags.name}=") + pl.col("term").cast(pl.String)
    traits = ranked.select("cluster", phrase.alias("trait"), "effect", "robust_effect")
    return _ColumnProfile(lists.fill_null([]), traits)


def _compute_medians(values: pl.Series, clusters: Groups) -> pl.Series:
    values = values.cast(_get_center_dtype(values.dtype))
    values = values.fill_nan(None) if values.dtype.is_float() else values
    table = pl.DataFrame({"cluster": clusters.ids, "value": values})
    return table.group_by("cluster", maintain_order=True).median()["value"]


def _name_medians(
    schema: pl.Schema, names: tuple[str, ...], used_names: tuple[str, ...]
) -> dict[str, str]:
    """Map each scalar numeric or time column to the unused name of its median."""
    median_names = {}
    for name in names:
        if schema[name].is_numeric() or schema[name].is_temporal():
            median_names[name] = f"{name}_median"
            while median_names[name] in used_names:
                median_names[name] += "_"
    return median_names


def _select_top_traits(
    candidates: list[pl.DataFrame], cluster_count: int, top: int, min_effect: float
) -> pl.Series:
    empty_traits = pl.DataFrame(
        schema={
            "cluster": pl.UInt32,
            "trait": pl.String,
            "effect": pl.Float64,
            "robust_effect": pl.Float64,
        }
    )
    effect = pl.col("effect")
    top_traits = (
        pl.concat([empty_traits, *candidates])
        .filter(effect > 0, pl.min_horizontal(effect, "robust_effect") >= min_effect)
        # Round, so that equal effects keep the column order despite rounding error.
        .sort(effect.round_sig_figs(9), descending=True, maintain_order=True)
        .group_by("cluster")
        .agg(traits=pl.col("trait").head(top))
    )
    return _reindex_clusters(cluster_count, top_traits)["traits"].fill_null([])


def _reindex_clusters(cluster_count: int, partial_table: pl.DataFrame) -> pl.DataFrame:
    all_clusters = pl.DataFrame({"cluster": np.arange(cluster_count, dtype=np.uint32)})
    return all_clusters.join(partial_table, on="cluster", how="left", maintain_order="left")
