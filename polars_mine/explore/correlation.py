"""The `correlation` verb: pairwise correlation and covariance of columns."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, get_args

import numpy as np
import polars as pl

from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    resolve_columns,
    resolve_keys,
    select_column,
)
from polars_mine.core.dtypes import is_number
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import Dtypes, build_keyed_schema, map_frame
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import (
    check_numeric_columns,
    create_infinity_error,
    list_feature_names,
    to_floats_unchecked,
)
from polars_mine.core.origins import (
    compute_float_origins,
    compute_origins,
    needs_origin,
    subtract_origins,
)
from polars_mine.core.parallel import map_tasks, run_on_threads
from polars_mine.core.validation import check_choice
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.kernels.statistics.correlation import (
    CorrelationMatrices,
    compute_pairwise_correlations,
)
from polars_mine.neighbors.precision import has_wide_values, rank_natively
from polars_mine.statistics.moments import compute_moments
from polars_mine.statistics.scaling import is_constant
from polars_mine.statistics.sorting import rank_within_segments

CorrelationMethod = Literal["pearson", "spearman", "covariance"]

_BYTES_PER_PAIR = 120  # the matrices, their temporary copies, and the result
_SAFE_SQUARES = (1e-150, 1e150)  # sums of squares whose products stay within Float64


def correlation(
    frame: pl.LazyFrame,
    columns: ColumnSelection | None = None,
    *,
    method: CorrelationMethod = "pearson",
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Compute the correlation or covariance of every pair of columns.

    Parameters
    ----------
    columns
        Names or a selector. The default is every numeric or temporal column, with times in days.
        Each element of an Array is a separate feature.
    method
        - "pearson": the covariance divided by the product of the standard deviations.
        - "spearman": Pearson's correlation of the ranks within the pair's complete rows. Ties get
          their mean rank.
        - "covariance": the sample covariance, with divisor n - 1.
    by
        Compute the pairs within each group.

    Returns
    -------
    DataFrame or LazyFrame
        The `by` columns, `left`, `right`, `correlation` (or `covariance`) and `count`, the number
        of rows in which neither value is null or NaN. The value is null for fewer than two such
        rows, and a correlation is also null if a column is constant on them. Both orders and the
        diagonal are included, so `.pivot("right", index="left", ...)` gives the matrix.

    Examples
    --------
    >>> pl.DataFrame({"x": [1, 2, 3, 4], "y": [2, 1, 3, None]}).mine.correlation()
    shape: (4, 4)
    ┌──────┬───────┬─────────────┬───────┐
    │ left ┆ right ┆ correlation ┆ count │
    │ ---  ┆ ---   ┆ ---         ┆ ---   │
    │ str  ┆ str   ┆ f64         ┆ i64   │
    ╞══════╪═══════╪═════════════╪═══════╡
    │ x    ┆ x     ┆ 1.0         ┆ 4     │
    │ x    ┆ y     ┆ 0.5         ┆ 3     │
    │ y    ┆ x     ┆ 0.5         ┆ 3     │
    │ y    ┆ y     ┆ 1.0         ┆ 3     │
    └──────┴───────┴─────────────┴───────┘
    """
    check_choice("method", method, get_args(CorrelationMethod))
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    if columns is None:
        columns = [name for name, dtype in schema.items() if is_number(dtype) and name not in keys]
        if not columns:
            raise ValueError(
                "`correlation` found no column of numbers. Cast one, or encode labels with "
                ".mine.binarize() first."
            )
    names = resolve_columns(schema, columns, exclude=keys)
    check_numeric_columns(schema, names, "correlation")
    output_dtypes, callback = (
        _get_output_dtypes(method),
        partial(_compute_correlations, names, keys, method),
    )
    return map_frame(
        frame,
        "correlation",
        (*keys, *names),
        callback,
        build_keyed_schema(schema, keys, output_dtypes),
        by=keys,
    )


def _get_output_dtypes(method: CorrelationMethod) -> Dtypes:
    value_name = "covariance" if method == "covariance" else "correlation"
    return {"left": pl.String, "right": pl.String, value_name: pl.Float64, "count": pl.Int64}


def _compute_correlations(
    names: Sequence[str], keys: Sequence[str], method: CorrelationMethod, rows: pl.DataFrame
) -> pl.DataFrame:
    if rows.is_empty():
        return build_keyed_schema(rows.schema, keys, _get_output_dtypes(method)).to_frame()
    groups = Groups.from_frame(rows, keys)
    numeric_rows = groups.sort_by_group(rows.select(map(select_column, names)) if keys else rows)
    features = pl.Series(list_feature_names(numeric_rows.schema))
    pair_count = len(groups) * len(features) ** 2
    error_hint = "Pass fewer `columns`" + ", or make fewer groups with `by`" * bool(keys) + "."
    check_memory(
        _BYTES_PER_PAIR * pair_count, f"Correlating {pair_count:,} pairs of columns", error_hint
    )
    if method == "spearman":
        numeric_rows = numeric_rows.with_columns(
            map(rank_natively, filter(has_wide_values, numeric_rows))
        )
    elif candidates := _find_origin_candidates(numeric_rows, groups):
        origins = compute_origins(numeric_rows[candidates], groups)
        numeric_rows = subtract_origins(numeric_rows, origins, groups.ids)
    matrices, magnitudes = _compute_matrices(
        numeric_rows, groups.offsets, by_rank=method == "spearman"
    )
    if method == "pearson":
        _clear_rounding_noise(matrices, magnitudes)
    values = matrices.covariance if method == "covariance" else matrices.correlation.clip(-1, 1)
    group, left, right = np.indices(values.shape, np.uint32).reshape(3, -1)
    result = (
        features[pl.Series(left)],
        features[pl.Series(right)],
        pl.Series(values.ravel(), nan_to_null=True),
        pl.Series(matrices.counts.ravel()),
    )
    return prepend_group_keys(
        groups.keys, group, pl.DataFrame(dict(zip(_get_output_dtypes(method), result)))
    )


def _find_origin_candidates(numeric_rows: pl.DataFrame, groups: Groups) -> list[str]:
    """Return the columns that need an origin. Without nulls, check only each group's first row.

    If that value is small, either the others are too, or their spread dominates the rounding error.
    """
    first_rows = numeric_rows[pl.Series(groups.offsets[:-1])]
    return [
        series.name
        for series, first_values in zip(numeric_rows, first_rows)
        if needs_origin(series if series.has_nulls() else first_values)
    ]


def _clear_rounding_noise(matrices: CorrelationMatrices, magnitudes: Float64Array) -> None:
    """Make the correlations of each column that is constant up to rounding undefined."""
    deviations = np.sqrt(matrices.covariance.diagonal(axis1=1, axis2=2))
    # A deviation of 0 is that of a constant, which is already undefined, or has underflowed.
    is_noise = (deviations > 0) & is_constant(magnitudes, magnitudes + deviations)
    if is_noise.any():
        matrices.correlation[is_noise[:, :, None] | is_noise[:, None, :]] = np.nan


def _rank_columns(numeric_rows: pl.DataFrame, offsets: Int64Array) -> list[Float64Array]:
    columns = [(series.name, x) for series in numeric_rows for x in to_floats_unchecked(series).T]
    cost = 50 * offsets[-1] * len(columns)
    return map_tasks(
        lambda named_column, _: rank_within_segments(*named_column, offsets)[:, None],
        columns,
        cost=cost,
    )


@np.errstate(all="ignore")
def _compute_matrices(
    numeric_rows: pl.DataFrame, offsets: Int64Array, *, by_rank: bool
) -> tuple[CorrelationMatrices, Float64Array]:
    """Compute all pairs from the scatter matrices, then recompute those with missing values.

    Also return the magnitude of one value of each group and column.
    """
    blocks = (
        _rank_columns(numeric_rows, offsets)
        if by_rank
        else list(map(to_floats_unchecked, numeric_rows))
    )
    moments = compute_moments(blocks, offsets)
    sizes, square_sums = (
        moments.row_counts[:, None, None],
        moments.scatter.diagonal(axis1=1, axis2=2),
    )
    # A missing value makes the sums of its column NaN, and does not affect the other columns.
    is_safe = (square_sums > _SAFE_SQUARES[0]) & (square_sums < _SAFE_SQUARES[1])
    matrices = CorrelationMatrices(
        np.ascontiguousarray(np.where(is_safe[:, :, None] & is_safe[:, None, :], sizes, -1)),
        np.ascontiguousarray(moments.scatter / (sizes - 1)),
        np.ascontiguousarray(
            moments.scatter / np.sqrt(square_sums[:, :, None] * square_sums[:, None, :])
        ),
    )
    if not is_safe.all():
        for name, block in zip(() if by_rank else numeric_rows.columns, blocks):
            if np.isinf(block).any():
                raise create_infinity_error(name)
        columns = np.empty((is_safe.shape[1], offsets[-1]))
        np.concatenate([block.T for block in blocks], out=columns)
        max_group_size, cost = int(sizes.max()) * by_rank, columns.size * len(columns)
        run_on_threads(
            compute_pairwise_correlations,
            columns,
            offsets,
            max_group_size,
            matrices,
            task_count=is_safe.size,
            cost=cost,
        )
        return matrices, np.abs(compute_float_origins(columns.T, offsets))
    return matrices, np.abs(moments.origin)
