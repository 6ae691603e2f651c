"""Filter methods: univariate scores and redundancy removal.

Scores have shape (groups, features), with NaN where a score is undefined.
"""

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.dtypes import is_text
from polars_mine.core.encoding import encode_labels
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.origins import compute_origins, subtract_origins
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.common.segments import search_segments
from polars_mine.kernels.decision_tree.state import MISSING
from polars_mine.kernels.feature_selection.associations import (
    ASSOCIATION_DTYPE,
    SELF_REFERENCE,
    AssociationInput,
    measure_associations,
)
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, RecordArray
from polars_mine.preprocessing.bin_edges import EdgeOptions, encode_classes, fit_edges
from polars_mine.supervised.decision_tree.features import build_feature_matrix, build_vocabularies

_SIGNIFICANT_DIGITS = 12


def build_association_input(
    rows: pl.DataFrame, has_class_target: bool, groups: Groups
) -> AssociationInput:
    """Encode `rows`, which are ordered by group. The target, if any, is the last column."""
    schema = rows.schema
    is_nominal = np.array(
        [name in schema and is_text(schema[name]) for name in list_feature_names(schema)]
    )
    if has_class_target:
        target = rows.to_series(-1)
        rows = rows.with_columns(pl.Series(target.name, encode_labels(target).codes))
        is_nominal[-1] = True
    # Every score is invariant to a shift.
    if (origins := compute_origins(rows, groups)).width > 1:
        rows = subtract_origins(rows, origins, groups.ids)
    return _build_input(
        build_feature_matrix(rows, rows.schema, build_vocabularies(rows)),
        is_nominal,
        groups.offsets,
    )


def _build_input(
    values: Float64Array, is_nominal: BoolArray, offsets: Int64Array
) -> AssociationInput:
    codes = values[is_nominal]
    return AssociationInput(
        values, is_nominal, int(codes.max(initial=0, where=codes != MISSING)) + 1, offsets
    )


def discretize_features(
    matrix: AssociationInput, feature_indices: Int64Array, groups: Groups
) -> AssociationInput:
    """Bin `feature_indices` as `discretize(method="mdl")` does, and mark all features nominal."""
    values, group_ids = matrix.values.copy(), groups.ids.astype(np.int64)
    is_missing, bins = values == MISSING, np.empty(len(group_ids), np.int64)
    columns = pl.DataFrame(
        {
            str(feature): np.where(is_missing[feature], np.nan, values[feature])
            for feature in feature_indices
        }
    )
    classes = encode_classes(pl.Series(values[-1].astype(np.uint32)), groups)
    for feature, edges in zip(
        feature_indices, fit_edges(columns, groups, EdgeOptions("mdl", 2**62), classes)
    ):
        offsets = compute_offsets(np.bincount(edges.group, minlength=len(groups)))
        search_segments(edges.left, offsets, group_ids, values[feature], bins)
        np.copyto(values[feature], bins, where=~is_missing[feature])
    return _build_input(values, np.ones_like(matrix.is_nominal), matrix.offsets)


def compute_associations(
    matrix: AssociationInput, reference_features: Int64Array, is_requested: BoolArray
) -> RecordArray:
    """Measure the requested features of each group g against `reference_features[g]`."""
    associations = np.full(is_requested.shape, np.nan, ASSOCIATION_DTYPE)
    cost = 4 * np.diff(matrix.offsets) @ is_requested.sum(axis=1)
    run_on_threads(
        measure_associations,
        matrix,
        reference_features,
        is_requested,
        associations,
        task_count=is_requested.shape[1],
        cost=cost,
    )
    return associations


def compute_all_associations(
    matrix: AssociationInput, feature_count: int, *, to_target: bool
) -> RecordArray:
    """Measure the first `feature_count` features against the target, or against themselves."""
    reference_features = np.full(
        len(matrix.offsets) - 1, feature_count if to_target else SELF_REFERENCE
    )
    return compute_associations(
        matrix, reference_features, np.ones((len(reference_features), feature_count), np.bool_)
    )


def rank_by_scores(*scores: Float64Array) -> Int64Array:
    """Order each group's features by descending score; ties by the next score, then by index."""
    # Round, so that mathematically equal scores tie despite rounding error.
    decomposed_scores = (np.frexp(score) for score in reversed(scores))
    return np.lexsort(
        [
            -np.ldexp(mantissa.round(_SIGNIFICANT_DIGITS), exponent)
            for mantissa, exponent in decomposed_scores
        ]
    )


def score_nonredundancy(matrix: AssociationInput, is_eligible: BoolArray) -> Float64Array:
    """Greedily select features, each scored 1 minus its maximum correlation with earlier ones."""
    scores, is_candidate = np.where(is_eligible, 1.0, np.nan), is_eligible.copy()
    while is_candidate.any():
        best_features = _pop_best_feature(is_candidate, rank_by_scores(scores))
        scores = np.fmin(
            scores, 1 - compute_associations(matrix, best_features, is_candidate)["correlation"]
        )
    return scores


def select_top_features(
    matrix: AssociationInput,
    order: Int64Array,
    is_eligible: BoolArray,
    k: int,
    max_correlation: float | None,
) -> BoolArray:
    """Return the mask of the first `k` eligible features in `order`.

    Skip a feature whose correlation with a selected one exceeds `max_correlation`.
    """
    if max_correlation is None:
        eligible_counts = np.take_along_axis(is_eligible, order, axis=1).cumsum(axis=1)
        return is_eligible & np.take_along_axis(eligible_counts <= k, order.argsort(axis=1), axis=1)
    is_candidate, is_redundant = is_eligible.copy(), np.zeros_like(is_eligible)
    while k > 0 and is_candidate.any():
        best_features, k = _pop_best_feature(is_candidate, order), k - 1
        is_redundant |= (
            compute_associations(matrix, best_features, is_candidate)["correlation"]
            > max_correlation
        )
        is_candidate &= ~is_redundant
    return is_eligible & ~is_candidate & ~is_redundant


def _pop_best_feature(is_candidate: BoolArray, order: Int64Array) -> Int64Array:
    """Return each group's first candidate in `order`, and clear it in `is_candidate`."""
    group = np.arange(len(order))
    best_features: Int64Array = order[
        group, np.take_along_axis(is_candidate, order, axis=1).argmax(axis=1)
    ]
    is_candidate[group, best_features] = False
    return best_features
