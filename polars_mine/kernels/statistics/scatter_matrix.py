"""Means and scatter matrices in one pass over the rows (Chan, Golub and LeVeque, 1979)."""

import math

from polars_mine.kernels.runtime.decorators import jit_fastmath, jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.kernels.statistics.tiles import (
    TILE_LENGTH,
    ColumnPointers,
    RowRanges,
    allocate_tile,
    load_float,
    read_segment,
    set_wide_vectors,
)

# A 4 x 3 block of sums and its operands fill the 16 vector registers of AVX2.
_BLOCK_ROWS, _BLOCK_COLUMNS = 4, 3
_PANEL_COLUMNS = 96  # these segments stay in the L2 cache while all later ones pass over them


@kernel
def compute_range_moments(
    columns: ColumnPointers,
    row_ranges: RowRanges,
    origin: Float64Array,
    mean_offset: Float64Array,
    scatter: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write each range's first row, its mean minus that row, and its scatter matrix.

    `origin` and `mean_offset` have shape (ranges, columns), and `scatter` (ranges, columns,
    columns). All start as zeros. A task is one of `row_ranges`.
    """
    set_wide_vectors()
    tile = allocate_tile(origin.shape[1] + _BLOCK_ROWS)
    range_index = claim_task(task_queue)
    while range_index >= 0:
        first_row, end = row_ranges.starts[range_index], row_ranges.ends[range_index]
        for column in range(origin.shape[1]):
            index = first_row * columns.strides[column]
            origin[range_index, column] = load_float(columns.addresses[column], index)
        for start in range(first_row, end, TILE_LENGTH - 1):
            if is_cancelled(task_queue):
                return
            length = min(end - start, TILE_LENGTH - 1)
            for column in range(origin.shape[1]):
                segment = tile[column][: length + 1]
                read_segment(columns, column, start, origin[range_index, column], segment[:length])
                mean_offset[range_index, column] = _center_segment(
                    segment, mean_offset[range_index, column], start - first_row
                )
            _add_products(tile, length + 1, scatter[range_index])
        _fill_upper_triangle(scatter[range_index])
        range_index = claim_task(task_queue)


@jit_fastmath
def _sum_values(segment: Float64Array) -> float:
    total = 0.0
    for i in range(len(segment)):
        total += segment[i]
    return total


@jit_no_alloc
def _center_segment(segment: Float64Array, previous_mean: float, previous_count: int) -> float:
    """Center `segment[:-1]` on its mean, and return the running mean.

    `segment[-1]` receives the term whose products correct the scatter for the change of mean.
    """
    length = len(segment) - 1
    mean, fraction = _sum_values(segment[:length]) / length, length / (previous_count + length)
    for i in range(length):
        segment[i] -= mean
    segment[length] = (mean - previous_mean) * math.sqrt(previous_count * fraction)
    return previous_mean + (mean - previous_mean) * fraction


@jit_no_alloc
def _add_products(tile: Float64Array, length: int, scatter: Float64Array) -> None:
    """Add the products of the tile's columns to the blocks that cover the lower triangle."""
    for panel in range(0, len(scatter), _PANEL_COLUMNS):
        for first_row in range(panel, len(scatter), _BLOCK_ROWS):
            end = min(first_row + _BLOCK_ROWS, panel + _PANEL_COLUMNS, len(scatter))
            for first_column in range(panel, end, _BLOCK_COLUMNS):
                _add_block(tile, length, first_row, first_column, scatter)


@jit_fastmath
def _add_block(
    tile: Float64Array, length: int, first_row: int, first_column: int, scatter: Float64Array
) -> None:
    set_wide_vectors()
    a, b, c, d = tile[first_row], tile[first_row + 1], tile[first_row + 2], tile[first_row + 3]
    x, y, z = tile[first_column], tile[first_column + 1], tile[first_column + 2]
    ax = ay = az = bx = by = bz = cx = cy = cz = dx = dy = dz = 0.0
    for i in range(length):
        xi, yi, zi = x[i], y[i], z[i]
        ax, ay, az = ax + a[i] * xi, ay + a[i] * yi, az + a[i] * zi
        bx, by, bz = bx + b[i] * xi, by + b[i] * yi, bz + b[i] * zi
        cx, cy, cz = cx + c[i] * xi, cy + c[i] * yi, cz + c[i] * zi
        dx, dy, dz = dx + d[i] * xi, dy + d[i] * yi, dz + d[i] * zi
    sums = (ax, ay, az, bx, by, bz, cx, cy, cz, dx, dy, dz)
    for row in range(_BLOCK_ROWS):
        for column in range(_BLOCK_COLUMNS):
            if first_row + row < len(scatter) and first_column + column < len(scatter):
                scatter[first_row + row, first_column + column] += sums[
                    row * _BLOCK_COLUMNS + column
                ]


@jit_no_alloc
def _fill_upper_triangle(scatter: Float64Array) -> None:
    for row in range(len(scatter)):
        for column in range(row):
            scatter[column, row] = scatter[row, column]
