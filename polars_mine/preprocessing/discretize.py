"""Discretization of numbers and times into intervals, and of text into sets of categories."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import polars as pl

from polars_mine.backends.grouped import GroupedPartitions
from polars_mine.core.columns import make_unique_name, select_column, select_schema
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import is_text
from polars_mine.core.expressions import (
    pack_fields,
    resolve_output_names,
    split_fields,
    with_group_ids,
)
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import add_columns, map_groups
from polars_mine.core.parallel import open_job
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.step import FitResult, FittedState
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.preprocessing.bin_fitting import (
    build_given_tables,
    fit_bin_tables,
    mask_special_columns,
)
from polars_mine.preprocessing.bin_options import (
    REQUIRES_SUPERVISED_METHOD,
    SUPERVISED_METHODS,
    BinningStep,
)
from polars_mine.preprocessing.bin_sql import build_bin_predicates
from polars_mine.preprocessing.evidence import POSITIVE_PARAMETER_DOCS
from polars_mine.preprocessing.fitted_bins import (
    TARGET_COUNT_SCHEMA,
    FittedBins,
    count_targets,
    get_output_dtype,
    summarize_bins,
)
from polars_mine.preprocessing.nominal_bins import CATEGORY_COLUMNS
from polars_mine.preprocessing.partitioned import find_bin_bounds

_NO_KEYS = pl.DataFrame(height=1)  # the single group of a step without `by`


@include_parameter_docs(POSITIVE_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class Discretize(BinningStep):
    """Replace values by their bins: intervals of numbers or times, or sets of categories.

    The outer two intervals are unbounded. Equal values share a bin, so too few distinct values give
    fewer bins. Null and NaN are excluded from the fit and give null.

    Parameters
    ----------
    columns
        A column name, a list of names or a selector. The supervised methods also take text columns,
        whose categories they group by event rate. A category that the fit did not see gives null.
    by
    method
        How to fit the edges. Omit it if `bins` lists them.

        - "quantile" (default): equal row counts. A value with more rows than one bin holds counts
          as one bin, and the other rows share the remaining bins.
        - "width": equal widths between the minimum and maximum.
        - "kmeans": the exact minimum of the sum of squared distances to the bin means.
        - "optimal" (default with `target`): the maximum information value for a binary `target`.
        - "entropy": greedily make the split that most reduces the entropy of `target`. A bin with
          one class is not split.
        - "mdl": the same, while a split passes Fayyad and Irani's description length test.
    bins
        The bin count, or a list of inner edges. The default is the number of `labels`, or else 5,
        or unlimited for "mdl" and with `monotonic`.
    quantiles
        The fractions at which to cut, such as [0.5, 0.9, 0.99], instead of `bins`.
    target
        The class column of the supervised methods. A row with a null class is binned but not
        fitted. In a model of any method, it adds each bin's event rate, weight of evidence and
        information value to the summary.
    positive
    min_bin_size
        The minimum size of a supervised bin: a row count, or a fraction of the rows with a class.
        The default is 0.05 for "optimal", and otherwise 1.
    monotonic
        For "optimal": the event rate must be "ascending" or "descending" from bin to bin. True
        chooses the better direction for each column and group.
    max_candidates
        For "optimal": the search is exact up to this many distinct values. Beyond that, it is exact
        among this many quantile bins, and then refines the edges locally.
    special_values
        Values such as -999 that are excluded from the fit and get one bin each, after the others.
        Each applies to the columns of its type.
    closed
        The side of an interval that includes its edge: "left" for [a, b), or "right" for (a, b].
    labels
        True for labels such as "[1.5, 3)" or "{a, b}", False for the bin index, or one name per
        bin. Bins may share a name. With fewer bins than names, the outer bins get the first and
        last names.
    suffix
        Add columns with this suffix instead of replacing `columns`.

    Returns
    -------
    DataFrame, LazyFrame, Expr or Series
        The input with Enum columns in bin order, or Int32 for `labels=False`. A LazyFrame or an
        expression whose intervals are not fitted yet gives a Categorical. Its labels start with the
        bin index, as in "1: [32, inf)", so they also sort in bin order.

    Examples
    --------
    >>> people = pl.DataFrame({"age": [18, 24, None, 40, 61]})
    >>> people.mine.discretize("age", bins=2, suffix="_band")
    shape: (5, 2)
    ┌──────┬────────────┐
    │ age  ┆ age_band   │
    │ ---  ┆ ---        │
    │ i64  ┆ enum       │
    ╞══════╪════════════╡
    │ 18   ┆ [-inf, 32) │
    │ 24   ┆ [-inf, 32) │
    │ null ┆ null       │
    │ 40   ┆ [32, inf)  │
    │ 61   ┆ [32, inf)  │
    └──────┴────────────┘
    """

    verb = "discretize"
    summary_views = ("sql",)
    in_memory_options: ClassVar = {"method": ("kmeans", *SUPERVISED_METHODS)}

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        tables: dict[str, tuple[str, ...]] = {
            "bins": ("group", "column", "left", "label", "code", "exact_left")
        }
        if any(is_text(schema[name]) for name in self.column_names):
            tables["categories"] = CATEGORY_COLUMNS
        if self.target is not None:
            tables["target_counts"] = tuple(TARGET_COUNT_SCHEMA)
        return tables

    def _check_target_is_used(self) -> None:
        """Raise if only a model's summary would use `target`."""
        requires = f"{REQUIRES_SUPERVISED_METHOD}, or `fit` and `summary`"
        self.check_option_applies("target", applies=self.is_supervised, requires=requires)

    def fit_transform_lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        self._check_target_is_used()
        schema = frame.collect_schema()
        if self.given_edges:
            features = select_schema(schema, self.column_names)
            tables = build_given_tables(self, features, 1)
            return self.transform(frame, FittedState(features, _NO_KEYS, tables))
        outputs = resolve_output_names(schema, self.column_names, self.suffix)
        dtypes = {output: get_output_dtype(self, schema[name]) for name, output in outputs.items()}
        return add_columns(
            frame,
            self.verb,
            self.fit_columns,
            self._fit_transform_columns,
            dtypes,
            by=self.key_columns,
        )

    def fit_transform_eager(self, frame: pl.DataFrame) -> pl.DataFrame:
        self._check_target_is_used()
        if self.given_edges:
            return self.fit_transform_lazy(frame.lazy()).collect()
        resolve_output_names(frame.schema, self.column_names, self.suffix)
        with open_job(self.verb):
            return self._with_bins(frame.lazy(), self._fit_state(frame), is_finite=True).collect()

    def build_expression(self, expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if isinstance(dtype, pl.Struct):
            raise TypeError("`discretize` takes one column at a time; got a Struct.")
        self._check_target_is_used()
        schema, _ = split_fields(expr, dtype)
        (name,) = schema
        step = replace(self, columns=name)
        step.check_features(schema)
        if self.given_edges:
            (bins,) = FittedBins.from_tables(step, schema, build_given_tables(step, schema, 1))
            result = bins.assign_labels(expr, dtype, None)
        else:
            target = [
                select_column(target_name).alias(make_unique_name([name], "target"))
                for target_name in self.auxiliary_columns
            ]
            callback = partial(_discretize_groups, step)
            outputs = {name: get_output_dtype(step, dtype)}
            result = map_groups(pl.struct(expr.alias(name), *target), self.verb, callback, outputs)
        return pack_fields({name: result}, expr, dtype).name.suffix(self.suffix or "")

    def fit(self, frame: pl.DataFrame) -> FitResult:
        resolve_output_names(frame.schema, self.column_names, self.suffix)
        fitted_state = self._fit_state(frame, counts_targets=self.target is not None)
        # Build the plan on demand, since the last step of a model needs none.
        result = frame.lazy().pipe_with_schema(
            lambda rows, _: self._with_bins(rows, fitted_state, is_finite=True)
        )
        return FitResult(fitted_state, result)

    def _fit_state(self, frame: pl.DataFrame, *, counts_targets: bool = False) -> FittedState:
        rows = frame[list(self.fit_columns)]
        groups = Groups.from_frame(rows, self.key_columns)
        sorted_rows = groups.sort_by_group(rows[[*self.column_names, *self.auxiliary_columns]])
        if self.given_edges:
            tables = build_given_tables(self, rows.schema, len(groups))
        else:
            target = sorted_rows[self.target] if self.target is not None else None
            tables = fit_bin_tables(self, sorted_rows[list(self.column_names)], target, groups)
        if counts_targets:
            tables = {**tables, **count_targets(self, sorted_rows, groups, tables)}
        return FittedState(rows.schema, groups.keys, tables)

    def check_partitioned_fit(self) -> None:
        super().check_partitioned_fit()
        for option in ("target", "quantiles"):
            if getattr(self, option) is not None:
                raise self.create_in_memory_error(f"`{option}`")
        if self.is_right_closed and self.edge_method == "quantile" and not self.given_edges:
            raise self.create_in_memory_error('quantile bins and closed="right"')

    def fit_partitioned(
        self, rows: PartitionedData[pl.DataFrame], schema: pl.Schema
    ) -> FittedState:
        if self.special_values:
            rows = rows.map_batches(partial(mask_special_columns, self))
        grouped = GroupedPartitions.from_partitions(rows, self.key_columns)
        if self.given_edges:
            tables = build_given_tables(self, schema, grouped.keys.height)
            return FittedState(schema, grouped.keys, tables)
        features = select_schema(schema, self.column_names)
        # The edges depend only on these order statistics.
        bounds = find_bin_bounds(self.edge_method, self.bin_count, grouped, features)
        bins = pl.concat(
            fit_bin_tables(self, values.to_frame(), None, groups)["bins"]
            for values, groups in bounds
        )
        return FittedState(schema, grouped.keys, {"bins": bins})

    def transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        # Explicit edges need no statistics, so infinity is assigned to an outer bin.
        return self._with_bins(frame, fitted_state, is_finite=bool(self.given_edges))

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return summarize_bins(self, fitted_state)

    def sql(self, fitted_state: FittedState) -> pl.DataFrame:
        """Return each bin's SQL predicate. The null bin selects the rows that give null."""
        return build_bin_predicates(self, fitted_state)

    def _with_bins(
        self,
        frame: pl.LazyFrame,
        fitted_state: FittedState,
        *,
        is_finite: bool,
        use_indexed_labels: bool = False,
    ) -> pl.LazyFrame:
        schema = frame.collect_schema()
        outputs = resolve_output_names(schema, self.column_names, self.suffix)

        def build_columns(group: pl.Expr | None) -> Iterator[pl.Expr]:
            for bins in FittedBins.from_tables(self, fitted_state.schema, fitted_state.tables):
                yield bins.assign_labels(
                    select_column(bins.name),
                    schema[bins.name],
                    group,
                    is_finite=is_finite,
                    use_indexed_labels=use_indexed_labels,
                ).alias(outputs[bins.name])

        return with_group_ids(frame, fitted_state, build_columns)

    def _fit_transform_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        outputs = resolve_output_names(rows.schema, self.column_names, self.suffix).values()
        plan = self._with_bins(
            rows.lazy(), self._fit_state(rows), is_finite=True, use_indexed_labels=True
        )
        return plan.select(map(select_column, outputs)).collect()


def _discretize_groups(
    step: Discretize, rows: pl.DataFrame, groups: Groups
) -> tuple[pl.DataFrame, Int64Array]:
    (name,), schema = step.column_names, rows.schema
    target = None if step.target is None else rows.to_series(1).alias(step.target)
    (bins,) = FittedBins.from_tables(
        step, schema, fit_bin_tables(step, rows[[name]], target, groups)
    )
    group = pl.lit(pl.Series(groups.ids)) if len(groups) > 1 else None
    result = bins.assign_labels(select_column(name), schema[name], group, use_indexed_labels=True)
    return rows.select(result), groups.offsets
