"""The `PCA` step."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import polars as pl

from polars_mine.backends.grouped import GroupedPartitions
from polars_mine.core.columns import (
    check_name_conflicts,
    require_column,
    select_column,
    select_schema,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes, add_columns
from polars_mine.core.numeric import (
    check_numeric_columns,
    compute_complete_mask,
    create_infinity_error,
    from_matrix,
    list_feature_names,
    to_matrix,
)
from polars_mine.core.origins import add_origin, compute_origins, get_origin, subtract_origins
from polars_mine.core.parallel import open_job
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.sparse import is_bag
from polars_mine.core.step import (
    BatchTransform,
    FitResult,
    FittedState,
    GroupFitResult,
    KernelStep,
    Tables,
)
from polars_mine.core.validation import check_boolean, check_integer, check_number, check_string
from polars_mine.decomposition.components import (
    ComponentProjection,
    Eigendecomposition,
    build_blocks,
    build_component_tables,
    convert_lists_to_matrix,
    decompose_moments,
    decompose_rows,
    project_rows,
    read_projection,
    reconstruct_rows,
)
from polars_mine.decomposition.partitioned import compute_moments_partitioned
from polars_mine.decomposition.sparse import (
    SPARSE_TABLES,
    fit_sparse_components,
    list_top_terms,
    project_bags,
)
from polars_mine.kernels.runtime.types import BoolArray, Float64Array
from polars_mine.statistics.moments import ColumnBlocks
from polars_mine.statistics.scaling import (
    IN_MEMORY_SCALES,
    Scale,
    check_scale,
    fit_scales,
    list_scale_columns,
    unscale_rows,
)

_SHIFT_INVARIANT_SCALES = ("zscore", "minmax", "robust", "rank")


@include_parameter_docs()
@dataclass(frozen=True, repr=False)
class PCA(KernelStep):
    """Project each row onto the principal components.

    Parameters
    ----------
    columns
        Numeric or Array columns, or one column of bags of words or item lists, which stays sparse.
    by
    n_components
        The number of components. The default is the number of features; bags have no default.
    variance
        Instead of `n_components`, keep the fewest components that explain this fraction of the
        variance. The output columns then depend on the data, so a LazyFrame needs `fit` and
        `apply`.
    scale
        A `normalize` method to apply first. "zscore" decomposes the correlation matrix.
    center
        False skips the centering, which gives the singular value decomposition of the rows.
    name
        The prefix of the output columns.
    as_array
        Return the scores as one Array column called `name`.

    Returns
    -------
    The frame with the scores `pc1`, `pc2`, ..., in descending order of variance. A model's
    `summary()` has the explained variances and loadings, and `invert` reconstructs the columns. For
    bags, `summary()` lists each component's ten strongest `terms`, and there is no `invert`.

    Notes
    -----
    Each component's largest loading is positive. A row with a missing value is excluded from the
    fit and gets null. Components beyond the row count of a group are null; for bags, those beyond
    its rank are zero.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [0.0, 3.0, 6.0, 9.0], "y": [0.0, 4.0, 8.0, 12.0]})
    >>> points.mine.pca(["x", "y"], n_components=1)
    shape: (4, 3)
    ┌─────┬──────┬──────┐
    │ x   ┆ y    ┆ pc1  │
    │ --- ┆ ---  ┆ ---  │
    │ f64 ┆ f64  ┆ f64  │
    ╞═════╪══════╪══════╡
    │ 0.0 ┆ 0.0  ┆ -7.5 │
    │ 3.0 ┆ 4.0  ┆ -2.5 │
    │ 6.0 ┆ 8.0  ┆ 2.5  │
    │ 9.0 ┆ 12.0 ┆ 7.5  │
    └─────┴──────┴──────┘
    """

    _: KW_ONLY
    n_components: int | None = None
    variance: float | None = None
    scale: Scale | None = None
    center: bool = True
    name: str = "pc"
    as_array: bool = False

    verb = "pca"
    in_memory_options: ClassVar = {"scale": IN_MEMORY_SCALES}

    def check_options(self) -> None:
        check_integer("n_components", self.n_components, optional=True)
        error_hint = "For a number of components, pass n_components=."
        check_number(
            "variance", self.variance, above=0, maximum=1, optional=True, error_hint=error_hint
        )
        if self.n_components is not None and self.variance is not None:
            raise ValueError("Pass `n_components` or `variance`, not both.")
        check_scale(self.scale)
        check_boolean("center", self.center)
        check_string("name", self.name)
        check_boolean("as_array", self.as_array)

    def check_schema(self, schema: pl.Schema) -> None:
        if self._is_sparse(schema):
            for option in ("variance", "scale"):
                self.check_option_applies(option, applies=False, requires="numeric columns")
            if self.n_components is None:
                raise ValueError("`pca` on bags or item lists requires `n_components`, such as 2.")
            return
        check_numeric_columns(schema, self.column_names, self.verb)
        feature_count = len(self._get_feature_names(schema))
        if (self.n_components or 0) > feature_count:
            raise ValueError(
                f"`n_components` must be at most {feature_count}, the number of columns; "
                f"got {self.n_components}."
            )

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        if self.variance is not None:
            raise ValueError(
                "With `variance`, the columns of `pca` depend on the data, so it cannot be lazy. "
                "Pass n_components=, or use .mine.fit(pm.PCA(...)) and then .mine.apply()."
            )
        component_count = self.n_components or len(self._get_feature_names(schema))
        if self.as_array:
            return {self.name: pl.Array(pl.Float64, component_count)}
        return {f"{self.name}{index + 1}": pl.Float64 for index in range(component_count)}

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        if self._is_sparse(schema):
            return SPARSE_TABLES
        return {
            "centers": (
                "group",
                "count",
                "sum_of_squares",
                "scale_factor",
                "center",
                "center_remainder",
            ),
            "components": ("group", "component", "sum_of_squares", "loadings"),
            "origins": ("origins",),  # a row of `compute_origins` as a Struct
            "scales": list_scale_columns(self.scale),
        }

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        if self._is_sparse(rows.schema):
            tables = self._fit_tables(rows, groups)
            return GroupFitResult(self._project_bags(tables, rows, groups), lambda: tables)
        blocks, tables = self._decompose_rows(rows, groups)
        projection = self._read_projection(FittedState(rows.schema, groups.keys, tables))
        return GroupFitResult(self._compute_scores(blocks, groups, projection), lambda: tables)

    def fit(self, frame: pl.DataFrame) -> FitResult:
        rows = frame[list(self.fit_columns)]
        groups = Groups.from_frame(rows, self.key_columns).filter_rows(
            self.compute_valid_mask(rows)
        )
        fitted_state = FittedState(
            rows.schema, groups.keys, self._fit_tables(groups.sort_by_group(rows), groups)
        )
        return FitResult(fitted_state, self.transform(frame.lazy(), fitted_state))

    def fit_partitioned(
        self, rows: PartitionedData[pl.DataFrame], schema: pl.Schema
    ) -> FittedState:
        if self._is_sparse(schema):
            raise self.create_in_memory_error("bags or item lists")
        data = GroupedPartitions.from_partitions(rows, self.key_columns, self.compute_valid_mask)
        input_schema = select_schema(schema, self.column_names)
        moments, origins, scales = compute_moments_partitioned(
            data, input_schema, self.scale, use_origins=self.is_shift_invariant
        )
        tables = self._build_tables(decompose_moments(moments, self.center), origins, scales)
        return FittedState(schema, data.keys, tables)

    def fit_transform_eager(self, frame: pl.DataFrame) -> pl.DataFrame:
        with open_job(self.verb):
            if self.variance is not None:
                return self.fit(frame).result.collect()
            # A lazy query would split the columns into batches and copy them to concatenate.
            schema = frame.schema
            self._resolve_outputs(schema, schema)
            return frame.hstack(self._compute_outputs(frame[list(self.fit_columns)]))

    def compute_valid_mask(self, rows: pl.DataFrame) -> BoolArray | None:
        # A finite sum rules out both NaN and infinity, so `build_blocks` does not check again.
        columns = [rows[name] for name in self.column_names]
        floats = [series for series in columns if series.dtype == pl.Float64]
        sums = pl.DataFrame([x for x in floats if not x.has_nulls()]).select(pl.all().sum())
        finite_columns = {series.name for series in sums if math.isfinite(series[0])}
        unchecked_columns = [name for name in self.column_names if name not in finite_columns]
        for series in map(rows.get_column, unchecked_columns):
            if series.dtype == pl.Float64 and np.isinf(series.to_numpy()).any():
                raise create_infinity_error(series.name)
        return compute_complete_mask(rows, unchecked_columns)

    def transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        return KernelStep.transform(
            self._resolve_component_count(fitted_state), frame, fitted_state
        )

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        if self._is_sparse(fitted_state.schema):
            return partial(self._project_bags, fitted_state.tables)
        projection, scales = self._read_projection(fitted_state), fitted_state.tables["scales"]
        origins = fitted_state.tables["origins"].unnest("origins")

        def project_batch(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            inputs = subtract_origins(rows[list(self.column_names)], origins, groups.ids)
            blocks = build_blocks(self.scale, scales, inputs, groups)
            return self._compute_scores(blocks, groups, projection)

        return project_batch

    @property
    def is_shift_invariant(self) -> bool:
        """Whether adding a constant to a column leaves the scores unchanged."""
        return self.center if self.scale is None else self.scale in _SHIFT_INVARIANT_SCALES

    def inverse_transform(self, frame: pl.LazyFrame, fitted_state: FittedState) -> pl.LazyFrame:
        if self._is_sparse(fitted_state.schema):
            raise ValueError(
                "PCA of bags or item lists has no `invert`: the result would be dense."
            )
        step, schema = self._resolve_component_count(fitted_state), frame.collect_schema()
        score_columns = list(step.get_output_dtypes(fitted_state.schema))
        for name in (*self.key_columns, *score_columns):
            require_column(schema, name, "the model")
        check_numeric_columns(schema, score_columns, "invert")
        outputs = {
            name: _get_reconstructed_dtype(fitted_state.schema[name]) for name in self.column_names
        }
        callback = partial(_reconstruct_columns, step, fitted_state)
        reconstructed = add_columns(
            frame,
            self.verb,
            (*self.key_columns, *score_columns),
            callback,
            outputs,
            is_elementwise=True,
        )
        return reconstructed.select(
            select_column(name) for name in schema | outputs if name not in score_columns
        )

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        """Return one row per component, with its explained variance and loadings."""
        centers, components = fitted_state.tables["centers"], fitted_state.tables["components"]
        totals = centers.select("group", "count", "scale_factor", total="sum_of_squares")
        sum_of_squares, total, scale_factor = map(
            pl.col, ("sum_of_squares", "total", "scale_factor")
        )
        table = components.join(totals, on="group", maintain_order="left").select(
            "group",
            component=self.name + pl.col("component").cast(pl.String),
            explained_variance=pl.when(pl.col("count") > 1).then(
                sum_of_squares / (pl.col("count") - 1) / scale_factor / scale_factor
            ),
            explained_ratio=(sum_of_squares / total).fill_nan(None),
            cumulative_ratio=(sum_of_squares.cum_sum().over("group") / total).fill_nan(None),
            singular_value=sum_of_squares.sqrt() / scale_factor,
        )
        if self._is_sparse(fitted_state.schema):
            return fitted_state.attach_group_keys(table.hstack(list_top_terms(fitted_state)))
        features = self._get_feature_names(fitted_state.schema)
        check_name_conflicts(table.columns[1:], features, "Use .rename() before fitting")
        loadings = convert_lists_to_matrix(components["loadings"], len(features))
        return fitted_state.attach_group_keys(table).hstack(
            pl.DataFrame(dict(zip(features, loadings.T)))
        )

    def _is_sparse(self, schema: pl.Schema) -> bool:
        return len(self.column_names) == 1 and is_bag(schema[self.column_names[0]])

    def _fit_tables(self, rows: pl.DataFrame, groups: Groups) -> Tables:
        if not self._is_sparse(rows.schema):
            return self._decompose_rows(rows, groups)[1]
        assert self.n_components is not None
        bags = rows[self.column_names[0]]
        return fit_sparse_components(bags, groups, self.n_components, center=self.center)

    def _project_bags(self, tables: Tables, rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
        scores = project_bags(rows[self.column_names[0]], groups, tables)
        return self._build_outputs(scores, [True] * len(scores))

    def _get_feature_names(self, schema: pl.Schema) -> list[str]:
        return list_feature_names(select_schema(schema, self.column_names))

    def _resolve_component_count(self, fitted_state: FittedState) -> Self:
        """Return this step with `variance` replaced by the fitted `n_components`."""
        if self.variance is None:
            return self
        component_count = fitted_state.tables["components"]["component"].to_numpy().max(initial=1)
        return replace(self, n_components=int(component_count), variance=None)

    def _decompose_rows(self, rows: pl.DataFrame, groups: Groups) -> tuple[ColumnBlocks, Tables]:
        inputs = rows[list(self.column_names)]
        origins = compute_origins(inputs if self.is_shift_invariant else pl.DataFrame(), groups)
        inputs = subtract_origins(inputs, origins, groups.ids)
        scales = fit_scales(self.scale, inputs, groups)
        blocks = build_blocks(self.scale, scales, inputs, groups)
        decomposition = decompose_rows(blocks, groups.offsets, self.center)
        return blocks, self._build_tables(decomposition, origins, scales)

    def _build_tables(
        self, decomposition: Eigendecomposition, origins: pl.DataFrame, scales: pl.DataFrame
    ) -> Tables:
        tables = build_component_tables(decomposition, self.n_components, self.variance)
        return {**tables, "origins": origins.to_struct("origins").to_frame(), "scales": scales}

    def _read_projection(self, fitted_state: FittedState) -> ComponentProjection:
        feature_count = len(self._get_feature_names(fitted_state.schema))
        group_count = fitted_state.keys.height
        return read_projection(
            fitted_state.tables, group_count, self.n_components or feature_count, feature_count
        )

    def _compute_scores(
        self, blocks: ColumnBlocks, groups: Groups, projection: ComponentProjection
    ) -> pl.DataFrame:
        may_be_absent = np.isnan(projection.axes[:, :, 0]).any(axis=0).tolist()
        return self._build_outputs(project_rows(blocks, groups.offsets, projection), may_be_absent)

    def _build_outputs(self, scores: Float64Array, may_be_absent: list[bool]) -> pl.DataFrame:
        """Convert `scores`, of shape (components, rows), to columns. NaN becomes null."""
        if self.as_array:
            values = pl.Series(self.name, scores.T.ravel(), nan_to_null=any(may_be_absent))
            return values.reshape(scores.T.shape).to_frame()
        return pl.DataFrame(
            pl.Series(f"{self.name}{index + 1}", values, nan_to_null=may_be_absent[index])
            for index, values in enumerate(scores)
        )


def _reconstruct_columns(step: PCA, fitted_state: FittedState, rows: pl.DataFrame) -> pl.DataFrame:
    groups = Groups.from_known_keys(rows, fitted_state.keys)
    scores = to_matrix(groups.sort_by_group(rows[:, len(step.key_columns) :]))
    points = reconstruct_rows(scores, groups.offsets, step._read_projection(fitted_state))
    points = unscale_rows(step.scale, fitted_state.tables["scales"], points, groups.ids)
    schema = select_schema(fitted_state.schema, step.column_names)
    origins = fitted_state.tables["origins"].unnest("origins")
    column_origins = {
        name: origin for name in schema if (origin := get_origin(origins, name)) is not None
    }
    # A time stays a Float64 difference until its origin is added.
    float_dtypes = {name: pl.Float64() for name in column_origins if schema[name].is_temporal()}
    columns = from_matrix(points, pl.Schema(schema | float_dtypes))
    columns = columns.with_columns(
        add_origin(columns[name], origin.gather(groups.ids)).cast(
            _get_reconstructed_dtype(schema[name])
        )
        for name, origin in column_origins.items()
    )
    return groups.restore_row_order(columns)


def _get_reconstructed_dtype(dtype: pl.DataType) -> pl.DataType:
    if isinstance(dtype, pl.Array):
        return pl.Array(pl.Float64, dtype.shape)
    return dtype if dtype.is_temporal() else pl.Float64()
