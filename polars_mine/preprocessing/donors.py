"""The search for donors in k-nearest-neighbor imputation."""

from functools import cached_property

import numpy as np

from polars_mine.core.memory import check_memory
from polars_mine.kernels.neighbors.points import (
    IDENTITY,
    NAN_EUCLIDEAN,
    SQUARED_EUCLIDEAN,
    KernelMetric,
    Points,
)
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, UInt32Array
from polars_mine.neighbors.index import NeighborIndex, NeighborLists
from polars_mine.neighbors.points import build_dense_points, gather_points

_EXTRA_CANDIDATE_COUNT = 8
_BYTES_PER_CANDIDATE = 32  # the search result, and the temporaries of `find_donors`
_MAX_SEPARATE_SEARCHES = 3
_SQUARED_EUCLIDEAN = KernelMetric(SQUARED_EUCLIDEAN, IDENTITY, 2.0)


class DonorSearch:
    """Finds the nearest donors of each missing value.

    If many features have missing values, one shared search per row covers most of them.
    """

    def __init__(self, points: Points, queries: Points, k: int) -> None:
        self.points, self.queries, self.k = points, queries, k
        is_missing = np.isnan(queries.rows)
        self.incomplete_queries = np.flatnonzero(is_missing.any(axis=1))
        self.is_search_shared = is_missing.any(axis=0).sum() > _MAX_SEPARATE_SEARCHES
        self.sentinel = len(points.rows)
        self.candidate_count = min(3 * k + _EXTRA_CANDIDATE_COUNT, self.sentinel + 1)
        check_memory(
            _BYTES_PER_CANDIDATE * self.candidate_count * len(self.incomplete_queries),
            f"Finding {k:,} neighbors of {len(self.incomplete_queries):,} incomplete rows",
            "Lower `k`.",
        )

    @cached_property
    def _candidates(self) -> UInt32Array:
        """The nearest points of each incomplete query, padded with `sentinel`."""
        queries = gather_points(self.queries, self.incomplete_queries)
        result = _find_nearest(self.points, queries, self.candidate_count)
        candidates = np.full((len(queries.rows), self.candidate_count), self.sentinel, np.uint32)
        candidates[np.arange(self.candidate_count) < result.counts[:, None]] = result.points
        return candidates

    def find_donors(
        self, missing_queries: Int64Array, is_donor: BoolArray
    ) -> tuple[Int64Array, Int64Array]:
        """Return pairs of an index into `missing_queries` and a donor index."""
        if not self.is_search_shared:
            return self._search_donors(missing_queries, is_donor)
        candidates = self._candidates[np.searchsorted(self.incomplete_queries, missing_queries)]
        has_value = np.append(is_donor, False)[candidates]
        ranks = np.cumsum(has_value, axis=1)
        is_unresolved = (ranks[:, -1] < self.k) & (candidates[:, -1] != self.sentinel)
        query_indices, indices = np.nonzero(has_value & (ranks <= self.k) & ~is_unresolved[:, None])
        donor_indices = candidates[query_indices, indices].astype(np.int64)
        if not is_unresolved.any():
            return query_indices, donor_indices
        unresolved = np.flatnonzero(is_unresolved)
        other_queries, other_donors = self._search_donors(missing_queries[unresolved], is_donor)
        return (
            np.append(query_indices, unresolved[other_queries]),
            np.append(donor_indices, other_donors),
        )

    def _search_donors(
        self, query_indices: Int64Array, is_donor: BoolArray
    ) -> tuple[Int64Array, Int64Array]:
        donors = np.flatnonzero(is_donor)
        result = _find_nearest(
            gather_points(self.points, donors), gather_points(self.queries, query_indices), self.k
        )
        return result.query_indices, donors[result.points]


def _find_nearest(points: Points, queries: Points, k: int) -> NeighborLists:
    """Search on the features that any query has, as plain Euclidean if those are complete."""
    is_used = ~np.isnan(queries.rows).all(axis=0)
    if points.metric.formula == NAN_EUCLIDEAN and is_used.any():
        matrices = [point_set.rows[:, is_used] for point_set in (points, queries)]
        # The maximum is NaN if a value is missing. A sum of smaller squares cannot overflow.
        is_complete = all(np.abs(matrix).max(initial=0.0) < 1e150 for matrix in matrices)
        metric = _SQUARED_EUCLIDEAN if is_complete else points.metric
        points, queries = (
            build_dense_points(matrix, point_set.group_offsets, metric)
            for matrix, point_set in zip(matrices, (points, queries))
        )
    return NeighborIndex(points).find_nearest(k, queries)
