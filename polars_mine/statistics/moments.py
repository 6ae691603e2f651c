"""Counts, means and scatter matrices that can be merged across partitions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.arrays import argsort_stable, compute_offsets
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.kernels.statistics.scatter_matrix import compute_range_moments
from polars_mine.kernels.statistics.tiles import ColumnPointers, RowRanges

# arrays of shape (rows, width), concatenated along the columns
ColumnBlocks = Sequence[Float64Array]

_VALUES_PER_RANGE = 2**19
_MIN_ROWS_PER_COLUMN = 16  # keeps a range's scatter matrix much smaller than its rows


class GroupMoments(NamedTuple):
    """One entry per nonempty group. The mean is `origin + mean_offset`."""

    group_ids: Int64Array
    row_counts: Int64Array
    origin: Float64Array  # (groups, width): data values, so a large shift costs no precision
    mean_offset: Float64Array  # (groups, width)
    scatter: Float64Array  # (groups, width, width): sums of products of deviations from the mean


def count_block_columns(blocks: ColumnBlocks) -> int:
    return sum(block.shape[1] for block in blocks)


def call_with_column_pointers(
    kernel: Callable[..., None], blocks: ColumnBlocks, *arguments: Any
) -> None:
    """Call `kernel` with the `ColumnPointers` of `blocks`, followed by `arguments`.

    Each thread calls this function itself, so it keeps `blocks` alive even after an interrupt.
    """
    pointers = [
        (block.ctypes.data + block.strides[1] * column, block.strides[0] // block.itemsize)
        for block in blocks
        for column in range(block.shape[1])
    ]
    kernel(ColumnPointers(*np.array(pointers, np.int64).reshape(-1, 2).T.copy()), *arguments)


def split_row_ranges(offsets: Int64Array, column_count: int) -> RowRanges:
    """Split each group into row ranges. The boundaries depend only on the group's size."""
    max_range_length = max(_VALUES_PER_RANGE // column_count, _MIN_ROWS_PER_COLUMN * column_count)
    group_sizes = np.diff(offsets)
    range_counts = -(-group_sizes // max_range_length)
    range_counts += (range_counts > 1) & range_counts  # an even count balances the threads
    group_ids = np.repeat(np.arange(len(range_counts)), range_counts)
    range_indices = np.arange(len(group_ids)) - compute_offsets(range_counts)[group_ids]
    sizes, counts = group_sizes[group_ids], range_counts[group_ids]
    starts, ends = offsets[group_ids] + np.add.outer([0, 1], range_indices) * sizes // counts
    return RowRanges(group_ids, starts, ends)


def compute_moments(blocks: ColumnBlocks, offsets: Int64Array) -> GroupMoments:
    """Return the moments of the groups `offsets[i]:offsets[i + 1]` of `blocks`."""
    column_count = count_block_columns(blocks)
    row_ranges = split_row_ranges(offsets, column_count)
    range_count = len(row_ranges.group_ids)
    origin, mean_offset = np.zeros((2, range_count, column_count))
    scatter = np.zeros((range_count, column_count, column_count))
    cost = offsets[-1] * column_count * (1 + column_count / 16)
    arguments = blocks, row_ranges, origin, mean_offset, scatter
    run_on_threads(
        call_with_column_pointers,
        compute_range_moments,
        *arguments,
        task_count=range_count,
        cost=cost,
    )
    return _merge_sorted_moments(
        GroupMoments(
            row_ranges.group_ids, row_ranges.ends - row_ranges.starts, origin, mean_offset, scatter
        )
    )


def merge_moments(partition_moments: Sequence[GroupMoments]) -> GroupMoments:
    """Merge the moments of several partitions, in ascending order of group."""
    fields = [np.concatenate(field) for field in zip(*partition_moments)]
    order = argsort_stable(fields[0])
    return _merge_sorted_moments(GroupMoments(*(field[order] for field in fields)))


def _merge_sorted_moments(entries: GroupMoments) -> GroupMoments:
    group_ids, run_ids = np.unique(entries.group_ids, return_inverse=True)
    if len(group_ids) == len(run_ids):
        return entries
    counts, *statistics = pool_moments(run_ids, entries.row_counts[:, None], *entries[2:])
    return GroupMoments(group_ids, counts[:, 0].astype(np.int64), *statistics)


@np.errstate(over="ignore", invalid="ignore")  # callers that need the squares report it
def pool_moments(
    run_ids: NDArray[Any],
    counts: NDArray[Any],
    origins: Float64Array,
    mean_offsets: Float64Array | float = 0.0,
    sum_of_squares: Float64Array | float = 0.0,
) -> tuple[Float64Array, Float64Array, Float64Array, Float64Array]:
    """Merge the entries that have equal `run_ids` (Chan, Golub and LeVeque, 1979).

    Entries lie along axis 0, and `run_ids` ascend from 0 without gaps. An entry's mean is
    `origins + mean_offsets`, which are ignored where `counts` is 0. `sum_of_squares` has the shape
    of `origins`, or one more axis for scatter matrices.

    Return the same four statistics with one entry per run. The origin of an empty run is NaN.
    """
    starts = np.flatnonzero(np.diff(run_ids.astype(np.int64), prepend=-1))
    is_nonempty = counts > 0
    # Means are relative to one of the origins, so a constant column has deviations of exactly 0.
    run_origins = np.fmin.reduceat(np.where(is_nonempty, origins, np.nan), starts)
    means = np.where(is_nonempty, (origins - run_origins[run_ids]) + mean_offsets, 0.0)
    run_counts = np.add.reduceat(counts, starts, dtype=np.float64)
    run_offsets = np.add.reduceat(counts * means, starts) / np.maximum(run_counts, 1)
    deviations = means - run_offsets[run_ids]
    if np.ndim(sum_of_squares) > deviations.ndim:
        if len(starts) == 1:  # `reduceat` is slow on large matrices
            scatter = np.einsum("i...j,i...k->...jk", counts * deviations, deviations)
            return run_counts, run_origins, run_offsets, (scatter + np.sum(sum_of_squares, 0))[None]
        products = deviations[..., :, None] * deviations[..., None, :] * counts[..., None]
    else:
        products = counts * deviations * deviations
    products += sum_of_squares
    return run_counts, run_origins, run_offsets, np.add.reduceat(products, starts)
