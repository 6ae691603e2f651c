"""Descriptive statistics of values that are sorted within each group."""

import math

from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

# The columns of the output, which are followed by one column per percentile.
STATISTIC_NAMES = (
    *("count", "distinct", "mode", "mean", "trimmed_mean", "median", "min", "max", "range"),
    *("variance", "std", "mean_abs_deviation", "median_abs_deviation", "iqr", "skewness"),
)
_STATISTIC_COUNT = len(STATISTIC_NAMES)


@kernel_no_alloc
def describe_sorted_groups(
    values: Float64Array,
    offsets: Int64Array,
    trim: float,
    percentiles: Float64Array,
    statistics: Float64Array,
) -> None:
    """Fill `statistics`, of shape (group_count, len(STATISTIC_NAMES) + len(percentiles)).

    `values` is contiguous, without NaN, and ascending within each range of `offsets`. `statistics`
    must be NaN on entry, and undefined statistics remain NaN.
    """
    for group in range(len(offsets) - 1):
        sorted_values, row = values[offsets[group] : offsets[group + 1]], statistics[group]
        row[0] = row[1] = 0.0
        if len(sorted_values):
            for index, statistic in enumerate(_describe_group(sorted_values, trim)):
                row[index] = statistic
            for index in range(len(percentiles)):
                row[_STATISTIC_COUNT + index] = _compute_quantile(sorted_values, percentiles[index])


@jit_no_alloc
def _describe_group(sorted_values: Float64Array, trim: float) -> tuple[float, ...]:
    """Return the statistics in the order of `STATISTIC_NAMES`."""
    count, median, trim_count = (
        len(sorted_values),
        _compute_quantile(sorted_values, 0.5),
        _count_trimmed_rows(len(sorted_values), trim),
    )
    distinct_count, mode = _find_distinct_count_and_mode(sorted_values)
    # Center on the median and divide by a power of two near the range, so cubes cannot overflow.
    unit = math.pow(
        2.0, math.floor(math.log2(max(sorted_values[-1] / 2 - sorted_values[0] / 2, 1e-300)))
    )
    offset = _compute_mean_offset(sorted_values, median, unit)
    absolute_sum, square_sum, cube_sum = _sum_central_moments(sorted_values, median, unit, offset)
    variance = square_sum / (count - 1) if count > 1 else math.nan
    return (
        float(count),
        float(distinct_count),
        mode,
        median + offset * unit,
        median
        + _compute_mean_offset(sorted_values[trim_count : count - trim_count], median, unit) * unit,
        median,
        sorted_values[0],
        sorted_values[-1],
        sorted_values[-1] - sorted_values[0],
        variance * unit * unit,
        math.sqrt(variance) * unit,
        absolute_sum / count * unit,
        _select_absolute_deviation(sorted_values, median, (count + 1) // 2) / 2
        + _select_absolute_deviation(sorted_values, median, count // 2 + 1) / 2,
        _compute_quantile(sorted_values, 0.75) - _compute_quantile(sorted_values, 0.25),
        cube_sum / square_sum * math.sqrt(count / square_sum) if square_sum > 0 else math.nan,
    )


@jit_no_alloc
def _compute_quantile(sorted_values: Float64Array, fraction: float) -> float:
    position = fraction * (len(sorted_values) - 1)
    lower_index = int(position)
    half_difference = (
        sorted_values[min(lower_index + 1, len(sorted_values) - 1)] / 2
        - sorted_values[lower_index] / 2
    )
    return float(sorted_values[lower_index] + 2 * (position - lower_index) * half_difference)


@jit_inline
def _count_trimmed_rows(count: int, trim: float) -> int:
    # Compare by division, because 0.29 * 100 is slightly below 29.
    trim_count = int(trim * count + 0.5)
    return trim_count - int(trim_count / count > trim)


@jit_no_alloc
def _find_distinct_count_and_mode(sorted_values: Float64Array) -> tuple[int, float]:
    distinct_count, max_frequency, mode = 1, 1, sorted_values[0]
    for row in range(1, len(sorted_values)):
        distinct_count += int(sorted_values[row] != sorted_values[row - 1])
        if sorted_values[row] == sorted_values[row - max_frequency]:
            max_frequency, mode = max_frequency + 1, sorted_values[row]
    return distinct_count, mode


@jit_no_alloc
def _compute_mean_offset(sorted_values: Float64Array, origin: float, unit: float) -> float:
    total, scale = 0.0, 1 / unit
    for value in sorted_values:
        total += (value - origin) * scale
    return total / len(sorted_values)


@jit_no_alloc
def _sum_central_moments(
    sorted_values: Float64Array, origin: float, unit: float, offset: float
) -> tuple[float, float, float]:
    """Return the sums of the absolute, squared and cubed deviations."""
    absolute_sum, square_sum, cube_sum, scale = 0.0, 0.0, 0.0, 1 / unit
    for value in sorted_values:
        deviation = (value - origin) * scale - offset
        absolute_sum += abs(deviation)
        square_sum += deviation * deviation
        cube_sum += deviation * deviation * deviation
    return absolute_sum, square_sum, cube_sum


@jit_no_alloc
def _select_absolute_deviation(sorted_values: Float64Array, median: float, k: int) -> float:
    """Return the `k`-th smallest absolute deviation. The `k` nearest values are contiguous."""
    low, high = 0, len(sorted_values) - k
    while low < high:
        start = (low + high) // 2
        if median - sorted_values[start] > sorted_values[start + k] - median:
            low = start + 1
        else:
            high = start
    return float(max(median - sorted_values[low], sorted_values[low + k - 1] - median))
