"""Baskets written as text: files of list literals, and the verb `parse_items`."""

from functools import partial
from typing import Literal

import polars as pl
from polars._typing import PolarsDataType

from polars_mine.core.dtypes import is_text
from polars_mine.core.validation import check_choice, check_option_applies
from polars_mine.io.item_types import ItemType, resolve_item_dtype
from polars_mine.io.source import LINE, ParseError, TextSource
from polars_mine.io.tokenizer import FIELD, check_separator, split_fields, split_list_literals

# A parenthesis opens a literal only before a string or numbers: "(red) wine" is an item.
_LITERAL_PATTERN = (
    r"""(?s)^\s*(?:\[.*\]\s*$|\{.*\}\s*$|(?:frozen)?set\(|c?\([-\d\s,]*\)\s*$"""
    r"""|(?:[\[{]|c?\()\s*(?:u?['"]|np\.)|[\[{][-\d\s,]*$)"""
)


def scan_list_literals(source: TextSource, dtype: PolarsDataType | None) -> pl.LazyFrame:
    item_type = ItemType.from_sample(dtype, _split_lines(source.read_sample()))
    return source.scan_batches(partial(_parse_lines, item_type))


def _split_lines(lines: pl.DataFrame) -> pl.Series:
    lines = lines.with_columns(LINE.str.strip_chars().str.strip_chars_end(",;"))
    if lines["line"].str.starts_with('"').any():  # a CSV file of one column
        is_quoted = LINE.str.starts_with('"')
        fields = split_fields(
            lines.with_columns(line=pl.when(is_quoted).then(LINE).otherwise(pl.lit(""))), ","
        )
        lines = lines.with_columns(
            line=pl.when(is_quoted).then(fields.list.join(",")).otherwise(LINE)
        )
    try:
        return split_list_literals(lines)
    except ParseError as error:
        raise ParseError(
            f"{error} To skip a header, pass has_header=True. For a table with more columns, use "
            "pl.scan_csv and .mine.parse_items().",
            error.line_number,
        ) from None


def _parse_lines(item_type: ItemType, lines: pl.DataFrame) -> pl.DataFrame:
    return item_type.cast_items(_split_lines(lines), lines["line_number"]).to_frame("items")


def parse_items(
    text: pl.Expr,
    *,
    format: Literal["delimited", "list_literal"] | None = None,
    separator: str = ",",
    dtype: PolarsDataType = pl.String,
) -> pl.Expr:
    """Parse text such as `['tea', 'milk']` or `tea, milk` into a List of items.

    Parameters
    ----------
    format
        "list_literal" reads lists, sets and tuples as Python, NumPy, JSON, R and PostgreSQL print
        them, without evaluating code. "delimited" reads CSV fields. By default, a value in brackets
        is a list literal.
    separator
        The character between delimited items; " " stands for any run of whitespace.
    dtype
        The dtype of the items: String, Categorical, Enum or an integer type.

    Returns
    -------
    A List of the items in their order, without quotes and surrounding whitespace. Empty items are
    dropped, as are `None`, `null` and `nan` in a literal. A null gives null, and blank text an
    empty list. Malformed text raises an error.

    Examples
    --------
    >>> orders = pl.DataFrame({"items": ["['tea', 'milk']", "jam, tea", None]})
    >>> orders.select(pl.col("items").mine.parse_items())
    shape: (3, 1)
    ┌─────────────────┐
    │ items           │
    │ ---             │
    │ list[str]       │
    ╞═════════════════╡
    │ ["tea", "milk"] │
    │ ["jam", "tea"]  │
    │ null            │
    └─────────────────┘
    """
    if format is not None:
        check_choice("format", format, ("delimited", "list_literal"))
    check_separator(separator)
    applies, requires = format != "list_literal", 'format="delimited"'
    check_option_applies("separator", separator, default=",", applies=applies, requires=requires)
    dtype = resolve_item_dtype(dtype, "parse_items")
    return text.pipe_with_dtype(partial(_build_expression, format, separator, dtype))


def _build_expression(
    format: str | None,
    separator: str,
    dtype: PolarsDataType,
    text: pl.Expr,
    text_dtype: pl.DataType,
) -> pl.Expr:
    if not (is_text(text_dtype) or text_dtype == pl.Null):
        raise TypeError(
            f"`parse_items` needs String, Categorical or Enum values; got {text_dtype}. "
            "Cast the expression to String, unless it is a List already."
        )
    parse = partial(_parse_values, format, separator, ItemType(dtype))
    return text.cast(pl.String).map_batches(parse, pl.List(dtype), is_elementwise=True)


def _parse_values(
    format: str | None, separator: str, item_type: ItemType, text: pl.Series
) -> pl.Series:
    lines = text.alias("line").to_frame().with_row_index("line_number").drop_nulls()
    is_literal = pl.lit(False)
    if format != "delimited":
        is_literal = LINE.str.contains(r"\S" if format else _LITERAL_PATTERN)
    literals, delimited = lines.filter(is_literal), lines.filter(~is_literal)
    # A line break inside a value is whitespace, not the end of a CSV record.
    delimited = delimited.with_columns(LINE.str.replace_all(r"[\r\n]+", " "))
    try:
        parsed_frames = (
            literals.with_columns(items=split_list_literals(literals)),
            delimited.with_columns(
                items=split_fields(delimited, separator).list.filter(FIELD != "")
            ),
        )
        parsed = pl.concat(parsed_frames)
        items = item_type.cast_items(parsed["items"], parsed["line_number"])
    except ParseError as error:
        raise ValueError(f"`parse_items` failed: {error}") from None
    indices = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    return items.gather(
        indices.scatter(parsed["line_number"], pl.int_range(len(items), eager=True))
    )
