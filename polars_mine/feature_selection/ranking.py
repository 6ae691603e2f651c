"""Scores, ranks and selects the features of every group. Arrays have shape (groups, features)."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.columns import select_schema
from polars_mine.core.encoding import encode_labels
from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import compute_complete_mask
from polars_mine.core.step import FittedState
from polars_mine.feature_selection import filters
from polars_mine.feature_selection.options import (
    BINNED_FILTERS,
    VALUE_FILTERS,
    FeatureSelectionStep,
)
from polars_mine.feature_selection.wrappers import (
    SUBSET_SEARCHES,
    SubsetScorer,
    SubsetSearchState,
    check_subset_count,
)
from polars_mine.kernels.feature_selection.associations import AssociationInput
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, RecordArray
from polars_mine.model_selection.cross_validation import FoldData
from polars_mine.model_selection.splitters import FoldSampler
from polars_mine.supervised.decision_tree.summaries import compute_importances
from polars_mine.supervised.decision_tree.thresholds import iterate_features

RANKING_SCHEMA = pl.Schema(
    {"feature": pl.String, "score": pl.Float64, "rank": pl.UInt32, "selected": pl.Boolean}
)

_DEFAULT_MAX_CORRELATION = 0.9
_BYTES_PER_VALUE, _BYTES_PER_SCORE = 32, 200


class _SelectionInput(NamedTuple):
    rows: pl.DataFrame  # the rows with a target, ordered by group
    groups: Groups
    matrix: AssociationInput
    associations: RecordArray  # with the target, or without one, of each feature with itself

    @property
    def target_correlations(self) -> Float64Array:
        """The tie-breaker. It is NaN for a constant feature, which is never selected."""
        return np.asarray(self.associations["correlation"])


class _SelectionResult(NamedTuple):
    scores: Float64Array
    order: Int64Array
    is_selected: BoolArray


def rank_features(step: FeatureSelectionStep, frame: pl.DataFrame) -> FittedState:
    """Fit the table "ranking", which has every feature of each nonempty group, best first."""
    rows = frame[list(step.fit_columns)]
    step = step.resolve_task(rows)
    groups = Groups.from_frame(rows, step.key_columns).filter_rows(
        compute_complete_mask(rows, step.auxiliary_columns)
    )
    features = pl.Series(step.get_feature_names(rows.schema))
    byte_count = len(features) * (rows.height * _BYTES_PER_VALUE + len(groups) * _BYTES_PER_SCORE)
    check_memory(byte_count, "`select_features`", "Use fewer rows, columns or groups.")
    ranking = pl.DataFrame(schema={"group": pl.UInt32, **RANKING_SCHEMA})
    if groups.sizes.any():
        select = (
            _select_by_wrapper
            if step.resolve_method(rows.schema) in SUBSET_SEARCHES
            else _select_by_filter
        )
        scores, order, is_selected = select(
            step, _prepare_input(step, groups.sort_by_group(rows), groups)
        )
        group, rank_indices = np.nonzero(np.broadcast_to(groups.sizes[:, None], order.shape))
        indices = group, order[group, rank_indices]
        columns = (
            group,
            features.gather(indices[1]),
            scores[indices],
            rank_indices + 1,
            is_selected[indices],
        )
        ranking = pl.DataFrame(dict(zip(ranking.columns, columns)), nan_to_null=True).cast(
            ranking.schema
        )
    return FittedState(rows.schema, groups.keys, {"ranking": ranking})


def _prepare_input(
    step: FeatureSelectionStep, rows: pl.DataFrame, groups: Groups
) -> _SelectionInput:
    inputs = rows[[*step.column_names, *step.auxiliary_columns]]
    matrix = filters.build_association_input(inputs, step.has_class_target(rows.schema), groups)
    feature_count = len(matrix.values) - len(step.auxiliary_columns)
    return _SelectionInput(
        rows,
        groups,
        matrix,
        filters.compute_all_associations(
            matrix, feature_count, to_target=bool(step.auxiliary_columns)
        ),
    )


def _select_by_filter(
    step: FeatureSelectionStep, selection_input: _SelectionInput
) -> _SelectionResult:
    scores, is_eligible = (
        _compute_filter_scores(step, selection_input),
        ~np.isnan(selection_input.target_correlations),
    )
    order, k = (
        filters.rank_by_scores(scores, selection_input.target_correlations),
        step.k or scores.shape[1],
    )
    if step.min_score is not None:
        is_eligible &= scores >= step.min_score
    elif step.k is None:
        is_eligible &= scores > 0
    max_correlation = step.max_correlation
    if max_correlation is None and step.method == "redundancy":
        max_correlation = _DEFAULT_MAX_CORRELATION
    return _SelectionResult(
        scores,
        order,
        filters.select_top_features(selection_input.matrix, order, is_eligible, k, max_correlation),
    )


def _compute_filter_scores(
    step: FeatureSelectionStep, selection_input: _SelectionInput
) -> Float64Array:
    rows, groups, matrix, associations = selection_input
    schema = rows.schema
    method, is_eligible = (
        step.resolve_method(schema),
        ~np.isnan(selection_input.target_correlations),
    )
    if method == "tree":
        return _compute_tree_importances(step, rows, groups)
    if method == "redundancy":
        return (
            selection_input.target_correlations
            if step.auxiliary_columns
            else filters.score_nonredundancy(matrix, is_eligible)
        )
    if method == "variance" and step.auxiliary_columns:
        associations = filters.compute_all_associations(
            matrix, is_eligible.shape[1], to_target=False
        )
    if method in VALUE_FILTERS:
        return np.asarray(associations[VALUE_FILTERS[method]])
    # Booleans are two bins already.
    is_boolean = [schema.get(name) == pl.Boolean for name in step.get_feature_names(schema)]
    binned_matrix = filters.discretize_features(
        matrix, np.flatnonzero(~matrix.is_nominal[:-1] & ~np.array(is_boolean)), groups
    )
    scores = filters.compute_all_associations(binned_matrix, is_eligible.shape[1], to_target=True)[
        BINNED_FILTERS[method]
    ]
    return np.where(is_eligible, np.nan_to_num(scores), scores)  # one bin has a ratio of 0 / 0


def _compute_tree_importances(
    step: FeatureSelectionStep, rows: pl.DataFrame, groups: Groups
) -> Float64Array:
    tree = step.resolve_predictor(rows.schema)
    tables = tree.fit_labeled_rows(rows, groups).build_tables()
    schema = select_schema(rows.schema, step.column_names)
    importances = compute_importances(tables, schema, len(groups))
    return importances["importance"].to_numpy().reshape(len(groups), -1)


def _select_by_wrapper(
    step: FeatureSelectionStep, selection_input: _SelectionInput
) -> _SelectionResult:
    rows, groups, method = (
        selection_input.rows,
        selection_input.groups,
        step.resolve_method(selection_input.rows.schema),
    )
    predictor = step.resolve_predictor(rows.schema)
    target, strata = rows[predictor.target], np.zeros(rows.height, np.uint32)
    if predictor.task == "classify":
        strata = encode_labels(target).codes
        target = pl.Series(target.name, strata)
    feature_columns = [
        feature_column
        for name in step.column_names
        for feature_column in iterate_features(rows[name])
    ]
    columns = [*map(rows.get_column, step.key_columns), *feature_columns, target]
    fold_data = FoldData(
        pl.DataFrame({series.name: series for series in columns}),
        FoldSampler(groups, strata, step.seed),
    )
    check_limit = partial(check_subset_count, limit=step.max_subsets, method=method)
    scorer = SubsetScorer(
        replace(predictor, columns=step.get_feature_names(rows.schema)),
        fold_data,
        step.folds,
        check_limit,
    )
    state = SubsetSearchState(scorer, selection_input.target_correlations, step.k, step.min_score)
    SUBSET_SEARCHES[method](state)
    scores = state.compute_contributions()
    return _SelectionResult(
        scores,
        filters.rank_by_scores(
            state.best_subsets * 1.0, scores, selection_input.target_correlations
        ),
        state.best_subsets,
    )
