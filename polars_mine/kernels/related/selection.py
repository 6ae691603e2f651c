"""Scores the candidate partners of each item, and keeps the best."""

import math
from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.sorting import sort_pairs
from polars_mine.kernels.neighbors.top_k import get_worst_index, insert_neighbor
from polars_mine.kernels.related.sparse_product import SparseMatrix
from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.types import Float64Array

LOG_LIKELIHOOD, COUNT, LIFT, COSINE, JACCARD, SUBSTITUTION = range(6)
CUTOFF_COUNT = 1024


class PartnerQuery(NamedTuple):
    measure: int
    top_k: int
    supports: Float64Array  # shape (item_count,)
    basket_counts: Float64Array  # shape (item_count,): of each item's group


@jit_no_alloc
def _compute_log_term(cell: float, relative_excess: float) -> float:
    return cell * math.log1p(relative_excess) if cell else 0.0


@jit_no_alloc
def _compute_score(measure: int, joint: float, lhs: float, rhs: float, total: float) -> float:
    """Return `measure` of a 2x2 table. No measure increases with `rhs`."""
    if measure == COUNT:
        return joint
    if measure == LIFT:
        return joint * total / (lhs * rhs)
    if measure == COSINE:
        return math.sqrt(joint * joint / (lhs * rhs))  # equal ratios round equally, and so tie
    if measure == JACCARD:
        return joint / (lhs + rhs - joint)
    lhs_only, rhs_only, neither = lhs - joint, rhs - joint, total - lhs - rhs + joint
    determinant = joint * neither - lhs_only * rhs_only
    if determinant == 0:
        return 0.0
    diagonal = _compute_log_term(joint, determinant / (lhs * rhs)) + _compute_log_term(
        neither, determinant / ((total - lhs) * (total - rhs))
    )
    off_diagonal = _compute_log_term(
        lhs_only, -determinant / (lhs * (total - rhs))
    ) + _compute_log_term(rhs_only, -determinant / (rhs * (total - lhs)))
    return math.copysign(2 * (diagonal + off_diagonal), determinant)


@kernel_no_alloc
def select_partners(
    query: PartnerQuery,
    first_item: int,
    candidates: SparseMatrix,
    counts: SparseMatrix,
    workspace: tuple[Float64Array, Float64Array],
    output: SparseMatrix,
    output_counts: Float64Array,
) -> None:
    """Write each item's best partners and their negated scores to `output`, the best first.

    Row `i` of each matrix is the item `first_item + i`. `candidates` holds similarities for
    `SUBSTITUTION`, and otherwise equals `counts`. `output_counts` receives the pair counts.
    `workspace` holds zeros of shape (item_count,), and an array of shape (CUTOFF_COUNT,).
    """
    pair_counts, cutoffs = workspace
    is_substitution, end = query.measure == SUBSTITUTION, 0
    for row in range(len(candidates.offsets) - 1):
        item, start, stop = first_item + row, candidates.offsets[row], candidates.offsets[row + 1]
        support, total = query.supports[item], query.basket_counts[item]
        capacity, size, min_score = min(query.top_k, stop - start), 0, -math.inf
        keys, partners = output.values[end : end + capacity], output.columns[end : end + capacity]
        # A pair of count c cannot enter the list if its partner's support is at least cutoffs[c].
        cutoff_count = min(int(support) + 1, len(cutoffs), stop - start)
        for index in range(cutoff_count):
            cutoffs[index] = math.inf
        if is_substitution:
            for index in range(counts.offsets[row], counts.offsets[row + 1]):
                pair_counts[counts.columns[index]] = counts.values[index]
        for entry in range(np.uint64(start), np.uint64(stop)):
            partner, value = candidates.columns[entry], candidates.values[entry]
            partner_support = query.supports[partner]
            if is_substitution:
                product = support * partner_support
                score = value * (product - pair_counts[partner] * total) / (product + total)
                if score <= 0 or score < min_score:
                    continue
            else:
                has_cutoff = value < cutoff_count
                if partner == item or (has_cutoff and partner_support >= cutoffs[np.uint32(value)]):
                    continue
                score = _compute_score(query.measure, value, support, partner_support, total)
                if score < min_score:
                    if has_cutoff:
                        cutoffs[np.uint32(value)] = partner_support
                    continue
                pair_counts[partner] = value
            if score > min_score or partner < partners[get_worst_index(capacity)]:
                insert_neighbor(keys, partners, size, -score, partner)
                size = min(size + 1, capacity)
                if size == capacity:
                    min_score = -keys[get_worst_index(capacity)]
        sort_pairs(keys[:size], partners[:size])
        for index in range(size):
            output_counts[end + index] = pair_counts[partners[index]]
        if is_substitution:
            for index in range(counts.offsets[row], counts.offsets[row + 1]):
                pair_counts[counts.columns[index]] = 0.0
        end += size
        output.offsets[row + 1] = end
