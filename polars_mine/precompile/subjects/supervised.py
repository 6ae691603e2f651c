"""Calls the kernels of feature selection, PCA and decision trees."""

import polars as pl

from polars_mine.decomposition.pca import PCA
from polars_mine.feature_selection.api import SelectFeatures
from polars_mine.models.model import apply, fit
from polars_mine.supervised.decision_tree.api import DecisionTree


def call_kernels() -> None:
    rows = pl.LazyFrame({"x": [1.0, 2.0, 3.0, 4.0], "y": ["a", "a", "b", "b"]})
    tree = DecisionTree("pc1", target="y", ccp_alpha=0.01)
    model = fit(rows, SelectFeatures("x", target="y"), PCA("x"), tree)
    apply(rows, model).collect()
    model.summary()
