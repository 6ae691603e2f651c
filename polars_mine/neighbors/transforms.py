"""Row transforms that reduce a metric to a Euclidean or Tanimoto distance.

Mahalanobis rows are whitened. Cosine, correlation and haversine rows become unit vectors. Cosine
and correlation append one coordinate, which is 1 for a zero vector and 0 otherwise.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.core.origins import compute_float_origins, compute_max_magnitudes
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.runtime.types import BoolArray, Float64Array
from polars_mine.kernels.statistics.whitening import ROWS_PER_TASK, add_matrix_products
from polars_mine.neighbors.precision import broadcast_to_rows
from polars_mine.statistics.moments import compute_moments
from polars_mine.statistics.scaling import is_constant


def build_axes_table(origins: Float64Array, **extra_columns: Float64Array) -> pl.DataFrame:
    """Return a table with a row per group: "group", "origin" and `extra_columns`."""
    arrays = {"origin": origins, **extra_columns}
    return (
        pl.DataFrame([pl.Series(*entry) for entry in arrays.items()])
        .with_row_index("group")
        .cast({"group": pl.UInt32})
    )


def fit_whitening(matrix: Float64Array, groups: Groups) -> pl.DataFrame:
    """Return each group's origin and whitening matrix. Directions without variance are dropped."""
    width, counts = matrix.shape[1], np.maximum(groups.sizes, 1)
    check_memory(40 * len(groups) * width**2, "The covariances", "Use fewer columns or groups.")
    origins = compute_float_origins(matrix, groups.offsets)
    centered = matrix - broadcast_to_rows(origins, groups)
    magnitudes = compute_max_magnitudes(centered, groups.offsets)
    is_varying = ~is_constant(origins, origins + magnitudes)
    # Dividing by powers of two is exact, and keeps the products within Float64.
    column_scales = np.ldexp(0.5, np.frexp(magnitudes)[1])
    centered /= broadcast_to_rows(column_scales, groups)
    scatter = np.zeros((len(groups), width, width))
    moments = compute_moments([centered], groups.offsets)
    scatter[moments.group_ids] = moments.scatter
    # Decompose the correlation matrix, so that the rank tolerance is independent of units.
    deviations = np.sqrt(np.diagonal(scatter, axis1=1, axis2=2))
    inverse_deviations = _compute_reciprocal(deviations, is_varying & (deviations > 0))
    variances, axes = np.linalg.eigh(
        scatter * inverse_deviations[:, :, None] * inverse_deviations[:, None, :]
    )
    is_significant = variances > variances[:, -1:] * width * 2.0**-46
    axis_scales = np.sqrt(_compute_reciprocal(variances, is_significant) * (counts - 1)[:, None])
    with np.errstate(over="ignore", invalid="ignore"):
        whitening = (
            (inverse_deviations / column_scales)[:, :, None] * axes * axis_scales[:, None, :]
        )
    if not np.isfinite(whitening).all():
        raise ValueError(
            'metric="mahalanobis" cannot divide by a spread this close to zero, below about '
            "1e-300. Multiply the column by a constant first."
        )
    return build_axes_table(origins, whitening=whitening)


def _compute_reciprocal(values: Float64Array, mask: BoolArray) -> Float64Array:
    result: Float64Array = np.divide(1.0, values, out=np.zeros(values.shape), where=mask)
    return result


def apply_whitening(matrix: Float64Array, whitening: Float64Array, groups: Groups) -> Float64Array:
    out = np.zeros(matrix.shape)
    task_count, cost = -(-len(matrix) // ROWS_PER_TASK), matrix.size * matrix.shape[1]
    whitening = np.ascontiguousarray(whitening)
    run_on_threads(
        add_matrix_products,
        matrix,
        groups.offsets,
        whitening,
        out,
        task_count=task_count,
        cost=cost,
    )
    return out


def _apply_weights(matrix: Float64Array, weights: Float64Array) -> Float64Array:
    return matrix if (weights == 1).all() else matrix * np.sqrt(weights)


def _normalize_rows(matrix: Float64Array, weights: Float64Array) -> Float64Array:
    matrix = _apply_weights(matrix, weights)
    unit_vectors = np.empty((len(matrix), matrix.shape[1] + 1))
    # Divide by the maximum magnitude first. This avoids overflow, and makes rows that are exact
    # multiples of each other equal.
    max_magnitudes = np.abs(matrix).max(axis=1, keepdims=True)
    unit_vectors[:, -1:] = is_zero = max_magnitudes == 0
    np.divide(matrix, max_magnitudes + is_zero, out=unit_vectors[:, :-1])
    unit_vectors /= np.sqrt(np.square(unit_vectors).sum(axis=1, keepdims=True))
    return unit_vectors


def _normalize_centered_rows(matrix: Float64Array, weights: Float64Array) -> Float64Array:
    # Subtract a value of positive weight first, so that a constant row becomes exactly zero.
    shifted = matrix - matrix[:, [np.argmax(weights)]]
    means = (shifted * weights).sum(axis=1, keepdims=True) / weights.sum()
    return _normalize_rows(shifted - means, weights)


def _project_to_sphere(matrix: Float64Array, _: Float64Array) -> Float64Array:
    if (is_invalid := np.abs(matrix[:, 0]) > 90).any():
        raise ValueError(
            'metric="haversine" needs latitude first, from -90 to 90 degrees; '
            f"got {matrix[is_invalid, 0][0]:g}. Swap the columns if longitude comes first."
        )
    # Each location gets one representation: longitude 180 is -180, and a pole has no longitude.
    revolutions = np.floor(matrix[:, 1] / 360 + 0.5)
    latitude, longitude = np.radians(matrix[:, 0]), np.radians(matrix[:, 1] - 360 * revolutions)
    parallel_radius = np.cos(latitude) * (np.abs(matrix[:, 0]) != 90)
    return np.stack(
        [
            parallel_radius * np.cos(longitude),
            parallel_radius * np.sin(longitude),
            np.sin(latitude),
        ],
        axis=1,
    )


ROW_TRANSFORMS: dict[str, Callable[[Float64Array, Float64Array], Float64Array]] = {
    "cosine": _normalize_rows,
    "correlation": _normalize_centered_rows,
    "haversine": _project_to_sphere,
    "tanimoto": _apply_weights,
    "jaccard": lambda matrix, weights: _apply_weights((matrix != 0).astype(np.float64), weights),
}
