"""Inserts Python callbacks into a lazy plan: `map_frame`, `add_columns` and `map_groups`.

Pass module-level functions or partials of them, so that plans can be pickled.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from polars._typing import PolarsDataType

from polars_mine.core.arrays import flatten_lists, gather_list_series
from polars_mine.core.columns import check_name_conflicts, make_unique_name, select_column
from polars_mine.core.groups import Groups
from polars_mine.core.parallel import open_job
from polars_mine.kernels.runtime.types import Int64Array

Dtypes = Mapping[str, PolarsDataType]
FrameFunction = Callable[[pl.DataFrame], pl.DataFrame]
# Takes rows sorted by group. Returns a result sorted by group, and its group offsets.
GroupFunction = Callable[[pl.DataFrame, Groups], tuple[pl.DataFrame, Int64Array]]


def build_keyed_schema(
    schema: pl.Schema, by: Iterable[str], outputs: Dtypes, error_hint: str = "Use .rename()"
) -> pl.Schema:
    """Return the schema of the `by` columns followed by `outputs`."""
    keys = {name: schema[name] for name in by}
    check_name_conflicts(keys, outputs, error_hint)
    return pl.Schema({**keys, **outputs})


@dataclass(frozen=True)
class PackedLayout:
    """A verb's result as its key columns and one Struct of the other columns.

    Polars pushes either all filters or none below a callback, and none on a field below `unnest`.
    Packing therefore limits the pushdown to the keys. The Struct's name shows in `explain()`.

    Polars also pushes `head` below any callback that admits filters. A filter on an extra field,
    which is always true, stops that.
    """

    schema: pl.Schema
    keys: tuple[str, ...]
    struct_name: str
    barrier_name: str

    @classmethod
    def from_schema(cls, verb: str, schema: Dtypes, by: Sequence[str]) -> Self:
        names = (make_unique_name(schema, name) for name in (f"mine.{verb}", "slice_barrier"))
        return cls(pl.Schema(schema), tuple(by), *names)

    @property
    def value_dtypes(self) -> dict[str, pl.DataType]:
        return {name: dtype for name, dtype in self.schema.items() if name not in self.keys}

    @property
    def packed_schema(self) -> pl.Schema:
        key_dtypes = {name: self.schema[name] for name in self.keys}
        barrier = {self.barrier_name: pl.Boolean()} if self.keys else {}
        return pl.Schema({**key_dtypes, self.struct_name: pl.Struct(self.value_dtypes | barrier)})

    def pack_result(self, result: pl.DataFrame) -> pl.DataFrame:
        # Dictionaries, since a list of Series loses the name "".
        fields = {name: result[name] for name in self.value_dtypes}
        if self.keys:
            fields[self.barrier_name] = pl.Series(np.ones(result.height, np.bool_))
        keys = {name: result[name] for name in self.keys}
        return pl.DataFrame({**keys, self.struct_name: pl.DataFrame(fields).to_struct()})

    def unpack_plan(self, packed_frame: pl.LazyFrame) -> pl.LazyFrame:
        frame = packed_frame.unnest(self.struct_name)
        if not self.keys:
            return frame
        return frame.filter(self.barrier_name).select(map(select_column, self.schema))


def map_frame(
    frame: pl.LazyFrame,
    verb: str,
    input_columns: Iterable[str],
    callback: FrameFunction,
    schema: Dtypes,
    *,
    by: Sequence[str] = (),
) -> pl.LazyFrame:
    """Replace `frame` by the result of `callback` on all rows of `input_columns`.

    A later filter on the columns `by` is applied to `frame` instead, so the result for a group
    must not depend on the rows of other groups.
    """
    layout = PackedLayout.from_schema(verb, schema, by)
    packed_frame = frame.select(map(select_column, dict.fromkeys(input_columns))).map_batches(
        partial(_run_and_pack, verb, callback, layout),
        schema=layout.packed_schema,
        predicate_pushdown=bool(by),
    )
    return layout.unpack_plan(packed_frame)


def add_columns(
    frame: pl.LazyFrame,
    verb: str,
    input_columns: Iterable[str],
    callback: FrameFunction,
    outputs: Dtypes,
    *,
    by: Sequence[str] = (),
    is_elementwise: bool = False,
) -> pl.LazyFrame:
    """Add or replace `outputs` with `callback`, which returns one row per input row.

    A later filter on the columns `by` is applied to `frame` instead, so the result for a group
    must not depend on the rows of other groups. With `is_elementwise`, `callback` receives
    batches, and must process each row independently.
    """
    struct_name = make_unique_name([*frame.collect_schema(), *outputs], f"mine.{verb}")
    # Fields are named by index, since Polars reads a name such as "*" as a pattern.
    struct_dtype = pl.Struct({str(index): dtype for index, dtype in enumerate(outputs.values())})
    rows = pl.struct(map(select_column, dict.fromkeys(input_columns)))
    run_callback = partial(_run_on_struct, verb, callback)
    if not by:
        result = rows.map_batches(run_callback, struct_dtype, is_elementwise=is_elementwise)
        fields = _select_fields(pl.col(struct_name), outputs)
        return frame.with_columns(result.alias(struct_name)).with_columns(fields).drop(struct_name)
    # A callback inside `over(by)` would admit the same filters, but copies the rows several times.
    # This one keeps the schema, so Polars pushes projections and all filters below it. The window
    # that follows then stops slices, and every filter that is not on its keys.
    barrier_name = make_unique_name([*frame.collect_schema(), *outputs], "group_size")
    workspace = pl.struct(inputs=rows, outputs=pl.lit(None, struct_dtype)).alias(struct_name)
    computed = frame.with_columns(workspace).map_batches(
        partial(_fill_outputs, struct_name, run_callback),
        predicate_pushdown=True,
        projection_pushdown=True,
    )
    fields = _select_fields(pl.col(struct_name).struct["outputs"], outputs)
    barrier = pl.len().over(map(select_column, by)).alias(barrier_name)
    unpacked = computed.with_columns(*fields, barrier).drop(struct_name)
    return unpacked.filter(pl.col(barrier_name) > 0).drop(barrier_name)


def _select_fields(struct: pl.Expr, names: Iterable[str]) -> list[pl.Expr]:
    return [struct.struct[index].alias(name) for index, name in enumerate(names)]


def _fill_outputs(
    struct_name: str, callback: Callable[[pl.Series], pl.Series], rows: pl.DataFrame
) -> pl.DataFrame:
    if struct_name not in rows:  # no output is used
        return rows
    inputs = rows[struct_name].struct["inputs"]
    workspace = pl.DataFrame({"inputs": inputs, "outputs": callback(inputs)})
    return rows.replace_column(rows.get_column_index(struct_name), workspace.to_struct(struct_name))


def map_groups(expr: pl.Expr, verb: str, callback: GroupFunction, outputs: Dtypes) -> pl.Expr:
    """Apply `callback` to `expr`, passing all groups of an `over` or `agg` in one call.

    `callback` receives the fields of a Struct, or else one column named "". Several `outputs` are
    returned as a Struct.
    """
    dtype = pl.Struct(outputs) if len(outputs) > 1 else next(iter(outputs.values()))
    run_callback = partial(_run_on_lists, verb, callback)
    lists = expr.implode().map_batches(run_callback, pl.List(dtype), is_elementwise=True)
    return lists.explode(empty_as_null=False)


def get_expression_schema(dtype: pl.DataType) -> pl.Schema:
    """Return the schema of the frame that `map_groups` builds from `dtype`."""
    return pl.Schema(dtype.to_schema() if isinstance(dtype, pl.Struct) else {"": dtype})


def _run_in_job(verb: str, callback: FrameFunction, rows: pl.DataFrame) -> pl.DataFrame:
    with open_job(verb):
        return callback(rows)


def _run_and_pack(
    verb: str, callback: FrameFunction, layout: PackedLayout, rows: pl.DataFrame
) -> pl.DataFrame:
    return layout.pack_result(_run_in_job(verb, callback, rows))


def _run_on_struct(verb: str, callback: FrameFunction, rows: pl.Series) -> pl.Series:
    result = _run_in_job(verb, callback, rows.struct.unnest())
    return result.to_struct().struct.rename_fields([str(index) for index in range(result.width)])


def _run_on_lists(verb: str, callback: GroupFunction, lists: pl.Series) -> pl.Series:
    offsets, values = flatten_lists(lists)
    rows = values.struct.unnest() if values.dtype == pl.Struct else values.to_frame("")
    with open_job(verb):
        result, result_offsets = callback(rows, Groups.from_offsets(offsets))
    flat_values = result.to_struct() if result.width > 1 else result.to_series()
    if len(lists) == 1:
        return flat_values.implode()
    return gather_list_series(
        result_offsets, flat_values, np.arange(len(flat_values), dtype=np.uint32)
    )
