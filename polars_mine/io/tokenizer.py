"""Splits lines into fields: CSV with the `csv` module, and list literals by their grammar."""

import ast
import csv
import json
from contextlib import suppress
from itertools import chain

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, flatten_lists, gather_list_series
from polars_mine.io.source import LINE, ParseError, reject_lines

FIELD = pl.element()
# A string of Python, JSON or ARFF.
STRING_LITERAL = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_STRING_ITEM = rf"(?:np\.str_\({STRING_LITERAL}\)|u?{STRING_LITERAL})"
_BARE_ITEM = r"""[^,'"\s\[\]{}(][^,"\[\]{}]*"""
# NumPy separates strings by whitespace alone.
_ITEM_LIST = rf"^\s*(?:{_STRING_ITEM}(?:\s*,|\s|$)\s*|{_BARE_ITEM}(?:,\s*|$))*$"
_BRACKETS = r"(?s)^(?:\[(.*)\]|\{(.*)\}|(?:frozen)?set\((?:\{(.*)\})?\)|c?\((.*)\))$"
_ELLIPSIS = r"^\.\.\.(?:\s|$)"
_NULL_LITERALS = ["None", "null", "NULL", "nan", "NaN"]


def check_separator(separator: object) -> None:
    if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
        raise ValueError(f'`separator` must be one character, such as ";"; got {separator!r}.')


def split_fields(lines: pl.DataFrame, separator: str) -> pl.Series:
    """Return the unquoted, stripped CSV fields of each line. " " stands for any whitespace."""
    text = lines["line"]
    if separator == " ":
        text = text.str.strip_chars()
        if text.str.contains(r"[^\S ]| \s").any():
            text = (text + " ").str.replace_all(r'((?:"[^"]*")*)\s+', "${1} ").str.strip_chars()
    has_quotes = text.str.contains('"', literal=True)
    # Without a quote, CSV is a plain split, which Polars does several times faster.
    if not has_quotes.any():
        fields = text.str.split(separator)
        if separator == " ":
            return fields
    else:
        fields = _parse_csv(lines.with_columns(line=text), separator)
    return fields.list.eval(FIELD.str.strip_chars())


def _parse_csv(lines: pl.DataFrame, separator: str) -> pl.Series:
    text = lines["line"].str.strip_chars_end(" ")
    if separator != " ":  # strict mode refuses spaces after a closing quote
        text = text.str.replace_all(rf'([^"]") +({pl.escape_regex(separator)})', "${1}${2}")
    records = _read_records(text.to_list(), separator)
    if records is None:
        reject_lines(
            lines,
            pl.Series([_read_records([line], separator) is None for line in text]),
            "has a quoted field that does not end at a separator on the same line. Close the "
            'quote, or write a literal quote as "" inside a quoted field.',
        )
        raise ParseError("the quotes are unbalanced.")
    offsets = compute_offsets(np.fromiter(map(len, records), np.int64, len(records)))
    fields = pl.Series(list(chain.from_iterable(records)), dtype=pl.String)
    return gather_list_series(offsets, fields, np.arange(len(fields)))


def _read_records(lines: list[str], separator: str) -> list[tuple[str, ...]] | None:
    """Return one record for each line, or None if the quotes do not allow that."""
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        records = list(map(tuple, reader))  # the garbage collector stops tracking tuples
    except csv.Error:
        return None
    return records if len(records) == len(lines) else None


def split_list_literals(lines: pl.DataFrame) -> pl.Series:
    """Return the items of each line, such as `['tea', 'milk']`, `{tea,milk}` or `[1 2]`."""
    text = lines["line"].str.strip_chars()
    # The common case needs no capture groups, which are slow.
    if (text.str.starts_with("[") & text.str.ends_with("]")).all():
        body, has_brackets = text.str.slice(1).str.head(-1), text.is_not_null()
    else:
        body, has_brackets = text.str.replace(_BRACKETS, "$1$2$3$4"), text.str.contains(_BRACKETS)
    reject_lines(
        lines,
        ~has_brackets | ~body.str.contains(_ITEM_LIST),
        "is not a flat list literal, such as ['tea', 'milk'].",
    )
    item = (
        pl.when(LINE.str.contains(r"^[-\d\s.]*$"))
        .then(pl.lit(r"\S+"))
        .otherwise(pl.lit(f"{_STRING_ITEM}|{_BARE_ITEM}"))
    )
    tokens = body.to_frame("line").select(LINE.str.extract_all(item)).to_series()
    tokens = tokens.list.eval(FIELD.str.strip_chars_end())
    if body.str.contains(r"np\.|\bu['\"]").any():
        unwrapped = FIELD.str.replace(r"(?s)^np\.\w+\((.*)\)$", "$1")
        tokens = tokens.list.eval(unwrapped.str.replace(r"^u(['\"])", "$1"))
    reject_lines(
        lines,
        tokens.list.eval(FIELD.str.contains(_ELLIPSIS)).list.any(),
        "was truncated when it was printed: items are missing.",
    )
    offsets, values = flatten_lists(tokens.list.filter(~FIELD.is_in(_NULL_LITERALS)))
    items = unquote_literals(values).str.strip_chars()
    return gather_list_series(offsets, items, np.arange(len(items))).list.filter(FIELD != "")


def unquote_literals(tokens: pl.Series) -> pl.Series:
    """Return the value of each token that is a `STRING_LITERAL`, and other tokens unchanged."""
    is_quoted = tokens.str.starts_with("'") | tokens.str.starts_with('"')
    values = tokens.str.slice(1).str.head(-1).zip_with(is_quoted, tokens)
    escaped = tokens.filter(is_quoted & tokens.str.contains("\\", literal=True)).unique()
    if escaped.is_empty():
        return values
    return tokens.replace_strict(escaped, list(map(_decode_escapes, escaped)), default=values)


def _decode_escapes(literal: str) -> str:
    with suppress(json.JSONDecodeError):  # only JSON has surrogate pairs and \/
        return str(json.loads(literal))
    try:
        return str(ast.literal_eval(literal))
    except SyntaxError:
        raise ParseError(f"the string {literal} has an invalid escape sequence.") from None
