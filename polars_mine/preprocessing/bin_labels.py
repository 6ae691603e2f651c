"""Formats interval labels for bins, with the fewest digits that separate the fitted values."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_mine.core.bins import add_bin_index
from polars_mine.core.numeric import get_ticks_per_day
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.preprocessing.bin_edges import BinEdges

_TIME_UNITS_PER_DAY = (1, 1440, 86_400, 86_400e3, 86_400e6)
EXACT_EDGE_COLUMN = pl.DataFrame(schema={"exact_left": pl.Int128})  # null for all other bins


def build_numeric_bins(
    columns: Sequence[str], edges: Sequence[BinEdges], is_right_closed: bool
) -> pl.DataFrame:
    """Return "group", "column", "left", "display_edge" and "text" for numeric columns.

    An edge is displayed with four significant digits, or with more where that is needed to keep
    every fitted value inside its label and the label close to the edge. Distinct edges therefore
    have distinct text.
    """
    all_edges = BinEdges(*(np.concatenate(field_arrays) for field_arrays in zip(*edges)))
    display_edges, pending_indices = (
        all_edges.left.copy(),
        np.flatnonzero(np.isfinite(all_edges.left)),
    )
    # An edge within rounding error of a short decimal, such as 12.345 or 0, keeps its digits.
    for digits, tolerance in (
        (0, 1e-9),
        (6, 1e-9),
        *((digit_count, 0.01) for digit_count in range(4, 17)),
    ):
        if len(pending_indices):
            pending_edges = BinEdges(*(field[pending_indices] for field in all_edges))  # type: ignore[arg-type]
            rounded = _round_to_digits(pending_edges.left, digits)
            is_valid = _is_valid_rounding(rounded, pending_edges, tolerance, is_right_closed)
            display_edges[pending_indices[is_valid]], pending_indices = (
                rounded[is_valid],
                pending_indices[~is_valid],
            )
    # Snap the edge to its display value, so that a new value equal to the label is in the bin.
    left = np.where(
        np.isclose(display_edges, all_edges.left, rtol=1e-15, atol=0), display_edges, all_edges.left
    )
    names = pl.Series(columns).gather(
        np.repeat(range(len(edges)), [len(column_edges.left) for column_edges in edges])
    )
    table = {"group": all_edges.group, "column": names, "left": left, "display_edge": display_edges}
    return pl.DataFrame(table).with_columns(text=format_number(pl.col("display_edge")))


def _round_to_digits(numbers: Float64Array, digits: int) -> Float64Array:
    if not digits:
        return np.zeros(len(numbers))
    magnitude = np.floor(np.log10(np.maximum(np.abs(numbers), 1e-290)))
    exponent = magnitude - digits + 1
    exponent[(exponent > 0) & (magnitude < 12)] = 0  # rounding integer digits saves no text
    decimal_components = pl.DataFrame(
        {"whole": np.round(numbers / 10**exponent), "exponent": exponent}
    )
    # Parsing finds the float nearest to a decimal, which multiplying by a power of ten can miss.
    decimal = pl.concat_str(pl.all().cast(pl.Int64), separator="e").cast(pl.Float64)
    return decimal_components.select(decimal).to_series().to_numpy()


def _is_valid_rounding(
    candidate: Float64Array, edges: BinEdges, tolerance: float, is_right_closed: bool
) -> Any:
    is_close = np.abs(candidate - edges.left) <= tolerance * edges.min_adjacent_width
    if is_right_closed:
        return is_close & (edges.value_below <= candidate) & (candidate < edges.value_above)
    return is_close & (edges.value_below < candidate) & (candidate <= edges.value_above)


def format_number(number: pl.Expr) -> pl.Expr:
    return (number + 0.0).cast(pl.String).str.strip_suffix(".0")


def build_temporal_bins(
    name: str,
    edges: BinEdges,
    dtype: pl.DataType,
    is_right_closed: bool,
    origins: Int64Array | None = None,
) -> pl.DataFrame:
    """Return the table of `build_numeric_bins`, with edges moved to a nearby round time.

    With `origins`, in ticks for each group, `edges` are relative and the result has "exact_left".
    """
    is_inner_edge = np.isfinite(edges.left)
    whole_edges = np.floor(edges.left) if is_right_closed else np.ceil(edges.left)
    edges = edges._replace(left=np.where(is_inner_edge, whole_edges, 0))
    ticks = edges.left.astype(np.int64)
    for resolution in _iter_time_resolutions(dtype):
        rounded = np.ceil(edges.left / resolution - 0.5).astype(np.int64) * resolution
        ticks = np.where(
            _is_valid_rounding(rounded.astype(np.float64), edges, 0.05, is_right_closed),
            rounded,
            ticks,
        )
    if origins is not None:
        ticks = ticks + origins[edges.group]
    times = pl.Series(ticks).cast(dtype)
    left = np.where(is_inner_edge, ticks, -np.inf)
    table = pl.DataFrame({"group": edges.group, "column": name, "left": left, "display_edge": left})
    exact_left = pl.when(pl.Series(is_inner_edge)).then(pl.Series(ticks).cast(pl.Int128))
    if origins is not None:
        table = table.with_columns(exact_left=exact_left)
    # Drop edges that were rounded to the same tick.
    is_distinct = pl.struct("group", exact_left.alias("ticks")).is_first_distinct()
    return table.with_columns(text=format_times(times)).filter(is_distinct)


def _iter_time_resolutions(dtype: pl.DataType) -> Iterator[int]:
    """Yield the ticks per microsecond, millisecond, second, minute and day."""
    sizes = (
        get_ticks_per_day(dtype) / units_per_day for units_per_day in reversed(_TIME_UNITS_PER_DAY)
    )
    return (round(size) for size in sizes if size > 1)


def format_times(times: pl.Series) -> pl.Series:
    if not isinstance(times.dtype, pl.Datetime):
        return times.dt.to_string("polars" if times.dtype == pl.Duration else "iso")
    # The UTC offset disambiguates the repeated hour at the end of daylight saving time.
    needs_utc_offset = times.dtype.time_zone not in (None, "UTC")
    text = times.dt.to_string("%F %T%.f" + "%:z" * needs_utc_offset)
    return text.str.replace(r" 00:00:00([+-].*)?$", "").str.replace(
        r"( \d+:\d+):00($|[+-])", "$1$2"
    )


def label_bins(
    bin_tables: Iterable[pl.DataFrame], names: Sequence[str] | bool, is_right_closed: bool
) -> pl.DataFrame:
    """Add each bin's "label", and a "code" that numbers each column's labels in order."""
    is_first_bin = pl.col("left") == -np.inf
    is_last_bin = is_first_bin.shift(-1, fill_value=True)
    row = pl.int_range(pl.len())
    index = row - pl.when(is_first_bin).then(row).forward_fill()
    code = index
    if isinstance(names, bool):
        start = pl.when(is_first_bin).then(pl.lit("-inf")).otherwise("text")
        end = pl.when(is_last_bin).then(pl.lit("inf")).otherwise(pl.col("text").shift(-1))
        label = pl.format("({}, {}]" if is_right_closed else "[{}, {})", start, end)
    else:
        label, code = _select_names(names, index, pl.when(is_last_bin).then(index).backward_fill())
    right = pl.when(is_last_bin).then(np.inf).otherwise(pl.col("display_edge").shift(-1))
    bins = pl.concat([*bin_tables, EXACT_EDGE_COLUMN], how="diagonal").with_columns(
        label=label, right=right, code=code
    )
    if names is True and bins["group"].n_unique() > 1:  # the groups share one ordered set of labels
        bins = bins.with_columns(
            code=pl.struct("display_edge", "right").rank("dense").over("column") - 1
        )
    return _select_bin_columns(bins)


def label_nominal_bins(bins: pl.DataFrame, names: Sequence[str] | bool) -> pl.DataFrame:
    """Like `label_bins`, for sets of categories, which have an index in "bin" and a "text"."""
    index = pl.col("bin").cast(pl.Int64)
    label, code = pl.col("text"), index
    if names is True:  # the groups share one set of labels
        first_index = index.min().over("column", "text")
        code = pl.struct(first_index, "text").rank("dense").over("column") - 1
    elif names is not False:
        label, code = _select_names(names, index, index.max().over("column", "group"))
    no_edges = {"left": pl.lit(None, pl.Float64), "exact_left": pl.lit(None, pl.Int128)}
    return _select_bin_columns(bins.with_columns(label=label, code=code, **no_edges))


def _select_names(
    names: Sequence[str], index: pl.Expr, last_index: pl.Expr
) -> tuple[pl.Expr, pl.Expr]:
    """Return each bin's name and its code. Fewer bins than `names` are spaced evenly over them."""
    divisor = last_index.clip(lower_bound=1)
    name_index = (2 * index * (len(names) - 1) + divisor) // (2 * divisor)
    labels = pl.Series(names, dtype=pl.Enum(list(dict.fromkeys(names))))
    label = pl.lit(labels).gather(name_index)
    return label.cast(pl.String), label.to_physical()


def _select_bin_columns(bins: pl.DataFrame) -> pl.DataFrame:
    return bins.select(
        pl.col("group").cast(pl.UInt32),
        "column",
        "left",
        "label",
        pl.col("code").cast(pl.UInt32),
        "exact_left",
    )


def format_indexed_labels(bins: pl.DataFrame) -> pl.Series:
    """Return the label of each of one column's bins, prefixed by its index within its group."""
    sizes = np.bincount(bins["group"])
    last_index = np.repeat(sizes - 1, sizes)
    index = np.arange(bins.height) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    label = add_bin_index(pl.col("label"), pl.lit(pl.Series(index)), pl.lit(pl.Series(last_index)))
    return bins.select(label).to_series()
