"""Agglomerative clustering, cut into flat clusters."""

from dataclasses import KW_ONLY, dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from polars_mine.cluster.base import CLUSTER_PARAMETER_DOCS, Clusterer
from polars_mine.cluster.linkage import (
    Linkage,
    build_dendrogram,
    build_merge_table,
    check_linkage,
    cut_labels,
)
from polars_mine.cluster.numbering import warn_too_few_clusters
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.step import FittedState, GroupFitResult, Tables
from polars_mine.core.validation import check_distance, check_integer
from polars_mine.neighbors.metrics import METRIC_PARAMETER_DOCS


@include_parameter_docs(CLUSTER_PARAMETER_DOCS, METRIC_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class Hierarchical(Clusterer):
    """Merge the closest clusters until `k` remain or `height` is reached, and label the rows.

    Parameters
    ----------
    columns
    k
        The exact number of clusters, even if that separates equal rows. A warning is issued if
        there are fewer than `k` rows.
    height
        Instead of `k`: apply only the merges at or below this height. It may be a timedelta for
        time columns.
    linkage
        "ward", "single", "complete", "average", "weighted", "centroid" or "median": see `linkage`.
    metric
    scale
    column_weights
    p
    window
    distance
    name
    by

    Returns
    -------
    The input with the Int32 column `name`, which is null for a row with a missing value.

    Notes
    -----
    A model stores every row, and gives a new row the cluster of the nearest one.
    `summary(view="merges")` returns its dendrogram.

    Examples
    --------
    >>> pl.DataFrame({"x": [30, 0, 1, 10, 11]}).mine.hierarchical("x", k=3)
    shape: (5, 2)
    ┌─────┬─────────┐
    │ x   ┆ cluster │
    │ --- ┆ ---     │
    │ i64 ┆ i32     │
    ╞═════╪═════════╡
    │ 30  ┆ 2       │
    │ 0   ┆ 0       │
    │ 1   ┆ 0       │
    │ 10  ┆ 1       │
    │ 11  ┆ 1       │
    └─────┴─────────┘
    """

    k: int | None = None
    _: KW_ONLY
    height: float | timedelta | None = None
    linkage: Linkage = "ward"

    verb = "hierarchical"
    summary_views = ("merges",)

    def check_options(self) -> None:
        super().check_options()
        if (self.k is None) == (self.height is None):
            raise ValueError(
                "Pass either `k`, a number of clusters, or `height`, at which to cut the tree; "
                f"got k={self.k!r} and height={self.height!r}."
            )
        check_integer("k", self.k, optional=True)
        check_distance("height", self.height, allow_zero=True, optional=True)
        check_linkage("linkage", self.linkage, self.metric_options)

    def check_schema(self, schema: pl.Schema) -> None:
        super().check_schema(schema)
        self.convert_distance("height", schema)
        check_linkage(
            "linkage",
            self.linkage,
            self.metric_options,
            [schema[name] for name in self.column_names],
        )

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return super().declare_tables(schema) | {
            "merges": ("group", "left", "right", "height", "size")
        }

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        fitted_metric, points = self.fit_metric(rows, groups)
        tree = build_dendrogram(points, self.linkage, groups)
        height = np.inf if self.height is None else self.convert_distance("height", rows.schema)
        k = self.k or 1
        clusters = self.renumber_clusters(rows, groups, cut_labels(tree, groups.offsets, k, height))
        warn_too_few_clusters(self.verb, groups, clusters, k, "there are too few rows.")

        def build_merge_tables() -> Tables:
            return {"merges": build_merge_table(tree, groups.offsets)}

        return self.build_fit_result(
            rows, fitted_metric, points, clusters, build_extra_tables=build_merge_tables
        )

    def merges(self, fitted_state: FittedState) -> pl.DataFrame:
        """Return the dendrogram in the format of `linkage`."""
        return fitted_state.attach_group_keys(fitted_state.tables["merges"])
