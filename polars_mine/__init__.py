"""Data mining as Polars verbs. Importing this package registers `.mine`."""

from typing import Any

import polars as pl

# The verbs load on first use, which keeps the import to a millisecond or so.
lazy from polars_mine.backends.batches import Batches
lazy from polars_mine.cluster.agglomerative import Hierarchical
lazy from polars_mine.cluster.bicluster import Bicluster
lazy from polars_mine.cluster.birch import Birch
lazy from polars_mine.cluster.dbscan import DBSCAN
lazy from polars_mine.cluster.hdbscan import HDBSCAN
lazy from polars_mine.cluster.kmeans.api import KMeans
lazy from polars_mine.cluster.kmeans.bisecting import BisectingKMeans
lazy from polars_mine.cluster.kmeans.fuzzy import FuzzyCMeans
lazy from polars_mine.cluster.kmedoids import KMedoids
lazy from polars_mine.cluster.kprototypes import KPrototypes
lazy from polars_mine.cluster.mixture.api import GaussianMixture
lazy from polars_mine.core.parallel import show_progress
lazy from polars_mine.core.step import Step
lazy from polars_mine.decomposition.pca import PCA
lazy from polars_mine.exceptions import LimitError
lazy from polars_mine.feature_selection.api import SelectFeatures
lazy from polars_mine.io.scan import scan_baskets, scan_sequences
lazy from polars_mine.models.model import Model, load
lazy from polars_mine.models.sklearn_api import to_sklearn
lazy from polars_mine.namespaces.dispatch import mine
lazy from polars_mine.neighbors.neighbor_lists import Neighbors
lazy from polars_mine.outliers.detection import Outliers
lazy from polars_mine.precompile.api import warmup
lazy from polars_mine.preprocessing.discretize import Discretize
lazy from polars_mine.preprocessing.impute import Impute
lazy from polars_mine.preprocessing.normalize import Normalize
lazy from polars_mine.preprocessing.one_hot import Binarize
lazy from polars_mine.preprocessing.target_encoding import EncodeTarget
lazy from polars_mine.preprocessing.tf_idf import TfIdf
lazy from polars_mine.supervised.decision_tree.api import DecisionTree
lazy from polars_mine.supervised.knn import KNN
lazy from polars_mine.supervised.subgroups.rule_classifier import RuleClassifier

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "KNN",
    "PCA",
    "Batches",
    "Bicluster",
    "Binarize",
    "Birch",
    "BisectingKMeans",
    "DecisionTree",
    "Discretize",
    "EncodeTarget",
    "FuzzyCMeans",
    "GaussianMixture",
    "Hierarchical",
    "Impute",
    "KMeans",
    "KMedoids",
    "KPrototypes",
    "LimitError",
    "Model",
    "Neighbors",
    "Normalize",
    "Outliers",
    "RuleClassifier",
    "SelectFeatures",
    "Step",
    "TfIdf",
    "load",
    "mine",
    "scan_baskets",
    "scan_sequences",
    "show_progress",
    "to_sklearn",
    "warmup",
]


def _get_namespace(data: Any) -> Any:
    """Data mining verbs."""
    return mine(data)


for _polars_class, _register in (
    (pl.DataFrame, pl.api.register_dataframe_namespace),
    (pl.LazyFrame, pl.api.register_lazyframe_namespace),
    (pl.Expr, pl.api.register_expr_namespace),
    (pl.Series, pl.api.register_series_namespace),
):
    if not isinstance(vars(_polars_class).get("mine"), property):
        _register("mine")(object)
    # Polars would cache the namespace on the frame, in a reference cycle that retains its memory.
    setattr(_polars_class, "mine", property(_get_namespace))  # noqa: B010
