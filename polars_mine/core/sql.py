"""SQL predicates that select the same rows in DuckDB and in `pl.sql_expr`.

A predicate is TRUE for the rows that it selects, and FALSE or NULL for the others, so its
complement is `(predicate) IS NOT TRUE`. Predicates can be joined by AND without parentheses.
DuckDB truncates durations and zoned times to microseconds, so their literals are truncated too.
"""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.dtypes import get_leaf_dtype, is_text
from polars_mine.core.numeric import list_feature_names

OPERAND_PLACEHOLDER = "\0"  # the expression of an `SqlColumn` that `substitute_operand` completes

_NAN = "CAST('NaN' AS DOUBLE)"
# A literal without an exponent is a DECIMAL. Only a short one converts to DOUBLE exactly.
_MAX_DECIMAL_LITERAL_LENGTH = 15
_VALUE = pl.col("value")
_ELEMENT_TYPES = {pl.Boolean: "BOOLEAN", pl.Date: "DATE", pl.Duration: "INTERVAL"}


def quote_identifier(name: str) -> str:
    """Return `name` as a delimited identifier."""
    return '"' + name.replace('"', '""') + '"'


def format_literals(values: pl.Series) -> pl.Series:
    """Return the SQL literal of each text, number, Boolean or time. Null stays null.

    >>> format_literals(pl.Series(["it's", None])).to_list()
    ["'it''s'", None]
    """
    return values.alias("value").to_frame().select(_build_literal(values.dtype)).to_series()


def _build_literal(dtype: pl.DataType) -> pl.Expr:
    if is_text(dtype):
        return "'" + _VALUE.cast(pl.String).str.replace_all("'", "''", literal=True) + "'"
    if dtype.is_float():
        text = _VALUE.cast(pl.Float64).cast(pl.String)
        return (
            pl.when(~_VALUE.is_finite())
            .then("CAST('" + text + "' AS DOUBLE)")
            .when(text.str.contains("e") | (text.str.len_bytes() <= _MAX_DECIMAL_LITERAL_LENGTH))
            .then(text)
            .otherwise(text + "e0")
        )
    if dtype == pl.Date:
        return "DATE '" + _VALUE.dt.to_string("%Y-%m-%d") + "'"
    if isinstance(dtype, pl.Datetime):
        return _build_timestamp_literal(dtype)
    if isinstance(dtype, pl.Duration):
        return _build_interval_literal()
    if dtype.is_numeric() or dtype == pl.Boolean:
        return _VALUE.cast(pl.String).str.to_uppercase()
    raise TypeError(f"SQL export supports text, numbers, Booleans and times; got {dtype}.")


def _build_timestamp_literal(dtype: pl.Datetime) -> pl.Expr:
    pattern = "%Y-%m-%d %H:%M:%S%.f"
    if dtype.time_zone is not None:
        text = _VALUE.dt.convert_time_zone("UTC").dt.cast_time_unit("us").dt.to_string(pattern)
        return "TIMESTAMPTZ '" + text + "+00:00'"
    text = _VALUE.dt.to_string(pattern)
    if dtype.time_unit == "ns":  # Polars would truncate the column to the literal's microseconds
        return "CAST('" + text + "' AS TIMESTAMP(9))"
    return "TIMESTAMP '" + text + "'"


def _build_interval_literal() -> pl.Expr:
    microseconds = _VALUE.dt.total_microseconds()
    magnitude = microseconds.abs()
    parts = {
        "days": magnitude // 86_400_000_000,
        "seconds": magnitude // 1_000_000 % 86_400,
        "microseconds": magnitude % 1_000_000,
    }
    terms = (
        pl.when((count > 0) | ((magnitude == 0) & (unit == "seconds"))).then(
            count.cast(pl.String) + f" {unit}"
        )
        for unit, count in parts.items()
    )
    interval = "INTERVAL '" + pl.concat_str(terms, separator=" ", ignore_nulls=True) + "'"
    # Polars accepts no minus sign in or before an interval.
    return (
        pl.when(microseconds < 0)
        .then("(" + interval + " * -1)")
        .when(microseconds >= 0)
        .then(interval)
    )


class SqlColumn(NamedTuple):
    """A column, or one element of an Array column, as an SQL operand."""

    expression: str
    dtype: pl.DataType

    def format_is_missing(self) -> str:
        """Return the predicate for null or NaN."""
        is_null = f"{self.expression} IS NULL"
        return f"({is_null} OR {self.expression} = {_NAN})" if self.dtype.is_float() else is_null

    def format_is_present(self) -> str:
        """Return the predicate for neither null nor NaN."""
        return f"{self.expression} {f'<> {_NAN}' if self.dtype.is_float() else 'IS NOT NULL'}"

    def format_ranges(
        self, lower: pl.Series, upper: pl.Series, closed: Literal["left", "right"] = "right"
    ) -> pl.Series:
        """Return a predicate for each interval. A null bound is open. No missing value matches.

        The bounds of a time column must have the column's dtype.

        >>> age = SqlColumn('"age"', pl.Int64())
        >>> age.format_ranges(pl.Series([None, 30]), pl.Series([30, 50])).to_list()
        ['"age" <= 30', '"age" > 30 AND "age" <= 50']
        """
        lower_operator, upper_operator = (">", "<=") if closed == "right" else (">=", "<")
        above = f"{self.expression} {lower_operator} " + pl.col("lower")
        below = f"{self.expression} {upper_operator} " + pl.col("upper")
        # NaN is greater than every number in both engines, so an upper bound excludes it.
        needs_presence = pl.col("upper").is_null() & (
            pl.col("lower").is_null() | self.dtype.is_float()
        )
        is_present = pl.when(needs_presence).then(pl.lit(self.format_is_present()))
        bounds = pl.DataFrame({"lower": format_literals(lower), "upper": format_literals(upper)})
        predicate = pl.concat_str(above, below, is_present, separator=" AND ", ignore_nulls=True)
        return bounds.select(sql=predicate).to_series()

    def format_equalities(self, values: pl.Series) -> pl.Series:
        """Return a predicate for each value: the column equals it."""
        return f"{self.expression} = " + format_literals(values)

    def format_memberships(self, value_lists: pl.Series, *, negate: bool = False) -> pl.Series:
        """Return a predicate for each list: the value is in it, or with `negate` is not.

        No missing value matches. The lists must contain no missing value.

        >>> sky = SqlColumn('"sky"', pl.String())
        >>> sky.format_memberships(pl.Series([["sun"], ["sun", "rain"]])).to_list()
        ['"sky" = \\'sun\\'', '"sky" IN (\\'sun\\', \\'rain\\')']
        """
        literal = _build_literal(get_leaf_dtype(value_lists.dtype))
        elements = value_lists.alias("value").to_frame().with_row_index()
        literals = (
            elements.explode("value", empty_as_null=True)
            .select("index", value=literal)
            .group_by("index", maintain_order=True)
            .agg(_VALUE.str.join(", "), count=_VALUE.count())
        )
        equals, is_in = ("<>", "NOT IN") if negate else ("=", "IN")
        suffix = f" AND {self.format_is_present()}" if negate and self.dtype.is_float() else ""
        predicate = (
            pl.when(pl.col("count") == 0)
            .then(pl.lit(self.format_is_present() if negate else "FALSE"))
            .when(pl.col("count") == 1)
            .then(f"{self.expression} {equals} " + _VALUE + suffix)
            .otherwise(f"{self.expression} {is_in} (" + _VALUE + ")" + suffix)
        )
        return literals.select(sql=predicate).to_series()

    def include_missing(self, predicates: pl.Series) -> pl.Series:
        """Extend each of `predicates` to the rows in which this column is missing."""
        return "(" + predicates + f" OR {self.format_is_missing()})"


def substitute_operand(predicate: pl.Expr, operand: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Replace `OPERAND_PLACEHOLDER` in each predicate, which for text must be one comparison."""
    if is_text(dtype):  # a literal may contain the placeholder too
        return operand + predicate.str.strip_prefix(OPERAND_PLACEHOLDER)
    return predicate.str.split(OPERAND_PLACEHOLDER).list.join(operand)


def build_sql_columns(schema: pl.Schema) -> dict[str, SqlColumn]:
    """Return the operand of each feature of `schema`, by the names of `list_feature_names`."""
    columns: dict[str, SqlColumn] = {}
    for name, dtype in schema.items():
        expression, leaf_dtype = quote_identifier(name), get_leaf_dtype(dtype)
        if isinstance(dtype, pl.Array):
            # Polars indexes lists but not arrays.
            element_type = _get_element_type(leaf_dtype)
            expression = f"CAST({expression} AS {element_type}{'[]' * len(dtype.shape)})"
            indices = np.ndindex(dtype.shape)
            expressions = [expression + "".join(f"[{i + 1}]" for i in index) for index in indices]
        elif dtype.is_float() and dtype != pl.Float64:
            expressions = [f"CAST({expression} AS DOUBLE)"]  # Polars would round the literal
        elif isinstance(dtype, pl.Datetime) and dtype.time_zone is not None:
            expressions = [f"CAST({expression} AS TIMESTAMPTZ)"]  # Polars requires equal zones
        else:
            expressions = [expression]
        names = list_feature_names(pl.Schema({name: dtype}))
        columns |= {name: SqlColumn(text, leaf_dtype) for name, text in zip(names, expressions)}
    return columns


def _get_element_type(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Decimal):
        return f"DECIMAL(38, {dtype.scale})"
    if isinstance(dtype, pl.Datetime):
        naive_type = "TIMESTAMP(9)" if dtype.time_unit == "ns" else "TIMESTAMP"
        return naive_type if dtype.time_zone is None else "TIMESTAMPTZ"
    if dtype.is_integer():
        return "HUGEINT"
    return _ELEMENT_TYPES.get(dtype.base_type(), "DOUBLE")
