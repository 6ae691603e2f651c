"""Reference implementations of the descriptive statistics, in exact arithmetic."""

import math
import statistics
from fractions import Fraction


def is_present(value):
    return value is not None and value == value


def compute_quantile(values, fraction):
    position = Fraction(fraction) * (len(values) - 1)
    lower, upper = sorted(values)[math.floor(position)], sorted(values)[math.ceil(position)]
    return lower + (position % 1) * (upper - lower)


def describe_values(elements, trim):
    values = sorted(Fraction(element) for element in elements if is_present(element))
    n = len(values)
    counts = {"count": n, "missing": len(elements) - n, "distinct": len(set(values))}
    if not values:
        return counts | {"mode": None, "mean": None, "skewness": None}
    mean, median = statistics.mean(values), statistics.median(values)
    second_moment, third_moment = (
        statistics.mean((x - mean) ** power for x in values) for power in (2, 3)
    )
    trim_count = max(rows for rows in range(n) if rows / n <= trim)
    return counts | {
        "mode": min(statistics.multimode(values)),
        "mean": mean,
        "trimmed_mean": statistics.mean(values[trim_count : n - trim_count]),
        "median": median,
        "min": values[0],
        "p25": compute_quantile(values, 0.25),
        "p75": compute_quantile(values, 0.75),
        "max": values[-1],
        "range": values[-1] - values[0],
        "variance": statistics.variance(values) if n > 1 else None,
        "std": statistics.stdev(values) if n > 1 else None,
        "mean_abs_deviation": statistics.mean(abs(x - mean) for x in values),
        "median_abs_deviation": statistics.median(abs(x - median) for x in values),
        "iqr": compute_quantile(values, 0.75) - compute_quantile(values, 0.25),
        "skewness": third_moment / second_moment**1.5 if second_moment else None,
    }


def compute_ranks(values):
    return [sum(y < x for y in values) + Fraction(values.count(x) + 1, 2) for x in values]


def compute_covariance(xs, ys):
    x_mean, y_mean = statistics.mean(xs), statistics.mean(ys)
    return sum((x - x_mean) * (y - y_mean) for x, y in zip(xs, ys)) / (len(xs) - 1)


def compute_correlation(left, right, method):
    """Return the statistic `method`, and the number of pairwise complete rows."""
    pairs = [pair for pair in zip(left, right) if all(map(is_present, pair))]
    if len(pairs) < 2:
        return None, len(pairs)
    xs, ys = ([Fraction(element) for element in operand] for operand in zip(*pairs))
    if method == "covariance":
        return float(compute_covariance(xs, ys)), len(pairs)
    if method == "spearman":
        xs, ys = compute_ranks(xs), compute_ranks(ys)
    denominator = math.sqrt(compute_covariance(xs, xs) * compute_covariance(ys, ys))
    return compute_covariance(xs, ys) / denominator if denominator else None, len(pairs)


def compute_fourier_magnitudes(signal):
    n = len(signal)
    root_of_unity = (math.e ** (-2j * math.pi / n)) if n else 0
    frequencies = range(n // 2 + 1) if n else ()
    return [
        abs(sum(x * root_of_unity ** (k * t) for t, x in enumerate(signal))) for k in frequencies
    ]
