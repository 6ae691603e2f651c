"""Fits a chain on each fold's training rows and scores it on the test rows, for all groups."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from polars.exceptions import ColumnNotFoundError

from polars_mine.core.chain import bind_in_chain, check_steps, fit_chain, list_input_columns
from polars_mine.core.columns import (
    ColumnNames,
    make_unique_name,
    require_column,
    resolve_keys,
    select_schema,
)
from polars_mine.core.dtypes import get_inner_dtype, is_text
from polars_mine.core.encoding import encode_labels
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import Dtypes
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import compute_complete_mask, to_floats
from polars_mine.core.parallel import open_job
from polars_mine.core.step import Step
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.model_selection.metrics import (
    CLASSIFICATION_SCORES,
    REGRESSION_SCORES,
    score_classification,
    score_regression,
)
from polars_mine.model_selection.probability_metrics import PROBABILITY_SCORES, score_probabilities
from polars_mine.model_selection.splitters import Fold, FoldSampler
from polars_mine.supervised.base import Predictor
from polars_mine.supervised.targets import SupervisedStep

_MAX_VALUES_PER_BATCH = 2**18
_BYTES_PER_PREDICTION = 100


class FoldData(NamedTuple):
    rows: pl.DataFrame  # the rows with a target, ordered by group
    sampler: FoldSampler


class _StackedFolds(NamedTuple):
    """The concatenated row indices of several folds."""

    rows: Int64Array
    fold_indices: Int64Array

    @classmethod
    def from_folds(cls, row_arrays: Sequence[Int64Array]) -> Self:
        return cls(
            np.concatenate(row_arrays),
            np.repeat(np.arange(len(row_arrays)), list(map(len, row_arrays))),
        )


@dataclass(frozen=True)
class CrossValidator:
    """A chain that ends in a predictor, with each step fitted separately in each group."""

    steps: tuple[Step, ...]
    keys: tuple[str, ...]
    target: str
    prediction: str
    is_classifier: bool
    positive_class: pl.Series | None = None

    @classmethod
    def from_steps(
        cls, verb: str, schema: pl.Schema, steps: Sequence[Step], by: ColumnNames | None
    ) -> Self:
        """Validate `steps` against `schema`, without reading data."""
        check_steps(verb, steps)
        predictor = steps[-1]
        if not isinstance(predictor, Predictor):
            raise TypeError(
                f"The last step of `{verb}` must be a predictor, such as pm.DecisionTree or "
                f"pm.KNN; got {predictor!r}."
            )
        keys = resolve_keys(schema, by)
        require_column(schema, predictor.target, "target")
        grouped_steps = tuple(
            replace(step, by=(*keys, *step.key_columns) or None) for step in steps
        )
        bind_in_chain(grouped_steps, 0, schema)
        input_schema = select_schema(schema, list_input_columns(grouped_steps, schema))
        return cls(
            grouped_steps,
            keys,
            predictor.target,
            predictor.name,
            predictor.is_classifier(_infer_predictor_schema(input_schema, grouped_steps)),
        )

    @property
    def score_names(self) -> tuple[str, ...]:
        """The score columns. The first one decides convergence in `learning_curve`."""
        return (
            CLASSIFICATION_SCORES + PROBABILITY_SCORES if self.is_classifier else REGRESSION_SCORES
        )

    def infer_output_dtypes(self, schema: pl.Schema) -> Dtypes:
        """Return the columns that the predictor adds."""
        input_schema = select_schema(schema, list_input_columns(self.steps, schema))
        return self._predictor.get_output_dtypes(_infer_predictor_schema(input_schema, self.steps))

    @property
    def _predictor(self) -> Predictor:
        predictor = self.steps[-1]
        assert isinstance(predictor, Predictor)
        return predictor

    def resolve_tasks(self, frame: pl.DataFrame) -> Self:
        """Infer each step's `task` from all rows, since a fold may be too small."""
        steps, unchanged_columns = list(self.steps), set(frame.columns)
        for index, step in enumerate(self.steps):
            if isinstance(step, SupervisedStep) and unchanged_columns.issuperset(
                step.auxiliary_columns
            ):
                steps[index] = step.resolve_task(frame)
            if not isinstance(step.columns, pl.Expr):
                unchanged_columns -= set(step.column_names)
                continue
            # Binding fails if the step reads the output of an earlier one.
            with suppress(ColumnNotFoundError, TypeError, ValueError):
                if bound_step := bind_in_chain(self.steps, index, frame.schema):
                    unchanged_columns -= set(bound_step.column_names)
        return replace(self, steps=tuple(steps))

    def prepare_folds(self, frame: pl.DataFrame, seed: int, stratify: bool = True) -> FoldData:
        groups = Groups.from_frame(frame, self.keys).filter_rows(
            compute_complete_mask(frame, [self.target])
        )
        rows = groups.sort_by_group(frame)
        strata = np.zeros(rows.height, np.uint32)
        if stratify and self.is_classifier:
            strata = encode_labels(rows[self.target]).codes
        return FoldData(rows, FoldSampler(groups, strata, seed))

    def score_folds(
        self, fold_data: FoldData, folds: Iterable[Fold], fold_count: int
    ) -> pl.DataFrame:
        """Return the sizes and scores of each group and fold that has test rows."""
        fold_keys = ["group", "fold"]
        if self.is_classifier:
            predictions = self._predict_probabilities(fold_data, folds, fold_count).lazy()
            label_scores = score_classification(
                predictions.drop("probabilities").drop_nulls(), self.positive_class
            )
            probability_scores = score_probabilities(predictions.drop_nulls(), self.positive_class)
            scores = label_scores.join(probability_scores, on=fold_keys, how="left")
        else:
            predictions = self.predict_folds(fold_data, folds, fold_count).lazy()
            scores = score_regression(predictions.drop_nulls())
        is_unpredicted = pl.col("prediction").is_null() | pl.col("truth").is_null()
        fold_sizes = predictions.group_by(fold_keys).agg(
            pl.col("n_train").first(),
            n_test=pl.len().cast(pl.Int64),
            n_unpredicted=is_unpredicted.sum().cast(pl.Int64),
        )
        return (
            fold_sizes.join(scores, on=fold_keys, how="left")
            .sort(fold_keys)
            .collect(engine="in-memory")
        )

    def _predict_probabilities(
        self, fold_data: FoldData, folds: Iterable[Fold], fold_count: int
    ) -> pl.DataFrame:
        """Return the columns of `predict_folds`, and the predictor's list of "probabilities"."""
        validator = replace(
            self, steps=(*self.steps[:-1], replace(self._predictor, probabilities=True))
        )
        predictions = validator.predict_folds(
            fold_data, folds, fold_count, [f"{self.prediction}_probabilities"]
        )
        return predictions.with_columns(probabilities=pl.col("outputs").struct[0]).drop("outputs")

    def predict_folds(
        self,
        fold_data: FoldData,
        folds: Iterable[Fold],
        fold_count: int,
        output_names: Sequence[str] = (),
    ) -> pl.DataFrame:
        """Return each test row's "truth", "prediction", "row", "group", "fold" and "n_train".

        With `output_names`, the Struct "outputs" has those columns of the predictor.
        """
        group_count, group_ids = len(fold_data.sampler.groups), fold_data.sampler.groups.ids
        # Fit small folds together as groups, unless earlier steps would then share output columns.
        batch_size = (
            _MAX_VALUES_PER_BATCH // math.prod(fold_data.rows.shape) if len(self.steps) == 1 else 1
        )
        fold_iterator, completed_count, batch_results = iter(folds), 0, []
        with open_job("evaluate") as current_job:
            while batch := list(islice(fold_iterator, max(batch_size, 1))):
                train, test = map(_StackedFolds.from_folds, zip(*batch))
                train_keys, test_keys = (
                    stack.fold_indices * group_count + group_ids[stack.rows]
                    for stack in (train, test)
                )
                index_columns = {
                    "row": test.rows,
                    "group": group_ids[test.rows],
                    "fold": (completed_count + test.fold_indices).astype(np.uint32),
                    "n_train": np.bincount(train_keys, minlength=len(batch) * group_count)[
                        test_keys
                    ],
                }
                predictions = self._predict_batch(
                    fold_data.rows, train, test, output_names, is_stacked=len(batch) > 1
                )
                batch_results.append(predictions.hstack(pl.DataFrame(index_columns)))
                if not completed_count:
                    byte_count = _BYTES_PER_PREDICTION * len(test.rows) * fold_count / len(batch)
                    check_memory(byte_count, "The predictions of all folds", "Lower `folds`.")
                completed_count += len(batch)
                current_job.update_progress(completed_count, fold_count)
        return pl.concat(batch_results, how="vertical_relaxed")

    def fit_and_transform(self, train_rows: pl.DataFrame, test_rows: pl.DataFrame) -> pl.DataFrame:
        """Return the chain's output for `test_rows`, after a fit to `train_rows`."""
        test_query = test_rows.lazy()
        for step, fitted_state in zip(*fit_chain(train_rows.lazy(), self.steps)):
            test_query = step.transform(test_query, fitted_state)
        return test_query.collect()

    def _predict_batch(
        self,
        rows: pl.DataFrame,
        train: _StackedFolds,
        test: _StackedFolds,
        output_names: Sequence[str],
        is_stacked: bool,
    ) -> pl.DataFrame:
        steps, train_rows, test_rows = self.steps, rows[train.rows], rows[test.rows]
        if is_stacked:
            fold_column = make_unique_name([*rows.columns, self.prediction], "fold")
            steps = tuple(replace(step, by=(fold_column, *step.key_columns)) for step in steps)
            train_rows, test_rows = (
                train_rows.hstack([pl.Series(fold_column, train.fold_indices)]),
                test_rows.hstack([pl.Series(fold_column, test.fold_indices)]),
            )
        result = replace(self, steps=steps).fit_and_transform(train_rows, test_rows)
        truth = result[self.target]
        columns = {"truth": truth, "prediction": result[self.prediction]}
        if output_names:
            columns["outputs"] = result[list(output_names)].to_struct()
        if not self.is_classifier:
            columns["truth"] = pl.Series(to_floats(truth).ravel(), nan_to_null=True)
        elif truth.dtype != rows[self.target].dtype:  # bins, which differ from fold to fold
            columns = {
                name: values.cast(_replace_text_dtypes(values.dtype))
                for name, values in columns.items()
            }
        return pl.DataFrame(columns)


def _replace_text_dtypes(dtype: pl.DataType) -> pl.DataType:
    """Return `dtype` with String in place of Enum and Categorical, at any depth."""
    if isinstance(dtype, pl.List):
        return pl.List(_replace_text_dtypes(get_inner_dtype(dtype)))
    if isinstance(dtype, pl.Struct):
        fields = pl.Schema(dtype.to_schema()).items()
        return pl.Struct({name: _replace_text_dtypes(field) for name, field in fields})
    return pl.String() if is_text(dtype) else dtype


def _infer_predictor_schema(schema: pl.Schema, steps: Sequence[Step]) -> pl.Schema:
    """Return the predictor's input schema, or the last one that does not depend on the data."""
    for index in range(len(steps) - 1):
        if (bound_step := bind_in_chain(steps, index, schema)) is None:
            continue
        try:
            schema = bound_step.fit_transform_lazy(pl.LazyFrame(schema=schema)).collect_schema()
        except ValueError:  # data-dependent columns; the fit reports any other error
            return schema
    predictor = bind_in_chain(steps, len(steps) - 1, schema)
    assert predictor is not None
    predictor.fit_transform_lazy(pl.LazyFrame(schema=schema))
    return schema
