"""Support thresholds and the result limit, shared by all pattern miners."""

import numpy as np

from polars_mine.core.groups import Groups
from polars_mine.core.validation import check_integer, check_number
from polars_mine.exceptions import LimitError
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

MAX_RESULTS = 20_000_000
_MAX_FRAME_HEIGHT = 2**32 - 2


class ResultLimitError(LimitError):
    """More than `max_results` rows. `group` is the index of the group with the most."""

    group: int


def check_thresholds(
    min_support: float | None, min_count: int | None, top_k: int | None, max_results: int
) -> None:
    error_hint = "It is a fraction, so 1% is 0.01; for a count, use `min_count`."
    check_number(
        "min_support", min_support, above=0, maximum=1, optional=True, error_hint=error_hint
    )
    check_integer("min_count", min_count, optional=True)
    check_integer("top_k", top_k, optional=True)
    check_integer("max_results", max_results)
    if min_support is None and min_count is None and top_k is None:
        raise ValueError(
            "A support threshold is required. Pass `min_support` (a fraction, such as 0.01), "
            "`min_count` or `top_k`."
        )


def compute_min_counts(
    min_support: float | None, min_count: int | None, basket_counts: Int64Array
) -> Int64Array:
    """Return, for each basket count, the smallest count that meets both thresholds.

    >>> compute_min_counts(0.07, None, np.array([100, 10, 0])).tolist()
    [7, 1, 1]
    """
    min_counts = np.full(len(basket_counts), min_count or 1, np.int64)
    if min_support is None:
        return min_counts
    # Divide, as the reported support does: 0.07 * 100 is just above 7 and would round up to 8.
    fraction, basket_counts = float(min_support), np.maximum(basket_counts, 1)
    candidates = (fraction * basket_counts).astype(np.int64)[:, None] + np.arange(-1, 3)
    support_counts: Int64Array = candidates[:, 0] + (
        candidates / basket_counts[:, None] < fraction
    ).sum(axis=1)
    return np.maximum(min_counts, support_counts)


def get_result_limit(max_results: int) -> int:
    return min(int(max_results), _MAX_FRAME_HEIGHT)


def build_result_limit_error(
    result_name: str,
    result_counts: Int64Array | Float64Array,
    groups: Groups,
    max_results: int,
    error_hint: str,
) -> LimitError:
    """Return the error for more than `max_results` rows, given each group's count so far."""
    group_description = groups.format_group(int(np.argmax(result_counts)))
    location = f", with the largest number{group_description}" if group_description else ""
    error = ResultLimitError(
        f"There are more than {get_result_limit(max_results):,} {result_name}{location}. "
        f"{error_hint}, or raise `max_results`."
    )
    error.group = int(np.argmax(result_counts))
    return error
