"""Selects subgroups that do not restate a better one."""

import math
from collections.abc import Sequence

import numpy as np

from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import open_job
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt64Array
from polars_mine.kernels.subgroups.search import SearchOptions
from polars_mine.supervised.subgroups.binning import BinnedFeature
from polars_mine.supervised.subgroups.search import COUNT_EXPONENTS, Conjunctions, find_conjunctions

MAX_JACCARD = 0.5
_CANDIDATE_FACTOR = 128
_VALUES_PER_BLOCK = 2**19
_WORDS_PER_BLOCK = 2**21


def build_row_bitsets(conjunctions: Conjunctions, features: Sequence[BinnedFeature]) -> UInt64Array:
    """Return the rows of each conjunction as bits, of shape (conjunctions, words)."""
    conditions, row_count = conjunctions.conditions, len(features[0].codes)
    distinct, indices = np.unique(conditions.reshape(-1, 3), axis=0, return_inverse=True)
    byte_count = 8 * -(-row_count // 64)
    total_bytes = byte_count * (len(distinct) + 3 * len(conditions))
    check_memory(total_bytes, "The rows of the subgroups", "Lower `top_k`.")
    bits = np.zeros((len(distinct), byte_count), np.uint8)
    for condition_bits, (feature, start, end) in zip(bits, distinct):
        mask = (
            features[feature].compute_mask(start, end) if feature >= 0 else np.ones(row_count, bool)
        )
        condition_bits[: -(-row_count // 8)] = np.packbits(mask)
    words, slots = bits.view(np.uint64), indices.reshape(conditions.shape[:2]).T
    bitsets: UInt64Array = words[slots[0]]
    for slot in slots[1:]:
        bitsets &= words[slot]
    return bitsets


def count_rows(bitsets: UInt64Array) -> Int64Array:
    counts: Int64Array = np.bitwise_count(bitsets).sum(axis=1, dtype=np.int64)
    return counts


def sum_rows(bitsets: UInt64Array, values: Float64Array) -> Float64Array:
    """Sum `values`, of shape (rows,) or (rows, columns), over the rows of each bitset."""
    block_count = min(math.ceil(len(bitsets) * len(values) / _VALUES_PER_BLOCK), len(bitsets))
    return np.concatenate(
        [
            np.unpackbits(block.view(np.uint8), axis=1, count=len(values)) @ values
            for block in np.array_split(bitsets, block_count)
        ]
    )


def find_diverse_conjunctions(
    features: Sequence[BinnedFeature],
    residuals: Int64Array,
    options: SearchOptions,
    *,
    top_k: int,
    max_len: int,
) -> Conjunctions:
    """Return the best `top_k` local maxima that restate no better result."""
    candidate_count = top_k
    while True:
        candidate_count *= _CANDIDATE_FACTOR
        candidates = find_conjunctions(
            features, residuals, options, top_k=candidate_count, max_len=max_len
        )
        selected = _select_distinct(candidates, features, residuals, options.measure, top_k)
        if len(selected) == top_k or len(candidates.scores) < candidate_count:
            return candidates.select(selected)


def _select_distinct(
    candidates: Conjunctions,
    features: Sequence[BinnedFeature],
    residuals: Int64Array,
    measure: int,
    top_k: int,
) -> Int64Array:
    """Greedily select the best remaining candidate, and discard those that restate it.

    A restatement overlaps it by more than `MAX_JACCARD`, or contains most of its rows and has no
    positive sum of residuals outside them.
    """
    block_size = min(max(64 * _WORDS_PER_BLOCK // len(features[0].codes), 1), 16 * top_k)
    selected: list[int] = []
    with open_job("find_subgroups") as job:
        for start in range(0, len(candidates.scores), block_size):
            block = np.arange(start, min(start + block_size, len(candidates.scores)))
            # The results so far do not restate each other, so they are selected again.
            indices, selected = np.append(np.array(selected, np.int64), block), []
            bitsets = build_row_bitsets(candidates.select(indices), features)
            counts = count_rows(bitsets)
            while len(indices) and len(selected) < top_k:
                selected.append(indices[0])
                shared_counts = count_rows(bitsets & bitsets[0])
                is_distinct = shared_counts <= MAX_JACCARD * (counts + counts[0] - shared_counts)
                supersets = np.flatnonzero(is_distinct & (2 * shared_counts > counts[0]))
                if len(supersets):
                    # Invert the score of the search kernel.
                    divisors = counts[supersets] ** COUNT_EXPONENTS[measure]
                    totals = np.rint(candidates.scores[indices[supersets]] * divisors + 0.5)
                    shared_totals = sum_rows(
                        bitsets[supersets] & bitsets[0], residuals.astype(np.float64)
                    )
                    is_distinct[supersets] = totals > shared_totals
                indices, counts, bitsets = (x[is_distinct] for x in (indices, counts, bitsets))
                job.update_progress(len(selected), top_k)
            if len(selected) == top_k:
                break
    return np.array(selected, np.int64)
