"""The transform between input columns and the coordinates in which centers are fitted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from polars_mine.cluster.base import restore_frame
from polars_mine.cluster.geography import convert_to_degrees
from polars_mine.cluster.kmeans.lloyd import split_row_blocks
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import to_floats, to_floats_unchecked
from polars_mine.core.origins import (
    add_origins,
    check_values_stay_distinct,
    compute_origins,
    get_origin,
    needs_origin,
    subtract_origins,
)
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.step import Tables
from polars_mine.kernels.kmeans.coordinates import write_centered_rows
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, NamedArrays, UInt32Array
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.metrics import MetricOptions
from polars_mine.neighbors.pairwise import compute_paired_distances
from polars_mine.neighbors.points import build_dense_points
from polars_mine.statistics.moments import call_with_column_pointers
from polars_mine.statistics.scaling import unscale_rows

_ORIGIN_SAMPLE_SIZE = 9  # a group's origin is the median of this many rows
_MAX_UNSCALED_EXPONENT = 24  # magnitudes from 2**-24 to 2**24 need no scaling for Float32
_MAX_MAGNITUDE = 1e300
_MAX_EXPONENT = 470  # squares of coordinates up to 2**470 can be summed without overflow
_SHIFT_INVARIANT_SCALES = (None, "zscore", "minmax", "robust", "rank")
TRANSFORM_COLUMNS = ("group", "origin", "scale_factor", "native_origins")


@dataclass(frozen=True)
class CoordinateTransform:
    """Maps a row to `(metric coordinates - origins[group]) * scale_factors[group]`.

    Each origin consists of input values and each scale factor is a power of two, so shifting or
    halving the input gives bitwise identical coordinates. Columns with more precision than Float64
    first have `native_origins` subtracted in their input dtype.
    """

    fitted_metric: FittedMetric
    origins: Float64Array  # shape (group_count, column_count)
    scale_factors: Float64Array  # shape (group_count,)
    native_origins: pl.DataFrame | None = None

    @classmethod
    def from_rows(
        cls, measure: MetricOptions, rows: pl.DataFrame, groups: Groups
    ) -> tuple[Self, Float64Array]:
        """Fit to the feature columns `rows`. Return the transform and their coordinates."""
        native_origins, shifted_rows = subtract_native_origins(measure, rows, groups)
        fitted_metric = replace(
            FittedMetric.from_rows(measure, shifted_rows, groups), schema=rows.schema
        )
        return cls.from_fitted_metric(fitted_metric, native_origins, shifted_rows, groups)

    @classmethod
    def from_fitted_metric(
        cls,
        fitted_metric: FittedMetric,
        native_origins: pl.DataFrame | None,
        rows: pl.DataFrame,
        groups: Groups,
    ) -> tuple[Self, Float64Array]:
        """Fit origins and scale factors to `rows`, which have `native_origins` subtracted."""
        column_blocks = _extract_column_blocks(fitted_metric, rows, groups)
        origins = np.zeros((len(groups), sum(block.shape[1] for block in column_blocks)))
        if fitted_metric.options.is_spherical:
            return cls(fitted_metric, origins, np.ones(len(groups))), column_blocks[0]
        nonempty_groups = np.flatnonzero(groups.sizes)[:, None]
        sample_indices = select_origin_rows(groups)
        sample_values = np.concatenate([block[sample_indices] for block in column_blocks], axis=2)
        origins[nonempty_groups[:, 0]] = np.sort(sample_values, axis=1)[:, _ORIGIN_SAMPLE_SIZE // 2]
        values, max_magnitudes = _subtract_group_origins(column_blocks, origins, groups)
        _check_magnitudes(fitted_metric, rows, max_magnitudes, origins)
        median_magnitudes = np.zeros(len(groups))
        median_magnitudes[nonempty_groups[:, 0]] = np.sort(
            np.abs(values[sample_indices]).max(axis=2)
        )[:, _ORIGIN_SAMPLE_SIZE // 2]
        transform = cls(
            fitted_metric,
            origins,
            _compute_scale_factors(median_magnitudes, max_magnitudes),
            native_origins,
        )
        return transform, transform._apply_scale_factors(values, groups)

    @classmethod
    def from_stored_metric(cls, fitted_metric: FittedMetric) -> Self:
        """Restore the transform from a model's metric, whose tables include `self.tables`."""
        table = fitted_metric.tables["transform"]
        origins, scale_factors = table["origin"].to_numpy(), table["scale_factor"].to_numpy()
        packed_origins = table["native_origins"]
        native_origins = None if packed_origins.dtype == pl.Null else packed_origins.struct.unnest()
        return cls(fitted_metric, origins, scale_factors, native_origins)

    @property
    def tables(self) -> Tables:
        group_ids = np.arange(len(self.origins), dtype=np.uint32)
        table = build_table(
            {"group": group_ids, "origin": self.origins, "scale_factor": self.scale_factors}
        )
        packed_origins = None if self.native_origins is None else self.native_origins.to_struct()
        table = table.with_columns(native_origins=packed_origins)
        return {**self.fitted_metric.tables, "transform": table}

    @property
    def is_spherical(self) -> bool:
        """Whether rows and centers are unit vectors."""
        return self.fitted_metric.options.is_spherical

    def compute_coordinates(self, rows: pl.DataFrame, groups: Groups) -> Float64Array:
        if self.native_origins is not None:
            rows = subtract_origins(
                rows[self.fitted_metric.schema.names()], self.native_origins, groups.ids
            )
        values, max_magnitudes = _subtract_group_origins(
            _extract_column_blocks(self.fitted_metric, rows, groups), self.origins, groups
        )
        _check_magnitudes(self.fitted_metric, rows, max_magnitudes, self.origins)
        return self._apply_scale_factors(values, groups)

    def transform_rows(
        self, rows: pl.DataFrame, groups: Groups, weights: Float64Array | None = None
    ) -> GroupedPoints:
        return self.build_points(self.compute_coordinates(rows, groups), groups.offsets, weights)

    def _apply_scale_factors(self, values: Float64Array, groups: Groups) -> Float64Array:
        if (self.scale_factors != 1).any():
            values *= np.repeat(self.scale_factors, groups.sizes)[:, None]
        return values

    def build_points(
        self, values: Float64Array, offsets: Int64Array, weights: Float64Array | None = None
    ) -> GroupedPoints:
        weights = np.ones(len(values)) if weights is None else weights
        return GroupedPoints(
            values, weights, offsets, self.fitted_metric.options.canonical_name == "manhattan"
        )

    def compute_distances(
        self, points: GroupedPoints, centers: Float64Array, center_indices: Int64Array
    ) -> Float64Array:
        """Return each point's distance to `centers[center_indices]`, or NaN for index -1."""
        queries, targets = (
            build_dense_points(matrix, points.offsets, self.fitted_metric.kernel_metric)
            for matrix in (points.values, centers)
        )
        distances = compute_paired_distances(queries, targets, center_indices)
        if not points.is_manhattan and (has_overflow := np.isinf(distances)).any():
            differences = points.values[has_overflow] - centers[center_indices[has_overflow]]
            distances[has_overflow] = np.hypot.reduce(differences, axis=1, initial=0.0)
        if (self.scale_factors != 1).any():
            distances /= np.repeat(self.scale_factors, np.diff(points.offsets))
        return distances

    def restore_units(self, centers: Float64Array, group_ids: UInt32Array) -> pl.DataFrame:
        """Invert `compute_coordinates`.

        Spherical centers keep unit length, and a column with weight 0 becomes null.
        """
        fitted_metric = self.fitted_metric
        matrix = self._invert_metric_transform(
            centers / self.scale_factors[group_ids, None] + self.origins[group_ids], group_ids
        )
        matrix = unscale_rows(
            fitted_metric.options.scale, fitted_metric.tables["scales"], matrix, group_ids
        )
        schema = pl.Schema(fitted_metric.schema)
        for name, dtype in fitted_metric.schema.items():
            if get_origin(self.native_origins, name) is not None:
                shape = getattr(dtype, "shape", None)
                schema[name] = pl.Float64() if shape is None else pl.Array(pl.Float64, shape)
        return add_origins(restore_frame(matrix, schema), self.native_origins, group_ids)

    def _invert_metric_transform(
        self, matrix: Float64Array, group_ids: UInt32Array
    ) -> Float64Array:
        metric, whitening_table = (
            self.fitted_metric.options.canonical_name,
            self.fitted_metric.tables.get("axes"),
        )
        if metric == "haversine":
            return convert_to_degrees(matrix)
        weights = np.where(self.fitted_metric.weights > 0, self.fitted_metric.weights, np.nan)
        column_factors = weights if metric == "manhattan" else np.sqrt(weights)
        matrix = matrix[:, : len(column_factors)] / column_factors
        if whitening_table is None:
            return matrix
        if "whitening" in whitening_table:
            # Normalize per column, so that `pinv` does not truncate columns of small scale.
            whitening = whitening_table["whitening"].to_numpy()
            column_norms = np.abs(whitening).max(axis=2, keepdims=True)
            column_norms[column_norms == 0] = 1.0
            inverse = np.linalg.pinv(whitening / column_norms) / column_norms.transpose(0, 2, 1)
            matrix = np.einsum("ca,cab->cb", matrix, inverse[group_ids])
        restored_matrix: Float64Array = matrix + whitening_table["origin"].to_numpy()[group_ids]
        return restored_matrix


def select_origin_rows(groups: Groups) -> Int64Array:
    """Return, for each nonempty group, the rows that determine its origin and scale factor."""
    nonempty_groups = np.flatnonzero(groups.sizes)[:, None]
    ranks = groups.sizes[nonempty_groups] * np.arange(_ORIGIN_SAMPLE_SIZE) // _ORIGIN_SAMPLE_SIZE
    return groups.offsets[nonempty_groups] + ranks


def subtract_native_origins(
    metric_options: MetricOptions, rows: pl.DataFrame, groups: Groups
) -> tuple[pl.DataFrame | None, pl.DataFrame]:
    """Return the origins of the columns that need one, or None, and `rows` minus those origins."""
    is_shift_invariant = (
        metric_options.scale in _SHIFT_INVARIANT_SCALES and not metric_options.is_spherical
    )
    names = [series.name for series in rows if is_shift_invariant and needs_origin(series)]
    if not names:
        return None, rows
    origins = compute_origins(rows[names], groups)
    shifted_rows = subtract_origins(rows, origins, groups.ids)
    for name in names:
        check_values_stay_distinct(rows[name], shifted_rows[name], groups.ids)
    return origins, shifted_rows


def _extract_column_blocks(
    fitted_metric: FittedMetric, rows: pl.DataFrame, groups: Groups
) -> list[Float64Array]:
    """Return the metric coordinates as column blocks, without copying where possible."""
    if fitted_metric.options.depends_on_rows or fitted_metric.options.is_spherical:
        return [fitted_metric.compute_coordinates(rows, groups)]
    return [to_floats_unchecked(rows[name]) for name in fitted_metric.schema]


def _subtract_group_origins(
    column_blocks: list[Float64Array], origins: Float64Array, groups: Groups
) -> tuple[Float64Array, Float64Array]:
    """Concatenate the blocks and subtract `origins`. Also return each group's max magnitude."""
    coordinates = np.empty((len(column_blocks[0]), origins.shape[1]))
    blocks = split_row_blocks(groups.offsets, np.ones(len(groups), np.int64))
    max_magnitudes = np.zeros(len(blocks.group_ids))
    arguments = (
        write_centered_rows,
        column_blocks,
        blocks,
        np.ascontiguousarray(origins),
        coordinates,
        max_magnitudes,
    )
    run_on_threads(
        call_with_column_pointers, *arguments, task_count=len(max_magnitudes), cost=coordinates.size
    )
    group_max_magnitudes = np.zeros(len(groups))
    np.maximum.at(group_max_magnitudes, blocks.group_ids, max_magnitudes)
    return coordinates, group_max_magnitudes


def _compute_scale_factors(
    median_magnitudes: Float64Array, max_magnitudes: Float64Array
) -> Float64Array:
    """Return the powers of two that scale `median_magnitudes` to about 1.

    Scaling by `max_magnitudes` would let one extreme row underflow the squares of the others, so
    they only limit the factor to prevent overflow.
    """
    exponents = np.frexp(
        np.where(median_magnitudes > 0, median_magnitudes, np.minimum(max_magnitudes, 1.0))
    )[1]
    exponents = np.where(np.abs(exponents) <= _MAX_UNSCALED_EXPONENT, 0, exponents)
    exponents = np.maximum(exponents, np.frexp(max_magnitudes)[1] - _MAX_EXPONENT)
    scale_factors: Float64Array = np.ldexp(1.0, -np.maximum(exponents, -1000))
    return scale_factors


def _check_magnitudes(
    fitted_metric: FittedMetric,
    rows: pl.DataFrame,
    max_magnitudes: Float64Array,
    origins: Float64Array,
) -> None:
    """If a magnitude exceeds `_MAX_MAGNITUDE`, let `to_floats` raise with the column name."""
    if max(max_magnitudes.max(initial=0.0), np.abs(origins).max(initial=0.0)) > _MAX_MAGNITUDE:
        for name in fitted_metric.schema:
            to_floats(rows[name])


def build_table(columns: NamedArrays) -> pl.DataFrame:
    """Build a frame from arrays. A matrix becomes one Array column."""
    return pl.DataFrame([pl.Series(name, values) for name, values in columns.items()])
