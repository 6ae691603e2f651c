"""The public readers: option checks, and dispatch by `format`."""

import os
from collections.abc import Sequence
from typing import Literal

import polars as pl
from polars._typing import PolarsDataType

from polars_mine.core.validation import (
    check_boolean,
    check_choice,
    check_integer,
    check_option_applies,
)
from polars_mine.io.arff import scan_arff
from polars_mine.io.delimited import scan_delimited
from polars_mine.io.item_types import resolve_item_dtype
from polars_mine.io.literals import scan_list_literals
from polars_mine.io.source import ParseError, TextSource
from polars_mine.io.spmf import scan_cspade, scan_spmf_baskets, scan_spmf_sequences
from polars_mine.io.tokenizer import check_separator


def scan_baskets(
    path: str | os.PathLike[str],
    *,
    format: Literal["delimited", "list_literal", "spmf", "arff"] = "delimited",
    separator: str | None = None,
    has_header: bool | None = None,
    skip_lines: int = 0,
    skip_columns: int | None = None,
    comment_prefix: str | None = None,
    null_values: str | Sequence[str] | None = None,
    quoted_baskets: bool | None = None,
    dtype: PolarsDataType | None = None,
    encoding: str = "utf-8",
) -> pl.LazyFrame:
    """Lazily read a file with one basket per line.

    The first lines are read at the call to infer the options that are None, and every later line is
    checked against the inference. If the file is ambiguous, the error names the option to set.

    Parameters
    ----------
    path
        The file to read. A pipe is read into memory at the call.
    format
        "delimited" is a ragged CSV or a FIMI .dat file. "list_literal" has lines such as
        `['tea', 'milk']`. "spmf" is SPMF's transaction format, and "arff" is Weka's format.
    separator
        One character; " " stands for any run of whitespace. By default it is inferred among comma,
        semicolon, tab, vertical bar and whitespace.
    has_header
        Whether the first line holds column names. By default, an apparent header raises an error.
    skip_lines
        The number of lines to skip first, such as a title.
    skip_columns
        The number of leading fields that are not items, such as a basket id. By default, a first
        column that holds each line's number of items is skipped.
    comment_prefix
        Lines that start with this string are skipped.
    null_values
        Strings that are not items. By default, a word such as NA that pads all lines to one width.
        Anywhere else such a word is ambiguous; `[]` keeps it as an item.
    quoted_baskets
        Whether a quoted field such as "tea,milk" holds several items. By default it is one item,
        unless no line has more than one, which is ambiguous.
    dtype
        The dtype of the items. By default Int64 if all are plain integers, and otherwise String.
    encoding
        The text encoding, as for `open`.

    Returns
    -------
    A LazyFrame with the List column `items`. Quotes and the whitespace around items are removed.
    Empty fields are not items, and blank lines are not baskets.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "carts.csv")
    ...     _ = path.write_text("tea; milk\\n\\njam;;\\n")
    ...     print(pm.scan_baskets(path).collect())
    shape: (2, 1)
    ┌─────────────────┐
    │ items           │
    │ ---             │
    │ list[str]       │
    ╞═════════════════╡
    │ ["tea", "milk"] │
    │ ["jam"]         │
    └─────────────────┘
    """
    check_choice("format", format, ("delimited", "list_literal", "spmf", "arff"))
    for name, value, formats in (
        ("separator", separator, ["delimited"]),
        ("has_header", has_header, ["delimited", "list_literal"]),
        ("skip_columns", skip_columns, ["delimited", "arff"]),
        ("null_values", null_values, ["delimited"]),
        ("quoted_baskets", quoted_baskets, ["delimited"]),
    ):
        requires = " or ".join(f'format="{format_name}"' for format_name in formats)
        check_option_applies(name, value, applies=format in formats, requires=requires)
    if separator is not None:
        check_separator(separator)
    for name, flag in {"has_header": has_header, "quoted_baskets": quoted_baskets}.items():
        if flag is not None:
            check_boolean(name, flag)
    check_integer("skip_columns", skip_columns, minimum=0, optional=True)
    dtype = None if dtype is None else resolve_item_dtype(dtype, "scan_baskets")
    null_values = _normalize_null_values(null_values)
    source = TextSource.from_path(path, encoding, skip_lines, comment_prefix)
    try:
        if format == "list_literal":
            return scan_list_literals(source.skip_first_line() if has_header else source, dtype)
        if format == "spmf":
            return scan_spmf_baskets(source, dtype)
        if format == "arff":
            return scan_arff(source, skip_columns or 0, dtype)
        return scan_delimited(
            source,
            separator=separator,
            has_header=has_header,
            skip_columns=skip_columns,
            null_values=null_values,
            quoted_baskets=quoted_baskets,
            dtype=dtype,
        )
    except ParseError as error:
        raise source.locate_error(error) from None


def _normalize_null_values(null_values: str | Sequence[str] | None) -> list[str] | None:
    if null_values is None:
        return None
    values = [null_values] if isinstance(null_values, str) else null_values
    if not isinstance(values, Sequence) or not all(isinstance(value, str) for value in values):
        raise TypeError(f"`null_values` must be a string or a list of them; got {null_values!r}.")
    return list(values)


def scan_sequences(
    path: str | os.PathLike[str],
    *,
    format: Literal["spmf", "cspade"],
    separator: str | None = None,
    has_header: bool = False,
    skip_lines: int = 0,
    comment_prefix: str | None = None,
    dtype: PolarsDataType | None = None,
    encoding: str = "utf-8",
) -> pl.LazyFrame:
    """Lazily read a file of sequences.

    Parameters
    ----------
    path
        The file to read. A pipe is read into memory at the call.
    format
        "spmf" has one sequence per line, such as `1 2 -1 3 -1 -2`. Timestamps such as `<5>` add the
        column `times`. "cspade" has one event per line: sequence id, event id, item count,
        items. It gives `sequence`, `events` and `times` (the event ids), sorted by the ids.
    separator, has_header
        For "cspade": the character between fields (whitespace by default), and whether the first
        line holds column names.
    skip_lines, comment_prefix, encoding
        As for `scan_baskets`.
    dtype
        The dtype of the items. By default Int64 if all are plain integers, and otherwise String.
        SPMF's `@ITEM` names replace the ids, unless this is an integer type.

    Returns
    -------
    A LazyFrame with one row per sequence and the List(List) column `events`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "visits.txt")
    ...     _ = path.write_text("1 2 -1 3 -1 -2\\n3 -1 -2\\n")
    ...     print(pm.scan_sequences(path, format="spmf").collect())
    shape: (2, 1)
    ┌─────────────────┐
    │ events          │
    │ ---             │
    │ list[list[i64]] │
    ╞═════════════════╡
    │ [[1, 2], [3]]   │
    │ [[3]]           │
    └─────────────────┘
    """
    check_choice("format", format, ("spmf", "cspade"))
    check_boolean("has_header", has_header)
    is_cspade, requires = format == "cspade", 'format="cspade"'
    check_option_applies("separator", separator, applies=is_cspade, requires=requires)
    check_option_applies(
        "has_header", has_header, default=False, applies=is_cspade, requires=requires
    )
    if separator is not None:
        check_separator(separator)
    dtype = None if dtype is None else resolve_item_dtype(dtype, "scan_sequences")
    source = TextSource.from_path(path, encoding, skip_lines, comment_prefix)
    try:
        if format == "spmf":
            return scan_spmf_sequences(source, dtype)
        source = source.skip_first_line() if has_header else source
        return scan_cspade(source, separator or " ", dtype)
    except ParseError as error:
        raise source.locate_error(error) from None
