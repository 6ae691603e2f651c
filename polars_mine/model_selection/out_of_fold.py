"""The `predict_out_of_fold` verb."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_mine.core.bins import is_indexed_bins
from polars_mine.core.chain import list_input_columns
from polars_mine.core.columns import ColumnNames, ColumnSelection, check_name_conflicts
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.lazy import Dtypes, add_columns
from polars_mine.core.validation import check_boolean, check_integer
from polars_mine.model_selection.cross_validation import CrossValidator
from polars_mine.model_selection.external_predictor import CHAIN_PARAMETER_DOCS, wrap_last_estimator
from polars_mine.model_selection.splitters import SPLITTERS, ResamplingOptions


@include_parameter_docs(CHAIN_PARAMETER_DOCS)
def predict_out_of_fold(
    frame: pl.LazyFrame,
    *steps: Any,
    target: str | None = None,
    columns: ColumnSelection | None = None,
    folds: int = 10,
    stratify: bool = True,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Predict each row with a chain that was fitted on the other folds.

    The folds are those of `evaluate` with the same options. A row without a target is predicted by
    a fit to all the labeled rows.

    Parameters
    ----------
    steps
    target
    columns
    folds
        The number of folds.
    stratify
        Preserve the class proportions in every fold. Regression ignores it.
    seed
    by

    Returns
    -------
    The input with the predictor's columns: `prediction`, and those of its `probabilities` option. A
    scikit-learn classifier with `predict_proba` adds `prediction_probabilities`.

    Examples
    --------
    >>> rows = pl.DataFrame({"x": [1, 2, 3, 11, 12, 13], "y": list("aabbbb")})
    >>> rows.mine.predict_out_of_fold(pm.KNN("x", target="y", k=1), folds=6)["prediction"].to_list()
    ['a', 'a', 'a', 'b', 'b', 'b']
    """
    check_integer("folds", folds, minimum=2)
    check_boolean("stratify", stratify)
    check_integer("seed", seed, minimum=0)
    schema, chain = frame.collect_schema(), wrap_last_estimator(steps, target, columns)
    validator = CrossValidator.from_steps("predict_out_of_fold", schema, chain, by)
    outputs = validator.infer_output_dtypes(schema)
    dtype = pl.Schema(outputs)[validator.prediction]
    if is_indexed_bins(dtype) and dtype != schema[validator.target]:
        raise ValueError(
            f'An earlier step bins the target "{validator.target}" differently in each fold. '
            "Bin it before `predict_out_of_fold`, or give `Discretize` explicit edges or `labels`."
        )
    check_name_conflicts(schema, outputs, "Rename it, or pass name= to the predictor")
    callback = partial(_predict_rows, validator, folds, stratify, seed, outputs)
    input_names = list_input_columns(validator.steps, schema)
    return add_columns(
        frame, "predict_out_of_fold", input_names, callback, outputs, by=validator.keys
    )


def _predict_rows(
    validator: CrossValidator,
    fold_count: int,
    stratify: bool,
    seed: int,
    outputs: Dtypes,
    frame: pl.DataFrame,
) -> pl.DataFrame:
    validator = validator.resolve_tasks(frame)
    fold_data = validator.prepare_folds(frame, seed, stratify)
    if fold_data.rows.is_empty():
        return pl.DataFrame(schema=dict(outputs)).clear(frame.height)
    labeled_groups = fold_data.sampler.groups
    labeled_rows = labeled_groups.row_indices.astype(np.int64)
    folds = SPLITTERS["kfold"](fold_data.sampler, ResamplingOptions(fold_count, 0.0))
    fold_count = min(fold_count, int(labeled_groups.sizes.max()))
    predictions = validator.predict_folds(fold_data, folds, fold_count, list(outputs))
    results, order = (
        [predictions["outputs"].struct.unnest()],
        labeled_rows[predictions["row"].to_numpy()],
    )
    if len(labeled_rows) < frame.height:
        unlabeled_rows = np.setdiff1d(np.arange(frame.height), labeled_rows, assume_unique=True)
        result = validator.fit_and_transform(frame[labeled_rows], frame[unlabeled_rows])
        results.append(result[list(outputs)])
        order = np.append(order, unlabeled_rows)
    return pl.concat(results)[np.argsort(order)].cast(pl.Schema(outputs))
