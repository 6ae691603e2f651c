"""ROC and precision-recall curves."""

from typing import NamedTuple

import altair as alt
import numpy as np
import polars as pl

from polars_mine.core.columns import ColumnNames, check_dtypes, require_column
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.model_selection.probability_metrics import build_area_scores, count_thresholds
from polars_mine.plot import text
from polars_mine.plot.color_scales import PALETTE
from polars_mine.plot.figure import (
    GRAY,
    HEIGHT,
    MAX_ROWS,
    Chart,
    Notes,
    draw_panels,
    layer_charts,
    select_top_rows,
)
from polars_mine.preprocessing.evidence import find_events, is_class_dtype, require_events
from polars_mine.supervised.base import cast_class_label

_CURVE_PARAMETER_DOCS = {
    "truth": "The column of true classes. Rows that miss it or `probability` are omitted.",
    "probability": "The list that a predictor adds with `probabilities=True`, or a numeric column "
    "that is higher for the class `positive`.",
    "positive": "The class to draw, against all others. The default for two classes is the greater "
    "one. With more, the list gives a curve for each class.",
    "by": "Draw one panel per group.",
}
_MAX_CURVE_COUNT = 8
_GRID_SIZE = MAX_ROWS // _MAX_CURVE_COUNT // 2 - 2  # cells per axis; each keeps one point

_TRUE_POSITIVES, _FALSE_POSITIVES = pl.col("positives").cum_sum(), pl.col("negatives").cum_sum()
_RECALL = _TRUE_POSITIVES / pl.col("positives").sum()


class _CurveType(NamedTuple):
    title: str
    x_title: str
    y_title: str
    x: pl.Expr
    y: pl.Expr
    score: str  # of `build_area_scores`
    score_title: str


_ROC = _CurveType(
    "ROC curve",
    "False positive rate",
    "True positive rate",
    _FALSE_POSITIVES / pl.col("negatives").sum(),
    _RECALL,
    "roc_auc",
    "AUC",
)
_PRECISION_RECALL = _CurveType(
    "Precision-recall curve",
    "Recall",
    "Precision",
    _RECALL,
    _TRUE_POSITIVES / (_TRUE_POSITIVES + _FALSE_POSITIVES),
    "average_precision",
    "AP",
)


@include_parameter_docs(_CURVE_PARAMETER_DOCS)
def roc(
    frame: pl.LazyFrame,
    truth: str,
    probability: str = "prediction_probabilities",
    *,
    positive: object = None,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the true positive rate against the false positive rate, at every threshold.

    Parameters
    ----------
    truth
    probability
    positive
    by

    Returns
    -------
    Chart
        A line chart, with the area under each curve in the legend.

    Examples
    --------
    >>> rows = pl.DataFrame({"bad": [0, 0, 1, 1], "risk": [0.1, 0.4, 0.35, 0.8]})
    >>> rows.mine.plot.roc("bad", "risk").data["curve"][0]
    '1 (AUC 0.750)'
    """
    return _draw_curves(_ROC, frame, truth, probability, positive, by)


@include_parameter_docs(_CURVE_PARAMETER_DOCS)
def precision_recall(
    frame: pl.LazyFrame,
    truth: str,
    probability: str = "prediction_probabilities",
    *,
    positive: object = None,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw precision against recall, at every threshold.

    Parameters
    ----------
    truth
    probability
    positive
    by

    Returns
    -------
    Chart
        A step chart, with each curve's average precision in the legend.

    Examples
    --------
    >>> rows = pl.DataFrame({"bad": [0, 0, 1, 1], "risk": [0.1, 0.4, 0.35, 0.8]})
    >>> rows.mine.plot.precision_recall("bad", "risk").data["curve"][0]
    '1 (AP 0.833)'
    """
    return _draw_curves(_PRECISION_RECALL, frame, truth, probability, positive, by)


def _is_probability_dtype(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
        return [field.name for field in dtype.inner.fields] == ["class", "probability"]
    return dtype.is_numeric()


def _draw_curves(
    curve_type: _CurveType,
    frame: pl.LazyFrame,
    truth: str,
    probability: str,
    positive: object,
    by: ColumnNames | None,
) -> Chart:
    schema = frame.collect_schema()
    dtype = require_column(schema, truth, "truth")
    check_dtypes(schema, [truth], is_class_dtype, requirement="`truth` requires one class per row")
    if probability == "prediction_probabilities" and probability not in schema:
        raise ValueError(
            'This frame has no column "prediction_probabilities". Predict with '
            "`probabilities=True`, or pass a numeric column as `probability`."
        )
    require_column(schema, probability, "probability")
    requirement = "`probability` requires numbers, or a predictor's list of probabilities"
    check_dtypes(schema, [probability], _is_probability_dtype, requirement=requirement)
    if positive is not None:
        cast_class_label(positive, dtype, "positive")

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        counts = _count_class_thresholds(rows[truth], rows[probability], positive)
        scores = counts.group_by("class", maintain_order=True).agg(
            score=build_area_scores()[curve_type.score],
            size=pl.col("positives").sum(),
        )
        if (scores := scores.drop_nulls()).is_empty():
            notes.append("A curve requires rows of two classes")
        scores = select_top_rows(scores, "size", _MAX_CURVE_COUNT, notes, "classes, the largest")
        names = [
            f"{label} ({curve_type.score_title} {score:.3f})"
            for label, score, _ in scores.iter_rows()
        ]
        curves = scores.with_columns(
            curve=pl.Series(names, dtype=pl.String), base_rate=pl.col("size") / rows.height
        )
        points = _build_points(curve_type, counts.join(curves, on="class", maintain_order="left"))
        return _draw_lines(curve_type, points, names, truth, notes)

    return draw_panels(
        frame, curve_type.title, draw_panel, required_columns=(truth, probability), by=by
    )


def _count_class_thresholds(
    truth: pl.Series, probability: pl.Series, positive: object
) -> pl.DataFrame:
    """Return `count_thresholds` for the classes to draw."""
    labels = truth.alias("class")
    if (
        positive is not None
        and not (labels == cast_class_label(positive, truth.dtype, "positive")).any()
    ):
        labels, truth = labels.clear(), truth.clear()  # this group has no curve
        probability = probability.clear()
    if probability.dtype.is_numeric():
        is_event = require_events(truth, positive, "A numeric `probability`")
        counts = (
            pl.DataFrame({"threshold": probability, "is_event": is_event})
            .group_by("threshold")
            .agg(
                positives=pl.col("is_event").sum().cast(pl.Int64),
                negatives=(~pl.col("is_event")).sum().cast(pl.Int64),
            )
        )
        event_class = labels.filter(is_event).head(1).to_frame()
        return event_class.join(counts, how="cross").sort("threshold", descending=True)
    predictions = pl.LazyFrame({"truth": truth, "probabilities": probability}).with_columns(key=0)
    counts = count_thresholds(predictions, ["key"]).collect()
    if (events := find_events(truth, positive)) is None:
        return counts
    return counts.filter(pl.col("class").is_in(labels.filter(events).head(1).implode()))


def _build_points(curve_type: _CurveType, counts: pl.DataFrame) -> pl.DataFrame:
    """Return each curve's points in order, with at most one for each step of a grid."""
    points = counts.select(
        "curve",
        "base_rate",
        pl.col("threshold").cast(pl.Float64),
        x=curve_type.x.over("curve"),
        y=curve_type.y.over("curve"),
    )
    recall, progress = (
        (pl.col("y"), pl.col("x"))
        if curve_type is _ROC
        else (pl.col("x"), 1 - pl.col("y").cum_min().over("curve"))
    )
    cell = (recall * _GRID_SIZE).floor() + (progress * _GRID_SIZE).floor()
    points = points.filter(pl.struct("curve", cell.alias("cell")).is_last_distinct())
    origins = points.unique("curve", keep="first", maintain_order=True).with_columns(
        x=0.0,
        y=pl.lit(0.0) if curve_type is _ROC else pl.col("y"),
        threshold=pl.lit(None, pl.Float64),
    )
    finite_threshold = pl.col("threshold").replace([-np.inf, np.inf], None)
    return pl.concat([origins, points]).with_columns(finite_threshold).with_row_index("order")


def _draw_lines(
    curve_type: _CurveType, points: pl.DataFrame, names: list[str], truth: str, notes: Notes
) -> Chart:
    unit_scale = alt.Scale(domain=[0, 1])
    x = alt.X("x:Q", title=curve_type.x_title, scale=unit_scale)
    y = alt.Y("y:Q", title=curve_type.y_title, scale=unit_scale)
    color = alt.Color(
        "curve:N",
        title=text.escape_label(truth),
        scale=alt.Scale(domain=names, range=list(PALETTE)),
    )
    curves = alt.Chart().encode(x=x, y=y, color=color.legend(labelLimit=260))
    lines = curves.mark_line(interpolate="linear" if curve_type is _ROC else "step-before").encode(
        order="order:Q"
    )
    markers = curves.mark_circle(opacity=0, size=80).encode(
        tooltip=[
            alt.Tooltip("threshold:Q", title="Threshold", format=".4~g"),
            alt.Tooltip("x:Q", title=curve_type.x_title, format=".3f"),
            alt.Tooltip("y:Q", title=curve_type.y_title, format=".3f"),
        ]
    )
    notes.append("A dashed line is a random ranking")
    if curve_type is _ROC:
        chance = pl.DataFrame({"x": [0, 1], "y": [0, 1], "curve": ""})
    else:
        rates = points.select("curve", y="base_rate").unique(maintain_order=True)
        chance = rates.join(pl.DataFrame({"x": [0, 1]}), how="cross", maintain_order="left_right")
    baseline = (
        alt.Chart(chance)
        .mark_line(color=GRAY, strokeDash=[5, 3])
        .encode(x=x, y=y, detail="curve:N")
    )
    return layer_charts(points, baseline, lines, markers, width=HEIGHT)
