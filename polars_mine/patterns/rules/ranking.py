"""The `rank_by` option of the verbs that take a frame of rules."""

from collections.abc import Sequence

import polars as pl

from polars_mine.core.columns import check_dtypes, make_unique_name, require_column, select_column
from polars_mine.patterns.rules.contingency import COUNT_COLUMNS
from polars_mine.patterns.rules.formulas import RULE_MEASURES
from polars_mine.patterns.rules.measures import build_rule_measures

Ranking = str | pl.Expr | Sequence[str | pl.Expr]


def build_ranking_columns(
    schema: pl.Schema, rank_by: Ranking, tie_breakers: Sequence[str], verb: str
) -> dict[str, pl.Expr]:
    """Return the sort keys under names that `schema` does not use. NaN becomes null.

    The name of a measure that is not a column is computed from the counts.
    """
    ranking_columns = {}
    criteria = rank_by if isinstance(rank_by, list | tuple) else [rank_by]
    for index, criterion in enumerate([*criteria, *tie_breakers]):
        expr = _resolve_criterion(schema, criterion)
        dtypes = pl.LazyFrame(schema=schema).select(expr).collect_schema()
        if len(dtypes) != 1:
            raise ValueError(f"Each expression in `rank_by` must give one column; got {expr}.")
        requirement = f"`{verb}` ranks rules by numeric columns"
        check_dtypes(dtypes, dtypes, lambda dtype: dtype.is_numeric(), requirement=requirement)
        is_float = dtypes.dtypes()[0].is_float()  # other dtypes are compared exactly, uncast
        ranking_columns[make_unique_name(schema, f"rank{index}")] = (
            expr.fill_nan(None) if is_float else expr
        )
    return ranking_columns


def _resolve_criterion(schema: pl.Schema, criterion: object) -> pl.Expr:
    if isinstance(criterion, pl.Expr):
        return criterion
    is_measure = isinstance(criterion, str) and criterion in RULE_MEASURES
    name = str(criterion)
    if is_measure and name not in schema and all(count in schema for count in COUNT_COLUMNS):
        return build_rule_measures(name, ())[name]
    require_column(schema, criterion, "rank_by")
    return select_column(name)
