"""The `evaluate` and `learning_curve` verbs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.chain import list_input_columns
from polars_mine.core.columns import ColumnNames, ColumnSelection
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.validation import (
    check_boolean,
    check_choice,
    check_integer,
    check_number,
    check_option_applies,
)
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array
from polars_mine.model_selection.cross_validation import CrossValidator, FoldData
from polars_mine.model_selection.external_predictor import CHAIN_PARAMETER_DOCS, wrap_last_estimator
from polars_mine.model_selection.splitters import (
    SPLITTERS,
    Fold,
    ResamplingMethod,
    ResamplingOptions,
    list_kfolds,
    sample_training_rows,
)
from polars_mine.supervised.base import cast_class_label

_OUT_OF_BAG_WEIGHT = 0.632  # about 1 - 1/e, the fraction of rows that occur in a bootstrap sample
_CONVERGENCE_WINDOW = 3
_START_SIZE_RANGE = (16, 1024)
_DEFAULT_DOUBLING_COUNT = 5


@include_parameter_docs(CHAIN_PARAMETER_DOCS)
def evaluate(
    frame: pl.LazyFrame,
    *steps: Any,
    target: str | None = None,
    columns: ColumnSelection | None = None,
    method: ResamplingMethod = "kfold",
    folds: int = 10,
    test_size: float = 1 / 3,
    stratify: bool = True,
    positive: object = None,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Cross-validate a chain that ends in a predictor, refitting every step in each fold.

    Parameters
    ----------
    steps
    target
    columns
    method
        "kfold" tests once on each of `folds` disjoint subsets. "holdout" tests on one random
        sample, and "subsampling" on `folds` of them. "leave_one_out" tests on each row alone.
        "bootstrap" trains on `folds` samples drawn with replacement, and reports 0.632 times the
        out-of-bag score plus 0.368 times the training score of a fit to all rows.
    folds
        The number of folds or samples.
    test_size
        The fraction of rows in each test set of "holdout" and "subsampling".
    stratify
        Preserve the class proportions in every fold. Regression and "bootstrap" ignore it.
    positive
        The class for which precision, recall, F, ROC AUC and average precision are computed. By
        default they are macro averages of each class against the others. A class that is never
        predicted has precision 0. A fold without test rows of a class uses that class's precision,
        recall and F over all folds, and omits it from the other two.
    seed
    by

    Returns
    -------
    One row per fold: `fold`, `n_train`, `n_test`, `n_unpredicted`, and then `accuracy`, `error`,
    `precision`, `recall`, `f_measure`, `roc_auc`, `average_precision` and `log_loss` for
    classification, or `rmse` and `mae` for regression.
    Rows without a target are excluded. Null predictions count in `n_unpredicted`, not in scores.

    Examples
    --------
    >>> rows = pl.DataFrame({"x": [1, 2, 3, 4, 11, 12, 13, 14], "y": list("aaaabbbb")})
    >>> scores = rows.mine.evaluate(pm.DecisionTree("x", target="y"), folds=2)
    >>> scores.select("fold", "n_train", "n_test", "accuracy", "f_measure")
    shape: (2, 5)
    ┌──────┬─────────┬────────┬──────────┬───────────┐
    │ fold ┆ n_train ┆ n_test ┆ accuracy ┆ f_measure │
    │ ---  ┆ ---     ┆ ---    ┆ ---      ┆ ---       │
    │ u32  ┆ i64     ┆ i64    ┆ f64      ┆ f64       │
    ╞══════╪═════════╪════════╪══════════╪═══════════╡
    │ 0    ┆ 4       ┆ 4      ┆ 1.0      ┆ 1.0       │
    │ 1    ┆ 4       ┆ 4      ┆ 1.0      ┆ 1.0       │
    └──────┴─────────┴────────┴──────────┴───────────┘
    """
    check_choice("method", method, SPLITTERS)
    check_integer("folds", folds, minimum=2 if method == "kfold" else 1)
    check_number("test_size", test_size, above=0, below=1)
    check_boolean("stratify", stratify)
    check_integer("seed", seed, minimum=0)
    for option, value, default, methods in (
        ("folds", folds, 10, ("kfold", "subsampling", "bootstrap")),
        ("test_size", test_size, 1 / 3, ("holdout", "subsampling")),
        ("seed", seed, 0, ("kfold", "holdout", "subsampling", "bootstrap")),
    ):
        requires = "method=" + " or ".join(f'"{name}"' for name in methods)
        check_option_applies(
            option, value, default=default, applies=method in methods, requires=requires
        )
    schema = frame.collect_schema()
    validator = CrossValidator.from_steps(
        "evaluate", schema, wrap_last_estimator(steps, target, columns), by
    )
    if positive is not None:
        if not validator.is_classifier:
            raise ValueError(
                f'`positive` requires classes, but "{validator.target}" is a regression target. '
                'Set task="classify" on the last step if its values are classes.'
            )
        validator = replace(
            validator,
            positive_class=cast_class_label(positive, schema[validator.target], "positive"),
        )
    count_dtypes = {"fold": pl.UInt32} | dict.fromkeys(
        ["n_train", "n_test", "n_unpredicted"], pl.Int64
    )
    result_schema = build_keyed_schema(
        schema, validator.keys, count_dtypes | dict.fromkeys(validator.score_names, pl.Float64)
    )
    callback = partial(
        _compute_fold_scores,
        validator,
        method,
        ResamplingOptions(folds, test_size),
        stratify,
        seed,
        result_schema,
    )
    return map_frame(
        frame,
        "evaluate",
        list_input_columns(validator.steps, schema),
        callback,
        result_schema,
        by=validator.keys,
    )


def _compute_fold_scores(
    validator: CrossValidator,
    method: ResamplingMethod,
    options: ResamplingOptions,
    stratify: bool,
    seed: int,
    schema: pl.Schema,
    frame: pl.DataFrame,
) -> pl.DataFrame:
    validator = validator.resolve_tasks(frame)
    fold_data = validator.prepare_folds(frame, seed, stratify)
    if fold_data.rows.is_empty():
        return pl.DataFrame(schema=schema)
    target, positive = fold_data.rows[validator.target], validator.positive_class
    if positive is not None and not (target == positive).any():
        raise ValueError(
            f'`positive` is {positive.item()!r}, which does not occur in "{target.name}". '
            f"Its classes include {target.unique().sort().head(10).to_list()}."
        )
    row_count = int(fold_data.sampler.groups.sizes.max())
    fold_counts = {
        "leave_one_out": row_count,
        "holdout": 1,
        "kfold": min(options.fold_count, row_count),
    }
    fold_count = fold_counts.get(method, options.fold_count)
    scores = validator.score_folds(
        fold_data, SPLITTERS[method](fold_data.sampler, options), fold_count
    )
    if method == "bootstrap":
        all_rows = np.arange(fold_data.rows.height)
        training_scores = validator.score_folds(fold_data, [Fold(all_rows, all_rows)], 1)
        aligned_scores = scores.select("group").join(
            training_scores, on="group", how="left", maintain_order="left"
        )
        scores = scores.with_columns(
            aligned_scores[name] + _OUT_OF_BAG_WEIGHT * (scores[name] - aligned_scores[name])
            for name in validator.score_names
        )
    return _attach_group_keys(fold_data, scores)


def _attach_group_keys(fold_data: FoldData, table: pl.DataFrame) -> pl.DataFrame:
    return prepend_group_keys(
        fold_data.sampler.groups.keys, table["group"].to_numpy(), table.drop("group")
    )


class LearningCurveOptions(NamedTuple):
    start_size: int | None
    growth_factor: float
    tolerance: float | None
    fold_count: int
    seed: int


@include_parameter_docs(CHAIN_PARAMETER_DOCS)
def learning_curve(
    frame: pl.LazyFrame,
    *steps: Any,
    target: str | None = None,
    columns: ColumnSelection | None = None,
    start: int | None = None,
    factor: float = 2.0,
    tolerance: float | None = 0.01,
    folds: int = 5,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Cross-validate on growing training samples, until the score converges or all rows are used.

    Parameters
    ----------
    steps
    target
    columns
    start
        The first sample size. The default is 1/32 of the training rows, clipped to [16, 1024].
    factor
        The ratio of each sample size to the previous one.
    tolerance
        Stop when the accuracies of three consecutive sizes differ by at most this, or their RMSEs
        by at most this fraction. None continues to the full size. Each group stops independently.
    folds
        The number of stratified folds. All sizes use the same test rows.
    seed
    by

    Returns
    -------
    One row per size: `n_train`, the mean of each score of `evaluate` over the folds, `std` (of the
    accuracy or RMSE), and `levelled` (whether `tolerance` was met). Rows without a target are
    excluded.

    Examples
    --------
    >>> rows = pl.DataFrame({"x": [0, 1] * 500}).with_columns(y=pl.col("x") == 1)
    >>> curve = rows.mine.learning_curve(pm.DecisionTree("x", target="y"))
    >>> curve.select("n_train", "accuracy", "levelled")
    shape: (3, 3)
    ┌─────────┬──────────┬──────────┐
    │ n_train ┆ accuracy ┆ levelled │
    │ ---     ┆ ---      ┆ ---      │
    │ i64     ┆ f64      ┆ bool     │
    ╞═════════╪══════════╪══════════╡
    │ 25      ┆ 1.0      ┆ false    │
    │ 50      ┆ 1.0      ┆ false    │
    │ 100     ┆ 1.0      ┆ true     │
    └─────────┴──────────┴──────────┘
    """
    check_integer("start", start, optional=True)
    check_number("factor", factor, above=1)
    check_number("tolerance", tolerance, minimum=0, optional=True)
    check_integer("folds", folds, minimum=2)
    check_integer("seed", seed, minimum=0)
    schema = frame.collect_schema()
    validator = CrossValidator.from_steps(
        "learning_curve", schema, wrap_last_estimator(steps, target, columns), by
    )
    scores = dict.fromkeys([*validator.score_names, "std"], pl.Float64)
    outputs = {"n_train": pl.Int64, **scores, "levelled": pl.Boolean}
    result_schema = build_keyed_schema(schema, validator.keys, outputs)
    callback = partial(
        _compute_learning_curve,
        validator,
        LearningCurveOptions(start, factor, tolerance, folds, seed),
        result_schema,
    )
    return map_frame(
        frame,
        "learning_curve",
        list_input_columns(validator.steps, schema),
        callback,
        result_schema,
        by=validator.keys,
    )


def _compute_learning_curve(
    validator: CrossValidator, options: LearningCurveOptions, schema: pl.Schema, frame: pl.DataFrame
) -> pl.DataFrame:
    validator = validator.resolve_tasks(frame)
    fold_data = validator.prepare_folds(frame, options.seed)
    group_sizes = fold_data.sampler.groups.sizes
    # The size of the smallest training set of each group.
    max_train_sizes = group_sizes - -(-group_sizes // options.fold_count)
    if not max_train_sizes.any():
        return pl.DataFrame(schema=schema)
    folds = list_kfolds(fold_data.sampler, options.fold_count)
    start_sizes = (
        (max_train_sizes >> _DEFAULT_DOUBLING_COUNT).clip(*_START_SIZE_RANGE)
        if options.start_size is None
        else options.start_size
    )
    train_sizes = np.minimum(start_sizes, max_train_sizes)  # zero once a group has stopped
    curve_points, score_history = [], []
    while train_sizes.any():
        curve_point = _score_training_size(validator, fold_data, folds, train_sizes)
        group_ids, latest_scores = (
            curve_point["group"].to_numpy(),
            np.full(len(group_sizes), np.nan),
        )
        latest_scores[group_ids] = curve_point[validator.score_names[0]].to_numpy()
        score_history.append(latest_scores)
        has_converged = _has_converged(
            score_history, options.tolerance, is_relative=not validator.is_classifier
        )
        curve_points.append(curve_point.with_columns(levelled=has_converged[group_ids]))
        next_sizes = np.ceil(
            np.minimum(train_sizes * float(options.growth_factor), max_train_sizes)
        ).astype(np.int64)
        train_sizes = np.where(has_converged | (train_sizes == max_train_sizes), 0, next_sizes)
    return _attach_group_keys(fold_data, pl.concat(curve_points).sort("group", "n_train"))


def _score_training_size(
    validator: CrossValidator, fold_data: FoldData, folds: Sequence[Fold], train_sizes: Int64Array
) -> pl.DataFrame:
    is_active = train_sizes[fold_data.sampler.groups.ids] > 0
    subsampled_folds = (
        Fold(
            sample_training_rows(fold_data.sampler, fold.train, train_sizes, fold_index + 1),
            fold.test[is_active[fold.test]],
        )
        for fold_index, fold in enumerate(folds)
    )
    grouped_scores = validator.score_folds(fold_data, subsampled_folds, len(folds)).group_by(
        "group", maintain_order=True
    )
    score_std = pl.col(validator.score_names[0]).std()
    return grouped_scores.agg(
        pl.col("n_train").first(), pl.col(validator.score_names).mean(), std=score_std
    )


def _has_converged(
    score_history: Sequence[Float64Array], tolerance: float | None, is_relative: bool
) -> BoolArray:
    if tolerance is None or len(score_history) < _CONVERGENCE_WINDOW:
        return np.zeros(len(score_history[-1]), np.bool_)
    score_range = np.ptp(score_history[-_CONVERGENCE_WINDOW:], axis=0)
    has_converged: BoolArray = score_range <= tolerance * (
        score_history[-1] if is_relative else 1.0
    )
    return has_converged
