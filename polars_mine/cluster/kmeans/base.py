"""The base class of the clusterers that represent each cluster by a center."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
import polars as pl

from polars_mine.cluster.base import CLUSTER_PARAMETER_DOCS
from polars_mine.cluster.kmeans.centers import (
    compute_cluster_numbers,
    find_nearest_centers,
    gather_or_null,
    load_centers,
    renumber_clusters,
)
from polars_mine.cluster.kmeans.coordinates import (
    TRANSFORM_COLUMNS,
    CoordinateTransform,
    build_table,
)
from polars_mine.cluster.kmeans.initial_centers import (
    InitializationPlan,
    build_init_frame,
    check_initial_centers,
    count_initial_centers,
    transform_initial_centers,
)
from polars_mine.cluster.kmeans.initialization import INIT_METHODS
from polars_mine.cluster.kmeans.model_centers import ChainedCenters, FittedModel, extract_centers
from polars_mine.cluster.kmeans.search import clip_center_counts
from polars_mine.cluster.numbering import ClusterAssignment
from polars_mine.cluster.weights import WEIGHT_PARAMETER_DOCS, WeightedClusterer
from polars_mine.core.columns import resolve_columns, select_schema
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import check_numeric_columns
from polars_mine.core.step import (
    BatchTransform,
    FitResult,
    FittedState,
    GroupFitResult,
    Step,
    Tables,
)
from polars_mine.core.validation import check_choice, check_integer
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.types import (
    Float64Array,
    Int32Array,
    Int64Array,
)
from polars_mine.neighbors.base import MetricStep
from polars_mine.neighbors.metrics import METRIC_PARAMETER_DOCS

MEAN_METRICS = ("euclidean", "manhattan", "mahalanobis", "cosine", "correlation", "haversine")
TOO_FEW_ROWS_MESSAGE = "there are too few distinct rows."

InitMethod = Literal["kmeans++", "random", "farthest", "hierarchical"]
Init = InitMethod | pl.DataFrame | Sequence[Sequence[float]] | FittedModel | ChainedCenters

CENTER_PARAMETER_DOCS = {
    **METRIC_PARAMETER_DOCS,
    **CLUSTER_PARAMETER_DOCS,
    **WEIGHT_PARAMETER_DOCS,
    "p": 'Must be None: metric="minkowski" has no mean.',
    "window": 'Must be None: metric="dtw" has no mean.',
    "init": '"kmeans++", "random", "farthest" (farthest-first traversal), "hierarchical" '
    "(Ward's clusters of a sample), or initial centers as a DataFrame, rows of numbers or a "
    '`Model`. Initial centers set `k` and keep their order, or the numbers in their "cluster" '
    "column. A model's earlier steps are applied to the rows first.",
    "max_iter": "The maximum number of Lloyd iterations.",
    "tol": "Stop when no center moves more than `tol` times its distance to the nearest other "
    "center. With 0, stop when no row changes cluster.",
}


@dataclass(frozen=True, repr=False)
class CenterClusterer(WeightedClusterer):
    """A clusterer that fits centers in the coordinates of a `CoordinateTransform`.

    A subclass implements `fit_points`. By default, a new row is assigned to the nearest center.
    """

    _: KW_ONLY
    k: int | None = field(default=None, kw_only=False)

    # Not a field here: `KMeans` and `FuzzyCMeans` declare it as an option. In a bound step it is a
    # method name, a frame of centers, or `ChainedCenters`.
    init = cast(Init, "kmeans++")
    supported_metrics: ClassVar[tuple[str, ...]] = MEAN_METRICS

    def __post_init__(self) -> None:
        if isinstance(self.init, FittedModel):
            object.__setattr__(self, "init", extract_centers(self.init))
        super().__post_init__()

    @property
    def needs_k(self) -> bool:
        return isinstance(self.init, str)

    @property
    def init_method(self) -> str:
        """The initialization method for groups that have no centers in `init`."""
        return self.init if isinstance(self.init, str) else "kmeans++"

    @property
    def max_cluster_count(self) -> int:
        """The maximum number of centers per group in `init`, or else `k`."""
        init = self.init.centers if isinstance(self.init, ChainedCenters) else self.init
        if isinstance(init, pl.DataFrame):
            return count_initial_centers(init, self.key_columns)
        return int(self.k or 0)

    @property
    def fit_columns(self) -> tuple[str, ...]:
        if not isinstance(self.init, ChainedCenters):
            return super().fit_columns
        return tuple(
            dict.fromkeys((*self.key_columns, *self.init.input_columns, *self.auxiliary_columns))
        )

    def check_options(self) -> None:
        super().check_options()
        check_center_metric(self.verb, self.metric_options.canonical_name, self.supported_metrics)
        if isinstance(self.init, str):
            check_choice("init", self.init, INIT_METHODS)
        elif not isinstance(self.init, pl.DataFrame | tuple | ChainedCenters):
            raise TypeError(
                f"`init` must be one of {list(INIT_METHODS)}, a DataFrame of centers, rows of "
                f"numbers or a Model; got {self.init!r:.200}."
            )
        if self.k is None and self.needs_k:
            raise TypeError(
                f"`{self.verb}` needs `k`, the number of clusters. See .mine.choose_k()."
            )
        check_integer("k", self.k, optional=True)

    def check_schema(self, schema: pl.Schema) -> None:
        check_numeric_columns(schema, self.column_names, self.verb)
        super().check_schema(schema)
        if isinstance(self.init, pl.DataFrame):
            feature_schema = select_schema(schema, self.column_names)
            center_count = check_initial_centers(self.init, feature_schema, self.key_columns)
            if self.k not in (None, center_count):
                raise ValueError(
                    f"`k` is {self.k}, but `init` has {center_count} centers. Omit `k`."
                )

    def replace_options(self, **options: Any) -> Self:
        """Return a copy with other `options`, which may be fields of a subclass."""
        return replace(self, **options)

    def bind_schema(self, schema: pl.Schema) -> Self:
        if isinstance(self.init, ChainedCenters):
            return self._bind_after_chain(self.init, schema)
        if not isinstance(self.init, tuple):
            return super().bind_schema(schema)
        names = self._resolve_features(schema)
        init = build_init_frame(self.init, select_schema(schema, names))
        return self.replace_options(columns=names, init=init).bind_schema(schema)

    def _resolve_features(self, schema: pl.Schema) -> tuple[str, ...]:
        excluded_names = *self.key_columns, *self.auxiliary_columns
        return resolve_columns(schema, self.columns, exclude=excluded_names)

    def _bind_after_chain(self, chain: ChainedCenters, schema: pl.Schema) -> Self:
        """Bind to the output of `chain`. `columns` may name its inputs or its outputs."""
        input_columns, step = set(chain.input_columns), self.replace_options(init=chain.centers)
        created_columns = set(chain.feature_columns) - input_columns
        if created_columns and created_columns <= set(schema):  # the frame is already transformed
            return step.bind_schema(schema)
        output_schema = pl.Schema({**schema, **chain.transform_rows(schema.to_frame()).schema})
        names = set(self._resolve_features(output_schema))
        features = input_columns.difference(
            *(previous_step.key_columns for previous_step in chain.steps), self.key_columns
        )
        if list(schema) == [""] or (
            created_columns and features <= names <= input_columns | created_columns
        ):
            step = replace(step, columns=chain.feature_columns)
        return step.bind_schema(output_schema).replace_options(init=chain)

    def _fit_valid_rows(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        if not isinstance(self.init, ChainedCenters):
            return super()._fit_valid_rows(rows, groups)
        rows = rows.with_columns(self.select_features(self.init.transform_rows(rows)))
        return self.replace_options(init=self.init.centers)._fit_valid_rows(rows, groups)

    def fit(self, frame: pl.DataFrame) -> FitResult:
        if isinstance(self.init, ChainedCenters):
            raise ValueError(
                "`init` is a model with several steps, which only the verb and .mine.fit() can "
                "apply. Put its earlier steps in this chain, and pass init=model.summary()."
            )
        return super().fit(frame)

    def plan_initialization(
        self, transform: CoordinateTransform, groups: Groups
    ) -> InitializationPlan:
        requested_counts = np.full(len(groups), self.max_cluster_count)
        center_counts = clip_center_counts(groups.offsets, requested_counts)
        if not isinstance(self.init, pl.DataFrame):
            return InitializationPlan(requested_counts, center_counts, None)
        initial_centers = transform_initial_centers(self.init, transform, groups)
        initial_counts = initial_centers.centers.counts
        return InitializationPlan(
            np.where(initial_counts, initial_counts, requested_counts),
            np.where(initial_counts, initial_counts, center_counts),
            initial_centers,
        )

    @abstractmethod
    def fit_points(
        self,
        rows: pl.DataFrame,
        groups: Groups,
        transform: CoordinateTransform,
        points: GroupedPoints,
    ) -> GroupFitResult:
        """Fit `points`, the coordinates of `rows`. All weights are positive."""

    def fit_weighted_groups(
        self, rows: pl.DataFrame, groups: Groups, weights: Float64Array | None
    ) -> GroupFitResult:
        transform, values = CoordinateTransform.from_rows(
            self.metric_options, self.select_features(rows), groups
        )
        return self.fit_points(
            rows, groups, transform, transform.build_points(values, groups.offsets, weights)
        )

    def build_clusters_by_center(
        self,
        rows: pl.DataFrame,
        groups: Groups,
        transform: CoordinateTransform,
        centers: Float64Array,
        labels: Int32Array | Int64Array,
    ) -> ClusterAssignment:
        """Number the clusters by their means, or with `weight` by the padded `centers`."""
        if self.weight is None:
            return self.renumber_clusters(rows, groups, labels)
        clusters = self.renumber_clusters(rows, groups, labels, keep_labels=True)
        matrix = centers[clusters.group, clusters.original_labels]
        return renumber_clusters(
            clusters, compute_cluster_numbers(transform, matrix, clusters.group, len(groups))
        )

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return MetricStep.declare_tables(self, schema) | {
            "transform": TRANSFORM_COLUMNS,
            "clusters": self.declare_cluster_columns(schema),
            "centers": ("group", "cluster", "weight", "center"),
        }

    def build_center_tables(
        self,
        transform: CoordinateTransform,
        clusters: ClusterAssignment,
        row_weights: Float64Array,
        centers: Float64Array,
    ) -> Tables:
        """Return the model's tables. `centers` has one row per cluster."""
        weights = np.bincount(clusters.cluster_indices, row_weights, len(centers)).astype(float)
        center_table = build_table(
            {
                "group": clusters.group,
                "cluster": clusters.number,
                "weight": weights,
                "center": centers,
            }
        )
        restored_centers = transform.restore_units(centers, clusters.group)
        return {
            **transform.tables,
            "clusters": self.build_cluster_table(pl.DataFrame(), clusters, restored_centers),
            # In the order of the fit, so that `apply` breaks ties between centers identically.
            "centers": center_table[np.lexsort((clusters.original_labels, clusters.group))],
        }

    def restore_transform(self, fitted_state: FittedState) -> CoordinateTransform:
        return CoordinateTransform.from_stored_metric(self.restore_metric(fitted_state))

    def gather_outputs(
        self,
        transform: CoordinateTransform,
        points: GroupedPoints,
        table: pl.DataFrame,
        indices: Int64Array,
    ) -> pl.DataFrame:
        """Return the outputs of `points` assigned to the rows `indices` of `table`, null for -1."""
        return self.build_outputs(
            gather_or_null(table["cluster"], indices),
            lambda: transform.compute_distances(points, table["center"].to_numpy(), indices),
        )

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        transform, centers = self.restore_transform(fitted_state), load_centers(fitted_state)

        def assign_rows(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            points = transform.transform_rows(rows, groups)
            indices = find_nearest_centers(points, centers)
            return self.gather_outputs(transform, points, fitted_state.tables["centers"], indices)

        return assign_rows


def check_center_metric(verb: str, metric: str, supported_metrics: tuple[str, ...]) -> None:
    if metric not in supported_metrics:
        metric_list = ", ".join(f'"{name}"' for name in supported_metrics)
        raise ValueError(
            f"`{verb}` computes means, so `metric` must be one of {metric_list}; got {metric!r}. "
            "For any other metric, use .mine.kmedoids()."
        )


def extract_fitted_prefix(
    steps: Sequence[Step], schema: pl.Schema
) -> tuple[tuple[Step, ...], tuple[FittedState, ...], tuple[Step, ...]]:
    """Return the fitted steps that `init=model` prepends, their state, and the steps to fit.

    A chain with steps before the clusterer refits those instead, so they must match the model's.
    """
    prefix: tuple[tuple[Step, ...], tuple[FittedState, ...]] = (), ()
    unfitted_steps: list[Step] = []
    for step in steps:
        if isinstance(step, CenterClusterer) and isinstance(chain := step.init, ChainedCenters):
            if unfitted_steps:
                chain.check_same_steps(unfitted_steps)
            elif isinstance((step := step.bind_schema(schema)).init, ChainedCenters):
                prefix = chain.steps, chain.fitted_states
            step = step.replace_options(init=chain.centers)
        unfitted_steps.append(step)
    return *prefix, tuple(unfitted_steps)
