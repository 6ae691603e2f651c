"""P-values of subgroups, under the null hypothesis that the target is shuffled across the rows."""

import math
from collections.abc import Sequence

import numpy as np

from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.rules.hypergeometric import (
    TABLES_PER_TASK,
    UPPER_TAIL,
    compute_table_statistics,
)
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.supervised.subgroups.binning import BinnedFeature
from polars_mine.supervised.subgroups.search import count_conjunctions

_GRID_SIZE = 512
_TILTS = np.geomspace(1e-4, 1e3, 128)  # per standard deviation; each gives a valid bound


def compute_tail_probabilities(
    deviations: Float64Array, counts: Int64Array, sums: Float64Array
) -> Float64Array:
    """Return the probability that `counts` random rows have a sum of at least `sums`.

    `deviations` are the target's values minus their mean. With two distinct values this is Fisher's
    exact test. Otherwise it is Chernoff's upper bound, which holds for sampling without replacement
    (Hoeffding, 1963) and, unlike a normal approximation, for a skewed target.
    """
    low, high, row_count = deviations.min(), deviations.max(), len(deviations)
    high_count = np.count_nonzero(deviations == high)
    if high_count + np.count_nonzero(deviations == low) == row_count:
        joint_counts, p_values = np.rint((sums - counts * low) / (high - low)), np.empty(len(sums))
        margins = (np.full(len(sums), float(count)) for count in (high_count, row_count))
        run_on_threads(
            compute_table_statistics,
            (joint_counts, counts.astype(np.float64), *margins),
            UPPER_TAIL,
            p_values,
            task_count=math.ceil(len(sums) / TABLES_PER_TASK),
            cost=len(sums) * math.sqrt(row_count),
        )
        return p_values
    # Splitting each value between its two grid points preserves its mean and, by convexity, can
    # only raise the moment generating function.
    positions = (deviations - low) * (_GRID_SIZE / (high - low))
    cells = positions.astype(np.int64)
    masses = np.bincount(cells, 1 - (positions - cells), _GRID_SIZE + 2)
    masses += np.bincount(cells + 1, positions - cells, _GRID_SIZE + 2)
    occupied_cells, scale = np.flatnonzero(masses), deviations.std()
    grid = (low + occupied_cells * ((high - low) / _GRID_SIZE)) / scale
    fractions, log_bounds = masses[occupied_cells] / row_count, np.zeros(len(sums))
    # The subgroup's excess is also its complement's deficit.
    for values, sizes in ((grid, counts), (-grid, row_count - counts)):
        shifted_moments = np.exp(np.outer(_TILTS, values - values.max())) @ fractions
        cumulants = np.log(shifted_moments) + _TILTS * values.max()
        exponents = np.outer(sizes, cumulants) - np.outer(sums / scale, _TILTS)
        log_bounds = np.minimum(log_bounds, exponents.min(axis=1))
    return np.exp(log_bounds)


def adjust_for_search(
    p_values: Float64Array, lengths: Int64Array, features: Sequence[BinnedFeature], max_len: int
) -> Float64Array:
    """Apply Bonferroni's correction, with an equal share for each length (Webb, 2008)."""
    counts = count_conjunctions([len(feature.ranges) for feature in features], max_len)
    adjusted: Float64Array = p_values * counts[lengths] * np.count_nonzero(counts[1:])
    return np.minimum(adjusted, 1.0)
