"""PCA of bags of words and item lists, by a truncated SVD that keeps the matrix sparse.

Centering is implicit: the means are subtracted inside each matrix-vector product.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from polars_mine.core.groups import Groups, compute_group_offsets
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import open_job
from polars_mine.core.sparse import CSRMatrix, check_not_vectors, encode_bags
from polars_mine.core.step import FittedState, Tables
from polars_mine.kernels.runtime.types import Float64Array

SPARSE_TABLES = {
    "terms": ("group", "term", "center", "loadings"),
    "components": ("group", "component", "sum_of_squares"),
    "centers": ("group", "count", "sum_of_squares", "scale_factor"),
}
_MAX_SIZE_FOR_EIGH = 300  # terms or rows
_RANK_TOLERANCE = 1e-13  # relative to the sum of the squared weights
_SUMMARY_TERM_COUNT = 10


class _GroupDecomposition(NamedTuple):
    centers: Float64Array  # (terms,)
    loadings: Float64Array  # (terms, components); zero beyond the rank
    sums_of_squares: Float64Array  # (rank,)
    total_sum_of_squares: float
    scale_factor: float  # the sums of squares are of weights multiplied by this


def fit_sparse_components(
    bags: pl.Series, groups: Groups, component_count: int, *, center: bool
) -> Tables:
    """Return `SPARSE_TABLES` for `bags`, which are sorted by group."""
    check_not_vectors(bags, "pca")
    matrix, terms = encode_bags(bags)
    term_indices, results = [], []
    # The first, empty span gives the tables their dtypes when there is no group.
    for start, stop in zip([0, *groups.offsets[:-1]], groups.offsets):
        group_matrix = matrix[start:stop]
        term_indices.append(np.unique(group_matrix.indices))
        value_count = (len(term_indices[-1]) + stop - start) * (4 * component_count + 20)
        check_memory(8.0 * value_count, "The components of `pca`", "Lower `n_components`.")
        results.append(_decompose_group(group_matrix[:, term_indices[-1]], component_count, center))
    centers, loadings, sums_of_squares, totals, scale_factors = zip(*results)
    group_ids = np.arange(len(groups), dtype=np.uint32)
    return {
        "terms": pl.DataFrame(
            {
                "group": group_ids.repeat([len(indices) for indices in term_indices[1:]]),
                "term": terms.gather(np.concatenate(term_indices)),
                "center": np.concatenate(centers),
                "loadings": np.concatenate(loadings),
            }
        ),
        "components": pl.DataFrame(
            {
                "group": group_ids.repeat([len(values) for values in sums_of_squares[1:]]),
                "component": np.concatenate([1 + np.arange(len(v)) for v in sums_of_squares]),
                "sum_of_squares": np.concatenate(sums_of_squares),
            }
        ),
        "centers": pl.DataFrame(
            {
                "group": group_ids,
                "count": groups.sizes,
                "sum_of_squares": np.array(totals[1:]),
                "scale_factor": np.array(scale_factors[1:]),
            }
        ),
    }


def _decompose_group(matrix: CSRMatrix, component_count: int, center: bool) -> _GroupDecomposition:
    row_count, term_count = matrix.shape
    loadings = np.zeros((term_count, component_count))
    if not term_count:
        return _GroupDecomposition(np.zeros(0), loadings, np.zeros(0), 0.0, 1.0)
    scale_factor = float(np.ldexp(1.0, -np.frexp(np.abs(matrix.data).max())[1]))
    matrix = matrix * scale_factor
    means = matrix.sum(axis=0) / row_count * center
    eigenvalues, axes = _compute_leading_axes(matrix, means, component_count)
    uncentered_total = float(matrix.data @ matrix.data)
    rank = min(int((eigenvalues > _RANK_TOLERANCE * uncentered_total).sum()), component_count)
    axes = axes[:, :rank] / np.linalg.norm(axes[:, :rank], axis=0)
    # Rounded, so that the first of equal loadings decides the sign on every run.
    largest = np.abs(axes).round(9).argmax(axis=0)
    loadings[:, :rank] = axes * np.sign(axes[largest, np.arange(rank)])
    total = max(uncentered_total - row_count * float(means @ means), 0.0)
    return _GroupDecomposition(
        means / scale_factor, loadings, eigenvalues[:rank], total, scale_factor
    )


def _compute_leading_axes(
    matrix: CSRMatrix, means: Float64Array, count: int
) -> tuple[Float64Array, Float64Array]:
    """Return descending squared singular values of `matrix - means`, and their right vectors."""
    row_count, term_count = matrix.shape
    transposed, max_dense_size = matrix.T.tocsr(), max(_MAX_SIZE_FOR_EIGH, 2 * count)
    if min(matrix.shape) <= max_dense_size:
        check_memory(32.0 * min(matrix.shape) ** 2, "`pca`", "Lower `n_components`.")
    if term_count <= min(row_count, max_dense_size):
        scatter = (transposed @ matrix).toarray() - row_count * np.outer(means, means)
        eigenvalues, axes = np.linalg.eigh(scatter)
    elif row_count <= max_dense_size:
        shifts = matrix @ means
        gram = (matrix @ transposed).toarray() - shifts - shifts[:, None] + means @ means
        eigenvalues, vectors = np.linalg.eigh(gram)
        vectors = vectors[:, -count:]
        axes = transposed @ vectors - np.outer(means, vectors.sum(axis=0))
    else:
        with open_job("pca") as job:

            def multiply_scatter(vector: Float64Array) -> Float64Array:
                job.update_progress(0, 1)
                scores = matrix @ vector - means @ vector
                product: Float64Array = transposed @ scores - means * scores.sum()
                return product

            operator = LinearOperator((term_count, term_count), multiply_scatter, dtype=np.float64)
            eigenvalues, axes = eigsh(operator, count, tol=1e-12, rng=0)
    return eigenvalues[::-1][:count], axes[:, ::-1][:, :count]


def project_bags(bags: pl.Series, groups: Groups, tables: Tables) -> Float64Array:
    """Return the scores (components, rows) of `bags`. They are NaN in an unfitted group."""
    table = tables["terms"]
    known_terms = table["term"].unique().sort()
    term_indices = known_terms.search_sorted(table["term"]).to_numpy()
    matrix = encode_bags(bags, known_terms).matrix
    loadings, centers = table["loadings"].to_numpy(), table["center"].to_numpy()
    term_offsets = compute_group_offsets(table["group"].to_numpy(), len(groups))
    check_memory(16.0 * len(bags) * loadings.shape[1], "The scores", "Lower `n_components`.")
    scores = np.full((loadings.shape[1], len(bags)), np.nan)
    for group in np.flatnonzero(groups.sizes * tables["centers"]["count"].to_numpy()):
        rows, terms = (slice(*ends[group : group + 2]) for ends in (groups.offsets, term_offsets))
        products = matrix[rows][:, term_indices[terms]] @ loadings[terms]
        scores[:, rows] = (products - centers[terms] @ loadings[terms]).T
    return scores


def list_top_terms(fitted_state: FittedState) -> pl.DataFrame:
    """Return the `terms` with the largest absolute `loadings` for each row of "components"."""
    table, components = fitted_state.tables["terms"], fitted_state.tables["components"]
    magnitude = pl.col("loadings").abs().round(9)
    top_terms = (
        table.with_columns(component=pl.int_ranges(1, pl.col("loadings").arr.len() + 1))
        .explode("component", "loadings")
        .sort(magnitude, descending=True, maintain_order=True)
        .group_by("group", "component")
        .agg(
            pl.col("term").alias("terms").head(_SUMMARY_TERM_COUNT),
            pl.head("loadings", _SUMMARY_TERM_COUNT),
        )
    )
    joined = components.join(top_terms, on=("group", "component"), maintain_order="left")
    return joined.select("terms", "loadings")
