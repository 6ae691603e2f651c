"""One pass of expectation-maximization for Gaussian mixtures (Dempster, Laird and Rubin, 1977).

The pass computes the responsibilities of a tile of rows and adds them to the sufficient statistics
at once, so no array of shape (row_count, k) exists during the fit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.kmeans.points import RowBlocks
from polars_mine.kernels.neighbors.simd_distances import make_column_reduction, sum_products
from polars_mine.kernels.runtime.decorators import (
    jit_fastmath,
    jit_inline,
    jit_no_alloc,
    kernel_no_alloc,
)
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

_TILE_ROWS = 8 * LANES
_TILE_STRIDE = _TILE_ROWS + 8  # an odd number of cache lines, which avoids cache set conflicts
_MIN_LOG_RATIO = -37.0  # a smaller ratio to a row's largest density is below 2**-53, and becomes 0
_MAX_SQUARED_DISTANCE = 1e300
_EXP_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(14, -1, -1))


class MixtureRows(NamedTuple):
    columns: Float64Array  # shape (column_count, row_count + padding)
    weights: Float64Array  # shape (row_count,)
    blocks: RowBlocks


class MixtureDensities(NamedTuple):
    """The components of every group, padded to a common `capacity`.

    A matrix of `precisions` or `MixtureSums.squares` is square for a full covariance, and has one
    row for a diagonal covariance. With one column, the covariance counts as diagonal.
    """

    counts: Int64Array  # shape (group_count,)
    means: Float64Array  # shape (group_count, capacity, column_count)
    # Shape (group_count, capacity, column_count or 1, column_count): the inverse of the
    # covariance's lower Cholesky factor, or the reciprocals of the variances.
    precisions: Float64Array
    log_peaks: Float64Array  # shape (group_count, capacity): log(proportion * density at the mean)


class MixtureSums(NamedTuple):
    """Per-task sums over rows, each weighted by `weight * responsibility`."""

    weights: Float64Array  # shape (task_count, capacity)
    deviations: Float64Array  # shape (task_count, capacity, column_count): row - mean
    squares: Float64Array  # products of deviations; only the lower triangle of a matrix is set
    log_likelihoods: Float64Array  # shape (task_count,), weighted by `weight` alone


class MixtureOutputs(NamedTuple):
    memberships: Float64Array  # shape (row_count, k)
    log_densities: Float64Array  # shape (row_count,)


class MixtureTile(NamedTuple):
    """One thread's buffers for `_TILE_ROWS` rows."""

    responsibilities: Float64Array  # shape (capacity, _TILE_STRIDE)
    log_densities: Float64Array
    totals: Float64Array
    member_rows: Int64Array
    deviations: Float64Array  # shape (column_count, _TILE_STRIDE)
    products: Float64Array


def allocate_mixture_tile(capacity: int, column_count: int) -> MixtureTile:
    return MixtureTile(
        np.zeros((capacity, _TILE_STRIDE)),
        np.zeros(_TILE_ROWS),
        np.zeros(_TILE_ROWS),
        np.zeros(_TILE_ROWS, np.int64),
        np.zeros((column_count, _TILE_STRIDE)),
        np.zeros(_TILE_ROWS),
    )


@make_column_reduction
def _sum_weighted_squares(total: Any, x: Any, y: Any, weight: Any) -> Any:
    return total + (x - y) * (x - y) * weight


@kernel_no_alloc
def run_mixture_pass(
    rows: MixtureRows,
    densities: MixtureDensities,
    block_indices: Int64Array,
    initial_labels: Int64Array,
    sums: MixtureSums,
    outputs: MixtureOutputs,
    tile: MixtureTile,
    task_queue: TaskQueue,
) -> None:
    """Write `outputs`, or add to `sums` if they have no rows. A task is one of `block_indices`.

    Unless `initial_labels` is empty, each row's responsibility is 1 for its label.
    """
    task = claim_task(task_queue)
    while task >= 0:
        block = block_indices[task]
        group, end = rows.blocks.group_ids[block], rows.blocks.row_offsets[block + 1]
        means = densities.means[group, : densities.counts[group]]
        for start in range(rows.blocks.row_offsets[block], end, _TILE_ROWS):
            row_count = min(_TILE_ROWS, end - start)
            for component in range(len(means)):
                _compute_log_densities(
                    rows.columns,
                    start,
                    row_count,
                    densities,
                    group,
                    component,
                    initial_labels,
                    tile,
                )
                if is_cancelled(task_queue):
                    return
            _normalize_densities(len(means), row_count, tile)
            if len(outputs.log_densities):
                for row in range(row_count):
                    outputs.log_densities[start + row] = tile.log_densities[row]
                    for component in range(len(means)):
                        outputs.memberships[start + row, component] = (
                            tile.responsibilities[component, row] / tile.totals[row]
                        )
            else:
                _accumulate_sums(rows, start, row_count, means, sums, task, tile)
        task = claim_task(task_queue)


@jit_no_alloc
def _compute_log_densities(
    columns: Float64Array,
    start: int,
    row_count: int,
    densities: MixtureDensities,
    group: int,
    component: int,
    initial_labels: Int64Array,
    tile: MixtureTile,
) -> None:
    """Write the log of proportion times density to `tile.responsibilities[component]`."""
    mean, precision = densities.means[group, component], densities.precisions[group, component]
    squares, products = tile.responsibilities[component], tile.products
    if len(initial_labels):
        for row in range(row_count):
            squares[row] = 0.0 if initial_labels[start + row] == component else -math.inf
        return
    if len(precision) == 1:
        for first in range(0, row_count, LANES):
            _sum_weighted_squares(mean, precision[0], columns, start + first, squares[first:])
    else:
        fill_array(squares, 0.0)
        for column in range(len(mean)):
            values, deviations, origin = (
                columns[column, start:],
                tile.deviations[column],
                mean[column],
            )
            for row in range(row_count):
                deviations[row] = values[row] - origin
        for first in range(0, row_count, LANES):
            lane_squares = squares[first:]
            for column in range(len(mean)):
                coefficients = precision[column, : column + 1]
                sum_products(coefficients, coefficients, tile.deviations, first, products)
                for lane in range(LANES):
                    lane_squares[lane] += products[lane] * products[lane]
    log_peak = densities.log_peaks[group, component]
    for row in range(row_count):
        square = squares[row] if squares[row] < _MAX_SQUARED_DISTANCE else _MAX_SQUARED_DISTANCE
        squares[row] = log_peak - 0.5 * square


@jit_no_alloc
def _normalize_densities(component_count: int, row_count: int, tile: MixtureTile) -> None:
    """Turn log densities into ratios to each row's maximum, and set their totals."""
    maxima, totals = tile.log_densities, tile.totals
    fill_array(maxima, -math.inf)
    fill_array(totals, 0.0)
    for component in range(component_count):
        values = tile.responsibilities[component]
        for row in range(row_count):
            maxima[row] = values[row] if values[row] > maxima[row] else maxima[row]
    for component in range(component_count):
        values = tile.responsibilities[component]
        for row in range(row_count):
            values[row] = _compute_ratio(values[row] - maxima[row])
            totals[row] += values[row]
    for row in range(row_count):
        maxima[row] += math.log(totals[row])


@jit_inline
def _compute_ratio(log_ratio: float) -> float:
    """Return `exp(log_ratio)` as `exp(log_ratio / 64) ** 64`, which the compiler vectorizes."""
    x, ratio = (log_ratio if log_ratio > _MIN_LOG_RATIO else _MIN_LOG_RATIO) * (1 / 64), 0.0
    for index in range(len(_EXP_COEFFICIENTS)):
        ratio = ratio * x + _EXP_COEFFICIENTS[index]
    for _ in range(6):
        ratio *= ratio
    return ratio if log_ratio > _MIN_LOG_RATIO else 0.0


@jit_fastmath
def _accumulate_sums(
    rows: MixtureRows,
    start: int,
    row_count: int,
    means: Float64Array,
    sums: MixtureSums,
    task: int,
    tile: MixtureTile,
) -> None:
    row_weights, scales, log_likelihood = rows.weights[start:], tile.totals, 0.0
    for row in range(row_count):
        log_likelihood += row_weights[row] * tile.log_densities[row]
        scales[row] = row_weights[row] / scales[row]
    sums.log_likelihoods[task] += log_likelihood
    for component in range(len(means)):
        weights, total_weight = tile.responsibilities[component], 0.0
        for row in range(row_count):
            weights[row] *= scales[row]
            total_weight += weights[row]
        sums.weights[task, component] += total_weight
        if total_weight == 0:
            continue
        deviation_sums, square_sums = (
            sums.deviations[task, component],
            sums.squares[task, component],
        )
        if len(square_sums) > 1:
            _accumulate_matrix(
                rows.columns,
                start,
                weights[:row_count],
                means[component],
                deviation_sums,
                square_sums,
                tile,
            )
            continue
        for column in range(means.shape[1]):
            values, origin = rows.columns[column, start:], means[component, column]
            deviation_sum = square_sum = 0.0
            for row in range(row_count):
                deviation = values[row] - origin
                deviation_sum += weights[row] * deviation
                square_sum += weights[row] * deviation * deviation
            deviation_sums[column] += deviation_sum
            square_sums[0, column] += square_sum


@jit_fastmath
def _accumulate_matrix(
    columns: Float64Array,
    start: int,
    weights: Float64Array,
    mean: Float64Array,
    deviation_sums: Float64Array,
    square_sums: Float64Array,
    tile: MixtureTile,
) -> None:
    """Add the outer products of the rows with a positive weight, which are often few."""
    member_count, products = 0, tile.products
    for row in range(len(weights)):
        weight = weights[row]
        tile.member_rows[member_count], weights[member_count] = row, weight
        member_count += weight > 0
    for column in range(len(mean)):
        values, deviations, origin = columns[column, start:], tile.deviations[column], mean[column]
        deviation_sum = 0.0
        for member in range(member_count):
            deviations[member] = values[np.uint64(tile.member_rows[member])] - origin
            products[member] = weights[member] * deviations[member]
            deviation_sum += products[member]
        deviation_sums[column] += deviation_sum
        for other_column in range(column + 1):
            other_deviations, product_sum = tile.deviations[other_column], 0.0
            for member in range(member_count):
                product_sum += products[member] * other_deviations[member]
            square_sums[column, other_column] += product_sum
