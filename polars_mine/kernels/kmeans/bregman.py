"""The assignment step under a Bregman divergence (Banerjee et al., 2005).

Up to a term of the row alone, the divergence is `bias + row . slopes` for each center. A row whose
two best scores tie within the rounding error is assigned by the divergence itself.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.kmeans.points import GroupedPoints, RowBlocks
from polars_mine.kernels.runtime.decorators import (
    intrinsic,
    jit_fastmath,
    jit_no_alloc,
    kernel_no_alloc,
)
from polars_mine.kernels.runtime.simd import (
    LANES,
    SimdVector,
    emit_element_load,
    emit_reduction_loop,
    select_lanes,
    unpack_arguments,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array

TILE_ROWS = LANES


class LinearizedCenters(NamedTuple):
    values: Float64Array  # shape (group_count, capacity, column_count), all positive
    slopes: Float64Array  # the same shape
    biases: Float64Array  # shape (group_count, capacity), minus their rounding error
    counts: Int64Array  # shape (group_count,)
    is_kl: bool


@jit_no_alloc
def _find_nearest_exactly(row: Float64Array, centers: Float64Array, is_kl: bool) -> int:
    label, min_divergence = 0, np.inf
    for center in range(len(centers)):
        divergence = 0.0
        for column in range(len(row)):
            value, mean = row[column], centers[center, column]
            excess = (value - mean) / mean
            log_ratio = (
                math.log1p(excess) if abs(excess) < 0.5 else math.log(value) - math.log(mean)
            )
            if is_kl:
                divergence += value * log_ratio - (value - mean) if value > 0 else mean
            else:
                divergence += excess - log_ratio
        if divergence < min_divergence:
            label, min_divergence = center, divergence
    return label


def _emit_rank_center(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    tile, slopes, bias, center, ranks = unpack_arguments(context, builder, signature, arguments)
    broadcast, index_type = partial(SimdVector.from_scalar, builder), slopes.nitems.type

    def add_column(column: Any, totals: list[SimdVector]) -> list[SimdVector]:
        start = builder.gep(tile.data, [builder.mul(column, index_type(TILE_ROWS))])
        slope = broadcast(emit_element_load(builder, slopes, column))
        return [totals[0] + SimdVector.from_pointer(builder, start) * slope]

    (scores,) = emit_reduction_loop(builder, slopes.nitems, [broadcast(bias)], add_column)
    pointers = [builder.gep(ranks.data, [index_type(row * TILE_ROWS)]) for row in range(3)]
    minima, second_minima, labels = (SimdVector.from_pointer(builder, start) for start in pointers)
    is_nearer = minima > scores
    larger_scores = select_lanes(is_nearer, minima, scores)
    select_lanes(is_nearer, scores, minima).store_at(pointers[0])
    select_lanes(second_minima > larger_scores, larger_scores, second_minima).store_at(pointers[1])
    select_lanes(is_nearer, broadcast(center), labels).store_at(pointers[2])
    return context.get_dummy_value()


@intrinsic(_emit_rank_center, "void")
def _rank_center(
    tile: Float64Array, slopes: Float64Array, bias: float, center: float, ranks: Float64Array
) -> None:
    """Update the rows of `ranks`: the smallest score, the second smallest, and the label."""
    scores = bias + slopes @ tile
    ranks[1] = np.fmin(ranks[1], np.fmax(ranks[0], scores))
    ranks[2, scores < ranks[0]] = center
    ranks[0] = np.fmin(ranks[0], scores)


@jit_fastmath
def _sum_values(values: Float64Array) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@kernel_no_alloc
def assign_by_divergence(
    points: GroupedPoints,
    centers: LinearizedCenters,
    blocks: RowBlocks,
    tolerances: Float64Array,
    labels: Int32Array,
    sums: Float64Array,
    tile: Float64Array,
    ranks: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write `labels`, and add each row and its weight to `sums[block, label]`. A task is a block.

    A score's error is below `tolerances[group, label] @ (1, sum of the row)`. `tile` has shape
    (column_count, TILE_ROWS), and `ranks` (3, TILE_ROWS).
    """
    block = claim_task(task_queue)
    while block >= 0:
        group, end = blocks.group_ids[block], blocks.row_offsets[block + 1]
        center_count = centers.counts[group]
        for start in range(blocks.row_offsets[block], end, TILE_ROWS):
            row_count = 0 if is_cancelled(task_queue) else min(TILE_ROWS, end - start)
            for lane in range(row_count):
                ranks[0, lane], ranks[1, lane], ranks[2, lane] = np.inf, np.inf, 0.0
                for column in range(len(tile)):
                    tile[column, lane] = points.values[start + lane, column]
            for center in range(center_count if row_count else 0):
                _rank_center(
                    tile,
                    centers.slopes[group, center],
                    centers.biases[group, center],
                    float(center),
                    ranks,
                )
            for lane in range(row_count):
                row, label = points.values[start + lane], int(ranks[2, lane])
                total, weight = _sum_values(row), points.weights[start + lane]
                error = tolerances[group, label, 0] + tolerances[group, label, 1] * total
                if not ranks[1, lane] - ranks[0, lane] > error:
                    label = _find_nearest_exactly(
                        row, centers.values[group, :center_count], centers.is_kl
                    )
                labels[start + lane], cluster_sums = label, sums[block, label]
                for column in range(len(row)):
                    cluster_sums[column] += weight * row[column]
                cluster_sums[len(row)] += weight
        block = claim_task(task_queue)
