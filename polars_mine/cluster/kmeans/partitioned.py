"""k-means on partitioned rows: initialization on a sample, then one pass per Lloyd iteration."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.base import (
    TOO_FEW_ROWS_MESSAGE,
    CenterClusterer,
)
from polars_mine.cluster.kmeans.boundary import BoundaryAssigner, compute_partitioned_sums
from polars_mine.cluster.kmeans.centers import (
    compute_cluster_numbers,
    load_centers,
)
from polars_mine.cluster.kmeans.initial_centers import InitializationPlan
from polars_mine.cluster.kmeans.lloyd import (
    LloydSolver,
    allocate_centers,
    build_centers,
    get_center_mask,
    normalize_rows,
    select_points,
)
from polars_mine.cluster.kmeans.partitioned_points import (
    ClusterStatistics,
    PartitionedPoints,
    build_model_tables,
    concat_by_group,
    fit_partitioned_points,
    join_cluster_sizes,
    transform_partitioned_points,
)
from polars_mine.cluster.kmeans.search import (
    KMeansOptions,
    fit_centers,
)
from polars_mine.cluster.numbering import warn_too_few_clusters
from polars_mine.core.groups import compute_group_ids, compute_ranks_within_groups
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.step import FittedState
from polars_mine.kernels.kmeans.points import GroupedCenters, GroupedPoints
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array

_MAX_SAMPLE_SIZE = 2**18  # rows per group
_MIN_SAMPLE_ROWS_PER_CENTER = 30
_MIN_TOL = 2.0**-44  # exceeds the relative rounding error of recomputed sums


def fit_kmeans(
    step: CenterClusterer,
    options: KMeansOptions,
    rows: PartitionedData[pl.DataFrame],
    schema: pl.Schema,
) -> FittedState:
    transform, groups, points = fit_partitioned_points(step, rows, schema)
    data = PartitionedPoints(transform, groups, points.persist())
    plan = step.plan_initialization(transform, groups)
    centers, is_active = _initialize_from_sample(options, data, plan)
    assigner = BoundaryAssigner(data.points)
    for _ in range(options.max_iter):
        if not is_active.any():
            break
        centers, is_active = _run_iteration(data, assigner, centers, is_active, options.tol)
    sums = assigner.compute_sums(centers)
    group_ids, center_indices = indices = np.nonzero(sums.sizes)
    sizes, weights = sums.sizes[indices], sums.weights[indices]
    statistics = ClusterStatistics(
        group_ids.astype(np.uint32), sizes, weights, centers.values[indices]
    )
    means = statistics.center + sums.residual_sums[indices] / weights[:, None]
    numbers = compute_cluster_numbers(transform, means, statistics.group, len(groups))
    numbers = plan.apply_initial_numbers(statistics.group, center_indices, numbers)
    clusters, tables = build_model_tables(step, transform, statistics, numbers)
    warn_too_few_clusters(step.verb, groups, clusters, plan.requested_counts, TOO_FEW_ROWS_MESSAGE)
    return FittedState(schema, groups.keys, tables)


def update_kmeans(
    step: CenterClusterer, fitted_state: FittedState, rows: PartitionedData[pl.DataFrame]
) -> FittedState:
    """Assign `rows` to the nearest centers, and update each center as a running weighted mean."""
    transform, _, points = transform_partitioned_points(step, fitted_state, rows)
    centers, table = load_centers(fitted_state), join_cluster_sizes(fitted_state, "centers")
    residual_sums, weights, sizes = (
        array[get_center_mask(centers)] for array in compute_partitioned_sums(points, centers)
    )
    weights += table["weight"].to_numpy()
    means = table["center"].to_numpy() + residual_sums / weights[:, None]
    means = normalize_rows(means) if transform.is_spherical else means
    statistics = ClusterStatistics(
        table["group"].to_numpy(), sizes + table["size"].to_numpy(), weights, means
    )
    _, tables = build_model_tables(step, transform, statistics, table["cluster"].to_numpy())
    return FittedState(fitted_state.schema, fitted_state.keys, tables)


def _initialize_from_sample(
    options: KMeansOptions, data: PartitionedPoints, plan: InitializationPlan
) -> tuple[GroupedCenters, BoolArray]:
    """Return the initial centers, and a mask of the groups that were not fitted on all rows."""
    center_counts, initial_centers = plan.center_counts, plan.centers
    column_count, sizes = data.transform.origins.shape[1], data.groups.sizes
    centers, is_fixed = (
        allocate_centers(center_counts, column_count),
        np.zeros(len(center_counts), np.bool_),
    )
    if initial_centers is not None and not options.refine:
        is_fixed = initial_centers.counts > 0
        centers.values[is_fixed, : initial_centers.values.shape[1]] = initial_centers.values[
            is_fixed
        ]
    row_bytes = 8 * (column_count + 1)
    max_sample_size = min(
        data.points.budget.max_in_memory_bytes // (2 * row_bytes), _MAX_SAMPLE_SIZE
    )
    min_sample_size = _MIN_SAMPLE_ROWS_PER_CENTER * plan.requested_counts.max(initial=0)
    sample_sizes = np.minimum(sizes, max(max_sample_size, min_sample_size)) * ~is_fixed
    if sample_sizes.any():
        samples = data.points.map_partitions(
            partial(_sample_partition, sample_sizes / np.maximum(sizes, 1), options.seed)
        ).persist()
        shuffled_samples = samples.shuffle(
            _select_group_range, samples.plan_shards(sample_sizes * row_bytes)
        )
        requested_counts = center_counts * ~is_fixed
        fit = partial(
            _fit_samples,
            options,
            requested_counts,
            initial_centers,
            data.transform.is_spherical,
        )
        center_matrix = shuffled_samples.map_partitions(fit).reduce(
            lambda left, right: np.concatenate([left, right])
        )
        centers.values[get_center_mask(centers) & ~is_fixed[:, None]] = center_matrix
    return centers, sample_sizes < sizes


def _sample_partition(
    rates: Float64Array, seed: int, partition: Iterator[GroupedPoints]
) -> Iterator[GroupedPoints]:
    """Sample rows by a hash of their index in the group, independently of batch boundaries."""
    row_offsets = np.zeros(len(rates), np.int64)
    for points in partition:
        sizes = np.diff(points.offsets)
        row_numbers = np.arange(len(points.values)) + np.repeat(
            row_offsets - points.offsets[:-1], sizes
        )
        random_values = (pl.Series(row_numbers).hash(seed).to_numpy() >> 11) * 2.0**-53
        sampled_rows = np.flatnonzero(random_values < np.repeat(rates, sizes))
        row_offsets += sizes
        yield select_points(points, sampled_rows, points.weights[sampled_rows])


def _select_group_range(
    group_range: tuple[int, int], points: GroupedPoints
) -> tuple[slice, GroupedPoints]:
    offsets = points.offsets[group_range[0] : group_range[1] + 1]
    rows = np.arange(offsets[0], offsets[-1])
    return slice(*group_range), select_points(
        points._replace(offsets=offsets), rows, points.weights[rows]
    )


def _fit_samples(
    options: KMeansOptions,
    center_counts: Int64Array,
    initial_centers: GroupedCenters | None,
    is_spherical: bool,
    partition: Iterator[tuple[slice, GroupedPoints]],
) -> list[Float64Array]:
    """Fit a range of groups in memory, and return their centers sorted by group."""
    (group_range, *_), batches = zip(*partition)
    center_counts = center_counts[group_range]
    if initial_centers is not None:
        range_centers = GroupedCenters(
            initial_centers.values[group_range],
            initial_centers.counts[group_range] * (center_counts > 0),
            initial_centers.workspace[group_range],
        )
        initial_centers = build_centers(
            range_centers.values[get_center_mask(range_centers)], range_centers.counts
        )
    points = _concat_points(*batches)
    centers, _ = fit_centers(
        points, center_counts, options, initial_centers, is_spherical=is_spherical
    )
    return [centers.values[get_center_mask(centers)]]


def _concat_points(*batches: GroupedPoints) -> GroupedPoints:
    offsets, (values, weights) = concat_by_group(
        [batch.offsets for batch in batches], [batch[:2] for batch in batches]
    )
    return GroupedPoints(values, weights, offsets, False)


def _run_iteration(
    data: PartitionedPoints,
    assigner: BoundaryAssigner,
    centers: GroupedCenters,
    is_active: BoolArray,
    tol: float,
) -> tuple[GroupedCenters, BoolArray]:
    """Run one Lloyd iteration on the active groups. Return new centers and a new `is_active`."""
    active_centers = centers._replace(counts=centers.counts * is_active)
    sums = assigner.compute_sums(active_centers)
    has_empty_cluster = (get_center_mask(active_centers) & (sums.sizes == 0)).any(axis=1)
    if has_empty_cluster.any():
        select_rows = partial(
            _select_farthest_rows, centers._replace(counts=centers.counts * has_empty_cluster)
        )
        refill_points = data.points.map_batches(select_rows).reduce(select_rows)
    else:
        offsets = np.zeros(len(is_active) + 1, np.int64)
        refill_points = data.transform.build_points(np.empty((0, centers.values.shape[2])), offsets)
    solver = LloydSolver(
        refill_points, active_centers.counts, is_spherical=data.transform.is_spherical
    )
    values = centers.values.copy()  # `assigner` keeps references to earlier centers
    is_active = solver.update_centers(
        active_centers._replace(values=values), sums, max(tol, _MIN_TOL)
    )
    # Recomputed sums can move a converged center by a few units in the last place.
    rounding_errors = 8 * np.spacing(np.linalg.norm(values, axis=2))
    has_moved = np.linalg.norm(values - centers.values, axis=2) > rounding_errors
    return centers._replace(values=values), is_active & has_moved.any(axis=1)


def _select_farthest_rows(centers: GroupedCenters, *batches: GroupedPoints) -> GroupedPoints:
    """Return each group's `centers.counts` rows with the highest loss, to refill empty clusters."""
    points = _concat_points(*batches)
    losses = LloydSolver(points, centers.counts).assign_with_losses(centers).losses
    group_ids = compute_group_ids(points.offsets)
    is_selected = compute_ranks_within_groups(group_ids) < centers.counts[group_ids]
    rows = np.sort(np.lexsort((-losses, group_ids))[is_selected])
    return select_points(points, rows, points.weights[rows])
