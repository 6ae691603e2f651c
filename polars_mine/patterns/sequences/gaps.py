"""Parses `min_gap`, `max_gap` and `window`, and converts them to ranges of event indices."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Self

import numpy as np
import polars as pl

from polars_mine.core.columns import require_column
from polars_mine.core.dtypes import get_inner_dtype
from polars_mine.core.validation import check_integer, check_number, check_option_applies
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array
from polars_mine.kernels.sequences.database import GapBounds, SequenceDatabase, find_gap_ends

Gap = float | timedelta | str

_NANOSECONDS_PER_UNIT = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": 86_400 * 10**9,
    "w": 7 * 86_400 * 10**9,
}
_DURATION_TERM = re.compile(rf"(\d+)({'|'.join(_NANOSECONDS_PER_UNIT)})")


def is_time_dtype(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal()


@dataclass(frozen=True)
class GapLimit:
    amount: Fraction  # in steps, or in the physical unit of the times
    in_steps: bool

    def find_gap_ends(
        self, database: SequenceDatabase, times: pl.Series | None, *, inclusive: bool
    ) -> UInt32Array:
        """Return, per event, the first later event past this limit (or at it, if `inclusive`)."""
        if self.in_steps or times is None:
            times = pl.int_range(len(database.sequence_ids), eager=True)
        if inclusive and not self.amount:
            return np.arange(1, len(times) + 1, dtype=np.uint32)
        if times.dtype.is_float():
            # Limits are inclusive up to rounding: 0.4 - 0.1 is within a `max_gap` of 0.3.
            sign, gap = -1 if inclusive else 1, float(self.amount)
            gap += sign * 2 * math.ulp(gap) * (not gap.is_integer())
            gap = math.nextafter(gap, -math.inf) if inclusive else gap
            values, tolerances = times.cast(pl.Float64).to_numpy(), _compute_tolerances(times)
            return find_gap_ends(values, database.sequence_starts, gap, sign * tolerances)
        ticks = math.ceil(self.amount) - 1 if inclusive else math.floor(self.amount)
        if times.dtype in (pl.Int128, pl.UInt128):
            return _find_gap_ends_128_bit(times, database.sequence_starts, ticks)
        unsigned_times = times.cast(pl.UInt64, wrap_numerical=True).to_numpy()
        return find_gap_ends(
            unsigned_times, database.sequence_starts, np.uint64(min(ticks, 2**64 - 1)), None
        )


def _compute_tolerances(times: pl.Series) -> Float64Array:
    """Return the largest rounding error of each float in its own dtype. Integers are exact."""
    values = times.to_numpy()
    rounding_errors = np.spacing(np.abs(values)).astype(np.float64) / 2
    return np.where(values == np.floor(values), 0, rounding_errors)


def _find_gap_ends_128_bit(
    times: pl.Series, sequence_starts: Int64Array, ticks: int
) -> UInt32Array:
    """Compute the kernel `find_gap_ends` for times whose differences may exceed 64 bits."""
    lengths, max_step = np.diff(sequence_starts), min(ticks + 1, 2**127 - 1)
    time_steps = times.cast(pl.Int128, wrap_numerical=True).diff()
    time_steps = time_steps.scatter(sequence_starts[:-1][lengths > 0], 0)
    # A step longer than the limit can be shortened to it. One of 2**127 or more has wrapped.
    time_steps = time_steps.set(time_steps < 0, max_step).clip(
        upper_bound=pl.lit(max_step, pl.Int128)
    )
    if time_steps.cast(pl.Float64).sum() >= 2.0**125:
        raise ValueError("`times` spans too many units to compare exactly. Use a coarser unit.")
    elapsed = time_steps.cum_sum()
    limits = elapsed + pl.Series([min(ticks, 2**126)], dtype=pl.Int128)
    gap_ends = elapsed.search_sorted(limits, "right").to_numpy()
    codes: UInt32Array = np.minimum(gap_ends, np.repeat(sequence_starts[1:], lengths)).astype(
        np.uint32
    )
    return codes


@dataclass(frozen=True)
class GapConstraints:
    times: str | None  # the time column, or None if every limit is in steps
    min_gap: GapLimit | None
    max_gap: GapLimit | None
    window: GapLimit | None

    @classmethod
    def from_options(
        cls,
        schema: pl.Schema,
        times: str | None,
        min_gap: Gap | None,
        max_gap: Gap | None,
        window: Gap | None,
        *,
        needs_times: bool = False,
    ) -> Self:
        """Validate the options against `schema`. With `needs_times`, `times` always applies."""
        options = {"min_gap": min_gap, "max_gap": max_gap, "window": window}
        durations = [name for name, gap in options.items() if isinstance(gap, timedelta | str)]
        if times is None and durations:
            if "times" not in schema:
                raise ValueError(
                    f"`{durations[0]}` is a duration, so it needs the time of each event. Name a "
                    "List column as `times`, or make one with .mine.sequences(..., time=...)."
                )
            times = "times"
        dtype = None if times is None else get_time_dtype(schema, times)
        limits = [
            None if gap is None else _parse_limit(name, gap, dtype) for name, gap in options.items()
        ]
        min_limit, max_limit, _ = limits
        if (
            min_limit
            and max_limit
            and min_limit.in_steps == max_limit.in_steps
            and min_limit.amount > max_limit.amount
        ):
            raise ValueError(
                f"`min_gap` must be at most `max_gap`; got {min_gap!r} and {max_gap!r}."
            )
        uses_times = any(limit and not limit.in_steps for limit in limits)
        requires = (
            'a `min_gap`, `max_gap` or `window` in time (a duration such as "3d" on temporal '
            "times, where a number counts steps)"
        )
        check_option_applies("times", times, applies=uses_times or needs_times, requires=requires)
        return cls(times if uses_times else None, *limits)

    @property
    def has_upper_bound(self) -> bool:
        """Whether a later occurrence of a pattern can have extensions that the earliest lacks."""
        return bool(self.max_gap or self.window)

    def compute_bounds(self, database: SequenceDatabase, times: pl.Series | None) -> GapBounds:
        sequence_stop = database.sequence_starts[1:].astype(np.uint32)[database.sequence_ids]
        next_stop, window_stop = (
            limit.find_gap_ends(database, times, inclusive=False) if limit else sequence_stop
            for limit in (self.max_gap, self.window)
        )
        if self.min_gap:
            next_start = self.min_gap.find_gap_ends(database, times, inclusive=True)
        else:
            next_start = np.arange(1, len(sequence_stop) + 1, dtype=np.uint32)
        return GapBounds(next_start, next_stop, window_stop)


def get_time_dtype(schema: pl.Schema, name: str) -> pl.DataType:
    dtype = require_column(schema, name, "times")
    if not isinstance(dtype, pl.List | pl.Array) or not is_time_dtype(get_inner_dtype(dtype)):
        raise TypeError(
            f'`times` needs a List of numbers, dates or times, one per event, but "{name}" is '
            f"{dtype}. Make one with .mine.sequences(..., time=...)."
        )
    return get_inner_dtype(dtype)


def _parse_limit(name: str, gap: Gap, dtype: pl.DataType | None) -> GapLimit:
    if isinstance(gap, timedelta | str):
        if dtype is None or not dtype.is_temporal():
            raise TypeError(
                f"`{name}` is the duration {gap!r}, but the times are {dtype}. "
                "Give a number in their unit, and name their column as `times`."
            )
        return GapLimit(
            Fraction(_to_nanoseconds(name, gap), get_tick_nanoseconds(dtype)), in_steps=False
        )
    if dtype is None or dtype.is_temporal():
        if isinstance(gap, float):
            raise TypeError(
                f"`{name}` counts steps, so it must be an integer; got {gap!r}. For time, give "
                'a duration such as "30m", or name a column of numbers as `times`.'
            )
        check_integer(name, gap, minimum=0)
        return GapLimit(Fraction(int(gap)), in_steps=True)
    check_number(name, gap, minimum=0)
    exact_gap = Fraction(str(gap))  # 0.1 means a tenth where the times are Decimal
    return GapLimit(
        exact_gap * 10**dtype.scale if isinstance(dtype, pl.Decimal) else exact_gap, False
    )


def _to_nanoseconds(name: str, duration: timedelta | str) -> int:
    if isinstance(duration, timedelta) and duration >= timedelta(0):
        # A pandas Timedelta also has nanoseconds.
        return duration // timedelta(microseconds=1) * 1000 + int(
            getattr(duration, "nanoseconds", 0)
        )
    if isinstance(duration, str) and re.fullmatch(f"({_DURATION_TERM.pattern})+", duration):
        return sum(
            int(number) * _NANOSECONDS_PER_UNIT[unit]
            for number, unit in _DURATION_TERM.findall(duration)
        )
    raise ValueError(
        f'`{name}` must be a duration that is not negative, such as "1h30m", in the units '
        f"{', '.join(_NANOSECONDS_PER_UNIT)}; got {duration!r}."
    )


def get_tick_nanoseconds(dtype: pl.DataType) -> int:
    """Return the nanoseconds per physical unit of `dtype`."""
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return _NANOSECONDS_PER_UNIT[dtype.time_unit]
    return _NANOSECONDS_PER_UNIT["d" if dtype == pl.Date else "ns"]
