"""The `KMeans` step: k-means, k-medians and spherical k-means, with optional constraints."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
import polars as pl

from polars_mine.cluster.base import get_center_column_name
from polars_mine.cluster.kmeans.bag_model import (
    build_bag_transform,
    check_bag_options,
    declare_bag_tables,
    fit_bags,
    has_bags,
)
from polars_mine.cluster.kmeans.base import (
    CENTER_PARAMETER_DOCS,
    CenterClusterer,
    Init,
)
from polars_mine.cluster.kmeans.bregman import DIVERGENCES, Divergence, DivergenceTransform
from polars_mine.cluster.kmeans.centers import (
    find_nearest_centers,
    gather_or_null,
    load_centers,
    renumber_clusters,
    to_center_indices,
)
from polars_mine.cluster.kmeans.constrained import ConstrainedLloydSolver
from polars_mine.cluster.kmeans.constraints import (
    ClusterConstraints,
    RowPairs,
    build_constraints,
    parse_row_pairs,
)
from polars_mine.cluster.kmeans.coordinates import CoordinateTransform
from polars_mine.cluster.kmeans.embeddings import is_embedding, iter_row_blocks, read_embeddings
from polars_mine.cluster.kmeans.initial_centers import InitializationPlan
from polars_mine.cluster.kmeans.lloyd import LloydSolver
from polars_mine.cluster.kmeans.overlapping import list_near_clusters
from polars_mine.cluster.kmeans.partitioned import fit_kmeans, update_kmeans
from polars_mine.cluster.kmeans.search import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    KMeansOptions,
    KMeansSolution,
    find_wide_groups,
    fit_centers,
    fit_wide_groups,
    run_restarts,
)
from polars_mine.cluster.metrics.labels import check_labels, encode_cluster_labels
from polars_mine.cluster.numbering import ClusterAssignment, warn_too_few_clusters
from polars_mine.core.columns import check_name_conflicts
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, Tables
from polars_mine.core.validation import check_number, check_string
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.fitted_metric import FittedMetric
from polars_mine.neighbors.metrics import MetricName, MetricOptions, get_feature_widths
from polars_mine.statistics.scaling import IN_MEMORY_SCALES

_CONSTRAINT_OPTIONS = ("labels", "must_link", "cannot_link")


@include_parameter_docs(CENTER_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class KMeans(CenterClusterer):
    """Partition the rows into `k` clusters that minimize the squared distance to their means.

    Parameters
    ----------
    columns
        Numeric columns, or one List column of items or a `bag_of_words`, which stays sparse and
        takes the metric "cosine" or "euclidean".
    k
        The number of clusters. Defaults to the number of centers in `init`, or of classes in
        `labels`. With fewer than `k` distinct rows, the result has fewer clusters and a warning is
        issued.
    by
    metric
        "euclidean", "mahalanobis", "manhattan" (centers are medians), or "cosine", "correlation" or
        "haversine" (centers are unit vectors); or the divergences "kl" (generalized
        Kullback-Leibler, for counts and distributions) and "itakura_saito" (positive magnitudes).
    scale
    column_weights
    p
    window
    name
    distance
    weight
    init
    max_iter
    tol
    seed
    refine
        Escape local minima by splitting the clusters with the highest loss and removing the centers
        with the lowest utility. False runs only Lloyd's algorithm.
    n_init
        The number of restarts. The result with the lowest loss is kept.
    overlap
        Add the List column `name + "s"`, with every cluster whose center is at most `1 + overlap`
        times as far as the nearest, in order of distance.
    labels
        A column of known classes, null where unknown. Each class gets a separate cluster that
        contains all its labeled rows.
    must_link, cannot_link
        Pairs of row indices that must, or must not, share a cluster. If no assignment is found that
        satisfies every constraint, a ValueError is raised.

    Returns
    -------
    The input with the Int32 column `name`, and `distance` if set. Clusters are numbered by
    ascending mean of the first column. A row with a missing value or weight gets null. A model
    assigns new rows to the nearest center, and its `summary()` has the centers in input units.

    Examples
    --------
    >>> pl.DataFrame({"x": [30, 0, 10, 2, 11, None]}).mine.kmeans("x", k=3, distance="distance")
    shape: (6, 3)
    ┌──────┬─────────┬──────────┐
    │ x    ┆ cluster ┆ distance │
    │ ---  ┆ ---     ┆ ---      │
    │ i64  ┆ i32     ┆ f64      │
    ╞══════╪═════════╪══════════╡
    │ 30   ┆ 2       ┆ 0.0      │
    │ 0    ┆ 0       ┆ 1.0      │
    │ 10   ┆ 1       ┆ 0.5      │
    │ 2    ┆ 0       ┆ 1.0      │
    │ 11   ┆ 1       ┆ 0.5      │
    │ null ┆ null    ┆ null     │
    └──────┴─────────┴──────────┘
    """

    _: KW_ONLY
    init: Init = "kmeans++"
    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL
    seed: int = 0
    refine: bool = True
    n_init: int = 1
    metric: MetricName | Divergence = "euclidean"  # type: ignore[assignment]
    overlap: float | None = None
    labels: str | None = None
    must_link: RowPairs | None = None
    cannot_link: RowPairs | None = None

    verb = "kmeans"
    column_options = ("weight", "labels")
    in_memory_options = frozendict(
        scale=IN_MEMORY_SCALES, metric=("manhattan", "mahalanobis", *DIVERGENCES)
    )

    @property
    def needs_k(self) -> bool:
        return super().needs_k and self.labels is None

    @property
    def is_constrained(self) -> bool:
        """Whether `labels`, `must_link` or `cannot_link` is set."""
        return any(option is not None for option in (self.labels, self.must_link, self.cannot_link))

    @property
    def metric_options(self) -> MetricOptions:
        """The options of the coordinates. A divergence uses the columns unchanged."""
        if self.metric in DIVERGENCES:
            return MetricOptions(p=self.p, window=self.window)
        return super().metric_options

    @property
    def search_options(self) -> KMeansOptions:
        return KMeansOptions(
            self.init_method, self.n_init, self.refine, self.max_iter, self.tol, self.seed
        )

    @property
    def _constraint_pairs(self) -> tuple[Int64Array, Int64Array]:
        return parse_row_pairs(self.must_link, "must_link"), parse_row_pairs(
            self.cannot_link, "cannot_link"
        )

    def check_options(self) -> None:
        super().check_options()
        self.search_options.check_values()
        if self.labels is not None:
            check_string("labels", self.labels)
        if self.overlap is not None:
            check_number("overlap", self.overlap, minimum=0)
            check_name_conflicts([self.distance] if self.distance else [], [f"{self.name}s"])
        for option in ("scale", "column_weights", "tol", *_CONSTRAINT_OPTIONS):
            is_distance, requires = (
                self.metric not in DIVERGENCES,
                "a metric that is not a divergence",
            )
            self.check_option_applies(option, applies=is_distance, requires=requires)
        _ = self._constraint_pairs
        # With one cluster per class, every center starts at the mean of its class.
        is_random = self.k is not None or not isinstance(self.init, str)
        self.check_option_applies("init", applies=is_random, requires="`k`")
        if isinstance(self.init, str):
            self.check_option_applies("n_init", applies=is_random, requires="`k`")
        else:
            is_random = self.refine or bool(self.key_columns)  # `init` may omit a group
            self.check_option_applies("n_init", applies=is_random, requires="refine=True")

    def check_schema(self, schema: pl.Schema) -> None:
        if has_bags(self, schema):
            check_bag_options(self, schema)
            for option in ("tol", "overlap", *_CONSTRAINT_OPTIONS):
                self.check_option_applies(option, applies=False, requires="numeric columns")
            return
        super().check_schema(schema)
        if self.labels is not None:
            check_labels(schema, self.labels, "labels", self.key_columns)

    def build_expression(self, expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if any(len(pairs) for pairs in self._constraint_pairs):
            raise TypeError(
                "`must_link` and `cannot_link` index the rows of a frame, so an expression takes "
                "neither. Use df.mine.kmeans(), or pass `labels`."
            )
        return super().build_expression(expr, dtype)

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        if self.is_constrained and self.weight is not None:
            constrained_rows = self._build_constraints(rows, groups).components.rows
            is_zero = (rows[self.weight].cast(pl.Float64) == 0).to_numpy()
            if len(invalid_rows := constrained_rows[is_zero[constrained_rows]]):
                raise ValueError(
                    f"Row {groups.row_indices[invalid_rows.min()]} is constrained, but its "
                    "`weight` is 0. Use a positive weight, or remove its label or link."
                )
        return super().fit_groups(rows, groups)

    def fit_weighted_groups(
        self, rows: pl.DataFrame, groups: Groups, weights: Float64Array | None
    ) -> GroupFitResult:
        if has_bags(self, rows.schema):
            return fit_bags(self, self.search_options, rows, groups, weights)
        if self.metric in DIVERGENCES:
            return self._fit_divergence(rows, groups, weights)
        if self._can_read_in_place(self.select_features(rows), groups):
            return self._fit_embeddings(
                rows, groups, np.ones(rows.height) if weights is None else weights
            )
        return super().fit_weighted_groups(rows, groups, weights)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        if has_bags(self, fitted_state.schema):
            return build_bag_transform(self, fitted_state)
        transform, centers = self.restore_transform(fitted_state), load_centers(fitted_state)
        table = fitted_state.tables["centers"]

        def assign_rows(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            points = transform.transform_rows(rows, groups)
            if isinstance(transform, DivergenceTransform):
                indices = to_center_indices(
                    transform.assign_rows(points, centers)[0], points, centers
                )
            else:
                indices = find_nearest_centers(points, centers)
            outputs = self.gather_outputs(transform, points, table, indices)
            return self._append_overlap(outputs, transform, rows, groups, table)

        return assign_rows

    def restore_transform(self, fitted_state: FittedState) -> CoordinateTransform:
        transform = super().restore_transform(fitted_state)
        if self.metric not in DIVERGENCES:
            return transform
        return DivergenceTransform(
            transform.fitted_metric,
            transform.origins,
            transform.scale_factors,
            divergence=self.metric,
        )

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        overlap = {} if self.overlap is None else {f"{self.name}s": pl.List(pl.Int32)}
        return {**super().get_output_dtypes(schema), **overlap}

    def _append_overlap(
        self,
        outputs: pl.DataFrame,
        transform: CoordinateTransform,
        rows: pl.DataFrame,
        groups: Groups,
        table: pl.DataFrame,
    ) -> pl.DataFrame:
        if self.overlap is None:
            return outputs
        lists = list_near_clusters(
            transform, self.select_features(rows), groups, table, float(self.overlap)
        )
        return outputs.with_columns(lists.alias(f"{self.name}s"))

    def _fit_divergence(
        self, rows: pl.DataFrame, groups: Groups, weights: Float64Array | None
    ) -> GroupFitResult:
        metric = FittedMetric.from_rows(self.metric_options, self.select_features(rows), groups)
        origins = np.zeros((len(groups), len(metric.weights)))
        transform = DivergenceTransform(
            metric, origins, np.ones(len(groups)), divergence=self.metric
        )
        points, plan = (
            transform.transform_rows(rows, groups, weights),
            self.plan_initialization(transform, groups),
        )
        solution = transform.fit_centers(points, plan, self.search_options)
        return self._build_result(rows, groups, transform, points.weights, plan, solution)

    def _can_read_in_place(self, features: pl.DataFrame, groups: Groups) -> bool:
        if (
            self.is_constrained
            or features.is_empty()
            or not is_embedding(features, self.metric_options)
        ):
            return False
        sizes, (width,) = groups.sizes, get_feature_widths(features.schema)
        return bool(find_wide_groups(sizes[sizes > 0], width, self.search_options).all())

    def _fit_embeddings(
        self, rows: pl.DataFrame, groups: Groups, weights: Float64Array
    ) -> GroupFitResult:
        transform, wide_rows = read_embeddings(
            self.select_features(rows), groups, self.metric_options, weights
        )
        if not all(group_rows.reader.factors.all() for group_rows in wide_rows.values()):
            # A zero vector is equally far from all centers under the cosine metric. Rounding breaks
            # that tie, so every dtype must be normalized by the same code.
            return super().fit_weighted_groups(rows, groups, weights)
        plan = self.plan_initialization(transform, groups)
        solution = fit_wide_groups(
            wide_rows,
            groups.offsets,
            plan.center_counts,
            self.search_options,
            plan.centers,
            is_spherical=transform.is_spherical,
        )
        return self._build_result(rows, groups, transform, weights, plan, solution)

    def fit_points(
        self,
        rows: pl.DataFrame,
        groups: Groups,
        transform: CoordinateTransform,
        points: GroupedPoints,
    ) -> GroupFitResult:
        plan = self.plan_initialization(transform, groups)
        options = self.search_options
        if self.is_constrained:
            constraints = self._build_constraints(rows, groups)
            plan = self._plan_class_clusters(plan, constraints, groups)
            base_solver = LloydSolver(
                points, plan.center_counts, is_spherical=transform.is_spherical
            )
            solver = ConstrainedLloydSolver(base_solver, constraints, groups)
            initialize = partial(solver.initialize_centers, options, plan.centers)
            solution = run_restarts(solver, options, initialize)
        else:
            solution = fit_centers(
                points,
                plan.center_counts,
                options,
                plan.centers,
                is_spherical=transform.is_spherical,
            )
        return self._build_result(rows, groups, transform, points.weights, plan, solution)

    def _build_result(
        self,
        rows: pl.DataFrame,
        groups: Groups,
        transform: CoordinateTransform,
        weights: Float64Array,
        plan: InitializationPlan,
        solution: KMeansSolution,
    ) -> GroupFitResult:
        if plan.centers is not None and plan.centers.counts.all():
            clusters = self.renumber_clusters(rows, groups, solution.labels, keep_labels=True)
        else:
            clusters = self.build_clusters_by_center(
                rows, groups, transform, solution.centers.values, solution.labels
            )
        numbers = plan.apply_initial_numbers(
            clusters.group, clusters.original_labels, clusters.number
        )
        if (numbers != clusters.number).any():
            clusters = renumber_clusters(clusters, numbers)
        reason = f"there are too few distinct{', unlinked' * self.is_constrained} rows."
        warn_too_few_clusters(self.verb, groups, clusters, plan.requested_counts, reason)
        matrix = solution.centers.values[clusters.group, clusters.original_labels]

        def build_tables() -> Tables:
            center_tables = self.build_center_tables(transform, clusters, weights, matrix)
            return {
                **center_tables,
                "clusters": self.append_centers(
                    center_tables["clusters"], self._build_class_column(rows, clusters)
                ),
            }

        def compute_distances() -> Float64Array:
            distances = np.empty(rows.height)
            for span, block, block_groups in iter_row_blocks(self.select_features(rows), groups):
                points = transform.transform_rows(block, block_groups)
                distances[span] = transform.compute_distances(
                    points, matrix, clusters.cluster_indices[span]
                )
            return distances

        outputs = self.build_outputs(clusters.labels, compute_distances)
        if self.overlap is not None:
            outputs = self._append_overlap(
                outputs, transform, rows, groups, build_tables()["centers"]
            )
        return GroupFitResult(outputs, build_tables)

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        if has_bags(self, schema):
            return declare_bag_tables(self)
        tables = super().declare_tables(schema)
        if self.labels is not None:
            existing_names = (*tables["clusters"], *self.key_columns)
            tables["clusters"] += (get_center_column_name(self.labels, existing_names),)
        return tables

    def check_partitioned_fit(self) -> None:
        super().check_partitioned_fit()
        if self.is_constrained:
            raise self.create_in_memory_error("labels or links")

    def fit_partitioned(
        self, rows: PartitionedData[pl.DataFrame], schema: pl.Schema
    ) -> FittedState:
        if has_bags(self, schema):
            raise self.create_in_memory_error("a List column")
        return fit_kmeans(self, self.search_options, rows, schema)

    def check_update(self) -> None:
        if self.is_constrained or self.metric in ("manhattan", *DIVERGENCES):
            raise ValueError(
                "`update` maintains running means, so it supports neither medians, labels nor "
                f"links, and no divergence; got {self!r}. Fit again with init=model."
            )

    def update_partitioned(
        self, fitted_state: FittedState, rows: PartitionedData[pl.DataFrame]
    ) -> FittedState:
        if has_bags(self, fitted_state.schema):
            raise ValueError("`update` does not support a List column. Fit again on all rows.")
        return update_kmeans(self, fitted_state, rows)

    def _build_constraints(self, rows: pl.DataFrame, groups: Groups) -> ClusterConstraints:
        labels = None if self.labels is None else rows[self.labels]
        return build_constraints(labels, *self._constraint_pairs, groups)

    def _plan_class_clusters(
        self, plan: InitializationPlan, constraints: ClusterConstraints, groups: Groups
    ) -> InitializationPlan:
        class_counts = np.bincount(
            constraints.components.group_ids[constraints.class_components], minlength=len(groups)
        )
        if not self.max_cluster_count:
            plan = plan._replace(requested_counts=class_counts, center_counts=class_counts)
        infeasible_groups = np.flatnonzero(
            (plan.center_counts < np.maximum(class_counts, 1)) & (groups.sizes > 0)
        )
        if len(infeasible_groups):
            group = infeasible_groups[0]
            raise ValueError(
                f"`labels` has {class_counts[group]} classes{groups.format_group(group)}. "
                f"Pass a `k` of at least {max(class_counts[group], 1)}; "
                f"got {self.max_cluster_count or None}."
            )
        return plan

    def _build_class_column(self, rows: pl.DataFrame, clusters: ClusterAssignment) -> pl.DataFrame:
        """Return the class of each cluster, or a frame without columns if `labels` is None."""
        if self.labels is None:
            return pl.DataFrame()
        labeled_rows = np.flatnonzero(encode_cluster_labels(rows[self.labels]) >= 0)
        member_rows = np.full(len(clusters.size), -1)
        member_rows[clusters.cluster_indices[labeled_rows]] = labeled_rows
        return gather_or_null(rows[self.labels], member_rows).to_frame()
