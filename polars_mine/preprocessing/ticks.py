"""Ticks: the physical integers of an integer, Decimal or time column."""

from typing import cast

import numpy as np
import polars as pl

from polars_mine.core.origins import MAX_EXACT_INTEGER, can_exceed_float64, get_ticks_per_unit
from polars_mine.kernels.runtime.types import Float64Array

_FLOAT64_DIGITS = 15


def needs_exact_ticks(values: pl.Series) -> bool:
    """Return whether `values` have more significant digits than Float64 preserves."""
    if not can_exceed_float64(values.dtype):
        return False
    ticks = values.alias("").to_physical()
    magnitude = max(abs(cast(int, bound or 0)) for bound in (ticks.min(), ticks.max()))
    if magnitude <= MAX_EXACT_INTEGER:
        return False
    if magnitude >= 2**127:
        raise ValueError(
            f'Column "{values.name}" contains a value of magnitude 2**127 or more, which cannot be '
            "compared exactly. Cast it to Float64 to accept rounding."
        )
    if values.dtype.is_temporal():
        return True
    resolution = pl.Series([10 ** (len(str(magnitude)) - _FLOAT64_DIGITS)], dtype=ticks.dtype)
    return (ticks % resolution != 0).any()


def round_to_ticks(values: Float64Array, dtype: pl.DataType) -> pl.Series:
    """Return `values`, with times in days, as Int128 ticks within the range of `dtype`."""
    limit = np.nextafter(2.0**63 if dtype == pl.Int64 or dtype.is_temporal() else 2.0**127, 0)
    ticks = np.round(np.nan_to_num(values) * float(get_ticks_per_unit(dtype)))
    return pl.Series(np.clip(ticks, -limit, limit)).cast(pl.Int128)


def format_ticks(ticks: pl.Expr, ticks_per_unit: int) -> pl.Expr:
    """Return `ticks / unit` as exact decimal text, where `ticks_per_unit` is a power of ten."""
    divisor = pl.lit(ticks_per_unit, pl.Int128)
    fraction = (ticks.abs() % divisor).cast(pl.String).str.zfill(len(str(ticks_per_unit)) - 1)
    sign = pl.when(ticks < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    text = pl.format("{}{}.{}", sign, ticks.abs() // divisor, fraction)
    return text.str.strip_chars_end("0").str.strip_suffix(".")


def convert_from_ticks(ticks: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Convert Int128 `ticks` to values of `dtype`. Integers stay Int128."""
    if isinstance(dtype, pl.Decimal):
        text = pl.select(format_ticks(pl.lit(ticks), 10**dtype.scale)).to_series()
        return text.cast(pl.Decimal(38, dtype.scale))
    return ticks.cast(pl.Int64).cast(dtype) if dtype.is_temporal() else ticks
