"""Imputation of missing values."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import polars as pl

from polars_mine.backends.grouped import GroupedPartitions
from polars_mine.core.columns import (
    check_dtypes,
    check_name_conflicts,
    select_column,
    select_schema,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.numeric import is_missing
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.step import FitResult, FittedState
from polars_mine.core.validation import check_boolean, check_choice
from polars_mine.preprocessing.impute_constant import ConstantImputeOptions, ConstantImputer
from polars_mine.preprocessing.impute_knn import KNNImputeOptions, KNNImputer
from polars_mine.preprocessing.imputers import (
    Imputer,
    InterpolationImputer,
    StatisticImputer,
    build_fill_state,
)
from polars_mine.preprocessing.partitioned import compute_fill_values

IMPUTERS: dict[str, Imputer[Impute]] = {
    "mean": StatisticImputer("mean"),
    "median": StatisticImputer("median"),
    "mode": StatisticImputer("mode"),
    "constant": ConstantImputer(),
    "interpolate": InterpolationImputer(),
    "knn": KNNImputer(),
}


@include_parameter_docs()
@dataclass(frozen=True, repr=False)
class Impute(ConstantImputeOptions, KNNImputeOptions):
    """Replace null and NaN values by estimates.

    A value stays null if its group has no data to estimate it from.

    Parameters
    ----------
    columns
    by
    k
        The number of neighbors, for "knn".
    metric
        For "knn": "euclidean", or "gower", which also compares and imputes text columns.
    scale
        For "knn": a `normalize` method to apply before computing distances.
    value
        For "constant": the value, or a dict with one for each column. It must fit the column's
        dtype, except that an Enum gains it as its last category.
    method
        - "mean", "median": of the non-missing values.
        - "mode": the most frequent value, or the smallest of several. It accepts any scalar dtype.
        - "constant": `value`.
        - "interpolate": linear interpolation over the row index. Leading and trailing missing
          values take the nearest value.
        - "knn": the mean of the `k` nearest rows that have the value, with distances over the
          features present in both rows. A model stores its fitted rows.
    indicator
        Add a Boolean column such as "age_missing" for each column, true where a value was missing.

    Returns
    -------
    DataFrame, LazyFrame, Expr or Series
        The input with imputed columns. "mode" and "constant" preserve every dtype. The other
        methods preserve float and temporal dtypes and cast other numbers to Float64, raising an
        error if that would change a value, such as a 64-bit identifier.

    Examples
    --------
    >>> sales = pl.DataFrame({"shop": ["a", "a", "a", "b", "b"], "sold": [1, None, 4, 9, None]})
    >>> sales.mine.impute("sold", by="shop")
    shape: (5, 2)
    ┌──────┬──────┐
    │ shop ┆ sold │
    │ ---  ┆ ---  │
    │ str  ┆ f64  │
    ╞══════╪══════╡
    │ a    ┆ 1.0  │
    │ a    ┆ 2.5  │
    │ a    ┆ 4.0  │
    │ b    ┆ 9.0  │
    │ b    ┆ 9.0  │
    └──────┴──────┘
    """

    _: KW_ONLY
    method: Literal["mean", "median", "mode", "constant", "interpolate", "knn"] = "mean"
    indicator: bool = False

    verb = "impute"
    in_memory_options: ClassVar = {"method": ("interpolate", "knn")}

    def check_options(self) -> None:
        check_choice("method", self.method, IMPUTERS)
        self.check_knn_options(is_knn=self.method == "knn")
        is_constant = self.method == "constant"
        self.check_option_applies("value", applies=is_constant, requires='method="constant"')
        if is_constant and self.value is None:
            raise ValueError('method="constant" requires `value`, the value to fill with.')
        check_boolean("indicator", self.indicator)

    def check_schema(self, schema: pl.Schema) -> None:
        requirement = f'`impute` with method="{self.method}" requires '
        requirement += (
            "scalar columns" if self.method in ("mode", "constant") else "numeric columns"
        )
        error_hint = 'Exclude the column, or use method="mode" for text.'
        check_dtypes(
            schema,
            self.column_names,
            IMPUTERS[self.method].supports_dtype,
            requirement=requirement,
            error_hint=error_hint,
        )
        if self.method == "constant":
            self.convert_fill_values(schema)

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        if self.method == "knn":
            return {"rows": ("group", "row")}
        is_stateless = self.method in ("constant", "interpolate")
        return {} if is_stateless else {"fill_values": ("group", "value")}

    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return IMPUTERS[self.method].fit_transform_lazy(self, self._add_indicators(frame))

    def fit_transform_eager(self, frame: pl.DataFrame) -> pl.DataFrame:
        return IMPUTERS[self.method].fit_transform_eager(self, self._add_indicators(frame))

    def build_expression(self, expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        self.check_option_applies("indicator", applies=False, requires="the frame verb")
        return IMPUTERS[self.method].build_expression(self, expr, dtype)

    def fit(self, frame: pl.DataFrame) -> FitResult:
        return IMPUTERS[self.method].fit(self, self._add_indicators(frame))

    def fit_partitioned(
        self, rows: PartitionedData[pl.DataFrame], schema: pl.Schema
    ) -> FittedState:
        grouped = GroupedPartitions.from_partitions(rows, self.key_columns)
        if self.method == "constant":
            return FittedState(schema, grouped.keys, {})
        features = select_schema(schema, self.column_names)
        fill_values = compute_fill_values(self.method, grouped, features)
        return build_fill_state(schema, grouped.keys, fill_values)

    def transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        return IMPUTERS[self.method].transform(self, self._add_indicators(frame), fitted_state)

    def inverse_transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        # Imputation preserves units, so the other steps of a model remain invertible.
        return frame

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return IMPUTERS[self.method].build_summary(self, fitted_state)

    def _add_indicators[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame) -> Frame:
        if not self.indicator:
            return frame
        schema = frame.collect_schema()
        indicators = {
            f"{name}_missing": is_missing(select_column(name), schema[name])
            for name in self.column_names
        }
        check_name_conflicts(schema, indicators, "Use .rename()")
        return frame.with_columns(**indicators)
