"""Wrapper methods: search for the subset that maximizes a predictor's score (Kohavi and John,
1997).

A subset is a Boolean mask over the features. All groups advance together, and groups that evaluate
the same subset share a fit.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.numeric import to_floats
from polars_mine.core.origins import compute_max_magnitudes, compute_scale_factors
from polars_mine.exceptions import LimitError
from polars_mine.feature_selection.filters import rank_by_scores
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array
from polars_mine.model_selection.cross_validation import CrossValidator, FoldData
from polars_mine.model_selection.splitters import filter_fold, list_kfolds
from polars_mine.supervised.base import Predictor

_TIE_TOLERANCE = 1e-12  # absolute, since accuracy and R squared are normalized


def check_subset_count(subset_count: int, limit: int, method: str) -> None:
    if subset_count > limit:
        raise LimitError(
            f'method="{method}" would try more subsets than `max_subsets`, which is {limit:,}. '
            'Increase it, lower `k` with method="forward", or apply a filter to `columns` first.'
        )


def estimate_min_subset_count(method: str, feature_count: int, k: int | None) -> int:
    """Estimate the number of subsets that `method` evaluates if it stops at the earliest point."""
    size = min(k or 1, feature_count)
    contribution_count = feature_count if k else 0  # subsets for `compute_contributions`
    if method == "exhaustive":
        return (
            math.comb(feature_count, size) + contribution_count if k else int(2**feature_count - 1)
        )
    if method == "backward":
        return 1 + sum(range(size + 1, feature_count + 1)) + contribution_count
    return sum(range(feature_count - size + 1, feature_count + 1)) + contribution_count


class SubsetScorer:
    """Scores subsets by cross-validated accuracy or R squared, on fixed folds.

    A null prediction is replaced by the group's majority class or mean, so a subset cannot gain by
    skipping rows. The same baseline scores the empty subset.
    """

    def __init__(
        self,
        predictor: Predictor,
        fold_data: FoldData,
        fold_count: int,
        check_count: Callable[[int], None],
    ) -> None:
        """`predictor` has all features as columns and an explicit `task`. Classes are encoded."""
        self._predictor, self._fold_data, self._check_count = predictor, fold_data, check_count
        self._folds = list_kfolds(fold_data.sampler, fold_count)
        self._is_classifier = predictor.task == "classify"
        self._score_cache: dict[bytes, Float64Array] = {}  # a subset's score in each group, or NaN
        groups, y = fold_data.sampler.groups, pl.col("y")
        self._truth = to_floats(fold_data.rows[predictor.target]).ravel()
        baseline = (y.mode().min() if self._is_classifier else y.mean()).over("group")
        rows = pl.DataFrame({"group": groups.ids, "y": self._truth})
        self._baseline = rows.select(baseline).to_series().to_numpy()
        magnitudes = compute_max_magnitudes((self._truth - self._baseline)[:, None], groups.offsets)
        self._scale_factors = compute_scale_factors(magnitudes)[groups.ids, 0]
        self._reference_loss = (
            groups.sizes if self._is_classifier else self._compute_loss(self._baseline)
        )

    def __call__(self, group: Int64Array, subsets: BoolArray) -> Float64Array:
        """Return the score of each `subsets[i]` in `group[i]`."""
        distinct_subsets, subset_indices = np.unique(subsets, axis=0, return_inverse=True)
        self._check_count(
            len(self._score_cache)
            + sum(candidate.tobytes() not in self._score_cache for candidate in distinct_subsets)
        )
        scores, subset_indices = np.empty(len(group)), subset_indices.ravel()
        for index, subset in enumerate(distinct_subsets):
            scores[subset_indices == index] = self._score_subset(
                subset, group[subset_indices == index]
            )
        return scores

    def _score_subset(self, subset: BoolArray, groups: Int64Array) -> Float64Array:
        cached_scores = self._score_cache.setdefault(
            subset.tobytes(), np.full(len(self._reference_loss), np.nan)
        )
        if len(unscored_groups := groups[np.isnan(cached_scores[groups])]):
            cached_scores[unscored_groups] = (
                1
                - self._compute_loss(self._predict_subset(subset, unscored_groups))[unscored_groups]
                / self._reference_loss[unscored_groups]
            )
        return cached_scores[groups]

    def _predict_subset(self, subset: BoolArray, groups: Int64Array) -> Float64Array:
        predictions, (rows, sampler) = self._baseline.copy(), self._fold_data
        if subset.any():
            step = replace(
                self._predictor, columns=list(compress(self._predictor.column_names, subset))
            )
            validator = CrossValidator(
                (step,), step.key_columns, step.target, step.name, self._is_classifier
            )
            is_requested = np.isin(sampler.groups.ids, groups)
            subset_data = FoldData(rows[list(step.fit_columns)], sampler)
            folds = [filter_fold(fold, is_requested) for fold in self._folds]
            fold_predictions = validator.predict_folds(subset_data, folds, len(folds)).drop_nulls(
                "prediction"
            )
            predictions[fold_predictions["row"].to_numpy()] = fold_predictions[
                "prediction"
            ].to_numpy()
        return predictions

    def _compute_loss(self, predictions: Float64Array) -> Float64Array:
        groups, residuals = self._fold_data.sampler.groups, predictions - self._truth
        losses = residuals != 0 if self._is_classifier else (residuals * self._scale_factors) ** 2
        return np.bincount(groups.ids, losses, len(groups)).astype(np.float64)


class ScoredSubsets(NamedTuple):
    """One subset per group, and its score, which is -inf for an inactive group."""

    subsets: BoolArray
    scores: Float64Array


class SubsetSearchState:
    """Tracks each group's best subset: the highest score minus `feature_penalty` per feature."""

    def __init__(
        self,
        scorer: SubsetScorer,
        target_correlations: Float64Array,
        k: int | None,
        feature_penalty: float | None,
    ) -> None:
        """`target_correlations` has shape (groups, features). NaN excludes a feature."""
        self._scorer, self._target_correlations = scorer, target_correlations
        self.is_eligible = ~np.isnan(target_correlations)
        self.max_sizes = np.minimum(self.is_eligible.sum(axis=1), k or target_correlations.shape[1])
        self.min_sizes = (
            self.max_sizes if k and feature_penalty is None else np.minimum(self.max_sizes, 1)
        )
        self.feature_penalty = (feature_penalty or 0.0) + _TIE_TOLERANCE
        self.best_subsets = np.zeros_like(self.is_eligible)
        self._best_objectives = np.full(len(target_correlations), -np.inf)

    def evaluate_subsets(self, subsets: BoolArray, is_requested: BoolArray) -> ScoredSubsets:
        scores = np.full(len(subsets), -np.inf)
        scores[is_requested] = self._scorer(np.flatnonzero(is_requested), subsets[is_requested])
        return self._update_best(ScoredSubsets(subsets, scores))

    def apply_best_move(self, subsets: BoolArray, is_allowed: BoolArray) -> ScoredSubsets:
        """Add or remove the allowed feature that gives the highest score."""
        scores, group = self._score_neighbors(subsets, is_allowed), np.arange(len(subsets))
        feature = rank_by_scores(
            scores, np.where(subsets, -self._target_correlations, self._target_correlations)
        )[:, 0]
        next_subsets = subsets.copy()
        next_subsets[group, feature] ^= is_allowed[group, feature]
        return self._update_best(ScoredSubsets(next_subsets, scores[group, feature]))

    def compute_contributions(self) -> Float64Array:
        """Return the score of the best subset with each feature minus its score without it."""
        best_scores = self.evaluate_subsets(self.best_subsets, self.max_sizes > 0).scores[:, None]
        score_changes = (
            np.where(
                self.is_eligible, self._score_neighbors(self.best_subsets, self.is_eligible), np.nan
            )
            - best_scores
        )
        return np.where(self.best_subsets, -score_changes, score_changes) + 0.0

    def _score_neighbors(self, subsets: BoolArray, is_allowed: BoolArray) -> Float64Array:
        group, feature = np.nonzero(is_allowed)
        neighbors, scores = subsets[group], np.full(subsets.shape, -np.inf)
        neighbors[np.arange(len(group)), feature] ^= True
        scores[group, feature] = self._scorer(group, neighbors)
        return scores

    def _update_best(self, scored_subsets: ScoredSubsets) -> ScoredSubsets:
        size = scored_subsets.subsets.sum(axis=1)
        objectives = scored_subsets.scores - self.feature_penalty * size
        is_better = (
            (objectives > self._best_objectives)
            & (self.min_sizes <= size)
            & (size <= self.max_sizes)
        )
        self.best_subsets[is_better], self._best_objectives[is_better] = (
            scored_subsets.subsets[is_better],
            objectives[is_better],
        )
        return scored_subsets


def _search_forward(state: SubsetSearchState, is_floating: bool = False) -> None:
    """Add features greedily.

    A floating search (Pudil, Novovičová and Kittler, 1994) also removes a feature whenever the
    result outscores every earlier subset of that size.
    """
    group_count, feature_count = state.is_eligible.shape
    current_subsets, scores = np.zeros_like(state.is_eligible), np.full(group_count, -np.inf)
    best_scores_by_size, group = (
        np.full((group_count, feature_count + 1), -np.inf),
        np.arange(group_count),
    )
    is_active = state.max_sizes > 0
    while is_active.any():
        size = current_subsets.sum(axis=1)
        after_removal = state.apply_best_move(
            current_subsets, current_subsets & (is_active & is_floating & (size > 2))[:, None]
        )
        should_remove = after_removal.scores > best_scores_by_size[group, size - 1] + _TIE_TOLERANCE
        should_add = is_active & ~should_remove & (size < state.max_sizes)
        after_addition = state.apply_best_move(
            current_subsets, state.is_eligible & ~current_subsets & should_add[:, None]
        )
        should_add &= (size < state.min_sizes) | (
            after_addition.scores > scores + state.feature_penalty
        )
        for should_move, scored_subsets in (
            (should_remove, after_removal),
            (should_add, after_addition),
        ):
            current_subsets[should_move], scores[should_move] = (
                scored_subsets.subsets[should_move],
                scored_subsets.scores[should_move],
            )
        np.maximum.at(best_scores_by_size, (group, current_subsets.sum(axis=1)), scores)
        is_active = should_remove | should_add


def _search_backward(state: SubsetSearchState) -> None:
    current_subsets = state.evaluate_subsets(state.is_eligible, state.max_sizes > 0).subsets
    while (is_active := current_subsets.sum(axis=1) > state.min_sizes).any():
        current_subsets = state.apply_best_move(
            current_subsets, current_subsets & is_active[:, None]
        ).subsets


def _search_exhaustive(state: SubsetSearchState) -> None:
    features = np.flatnonzero(state.is_eligible.any(axis=0))
    for size in range(1, state.max_sizes.max() + 1):
        is_valid_size = (state.min_sizes <= size) & (size <= state.max_sizes)
        for members in combinations(features, size) if is_valid_size.any() else ():
            subsets = np.zeros_like(state.is_eligible)
            subsets[:, members] = True
            state.evaluate_subsets(
                subsets, is_valid_size & state.is_eligible[:, members].all(axis=1)
            )


SUBSET_SEARCHES: dict[str, Callable[[SubsetSearchState], None]] = {
    "forward": _search_forward,
    "backward": _search_backward,
    "bidirectional": partial(_search_forward, is_floating=True),
    "exhaustive": _search_exhaustive,
}
