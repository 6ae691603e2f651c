"""The task queue through which threads claim tasks, report progress and are cancelled.

A kernel that runs on several threads takes `task_queue` as its last parameter:

    task = claim_task(task_queue)
    while task >= 0:
        ...
        task = claim_task(task_queue)

A task that can last longer than a few tenths of a second also polls `is_cancelled(task_queue)`.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from polars_mine.kernels.runtime.decorators import jit_inline
from polars_mine.kernels.runtime.intrinsics import atomic_fetch_add, atomic_load
from polars_mine.kernels.runtime.types import Int64Array

TaskQueue = Int64Array

# The flag that every thread polls has a cache line to itself.
_CANCELLED, _TASK_COUNT, _CLAIMED_COUNT, _COMPLETED_WORK, _TOTAL_WORK = 0, 1, 8, 16, 17


def create_task_queue(task_count: int) -> TaskQueue:
    task_queue = np.zeros(24, np.int64)
    task_queue[_TASK_COUNT] = task_count
    return task_queue


@jit_inline
def is_cancelled(task_queue: TaskQueue) -> bool:
    return atomic_load(task_queue, _CANCELLED) != 0


@jit_inline
def cancel_tasks(task_queue: TaskQueue) -> None:
    atomic_fetch_add(task_queue, _CANCELLED, 1)


@jit_inline
def claim_task(task_queue: TaskQueue) -> int:
    """Return the index of the next task, or -1 when none remains or the job was cancelled."""
    task = atomic_fetch_add(task_queue, _CLAIMED_COUNT, 1)
    return task if task < task_queue[_TASK_COUNT] and not is_cancelled(task_queue) else -1


@jit_inline
def report_progress(task_queue: TaskQueue, completed: int, total: int) -> None:
    """Report the progress of one long task, which replaces the count of claimed tasks."""
    task_queue[_COMPLETED_WORK] = completed
    task_queue[_TOTAL_WORK] = total


def get_progress(task_queue: TaskQueue) -> tuple[int, int]:
    """Return the completed and the total amount of work."""
    if task_queue[_TOTAL_WORK]:
        return int(task_queue[_COMPLETED_WORK]), int(task_queue[_TOTAL_WORK])
    task_count = int(task_queue[_TASK_COUNT])
    return min(max(int(task_queue[_CLAIMED_COUNT]) - 1, 0), task_count), task_count


def allocate_padded(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return `size` zeros, padded so that no other thread's array shares their cache lines."""
    margin = -(-128 // np.dtype(dtype).itemsize)
    return np.zeros(size + 2 * margin, dtype)[margin:-margin]
