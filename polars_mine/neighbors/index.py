"""Neighbor search for any metric, over all groups at once.

    index = NeighborIndex(points)
    index.find_nearest(5)                       # for each point, excluding itself
    index.find_nearest(1, queries, radius=eps)  # for other points with the same groups

Results are indices into `points`, across all groups. Each list is sorted by distance, and ties by
index. Large groups of wide Euclidean points use a `VectorIndex`, and all others a k-d tree.
"""

import math
import sys
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.exceptions import LimitError
from polars_mine.kernels.common.union_find import compress_paths
from polars_mine.kernels.neighbors.cell_scan import TopLists
from polars_mine.kernels.neighbors.components import MIXED_COMPONENTS, ComponentState
from polars_mine.kernels.neighbors.kd_tree import KDForest
from polars_mine.kernels.neighbors.leaf_scan import LowerBoundMetric, create_exact_state
from polars_mine.kernels.neighbors.points import GOWER, MINKOWSKI, NAN_EUCLIDEAN, Points
from polars_mine.kernels.neighbors.quantization import QuantizedPoints
from polars_mine.kernels.neighbors.results import (
    COUNT_NEIGHBORS,
    FIND_NEAREST,
    LINK_COMPONENTS,
    NeighborBuffers,
    SearchQuery,
    create_search_workspace,
)
from polars_mine.kernels.neighbors.traversal import PACKETS_PER_TASK, SearchSide, search_neighbors
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, UInt32Array
from polars_mine.neighbors.cells import allocate_lists
from polars_mine.neighbors.kd_tree import build_incomplete_kd_forest, build_kd_forest
from polars_mine.neighbors.lower_bounds import (
    NO_QUANTIZATION,
    choose_lower_bound,
    compute_tree_coordinates,
    fit_quantizer,
    quantize_forest,
    should_quantize,
)
from polars_mine.neighbors.points import compute_max_rdist, estimate_distance_cost, gather_points
from polars_mine.neighbors.vector_index import VectorIndex, select_indexed_groups

# Above this size, `find_nearest` counts the points within `radius` before it allocates the result.
_MAX_UNCOUNTED_RESULTS = 2**25
_MAX_SCANNED_K = 512
_ALL_ACTIVE = np.empty(0, np.bool_)
_EMPTY_INT64, _EMPTY_UINT32 = np.empty(0, np.int64), np.empty(0, np.uint32)
_NO_COMPONENTS = ComponentState(_EMPTY_INT64, _EMPTY_UINT32, _EMPTY_INT64)


class NeighborLists(NamedTuple):
    """The neighbors of each query, in CSR layout."""

    offsets: Int64Array  # shape (query_count + 1,)
    points: UInt32Array
    distances: Float64Array

    @property
    def counts(self) -> Int64Array:
        return np.diff(self.offsets)

    @property
    def query_indices(self) -> Int64Array:
        """The query index of each entry."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.counts)

    @property
    def max_distances(self) -> Float64Array:
        """The distance to each query's last neighbor, or NaN if it has none."""
        return self.get_last(self.distances, np.nan)

    def compute_means(
        self, values: Float64Array, weights: Float64Array | None = None
    ) -> Float64Array:
        """Return each query's mean of `values`, one per entry, or NaN for an empty list."""
        has_neighbors = self.counts > 0
        starts, means = self.offsets[:-1][has_neighbors], np.full(len(has_neighbors), np.nan)
        totals = self.counts[has_neighbors] if weights is None else np.add.reduceat(weights, starts)
        terms = values if weights is None else values * weights
        means[has_neighbors] = np.add.reduceat(terms, starts) / totals
        return means

    def get_last(self, values: NDArray[Any], default: float) -> NDArray[Any]:
        """Return the last of each query's `values`, or `default` for an empty list."""
        has_neighbors = self.counts > 0
        if has_neighbors.all():
            return values[self.offsets[1:] - 1]
        result = np.full(len(has_neighbors), default, np.result_type(values, default))
        result[has_neighbors] = values[self.offsets[1:][has_neighbors] - 1]
        return result


class IndexedPoints(NamedTuple):
    """Query or reference points with their k-d trees, in tree order."""

    forest: KDForest
    points: Points
    quantized: QuantizedPoints
    is_active: BoolArray  # empty if every point is active


class DensityComponents(NamedTuple):
    """The result of `NeighborIndex.find_density_components`, with one entry per point."""

    is_core: BoolArray
    labels: Int64Array  # an arbitrary component label, or -1 for noise


class NeighborIndex:
    """A search index over `points`, built on first use. It is safe to use from several threads.

    With `approximation_seed`, `find_nearest` may miss neighbors.
    """

    def __init__(self, points: Points, approximation_seed: int | None = None) -> None:
        self.points, self.approximation_seed = points, approximation_seed

    @cached_property
    def lower_bound(self) -> LowerBoundMetric:
        return choose_lower_bound(self.points)

    @cached_property
    def references(self) -> IndexedPoints:
        points = self.points
        quantizer = fit_quantizer(points.rows) if should_quantize(points) else NO_QUANTIZATION
        return _index_points(points, points, quantizer)

    @cached_property
    def vector_indices(self) -> dict[int, VectorIndex]:
        """The index of each group that a scan searches faster than a tree."""
        points, offsets = self.points, self.points.group_offsets
        groups = select_indexed_groups(points, is_approximate=self.approximation_seed is not None)
        return {
            group: VectorIndex(
                points.rows[offsets[group] : offsets[group + 1]],
                points.metric,
                self.approximation_seed,
            )
            for group in groups.tolist()
        }

    def find_nearest(
        self,
        k: int,
        queries: Points | None = None,
        *,
        radius: float = math.inf,
        max_results: int | None = None,
    ) -> NeighborLists:
        """Find up to `k` nearest points within `radius` of each query."""
        group_capacities = np.clip(np.diff(self.points.group_offsets) - (queries is None), 0, k)
        capacities = np.repeat(group_capacities, np.diff((queries or self.points).group_offsets))
        limit = max_results or sys.maxsize
        if radius < math.inf and capacities.sum() > min(limit, _MAX_UNCOUNTED_RESULTS):
            indexed = self._index_queries(queries)
            counts = self._count_neighbors(indexed, radius, max_count=k)
            capacities = np.minimum(capacities, _restore_point_order(counts, indexed))
        if capacities.sum() > limit:
            raise LimitError(
                f"The result would have {capacities.sum():,} neighbors, and `max_results` is "
                f"{limit:,}. Lower `k` or `radius`, or raise `max_results`."
            )
        result = self._scan_vector_indices(k, queries, radius, capacities)
        is_incomplete = radius == math.inf and result.offsets[-1] < capacities.sum()
        if is_incomplete and self.points.metric.formula not in (GOWER, NAN_EUCLIDEAN):
            raise ValueError(
                "Some distances are too large for Float64. Pass scale=, or rescale the columns."
            )
        return result

    def find_within_radius(
        self, radius: float, queries: Points | None, groups: Groups, max_results: int
    ) -> NeighborLists:
        """Find all the points within `radius` of each query."""
        indexed = self._index_queries(queries)
        counts = self._count_neighbors(indexed, radius, max_total=max_results)
        if counts.sum() > max_results:
            group_label = groups.format_group(
                int(np.diff(compute_offsets(counts)[groups.offsets]).argmax())
            )
            raise LimitError(
                f"More than {max_results:,} pairs of rows are within {radius:g} of each other"
                f"{group_label and f', with the largest count{group_label}'}. "
                "Lower `radius`, pass `k` as well, or raise `max_results`."
            )
        return self._collect_neighbors(
            indexed, _restore_point_order(counts, indexed), radius, "`radius`"
        )

    def find_density_components(
        self, radius: float, min_neighbors: int, core_mask: BoolArray | None = None
    ) -> DensityComponents:
        """Label the connected components of the core points, without storing neighbor lists.

        A core point has at least `min_neighbors` other points within `radius`, and is in
        `core_mask` if that is set. Any other point within `radius` of a core point takes the label
        of the nearest one.
        """
        indexed, point_count = self.references, len(self.references.forest.order)
        counts = (
            self._count_neighbors(indexed, radius, max_count=min_neighbors)
            if min_neighbors
            else np.zeros(point_count)
        )
        is_core = counts >= min_neighbors
        if core_mask is not None:
            is_core &= core_mask[indexed.forest.order]
        is_border_candidate = ~is_core & (counts >= min(min_neighbors, 1))
        del counts
        cores = indexed._replace(is_active=is_core)
        representatives = np.full(len(indexed.forest.nodes.start), MIXED_COMPONENTS)
        components = ComponentState(
            np.arange(point_count), np.zeros(point_count, np.uint32), representatives
        )
        self._run_search(
            self._build_query(LINK_COMPONENTS, radius, indexed),
            cores,
            cores,
            _allocate_counts(0),
            components,
        )
        compress_paths(components.parents)
        components.parents[~is_core] = -1
        labels = _restore_point_order(components.parents, indexed)
        del components
        if is_border_candidate.any() and is_core.any():
            buffers = _allocate_buffers(
                np.cumsum(is_border_candidate) - is_border_candidate,
                is_border_candidate.astype(np.int64),
            )
            search_query = self._build_query(FIND_NEAREST, radius, indexed)
            self._run_search(
                search_query, indexed._replace(is_active=is_border_candidate), cores, buffers
            )
            borders = np.flatnonzero(buffers.counts)
            labels[indexed.forest.order[borders]] = labels[buffers.points[buffers.starts[borders]]]
        return DensityComponents(_restore_point_order(is_core, indexed), labels)

    def _scan_vector_indices(
        self, k: int, queries: Points | None, radius: float, capacities: Int64Array
    ) -> NeighborLists:
        """Search the `vector_indices`, and then the trees for the remaining queries."""
        if k > _MAX_SCANNED_K or not self.vector_indices:
            return self._collect_neighbors(self._index_queries(queries), capacities, radius, "`k`")
        check_memory(40.0 * k * len(capacities), f"{k * len(capacities):,} neighbors", "Lower `k`.")
        lists, is_unresolved = allocate_lists(len(capacities), k), capacities > 0
        offsets, max_rdist = (queries or self.points).group_offsets, self._get_max_rdist(radius)
        for group, vector_index in self.vector_indices.items():
            rows = slice(offsets[group], offsets[group + 1])
            group_lists = TopLists._make(field[rows] for field in lists)
            query_rows = None if queries is None else queries.rows[rows]
            is_unresolved[rows] &= vector_index.find_nearest(query_rows, max_rdist, group_lists)
            lists.points[rows] += np.uint32(self.points.group_offsets[group])
        if is_unresolved.any():
            remainder = self._collect_neighbors(
                self._index_queries(queries), capacities * is_unresolved, radius, "`k`"
            )
            is_entry = np.arange(k) < remainder.counts[:, None]
            lists.points[is_entry], lists.rdists[is_entry] = remainder.points, remainder.distances
            lists.counts[is_unresolved] = remainder.counts[is_unresolved]
        is_entry = np.arange(k) < lists.counts[:, None]
        return NeighborLists(
            compute_offsets(lists.counts), lists.points[is_entry], lists.rdists[is_entry]
        )

    def _get_max_rdist(self, radius: float) -> float:
        metric = self.points.metric
        # Pairs with no commonly present value lie beyond this limit, and are never neighbors.
        upper_limit = 1.0 if metric.formula == GOWER else sys.float_info.max
        if radius == math.inf:
            return upper_limit
        return min(compute_max_rdist(metric, radius), upper_limit)

    def _index_queries(self, queries: Points | None) -> IndexedPoints:
        references = self.references
        return (
            references
            if queries is None
            else _index_points(queries, references.points, references.quantized)
        )

    def _build_query(
        self,
        mode: int,
        radius: float,
        indexed: IndexedPoints,
        max_count: int = sys.maxsize,
        max_total: int = sys.maxsize,
    ) -> SearchQuery:
        metric, max_rdist = self.points.metric, self._get_max_rdist(radius)
        return SearchQuery(
            mode, metric, max_rdist, indexed is self.references, max_count, max_total
        )

    def _count_neighbors(self, indexed: IndexedPoints, radius: float, **limits: int) -> Int64Array:
        buffers = _allocate_counts(len(indexed.forest.order))
        search_query = self._build_query(COUNT_NEIGHBORS, radius, indexed, **limits)
        self._run_search(search_query, indexed, self.references, buffers)
        return buffers.counts

    def _collect_neighbors(
        self, indexed: IndexedPoints, capacities: Int64Array, radius: float, option: str
    ) -> NeighborLists:
        offsets, order = compute_offsets(capacities), indexed.forest.order
        check_memory(24.0 * offsets[-1], f"{offsets[-1]:,} neighbors", f"Lower {option}.")
        buffers = _allocate_buffers(offsets.take(order), capacities.take(order))
        search_query = self._build_query(FIND_NEAREST, radius, indexed)
        active_queries = (
            indexed if capacities.all() else indexed._replace(is_active=buffers.capacities > 0)
        )
        self._run_search(search_query, active_queries, self.references, buffers)
        distances, points = buffers.rdists, buffers.points
        if buffers.total[0] < len(distances):
            counts = _restore_point_order(buffers.counts, indexed)
            is_filled = np.arange(len(distances)) < np.repeat(offsets[:-1] + counts, capacities)
            offsets, distances, points = (
                compute_offsets(counts),
                distances[is_filled],
                points[is_filled],
            )
        return NeighborLists(offsets, points, distances)

    def _run_search(
        self,
        search_query: SearchQuery,
        queries: IndexedPoints,
        references: IndexedPoints,
        buffers: NeighborBuffers,
        components: ComponentState = _NO_COMPONENTS,
    ) -> None:
        task_count = -(-len(queries.forest.leaves) // PACKETS_PER_TASK)
        pair_count = np.diff(queries.points.group_offsets) @ (
            np.diff(references.points.group_offsets) + 100.0
        )
        cost = float(pair_count) * estimate_distance_cost(references.points)
        lower_bound = choose_lower_bound(references.points, queries.points)
        query_side, reference_side = (
            SearchSide(indexed.forest, indexed.quantized, indexed.is_active)
            for indexed in (queries, references)
        )

        def run_worker(task_queue: TaskQueue) -> None:
            exact_state = (
                create_exact_state(queries.points, references.points)
                if lower_bound.expansion
                else None
            )
            search_neighbors(
                search_query,
                lower_bound,
                query_side,
                reference_side,
                buffers,
                components,
                exact_state,
                create_search_workspace(),
                task_queue,
            )

        run_on_threads(run_worker, task_count=task_count, cost=cost)


def _index_points(points: Points, references: Points, quantizer: QuantizedPoints) -> IndexedPoints:
    coordinates = compute_tree_coordinates(points, references)
    if np.isfinite(coordinates).all():
        forest = build_kd_forest(coordinates, points.group_offsets)
    elif points.metric.formula <= MINKOWSKI:  # the group has no reference points
        forest = build_kd_forest(np.nan_to_num(coordinates), points.group_offsets)
    else:
        forest = build_incomplete_kd_forest(
            np.nan_to_num(coordinates, nan=np.nan),
            points.group_offsets,
            widen_boxes=points is references,
        )
    if points.metric.formula <= MINKOWSKI:
        points = points._replace(rows=forest.rows, columns=forest.columns)
    elif forest.rows.shape[1]:
        points = gather_points(points, forest.order, points.group_offsets)
    return IndexedPoints(forest, points, quantize_forest(forest, quantizer), _ALL_ACTIVE)


def _allocate_counts(point_count: int) -> NeighborBuffers:
    counts, total = np.zeros(point_count, np.int64), np.zeros(1, np.int64)
    return NeighborBuffers(counts, total, _EMPTY_INT64, _EMPTY_INT64, np.empty(0), _EMPTY_UINT32)


def _allocate_buffers(starts: Int64Array, capacities: Int64Array) -> NeighborBuffers:
    total_capacity = int(capacities.sum())
    rdists, points = np.empty(total_capacity), np.empty(total_capacity, np.uint32)
    return _allocate_counts(len(capacities))._replace(
        starts=starts, capacities=capacities, rdists=rdists, points=points
    )


def _restore_point_order(tree_ordered: NDArray[Any], indexed: IndexedPoints) -> NDArray[Any]:
    result = np.empty_like(tree_ordered)
    result[indexed.forest.order] = tree_ordered
    return result
