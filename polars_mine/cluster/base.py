"""The base class of the clusterers that use a distance metric.

A subclass sets `verb`, adds its options, and implements `fit_groups`:

    def fit_groups(self, rows, groups):
        fitted_metric, points = self.fit_metric(rows, groups)
        clusters = self.renumber_clusters(rows, groups, kernel_labels)
        return self.build_fit_result(rows, fitted_metric, points, clusters)

By default, a new row gets the cluster of the nearest stored row within `get_radius`. To use another
rule, override `build_transform` and `declare_tables`. The summary is the table "clusters".
"""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.cluster.geography import convert_to_degrees
from polars_mine.cluster.numbering import ClusterAssignment, compute_cluster_means, number_clusters
from polars_mine.cluster.overlap import find_disjoint_rows
from polars_mine.core.columns import check_name_conflicts, select_schema
from polars_mine.core.dtypes import is_number, is_text
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.core.lazy import Dtypes
from polars_mine.core.numeric import from_floats, from_matrix, to_floats
from polars_mine.core.origins import add_origin, subtract_exactly
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, Tables
from polars_mine.core.validation import check_string
from polars_mine.kernels.neighbors.points import MINKOWSKI, Points
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, NamedArrays
from polars_mine.neighbors.base import MetricStep
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.metrics import METRICS
from polars_mine.neighbors.pairwise import compute_paired_distances
from polars_mine.neighbors.points import build_dense_points

CLUSTER_PARAMETER_DOCS = {
    "columns": "The feature columns: a name, a list of names or a selector. Columns that other "
    "arguments name are excluded.",
    "k": "The number of clusters. A warning is issued if the rows allow only fewer.",
    "name": "The name of the output column of cluster labels. It must not exist yet.",
    "distance": "The name of an optional output column with each row's distance to its cluster's "
    "center. It is null for a row in no cluster.",
    "by": "Key columns. Each group is clustered independently, and a null key is a group.",
}
_CLUSTER_TABLE_COLUMNS = ("group", "cluster", "size")


@dataclass(frozen=True, repr=False)
class Clusterer(MetricStep):
    """A step that adds the label column `name` and, optionally, the column `distance`."""

    _: KW_ONLY
    name: str = "cluster"
    distance: str | None = None

    centers_are_means: ClassVar[bool] = True  # False for medoids, which exist under any metric

    def get_radius(self, schema: pl.Schema) -> float:
        """Return the maximum distance at which a new row gets the cluster of a stored row."""
        return math.inf

    def convert_distance(self, option: str, schema: pl.Schema) -> float:
        """Return the number or timedelta in the field `option` as a distance; None gives 0."""
        if (value := getattr(self, option)) is None:
            return 0.0
        feature_schema = select_schema(schema, self.column_names)
        return self.metric_options.convert_radius(option, value, feature_schema)

    def has_means(self, schema: pl.Schema) -> bool:
        """Return whether the metric is a norm on coordinates, so that cluster means exist."""
        definition = METRICS[self.metric_options.canonical_name]
        input_kind = definition.find_input_kind(select_schema(schema, self.column_names))
        return input_kind is not None and definition.kernel_metrics[input_kind].formula <= MINKOWSKI

    @property
    def stores_residuals(self) -> bool:
        """Whether each mean is stored with its rounding error, which `distance` corrects for."""
        return self.distance is not None and not self.metric_options.is_spherical

    def declare_cluster_columns(self, schema: pl.Schema) -> tuple[str, ...]:
        """Return the columns of the table that `build_cluster_table` returns."""
        reserved_names = {*_CLUSTER_TABLE_COLUMNS, *self.key_columns}
        center_names = (
            get_center_column_name(name, reserved_names)
            for name in self.column_names
            if not self.centers_are_means or is_number(schema[name]) or is_text(schema[name])
        )
        return (*_CLUSTER_TABLE_COLUMNS, *center_names)

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        tables = super().declare_tables(schema) | {
            "clusters": self.declare_cluster_columns(schema),
            "members": ("group", "row", "cluster"),
        }
        if self.centers_are_means and self.has_means(schema):
            tables["centers"] = (
                "group",
                "cluster",
                "center",
                *["residual"] * self.stores_residuals,
            )
        return tables

    def check_options(self) -> None:
        super().check_options()
        check_string("name", self.name)
        if self.distance is not None:
            if not isinstance(self.distance, str):
                raise TypeError(
                    "`distance` must be the name of an output column, such as "
                    f'distance="distance"; got {self.distance!r}.'
                )
            check_name_conflicts([self.name], [self.distance])

    def check_schema(self, schema: pl.Schema) -> None:
        super().check_schema(schema)
        if self.distance is not None and self.centers_are_means and not self.has_means(schema):
            raise ValueError(
                f'`distance` requires cluster means, but metric="{self.metric}" has no means on '
                "these columns. Omit `distance`, or use .mine.kmedoids()."
            )

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        distance = {} if self.distance is None else {self.distance: pl.Float64}
        return {self.name: pl.Int32, **distance}

    def renumber_clusters(
        self, rows: pl.DataFrame, groups: Groups, labels: NDArray[Any], *, keep_labels: bool = False
    ) -> ClusterAssignment:
        """Apply `number_clusters` to the feature columns of `rows`."""
        return number_clusters(
            self.select_features(rows),
            groups,
            labels,
            keep_labels=keep_labels,
            row_weights=self.get_row_weights(rows),
        )

    def get_row_weights(self, rows: pl.DataFrame) -> Float64Array | None:
        """Return the weights of the fitted `rows`, or None if all are 1."""
        return None

    def build_outputs(
        self, labels: Int32Array | pl.Series, compute_distances: Callable[[], Float64Array]
    ) -> pl.DataFrame:
        """Return the output columns. `compute_distances` is called only if `distance` is set."""
        outputs = [pl.Series(self.name, labels, pl.Int32)]
        if self.distance is not None:
            outputs.append(pl.Series(self.distance, compute_distances(), nan_to_null=True))
        return pl.DataFrame(outputs)

    def build_cluster_table(
        self, rows: pl.DataFrame, clusters: ClusterAssignment, centers: pl.DataFrame | None = None
    ) -> pl.DataFrame:
        """Return each cluster's size and `centers`, which default to column means and modes."""
        columns = clusters.group, clusters.number, clusters.size.astype(np.uint32)
        table = pl.DataFrame(dict(zip(_CLUSTER_TABLE_COLUMNS, columns)))
        if centers is None:
            centers = pl.DataFrame(list(_iter_column_centers(self.select_features(rows), clusters)))
        return self.append_centers(table, centers)

    def append_centers(self, table: pl.DataFrame, centers: pl.DataFrame) -> pl.DataFrame:
        """Append the columns of `centers` to `table`, renaming those whose names conflict."""
        reserved_names = {*table.columns, *self.key_columns}
        return table.hstack(
            [
                series.alias(get_center_column_name(series.name, reserved_names))
                for series in centers
            ]
        )

    def compute_mean_points(self, points: Points, clusters: ClusterAssignment) -> Float64Array:
        """Return each cluster's mean in the coordinates of `points`."""
        means = compute_cluster_means(clusters, points.rows)
        if not self.metric_options.is_spherical:
            return means
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        means[lengths[:, 0] == 0, -1] = 1.0  # opposite rows cancel; choose a fixed direction
        return means / np.where(lengths > 0, lengths, 1.0)

    def build_fit_result(
        self,
        rows: pl.DataFrame,
        fitted_metric: FittedMetric,
        points: Points,
        clusters: ClusterAssignment,
        members: NDArray[Any] | None = None,
        build_extra_tables: Callable[[], Tables] = dict,
    ) -> GroupFitResult:
        """Build the result of a fit that stores the rows in the mask `members`, or all rows."""

        def build_mean_table() -> pl.DataFrame:
            matrix = self.compute_mean_points(points, clusters)
            columns: NamedArrays = {
                "group": clusters.group,
                "cluster": clusters.number,
                "center": matrix,
            }
            if self.stores_residuals:
                deviations = points.rows - (matrix[clusters.cluster_indices] if len(matrix) else 0)
                columns["residual"] = compute_cluster_means(clusters, deviations)
            return pl.DataFrame([pl.Series(name, values) for name, values in columns.items()])

        def compute_geographic_centers() -> pl.DataFrame | None:
            if self.metric_options.canonical_name != "haversine":
                return None
            return restore_frame(
                convert_to_degrees(self.compute_mean_points(points, clusters)), fitted_metric.schema
            )

        def build_tables() -> Tables:
            group_ids = compute_group_ids(points.group_offsets)
            member_rows = self.pack_rows(rows, group_ids, cluster=pl.Series(clusters.labels))
            return {
                **fitted_metric.tables,
                "clusters": self.build_cluster_table(rows, clusters, compute_geographic_centers()),
                **({"centers": build_mean_table()} if self.has_means(rows.schema) else {}),
                "members": member_rows if members is None else member_rows.filter(members),
                **build_extra_tables(),
            }

        def compute_distances() -> Float64Array:
            return compute_distances_to_means(build_mean_table(), points, clusters.labels)

        return GroupFitResult(self.build_outputs(clusters.labels, compute_distances), build_tables)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        fitted_metric, tables = self.restore_metric(fitted_state), fitted_state.tables
        members = self.restore_points(fitted_state, tables["members"])
        index, radius = NeighborIndex(members), self.get_radius(fitted_state.schema)
        labels = tables["members"]["cluster"].to_numpy()

        def transform_batch(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            queries = fitted_metric.build_points(rows, groups)
            nearest = index.find_nearest(1, queries, radius=radius)
            assigned_labels = nearest.get_last(labels[nearest.points], -1)
            if radius == math.inf:
                assigned_labels[
                    find_disjoint_rows(fitted_metric, queries, members, nearest.max_distances)
                ] = -1

            def compute_distances() -> Float64Array:
                if not self.centers_are_means:
                    return np.where(assigned_labels < 0, np.nan, nearest.max_distances)
                return compute_distances_to_means(tables["centers"], queries, assigned_labels)

            return self.build_outputs(assigned_labels, compute_distances)

        return transform_batch

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return fitted_state.attach_group_keys(fitted_state.tables["clusters"])


def get_center_column_name(name: str, reserved_names: Container[str]) -> str:
    """Return the name of feature column `name` in a summary, avoiding `reserved_names`."""
    return f"{name}_centre" if name in reserved_names else name


def compute_distances_to_means(
    means: pl.DataFrame, points: Points, labels: NDArray[Any]
) -> Float64Array:
    """Return each point's distance to its cluster's entry in `means`, or NaN for noise."""
    group_starts = np.searchsorted(
        means["group"].to_numpy(), compute_group_ids(points.group_offsets)
    )
    indices, targets = np.where(labels < 0, -1, group_starts + labels), means["center"].to_numpy()
    if "residual" in means and means.height:
        points = build_dense_points(
            points.rows - targets[indices], points.group_offsets, points.metric
        )
        targets = means["residual"].to_numpy()
    return compute_paired_distances(
        points, build_dense_points(targets, points.group_offsets, points.metric), indices
    )


def _iter_column_centers(rows: pl.DataFrame, clusters: ClusterAssignment) -> Iterator[pl.Series]:
    """Yield the per-cluster means of each numeric column and modes of each text column."""
    for series in rows:
        if is_number(series.dtype):
            yield _compute_column_means(series, clusters)
        elif is_text(series.dtype):
            yield _compute_column_modes(series, clusters)


def _compute_column_modes(series: pl.Series, clusters: ClusterAssignment) -> pl.Series:
    """Return each cluster's value with the highest total weight, the lowest one on a tie."""
    weights = 1.0 if clusters.row_weights is None else clusters.row_weights
    totals = (
        pl.DataFrame({"index": clusters.cluster_indices, "value": series, "weight": weights})
        .filter(pl.col("index") >= 0)
        .group_by("index", "value")
        .sum()
        .sort("index", pl.col("value").is_null(), -pl.col("weight").round_sig_figs(12), "value")
    )
    return totals.unique("index", keep="first", maintain_order=True)["value"].alias(series.name)


def _compute_column_means(series: pl.Series, clusters: ClusterAssignment) -> pl.Series:
    """Return the per-cluster means. Times are averaged as offsets to keep full resolution."""
    if not isinstance(series.dtype, pl.Datetime | pl.Duration):
        means = compute_cluster_means(clusters, to_floats(series))
        return from_floats(means, _get_mean_dtype(series.dtype)).alias(series.name)
    members = pl.DataFrame({"index": clusters.cluster_indices, "time": series}).filter(
        pl.col("index") >= 0
    )
    origins = members.group_by("index").agg(pl.min("time")).sort("index")["time"]
    row_origins = origins.extend_constant(None, 1).gather(clusters.cluster_indices)
    offsets = compute_cluster_means(clusters, to_floats(subtract_exactly(series, row_origins)))
    return add_origin(pl.Series(series.name, offsets[:, 0]), origins)


def _get_mean_dtype(dtype: pl.DataType) -> pl.DataType:
    return pl.Datetime("ms") if dtype == pl.Date else dtype


def restore_frame(matrix: Float64Array, schema: pl.Schema) -> pl.DataFrame:
    """Invert `to_matrix` for means of the columns of `schema`. A mean Date is a Datetime."""
    if pl.Date in schema.dtypes():
        schema = pl.Schema({name: _get_mean_dtype(dtype) for name, dtype in schema.items()})
    return from_matrix(matrix, schema)
