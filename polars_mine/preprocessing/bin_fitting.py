"""Builds the tables of a `Discretize` model.

"bins" has a row for each bin, ordered by column, group and bin. Intervals or sets of categories
come first, and then the special values. Only intervals have a "left" edge.
"""

import numpy as np
import polars as pl

from polars_mine.core.columns import select_column
from polars_mine.core.dtypes import is_text
from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.core.step import Tables
from polars_mine.preprocessing.bin_edges import EncodedTarget, encode_classes, fit_edges
from polars_mine.preprocessing.bin_labels import (
    build_numeric_bins,
    build_temporal_bins,
    label_bins,
    label_nominal_bins,
)
from polars_mine.preprocessing.bin_options import BinningStep
from polars_mine.preprocessing.evidence import require_events
from polars_mine.preprocessing.exact_edges import fit_exact_bins
from polars_mine.preprocessing.given_edges import build_given_bins
from polars_mine.preprocessing.nominal_bins import fit_nominal_bins
from polars_mine.preprocessing.special_values import format_special_value, mask_special_values
from polars_mine.preprocessing.ticks import needs_exact_ticks


def build_given_tables(step: BinningStep, schema: pl.Schema, group_count: int) -> Tables:
    """Return the tables for the explicit edges of `step`."""
    edges, bin_count = step.given_edges, group_count * len(step.column_names) * step.bin_count
    check_memory(200.0 * bin_count, f"{bin_count:,} bins", "Omit `by`, or pass fewer edges.")
    all_groups = pl.select(group=pl.int_range(group_count))
    bins = (
        build_given_bins(name, schema[name], edges, step.is_right_closed)
        for name in step.column_names
    )
    tables = (all_groups.join(table, how="cross", maintain_order="left_right") for table in bins)
    labeled_bins = label_bins(tables, step.labels, step.is_right_closed)
    return {"bins": _add_special_bins(step, labeled_bins, schema, step.column_names, group_count)}


def mask_special_columns(step: BinningStep, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with null in place of the special values in the columns of `step`."""
    return rows.with_columns(
        mask_special_values(select_column(name), dtype, step.get_special_values(dtype)).alias(name)
        for name, dtype in rows.schema.items()
        if step.special_values and name in step.column_names
    )


def fit_bin_tables(
    step: BinningStep, rows: pl.DataFrame, target: pl.Series | None, groups: Groups
) -> Tables:
    """Return "bins", and "categories" if a column of `rows` is text. Rows are ordered by group."""
    schema, options, rows = rows.schema, step.edge_options, mask_special_columns(step, rows)
    classes = _encode_step_target(step, schema, target, groups)
    exact_bins = {
        values.name: fit_exact_bins(values, groups, options, classes)
        for values in filter(needs_exact_ticks, rows)
    }
    names = [name for name in schema if name not in exact_bins and not is_text(schema[name])]
    numbers = rows.select(_to_edge_units(select_column(name), schema[name]) for name in names)
    edges = dict(zip(names, fit_edges(numbers, groups, options, classes)))
    intervals, is_right_closed = list(exact_bins.values()), step.is_right_closed
    if numeric_names := [name for name in names if not schema[name].is_temporal()]:
        numeric_edges = list(map(edges.pop, numeric_names))
        intervals.append(build_numeric_bins(numeric_names, numeric_edges, is_right_closed))
    intervals += [
        build_temporal_bins(name, edges[name], schema[name], is_right_closed) for name in edges
    ]
    bin_tables = [label_bins(intervals, step.labels, is_right_closed)] if intervals else []
    tables = {}
    if text_names := [name for name in schema if is_text(schema[name])]:
        assert classes is not None
        nominal_bins, tables["categories"] = fit_nominal_bins(
            rows[text_names], groups, options, classes
        )
        bin_tables.append(label_nominal_bins(nominal_bins, step.labels))
    bins = pl.concat(bin_tables)
    if len(numeric_names) < len(schema):
        bins = bins.sort(pl.col("column").cast(pl.Enum(schema.names())), maintain_order=True)
    return {"bins": _add_special_bins(step, bins, schema, schema.names(), len(groups)), **tables}


def _encode_step_target(
    step: BinningStep, schema: pl.Schema, target: pl.Series | None, groups: Groups
) -> EncodedTarget | None:
    if target is None or not step.is_supervised:
        return None
    text_name = next((name for name, dtype in schema.items() if is_text(dtype)), None)
    if step.edge_method == "optimal":
        target = require_events(target, step.positive, 'method="optimal"')
    elif text_name is not None or step.positive is not None:
        target = require_events(target, step.positive, f'Grouping the categories of "{text_name}"')
    return encode_classes(target, groups)


def _to_edge_units(source: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Cast to float. Temporal values stay in ticks, because converting to days would round."""
    if dtype.is_float():
        return source
    return (source.to_physical() if dtype.is_temporal() else source).cast(pl.Float64)


def list_special_labels(step: BinningStep, dtype: pl.DataType) -> list[str]:
    return list(map(format_special_value, step.get_special_values(dtype)))


def _add_special_bins(
    step: BinningStep,
    bins: pl.DataFrame,
    schema: pl.Schema,
    names: list[str] | tuple[str, ...],
    group_count: int,
) -> pl.DataFrame:
    """Append the bins of the special values to every group, whether or not they occur in it."""
    if not step.special_values:
        return bins
    tables = []
    for name in names:
        column_bins, labels = bins.filter(column=name), list_special_labels(step, schema[name])
        group = np.repeat(np.arange(group_count, dtype=np.uint32), len(labels))
        index = np.tile(np.arange(len(labels)), group_count)
        if step.labels is False:
            codes = np.bincount(column_bins["group"], minlength=group_count)[group] + index
        elif step.labels is True:
            codes = column_bins["code"].n_unique() + index
        else:
            categories = list(dict.fromkeys([*step.labels, *labels]))
            codes = np.array(list(map(categories.index, labels)), np.int64)[index]
        special_bins = pl.DataFrame(
            {
                "group": group,
                "column": pl.repeat(name, len(group), eager=True),
                "label": pl.Series(labels, dtype=pl.String).gather(index),
                "code": codes.astype(np.uint32),
            }
        )
        table = pl.concat([column_bins, special_bins], how="diagonal")
        tables.append(table.sort("group", maintain_order=True))
    return pl.concat(tables)
