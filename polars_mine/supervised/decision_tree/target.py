"""Converts a target column to the arrays that trees grow on."""

import numpy as np
import polars as pl

from polars_mine.core.encoding import EncodedLabels
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import to_floats
from polars_mine.core.origins import compute_scale_factors
from polars_mine.kernels.decision_tree.state import TreeTarget
from polars_mine.kernels.runtime.types import Float64Array

_MIN_SCALE_FACTOR = 1e-120  # with a smaller one, the squares of ordinary residuals underflow
_MIN_TARGET_SPAN = 1e-140


def build_tree_target(
    values: pl.Series, classes: EncodedLabels | None, weights: Float64Array, groups: Groups
) -> tuple[TreeTarget, float]:
    """Return the target and its scale factor, a power of two that keeps its squares finite."""
    if classes is not None:
        return TreeTarget(classes.codes, np.empty(0), len(classes.labels), weights), 1.0
    target_values, starts = to_floats(values).ravel(), groups.offsets[:-1][groups.sizes > 0]
    spans = np.maximum.reduceat(target_values, starts) - np.minimum.reduceat(target_values, starts)
    max_span, min_span = spans.max(initial=0.0), spans.min(initial=np.inf, where=spans > 0)
    scale_factor = float(compute_scale_factors(np.array([max_span]))[0])
    if scale_factor < _MIN_SCALE_FACTOR or float(min_span) * scale_factor < _MIN_TARGET_SPAN:
        extreme_span = max_span if scale_factor < _MIN_SCALE_FACTOR else min_span
        raise ValueError(
            f'The values of the target "{values.name}" span {extreme_span:g} in one group, '
            "and Float64 cannot represent the squares. Multiply them by a constant first."
        )
    return TreeTarget(
        np.empty(0, np.uint32), target_values * scale_factor, 1, weights
    ), scale_factor
