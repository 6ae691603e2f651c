"""The `sample` verb: stratified random sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import polars as pl

from polars_mine.core.columns import ColumnNames, make_unique_name, resolve_keys
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import add_columns
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.validation import check_boolean, check_choice, check_integer, check_number
from polars_mine.exceptions import LimitError
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.kernels.statistics.stratified_sampling import SamplingPlan, draw_rows

Allocation = Literal["proportional", "equal"]

_MAX_SAMPLE_ROWS = 2**31  # the product with a stratum size must fit in Int64
_BYTES_PER_VALUE = 16


@include_parameter_docs()
def sample(
    frame: pl.LazyFrame,
    n: int | None = None,
    *,
    fraction: float | None = None,
    stratify: ColumnNames | None = None,
    allocation: Allocation = "proportional",
    with_replacement: bool = False,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Draw a simple or stratified random sample of the rows.

    Parameters
    ----------
    n, fraction
        The sample size: a row count, or a fraction of the rows rounded to the nearest count. With
        neither, "equal" draws the size of the smallest stratum from each stratum.
    stratify
        The columns that define the strata. A null key is also a stratum.
    allocation
        "proportional" to the stratum sizes, or "equal". Each quota is rounded up or down at random,
        so that the total is exact.
    with_replacement
        Allow a row to be drawn more than once, as adjacent copies. Otherwise a stratum with too few
        rows is an error.
    seed
    by
        Draw a separate sample of `n` rows, or of `fraction`, from each group.

    Returns
    -------
    DataFrame or LazyFrame
        The sampled rows in their original order, with all columns.

    Examples
    --------
    >>> visits = pl.DataFrame({"bought": [True] * 10 + [False] * 90})
    >>> visits.mine.sample(20, stratify="bought")["bought"].sum()
    2
    >>> visits.mine.sample(20, stratify="bought", allocation="equal")["bought"].sum()
    10
    """
    check_choice("allocation", allocation, get_args(Allocation))
    check_boolean("with_replacement", with_replacement)
    check_integer("seed", seed, minimum=0)
    _check_sample_size(n, fraction, allocation, with_replacement)
    schema = frame.collect_schema()
    keys, strata = resolve_keys(schema, by), resolve_keys(schema, stratify, "stratify")
    if allocation == "equal" and not strata:
        raise ValueError('allocation="equal" needs `stratify`, the columns that define the strata.')
    count_name, input_columns = (
        make_unique_name(schema, "times"),
        tuple(dict.fromkeys((*keys, *strata))),
    )
    size = _SampleSize(n, fraction, is_equal=allocation == "equal")
    sampler = _StratifiedSampler(
        keys, input_columns, size, with_replacement, int(seed), len(schema), count_name
    )
    # Without key columns, a row index gives the sampler the row count.
    source = frame if input_columns else frame.with_row_index(count_name)
    annotated = add_columns(
        source, "sample", input_columns or [count_name], sampler, {count_name: pl.UInt32}, by=keys
    )
    sampled = annotated.filter(pl.col(count_name) > 0)
    if with_replacement:
        copies = pl.int_ranges(count_name, dtype=pl.UInt32).alias(count_name)
        sampled = sampled.with_columns(copies).explode(count_name)
    return sampled.drop(count_name)


def _check_sample_size(
    n: object, fraction: object, allocation: str, with_replacement: bool
) -> None:
    if isinstance(n, float):
        raise TypeError(f"`n` must be an integer; got {n!r}. Did you mean fraction={n!r}?")
    check_integer("n", n, minimum=0, optional=True)
    maximum, error_hint = (
        (np.inf, "") if with_replacement else (1, "A fraction above 1 needs with_replacement=True.")
    )
    check_number(
        "fraction", fraction, minimum=0, maximum=maximum, optional=True, error_hint=error_hint
    )
    if n is not None and fraction is not None:
        raise ValueError(f"Pass `n` or `fraction`, not both; got {n!r} and {fraction!r}.")
    if n is None and fraction is None and allocation != "equal":
        raise ValueError("`sample` needs a size: pass a row count `n` or a `fraction`.")


@dataclass(frozen=True)
class _SampleSize:
    n: int | None
    fraction: float | None
    is_equal: bool

    def build_plan(self, strata: Groups, group_offsets: Int64Array) -> SamplingPlan:
        """Return the number of draws per group, and the allocation weights of its strata."""
        sizes, starts = strata.sizes, group_offsets[:-1]
        if self.n is not None:
            draw_counts = np.full(len(starts), float(self.n))
        elif self.fraction is not None:
            draw_counts = np.floor(float(self.fraction) * np.add.reduceat(sizes, starts) + 0.5)
        else:
            draw_counts = np.minimum.reduceat(sizes, starts) * np.diff(group_offsets)
        if draw_counts.sum() > _MAX_SAMPLE_ROWS:
            raise LimitError(
                f"The sample would have {draw_counts.sum():,.0f} rows, and the limit is "
                f"{_MAX_SAMPLE_ROWS:,}. Lower `n` or `fraction`."
            )
        weights = np.ones_like(sizes) if self.is_equal else sizes
        weight_totals = np.add.reduceat(weights, starts)
        return SamplingPlan(
            strata.offsets, weights, group_offsets, weight_totals, draw_counts.astype(np.int64)
        )


@dataclass(frozen=True)
class _StratifiedSampler:
    keys: Sequence[str]
    input_columns: Sequence[str]  # the `by` columns, then the `stratify` columns
    size: _SampleSize
    with_replacement: bool
    seed: int
    width: int
    name: str

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the number of draws of each row."""
        multiplicities = np.zeros(rows.height, np.uint32)
        if rows.height:
            strata = Groups.from_frame(rows, self.input_columns)
            plan = self.size.build_plan(strata, Groups.from_frame(strata.keys, self.keys).offsets)
            self._check_plan(plan, strata)
            cost = 20 * plan.draw_counts.sum()
            run_on_threads(
                draw_rows, plan, self.with_replacement, self.seed, multiplicities, cost=float(cost)
            )
            if strata.order is not None:
                sampled, sorted_multiplicities, multiplicities = (
                    np.flatnonzero(multiplicities > 0),
                    multiplicities,
                    np.zeros_like(multiplicities),
                )
                multiplicities[strata.order[sampled]] = sorted_multiplicities[sampled]
        return pl.DataFrame({self.name: multiplicities})

    def _check_plan(self, plan: SamplingPlan, strata: Groups) -> None:
        if self.with_replacement:
            row_count = int(plan.draw_counts.sum())
            byte_count = row_count * (self.width + 1) * _BYTES_PER_VALUE
            check_memory(byte_count, f"A sample of {row_count:,} rows", "Lower `n` or `fraction`.")
            return
        draw_counts, weight_totals = np.repeat(
            [plan.draw_counts, plan.weight_totals], np.diff(plan.group_offsets), axis=1
        )
        # Round up, so that the error does not depend on `seed`.
        required_counts = -(-plan.weights * draw_counts // weight_totals)
        for stratum in np.flatnonzero(required_counts > strata.sizes)[:1].tolist():
            raise ValueError(
                f"The sample needs {required_counts[stratum]:,} rows"
                f"{strata.format_group(stratum)}, and there are {strata.sizes[stratum]:,}. "
                "Lower `n` or `fraction`, or pass with_replacement=True."
            )
