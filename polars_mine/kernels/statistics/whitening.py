"""Per-group matrix products, which whiten rows for the Mahalanobis distance."""

from polars_mine.kernels.common.arrays import bisect_right
from polars_mine.kernels.runtime.decorators import jit_inline, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

ROWS_PER_TASK = 1024


@jit_inline
def add_scaled_row(total: Float64Array, factor: float, row: Float64Array) -> None:
    for i in range(len(total)):
        total[i] += factor * row[i]


@kernel
def add_matrix_products(
    rows: Float64Array,
    group_offsets: Int64Array,
    matrices: Float64Array,
    out: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Add `rows[i] @ matrices[group of i]` to `out[i]`.

    `rows` and `out` have shape (row_count, width) and `matrices` (group_count, width, width), all
    in C order. Unlike BLAS, this gives bitwise equal results for equal rows.
    """
    task = claim_task(task_queue)
    while task >= 0:
        for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(rows))):
            matrix = matrices[bisect_right(group_offsets, row) - 1]
            for axis in range(rows.shape[1]):
                add_scaled_row(out[row], rows[row, axis], matrix[axis])
        task = claim_task(task_queue)
