"""Expectation-maximization for Gaussian mixtures, on arrays and for all groups at once."""

import math
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.fuzzy import check_membership_memory
from polars_mine.cluster.kmeans.lloyd import split_row_blocks
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import compute_group_ids
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.cluster.mixture import (
    MixtureDensities,
    MixtureOutputs,
    MixtureRows,
    MixtureSums,
    allocate_mixture_tile,
    run_mixture_pass,
)
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array
from polars_mine.neighbors.points import transpose_rows

CovarianceType = Literal["full", "diagonal", "spherical"]

_NO_LABELS = np.empty(0, np.int64)
_NO_OUTPUTS = MixtureOutputs(np.empty((0, 0)), np.empty(0))
_MIN_VARIANCE = 1e-280
# Each variance grows by this fraction of its mean square, which exceeds the rounding errors, so
# that a covariance of collinear columns stays positive definite.
_ROUNDING_MARGIN = 2.0**-40
_MATRIX_COPIES = 6  # arrays of the covariances' size that exist at once


class Mixture(NamedTuple):
    """The parameters of every group's mixture, padded to a common `capacity`."""

    counts: Int64Array  # shape (group_count,)
    proportions: Float64Array  # shape (group_count, capacity)
    means: Float64Array  # shape (group_count, capacity, column_count)
    covariances: Float64Array  # as `MixtureDensities.precisions`: square, or one row of variances


class MixtureFit(NamedTuple):
    mixture: Mixture
    iteration_counts: Int64Array  # this and the following fields are per group
    has_converged: BoolArray
    log_likelihoods: Float64Array


def count_matrix_rows(covariance_type: CovarianceType, column_count: int) -> int:
    return column_count if covariance_type == "full" else 1


def count_parameters(
    covariance_type: CovarianceType, column_count: int, k: Int64Array
) -> Int64Array:
    """Return the number of free parameters of mixtures with `k` components."""
    covariance_counts = {
        "full": column_count * (column_count + 1) // 2,
        "diagonal": column_count,
        "spherical": 1,
    }
    return k * (covariance_counts[covariance_type] + column_count + 1) - 1


def compute_column_spreads(points: GroupedPoints) -> Float64Array:
    """Return each group's and column's median nonzero absolute deviation from the median.

    It is NaN for a constant column. Unlike a standard deviation, it ignores extreme rows.
    """
    deviations = (pl.all() - pl.all().median()).abs()
    medians = (
        pl.DataFrame(points.values, orient="row")
        .group_by(pl.Series("group", compute_group_ids(points.offsets)))
        .agg(pl.when(deviations > 0).then(deviations).median())
    )
    spreads = np.full((len(points.offsets) - 1, points.values.shape[1]), np.nan)
    spreads[medians["group"].to_numpy()] = medians.drop("group").to_numpy()
    return spreads


def build_densities(mixture: Mixture) -> MixtureDensities:
    """Factorize the covariances of `mixture`."""
    covariances = mixture.covariances
    if covariances.shape[2] == 1:
        precisions, log_determinants = 1 / covariances, np.log(covariances).sum(axis=(2, 3))
    else:
        # Invert the factor of the correlations, whose pivots do not depend on the columns' units.
        deviations = np.sqrt(np.diagonal(covariances, axis1=2, axis2=3))[:, :, None, :]
        factors = np.linalg.cholesky(covariances / deviations / deviations.swapaxes(2, 3))
        precisions = np.ascontiguousarray(np.linalg.inv(factors) / deviations)
        log_determinants = -2 * np.log(np.diagonal(precisions, axis1=2, axis2=3)).sum(axis=2)
    with np.errstate(divide="ignore"):
        log_peaks = np.log(mixture.proportions) - 0.5 * (
            log_determinants + covariances.shape[3] * math.log(2 * math.pi)
        )
    return MixtureDensities(mixture.counts, mixture.means, precisions, log_peaks)


class MixtureSolver:
    """Fits and evaluates mixtures of at most `center_counts` components on `points`."""

    def __init__(
        self, points: GroupedPoints, center_counts: Int64Array, covariance_type: CovarianceType
    ) -> None:
        self.offsets, self.covariance_type = points.offsets, covariance_type
        column_count = points.values.shape[1]
        self.matrix_shape = count_matrix_rows(covariance_type, column_count), column_count
        # The sums of a block are no larger than its rows.
        blocks = split_row_blocks(
            points.offsets,
            center_counts * max(self.matrix_shape[0] // 16, 1),
        )
        self.rows = MixtureRows(transpose_rows(points.values), points.weights, blocks)

    def fit_mixture(
        self,
        means: Float64Array,
        counts: Int64Array,
        labels: Int64Array,
        variance_floors: Float64Array,
        max_iter: int,
        tol: float,
    ) -> MixtureFit:
        """Start from the partition `labels`, whose clusters lie around the padded `means`.

        A group stops when its mean log-likelihood changes by less than `tol`. `variance_floors`, of
        shape (group_count, column_count), are added to the variances.
        """
        shape = (*means.shape[:2], *self.matrix_shape)
        matrix_count = (_MATRIX_COPIES * shape[0] + len(self.rows.blocks.group_ids)) * shape[1]
        check_memory(
            8.0 * matrix_count * shape[2] * shape[3],
            f"The covariances of {shape[0] * shape[1]:,} components of {shape[3]:,} columns",
            'Lower `k`, pass covariance_type="diagonal", or reduce the columns with .mine.pca().',
        )
        mixture = Mixture(counts, np.zeros(shape[:2]), means.copy(), np.zeros(shape))
        _view_variances(mixture.covariances)[:] = 1.0
        densities = MixtureDensities(counts, mixture.means, np.zeros(shape), np.zeros(shape[:2]))
        groups = fitted_groups = np.flatnonzero(counts)
        iteration_counts, scores = np.zeros(len(counts), np.int64), np.full(len(counts), -np.inf)
        for iteration in range(max_iter + 1):
            if not len(groups):
                break
            sums = self._sum_groups(densities, groups, _NO_LABELS if iteration else labels)
            update = self._maximize(
                counts[groups], mixture.means[groups], sums, variance_floors[groups]
            )
            _, mixture.proportions[groups], mixture.means[groups], mixture.covariances[groups] = (
                update
            )
            _, _, densities.precisions[groups], densities.log_peaks[groups] = build_densities(
                update
            )
            if iteration:
                previous_scores, iteration_counts[groups] = scores[groups], iteration
                scores[groups] = sums.log_likelihoods / sums.weights.sum(axis=1)
                groups = groups[np.abs(scores[groups] - previous_scores) >= tol]
        log_likelihoods = np.zeros(len(counts))
        if len(fitted_groups):
            sums = self._sum_groups(densities, fitted_groups, _NO_LABELS)
            log_likelihoods[fitted_groups] = sums.log_likelihoods
        has_converged = ~np.isin(np.arange(len(counts)), groups)
        return MixtureFit(mixture, iteration_counts, has_converged, log_likelihoods)

    def compute_outputs(self, densities: MixtureDensities, k: int) -> MixtureOutputs:
        """Return each row's `k` memberships and log density, or zeros if its group has no fit."""
        row_count = int(self.offsets[-1])
        check_membership_memory(row_count, k)
        outputs = MixtureOutputs(np.zeros((row_count, k)), np.zeros(row_count))
        self._run_pass(densities, np.flatnonzero(densities.counts), _NO_LABELS, outputs)
        return outputs

    def _maximize(
        self, counts: Int64Array, means: Float64Array, sums: MixtureSums, floors: Float64Array
    ) -> Mixture:
        """Return the parameters that maximize the expected log-likelihood, given `sums`."""
        weights = np.where(sums.weights > 0, sums.weights, np.inf)[:, :, None]
        shifts, covariances = sums.deviations / weights, sums.squares / weights[..., None]
        margins = _ROUNDING_MARGIN * _view_variances(covariances) + floors[:, None, :]
        if covariances.shape[2] == 1:
            covariances[:, :, 0] -= shifts * shifts
        else:
            covariances += np.tril(covariances, -1).swapaxes(2, 3)
            covariances -= shifts[..., None] * shifts[..., None, :]
        variances = _view_variances(covariances)
        variances += np.maximum(margins, _MIN_VARIANCE)
        if self.covariance_type == "spherical":
            variances[:] = variances.mean(axis=2, keepdims=True)
        proportions = sums.weights / sums.weights.sum(axis=1, keepdims=True)
        return Mixture(counts, proportions, means + shifts, covariances)

    def _sum_groups(
        self, densities: MixtureDensities, groups: Int64Array, labels: Int64Array
    ) -> MixtureSums:
        """Return the sums of each of `groups`, which must have rows."""
        block_sums = self._run_pass(densities, groups, labels, _NO_OUTPUTS)
        starts = compute_offsets(np.diff(self.rows.blocks.group_offsets)[groups])[:-1]
        if len(starts) == len(block_sums.weights):
            return block_sums
        return MixtureSums(*(np.add.reduceat(sums, starts) for sums in block_sums))

    def _run_pass(
        self,
        densities: MixtureDensities,
        groups: Int64Array,
        labels: Int64Array,
        outputs: MixtureOutputs,
    ) -> MixtureSums:
        blocks, (_, capacity, column_count) = self.rows.blocks, densities.means.shape
        block_indices = np.flatnonzero(np.isin(blocks.group_ids, groups, kind="table"))
        shape = (len(block_indices) * (not len(outputs.log_densities)), capacity)
        sums = MixtureSums(
            np.zeros(shape),
            np.zeros((*shape, column_count)),
            np.zeros((*shape, *self.matrix_shape)),
            np.zeros(shape[0]),
        )

        def run_worker(task_queue: TaskQueue) -> None:
            tile = allocate_mixture_tile(capacity, column_count)
            run_mixture_pass(
                self.rows, densities, block_indices, labels, sums, outputs, tile, task_queue
            )

        row_count = np.diff(self.offsets)[groups].sum()
        cost = float(row_count) * capacity * (math.prod(self.matrix_shape) / 4 + 4)
        run_on_threads(run_worker, task_count=len(block_indices), cost=cost)
        return sums


def _view_variances(covariances: Float64Array) -> Float64Array:
    """Return a writable view of the variances, of shape (group_count, capacity, column_count)."""
    return (
        covariances[:, :, 0] if covariances.shape[2] == 1 else np.einsum("gkcc->gkc", covariances)
    )
