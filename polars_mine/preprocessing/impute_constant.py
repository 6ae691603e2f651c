"""Imputation by a given value."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from functools import partial
from typing import Any

import polars as pl
from polars.exceptions import PolarsError

from polars_mine.core.columns import select_column
from polars_mine.core.dtypes import is_text
from polars_mine.core.expressions import (
    get_element_dtype,
    lookup_group_values,
    mask_nan,
    pack_elements,
    pack_fields,
    split_elements,
    split_fields,
    with_group_ids,
)
from polars_mine.core.groups import Groups
from polars_mine.core.step import FitResult, FittedState, Step
from polars_mine.preprocessing.fitted_scales import propagate_nulls
from polars_mine.preprocessing.imputers import Imputer


@dataclass(frozen=True, repr=False)
class ConstantImputeOptions(Step):
    """The option of `impute` that applies only to method="constant"."""

    _: KW_ONLY
    value: Any = None

    def convert_fill_values(self, schema: pl.Schema) -> dict[str, pl.Series]:
        """Return each column's fill value, as one element of the column's output dtype."""
        names = self.column_names
        values = self.value if isinstance(self.value, Mapping) else dict.fromkeys(names, self.value)
        if set(values) != set(names):
            raise ValueError(
                f"`value` must have one entry for each of the columns {list(names)}; "
                f"got {list(values)}."
            )
        return {
            name: _convert_value(name, values[name], get_element_dtype(schema[name]))
            for name in names
        }


def _convert_value(name: str, value: Any, dtype: pl.DataType) -> pl.Series:
    if isinstance(dtype, pl.Enum) and isinstance(value, str):
        dtype = pl.Enum(list(dict.fromkeys([*dtype.categories, value])))
    if isinstance(dtype, pl.Datetime) and isinstance(value, datetime) and value.tzinfo is None:
        value = pl.Series([value]).dt.replace_time_zone(dtype.time_zone).item()
    error_type: type[Exception] = TypeError
    with suppress(TypeError, ValueError, OverflowError, PolarsError):
        original = pl.Series([value])
        if (
            is_text(dtype) == isinstance(value, str)
            and dtype.is_temporal() == original.dtype.is_temporal()
        ):
            error_type, converted = ValueError, original.cast(dtype)
            if dtype.is_float():  # rounding is inherent, and NaN is missing
                is_exact = converted.is_finite().item()
            else:
                is_exact = value is not None and converted.cast(original.dtype).item() == value
            if is_exact:
                return converted
    raise error_type(
        f'`value` is {value!r}, which the {dtype} column "{name}" cannot hold. Cast the column, or '
        "pass a dict with a value for each column."
    )


class ConstantImputer(Imputer[ConstantImputeOptions]):
    """Imputes `value`. It has no fitted tables, and preserves every dtype."""

    def supports_dtype(self, dtype: pl.DataType) -> bool:
        return not get_element_dtype(dtype).is_nested() and dtype != pl.Object

    def fit_transform_lazy(self, step: ConstantImputeOptions, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.with_columns(_fill_columns(step, frame.collect_schema(), None))

    def build_expression(
        self, step: ConstantImputeOptions, expr: pl.Expr, dtype: pl.DataType
    ) -> pl.Expr:
        schema, fields = split_fields(expr, dtype)
        values = step.bind_schema(schema).convert_fill_values(schema)
        results = {name: _fill_column(fields[name], schema[name], values[name]) for name in schema}
        return pack_fields(results, expr, dtype)

    def fit(self, step: ConstantImputeOptions, frame: pl.DataFrame) -> FitResult:
        rows = frame[list(step.fit_columns)]
        fitted_state = FittedState(rows.schema, Groups.from_frame(rows, step.key_columns).keys, {})
        return FitResult(fitted_state, self.fit_transform_lazy(step, frame.lazy()))

    def transform(
        self, step: ConstantImputeOptions, frame: pl.LazyFrame, fitted_state: FittedState
    ) -> pl.LazyFrame:
        return with_group_ids(
            frame, fitted_state, partial(_fill_columns, step, frame.collect_schema())
        )

    def build_summary(self, step: ConstantImputeOptions, fitted_state: FittedState) -> pl.DataFrame:
        values = pl.DataFrame(step.convert_fill_values(fitted_state.schema))
        return (
            fitted_state.keys.join(values, how="cross", maintain_order="left")
            if step.key_columns
            else values
        )


def _fill_columns(
    step: ConstantImputeOptions, schema: pl.Schema, group: pl.Expr | None
) -> list[pl.Expr]:
    return [
        _fill_column(select_column(name), schema[name], value, group).alias(name)
        for name, value in step.convert_fill_values(schema).items()
    ]


def _fill_column(
    source: pl.Expr, dtype: pl.DataType, value: pl.Series, group: pl.Expr | None = None
) -> pl.Expr:
    """Fill `source`, except where `group` is null: as in other methods, an unseen group is kept."""
    element_dtype = get_element_dtype(dtype)
    fill_value = propagate_nulls(lookup_group_values(value, None), group)
    elements = (mask_nan(element, element_dtype) for element in split_elements(source, dtype))
    if element_dtype != value.dtype:  # an Enum that gains a category
        elements = (element.cast(pl.String).cast(value.dtype) for element in elements)
    return pack_elements([element.fill_null(fill_value) for element in elements], dtype)
