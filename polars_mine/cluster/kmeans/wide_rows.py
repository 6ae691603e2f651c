"""The wide rows of one group, read in their stored precision."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.parallel import get_thread_count, run_on_threads
from polars_mine.kernels.kmeans.assignment import CenterSums
from polars_mine.kernels.kmeans.screening import TILE_CENTERS, QuantizedVectors, quantize_rows
from polars_mine.kernels.kmeans.wide_rows import (
    ROWS_PER_TASK,
    RowReader,
    accumulate_moved_rows,
    compute_row_losses,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue, allocate_padded
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array


class WideRows:
    """Weighted rows with the coordinates `(values - origin) * factors`; see `RowReader`."""

    def __init__(
        self,
        values: NDArray[Any],
        origin: Float64Array,
        factors: Float64Array,
        weights: Float64Array,
    ) -> None:
        self.values, self.weights, self.column_count = values, weights, len(origin)
        float16_values, float32_values, float64_values = (
            np.ascontiguousarray(values) if values.dtype == dtype else np.empty((0, 0), dtype)
            for dtype in (np.float16, np.float32, np.float64)
        )
        self.reader = RowReader(
            float16_values.view(np.uint16), float32_values, float64_values, origin.copy(), factors
        )
        self.task_count = -(-len(values) // ROWS_PER_TASK)

    @classmethod
    def from_coordinates(cls, values: Float64Array, weights: Float64Array | None = None) -> Self:
        ones = np.ones(len(values))
        return cls(values, np.zeros(values.shape[1]), ones, ones if weights is None else weights)

    def __len__(self) -> int:
        return len(self.values)

    def read_coordinates(self, rows: Int64Array) -> Float64Array:
        origin, factors = self.reader.origin, self.reader.factors[rows]
        coordinates, width = np.empty((len(rows), self.column_count)), self.values.shape[1]
        coordinates[:, -1] = factors == 0
        np.subtract(self.values[rows], origin[:width], out=coordinates[:, :width])
        coordinates[:, :width] *= factors[:, None]
        return coordinates

    def _run_kernel(
        self, kernel: Callable[..., None], *arguments: Any, task_count: int, row_count: int
    ) -> None:
        def run_worker(task_queue: TaskQueue) -> None:
            coordinates = allocate_padded(self.column_count, np.float64)
            kernel(self.reader, *arguments, coordinates, task_queue)

        run_on_threads(run_worker, task_count=task_count, cost=row_count * self.column_count / 4)

    def _quantize(self, capacity: int) -> QuantizedVectors:
        levels = np.empty((capacity, self.column_count + self.column_count % 2), np.int16)
        steps, squared_norms = np.zeros(capacity), np.full(capacity, np.inf)
        self._run_kernel(
            quantize_rows,
            levels,
            steps,
            squared_norms,
            task_count=self.task_count,
            row_count=len(self),
        )
        return QuantizedVectors(levels.reshape(capacity, -1, 2), steps, squared_norms)

    @cached_property
    def quantized(self) -> QuantizedVectors:
        return self._quantize(len(self))

    def quantize_as_centers(self) -> QuantizedVectors:
        tile_count = -(-len(self) // TILE_CENTERS)
        quantized = self._quantize(tile_count * TILE_CENTERS)
        pairs = quantized.levels.view(np.int32).reshape(tile_count, TILE_CENTERS, -1)
        return quantized._replace(levels=pairs.transpose(0, 2, 1).copy().view(np.int16))

    def compute_losses(self, centers: Float64Array, *labels: Int32Array) -> Float64Array:
        """Return, for each array of `labels`, the squared distances to `centers[labels]`."""
        losses = np.empty((len(self), len(labels)))
        label_matrix = np.stack(labels, axis=1, dtype=np.int32)
        self._run_kernel(
            compute_row_losses,
            centers,
            label_matrix,
            losses,
            task_count=self.task_count,
            row_count=len(self),
        )
        return losses.T

    def accumulate_moves(
        self,
        old_labels: Int32Array | None,
        labels: Int32Array,
        means: Float64Array,
        sums: CenterSums,
    ) -> None:
        """Set `sums` to the changes from `old_labels` to `labels`, or with None to the totals."""
        rows, weights = np.arange(len(self)), self.weights
        if old_labels is not None:
            rows = np.flatnonzero(labels != old_labels).repeat(2)
            labels, weights = labels[rows], weights[rows]
            labels[::2], weights[::2] = old_labels[rows[::2]], -weights[::2]
        for array in sums:
            array.fill(0)
        task_count = get_thread_count()
        label_offsets = np.arange(task_count + 1) * len(means) // task_count
        self._run_kernel(
            accumulate_moved_rows,
            rows,
            labels,
            weights,
            means,
            sums,
            label_offsets,
            task_count=task_count,
            row_count=len(rows),
        )
