"""The `sample` option of verbs whose time is quadratic in the row count."""

import numpy as np

from polars_mine.core.groups import compute_group_ids
from polars_mine.core.validation import check_integer
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.kernels.statistics.row_sampling import flag_sample


def check_sample(sample: object, seed: object, minimum: int = 2) -> None:
    check_integer("sample", sample, minimum=minimum, optional=True)
    check_integer("seed", seed, minimum=0)


def sample_row_indices(group_offsets: Int64Array, sample: int | None, seed: int) -> Int64Array:
    """Return the ascending indices of up to `sample` rows per group, or of all rows if None."""
    sample_mask = np.ones(group_offsets[-1], np.bool_)
    if sample is not None:
        flag_sample(group_offsets, int(sample), int(seed), sample_mask)
    return np.flatnonzero(sample_mask)


def sample_by_priority(
    group_offsets: Int64Array, weights: Float64Array, sample: int, rng: np.random.Generator
) -> tuple[Int64Array, Float64Array]:
    """Return the ascending indices of up to `sample` rows per group, and their adjusted weights.

    This is priority sampling (Duffield, Lund and Thorup, 2007): heavy rows are almost certain to be
    drawn, and a weighted sum over the sample is an unbiased estimate of that over all rows.
    """
    sizes, group_ids = np.diff(group_offsets), compute_group_ids(group_offsets)
    ranks = np.arange(len(weights)) - group_offsets[group_ids]
    priorities = weights / (1 - rng.random(sizes.max(initial=0)))[ranks]
    order = np.lexsort((-priorities, group_ids))
    thresholds = np.zeros(len(sizes))
    thresholds[sizes > sample] = priorities[order[ranks == sample]]
    indices = np.sort(order[ranks < sample])
    return indices, np.maximum(weights[indices], thresholds[group_ids[indices]])
