"""Computes principal axes from moments or rows, and projects and reconstructs rows."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.arrays import build_list_series, flatten_lists
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import to_floats
from polars_mine.core.origins import compute_max_magnitudes, compute_scale_factors
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.step import Tables
from polars_mine.kernels.decomposition.projection import project_ranges
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.statistics.moments import (
    ColumnBlocks,
    GroupMoments,
    call_with_column_pointers,
    compute_moments,
    count_block_columns,
    split_row_ranges,
)
from polars_mine.statistics.scaling import Scale, scale_rows

_TIE_RATIO = 1 - 1e-9
_VARIANCE_TOLERANCE_FACTOR = 1 - 1e-14  # accepts a ratio that misses `variance` by rounding error
_MIN_SUM_OF_SQUARES = 1e-250  # a smaller sum of squares may have lost digits to underflow
_MAX_SUM_OF_SQUARES = 1e303  # the sum over the columns stays finite
_NEGLIGIBLE_REMAINDER = 1e-12  # relative to the standard deviation


class SquaresRangeError(ValueError):
    """The squares of the values overflow or underflow Float64."""


class Eigendecomposition(NamedTuple):
    """One entry per nonempty group."""

    group_ids: Int64Array
    row_counts: Int64Array
    center: Float64Array
    sum_of_squares: Float64Array  # (groups, axes): of the scores on each axis, descending
    axes: Float64Array  # (groups, axes, width)
    center_remainder: Float64Array  # the exact mean minus `center`, which is rounded
    scale_factor: Float64Array | float = 1.0  # the rows were multiplied by this


class ComponentProjection(NamedTuple):
    """One entry per group. Axes that a group does not have are NaN."""

    center: Float64Array
    axes: Float64Array
    center_remainder: Float64Array


def build_blocks(
    scale: Scale | None, scales: pl.DataFrame, inputs: pl.DataFrame, groups: Groups
) -> ColumnBlocks:
    """Return the scaled `inputs`. Without `scale`, Float64 columns are not copied."""
    if scale is not None:
        return [scale_rows(scale, scales, inputs, groups.ids)]
    return [
        series.to_numpy()[:, None] if series.dtype == pl.Float64 else to_floats(series)
        for series in inputs
    ]


def decompose_rows(blocks: ColumnBlocks, offsets: Int64Array, center: bool) -> Eigendecomposition:
    """Decompose each group, rescaling the rows first if their squares leave the Float64 range."""
    with suppress(SquaresRangeError):
        decomposition = _decompose_unscaled(blocks, offsets, center)
        may_underflow = (decomposition.sum_of_squares[:, 0] < _MIN_SUM_OF_SQUARES) & (
            decomposition.row_counts > center
        )
        if not may_underflow.any():
            return decomposition
    rows, sizes = np.concatenate(blocks, axis=1), np.diff(offsets)
    is_nonempty = sizes > 0
    origins = rows[offsets[:-1][is_nonempty]] * center
    with np.errstate(over="ignore"):
        rows -= np.repeat(origins, sizes[is_nonempty], axis=0)
    if np.isinf(rows).any():
        raise ValueError("One of `columns` spans more than the Float64 range. Rescale it first.")
    scale_factors = compute_scale_factors(compute_max_magnitudes(rows, offsets).max(axis=1))[
        is_nonempty
    ]
    rows *= np.repeat(scale_factors, sizes[is_nonempty])[:, None]
    decomposition = _decompose_unscaled([rows], offsets, center)
    centers, remainders = _add_exactly(origins, decomposition.center / scale_factors[:, None])
    return decomposition._replace(
        center=centers, center_remainder=remainders, scale_factor=scale_factors
    )


def _add_exactly(origin: Float64Array, offset: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the rounded sum and its rounding error, which matters if `origin` is the larger."""
    total = origin + offset
    return total, offset - (total - origin)


def _decompose_unscaled(
    blocks: ColumnBlocks, offsets: Int64Array, center: bool
) -> Eigendecomposition:
    """Decompose the scatter matrix, or the rows themselves if they are fewer than the columns."""
    feature_count, sizes = count_block_columns(blocks), np.diff(offsets)
    is_tall = sizes.max(initial=0) >= feature_count or not sizes.any()
    component_count = feature_count if is_tall else int(sizes.max())
    byte_count = 8.0 * np.count_nonzero(sizes) * component_count * feature_count * 5
    check_memory(byte_count, "`pca`", "Use fewer columns, or fewer groups.")
    if is_tall:
        return decompose_moments(compute_moments(blocks, offsets), center)
    rows = np.concatenate(blocks, axis=1)
    (decomposition,) = run_on_threads(
        lambda _: _decompose_wide(rows, offsets, center), cost=rows.size * component_count
    )
    return decomposition


def decompose_moments(moments: GroupMoments, center: bool) -> Eigendecomposition:
    _check_finite(moments.scatter)
    may_underflow = moments.scatter.diagonal(axis1=1, axis2=2).max(axis=1) < _MIN_SUM_OF_SQUARES
    if moments.mean_offset[may_underflow].any():
        raise _create_range_error("small")
    cost = moments.scatter.size * moments.scatter.shape[1]
    ((sum_of_squares, eigenvectors),) = run_on_threads(
        lambda _: np.linalg.eigh(moments.scatter), cost=cost
    )
    sum_of_squares, axes = sum_of_squares[:, ::-1].clip(0), eigenvectors.mT[:, ::-1]
    mean, remainder = _add_exactly(moments.origin, moments.mean_offset)
    if not center:
        # These rows have the same Gram matrix as the data, and avoid squaring the mean.
        weighted_mean = mean * np.sqrt(moments.row_counts)[:, None]
        sum_of_squares, axes = _compute_svd(
            np.hstack([np.sqrt(sum_of_squares)[:, :, None] * axes, weighted_mean[:, None]])
        )
    _check_finite(sum_of_squares)
    return Eigendecomposition(
        moments.group_ids,
        moments.row_counts,
        mean * center + 0.0,
        sum_of_squares,
        axes,
        remainder * center,
    )


def _decompose_wide(rows: Float64Array, offsets: Int64Array, center: bool) -> Eigendecomposition:
    group_ids = np.flatnonzero(np.diff(offsets))
    sizes, feature_count = np.diff(offsets)[group_ids], rows.shape[1]
    centers, sum_of_squares = (
        np.zeros((len(group_ids), feature_count)),
        np.zeros((len(group_ids), sizes.max())),
    )
    axes, remainders = np.zeros((*sum_of_squares.shape, feature_count)), np.zeros_like(centers)
    for size in np.unique(sizes):  # one batched SVD per group size
        has_size = sizes == size
        matrices = rows[offsets[group_ids[has_size], None] + np.arange(size)]
        if center:
            origin = matrices[:, :1].copy()
            offset = (matrices - origin).mean(axis=1, keepdims=True)
            matrices = (matrices - origin) - offset
            centers[has_size], remainders[has_size] = _add_exactly(origin[:, 0], offset[:, 0])
        sum_of_squares[has_size, :size], axes[has_size, :size] = _compute_svd(matrices)
    return Eigendecomposition(group_ids, sizes, centers, sum_of_squares, axes, remainders)


@np.errstate(over="ignore")
def _compute_svd(rows: Float64Array) -> tuple[Float64Array, Float64Array]:
    # LAPACK is faster on the tall form.
    axes, singular_values, _ = np.linalg.svd(rows.mT, full_matrices=False)
    _check_finite(singular_values**2)
    return singular_values**2, axes.mT


def _check_finite(sum_of_squares: Float64Array) -> None:
    if not (np.abs(sum_of_squares) < _MAX_SUM_OF_SQUARES).all():
        raise _create_range_error("large")


def _create_range_error(adjective: str) -> SquaresRangeError:
    return SquaresRangeError(
        f"The squares of the values in `columns` are too {adjective} for Float64. Pass "
        'scale="maxabs" or backend="memory", or multiply the columns by a constant.'
    )


def build_component_tables(
    decomposition: Eigendecomposition, max_components: int | None, variance: float | None
) -> Tables:
    """Keep `max_components` axes per group, or the fewest that explain `variance`."""
    component_count, feature_count = decomposition.axes.shape[1:]
    cumulative_sums = decomposition.sum_of_squares.cumsum(axis=1)
    total = cumulative_sums[:, -1]
    retained_counts = np.minimum(
        decomposition.row_counts, min(max_components or component_count, component_count)
    )
    if variance is not None:
        # A group with no variance keeps one axis.
        cumulative_ratios = np.divide(
            cumulative_sums, total[:, None], np.ones_like(cumulative_sums), where=total[:, None] > 0
        )
        retained_counts = np.minimum(
            retained_counts,
            (cumulative_ratios < variance * _VARIANCE_TOLERANCE_FACTOR).sum(axis=1) + 1,
        )
    entry_indices, component_indices = np.nonzero(
        np.arange(component_count) < retained_counts[:, None]
    )

    def build_list_column(rows: Float64Array) -> pl.Series:
        return build_list_series(np.arange(len(rows) + 1) * feature_count, rows.ravel())

    group_ids = decomposition.group_ids.astype(np.uint32)
    scale_factors = np.full(len(group_ids), decomposition.scale_factor)
    # Zero the remainders unless they change a result, so that `project_rows` can skip them.
    remainders = decomposition.center_remainder
    tolerances = _NEGLIGIBLE_REMAINDER * np.sqrt(total / decomposition.row_counts)
    is_significant = (np.abs(remainders).max(axis=1) * scale_factors > tolerances).any()
    centers = {
        "group": group_ids,
        "count": decomposition.row_counts,
        "sum_of_squares": total,
        "scale_factor": scale_factors,
        "center": build_list_column(decomposition.center),
        "center_remainder": build_list_column(remainders * is_significant),
    }
    components = {
        "group": group_ids[entry_indices],
        "component": (component_indices + 1).astype(np.uint32),
        "sum_of_squares": decomposition.sum_of_squares[entry_indices, component_indices],
        "loadings": build_list_column(
            _normalize_signs(decomposition.axes[entry_indices, component_indices])
        ),
    }
    return {"centers": pl.DataFrame(centers), "components": pl.DataFrame(components)}


def _normalize_signs(axes: Float64Array) -> Float64Array:
    """Make each axis's largest loading positive; the first one, if several tie within rounding."""
    magnitudes = np.abs(axes)
    largest_indices = (magnitudes >= _TIE_RATIO * magnitudes.max(axis=1, keepdims=True)).argmax(
        axis=1
    )
    oriented_axes: Float64Array = (
        axes * np.sign(axes[np.arange(len(axes)), largest_indices])[:, None] + 0.0
    )
    return oriented_axes


def convert_lists_to_matrix(lists: pl.Series, feature_count: int) -> Float64Array:
    return flatten_lists(lists)[1].to_numpy().reshape(len(lists), feature_count)


def read_projection(
    tables: Tables, group_count: int, component_count: int, feature_count: int
) -> ComponentProjection:
    centers, components = tables["centers"], tables["components"]
    error_hint = "Pass a lower `n_components`."
    check_memory(
        8.0 * group_count * component_count * feature_count, "The loadings of `pca`", error_hint
    )
    center, axes = (
        np.full((group_count, feature_count), np.nan),
        np.full((group_count, component_count, feature_count), np.nan),
    )
    center[centers["group"].to_numpy()] = convert_lists_to_matrix(centers["center"], feature_count)
    indices = components["group"].to_numpy(), components["component"].to_numpy() - 1
    axes[indices] = convert_lists_to_matrix(components["loadings"], feature_count)
    remainder = np.zeros_like(center)
    remainder[centers["group"].to_numpy()] = convert_lists_to_matrix(
        centers["center_remainder"], feature_count
    )
    return ComponentProjection(center, axes, remainder)


def project_rows(
    blocks: ColumnBlocks, offsets: Int64Array, projection: ComponentProjection
) -> Float64Array:
    """Return the scores of the rows, with shape (axes, rows)."""
    component_count, feature_count = projection.axes.shape[1:]
    check_memory(
        8.0 * component_count * offsets[-1], "The result of `pca`", "Lower `n_components`."
    )
    scores = np.empty((component_count, offsets[-1]))
    row_ranges = split_row_ranges(offsets, feature_count)
    arguments = (
        blocks,
        row_ranges,
        *map(np.ascontiguousarray, (projection.center, projection.axes)),
        scores,
    )
    run_on_threads(
        call_with_column_pointers,
        project_ranges,
        *arguments,
        task_count=len(row_ranges.group_ids),
        cost=scores.size * feature_count,
    )
    if projection.center_remainder.any():
        corrections = np.matvec(projection.axes, projection.center_remainder)
        for axis_scores, correction in zip(scores, corrections.T):
            axis_scores -= np.repeat(correction, np.diff(offsets))
    return scores


def reconstruct_rows(
    scores: Float64Array, offsets: Int64Array, projection: ComponentProjection
) -> Float64Array:
    """Return the points, of shape (rows, features), for `scores` of shape (rows, axes)."""
    is_absent = np.isnan(projection.axes)
    group_ids = compute_group_ids(offsets)
    present_scores = np.where(is_absent[group_ids, :, 0], 0.0, scores)
    zeros, axes = np.zeros(is_absent.shape[:2]), np.where(is_absent, 0.0, projection.axes)
    inverse_projection = ComponentProjection(zeros, axes.mT, zeros)
    deviations = project_rows([present_scores], offsets, inverse_projection).T
    deviations += projection.center_remainder[group_ids]
    points: Float64Array = deviations + projection.center[group_ids]
    return points
