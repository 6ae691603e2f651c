"""Assigns values to bins, comparing them with the edges in the values' own dtype."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.expressions import mask_nan
from polars_mine.core.numeric import get_ticks_per_day
from polars_mine.core.origins import MAX_EXACT_INTEGER, get_ticks_per_unit
from polars_mine.kernels.common.segments import search_segments
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.preprocessing.bin_edges import NARROW_FLOATS, parse_shortest_decimal

MAX_INT128 = 2**127 - 1


def compute_thresholds(
    bins: pl.DataFrame, dtype: pl.DataType, fitted_dtype: pl.DataType, is_right_closed: bool
) -> pl.Series:
    """Return each bin's minimum value for a column of `dtype` that was fitted as `fitted_dtype`.

    The result is Float64, with -inf for a group's first bin. Where a Float64 comparison could be
    wrong, it is Int128 in the physical unit of `dtype`, with null for a group's first bin.
    """
    if is_right_closed:  # x > edge unless -x >= -edge
        left = pl.col("left")
        mirrored_bins = bins.select(
            pl.when(left.is_finite()).then(-left).otherwise(left),
            exact_left=0 - pl.col("exact_left"),
        )
        mirrored = compute_thresholds(mirrored_bins, dtype, fitted_dtype, is_right_closed=False)
        if not mirrored.dtype.is_float():
            return pl.select(1 - pl.lit(mirrored).clip(lower_bound=1 - MAX_INT128)).to_series()
        maxima = -mirrored.to_numpy()
        return pl.Series(np.where(maxima < np.inf, np.nextafter(maxima, np.inf), -np.inf))
    left_edges = bins["left"]
    if dtype.is_float():
        is_narrower = dtype in NARROW_FLOATS and fitted_dtype not in (dtype, pl.Float16)
        return _lower_to_narrow_floats(left_edges, dtype) if is_narrower else left_edges
    if bins["exact_left"].count():
        ticks, ticks_per_unit = bins["exact_left"], get_ticks_per_unit(fitted_dtype)
    else:
        edges = left_edges.set(left_edges.is_infinite(), None)
        is_large = (edges.abs() >= MAX_EXACT_INTEGER).any()
        if dtype.is_decimal() or not (
            is_large or get_ticks_per_day(dtype) != get_ticks_per_day(fitted_dtype)
        ):
            return left_edges
        ticks, ticks_per_unit = (
            edges.clip(-1.7e38, 1.7e38).ceil().cast(pl.Int128),
            int(get_ticks_per_day(fitted_dtype)),
        )
    ratio = Fraction(get_ticks_per_unit(dtype), ticks_per_unit)
    numerator, denominator = (pl.lit(n, pl.Int128) for n in ratio.as_integer_ratio())
    limit = MAX_INT128 // ratio.numerator
    scaled_ticks = pl.lit(ticks).clip(-limit, limit) * numerator
    return pl.select((scaled_ticks - 1) // denominator + 1).to_series()  # rounded up


def _lower_to_narrow_floats(left_edges: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Lower an edge such as 0.7 to the Float32 that prints as 0.7, which is slightly less."""
    edges, narrow_float = left_edges.to_numpy(), NARROW_FLOATS[dtype]
    with np.errstate(over="ignore"):
        nearest_floats = edges.astype(narrow_float)
    reaches_edge = parse_shortest_decimal(nearest_floats, narrow_float) >= edges
    return pl.Series(np.where(reaches_edge, np.minimum(edges, nearest_floats), edges))


def find_bin_codes(
    source: pl.Expr,
    dtype: pl.DataType,
    bins: pl.DataFrame,
    thresholds: pl.Series,
    group: pl.Expr | None,
) -> pl.Expr:
    """Return the "code" of each row's bin, or null for a missing value or a group without bins."""
    if bins.is_empty():
        return pl.when(source.is_null() & False).then(0)
    if thresholds.dtype.is_float():
        x = mask_nan(source.to_physical() if dtype.is_temporal() else source, dtype).cast(
            pl.Float64
        )
        edges = thresholds[1:]
    else:
        x, edges, thresholds = _prepare_integer_search(source, dtype, thresholds)
    is_consecutive = np.array_equal(bins["code"], np.arange(bins.height))
    if group is None and is_consecutive and thresholds.n_unique() == bins.height:
        return x.bin_intervals(edges, labels=False)
    if not edges.dtype.is_float():
        x = x.bin_intervals(edges, labels=False).cast(pl.Float64)
    pairs = pl.struct(x=x, group=pl.lit(0) if group is None else group)
    search = _GroupedBinSearch.from_bins(bins.with_columns(left=thresholds))
    return pairs.map_batches(search, pl.UInt32, is_elementwise=True)


def _prepare_integer_search(
    source: pl.Expr, dtype: pl.DataType, thresholds: pl.Series
) -> tuple[pl.Expr, pl.Series, pl.Series]:
    """Return the physical values, the distinct thresholds in their dtype, and each one's rank.

    A value reaches the threshold of rank r if it reaches at least r distinct thresholds.
    """
    physical_dtype = (
        pl.UInt8() if dtype == pl.Boolean else pl.Series(dtype=dtype).to_physical().dtype
    )
    clipped_thresholds = thresholds.clip(
        lower_bound=pl.Series(dtype=physical_dtype).lower_bound().cast(pl.Int128)
    )
    distinct_thresholds = clipped_thresholds.drop_nulls().unique().sort()
    representable_thresholds = distinct_thresholds.cast(physical_dtype, strict=False).drop_nulls()
    ranks = clipped_thresholds.rank("dense").cast(pl.Float64).fill_null(-np.inf)
    return source.to_physical().cast(physical_dtype), representable_thresholds, ranks


@dataclass(frozen=True)
class _GroupedBinSearch:
    """Finds the bin code of each (x, group) pair by binary search in the group's edges."""

    left_edges: Float64Array
    offsets: Int64Array  # the last segment is empty, and serves groups without bins
    codes: pl.Series  # starts with a null, for rows without a bin

    @classmethod
    def from_bins(cls, bins: pl.DataFrame) -> Self:
        offsets = compute_offsets(np.append(np.bincount(bins["group"]), 0))
        return cls(bins["left"].to_numpy(), offsets, bins["code"].clear(1).append(bins["code"]))

    def __call__(self, pairs: pl.Series) -> pl.Series:
        x, group = pairs.struct.unnest()
        empty_segment = len(self.offsets) - 2
        segment_indices = np.minimum(
            group.fill_null(empty_segment).to_numpy(), empty_segment, dtype=np.int64
        )
        end_indices = np.empty(len(x), np.int64)
        search_segments(self.left_edges, self.offsets, segment_indices, x.to_numpy(), end_indices)
        return self.codes.gather(end_indices * (end_indices > self.offsets[segment_indices]))
