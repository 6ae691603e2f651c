"""A spin barrier that lets threads run consecutive Lloyd iterations without returning to Python.

The thread that finishes the last block of an iteration updates the centers and starts the next
iteration. A thread that spins `_MAX_SPIN_COUNT` times closes the barrier, and the caller then
restarts the threads.
"""

from typing import Any

import numpy as np

from polars_mine.kernels.common.union_find import compare_and_swap
from polars_mine.kernels.runtime.decorators import intrinsic, jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import atomic_fetch_add, atomic_load
from polars_mine.kernels.runtime.types import Int64Array

IterationBarrier = Int64Array

_ITERATION, _CLAIMED_COUNT, _FINISHED_COUNT, _CLOSED = range(4)
_MAX_SPIN_COUNT = 2**18  # takes about as long as restarting the threads


def create_barriers(barrier_count: int) -> Int64Array:
    return np.zeros((barrier_count, 8), np.int64)  # one cache line per barrier


def _emit_fence(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.fence("acq_rel")
    return context.get_dummy_value()


@intrinsic(_emit_fence, "void")
def _insert_memory_fence() -> None:
    """Order reads and writes with acquire-release semantics."""


@jit_inline
def close_barrier(barrier: IterationBarrier) -> None:
    atomic_fetch_add(barrier, _CLOSED, 1)


@jit_no_alloc
def claim_block(barrier: IterationBarrier, block_count: int) -> int:
    """Return the index of an unclaimed block, or -1 if the barrier is closed."""
    for _ in range(_MAX_SPIN_COUNT):
        claimed_count = atomic_load(barrier, _CLAIMED_COUNT)
        if claimed_count < (atomic_load(barrier, _ITERATION) + 1) * block_count:
            if compare_and_swap(barrier, _CLAIMED_COUNT, claimed_count, claimed_count + 1):
                _insert_memory_fence()
                return claimed_count % block_count
        elif atomic_load(barrier, _CLOSED):
            return -1
    close_barrier(barrier)
    return -1


@jit_inline
def finish_block(barrier: IterationBarrier, block_count: int) -> bool:
    """Count a finished block. Return whether it was the last of its iteration."""
    _insert_memory_fence()
    finished_count = atomic_fetch_add(barrier, _FINISHED_COUNT, 1) + 1
    _insert_memory_fence()
    return finished_count % block_count == 0


@jit_inline
def start_next_iteration(barrier: IterationBarrier) -> None:
    if not atomic_load(barrier, _CLOSED):
        _insert_memory_fence()
        atomic_fetch_add(barrier, _ITERATION, 1)
