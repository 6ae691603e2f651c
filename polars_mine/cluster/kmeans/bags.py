"""Encodes, assigns and scores bags of words and Lists of items for k-means."""

from typing import NamedTuple

import numpy as np
import polars as pl
lazy from scipy import sparse

from polars_mine.cluster.kmeans.bag_search import BagSolver, compute_squared_norms
from polars_mine.core.arrays import compute_offsets, gather_list_series
from polars_mine.core.groups import Groups, compute_group_ids, compute_ranks_within_groups
from polars_mine.core.memory import check_memory
from polars_mine.core.sparse import CSRMatrix, encode_bags
from polars_mine.kernels.kmeans.bags import BagRows
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array

_MAX_MAGNITUDE = 1e50  # with weights up to 1e100, squared sums then fit in Float64


class EncodedBags(NamedTuple):
    solver: BagSolver
    terms: pl.Series  # the term of each column of `solver.matrix`
    is_usable: BoolArray  # per input row; the solver has only these rows


def check_bag_metric(verb: str, name: str, metric: str) -> None:
    if metric not in ("cosine", "euclidean"):
        raise ValueError(
            f'`{verb}` on the List column "{name}" needs metric="cosine" or "euclidean"; got '
            f"{metric!r}. For any other metric, use .mine.kmedoids()."
        )


def _encode_vectors(
    bags: pl.Series, known_terms: pl.Series | None, *, is_spherical: bool
) -> tuple[CSRMatrix, pl.Series]:
    matrix, terms = encode_bags(bags, known_terms)
    matrix.eliminate_zeros()
    lengths = np.diff(matrix.indptr)
    if is_spherical:
        maxima = np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1][lengths > 0])
        matrix.data /= np.repeat(maxima, lengths[lengths > 0])
        matrix.data /= np.repeat(np.sqrt(compute_squared_norms(matrix)), lengths)
    elif (
        matrix.nnz and not 1 / _MAX_MAGNITUDE < (maximum := abs(matrix.data).max()) < _MAX_MAGNITUDE
    ):
        raise ValueError(
            f'The largest weight in "{bags.name}" is {maximum:g}, but Euclidean k-means needs one '
            f"from {1 / _MAX_MAGNITUDE:g} to {_MAX_MAGNITUDE:g}. Rescale it."
        )
    return matrix, terms


def _compute_term_keys(matrix: CSRMatrix, group_ids: Int64Array) -> Int64Array:
    """Return `group << 32 | term` for each entry of `matrix`."""
    return np.asarray(np.repeat(group_ids << 32, np.diff(matrix.indptr)) | matrix.indices)


def _build_solver(
    matrix: CSRMatrix,
    groups: Groups,
    columns: Int64Array,
    keys: Int64Array,
    weights: Float64Array | None,
    *,
    is_spherical: bool,
) -> BagSolver:
    """Return a solver whose entry `i` has the term `keys[columns[i]]`."""
    rows = BagRows(
        matrix.indptr.astype(np.int64),
        columns.astype(np.int64),
        matrix.data,
        compute_squared_norms(matrix),
        np.ones(matrix.shape[0]) if weights is None else weights,
        groups.ids.astype(np.int64),
    )
    return BagSolver(rows, groups, keys >> 32, is_spherical=is_spherical)


def encode_training_bags(
    bags: pl.Series, groups: Groups, weights: Float64Array | None, *, is_spherical: bool
) -> EncodedBags:
    """Encode `bags`. If `is_spherical`, an empty bag has no direction and is excluded."""
    matrix, terms = _encode_vectors(bags, None, is_spherical=is_spherical)
    is_usable = (np.diff(matrix.indptr) > 0) | (not is_spherical)
    groups = Groups.from_offsets(compute_offsets(is_usable)[groups.offsets])
    matrix, weights = matrix[is_usable], None if weights is None else weights[is_usable]
    keys, columns = np.arange(len(terms)), matrix.indices
    if len(groups) > 1:
        entry_keys = _compute_term_keys(matrix, groups.ids.astype(np.int64))
        keys, columns = np.unique(entry_keys, return_inverse=True)
    solver = _build_solver(matrix, groups, columns, keys, weights, is_spherical=is_spherical)
    return EncodedBags(solver, terms.gather(keys & 0xFFFFFFFF), is_usable)


def build_center_bags(vectors: CSRMatrix, terms: pl.Series) -> pl.Series:
    """Return the rows of `vectors` as Lists of (term, weight), by descending weight."""
    offsets = vectors.indptr.astype(np.int64)
    order = np.lexsort((vectors.indices, -vectors.data, compute_group_ids(offsets)))
    entries = pl.DataFrame({"term": terms.gather(vectors.indices), "weight": vectors.data})
    return gather_list_series(offsets, entries.to_struct(), order)


class BagAssigner:
    """Compares new bags with the stored `centers`, which are sorted by `group_ids`."""

    def __init__(
        self, centers: pl.Series, group_ids: Int64Array, group_count: int, *, is_spherical: bool
    ) -> None:
        matrix, self._terms = encode_bags(centers)
        keys, columns = np.unique(_compute_term_keys(matrix, group_ids), return_inverse=True)
        self._keys = np.append(keys, 2**62)  # the last column collects the unknown terms
        self._is_spherical, counts = is_spherical, np.bincount(group_ids, minlength=group_count)
        is_used = np.arange(counts.max(initial=1)) < counts[:, None]
        lengths = np.zeros(is_used.shape, np.int64)
        lengths[group_ids, compute_ranks_within_groups(group_ids)] = np.diff(matrix.indptr)
        vectors = sparse.csr_array(
            (matrix.data, columns, compute_offsets(lengths.ravel())),
            (is_used.size, len(self._keys)),
        )
        solver = self._encode_rows(
            centers.clear(), Groups.from_offsets(np.zeros(group_count + 1, np.int64))
        )
        self._centers = solver.prepare_centers(vectors, is_used)

    def _encode_rows(self, bags: pl.Series, groups: Groups) -> BagSolver:
        matrix, _ = _encode_vectors(bags, self._terms, is_spherical=self._is_spherical)
        entry_keys = _compute_term_keys(matrix, groups.ids.astype(np.int64))
        columns = np.searchsorted(self._keys, entry_keys)
        columns[self._keys[columns] != entry_keys] = len(self._keys) - 1
        return _build_solver(
            matrix, groups, columns, self._keys, None, is_spherical=self._is_spherical
        )

    def assign_bags(self, bags: pl.Series, groups: Groups) -> tuple[Int64Array, Float64Array]:
        """Return each bag's nearest center within its group and the distance, or -1 and NaN.

        Under the cosine metric, a bag that shares no term with any center has no nearest center.
        """
        solver = self._encode_rows(bags, groups)
        labels, losses = solver.assign_rows(self._centers)
        if self._is_spherical:
            known_counts = compute_offsets(solver.rows.terms < len(self._keys) - 1)
            labels[np.diff(known_counts[solver.rows.offsets]) == 0] = -1
        losses[labels < 0] = np.nan
        return labels, losses / 2 if self._is_spherical else np.sqrt(losses)


def compute_bag_scores(solver: BagSolver, labels: Int64Array, k: int) -> pl.DataFrame:
    """Return each group's "n_clusters" and the scores of `choose_k`, in one pass over the rows.

    "silhouette" is that of the cosine distance, whose mean over a cluster is linear in its sum.
    """
    rows, group_count = solver.rows, len(solver.groups)
    group_ids, assigned_cells = rows.group_ids, (np.arange(len(labels)), labels)
    check_memory(32.0 * len(labels) * k, f"Scoring {k:,} clusters", "Lower `k`, or use a sample.")
    sums, sizes = solver.sum_clusters(labels, k)
    gram, (values, norms) = solver.compute_gram_matrices(sums, k), solver.to_dense(sums, k)
    dots, cluster_sizes = solver.matrix @ values, sizes[group_ids, labels]
    counts, row_counts = (sizes > 0).sum(axis=1), sizes.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_norms = norms / sizes**2
        losses = (
            rows.squared_norms
            - 2 * dots[assigned_cells] / cluster_sizes
            + mean_norms[group_ids, labels]
        )
        losses[losses <= 1e-12 * rows.squared_norms] = 0.0
        sse = np.bincount(group_ids, losses, group_count).astype(np.float64)
        ssb = np.nansum(norms / sizes, axis=1) - gram.sum(axis=(1, 2)) / row_counts
        radii = (
            np.bincount(group_ids * k + labels, np.sqrt(losses), sizes.size).reshape(-1, k) / sizes
        )
        mean_dots = gram / sizes[:, :, None] / sizes[:, None, :]
        separations = np.sqrt(
            np.abs(mean_norms[:, :, None] + mean_norms[:, None, :] - 2 * mean_dots)
        )
        ratios = (radii[:, :, None] + radii[:, None, :]) / separations
        ratios[:, np.eye(k, dtype=np.bool_)] = np.nan
        within = np.maximum(cluster_sizes - dots[assigned_cells], 0.0) / (cluster_sizes - 1)
        dots[assigned_cells] = np.nan
        between = 1 - np.fmax.reduce(dots / sizes[group_ids], axis=1)
        silhouettes = np.where(
            cluster_sizes > 1, (between - within) / np.maximum(between, within), 0.0
        )
        scores = {
            "silhouette": np.bincount(group_ids, np.nan_to_num(silhouettes), group_count)
            / row_counts,
            "calinski_harabasz": ssb / (counts - 1) / (sse / (row_counts - counts)),
            "davies_bouldin": np.nansum(np.fmax.reduce(ratios, axis=2), axis=1) / counts,
        }
    scores = {name: np.where(counts > 1, values, np.nan) for name, values in scores.items()}
    return pl.DataFrame(
        {"n_clusters": counts, "sse": sse, "scaled_sse": sse, **scores}, nan_to_null=True
    )
