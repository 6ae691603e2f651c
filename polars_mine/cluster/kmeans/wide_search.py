"""Initialization and refinement for wide rows, each limited to a few passes over the rows."""

import numpy as np

from polars_mine.cluster.kmeans.lloyd import allocate_sums, normalize_rows
from polars_mine.cluster.kmeans.wide_lloyd import WideLloydSolver
from polars_mine.cluster.kmeans.wide_rows import WideRows
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.kmeans.screening import (
    BATCH_ROWS,
    TILE_CENTERS,
    QuantizedVectors,
    estimate_losses,
)
from polars_mine.kernels.kmeans.wide_rows import ROWS_PER_TASK, move_to_second_labels
from polars_mine.kernels.runtime.task_queue import TaskQueue, allocate_padded
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array

_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_CENTER = 4096, 6
_CENTERS_PER_TILE, _MAX_TILES_PER_ROUND = 2, 3  # 8 candidates are drawn for each center
_CYCLE_MAX_ITER, _CYCLE_TOL, _MAX_SWAP_CYCLES = 3, 0.02, 8
_SPLIT_ITERATIONS = 2
_MIN_SWAP_GAIN = 0.1  # of the mean loss of a cluster; a cycle needs one swap that gains this much
_HARTIGAN_ROUNDS, _HARTIGAN_PASSES = 3, 3
_MAX_HARTIGAN_CLUSTER_SIZE = 400  # one row hardly moves the mean of a larger cluster


def _draw_distinct(weights: Float64Array, count: int, rng: np.random.Generator) -> Int64Array:
    """Draw at most `count` indices without replacement, in proportion to `weights`."""
    scores = weights / rng.exponential(size=len(weights))
    indices = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return indices[np.argsort(-scores[indices], kind="stable")]


def select_random_centers(rows: WideRows, k: int, rng: np.random.Generator) -> Float64Array:
    return rows.read_coordinates(_draw_distinct(rows.weights, k, rng))


def select_greedy_centers(rows: WideRows, k: int, rng: np.random.Generator) -> Float64Array:
    """Run greedy k-means++ on a sample, with several centers per round and int16 distances."""
    sample_size = max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_CENTER * k)
    sample_rows = _draw_distinct(rows.weights, sample_size, rng)
    sample = QuantizedVectors._make(array[sample_rows] for array in rows.quantized)
    # The sample already favors heavy rows, up to the weight at which a row is certain to be in it.
    weights = np.maximum(rows.weights[sample_rows] * (len(sample_rows) / rows.weights.sum()), 1.0)
    if len(sample_rows) == len(rows):
        weights = rows.weights[sample_rows] / rows.weights.max()

    def estimate_sample_losses(candidates: Int64Array) -> Float64Array:
        coordinates = rows.read_coordinates(sample_rows[candidates])
        losses = _estimate_losses(sample, WideRows.from_coordinates(coordinates))
        losses[candidates, np.arange(len(candidates))] = 0.0
        return losses

    selected, losses = [0], np.abs(estimate_sample_losses(np.zeros(1, np.int64))[:, 0])
    while len(selected) < k:
        tile_count = min(1 + len(selected) // 32, _MAX_TILES_PER_ROUND)
        candidates = _draw_distinct(weights * losses, tile_count * TILE_CENTERS, rng)
        candidate_losses = estimate_sample_losses(candidates)
        np.minimum(candidate_losses, losses[:, None], out=candidate_losses)
        gains = np.einsum("i,ij->j", weights, losses[:, None] - candidate_losses)
        end = min(len(selected) + tile_count * _CENTERS_PER_TILE, k)
        for rank, index in enumerate(np.argsort(-gains, kind="stable")[:TILE_CENTERS]):
            new_losses = np.minimum(losses, np.abs(candidate_losses[:, index]))
            # Skip a candidate whose gain mostly went to an earlier one of this round.
            if rank == 0 or (weights * (losses - new_losses)).sum() >= 0.7 * gains[index]:
                selected.append(candidates[index])
                losses = new_losses
            if len(selected) == end:
                break
    return rows.read_coordinates(sample_rows[selected])


def _estimate_losses(rows: QuantizedVectors, centers: WideRows) -> Float64Array:
    quantized_centers, row_count = centers.quantize_as_centers(), len(rows.steps)
    losses = np.empty((row_count, len(quantized_centers.steps)))
    row_indices = np.minimum(np.arange(row_count + BATCH_ROWS), row_count - 1)

    def run_worker(task_queue: TaskQueue) -> None:
        minima = allocate_padded(BATCH_ROWS, np.float64)
        estimate_losses(rows, quantized_centers, row_indices, losses, minima, task_queue)

    run_on_threads(run_worker, task_count=-(-row_count // ROWS_PER_TASK))
    return losses[:, : len(centers)]


def refine_solution(solver: WideLloydSolver, rng: np.random.Generator) -> None:
    """Move centers from where they are least useful, then single rows between small clusters."""
    if len(solver.centers) == 1:
        return
    for _ in range(_MAX_SWAP_CYCLES):
        solver.run_iterations(_CYCLE_MAX_ITER, _CYCLE_TOL)
        if not _swap_centers(solver, rng):
            break
    if len(solver.rows) <= _MAX_HARTIGAN_CLUSTER_SIZE * len(solver.centers):
        for _ in range(_HARTIGAN_ROUNDS):
            _apply_hartigan_moves(solver)


def _move_to_means(rows: WideRows, labels: Int32Array, centers: Float64Array) -> Float64Array:
    """Move the nonempty `centers` to the means of their rows. Return the cluster weights."""
    sums = allocate_sums((1, *centers.shape))
    rows.accumulate_moves(None, labels, centers, sums)
    residual_sums, weights = sums.residual_sums[0], sums.weights[0]
    residual_sums /= np.where(weights > 0, weights, 1.0)[:, None]
    centers += residual_sums
    return np.asarray(weights)


def _split_clusters(
    solver: WideLloydSolver, losses: Float64Array, rng: np.random.Generator
) -> tuple[Float64Array, Float64Array]:
    """Run 2-means in every cluster. Return the halves, as rows `c` and `k + c`, and row losses."""
    rows, labels, k = solver.rows, solver.labels, len(solver.centers)
    order = np.argsort(rows.weights * losses / rng.exponential(size=len(rows)))
    seed_rows = np.zeros(k, np.int64)
    seed_rows[labels[order]] = order
    # The first boundary passes near the center, perpendicular to the direction of a distant row.
    halves = np.tile(solver.centers, (2, 1))
    halves[k:] += 0.01 * (rows.read_coordinates(seed_rows) - solver.centers)
    half_losses = rows.compute_losses(halves, labels, labels + k)
    for _ in range(_SPLIT_ITERATIONS):
        half_labels = np.where(half_losses[1] < half_losses[0], labels + k, labels)
        _move_to_means(rows, half_labels, halves)
        halves = normalize_rows(halves) if solver.is_spherical else halves
        half_losses = rows.compute_losses(halves, labels, labels + k)
    return halves, half_losses.min(axis=0)


def _swap_centers(solver: WideLloydSolver, rng: np.random.Generator) -> bool:
    """Remove centers and split other clusters where the split gains more than the removal costs.

    This is the move of Ismkhan, "I-k-means-+", 2018. Return whether another cycle is worthwhile.
    """
    solver.screen_all_centers()
    rows, labels, k = solver.rows, solver.labels, len(solver.centers)
    losses, second_losses = rows.compute_losses(solver.centers, labels, solver.second_labels)
    costs = np.bincount(labels, rows.weights * (second_losses - losses), k)
    halves, split_losses = _split_clusters(solver, losses, rng)
    gains = np.bincount(labels, rows.weights * (losses - split_losses), k)
    neighbors, order = np.arange(k), np.argsort(losses - second_losses)
    neighbors[labels[order]] = solver.second_labels[order]
    targets, is_changed, max_gain = solver.centers.copy(), np.zeros(k, np.bool_), 0.0
    is_needed = np.zeros(k, np.bool_)  # receives the rows of a removed center
    removals = iter(np.argsort(costs, kind="stable"))
    for split in np.argsort(-gains, kind="stable"):
        if is_changed[split]:
            continue
        is_changed[split] = True
        removed = next((c for c in removals if not is_changed[c] and not is_needed[c]), None)
        if removed is None or gains[split] <= costs[removed]:
            break
        targets[split], targets[removed] = halves[split], halves[k + split]
        is_changed[removed] = is_needed[neighbors[removed]] = True
        max_gain = max(max_gain, gains[split] - costs[removed])
    del halves
    if max_gain > 0:
        solver.move_centers(targets)
    return bool(max_gain > _MIN_SWAP_GAIN * (rows.weights * losses).sum() / k)


def _apply_hartigan_moves(solver: WideLloydSolver) -> None:
    """Move single rows to their second nearest clusters, accounting for the shift of both means."""
    solver.screen_all_centers()
    rows, means = solver.rows, solver.centers.copy()
    labels, second_labels = solver.labels.copy(), solver.second_labels.copy()
    cluster_weights = _move_to_means(rows, labels, means)
    candidates, coordinates = np.flatnonzero(labels != second_labels), np.empty(rows.column_count)

    def run_pass(_: TaskQueue) -> None:
        move_to_second_labels(
            rows.reader,
            rows.weights,
            candidates,
            labels,
            second_labels,
            means,
            cluster_weights,
            coordinates,
        )

    for _ in range(_HARTIGAN_PASSES):
        run_on_threads(run_pass)
    solver.move_centers(normalize_rows(means) if solver.is_spherical else means)
