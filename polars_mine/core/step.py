"""Steps: verbs that fit a state on some rows, and transform other rows with it."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import polars as pl

from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_name_conflicts,
    require_column,
    resolve_columns,
    resolve_keys,
    to_name_tuple,
)
from polars_mine.core.groups import Groups, compute_group_offsets, prepend_group_keys
from polars_mine.core.lazy import Dtypes, add_columns, get_expression_schema, map_groups
from polars_mine.core.numeric import compute_complete_mask
from polars_mine.core.parallel import open_job
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.verb import Verb
from polars_mine.kernels.runtime.types import BoolArray, Int64Array

Tables = Mapping[str, pl.DataFrame]


@dataclass(frozen=True)
class FittedState:
    """The result of fitting a step. It consists of frames, so saving it needs no pickle."""

    schema: pl.Schema  # of the step's `fit_columns`
    keys: pl.DataFrame  # one row per group; no columns without `by`
    tables: Tables  # a "group" column contains row indices of `keys`

    @cached_property
    def transform_cache(self) -> dict[str, BatchTransform]:
        """The transform of each step with `caches_transform`, by its repr. It is never copied."""
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.schema, self.keys, self.tables)

    def attach_group_keys(self, table: pl.DataFrame) -> pl.DataFrame:
        """Replace a table's "group" column by the group keys."""
        value_columns = table.drop("group")
        check_name_conflicts(
            self.keys.columns, value_columns.columns, "Use .rename() before fitting"
        )
        return prepend_group_keys(self.keys, table["group"].to_numpy(), value_columns)

    def get_groups(self, table: pl.DataFrame) -> Groups:
        """Return the groups of a table that is sorted by its "group" column."""
        offsets = compute_group_offsets(table["group"].to_numpy(), self.keys.height)
        return Groups.from_offsets(offsets)


class FitResult(NamedTuple):
    fitted_state: FittedState
    result: pl.LazyFrame  # the verb's result for the training rows


@dataclass(frozen=True, repr=False)
class Step(Verb):
    """The options of a fittable transformation or model. Pass steps to `df.mine.fit`."""

    columns: ColumnSelection
    _: KW_ONLY
    by: ColumnNames | None = None

    # Options that name an additional input column of the fit, such as "target" or "weight".
    column_options: ClassVar[tuple[str, ...]] = ()
    # The values of `Model.summary(view=...)`: names of methods that take a fitted state.
    summary_views: ClassVar[tuple[str, ...]] = ()
    # Whether later steps of a chain skip the columns that this step drops.
    drops_columns: ClassVar[bool] = False
    # For each option, the values that `fit_partitioned` does not support.
    in_memory_options: ClassVar[Mapping[str, tuple[str, ...]]] = frozendict()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.columns, pl.Expr) and not to_name_tuple(self.columns, "columns"):
            raise ValueError(f"`columns` must name a column; got {self.columns!r}.")
        to_name_tuple(self.by)
        self.check_options()

    def __repr__(self) -> str:
        changed_options = [
            f"{field.name}={formatted}"
            for field in fields(self)[1:]
            if (formatted := _format_option(getattr(self, field.name)))
            != _format_option(field.default)
        ]
        return (
            f"{type(self).__name__}({', '.join([_format_option(self.columns), *changed_options])})"
        )

    @property
    def column_names(self) -> tuple[str, ...]:
        """The resolved `columns` of a bound step."""
        assert not isinstance(self.columns, pl.Expr)
        return to_name_tuple(self.columns)

    @property
    def auxiliary_columns(self) -> tuple[str, ...]:
        """The columns that `column_options` name."""
        option_values = (getattr(self, option) for option in self.column_options)
        return tuple(name for name in option_values if name is not None)

    @property
    def fit_columns(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys((*self.key_columns, *self.column_names, *self.auxiliary_columns))
        )

    @property
    def transform_columns(self) -> tuple[str, ...]:
        return (*self.key_columns, *self.column_names)

    def bind_schema(self, schema: pl.Schema) -> Self:
        """Return a copy with `columns` resolved to names and validated against `schema`."""
        keys = resolve_keys(schema, self.by)
        for option in self.column_options:
            if (name := getattr(self, option)) is not None:
                require_column(schema, name, option)
        names = resolve_columns(schema, self.columns, exclude=(*keys, *self.auxiliary_columns))
        bound_step = replace(self, columns=names)
        bound_step.check_schema(schema)
        return bound_step

    @abstractmethod
    def check_options(self) -> None:
        """Raise for an option that is invalid regardless of the data."""

    @abstractmethod
    def check_schema(self, schema: pl.Schema) -> None:
        """Raise for a column with an unsupported dtype."""

    @abstractmethod
    def fit(self, frame: pl.DataFrame) -> FitResult:
        """Return the fitted state for `frame`, and the verb's result for its rows."""

    @abstractmethod
    def transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        """Transform `frame` with `fitted_state`. Batches are independent, so it can stream."""

    @abstractmethod
    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        """Return the frame that `Model.summary` shows for `fitted_state`."""

    def inverse_transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        """Invert `transform`."""
        raise ValueError(f"{self!r} cannot be inverted: only Normalize and PCA have an inverse.")

    @abstractmethod
    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        """Return the name and the columns of each table that this bound step stores.

        `schema` is that of the fitted state. `check_tables` requires an exact match, in any order.
        """

    def check_tables(self, fitted_state: FittedState) -> None:
        """Raise unless `fitted_state` has exactly the tables and columns of `declare_tables`."""
        expected = self.declare_tables(fitted_state.schema)
        tables, step_name = fitted_state.tables, type(self).__name__
        if tables.keys() != expected.keys():
            raise ValueError(
                f"{step_name} requires the tables {sorted(expected)}; got {sorted(tables)}."
            )
        for name, columns in expected.items():
            if set(tables[name].columns) != set(columns):
                raise ValueError(
                    f'The table "{name}" of {step_name} requires the columns {list(columns)}; '
                    f"got {tables[name].columns}."
                )

    def check_partitioned_fit(self) -> None:
        """Raise if `fit_partitioned` does not support one of this step's option values."""
        for option, unsupported_values in self.in_memory_options.items():
            if (value := getattr(self, option)) in unsupported_values:
                raise self.create_in_memory_error(f'{option}="{value}"')

    def create_in_memory_error(self, setting: str) -> ValueError:
        """Return the error for a `setting`, such as 'method="rank"', that needs all the rows."""
        return ValueError(
            f"This `backend` cannot fit {type(self).__name__} with {setting}, which needs all the "
            'rows in memory. Use backend="memory", on a sample if necessary.'
        )

    def fit_partitioned(
        self, rows: PartitionedData[pl.DataFrame], schema: pl.Schema
    ) -> FittedState:
        """Fit in passes over `rows`, if this step can. `schema` is that of `fit_columns`."""
        raise NotImplementedError

    def check_update(self) -> None:
        """Raise unless this step, with its options, implements `update_partitioned`."""
        raise ValueError(f"`update` needs a model that ends in KMeans or Birch; got {self!r}.")

    def update_partitioned(
        self, fitted_state: FittedState, rows: PartitionedData[pl.DataFrame]
    ) -> FittedState:
        """Return `fitted_state` updated with the new `rows`, which may be read only once."""
        raise NotImplementedError


def _format_option(value: object) -> str:
    if isinstance(value, pl.DataFrame):
        return f"<frame of {value.height} rows>"
    if isinstance(value, tuple):
        formatted = [
            *map(_format_option, value[:8]),
            *[f"... {len(value) - 8} more"] * (len(value) > 8),
        ]
        return f"[{', '.join(formatted)}]"
    return repr(value)


class GroupFitResult(NamedTuple):
    result: pl.DataFrame  # the output columns for the training rows
    build_tables: Callable[[], Tables]  # called only when a model is requested


# Takes new rows sorted by the fitted groups, and returns their output columns.
BatchTransform = Callable[[pl.DataFrame, Groups], pl.DataFrame]


@dataclass(frozen=True, repr=False)
class KernelStep(Step):
    """A step that is computed on arrays. Its methods receive valid rows, sorted by group."""

    # Whether a model keeps the result of `build_transform`, such as an index, between calls.
    caches_transform: ClassVar[bool] = False

    @property
    def required_columns(self) -> tuple[str, ...]:
        """The columns in which a missing value excludes a row and makes its output null."""
        return self.column_names

    @property
    def replaced_columns(self) -> tuple[str, ...]:
        """The columns that the outputs may overwrite."""
        return ()

    def compute_valid_mask(self, rows: pl.DataFrame) -> BoolArray | None:
        """Return a mask of the rows that the step can process, or None if all."""
        return compute_complete_mask(rows, self.required_columns)

    @abstractmethod
    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        """Return the columns that the step adds, given the `schema` of the fit."""

    @abstractmethod
    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        """Fit all groups in one call."""

    @abstractmethod
    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        """Return the batch transform, with shared setup such as a search index done once."""

    def fit(self, frame: pl.DataFrame) -> FitResult:
        rows = frame[list(self.fit_columns)]
        schema = rows.schema
        self._resolve_outputs(frame.schema, schema)
        groups = Groups.from_frame(rows, self.key_columns)
        result, build_tables = self._fit_valid_rows(rows, groups)
        return FitResult(
            FittedState(schema, groups.keys, build_tables()), frame.with_columns(result).lazy()
        )

    def transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        outputs = self._resolve_outputs(frame.collect_schema(), fitted_state.schema)
        transformer = _BatchTransformer(self, fitted_state)
        return add_columns(
            frame, self.verb, self.transform_columns, transformer, outputs, is_elementwise=True
        )

    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        schema = frame.collect_schema()
        outputs = self._resolve_outputs(schema, schema)
        return add_columns(
            frame, self.verb, self.fit_columns, self._compute_outputs, outputs, by=self.key_columns
        )

    def fit_transform_eager(self, frame: pl.DataFrame) -> pl.DataFrame:
        # For a small or wide frame, a lazy plan would cost more than the fit.
        self._resolve_outputs(frame.schema, frame.schema)
        with open_job(self.verb):
            return frame.with_columns(self._compute_outputs(frame[list(self.fit_columns)]))

    def build_expression(self, expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        schema = get_expression_schema(dtype)
        step = self.bind_schema(schema)
        return map_groups(
            expr, self.verb, partial(_fit_transform_groups, step), step.get_output_dtypes(schema)
        )

    def _resolve_outputs(self, schema: pl.Schema, fitted_schema: pl.Schema) -> Dtypes:
        outputs = self.get_output_dtypes(fitted_schema)
        check_name_conflicts(set(schema) - set(self.replaced_columns), outputs)
        return outputs

    def _fit_valid_rows(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        groups = groups.filter_rows(self.compute_valid_mask(rows))
        result, build_tables = self.fit_groups(groups.sort_by_group(rows), groups)
        return GroupFitResult(groups.restore_row_order(result), build_tables)

    def _compute_outputs(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self._fit_valid_rows(rows, Groups.from_frame(rows, self.key_columns)).result


def _fit_transform_groups(
    step: KernelStep, rows: pl.DataFrame, groups: Groups
) -> tuple[pl.DataFrame, Int64Array]:
    return step._fit_valid_rows(rows, groups).result, groups.offsets


@dataclass
class _BatchTransformer:
    step: KernelStep
    fitted_state: FittedState

    @cached_property
    def batch_transform(self) -> BatchTransform:
        cache = self.fitted_state.transform_cache if self.step.caches_transform else {}
        if (key := repr(self.step)) not in cache:
            cache[key] = self.step.build_transform(self.fitted_state)
        return cache[key]

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        groups = Groups.from_known_keys(rows, self.fitted_state.keys)
        groups = groups.filter_rows(self.step.compute_valid_mask(rows))
        return groups.restore_row_order(self.batch_transform(groups.sort_by_group(rows), groups))

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached transform is a closure, and is cheaper to rebuild than to serialize.
        return type(self), (self.step, self.fitted_state)
