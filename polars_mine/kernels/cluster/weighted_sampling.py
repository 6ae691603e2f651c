"""Samples an index in proportion to its weight."""

from polars_mine.kernels.runtime.decorators import jit_fastmath, jit_inline
from polars_mine.kernels.runtime.types import Float64Array


@jit_inline
def sample_weighted(weights: Float64Array, fraction: float) -> int:
    """Return the index at `fraction` of the cumulative `weights`, or -1 if none is positive."""
    remaining_weight, selected_index = fraction * sum_values(weights), -1
    for i in range(len(weights)):
        if weights[i] > 0.0 and not remaining_weight < 0.0:
            selected_index, remaining_weight = i, remaining_weight - weights[i]
    return selected_index


@jit_fastmath
def sum_values(values: Float64Array) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total
