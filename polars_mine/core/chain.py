"""Chains of steps, in which each step's output is the next step's input."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import polars as pl
from polars.exceptions import ColumnNotFoundError

from polars_mine.core.columns import (
    make_unique_name,
    resolve_columns,
    select_column,
    select_schema,
    to_name_tuple,
)
from polars_mine.core.dtypes import get_inner_dtype, is_text
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.step import FittedState, Step
from polars_mine.core.validation import suggest_name

# The dtypes that Polars' CSV reader and pandas infer for a column without values.
_EMPTY_COLUMN_DTYPES = (pl.String, pl.Float64)


def check_steps(verb: str, steps: Sequence[object]) -> None:
    if not steps or not all(isinstance(step, Step) for step in steps):
        raise TypeError(
            f'`{verb}` takes one or more steps, such as pm.Normalize("x"); got {steps!r}.'
        )


def list_input_columns(steps: Iterable[Step], schema: pl.Schema) -> list[str]:
    """Return the columns of `schema` that any of `steps` may read."""
    steps = tuple(steps)
    input_names = {name for step in steps for name in _list_step_inputs(step, schema)}
    projected_schema = pl.Schema(
        {name: dtype for name, dtype in schema.items() if name in input_names}
    )
    # A positional selector, such as cs.by_index(2), would select another column of the projection.
    is_stable = all(
        _list_step_inputs(step, projected_schema) == _list_step_inputs(step, schema)
        for step in steps
    )
    return (projected_schema if is_stable else schema).names()


def _list_step_inputs(step: Step, schema: pl.Schema) -> list[str]:
    if not isinstance(step.columns, pl.Expr):
        return [*step.key_columns, *step.auxiliary_columns, *to_name_tuple(step.columns)]
    selected_names = _expand_selector(step.columns, schema)  # None if an earlier step adds a column
    return [
        *step.key_columns,
        *step.auxiliary_columns,
        *(schema.names() if selected_names is None else selected_names),
    ]


def _expand_selector(selector: pl.Expr, schema: pl.Schema) -> list[str] | None:
    """Return the selected names, or None if `selector` requires a column that `schema` lacks."""
    try:
        return pl.LazyFrame(schema=schema).select(selector).collect_schema().names()
    except ColumnNotFoundError:
        return None


def bind_in_chain(steps: Sequence[Step], index: int, schema: pl.Schema) -> Step | None:
    """Bind `steps[index]` to its input `schema`, keeping its selector off the reserved columns.

    A column is reserved if any step names it as a target, weight, labels or key. A step may still
    name it explicitly. Return None for a step before the last that selects only reserved columns.
    """
    step = steps[index]
    if not isinstance(selector := step.columns, pl.Expr):
        return step.bind_schema(schema)
    reserved_names = {
        name
        for chain_step in steps
        for name in (*chain_step.key_columns, *chain_step.auxiliary_columns)
    }
    names = [
        name
        for name in resolve_columns(schema, selector)
        if name not in reserved_names or _is_named_explicitly(selector, schema, name)
    ]
    if not names and index < len(steps) - 1:
        return None
    if not names:
        resolve_columns(schema, selector, exclude=reserved_names)  # raises
    return replace(step, columns=names).bind_schema(schema)


def _is_named_explicitly(selector: pl.Expr, schema: pl.Schema, name: str) -> bool:
    alias = make_unique_name(schema, name)
    renamed_schema = pl.Schema(
        {alias if key == name else key: dtype for key, dtype in schema.items()}
    )
    return _expand_selector(selector, renamed_schema) is None


def fit_chain(
    frame: pl.LazyFrame, steps: Sequence[Step]
) -> tuple[tuple[Step, ...], tuple[FittedState, ...]]:
    """Fit `steps` in order, and return the bound steps and their fitted states."""
    schema = frame.collect_schema()
    bind_in_chain(steps, 0, schema)
    rows = frame.select(map(select_column, list_input_columns(steps, schema)))
    return fit_transform_chain(rows, steps)[:2]


def fit_transform_chain(
    rows: pl.LazyFrame, steps: Sequence[Step]
) -> tuple[tuple[Step, ...], tuple[FittedState, ...], pl.LazyFrame]:
    """Like `fit_chain`, but read every column, and also return the last step's result."""
    steps, bound_steps, fitted_states = list(steps), [], []
    dropped_names: set[str] = set()
    for index in range(len(steps)):
        steps[index] = _exclude_dropped_columns(steps[index], dropped_names)
        if (step := bind_in_chain(steps, index, rows.collect_schema())) is None:
            continue
        fit_result = step.fit(rows.collect())
        bound_steps.append(step)
        fitted_states.append(fit_result.fitted_state)
        rows = fit_result.result
        if step.drops_columns:
            dropped_names |= set(step.column_names) - set(rows.collect_schema())
    return tuple(bound_steps), tuple(fitted_states), rows


def fit_chain_partitioned(
    rows: PartitionedData[pl.DataFrame], schema: pl.Schema, steps: Sequence[Step]
) -> tuple[list[Step], list[FittedState]]:
    """Like `fit_chain`. In each pass of a step, the earlier steps transform every batch."""
    bound_steps, fitted_states = [], []
    for index in range(len(steps)):
        if (step := bind_in_chain(steps, index, schema)) is None:
            continue
        fitted_state = step.fit_partitioned(rows, select_schema(schema, step.fit_columns))
        bound_steps.append(step)
        fitted_states.append(fitted_state)
        schema = step.transform(schema.to_frame(eager=False), fitted_state).collect_schema()
        rows = rows.map_batches(partial(_transform_batch, step, fitted_state))
    return bound_steps, fitted_states


def _transform_batch(step: Step, fitted_state: FittedState, rows: pl.DataFrame) -> pl.DataFrame:
    return step.transform(rows.lazy(), fitted_state).collect()


def apply_chain(
    frame: pl.LazyFrame, steps: Sequence[Step], fitted_states: Sequence[FittedState]
) -> pl.LazyFrame:
    """Transform `frame` with the fitted `steps` in order, checking each step's input columns."""
    for step, fitted_state in zip(steps, fitted_states):
        frame = step.transform(conform_inputs(step, fitted_state, frame), fitted_state)
    return frame


def _exclude_dropped_columns(step: Step, dropped_names: set[str]) -> Step:
    """Remove `dropped_names` from `step.columns`, unless no column would remain."""
    if not dropped_names or isinstance(step.columns, pl.Expr):
        return step
    return replace(
        step,
        columns=[name for name in step.column_names if name not in dropped_names] or step.columns,
    )


def conform_inputs(step: Step, fitted_state: FittedState, frame: pl.LazyFrame) -> pl.LazyFrame:
    """Raise for a missing or incompatible column, and give all-null columns the fitted dtype."""
    schema, casts = frame.collect_schema(), []
    for name in step.transform_columns:
        if name not in schema:
            raise ColumnNotFoundError(
                f'The model\'s {type(step).__name__} step needs the column "{name}", '
                f"which this frame lacks.{suggest_name(name, schema.names())}"
            )
        dtype, fitted_dtype = schema[name], fitted_state.schema[name]
        if _classify_dtype(dtype) == _classify_dtype(fitted_dtype):
            continue
        is_empty_list = dtype == pl.List(pl.Null) and isinstance(fitted_dtype, pl.List)
        if dtype == pl.Null or is_empty_list:
            casts.append(select_column(name).cast(fitted_dtype))
        elif dtype in _EMPTY_COLUMN_DTYPES:
            cast_nulls = partial(_cast_nulls, name, fitted_dtype)
            casts.append(
                select_column(name).map_batches(cast_nulls, fitted_dtype, is_elementwise=True)
            )
        else:
            raise _create_dtype_error(name, fitted_dtype, dtype)
    return frame.with_columns(casts) if casts else frame


def _cast_nulls(name: str, fitted_dtype: pl.DataType, values: pl.Series) -> pl.Series:
    if (values.fill_nan(None) if values.dtype.is_float() else values).count():
        raise _create_dtype_error(name, fitted_dtype, values.dtype)
    return pl.Series(values.name, dtype=fitted_dtype).clear(len(values))


def _create_dtype_error(name: str, fitted_dtype: pl.DataType, dtype: pl.DataType) -> TypeError:
    return TypeError(
        f'"{name}" was {fitted_dtype} when the model was fitted, '
        f"but is {dtype} here. Cast it, or fit the model again."
    )


def _classify_dtype(dtype: pl.DataType) -> object:
    """Return a value that is equal for compatible dtypes, such as Int64 and Float64."""
    if isinstance(dtype, pl.Array | pl.List):
        return getattr(dtype, "shape", None), _classify_dtype(get_inner_dtype(dtype))
    if isinstance(dtype, pl.Datetime):
        return "local time" if dtype.time_zone is None else "instant"
    if dtype.is_numeric():
        return "number"
    return "label" if is_text(dtype) else dtype.base_type()
