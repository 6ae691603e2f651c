"""The SQL predicate of each bin of a `Discretize` model."""

import math
from typing import Any

import numpy as np
import polars as pl

from polars_mine.core.columns import select_schema
from polars_mine.core.sql import SqlColumn, build_sql_columns
from polars_mine.core.step import FittedState
from polars_mine.preprocessing.bin_options import BinningStep
from polars_mine.preprocessing.fitted_bins import FittedBins
from polars_mine.preprocessing.given_edges import cast_temporal_edges
from polars_mine.preprocessing.ticks import convert_from_ticks

_BIN_INDEX = pl.int_range(pl.len(), dtype=pl.Int32).over("group")


def build_bin_predicates(step: BinningStep, fitted_state: FittedState) -> pl.DataFrame:
    """Return "column", "bin", "label" and "sql". A null bin selects the rows in no other bin."""
    operands = build_sql_columns(select_schema(fitted_state.schema, step.column_names))
    all_groups = pl.select(group=pl.int_range(fitted_state.keys.height, dtype=pl.UInt32))
    tables = []
    for column in FittedBins.from_tables(step, fitted_state.schema, fitted_state.tables):
        table = _build_column_predicates(column, operands[column.name], all_groups)
        tables.append(
            table.select("group", pl.lit(column.name).alias("column"), "bin", "label", "sql")
        )
    return fitted_state.attach_group_keys(pl.concat(tables).sort("group", maintain_order=True))


def _build_column_predicates(
    column: FittedBins, operand: SqlColumn, all_groups: pl.DataFrame
) -> pl.DataFrame:
    if operand.dtype == pl.Boolean:
        operand = SqlColumn(f"CAST({operand.expression} AS INTEGER)", pl.Int32())
    bins, is_special = column.bins.with_columns(bin=_BIN_INDEX), column.compute_special_mask()
    regular_bins, values = (
        bins.filter(~is_special),
        column.step.get_special_values(column.fitted_dtype),
    )
    value_lists = [_convert_special_value(value, operand.dtype).implode() for value in values]
    # A group without regular bins, or an unseen category, gives null as a missing value does.
    if column.categories is None:
        predicates = _format_intervals(column._replace(bins=regular_bins), operand)
        is_unbinned = pl.when(pl.col("group").is_in(regular_bins["group"].implode()))
        unbinned = is_unbinned.then(pl.lit("FALSE")).otherwise(pl.lit(operand.format_is_present()))
    else:
        sets = column.categories.group_by("group", "bin", maintain_order=True).agg("value")
        predicates = operand.format_memberships(sets["value"])
        fitted_values = all_groups.join(
            column.categories, "group", "left", maintain_order="left_right"
        )
        lists = fitted_values.group_by("group", maintain_order=True).agg(
            pl.col("value").drop_nulls()
        )
        unbinned = pl.lit(operand.format_memberships(lists["value"], negate=True))
    exclusions = "".join(
        f" AND {operand.format_memberships(lists, negate=True).item()}" for lists in value_lists
    )
    special_predicates = pl.Series(
        [operand.format_memberships(lists).item() for lists in value_lists], dtype=pl.String
    )
    is_missing = operand.format_is_missing()
    other_rows = (
        pl.when(unbinned == "FALSE")
        .then(pl.lit(is_missing))
        .otherwise("(" + unbinned + pl.lit(f"{exclusions} OR {is_missing})"))
    )
    tables = [
        regular_bins.with_columns(
            sql=predicates + exclusions if column.categories is None else predicates
        ),
        bins.filter(is_special).with_columns(
            sql=special_predicates.gather(np.tile(np.arange(len(values)), all_groups.height))
        ),
        all_groups.with_columns(sql=other_rows),
    ]
    return pl.concat(tables, how="diagonal")


def _format_intervals(column: FittedBins, operand: SqlColumn) -> pl.Series:
    dtype, is_right_closed = column.fitted_dtype, column.step.is_right_closed
    if column.bins.is_empty():
        return pl.Series(dtype=pl.String)
    if (edges := column.compute_thresholds(dtype)).dtype.is_integer():
        lower, is_right_closed = convert_from_ticks(edges, dtype), False
    else:
        lower = column.bins["left"].replace(-np.inf, None)
        lower = convert_from_ticks(lower, dtype) if dtype.is_temporal() else lower
    return operand.format_ranges(lower, lower.shift(-1), "right" if is_right_closed else "left")


def _convert_special_value(value: Any, dtype: pl.DataType) -> pl.Series:
    """Return `value` as a Series, which is empty if no value of `dtype` can equal it."""
    if dtype.is_temporal():
        low, high = (
            cast_temporal_edges("special_values", dtype, [value], is_low)
            for is_low in (True, False)
        )
        return low.filter(low == high)
    if dtype.is_float():
        rounded = pl.Series([float(value)]).cast(dtype).cast(pl.Float64)
        return rounded.filter(rounded.is_infinite() == math.isinf(value))
    return pl.Series([value])
