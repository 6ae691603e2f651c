"""The hypergeometric distribution of the top-left cell of a 2x2 table, given its margins.

One probability is computed from Stirling's series with the large terms cancelled analytically
(Loader, 2000), so it is accurate for billions of baskets. Adjacent probabilities follow from their
ratios. `a`, `b`, `c` and `d` are the cells of the table [[a, b], [c, d]].
"""

import math

import numpy as np

from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array

UPPER_TAIL, LOWER_TAIL, QUANTILE = range(3)
TABLES_PER_TASK = 4096
_QUANTILE_LEVEL, _NORMAL_QUANTILE = 0.99, 2.326
_RELATIVE_TOLERANCE = 2.0**-56  # a sum ends at a term below this fraction of it
_MIN_N_FOR_SERIES = 16
_STIRLING_ERROR_TABLE = np.array(
    [0]
    + [
        n + math.log(math.factorial(n) / (n**n * math.sqrt(math.tau * n)))
        for n in range(1, _MIN_N_FOR_SERIES)
    ]
)


@jit_inline
def _compute_stirling_error(n: float) -> float:
    """Return `log(n!) - log(sqrt(2 pi n) (n / e)^n)`, or 0 for `n == 0`."""
    if n < _MIN_N_FOR_SERIES:
        return float(_STIRLING_ERROR_TABLE[int(n)])
    inverse = 1 / n
    inverse_squared = inverse * inverse
    return inverse * (
        1 / 12
        - inverse_squared
        * (
            1 / 360
            - inverse_squared * (1 / 1260 - inverse_squared * (1 / 1680 - inverse_squared / 1188))
        )
    )


@jit_no_alloc
def _compute_pmf(a: float, b: float, c: float, d: float) -> float:
    """Return the probability of the table. No margin may be zero."""
    total, determinant = a + b + c + d, a * d - b * c
    exponent, squared_prefactor = -_compute_stirling_error(total), 1 / (math.tau * total)
    for margin in (a + b, c + d, a + c, b + d):
        exponent += _compute_stirling_error(margin)
        squared_prefactor *= math.tau * margin
    for cell, relative_excess in (
        (a, determinant / ((a + b) * (a + c))),
        (b, -determinant / ((a + b) * (b + d))),
        (c, -determinant / ((c + d) * (a + c))),
        (d, determinant / ((c + d) * (b + d))),
    ):
        if cell:
            exponent -= cell * math.log1p(relative_excess) + _compute_stirling_error(cell)
            squared_prefactor /= math.tau * cell
    return math.exp(exponent) * math.sqrt(squared_prefactor)


@jit_no_alloc
def _sum_upper_tail(a: float, b: float, c: float, d: float) -> float:
    """Return P(A >= a), where `a` is above the mean of A."""
    total = term = _compute_pmf(a, b, c, d)
    while term > total * _RELATIVE_TOLERANCE:
        a, d = a + 1, d + 1
        term *= b * c / (a * d)
        b, c, total = b - 1, c - 1, total + term
    return total


@jit_inline
def _compute_tails(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """Return P(A >= a) and P(A < a)."""
    if a == 0 or d == 0:
        return 1.0, 0.0
    if a * d > b * c:
        upper_tail = _sum_upper_tail(a, b, c, d)
        return upper_tail, 1 - upper_tail
    lower_tail = _sum_upper_tail(b + 1, a - 1, d - 1, c + 1)
    return 1 - lower_tail, lower_tail


@jit_no_alloc
def _compute_quantile(lhs_count: float, rhs_count: float, total: float) -> float:
    """Return the smallest `a` for which P(A > a) <= 1 - `_QUANTILE_LEVEL`."""
    min_count, max_count = max(lhs_count + rhs_count - total, 0.0), min(lhs_count, rhs_count)
    if min_count == max_count:
        return min_count
    mean = lhs_count * rhs_count / total
    deviation = math.sqrt(mean * (total - lhs_count) / total * (total - rhs_count) / (total - 1))
    # Start above the quantile and decrement `a`, accumulating the upper tail.
    a = min(float(math.ceil(mean + (_NORMAL_QUANTILE + 1) * deviation + 3)), max_count)
    b, c, d = lhs_count - a, rhs_count - a, total - lhs_count - rhs_count + a
    tail, term = _sum_upper_tail(a, b, c, d), _compute_pmf(a, b, c, d)
    while tail <= (1 - _QUANTILE_LEVEL) * (1 + 1e-12):  # a tail of exactly 1% may round upwards
        b, c = b + 1, c + 1
        term *= a * d / (b * c)
        a, d, tail = a - 1, d - 1, tail + term
    return a


@kernel_no_alloc
def compute_table_statistics(
    counts: tuple[Float64Array, Float64Array, Float64Array, Float64Array],
    statistic: int,
    out: Float64Array,
    task_queue: TaskQueue,
) -> None:
    """Write `statistic` of each table to `out`, or NaN if its counts are inconsistent.

    `counts` holds the joint, antecedent, consequent and total counts. Each of them and `out` has
    shape (table_count,). A task is `TABLES_PER_TASK` consecutive tables.
    """
    joint_counts, lhs_counts, rhs_counts, totals = counts
    task = claim_task(task_queue)
    while task >= 0:
        for i in range(task * TABLES_PER_TASK, min((task + 1) * TABLES_PER_TASK, len(out))):
            a, b, c = (
                joint_counts[i],
                lhs_counts[i] - joint_counts[i],
                rhs_counts[i] - joint_counts[i],
            )
            d = totals[i] - lhs_counts[i] - c
            if not (a >= 0 and b >= 0 and c >= 0 and d >= 0 and totals[i] <= 2.0**53):
                out[i] = math.nan
            elif statistic == QUANTILE:
                out[i] = _compute_quantile(lhs_counts[i], rhs_counts[i], totals[i])
            else:
                upper_tail, lower_tail = _compute_tails(a, b, c, d)
                out[i] = upper_tail if statistic == UPPER_TAIL else lower_tail
            if is_cancelled(task_queue):
                return
        task = claim_task(task_queue)
