"""k-medoids clustering, whose centers are rows of the data."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.cluster.base import CLUSTER_PARAMETER_DOCS
from polars_mine.cluster.numbering import warn_too_few_clusters
from polars_mine.cluster.overlap import find_disjoint_rows
from polars_mine.cluster.sampling import check_sample, sample_by_priority
from polars_mine.cluster.weights import WEIGHT_PARAMETER_DOCS, WeightedClusterer
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import get_thread_count, run_on_threads
from polars_mine.core.step import GroupFitResult, Tables
from polars_mine.core.validation import check_integer
from polars_mine.kernels.cluster.fasterpam import FasterPAMOptions, FasterPAMResult, run_fasterpam
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.metrics import METRIC_PARAMETER_DOCS
from polars_mine.neighbors.pairwise import (
    build_distance_matrix,
    check_all_pairs_cost,
    check_finite_distances,
    estimate_all_pairs_cost,
)
from polars_mine.neighbors.points import gather_points

_TYPICAL_PASS_COUNT = 3
# Computing distances on demand is single-threaded and cache-cold, so a pass costs more.
_ON_DEMAND_COST_FACTOR = 8
_TOLERANCE = 1e-12  # relative rounding error of a total distance


class MedoidSolution(NamedTuple):
    medoids: Int64Array  # ascending row indices
    labels: Int64Array  # per row: the index among its group's medoids, or -1
    distances: Float64Array  # per row; NaN for label -1
    costs: Float64Array  # per group: the weighted total distance, including rows with label -1


@include_parameter_docs(CLUSTER_PARAMETER_DOCS, METRIC_PARAMETER_DOCS, WEIGHT_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class KMedoids(WeightedClusterer):
    """Choose `k` rows as medoids to minimize the total distance, and label rows by the nearest.

    Parameters
    ----------
    columns
    k
    sample
        Choose the medoids among this many random distinct rows per group, then label every row.
        Above a few tens of thousands of distinct rows, `LimitError` is raised without it.
    n_samples
        The number of samples. The medoids with the lowest total distance over all rows are kept.
    n_init
        The number of random initializations, on each sample. The best result is kept.
    weight
    max_iter
        The maximum number of passes over the rows per initialization.
    seed
    metric
    scale
    column_weights
    p
    window
    distance
    name
    by

    Returns
    -------
    The input with the Int32 column `name`. It is null for a row with a missing value, and -1 for a
    row that shares no item, label or non-zero feature with any medoid.

    Notes
    -----
    The algorithm is FasterPAM, which stops when no swap of a medoid with another row lowers the
    total distance. It supports any metric, and is less sensitive to outliers than k-means. Equal
    rows are merged first, and time is quadratic in the number of distinct rows. The distance matrix
    is stored only if that is faster and memory allows. A model stores the medoids.

    Examples
    --------
    >>> words = pl.DataFrame({"word": ["cat", "cart", "card", "house", "mouse", "mousse"]})
    >>> words.mine.kmedoids("word", k=2, metric="levenshtein", distance="edits")
    shape: (6, 3)
    ┌────────┬─────────┬───────┐
    │ word   ┆ cluster ┆ edits │
    │ ---    ┆ ---     ┆ ---   │
    │ str    ┆ i32     ┆ f64   │
    ╞════════╪═════════╪═══════╡
    │ cat    ┆ 0       ┆ 1.0   │
    │ cart   ┆ 0       ┆ 0.0   │
    │ card   ┆ 0       ┆ 1.0   │
    │ house  ┆ 1       ┆ 1.0   │
    │ mouse  ┆ 1       ┆ 0.0   │
    │ mousse ┆ 1       ┆ 1.0   │
    └────────┴─────────┴───────┘
    """

    k: int
    _: KW_ONLY
    sample: int | None = None
    n_samples: int = 3
    n_init: int = 2
    max_iter: int = 100
    seed: int = 0

    verb = "kmedoids"
    centers_are_means = False

    def check_options(self) -> None:
        super().check_options()
        for option in ("k", "n_samples", "n_init", "max_iter"):
            check_integer(option, getattr(self, option))
        check_sample(self.sample, self.seed, minimum=self.k)
        self.check_option_applies("n_samples", applies=self.sample is not None, requires="`sample`")

    def search_medoids(
        self, rows: pl.DataFrame, groups: Groups, fitted_metric: FittedMetric, points: Points
    ) -> MedoidSolution:
        """Choose the medoids of each group's best sample, and assign every row to the nearest."""
        first_rows, distinct_indices = _find_distinct_rows(self.select_features(rows), groups)
        weights = np.bincount(distinct_indices, self.get_row_weights(rows)).astype(np.float64)
        if len(first_rows) < rows.height:
            points = gather_points(points, first_rows)
        offsets, group_ids = points.group_offsets, compute_group_ids(points.group_offsets)
        is_sampled = self.sample is not None and np.diff(offsets).max(initial=0) > self.sample
        is_medoid, best_costs = np.zeros(len(weights), np.bool_), np.full(len(groups), np.inf)
        if not is_sampled:
            is_medoid[self._find_medoids(points, weights, groups)] = True
        for sample_index in range(self.n_samples if is_sampled else 0):
            rng = np.random.default_rng([self.seed, sample_index])
            indices, sample_weights = sample_by_priority(offsets, weights, self.sample or 0, rng)
            medoids = self._find_medoids(gather_points(points, indices), sample_weights, groups)
            candidate = _assign_points(fitted_metric, points, weights, indices[medoids])
            is_better = (candidate.costs < best_costs * (1 - _TOLERANCE)) | (sample_index == 0)
            best_costs[is_better] = candidate.costs[is_better]
            is_medoid[is_better[group_ids]] = False
            is_medoid[candidate.medoids[is_better[group_ids[candidate.medoids]]]] = True
        solution = _assign_points(fitted_metric, points, weights, np.flatnonzero(is_medoid))
        return MedoidSolution(
            first_rows[solution.medoids],
            solution.labels[distinct_indices],
            solution.distances[distinct_indices],
            solution.costs,
        )

    def fit_weighted_groups(
        self, rows: pl.DataFrame, groups: Groups, weights: Float64Array | None
    ) -> GroupFitResult:
        fitted_metric, points = self.fit_metric(rows, groups)
        medoids, labels, distances, _ = self.search_medoids(rows, groups, fitted_metric, points)
        clusters = self.renumber_clusters(rows, groups, labels)
        warn_too_few_clusters(
            self.verb, groups, clusters, self.k, "there are too few distinct rows."
        )

        def build_tables() -> Tables:
            cluster_medoids = medoids[
                np.searchsorted(medoids, groups.offsets)[clusters.group] + clusters.original_labels
            ]
            member_rows = self.pack_rows(
                rows[cluster_medoids], clusters.group, cluster=pl.Series(clusters.number)
            )
            return {
                **fitted_metric.tables,
                "clusters": self.build_cluster_table(
                    rows, clusters, self.select_features(rows[cluster_medoids])
                ),
                # In row order, so that ties resolve as they did in the fit.
                "members": member_rows[np.argsort(cluster_medoids)],
            }

        return GroupFitResult(self.build_outputs(clusters.labels, lambda: distances), build_tables)

    def _find_medoids(self, points: Points, weights: Float64Array, groups: Groups) -> Int64Array:
        """Return the ascending row indices of the medoids of each group's best initialization."""
        max_group_size = int(np.diff(points.group_offsets).max(initial=1))
        k, task_count = max(min(self.k, max_group_size), 1), len(groups) * self.n_init
        check_all_pairs_cost(points, groups, self.verb)
        byte_count = 8 * k * (task_count + max_group_size * min(get_thread_count(), task_count))
        check_memory(byte_count, f"The distances to {k:,} medoids", "Lower `k`, or pass sample=.")
        distance_matrix = build_distance_matrix(
            points, _TYPICAL_PASS_COUNT * self.n_init, byte_count
        )
        if not len(distance_matrix.values):
            check_all_pairs_cost(
                points,
                groups,
                self.verb,
                _ON_DEMAND_COST_FACTOR * _TYPICAL_PASS_COUNT * self.n_init,
            )
        kernel_weights = np.empty(0) if (weights == 1).all() else weights
        options = FasterPAMOptions(self.n_init, self.max_iter, self.seed, kernel_weights)
        result = FasterPAMResult(np.full((task_count, k), -1), np.zeros(task_count))
        cost = estimate_all_pairs_cost(points) * _TYPICAL_PASS_COUNT * self.n_init
        run_on_threads(
            run_fasterpam, distance_matrix, options, result, task_count=task_count, cost=cost
        )
        check_finite_distances(result.total_distance)
        best_starts = result.total_distance.reshape(len(groups), self.n_init).argmin(axis=1)
        best_medoids = result.medoids[np.arange(len(groups)) * self.n_init + best_starts]
        rows: Int64Array = (best_medoids + points.group_offsets[:-1, None])[best_medoids >= 0]
        return np.sort(rows)


def _find_distinct_rows(features: pl.DataFrame, groups: Groups) -> tuple[Int64Array, Int64Array]:
    """Return the first of each group's equal rows, and each row's index among those."""
    keys = pl.DataFrame({str(index): series for index, series in enumerate(features)})
    first_equal_rows = (
        keys.with_columns(group=groups.ids)
        .with_row_index("row")
        .select(pl.first("row").over("group", *keys.columns))
        .to_series()
        .to_numpy()
    )
    is_first = first_equal_rows == np.arange(features.height)
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first_equal_rows]


def _assign_points(
    fitted_metric: FittedMetric, points: Points, weights: Float64Array, medoids: Int64Array
) -> MedoidSolution:
    centers, group_ids = gather_points(points, medoids), compute_group_ids(points.group_offsets)
    nearest = NeighborIndex(centers).find_nearest(1, points)
    labels = nearest.get_last(
        nearest.points - centers.group_offsets[group_ids[nearest.counts > 0]], -1
    )
    distances = nearest.max_distances
    # Only Gower's distance can be undefined, and its maximum is 1.
    row_costs = weights * np.where(np.isnan(distances), 1.0, distances)
    costs = np.bincount(group_ids, row_costs, len(points.group_offsets) - 1).astype(np.float64)
    is_disjoint = find_disjoint_rows(fitted_metric, points, centers, distances)
    labels[is_disjoint], distances[is_disjoint] = -1, np.nan
    return MedoidSolution(medoids, labels, distances, costs)
