"""Spectral co-clustering of rows and columns (Dhillon, 2001)."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
import polars as pl

from polars_mine.cluster.base import CLUSTER_PARAMETER_DOCS
from polars_mine.cluster.kmeans.centers import find_nearest_centers, gather_or_null, load_centers
from polars_mine.cluster.kmeans.coordinates import build_table
from polars_mine.cluster.kmeans.search import KMeansOptions, fit_kmeans_points
from polars_mine.cluster.numbering import ClusterAssignment, number_clusters, warn_too_few_clusters
from polars_mine.cluster.spectral_embedding import (
    SpectralEmbedding,
    compute_embedding,
    project_rows,
)
from polars_mine.core.arrays import compute_offsets, gather_list_series
from polars_mine.core.columns import check_name_conflicts
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import check_numeric_columns, list_feature_names, to_matrix
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, KernelStep, Tables
from polars_mine.core.validation import check_integer, check_string
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int32Array, Int64Array


@include_parameter_docs(CLUSTER_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class Bicluster(KernelStep):
    """Partition both rows and columns into `k` clusters, with high values where they match.

    Parameters
    ----------
    columns
        Numeric columns of amounts, such as word counts. If any value is negative, the minimum is
        subtracted from all values.
    k
    n_components
        The number of singular vectors in the embedding, where k-means clusters the rows and columns
        together. The default is `k - 1`.
    name
    cluster_columns
        The name of the output column that lists the columns of the row's cluster. None omits it.
    seed
    by

    Returns
    -------
    The input with the columns `name` and `cluster_columns`. Clusters are numbered by ascending mean
    of
    the first column. A row with a missing value or only zeros gets null.

    Notes
    -----
    A model's `summary()` gives each column's cluster, which is null for a column of zeros. A new
    row
    gets the nearest center in the embedding.

    Examples
    --------
    >>> words = pl.DataFrame({"goal": [3, 0, 4, 0], "vote": [0, 5, 1, 2], "team": [2, 1, 2, 0]})
    >>> words.mine.bicluster(["goal", "vote", "team"], k=2)
    shape: (4, 5)
    ┌──────┬──────┬──────┬─────────┬──────────────────┐
    │ goal ┆ vote ┆ team ┆ cluster ┆ cluster_columns  │
    │ ---  ┆ ---  ┆ ---  ┆ ---     ┆ ---              │
    │ i64  ┆ i64  ┆ i64  ┆ i32     ┆ list[str]        │
    ╞══════╪══════╪══════╪═════════╪══════════════════╡
    │ 3    ┆ 0    ┆ 2    ┆ 1       ┆ ["goal", "team"] │
    │ 0    ┆ 5    ┆ 1    ┆ 0       ┆ ["vote"]         │
    │ 4    ┆ 1    ┆ 2    ┆ 1       ┆ ["goal", "team"] │
    │ 0    ┆ 2    ┆ 0    ┆ 0       ┆ ["vote"]         │
    └──────┴──────┴──────┴─────────┴──────────────────┘
    """

    k: int
    _: KW_ONLY
    n_components: int | None = None
    name: str = "cluster"
    cluster_columns: str | None = "cluster_columns"
    seed: int = 0

    verb = "bicluster"

    def check_options(self) -> None:
        check_integer("k", self.k)
        check_integer("n_components", self.n_components, optional=True)
        check_string("name", self.name)
        if self.cluster_columns is not None:
            check_string("cluster_columns", self.cluster_columns)
            check_name_conflicts([self.name], [self.cluster_columns])
        check_integer("seed", self.seed, minimum=0)

    def check_schema(self, schema: pl.Schema) -> None:
        check_numeric_columns(schema, self.column_names, self.verb)

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        column_lists = (
            {} if self.cluster_columns is None else {self.cluster_columns: pl.List(pl.String)}
        )
        return {self.name: pl.Int32, **column_lists}

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return {
            "centers": ("group", "cluster", "center"),
            "columns": ("group", "column", "cluster_index", "loadings"),
            "offsets": ("offset",),
        }

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        features = self._select_features(rows)
        names = list_feature_names(features.schema)
        component_count = min(self.n_components or max(self.k - 1, 1), len(names))
        row_value_count = features.height * (2 * len(names) + 3 * component_count)
        column_value_count = (
            len(groups)
            * len(names)
            * (6 * component_count + 3 * min(len(names), component_count + 10))
        )
        error_hint = "Lower `k` or `n_components`, or use fewer columns or groups."
        check_memory(8.0 * (row_value_count + column_value_count), "`bicluster`", error_hint)
        matrix = to_matrix(features)
        embedding = compute_embedding(matrix, groups, component_count, self.seed)
        row_points, is_embedded = project_rows(matrix, groups, embedding)
        embedded_groups = Groups.from_offsets(compute_offsets(is_embedded)[groups.offsets])
        is_row, points = _stack_rows_and_columns(row_points, embedded_groups, embedding)
        centers, labels = fit_kmeans_points(points, self.k, KMeansOptions(seed=self.seed))
        row_clusters = number_clusters(
            features.filter(is_embedded), embedded_groups, labels[is_row]
        )
        clusters = _number_column_clusters(
            row_clusters, labels, is_row, Groups.from_offsets(points.offsets)
        )
        warn_too_few_clusters(
            self.verb, groups, clusters, self.k, "the embedding has too few distinct points."
        )
        row_cluster_indices, column_cluster_indices = (
            np.full(len(matrix), -1),
            np.full(embedding.is_used.shape, -1),
        )
        row_cluster_indices[is_embedded] = clusters.cluster_indices[is_row]
        column_cluster_indices[embedding.is_used] = clusters.cluster_indices[~is_row]
        center_columns = {"group": clusters.group, "cluster": clusters.number}
        tables = {
            "centers": build_table(
                center_columns
                | {"center": centers.values[clusters.group, clusters.original_labels]}
            ),
            "columns": _build_column_table(names, column_cluster_indices, embedding),
            "offsets": build_table({"offset": embedding.value_offsets}),
        }
        return GroupFitResult(self._build_outputs(tables, row_cluster_indices), lambda: tables)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        tables, centers = fitted_state.tables, load_centers(fitted_state)
        columns, value_offsets = tables["columns"], tables["offsets"]["offset"].to_numpy()
        width = len(
            list_feature_names(self._select_features(fitted_state.schema.to_frame()).schema)
        )
        is_used = (columns["cluster_index"] >= 0).to_numpy().reshape(len(value_offsets), width)
        loadings = columns["loadings"].to_numpy().reshape(*is_used.shape, centers.values.shape[2])
        embedding = SpectralEmbedding(value_offsets, is_used, loadings, loadings)

        def transform_batch(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            values, is_embedded = project_rows(
                to_matrix(self._select_features(rows)), groups, embedding
            )
            offsets = compute_offsets(is_embedded)[groups.offsets]
            cluster_indices = np.full(rows.height, -1)
            points = GroupedPoints(values, np.ones(len(values)), offsets, False)
            cluster_indices[is_embedded] = find_nearest_centers(points, centers)
            return self._build_outputs(tables, cluster_indices)

        return transform_batch

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        columns = fitted_state.tables["columns"]
        cluster_numbers = gather_or_null(
            fitted_state.tables["centers"]["cluster"], columns["cluster_index"].to_numpy()
        )
        return fitted_state.attach_group_keys(columns.select("group", "column", cluster_numbers))

    def _select_features(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows[list(self.column_names)]

    def _build_outputs(self, tables: Tables, cluster_indices: Int64Array) -> pl.DataFrame:
        cluster_numbers = tables["centers"]["cluster"]
        outputs = [gather_or_null(cluster_numbers, cluster_indices).alias(self.name)]
        if self.cluster_columns is not None:
            column_cluster_indices = tables["columns"]["cluster_index"].to_numpy()
            sizes = np.bincount(
                column_cluster_indices[column_cluster_indices >= 0], minlength=len(cluster_numbers)
            )
            error_hint = "Pass cluster_columns=None, and see the summary of a model."
            check_memory(
                16.0 * np.append(sizes, 0)[cluster_indices].sum(), "`cluster_columns`", error_hint
            )
            order = np.argsort(column_cluster_indices, kind="stable")[
                len(column_cluster_indices) - sizes.sum() :
            ]
            column_lists = gather_list_series(
                compute_offsets(sizes), tables["columns"]["column"], order
            )
            outputs.append(
                gather_or_null(column_lists, cluster_indices).alias(self.cluster_columns)
            )
        return pl.DataFrame(outputs)


def _stack_rows_and_columns(
    rows: Float64Array, groups: Groups, embedding: SpectralEmbedding
) -> tuple[BoolArray, GroupedPoints]:
    """Return a mask of the row points, and the points: per group, rows and then columns."""
    group = np.concatenate([groups.ids, np.nonzero(embedding.is_used)[0]])
    order = np.argsort(group, kind="stable")
    values = np.vstack([rows, embedding.columns[embedding.is_used]])[order]
    offsets = compute_offsets(np.bincount(group, minlength=len(groups)))
    return order < len(rows), GroupedPoints(values, np.ones(len(values)), offsets, False)


def _number_column_clusters(
    row_clusters: ClusterAssignment, labels: Int32Array, is_row: BoolArray, groups: Groups
) -> ClusterAssignment:
    """Number the clusters as in `row_clusters`, followed by those that contain only columns."""
    ranks = np.full(len(labels), np.nan)
    ranks[is_row] = row_clusters.labels
    return number_clusters(pl.DataFrame({"rank": ranks}), groups, labels)


def _build_column_table(
    names: list[str], cluster_indices: Int64Array, embedding: SpectralEmbedding
) -> pl.DataFrame:
    """Return one row per group and column, with its index into the table "centers", or -1."""
    group, column = np.indices(cluster_indices.shape, np.uint32).reshape(2, -1)
    loadings = embedding.loadings.reshape(len(group), embedding.loadings.shape[2])
    table = build_table(
        {"group": group, "cluster_index": cluster_indices.ravel(), "loadings": loadings}
    )
    return table.with_columns(column=pl.Series(names).gather(column))
