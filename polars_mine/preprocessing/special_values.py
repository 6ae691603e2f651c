"""Special values, such as the code -999, which are excluded from the fit and get their own bins."""

import math
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any

import polars as pl

from polars_mine.core.bins import is_indexed_bins, strip_bin_index
from polars_mine.core.dtypes import is_text
from polars_mine.core.origins import get_ticks_per_unit
from polars_mine.preprocessing.bin_labels import format_times
from polars_mine.preprocessing.bin_search import MAX_INT128
from polars_mine.preprocessing.given_edges import Edge, cast_temporal_edges, convert_to_fraction
from polars_mine.preprocessing.nominal_bins import format_value_sets

SpecialValue = Edge | str


def check_special_values(values: object) -> None:
    types = Real | Decimal | date | timedelta | str
    if not isinstance(values, tuple) or not all(isinstance(value, types) for value in values):
        raise TypeError(
            f"`special_values` must be a list of numbers, times or strings; got {values!r}. "
            "Null and NaN are always binned separately."
        )
    if any(value != value for value in values):
        raise ValueError("`special_values` must not contain NaN, which is missing and gives null.")


def select_special_values(values: Sequence[Any] | None, dtype: pl.DataType) -> list[Any]:
    """Return the distinct `values` whose type is comparable with a column of `dtype`."""
    return [value for value in dict.fromkeys(values or ()) if _is_comparable(value, dtype)]


def _is_comparable(value: object, dtype: pl.DataType) -> bool:
    if isinstance(value, str):
        return is_text(dtype)
    if isinstance(value, date):
        return dtype == pl.Datetime or (dtype == pl.Date and not isinstance(value, datetime))
    if isinstance(value, timedelta):
        return dtype == pl.Duration
    return dtype.is_numeric() or dtype == pl.Boolean


def format_special_value(value: Any) -> str:
    if isinstance(value, str):
        return str(pl.select(format_value_sets(pl.lit([value]))).item())
    if isinstance(value, date | timedelta):
        return str(format_times(pl.Series([value])).item())
    return str(value).removesuffix(".0")


def find_special_indices(source: pl.Expr, dtype: pl.DataType, values: Sequence[Any]) -> pl.Expr:
    """Return each row's index in `values`, from `select_special_values`, or null."""
    return pl.coalesce(
        pl.when(_match_value(source, dtype, value)).then(pl.lit(index, pl.UInt32))
        for index, value in enumerate(values)
    )


def mask_special_values(source: pl.Expr, dtype: pl.DataType, values: Sequence[Any]) -> pl.Expr:
    """Return `source` with null in place of `values`."""
    if not values:
        return source
    return pl.when(find_special_indices(source, dtype, values).is_null()).then(source)


def _match_value(source: pl.Expr, dtype: pl.DataType, value: Any) -> pl.Expr:
    if is_text(dtype):
        text = strip_bin_index(source) if is_indexed_bins(dtype) else source.cast(pl.String)
        return text.eq(value)
    if dtype.is_float():
        # A Float32 matches the value that it prints as, unless that value overflows to infinity.
        rounded = pl.Series([float(value)]).cast(dtype).item()
        return source.eq(rounded) & (math.isinf(rounded) == math.isinf(value))
    if dtype.is_temporal():
        low, high = (
            cast_temporal_edges("special_values", dtype, [value], rounds_down).to_physical().item()
            for rounds_down in (True, False)
        )
        ticks = Fraction(low + high, 2)
    elif abs(value) < MAX_INT128:
        ticks = convert_to_fraction(value) * get_ticks_per_unit(dtype)
    else:
        ticks = Fraction(MAX_INT128)
    if not ticks.is_integer() or abs(ticks) >= MAX_INT128:
        return source.is_null() & False
    return source.to_physical().cast(pl.Int128, strict=False) == pl.lit(int(ticks), pl.Int128)
