"""Assigns rows to the fitted bins of a column, and summarizes the target in each bin."""

from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.bins import INDEXED_BINS
from polars_mine.core.columns import select_column
from polars_mine.core.dtypes import is_text
from polars_mine.core.expressions import (
    lookup_group_values,
    partition_by_column,
    require_finite_values,
)
from polars_mine.core.groups import Groups, compute_ranks_within_groups
from polars_mine.core.numeric import compute_complete_mask, get_ticks_per_day
from polars_mine.core.step import FittedState, Tables
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.preprocessing.bin_fitting import list_special_labels
from polars_mine.preprocessing.bin_labels import format_indexed_labels
from polars_mine.preprocessing.bin_options import BinningStep
from polars_mine.preprocessing.bin_search import compute_thresholds, find_bin_codes
from polars_mine.preprocessing.categories import CategoryLookup
from polars_mine.preprocessing.evidence import compute_evidence, find_events
from polars_mine.preprocessing.given_edges import compute_given_thresholds
from polars_mine.preprocessing.special_values import find_special_indices, mask_special_values

# "bin" is null for the rows without a bin, and "event_count" for a target with several classes.
TARGET_COUNT_SCHEMA = pl.Schema(
    {
        "group": pl.UInt32,
        "column": pl.String,
        "bin": pl.Int32,
        "count": pl.Int64,
        "event_count": pl.Int64,
    }
)
_BIN_KEYS = ("group", "column", "bin")


def get_output_dtype(
    step: BinningStep, fitted_dtype: pl.DataType, bins: pl.DataFrame | None = None
) -> pl.DataType:
    """Return the dtype of a binned column. `bins` is None if the edges are not fitted yet."""
    if not isinstance(step.labels, bool):
        return pl.Enum(
            list(dict.fromkeys([*step.labels, *list_special_labels(step, fitted_dtype)]))
        )
    if not step.labels:
        return pl.Int32()
    if bins is None:
        return INDEXED_BINS
    return pl.Enum(bins["label"].gather(np.unique(bins["code"], return_index=True)[1]))


class FittedBins(NamedTuple):
    """One column's rows of the model's tables. A `group` argument is None without `by`."""

    step: BinningStep
    name: str
    fitted_dtype: pl.DataType
    bins: pl.DataFrame
    categories: pl.DataFrame | None  # for a text column

    @classmethod
    def from_tables(cls, step: BinningStep, schema: pl.Schema, tables: Tables) -> list[Self]:
        """Return the bins of each column of `step`. `schema` is that of the fit."""
        partitions = {
            name: partition_by_column(tables[name])
            for name in tables.keys() & {"bins", "categories"}
        }

        def get_partition(table: str, name: str) -> pl.DataFrame:
            return partitions[table][name] if name in partitions[table] else tables[table].clear()

        return [
            cls(
                step,
                name,
                schema[name],
                get_partition("bins", name),
                get_partition("categories", name) if is_text(schema[name]) else None,
            )
            for name in step.column_names
        ]

    def assign_labels(
        self,
        source: pl.Expr,
        dtype: pl.DataType,
        group: pl.Expr | None,
        *,
        is_finite: bool = True,
        use_indexed_labels: bool = False,
    ) -> pl.Expr:
        """Return the bin of each row of `source`, raising for infinity unless `is_finite`.

        With `use_indexed_labels`, generated labels are `INDEXED_BINS` instead of an Enum.
        """
        if use_indexed_labels and self.step.labels is True:
            labels = format_indexed_labels(self.bins)
            return lookup_group_values(labels, self.find_rows(source, dtype, group))
        code = self._find_codes(source, dtype, group, is_finite)
        result = get_output_dtype(self.step, self.fitted_dtype, self.bins)
        # Every code is in range, and a checked cast would add 50% to the search time.
        physical_codes = code.cast(pl.Series(dtype=result).to_physical().dtype, wrap_numerical=True)
        return physical_codes.cat.to(result) if isinstance(result, pl.Enum) else physical_codes

    def find_rows(self, source: pl.Expr, dtype: pl.DataType, group: pl.Expr | None) -> pl.Expr:
        """Return each row's index in `bins`, or null."""
        codes = pl.Series("code", np.arange(self.bins.height, dtype=np.uint32))
        numbered = self._replace(bins=self.bins.with_columns(codes))
        return numbered._find_codes(source, dtype, group, is_finite=True)

    def find_category_rows(self) -> Int64Array:
        """Return each category's index in `bins`."""
        assert self.categories is not None
        group, index = self.categories["group"].to_numpy(), self.categories["bin"].to_numpy()
        rows: Int64Array = np.searchsorted(self.bins["group"].to_numpy(), group) + index
        return rows

    def compute_special_mask(self) -> pl.Series:
        """Return whether each row of `bins` is the bin of a special value."""
        group_ids = self.bins["group"].to_numpy()
        rows_to_end = np.searchsorted(group_ids, group_ids, "right") - np.arange(len(group_ids))
        return pl.Series(rows_to_end <= len(self.step.get_special_values(self.fitted_dtype)))

    def compute_thresholds(self, dtype: pl.DataType) -> pl.Series:
        """Return `bin_search.compute_thresholds` of `bins`, which must all be intervals."""
        step = self.step
        if step.given_edges and (dtype.is_integer() or dtype.is_decimal()):
            thresholds = compute_given_thresholds(dtype, step.given_edges, step.is_right_closed)
            return thresholds.gather(np.arange(self.bins.height) % len(thresholds))
        return compute_thresholds(self.bins, dtype, self.fitted_dtype, step.is_right_closed)

    def _find_codes(
        self, source: pl.Expr, dtype: pl.DataType, group: pl.Expr | None, is_finite: bool
    ) -> pl.Expr:
        special_values = self.step.get_special_values(self.fitted_dtype)
        if not special_values or self.bins.is_empty():
            return self._find_regular_codes(source, dtype, group, is_finite)
        is_special = self.compute_special_mask()
        regular_codes = self._replace(bins=self.bins.filter(~is_special))._find_regular_codes(
            mask_special_values(source, dtype, special_values), dtype, group, is_finite
        )
        index = find_special_indices(source, dtype, special_values)
        index = index if group is None else group.cast(pl.Int64) * len(special_values) + index
        special_codes = lookup_group_values(self.bins["code"].filter(is_special), index)
        return pl.coalesce(special_codes, regular_codes.cast(pl.UInt32))

    def _find_regular_codes(
        self, source: pl.Expr, dtype: pl.DataType, group: pl.Expr | None, is_finite: bool
    ) -> pl.Expr:
        bins = self.bins
        if (categories := self.categories) is not None:
            lookup = CategoryLookup.from_table(
                categories, bins["code"].gather(self.find_category_rows())
            )
            return lookup.build_expression(source, dtype, group)
        x = source if is_finite else require_finite_values(source, dtype, self.name)
        return find_bin_codes(x, dtype, bins, self.compute_thresholds(dtype), group)


def count_targets(step: BinningStep, rows: pl.DataFrame, groups: Groups, tables: Tables) -> Tables:
    """Return the table "target_counts" for the fitted `rows`, which are ordered by group."""
    assert step.target is not None
    is_event, schema = find_events(rows[step.target], step.positive), rows.schema
    weights = np.ones((2, rows.height))  # of each row, in "count" and in "event_count"
    if (is_labeled := compute_complete_mask(rows, [step.target])) is not None:
        weights[0] = is_labeled
    if is_event is not None:
        weights[1] = is_event.fill_null(False).to_numpy()
    columns = FittedBins.from_tables(step, schema, tables)
    group = pl.lit(pl.Series(groups.ids)) if len(groups) > 1 else None
    # The categories are counted already, except for special values.
    bin_rows = rows.select(
        column.find_rows(select_column(column.name), schema[column.name], group)
        .cast(pl.Int64)
        .fill_null(column.bins.height)
        .alias(column.name)
        for column in columns
        if column.categories is None or step.get_special_values(column.fitted_dtype)
    )
    totals, parts = _sum_by_index(groups.ids, weights, len(groups)), []
    for column_index, column in enumerate(columns):
        if column.categories is None or column.name in bin_rows:
            counts = _sum_by_index(bin_rows[column.name].to_numpy(), weights, column.bins.height)
        else:
            category_counts = np.array(
                [column.categories[name].to_numpy() for name in ("count", "event_count")]
            )
            counts = _sum_by_index(column.find_category_rows(), category_counts, column.bins.height)
        bin_groups = column.bins["group"].to_numpy()
        unbinned_counts = totals - _sum_by_index(bin_groups, counts, len(groups))
        unbinned_groups = np.flatnonzero(unbinned_counts[0])
        for part_groups, bin_indices, part_counts in (
            (bin_groups, compute_ranks_within_groups(bin_groups), counts),
            (unbinned_groups, -1, unbinned_counts[:, unbinned_groups]),
        ):
            parts.append(np.broadcast_arrays(part_groups, column_index, bin_indices, *part_counts))
    table = pl.DataFrame(
        dict(zip(TARGET_COUNT_SCHEMA, np.hstack(parts).astype(np.int64)))
    ).with_columns(
        column=pl.lit(pl.Series(step.column_names)).gather("column"),
        bin=pl.when(pl.col("bin") >= 0).then("bin"),
        event_count=pl.when(is_event is not None).then("event_count"),
    )
    return {"target_counts": table.cast(TARGET_COUNT_SCHEMA)}


def _sum_by_index(indices: NDArray[Any], weights: Float64Array, size: int) -> Float64Array:
    """Sum each row of `weights` by `indices`, omitting the indices from `size` on."""
    return np.array([np.bincount(indices, row, size)[:size] for row in weights])


def summarize_bins(step: BinningStep, fitted_state: FittedState) -> pl.DataFrame:
    tables = fitted_state.tables
    ticks_per_day = {
        name: get_ticks_per_day(fitted_state.schema[name]) for name in step.column_names
    }
    left = pl.col("left") / pl.col("column").replace_strict(ticks_per_day, return_dtype=pl.Float64)
    next_left = left.shift(-1).replace(-np.inf, None).fill_null(np.inf)
    bins = (
        tables["bins"]
        .lazy()
        .select(
            "group",
            "column",
            bin=pl.int_range(pl.len(), dtype=pl.Int32).over("group", "column"),
            label="label",
            left=left,
            right=pl.when(left.is_not_null()).then(next_left),
        )
    )
    if "categories" in tables:
        value_lists = tables["categories"].lazy().group_by(_BIN_KEYS).agg(values="value")
        bins = bins.join(value_lists, on=_BIN_KEYS, how="left")
    if "target_counts" in tables:
        count, event_count = pl.col("count"), pl.col("event_count")
        totals = (column.sum().over("group", "column") for column in (count, event_count))
        woe, information_value = compute_evidence(count, event_count, *totals)
        bins = bins.join(
            tables["target_counts"].lazy(), on=_BIN_KEYS, how="full", coalesce=True
        ).with_columns(
            event_rate=(event_count / count).fill_nan(None),
            woe=woe,
            information_value=information_value,
        )
    column_order = pl.col("column").cast(pl.Enum(step.column_names))
    sorted_bins = bins.sort("group", column_order, "bin", nulls_last=True)
    return fitted_state.attach_group_keys(sorted_bins.collect(engine="in-memory"))
