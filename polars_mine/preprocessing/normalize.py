"""Scaling of columns to a common range."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar, get_args

import polars as pl

from polars_mine.backends.grouped import GroupedPartitions
from polars_mine.core.columns import (
    check_dtypes,
    make_unique_name,
    require_column,
    resolve_keys,
    select_column,
    select_schema,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import get_inner_dtype
from polars_mine.core.expressions import (
    apply_over_groups,
    build_finite_guard,
    collect_plan,
    get_element_dtype,
    get_feature_dtypes,
    mask_nan,
    pack_elements,
    pack_fields,
    partition_by_column,
    require_finite_values,
    resolve_output_names,
    split_elements,
    split_fields,
    to_nullable_float,
    with_group_ids,
)
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import add_columns
from polars_mine.core.numeric import cast_to_float, check_numeric_columns, list_feature_names
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.step import FitResult, FittedState, Step
from polars_mine.core.validation import check_choice, check_integer, check_number, check_string
from polars_mine.preprocessing.fitted_scales import (
    FeatureScaler,
    complete_scale_tables,
    declare_scale_tables,
    propagate_nulls,
    transform_power_lists,
)
from polars_mine.preprocessing.linear_scales import (
    apply_linear_scale,
    compute_ordinary_scales,
    fit_linear_scales,
    scale_lists,
)
from polars_mine.preprocessing.partitioned import fit_scale_tables
from polars_mine.preprocessing.rank_scales import fit_rank_scales
from polars_mine.preprocessing.row_norms import compute_row_norms
from polars_mine.preprocessing.zscores import compute_ordinary_zscores
from polars_mine.statistics import scaling
from polars_mine.statistics.scaling import (
    LINEAR_SCALERS,
    ROW_NORMS,
    Dispersion,
    Scale,
    ScalerOptions,
)

_METHODS_BY_OPTION = {
    "ddof": ("zscore", "yeo_johnson"),
    "feature_range": ("minmax",),
    "spread": ("robust",),
}

_KnownScales = Mapping[str, tuple[float, float]]  # the center and scale of some features


@include_parameter_docs()
@dataclass(frozen=True, repr=False)
class Normalize(Step):
    """Scale columns to a common range, as Float64.

    Null and NaN are excluded from the statistics and give null.

    Parameters
    ----------
    columns
        A column name, a list of names or a selector. Temporal values are measured in days, and each
        element of an Array is scaled as a separate column.
    by
    method
        - "zscore": (x - mean) / standard deviation.
        - "minmax": (x - min) / (max - min), mapped to `feature_range`.
        - "robust": (x - median) / `spread`.
        - "maxabs": x / max(|x|).
        - "log": sign(x) * ln(1 + |x|).
        - "yeo_johnson": the z-score of the power transform that makes the column most normal.
        - "rank": (rank - 1) / (n - 1), where ties get their mean rank.
        - "l1", "l2": each row divided by its norm across `columns`. A zero row is unchanged, and a
          row with a missing value becomes null. An expression must be a Struct or an Array.

        A constant column gives zeros under "zscore", "minmax", "robust", "yeo_johnson" and "rank".
        Under the first three, so does a column that varies only by rounding error.
    ddof
        The variance divides by n - `ddof`.
    feature_range
        The outputs of "minmax" for the minimum and maximum. A constant column gets the first.
    spread
        "iqr", the interquartile range, or "mean_deviation", the mean absolute deviation from the
        median. The latter is also used where the IQR is zero.
    suffix
        Add columns with this suffix instead of replacing `columns`.

    Returns
    -------
    DataFrame, LazyFrame, Expr or Series
        The input with Float64 scaled columns.

    Examples
    --------
    >>> people = pl.DataFrame({"age": [20, 30, None, 40]})
    >>> people.mine.normalize("age", suffix="_z")
    shape: (4, 2)
    ┌──────┬───────┐
    │ age  ┆ age_z │
    │ ---  ┆ ---   │
    │ i64  ┆ f64   │
    ╞══════╪═══════╡
    │ 20   ┆ -1.0  │
    │ 30   ┆ 0.0   │
    │ null ┆ null  │
    │ 40   ┆ 1.0   │
    └──────┴───────┘
    """

    _: KW_ONLY
    method: Scale = "zscore"
    ddof: int = 1
    feature_range: tuple[float, float] = (0.0, 1.0)
    spread: Dispersion = "iqr"
    suffix: str | None = None

    verb = "normalize"
    in_memory_options: ClassVar = {"method": scaling.IN_MEMORY_SCALES}

    def check_options(self) -> None:
        check_choice("method", self.method, get_args(Scale))
        check_integer("ddof", self.ddof, minimum=0)
        check_choice("spread", self.spread, get_args(Dispersion))
        if not isinstance(self.feature_range, tuple) or len(self.feature_range) != 2:
            raise TypeError(f"`feature_range` must be (low, high); got {self.feature_range!r}.")
        check_number("feature_range[0]", self.feature_range[0])
        check_number("feature_range[1]", self.feature_range[1], above=self.feature_range[0])
        if self.suffix is not None:
            check_string("suffix", self.suffix)
        for option, methods in _METHODS_BY_OPTION.items():
            requires = "method=" + " or ".join(f'"{method}"' for method in methods)
            self.check_option_applies(option, applies=self.method in methods, requires=requires)

    def check_schema(self, schema: pl.Schema) -> None:
        check_numeric_columns(schema, self.column_names, self.verb)

    @property
    def scaler_options(self) -> ScalerOptions:
        return ScalerOptions(self.ddof, self.spread)

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return declare_scale_tables(self.method)

    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = frame.collect_schema()
        outputs = resolve_output_names(schema, self.column_names, self.suffix)
        if self.method in ROW_NORMS:
            return self._divide_by_norms(frame, None)
        dtypes = {output: _get_scaled_dtype(schema[name]) for name, output in outputs.items()}
        return add_columns(
            frame, self.verb, self.fit_columns, self._compute_outputs, dtypes, by=self.key_columns
        )

    def _compute_outputs(self, rows: pl.DataFrame) -> pl.DataFrame:
        outputs = resolve_output_names(rows.schema, self.column_names, self.suffix)
        return self.fit_transform_eager(rows)[list(outputs.values())]

    def fit_transform_eager(self, frame: pl.DataFrame) -> pl.DataFrame:
        outputs = resolve_output_names(frame.schema, self.column_names, self.suffix)
        if self.method != "zscore":
            return self._scale_with_polars(frame, outputs)
        scores = compute_ordinary_zscores(frame, self.column_names, self.key_columns, self.ddof)
        columns = {**frame.to_dict(), **dict.fromkeys(outputs.values())}
        if other_outputs := {name: outputs[name] for name in outputs if name not in scores}:
            columns |= self._scale_with_polars(frame, other_outputs).to_dict()
        return pl.DataFrame(columns | {outputs[name]: scores[name] for name in scores})

    def _scale_with_polars(self, frame: pl.DataFrame, outputs: Mapping[str, str]) -> pl.DataFrame:
        schema, rows = frame.schema, frame[list(outputs)]
        feature_count = len(list_feature_names(rows.schema))
        if self.method in ROW_NORMS:
            plan = self._divide_by_norms(frame.lazy(), None)
            return collect_plan(plan, feature_count, has_callbacks=False)
        known_scales = {}
        if self.method in LINEAR_SCALERS and not self.key_columns:
            known_scales = compute_ordinary_scales(self.method, self.scaler_options, rows)
        plan = frame.lazy().with_columns(
            self._scale_column(select_column(name), schema[name], name, known_scales).alias(output)
            for name, output in outputs.items()
        )
        return collect_plan(plan, feature_count, has_callbacks=len(known_scales) < feature_count)

    def build_expression(self, expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        schema, fields = split_fields(expr, dtype)
        self.bind_schema(schema)
        if self.method not in ROW_NORMS:
            scaled = {
                name: self._scale_column(fields[name], schema[name], name, {}) for name in schema
            }
        elif dtype.is_nested():
            norm = compute_row_norms(self.method, fields, schema)
            scaled = {name: _cast_to_float(fields[name], schema[name]) / norm for name in schema}
        else:
            raise TypeError(
                f'method="{self.method}" scales each row across columns, but this expression '
                f'is a single {dtype} column. Use pl.struct("a", "b").mine.normalize(), '
                "or the frame verb."
            )
        return pack_fields(scaled, expr, dtype).name.suffix(self.suffix or "")

    def fit(self, frame: pl.DataFrame) -> FitResult:
        rows = frame[list(self.fit_columns)]
        groups = Groups.from_frame(rows, self.key_columns)
        values = groups.sort_by_group(rows[list(self.column_names)])
        if self.method in LINEAR_SCALERS:
            tables = fit_linear_scales(self.method, self.scaler_options, values, groups)
        elif self.method == "rank":
            tables = fit_rank_scales(values, groups)
        elif self.method == "yeo_johnson":
            tables = {
                "scales": scaling.fit_scales(self.method, values, groups, self.scaler_options)
            }
        else:  # no statistic is computed that would reveal an infinity
            values.select(
                require_finite_values(select_column(name), dtype, name)
                for name, dtype in values.schema.items()
            )
            tables = {"scales": scaling.fit_scales(self.method, values, groups)}
        state = FittedState(rows.schema, groups.keys, complete_scale_tables(self.method, tables))
        return FitResult(state, self.transform(frame.lazy(), state))

    def fit_partitioned(
        self, rows: PartitionedData[pl.DataFrame], schema: pl.Schema
    ) -> FittedState:
        grouped = GroupedPartitions.from_partitions(rows, self.key_columns)
        features = select_schema(schema, self.column_names)
        tables = fit_scale_tables(self.method, self.scaler_options, grouped, features)
        return FittedState(schema, grouped.keys, complete_scale_tables(self.method, tables))

    def transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        if self.method in ROW_NORMS:
            return self._divide_by_norms(frame, fitted_state)
        schema = frame.collect_schema()
        outputs = resolve_output_names(schema, self.column_names, self.suffix)

        def build_columns(group: pl.Expr | None) -> Iterator[pl.Expr]:
            for name, scalers in self._iter_scalers(fitted_state):
                source, dtype = select_column(name), schema[name]
                elements = split_elements(require_finite_values(source, dtype, name), dtype)
                scaled = [
                    scaler.transform_element(element, get_element_dtype(dtype), group)
                    for element, scaler in zip(elements, scalers)
                ]
                yield _restore_shape(source, dtype, scaled).alias(outputs[name])

        return with_group_ids(frame, fitted_state, build_columns)

    def inverse_transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        if self.method in ROW_NORMS:
            raise ValueError(f"{self!r} cannot be inverted: the row norms are not stored.")
        schema = frame.collect_schema()
        resolve_keys(schema, self.by)
        outputs = {name: name + (self.suffix or "") for name in self.column_names}
        for name, output in outputs.items():
            shape = getattr(fitted_state.schema[name], "shape", None)
            require_column(schema, output, "invert")
            requirement = "`invert` requires the scaled numeric columns"
            check_dtypes(
                schema, [output], partial(_is_scaled_dtype, shape), requirement=requirement
            )

        def build_columns(group: pl.Expr | None) -> Iterator[pl.Expr]:
            for name, scalers in self._iter_scalers(fitted_state):
                source, dtype = select_column(outputs[name]), schema[outputs[name]]
                restored = [
                    scaler.invert_element(to_nullable_float(x, get_element_dtype(dtype)), group)
                    for x, scaler in zip(split_elements(source, dtype), scalers)
                ]
                yield _restore_shape(source, dtype, restored).alias(outputs[name])

        return with_group_ids(frame, fitted_state, build_columns)

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        scales = fitted_state.tables["scales"].select(scaling.list_scale_columns(self.method))
        return fitted_state.attach_group_keys(scales.sort("group", maintain_order=True))

    def _scale_column(
        self, source: pl.Expr, dtype: pl.DataType, name: str, known_scales: _KnownScales
    ) -> pl.Expr:
        """Scale `source` by `known_scales`, or else by its own statistics within each group."""
        element_dtype, keys = get_element_dtype(dtype), self.key_columns

        def scale_element(element: pl.Expr, feature: str) -> pl.Expr:
            x = to_nullable_float(element, element_dtype)
            if feature in known_scales:
                center, scale = map(pl.lit, known_scales[feature])
                return apply_linear_scale(self.method, self.feature_range, x - center, scale)
            if self.method == "log":
                return scaling.compute_signed_log(x) * build_finite_guard(x, name)
            if self.method == "rank":
                if not element_dtype.is_float() and element_dtype != pl.Boolean:
                    return apply_over_groups(scaling.compute_unit_rank(element.to_physical()), keys)
                ranks = apply_over_groups(scaling.compute_unit_rank(x), keys)
                return ranks * build_finite_guard(x, name)
            # One callback receives all groups, as lists.
            callback = partial(
                scale_lists, self.method, self.scaler_options, self.feature_range, name
            )
            lists = mask_nan(element, element_dtype).implode()
            if self.method == "yeo_johnson":
                callback, lists = (
                    partial(transform_power_lists, self.scaler_options, name),
                    x.implode(),
                )
            scaled = lists.map_batches(callback, pl.List(pl.Float64), is_elementwise=True)
            return apply_over_groups(scaled.explode(empty_as_null=False), keys)

        features = list_feature_names(pl.Schema({name: dtype}))
        results = map(scale_element, split_elements(source, dtype), features)
        return _restore_shape(source, dtype, list(results))

    def _divide_by_norms(
        self, frame: pl.LazyFrame, fitted_state: FittedState | None
    ) -> pl.LazyFrame:
        """Divide each row by its norm. With `fitted_state`, rows of unseen groups become null."""
        schema = frame.collect_schema()
        outputs = resolve_output_names(schema, self.column_names, self.suffix)
        sources = {name: select_column(name) for name in outputs}
        norms = compute_row_norms(self.method, sources, schema)
        # Without a temporary column, the plan would be quadratic in the column count.
        norm_name = make_unique_name([*schema, *outputs.values()], "norm")
        if fitted_state is None:
            frame = frame.with_columns(norms.alias(norm_name))
        else:
            frame = with_group_ids(
                frame, fitted_state, lambda group: [propagate_nulls(norms, group).alias(norm_name)]
            )
        norm = pl.col(norm_name)
        return frame.with_columns(
            propagate_nulls(_cast_to_float(sources[name], schema[name]) / norm, norm).alias(output)
            for name, output in outputs.items()
        ).drop(norm_name)

    def _iter_scalers(self, fitted_state: FittedState) -> Iterator[tuple[str, list[FeatureScaler]]]:
        """Yield each column name, with the fitted scaler of each of its elements."""
        table = fitted_state.tables["scales"]
        scales, empty_table = partition_by_column(table), table.clear()
        origins = partition_by_column(fitted_state.tables["origins"])
        for name in self.column_names:
            scalers = [
                FeatureScaler(
                    self.method,
                    self.feature_range,
                    scales.get(feature, empty_table),
                    origins[feature]["origin_ticks"] if feature in origins else None,
                    dtype,
                )
                for feature, dtype in get_feature_dtypes(
                    select_schema(fitted_state.schema, [name])
                ).items()
            ]
            yield name, scalers


def _get_scaled_dtype(dtype: pl.DataType) -> pl.DataType:
    return pl.Array(pl.Float64, dtype.shape) if isinstance(dtype, pl.Array) else pl.Float64()


def _is_scaled_dtype(shape: tuple[int, ...] | None, dtype: pl.DataType) -> bool:
    return getattr(dtype, "shape", None) == shape and get_element_dtype(dtype).is_numeric()


def _restore_shape(source: pl.Expr, dtype: pl.DataType, results: Sequence[pl.Expr]) -> pl.Expr:
    """Pack the elementwise `results` in the shape of `source`. A null Array stays null."""
    null_source = source if isinstance(dtype, pl.Array) else None
    return propagate_nulls(pack_elements(results, dtype), null_source)


def _cast_to_float(source: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Cast to Float64 in the same shape, without building one expression per Array element."""
    if not isinstance(dtype, pl.Array):
        return cast_to_float(source, dtype)
    return source.arr.eval(_cast_to_float(pl.element(), get_inner_dtype(dtype)))
