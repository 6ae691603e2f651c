"""Projects rows onto the principal axes of their group."""

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.runtime.decorators import jit_fastmath, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.kernels.statistics.tiles import (
    TILE_LENGTH,
    ColumnPointers,
    RowRanges,
    allocate_tile,
    read_segment,
    set_wide_vectors,
)

_COLUMNS_PER_TILE = 8  # these segments stay in the L1 cache while every axis reads them


@kernel
def project_ranges(
    columns: ColumnPointers,
    row_ranges: RowRanges,
    center: Float64Array,
    axes: Float64Array,
    scores: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write `(row - center) @ axes.T` to `scores`. A task is one of `row_ranges`.

    `center` has shape (groups, columns), `axes` (groups, axes, columns) and `scores` (axes, rows).
    """
    set_wide_vectors()
    tile, column_count = allocate_tile(_COLUMNS_PER_TILE), center.shape[1]
    range_index = claim_task(task_queue)
    while range_index >= 0:
        group = row_ranges.group_ids[range_index]
        for start in range(
            row_ranges.starts[range_index], row_ranges.ends[range_index], TILE_LENGTH
        ):
            if is_cancelled(task_queue):
                return
            end = min(row_ranges.ends[range_index], start + TILE_LENGTH)
            for first_column in range(0, column_count, _COLUMNS_PER_TILE):
                tile_width = min(_COLUMNS_PER_TILE, column_count - first_column)
                for i in range(tile_width):
                    segment = tile[i][: end - start]
                    read_segment(
                        columns, first_column + i, start, center[group, first_column + i], segment
                    )
                for axis in range(len(scores)):
                    sums = scores[axis][start:end]
                    if first_column == 0:
                        fill_array(sums, 0.0)
                    _add_weighted_columns(
                        tile, axes[group, axis][first_column : first_column + tile_width], sums
                    )
        range_index = claim_task(task_queue)


@jit_fastmath
def _add_weighted_columns(tile: Float64Array, weights: Float64Array, sums: Float64Array) -> None:
    set_wide_vectors()
    if len(weights) == _COLUMNS_PER_TILE:
        a, b, c, d, e, f, g, h = weights
        for i in range(len(sums)):
            partial_sum = a * tile[0, i] + b * tile[1, i] + c * tile[2, i] + d * tile[3, i]
            sums[i] += (
                partial_sum + e * tile[4, i] + f * tile[5, i] + g * tile[6, i] + h * tile[7, i]
            )
        return
    for column in range(len(weights)):
        segment, weight = tile[column], weights[column]
        for i in range(len(sums)):
            sums[i] += weight * segment[i]
