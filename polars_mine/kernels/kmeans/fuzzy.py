"""One iteration of fuzzy c-means.

Reference: Bezdek, "Pattern Recognition with Fuzzy Objective Function Algorithms", 1981.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints, RowBlocks
from polars_mine.kernels.neighbors.simd_distances import sum_squared_differences
from polars_mine.kernels.runtime.decorators import jit_fastmath, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

_TILE_ROWS = 8 * LANES


class FuzzyProblem(NamedTuple):
    """The inputs of fuzzy c-means that are constant between iterations."""

    points: GroupedPoints
    columns: Float64Array  # `points.values` transposed, with `LANES` padding elements per column
    blocks: RowBlocks
    fuzziness: float


class FuzzySums(NamedTuple):
    """Per-block sums over rows, each weighted by `weight * membership ** fuzziness`."""

    residual_sums: Float64Array  # shape (block_count, capacity, column_count): row - center
    weights: Float64Array  # shape (block_count, capacity)
    losses: Float64Array  # shape (block_count,): squared distances


class MembershipTile(NamedTuple):
    """One thread's buffers for `_TILE_ROWS` rows."""

    ratios: Float64Array  # shape (capacity, _TILE_ROWS): minimum loss / loss to each center
    memberships: Float64Array  # shape (capacity, _TILE_ROWS); divide by `totals` to normalize
    min_losses: Float64Array
    totals: Float64Array


def allocate_tile(capacity: int) -> MembershipTile:
    return MembershipTile(
        np.empty((capacity, _TILE_ROWS)),
        np.empty((capacity, _TILE_ROWS)),
        np.empty(_TILE_ROWS),
        np.empty(_TILE_ROWS),
    )


@jit_no_alloc
def _compute_tile_memberships(
    problem: FuzzyProblem, centers: Float64Array, start: int, row_count: int, tile: MembershipTile
) -> None:
    """Fill `tile`. Ratios to the minimum loss avoid overflow and division by zero."""
    min_losses, totals, exponent = tile.min_losses, tile.totals, 1 / (problem.fuzziness - 1)
    fill_array(min_losses, np.inf)
    fill_array(totals, 0.0)
    for center in range(len(centers)):
        losses = tile.ratios[center]
        for lane_start in range(0, row_count, LANES):
            sum_squared_differences(
                centers[center],
                centers[center],
                problem.columns,
                start + lane_start,
                losses[lane_start:],
            )
        for row in range(row_count):
            min_losses[row] = losses[row] if losses[row] < min_losses[row] else min_losses[row]
    for center in range(len(centers)):
        ratios, tile_memberships = tile.ratios[center], tile.memberships[center]
        for row in range(row_count):
            ratio = min_losses[row] / ratios[row]
            ratios[row] = tile_memberships[row] = ratio if ratio < 1 else 1.0
        for row in range(row_count if exponent != 1 else 0):
            tile_memberships[row] **= exponent
        for row in range(row_count):
            totals[row] += tile_memberships[row]


@jit_fastmath
def _accumulate_tile_sums(
    problem: FuzzyProblem,
    centers: Float64Array,
    start: int,
    row_count: int,
    tile: MembershipTile,
    sums: FuzzySums,
    block: int,
) -> None:
    weights, scales, loss = problem.points.weights[start : start + row_count], tile.totals, 0.0
    for row in range(row_count):
        total = scales[row]
        scales[row] = weights[row] / (
            total * total if problem.fuzziness == 2 else total**problem.fuzziness
        )
        loss += scales[row] * total * tile.min_losses[row]
    sums.losses[block] += loss
    for center in range(len(centers)):
        ratios, tile_memberships, weight = tile.ratios[center], tile.memberships[center], 0.0
        for row in range(row_count):
            # membership ** fuzziness == membership * ratio
            tile_memberships[row] *= ratios[row] * scales[row]
            weight += tile_memberships[row]
        sums.weights[block, center] += weight
        for column in range(centers.shape[1]):
            column_values, origin, residual_sum = (
                problem.columns[column, start:],
                centers[center, column],
                0.0,
            )
            for row in range(row_count):
                residual_sum += tile_memberships[row] * (column_values[row] - origin)
            sums.residual_sums[block, center, column] += residual_sum


@kernel_no_alloc
def run_fuzzy_pass(
    problem: FuzzyProblem,
    centers: GroupedCenters,
    block_indices: Int64Array,
    sums: FuzzySums,
    memberships: Float64Array,
    tile: MembershipTile,
    task_queue: TaskQueue,
) -> None:
    """Write `memberships`, of shape (row_count, k), or add to `sums` if it has no rows.

    A task is one element of `block_indices`.
    """
    task = claim_task(task_queue)
    while task >= 0:
        block = block_indices[task]
        group, end = problem.blocks.group_ids[block], problem.blocks.row_offsets[block + 1]
        group_centers = centers.values[group, : centers.counts[group]]
        for start in range(problem.blocks.row_offsets[block], end, _TILE_ROWS):
            row_count = min(_TILE_ROWS, end - start)
            _compute_tile_memberships(problem, group_centers, start, row_count, tile)
            if is_cancelled(task_queue):
                return
            if not len(memberships):
                _accumulate_tile_sums(problem, group_centers, start, row_count, tile, sums, block)
                continue
            for row in range(row_count):
                for center in range(len(group_centers)):
                    memberships[start + row, center] = (
                        tile.memberships[center, row] / tile.totals[row]
                    )
        task = claim_task(task_queue)
