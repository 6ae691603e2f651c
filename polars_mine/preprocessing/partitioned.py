"""The statistics from which the preprocessing steps are built, computed over partitioned rows.

A series is one feature in one group. Series are ordered by feature, and then by group.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np
import polars as pl

from polars_mine.backends.differences import BatchSummary, compute_difference_moments
from polars_mine.backends.grouped import GroupedPartitions
from polars_mine.backends.scaling import extract_features, fit_scales_partitioned
from polars_mine.backends.statistics import (
    FeatureBatch,
    Histogram,
    compute_column_statistics,
    compute_quantiles,
    reduce_statistics,
    refine_histogram,
)
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import select_column
from polars_mine.core.expressions import (
    get_element_dtype,
    get_feature_dtypes,
    mask_nan,
    split_elements,
)
from polars_mine.core.groups import Groups, compute_group_offsets, prepend_group_keys
from polars_mine.core.numeric import get_ticks_per_day, list_feature_names
from polars_mine.core.origins import MAX_EXACT_INTEGER, can_exceed_float64, get_ticks_per_unit
from polars_mine.core.partitions import PartitionedData, estimate_bytes
from polars_mine.core.step import Tables
from polars_mine.kernels.preprocessing.quantile_bins import mark_quantiles
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, RecordArray
from polars_mine.preprocessing.averages import check_fillable_as_float64
from polars_mine.preprocessing.bin_edges import NARROW_FLOATS
from polars_mine.preprocessing.imputers import get_fractional_dtype
from polars_mine.preprocessing.linear_scales import (
    FeatureOrigins,
    build_scale_tables,
    compute_differences,
)
from polars_mine.preprocessing.ticks import convert_from_ticks, round_to_ticks
from polars_mine.statistics.scaling import LINEAR_SCALERS, Scale, ScalerOptions

ValueCounts = list[pl.DataFrame]  # for each feature: "group", "value" and "count"

_EDGE_TOLERANCE = 1e-5  # in bin widths; exceeds the rounding error of an edge


def fit_scale_tables(
    method: Scale, options: ScalerOptions, grouped: GroupedPartitions, schema: pl.Schema
) -> Tables:
    """Return the tables of a `Normalize` model for the columns in `schema`."""
    if method not in LINEAR_SCALERS:
        return {"scales": fit_scales_partitioned(method, grouped, schema, options)}
    summaries = grouped.map_batches(partial(BatchSummary.from_rows, schema.names())).persist()
    moments = reduce_statistics(summaries.map_batches(attrgetter("statistics")))
    statistics = _compute_linear_statistics(method, options, grouped, schema, moments)

    def compute_difference_statistics(origins: FeatureOrigins) -> pl.DataFrame:
        subtract = partial(_subtract_feature_origins, schema.names(), origins)
        differences = replace(grouped, rows=grouped.map_batches(subtract))
        floats = pl.Schema(dict.fromkeys(origins, pl.Float64))
        if method == "robust":  # the quantile passes need the bounds exactly as they are rounded
            new_moments = compute_column_statistics(extract_features(differences, floats.names()))
        else:
            new_moments = compute_difference_moments(summaries, origins)
        return _compute_linear_statistics(method, options, differences, floats, new_moments)

    return build_scale_tables(method, statistics, schema, compute_difference_statistics)


def _compute_linear_statistics(
    method: Scale,
    options: ScalerOptions,
    rows: GroupedPartitions,
    feature_schema: pl.Schema,
    moments: RecordArray,
) -> pl.DataFrame:
    scales = fit_scales_partitioned(method, rows, feature_schema, options, moments)
    bounds = (pl.Series(bound, np.ascontiguousarray(moments[bound])) for bound in ("low", "high"))
    return scales.select("center", "scale", *bounds)


def _subtract_feature_origins(
    names: Sequence[str], origins: FeatureOrigins, rows: pl.DataFrame, groups: Groups
) -> pl.DataFrame:
    """Return the group keys and the differences of the features in `origins`."""
    differences = compute_differences(origins, rows[list(names)], groups.ids)
    return prepend_group_keys(groups.keys, groups.ids, differences)


def compute_fill_values(method: str, grouped: GroupedPartitions, schema: pl.Schema) -> pl.DataFrame:
    """Return the mean, median or mode, with one row per group and one column per feature."""
    names, dtypes, group_count = schema.names(), get_feature_dtypes(schema), grouped.keys.height
    if method == "mode":
        all_groups = pl.select(group=pl.int_range(group_count))
        tables = (
            all_groups.join(modes, on="group", how="left", maintain_order="left")
            for modes in count_values(grouped, names, _select_modes)
        )
        return pl.DataFrame({feature: table["value"] for feature, table in zip(dtypes, tables)})
    rows = grouped.rows.map_batches(partial(_check_fillable_columns, names))
    dtypes = {feature: get_fractional_dtype(dtype) for feature, dtype in dtypes.items()}
    features, moments, origins = _compute_feature_moments(
        replace(grouped, rows=rows), names, dtypes
    )
    if method == "mean":
        averages = moments["origin"] + moments["offset"]
    else:
        averages = compute_quantiles(features, moments, [0.5])[0]
    if len(overflows := np.flatnonzero(~np.isfinite(averages) & (moments["count"] > 0))):
        name = list(dtypes)[overflows[0] // group_count]
        raise ValueError(f'The range of "{name}" overflows Float64. Use backend="memory".')
    series_indices = np.arange(len(averages))
    columns = _restore_feature_values(series_indices, averages, dtypes, origins, group_count)
    return pl.DataFrame([values for values, _ in columns])


def _check_fillable_columns(names: Sequence[str], rows: pl.DataFrame) -> pl.DataFrame:
    for name in names:
        check_fillable_as_float64(name, rows[name])
    return rows


def find_bin_bounds(
    method: str, bin_count: int, grouped: GroupedPartitions, schema: pl.Schema
) -> Iterator[tuple[pl.Series, Groups]]:
    """Yield each column's order statistics that determine its "quantile" or "width" edges.

    They include the extremes and the values on both sides of every edge, ordered by group.
    """
    group_count = grouped.keys.height
    features, moments, origins = _compute_feature_moments(grouped, schema.names(), schema)
    if method == "width":
        epsilons = [np.finfo(NARROW_FLOATS.get(dtype, np.float64)).eps for dtype in schema.dtypes()]
        buckets = _refine_width_buckets(
            features, moments, bin_count, np.repeat(epsilons, group_count)
        )
    else:
        buckets = _compute_quantile_buckets(features, moments, bin_count)
    bounds = np.column_stack([buckets.low, buckets.high]).ravel()
    series_indices = buckets.series_index.repeat(2)
    return _restore_feature_values(series_indices, bounds, schema, origins, group_count)


def _compute_feature_moments(
    rows: GroupedPartitions, names: Sequence[str], dtypes: Mapping[str, pl.DataType]
) -> tuple[PartitionedData[FeatureBatch], RecordArray, FeatureOrigins]:
    """Return the features, their moments, and the origins of those whose ticks exceed Float64.

    A feature with an origin holds its differences from that origin, in ticks.
    """
    features = rows.map_batches(partial(_extract_tick_features, names, {}))
    moments, origins = compute_column_statistics(features), {}
    for (feature, dtype), table in zip(dtypes.items(), moments.reshape(len(dtypes), -1)):
        centers = (table["origin"] + table["offset"]) / get_ticks_per_day(dtype)
        unit = get_ticks_per_unit(dtype) / get_ticks_per_day(dtype)
        is_large = np.maximum(-table["low"], table["high"]) * unit >= MAX_EXACT_INTEGER
        # A wider range has no origin from which every difference is exact.
        is_narrow = (table["high"] - table["low"]) * unit < MAX_EXACT_INTEGER
        if can_exceed_float64(dtype) and (is_large & is_narrow).any():
            origins[feature] = round_to_ticks(centers, dtype)
    if not origins:
        return features, moments, origins
    features = rows.map_batches(partial(_extract_tick_features, names, origins))
    return features, compute_column_statistics(features), origins


def _extract_tick_features(
    names: Sequence[str], origins: FeatureOrigins, rows: pl.DataFrame, groups: Groups
) -> FeatureBatch:
    """Extract the features with temporal values in ticks, and subtract `origins`."""
    times = [
        rows[name].to_physical()
        for name in names
        if get_element_dtype(rows[name].dtype).is_temporal()
    ]
    features = FeatureBatch.from_rows(names, rows.with_columns(times), groups)
    if origins:
        columns = rows[list(names)]
        indices = {name: index for index, name in enumerate(list_feature_names(columns.schema))}
        for differences in compute_differences(origins, columns, groups.ids):
            features.columns[indices[differences.name]] = differences.to_numpy()
    return features


def _restore_feature_values(
    series_indices: Int64Array,
    values: Float64Array,
    dtypes: Mapping[str, pl.DataType],
    origins: FeatureOrigins,
    group_count: int,
) -> Iterator[tuple[pl.Series, Groups]]:
    """Invert `_extract_tick_features` on `values`, yielding one feature at a time."""
    offsets = compute_group_offsets(series_indices, len(dtypes) * group_count)
    for index, (feature, dtype) in enumerate(dtypes.items()):
        group_offsets = offsets[index * group_count : (index + 1) * group_count + 1]
        groups = Groups.from_offsets(group_offsets - group_offsets[0])
        floats = pl.Series(values[group_offsets[0] : group_offsets[-1]], nan_to_null=True)
        if feature in origins:
            ticks = floats.round().cast(pl.Int128) + origins[feature].gather(groups.ids)
            restored = convert_from_ticks(ticks, dtype)
        elif dtype.is_temporal():
            restored = floats.round().cast(pl.Int64).cast(dtype)
        else:
            restored = floats.cast(get_fractional_dtype(dtype))
        yield restored.alias(feature), groups


def _refine_width_buckets(
    features: PartitionedData[FeatureBatch],
    moments: RecordArray,
    bin_count: int,
    epsilons: Float64Array,
) -> Histogram:
    """Return a histogram in which no bucket of several values contains an equal-width edge."""

    @np.errstate(invalid="ignore", divide="ignore")  # a constant series is never refined
    def needs_refinement(buckets: Histogram) -> BoolArray:
        low, high = (moments[bound][buckets.series_index] / 2 for bound in ("low", "high"))
        # If the range spans few floats, rounding moves an edge by a large fraction of a bin.
        ulp_ratios = epsilons[buckets.series_index] / np.spacing(1.0)
        spacing = np.spacing(np.maximum(-low, high)) * ulp_ratios
        tolerance = _EDGE_TOLERANCE + 8 * bin_count * spacing / (high - low)
        positions = (np.array([buckets.low, buckets.high]) / 2 - low) / (high - low) * bin_count
        bins = np.clip(np.floor(positions + np.array([-tolerance, tolerance])), 0, bin_count - 1)
        contains_edge: BoolArray = bins[0] != bins[1]
        return contains_edge

    return refine_histogram(features, moments, needs_refinement)


def _compute_quantile_buckets(
    features: PartitionedData[FeatureBatch], moments: RecordArray, bin_count: int
) -> Histogram:
    """Return a histogram with one bucket per equal-frequency bin."""

    def mark_bin_starts(buckets: Histogram) -> tuple[BoolArray, BoolArray]:
        """Flag the buckets that follow a cut, and those that start a series."""
        offsets = compute_group_offsets(buckets.series_index, len(moments))
        follows_cut = np.zeros(len(buckets.size), np.bool_)
        mark_quantiles(buckets.low, compute_offsets(buckets.size), offsets, bin_count, follows_cut)
        return follows_cut, np.diff(buckets.series_index, prepend=-1) != 0

    def needs_refinement(buckets: Histogram) -> BoolArray:
        # The kernel treats a bucket as one value. That affects the cuts only if the bucket is heavy
        # or contains an edge, in which case it is adjacent to a cut or is the whole series.
        follows_cut, is_first = mark_bin_starts(buckets)
        is_whole_series = is_first & np.roll(is_first, -1) & (bin_count > 1)
        return np.logical_or(follows_cut | np.roll(follows_cut, -1), is_whole_series)

    buckets = refine_histogram(features, moments, needs_refinement)
    is_start = np.logical_or(*mark_bin_starts(buckets))
    sizes = np.add.reduceat(buckets.size, np.flatnonzero(is_start))
    high = buckets.high[np.roll(is_start, -1)]
    return Histogram(buckets.series_index[is_start], sizes, buckets.low[is_start], high)


def count_values(
    rows: GroupedPartitions,
    names: Sequence[str],
    select_rows: Callable[[pl.DataFrame], pl.DataFrame] = pl.DataFrame.clone,
) -> ValueCounts:
    """Count each group's values in hash shards, and return the rows that `select_rows` keeps."""
    counts = rows.map_batches(partial(_count_batch_values, names)).persist()
    byte_count = counts.map_batches(estimate_bytes).reduce(int.__add__)
    shard_count = max(4 * byte_count // counts.budget.max_in_memory_bytes + 1, counts.parallelism)
    shards = counts.shuffle(partial(_select_shard, shard_count), range(shard_count))
    selected_counts = shards.map_partitions(
        lambda partition: [_merge_counts(select_rows, *partition)]
    )
    return selected_counts.reduce(partial(_merge_counts, select_rows))


def _count_batch_values(names: Sequence[str], rows: pl.DataFrame, groups: Groups) -> ValueCounts:
    tables = []
    for name in names:
        dtype = rows[name].dtype
        for element in split_elements(select_column(name), dtype):
            values = rows.select(value=mask_nan(element, get_element_dtype(dtype)))
            pairs = values.with_columns(group=pl.Series(groups.ids)).drop_nulls()
            tables.append(pairs.group_by("group", "value").agg(count=pl.len().cast(pl.Int64)))
    return tables


def _select_shard(shard_count: int, shard: int, counts: ValueCounts) -> ValueCounts:
    return [table.filter(table["value"].hash() % shard_count == shard) for table in counts]


def _merge_counts(
    select_rows: Callable[[pl.DataFrame], pl.DataFrame], *partial_counts: ValueCounts
) -> ValueCounts:
    return [
        select_rows(pl.concat(table).group_by("group", "value").sum())
        for table in zip(*partial_counts)
    ]


def _select_modes(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.sort("count", "value", descending=[True, False]).unique("group", keep="first")
