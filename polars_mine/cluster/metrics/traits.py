"""Effect sizes of a cluster against the other rows, and the distinguishing terms of bags."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.groups import Groups
from polars_mine.core.sparse import check_not_vectors, encode_bags
from polars_mine.kernels.runtime.types import Float64Array, UInt32Array

_TOLERANCE = 1e-12  # a smaller fraction of a sum of squares is rounding error


class TraitStatistics(NamedTuple):
    """Deviations are from the mean of all rows, and are positive in the trait's direction."""

    cluster_count: NDArray[Any]
    total_count: NDArray[Any]
    mean_deviation: Float64Array  # of the cluster's rows
    total_squares: Float64Array  # the sum of squared deviations of all rows
    max_deviation: Float64Array  # among the cluster's rows
    min_other_deviation: Float64Array  # among the other rows


def compute_effects(statistics: TraitStatistics) -> dict[str, Float64Array]:
    """Return "effect" and "robust_effect", each 0 where it is undefined.

    "effect" is the standardized difference between the means of the cluster and of the other rows.
    "robust_effect" is the lower effect without the most favorable row of either side.
    """
    count, total, deviation, squares, inside, outside = statistics
    other_count, excess = total - count, count * deviation

    def standardize(difference: Float64Array, removed: Float64Array) -> Float64Array:
        remainder = squares - removed * removed * total / (total - 1)
        effects = difference / np.sqrt(remainder / (total - 1))
        return np.where(remainder > _TOLERANCE * squares, effects, 0.0)

    with np.errstate(divide="ignore", invalid="ignore"):
        effects = (deviation + excess / other_count) / np.sqrt(squares / total)
        robust_effects = np.minimum(
            standardize((excess - inside) / (count - 1) + excess / other_count, inside),
            standardize(deviation + (excess + outside) / (other_count - 1), outside),
        )
    is_defined = (count > 1) & (other_count > 1) & (robust_effects > 1e-9)
    return {
        "effect": np.where(is_defined, effects, 0.0),
        "robust_effect": np.where(is_defined, robust_effects, 0.0),
    }


def compute_other_maxima(maxima: Float64Array, cluster_groups: UInt32Array) -> Float64Array:
    """Return, for each row of `maxima`, the column maxima of the other rows of its group."""
    starts = np.flatnonzero(np.diff(cluster_groups.astype(np.int64), prepend=-1))
    highest = np.fmax.reduceat(maxima, starts)[cluster_groups]
    is_highest = maxima == highest
    is_unique = np.add.reduceat(is_highest, starts, dtype=np.int64)[cluster_groups] == 1
    second = np.fmax.reduceat(np.where(is_highest, np.nan, maxima), starts)[cluster_groups]
    return np.where(is_highest & is_unique, second, highest)


def rank_terms(bags: pl.Series, clusters: Groups, cluster_groups: UInt32Array) -> pl.DataFrame:
    """Return "cluster", "term" and the effects of each over-represented term, strongest first.

    `bags` are sorted by cluster. Time and memory are linear in the number of their elements.
    """
    check_not_vectors(bags, "describe_clusters")
    matrix, terms = encode_bags(bags)
    sizes = np.bincount(clusters.ids, bags.is_not_null().to_numpy(), len(clusters))
    values = matrix.data / np.abs(matrix.data).max(initial=np.finfo(float).tiny)
    element_clusters = np.repeat(clusters.ids.astype(np.int64), np.diff(matrix.indptr))
    pairs, pair_ids = np.unique(element_clusters << 32 | matrix.indices, return_inverse=True)
    cluster_ids, term_ids = pairs >> 32, pairs & 0xFFFFFFFF
    group_ids = cluster_groups[cluster_ids].astype(np.int64)
    column_ids = np.unique(group_ids << 32 | term_ids, return_inverse=True)[1]
    element_columns = column_ids[pair_ids]
    counts, totals = sizes[cluster_ids], np.bincount(cluster_groups, sizes)[group_ids]
    means = np.bincount(element_columns, values)[column_ids] / totals
    squares = np.bincount(element_columns, np.square(values - means[pair_ids]))[column_ids]
    squares = squares + (totals - np.bincount(element_columns)[column_ids]) * means * means
    maxima, minima = np.zeros((2, len(pairs)))
    np.maximum.at(maxima, pair_ids, values)
    np.minimum.at(minima, element_columns, values)  # a lower bound for the other rows
    deviations = np.bincount(pair_ids, values) / counts - means
    statistics = TraitStatistics(
        counts, totals, deviations, squares, maxima - means, minima[column_ids] - means
    )
    columns = {"cluster": cluster_ids.astype(np.uint32), "term": terms.gather(term_ids)}
    return (
        pl.DataFrame(columns | compute_effects(statistics))
        .filter(pl.col("effect") > 0)
        .sort(pl.col("effect").round_sig_figs(9), descending=True, maintain_order=True)
    )
