"""The imputer interface, and the imputers that use one column at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import polars as pl

from polars_mine.core.bins import add_bin_index, get_bin_index, is_indexed_bins, strip_bin_index
from polars_mine.core.columns import make_unique_name, select_column, select_schema
from polars_mine.core.dtypes import is_number, is_text
from polars_mine.core.expressions import (
    apply_callback,
    apply_over_groups,
    collect_plan,
    get_element_dtype,
    lookup_group_values,
    mask_nan,
    pack_elements,
    pack_fields,
    require_finite_values,
    split_elements,
    split_fields,
    with_group_ids,
)
from polars_mine.core.groups import Groups, add_group_ids, prepend_group_keys
from polars_mine.core.lazy import add_columns
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.origins import can_exceed_float64
from polars_mine.core.step import FitResult, FittedState, Step
from polars_mine.preprocessing.averages import (
    Average,
    check_fillable_as_float64,
    compute_averages,
    compute_ordinary_means,
)


class Imputer[S: Step](ABC):
    """One `method` of `impute`. Its methods implement those of `Step` for `step`."""

    @abstractmethod
    def supports_dtype(self, dtype: pl.DataType) -> bool: ...

    @abstractmethod
    def fit_transform_lazy(self, step: S, frame: pl.LazyFrame) -> pl.LazyFrame: ...

    def fit_transform_eager(self, step: S, frame: pl.DataFrame) -> pl.DataFrame:
        feature_count = len(list_feature_names(select_schema(frame.schema, step.column_names)))
        plan = self.fit_transform_lazy(step, frame.lazy())
        return collect_plan(plan, feature_count, has_callbacks=False)

    @abstractmethod
    def build_expression(self, step: S, expr: pl.Expr, dtype: pl.DataType) -> pl.Expr: ...

    @abstractmethod
    def fit(self, step: S, frame: pl.DataFrame) -> FitResult: ...

    @abstractmethod
    def transform(
        self, step: S, frame: pl.LazyFrame, fitted_state: FittedState
    ) -> pl.LazyFrame: ...

    @abstractmethod
    def build_summary(self, step: S, fitted_state: FittedState) -> pl.DataFrame: ...


def get_fractional_dtype(dtype: pl.DataType) -> pl.DataType:
    """Return the dtype that can represent an average of values of `dtype`."""
    return dtype if dtype.is_float() or dtype.is_temporal() else pl.Float64()


def get_imputed_dtype(dtype: pl.DataType) -> pl.DataType:
    """Return the output dtype of a column that is imputed with averages."""
    if isinstance(dtype, pl.Array):
        return pl.Array(get_fractional_dtype(get_element_dtype(dtype)), dtype.shape)
    return dtype if is_text(dtype) else get_fractional_dtype(dtype)


def _check_cast_is_exact(element: pl.Expr, dtype: pl.DataType, name: str) -> pl.Expr:
    """Return `element`, raising at the first batch that a cast to Float64 would change."""
    if dtype.is_temporal() or not can_exceed_float64(dtype):
        return element
    return element.map_batches(partial(check_fillable_as_float64, name), dtype, is_elementwise=True)


def compute_mode(x: pl.Expr) -> pl.Expr:
    """Return the most frequent non-null value, or the smallest of several."""
    return x.drop_nulls().mode().sort().first()


class _UnivariateImputer(Imputer[Step]):
    """Imputes each column from that column alone."""

    def supports_dtype(self, dtype: pl.DataType) -> bool:
        return is_number(dtype)

    @abstractmethod
    def fill_element(
        self, element: pl.Expr, dtype: pl.DataType, name: str, keys: Sequence[str] = ()
    ) -> pl.Expr:
        """Impute the scalar column `element` from its own values, in each group of `keys`."""

    def fit_transform_lazy(self, step: Step, frame: pl.LazyFrame) -> pl.LazyFrame:
        return frame.with_columns(self._fill_columns(step, frame.collect_schema()))

    def build_expression(self, step: Step, expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        schema, fields = split_fields(expr, dtype)
        step.bind_schema(schema)
        results = {name: self._fill_column(fields[name], schema[name], name) for name in schema}
        return pack_fields(results, expr, dtype)

    def _fill_columns(self, step: Step, schema: pl.Schema) -> Iterator[pl.Expr]:
        for name in step.column_names:
            filled = self._fill_column(select_column(name), schema[name], name, step.key_columns)
            yield filled.alias(name)

    def _fill_column(
        self, source: pl.Expr, dtype: pl.DataType, name: str, keys: Sequence[str] = ()
    ) -> pl.Expr:
        elements, element_dtype = split_elements(source, dtype), get_element_dtype(dtype)
        results = [self.fill_element(element, element_dtype, name, keys) for element in elements]
        return pack_elements(results, dtype)


@dataclass(frozen=True)
class StatisticImputer(_UnivariateImputer):
    """Imputes one value per column and group."""

    method: Average | Literal["mode"]

    @property
    def is_average(self) -> bool:
        """False for the mode, which is an existing value of any dtype."""
        return self.method != "mode"

    def supports_dtype(self, dtype: pl.DataType) -> bool:
        is_scalar = not get_element_dtype(dtype).is_nested() and dtype != pl.Object
        return is_number(dtype) if self.is_average else is_scalar

    def compute_fill_value(self, element: pl.Expr, dtype: pl.DataType, name: str) -> pl.Expr:
        """Return the statistic of `element`, in the output dtype."""
        x = mask_nan(element, dtype)
        if self.method == "mode":
            return compute_mode(x)
        compute = partial(compute_averages, self.method, name)
        result_dtype = dtype if dtype.is_temporal() else pl.Float64()
        return apply_callback(x.implode(), compute, result_dtype).cast(get_fractional_dtype(dtype))

    def fill_element(
        self, element: pl.Expr, dtype: pl.DataType, name: str, keys: Sequence[str] = ()
    ) -> pl.Expr:
        fill_value = apply_over_groups(self.compute_fill_value(element, dtype, name), keys)
        return self._cast_for_filling(element, dtype).fill_null(fill_value)

    def fit_transform_lazy(self, step: Step, frame: pl.LazyFrame) -> pl.LazyFrame:
        if not self.is_average:
            return super().fit_transform_lazy(step, frame)
        schema = frame.collect_schema()
        dtypes = {name: get_imputed_dtype(schema[name]) for name in step.column_names}
        callback = partial(self._compute_outputs, step)
        return add_columns(
            frame, step.verb, step.fit_columns, callback, dtypes, by=step.key_columns
        )

    def fit_transform_eager(self, step: Step, frame: pl.DataFrame) -> pl.DataFrame:
        if not self.is_average:
            return super().fit_transform_eager(step, frame)
        return frame.with_columns(self._compute_outputs(step, frame))

    def _compute_outputs(self, step: Step, rows: pl.DataFrame) -> pl.DataFrame:
        rows, means = rows[list(step.fit_columns)].rechunk(), {}
        if self.method == "mean" and not step.key_columns:
            means = compute_ordinary_means(rows)
        # In memory, a column becomes one list without the copy that the streaming engine makes.
        return rows.select(
            select_column(name).cast(pl.Float64).fill_null(means[name]) if name in means else filled
            for name, filled in zip(step.column_names, self._fill_columns(step, rows.schema))
        )

    def _cast_for_filling(self, element: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        return mask_nan(element, dtype).cast(
            get_fractional_dtype(dtype) if self.is_average else dtype
        )

    def fit(self, step: Step, frame: pl.DataFrame) -> FitResult:
        rows = frame.select(map(select_column, step.fit_columns))
        schema, keys = rows.schema, Groups.from_frame(rows, step.key_columns).keys
        values = [
            self.compute_fill_value(element, get_element_dtype(schema[name]), name).alias(feature)
            for name in step.column_names
            for element, feature in zip(
                split_elements(select_column(name), schema[name]),
                _get_column_features(schema, name),
            )
        ]
        if step.key_columns:
            group = make_unique_name(schema, "group")
            rows_with_ids = add_group_ids(rows.lazy(), keys, group)
            fill_values = (
                rows_with_ids.group_by(group).agg(values).sort(group).drop(group).collect()
            )
        else:
            fill_values = rows.select(values)
        fitted_state = build_fill_state(schema, keys, fill_values)
        return FitResult(fitted_state, self.transform(step, frame.lazy(), fitted_state))

    def transform(self, step: Step, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        schema = frame.collect_schema()
        fill_values = fitted_state.tables["fill_values"]["value"].struct.unnest().to_dict()

        def build_columns(group: pl.Expr | None) -> Iterator[pl.Expr]:
            for name in step.column_names:
                dtype = get_element_dtype(schema[name])
                results = []
                for element, feature in zip(
                    split_elements(select_column(name), schema[name]),
                    _get_column_features(schema, name),
                ):
                    becomes_float = self.is_average or fill_values[feature].dtype.is_float()
                    x = _check_cast_is_exact(element, dtype, name) if becomes_float else element
                    fill_value = lookup_group_values(
                        cast_fill_values(fill_values[feature], dtype), group
                    )
                    results.append(self._cast_for_filling(x, dtype).fill_null(fill_value))
                yield pack_elements(results, schema[name]).alias(name)

        return with_group_ids(frame, fitted_state, build_columns)

    def build_summary(self, step: Step, fitted_state: FittedState) -> pl.DataFrame:
        table = fitted_state.tables["fill_values"]
        return prepend_group_keys(
            fitted_state.keys, table["group"].to_numpy(), table["value"].struct.unnest()
        )


def build_fill_state(
    schema: pl.Schema, keys: pl.DataFrame, fill_values: pl.DataFrame
) -> FittedState:
    """Build a model's state from `fill_values`: one row per group, and one column per feature."""
    # A Struct, because the features differ in dtype and one may be named "group".
    table = (
        fill_values.to_struct("value").to_frame().with_row_index("group").cast({"group": pl.UInt32})
    )
    return FittedState(schema, keys, {"fill_values": table.cast({"group": pl.UInt32})})


def _get_column_features(schema: Mapping[str, pl.DataType], name: str) -> list[str]:
    return list_feature_names(pl.Schema({name: schema[name]}))


def cast_fill_values(fill_values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast `fill_values` to a new frame's `dtype`, unless that could truncate or overflow."""
    if not is_text(dtype):
        is_exact = dtype.is_integer() or dtype.is_decimal() or dtype == pl.Boolean
        if is_exact:
            return fill_values
        cast_values = fill_values.cast(dtype)
        overflows = dtype.is_float() and cast_values.alias("").is_infinite().any()
        return fill_values if overflows else cast_values
    labels = fill_values.alias("").cast(pl.String)
    if is_indexed_bins(dtype) and not is_indexed_bins(fill_values.dtype):
        labels = _add_bin_indices(fill_values)
    elif is_indexed_bins(fill_values.dtype) and isinstance(dtype, pl.Enum):
        labels = labels.zip_with(labels.is_in(dtype.categories.implode()), strip_bin_index(labels))
    labels = labels.cast(dtype, strict=False)
    if labels.null_count() > fill_values.null_count():
        missing_category = fill_values.filter(labels.is_null()).drop_nulls()[0]
        raise TypeError(
            f'The model fills "{fill_values.name}" with "{missing_category}", which is not a '
            "category of that column. Cast it to String, or fit on a column of the same dtype."
        )
    return labels


def _add_bin_indices(fill_values: pl.Series) -> pl.Series:
    """Prefix each interval label with its bin index, or return null if the index is unknown."""
    labels = fill_values.cast(pl.String).alias("")
    dtype = fill_values.dtype
    # The Enum of a grouped `discretize` mixes several groups' bins, so its codes are not indices.
    if not isinstance(dtype, pl.Enum) or dtype.categories.str.contains(r"^[\[(]-inf, ").sum() != 1:
        return labels.set(get_bin_index(labels).is_null(), None)
    index, max_index = pl.lit(fill_values.to_physical()), pl.lit(len(dtype.categories) - 1)
    return pl.select(add_bin_index(pl.lit(labels), index, max_index)).to_series()


def _interpolate_times(times: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Interpolate to the nearest tick. `Expr.interpolate` truncates the slope to whole ticks."""
    ticks = times.to_physical().cast(pl.Int128)
    index = pl.int_range(times.len())
    valid_index = pl.when(times.is_not_null()).then(index)
    start, stop = valid_index.forward_fill(), valid_index.backward_fill()
    previous_ticks, next_ticks = ticks.forward_fill(), ticks.backward_fill()
    # Null where the value is present, since `stop == start`, and in the gaps at either end.
    increment = (2 * (next_ticks - previous_ticks) * (index - start) + (stop - start)) // (
        2 * (stop - start)
    )
    return (
        pl.coalesce(previous_ticks + increment, previous_ticks, next_ticks)
        .cast(pl.Int64)
        .cast(dtype)
    )


class InterpolationImputer(_UnivariateImputer):
    """Interpolates linearly between the nearest non-missing rows. It has no fitted tables."""

    def fill_element(
        self, element: pl.Expr, dtype: pl.DataType, name: str, keys: Sequence[str] = ()
    ) -> pl.Expr:
        if dtype.is_temporal():
            return apply_over_groups(_interpolate_times(element, dtype), keys)
        x = _check_cast_is_exact(require_finite_values(element, dtype, name), dtype, name)
        x = mask_nan(x, dtype).cast(get_fractional_dtype(dtype))
        # Interpolate halved floats, because the difference of two finite floats can overflow.
        x = x * 0.5 if dtype.is_float() else x
        result = apply_over_groups(x.interpolate().forward_fill().backward_fill(), keys)
        if not dtype.is_float():
            return result
        return pl.when(element.is_not_nan()).then(element).otherwise(result * 2)

    def fit(self, step: Step, frame: pl.DataFrame) -> FitResult:
        rows = frame.select(map(select_column, step.fit_columns))
        fitted_state = FittedState(rows.schema, Groups.from_frame(rows, step.key_columns).keys, {})
        return FitResult(fitted_state, self.fit_transform_lazy(step, frame.lazy()))

    def transform(self, step: Step, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        if not step.key_columns:
            return self.fit_transform_lazy(step, frame)
        schema = frame.collect_schema()

        def build_columns(group: pl.Expr | None) -> Iterator[pl.Expr]:
            assert group is not None
            for name in step.column_names:
                dtype = get_element_dtype(schema[name])
                results = [
                    pl.when(group.is_null())
                    .then(mask_nan(element, dtype).cast(get_fractional_dtype(dtype)))
                    .otherwise(self.fill_element(element, dtype, name).over(group))
                    for element in split_elements(select_column(name), schema[name])
                ]
                yield pack_elements(results, schema[name]).alias(name)

        return with_group_ids(frame, fitted_state, build_columns)

    def build_summary(self, step: Step, fitted_state: FittedState) -> pl.DataFrame:
        return fitted_state.keys.clear()
