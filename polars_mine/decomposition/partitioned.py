"""Computes the moments of partitioned rows for PCA, by merging those of their batches."""

from dataclasses import replace
from functools import partial

import polars as pl

from polars_mine.backends.grouped import GroupedPartitions
from polars_mine.backends.scaling import fit_scales_partitioned
from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.origins import can_exceed_float64, compute_origins, subtract_origins
from polars_mine.decomposition.components import (
    build_blocks,
)
from polars_mine.statistics.moments import GroupMoments, compute_moments, merge_moments
from polars_mine.statistics.scaling import LINEAR_SCALERS, Scale, fit_scales


def compute_moments_partitioned(
    data: GroupedPartitions, schema: pl.Schema, scale: Scale | None, *, use_origins: bool
) -> tuple[GroupMoments, pl.DataFrame, pl.DataFrame]:
    """Return the moments of the columns of `schema`, and the origins and scales applied first."""
    byte_count = 40.0 * data.keys.height * len(list_feature_names(schema)) ** 2
    error_hint = 'Use fewer columns or groups, or backend="memory".'
    check_memory(byte_count, "A partitioned `pca`", error_hint)
    names, origins = (
        schema.names(),
        pl.DataFrame(height=data.keys.height).with_row_index("group").cast({"group": pl.UInt32}),
    )
    if use_origins and any(map(can_exceed_float64, schema.dtypes())):
        origins = data.map_batches(partial(_compute_batch_origins, names)).reduce(_merge_origins)
    if origins.width > 1:
        data = replace(data, rows=data.map_batches(partial(_shift_batch, origins)))
    if scale in LINEAR_SCALERS:
        scales = fit_scales_partitioned(scale, data, schema)
    else:  # this scaler has no parameters, so no pass is needed
        scales = fit_scales(scale, schema.to_frame(), Groups.from_frame(schema.to_frame(), ()))
    batch_moments = data.map_batches(partial(_compute_batch_moments, names, scale, scales))
    return batch_moments.reduce(_merge_moment_pair), origins, scales


def _compute_batch_moments(
    names: list[str], scale: Scale | None, scales: pl.DataFrame, rows: pl.DataFrame, groups: Groups
) -> GroupMoments:
    return compute_moments(build_blocks(scale, scales, rows[names], groups), groups.offsets)


def _merge_moment_pair(left: GroupMoments, right: GroupMoments) -> GroupMoments:
    return merge_moments([left, right])


def _compute_batch_origins(names: list[str], rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
    return compute_origins(rows[names], groups)


def _merge_origins(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    """Keep the first non-null origin of each group and column."""
    return left.with_columns(
        series
        if (left_origins := left.get_column(series.name, default=None)) is None
        else left_origins.zip_with(left_origins.is_not_null(), series)
        for series in right
    )


def _shift_batch(origins: pl.DataFrame, rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
    return subtract_origins(rows, origins, groups.ids)
