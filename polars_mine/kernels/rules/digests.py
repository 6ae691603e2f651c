"""Finds the sides of a rule in an `ItemsetHashTable` by hash, without reading their items.

An itemset has two independent sums of item hashes, so moving an item between the sides updates both
in constant time. A lookup compares 32 bits of the first sum and all 64 bits of the second, and so
confuses two itemsets with a probability of about 2**-96.
"""

from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.common.random import GOLDEN_GAMMA, mix_bits
from polars_mine.kernels.itemsets.hash_table import ItemsetHashTable, hash_item
from polars_mine.kernels.runtime.decorators import jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import prefetch_element
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Int64Array, RecordArray, UInt64Array

# `checksum` includes the group ID. `count` is here so that one cache miss fetches both.
DIGEST_DTYPE = np.dtype((np.record, [("checksum", np.uint64), ("count", np.int64)]))
DIGESTS_PER_TASK = 2**14
_HALF_BITS, _LOW_HALF_MASK = np.uint64(32), np.uint64(2**32 - 1)


class SideIndex(NamedTuple):
    table: ItemsetHashTable
    hashes: UInt64Array  # shape (itemset_count,): the first sum
    digests: RecordArray  # of DIGEST_DTYPE; shape (itemset_count,)


@jit_inline
def compute_item_hashes(item: Any) -> tuple[np.uint64, np.uint64]:
    """Return the terms that `item` adds to an itemset's hash and checksum."""
    return hash_item(item), mix_bits(hash_item(item))


@kernel_no_alloc
def compute_digests(index: SideIndex, counts: Int64Array, task_queue: TaskQueue) -> None:
    """Fill `index.hashes` and `index.digests`. `counts` has shape (itemset_count,)."""
    table, hashes, digests = index
    task = claim_task(task_queue)
    while task >= 0:
        for row in range(task * DIGESTS_PER_TASK, min((task + 1) * DIGESTS_PER_TASK, len(counts))):
            hash_value, checksum = np.uint64(0), np.uint64(table.group_ids[row])
            for item in table.items[table.offsets[row] : table.offsets[row + 1]]:
                item_hash, item_checksum = compute_item_hashes(item)
                hash_value, checksum = hash_value + item_hash, checksum + item_checksum
            hashes[row], digests[row].checksum, digests[row].count = (
                hash_value,
                checksum,
                counts[row],
            )
        task = claim_task(task_queue)


@jit_inline
def prefetch_digest(index: SideIndex, group: Any, hash_value: np.uint64) -> None:
    """Prefetch the digest that `find_by_digest` will most likely read."""
    table, _, digests = index
    hash_value += np.uint64(group) * GOLDEN_GAMMA
    mask = np.uint64(len(table.slots) - 1)
    first, second = table.slots[hash_value & mask], table.slots[(hash_value + np.uint64(1)) & mask]
    entry = second if (first ^ hash_value) >> _HALF_BITS else first
    prefetch_element(digests, np.int64(entry & _LOW_HALF_MASK) - 1)


@jit_inline
def find_by_digest(index: SideIndex, group: Any, hash_value: np.uint64, checksum: np.uint64) -> int:
    """Return the row of the itemset in `group` whose items have these sums, or -1."""
    table, _, digests = index
    hash_value += np.uint64(group) * GOLDEN_GAMMA
    mask = np.uint64(len(table.slots) - 1)
    slot = hash_value & mask
    while table.slots[slot]:
        if not (table.slots[slot] ^ hash_value) >> _HALF_BITS:
            row = (table.slots[slot] & _LOW_HALF_MASK) - np.uint64(1)
            if digests[row].checksum == checksum + np.uint64(group):
                return int(np.int64(row))
        slot = (slot + np.uint64(1)) & mask
    return -1
