"""k-prototypes and k-modes (Huang, 1998), for tables of numbers and categories."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, NamedTuple, get_args

import numpy as np
import polars as pl

from polars_mine.cluster.base import CLUSTER_PARAMETER_DOCS, Clusterer
from polars_mine.cluster.mixed_encoding import MixedEncoding, is_category
from polars_mine.cluster.numbering import warn_too_few_clusters
from polars_mine.cluster.sampling import sample_row_indices
from polars_mine.core.columns import check_dtypes, select_schema
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import is_number
from polars_mine.core.groups import Groups, compute_ranks_within_groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import get_thread_count, run_on_threads
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, Tables
from polars_mine.core.validation import check_choice, check_integer, check_number
from polars_mine.kernels.cluster.prototypes import (
    MixedPoints,
    PrototypeRuns,
    RowAssignment,
    allocate_workspace,
    run_prototype_iterations,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.metrics import METRIC_PARAMETER_DOCS, MetricOptions
from polars_mine.neighbors.points import allocate_columns

PrototypeScale = Literal["zscore", "minmax", "robust", "rank"]

# The initializations of a large group are compared on a sample of this many rows, plus more per k.
_SEARCH_ROW_COUNT, _SEARCH_ROWS_PER_CLUSTER = 4000, 200
_TOLERANCE = 1e-12  # relative rounding error of a loss


class PrototypeLabels(NamedTuple):
    labels: Int64Array  # the index of the nearest prototype, or -1 if the row matches none
    distances: Float64Array  # NaN for label -1


@include_parameter_docs(CLUSTER_PARAMETER_DOCS, METRIC_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class KPrototypes(Clusterer):
    """Partition rows of numbers and categories into `k` clusters around their means and modes.

    Parameters
    ----------
    columns
        Numbers, and categories: String, Categorical, Enum and Boolean columns. Cast integer codes
        to String. Without numbers, the method is k-modes.
    k
    by
    scale
        "zscore", "minmax", "robust", "rank" or None: how `normalize` scales the numbers first.
    column_weights
    name
    distance
        The name of an optional output column with each row's dissimilarity to its prototype.
    gamma
        The cost of one mismatched category, relative to a squared difference of scaled numbers.
    n_init
        The number of k-means++ initializations. The one with the lowest cost is kept. In a large
        group they are compared on a sample, and the best one continues on all rows.
    max_iter
        The maximum number of iterations of each run.
    seed

    Returns
    -------
    The input with the Int32 column `name`, and `distance` if set. The label is null if all of a
    row's values are missing, and -1 if it has no number and shares no category with any prototype.

    Notes
    -----
    The dissimilarity is the sum of the squared differences plus `gamma` times the number of
    mismatches. Missing values are skipped, as in Gower's distance, and `distance` is scaled up by
    the ratio of all column weights to the present ones. Time and memory are linear in the rows.

    Examples
    --------
    >>> df = pl.DataFrame({"age": [21, 23, None, 58, 61], "plan": ["web", None, "web", "tv", "tv"]})
    >>> df.mine.kprototypes(["age", "plan"], k=2)["cluster"].to_list()
    [0, 0, 0, 1, 1]
    """

    k: int
    _: KW_ONLY
    scale: PrototypeScale | None = "zscore"
    gamma: float = 1.0
    n_init: int = 10
    max_iter: int = 100
    seed: int = 0

    verb = "kprototypes"
    # Not options here. Gower's distance accepts the same columns and rows.
    metric: ClassVar[Literal["gower"]] = "gower"  # type: ignore[misc]
    p: ClassVar[None] = None  # type: ignore[misc]
    window: ClassVar[None] = None  # type: ignore[misc]

    @property
    def metric_options(self) -> MetricOptions:
        return MetricOptions("gower", column_weights=self.column_weights)

    def has_means(self, schema: pl.Schema) -> bool:
        return True

    def check_options(self) -> None:
        super().check_options()
        if self.scale is not None:
            check_choice("scale", self.scale, get_args(PrototypeScale))
        for option in ("k", "n_init", "max_iter"):
            check_integer(option, getattr(self, option))
        check_number("gamma", self.gamma, above=0, maximum=1e100)
        check_integer("seed", self.seed, minimum=0)

    def check_schema(self, schema: pl.Schema) -> None:
        check_dtypes(
            schema,
            self.column_names,
            lambda dtype: is_number(dtype) or is_category(dtype),
            requirement="`kprototypes` needs numbers or categories",
            error_hint="Cast or exclude the column.",
        )
        super().check_schema(schema)
        flags = [is_category(schema[name]) for name in self.column_names]
        self.check_option_applies("scale", applies=not all(flags), requires="a numeric column")
        self.check_option_applies(
            "gamma",
            applies=any(flags) and not all(flags),
            requires="both numeric and categorical columns",
        )

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        encoding = MixedEncoding(select_schema(schema, self.column_names), self.scale, {})
        return encoding.declare_tables() | {
            "clusters": self.declare_cluster_columns(schema),
            "prototypes": ("group", "cluster", "prototype"),
        }

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        encoding = MixedEncoding.from_rows(self.select_features(rows), groups, self.scale)
        points, unit = self._build_points(encoding, rows, groups)
        runs = self._search_prototypes(points)
        labels, distances = self._label_rows(encoding, points, unit, runs)
        clusters = self.renumber_clusters(rows, groups, labels)
        warn_too_few_clusters(
            self.verb, groups, clusters, self.k, "there are too few distinct rows."
        )

        def build_tables() -> Tables:
            prototypes = runs.prototypes[clusters.group, clusters.original_labels]
            table = pl.DataFrame(
                {"group": clusters.group, "cluster": clusters.number, "prototype": prototypes}
            )
            return {
                **encoding.tables,
                "clusters": self.build_cluster_table(rows, clusters),
                # In the order of the fit, so that `apply` breaks ties identically.
                "prototypes": table[np.lexsort((clusters.original_labels, clusters.group))],
            }

        return GroupFitResult(self.build_outputs(clusters.labels, lambda: distances), build_tables)

    def search_partition(
        self, rows: pl.DataFrame, groups: Groups
    ) -> tuple[Int64Array, Float64Array]:
        """Return each row's label, and each group's total loss over the present values."""
        encoding = MixedEncoding.from_rows(self.select_features(rows), groups, self.scale)
        points, unit = self._build_points(encoding, rows, groups)
        runs = self._search_prototypes(points)
        labels, _ = self._label_rows(encoding, points, unit, runs)
        return labels, runs.total_losses / unit / unit

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        schema = select_schema(fitted_state.schema, self.column_names)
        encoding = MixedEncoding(schema, self.scale, fitted_state.tables)
        table = fitted_state.tables["prototypes"]
        table_groups, matrix = fitted_state.get_groups(table), table["prototype"].to_numpy()
        counts = table_groups.sizes
        prototypes = np.zeros((len(counts), counts.max(initial=1), matrix.shape[1]))
        prototypes[table_groups.ids, compute_ranks_within_groups(table_groups.ids)] = matrix
        numbers = np.append(table["cluster"].to_numpy(), np.int32(-1))

        def assign_rows(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            points, unit = self._build_points(encoding, rows, groups)
            runs = PrototypeRuns(prototypes, counts, np.zeros(len(counts)), counts * 0, 0)
            labels, distances = self._label_rows(encoding, points, unit, runs)
            indices = np.where(labels < 0, -1, table_groups.offsets[groups.ids] + labels)
            assigned = pl.Series(numbers[indices]).set(pl.Series(counts[groups.ids] == 0), None)
            return self.build_outputs(assigned, lambda: distances)

        return assign_rows

    def _build_points(
        self, encoding: MixedEncoding, rows: pl.DataFrame, groups: Groups
    ) -> tuple[MixedPoints, float]:
        weights = self.metric_options.expand_weights(encoding.schema)
        return encoding.build_points(rows, groups, weights, float(self.gamma))

    def _search_prototypes(self, points: MixedPoints) -> PrototypeRuns:
        """Return each group's best run, set to continue on all rows if it saw only a sample."""
        sizes, column_count = np.diff(points.offsets), len(points.columns)
        k, task_count = min(self.k, int(sizes.max(initial=1))) or 1, len(sizes) * self.n_init
        description = f"{k:,} prototypes for each of {task_count:,} initializations"
        check_memory(8.0 * task_count * k * column_count, description, "Lower `k` or `n_init`.")
        sample_size = min(_SEARCH_ROW_COUNT + _SEARCH_ROWS_PER_CLUSTER * self.k, 2**62)
        if (sizes > sample_size).any():
            sample_rows = sample_row_indices(points.offsets, sample_size, self.seed)
            columns = allocate_columns(len(sample_rows), column_count)
            columns[:, : len(sample_rows)] = points.columns[:, sample_rows]
            offsets = np.searchsorted(sample_rows, points.offsets)
            points = points._replace(columns=columns, offsets=offsets)
        runs = PrototypeRuns(
            np.zeros((task_count, k, column_count)),
            np.zeros(task_count, np.int64),
            np.zeros(task_count),
            np.full(task_count, min(self.max_iter, 2**62)),
            int(self.seed),
        )
        _run_iterations(points, runs, 0)
        losses = runs.total_losses.reshape(len(sizes), self.n_init)
        is_best = losses <= losses.min(axis=1, keepdims=True) * (1 + _TOLERANCE)
        best = np.arange(len(sizes)) * self.n_init + is_best.argmax(axis=1)
        return PrototypeRuns(
            runs.prototypes[best],
            runs.counts[best],
            runs.total_losses[best],
            runs.max_iterations[best] * (sizes > sample_size),
            runs.seed,
        )

    def _label_rows(
        self, encoding: MixedEncoding, points: MixedPoints, unit: float, runs: PrototypeRuns
    ) -> PrototypeLabels:
        """Complete `runs`, one per group, and return each row's label and dissimilarity."""
        row_count, split = int(points.offsets[-1]), points.numeric_count
        labels, losses = _run_iterations(points, runs, row_count)
        weights = encoding.reorder_features(self.metric_options.expand_weights(encoding.schema))
        present_weights, max_losses = np.zeros(row_count), np.zeros(row_count)
        for index in np.flatnonzero(weights):
            is_present = ~np.isnan(points.columns[index, :row_count])
            present_weights += is_present * weights[index]
            max_losses += np.where(
                is_present, np.inf if index < split else points.weights[index], 0
            )
        is_unmatched = (losses >= max_losses * (1 - _TOLERANCE)) & (max_losses < np.inf)
        is_unmatched |= np.repeat(runs.counts == 0, np.diff(points.offsets))
        labels[is_unmatched], present_weights[is_unmatched] = -1, np.nan
        with np.errstate(over="ignore"):
            return PrototypeLabels(labels, losses / unit / unit * (weights.sum() / present_weights))


def _run_iterations(points: MixedPoints, runs: PrototypeRuns, output_size: int) -> RowAssignment:
    """Update `runs` in place. Return the assignment of all rows, or none if `output_size` is 0."""
    task_count, k, column_count = runs.prototypes.shape
    codes = points.columns[points.numeric_count :]
    is_fit, max_group_size = runs.max_iterations.any(), int(np.diff(points.offsets).max(initial=0))
    category_count = int(np.fmax.reduce(codes, axis=None, initial=0)) + 1 if is_fit else 0
    check_memory(
        8.0 * k * category_count * min(get_thread_count(), task_count),
        f"The counts of {category_count:,} categories in {k:,} clusters",
        "Lower `k`, or exclude columns of identifiers.",
    )
    output = RowAssignment(np.zeros(output_size, np.int64), np.zeros(output_size))

    def run_worker(task_queue: TaskQueue) -> None:
        workspace = allocate_workspace(max_group_size, k, column_count, category_count)
        run_prototype_iterations(points, runs, output, workspace, task_queue)

    pass_count = task_count / max(len(points.offsets) - 1, 1) * (10 if is_fit else 1)
    run_on_threads(run_worker, task_count=task_count, cost=points.columns.size * k * pass_count)
    return output
