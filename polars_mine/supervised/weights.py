"""Row weights and class weights of predictors."""

import numpy as np
import polars as pl

from polars_mine.core.groups import Groups
from polars_mine.core.numeric import to_floats
from polars_mine.core.validation import check_choice
from polars_mine.kernels.runtime.types import Float64Array, UInt32Array

_MIN_RELATIVE_WEIGHT = 1e-50

WEIGHT_PARAMETER_DOCS = {
    "weight": "A column of non-negative row weights. A row whose weight is 0 or missing is "
    "predicted, but excluded from the fit.",
    "class_weight": '"balanced" reweights the rows so that every class has the same total weight, '
    "in the probabilities too. Use it when the class of interest is rare.",
}


def check_class_weight(class_weight: object) -> None:
    if class_weight is not None:
        check_choice("class_weight", class_weight, ["balanced"])


def read_weights(series: pl.Series) -> Float64Array:
    """Return the column `weight` as Float64, with NaN where it is missing."""
    weights = to_floats(series)[:, 0]
    if (weights < 0).any():
        raise ValueError(
            f'`weight` must not be negative, but "{series.name}" contains {np.nanmin(weights):g}. '
            "Filter those rows out, or correct them."
        )
    return weights


def compute_mean_weights(weights: Float64Array, groups: Groups) -> Float64Array:
    """Return the mean of the positive `weights` of each group, or 0 for an empty group."""
    group_ids = groups.ids
    means = np.bincount(group_ids, weights / groups.sizes[group_ids], len(groups)).astype(
        np.float64
    )
    if (weights <= _MIN_RELATIVE_WEIGHT * means[group_ids]).any():
        raise ValueError(
            f"A positive `weight` is below {_MIN_RELATIVE_WEIGHT:g} of its group's mean. "
            "Set such weights to 0."
        )
    return means


def compute_balanced_weights(
    class_codes: UInt32Array, groups: Groups, weights: Float64Array
) -> Float64Array:
    """Rescale positive `weights` so that a group's classes have equal shares of its total."""
    group_ids = groups.ids.astype(np.int64)
    keys, key_indices = np.unique(group_ids << 32 | class_codes, return_inverse=True)
    shares = np.bincount(group_ids, weights)[keys >> 32] / np.bincount(keys >> 32)[keys >> 32]
    balanced: Float64Array = weights * (shares / np.bincount(key_indices, weights))[key_indices]
    return balanced
