"""The `weight` option of clusterers: a row with weight w counts as w equal rows."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl

from polars_mine.cluster.base import Clusterer
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import check_dtypes
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import compute_complete_mask, to_floats
from polars_mine.core.step import FittedState, GroupFitResult
from polars_mine.core.validation import check_string
from polars_mine.kernels.runtime.types import BoolArray, Float64Array
from polars_mine.neighbors.base import intersect_masks

WEIGHT_PARAMETER_DOCS = {
    "weight": "A column of non-negative frequency weights. A row with weight 0 gets a label but "
    "does not affect the fit.",
}
_MAX_WEIGHT = 1e100


@dataclass(frozen=True, repr=False)
class WeightedClusterer(Clusterer):
    """A clusterer with the option `weight`. A subclass implements `fit_weighted_groups`."""

    _: KW_ONLY
    weight: str | None = None

    column_options: ClassVar[tuple[str, ...]] = ("weight",)

    def check_options(self) -> None:
        super().check_options()
        if self.weight is not None:
            check_string("weight", self.weight)

    def check_schema(self, schema: pl.Schema) -> None:
        super().check_schema(schema)
        check_dtypes(
            schema,
            [] if self.weight is None else [self.weight],
            _is_weight_dtype,
            requirement="`weight` needs numbers",
            error_hint="Cast it.",
        )

    def compute_valid_mask(self, rows: pl.DataFrame) -> BoolArray | None:
        weight_columns = [name for name in rows.columns if name == self.weight]  # new rows lack it
        return intersect_masks(
            super().compute_valid_mask(rows), compute_complete_mask(rows, weight_columns)
        )

    def get_row_weights(self, rows: pl.DataFrame) -> Float64Array | None:
        return None if self.weight is None else extract_weights(rows[self.weight])

    @abstractmethod
    def fit_weighted_groups(
        self, rows: pl.DataFrame, groups: Groups, weights: Float64Array | None
    ) -> GroupFitResult:
        """Fit all groups in one call. `weights` are positive, or None without `weight`."""

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        weights = self.get_row_weights(rows)
        if weights is None or weights.all():
            return self.fit_weighted_groups(rows, groups, weights)
        # Exclude rows with `weight == 0` from the fit, then assign them like new rows.
        has_weight = weights > 0
        offsets = compute_offsets(has_weight)[groups.offsets]
        weighted_groups = replace(groups, offsets=offsets, order=groups.row_indices[has_weight])
        zero_weight_groups = Groups.from_offsets(groups.offsets - offsets)
        result, build_tables = self.fit_groups(rows.filter(has_weight), weighted_groups)
        assign_rows = self.build_transform(FittedState(rows.schema, groups.keys, build_tables()))
        result = pl.concat([result, assign_rows(rows.filter(~has_weight), zero_weight_groups)])
        row_order = np.argsort(np.argsort(~has_weight, kind="stable"))
        return GroupFitResult(result[row_order], build_tables)


def _is_weight_dtype(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def extract_weights(series: pl.Series) -> Float64Array:
    """Convert `series` to Float64 weights. Raise for a negative or too large value."""
    weights = np.ascontiguousarray(to_floats(series)[:, 0])
    if (min_weight := weights.min(initial=0.0)) < 0:
        raise ValueError(
            f'`weight` must not be negative, but "{series.name}" holds {min_weight:g}. '
            "Filter those rows out, or clip them to 0."
        )
    if (max_weight := weights.max(initial=0.0)) > _MAX_WEIGHT:
        raise ValueError(
            f"`weight` must be at most {_MAX_WEIGHT:g} for sums to fit in Float64, but "
            f'"{series.name}" holds {max_weight:g}. Divide the column by a constant.'
        )
    return weights
