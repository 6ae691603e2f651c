"""Converts column buffers to a row-major matrix relative to each group's origin."""

import numpy as np

from polars_mine.kernels.kmeans.points import RowBlocks
from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.kernels.statistics.tiles import TILE_LENGTH, ColumnPointers, load_float

_COLUMNS_PER_CACHE_LINE = 8


@kernel_no_alloc
def write_centered_rows(
    columns: ColumnPointers,
    blocks: RowBlocks,
    origins: Float64Array,
    coordinates: Float64Array,
    max_magnitudes: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write `row - origins[group]` for every row. A task is one block.

    `origins` has shape (group_count, column_count) and `coordinates` (row_count, column_count).
    `max_magnitudes`, of shape (block_count,), receives each block's largest absolute coordinate.
    """
    block = claim_task(task_queue)
    while block >= 0:
        end, max_magnitude = blocks.row_offsets[block + 1], 0.0
        origin = origins[blocks.group_ids[block]]
        for start in range(blocks.row_offsets[block], end, TILE_LENGTH):
            for first_column in range(0, len(origin), _COLUMNS_PER_CACHE_LINE):
                end_column = min(first_column + _COLUMNS_PER_CACHE_LINE, len(origin))
                for row in range(np.uint64(start), np.uint64(min(start + TILE_LENGTH, end))):
                    for column in range(np.uint64(first_column), np.uint64(end_column)):
                        byte_offset = np.int64(row) * columns.strides[column]
                        value = load_float(columns.addresses[column], byte_offset) - origin[column]
                        coordinates[row, column] = value
                        if abs(value) > max_magnitude:
                            max_magnitude = abs(value)
        max_magnitudes[block] = max_magnitude
        block = claim_task(task_queue)
