"""Bins with explicit edges, from a list in the `bins` option."""

import math
from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from numbers import Rational, Real
from typing import Any

import numpy as np
import polars as pl

from polars_mine.core.origins import MAX_EXACT_INTEGER, get_ticks_per_unit
from polars_mine.preprocessing.bin_labels import format_number, format_times
from polars_mine.preprocessing.bin_search import MAX_INT128

Edge = float | Decimal | date | timedelta


def get_inner_edges(edges: Sequence[Any]) -> list[Any]:
    """Validate `edges` and drop infinite endpoints, since the outer bins are unbounded."""
    edge_types = (Real | Decimal, date, timedelta)
    if not any(all(isinstance(edge, edge_type) for edge in edges) for edge_type in edge_types):
        raise TypeError(f"`bins` must be all numbers, all dates or all durations; got {edges!r}.")
    if any(edge != edge for edge in edges) or not all(a < b for a, b in pairwise(edges)):
        raise ValueError(f"`bins` must be strictly ascending; got {edges!r}.")
    finite_edges = [edge for edge in edges if edge not in (-math.inf, math.inf)]
    if not finite_edges:
        raise ValueError(f"`bins` must be an integer or contain a finite edge; got {edges!r}.")
    return finite_edges


def build_given_bins(
    name: str, dtype: pl.DataType, edges: Sequence[Any], is_right_closed: bool
) -> pl.DataFrame:
    """Return one group's bins for a column, in the format of `build_numeric_bins`."""
    first_edge, exact_left = edges[0], None
    if dtype.is_temporal():
        times = cast_temporal_edges(name, dtype, edges, rounds_down=is_right_closed)
        comparable_edges = times.to_physical()
        left, text = comparable_edges.cast(pl.Float64), format_times(times)
        if (left.abs() >= MAX_EXACT_INTEGER).any():
            exact_left = pl.Series([None, *comparable_edges], dtype=pl.Int128)
    elif isinstance(first_edge, date | timedelta):
        raise TypeError(f'"{name}" is {dtype}, so `bins` must contain numbers; got {first_edge!r}.')
    else:
        numbers = pl.Series([float(edge) for edge in edges])
        float_texts = pl.select(format_number(pl.lit(numbers))).to_series()
        text = pl.Series(map(_format_edge, edges, float_texts), dtype=pl.String)
        # The Float32 0.7 is below the Float64 0.7, but belongs to the bin that starts at 0.7.
        left = numbers.cast(dtype).cast(pl.Float64) if dtype.is_float() else numbers
        comparable_edges = left if dtype.is_float() else text
    if comparable_edges.n_unique() < len(comparable_edges):
        raise ValueError(f'`bins` has edges that are equal as {dtype}, the dtype of "{name}".')
    bins = pl.DataFrame(
        {
            "column": name,
            "left": np.append(-np.inf, left.to_numpy()),
            "display_edge": np.arange(len(edges) + 1.0),  # only its order is used
            "text": [None, *text],
        }
    )
    return bins if exact_left is None else bins.with_columns(exact_left=exact_left)


def compute_given_thresholds(
    dtype: pl.DataType, edges: Sequence[Any], is_right_closed: bool
) -> pl.Series:
    """Return one group's `bin_search.compute_thresholds` for an integer or Decimal column."""
    fractions = (convert_to_fraction(edge) * get_ticks_per_unit(dtype) for edge in edges)
    ticks = (math.floor(edge) + 1 if is_right_closed else math.ceil(edge) for edge in fractions)
    clipped_ticks = (min(max(tick, -MAX_INT128), MAX_INT128) for tick in ticks)
    return pl.Series([None, *clipped_ticks], dtype=pl.Int128)


def convert_to_fraction(edge: Any) -> Fraction:
    """Return the exact value of `edge`, reading a fractional float as the decimal it prints as."""
    is_exact = isinstance(edge, Rational | Decimal) or float(edge).is_integer()
    return Fraction(edge if is_exact else str(edge))


def _format_edge(edge: Any, float_text: str) -> str:
    """Return `float_text`, unless it lacks digits of an integer or Decimal `edge`."""
    is_rounded = isinstance(edge, int | Decimal) and Decimal(float_text) != edge
    return f"{Decimal(edge):f}" if is_rounded else float_text


def cast_temporal_edges(
    name: str, dtype: pl.DataType, edges: Sequence[Any], rounds_down: bool
) -> pl.Series:
    """Cast `edges` to `dtype`, rounding those between two ticks up, or down if `rounds_down`."""
    times = pl.Series(edges, strict=False)
    supported_dtypes = (
        (dtype.base_type(), pl.Date) if dtype == pl.Datetime else (dtype.base_type(),)
    )
    time_zone = getattr(dtype, "time_zone", None)
    edge_time_zone = getattr(times.dtype, "time_zone", None)
    if times.dtype not in supported_dtypes or (edge_time_zone and not time_zone):
        raise TypeError(
            f'"{name}" is {dtype}, so `bins` must have a compatible type; got {edges[0]!r}.'
        )
    if time_zone and not edge_time_zone:
        times = times.cast(pl.Datetime).dt.replace_time_zone(time_zone)
    if not isinstance(dtype, pl.Datetime | pl.Duration) or times.dtype == pl.Date:
        return times.cast(dtype)
    ticks_per_unit, edge_ticks_per_unit = get_ticks_per_unit(dtype), get_ticks_per_unit(times.dtype)
    sign = 1 if rounds_down else -1
    ticks = [
        sign * (sign * tick * ticks_per_unit // edge_ticks_per_unit) for tick in times.to_physical()
    ]
    if max(map(abs, ticks)) >= 2**63:
        raise ValueError(f'`bins` has an edge outside the range of "{name}", which is {dtype}.')
    return pl.Series(ticks, dtype=pl.Int64).cast(dtype)
