"""The joint spectral embedding of the rows and columns of a matrix (Dhillon, 2001).

Its axes are the singular vectors of the matrix normalized by its row and column sums.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.core.groups import Groups
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import BoolArray, Float64Array
from polars_mine.kernels.statistics.whitening import ROWS_PER_TASK, add_matrix_products

_MAX_COLUMNS_FOR_EIGH = 256  # up to here, a full eigendecomposition is faster than iteration
_OVERSAMPLING, _ITERATION_COUNT = 10, 8
_EIGENVALUE_TOLERANCE = 1e-12  # on a squared singular value; the largest is 1


class SpectralEmbedding(NamedTuple):
    value_offsets: Float64Array  # shape (group_count,): min(0, minimum value), subtracted first
    is_used: BoolArray  # shape (group_count, column_count): False if the shifted column is 0
    columns: Float64Array  # shape (group_count, column_count, component_count)
    loadings: Float64Array  # likewise; a row embeds as their mean, weighted by its values


def compute_embedding(
    matrix: Float64Array, groups: Groups, component_count: int, seed: int
) -> SpectralEmbedding:
    shape = len(groups), matrix.shape[1], component_count
    embedding = SpectralEmbedding(
        np.zeros(shape[0]), np.zeros(shape[:2], np.bool_), *np.zeros((2, *shape))
    )

    def embed_groups(task_queue: TaskQueue) -> None:
        for size in np.unique(groups.sizes[groups.sizes > 0]):  # batch groups by size
            if is_cancelled(task_queue):
                return
            batch_groups = np.flatnonzero(groups.sizes == size)
            matrices = matrix[groups.offsets[batch_groups, None] + np.arange(size)]
            for output, batch_output in zip(
                embedding, _embed_matrices(matrices, component_count, seed)
            ):
                output[batch_groups] = batch_output

    run_on_threads(embed_groups, cost=matrix.size * _OVERSAMPLING)
    return embedding


def project_rows(
    matrix: Float64Array, groups: Groups, embedding: SpectralEmbedding
) -> tuple[Float64Array, BoolArray]:
    """Embed the rows that are non-zero in a used column. Return their points and their mask."""
    if embedding.value_offsets.any() or matrix.min(initial=0.0) < 0:
        matrix = (matrix - embedding.value_offsets.repeat(groups.sizes)[:, None]).clip(0)
    factors = np.concatenate([embedding.loadings, embedding.is_used[:, :, None]], axis=2)
    sums = np.zeros((len(matrix), factors.shape[2]))
    task_count, cost = -(-len(matrix) // ROWS_PER_TASK), matrix.size * factors.shape[2]
    run_on_threads(
        add_matrix_products, matrix, groups.offsets, factors, sums, task_count=task_count, cost=cost
    )
    is_embedded = sums[:, -1] > 0
    return sums[is_embedded, :-1] / sums[is_embedded, -1:], is_embedded


def _embed_matrices(matrices: Float64Array, component_count: int, seed: int) -> SpectralEmbedding:
    """Embed and overwrite `matrices`, of shape (group_count, row_count, column_count)."""
    value_offsets = matrices.min(axis=(1, 2)).clip(max=0)
    matrices -= value_offsets[:, None, None]
    row_sums, column_sums = matrices.sum(axis=2, keepdims=True), matrices.sum(axis=1, keepdims=True)
    matrices *= _invert_nonzero(np.sqrt(row_sums))
    matrices *= _invert_nonzero(np.sqrt(column_sums))
    trivial_vector = np.sqrt(
        column_sums * _invert_nonzero(column_sums.sum(axis=2, keepdims=True))
    ).mT
    eigenvalues, vectors = _compute_singular_vectors(
        matrices, trivial_vector, component_count, seed
    )
    singular_values = np.sqrt(np.where(eigenvalues > _EIGENVALUE_TOLERANCE, eigenvalues, 0.0))[
        :, None
    ]
    columns = vectors * _invert_nonzero(trivial_vector) * (singular_values > 0)
    return SpectralEmbedding(
        value_offsets, column_sums[:, 0] > 0, columns, columns * _invert_nonzero(singular_values)
    )


def _compute_singular_vectors(
    matrices: Float64Array, trivial_vector: Float64Array, component_count: int, seed: int
) -> tuple[Float64Array, Float64Array]:
    """Return the largest squared singular values and right vectors, excluding `trivial_vector`.

    It is deflated first, because its singular value ties with the others if the blocks are
    disjoint.
    """
    _, row_count, width = matrices.shape
    if width <= max(component_count + _OVERSAMPLING, min(row_count, _MAX_COLUMNS_FOR_EIGH)):
        eigenvalues, vectors = np.linalg.eigh(
            matrices.mT @ matrices - trivial_vector @ trivial_vector.mT
        )
    else:  # subspace iteration (Halko, Martinsson and Tropp, 2011)
        images = np.random.default_rng(seed).normal(size=(width, component_count + _OVERSAMPLING))
        for _ in range(_ITERATION_COUNT):
            basis = np.linalg.qr(images).Q
            images = ((matrices @ basis).mT @ matrices).mT - trivial_vector @ (
                trivial_vector.mT @ basis
            )
        eigenvalues, rotation = np.linalg.eigh(basis.mT @ images)
        vectors = basis @ rotation
    return eigenvalues[:, ::-1][:, :component_count], vectors[:, :, ::-1][:, :, :component_count]


def _invert_nonzero(values: Float64Array) -> Float64Array:
    """Return the reciprocal of each positive value, and 0 otherwise."""
    return 1 / np.where(values > 0, values, np.inf)
