"""Infers whether a target column calls for classification or regression."""

from typing import Literal, Protocol, Self, cast, get_args, runtime_checkable

import polars as pl

from polars_mine.core.dtypes import is_number, is_text
from polars_mine.core.validation import check_choice

PredictionTask = Literal["auto", "classify", "regress"]

_MAX_ARBITRARY_CODES = 20
_MAX_CONSECUTIVE_CODES = 100
_SCREENING_ROW_COUNT = 2000


@runtime_checkable
class SupervisedStep(Protocol):
    """A step whose `task` may depend on the values of its target."""

    def resolve_task(self, rows: pl.DataFrame) -> Self:
        """Return the step with an explicit `task` if its target is an integer column.

        Raise if `task` is "auto" and the values in `rows` contradict the default.
        """


def check_task(task: object) -> None:
    check_choice("task", task, get_args(PredictionTask))


def is_classification_target(schema: pl.Schema, target: str, task: PredictionTask) -> bool:
    """Return whether `target` has class labels: by `task`, or by its dtype if `task` is "auto"."""
    dtype = schema[target]
    if not is_text(dtype) and (dtype.is_nested() or not is_number(dtype)):
        raise TypeError(f'`target` must contain labels or numbers, but "{target}" is {dtype}.')
    if task == "regress" and is_text(dtype):
        raise TypeError(
            f'task="regress" requires a numeric target, but "{target}" is {dtype}. '
            "Cast the column, or omit `task`."
        )
    if task != "auto":
        return task == "classify"
    # An integer "cluster" column has the labels of a clustering step.
    return is_text(dtype) or dtype == pl.Boolean or (target == "cluster" and dtype.is_integer())


def check_not_class_codes(target: pl.Series) -> None:
    """Raise if an integer target, about to be regressed by default, may be class codes.

    Those are up to 20 distinct values with a repeat, or up to 100 consecutive values from 0 or 1
    with two rows each on average.
    """
    if target.head(_SCREENING_ROW_COUNT).drop_nulls().n_unique() > _MAX_CONSECUTIVE_CODES:
        return
    distinct_values, row_count = target.unique().drop_nulls(), target.count()
    if not 2 <= len(distinct_values) <= _MAX_CONSECUTIVE_CODES:
        return
    minimum, maximum = cast(int, distinct_values.min()), cast(int, distinct_values.max())
    is_consecutive = (
        minimum in (0, 1) and maximum - minimum + 1 == len(distinct_values) <= row_count / 2
    )
    if is_consecutive or len(distinct_values) <= min(_MAX_ARBITRARY_CODES, row_count - 1):
        raise ValueError(
            f'Cannot infer `task`: the target "{target.name}" has {len(distinct_values)} distinct '
            f"integers from {minimum} to {maximum}, which may be class codes or quantities. "
            'Pass task="classify" or task="regress".'
        )


def check_not_quantities(target: pl.Series, method: str) -> None:
    """Raise if an integer target, which `method` treats as classes, has mostly distinct values."""
    distinct_count = target.drop_nulls().n_unique()
    if distinct_count > max(_MAX_ARBITRARY_CODES, target.count() / 2):
        raise ValueError(
            f'Cannot infer `task`: method="{method}" treats integers as classes, but the target '
            f'"{target.name}" has {distinct_count:,} distinct values in {target.count():,} rows. '
            'Pass task="classify", or task="regress" with method="correlation" or "anova".'
        )
