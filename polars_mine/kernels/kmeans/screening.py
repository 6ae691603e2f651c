"""Lower bounds on squared distances from int16 dot products, at twice the Float32 throughput.

Each vector is scaled to the length `_RADIUS` and rounded, which moves it by at most half the
diagonal of a grid cell. That bounds the error of a dot product.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from llvmlite import ir

from polars_mine.kernels.kmeans.wide_rows import ROWS_PER_TASK, RowReader, read_row
from polars_mine.kernels.runtime.decorators import (
    intrinsic,
    jit_fastmath,
    jit_inline,
    kernel_no_alloc,
)
from polars_mine.kernels.runtime.simd import (
    SimdVector,
    emit_element_load,
    emit_reduction_loop,
    select_lanes,
    unpack_arguments,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

TILE_CENTERS, BATCH_ROWS = 16, 4  # their products fill half of the AVX2 registers
_RADIUS = 32_000.0  # dot products then fit in int32
_NORM_MARGIN = 1 - 1e-10  # covers the rounding errors of Float64


class QuantizedVectors(NamedTuple):
    """Vector `i` is approximately `levels[i] * steps[i]`."""

    # Rows have shape (row_count, pair_count, 2). Centers have shape
    # (tile_count, pair_count, 2 * TILE_CENTERS), the layout of `pmaddwd`.
    levels: NDArray[np.int16]
    steps: Float64Array
    squared_norms: Float64Array  # lower bounds; infinite for padding centers


def compute_max_error(column_count: int) -> float:
    """Return the maximum rounding error of a dot product of `levels`."""
    return _RADIUS * math.sqrt(column_count) + column_count


@jit_fastmath
def _sum_squares(values: Float64Array) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index] * values[index]
    return total


@kernel_no_alloc
def quantize_rows(
    reader: RowReader,
    levels: NDArray[np.int16],
    steps: Float64Array,
    squared_norms: Float64Array,
    coordinates: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Fill the fields of `QuantizedVectors`, with `levels` as a matrix."""
    task = claim_task(task_queue)
    while task >= 0:
        end = min((task + 1) * ROWS_PER_TASK, len(reader.factors))
        for row in range(task * ROWS_PER_TASK, end):
            read_row(reader, row, coordinates)
            squared_norm = _sum_squares(coordinates)
            steps[row] = math.sqrt(squared_norm + 1e-300) / _RADIUS
            squared_norms[row], scale = squared_norm * _NORM_MARGIN, 1 / steps[row]
            levels[row, levels.shape[1] - 1] = 0
            for column in range(len(coordinates)):
                levels[row, column] = np.int32(np.rint(coordinates[column] * scale))
        task = claim_task(task_queue)


def _emit_pair_products(left: SimdVector, right: SimdVector) -> Any:
    """Emit the pattern that LLVM lowers to one multiply-add of int16 pairs."""
    builder, element_count = left.builder, 2 * left.lane_count
    narrow_type, wide_type = (ir.VectorType(ir.IntType(bits), element_count) for bits in (16, 32))
    products = builder.mul(
        *(builder.sext(builder.bitcast(x.vector, narrow_type), wide_type) for x in (left, right))
    )
    selectors = (left.vector.type(list(range(first, element_count, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(products, products, mask) for mask in selectors))


def _emit_minimum(values: SimdVector) -> Any:
    builder = values.builder
    while (half := values.lane_count // 2) > 0:
        selectors = (
            ir.VectorType(ir.IntType(32), half)(list(range(first, first + half)))
            for first in (0, half)
        )
        low, high = (
            SimdVector(builder, builder.shuffle_vector(values.vector, values.vector, selector))
            for selector in selectors
        )
        values = select_lanes(low > high, high, low)
    return builder.extract_element(values.vector, ir.IntType(32)(0))


def _emit_screen_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    values = unpack_arguments(context, builder, signature, arguments)
    row_levels, row_steps, row_norms, center_levels, center_steps, center_norms = values[:6]
    batch, first_row, tile, error, losses, minima = values[6:]
    int32, int64 = ir.IntType(32), ir.IntType(64)
    broadcast = partial(SimdVector.from_scalar, builder, lane_count=TILE_CENTERS)
    load_lanes = partial(SimdVector.from_pointer, builder, lane_count=TILE_CENTERS)
    pair_count = builder.extract_value(row_levels.shape, 1)
    first_center = builder.mul(tile, int64(TILE_CENTERS))
    indices = [emit_element_load(builder, batch, int64(slot)) for slot in range(BATCH_ROWS)]
    rows = [builder.add(first_row, index) for index in indices]

    def get_pairs(levels: Any, vector: Any) -> Any:
        pairs = builder.bitcast(levels.data, int32.as_pointer())
        return builder.gep(pairs, [builder.mul(vector, pair_count)])

    tile_pairs = get_pairs(center_levels, first_center)
    row_pairs = [get_pairs(row_levels, row) for row in rows]

    def add_pair(pair: Any, totals: list[SimdVector]) -> list[SimdVector]:
        centers = load_lanes(builder.gep(tile_pairs, [builder.mul(pair, int64(TILE_CENTERS))]))
        products = (
            _emit_pair_products(broadcast(builder.load(builder.gep(pairs, [pair]))), centers)
            for pairs in row_pairs
        )
        return [SimdVector(builder, builder.add(x.vector, y)) for x, y in zip(totals, products)]

    dots = emit_reduction_loop(builder, pair_count, [broadcast(int32(0))] * BATCH_ROWS, add_pair)
    steps, norms = (
        load_lanes(builder.gep(array.data, [first_center]))
        for array in (center_steps, center_norms)
    )
    for slot, (index, row, dot) in enumerate(zip(indices, rows, dots)):
        step, norm = (broadcast(emit_element_load(builder, x, row)) for x in (row_steps, row_norms))
        max_dot = broadcast(error) + SimdVector(
            builder, builder.sitofp(dot.vector, steps.vector.type)
        )
        loss = norms + norm - max_dot * (step + step) * steps
        offset = builder.mul(index, builder.extract_value(losses.shape, 1))
        loss.store_at(builder.gep(losses.data, [builder.add(offset, first_center)]))
        builder.store(_emit_minimum(loss), builder.gep(minima.data, [int64(slot)]))
    return context.get_dummy_value()


@intrinsic(_emit_screen_tile, "void")
def _screen_tile(
    row_levels: NDArray[np.int16],
    row_steps: Float64Array,
    row_norms: Float64Array,
    center_levels: NDArray[np.int16],
    center_steps: Float64Array,
    center_norms: Float64Array,
    batch: Int64Array,
    first_row: int,
    tile: int,
    error: float,
    losses: Float64Array,
    minima: Float64Array,
) -> None:
    """Write lower bounds on the losses of the rows `first_row + batch[:BATCH_ROWS]` to one tile.

    They go to the tile's columns in `losses[batch]`, and each row's minimum goes to `minima`.
    """
    centers = slice(tile * TILE_CENTERS, (tile + 1) * TILE_CENTERS)
    tile_levels = center_levels[tile].reshape(-1, TILE_CENTERS, 2).astype(np.int64)
    for slot, index in enumerate(batch[:BATCH_ROWS]):
        row = first_row + index
        max_dots = (tile_levels * row_levels[row][:, None]).sum(axis=(0, 2)) + error
        products = max_dots * 2 * row_steps[row] * center_steps[centers]
        losses[index, centers] = center_norms[centers] + row_norms[row] - products
        minima[slot] = losses[index, centers].min()


@jit_inline
def screen_batch(
    rows: QuantizedVectors,
    centers: QuantizedVectors,
    batch: Int64Array,
    first_row: Any,
    tile: int,
    error: float,
    losses: Float64Array,
    minima: Float64Array,
) -> None:
    """Call `_screen_tile`, which takes no named tuples."""
    _screen_tile(
        rows.levels,
        rows.steps,
        rows.squared_norms,
        centers.levels,
        centers.steps,
        centers.squared_norms,
        batch,
        first_row,
        tile,
        error,
        losses,
        minima,
    )


@kernel_no_alloc
def estimate_losses(
    rows: QuantizedVectors,
    centers: QuantizedVectors,
    row_indices: Int64Array,
    losses: Float64Array,
    minima: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write the approximate loss of every row to every center. A task is `ROWS_PER_TASK` rows.

    `row_indices` lists the rows, padded to a multiple of `BATCH_ROWS`.
    """
    task = claim_task(task_queue)
    while task >= 0:
        end = min((task + 1) * ROWS_PER_TASK, len(losses))
        for tile in range(len(centers.levels)):
            for start in range(task * ROWS_PER_TASK, end, BATCH_ROWS):
                screen_batch(
                    rows, centers, row_indices[start:], np.int64(0), tile, 0.0, losses, minima
                )
        task = claim_task(task_queue)
