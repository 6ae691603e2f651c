"""Reference scalers and bins, implemented directly from their definitions."""

import math
from collections import Counter
from fractions import Fraction
from itertools import pairwise

import numpy as np


def scale_values(values, method):
    x = np.array(values, dtype=float)
    if method == "log":
        return np.sign(x) * np.log(1 + np.abs(x))
    if method == "maxabs":
        return x / (np.abs(x).max() or 1)
    if x.min() == x.max():
        return np.zeros(len(x))
    if method == "rank":
        return np.array([(x < v).sum() + ((x == v).sum() - 1) / 2 for v in x]) / (len(x) - 1)
    low, median, high = np.percentile(x, [25, 50, 75])
    center, scale = {
        "zscore": (x.mean(), x.std(ddof=1)),
        "minmax": (x.min(), np.ptp(x)),
        "robust": (median, high - low or np.abs(x - median).mean()),
    }[method]
    return (x - center) / scale


def assign_quantile_bins(values, bins):
    counts = Counter(values)
    sorted_values = sorted(counts)
    if len(counts) <= bins:
        return [sorted_values.index(value) for value in values]
    sizes = sorted(counts.values(), reverse=True)
    capacity = min(
        Fraction(sum(sizes[heavy_count:]), bins - heavy_count) for heavy_count in range(bins)
    )
    cumulative_weight, bin_by_value = 0, {}
    for value in sorted_values:
        weight = min(Fraction(counts[value]), capacity)
        bin_by_value[value] = (cumulative_weight + weight / 2) // capacity
        cumulative_weight += weight
    return [bin_by_value[value] for value in values]


def compute_squared_error(values, bins):
    partitions = (
        [Fraction(v) for v, b in zip(values, bins) if b == bin_index] for bin_index in set(bins)
    )
    return sum(
        sum(v * v for v in partition) - sum(partition) ** 2 / len(partition)
        for partition in partitions
    )


def compute_min_squared_error(values, bins):
    """Return the minimum over all partitions of the sorted values, in exact arithmetic."""
    x = sorted(values)
    error = {
        (start, stop): compute_squared_error(x[start:stop], [0] * (stop - start))
        for stop in range(len(x) + 1)
        for start in range(stop + 1)
    }
    min_errors = [error[0, stop] for stop in range(len(x) + 1)]
    for _ in range(bins - 1):
        min_errors = [
            min(min_errors[i] + error[i, stop] for i in range(stop + 1))
            for stop in range(len(min_errors))
        ]
    return min_errors[-1]


def compute_min_squared_error_float64(values, bins):
    """Return the same minimum in quadratic time, for a few thousand values."""
    x = np.sort(values) - np.median(values)
    sums, squares = np.append(0, np.cumsum(x)), np.append(0, np.cumsum(x * x))
    min_errors = np.full((bins + 1, len(x) + 1), np.inf)
    min_errors[:, 0] = 0
    for stop in range(1, len(x) + 1):
        rows = np.arange(stop, 0, -1)
        error = squares[stop] - squares[:stop] - (sums[stop] - sums[:stop]) ** 2 / rows
        min_errors[1:, stop] = (min_errors[:-1, :stop] + error).min(axis=1)
    return min_errors[-1, -1]


def _compute_entropy(counts):
    total = sum(counts.values())
    return -sum(n / total * math.log2(n / total) for n in counts.values() if n)


def _find_best_split(rows):
    """Return the bits gained, the position and whether MDL accepts it; None if there is none."""
    class_counts, left, best_split = Counter(label for _, label in rows), Counter(), None
    n = len(rows)
    for cut, ((value, label), (next_value, _)) in enumerate(pairwise(rows), 1):
        left[label] += 1
        right = class_counts - left
        gain = (
            n * _compute_entropy(class_counts)
            - cut * _compute_entropy(left)
            - (n - cut) * _compute_entropy(right)
        )
        if (
            len(class_counts) > 1
            and value < next_value
            and (best_split is None or gain > best_split[0] + 1e-8)
        ):
            side_entropies = len(left) * _compute_entropy(left) + len(right) * _compute_entropy(
                right
            )
            delta = math.log2(3 ** len(class_counts) - 2) - (
                len(class_counts) * _compute_entropy(class_counts) - side_entropies
            )
            best_split = gain, cut, gain > math.log2(n - 1) + delta
    return best_split


def compute_entropy_edges(values, labels, bins=math.inf, mdl=False):
    partitions = [sorted(zip(values, labels))]
    splits = [_find_best_split(partitions[0])]
    while len(partitions) < bins:
        splittable_indices = [
            i for i, split in enumerate(splits) if split and (split[2] or not mdl)
        ]
        if not splittable_indices:
            break
        index = max(splittable_indices, key=lambda i: round(splits[i][0], 7))
        rows, cut = partitions[index], splits[index][1]
        partitions[index : index + 1] = rows[:cut], rows[cut:]
        splits[index : index + 1] = _find_best_split(rows[:cut]), _find_best_split(rows[cut:])
    return [(low[-1][0] + high[0][0]) / 2 for low, high in pairwise(partitions)]
