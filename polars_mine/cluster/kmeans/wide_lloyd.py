"""Lloyd's algorithm on the wide rows of one group, with bounds that persist between runs."""

import numpy as np

from polars_mine.cluster.kmeans.lloyd import allocate_state, allocate_sums, build_centers
from polars_mine.cluster.kmeans.wide_rows import WideRows
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.kmeans.lloyd import LloydProblem, update_from_group_sums
from polars_mine.kernels.kmeans.points import GroupedPoints, RowBlocks
from polars_mine.kernels.kmeans.screening import BATCH_ROWS, TILE_CENTERS, compute_max_error
from polars_mine.kernels.kmeans.wide_assignment import (
    DistanceBounds,
    ScreenedCenters,
    ScreeningWorkspace,
    assign_wide_rows,
)
from polars_mine.kernels.kmeans.wide_rows import ROWS_PER_TASK
from polars_mine.kernels.runtime.task_queue import TaskQueue, allocate_padded
from polars_mine.kernels.runtime.types import Float64Array, Int32Array

_NO_BLOCKS = RowBlocks(*np.empty((3, 0), np.int64))
_COLUMNS_PER_BOUND = 6  # the bounds then take a third of the memory of Float16 rows


class WideLloydSolver:
    """Fits `centers` to `rows`. Between calls, `labels` has each row's nearest center."""

    def __init__(self, rows: WideRows, centers: Float64Array, *, is_spherical: bool) -> None:
        self.rows, self.is_spherical = rows, is_spherical
        self._centers = build_centers(centers, np.array([len(centers)]))
        self.centers: Float64Array = self._centers.values[0]
        tile_count = -(-len(centers) // TILE_CENTERS)
        tiles_per_range = -(-tile_count * _COLUMNS_PER_BOUND // rows.column_count)
        range_count = -(-tile_count // tiles_per_range)
        check_memory(
            len(rows) * (2 * rows.column_count + 4 * range_count + 64),
            f"k-means on {len(rows):,} rows",
            'Use a sample, or fit with backend="batches".',
        )
        self._bounds = DistanceBounds(
            np.full(len(rows), -1, np.int32),
            np.zeros(len(rows), np.int32),
            np.zeros(len(rows)),
            np.zeros((len(rows), range_count), np.float32),
            tiles_per_range * TILE_CENTERS,
        )
        self.labels, self.second_labels = self._bounds.labels, self._bounds.second_labels
        self.screen_all_centers()

    def screen_all_centers(self) -> None:
        """Reassign the rows without their bounds, which makes `second_labels` current."""
        self._bounds.lower.fill(0)
        self._assign_rows(np.zeros(len(self.centers)))

    def move_centers(self, targets: Float64Array) -> None:
        differences = targets - self.centers
        self.centers[:] = targets
        self._assign_rows(np.sqrt(np.einsum("ij,ij->i", differences, differences)))

    def compute_total_loss(self) -> float:
        losses = self.rows.compute_losses(self.centers, self.labels)[0]
        return float((self.rows.weights * losses).sum())

    def run_iterations(self, max_iter: int, tol: float) -> None:
        """Iterate until convergence, as `LloydSolver.fit_centers` does."""
        state = allocate_state(self._centers, 0, max_iter, has_targets=self.is_spherical)
        sums, old_labels = allocate_sums(self._centers.values.shape), self.labels.copy()
        while state.remaining_iterations[0] > 0:
            state.remaining_iterations[0] -= 1
            summed_labels = None if state.needs_full_pass[0] else old_labels
            self.rows.accumulate_moves(summed_labels, self.labels, state.means[0], sums)
            points, labels = self._select_refill_rows()
            refill_state = state._replace(labels=labels, drift_bounds=np.empty(len(labels)))
            problem = LloydProblem(
                points, self._centers, _NO_BLOCKS, refill_state, sums, self.is_spherical, float(tol)
            )
            run_on_threads(update_from_group_sums, problem, cost=self.centers.size / 4)
            old_labels[:] = self.labels
            if (shifts := self._centers.workspace[0]).any():
                self._assign_rows(shifts)

    def _select_refill_rows(self) -> tuple[GroupedPoints, Int32Array]:
        """Return the farthest rows and their labels if a cluster is empty, or else no rows."""
        indices = np.empty(0, np.int64)
        sizes = np.bincount(self.labels, minlength=len(self.centers))
        if empty_count := int((sizes == 0).sum()):
            losses = self.rows.compute_losses(self.centers, self.labels)[0]
            losses[sizes[self.labels] == 1] = 0.0
            indices = np.sort(np.argsort(-losses, kind="stable")[: 2 * empty_count])
        values, offsets = self.rows.read_coordinates(indices), np.array([0, len(indices)])
        points = GroupedPoints(values, self.rows.weights[indices], offsets, False)
        return points, self.labels[indices]

    def _assign_rows(self, shifts: Float64Array) -> None:
        rows, bounds, shifts = self.rows, self._bounds, shifts * (1 + 1e-10)
        centers = ScreenedCenters(
            self.centers,
            WideRows.from_coordinates(self.centers).quantize_as_centers(),
            compute_max_error(rows.column_count),
            shifts,
            np.maximum.reduceat(shifts, np.arange(0, len(shifts), bounds.range_size)),
        )
        quantized_rows, range_count = rows.quantized, bounds.lower.shape[1]

        def run_worker(task_queue: TaskQueue) -> None:
            workspace = ScreeningWorkspace(
                allocate_padded(rows.column_count, np.float64),
                allocate_padded(ROWS_PER_TASK, np.float64),
                np.zeros((range_count, ROWS_PER_TASK + BATCH_ROWS), np.int64),
                allocate_padded(range_count, np.int64),
                np.empty((ROWS_PER_TASK, len(centers.quantized.steps))),
                np.empty((ROWS_PER_TASK, range_count)),
                allocate_padded(BATCH_ROWS, np.float64),
            )
            assign_wide_rows(rows.reader, quantized_rows, centers, bounds, workspace, task_queue)

        run_on_threads(run_worker, task_count=rows.task_count)
