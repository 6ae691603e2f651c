"""Wraps a chain of steps as a scikit-learn estimator. Only this module imports scikit-learn."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from polars_mine.core.chain import check_steps, fit_transform_chain
from polars_mine.core.columns import select_column
from polars_mine.core.interop import convert_frame
from polars_mine.core.numeric import is_missing
from polars_mine.core.parallel import open_job
from polars_mine.core.step import Step
from polars_mine.core.validation import suggest_name
from polars_mine.models.model import Model, apply
from polars_mine.supervised.base import Predictor


class ChainEstimator(BaseEstimator):  # type: ignore[misc]
    """The parameters and input handling of the adapters. `model_` is the fitted `pm.Model`."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = bool(self._list_targets())
        return tags

    def _name_steps(self) -> dict[str, Step]:
        """Name the steps as `make_pipeline` does: "impute", or "impute-1" and "impute-2"."""
        steps = self.steps if isinstance(self.steps, tuple | list) else ()
        names = [type(step).__name__.lower() for step in steps]
        totals = Counter(names)
        return {
            name if totals[name] == 1 else f"{name}-{names[: index + 1].count(name)}": step
            for index, (name, step) in enumerate(zip(names, steps))
            if isinstance(step, Step)
        }

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return "steps", and with `deep` each step and its options, such as "pca__scale"."""
        parameters: dict[str, Any] = {"steps": self.steps}
        for name, step in self._name_steps().items() if deep else ():
            parameters[name] = step
            parameters |= {
                f"{name}__{field.name}": getattr(step, field.name) for field in fields(step)
            }
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set the parameters of `get_params`. A step's new options are validated together."""
        self.steps = parameters.pop("steps", self.steps)
        steps = self._name_steps()
        replacements = {name: parameters.pop(name) for name in steps if name in parameters}
        changes: dict[str, dict[str, Any]] = {}
        for key, value in parameters.items():
            name, _, option = key.partition("__")
            step = (steps | replacements).get(name)
            if step is None or option not in step.__dataclass_fields__:
                raise ValueError(
                    f"Invalid parameter {key!r} for {self!r}.{suggest_name(key, self.get_params())}"
                )
            if getattr(step, option) is not value:
                changes.setdefault(name, {})[option] = value
        new_steps = steps | replacements
        new_steps |= {name: replace(new_steps[name], **changes[name]) for name in changes}
        if any(new_steps[name] is not step for name, step in steps.items()):
            self.steps = tuple(new_steps.values())
        return self

    def _list_targets(self) -> list[str]:
        targets = (getattr(step, "target", None) for step in self._name_steps().values())
        return [name for name in dict.fromkeys(targets) if name is not None]

    def _convert_input(self, X: Any, *, reset: bool) -> pl.DataFrame:
        """Return `X` as a frame. Columns without names are "x0", "x1", and so on."""
        if isinstance(X, pl.LazyFrame):
            X = X.collect()
        if not hasattr(X, "columns"):
            X = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")
            frame = pl.DataFrame(list(X.T))
        else:
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = convert_frame("X", X).lazy().collect()
        default_names = (f"x{index}" for index in range(frame.width))
        return frame.rename(
            dict(zip(frame.columns, getattr(self, "feature_names_in_", default_names)))
        )

    def _fit_chain(self, X: Any, y: Any, steps: Sequence[Step]) -> pl.LazyFrame:
        """Fit `steps`, with `y` as their target column, and return the verbs' result."""
        check_steps("to_sklearn", steps)
        frame, targets = self._convert_input(X, reset=True), self._list_targets()
        if len(targets) > 1:
            raise ValueError(f"The steps must share one `target`, which `y` fills; got {targets}.")
        if targets and y is None and targets[0] not in frame:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. "
                f'Pass `y`, or include the column "{targets[0]}" in `X`.'
            )
        if targets and y is not None:
            labels = _convert_target(y)
            check_consistent_length(frame, labels)
            frame = frame.with_columns(labels.alias(targets[0]))
        for name in targets:
            if frame.schema[name].is_float():
                assert_all_finite(frame[name].to_numpy(), allow_nan=True, input_name="y")
            if frame.select(is_missing(select_column(name), frame.schema[name]).all()).item():
                raise ValueError("Input y contains NaN or null in every row. Pass labeled rows.")
            self._inspect_target(frame[name])
        with open_job("fit"):
            bound_steps, fitted_states, result = fit_transform_chain(frame.lazy(), steps)
        self.model_ = Model(bound_steps, fitted_states)
        return result

    def _inspect_target(self, target: pl.Series) -> None:
        """Validate the target before the fit, and store what is derived from it."""

    def _apply_model(self, X: Any) -> pl.LazyFrame:
        check_is_fitted(self)
        return apply(self._convert_input(X, reset=False).lazy(), self.model_)


def _convert_target(y: Any) -> pl.Series:
    if isinstance(y, pl.Series):
        return y
    if hasattr(y, "iloc") and y.ndim == 1:
        return pl.Series(y)
    labels = column_or_1d(y, warn=True)
    return pl.Series(labels.tolist() if labels.dtype == object else labels)


class ChainTransformer(TransformerMixin, ChainEstimator):  # type: ignore[misc]
    """A chain that does not end in a predictor. Its output has the container type of its input."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit_result(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Return the verbs' result, in which `EncodeTarget` encodes each row out of fold."""
        return _convert_output(self._fit_result(X, y).collect(), X)

    def transform(self, X: Any) -> Any:
        return _convert_output(self._drop_targets(self._apply_model(X)).collect(), X)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        check_is_fitted(self)
        if input_features is not None:
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to {self.n_features_in_}; "
                    f"got {len(input_features)}."
                )
            if list(input_features) != list(getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_.")
        is_unnamed = input_features is not None and not hasattr(self, "feature_names_in_")
        names = {
            f"x{index}": name for index, name in enumerate(input_features if is_unnamed else ())
        }
        return np.array([names.get(name, name) for name in self._output_names], object)

    def _fit_result(self, X: Any, y: Any) -> pl.LazyFrame:
        result = self._drop_targets(self._fit_chain(X, y, self.steps))
        self._output_names = result.collect_schema().names()
        return result

    def _drop_targets(self, result: pl.LazyFrame) -> pl.LazyFrame:
        return result.drop(cs.by_name(self._list_targets(), require_all=False))


def _convert_output(result: pl.DataFrame, X: Any) -> Any:
    if hasattr(X, "iloc"):
        return result.to_pandas().set_axis(X.index)
    return result if hasattr(X, "collect_schema") or hasattr(X, "columns") else result.to_numpy()


class _ChainPredictor(ChainEstimator):
    def _fit_predictor(self, X: Any, y: Any, **options: Any) -> Self:
        *earlier_steps, predictor = self.steps
        self._fit_chain(X, y, (*earlier_steps, replace(predictor, **options)))
        return self

    def _predict_column(self, X: Any, suffix: str = "") -> pl.Series:
        result, predictor = self._apply_model(X), self.model_.steps[-1]
        assert isinstance(predictor, Predictor)
        values = result.select(cs.by_name(predictor.name + suffix)).collect().to_series()
        if values.has_nulls():
            raise ValueError(
                f"{predictor!r} cannot predict {values.null_count():,} rows of `X`, which have a "
                "missing value (NaN) or an unseen group. Add an earlier pm.Impute step."
            )
        return values


class ChainClassifier(ClassifierMixin, _ChainPredictor):  # type: ignore[misc]
    """A chain that ends in a predictor of classes."""

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._fit_predictor(X, y, task="classify", probabilities=True)

    def _inspect_target(self, target: pl.Series) -> None:
        labels = target.alias("").drop_nulls().to_numpy()
        try:
            check_classification_targets(labels)
        except ValueError as error:
            error.add_note('For a numeric target, pass task="regress" to the last step.')
            raise
        self.classes_ = np.unique(labels)

    def predict(self, X: Any) -> NDArray[Any]:
        labels = self._predict_column(X).to_numpy()
        predictions: NDArray[Any] = self.classes_[np.searchsorted(self.classes_, labels)]
        return predictions

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return an array of shape (row_count, class_count), in the order of `classes_`."""
        lists = self._predict_column(X, "_probabilities").alias("entry")
        entries = lists.to_frame().with_row_index().explode("entry").unnest("entry")
        probabilities = np.zeros((len(lists), len(self.classes_)))
        class_indices = np.searchsorted(self.classes_, entries["class"].to_numpy())
        probabilities[entries["index"].to_numpy(), class_indices] = entries[
            "probability"
        ].to_numpy()
        return probabilities


class ChainRegressor(RegressorMixin, _ChainPredictor):  # type: ignore[misc]
    """A chain that ends in a predictor of numbers."""

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._fit_predictor(X, y, task="regress")

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._predict_column(X).to_numpy(writable=True)


def create_estimator(steps: Sequence[Step]) -> ChainEstimator:
    if not isinstance(predictor := steps[-1], Predictor):
        return ChainTransformer(steps)
    is_regressor = predictor.task == "regress" or predictor.requests_regression
    return ChainRegressor(steps) if is_regressor else ChainClassifier(steps)
