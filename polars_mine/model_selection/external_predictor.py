"""Wraps a scikit-learn estimator as the last step of a cross-validated chain."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_mine.core.columns import ColumnSelection
from polars_mine.core.dtypes import is_number
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import list_feature_names, to_floats
from polars_mine.core.step import BatchTransform, FittedState, Step
from polars_mine.core.validation import check_option_applies
from polars_mine.supervised.base import DeferredFitResult, Predictor

CHAIN_PARAMETER_DOCS = {
    "steps": "The steps, as for `fit`. The last is a predictor such as `DecisionTree` or `KNN`, or "
    "a scikit-learn classifier or regressor, which is cloned for each fit.",
    "target": "For a scikit-learn predictor: the column to predict. The default is the `target` of "
    "the earlier steps.",
    "columns": "For a scikit-learn predictor: its input columns, after the earlier steps. The "
    "default is every column that is not a target, weight or key.",
}
_TASKS = {"classifier": "classify", "regressor": "regress"}


def wrap_last_estimator(
    steps: Sequence[Any], target: str | None, columns: ColumnSelection | None
) -> tuple[Step, ...]:
    """Return `steps`, with a final scikit-learn estimator wrapped in an `ExternalPredictor`."""
    is_external = (
        bool(steps) and hasattr(steps[-1], "__sklearn_tags__") and not isinstance(steps[-1], type)
    )
    for option, value in (("target", target), ("columns", columns)):
        requires = "a scikit-learn predictor as the last step"
        check_option_applies(option, value, applies=is_external, requires=requires)
    if not is_external:
        return tuple(steps)
    *earlier_steps, estimator = steps
    task: Any = _TASKS.get(estimator.__sklearn_tags__().estimator_type)
    if task is None:
        raise TypeError(f"The last step must be a classifier or a regressor; got {estimator!r}.")
    targets = (
        {target}
        if target is not None
        else {getattr(step, "target", None) for step in earlier_steps}
    )
    if len(names := [name for name in targets if name is not None]) != 1:
        raise TypeError(f"{estimator!r} requires `target`, the name of the column to predict.")
    predictor = ExternalPredictor(
        cs.all() if columns is None else columns,
        target=names[0],
        task=task,
        estimator=estimator,
        probabilities=task == "classify" and hasattr(estimator, "predict_proba"),
    )
    return *earlier_steps, predictor


class _FittedEstimator(NamedTuple):
    estimator: Any
    classes: pl.Series | None  # the estimator's `classes_`, in the dtype of the target


@dataclass(frozen=True, repr=False)
class ExternalPredictor(Predictor):
    """Fits a clone of `estimator` in each group. Its state holds objects, so it is never saved."""

    _: KW_ONLY
    estimator: Any

    verb = "predict"

    def check_schema(self, schema: pl.Schema) -> None:
        """Accept any column, since the estimator validates its own input."""

    @property
    def required_columns(self) -> tuple[str, ...]:
        return ()

    def declare_tables(self, schema: pl.Schema) -> dict[str, tuple[str, ...]]:
        return {"estimators": ("predict",)}

    def build_summary(self, fitted_state: FittedState) -> pl.DataFrame:
        return fitted_state.keys

    def fit_labeled_rows(self, rows: pl.DataFrame, groups: Groups) -> DeferredFitResult:
        functions = [
            partial(self._predict, self._fit_estimator(rows[start:stop]) if start < stop else None)
            for start, stop in zip(groups.offsets, groups.offsets[1:])
        ]
        tables = {"estimators": pl.Series("predict", functions, dtype=pl.Object).to_frame()}
        transform = self.build_transform(FittedState(rows.schema, groups.keys, tables))
        return DeferredFitResult(partial(transform, rows, groups), lambda: tables)

    def build_transform(self, fitted_state: FittedState) -> BatchTransform:
        functions = fitted_state.tables["estimators"]["predict"].to_list()
        no_rows = pl.DataFrame(schema=dict(self.get_output_dtypes(fitted_state.schema)))

        def transform_rows(rows: pl.DataFrame, groups: Groups) -> pl.DataFrame:
            results = (
                functions[group](rows[groups.offsets[group] : groups.offsets[group + 1]], no_rows)
                for group in np.flatnonzero(groups.sizes)
            )
            return pl.concat([no_rows, *results])

        return transform_rows

    def _convert_features(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the input columns, with numbers as Float64 and NaN for a missing number."""
        features: dict[str, Any] = {}
        for values in rows[list(self.column_names)]:
            if is_number(values.dtype):
                names = list_feature_names(pl.Schema({values.name: values.dtype}))
                features.update(zip(names, to_floats(values).T))
            else:
                features[values.name] = values
        return pl.DataFrame(features)

    def _fit_estimator(self, rows: pl.DataFrame) -> _FittedEstimator:
        target, features, classes = rows[self.target], self._convert_features(rows), None
        if self.task == "classify":
            labels = target.to_numpy()
            classes = target.gather(np.unique(labels, return_index=True)[1])
        else:
            labels = to_floats(target)[:, 0]
        try:
            return _FittedEstimator(
                self.estimator.__sklearn_clone__().fit(features, labels), classes
            )
        except (TypeError, ValueError) as error:
            unusual_names = [
                values.name
                for values in features
                if values.dtype != pl.Float64 or values.is_nan().any()
            ]
            if unusual_names:
                error.add_note(
                    f"The columns {unusual_names} are not numeric or have missing values. Encode "
                    "or impute them in an earlier step, or exclude them with `columns`."
                )
            raise

    def _predict(
        self, fitted: _FittedEstimator | None, rows: pl.DataFrame, no_rows: pl.DataFrame
    ) -> pl.DataFrame:
        if fitted is None:
            return no_rows.clear(rows.height)
        (estimator, classes), features = fitted, self._convert_features(rows)
        predictions = np.ravel(estimator.predict(features))
        if classes is None:
            return self.build_regression_output(predictions.astype(np.float64))
        labels = classes.gather(np.searchsorted(classes.to_numpy(), predictions)).alias(self.name)
        if not self.probabilities:
            return labels.to_frame()
        if not hasattr(estimator, "predict_proba"):
            return no_rows.clear(rows.height).with_columns(labels)
        probabilities = np.asarray(estimator.predict_proba(features), np.float64)
        query, index = np.nonzero(probabilities)
        votes = {
            "query": query,
            "class": classes.gather(index),
            "weight": probabilities[query, index],
        }
        return self.build_classification_output(pl.DataFrame(votes), rows.height).with_columns(
            labels
        )
