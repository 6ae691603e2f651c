"""k-nearest-neighbor imputation (Troyanskaya et al., 2001).

A donor is a fitted row in which the feature to impute is not missing.
"""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.columns import select_column
from polars_mine.core.dtypes import is_number, is_text
from polars_mine.core.expressions import (
    get_element_dtype,
    mask_nan,
    pack_elements,
    pack_fields,
    split_elements,
    split_fields,
)
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes, add_columns, map_groups
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.step import FitResult, FittedState, Step
from polars_mine.core.validation import check_choice, check_integer
from polars_mine.kernels.neighbors.points import IDENTITY, NAN_EUCLIDEAN, KernelMetric
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.neighbors.base import count_stored_rows, unpack_rows
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.metrics import MetricOptions, get_feature_widths
from polars_mine.preprocessing.averages import check_fillable_as_float64
from polars_mine.preprocessing.donors import DonorSearch
from polars_mine.preprocessing.imputers import (
    Imputer,
    StatisticImputer,
    cast_fill_values,
    get_imputed_dtype,
)
from polars_mine.statistics.scaling import LINEAR_SCALERS, Scale

_MEAN_IMPUTER, _MODE_IMPUTER = StatisticImputer("mean"), StatisticImputer("mode")
# The mean squared difference over the features present in both rows.
_NAN_EUCLIDEAN = KernelMetric(NAN_EUCLIDEAN, IDENTITY, 1.0)


@dataclass(frozen=True, repr=False)
class KNNImputeOptions(Step):
    """The options of `impute` that apply only to method="knn"."""

    _: KW_ONLY
    k: int = 5
    metric: Literal["euclidean", "gower"] = "euclidean"
    scale: Scale | None = None

    @property
    def metric_options(self) -> MetricOptions:
        return MetricOptions(self.metric, self.scale)

    def check_knn_options(self, *, is_knn: bool) -> None:
        check_integer("k", self.k)
        check_choice("metric", self.metric, ("euclidean", "gower"))
        if self.metric_options.scale is not None:
            check_choice("scale", self.scale, (*LINEAR_SCALERS, "log", "yeo_johnson", "rank"))
        for option in ("k", "metric", "scale"):
            self.check_option_applies(option, applies=is_knn, requires='method="knn"')


class KNNImputer(Imputer[KNNImputeOptions]):
    """Imputes from the nearest donors. The model stores the fitted rows."""

    def supports_dtype(self, dtype: pl.DataType) -> bool:
        return is_number(dtype) or is_text(dtype)

    def fit_transform_lazy(self, step: KNNImputeOptions, frame: pl.LazyFrame) -> pl.LazyFrame:
        outputs = _get_output_dtypes(step, frame.collect_schema())
        return add_columns(
            frame,
            step.verb,
            step.transform_columns,
            partial(_impute_frame, step),
            outputs,
            by=step.key_columns,
        )

    def build_expression(
        self, step: KNNImputeOptions, expr: pl.Expr, dtype: pl.DataType
    ) -> pl.Expr:
        schema, fields = split_fields(expr, dtype)
        step = step.bind_schema(schema)
        row = pl.struct(field.alias(name) for name, field in fields.items())
        imputed = map_groups(
            row, step.verb, partial(_impute_groups, step), _get_output_dtypes(step, schema)
        )
        name = expr.meta.output_name(raise_if_undetermined=False) or ""
        return (
            imputed.alias(name)
            if len(schema) > 1
            else pack_fields({step.column_names[0]: imputed}, expr, dtype)
        )

    def fit(self, step: KNNImputeOptions, frame: pl.DataFrame) -> FitResult:
        rows = frame.select(map(select_column, step.fit_columns))
        groups = Groups.from_frame(rows, step.key_columns)
        donors = groups.sort_by_group(_select_features(step, rows))
        table = pl.DataFrame({"group": groups.ids, "row": donors.to_struct()})
        return FitResult(
            FittedState(rows.schema, groups.keys, {"rows": table}),
            self.fit_transform_lazy(step, frame.lazy()),
        )

    def transform(
        self, step: KNNImputeOptions, frame: pl.LazyFrame, fitted_state: FittedState
    ) -> pl.LazyFrame:
        outputs, callback = (
            _get_output_dtypes(step, frame.collect_schema()),
            partial(_impute_from_model, step, fitted_state),
        )
        return add_columns(
            frame, step.verb, step.transform_columns, callback, outputs, is_elementwise=True
        )

    def build_summary(self, step: KNNImputeOptions, fitted_state: FittedState) -> pl.DataFrame:
        return fitted_state.attach_group_keys(count_stored_rows(fitted_state.tables["rows"]))


def _get_output_dtypes(step: KNNImputeOptions, schema: pl.Schema) -> Dtypes:
    step.metric_options.check_schema(schema, step.column_names, step.verb)
    return {name: get_imputed_dtype(schema[name]) for name in step.column_names}


def _select_features(step: KNNImputeOptions, rows: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([check_fillable_as_float64(name, rows[name]) for name in step.column_names])


def _impute_frame(step: KNNImputeOptions, rows: pl.DataFrame) -> pl.DataFrame:
    return _impute_groups(step, rows, Groups.from_frame(rows, step.key_columns))[0]


def _impute_groups(
    step: KNNImputeOptions, rows: pl.DataFrame, groups: Groups
) -> tuple[pl.DataFrame, Int64Array]:
    # A row is never a donor for its own missing value, so the search need not exclude it.
    rows = _select_features(step, rows)
    return _impute_from_donors(
        step, rows, groups, groups.sort_by_group(rows), groups
    ), groups.offsets


def _impute_from_model(
    step: KNNImputeOptions, fitted_state: FittedState, rows: pl.DataFrame
) -> pl.DataFrame:
    donors, donor_groups = unpack_rows(fitted_state, fitted_state.tables["rows"])
    groups = Groups.from_known_keys(rows, fitted_state.keys)
    return _impute_from_donors(step, _select_features(step, rows), groups, donors, donor_groups)


def _impute_from_donors(
    step: KNNImputeOptions,
    rows: pl.DataFrame,
    groups: Groups,
    donors: pl.DataFrame,
    donor_groups: Groups,
) -> pl.DataFrame:
    """Impute `rows`, preserving their order, from `donors`, which are ordered by group."""
    fitted_metric, points = FittedMetric.fit_transform(step.metric_options, donors, donor_groups)
    queries = fitted_metric.build_points(groups.sort_by_group(rows), groups)
    if step.metric == "euclidean":
        points, queries = (
            point_set._replace(metric=_NAN_EUCLIDEAN) for point_set in (points, queries)
        )
    source_rows, query_groups = groups.row_indices, groups.ids
    donor_search = DonorSearch(points, queries, step.k)

    def fill_feature(name: str, feature: pl.Series, donor_values: pl.Series) -> pl.Series:
        if not feature.has_nulls():
            return feature
        missing_queries = np.flatnonzero(feature.is_null().to_numpy()[source_rows])
        query_indices, donor_indices = donor_search.find_donors(
            missing_queries, donor_values.is_not_null().to_numpy()
        )
        fill_values = _aggregate_donor_values(
            donor_values.gather(donor_indices), query_indices, len(missing_queries)
        )
        if fill_values.has_nulls():  # rows that share no feature with any donor
            group_values = _aggregate_donor_values(
                donor_values, donor_groups.ids, len(donor_groups)
            )
            fill_values = fill_values.fill_null(
                group_values.cast(fill_values.dtype).gather(query_groups[missing_queries])
            )
        indices = np.arange(len(feature))
        indices[source_rows[missing_queries]] = len(feature) + np.arange(len(missing_queries))
        return (
            feature.clone()
            .append(cast_fill_values(fill_values.alias(name), feature.dtype))
            .gather(indices)
        )

    imputed = map(
        fill_feature,
        list_feature_names(rows.schema),
        _split_features(rows),
        _split_features(donors),
    )
    return rows.select(
        pack_elements([pl.lit(series) for series in islice(imputed, width)], dtype).alias(name)
        for (name, dtype), width in zip(rows.schema.items(), get_feature_widths(rows.schema))
    )


def _split_features(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each column, or each element of an Array, in its output dtype."""
    features = (
        mask_nan(element, get_element_dtype(dtype)).cast(
            get_imputed_dtype(get_element_dtype(dtype))
        )
        for name, dtype in rows.schema.items()
        for element in split_elements(select_column(name), dtype)
    )
    return rows.select(feature.alias(str(index)) for index, feature in enumerate(features))


def _aggregate_donor_values(
    values: pl.Series, query_indices: NDArray[Any], query_count: int
) -> pl.Series:
    """Return the mean, or the mode of text, for each of `query_count` queries, or null."""
    if values.dtype.is_float() and not values.has_nulls():  # avoids a Polars query per column
        sizes = np.bincount(query_indices, minlength=query_count)
        means = np.bincount(query_indices, values.to_numpy(), query_count) / np.where(
            sizes, sizes, np.nan
        )
        return pl.Series(means, nan_to_null=True)
    statistic = _MODE_IMPUTER if is_text(values.dtype) else _MEAN_IMPUTER
    aggregate = statistic.compute_fill_value(pl.col("value"), values.dtype, values.name).alias(
        "value"
    )
    result = (
        pl.DataFrame({"owner": query_indices, "value": values}).group_by("owner").agg(aggregate)
    )
    indices = np.full(query_count, result.height)
    indices[result["owner"].to_numpy()] = np.arange(result.height)
    return result["value"].extend_constant(None, 1).gather(indices).alias(values.name)
