"""Stratified random sampling.

Sampling without replacement uses Floyd's algorithm, from Bentley and Floyd (1987), "Programming
pearls: a sample of brilliance".
"""

from typing import NamedTuple

from polars_mine.kernels.common.random import draw_uniform
from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array


class SamplingPlan(NamedTuple):
    """The allocation of draws. Rows are sorted by stratum, and strata by group."""

    offsets: Int64Array  # shape (stratum_count + 1,); into the rows
    weights: Int64Array  # a stratum receives weight / weight_total of its group's draws
    group_offsets: Int64Array  # shape (group_count + 1,); into the strata
    weight_totals: Int64Array  # shape (group_count,)
    draw_counts: Int64Array  # shape (group_count,)


@kernel_no_alloc
def draw_rows(
    plan: SamplingPlan,
    with_replacement: bool,
    seed: int,
    multiplicities: UInt32Array,
    task_queue: TaskQueue,
) -> None:
    """Add each row's number of draws to `multiplicities`, a zeroed array of shape (row_count,).

    The random stream restarts in each group. A stratum's quota is rounded down, and the remainder
    is carried to the next stratum. A random initial remainder makes each quota unbiased, as in
    systematic sampling.
    """
    for group in range(len(plan.draw_counts)):
        weight_total, stream_position = plan.weight_totals[group], 1
        remainder = int(draw_uniform(seed, 0) * weight_total)
        for stratum in range(plan.group_offsets[group], plan.group_offsets[group + 1]):
            quota, remainder = divmod(
                remainder + plan.weights[stratum] * plan.draw_counts[group], weight_total
            )
            rows = multiplicities[plan.offsets[stratum] : plan.offsets[stratum + 1]]
            _draw_stratum(rows, quota, with_replacement, (seed, stream_position), task_queue)
            stream_position += quota


@jit_no_alloc
def _draw_stratum(
    multiplicities: UInt32Array,
    quota: int,
    with_replacement: bool,
    stream: tuple[int, int],
    task_queue: TaskQueue,
) -> None:
    for draw_index in range(quota):
        if is_cancelled(task_queue):
            return
        variate = draw_uniform(stream[0], stream[1] + draw_index)
        if with_replacement:
            multiplicities[int(variate * len(multiplicities))] += 1
        else:  # Floyd: the range grows by one row per draw, and that row replaces a repeat.
            last_row = len(multiplicities) - quota + draw_index
            row = int(variate * (last_row + 1))
            multiplicities[last_row if multiplicities[row] else row] = 1
