"""Detects rows that share no item, label or non-zero feature with any reference row.

Such a row is equally far from all of them, so its nearest neighbor would be an arbitrary tie.
"""

import numpy as np

from polars_mine.core.dtypes import is_text
from polars_mine.core.groups import compute_group_ids
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import BoolArray, Float64Array
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.metrics import MIXED_INPUT, NUMERIC_INPUT

_OVERLAP_METRICS = ("cosine", "jaccard", "tanimoto")
_TOLERANCE = 1e-12  # relative rounding error of a distance


def find_disjoint_rows(
    fitted_metric: FittedMetric,
    queries: Points,
    references: Points,
    nearest_distances: Float64Array,
) -> BoolArray:
    """Flag the `queries` that share nothing with any of the `references` in their group."""
    is_disjoint = nearest_distances >= _get_disjoint_distance(fitted_metric) * (1 - _TOLERANCE)
    if fitted_metric.input_kind == NUMERIC_INPUT and is_disjoint.any():
        # Signed vectors can be this far apart although they have features in common.
        group_ids = compute_group_ids(queries.group_offsets)[is_disjoint]
        is_used = np.zeros((len(references.group_offsets) - 1, references.rows.shape[1]), np.bool_)
        np.logical_or.at(is_used, compute_group_ids(references.group_offsets), references.rows != 0)
        is_shared = (queries.rows[is_disjoint] != 0) & is_used[group_ids]
        is_disjoint[is_disjoint] = ~is_shared.any(axis=1)
    return is_disjoint


def _get_disjoint_distance(fitted_metric: FittedMetric) -> float:
    """Return the distance between rows that share nothing, or NaN if the metric has none."""
    metric = fitted_metric.options.canonical_name
    if metric in (*_OVERLAP_METRICS, "matching"):
        return 1.0
    if metric == "gower" and any(map(is_text, fitted_metric.schema.dtypes())):
        return 1.0
    if metric == "hamming" and fitted_metric.input_kind == MIXED_INPUT:
        return float(fitted_metric.weights.sum())
    return np.nan
