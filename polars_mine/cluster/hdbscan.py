"""HDBSCAN (Campello, Moulavi and Sander, 2013)."""

from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Literal

import numpy as np
import polars as pl

from polars_mine.cluster.base import CLUSTER_PARAMETER_DOCS, compute_distances_to_means
from polars_mine.cluster.linkage import assemble_dendrogram
from polars_mine.cluster.neighbor_graph import WEIGHT_TOLERANCE, build_reachability_tree
from polars_mine.cluster.weights import WEIGHT_PARAMETER_DOCS, WeightedClusterer
from polars_mine.core.arrays import build_list_series
from polars_mine.core.columns import check_name_conflicts, select_schema
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, Tables
from polars_mine.core.validation import (
    check_boolean,
    check_choice,
    check_distance,
    check_integer,
    check_string,
)
from polars_mine.kernels.cluster.condensed_tree import (
    ClusterSelectionOptions,
    HDBSCANMembership,
    RowWeights,
    select_clusters,
)
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.neighbors.approximation import (
    APPROXIMATION_PARAMETER_DOCS,
    check_approximation_applies,
    check_approximation_options,
)
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.metrics import METRIC_PARAMETER_DOCS

_ROOT_RADIUS_FACTOR = 3.0  # times the median exit height
_MEMBERSHIP_COLUMNS = ("probability", "birth_distance", "death_distance")


@include_parameter_docs(
    CLUSTER_PARAMETER_DOCS,
    METRIC_PARAMETER_DOCS,
    WEIGHT_PARAMETER_DOCS,
    APPROXIMATION_PARAMETER_DOCS,
)
@dataclass(frozen=True, repr=False)
class HDBSCAN(WeightedClusterer):
    """Label dense regions of any shape and varying density as clusters, and other rows as noise.

    Parameters
    ----------
    columns
    min_cluster_size
        The minimum number of rows in a cluster.
    min_samples
        A row's core distance is that to its `min_samples`-th nearest row, including itself. Larger
        values give more noise. The default is `min_cluster_size`.
    cluster_selection_method
        "eom" (excess of mass) selects the most stable clusters, and "leaf" the finest.
    cluster_selection_epsilon
        Clusters closer than this distance are not split. It may be a timedelta for time columns.
    allow_single_cluster
        Allow the root to be selected as the only cluster. A row that joins it at more than three
        times the median distance, and beyond `cluster_selection_epsilon`, is noise.
    metric
    scale
    column_weights
    p
    window
    weight
    approximate
    seed
    probability
        The name of an optional output column with the membership strength: 1 in the densest part of
        a cluster, and 0 for noise.
    distance
    name
    by

    Returns
    -------
    The input with the Int32 column `name`: -1 for noise, and null for a row with a missing value.

    Notes
    -----
    HDBSCAN builds DBSCAN's clusters for every `eps`, and selects the most persistent ones. Ties are
    resolved simultaneously, so the row order does not matter, and a row tied between two clusters
    is noise. A model stores every row. A new row gets the cluster of the nearest stored row if
    their distance is below the height at which that cluster splits from its parent, and is
    otherwise noise.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [1.0, 1.1, 1.2, 20.0, 22.0, 24.0, 90.0]})
    >>> df.mine.hdbscan("x", min_cluster_size=3)
    shape: (7, 2)
    ┌──────┬─────────┐
    │ x    ┆ cluster │
    │ ---  ┆ ---     │
    │ f64  ┆ i32     │
    ╞══════╪═════════╡
    │ 1.0  ┆ 0       │
    │ 1.1  ┆ 0       │
    │ 1.2  ┆ 0       │
    │ 20.0 ┆ 1       │
    │ 22.0 ┆ 1       │
    │ 24.0 ┆ 1       │
    │ 90.0 ┆ -1      │
    └──────┴─────────┘
    """

    _: KW_ONLY
    min_cluster_size: int = 5
    min_samples: int | None = None
    cluster_selection_method: Literal["eom", "leaf"] = "eom"
    cluster_selection_epsilon: float | timedelta = 0.0
    allow_single_cluster: bool = False
    approximate: bool = False
    seed: int = 0
    probability: str | None = None

    verb = "hdbscan"

    def check_options(self) -> None:
        super().check_options()
        check_integer("min_cluster_size", self.min_cluster_size, minimum=2)
        check_integer("min_samples", self.min_samples, optional=True)
        check_choice("cluster_selection_method", self.cluster_selection_method, ("eom", "leaf"))
        check_distance("cluster_selection_epsilon", self.cluster_selection_epsilon, allow_zero=True)
        check_boolean("allow_single_cluster", self.allow_single_cluster)
        check_approximation_options(self.approximate, self.seed)
        if self.probability is not None:
            check_string("probability", self.probability)
            check_name_conflicts(super().get_output_dtypes(pl.Schema()), [self.probability])

    def check_schema(self, schema: pl.Schema) -> None:
        super().check_schema(schema)
        self.convert_distance("cluster_selection_epsilon", schema)
        feature_schema = select_schema(schema, self.column_names)
        check_approximation_applies(self.approximate, self.metric_options, feature_schema)

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        probability_dtype = {} if self.probability is None else {self.probability: pl.Float64}
        return {**super().get_output_dtypes(schema), **probability_dtype}

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return super().declare_tables(schema) | {"membership": _MEMBERSHIP_COLUMNS}

    def fit_weighted_groups(
        self, rows: pl.DataFrame, groups: Groups, weights: Float64Array | None
    ) -> GroupFitResult:
        fitted_metric, points = self.fit_metric(rows, groups)
        min_samples = self.min_samples or self.min_cluster_size
        selection = ClusterSelectionOptions(
            self.min_cluster_size * (1 - WEIGHT_TOLERANCE),
            min_samples * (1 - WEIGHT_TOLERANCE),
            self.cluster_selection_method == "leaf",
            self.allow_single_cluster,
            self.convert_distance("cluster_selection_epsilon", rows.schema),
        )
        edges, core_distances = build_reachability_tree(
            points, min_samples, weights, self.seed if self.approximate else None
        )
        tree = assemble_dendrogram(edges, groups.offsets)
        row_weights = RowWeights(
            np.ones(rows.height) if weights is None else weights, core_distances
        )
        membership = HDBSCANMembership(
            np.full(rows.height, -1, np.int32), *np.zeros((3, rows.height))
        )
        task_count, cost = len(groups), 50 * rows.height
        exit_heights = np.zeros(rows.height)
        arguments = tree, groups.offsets, row_weights, selection, membership, exit_heights
        run_on_threads(select_clusters, *arguments, task_count=task_count, cost=cost)
        if self.allow_single_cluster:
            _limit_root_clusters(membership, exit_heights, groups, selection.epsilon, weights)

        def build_membership_table() -> Tables:
            return {"membership": pl.DataFrame(dict(zip(_MEMBERSHIP_COLUMNS, membership[1:])))}

        clusters = self.renumber_clusters(rows, groups, membership.label)
        result, build_tables = self.build_fit_result(
            rows, fitted_metric, points, clusters, build_extra_tables=build_membership_table
        )
        return GroupFitResult(
            self._append_probability(result, membership.probability), build_tables
        )

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        fitted_metric, tables = self.restore_metric(fitted_state), fitted_state.tables
        index = NeighborIndex(
            self.restore_points(fitted_state, tables["members"]),
            self.seed if self.approximate else None,
        )
        columns = tables["members"]["cluster"], *tables["membership"][_MEMBERSHIP_COLUMNS]
        membership = HDBSCANMembership._make(series.to_numpy() for series in columns)

        def transform_batch(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            queries = fitted_metric.build_points(rows, groups)
            neighbors = index.find_nearest(1, queries)
            neighbor_distances = neighbors.distances
            nearest = HDBSCANMembership._make(field[neighbors.points] for field in membership)
            is_within = neighbor_distances < nearest.birth_distance
            decay = np.divide(
                nearest.death_distance,
                neighbor_distances,
                out=np.ones(len(neighbor_distances)),
                where=neighbor_distances > nearest.death_distance,
            )
            probabilities = neighbors.get_last(
                is_within * np.minimum(nearest.probability, decay), 0.0
            )
            labels = neighbors.get_last(np.where(is_within, nearest.label, -1), -1)

            def compute_distances() -> Float64Array:
                return compute_distances_to_means(tables["centers"], queries, labels)

            return self._append_probability(
                self.build_outputs(labels, compute_distances), probabilities
            )

        return transform_batch

    def _append_probability(
        self, result: pl.DataFrame, probabilities: Float64Array
    ) -> pl.DataFrame:
        if self.probability is None:
            return result
        return result.with_columns(pl.Series(self.probability, probabilities))


def _limit_root_clusters(
    membership: HDBSCANMembership,
    exit_heights: Float64Array,
    groups: Groups,
    epsilon: float,
    weights: Float64Array | None,
) -> None:
    """Give each root cluster a finite radius, and mark the rows beyond it as noise, in place.

    Any other cluster ends where it separates from its parent. The root has no parent.
    """
    medians = _compute_medians(exit_heights, groups, weights)
    radii = np.repeat(np.maximum(_ROOT_RADIUS_FACTOR * medians, epsilon), groups.sizes)
    is_root = membership.birth_distance == np.inf
    membership.birth_distance[is_root] = np.nextafter(radii[is_root], np.inf)  # an exclusive bound
    np.minimum(membership.death_distance, radii, out=membership.death_distance, where=is_root)
    is_noise = is_root & (exit_heights > radii)
    membership.label[is_noise] = -1
    membership.probability[is_noise] = membership.birth_distance[is_noise] = 0.0


def _compute_medians(
    values: Float64Array, groups: Groups, weights: Float64Array | None
) -> Float64Array:
    """Return each group's median, in which a value with weight w counts as w values."""
    if weights is None:
        return build_list_series(groups.offsets, values).list.median().to_numpy()
    value, weight = pl.col("value"), pl.col("weight")
    excess = weight.cum_sum() - weight.sum() / 2
    table = pl.DataFrame({"group": groups.ids, "value": values, "weight": weights}).sort("value")
    table = table.group_by("group").agg(
        (value.filter(excess >= 0).first() + value.filter(excess > 0).first()) / 2
    )
    medians = np.zeros(len(groups))
    medians[table["group"].to_numpy()] = table["value"].to_numpy()
    return medians
