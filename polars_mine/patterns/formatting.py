"""The verb `format_rules`, which turns List columns into text for CSV files and spreadsheets."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from polars_mine.core.columns import ColumnNames, resolve_keys, select_column
from polars_mine.core.dtypes import get_inner_dtype, is_text
from polars_mine.core.interop import FrameLike, convert_frame
from polars_mine.patterns.items import check_item_dtype

_ITEM_COLUMNS = (
    *("antecedent", "consequent", "itemset", "pattern", "family_items"),
    *("items", "events", "item", "related_item", "because"),
)
# XlsxWriter also reads "{=...}" as a formula.
_FORMULA = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r\n]|\{=)"  # noqa: RUF001
# Codes that a spreadsheet would change: leading zeros, over 15 digits, an exponent, or a date.
_NUMERIC_CODE = r"^(?:0\d+|\d{16,}|\d+[eE][+-]?\d+|\d+[-/:]\d+(?:[-/:]\d+)?)$"


def format_rules(
    frame: pl.LazyFrame,
    *,
    item_names: Mapping[Any, str] | FrameLike | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Convert the List columns of rules, itemsets or patterns to text, ready for `write_csv`.

    Parameters
    ----------
    item_names
        A mapping from items to names, or a frame of two columns: items, then names. An item with
        several names gets its most frequent one, and an item with none is shown as it is.
    by
        The columns that the rules were grouped by. They are optional, since each row is formatted
        independently.

    Returns
    -------
    The frame with String columns in place of its Lists. Items are separated by ", " and events by
    " then ", and an item that contains a separator or a quote is quoted. An apostrophe precedes any
    text that a spreadsheet would run as a formula, and an item such as "007" that it would change.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": [[1, 2, 3], [1, 2, 3], [3]]})
    >>> rules = carts.mine.rules(min_count=2, min_len=3, consequent=3)
    >>> text = rules.mine.format_rules(item_names={1: "gin", 2: "lime", 3: "tonic"})
    >>> print(text.select("antecedent", "consequent", "count").write_csv(), end="")
    antecedent,consequent,count
    "gin, lime",tonic,2
    """
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    if not any(name in schema for name in _ITEM_COLUMNS):
        raise ValueError(
            f"`format_rules` needs one of the columns {list(_ITEM_COLUMNS)}; got {schema.names()}. "
            "Pass rules, itemsets or sequential patterns."
        )
    lookup = None if item_names is None else _build_name_lookup(item_names)
    columns = []
    for name, dtype in schema.items():
        is_item_column = name in _ITEM_COLUMNS and name not in keys
        if is_item_column and not dtype.is_nested() and lookup is None and not is_text(dtype):
            continue
        if is_item_column or dtype.is_nested():
            text = format_items(name, dtype, lookup if is_item_column else None)
            columns.append(_escape_cells(text, f"{_FORMULA}|{_NUMERIC_CODE}"))
        elif is_text(dtype):
            columns.append(_escape_cells(select_column(name).cast(pl.String), _FORMULA))
    return frame.with_columns(columns)


def format_items(name: str, dtype: pl.DataType, lookup: pl.DataFrame | None = None) -> pl.Expr:
    """Return the column `name`, which holds items, itemsets or sequences, as text."""

    def format_values(values: pl.Expr, dtype: pl.DataType, is_element: bool) -> pl.Expr:
        if isinstance(dtype, pl.List | pl.Array):
            inner_dtype = get_inner_dtype(dtype)
            lists = values.arr.to_list() if isinstance(dtype, pl.Array) else values
            elements = lists.list.eval(format_values(pl.element(), inner_dtype, True))
            return elements.list.join(" then " if inner_dtype.is_nested() else ", ")
        if dtype.is_nested():
            raise TypeError(
                f'`format_rules` cannot convert the Structs in "{name}" to text. '
                "Call .explode() and .unnest() on that column first."
            )
        text = values.dt.to_string() if dtype == pl.Duration else values.cast(pl.String)
        if lookup is not None:
            text = text.replace(lookup["item"], lookup["name"])
        if not is_element:
            return text
        quoted_text = '"' + text.str.replace_all('"', '""', literal=True) + '"'
        return pl.when(text.str.contains(r',|^"| then |^$')).then(quoted_text).otherwise(text)

    return format_values(select_column(name), dtype, False)


def _escape_cells(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.replace(pattern, "'$0")


def _build_name_lookup(item_names: Mapping[Any, str] | FrameLike) -> pl.DataFrame:
    """Return the String columns "item" and "name", with one row per item."""
    if isinstance(item_names, Mapping):
        rows = [
            (str(item), None if name is None else str(name)) for item, name in item_names.items()
        ]
        item_names = pl.DataFrame(rows, {"item": pl.String, "name": pl.String}, orient="row")
    names = convert_frame("item_names", item_names).lazy()
    schema = names.collect_schema()
    if len(schema) != 2:
        raise ValueError(
            f"`item_names` needs two columns, the items and their names; got {schema.names()}. "
            "Select those two."
        )
    check_item_dtype(schema.dtypes()[0], schema.names()[0], "format_rules")
    pairs = names.select(item=pl.nth(0).cast(pl.String), name=pl.nth(1).cast(pl.String))
    return pairs.drop_nulls().group_by("item").agg(pl.col("name").mode().min()).collect()
