"""Binds the verbs of frames."""

import polars as pl

from polars_mine.namespaces.binding import (
    FrameAccessor,
    bind_eager_method,
    bind_lazy_method,
    bind_verb_class,
)
lazy from polars_mine.cluster.agglomerative import Hierarchical
lazy from polars_mine.cluster.bicluster import Bicluster
lazy from polars_mine.cluster.birch import Birch
lazy from polars_mine.cluster.consensus import consensus
lazy from polars_mine.cluster.dbscan import DBSCAN
lazy from polars_mine.cluster.hdbscan import HDBSCAN
lazy from polars_mine.cluster.k_distances import k_distances
lazy from polars_mine.cluster.kmeans.api import KMeans
lazy from polars_mine.cluster.kmeans.bisecting import BisectingKMeans
lazy from polars_mine.cluster.kmeans.choose_k import choose_k
lazy from polars_mine.cluster.kmeans.fuzzy import FuzzyCMeans
lazy from polars_mine.cluster.kmedoids import KMedoids
lazy from polars_mine.cluster.kprototypes import KPrototypes
lazy from polars_mine.cluster.linkage import linkage
lazy from polars_mine.cluster.metrics.dendrogram import linkage_quality
lazy from polars_mine.cluster.metrics.description import describe_clusters
lazy from polars_mine.cluster.metrics.external import compare_clusters
lazy from polars_mine.cluster.metrics.hopkins import hopkins
lazy from polars_mine.cluster.metrics.internal import cluster_quality
lazy from polars_mine.cluster.metrics.silhouette import silhouette
lazy from polars_mine.cluster.metrics.stability import measure_stability
lazy from polars_mine.cluster.mixture.api import GaussianMixture
lazy from polars_mine.decomposition.pca import PCA
lazy from polars_mine.explore.correlation import correlation
lazy from polars_mine.explore.cube import cube
lazy from polars_mine.explore.drift import measure_drift
lazy from polars_mine.explore.duplicates import duplicates
lazy from polars_mine.explore.sampling import sample
lazy from polars_mine.explore.summary import summary
lazy from polars_mine.feature_selection.api import RankFeatures
lazy from polars_mine.model_selection.api import evaluate, learning_curve
lazy from polars_mine.model_selection.metrics import confusion
lazy from polars_mine.model_selection.out_of_fold import predict_out_of_fold
lazy from polars_mine.models.model import apply, fit
lazy from polars_mine.namespaces.plot import PlotNamespace
lazy from polars_mine.neighbors.distances import distances
lazy from polars_mine.neighbors.neighbor_lists import neighbors
lazy from polars_mine.outliers.detection import Outliers
lazy from polars_mine.patterns.baskets import baskets, itemize
lazy from polars_mine.patterns.formatting import format_rules
lazy from polars_mine.patterns.itemsets.api import Itemsets
lazy from polars_mine.patterns.itemsets.expansion import expand_itemsets
lazy from polars_mine.patterns.related.api import find_related_items, find_substitutes
lazy from polars_mine.patterns.rules.api import Rules
lazy from polars_mine.patterns.rules.evaluation import evaluate_recommendations
lazy from polars_mine.patterns.rules.families import summarize_rules
lazy from polars_mine.patterns.rules.measures import measures
lazy from polars_mine.patterns.rules.pruning import prune_rules
lazy from polars_mine.patterns.rules.recommendation import recommend
lazy from polars_mine.patterns.rules.scoring import score_rules
lazy from polars_mine.patterns.rules.trends import compare_rules
lazy from polars_mine.patterns.sequences.events import sequences
lazy from polars_mine.patterns.sequences.prefixspan import sequential_patterns
lazy from polars_mine.patterns.sequences.recommendation import recommend_next
lazy from polars_mine.patterns.sequences.rules import sequential_rules
lazy from polars_mine.patterns.sequences.scoring import score_patterns
lazy from polars_mine.patterns.utility.api import find_utility_itemsets
lazy from polars_mine.preprocessing.discretize import Discretize
lazy from polars_mine.preprocessing.impute import Impute
lazy from polars_mine.preprocessing.normalize import Normalize
lazy from polars_mine.preprocessing.one_hot import Binarize
lazy from polars_mine.preprocessing.target_encoding import EncodeTarget
lazy from polars_mine.preprocessing.tf_idf import TfIdf
lazy from polars_mine.supervised.decision_tree.api import DecisionTree
lazy from polars_mine.supervised.knn import KNN
lazy from polars_mine.supervised.subgroups.api import FindSubgroups
lazy from polars_mine.supervised.subgroups.rule_classifier import RuleClassifier


class FrameNamespace[Frame: (pl.DataFrame, pl.LazyFrame)](FrameAccessor[Frame]):
    """The verbs of `df.mine` and `lf.mine`."""

    baskets = bind_lazy_method(lambda: baskets)
    itemize = bind_lazy_method(lambda: itemize)
    itemsets = bind_verb_class(lambda: Itemsets)
    expand_itemsets = bind_lazy_method(lambda: expand_itemsets)
    rules = bind_verb_class(lambda: Rules)
    measures = bind_lazy_method(lambda: measures)
    prune_rules = bind_lazy_method(lambda: prune_rules)
    summarize_rules = bind_lazy_method(lambda: summarize_rules)
    format_rules = bind_lazy_method(lambda: format_rules)
    score_rules = bind_lazy_method(lambda: score_rules)
    compare_rules = bind_lazy_method(lambda: compare_rules)
    recommend = bind_lazy_method(lambda: recommend)
    find_related_items = bind_lazy_method(lambda: find_related_items)
    find_substitutes = bind_lazy_method(lambda: find_substitutes)
    find_utility_itemsets = bind_lazy_method(lambda: find_utility_itemsets)
    evaluate_recommendations = bind_lazy_method(lambda: evaluate_recommendations)
    sequences = bind_lazy_method(lambda: sequences)
    sequential_patterns = bind_lazy_method(lambda: sequential_patterns)
    sequential_rules = bind_lazy_method(lambda: sequential_rules)
    score_patterns = bind_lazy_method(lambda: score_patterns)
    recommend_next = bind_lazy_method(lambda: recommend_next)

    impute = bind_verb_class(lambda: Impute)
    normalize = bind_verb_class(lambda: Normalize)
    discretize = bind_verb_class(lambda: Discretize)
    binarize = bind_verb_class(lambda: Binarize)
    encode_target = bind_verb_class(lambda: EncodeTarget)
    tf_idf = bind_verb_class(lambda: TfIdf)
    fit = bind_eager_method(lambda: fit)
    apply = bind_lazy_method(lambda: apply)

    distances = bind_lazy_method(lambda: distances)
    neighbors = bind_lazy_method(lambda: neighbors)

    kmeans = bind_verb_class(lambda: KMeans)
    bisecting_kmeans = bind_verb_class(lambda: BisectingKMeans)
    birch = bind_verb_class(lambda: Birch)
    kmedoids = bind_verb_class(lambda: KMedoids)
    kprototypes = bind_verb_class(lambda: KPrototypes)
    gaussian_mixture = bind_verb_class(lambda: GaussianMixture)
    dbscan = bind_verb_class(lambda: DBSCAN)
    hdbscan = bind_verb_class(lambda: HDBSCAN)
    hierarchical = bind_verb_class(lambda: Hierarchical)
    linkage = bind_lazy_method(lambda: linkage)
    fuzzy_cmeans = bind_verb_class(lambda: FuzzyCMeans)
    consensus = bind_lazy_method(lambda: consensus)
    bicluster = bind_verb_class(lambda: Bicluster)

    choose_k = bind_lazy_method(lambda: choose_k)
    k_distances = bind_lazy_method(lambda: k_distances)
    hopkins = bind_lazy_method(lambda: hopkins)
    silhouette = bind_lazy_method(lambda: silhouette)
    cluster_quality = bind_lazy_method(lambda: cluster_quality)
    linkage_quality = bind_lazy_method(lambda: linkage_quality)
    compare_clusters = bind_lazy_method(lambda: compare_clusters)
    describe_clusters = bind_lazy_method(lambda: describe_clusters)
    measure_stability = bind_lazy_method(lambda: measure_stability)
    measure_drift = bind_lazy_method(lambda: measure_drift)

    decision_tree = bind_verb_class(lambda: DecisionTree)
    rule_classifier = bind_verb_class(lambda: RuleClassifier)
    find_subgroups = bind_verb_class(lambda: FindSubgroups)
    knn = bind_verb_class(lambda: KNN)
    evaluate = bind_lazy_method(lambda: evaluate)
    predict_out_of_fold = bind_lazy_method(lambda: predict_out_of_fold)
    learning_curve = bind_lazy_method(lambda: learning_curve)
    confusion = bind_lazy_method(lambda: confusion)
    select_features = bind_verb_class(lambda: RankFeatures)
    pca = bind_verb_class(lambda: PCA)

    summary = bind_lazy_method(lambda: summary)
    correlation = bind_lazy_method(lambda: correlation)
    sample = bind_lazy_method(lambda: sample)
    cube = bind_lazy_method(lambda: cube)
    outliers = bind_verb_class(lambda: Outliers)
    duplicates = bind_lazy_method(lambda: duplicates)

    @property
    def plot(self) -> PlotNamespace:
        """Altair charts of this frame. They run at once, and need the "plot" extra."""
        return PlotNamespace(self._frame)
