"""Bisecting k-means (Steinbach, Karypis and Kumar, 2000): divisive hierarchical clustering.

A child never has more loss or weight than its parent, so splitting the highest-priority leaf k - 1
times splits the k - 1 highest-priority nodes. Each round splits every leaf among the current top
`k - 1` in one kernel call. Splits that later drop out of the top are pruned.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.base import (
    CENTER_PARAMETER_DOCS,
    TOO_FEW_ROWS_MESSAGE,
    CenterClusterer,
)
from polars_mine.cluster.kmeans.coordinates import CoordinateTransform, build_table
from polars_mine.cluster.kmeans.lloyd import LloydSolver, build_centers
from polars_mine.cluster.kmeans.search import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    KMeansOptions,
    fit_kmeans_points,
)
from polars_mine.cluster.numbering import ClusterAssignment, warn_too_few_clusters
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, compute_ranks_within_groups
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, Tables
from polars_mine.core.validation import check_choice
from polars_mine.kernels.kmeans.bisecting import ROWS_PER_TASK, find_leaf_nodes
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, NamedArrays

SplitCriterion = Literal["sse", "size"]


class BisectionNodes(NamedTuple):
    group: Int64Array
    parent: Int64Array  # -1 for a root
    size: Int64Array
    loss: Float64Array
    split_priority: Float64Array  # 0 for a node that cannot be split
    center: Float64Array


@dataclass(frozen=True)
class BisectionTreeBuilder:
    points: GroupedPoints
    split: SplitCriterion
    options: KMeansOptions
    is_spherical: bool

    def build_tree(self, k: int) -> tuple[BisectionNodes, Int64Array]:
        """Return the nodes and each row's leaf, both indexed within the group.

        Node 0 is the root, and split s creates nodes 2s - 1 and 2s.
        """
        offsets = self.points.offsets
        nodes, leaves = self._partition_groups(self.points._replace(offsets=np.unique(offsets)), 1)
        nodes.group[:] = np.flatnonzero(np.diff(offsets))
        while True:
            split_nodes = _select_split_nodes(nodes, k - 1)
            pending_leaves = split_nodes[~np.isin(split_nodes, nodes.parent)]
            if not len(pending_leaves):
                return _prune_tree(nodes, split_nodes, leaves)
            nodes = self._split_leaves(nodes, np.sort(pending_leaves), leaves)

    def _split_leaves(
        self, nodes: BisectionNodes, parents: Int64Array, leaves: Int64Array
    ) -> BisectionNodes:
        """Split `parents` unless a child would be empty, and update `leaves` in place."""
        rows = np.flatnonzero(np.isin(np.arange(len(nodes.size)), parents)[leaves])
        rows = rows[np.argsort(leaves[rows], kind="stable")]
        values, weights = self.points.values.take(rows, axis=0), self.points.weights[rows]
        points = GroupedPoints(
            values, weights, compute_offsets(nodes.size[parents]), self.points.is_manhattan
        )
        children, child_indices = self._partition_groups(points, 2)
        is_split = children.size.reshape(-1, 2).all(axis=1)
        nodes.split_priority[parents[~is_split]] = 0.0
        is_retained, parent = is_split.repeat(2), parents.repeat(2)
        # Rounding error must not give a child a higher priority than its parent.
        split_priority = np.minimum(children.split_priority, nodes.split_priority[parent])
        children = children._replace(
            group=nodes.group[parent], parent=parent, split_priority=split_priority
        )
        leaves[rows] = np.where(
            is_retained, len(nodes.size) + compute_offsets(is_retained)[:-1], parent
        )[child_indices]
        return BisectionNodes._make(
            np.concatenate([old_array, new_array[is_retained]])
            for old_array, new_array in zip(nodes, children)
        )

    def _partition_groups(
        self, points: GroupedPoints, child_count: int
    ) -> tuple[BisectionNodes, Int64Array]:
        """Cluster each group into `child_count` nodes. Return them and each row's node index."""
        options = self.options._replace(n_init=1) if child_count == 1 else self.options
        centers, labels = fit_kmeans_points(
            points, child_count, options, is_spherical=self.is_spherical
        )
        losses = (
            LloydSolver(points, centers.counts).compute_losses(centers, labels).losses
            * points.weights
        )
        # Order children by their first coordinate, so that node indices do not depend on the seed.
        is_swapped = centers.values[:, 0, 0] > centers.values[:, -1, 0]
        node_centers = np.where(is_swapped[:, None, None], centers.values[:, ::-1], centers.values)
        group_ids, node_count = (
            Groups.from_offsets(points.offsets).ids.astype(np.int64),
            child_count * len(node_centers),
        )
        node_indices = child_count * group_ids + (labels ^ is_swapped[group_ids])
        size = np.bincount(node_indices, minlength=node_count)
        loss = np.bincount(node_indices, losses, node_count).astype(np.float64)
        score = (
            loss if self.split == "sse" else np.bincount(node_indices, points.weights, node_count)
        )
        split_priority = np.where((loss > 0) & (size > 1), score, 0.0)
        node_centers = node_centers.reshape(node_count, points.values.shape[1])
        return BisectionNodes(
            np.zeros_like(size), np.full(node_count, -1), size, loss, split_priority, node_centers
        ), node_indices


def _select_split_nodes(nodes: BisectionNodes, node_count: int) -> Int64Array:
    """Return up to `node_count` splittable nodes per group, by descending priority."""
    order = np.lexsort([-nodes.split_priority, nodes.group])
    return order[
        (compute_ranks_within_groups(nodes.group[order]) < node_count)
        & (nodes.split_priority[order] > 0)
    ]


def _prune_tree(
    nodes: BisectionNodes, split_nodes: Int64Array, leaves: Int64Array
) -> tuple[BisectionNodes, Int64Array]:
    """Keep the roots and the children of `split_nodes`, in that order within each group."""
    split_ranks = np.full(len(nodes.size) + 1, -1)  # index -1 is the parent of a root
    split_ranks[split_nodes], split_ranks[-1] = 1 + np.arange(len(split_nodes)), 0
    is_retained = split_ranks[nodes.parent] >= 0
    retained_nodes = np.flatnonzero(is_retained)
    retained_nodes = retained_nodes[
        np.lexsort([split_ranks[nodes.parent[retained_nodes]], nodes.group[retained_nodes]])
    ]
    numbers = np.full(len(split_ranks), -1)
    numbers[retained_nodes] = compute_ranks_within_groups(nodes.group[retained_nodes])
    retained_ancestors = np.arange(len(nodes.size))
    while not is_retained[retained_ancestors].all():
        retained_ancestors = np.where(
            is_retained[retained_ancestors], retained_ancestors, nodes.parent[retained_ancestors]
        )
    nodes = nodes._replace(parent=numbers[nodes.parent])
    return BisectionNodes._make(array[retained_nodes] for array in nodes), numbers[
        retained_ancestors
    ][leaves]


@include_parameter_docs(CENTER_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class BisectingKMeans(CenterClusterer):
    """Start with one cluster, and repeatedly split a cluster by 2-means until there are `k`.

    Parameters
    ----------
    columns
    k
        The number of clusters.
    by
    metric
        As in `kmeans`.
    scale
    column_weights
    p
    window
    name
    distance
    weight
    split
        Split the cluster with the highest sum of squared errors ("sse") or the most rows ("size").
    n_init
        The number of restarts for each split.
    max_iter
    tol
    seed

    Returns
    -------
    The input with the Int32 column `name`, and `distance` if set. Clusters are numbered by
    ascending mean of the first column. A row with a missing value gets null. A model's `summary()`
    has one row per tree node: the `split` that created it, its `parent`, its `cluster` if it is a
    leaf, its `size`, `sse` and center. A new row descends from the root to the nearer child until
    it reaches a leaf.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [0, 2, 10, 12, 36]})
    >>> points.mine.fit(pm.BisectingKMeans("x", k=3)).summary()
    shape: (5, 7)
    ┌───────┬──────┬────────┬─────────┬──────┬───────┬──────┐
    │ split ┆ node ┆ parent ┆ cluster ┆ size ┆ sse   ┆ x    │
    │ ---   ┆ ---  ┆ ---    ┆ ---     ┆ ---  ┆ ---   ┆ ---  │
    │ i64   ┆ i64  ┆ i64    ┆ i32     ┆ u32  ┆ f64   ┆ f64  │
    ╞═══════╪══════╪════════╪═════════╪══════╪═══════╪══════╡
    │ 0     ┆ 0    ┆ null   ┆ null    ┆ 5    ┆ 824.0 ┆ 12.0 │
    │ 1     ┆ 1    ┆ 0      ┆ null    ┆ 4    ┆ 104.0 ┆ 6.0  │
    │ 1     ┆ 2    ┆ 0      ┆ 2       ┆ 1    ┆ 0.0   ┆ 36.0 │
    │ 2     ┆ 3    ┆ 1      ┆ 0       ┆ 2    ┆ 2.0   ┆ 1.0  │
    │ 2     ┆ 4    ┆ 1      ┆ 1       ┆ 2    ┆ 2.0   ┆ 11.0 │
    └───────┴──────┴────────┴─────────┴──────┴───────┴──────┘
    """

    k: int = field()  # required
    _: KW_ONLY
    split: SplitCriterion = "sse"
    n_init: int = 3
    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL
    seed: int = 0

    verb = "bisecting_kmeans"

    @property
    def search_options(self) -> KMeansOptions:
        return KMeansOptions("kmeans++", self.n_init, False, self.max_iter, self.tol, self.seed)

    def check_options(self) -> None:
        super().check_options()
        check_choice("split", self.split, get_args(SplitCriterion))
        self.search_options.check_values()

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        tables = super().declare_tables(schema)
        del tables["clusters"], tables["centers"]
        return tables | {"nodes": ("group", "node", "parent", "cluster", "size", "loss", "center")}

    def fit_points(
        self,
        rows: pl.DataFrame,
        groups: Groups,
        transform: CoordinateTransform,
        points: GroupedPoints,
    ) -> GroupFitResult:
        builder = BisectionTreeBuilder(
            points, self.split, self.search_options, transform.is_spherical
        )
        nodes, leaves = builder.build_tree(self.k)
        centers = build_centers(
            nodes.center, np.bincount(nodes.group, minlength=len(groups))
        ).values
        clusters = self.build_clusters_by_center(rows, groups, transform, centers, leaves)
        warn_too_few_clusters(self.verb, groups, clusters, self.k, TOO_FEW_ROWS_MESSAGE)
        matrix = centers[clusters.group, clusters.original_labels]
        return GroupFitResult(
            self.build_outputs(
                clusters.labels,
                lambda: transform.compute_distances(points, matrix, clusters.cluster_indices),
            ),
            lambda: {**transform.tables, **_build_node_table(nodes, clusters)},
        )

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        transform, table = (self.restore_transform(fitted_state), fitted_state.tables["nodes"])
        group_ids, matrix = (
            table["group"].to_numpy(),
            np.ascontiguousarray(table["center"].to_numpy()),
        )
        offsets = fitted_state.get_groups(table).offsets
        roots = np.where(np.diff(offsets), offsets[:-1], -1)
        children, left_children = (
            np.full(table.height, -1),
            np.flatnonzero(table["node"].to_numpy() % 2),
        )
        children[
            roots[group_ids[left_children]] + table["parent"].gather(left_children).to_numpy()
        ] = left_children

        def assign_rows(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            points = transform.transform_rows(rows, groups)
            node_indices = np.repeat(roots, groups.sizes)
            task_count, cost = len(node_indices) // ROWS_PER_TASK + 1, 16.0 * points.values.size
            run_on_threads(
                find_leaf_nodes,
                points,
                children,
                matrix,
                node_indices,
                task_count=task_count,
                cost=cost,
            )
            return self.gather_outputs(transform, points, table, node_indices)

        return assign_rows

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        transform, table = (self.restore_transform(fitted_state), fitted_state.tables["nodes"])
        centers = transform.restore_units(table["center"].to_numpy(), table["group"].to_numpy())
        scale_factors = pl.Series(transform.scale_factors).gather(table["group"])
        loss = table["loss"] / scale_factors
        node_table = table.select(
            "group",
            ((pl.col("node") + 1) // 2).alias("split"),
            *("node", "parent", "cluster", "size"),
            sse=loss if self.metric_options.canonical_name == "manhattan" else loss / scale_factors,
        )
        return fitted_state.attach_group_keys(self.append_centers(node_table, centers))


def _build_node_table(nodes: BisectionNodes, clusters: ClusterAssignment) -> Tables:
    numbers = np.full(len(nodes.group), -1, np.int32)
    numbers[np.searchsorted(nodes.group, clusters.group) + clusters.original_labels] = (
        clusters.number
    )
    columns: NamedArrays = {
        "group": nodes.group.astype(np.uint32),
        "node": compute_ranks_within_groups(nodes.group),
        "parent": nodes.parent,
        "cluster": numbers,
        "size": nodes.size.astype(np.uint32),
        "loss": nodes.loss,
        "center": nodes.center,
    }
    return {
        "nodes": build_table(columns).with_columns(pl.col("parent", "cluster").replace(-1, None))
    }
