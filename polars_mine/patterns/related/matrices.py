"""Transposes sparse matrices, and multiplies them in row blocks of bounded size."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from polars_mine.core.arrays import allocate_array, compute_offsets
from polars_mine.core.encoding import group_rows_by_code
from polars_mine.core.groups import compute_group_ids
from polars_mine.kernels.related.sparse_product import SparseMatrix, multiply_rows
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array

UNIT_VALUES = np.empty(0)
_MIN_POSITIVE_VALUE = 5e-324
_ENTRIES_PER_BLOCK = 2**18


def build_matrix(
    rows: UInt32Array, columns: UInt32Array, values: Float64Array, row_count: int
) -> SparseMatrix:
    """Convert coordinates to CSR layout. The entries of a row keep their order."""
    order, _ = group_rows_by_code(rows)
    if order is not None:
        columns, values = columns.take(order), values.take(order) if len(values) else values
    return SparseMatrix(compute_offsets(np.bincount(rows, minlength=row_count)), columns, values)


def transpose_matrix(matrix: SparseMatrix, column_count: int) -> SparseMatrix:
    rows = compute_group_ids(matrix.offsets)
    return build_matrix(matrix.columns, rows, matrix.values, column_count)


def stack_matrices(matrices: list[SparseMatrix]) -> SparseMatrix:
    """Concatenate the rows of `matrices`."""
    offsets, columns, values = zip(*matrices)
    lengths = np.concatenate([np.diff(row_offsets) for row_offsets in offsets])
    return SparseMatrix(compute_offsets(lengths), np.concatenate(columns), np.concatenate(values))


def split_rows(entry_counts: Int64Array, column_count: int) -> list[tuple[int, int]]:
    """Return at least one row range. Each has enough entries to amortize a dense workspace."""
    blocks = compute_offsets(entry_counts)[:-1] // max(_ENTRIES_PER_BLOCK, column_count)
    return list(pairwise([0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(blocks)]))


@dataclass(frozen=True)
class SparseProduct:
    """The product `left @ right`, whose rows are computed on request."""

    left: SparseMatrix
    right: SparseMatrix
    column_count: int
    scan_ranges: Int64Array  # see `multiply_rows`
    max_lengths: Int64Array  # an upper bound on the entry count of each row
    cost: int  # the number of multiplications

    @classmethod
    def from_factors(
        cls, left: SparseMatrix, right: SparseMatrix, column_ranges: Int64Array
    ) -> Self:
        """`column_ranges`, of shape (row_count, 2), covers the nonzero columns of each row."""
        costs = np.diff(compute_offsets(np.diff(right.offsets).take(left.columns))[left.offsets])
        widths = column_ranges[:, 1] - column_ranges[:, 0]
        scan_ranges = column_ranges * (costs >= 2 * widths)[:, None]
        column_count = int(column_ranges.max(initial=0))
        return cls(
            left, right, column_count, scan_ranges, np.minimum(costs, widths), int(costs.sum())
        )

    def compute_rows(
        self, start: int, stop: int, task_queue: TaskQueue, min_value: float = _MIN_POSITIVE_VALUE
    ) -> SparseMatrix:
        """Return the entries of the rows `start:stop` that are at least `min_value`."""
        capacity = int(self.max_lengths[start:stop].sum()) + 1
        offsets, columns, values = output = SparseMatrix(
            np.zeros(stop - start + 1, np.int64),
            allocate_array(capacity, np.uint32),
            allocate_array(capacity, np.float64),
        )
        multiply_rows(
            self.left._replace(offsets=self.left.offsets[start : stop + 1]),
            self.right,
            self.scan_ranges[start:stop],
            float(min_value),
            np.zeros(self.column_count),
            output,
            task_queue,
        )
        np.maximum.accumulate(offsets, out=offsets)  # cancellation leaves the last offsets at 0
        return SparseMatrix(offsets, columns[: offsets[-1]], values[: offsets[-1]])
