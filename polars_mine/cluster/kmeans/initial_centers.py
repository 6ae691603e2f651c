"""Parsing and validation of the centers passed as `init`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from polars.exceptions import ColumnNotFoundError

from polars_mine.cluster.base import restore_frame
from polars_mine.cluster.kmeans.coordinates import CoordinateTransform
from polars_mine.cluster.kmeans.lloyd import build_centers
from polars_mine.core.columns import check_dtypes, select_column
from polars_mine.core.dtypes import is_number
from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import to_floats_unchecked
from polars_mine.core.origins import MAX_EXACT_INTEGER
from polars_mine.core.validation import suggest_name
from polars_mine.kernels.kmeans.points import GroupedCenters
from polars_mine.kernels.runtime.types import Int32Array, Int64Array, UInt32Array
from polars_mine.neighbors.metrics import get_feature_widths

_CLUSTER_COLUMN = "cluster"


class InitialCenters(NamedTuple):
    centers: GroupedCenters  # count 0 for a group that is absent from `init`
    cluster_numbers: Int32Array  # shape (group_count, capacity)


class InitializationPlan(NamedTuple):
    requested_counts: Int64Array  # shape (group_count,): `k`
    center_counts: Int64Array  # shape (group_count,): `k`, limited to the row count
    initial_centers: InitialCenters | None

    @property
    def centers(self) -> GroupedCenters | None:
        return None if self.initial_centers is None else self.initial_centers.centers

    def apply_initial_numbers(
        self, group_ids: UInt32Array, center_indices: Int64Array, default_numbers: Int32Array
    ) -> Int32Array:
        """Return the cluster numbers from `init`, or `default_numbers` in groups it omits."""
        numbers = default_numbers.copy()
        if self.initial_centers is not None:
            has_initial_centers = self.initial_centers.centers.counts[group_ids] > 0
            numbers[has_initial_centers] = self.initial_centers.cluster_numbers[
                group_ids[has_initial_centers], center_indices[has_initial_centers]
            ]
        return numbers


def build_init_frame(init: Sequence[Sequence[float]], feature_schema: pl.Schema) -> pl.DataFrame:
    """Convert rows of numbers to a frame with the columns of `feature_schema`."""
    column_count = sum(get_feature_widths(feature_schema))
    if not all(isinstance(row, tuple) and len(row) == column_count for row in init):
        raise ValueError(
            f"`init` needs a row of {column_count} numbers for each center, for "
            f"{feature_schema.names()}; got {init!r:.200}."
        )
    try:
        matrix = np.array(init, np.float64)
    except TypeError, ValueError:
        raise TypeError(f"`init` needs numbers, or a DataFrame; got {init!r:.200}.") from None
    frame = restore_frame(matrix.reshape(-1, column_count), feature_schema)
    if column_count > len(feature_schema):
        return frame
    return frame.with_columns(
        pl.Series(name, values, dtype=pl.Int128)
        for (name, dtype), values in zip(feature_schema.items(), zip(*init))
        if dtype.is_integer()
        and all(isinstance(value, int) for value in values)
        and MAX_EXACT_INTEGER < max(map(abs, values)) < 2**127
    )


def _select_features(init: pl.DataFrame, feature_schema: pl.Schema) -> pl.DataFrame:
    """Select the feature columns of `init`, including those that a summary renamed."""
    init_columns = set(init.columns)
    source_columns = {
        name: f"{name}_centre" if f"{name}_centre" in init_columns else name
        for name in feature_schema
    }
    if list(feature_schema) == [""]:  # an expression's column has no name
        candidates = [
            name for name in init.columns if name not in (_CLUSTER_COLUMN, "size")
        ] or init.columns
        source_columns = {"": candidates[0]} if len(candidates) == 1 else source_columns
    for name in source_columns.values():
        if name not in init_columns:
            raise ColumnNotFoundError(
                f'`init` needs a column "{name}" with the centers, and has only {init.columns}.'
                + suggest_name(name, init.columns)
            )
    if init.columns == list(source_columns):
        return init
    return pl.DataFrame({name: init[source] for name, source in source_columns.items()})


def check_initial_centers(
    init: pl.DataFrame, feature_schema: pl.Schema, keys: Sequence[str]
) -> int:
    """Raise unless `init` is valid for `feature_schema`. Return the max center count per group."""
    features = _select_features(init, feature_schema)
    check_dtypes(features.schema, feature_schema, is_number, requirement="`init` needs numbers")
    if get_feature_widths(features.schema) != get_feature_widths(feature_schema):
        raise ValueError(
            f"`init` must have the column widths of {feature_schema}; got {features.schema}."
        )
    if init.is_empty() or not np.isfinite(np.hstack([*map(to_floats_unchecked, features)])).all():
        raise ValueError("`init` needs at least one center, and no null, NaN or infinity.")
    present_keys = [name for name in keys if name in init]
    if 0 < len(present_keys) < len(keys):
        raise ValueError(f"`init` must have all of the `by` columns {list(keys)}, or none.")
    if _CLUSTER_COLUMN in init and _CLUSTER_COLUMN not in keys:
        cluster_numbers = init[_CLUSTER_COLUMN].cast(pl.Int32, strict=False)
        has_duplicates = (
            init.select(select_column(name) for name in (*present_keys, _CLUSTER_COLUMN))
            .is_duplicated()
            .any()
        )
        if (
            not init[_CLUSTER_COLUMN].dtype.is_integer()
            or has_duplicates
            or (cluster_numbers.fill_null(-1) < 0).any()
        ):
            raise ValueError(
                f'The "{_CLUSTER_COLUMN}" column of `init` must have distinct non-negative '
                "integers within each group. If it comes from a fit with `by`, pass `by` too."
            )
    return count_initial_centers(init, keys)


def count_initial_centers(init: pl.DataFrame, keys: Sequence[str]) -> int:
    return int(Groups.from_frame(init, [name for name in keys if name in init]).sizes.max())


def transform_initial_centers(
    init: pl.DataFrame, transform: CoordinateTransform, groups: Groups
) -> InitialCenters:
    """Return each group's centers in the coordinates of `transform`, sorted by cluster number."""
    is_numbered = _CLUSTER_COLUMN in init and _CLUSTER_COLUMN not in groups.keys
    init = init.sort(_CLUSTER_COLUMN) if is_numbered else init
    if groups.keys.width and groups.keys.columns[0] in init:
        center_groups = Groups.from_known_keys(init, groups.keys)
    else:
        value_count = len(groups) * init.height * transform.origins.shape[1]
        description = f"{init.height:,} centers for each of {len(groups):,} groups"
        check_memory(24.0 * value_count, description, "Use fewer centers or fewer groups.")
        order = np.tile(np.arange(init.height, dtype=np.uint32), len(groups))
        center_groups = Groups(
            groups.keys, np.arange(len(groups) + 1) * init.height, order, init.height
        )
    init = center_groups.sort_by_group(init)
    values = transform.compute_coordinates(
        _select_features(init, transform.fitted_metric.schema), center_groups
    )
    centers = build_centers(values, center_groups.sizes)
    cluster_numbers = np.tile(np.arange(centers.values.shape[1], dtype=np.int32), (len(groups), 1))
    if is_numbered:
        cluster_numbers[cluster_numbers < center_groups.sizes[:, None]] = (
            init[_CLUSTER_COLUMN].cast(pl.Int32).to_numpy()
        )
    return InitialCenters(centers, cluster_numbers)
