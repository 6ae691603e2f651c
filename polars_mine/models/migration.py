"""Migration of model files from format 1 to format 2, in memory, when they are loaded."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from polars_mine.core.step import FittedState, Step, Tables
from polars_mine.neighbors.base import MetricStep
from polars_mine.neighbors.fitted_metric import NO_ORIGINS
from polars_mine.outliers.detection import Outliers
from polars_mine.outliers.scoring import NearestCenterDistance, UnivariateMethod
from polars_mine.preprocessing.bin_labels import EXACT_EDGE_COLUMN
from polars_mine.preprocessing.fitted_bins import TARGET_COUNT_SCHEMA
from polars_mine.preprocessing.fitted_scales import complete_scale_tables


class TableMigration(NamedTuple):
    """Changes to a step's tables. Tables and columns that a file lacks are skipped."""

    tables: Mapping[str, str] = frozendict()  # format 1 name to format 2 name
    table_prefixes: Mapping[str, str] = frozendict()  # likewise, for names that end in a column's
    columns: Mapping[str, Mapping[str, str]] = frozendict()  # by the table's format 2 name
    # Returns tables to add or replace. It is called with the step, after all of its renames.
    complete_tables: Callable[[Any, FittedState], Tables] | None = None


def _complete_metric_tables(step: MetricStep, fitted_state: FittedState) -> Tables:
    tables = step.restore_metric(fitted_state).build_default_tables()
    for name in tables.keys() & fitted_state.tables.keys():
        tables[name] = fitted_state.tables[name].rename({"label": "category"}, strict=False)
    return tables


# Steps with a `metric` option.
_METRIC = TableMigration(
    tables={"words": "vocabulary"},
    table_prefixes={"labels of ": "categories/"},
    complete_tables=_complete_metric_tables,
)


def _complete_outlier_tables(step: Outliers, fitted_state: FittedState) -> Tables:
    match step.scoring_method:
        case UnivariateMethod():
            return {"feature_origins": NO_ORIGINS}
        case NearestCenterDistance(kmeans=kmeans):
            return migrate_fitted_state(kmeans, fitted_state).tables
    return _complete_metric_tables(step, fitted_state)


_OUTLIERS = TableMigration(
    tables={"middles": "robust_ranges"},
    columns={
        "robust_ranges": {"unit": "scale"},
        "rows": {"radius": "k_distance", "reach": "mean_reachability"},
    },
    complete_tables=_complete_outlier_tables,
)


def _add_zero_residuals(step: Step, fitted_state: FittedState) -> Tables:
    """Add the rounding errors of cluster means, which format 1 did not store, as zeros."""
    if "residual" not in step.declare_tables(fitted_state.schema).get("centers", ()):
        return {}
    centers = fitted_state.tables["centers"]
    return {"centers": centers.with_columns(residual=centers["center"] * 0.0)}


# All clusterers.
_CLUSTERER = TableMigration(
    tables={"centres": "centers"},
    columns={"centers": {"point": "center"}},
    complete_tables=_add_zero_residuals,
)

_HDBSCAN = TableMigration(
    columns={
        "membership": {
            "strength": "probability",
            "reach": "birth_distance",
            "heart": "death_distance",
        }
    }
)

_BICLUSTER = TableMigration(
    tables={"floors": "offsets"},
    columns={"columns": {"place": "cluster_index"}, "offsets": {"floor": "offset"}},
)

# The k-means variants and BIRCH.
_CENTROID = TableMigration(
    tables={"origins": "transform"},
    columns={"transform": {"zoom": "scale_factor"}},
    complete_tables=lambda _, state: {
        name: state.tables[name].with_columns(native_origins=None)
        for name in state.tables.keys() & {"transform"}
    },
)

_BIRCH = TableMigration(columns={"subclusters": {"point": "center"}})

_BISECTING_KMEANS = TableMigration(columns={"nodes": {"point": "center"}})


def _complete_bin_tables(step: Step, fitted_state: FittedState) -> Tables:
    tables = {"bins": pl.concat([fitted_state.tables["bins"], EXACT_EDGE_COLUMN], how="diagonal")}
    if step.auxiliary_columns:  # format 1 did not count the target
        tables["target_counts"] = TARGET_COUNT_SCHEMA.to_frame()
    return tables


# Preprocessing.
_BINARIZE = TableMigration()

_DISCRETIZE = TableMigration(complete_tables=_complete_bin_tables)

_IMPUTE = TableMigration(
    tables={"fills": "fill_values"}, columns={"fill_values": {"fill": "value"}}
)

_NORMALIZE = TableMigration(
    complete_tables=lambda step, state: complete_scale_tables(step.method, state.tables)
)


# Supervised learning and dimensionality reduction.
def _complete_tree_tables(step: Step, fitted_state: FittedState) -> Tables:
    bin_schema = {"group": pl.UInt32, "column": pl.String, "index": pl.UInt32, "label": pl.String}
    nodes = fitted_state.tables["nodes"].with_columns(
        tick_threshold=pl.lit(None, pl.Int128), scale_factor=1.0
    )
    return {"nodes": nodes, "bins": pl.DataFrame(schema=bin_schema)}


def _complete_pca_tables(step: Step, fitted_state: FittedState) -> Tables:
    centers = fitted_state.tables["centers"].with_columns(
        scale_factor=1.0, center_remainder=pl.col("center") * 0.0
    )
    origins = (
        pl.DataFrame(height=fitted_state.keys.height)
        .with_row_index("group")
        .cast({"group": pl.UInt32})
    )
    return {"centers": centers, "origins": origins.to_struct("origins").to_frame()}


_DECISION_TREE = TableMigration(
    tables={"votes": "class_counts"},
    columns={"nodes": {"saw_missing": "has_missing"}},
    complete_tables=_complete_tree_tables,
)

_PCA = TableMigration(
    columns={name: {"squares": "sum_of_squares"} for name in ("centers", "components")},
    complete_tables=_complete_pca_tables,
)


_MIGRATIONS: dict[str, tuple[TableMigration, ...]] = {
    "Bicluster": (_CLUSTERER, _BICLUSTER),
    "Binarize": (_BINARIZE,),
    "Birch": (_METRIC, _CLUSTERER, _CENTROID, _BIRCH),
    "BisectingKMeans": (_METRIC, _CLUSTERER, _CENTROID, _BISECTING_KMEANS),
    "DBSCAN": (_METRIC, _CLUSTERER),
    "DecisionTree": (_DECISION_TREE,),
    "Discretize": (_DISCRETIZE,),
    "FuzzyCMeans": (_METRIC, _CLUSTERER, _CENTROID),
    "HDBSCAN": (_METRIC, _CLUSTERER, _HDBSCAN),
    "Hierarchical": (_METRIC, _CLUSTERER),
    "Impute": (_IMPUTE,),
    "KMeans": (_METRIC, _CLUSTERER, _CENTROID),
    "KMedoids": (_METRIC, _CLUSTERER),
    "KNN": (_METRIC,),
    "Normalize": (_NORMALIZE,),
    # The method determines which tables are missing, so only `_OUTLIERS` completes them.
    "Outliers": (
        *(
            migration._replace(complete_tables=None)
            for migration in (_METRIC, _CLUSTERER, _CENTROID)
        ),
        _OUTLIERS,
    ),
    "PCA": (_PCA,),
    "SelectFeatures": (),
}


def migrate_option(value: Any) -> Any:
    """Rename the format 1 keys in an encoded option, a step entry, or a list of them."""
    match value:
        case list():
            return list(map(migrate_option, value))
        case {"cell": member}:
            return {"scalar": member}
        case {"pairs": pairs}:
            return {"mapping": migrate_option(pairs)}
        case {"step": _, "options": options}:
            return value | {"options": {name: migrate_option(options[name]) for name in options}}
    return value


def migrate_fitted_state(step: Step, fitted_state: FittedState) -> FittedState:
    """Return `fitted_state`, read from a format 1 file, with the tables of format 2."""
    migrations, tables = _MIGRATIONS[type(step).__name__], fitted_state.tables
    for migration in migrations:
        tables = {_rename_table(migration, name): table for name, table in tables.items()}
        for name in tables.keys() & migration.columns.keys():
            tables[name] = tables[name].rename(dict(migration.columns[name]), strict=False)
    for complete_tables in filter(None, (migration.complete_tables for migration in migrations)):
        tables = {**tables, **complete_tables(step, replace(fitted_state, tables=tables))}
    return replace(fitted_state, tables=tables)


def _rename_table(migration: TableMigration, name: str) -> str:
    for old_prefix, new_prefix in migration.table_prefixes.items():
        if name.startswith(old_prefix):
            return new_prefix + name.removeprefix(old_prefix)
    return migration.tables.get(name, name)
