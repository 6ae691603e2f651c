"""The scoring methods of `outliers`. A score is NaN if a row has no reference to compare with."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.api import KMeans
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import list_feature_names, to_floats
from polars_mine.core.origins import compute_origins, subtract_origins
from polars_mine.core.parallel import map_tasks
from polars_mine.core.step import FittedState, Tables
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int32Array
from polars_mine.kernels.statistics.descriptive import STATISTIC_NAMES, describe_sorted_groups
from polars_mine.neighbors.base import MetricStep
from polars_mine.neighbors.index import NeighborIndex, NeighborLists
from polars_mine.neighbors.points import gather_points
from polars_mine.neighbors.precision import broadcast_to_rows
from polars_mine.statistics.scaling import is_constant
from polars_mine.statistics.sorting import sort_segments

OutlierScorer = Callable[[pl.DataFrame, Groups], Float64Array]

# The median and mean absolute deviations of the standard normal distribution.
_MEDIAN_DEVIATION, _MEAN_DEVIATION = NormalDist().inv_cdf(0.75), math.sqrt(2 / math.pi)
_MAX_REFITS = 10


class ScoreFitResult(NamedTuple):
    scores: Float64Array  # of the training rows
    build_tables: Callable[[], Tables]


@dataclass(frozen=True)
class OutlierMethod(ABC):
    """A scoring method, with the options of a bound `Outliers` step."""

    step: MetricStep
    k: int
    seed: int
    is_ranking: bool  # whether the threshold is a quantile of the scores
    is_approximate: bool

    default_k: ClassVar[int] = 0
    # None if the scores have the units of the data
    default_threshold: ClassVar[float | None] = None

    @abstractmethod
    def fit_scores(self, rows: pl.DataFrame, groups: Groups) -> ScoreFitResult: ...

    @abstractmethod
    def build_scorer(self, fitted_state: FittedState) -> OutlierScorer: ...

    @abstractmethod
    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]: ...


class RobustRange(NamedTuple):
    """The range that scores 0, and the unit of deviations, per feature (axis 0) and group."""

    low: Float64Array
    high: Float64Array
    scale: Float64Array


class UnivariateMethod(OutlierMethod):
    """Scores a row by its maximum scaled deviation from the `RobustRange` of any feature."""

    @abstractmethod
    def compute_ranges(self, statistics: Mapping[str, Float64Array]) -> RobustRange: ...

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        # The ranges are relative to the origins: a Struct, since only some columns have one.
        return {
            "robust_ranges": ("group", "column", *RobustRange._fields),
            "feature_origins": ("origins",),
        }

    def fit_scores(self, rows: pl.DataFrame, groups: Groups) -> ScoreFitResult:
        origins = compute_origins(self.step.select_features(rows), groups)
        features = self._extract_features(rows, origins, groups)
        statistics = _compute_statistics(features, groups)
        medians = statistics["median"]
        for dispersion in (statistics["median_abs_deviation"], statistics["iqr"]):
            dispersion[is_constant(medians, medians + dispersion)] = 0.0
        ranges = self.compute_ranges(statistics)
        # If most values equal the median, include those that differ from it only by rounding.
        is_degenerate = (statistics["median_abs_deviation"] == 0) & (statistics["distinct"] > 1)
        for index in np.flatnonzero((is_degenerate & (medians != 0)).any(axis=1)):
            low, high = _find_rounding_range(features[index], medians[index], groups)
            ranges.low[index] = np.fmin(ranges.low[index], low)
            ranges.high[index] = np.fmax(ranges.high[index], high)

        def build_tables() -> Tables:
            names = pl.Series(list_feature_names(self.step.select_features(rows).schema))
            feature, group = np.indices(ranges.low.shape, np.uint32).reshape(2, -1)
            range_columns = {name: values.ravel() for name, values in ranges._asdict().items()}
            table = {"group": group, "column": names.gather(feature), **range_columns}
            return {
                "robust_ranges": pl.DataFrame(table, nan_to_null=True),
                "feature_origins": origins.to_struct("origins").to_frame(),
            }

        return ScoreFitResult(_compute_max_deviations(features, ranges, groups), build_tables)

    def build_scorer(self, fitted_state: FittedState) -> OutlierScorer:
        table = fitted_state.tables["robust_ranges"]
        shape = table["column"].n_unique(), fitted_state.keys.height
        ranges = RobustRange(
            *(table[name].to_numpy().reshape(shape) for name in RobustRange._fields)
        )
        origins = fitted_state.tables["feature_origins"]["origins"].struct.unnest()
        return lambda rows, groups: _compute_max_deviations(
            self._extract_features(rows, origins, groups), ranges, groups
        )

    def _extract_features(
        self, rows: pl.DataFrame, origins: pl.DataFrame, groups: Groups
    ) -> list[Float64Array]:
        selected = self.step.select_features(rows)
        if origins.width > 1:
            selected = subtract_origins(selected, origins, groups.ids)
        return [feature for series in selected for feature in to_floats(series).T]


def _find_rounding_range(
    values: Float64Array, medians: Float64Array, groups: Groups
) -> tuple[Float64Array, Float64Array]:
    """Return each group's range of values that differ from its median by rounding only, or NaN."""
    centers = np.broadcast_to(broadcast_to_rows(medians, groups), values.shape)
    indices = np.flatnonzero(values != centers)
    pairs = values[indices], centers[indices]
    indices = indices[is_constant(np.minimum(*pairs), np.maximum(*pairs))]
    group_ids = np.searchsorted(groups.offsets, indices, side="right") - 1
    low, high = np.full((2, len(groups)), np.nan)
    np.fmin.at(low, group_ids, values[indices])
    np.fmax.at(high, group_ids, values[indices])
    return low, high


def _compute_statistics(features: list[Float64Array], groups: Groups) -> dict[str, Float64Array]:
    """Return each statistic of `summary` as an array of shape (feature_count, group_count)."""
    names = (*STATISTIC_NAMES, "p25", "p75")
    statistics = np.full((len(features), len(groups), len(names)), np.nan)

    def describe_feature(index: int, task_queue: TaskQueue) -> None:
        values = features[index].copy()
        sort_segments(values, groups.offsets)
        describe_sorted_groups(
            values, groups.offsets, 0.0, np.array([0.25, 0.75]), statistics[index]
        )

    map_tasks(describe_feature, range(len(features)), cost=20 * len(features) * groups.offsets[-1])
    return dict(zip(names, np.moveaxis(statistics, 2, 0)))


def _compute_max_deviations(
    features: list[Float64Array], ranges: RobustRange, groups: Groups
) -> Float64Array:
    group = groups.ids if len(groups) != 1 else np.zeros(1, np.uint32)
    scores = np.zeros(len(features[0]))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for values, low, high, scale in zip(features, *ranges):
            deviations = np.clip(values, low[group], high[group])
            deviations -= values
            deviations /= scale[group]
            # fmax skips the NaN of 0 / 0, which a constant feature gives.
            np.fmax(scores, np.abs(deviations, out=deviations), out=scores)
    return np.where(np.isnan(ranges.low).any(axis=0).take(group), np.nan, scores)


class ModifiedZScore(UnivariateMethod):
    """Iglewicz and Hoaglin's modified z-score (1993)."""

    default_threshold = 3.5

    def compute_ranges(self, statistics: Mapping[str, Float64Array]) -> RobustRange:
        median_scale = statistics["median_abs_deviation"] / _MEDIAN_DEVIATION
        # If most values are equal, the median absolute deviation is 0. Use the mean one instead.
        scale = np.where(
            median_scale > 0, median_scale, statistics["mean_abs_deviation"] / _MEAN_DEVIATION
        )
        return RobustRange(statistics["median"].copy(), statistics["median"].copy(), scale)


class TukeyFences(UnivariateMethod):
    """The distance beyond the nearer quartile, in interquartile ranges (Tukey, 1977)."""

    default_threshold = 1.5

    def compute_ranges(self, statistics: Mapping[str, Float64Array]) -> RobustRange:
        scale = statistics["iqr"]
        if self.is_ranking:  # infinite scores would all tie
            scale = np.where(scale > 0, scale, statistics["mean_abs_deviation"])
        return RobustRange(statistics["p25"], statistics["p75"], scale)


class KthNeighborDistance(OutlierMethod):
    """The distance to the k-th nearest neighbor (Ramaswamy, Rastogi and Shim, 2000)."""

    default_k = 5
    statistic_names: ClassVar[tuple[str, ...]] = ()  # the keys of `compute_neighbor_statistics`

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        metric_tables = MetricStep.declare_tables(self.step, schema)
        return metric_tables | {"rows": ("group", "row", *self.statistic_names)}

    def build_index(self, points: Points) -> NeighborIndex:
        return NeighborIndex(points, self.seed if self.is_approximate else None)

    def fit_scores(self, rows: pl.DataFrame, groups: Groups) -> ScoreFitResult:
        fitted_metric, points = self.step.fit_metric(rows, groups)
        neighbors = self.build_index(points).find_nearest(self.k)
        neighbor_statistics = self.compute_neighbor_statistics(points, neighbors)

        def build_tables() -> Tables:
            columns = {name: pl.Series(values) for name, values in neighbor_statistics.items()}
            return {
                **fitted_metric.tables,
                "rows": self.step.pack_rows(rows, groups.ids, **columns),
            }

        return ScoreFitResult(
            self.compute_scores(neighbors, neighbor_statistics, is_training=True), build_tables
        )

    def build_scorer(self, fitted_state: FittedState) -> OutlierScorer:
        fitted_metric = self.step.restore_metric(fitted_state)
        stored_rows = fitted_state.tables["rows"]
        index = self.build_index(self.step.restore_points(fitted_state, stored_rows))
        neighbor_statistics = {name: stored_rows[name].to_numpy() for name in self.statistic_names}
        return lambda rows, groups: self.compute_scores(
            index.find_nearest(self.k, fitted_metric.build_points(rows, groups)),
            neighbor_statistics,
            is_training=False,
        )

    def compute_neighbor_statistics(
        self, points: Points, neighbors: NeighborLists
    ) -> dict[str, Float64Array]:
        """Return the per-row statistics of the training rows that `compute_scores` needs."""
        return {}

    def compute_scores(
        self,
        neighbors: NeighborLists,
        neighbor_statistics: dict[str, Float64Array],
        *,
        is_training: bool,
    ) -> Float64Array:
        return neighbors.max_distances


class LocalOutlierFactor(KthNeighborDistance):
    """The local outlier factor (Breunig, Kriegel, Ng and Sander, 2000)."""

    default_k = 20
    statistic_names = ("k_distance", "mean_reachability")
    default_threshold = 1.5

    def compute_neighbor_statistics(
        self, points: Points, neighbors: NeighborLists
    ) -> dict[str, Float64Array]:
        k_distances = _replace_zero_radii(points, neighbors)
        return {
            "k_distance": k_distances,
            "mean_reachability": _compute_mean_reachability(neighbors, k_distances),
        }

    def compute_scores(
        self,
        neighbors: NeighborLists,
        neighbor_statistics: dict[str, Float64Array],
        *,
        is_training: bool,
    ) -> Float64Array:
        mean_reachability = (
            neighbor_statistics["mean_reachability"]
            if is_training
            else _compute_mean_reachability(neighbors, neighbor_statistics["k_distance"])
        )
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            factors = mean_reachability * neighbors.compute_means(
                (1 / neighbor_statistics["mean_reachability"]).take(neighbors.points)
            )
        # A row whose neighbors are all duplicates of it has the same density as they do.
        return np.where(
            (neighbors.max_distances if is_training else mean_reachability) == 0, 1.0, factors
        )


def _replace_zero_radii(points: Points, neighbors: NeighborLists) -> Float64Array:
    """Return each point's k-distance, where 0 becomes half the distance to the nearest other value.

    More than k duplicates would otherwise have infinite density, and every score near them too.
    """
    radii = neighbors.max_distances
    if not (is_zero := radii == 0).any():
        return radii
    representatives, indices = np.arange(len(radii)), np.arange(len(radii))
    has_duplicate = np.flatnonzero(neighbors.counts > 0)
    has_duplicate = has_duplicate[neighbors.distances[neighbors.offsets[has_duplicate]] == 0]
    representatives[has_duplicate] = np.minimum(
        has_duplicate, neighbors.points[neighbors.offsets[has_duplicate]]
    )
    distinct_indices = np.flatnonzero(representatives == indices)
    half_distances = np.full(len(radii), np.nan)
    half_distances[distinct_indices] = (
        NeighborIndex(gather_points(points, distinct_indices)).find_nearest(1).max_distances / 2
    )
    radii = np.where(is_zero, half_distances[representatives], radii)
    # Gower's distance can be 0 between unequal rows. Use the minimum radius of their group.
    group_ids = Groups.from_offsets(points.group_offsets).ids
    min_radii = np.full(len(points.group_offsets) - 1, np.nan)
    np.fmin.at(min_radii, group_ids[radii > 0], radii[radii > 0])
    return np.where(is_zero & ~(radii > 0), np.nan_to_num(min_radii)[group_ids], radii)


def _compute_mean_reachability(neighbors: NeighborLists, k_distances: Float64Array) -> Float64Array:
    reachabilities = k_distances.take(neighbors.points)
    return neighbors.compute_means(
        np.maximum(reachabilities, neighbors.distances, out=reachabilities)
    )


class NearestCenterDistance(OutlierMethod):
    """The distance to the nearest k-means center."""

    default_k = 8

    @property
    def kmeans(self) -> KMeans:
        options = vars(self.step.metric_options)
        return KMeans(
            self.step.column_names, k=self.k, seed=self.seed, distance="distance", **options
        )

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return self.kmeans.declare_tables(schema)

    def fit_scores(self, rows: pl.DataFrame, groups: Groups) -> ScoreFitResult:
        fit_groups = Groups(groups.keys, groups.offsets, None, rows.height)
        # An outlier that forms its own cluster would score 0, so exclude tiny clusters and refit.
        for _ in range(_MAX_REFITS):
            result, build_tables = self.kmeans.fit_groups(
                fit_groups.sort_by_group(rows), fit_groups
            )
            is_excluded = _flag_tiny_clusters(result["cluster"].to_numpy(), fit_groups)
            if not is_excluded.any():
                break
            keep_mask = np.ones(rows.height, np.bool_)
            keep_mask[fit_groups.row_indices[is_excluded]] = False
            fit_groups = fit_groups.filter_rows(keep_mask)
        if fit_groups.order is None:
            return ScoreFitResult(result["distance"].to_numpy(), build_tables)
        fitted_state = FittedState(rows.schema, groups.keys, build_tables())
        return ScoreFitResult(
            self.build_scorer(fitted_state)(rows, groups), lambda: fitted_state.tables
        )

    def build_scorer(self, fitted_state: FittedState) -> OutlierScorer:
        transform = self.kmeans.build_transform(fitted_state)
        return lambda rows, groups: transform(rows, groups)["distance"].to_numpy()


def _flag_tiny_clusters(labels: Int32Array, groups: Groups) -> BoolArray:
    group = groups.ids
    cluster_indices = groups.offsets[group] + labels
    sizes = np.bincount(cluster_indices, minlength=len(labels))
    cluster_counts = np.diff(compute_offsets(sizes > 0)[groups.offsets])
    mean_size, size = (groups.sizes / np.maximum(cluster_counts, 1))[group], sizes[cluster_indices]
    is_tiny: BoolArray = (size < mean_size / 10) | ((size == 1) & (mean_size > 2))
    return is_tiny


OUTLIER_METHODS: dict[str, type[OutlierMethod]] = {
    "zscore": ModifiedZScore,
    "iqr": TukeyFences,
    "knn": KthNeighborDistance,
    "lof": LocalOutlierFactor,
    "cluster": NearestCenterDistance,
}
