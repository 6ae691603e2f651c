"""k-means under the generalized Kullback-Leibler and Itakura-Saito divergences."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.coordinates import CoordinateTransform
from polars_mine.cluster.kmeans.initial_centers import InitializationPlan
from polars_mine.cluster.kmeans.lloyd import allocate_centers, get_center_mask, split_row_blocks
from polars_mine.cluster.kmeans.search import KMeansOptions, KMeansSolution, fit_centers
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.kmeans.bregman import TILE_ROWS, LinearizedCenters, assign_by_divergence
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array

Divergence = Literal["kl", "itakura_saito"]
DIVERGENCES = ("kl", "itakura_saito")
_MIN_CENTER = 1e-300  # replaces 0, so that infinite divergences are still ranked
_MAX_MAGNITUDE = 1e150


@dataclass(frozen=True)
class DivergenceTransform(CoordinateTransform):
    """The identity transform. It checks the domain of `divergence`, and measures with it."""

    divergence: str = "kl"

    def compute_coordinates(self, rows: pl.DataFrame, groups: Groups) -> Float64Array:
        values = super().compute_coordinates(rows, groups)
        minimum = 0.0 if self.divergence == "kl" else 1 / _MAX_MAGNITUDE
        if (is_invalid := (values < minimum) | (values > _MAX_MAGNITUDE)).any():
            row, column = np.argwhere(is_invalid)[0]
            raise ValueError(
                f'metric="{self.divergence}" needs values from {minimum:g} to {_MAX_MAGNITUDE:g}, '
                f'but "{list_feature_names(self.fitted_metric.schema)[column]}" has '
                f"{values[row, column]:g} in the rows or in `init`. Clip it, or use another metric."
            )
        return values

    def compute_distances(
        self, points: GroupedPoints, centers: Float64Array, center_indices: Int64Array
    ) -> Float64Array:
        if not len(centers):
            return np.full(len(center_indices), np.nan)
        values, means = points.values, centers[center_indices]
        with np.errstate(all="ignore"):
            excess = (values - means) / means
            log_ratios = np.where(
                np.abs(excess) < 0.5, np.log1p(excess), np.log(values) - np.log(means)
            )
            if self.divergence == "kl":
                terms = np.where(values > 0, values * log_ratios - (values - means), means)
            else:
                terms = excess - log_ratios
        return np.where(center_indices < 0, np.nan, np.maximum(terms.sum(axis=1), 0.0))

    def assign_rows(
        self, points: GroupedPoints, centers: GroupedCenters
    ) -> tuple[Int32Array, Float64Array]:
        """Return the labels, and each cluster's weighted sum followed by its weight."""
        is_kl, column_count = self.divergence == "kl", points.values.shape[1]
        values = np.maximum(centers.values, _MIN_CENTER)
        slopes, terms = (-np.log(values), values) if is_kl else (1 / values, np.log(values))
        # Scores are rounded down by their error bound, so only the best one needs a tolerance.
        error = (column_count + 8) * 2.0**-51
        tolerances = error * np.stack(
            [np.abs(terms).sum(axis=2), np.abs(slopes).max(axis=2)], axis=2
        )
        linearized = LinearizedCenters(
            values,
            slopes - error * np.abs(slopes),
            terms.sum(axis=2) - tolerances[..., 0],
            centers.counts,
            is_kl,
        )
        blocks, labels = (
            split_row_blocks(points.offsets, centers.counts),
            np.zeros(len(points.values), np.int32),
        )
        block_sums = np.zeros((len(blocks.group_ids), values.shape[1], column_count + 1))

        def run_worker(task_queue: TaskQueue) -> None:
            tile, ranks = np.zeros((column_count, TILE_ROWS)), np.zeros((3, TILE_ROWS))
            assign_by_divergence(
                points,
                linearized,
                blocks,
                2 * tolerances,
                labels,
                block_sums,
                tile,
                ranks,
                task_queue,
            )

        run_on_threads(
            run_worker, task_count=len(block_sums), cost=points.values.size * values.shape[1] / 8
        )
        sums, groups = (
            np.zeros((len(values), *block_sums.shape[1:])),
            np.flatnonzero(np.diff(points.offsets)),
        )
        sums[groups] = np.add.reduceat(block_sums, blocks.group_offsets[groups])
        return labels, sums

    def fit_centers(
        self, points: GroupedPoints, plan: InitializationPlan, options: KMeansOptions
    ) -> KMeansSolution:
        centers = self._initialize_centers(points, plan, options)
        labels, sums = self.assign_rows(points, centers)
        for _ in range(options.max_iter):
            previous_values, weights = centers.values.copy(), sums[..., -1:]
            np.divide(sums[..., :-1], weights, out=centers.values, where=weights > 0)
            if (is_empty := get_center_mask(centers) & (weights[..., 0] == 0)).any():
                self._refill_clusters(points, centers, labels, np.argwhere(is_empty))
            if (centers.values == previous_values).all():
                break
            labels, sums = self.assign_rows(points, centers)
        return KMeansSolution(centers, labels)

    def _refill_clusters(
        self, points: GroupedPoints, centers: GroupedCenters, labels: Int32Array, empty: Int64Array
    ) -> None:
        """Move one of each group's `empty` (group, center) pairs to its most divergent row."""
        _, capacity, column_count = centers.values.shape
        group_ids, matrix = (
            compute_group_ids(points.offsets).astype(np.int64),
            centers.values.reshape(-1, column_count),
        )
        indices = group_ids * capacity + labels
        losses = self.compute_distances(points, matrix, indices)
        losses[np.isclose(points.values, matrix[indices], 1e-12, 0).all(axis=1)] = 0.0
        groups, slots = empty[np.diff(points.offsets)[empty[:, 0]] > 0].T
        groups, first_indices = np.unique(groups, return_index=True)
        rows = np.lexsort((-losses, group_ids))[points.offsets[groups]]
        has_loss = losses[rows] > 0
        centers.values[groups[has_loss], slots[first_indices][has_loss]] = points.values[
            rows[has_loss]
        ]

    def _initialize_centers(
        self, points: GroupedPoints, plan: InitializationPlan, options: KMeansOptions
    ) -> GroupedCenters:
        """Run Euclidean k-means on square roots or logarithms, as an approximation."""
        centers, start = allocate_centers(plan.center_counts, points.values.shape[1]), plan.centers
        is_fixed = np.zeros(len(centers.counts), np.bool_)
        if start is not None:
            is_fixed = (start.counts > 0) & (not options.refine)
            centers.values[:, : start.values.shape[1]] = start.values
        if is_fixed.all():
            return centers
        stabilize, restore = (np.sqrt, np.square) if self.divergence == "kl" else (np.log, np.exp)
        if start is not None:
            start = start._replace(values=stabilize(np.maximum(start.values, _MIN_CENTER)))
        stable_points = points._replace(values=stabilize(points.values))
        solution = fit_centers(
            stable_points, plan.center_counts, options, start, is_spherical=False
        )
        centers.values[~is_fixed] = restore(solution.centers.values[~is_fixed])
        return centers
