"""Uniform random rows in a bounding box, as the null distribution of cluster tests."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_mine.core.groups import compute_group_ids, compute_ranks_within_groups
from polars_mine.core.numeric import check_numeric_columns
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.metrics import MetricOptions

_COORDINATE_METRICS = ("euclidean", "manhattan", "chebyshev", "minkowski", "mahalanobis")


def check_uniform_sampling(
    metric_options: MetricOptions, schema: pl.Schema, names: Sequence[str], verb: str
) -> None:
    """Raise unless every point of the bounding box is a valid row under the metric."""
    if metric_options.metric not in _COORDINATE_METRICS:
        formatted_metrics = ", ".join(f'"{metric}"' for metric in _COORDINATE_METRICS)
        raise ValueError(
            f"`{verb}` samples from the bounding box of the rows, so `metric` must be one of "
            f"{formatted_metrics}; got {metric_options.metric!r}."
        )
    check_numeric_columns(schema, names, verb)


def draw_uniform_rows(
    points: Points, offsets: Int64Array, rng: np.random.Generator
) -> Float64Array:
    """Draw `np.diff(offsets)[g]` rows uniformly from the bounding box of each group g of `points`.

    All groups use the same random numbers, so a group's rows do not depend on the other groups.
    """
    is_nonempty = np.diff(points.group_offsets) > 0
    low, high = (
        reduction.reduceat(points.rows, points.group_offsets[:-1][is_nonempty])
        for reduction in (np.minimum, np.maximum)
    )
    group_ids = compute_group_ids(offsets)
    box_indices = (np.cumsum(is_nonempty) - 1)[group_ids]
    fractions = rng.random((np.diff(offsets).max(initial=0), points.rows.shape[1]))
    ranks = compute_ranks_within_groups(group_ids)
    rows: Float64Array = low[box_indices] + (high - low)[box_indices] * fractions[ranks]
    return rows
