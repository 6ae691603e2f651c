"""Quantizes wide points, partitions them into cells, and runs `scan_cells` on them."""

import math

import numpy as np

from polars_mine.core.arrays import argsort_stable, compute_offsets
from polars_mine.core.parallel import map_tasks, run_on_threads
from polars_mine.kernels.neighbors.cell_scan import (
    QUERIES_PER_TASK,
    RANK_QUANTIZED,
    CellQueries,
    Cells,
    ExactRows,
    QuantizedVectors,
    TopLists,
    create_scan_workspace,
    scan_cells,
)
from polars_mine.kernels.neighbors.quantization import QUANTIZATION_RADIUS, QuantizedPoints
from polars_mine.kernels.runtime.simd import LANES
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array
from polars_mine.neighbors.points import allocate_aligned

NO_EXACT_ROWS = ExactRows(np.empty((0, 0)), np.empty((0, 0)), 1.0, math.inf)
_NO_PARENTS = np.empty(0, np.int64)
_ELEMENTS_PER_BLOCK = 2**16
_TRAINING_POINTS_PER_CELL = 48
_TRAINING_ITERATIONS = 6


def quantize_rows(rows: Float64Array, quantizer: QuantizedPoints) -> QuantizedVectors:
    """Scale `rows`, project them into a ball and round them, as `quantize_points` does."""
    point_count, width = rows.shape
    levels = np.zeros((point_count, width + width % 2), np.int16)
    half_norms, block_size = np.empty(point_count, np.int32), _ELEMENTS_PER_BLOCK // width + 1

    def quantize_block(start: int, task_queue: TaskQueue) -> None:
        block = slice(start, start + block_size)
        with np.errstate(over="ignore", invalid="ignore"):
            values = rows[block] - quantizer.origin
            lengths = np.sqrt(np.einsum("ij,ij->i", values, values)) * quantizer.scale
            values *= (quantizer.scale / np.fmax(lengths / QUANTIZATION_RADIUS, 1.0))[:, None]
            levels[block, :width] = np.rint(values, out=values)
            half_norms[block] = np.einsum("ij,ij->i", values, values) // 2

    map_tasks(quantize_block, range(0, point_count, block_size), cost=rows.size)
    return QuantizedVectors(levels.view(np.int32), half_norms)


def gather_vectors(vectors: QuantizedVectors, indices: Int64Array) -> QuantizedVectors:
    return QuantizedVectors._make(field.take(indices, axis=0) for field in vectors)


def build_cells(vectors: QuantizedVectors, cell_ids: UInt32Array, cell_count: int) -> Cells:
    """Arrange `vectors` by their `cell_ids`, in ascending order within a cell."""
    sizes = np.bincount(cell_ids, minlength=cell_count)
    slot_offsets = compute_offsets(-(-sizes // LANES) * LANES)
    slots = np.repeat(slot_offsets[:-1] - compute_offsets(sizes)[:-1], sizes) + np.arange(
        sizes.sum()
    )
    points = np.zeros(slot_offsets[-1], np.uint32)
    points[slots] = argsort_stable(cell_ids)
    leaf_points = points.reshape(-1, LANES)
    coordinates = allocate_aligned(
        (len(leaf_points), vectors.coordinates.shape[1], LANES), np.int32
    )
    block_size = _ELEMENTS_PER_BLOCK // coordinates[0].size + 1

    def transpose_block(start: int, task_queue: TaskQueue) -> None:
        block = slice(start, start + block_size)
        coordinates[block] = vectors.coordinates.take(leaf_points[block], axis=0).mT

    map_tasks(transpose_block, range(0, len(leaf_points), block_size), cost=coordinates.size)
    starts = slot_offsets[:-1]
    return Cells(coordinates, vectors.half_norms[leaf_points], points, starts, starts + sizes)


def build_single_cell(vectors: QuantizedVectors) -> Cells:
    return build_cells(vectors, np.zeros(len(vectors.half_norms), np.uint32), 1)


def allocate_lists(query_count: int, capacity: int) -> TopLists:
    shape = query_count, capacity
    return TopLists(np.empty(shape), np.empty(shape, np.uint32), np.zeros(query_count, np.int64))


def run_scan(
    mode: int,
    cells: Cells,
    queries: CellQueries,
    capacity: int,
    exact: ExactRows = NO_EXACT_ROWS,
    parents: Int64Array = _NO_PARENTS,
) -> TopLists:
    """Return the lists of up to `capacity` points that `scan_cells` finds."""
    query_count = len(queries.indices)
    lists, min_scores = allocate_lists(query_count, capacity), np.empty(query_count, np.int32)

    def run_worker(task_queue: TaskQueue) -> None:
        workspace = create_scan_workspace(cells, queries)
        scan_cells(mode, cells, queries, exact, lists, parents, min_scores, workspace, task_queue)

    cost = queries.probes.size * cells.coordinates.size / (64 * len(cells.starts))
    run_on_threads(run_worker, task_count=-(-query_count // QUERIES_PER_TASK), cost=cost)
    return lists


def find_nearest_centers(centers: Cells, vectors: QuantizedVectors, count: int) -> UInt32Array:
    """Return the `count` nearest of the `centers` for each of `vectors`, nearest first."""
    query_count = len(vectors.half_norms)
    probes = np.zeros((query_count, 1), np.uint32)
    queries = CellQueries(vectors, np.arange(query_count), probes, False)
    lists = run_scan(RANK_QUANTIZED, centers, queries, count)
    return np.take_along_axis(lists.points, np.argsort(lists.rdists, axis=1, kind="stable"), axis=1)


def fit_centers(vectors: QuantizedVectors, generator: np.random.Generator) -> QuantizedVectors:
    """Return about 2 sqrt(n) centers, from a few k-means iterations on a sample of `vectors`."""
    point_count = len(vectors.half_norms)
    cell_count = 2 * math.isqrt(point_count)
    sample_size = min(_TRAINING_POINTS_PER_CELL * cell_count, point_count)
    sample = gather_vectors(vectors, generator.choice(point_count, sample_size, replace=False))
    centers = gather_vectors(sample, np.arange(cell_count))
    for _ in range(_TRAINING_ITERATIONS):
        cell_ids = find_nearest_centers(build_single_cell(centers), sample, 1)[:, 0]
        sorted_levels = sample.coordinates.take(argsort_stable(cell_ids), axis=0).view(np.int16)
        sizes = np.bincount(cell_ids)
        members = np.split(sorted_levels, np.cumsum(sizes[sizes > 0])[:-1])
        means = np.rint([levels.sum(axis=0, dtype=np.int64) / len(levels) for levels in members])
        half_norms = (np.square(means).sum(axis=1) // 2).astype(np.int32)
        centers = QuantizedVectors(means.astype(np.int16).view(np.int32), half_norms)
    return centers
