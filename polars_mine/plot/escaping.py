"""Escapes the text of a finished chart, so that every output format treats it as text."""

from typing import Any

import altair as alt
import polars as pl

from polars_mine.core.dtypes import is_text
from polars_mine.plot.text import escape_text


def escape_strings(node: Any) -> Any:
    """Apply `escape_text` to every string and table below `node`, a chart or a part of one.

    Altair objects are modified in place. Tables and scale domains are escaped alike, so they
    still match.
    """
    if isinstance(node, str):
        return escape_text(node)
    if isinstance(node, pl.DataFrame):
        return node.with_columns(_escape_column(series) for series in node if is_text(series.dtype))
    if isinstance(node, list | tuple):
        return type(node)(map(escape_strings, node))
    if isinstance(node, dict):
        return {key: escape_strings(value) for key, value in node.items()}
    if isinstance(node, alt.SchemaBase):
        node._kwds.update(escape_strings(node._kwds))
    return node


def _escape_column(series: pl.Series) -> pl.Series:
    strings = series.cast(pl.String)
    replacements = {
        value: escaped
        for value in strings.drop_nulls().unique()
        if (escaped := escape_text(value)) != value
    }
    return strings.replace(replacements) if replacements else series
