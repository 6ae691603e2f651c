"""Fits the edges of integer, Decimal and temporal columns whose values Float64 would round.

Such edges are stored in the column "exact_left", as Int128 in the column's physical unit.
"""

from typing import cast

import numpy as np
import polars as pl

from polars_mine.core.groups import Groups
from polars_mine.core.origins import compute_origins, get_ticks_per_unit, subtract_exactly
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.preprocessing.bin_edges import EdgeOptions, EncodedTarget, fit_edges
from polars_mine.preprocessing.bin_labels import build_temporal_bins
from polars_mine.preprocessing.ticks import format_ticks

_METRIC_METHODS = ("width", "kmeans")  # the other methods depend only on the order of the values


def fit_exact_bins(
    values: pl.Series, groups: Groups, options: EdgeOptions, target: EncodedTarget | None
) -> pl.DataFrame:
    """Return the table of `build_numeric_bins` plus "exact_left". `values` are ordered by group.

    "display_edge" is the rank of each edge, because distinct edges may be equal as Float64.
    """
    name, dtype, ticks = values.name, values.dtype, values.alias("").to_physical()
    if dtype.is_temporal() or options.method in _METRIC_METHODS:
        origins = _select_origins(ticks, dtype, groups)
        row_origins = origins.gather(groups.ids) if len(groups) > 1 else origins
        if dtype.is_temporal():  # `_select_origins` rules out overflow
            differences = (ticks - row_origins).cast(pl.Float64)
        else:
            differences = subtract_exactly(ticks, row_origins)
        (edges,) = fit_edges(differences.to_frame(name), groups, options, target)
        if dtype.is_temporal():
            bins = build_temporal_bins(
                name, edges, dtype, options.is_right_closed, origins.to_numpy()
            )
            return bins.with_columns(display_edge=_rank_edges())
        distances = np.floor(edges.left) if options.is_right_closed else np.ceil(edges.left)
        left = origins.gather(edges.group).cast(pl.Int128) + _convert_to_int128(distances)
    else:
        ranks = ticks.rank("dense").cast(pl.Float64) - 1
        (edges,) = fit_edges(ranks.to_frame(name), groups, options, target)
        distinct_ticks = ticks.drop_nulls().unique().sort().cast(pl.Int128)
        value_below, value_above = (
            pl.lit(distinct_ticks.gather(edge_ranks.astype(np.int64)))
            for edge_ranks in (edges.value_below, edges.value_above)
        )
        remainder = value_below % 2 + value_above % 2 + int(not options.is_right_closed)
        midpoint = value_below // 2 + value_above // 2 + remainder // 2
        left = pl.select(pl.when(pl.Series(np.isfinite(edges.left))).then(midpoint)).to_series()
    bins = pl.DataFrame({"group": edges.group, "column": name, "exact_left": left})
    exact_left, ticks_per_unit = pl.col("exact_left"), get_ticks_per_unit(dtype)
    return bins.filter(pl.struct("group", "exact_left").is_first_distinct()).with_columns(
        left=(exact_left.cast(pl.Float64) / float(ticks_per_unit)).fill_null(-np.inf),
        display_edge=_rank_edges(),
        text=format_ticks(exact_left, ticks_per_unit),
    )


def _select_origins(ticks: pl.Series, dtype: pl.DataType, groups: Groups) -> pl.Series:
    """Return a central value of each group. For times it is a whole number of days."""
    table = compute_origins(ticks.to_frame("ticks"), groups)
    origins = table.to_series(1).fill_null(strategy="zero")
    if not dtype.is_temporal():
        return origins
    low, high, ticks_per_day = (
        cast(int, ticks.min()),
        cast(int, ticks.max()),
        get_ticks_per_unit(dtype),
    )
    overflows_int64 = high - low >= 2**62 or low < ticks_per_day - 2**63
    return origins * 0 if overflows_int64 else origins // ticks_per_day * ticks_per_day


def _convert_to_int128(values: Float64Array) -> pl.Series:
    """Return whole numbers as Int128, with null for infinity."""
    return pl.Series(values).cast(pl.Int128, strict=False)


def _rank_edges() -> pl.Expr:
    return pl.col("exact_left").rank("dense").cast(pl.Float64).fill_null(-np.inf)
