"""The parts of the `KMeans` step that are specific to a bag of words or a List of items."""

from dataclasses import replace

import numpy as np
import polars as pl

from polars_mine.cluster.base import get_center_column_name
from polars_mine.cluster.kmeans.bags import (
    BagAssigner,
    build_center_bags,
    check_bag_metric,
    encode_training_bags,
)
from polars_mine.cluster.kmeans.base import TOO_FEW_ROWS_MESSAGE, CenterClusterer
from polars_mine.cluster.kmeans.centers import gather_or_null
from polars_mine.cluster.kmeans.search import KMeansOptions
from polars_mine.cluster.numbering import number_clusters_by_first_row, warn_too_few_clusters
from polars_mine.cluster.weights import WeightedClusterer
from polars_mine.core.groups import Groups
from polars_mine.core.sparse import check_not_vectors, is_bag
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, Tables
from polars_mine.kernels.runtime.types import Float64Array


def has_bags(step: CenterClusterer, schema: pl.Schema) -> bool:
    return len(step.column_names) == 1 and is_bag(schema[step.column_names[0]])


def check_bag_options(step: CenterClusterer, schema: pl.Schema) -> None:
    (name,) = step.column_names
    check_bag_metric(step.verb, name, step.metric)
    WeightedClusterer.check_schema(replace(step, distance=None), schema)  # bags do have means
    if not isinstance(step.init, str) or step.init not in ("kmeans++", "random"):
        raise ValueError(f'For the List column "{name}", `init` must be "kmeans++" or "random".')


def declare_bag_tables(step: CenterClusterer) -> dict[str, tuple[str, ...]]:
    """The table "centers" lists the clusters in the order of the fit, which breaks ties."""
    columns = "group", "cluster", "size"
    center_name = get_center_column_name(step.column_names[0], {*columns, *step.key_columns})
    return {"clusters": (*columns, center_name), "centers": ("row",)}


def fit_bags(
    step: CenterClusterer,
    options: KMeansOptions,
    rows: pl.DataFrame,
    groups: Groups,
    weights: Float64Array | None,
) -> GroupFitResult:
    bags, is_spherical = rows[step.column_names[0]], step.metric_options.is_spherical
    check_not_vectors(bags, step.verb)
    solver, terms, is_usable = encode_training_bags(
        bags, groups, weights, is_spherical=is_spherical
    )
    k, labels = step.max_cluster_count, np.full(rows.height, -1)
    vectors, is_used, labels[is_usable] = solver.fit_centers(k, options)
    clusters = number_clusters_by_first_row(groups, labels)
    warn_too_few_clusters(step.verb, groups, clusters, k, TOO_FEW_ROWS_MESSAGE)

    def build_tables() -> Tables:
        indices = clusters.group.astype(np.int64) * is_used.shape[1] + clusters.original_labels
        centers = build_center_bags(vectors[indices], terms).to_frame(bags.name)
        return {
            "clusters": step.build_cluster_table(rows, clusters, centers),
            "centers": pl.DataFrame({"row": np.argsort(indices)}),
        }

    def compute_distances() -> Float64Array:
        losses = np.full(rows.height, np.nan)
        losses[is_usable] = solver.assign_rows(solver.prepare_centers(vectors, is_used))[1]
        return losses / 2 if is_spherical else np.sqrt(losses)

    numbers = gather_or_null(pl.Series(clusters.number), clusters.cluster_indices)
    return GroupFitResult(step.build_outputs(numbers, compute_distances), build_tables)


def build_bag_transform(step: CenterClusterer, fitted_state: FittedState) -> BatchTransform:
    table = fitted_state.tables["clusters"][fitted_state.tables["centers"]["row"]]
    group_ids = table["group"].to_numpy().astype(np.int64)
    assigner = BagAssigner(
        table[declare_bag_tables(step)["clusters"][-1]],
        group_ids,
        max(fitted_state.keys.height, 1),
        is_spherical=step.metric_options.is_spherical,
    )

    def assign_rows(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
        labels, distances = assigner.assign_bags(rows[step.column_names[0]], groups)
        indices = np.where(labels < 0, -1, np.searchsorted(group_ids, groups.ids) + labels)
        return step.build_outputs(gather_or_null(table["cluster"], indices), lambda: distances)

    return assign_rows
