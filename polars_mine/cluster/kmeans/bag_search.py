"""k-means and spherical k-means on sparse rows, for all groups at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from polars_mine.cluster.kmeans.initialization import derive_seed
from polars_mine.cluster.kmeans.search import KMeansOptions
from polars_mine.core.groups import Groups, compute_ranks_within_groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.sparse import CSRMatrix
from polars_mine.kernels.kmeans.bags import ROWS_PER_TASK, BagRows, assign_bags, move_bags
from polars_mine.kernels.runtime.task_queue import TaskQueue, allocate_padded
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array

_MAX_EXTRA_CLUSTERS = 16
_PASSES_BEFORE_MERGING, _PASSES_AFTER_MERGING = 6, 20
_ZERO_LOSS = 1e-12  # of a row's squared norm; a smaller loss is rounding error


class BagCenters(NamedTuple):
    values: Float64Array  # shape (term_count, capacity)
    squared_norms: Float64Array  # shape (group_count, capacity); infinite for an unused center


class BagSolver:
    """Sparse `rows`, whose terms are sorted by group. `term_groups` has each term's group."""

    def __init__(
        self, rows: BagRows, groups: Groups, term_groups: Int64Array, *, is_spherical: bool
    ) -> None:
        self.rows, self.groups, self.term_groups = rows, groups, term_groups
        self.is_spherical = is_spherical
        shape = len(rows.weights), len(term_groups)
        self.matrix = sparse.csr_array((rows.values, rows.terms, rows.offsets), shape)

    def sum_clusters(self, labels: Int64Array, capacity: int) -> tuple[CSRMatrix, Float64Array]:
        """Return the weighted sums, in rows `group * capacity + label`, and the cluster weights."""
        members = np.flatnonzero(labels >= 0)
        clusters = self.rows.group_ids[members] * capacity + labels[members]
        weights, shape = self.rows.weights[members], (len(self.groups) * capacity, len(labels))
        sums = sparse.csr_array((weights, (clusters, members)), shape) @ self.matrix
        return sums, np.bincount(clusters, weights, shape[0]).astype(float).reshape(-1, capacity)

    def to_dense(self, vectors: CSRMatrix, capacity: int) -> BagCenters:
        check_memory(
            16.0 * capacity * (len(self.term_groups) + len(self.groups)),
            f"{capacity:,} centers over {len(self.term_groups):,} terms",
            "Lower `k`, or remove rare terms.",
        )
        clusters = np.repeat(np.arange(vectors.shape[0]), np.diff(vectors.indptr))
        values = np.zeros((len(self.term_groups), capacity))
        values[vectors.indices, clusters % capacity] = vectors.data
        return BagCenters(values, compute_squared_norms(vectors).reshape(-1, capacity))

    def compute_centers(self, labels: Int64Array, capacity: int) -> tuple[CSRMatrix, BoolArray]:
        """Return the means or unit vectors, in the layout of `sum_clusters`, and which exist."""
        sums, weights = self.sum_clusters(labels, capacity)
        divisors = np.sqrt(compute_squared_norms(sums)) if self.is_spherical else weights.ravel()
        sums.data /= np.repeat(divisors, np.diff(sums.indptr))
        return sums, weights > 0

    def prepare_centers(self, vectors: CSRMatrix, is_used: BoolArray) -> BagCenters:
        values, norms = self.to_dense(vectors, is_used.shape[1])
        return BagCenters(values, np.where(is_used, 1.0 if self.is_spherical else norms, np.inf))

    def assign_rows(self, centers: BagCenters) -> tuple[Int64Array, Float64Array]:
        """Return each row's nearest center, or -1 if its group has none, and squared distance."""
        row_count = len(self.rows.weights)
        labels, losses = np.empty(row_count, np.int64), np.empty(row_count)
        task_count, capacity = -(-row_count // ROWS_PER_TASK), centers.values.shape[1]
        self._run_kernel(assign_bags, capacity, task_count, *centers, labels, losses)
        losses[losses <= _ZERO_LOSS * self.rows.squared_norms] = 0.0
        return labels, losses

    def _run_kernel(
        self, kernel: Callable[..., None], capacity: int, task_count: int, *arguments: Any
    ) -> None:
        def run_worker(task_queue: TaskQueue) -> None:
            kernel(self.rows, *arguments, allocate_padded(capacity, np.float64), task_queue)

        run_on_threads(run_worker, task_count=task_count, cost=capacity * len(self.rows.terms))

    def fit_centers(
        self, k: int, options: KMeansOptions
    ) -> tuple[CSRMatrix, BoolArray, Int64Array]:
        """Return the result of `compute_centers`, and each row's nearest center."""
        row_count, group_ids = len(self.rows.weights), self.rows.group_ids
        max_size = int(self.groups.sizes.max(initial=1))
        capacity = min(k + options.refine * (k > 1) * min(k, _MAX_EXTRA_CLUSTERS), max_size)
        k = min(k, max_size)
        best_labels, min_losses = np.full(row_count, -1), np.full(len(self.groups), np.inf)
        for restart in range(options.n_init):
            labels = self._select_seeds(capacity, options.init, derive_seed(options.seed, restart))
            if options.refine:
                self._apply_hartigan_moves(labels, capacity, _PASSES_BEFORE_MERGING)
                labels = self._merge_clusters(labels, capacity, k)
                self._apply_hartigan_moves(labels, k, _PASSES_AFTER_MERGING)
            labels, losses = self._run_lloyd(labels, k, options.max_iter)
            group_losses = np.bincount(group_ids, self.rows.weights * losses, len(self.groups))
            is_better = group_losses < min_losses * (1 - 1e-12)
            min_losses[is_better] = group_losses[is_better]
            np.copyto(best_labels, labels, where=is_better[group_ids])
        vectors, is_used = self.compute_centers(best_labels, k)
        return vectors, is_used, self.assign_rows(self.prepare_centers(vectors, is_used))[0]

    def _select_top_rows(
        self, scores: Float64Array, counts: Int64Array
    ) -> tuple[Int64Array, Int64Array]:
        """Return each group's `counts` rows with the highest positive `scores`, and their ranks."""
        order = np.argsort(-scores)
        order = order[np.argsort(self.rows.group_ids[order], kind="stable")]
        ranks = compute_ranks_within_groups(self.groups.ids)
        is_selected = (ranks < counts[self.rows.group_ids]) & (scores[order] > 0)
        return order[is_selected], ranks[is_selected]

    def _select_seeds(self, capacity: int, init: str, seed: int) -> Int64Array:
        """Return labels that are -1 except for one row per cluster. k-means++ draws in rounds."""
        ranks, seed_count = compute_ranks_within_groups(self.groups.ids), 0
        labels, losses = np.full(len(ranks), -1), np.ones(len(ranks))
        while seed_count < capacity:
            count = (
                capacity if init == "random" else min(seed_count // 2 + 1, capacity - seed_count)
            )
            noise = np.random.default_rng([seed, seed_count]).exponential(size=len(ranks))[ranks]
            scores = self.rows.weights * losses / noise
            rows, new_labels = self._select_top_rows(scores, np.full(len(self.groups), count))
            round_labels = np.full(len(ranks), -1)
            round_labels[rows], labels[rows] = new_labels, seed_count + new_labels
            if (seed_count := seed_count + count) < capacity:
                centers = self.prepare_centers(*self.compute_centers(round_labels, count))
                new_losses = self.assign_rows(centers)[1]
                losses = np.minimum(losses, new_losses) if seed_count > count else new_losses
        return labels

    def _apply_hartigan_moves(self, labels: Int64Array, capacity: int, pass_count: int) -> None:
        sums, weights = self.sum_clusters(labels, capacity)
        arguments = *self.to_dense(sums, capacity), weights, self.is_spherical, pass_count, labels
        self._run_kernel(move_bags, capacity, len(self.groups), self.groups.offsets, *arguments)

    def compute_gram_matrices(self, vectors: CSRMatrix, capacity: int) -> Float64Array:
        """Return the dot products of each group's `vectors`, as one matrix per group."""
        description = f"The distances between {capacity:,} centers"
        check_memory(48.0 * len(self.groups) * capacity**2, description, "Lower `k`.")
        products, gram = (vectors @ vectors.T).tocoo(), np.zeros((vectors.shape[0], capacity))
        gram[products.row, products.col % capacity] = products.data
        return gram.reshape(-1, capacity, capacity)

    def _merge_clusters(self, labels: Int64Array, capacity: int, k: int) -> Int64Array:
        """Merge the pairs that add the least loss until `k` clusters remain, and renumber them."""
        sums, weights = self.sum_clusters(labels, capacity)
        gram = self.compute_gram_matrices(sums, capacity)
        roots = np.tile(np.arange(capacity), (len(self.groups), 1))

        def compute_objective(norms: Float64Array, sizes: Float64Array) -> Float64Array:
            return (
                np.sqrt(np.abs(norms)) if self.is_spherical else norms / np.where(sizes, sizes, 1)
            )

        def add_pairs(values: Float64Array) -> Float64Array:
            return values[:, :, None] + values[:, None, :]

        while len(groups := np.flatnonzero((weights > 0).sum(axis=1) > k)):
            norms, sizes = gram[groups].diagonal(axis1=1, axis2=2), weights[groups]
            costs = add_pairs(np.where(sizes > 0, compute_objective(norms, sizes), np.inf))
            costs -= compute_objective(add_pairs(norms) + 2 * gram[groups], add_pairs(sizes))
            costs[:, np.tri(capacity, dtype=np.bool_)] = np.inf
            target, source = np.divmod(costs.reshape(len(groups), -1).argmin(axis=1), capacity)
            gram[groups, target] += gram[groups, source]
            gram[groups, :, target] += gram[groups, :, source]
            weights[groups, target] += weights[groups, source]
            weights[groups, source] = 0.0
            roots[groups] = np.where(
                roots[groups] == source[:, None], target[:, None], roots[groups]
            )
        numbers, group_ids = np.cumsum(weights > 0, axis=1) - 1, self.rows.group_ids
        return numbers[group_ids, roots[group_ids, labels]]

    def _run_lloyd(
        self, labels: Int64Array, k: int, max_iter: int
    ) -> tuple[Int64Array, Float64Array]:
        """Return the labels that define the last centers, and the losses to those centers."""
        group_ids = self.rows.group_ids
        for iteration in range(max_iter + 1):
            centers = self.prepare_centers(*self.compute_centers(labels, k))
            new_labels, losses = self.assign_rows(centers)
            sizes = np.bincount(group_ids * k + new_labels, minlength=k * len(self.groups))
            is_empty = sizes.reshape(-1, k) == 0
            if is_empty.any():
                scores = losses * (sizes[group_ids * k + new_labels] > 1)
                rows, ranks = self._select_top_rows(scores, is_empty.sum(axis=1))
                new_labels[rows] = np.argsort(~is_empty, axis=1, kind="stable")[
                    group_ids[rows], ranks
                ]
            if iteration == max_iter or (new_labels == labels).all():
                break
            labels = new_labels
        return labels, losses


def compute_squared_norms(matrix: CSRMatrix) -> Float64Array:
    squares = sparse.csr_array(
        (np.square(matrix.data), matrix.indices, matrix.indptr), matrix.shape
    )
    return np.asarray(squares.sum(axis=1), np.float64)
