"""Dictionary-encodes low-cardinality features in one pass, without sorting the rows."""

import numpy as np

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.common.random import GOLDEN_GAMMA
from polars_mine.kernels.decision_tree.state import MAX_LEVELS
from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt8Array, UInt64Array

_SLOT_BITS = 12
_EMPTY_SLOT = np.uint64(2**64 - 1)  # the bits of a NaN, which no feature contains


@kernel
def bin_features(
    values: Float64Array,
    bits: UInt64Array,
    levels: Float64Array,
    bins: UInt8Array,
    level_counts: Int64Array,
    task_queue: TaskQueue,
) -> None:
    """Encode each feature that has at most `MAX_LEVELS` distinct values. A task is a feature.

    `values`, its uint64 view `bits`, and the output `bins` have shape (features, rows). `levels`
    has shape (features, MAX_LEVELS). `level_counts` is `MAX_LEVELS + 1` for the other features.
    """
    hash_table, slot_codes = np.empty(2**_SLOT_BITS, np.uint64), np.empty(2**_SLOT_BITS, np.uint8)
    distinct_values = np.empty(MAX_LEVELS, np.float64)
    feature = claim_task(task_queue)
    while feature >= 0:
        distinct_count = _encode_values(
            values[feature], bits[feature], hash_table, slot_codes, distinct_values, bins[feature]
        )
        level_counts[feature] = distinct_count
        if distinct_count <= MAX_LEVELS:
            _sort_levels(
                distinct_values[:distinct_count], slot_codes, levels[feature], bins[feature]
            )
        feature = claim_task(task_queue)


@jit_no_alloc
def _encode_values(
    values: Float64Array,
    bits: UInt64Array,
    hash_table: UInt64Array,
    slot_codes: UInt8Array,
    distinct_values: Float64Array,
    bins: UInt8Array,
) -> int:
    """Assign codes in order of first occurrence, and return the distinct count."""
    fill_array(hash_table, _EMPTY_SLOT)
    distinct_count = 0
    for row in range(len(bits)):
        value_bits = bits[row]
        slot = ((value_bits ^ (value_bits >> np.uint64(32))) * GOLDEN_GAMMA) >> np.uint64(
            64 - _SLOT_BITS
        )
        while hash_table[slot] != value_bits:
            if hash_table[slot] != _EMPTY_SLOT:
                slot = (slot + np.uint64(1)) & np.uint64(2**_SLOT_BITS - 1)
            elif distinct_count == MAX_LEVELS:
                return distinct_count + 1
            else:
                hash_table[slot], slot_codes[slot], distinct_values[distinct_count] = (
                    value_bits,
                    distinct_count,
                    values[row],
                )
                distinct_count += 1
        bins[row] = slot_codes[slot]
    return distinct_count


@jit_no_alloc
def _sort_levels(
    distinct_values: Float64Array, ranks: UInt8Array, levels: Float64Array, bins: UInt8Array
) -> None:
    """Renumber the codes in ascending order of value. 0.0 and -0.0 share a code."""
    for i in range(len(distinct_values)):
        rank = 0
        for j in range(len(distinct_values)):
            rank += distinct_values[j] < distinct_values[i]
        ranks[i], levels[rank] = rank, distinct_values[i]
    for row in range(len(bins)):
        bins[row] = ranks[bins[row]]
