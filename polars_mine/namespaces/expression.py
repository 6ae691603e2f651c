"""Binds the verbs of expressions and Series."""

import polars as pl

from polars_mine.namespaces.binding import (
    ColumnAccessor,
    bind_expression_class,
    bind_expression_method,
)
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
lazy from polars_mine.explore.spectrum import spectrum
lazy from polars_mine.io.literals import parse_items
lazy from polars_mine.neighbors.alignment import align_series
lazy from polars_mine.neighbors.rowwise import distance
lazy from polars_mine.outliers.detection import Outliers
lazy from polars_mine.patterns.baskets import contains_all
lazy from polars_mine.patterns.itemsets.api import Itemsets
lazy from polars_mine.patterns.rules.api import Rules
lazy from polars_mine.patterns.sequences.matching import contains_sequence
lazy from polars_mine.preprocessing.discretize import Discretize
lazy from polars_mine.preprocessing.impute import Impute
lazy from polars_mine.preprocessing.normalize import Normalize
lazy from polars_mine.preprocessing.text import bag_of_words
lazy from polars_mine.preprocessing.tf_idf import TfIdf


class ColumnNamespace[Column: (pl.Expr, pl.Series)](ColumnAccessor[Column]):
    """The verbs of `expr.mine` and `series.mine`."""

    parse_items = bind_expression_method(lambda: parse_items)
    contains_all = bind_expression_method(lambda: contains_all)
    contains_sequence = bind_expression_method(lambda: contains_sequence)
    itemsets = bind_expression_class(lambda: Itemsets)
    rules = bind_expression_class(lambda: Rules)

    impute = bind_expression_class(lambda: Impute)
    normalize = bind_expression_class(lambda: Normalize)
    discretize = bind_expression_class(lambda: Discretize)
    bag_of_words = bind_expression_method(lambda: bag_of_words)
    tf_idf = bind_expression_class(lambda: TfIdf)
    spectrum = bind_expression_method(lambda: spectrum)

    distance = bind_expression_method(lambda: distance)
    align_series = bind_expression_method(lambda: align_series)
    outliers = bind_expression_class(lambda: Outliers)

    kmeans = bind_expression_class(lambda: KMeans)
    bisecting_kmeans = bind_expression_class(lambda: BisectingKMeans)
    birch = bind_expression_class(lambda: Birch)
    kmedoids = bind_expression_class(lambda: KMedoids)
    kprototypes = bind_expression_class(lambda: KPrototypes)
    gaussian_mixture = bind_expression_class(lambda: GaussianMixture)
    dbscan = bind_expression_class(lambda: DBSCAN)
    hdbscan = bind_expression_class(lambda: HDBSCAN)
    hierarchical = bind_expression_class(lambda: Hierarchical)
    fuzzy_cmeans = bind_expression_class(lambda: FuzzyCMeans)
    bicluster = bind_expression_class(lambda: Bicluster)
