"""The `cube` verb: aggregation with subtotals."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import polars as pl

from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_name_conflicts,
    make_unique_name,
    resolve_columns,
    resolve_keys,
    select_column,
)
from polars_mine.core.lazy import add_columns
from polars_mine.core.memory import check_memory, get_available_bytes
from polars_mine.core.parallel import open_job
from polars_mine.core.validation import check_boolean, check_integer, check_string
from polars_mine.exceptions import LimitError
from polars_mine.patterns.thresholds import MAX_RESULTS

_MAX_DIMENSIONS = 10  # each doubles the number of aggregations in the plan
_BYTES_PER_VALUE = 48  # the value, its hash table entry, and its copy during the sort


def cube(
    frame: pl.LazyFrame,
    /,
    columns: ColumnSelection,
    *aggregates: pl.Expr | Iterable[pl.Expr],
    rollup: bool = False,
    suffix: str = "_is_total",
    by: ColumnNames | None = None,
    max_results: int = MAX_RESULTS,
    **named_aggregates: pl.Expr,
) -> pl.LazyFrame:
    """Aggregate over every subset of the dimensions, like SQL's `GROUP BY CUBE`.

    Parameters
    ----------
    columns
        The dimensions: names or a selector.
    *aggregates
        Expressions, as for `group_by().agg()`. Each total is computed from the rows, so medians and
        distinct counts are exact. The default is the row count, as `count`.
    rollup
        Use only the prefixes of `columns` as grouping sets, like SQL's `ROLLUP`.
    suffix
        The suffix of the flag column of each dimension.
    by
        Columns that belong to every grouping set.
    max_results
        Raise `LimitError` if the result has more rows than this.
    **named_aggregates
        Further aggregates, named by their keywords.

    Returns
    -------
    DataFrame or LazyFrame
        The `by` columns, the dimensions, the aggregates and one flag per dimension. In a total over
        a dimension, that column is null and its flag, such as `city_is_total`, is true. A null key
        is a separate group whose flag is false. Rows are sorted by the dimensions, with null keys
        and then totals last.

    Examples
    --------
    >>> sales = pl.DataFrame({"city": ["Oslo", "Oslo", None], "sold": [1, 2, 4]})
    >>> sales.mine.cube("city", pl.col("sold").sum())
    shape: (3, 3)
    ┌──────┬──────┬───────────────┐
    │ city ┆ sold ┆ city_is_total │
    │ ---  ┆ ---  ┆ ---           │
    │ str  ┆ i64  ┆ bool          │
    ╞══════╪══════╪═══════════════╡
    │ Oslo ┆ 3    ┆ false         │
    │ null ┆ 4    ┆ false         │
    │ null ┆ 7    ┆ true          │
    └──────┴──────┴───────────────┘
    """
    check_boolean("rollup", rollup)
    check_string("suffix", suffix)
    check_integer("max_results", max_results)
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    dimensions = resolve_keys(schema, resolve_columns(schema, columns, exclude=keys), "columns")
    grouping_sets, group_columns = _list_grouping_sets(dimensions, rollup), (*keys, *dimensions)
    expressions = _collect_aggregates(aggregates, named_aggregates)
    check_name_conflicts(
        group_columns, filter(None, map(_get_output_name, expressions)), "Use .alias()"
    )
    flag_names = {name: name + suffix for name in dimensions}
    output_schema = (
        frame.group_by(map(select_column, group_columns)).agg(expressions).collect_schema()
    )
    check_name_conflicts(output_schema, flag_names.values(), "Change suffix=")
    size_check = _CubeSizeCheck(keys, grouping_sets, len(output_schema), max_results)
    mask_name = make_unique_name(schema, "is_within_limits")
    checked = add_columns(
        frame, "cube", group_columns, size_check, {mask_name: pl.Boolean}, by=keys
    )
    rows = checked.filter(mask_name).drop(mask_name).cache()

    def aggregate_grouping_set(active_columns: Sequence[str]) -> pl.LazyFrame:
        # Keep a totaled dimension as a constant key, so that selectors match the same columns.
        group_keys = (
            select_column(column_name)
            if column_name in active_columns
            else pl.lit(None, schema[column_name]).alias(column_name)
            for column_name in group_columns
        )
        flag_columns = (
            pl.lit(name not in active_columns).alias(flag) for name, flag in flag_names.items()
        )
        groups = rows.group_by(group_keys)
        # Polars gives constant keys one group even when there are no rows.
        return (
            (groups if active_columns else groups.having(pl.len() > 0))
            .agg(expressions)
            .with_columns(flag_columns)
        )

    sort_columns = [
        *keys,
        *(element for name, flag in flag_names.items() for element in (flag, name)),
    ]
    combined = pl.concat(
        aggregate_grouping_set((*keys, *grouping_set)) for grouping_set in grouping_sets
    )
    return combined.sort(map(select_column, sort_columns), nulls_last=True)


def _list_grouping_sets(dimensions: tuple[str, ...], rollup: bool) -> list[tuple[str, ...]]:
    """Return the grouping sets of `dimensions`, in descending order of size."""
    sizes = range(len(dimensions), -1, -1)
    if rollup:
        return [dimensions[:size] for size in sizes]
    if len(dimensions) > _MAX_DIMENSIONS:
        raise LimitError(
            f"A cube of {len(dimensions)} dimensions has 2**{len(dimensions)} grouping sets. "
            f"Pass at most {_MAX_DIMENSIONS} `columns`, move some to `by`, or pass rollup=True."
        )
    return [grouping_set for size in sizes for grouping_set in combinations(dimensions, size)]


def _collect_aggregates(
    positional: Iterable[pl.Expr | Iterable[pl.Expr]], keyword_aggregates: dict[str, pl.Expr]
) -> list[pl.Expr]:
    flattened = [aggregate for element in positional for aggregate in _iter_expressions(element)]
    for name, expression in [
        *(("aggregates", element) for element in flattened),
        *keyword_aggregates.items(),
    ]:
        if not isinstance(expression, pl.Expr):
            raise TypeError(
                f'`{name}` must be an aggregate, such as pl.col("sold").sum(); got {expression!r}.'
            )
    expressions = [
        *flattened,
        *(expression.alias(name) for name, expression in keyword_aggregates.items()),
    ]
    return expressions or [pl.len().cast(pl.Int64).alias("count")]


def _iter_expressions(positional: pl.Expr | Iterable[pl.Expr]) -> Iterator[pl.Expr]:
    yield from (
        positional
        if isinstance(positional, Iterable) and not isinstance(positional, str)
        else [positional]
    )


def _get_output_name(expression: pl.Expr) -> str | None:
    return expression.meta.output_name(raise_if_undetermined=False)


@dataclass(frozen=True)
class _CubeSizeCheck:
    """Raises `LimitError` before aggregating if the result would exceed `max_results` or memory."""

    keys: Sequence[str]
    grouping_sets: Sequence[Sequence[str]]
    width: int
    max_results: int

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return a column that is true for each of `rows`."""
        mask = pl.repeat(True, rows.height, eager=True)
        if self._can_exceed_limits(rows):
            rows = rows.lazy().unique().collect()
        if self._can_exceed_limits(rows):
            self._check_row_count(rows)
        return mask.to_frame()

    def _can_exceed_limits(self, rows: pl.DataFrame) -> bool:
        max_row_count = rows.height * len(self.grouping_sets)
        return (
            max_row_count > self.max_results
            or max_row_count * self.width * _BYTES_PER_VALUE > get_available_bytes()
        )

    def _check_row_count(self, rows: pl.DataFrame) -> None:
        error_hint, row_count = "Pass fewer `columns`, or pass rollup=True.", 0
        with open_job("cube") as active_job:
            for completed_count, grouping_set in enumerate(self.grouping_sets):
                group_keys = [select_column(name) for name in (*self.keys, *grouping_set)]
                row_count += (
                    rows.lazy().select(group_keys).unique().collect().height if group_keys else 1
                )
                if row_count > self.max_results:
                    raise LimitError(
                        f"The cube has more than {self.max_results:,} rows. "
                        "Raise `max_results`, pass fewer `columns`, or set rollup=True."
                    )
                check_memory(row_count * self.width * _BYTES_PER_VALUE, "The cube", error_hint)
                active_job.update_progress(completed_count, len(self.grouping_sets))
