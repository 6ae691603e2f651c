"""Top-k itemsets: the search for a threshold, and tie breaking.

A tie may be too large to build. Tied itemsets have the same count and length, so they are subsets
of the few maximal itemsets at that count, and can be enumerated from those in lexicographic order.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import compute_ranks_within_groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.itemsets.subsets import (
    SUFFIX,
    SubsetBuffers,
    SubsetProblem,
    write_first_subsets,
)
from polars_mine.kernels.runtime.types import BoolArray, Int64Array
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray, union_itemsets
from polars_mine.patterns.itemsets.source import TransactionSource


class TopKThreshold(NamedTuple):
    """Selects each group's counts above `min_counts`, and equal ones up to `max_tie_lengths`."""

    min_counts: Int64Array
    max_tie_lengths: Int64Array


def find_threshold(
    count_itemsets: Callable[[TopKThreshold, int], Int64Array],
    target_count: int,
    min_counts: Int64Array,
    basket_counts: Int64Array,
    max_length: int,
) -> TopKThreshold:
    """Return a threshold that selects at least `target_count` itemsets, or else `min_counts`.

    `count_itemsets(threshold, limit)` counts each group's itemsets and stops once they exceed
    `limit`. Thresholds are encoded as integer keys, where a lower key selects more itemsets, and
    are found by exponential search followed by bisection.
    """
    # Each probe scans the baskets, which costs as much as finding `slack` extra itemsets.
    slack = min(int(basket_counts.sum()), 90_000) // max(len(basket_counts), 1)
    limit, length_count = 4 * target_count + 100 + slack, max_length + 1
    itemset_counts = np.zeros(len(basket_counts), np.int64)

    def decode_threshold(keys: Int64Array) -> TopKThreshold:
        tie_lengths = max_length - keys % length_count
        return TopKThreshold((keys // length_count).astype(np.int64), tie_lengths.astype(np.int64))

    # Use Python integers: a total weight times a length can exceed 2**63.
    low, high = (
        min_counts.astype(object) * length_count,
        (basket_counts.astype(object) + 1) * length_count,
    )
    empty_keys, is_bracketed = high.copy(), np.zeros(len(low), np.bool_)
    while (is_active := high > low + is_bracketed).any():
        stride = (
            np.clip((3.0 * target_count / (itemset_counts + 1)) ** 0.6, 2, 16)
            .astype(np.int64)
            .astype(object)
        )
        probe_keys = np.where(is_bracketed, (low + high) // 2, np.maximum(high // stride, low))
        itemset_counts = count_itemsets(
            decode_threshold(np.where(is_active, probe_keys, empty_keys)), limit
        )
        high = np.where(is_active & (itemset_counts <= limit), probe_keys, high)
        low = np.where(is_active & (itemset_counts >= target_count), probe_keys, low)
        is_bracketed |= is_active & (itemset_counts > limit)
    return decode_threshold(low)


def select_top_k(itemsets: ItemsetArray, k: int, group_count: int) -> ItemsetArray:
    """Keep each group's k most frequent itemsets; ties go to the shorter, then the lower items."""
    starts = itemsets.compute_group_offsets(group_count)[itemsets.group_ids]
    # The input is sorted by count, so only the rows down to the k-th count need a full sort.
    kth_rows = np.minimum(starts + min(k, len(itemsets)) - 1, len(itemsets) - 1)
    is_candidate = (itemsets.group_ids[kth_rows] != itemsets.group_ids) | (
        itemsets.counts >= itemsets.counts[kth_rows]
    )
    byte_count = 100 * int(is_candidate.sum()) + 20 * int(itemsets.lengths[is_candidate].sum())
    check_memory(byte_count, "Sorting the ties of `top_k`", "Raise `min_count` or set `max_len`.")
    itemsets = itemsets.take_rows(np.flatnonzero(is_candidate)).sort_canonically()
    return itemsets.take_rows(np.flatnonzero(compute_ranks_within_groups(itemsets.group_ids) < k))


def select_first_ties(
    source: TransactionSource,
    maximal_itemsets: ItemsetArray,
    threshold: TopKThreshold,
    is_required: BoolArray,
    k: int,
    min_cross_support: float,
) -> ItemsetArray:
    """Return each group's first `k` subsets of `maximal_itemsets` that have the tie length.

    Every subset contains the items in `is_required`, and has the count `threshold.min_counts`.
    """
    group_count = len(threshold.min_counts)
    required_codes = np.flatnonzero(is_required).astype(np.uint32)
    supports = source.database.get_item_supports(maximal_itemsets)
    is_optional = ~is_required[maximal_itemsets.codes]
    for code in required_codes:
        required_support = np.repeat(
            supports[maximal_itemsets.codes == code], maximal_itemsets.lengths
        )
        ratios = np.minimum(supports, required_support) / np.maximum(supports, required_support)
        is_optional &= ratios >= min_cross_support

    group_offsets = maximal_itemsets.compute_group_offsets(group_count)
    lengths = np.where(
        np.diff(group_offsets) > 0, threshold.max_tie_lengths - len(required_codes), 0
    )
    output_size, max_length = k * int(lengths.sum()), int(lengths.max(initial=0))
    check_memory(40 * output_size + 60 * len(supports), "Breaking ties", "Lower `top_k`.")
    problem = SubsetProblem(
        offsets=compute_offsets(is_optional)[maximal_itemsets.offsets],
        codes=maximal_itemsets.codes[is_optional],
        supports=supports[is_optional],
        group_offsets=group_offsets,
        subset_lengths=lengths,
        max_subset_count=k,
        min_cross_support=min_cross_support,
        ancestors=source.ancestors,
    )
    buffers = SubsetBuffers(
        suffixes=np.empty(len(supports) + len(maximal_itemsets), SUFFIX),
        stack_offsets=np.empty(max_length + 2, np.int64),
        conflict_depths=np.full(len(supports), max_length),
        prefix=np.empty(max_length, np.uint32),
        output_codes=np.empty(output_size, np.uint32),
        output_counts=np.zeros(group_count, np.int64),
    )
    run_on_threads(write_first_subsets, problem, buffers)

    subset_group_ids = np.repeat(np.arange(group_count, dtype=np.uint32), buffers.output_counts)
    offsets = compute_offsets(lengths[subset_group_ids])
    subsets = ItemsetArray(
        offsets,
        buffers.output_codes[: offsets[-1]],
        threshold.min_counts[subset_group_ids],
        subset_group_ids,
    )
    required_itemsets = replace(
        subsets,
        offsets=np.arange(len(subsets) + 1) * len(required_codes),
        codes=np.tile(required_codes, len(subsets)),
    )
    return union_itemsets(subsets, required_itemsets)
