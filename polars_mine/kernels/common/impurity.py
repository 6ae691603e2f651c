"""Impurity measures. `counts` has shape (class_count,) and sums to `total`.

Counts may be integers or weights. The impurity is 0 if `total` is 0.
"""

import math
from typing import Any

from numpy.typing import NDArray

from polars_mine.kernels.runtime.decorators import jit_inline

ENTROPY, GINI, ERROR = 0, 1, 2


@jit_inline
def compute_x_log_x(count: float) -> float:
    """Return `count * log2(count)`.

    `total * entropy` equals this function of `total` minus its sum over the class counts, so a
    sweep can update the entropy in constant time per row.
    """
    return count * math.log2(count) if count > 0 else 0.0


@jit_inline
def compute_entropy(counts: NDArray[Any], total: float) -> float:
    """Return `-sum(p * log2(p))` over the class fractions p, in bits."""
    bits = 0.0
    for class_index in range(len(counts)):
        if counts[class_index] > 0:
            bits -= compute_x_log_x(counts[class_index] / total)
    return bits


@jit_inline
def compute_gini(counts: NDArray[Any], total: float) -> float:
    """Return `1 - sum(p ** 2)` over the class fractions p."""
    sum_of_squares = 0.0
    for class_index in range(len(counts)):
        sum_of_squares += float(counts[class_index]) * float(counts[class_index])
    return 1.0 - sum_of_squares / (float(total) * float(total)) if total > 0 else 0.0


@jit_inline
def compute_classification_error(counts: NDArray[Any], total: float) -> float:
    """Return the fraction of rows outside the majority class."""
    max_count = 0.0
    for class_index in range(len(counts)):
        max_count = max(max_count, float(counts[class_index]))
    return (total - max_count) / total if total > 0 else 0.0


@jit_inline
def compute_impurity(criterion: int, counts: NDArray[Any], total: float) -> float:
    """Return the impurity for `criterion`: `ENTROPY`, `GINI` or `ERROR`."""
    if criterion == GINI:
        return compute_gini(counts, total)
    return (
        compute_entropy(counts, total)
        if criterion == ENTROPY
        else compute_classification_error(counts, total)
    )
