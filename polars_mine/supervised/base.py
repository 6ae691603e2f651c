"""The base class of predictors: target validation, output columns and unlabeled rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl
from polars.exceptions import PolarsError

from polars_mine.core.arrays import compute_offsets, gather_list_series
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import compute_complete_mask
from polars_mine.core.origins import check_exact_in_float64
from polars_mine.core.step import FitResult, FittedState, GroupFitResult, KernelStep, Tables
from polars_mine.core.validation import check_string
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array
from polars_mine.supervised.targets import (
    PredictionTask,
    check_not_class_codes,
    check_task,
    is_classification_target,
)

PREDICTOR_PARAMETER_DOCS = {
    "target": "The column to predict. String, Categorical, Enum and Boolean columns, and an "
    "integer column named `cluster`, are classified. Other numbers are regressed.",
    "task": '"classify" or "regress" overrides the choice by dtype. An integer target that may '
    "contain class codes requires one of them.",
    "probabilities": "True adds `prediction_probabilities`, a list of each row's classes and their "
    "probabilities, descending. A list of classes adds one column each, such as `prediction_yes`.",
}


class DeferredFitResult(NamedTuple):
    """Both are computed on demand: `fit` needs only the tables, and a verb only the result."""

    compute_result: Callable[[], pl.DataFrame]  # the outputs for the training rows
    build_tables: Callable[[], Tables]


@dataclass(frozen=True, repr=False)
class Predictor(KernelStep):
    """A step that predicts the column `target`.

    A subclass implements `fit_labeled_rows` and `build_transform`, and builds their outputs with
    `build_classification_output` or `build_regression_output`. An override of `check_options` must
    call this one.
    """

    _: KW_ONLY
    target: str
    task: PredictionTask = "auto"
    probabilities: bool | Sequence[Any] = False
    name: str = "prediction"

    column_options: ClassVar[tuple[str, ...]] = ("target",)

    def check_options(self) -> None:
        check_string("target", self.target)
        check_string("name", self.name)
        check_task(self.task)
        if not isinstance(self.probabilities, bool | tuple):
            raise TypeError(
                "`probabilities` must be True, False or a list of classes; "
                f"got {self.probabilities!r}."
            )
        if self.target in self.key_columns:
            raise ValueError(f'"{self.target}" cannot be both the `target` and a `by` column.')

    def is_classifier(self, schema: pl.Schema) -> bool:
        return is_classification_target(schema, self.target, self.task)

    def resolve_task(self, rows: pl.DataFrame) -> Self:
        """See `SupervisedStep`. Also reject integers that a Float64 prediction cannot represent."""
        target = rows[self.target]
        if not target.dtype.is_integer() or self.is_classifier(rows.schema):
            return self
        if self.task == "auto" and not self.requests_regression:
            check_not_class_codes(target)
        error_hint = (
            'Pass task="classify", subtract an offset, or cast it to Float64 to accept rounding.'
        )
        check_exact_in_float64(target, error_hint)
        return replace(self, task="regress")

    @property
    def requests_regression(self) -> bool:
        """Whether an option other than `task` states that the target is a quantity."""
        return False

    def check_probability_memory(self, row_count: int, list_element_count: int = 0) -> None:
        """Raise `LimitError` unless the outputs of `probabilities` fit in memory."""
        column_count = 0 if isinstance(self.probabilities, bool) else len(self.probabilities)
        byte_count = 16 * row_count * column_count + 32 * list_element_count
        check_memory(byte_count, "`probabilities`", "List fewer classes in `probabilities`.")

    def get_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        if not self.is_classifier(schema):
            if self.probabilities:
                raise ValueError(
                    f'`probabilities` requires classes, but "{self.target}" is numeric. '
                    'Pass task="classify" if its values are classes.'
                )
            return {self.name: pl.Float64}
        dtype = schema[self.target]
        if self.probabilities is True:
            probability_dtype = pl.List(pl.Struct({"class": dtype, "probability": pl.Float64}))
            return {self.name: dtype, f"{self.name}_probabilities": probability_dtype}
        return {self.name: dtype} | dict.fromkeys(self._get_probability_columns(dtype), pl.Float64)

    def compute_training_mask(self, rows: pl.DataFrame) -> BoolArray | None:
        """Return a mask of the rows to fit, or None if all. The others are only predicted."""
        return compute_complete_mask(rows, [self.target])

    @abstractmethod
    def fit_labeled_rows(self, rows: pl.DataFrame, groups: Groups) -> DeferredFitResult:
        """Fit to `rows`, which all have a target. An empty group predicts null."""

    def build_regression_output(self, predictions: Float64Array) -> pl.DataFrame:
        """Return the output column of a regression. NaN in `predictions` becomes null."""
        return pl.Series(self.name, predictions, nan_to_null=True).to_frame()

    def build_classification_output(self, votes: pl.DataFrame, query_count: int) -> pl.DataFrame:
        """Return the output columns of a classification, with `query_count` rows.

        `votes` has one row per "query" and "class", with a positive "weight". The class with the
        highest weight is predicted, the earliest row on ties. A query without votes gets null.
        """
        self.check_probability_memory(query_count, votes.height)
        sorted_votes = votes.sort("query", "weight", descending=[False, True], maintain_order=True)
        query_indices, weights = sorted_votes["query"].to_numpy(), sorted_votes["weight"].to_numpy()
        offsets = compute_offsets(np.bincount(query_indices, minlength=query_count))
        winner_indices = pl.Series(offsets[:-1]).scatter(
            np.flatnonzero(np.diff(offsets) == 0), None
        )
        outputs = {self.name: sorted_votes["class"].gather(winner_indices)}
        probabilities = weights / np.bincount(query_indices, weights, query_count)[query_indices]
        if self.probabilities is True:
            class_probabilities = pl.DataFrame(
                {"class": sorted_votes["class"], "probability": probabilities}
            ).to_struct()
            probability_lists = gather_list_series(
                offsets, class_probabilities, np.arange(len(class_probabilities), dtype=np.uint32)
            )
            outputs[f"{self.name}_probabilities"] = probability_lists
        for name, label in self._get_probability_columns(votes.schema["class"]).items():
            is_label = (sorted_votes["class"] == label).to_numpy()
            outputs[name] = pl.Series(
                np.bincount(query_indices, probabilities * is_label, query_count), dtype=pl.Float64
            )
        has_votes = pl.lit(winner_indices.is_not_null())
        return pl.DataFrame(outputs).select(pl.when(has_votes).then(pl.all()))

    def gather_outputs(self, outputs: pl.DataFrame, indices: Int64Array) -> pl.DataFrame:
        """Return the rows `indices` of the `outputs` of leaves or rules, if they fit in memory."""
        element_count = 0
        if self.probabilities is True:
            lengths = outputs[f"{self.name}_probabilities"].list.len().fill_null(0)
            element_count = int(lengths.to_numpy()[indices].sum(dtype=np.int64))
        self.check_probability_memory(len(indices), element_count)
        return outputs[indices]

    def fit_groups(self, rows: pl.DataFrame, groups: Groups) -> GroupFitResult:
        self.resolve_task(rows)
        self.check_probability_memory(rows.height)
        has_target = self.compute_training_mask(rows)
        if has_target is None:
            fit_result = self.fit_labeled_rows(rows, groups)
            return GroupFitResult(fit_result.compute_result(), fit_result.build_tables)
        # Exclude rows without a target from the fit, then predict them as new rows.
        ordered_groups = Groups(groups.keys, groups.offsets, None, rows.height)
        labeled_groups, unlabeled_groups = (
            ordered_groups.filter_rows(has_target),
            ordered_groups.filter_rows(~has_target),
        )
        fit_result = self.fit_labeled_rows(labeled_groups.sort_by_group(rows), labeled_groups)
        tables = fit_result.build_tables()
        transform = self.build_transform(FittedState(rows.schema, groups.keys, tables))
        combined = pl.concat(
            [
                fit_result.compute_result(),
                transform(unlabeled_groups.sort_by_group(rows), unlabeled_groups),
            ]
        )
        order = np.argsort(
            np.concatenate([labeled_groups.row_indices, unlabeled_groups.row_indices]),
            kind="stable",
        )
        return GroupFitResult(combined[order], lambda: tables)

    def fit(self, frame: pl.DataFrame) -> FitResult:
        # The result stays lazy: it can cost more than the fit, and no later step reads it.
        result = self.fit_transform_lazy(frame.lazy())
        rows = frame[list(self.fit_columns)]
        self.resolve_task(rows)
        groups = Groups.from_frame(rows, self.key_columns).filter_rows(
            self.compute_valid_mask(rows)
        )
        groups = groups.filter_rows(self.compute_training_mask(rows))
        tables = self.fit_labeled_rows(groups.sort_by_group(rows), groups).build_tables()
        return FitResult(FittedState(rows.schema, groups.keys, tables), result)

    def _get_probability_columns(self, dtype: pl.DataType) -> dict[str, pl.Series]:
        """Map each output column name to its class, if `probabilities` is a list."""
        class_labels = () if isinstance(self.probabilities, bool) else self.probabilities
        return {
            f"{self.name}_{label}": cast_class_label(label, dtype, "probabilities")
            for label in class_labels
        }


def cast_class_label(label: object, dtype: pl.DataType, parameter: str) -> pl.Series:
    """Return `label`, the value of `parameter`, as a one-element Series of `dtype`."""
    with suppress(TypeError, OverflowError, PolarsError):  # for example, `label` is a list
        series = pl.Series([label]).cast(dtype, strict=False)
        if series.item() is not None and series.item() == label:
            return series
    raise ValueError(f"`{parameter}` has {label!r}, which is not a valid {dtype} class label.")
