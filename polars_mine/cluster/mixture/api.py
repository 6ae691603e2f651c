"""The `GaussianMixture` step."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, get_args

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.base import (
    CENTER_PARAMETER_DOCS,
    TOO_FEW_ROWS_MESSAGE,
    CenterClusterer,
    Init,
)
from polars_mine.cluster.kmeans.centers import compute_cluster_numbers, gather_or_null
from polars_mine.cluster.kmeans.coordinates import CoordinateTransform, build_table
from polars_mine.cluster.kmeans.fuzzy import check_membership_memory
from polars_mine.cluster.kmeans.initial_centers import InitializationPlan
from polars_mine.cluster.kmeans.initialization import derive_seed
from polars_mine.cluster.kmeans.lloyd import LloydSolver
from polars_mine.cluster.kmeans.search import KMeansOptions, initialize_centers
from polars_mine.cluster.mixture.solver import (
    CovarianceType,
    Mixture,
    MixtureFit,
    MixtureSolver,
    build_densities,
    compute_column_spreads,
    count_parameters,
)
from polars_mine.cluster.numbering import ClusterAssignment, warn_too_few_clusters
from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import check_name_conflicts
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, compute_group_ids, compute_ranks_within_groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.step import BatchTransform, FittedState, GroupFitResult, Tables
from polars_mine.core.validation import check_choice, check_number, check_string
from polars_mine.kernels.cluster.mixture import MixtureDensities
from polars_mine.kernels.kmeans.points import GroupedPoints
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array

_SCORE_COLUMNS = ("log_likelihood", "n_parameters", "bic", "aic", "n_iter", "converged")
_KMEANS_MAX_ITER, _KMEANS_TOL = 30, 1e-2  # the mixture's own iterations continue from there


@include_parameter_docs(CENTER_PARAMETER_DOCS)
@dataclass(frozen=True, repr=False)
class GaussianMixture(CenterClusterer):
    """Fit a mixture of `k` Gaussians, and compute each row's probability of belonging to each.

    Parameters
    ----------
    columns
    k
        The number of components. Defaults to the number of centers in `init`.
    by
    scale
        A method of `normalize`, such as "zscore". Densities then refer to the scaled columns.
    name
    weight
    covariance_type
        The shape of each component: "full" (any ellipsoid), "diagonal" (independent columns) or
        "spherical" (one variance for all columns).
    init
        As in `kmeans`. A method name starts from the clusters of `kmeans`, and centers start from
        their nearest rows.
    n_init
        The number of initializations. The one with the highest likelihood is kept.
    max_iter
        The maximum number of iterations. A warning is issued if `tol` is not reached by then.
    tol
        Stop when the mean log-likelihood of the rows changes by less than this.
    regularization
        Added to each variance, in units of the column's squared median absolute deviation. It keeps
        a component of equal or collinear rows from collapsing.
    seed
    memberships
        The name of the column of probabilities.
    log_density
        The name of an optional output column with the log of the mixture's density at each row. Low
        values mark outliers.

    Returns
    -------
    The input with the Int32 column `name`, the most probable component, and `memberships`, an Array
    in order of cluster number. Clusters are numbered by ascending mean. A row with a missing value
    gets null. A model's `summary()` has the means. Its view "components" has each `proportion` and
    `covariance`, and its view "scores" has `log_likelihood`, `bic` and `aic`.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [-0.1, 0.0, 0.1, 7.0, 10.0, 13.0]})
    >>> points.mine.gaussian_mixture("x", k=2)["cluster"].to_list()
    [0, 0, 0, 1, 1, 1]
    """

    _: KW_ONLY
    covariance_type: CovarianceType = "full"
    init: Init = "kmeans++"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 5e-4
    regularization: float = 1e-6
    seed: int = 0
    memberships: str = "memberships"
    log_density: str | None = None

    verb = "gaussian_mixture"
    summary_views = ("components", "scores")
    # Not options here, because each component fits its own metric.
    metric: ClassVar[Literal["euclidean"]] = "euclidean"  # type: ignore[misc]
    column_weights: ClassVar[None] = None  # type: ignore[misc]
    p: ClassVar[None] = None  # type: ignore[misc]
    window: ClassVar[None] = None  # type: ignore[misc]
    distance: ClassVar[None] = None  # type: ignore[misc]

    def check_options(self) -> None:
        super().check_options()
        check_choice("covariance_type", self.covariance_type, get_args(CovarianceType))
        KMeansOptions(
            n_init=self.n_init, max_iter=self.max_iter, tol=self.tol, seed=self.seed
        ).check_values()
        check_number("regularization", self.regularization, above=0, maximum=1e6)
        check_string("memberships", self.memberships)
        check_name_conflicts([self.name], [self.memberships], "Pass memberships=")
        if self.log_density is not None:
            check_string("log_density", self.log_density)
            check_name_conflicts(
                [self.name, self.memberships], [self.log_density], "Pass log_density="
            )
        is_random = isinstance(self.init, str) or bool(self.key_columns)  # `init` may omit a group
        for option in ("n_init", "seed"):
            self.check_option_applies(option, applies=is_random, requires="a method name as `init`")

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        return {
            self.name: pl.Int32,
            self.memberships: pl.Array(pl.Float64, self.max_cluster_count),
            **({} if self.log_density is None else {self.log_density: pl.Float64}),
        }

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return super().declare_tables(schema) | {
            "components": ("group", "cluster", "proportion", "covariance"),
            "scores": ("group", *_SCORE_COLUMNS),
        }

    def fit_points(
        self,
        rows: pl.DataFrame,
        groups: Groups,
        transform: CoordinateTransform,
        points: GroupedPoints,
    ) -> GroupFitResult:
        check_membership_memory(rows.height, self.max_cluster_count)
        plan = self.plan_initialization(transform, groups)
        solver = MixtureSolver(points, plan.center_counts, self.covariance_type)
        fit = self._run_restarts(solver, transform, points, plan)
        self._warn_unless_converged(fit, groups)
        counts, *parameters = fit.mixture
        group_ids = compute_group_ids(compute_offsets(counts))
        indices = compute_ranks_within_groups(group_ids)
        means = fit.mixture.means[group_ids, indices]
        numbers = plan.apply_initial_numbers(
            group_ids, indices, compute_cluster_numbers(transform, means, group_ids, len(groups))
        )
        order = np.lexsort((numbers, group_ids))
        numbers = numbers[order]
        proportions, means, covariances = (array[group_ids, indices[order]] for array in parameters)
        densities = _pad_densities(group_ids, len(groups), proportions, means, covariances)
        result, row_indices = self._label_rows(solver, transform, densities, pl.Series(numbers))
        sizes = np.bincount(row_indices, minlength=len(group_ids))
        clusters = ClusterAssignment(
            numbers[row_indices], row_indices, group_ids, numbers, sizes, indices
        )
        warn_too_few_clusters(
            self.verb, groups, clusters, plan.requested_counts, TOO_FEW_ROWS_MESSAGE
        )

        def build_tables() -> Tables:
            components: dict[str, np.ndarray] = {
                "group": group_ids,
                "cluster": numbers,
                "proportion": proportions,
                "covariance": covariances,
            }
            return {
                **self.build_center_tables(transform, clusters, points.weights, means),
                "components": build_table(components),
                "scores": self._build_score_table(fit, transform, points),
            }

        return GroupFitResult(result, build_tables)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        transform, table = self.restore_transform(fitted_state), fitted_state.tables["components"]
        densities = _pad_densities(
            table["group"].to_numpy(),
            fitted_state.keys.height,
            table["proportion"].to_numpy(),
            fitted_state.tables["centers"]["center"].to_numpy(),
            table["covariance"].to_numpy(),
        )

        def assign_rows(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            points = transform.transform_rows(rows, groups)
            solver = MixtureSolver(points, densities.counts, self.covariance_type)
            return self._label_rows(solver, transform, densities, table["cluster"])[0]

        return assign_rows

    def compute_scores(self, rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
        """Fit the unweighted feature `rows`. Return the score table, and the `k` of each fit."""
        transform, values = CoordinateTransform.from_rows(self.metric_options, rows, groups)
        points = transform.build_points(values, groups.offsets)
        plan = self.plan_initialization(transform, groups)
        solver = MixtureSolver(points, plan.center_counts, self.covariance_type)
        fit = self._run_restarts(solver, transform, points, plan)
        self._warn_unless_converged(fit, groups)
        counts = fit.mixture.counts
        return self._build_score_table(fit, transform, points).with_columns(k=counts[counts > 0])

    def components(self, fitted_state: FittedState) -> pl.DataFrame:
        """Return each component's `proportion` and `covariance`: a matrix, variances or one."""
        table = fitted_state.tables["components"]
        factors = self.restore_transform(fitted_state).scale_factors[table["group"].to_numpy()]
        with np.errstate(over="ignore"):
            matrices = (table["covariance"].to_numpy().T / factors / factors).T
        forms = {"full": matrices, "diagonal": matrices[:, 0], "spherical": matrices[:, 0, 0]}
        covariances = pl.Series("covariance", np.ascontiguousarray(forms[self.covariance_type]))
        return fitted_state.attach_group_keys(table.with_columns(covariances))

    def scores(self, fitted_state: FittedState) -> pl.DataFrame:
        """Return each group's log-likelihood, information criteria and iteration count."""
        return fitted_state.attach_group_keys(fitted_state.tables["scores"])

    def _run_restarts(
        self,
        solver: MixtureSolver,
        transform: CoordinateTransform,
        points: GroupedPoints,
        plan: InitializationPlan,
    ) -> MixtureFit:
        """Return each group's fit with the highest likelihood."""
        spreads = compute_column_spreads(points)
        # A constant column has no spread, so it counts in its own units.
        constant_spread = 0.0 if self.covariance_type == "spherical" else 1.0
        fallbacks = np.clip(transform.scale_factors, 1e-100, 1e100)[:, None] * constant_spread
        floors = self.regularization * np.square(np.where(np.isnan(spreads), fallbacks, spreads))
        lloyd_solver = LloydSolver(points, plan.center_counts)

        def run_restart(restart: int) -> MixtureFit:
            partition = self._partition_rows(lloyd_solver, plan, restart)
            return solver.fit_mixture(*partition, floors, self.max_iter, self.tol)

        best_fit = run_restart(0)
        for fit in map(run_restart, range(1, self.n_init)):
            margins = 1e-9 * np.diff(points.offsets)
            is_better = fit.log_likelihoods > best_fit.log_likelihoods + margins
            for best, values in zip((*best_fit.mixture, *best_fit[1:]), (*fit.mixture, *fit[1:])):
                best[is_better] = values[is_better]
        return best_fit

    def _partition_rows(
        self, lloyd_solver: LloydSolver, plan: InitializationPlan, restart: int
    ) -> tuple[Float64Array, Int64Array, Int64Array]:
        """Return the padded centers, their counts and the row labels of one initialization."""
        # Only the first run is refined, because refinement makes the runs converge to one result.
        options = KMeansOptions(self.init_method, refine=restart == 0 and plan.centers is None)
        seed = derive_seed(self.seed, restart)
        centers = initialize_centers(lloyd_solver, options, seed, plan.centers)
        is_given = np.zeros(len(centers.counts), np.bool_)
        if plan.centers is not None:
            is_given = plan.centers.counts > 0
        if not is_given.all():
            given_centers = centers.values[is_given]
            lloyd_solver.fit_centers(centers, _KMEANS_MAX_ITER, _KMEANS_TOL)
            centers.values[is_given] = given_centers
        labels = lloyd_solver.assign_rows(centers).labels
        group_ids = compute_group_ids(lloyd_solver.points.offsets)
        is_used = np.arange(centers.values.shape[1]) < (centers.counts * is_given)[:, None]
        is_used[group_ids, labels] = True
        order = np.argsort(~is_used, axis=1, kind="stable")
        means = np.take_along_axis(centers.values, order[:, :, None], axis=1)
        return means, is_used.sum(axis=1), (np.cumsum(is_used, axis=1) - 1)[group_ids, labels]

    def _label_rows(
        self,
        solver: MixtureSolver,
        transform: CoordinateTransform,
        densities: MixtureDensities,
        numbers: pl.Series,
    ) -> tuple[pl.DataFrame, Int64Array]:
        """Return the output columns, and each row's index into `numbers`, or -1."""
        memberships, log_densities = solver.compute_outputs(densities, self.max_cluster_count)
        group_ids = compute_group_ids(solver.offsets)
        first_indices = np.where(densities.counts, compute_offsets(densities.counts)[:-1], -1)
        indices = first_indices[group_ids] + memberships.argmax(axis=1)
        columns = [
            gather_or_null(numbers, indices).alias(self.name),
            pl.Series(self.memberships, memberships),
        ]
        if self.log_density is not None:
            log_densities += _compute_log_jacobians(transform)[group_ids]
            columns.append(pl.Series(self.log_density, log_densities))
        result = pl.DataFrame(columns)
        if (indices < 0).any():
            result = result.select(pl.when(pl.Series(indices >= 0)).then(pl.all()).name.keep())
        return result, indices

    def _build_score_table(
        self, fit: MixtureFit, transform: CoordinateTransform, points: GroupedPoints
    ) -> pl.DataFrame:
        counts = fit.mixture.counts
        weights = np.bincount(compute_group_ids(points.offsets), points.weights, len(counts))
        log_likelihoods = fit.log_likelihoods + weights * _compute_log_jacobians(transform)
        parameter_counts = count_parameters(self.covariance_type, points.values.shape[1], counts)
        penalties = parameter_counts * np.log(np.where(counts, weights, 1.0))
        columns = (
            log_likelihoods,
            parameter_counts,
            penalties - 2 * log_likelihoods,
            2 * parameter_counts - 2 * log_likelihoods,
            fit.iteration_counts,
            fit.has_converged,
        )
        table = pl.DataFrame(dict(zip(_SCORE_COLUMNS, columns)))
        group_ids = pl.Series("group", np.arange(len(counts), dtype=np.uint32))
        return table.insert_column(0, group_ids).filter(counts > 0)

    def _warn_unless_converged(self, fit: MixtureFit, groups: Groups) -> None:
        if self.tol > 0 and not fit.has_converged.all():
            warnings.warn(
                f"`gaussian_mixture` did not converge in max_iter={self.max_iter} iterations"
                f"{groups.format_group(int(fit.has_converged.argmin()))}. "
                "Raise `max_iter` or `tol`.",
                stacklevel=2,
            )


def _compute_log_jacobians(transform: CoordinateTransform) -> Float64Array:
    """Return each group's term that converts a log density from coordinates to input units."""
    log_jacobians: Float64Array = transform.origins.shape[1] * np.log(transform.scale_factors)
    return log_jacobians


def _pad_densities(
    group_ids: UInt32Array,
    group_count: int,
    proportions: Float64Array,
    means: Float64Array,
    covariances: Float64Array,
) -> MixtureDensities:
    """Factorize components that are listed in order of `group_ids`, and pad them per group."""
    counts = np.bincount(group_ids, minlength=group_count)
    listed = build_densities(Mixture(counts, proportions[None], means[None], covariances[None]))
    indices, padded_arrays = compute_ranks_within_groups(group_ids), []
    for (values,) in listed[1:]:
        padded_arrays.append(np.zeros((group_count, counts.max(initial=1), *values.shape[1:])))
        padded_arrays[-1][group_ids, indices] = values
    return MixtureDensities(counts, *padded_arrays)
