"""Exact and approximate search of one group of wide Euclidean points, such as embeddings.

A scan in int16 keeps a few more than k candidates, and their Float64 distances give the result. The
approximate search is an inverted file (Sivic and Zisserman, 2003): a query scans only the cells of
its nearest k-means centers. Their number is the least that reaches `TARGET_RECALL` on a sample.
"""

from collections.abc import Iterator

import numpy as np

from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.common.union_find import compress_paths
from polars_mine.kernels.neighbors.cell_scan import (
    LINK_POINTS,
    QUERIES_PER_TASK,
    RANK_EXACT,
    RANK_QUANTIZED,
    CellQueries,
    ExactRows,
    TopLists,
    rerank_candidates,
)
from polars_mine.kernels.neighbors.points import SQUARED_EUCLIDEAN, KernelMetric, Points
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array
from polars_mine.neighbors.cells import (
    allocate_lists,
    build_cells,
    build_single_cell,
    find_nearest_centers,
    fit_centers,
    gather_vectors,
    quantize_rows,
    run_scan,
)
from polars_mine.neighbors.lower_bounds import fit_quantizer

TARGET_RECALL = 0.96
_SAMPLE_SIZE = 512
_MIN_SAMPLE_K = 10
_EXTRA_CANDIDATE_COUNT = 6
_ENTRIES_PER_BATCH = 2**22  # probes, candidates and coordinates
_MAX_RESCANNED_FRACTION = 0.02  # of the points; for more queries, building a k-d tree is faster
# On smaller or narrower groups, the k-d tree is as fast.
_MIN_EXACT_SIZE, _MIN_EXACT_WIDTH = 1024, 130
_MIN_APPROXIMATE_SIZE, _MIN_APPROXIMATE_WIDTH = 4096, 32
_MAX_WIDTH = 2**14 - 1  # at greater widths, rounding errors could overflow int32


def select_indexed_groups(points: Points, *, is_approximate: bool) -> Int64Array:
    """Return the groups of `points` for which a `VectorIndex` is faster than a k-d tree."""
    width, sizes = points.rows.shape[1], np.diff(points.group_offsets)
    min_size, min_width = (
        (_MIN_APPROXIMATE_SIZE, _MIN_APPROXIMATE_WIDTH)
        if is_approximate
        else (_MIN_EXACT_SIZE, _MIN_EXACT_WIDTH)
    )
    is_supported = points.metric.formula == SQUARED_EUCLIDEAN and min_width <= width <= _MAX_WIDTH
    return np.flatnonzero((sizes >= min_size) & is_supported)


class VectorIndex:
    """An index over `rows`. The search is approximate if `seed` is not None."""

    def __init__(self, rows: Float64Array, metric: KernelMetric, seed: int | None) -> None:
        self.rows, self.metric, self.quantizer = rows, metric, fit_quantizer(rows)
        self.vectors = quantize_rows(rows, self.quantizer)
        self.is_exact = seed is None
        self._probe_counts: dict[int, int] = {}
        if self.is_exact:
            self.cells, self.order = build_single_cell(self.vectors), np.arange(len(rows))
            return
        generator = np.random.default_rng(seed)
        centers = fit_centers(self.vectors, generator)
        self.centers = build_single_cell(centers)
        self.cell_ids = find_nearest_centers(self.centers, self.vectors, 1)[:, 0]
        self.cells = build_cells(self.vectors, self.cell_ids, len(centers.half_norms))
        self.order = np.argsort(self.cell_ids, kind="stable")
        self.sample = generator.choice(len(rows), _SAMPLE_SIZE, replace=False)

    def find_nearest(
        self, query_rows: Float64Array | None, max_rdist: float, result: TopLists
    ) -> BoolArray:
        """Fill `result` with sorted distances, and return the mask of the unresolved queries.

        Without `query_rows`, each point is a query. An unresolved query needs another search.
        """
        exact, k = self._build_exact_rows(query_rows, max_rdist), result.rdists.shape[1]
        is_resolved = np.empty(len(exact.query_rows), np.bool_)
        for queries in self._iter_batches(k, query_rows):
            capacity = k + k // 4 + _EXTRA_CANDIDATE_COUNT
            candidates = run_scan(RANK_QUANTIZED, self.cells, queries, capacity, exact)
            is_complete = self._rerank(queries, exact, candidates, result)
            # Quantization could not separate the last neighbor of these queries from the others.
            tied = np.flatnonzero(~is_complete)
            is_few = len(tied) <= _MAX_RESCANNED_FRACTION * len(self.rows)
            if len(tied) and (is_few or not self.is_exact):
                tied_queries = queries._replace(
                    vectors=gather_vectors(queries.vectors, tied),
                    indices=queries.indices[tied],
                    probes=queries.probes[tied],
                )
                candidates = run_scan(RANK_EXACT, self.cells, tied_queries, k, exact)
                candidates.rdists.fill(0.0)  # as lower bounds on the quantized distances
                self._rerank(tied_queries, exact, candidates, result)
                is_complete[tied] = True
            probed_counts = (self.cells.stops - self.cells.starts)[queries.probes].sum(axis=1)
            is_resolved[queries.indices] = is_complete & (probed_counts > k)
        return ~is_resolved

    def label_components(self, max_rdist: float) -> Int64Array:
        """Label each point with the lowest point that links within `max_rdist` connect it to."""
        parents, exact = np.arange(len(self.rows)), self._build_exact_rows(None, max_rdist)
        for queries in self._iter_batches(_MIN_SAMPLE_K, None):
            run_scan(LINK_POINTS, self.cells, queries, 1, exact, parents)
        compress_paths(parents)
        return parents

    def _build_exact_rows(self, query_rows: Float64Array | None, max_rdist: float) -> ExactRows:
        query_rows = self.rows if query_rows is None else query_rows
        return ExactRows(query_rows, self.rows, self.quantizer.scale, float(max_rdist))

    def _iter_batches(self, k: int, query_rows: Float64Array | None) -> Iterator[CellQueries]:
        """Yield the queries, ordered so that those of one task probe similar cells."""
        probe_count = 1 if self.is_exact else self._choose_probe_count(max(k, _MIN_SAMPLE_K))
        all_vectors, order = self.vectors, self.order
        if query_rows is not None:
            all_vectors, order = (
                quantize_rows(query_rows, self.quantizer),
                np.arange(len(query_rows)),
            )
            if not self.is_exact and len(order) > QUERIES_PER_TASK:
                order = np.argsort(find_nearest_centers(self.centers, all_vectors, 1)[:, 0])
        entry_count = probe_count + k + self.rows.shape[1] // 4
        batch_size = max(_ENTRIES_PER_BATCH // entry_count, 8 * QUERIES_PER_TASK)
        for start in range(0, len(order), batch_size):
            indices = order[start : start + batch_size]
            vectors = gather_vectors(all_vectors, indices)
            probes = (
                np.zeros((len(indices), 1), np.uint32)
                if self.is_exact
                else find_nearest_centers(self.centers, vectors, probe_count)
            )
            yield CellQueries(vectors, indices, probes, query_rows is None)

    def _choose_probe_count(self, k: int) -> int:
        """Return the number of cells that hold `TARGET_RECALL` of the sample's `k` neighbors."""
        if k not in self._probe_counts:
            vectors = gather_vectors(self.vectors, self.sample)
            probes = find_nearest_centers(self.centers, vectors, len(self.cells.starts))
            queries = CellQueries(vectors, self.sample, probes, True)
            neighbors = run_scan(RANK_QUANTIZED, self.cells, queries, k).points
            ranks = np.take_along_axis(np.argsort(probes, axis=1), self.cell_ids[neighbors], axis=1)
            self._probe_counts[k] = int(np.quantile(ranks, TARGET_RECALL, method="higher")) + 1
        return self._probe_counts[k]

    def _rerank(
        self, queries: CellQueries, exact: ExactRows, candidates: TopLists, result: TopLists
    ) -> BoolArray:
        """Write the nearest `candidates` to `result`, and return where they are complete."""
        query_count = len(queries.indices)
        lists = allocate_lists(query_count, result.rdists.shape[1])
        is_complete = np.empty(query_count, np.bool_)
        run_on_threads(
            rerank_candidates,
            *(self.metric, queries.indices, exact, candidates, lists, is_complete),
            task_count=-(-query_count // QUERIES_PER_TASK),
            cost=lists.rdists.size * self.rows.shape[1],
        )
        result.rdists[queries.indices], result.points[queries.indices] = lists.rdists, lists.points
        result.counts[queries.indices] = lists.counts
        return is_complete
