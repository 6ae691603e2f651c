"""Uniform sampling without replacement in each group (Algorithm S in Knuth, TAOCP volume 2)."""

from polars_mine.kernels.common.random import draw_uniform
from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.types import BoolArray, Int64Array


@kernel_no_alloc
def flag_sample(group_offsets: Int64Array, size: int, seed: int, sample_mask: BoolArray) -> None:
    """Set `sample_mask`, of shape (row_count,), for min(`size`, group size) rows of each group.

    `group_offsets` has shape (group_count + 1,). Every subset is equally likely.
    """
    for group in range(len(group_offsets) - 1):
        start, row_count, remaining_count = (
            group_offsets[group],
            group_offsets[group + 1] - group_offsets[group],
            size,
        )
        for row in range(row_count):
            sample_mask[start + row] = draw_uniform(seed, row) * (row_count - row) < remaining_count
            remaining_count -= sample_mask[start + row]
