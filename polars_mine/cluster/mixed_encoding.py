"""Encodes a table of numbers and categories, with missing values, for k-prototypes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_mine.core.dtypes import is_text
from polars_mine.core.groups import Groups
from polars_mine.core.step import Tables
from polars_mine.kernels.cluster.prototypes import MixedPoints
from polars_mine.kernels.runtime.types import BoolArray, Float64Array
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.metrics import MetricOptions, get_feature_widths
from polars_mine.neighbors.points import allocate_columns
from polars_mine.neighbors.precision import get_coordinate_scale
from polars_mine.statistics.scaling import Scale

_NUMBERS, _CATEGORIES = "numeric/", "nominal/"  # the prefixes of the model's table names
_MAX_MISMATCH_WEIGHT = 1e280


def is_category(dtype: pl.DataType) -> bool:
    """Return whether k-prototypes compares the values of `dtype` for equality only."""
    return is_text(dtype) or dtype == pl.Boolean


@dataclass(frozen=True)
class MixedEncoding:
    """The fitted scales of the numeric columns, and the vocabularies of the other columns."""

    schema: pl.Schema  # of the feature columns
    scale: Scale | None
    tables: Tables

    @classmethod
    def from_rows(cls, rows: pl.DataFrame, groups: Groups, scale: Scale | None) -> Self:
        tables: dict[str, pl.DataFrame] = {}
        for prefix, part in cls(rows.schema, scale, {})._iter_parts():
            part_rows = rows[part.schema.names()]
            fitted_metric = FittedMetric.fit_transform(part.options, part_rows, groups)[0]
            tables |= {prefix + name: table for name, table in fitted_metric.tables.items()}
        return cls(rows.schema, scale, tables)

    def declare_tables(self) -> dict[str, tuple[str, ...]]:
        return {
            prefix + name: columns
            for prefix, part in self._iter_parts()
            for name, columns in part.declare_tables().items()
        }

    def build_points(
        self, rows: pl.DataFrame, groups: Groups, weights: Float64Array, gamma: float
    ) -> tuple[MixedPoints, float]:
        """Return the points, and the ratio of their lengths to lengths in scaled input units.

        `weights` has one element per feature, in the order of `schema`.
        """
        is_code = self._is_code
        columns = allocate_columns(rows.height, len(is_code))
        numeric_count, unit = int((~is_code).sum()), 1.0
        for prefix, part in self._iter_parts():
            points = part.build_points(rows, groups)
            if prefix == _NUMBERS:
                columns[:numeric_count], unit = points.columns, get_coordinate_scale(points)
            else:
                columns[numeric_count:] = points.columns
        mismatch_weight = min(gamma * unit * unit, _MAX_MISMATCH_WEIGHT)
        kernel_weights = np.append(weights[~is_code], weights[is_code] * mismatch_weight)
        return MixedPoints(columns, numeric_count, kernel_weights, groups.offsets), unit

    def reorder_features(self, values: Float64Array) -> Float64Array:
        """Reorder per-feature `values` from the order of `schema` to that of the points."""
        return values[np.argsort(self._is_code, kind="stable")]

    @property
    def _is_code(self) -> BoolArray:
        flags = list(map(is_category, self.schema.dtypes()))
        return np.repeat(flags, get_feature_widths(self.schema))

    def _iter_parts(self) -> Iterator[tuple[str, FittedMetric]]:
        """Yield the table prefix and the metric of the numbers and of the categories, if any."""
        options = {
            _NUMBERS: MetricOptions(scale=self.scale),
            _CATEGORIES: MetricOptions("matching"),
        }
        for prefix, metric_options in options.items():
            schema = pl.Schema(
                (name, dtype)
                for name, dtype in self.schema.items()
                if is_category(dtype) == (prefix == _CATEGORIES)
            )
            tables = {
                name.removeprefix(prefix): table
                for name, table in self.tables.items()
                if name.startswith(prefix)
            }
            if schema:
                yield prefix, FittedMetric(metric_options, schema, tables)
