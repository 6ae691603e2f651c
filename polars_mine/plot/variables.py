"""A numeric or temporal column of a chart, with its axis, visible range and bins."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import altair as alt
import numpy as np
import polars as pl

from polars_mine.core.dtypes import get_leaf_dtype
from polars_mine.core.numeric import get_ticks_per_day, list_feature_names, to_floats
from polars_mine.core.origins import needs_origin, subtract_exactly
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array
from polars_mine.plot import text
from polars_mine.plot.figure import Notes, format_count

_MILLISECONDS_PER_DAY = 86_400e3
_SECONDS_PER_DAY = 86_400.0
_MIN_RELATIVE_SPAN = 2.0**-40  # leaves about 4,000 Float64 values for an axis
_TAIL_FRACTION = 0.01  # of the rows at either end that may be hidden
_MIN_TAIL_RATIO = 3  # a tail this many times the central range is hidden


@dataclass(frozen=True)
class ChartVariable:
    name: str
    values: Float64Array  # dates are in milliseconds, as Vega expects
    is_date: bool = False
    is_float32: bool = False
    # A column whose values are too close together to draw has `values = (x - origin) * factor`.
    origin: float = 0.0
    factor: float = 1.0
    is_indicator: bool = False  # its means are fractions of rows

    @classmethod
    def from_columns(cls, rows: pl.DataFrame, names: Iterable[str]) -> list[Self]:
        """Return a variable for each column, and for each element of an Array column."""
        variables = []
        for series in map(rows.get_column, names):
            if (relative_variable := cls._subtract_minimum(series)) is not None:
                variables.append(relative_variable)
                continue
            dtype = series.dtype
            is_date = dtype in (pl.Date, pl.Datetime)
            suffix = " (days)" if dtype == pl.Duration else ""
            suffix += " (UTC)" if getattr(dtype, "time_zone", None) else ""
            matrix = _convert_to_milliseconds(series) if is_date else to_floats(series)
            features = list_feature_names(pl.Schema({series.name: dtype}))
            is_float32 = get_leaf_dtype(dtype) == pl.Float32
            variables += [
                cls(name + suffix, x, is_date, is_float32) for name, x in zip(features, matrix.T)
            ]
        return variables

    @classmethod
    def _subtract_minimum(cls, series: pl.Series) -> Self | None:
        """Return the differences from the minimum, or None if Vega can draw the values themselves.

        Vega holds numbers as Float64, and dates as whole milliseconds.
        """
        if series.dtype.is_nested() or series.dtype == pl.Duration or not needs_origin(series):
            return None
        minimum = series.alias("").bottom_k(1)
        origin = float(to_floats(minimum)[0, 0])
        span = subtract_exactly(series.alias("").top_k(1), minimum).item()
        is_datetime = series.dtype == pl.Datetime
        if (
            not 0
            < span
            < (1 / _SECONDS_PER_DAY if is_datetime else abs(origin) * _MIN_RELATIVE_SPAN)
        ):
            return None
        factor, relation = (_SECONDS_PER_DAY, "seconds after") if is_datetime else (1.0, "minus")
        name = f"{series.name} ({relation} {minimum.cast(pl.String).item()})"
        values = subtract_exactly(series, minimum).to_numpy() * factor
        return cls(name, values, origin=origin, factor=factor)

    def convert_to_axis(self, values: pl.Expr) -> pl.Expr:
        """Convert Float64 `values` in the verbs' units, with times in days, to axis units."""
        return (values - self.origin) * (self.factor * self.unit)

    @property
    def unit(self) -> float:
        """The axis units per verb unit: milliseconds per day for dates, otherwise 1."""
        return _MILLISECONDS_PER_DAY if self.is_date else 1.0

    @cached_property
    def limits(self) -> tuple[float, float]:
        return float(self.values.min()), float(self.values.max())

    @property
    def spans_days(self) -> bool:
        return self.limits[1] - self.limits[0] > 7 * self.unit

    def encode_position[Position: (alt.X, alt.Y)](
        self, channel: type[Position], field: str, **scale: Any
    ) -> Position:
        """Return the `channel` encoding of `field`, which holds values of this variable."""
        axis = partial(
            alt.Axis, title=text.escape_label(self.name), labelOverlap=True, labelSeparation=6
        )
        if not self.is_date:
            return channel(f"{field}:Q", axis=axis(), scale=alt.Scale(zero=False, **scale))
        date_axis = axis(format="%Y-%m-%d" if self.spans_days else "%b %d %H:%M", tickCount=5)
        return channel(f"{field}:T", axis=date_axis, scale=alt.Scale(type="utc", **scale))

    def build_tooltip(self, field: str, title: str | None = None) -> alt.Tooltip:
        name = self.name if title is None else title
        if self.is_date:
            return text.build_tooltip(
                f"{field}:T", name, timeUnit="utcyearmonthdatehoursminutesseconds"
            )
        return text.build_tooltip(f"{field}:Q", name, format=",.10~g")

    def format_value(self, value: float, digits: int = 3) -> str:
        if self.is_indicator:
            return f"{value:.0%}"
        if self.is_date:
            timestamp = np.datetime64(round(value), "ms")
            return str(np.datetime_as_string(timestamp, "D" if self.spans_days else "m"))
        # Values that are large relative to the range need more digits to differ.
        ratio = abs(value) / (self.limits[1] - self.limits[0] or math.inf)
        return text.format_number(value, min(digits + int(math.log10(max(ratio, 1))), 15))

    def compute_visible_range(
        self, notes: Notes, must_include: Iterable[float] = ()
    ) -> tuple[float, float]:
        """Return the range without extreme tails, extended to cover `must_include`."""
        required_values = [*self._trim_tails(), *must_include]
        low, high = min(required_values), max(required_values)
        self._report_hidden_rows((self.values < low) | (self.values > high), low, high, notes)
        return low, high

    def bin_values(self, max_bin_count: int, notes: Notes) -> tuple[Float64Array, Int64Array]:
        """Return round edges for up to about `max_bin_count` bins, and each row's bin, or -1."""
        low, high = self._trim_tails()
        width = (high - low) / self.unit / max_bin_count or 1.0
        width = max(width, 1e-14 * abs(high) / self.unit)  # keeps adjacent edges distinct
        if self.is_float32:
            width = max(width, 2.0**-22 * max(abs(low), abs(high)))
        if not (self.values % self.unit).any():  # integers would leave narrower bins empty
            width = max(width, 1.0)
        exponent = math.floor(math.log10(width))
        step = next(
            multiplier * 10.0**exponent
            for multiplier in (1, 2, 5, 10)
            if multiplier * 10.0**exponent >= width
        )
        first, last = (math.floor(limit / self.unit / step) for limit in (low, high))
        # Rounding puts 0.3 in the bin that starts at 0.3, though 3 * 0.1 is above it.
        edges = np.round((first - 1 + np.arange(last - first + 4.0)) * step, -exponent) * self.unit
        edges = edges.round(3) if self.is_date else edges
        # The Float32 0.7 is below the Float64 0.7, but belongs to the bin that starts there.
        bounds = edges.astype(np.float32) if self.is_float32 else edges
        start = max(int(np.searchsorted(bounds, low, "right")), 1)
        stop = min(int(np.searchsorted(bounds, high, "right")), len(edges) - 1)
        edges, bounds = edges[start - 1 : stop + 1], bounds[start - 1 : stop + 1]
        bins = np.searchsorted(bounds, self.values, "right") - 1
        bins[bins == len(edges) - 1] = -1
        self._report_hidden_rows(bins < 0, edges[0], edges[-1], notes)
        return edges, bins

    def _trim_tails(self) -> tuple[float, float]:
        minimum, maximum = self.limits
        low, high = np.quantile(
            self.values, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], method="nearest"
        ).tolist()
        max_tail_length = _MIN_TAIL_RATIO * (high - low) or math.inf
        return (
            minimum if low - minimum <= max_tail_length else low,
            maximum if maximum - high <= max_tail_length else high,
        )

    def _report_hidden_rows(
        self, is_hidden: BoolArray, low: float, high: float, notes: Notes
    ) -> None:
        if is_hidden.any():
            notes.append(
                f"Out of view: {format_count(int(is_hidden.sum()), 'row')} with {self.name} "
                f"outside {self.format_value(low)} to {self.format_value(high)}"
            )


def _convert_to_milliseconds(date_values: pl.Series) -> Float64Array:
    """Return dates of shape (rows, 1), exactly if they are whole milliseconds."""
    ticks: Int64Array = date_values.to_physical().to_numpy()[:, None]
    if date_values.dtype == pl.Date:
        return ticks.astype(np.float64) * _MILLISECONDS_PER_DAY
    ticks_per_millisecond = int(get_ticks_per_day(date_values.dtype) / _MILLISECONDS_PER_DAY)
    whole_milliseconds, remainder = np.divmod(ticks, ticks_per_millisecond)
    milliseconds: Float64Array = whole_milliseconds + remainder / ticks_per_millisecond
    return milliseconds
