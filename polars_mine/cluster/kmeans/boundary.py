"""Assigns partitioned rows to centers, rereading only the rows near a cluster boundary.

A full pass caches the rows with the smallest distance margins, and the sums of all other rows.
Those sums stay valid until the centers' movement may exceed the smallest margin among them.
"""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from polars_mine.cluster.kmeans.lloyd import LloydSolver, get_center_mask, select_points
from polars_mine.core.partitions import PartitionedData
from polars_mine.kernels.kmeans.assignment import CenterSums
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints

_BOUNDARY_FRACTION = 1 / 8
_MARGIN_SAMPLE_SIZE = 2000  # margins per batch from which the threshold is estimated


class _StableRowSums(NamedTuple):
    """The sums of the rows that are not near a boundary."""

    sums: CenterSums
    min_margin: float


class BoundaryAssigner:
    def __init__(self, points: PartitionedData[GroupedPoints]) -> None:
        self._points = points
        self._cache: (
            tuple[GroupedCenters, _StableRowSums, PartitionedData[GroupedPoints]] | None
        ) = None
        self._previous_centers: GroupedCenters | None = None

    def compute_sums(self, centers: GroupedCenters) -> CenterSums:
        """Return `LloydSolver.compute_sums` over all partitions, for the groups with centers."""
        previous_centers, self._previous_centers = self._previous_centers, centers
        if self._cache is not None and not self._is_within_margin(self._cache[0], centers):
            # Caching boundary rows is useless while each iteration's shift exceeds the margin.
            if previous_centers is not None and not self._is_within_margin(
                previous_centers, centers
            ):
                return compute_partitioned_sums(self._points, centers)
            self._cache = None
        if self._cache is None:
            split_batches = self._points.map_batches(
                partial(_split_boundary_rows, centers)
            ).persist()
            self._cache = (
                centers,
                split_batches.map_batches(itemgetter(0)).reduce(_merge_stable_sums),
                split_batches.map_batches(itemgetter(1)),
            )
        reference_centers, ((residual_sums, weights, sizes), _), boundary_points = self._cache
        residual_sums = residual_sums + weights[:, :, None] * (
            reference_centers.values - centers.values
        )
        center_mask = get_center_mask(centers)
        stable_sums = CenterSums(
            residual_sums * center_mask[:, :, None], weights * center_mask, sizes * center_mask
        )
        return _add_sums(stable_sums, compute_partitioned_sums(boundary_points, centers))

    def _is_within_margin(self, reference_centers: GroupedCenters, centers: GroupedCenters) -> bool:
        assert self._cache is not None
        shifts = np.linalg.norm(
            centers.values - reference_centers.values, axis=2
        ) * get_center_mask(centers)
        max_margin_loss = np.sort(shifts)[:, -2:].sum(axis=1).max(initial=0.0) * (1 + 1e-9)
        return bool(
            max_margin_loss < self._cache[1].min_margin
            and (centers.counts <= reference_centers.counts).all()
        )


def compute_partitioned_sums(
    points: PartitionedData[GroupedPoints], centers: GroupedCenters
) -> CenterSums:
    return points.map_batches(partial(_compute_batch_sums, centers)).reduce(_add_sums)


def _compute_batch_sums(centers: GroupedCenters, points: GroupedPoints) -> CenterSums:
    return LloydSolver(points, centers.counts).compute_sums(centers)


def _add_sums(left: CenterSums, right: CenterSums) -> CenterSums:
    return CenterSums(*map(np.add, left, right))


def _split_boundary_rows(
    centers: GroupedCenters, points: GroupedPoints
) -> tuple[_StableRowSums, GroupedPoints]:
    solver = LloydSolver(points, centers.counts)
    _, margins, block_sums = solver.assign_rows(centers)
    margins[np.repeat(centers.counts == 0, np.diff(points.offsets))] = np.inf
    margin_sample = np.sort(np.append(margins[:: len(margins) // _MARGIN_SAMPLE_SIZE + 1], np.inf))
    margin_threshold = margin_sample[int(_BOUNDARY_FRACTION * (margin_sample < np.inf).sum())]
    boundary_rows = np.flatnonzero(margins < margin_threshold)
    boundary_points = select_points(points, boundary_rows, points.weights[boundary_rows])
    sums = CenterSums(*map(np.negative, _compute_batch_sums(centers, boundary_points)))
    for total, block_values in zip(sums, block_sums):
        np.add.at(total, solver.blocks.group_ids, block_values)
    return _StableRowSums(sums, float(margin_threshold)), boundary_points


def _merge_stable_sums(left: _StableRowSums, right: _StableRowSums) -> _StableRowSums:
    return _StableRowSums(_add_sums(left.sums, right.sums), min(left.min_margin, right.min_margin))
