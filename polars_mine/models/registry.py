"""The step classes that a model file may name."""

from polars_mine.cluster.agglomerative import Hierarchical
from polars_mine.cluster.bicluster import Bicluster
from polars_mine.cluster.birch import Birch
from polars_mine.cluster.dbscan import DBSCAN
from polars_mine.cluster.hdbscan import HDBSCAN
from polars_mine.cluster.kmeans.api import KMeans
from polars_mine.cluster.kmeans.bisecting import BisectingKMeans
from polars_mine.cluster.kmeans.fuzzy import FuzzyCMeans
from polars_mine.cluster.kmedoids import KMedoids
from polars_mine.cluster.kprototypes import KPrototypes
from polars_mine.cluster.mixture.api import GaussianMixture
from polars_mine.core.step import Step
from polars_mine.decomposition.pca import PCA
from polars_mine.feature_selection.api import SelectFeatures
from polars_mine.neighbors.neighbor_lists import Neighbors
from polars_mine.outliers.detection import Outliers
from polars_mine.preprocessing.discretize import Discretize
from polars_mine.preprocessing.impute import Impute
from polars_mine.preprocessing.normalize import Normalize
from polars_mine.preprocessing.one_hot import Binarize
from polars_mine.preprocessing.target_encoding import EncodeTarget
from polars_mine.preprocessing.tf_idf import TfIdf
from polars_mine.supervised.decision_tree.api import DecisionTree
from polars_mine.supervised.knn import KNN
from polars_mine.supervised.subgroups.rule_classifier import RuleClassifier

_STEP_CLASSES: tuple[type[Step], ...] = (
    Bicluster,
    Binarize,
    Birch,
    BisectingKMeans,
    DBSCAN,
    DecisionTree,
    Discretize,
    EncodeTarget,
    FuzzyCMeans,
    GaussianMixture,
    HDBSCAN,
    Hierarchical,
    Impute,
    KMeans,
    KMedoids,
    KPrototypes,
    KNN,
    Neighbors,
    Normalize,
    Outliers,
    PCA,
    RuleClassifier,
    SelectFeatures,
    TfIdf,
)
STEP_REGISTRY = frozendict({step_class.__name__: step_class for step_class in _STEP_CLASSES})
