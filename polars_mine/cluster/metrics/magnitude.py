"""Rescales distances so that their variance is within the range of Float64."""

import math

from polars_mine.kernels.neighbors.points import MINKOWSKI, Points
from polars_mine.neighbors.precision import get_coordinate_scale, scale_metric

_MAX_EXPONENT = 200


def normalize_distances(points: Points) -> tuple[Points, float]:
    """Return points whose distances are divided by a power of two, and that divisor.

    The divisor is 1 unless the coordinates are extremely large or small.
    """
    if points.metric.formula > MINKOWSKI or not points.rows.size:
        return points, 1.0
    magnitude = float(max(points.rows.max(), -points.rows.min())) / get_coordinate_scale(points)
    exponent = math.frexp(magnitude)[1]
    if abs(exponent) <= _MAX_EXPONENT:
        return points, 1.0
    divisor = math.ldexp(1.0, exponent)
    return points._replace(metric=scale_metric(points.metric, divisor)), divisor
