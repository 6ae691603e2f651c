"""The fitted state of a metric, and the transform from rows to `Points`.

    fitted_metric, points = FittedMetric.fit_transform(options, rows, groups)
    tables = fitted_metric.tables  # stored in a model
    queries = FittedMetric(options, schema, tables).build_points(new_rows, new_groups)

Rows must be sorted by group and usable (see `MetricOptions.find_usable_rows`). New points can be
compared with the fitted points but not with each other, because unseen labels share one code.

Most metrics are Euclidean on transformed coordinates (see `transforms`). `compute_coordinates`
returns that matrix alone, for methods that average it.

`fit_transform` also chooses exact origins and a unit for the coordinates (see `precision`). By
default, `from_rows` keeps the origins and units of the columns.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from polars_mine.core.bins import get_bin_index, is_indexed_bins, strip_bin_index
from polars_mine.core.dtypes import get_leaf_dtype, is_enum, is_nominal, is_text
from polars_mine.core.encoding import build_sorted_vocabulary, lookup_vocabulary_codes
from polars_mine.core.groups import Groups
from polars_mine.core.origins import (
    can_exceed_float64,
    compute_origins,
    get_origin,
    needs_origin,
)
from polars_mine.core.step import Tables
from polars_mine.kernels.neighbors.points import MINKOWSKI, KernelMetric, Points
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.neighbors.metrics import (
    METRICS,
    MIXED_INPUT,
    SERIES_INPUT,
    SET_INPUT,
    SPARSE_INPUT,
    TEXT_INPUT,
    InputKind,
    MetricOptions,
    get_feature_widths,
)
from polars_mine.neighbors.points import build_dense_points, build_ragged_points
from polars_mine.neighbors.precision import (
    broadcast_to_rows,
    check_differences_preserved,
    choose_scale_factor,
    choose_ticks_per_unit,
    compute_lossless_origins,
    convert_to_ticks,
    normalize_bag_magnitudes,
    replace_extreme_centers,
    scale_metric,
    scale_points,
)
from polars_mine.neighbors.ragged import (
    encode_series,
    encode_sparse_vectors,
    encode_strings,
    flatten_words,
)
from polars_mine.neighbors.transforms import (
    ROW_TRANSFORMS,
    apply_whitening,
    build_axes_table,
    fit_whitening,
)
from polars_mine.statistics.scaling import Scale, fit_scales, list_scale_columns, scale_rows

# The exponent p of each norm. Coordinates are multiplied by `weight ** (1 / p)`.
_NORM_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": 1.0}
_DEFAULT_UNITS = pl.DataFrame({"ticks_per_unit": [1], "scale_factor": [1.0]})
_NO_CATEGORIES = pl.DataFrame(schema={"category": pl.Null})
# The origins are nested in a Struct, because the data determines which columns have one.
NO_ORIGINS = pl.DataFrame(schema={"origins": pl.Struct({"group": pl.UInt32})})


@dataclass(frozen=True)
class FittedMetric:
    """Metric options with their fitted scales, origins, whitening and vocabularies."""

    options: MetricOptions
    schema: pl.Schema  # of the feature columns
    tables: Tables
    is_search_only: bool = False  # whether only `NeighborIndex` reads the points

    @classmethod
    def from_rows(
        cls,
        options: MetricOptions,
        rows: pl.DataFrame,
        groups: Groups,
        *,
        use_origins: bool = False,
    ) -> Self:
        tables = cls(options, rows.schema, {}).build_default_tables()
        fitted_metric = cls(options, rows.schema, tables)
        fitted_metric._fit_tables(tables, rows, groups, use_origins=use_origins)
        return fitted_metric

    @classmethod
    def fit_transform(
        cls,
        options: MetricOptions,
        rows: pl.DataFrame,
        groups: Groups,
        *,
        is_search_only: bool = False,
    ) -> tuple[Self, Points]:
        fitted_metric = cls.from_rows(options, rows, groups, use_origins=True)
        fitted_metric = replace(fitted_metric, is_search_only=is_search_only)
        points = fitted_metric.build_points(rows, groups)
        if (factor := choose_scale_factor(points)) != 1:
            units = fitted_metric.tables["metric_units"].with_columns(scale_factor=factor)
            fitted_metric = replace(
                fitted_metric, tables={**fitted_metric.tables, "metric_units": units}
            )
        return fitted_metric, scale_points(points, factor)

    def declare_tables(self) -> dict[str, tuple[str, ...]]:
        """Return the names and columns of `tables`, which depend only on `options` and `schema`."""
        columns = {
            name: tuple(table.columns) for name, table in self.build_default_tables().items()
        }
        if self.input_kind in (SPARSE_INPUT, SET_INPUT):
            columns["vocabulary"] = ("word",)
        if not self.input_kind.is_ragged:
            columns["scales"] = list_scale_columns(self._scale)
        if self.options.metric == "mahalanobis":
            columns["axes"] = ("group", "origin", "whitening")
        elif self._is_weighted_norm:
            columns["axes"] = ("group", "origin")
        return columns

    def build_default_tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables that only some data needs, with values that have no effect."""
        tables = {"metric_units": _DEFAULT_UNITS}
        if not self.input_kind.is_ragged:
            tables["metric_origins"] = NO_ORIGINS
            tables |= {f"categories/{name}": _NO_CATEGORIES for name in self._categorical_names}
        return tables

    def _fit_tables(
        self,
        tables: dict[str, pl.DataFrame],
        rows: pl.DataFrame,
        groups: Groups,
        *,
        use_origins: bool,
    ) -> None:
        """Fill `tables`, which is `self.tables`. Each table depends on the preceding ones."""
        options, scale = self.options, self._scale
        if self.input_kind in (SPARSE_INPUT, SET_INPUT):
            words = build_sorted_vocabulary(flatten_words(rows.to_series()))
            tables["vocabulary"] = words.to_frame("word")
        if self.input_kind.is_ragged:
            return
        for series in map(rows.get_column, self._categorical_names):
            if is_text(series.dtype) or needs_origin(series):
                categories = build_sorted_vocabulary(series)
                tables[f"categories/{series.name}"] = categories.to_frame("category")
        if use_origins and options.is_shift_invariant:
            self._fit_origins(tables, rows, groups)
        # "maxabs" divides by the magnitudes of the values, and not by those of their differences.
        encoded = self._encode_rows(rows, groups) if scale and scale != "maxabs" else rows
        tables["scales"] = fit_scales(scale, encoded, groups)
        if options.is_shift_invariant and scale in ("zscore", "minmax") and rows.height:
            tables["scales"] = replace_extreme_centers(tables["scales"], encoded, groups)
        if options.metric == "mahalanobis":
            tables["axes"] = fit_whitening(self._scale_rows(rows, groups), groups)
        elif self._is_weighted_norm or self._has_unscaled_columns:
            # Center before multiplying by factors, so that a large offset loses no precision.
            centers = compute_lossless_origins(self._scale_rows(rows, groups), groups)
            if self._is_weighted_norm:
                tables["axes"] = build_axes_table(centers)
            else:
                origins = self._origins.with_columns(pl.Series("center", centers))
                tables["metric_origins"] = origins.to_struct("origins").to_frame()

    def _fit_origins(
        self, tables: dict[str, pl.DataFrame], rows: pl.DataFrame, groups: Groups
    ) -> None:
        names = [
            name for name in self.schema if not self._is_encoded(name) and needs_origin(rows[name])
        ]
        if not names:
            return
        origins = compute_origins(rows := rows[names], groups)
        tables["metric_origins"] = origins.to_struct("origins").to_frame()
        # Only integers and Decimals can be identifiers; a time is rounded like any measurement.
        for series in rows:
            if not get_leaf_dtype(series.dtype).is_temporal():
                shifted = convert_to_ticks(series.to_frame(), origins, groups.ids, 1).to_series()
                check_differences_preserved(series, shifted, groups)
        if self._power and self._scale is None and (ticks := choose_ticks_per_unit(rows)) != 1:
            tables["metric_units"] = _DEFAULT_UNITS.with_columns(
                pl.Series("ticks_per_unit", [ticks])
            )

    @cached_property
    def _categorical_names(self) -> dict[str, None]:
        """The labels, and the columns whose equality Float64 may not preserve if it is tested."""
        tests_equality = self.options.tests_equality
        return dict.fromkeys(
            name
            for name, dtype in self.schema.items()
            if is_text(dtype)
            or (tests_equality and not dtype.is_nested() and can_exceed_float64(dtype))
        )

    def _is_encoded(self, name: str) -> bool:
        return name in self._categorical_names and (
            is_text(self.schema[name]) or not self.tables[f"categories/{name}"].is_empty()
        )

    @property
    def _origins(self) -> pl.DataFrame:
        return self.tables["metric_origins"].to_series().struct.unnest()

    @property
    def _ticks_per_unit(self) -> int:
        return int(self.tables["metric_units"].item(0, "ticks_per_unit"))

    @property
    def _tick_factors(self) -> Float64Array:
        """The factor that converts each feature to ticks; 1 for those that already are in ticks."""
        origins, ticks = self._origins, self._ticks_per_unit
        factors = [ticks if get_origin(origins, name) is None else 1 for name in self.schema]
        return np.repeat(np.array(factors, np.float64), get_feature_widths(self.schema))

    @property
    def _has_unscaled_columns(self) -> bool:
        return self._ticks_per_unit != 1 and bool((self._tick_factors != 1).any())

    @property
    def _is_weighted_norm(self) -> bool:
        return self.options.is_minkowski and self.options.column_weights is not None

    @cached_property
    def input_kind(self) -> InputKind:
        input_kind = self.options.find_input_kind(self.schema)
        assert input_kind is not None
        return input_kind

    @property
    def kernel_metric(self) -> KernelMetric:
        """The metric of the result of `compute_coordinates`."""
        metric = scale_metric(
            METRICS[self.options.canonical_name].kernel_metrics[self.input_kind],
            self._ticks_per_unit,
        )
        if metric.formula == MINKOWSKI:
            return metric._replace(power=self._power)
        if self.options.metric == "dtw":
            return metric._replace(window=self.options.band_radius)
        if self.options.metric == "matching":
            return metric._replace(divisor=float(np.cumsum(self.weights)[-1]))
        return metric

    @cached_property
    def weights(self) -> Float64Array:
        return self.options.expand_weights(self.schema)

    def build_points(self, rows: pl.DataFrame, groups: Groups) -> Points:
        """Transform `rows`, sorted by group, to points. Columns outside `schema` are ignored."""
        scale_factor = self.tables["metric_units"].item(0, "scale_factor")
        return scale_points(self._build_unscaled_points(rows, groups), scale_factor)

    def _build_unscaled_points(self, rows: pl.DataFrame, groups: Groups) -> Points:
        if not self.input_kind.is_ragged:
            return build_dense_points(
                self.compute_coordinates(rows, groups),
                groups.offsets,
                self.kernel_metric,
                self._kernel_weights,
                is_search_only=self.is_search_only,
            )
        series = rows[self.schema.names()[0]]
        if self.input_kind in (TEXT_INPUT, SERIES_INPUT):
            ragged = (
                encode_strings(series)
                if self.input_kind == TEXT_INPUT
                else encode_series(series, self.options.scale)
            )
        else:
            ragged = encode_sparse_vectors(
                series, self.tables["vocabulary"]["word"], as_sets=self.input_kind == SET_INPUT
            )
        if self.options.metric == "cosine":
            ragged = normalize_bag_magnitudes(ragged)
        return build_ragged_points(ragged, groups.offsets, self.kernel_metric)

    def compute_coordinates(self, rows: pl.DataFrame, groups: Groups) -> Float64Array:
        """Return the coordinate matrix of `rows`. It may share Polars' memory and is read-only."""
        matrix = self._scale_rows(rows, groups)
        if self.options.metric == "mahalanobis":
            axes = self.tables["axes"]
            matrix = matrix - broadcast_to_rows(axes["origin"].to_numpy(), groups)
            return apply_whitening(matrix, axes["whitening"].to_numpy(), groups)
        if self._is_weighted_norm or self._has_unscaled_columns:
            centers = (
                self.tables["axes"]["origin"] if self._is_weighted_norm else self._origins["center"]
            )
            matrix = matrix - broadcast_to_rows(centers.to_numpy(), groups)
            matrix *= self.weights ** (1 / self._power) * self._tick_factors
        transform = ROW_TRANSFORMS.get(self.options.metric)
        return transform(matrix, self.weights) if transform else matrix

    @property
    def _kernel_weights(self) -> Float64Array | None:
        return self.weights if self.input_kind == MIXED_INPUT else None

    @property
    def _power(self) -> float:
        """The exponent p of a Minkowski metric, or 0 for any other metric."""
        return float(_NORM_POWERS.get(self.options.canonical_name, self.options.p or 0.0))

    @property
    def _scale(self) -> Scale | None:
        return "minmax" if self.options.metric == "gower" else self.options.scale

    def _encode_rows(self, rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
        features = rows[self.schema.names()]
        if not self.tables["metric_origins"].is_empty():
            features = convert_to_ticks(features, self._origins, groups.ids, self._ticks_per_unit)
        codes = [self._encode_labels(rows[name]) for name in self.schema if self._is_encoded(name)]
        return features.with_columns(codes) if codes else features

    def _encode_labels(self, series: pl.Series) -> pl.Series:
        name, fitted_dtype = series.name, self.schema[series.name]
        categories, series = self.tables[f"categories/{name}"]["category"], series.alias("")
        is_gower = self.options.metric == "gower"
        if is_gower and is_indexed_bins(fitted_dtype):
            is_eager = is_enum(series.dtype)
            return (series.to_physical() if is_eager else get_bin_index(series)).alias(name)
        if is_indexed_bins(series.dtype) and is_enum(fitted_dtype):
            series = strip_bin_index(series)
        elif is_enum(series.dtype) and is_indexed_bins(fitted_dtype):
            categories = strip_bin_index(categories)
        codes = lookup_vocabulary_codes(categories, series)
        if is_gower and is_enum(fitted_dtype):
            codes = codes.set((codes == len(categories)).fill_null(False), None)  # unknown category
        return codes.alias(name)

    def _scale_rows(self, rows: pl.DataFrame, groups: Groups) -> Float64Array:
        encoded = self._encode_rows(rows, groups)
        group_ids = groups.ids if self._scale else np.empty(0, np.uint32)
        matrix = scale_rows(self._scale, self.tables["scales"], encoded, group_ids)
        if self.options.metric != "gower":
            return matrix
        # Nominal codes are not scaled, so any two differ by at least the maximum term of 1.
        is_nominal_column = [
            is_nominal(dtype) and not is_indexed_bins(dtype) for dtype in self.schema.dtypes()
        ]
        codes = scale_rows(None, self.tables["scales"], encoded, group_ids)
        return np.where(
            np.repeat(is_nominal_column, get_feature_widths(self.schema)), codes, matrix
        )
