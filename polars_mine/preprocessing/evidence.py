"""Binary targets, and the weight of evidence of a set of rows."""

import polars as pl

from polars_mine.core.encoding import cast_text_to_string
from polars_mine.kernels.preprocessing.optimal_bins import PURE_BIN_PSEUDOCOUNT
from polars_mine.supervised.base import cast_class_label

POSITIVE_PARAMETER_DOCS = {
    "positive": "The class of `target` that counts as the event, against all others. The default "
    'for two classes is the greater one: True, 1, or "yes" rather than "no".'
}


def is_class_dtype(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and dtype != pl.Object


def find_events(target: pl.Series, positive: object) -> pl.Series | None:
    """Return whether each row has the positive class, with null where `target` is missing.

    Return None for more than two classes without `positive`.
    """
    labels = target.alias("").fill_nan(None) if target.dtype.is_float() else target.alias("")
    if positive is not None:
        is_event = labels == cast_class_label(positive, labels.dtype, "positive")
        if is_event.count() and not is_event.any():
            raise ValueError(
                f'`positive` is {positive!r}, which does not occur in "{target.name}". '
                f"Its classes include {labels.drop_nulls().unique().sort().head(10).to_list()}."
            )
        return is_event
    if labels.dtype == pl.Boolean:
        return labels
    if not labels.count():
        return pl.Series(dtype=pl.Boolean).clear(len(labels))
    classes = labels.unique().drop_nulls()
    if len(classes) > 2:
        return None
    if labels.dtype.is_numeric() and classes.cast(pl.Float64).is_in([0.0, 1.0]).all():
        return labels == 1
    return labels == classes[cast_text_to_string(classes).arg_sort().tail(1)]


def require_events(target: pl.Series, positive: object, operation: str) -> pl.Series:
    """Like `find_events`, but raise for more than two classes, which `operation` cannot use."""
    if (is_event := find_events(target, positive)) is None:
        class_count = target.alias("").drop_nulls().n_unique()
        raise ValueError(
            f'{operation} requires two classes, but the target "{target.name}" has '
            f"{class_count:,} distinct values. Pass `positive` to compare one class with the "
            "others, or derive a Boolean target."
        )
    return is_event


def compute_evidence(
    count: pl.Expr, event_count: pl.Expr, total_count: pl.Expr, total_event_count: pl.Expr
) -> tuple[pl.Expr, pl.Expr]:
    """Return the weight of evidence and the information value of each bin.

    Both are 0 for an empty bin, and null if the totals have only one class.
    """
    pseudocount = ((event_count == 0) | (event_count == count)) * PURE_BIN_PSEUDOCOUNT
    event_share = (event_count + pseudocount) / total_event_count
    non_event_share = (count - event_count + pseudocount) / (total_count - total_event_count)
    has_both_classes = total_event_count.is_between(0, total_count, closed="none")
    woe = pl.when(count > 0).then((event_share / non_event_share).log()).otherwise(0.0)
    information_value = ((event_share - non_event_share) * woe).abs()
    return pl.when(has_both_classes).then(woe), pl.when(has_both_classes).then(information_value)
