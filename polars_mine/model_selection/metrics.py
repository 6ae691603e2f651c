"""Classification and regression scores, and the `confusion` verb."""

import polars as pl

from polars_mine.core.columns import ColumnNames, require_column, resolve_keys, select_column
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.lazy import build_keyed_schema
from polars_mine.core.numeric import is_missing

CLASSIFICATION_SCORES = ("accuracy", "error", "precision", "recall", "f_measure")
REGRESSION_SCORES = ("rmse", "mae")

_FOLD_KEYS = ("group", "fold")


def score_classification(predictions: pl.LazyFrame, positive: pl.Series | None) -> pl.LazyFrame:
    """Score the non-null columns "truth" and "prediction" in each group and fold.

    Precision, recall and F are those of `positive`, or else macro averages over the group's
    classes. A class that has test rows but is never predicted has precision 0.
    """
    is_correct = pl.col("truth") == pl.col("prediction")
    actual_counts = predictions.group_by(*_FOLD_KEYS, label="truth").agg(
        actual=pl.len(), hits=is_correct.sum()
    )
    predicted_counts = predictions.group_by(*_FOLD_KEYS, label="prediction").agg(called=pl.len())
    counts = actual_counts.join(
        predicted_counts, on=[*_FOLD_KEYS, "label"], how="full", coalesce=True
    )
    count_columns = pl.col("hits", "actual", "called")
    true_positive_count, actual_count, predicted_count = (
        pl.col("hits"),
        pl.col("actual"),
        pl.col("called"),
    )
    class_scores = {
        "precision": (true_positive_count / predicted_count).fill_nan(0.0),
        "recall": (true_positive_count / actual_count).fill_nan(None),
        "f_measure": 2 * true_positive_count / (actual_count + predicted_count),
    }
    # Sort by class, so that the rounding of the means is deterministic.
    counts = counts.with_columns(count_columns.fill_null(0).cast(pl.Float64)).sort("label")
    if positive is None:
        pooled_scores = counts.group_by("group", "label", maintain_order=True).agg(
            count_columns.sum()
        )
        pooled_scores = pooled_scores.select("group", "label", **class_scores).with_columns(
            pl.col(*class_scores).sum().over("group").name.suffix("_sum"),
            pl.col(*class_scores).count().over("group").name.suffix("_count"),
        )
        counts = counts.join(pooled_scores, on=["group", "label"], maintain_order="left")
        means = {name: _compute_macro_average(name, score) for name, score in class_scores.items()}
    else:
        is_positive = pl.col("label") == pl.lit(positive).first()
        means = {name: score.filter(is_positive).mean() for name, score in class_scores.items()}
    return counts.group_by(_FOLD_KEYS).agg(
        accuracy=true_positive_count.sum() / actual_count.sum(),
        error=(actual_count.sum() - true_positive_count.sum()) / actual_count.sum(),
        **means,
    )


def _compute_macro_average(name: str, fold_score: pl.Expr) -> pl.Expr:
    """Average a score over all classes of the group, in an aggregation over one fold's classes.

    Where the fold does not define the score of a class, the column `name` supplies it, pooled over
    all folds. Omitting that class would inflate the score of a predictor that misses rare classes.
    """
    class_count = pl.col(f"{name}_count").first()
    absent_sum = pl.col(f"{name}_sum").first() - pl.col(name).filter(fold_score.is_not_null()).sum()
    total = fold_score.sum() + absent_sum * (fold_score.count() < class_count)
    return (total / class_count).clip(0.0, 1.0)


def score_regression(predictions: pl.LazyFrame) -> pl.LazyFrame:
    errors = predictions.select(*_FOLD_KEYS, error=(pl.col("prediction") - pl.col("truth")).abs())
    error = pl.col("error")
    # Dividing by the largest error keeps the squares from overflowing or underflowing.
    rmse = (error / error.max()).pow(2).mean().sqrt().fill_nan(0.0) * error.max()
    return errors.group_by(_FOLD_KEYS).agg(rmse=rmse, mae=error.mean())


@include_parameter_docs()
def confusion(
    frame: pl.LazyFrame,
    truth: str,
    prediction: str = "prediction",
    *,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Count the rows with each pair of true and predicted class.

    Parameters
    ----------
    truth, prediction
        The columns with the true and the predicted classes. Rows that miss either are excluded.
    by

    Returns
    -------
    One row per pair that occurs, ascending: `truth`, `prediction`, `count`, `share_of_truth` and
    `share_of_prediction`. For equal classes, these fractions are the recall and the precision.

    Examples
    --------
    >>> mail = pl.DataFrame(
    ...     {"kind": ["ham", "ham", "spam", "spam"], "prediction": ["ham", "ham", "ham", "spam"]}
    ... )
    >>> mail.mine.confusion("kind")
    shape: (3, 5)
    ┌───────┬────────────┬───────┬────────────────┬─────────────────────┐
    │ truth ┆ prediction ┆ count ┆ share_of_truth ┆ share_of_prediction │
    │ ---   ┆ ---        ┆ ---   ┆ ---            ┆ ---                 │
    │ str   ┆ str        ┆ i64   ┆ f64            ┆ f64                 │
    ╞═══════╪════════════╪═══════╪════════════════╪═════════════════════╡
    │ ham   ┆ ham        ┆ 2     ┆ 1.0            ┆ 0.666667            │
    │ spam  ┆ ham        ┆ 1     ┆ 0.5            ┆ 0.333333            │
    │ spam  ┆ spam       ┆ 1     ┆ 0.5            ┆ 1.0                 │
    └───────┴────────────┴───────┴────────────────┴─────────────────────┘
    """
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    class_columns = {"truth": truth, "prediction": prediction}
    for parameter, name in class_columns.items():
        dtype = require_column(schema, name, parameter)
        if dtype.is_nested() or dtype == pl.Object:
            raise TypeError(
                f'`{parameter}` must contain one class per row, but "{name}" is {dtype}.'
            )
    fraction_columns = {f"share_of_{role}": role for role in class_columns}
    build_keyed_schema(
        schema, keys, dict.fromkeys([*class_columns, "count", *fraction_columns], pl.Null)
    )
    presence_filters = (
        ~is_missing(select_column(name), schema[name]) for name in class_columns.values()
    )
    class_pairs = frame.filter(*presence_filters).select(
        *map(select_column, keys),
        *(select_column(name).alias(role) for role, name in class_columns.items()),
    )
    pair_keys, count = [*map(select_column, keys), *class_columns], pl.col("count")
    return (
        class_pairs.group_by(pair_keys)
        .agg(count=pl.len().cast(pl.Int64))
        .with_columns(
            (count / count.sum().over(*map(select_column, keys), role)).alias(name)
            for name, role in fraction_columns.items()
        )
        .sort(pair_keys, nulls_last=True)
    )
