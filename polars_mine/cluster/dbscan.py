"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996)."""

from dataclasses import KW_ONLY, dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from polars_mine.cluster.base import CLUSTER_PARAMETER_DOCS
from polars_mine.cluster.weights import WEIGHT_PARAMETER_DOCS, WeightedClusterer
from polars_mine.core.columns import check_name_conflicts
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult
from polars_mine.core.validation import check_integer, check_number, check_string
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import BoolArray, Float64Array
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.metrics import METRIC_PARAMETER_DOCS
from polars_mine.neighbors.points import gather_points

ROLES = pl.Enum(["core", "border", "noise"])
_MAX_NEIGHBORS_PER_BATCH = 2**22
_WEIGHT_TOLERANCE = 1e-12  # relative; ten weights of 0.1 reach `min_samples=1` despite rounding


@include_parameter_docs(CLUSTER_PARAMETER_DOCS, METRIC_PARAMETER_DOCS, WEIGHT_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class DBSCAN(WeightedClusterer):
    """Label dense regions of any shape as clusters, and the other rows as noise.

    Parameters
    ----------
    columns
    eps
        The neighborhood radius after scaling, or a timedelta for time columns. `k_distances`
        suggests a value.
    min_samples
        The minimum number of rows, or total `weight`, within `eps` of a core row, including itself.
    weight
    metric
    scale
    column_weights
    p
    window
    role
        The name of an optional Enum output column: "core", "border" or "noise".
    distance
    name
    by

    Returns
    -------
    The input with the Int32 column `name`: -1 for noise, and null for a row with a missing value.

    Notes
    -----
    Core rows within `eps` of each other share a cluster. Any other row within `eps` of a core row
    is a border row of the nearest one's cluster; ties go to the lower row index. Memory is linear
    in the row count for any `eps`. A model stores the core rows, and labels a new row as a border
    row or as noise.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [1.0, 1.5, 2.0, 9.0, None]})
    >>> df.mine.dbscan("x", eps=0.5, min_samples=3, role="role")
    shape: (5, 3)
    ┌──────┬─────────┬────────┐
    │ x    ┆ cluster ┆ role   │
    │ ---  ┆ ---     ┆ ---    │
    │ f64  ┆ i32     ┆ enum   │
    ╞══════╪═════════╪════════╡
    │ 1.0  ┆ 0       ┆ border │
    │ 1.5  ┆ 0       ┆ core   │
    │ 2.0  ┆ 0       ┆ border │
    │ 9.0  ┆ -1      ┆ noise  │
    │ null ┆ null    ┆ null   │
    └──────┴─────────┴────────┘
    """

    _: KW_ONLY
    eps: float | timedelta
    min_samples: int = 5
    role: str | None = None

    verb = "dbscan"

    def get_radius(self, schema: pl.Schema) -> float:
        return self.convert_distance("eps", schema)

    def check_options(self) -> None:
        super().check_options()
        days = self.eps / timedelta(days=1) if isinstance(self.eps, timedelta) else self.eps
        check_number("eps", days, minimum=0, error_hint=".mine.k_distances() suggests one.")
        check_integer("min_samples", self.min_samples)
        if self.role is not None:
            check_string("role", self.role)
            check_name_conflicts(super().get_output_dtypes(pl.Schema()), [self.role])

    def check_schema(self, schema: pl.Schema) -> None:
        super().check_schema(schema)
        self.get_radius(schema)

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        return {
            **super().get_output_dtypes(schema),
            **({} if self.role is None else {self.role: ROLES}),
        }

    def fit_weighted_groups(
        self, rows: pl.DataFrame, groups: Groups, weights: Float64Array | None
    ) -> GroupFitResult:
        fitted_metric, points = self.fit_metric(rows, groups)
        index, radius = NeighborIndex(points), self.get_radius(rows.schema)
        if weights is None:
            is_core, components = index.find_density_components(radius, self.min_samples - 1)
        else:
            core_mask = _find_weighted_cores(index, points, weights, radius, self.min_samples)
            is_core, components = index.find_density_components(radius, 0, core_mask)
        clusters = self.renumber_clusters(rows, groups, components)
        result, build_tables = self.build_fit_result(rows, fitted_metric, points, clusters, is_core)
        return GroupFitResult(self._append_roles(result, is_core), build_tables)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        transform_batch = super().build_transform(fitted_state)
        return lambda rows, groups: self._append_roles(
            transform_batch(rows, groups), np.zeros(len(rows), bool)
        )

    def _append_roles(self, result: pl.DataFrame, is_core: BoolArray) -> pl.DataFrame:
        if self.role is None:
            return result
        codes = np.where(is_core, 0, 1 + (result[self.name].to_numpy() < 0))
        return result.with_columns(ROLES.categories.cast(ROLES).gather(codes).alias(self.role))


def _find_weighted_cores(
    index: NeighborIndex, points: Points, weights: Float64Array, radius: float, min_weight: int
) -> BoolArray:
    """Flag the points with a total of at least `min_weight` within `radius`.

    Each round lists more neighbors of the points that are still undecided, in bounded batches.
    """
    threshold = min_weight * (1 - _WEIGHT_TOLERANCE)
    is_core = weights >= threshold
    pending = np.flatnonzero(~is_core)
    typical_weight = float(np.median(weights)) if len(pending) else 1.0
    neighbor_count = int(min(min_weight / typical_weight, 256)) + 1
    while len(pending):
        is_undecided = np.zeros(len(weights), np.bool_)
        batch_size = max(_MAX_NEIGHBORS_PER_BATCH // neighbor_count, 1)
        for start in range(0, len(pending), batch_size):
            batch = pending[start : start + batch_size]
            found = index.find_nearest(neighbor_count, gather_points(points, batch), radius=radius)
            totals = np.bincount(found.query_indices, weights[found.points], len(batch))
            is_core[batch] = totals >= threshold
            is_undecided[batch] = (totals < threshold) & (found.counts == neighbor_count)
        pending, neighbor_count = np.flatnonzero(is_undecided), 4 * neighbor_count
    return is_core
