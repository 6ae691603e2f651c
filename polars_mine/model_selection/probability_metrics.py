"""Scores of class probabilities: ROC AUC, average precision and log loss."""

from collections.abc import Sequence

import polars as pl

PROBABILITY_SCORES = ("roc_auc", "average_precision", "log_loss")

_FOLD_KEYS = ("group", "fold")
_MIN_PROBABILITY = 2.0**-52  # bounds the loss of a row at 36


def count_thresholds(predictions: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    """Count the rows of each class, and of all others, at each probability of that class.

    `predictions` has `keys`, "truth" and "probabilities": a list of "class" and "probability" that
    may omit a class of probability 0. The result has `keys`, "class", "threshold", "positives" and
    "negatives", in descending order of threshold within each class that occurs in "truth".
    """
    class_keys = [*keys, "class"]
    listed_counts = (
        predictions.explode("probabilities")
        .unnest("probabilities")
        .filter(pl.col("probability") != 0)
        .group_by(*class_keys, threshold="probability")
        .agg(
            rows=pl.len().cast(pl.Int64),
            positives=(pl.col("class") == pl.col("truth")).sum().cast(pl.Int64),
        )
    )
    class_totals = (
        predictions.group_by(*keys, pl.col("truth").alias("class"))
        .agg(positives=pl.len().cast(pl.Int64))
        .with_columns(rows=pl.col("positives").sum().over(keys))
    )
    listed_totals = listed_counts.group_by(class_keys).agg(pl.col("rows", "positives").sum())
    zero_counts = class_totals.join(listed_totals, on=class_keys, how="left").select(
        *class_keys,
        pl.lit(0.0).alias("threshold"),
        *(pl.col(name) - pl.col(f"{name}_right").fill_null(0) for name in ("rows", "positives")),
    )
    return (
        pl.concat([listed_counts.join(class_totals, on=class_keys, how="semi"), zero_counts])
        .filter(pl.col("rows") > 0)
        .select(
            *class_keys, "threshold", "positives", negatives=pl.col("rows") - pl.col("positives")
        )
        .sort(*class_keys, "threshold", descending=[False] * len(class_keys) + [True])
    )


def build_area_scores() -> dict[str, pl.Expr]:
    """Return "roc_auc" and "average_precision" of one class's rows of `count_thresholds`."""
    positives, negatives = (pl.col(name).cast(pl.Float64) for name in ("positives", "negatives"))
    true_positives = positives.cum_sum()
    precision = true_positives / (true_positives + negatives.cum_sum())
    ordered_pairs = (negatives * (true_positives - positives / 2)).sum()  # a tie counts as half
    has_negatives = pl.when(negatives.sum() > 0)
    return {
        "roc_auc": has_negatives.then(ordered_pairs / (positives.sum() * negatives.sum())),
        "average_precision": has_negatives.then((positives * precision).sum() / positives.sum()),
    }


def score_probabilities(predictions: pl.LazyFrame, positive: pl.Series | None) -> pl.LazyFrame:
    """Score the non-null columns "truth" and "probabilities" in each group and fold.

    The areas are those of `positive`, or else macro averages over the classes in the fold.
    """
    counts = count_thresholds(predictions.select(*_FOLD_KEYS, "truth", "probabilities"), _FOLD_KEYS)
    losses = -pl.col("threshold").clip(_MIN_PROBABILITY).log() * pl.col("positives")
    class_scores = counts.group_by(*_FOLD_KEYS, "class", maintain_order=True).agg(
        **build_area_scores(), loss=losses.sum(), rows=pl.col("positives").sum()
    )
    areas = pl.col("roc_auc", "average_precision")
    if positive is not None:
        areas = areas.filter(pl.col("class") == pl.lit(positive).first())
    return class_scores.group_by(_FOLD_KEYS).agg(
        areas.mean(), log_loss=pl.col("loss").sum() / pl.col("rows").sum() + 0.0
    )
