"""Coordinates and model tables for the partitioned fits of k-means and BIRCH."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.backends.grouped import GroupedPartitions
from polars_mine.backends.scaling import extract_features, fit_scales_partitioned
from polars_mine.backends.statistics import compute_column_statistics
from polars_mine.cluster.base import restore_frame
from polars_mine.cluster.kmeans.base import (
    CenterClusterer,
)
from polars_mine.cluster.kmeans.centers import (
    renumber_clusters,
)
from polars_mine.cluster.kmeans.coordinates import CoordinateTransform, subtract_native_origins
from polars_mine.cluster.numbering import ClusterAssignment
from polars_mine.cluster.weights import extract_weights
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import select_schema
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.origins import can_exceed_float64, subtract_origins
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.step import FittedState, Tables
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    RecordArray,
    UInt32Array,
)
from polars_mine.neighbors.fitted_metric import FittedMetric


class PartitionedPoints(NamedTuple):
    """Partitioned rows in the coordinates of `transform`."""

    transform: CoordinateTransform
    groups: Groups  # sizes count the complete rows with positive weight
    points: PartitionedData[GroupedPoints]


def fit_partitioned_points(
    step: CenterClusterer, rows: PartitionedData[pl.DataFrame], schema: pl.Schema
) -> PartitionedPoints:
    """Fit a `CoordinateTransform` from column statistics, and apply it lazily to `rows`."""
    grouped_data = GroupedPartitions.from_partitions(
        rows, step.key_columns, partial(_get_fit_row_mask, step)
    )
    feature_schema = select_schema(schema, step.column_names)
    sums = compute_column_statistics(extract_features(grouped_data, step.column_names))
    group_sums = sums.reshape(len(list_feature_names(feature_schema)), -1).T
    sizes = group_sums["count"][:, 0].astype(np.int64)
    bounding_groups = Groups.from_offsets(compute_offsets(3 * (sizes > 0)))
    bounding_rows = _build_bounding_rows(group_sums[sizes > 0], feature_schema)
    native_origins, bounding_rows = subtract_native_origins(
        step.metric_options, bounding_rows, bounding_groups
    )
    shifted_data = grouped_data
    if native_origins is not None and step.scale is not None:
        subtract = partial(_subtract_group_origins, native_origins, grouped_data.keys)
        shifted_data = replace(grouped_data, rows=rows.map_batches(subtract))
        sums = compute_column_statistics(extract_features(shifted_data, step.column_names))
    scales = fit_scales_partitioned(step.scale, shifted_data, feature_schema, statistics=sums)
    if step.scale in ("zscore", "minmax") and not step.metric_options.is_spherical:
        # An extreme row moves the mean or the minimum, and subtracting that would merge the rest.
        scales = scales.with_columns(center=np.clip(0.0, sums["low"], sums["high"]))
    tables = {
        **FittedMetric.from_rows(step.metric_options, bounding_rows, bounding_groups).tables,
        "scales": scales,
    }
    # The whitening origin was fitted in the scale of `bounding_rows`, not in `scales`.
    if step.scale is not None and "axes" in tables:
        tables["axes"] = tables["axes"].with_columns(pl.col("origin") * 0)
    fitted_metric = FittedMetric(step.metric_options, feature_schema, tables)
    transform, _ = CoordinateTransform.from_fitted_metric(
        fitted_metric, native_origins, bounding_rows, bounding_groups
    )
    groups = replace(Groups.from_offsets(compute_offsets(sizes)), keys=grouped_data.keys)
    return PartitionedPoints(
        transform, groups, grouped_data.map_batches(partial(_build_points, step, transform))
    )


def _build_bounding_rows(sums: RecordArray, feature_schema: pl.Schema) -> pl.DataFrame:
    """Return three rows per group that determine its origin and scale factor.

    They are the minimum, the maximum, and the point between them that is nearest to zero, which an
    extreme row does not move.
    """
    low, high = sums["low"], sums["high"]
    matrix = np.stack([np.clip(0.0, low, high), low, high], axis=1).reshape(-1, low.shape[1])
    bounding_rows = restore_frame(matrix, feature_schema)
    # Cast to the input dtypes, so that integers above 2**53 get a native origin. A bound may have
    # been rounded out of the dtype's range.
    inner_rows = restore_frame(np.nextafter(matrix, 0.0), feature_schema)
    return bounding_rows.with_columns(
        bounding_rows[name]
        .cast(dtype, strict=False)
        .fill_null(inner_rows[name].cast(dtype, strict=False))
        for name, dtype in feature_schema.items()
        if can_exceed_float64(dtype)
    )


def _subtract_group_origins(
    origins: pl.DataFrame, keys: pl.DataFrame, rows: pl.DataFrame
) -> pl.DataFrame:
    groups = Groups.from_known_keys(rows, keys)
    return subtract_origins(groups.sort_by_group(rows), origins, groups.ids)


def transform_partitioned_points(
    step: CenterClusterer, fitted_state: FittedState, rows: PartitionedData[pl.DataFrame]
) -> PartitionedPoints:
    """Apply a model's transform lazily to `rows`. `groups` has the model's group sizes."""
    transform, table = (step.restore_transform(fitted_state), fitted_state.tables["clusters"])
    sizes = np.bincount(table["group"], table["size"], fitted_state.keys.height).astype(np.int64)
    if not sizes.any():
        raise ValueError("Cannot update a model whose fit saw no rows. Fit it again.")
    groups = replace(Groups.from_offsets(compute_offsets(sizes)), keys=fitted_state.keys)
    known_rows = (
        rows.map_batches(partial(_check_known_groups, fitted_state.keys.filter(sizes > 0)))
        if step.key_columns
        else rows
    )
    grouped_data = GroupedPartitions(
        known_rows, fitted_state.keys, partial(_get_fit_row_mask, step)
    )
    return PartitionedPoints(
        transform, groups, grouped_data.map_batches(partial(_build_points, step, transform))
    )


def _check_known_groups(keys: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    batch_groups = Groups.from_frame(rows, keys.columns)
    known_groups = Groups.from_known_keys(batch_groups.keys, keys).row_indices
    for group in np.setdiff1d(np.arange(len(batch_groups)), known_groups)[:1]:
        raise ValueError(
            f"The model has no clusters{batch_groups.format_group(int(group))}. "
            "Filter out that group's rows before `update`, or fit again."
        )
    return rows


def _get_fit_row_mask(step: CenterClusterer, rows: pl.DataFrame) -> BoolArray | None:
    is_usable = step.compute_valid_mask(rows)
    if step.weight is None:
        return is_usable
    fit_mask = np.ones(rows.height, np.bool_) if is_usable is None else is_usable.copy()
    fit_mask[fit_mask] = extract_weights(rows[step.weight].filter(fit_mask)) > 0
    return fit_mask


def _build_points(
    step: CenterClusterer, transform: CoordinateTransform, rows: pl.DataFrame, groups: Groups
) -> GroupedPoints:
    weights = None if step.weight is None else extract_weights(rows[step.weight])
    return transform.transform_rows(rows, groups, weights)


def concat_by_group(
    offsets: Sequence[Int64Array], arrays: Sequence[Sequence[NDArray[Any]]]
) -> tuple[Int64Array, list[NDArray[Any]]]:
    """Concatenate tables that are sorted by group. Table i is `offsets[i]` and `arrays[i]`."""
    concatenated = [np.concatenate(field_arrays) for field_arrays in zip(*arrays)]
    if len(offsets[0]) > 2:
        order = np.argsort(np.concatenate([*map(compute_group_ids, offsets)]), kind="stable")
        concatenated = [array[order] for array in concatenated]
    return np.sum(offsets, axis=0), concatenated


def join_cluster_sizes(fitted_state: FittedState, table_name: str) -> pl.DataFrame:
    """Return the stored table `table_name` with the "size" of each row's cluster."""
    sizes = fitted_state.tables["clusters"].select("group", "cluster", "size")
    return fitted_state.tables[table_name].join(sizes, ["group", "cluster"], maintain_order="left")


class ClusterStatistics(NamedTuple):
    """One element per cluster, sorted by group and then in tie-breaking order."""

    group: UInt32Array
    size: Int64Array
    weight: Float64Array
    center: Float64Array


def build_model_tables(
    step: CenterClusterer,
    transform: CoordinateTransform,
    statistics: ClusterStatistics,
    numbers: Int32Array,
) -> tuple[ClusterAssignment, Tables]:
    """Return the clusters and the model tables, using one weighted point per cluster."""
    cluster_indices = np.arange(len(numbers))
    clusters = renumber_clusters(
        ClusterAssignment(
            numbers, cluster_indices, statistics.group, numbers, statistics.size, cluster_indices
        ),
        numbers,
    )
    matrix = statistics.center[clusters.original_labels]
    return clusters, step.build_center_tables(transform, clusters, statistics.weight, matrix)
