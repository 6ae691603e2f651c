"""Heatmaps with a number in each cell."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import altair as alt
import polars as pl

from polars_mine.core.columns import ColumnNames
from polars_mine.core.validation import check_integer
from polars_mine.plot import text
from polars_mine.plot.color_scales import compute_legend_ticks
from polars_mine.plot.figure import (
    Chart,
    Notes,
    cast_bins_to_enum,
    check_one_group,
    check_result_columns,
    draw_panels,
    layer_charts,
    select_top_rows,
)
from polars_mine.plot.truncation import (
    MAX_X_LABEL_LENGTH,
    MAX_Y_LABEL_LENGTH,
    build_axis_label_options,
)

ScaleType = Literal["linear", "log"]

DEEP_BLUES = ["#d6e6f4", "#4f9bcb", "#08306b"]
# These two are light enough for black text.
BLUES = ["#f1f6fb", "#4f9bcb"]
BLUE_TO_RED = ["#4f9bcb", "#f7f7f7", "#e0705a"]
_CELL_HEIGHT, _MIN_CELL_WIDTH, _PADDING = 22, 28, 10


class HeatmapAxis(NamedTuple):
    title: str
    labels: Sequence[str]


def draw_heatmap(
    cells: pl.DataFrame,
    rows: HeatmapAxis,
    columns: HeatmapAxis,
    color: alt.Color,
    tooltip: Sequence[alt.Tooltip],
) -> alt.LayerChart:
    """Draw `cells`, which has the columns "row", "column", "text" and the field of `color`."""
    width = max(text.estimate_text_width(cells["text"].drop_nulls()) + _PADDING, _MIN_CELL_WIDTH)
    x_options = text.choose_label_angle(columns.labels, width)
    x_options |= build_axis_label_options(columns.labels, MAX_X_LABEL_LENGTH)
    x_axis = alt.Axis(title=text.escape_label(columns.title), **x_options)
    y_axis = alt.Axis(title=rows.title, **build_axis_label_options(rows.labels, MAX_Y_LABEL_LENGTH))
    base_chart = alt.Chart().encode(
        x=alt.X("column:N", scale=alt.Scale(domain=columns.labels), axis=x_axis),
        y=alt.Y("row:N", scale=alt.Scale(domain=rows.labels), axis=y_axis),
        tooltip=list(tooltip),
    )
    return layer_charts(
        cells,
        base_chart.mark_rect(stroke="white").encode(color=color),
        base_chart.mark_text(fontSize=10).encode(text="text:N"),
        width=alt.Step(width),
        height=alt.Step(_CELL_HEIGHT),
    )


def encode_sequential_color(
    values: pl.Series, title: str, colors: Sequence[str], scale_type: ScaleType, **legend: Any
) -> alt.Color:
    """Encode the field `values.name`, with legend ticks at both limits and the midpoint."""
    low, high = float(values.to_numpy().min()), float(values.to_numpy().max())
    ticks = compute_legend_ticks(low, high, scale_type, is_integer=values.dtype.is_integer())
    return alt.Color(
        f"{values.name}:Q",
        scale=alt.Scale(type=scale_type, range=colors, interpolate="lab", nice=False, zero=False),
        legend=alt.Legend(title=title, gradientLength=120, **ticks, **legend),
    )


def encode_diverging_color(field: str, title: str | list[str], color_limit: float) -> alt.Color:
    """Encode `field` from blue at `-color_limit`, through white, to red at `color_limit`."""
    scale = alt.Scale(
        domain=[-color_limit, 0, color_limit], range=BLUE_TO_RED, interpolate="lab", clamp=True
    )
    return alt.Color(f"{field}:Q", scale=scale, legend=alt.Legend(title=title, gradientLength=100))


def confusion(frame: pl.LazyFrame, *, top: int = 30, by: ColumnNames | None = None) -> Chart:
    """Draw the result of `confusion`: counts, colored by their fraction of the true class.

    Both axes list the same classes, so correct predictions lie on the diagonal.

    Parameters
    ----------
    top
        The maximum number of classes. The most frequent are shown.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A heatmap.

    Examples
    --------
    >>> mail = pl.DataFrame({"kind": ["ham", "spam", "spam"], "prediction": ["ham", "ham", "spam"]})
    >>> mail.mine.confusion("kind").mine.plot.confusion().data.select("row", "column").rows()
    [('ham', 'ham'), ('spam', 'ham'), ('spam', 'spam')]
    """
    sides, numeric_columns = (
        ("truth", "prediction"),
        ("count", "share_of_truth", "share_of_prediction"),
    )
    check_result_columns(frame, "confusion", ".mine.confusion()", numeric_columns, sides)
    check_integer("top", top)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        check_one_group(rows.select(sides), "pairs of classes")
        rows = cast_bins_to_enum(rows)
        side_counts = [rows.select("count", label=side) for side in sides]
        if rows.schema["truth"] != rows.schema["prediction"]:
            common_dtype = _select_common_dtype(rows["truth"], rows["prediction"])
            side_counts = [side.cast({"label": common_dtype}) for side in side_counts]
        sizes = pl.concat(side_counts).group_by("label").sum().sort("label")
        top_classes = select_top_rows(sizes, "count", top, notes, "classes, the most frequent")[
            "label"
        ].sort()
        classes = top_classes.cast(pl.String).to_list()
        row, column = (side["label"].cast(pl.String) for side in side_counts)
        cells = rows.select(*numeric_columns, row=row, column=column).filter(
            pl.col("row").is_in(classes), pl.col("column").is_in(classes)
        )
        cells = cells.with_columns(
            text=pl.Series([f"{n:,}" for n in cells["count"]], dtype=pl.String)
        )
        color = alt.Color(
            "share_of_truth:Q",
            scale=alt.Scale(domain=[0, 1], range=BLUES, interpolate="lab"),
            legend=alt.Legend(title=["Share of the", "true class"], format="%", gradientLength=100),
        )
        tooltip = [
            alt.Tooltip("row:N", title="Truth"),
            alt.Tooltip("column:N", title="Prediction"),
            alt.Tooltip("count:Q", title="Rows", format=","),
            alt.Tooltip("share_of_truth:Q", title="Share of the truth", format=".1%"),
            alt.Tooltip("share_of_prediction:Q", title="Share of the prediction", format=".1%"),
        ]
        return draw_heatmap(
            cells, HeatmapAxis("Truth", classes), HeatmapAxis("Prediction", classes), color, tooltip
        )

    return draw_panels(
        frame, "Confusion matrix", draw_panel, required_columns=(*sides, *numeric_columns), by=by
    )


def _select_common_dtype(*sides: pl.Series) -> pl.DataType:
    """Return a dtype in which equal classes of different dtypes match and others stay distinct."""
    if not all(side.dtype.is_numeric() for side in sides):
        return pl.String()
    has_only_integers = all(
        side.dtype.is_integer() or side.cast(pl.Int128, strict=False).eq_missing(side).all()
        for side in sides
    )
    return pl.Int128() if has_only_integers else pl.Float64()


def correlation(frame: pl.LazyFrame, *, top: int = 25, by: ColumnNames | None = None) -> Chart:
    """Draw the result of `correlation` as a heatmap: blue below zero, and red above.

    A pair with a missing value has an empty cell.

    Parameters
    ----------
    top
        The maximum number of columns. Those with the largest absolute correlation are shown.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A heatmap.

    Examples
    --------
    >>> pairs = pl.DataFrame({"x": [1, 2, 3], "y": [6, 4, 2]}).mine.correlation()
    >>> pairs.mine.plot.correlation().data.select("row", "column", "text").rows()
    [('x', 'x', '1.00'), ('x', 'y', '-1.00'), ('y', 'x', '-1.00'), ('y', 'y', '1.00')]
    """
    measure = "covariance" if "covariance" in frame.collect_schema() else "correlation"
    sides, title = ("left", "right"), measure.capitalize()
    check_result_columns(frame, "correlation", ".mine.correlation()", (measure, "count"), sides)
    check_integer("top", top)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        check_one_group(rows.select(sides), "pairs of columns")
        pairs = rows.select("count", row="left", column="right", value=measure)
        value, is_pair = pl.col("value"), pl.col("row") != pl.col("column")
        axes = []
        for side, side_notes in (("row", notes), ("column", [])):
            strengths = pairs.group_by(side, maintain_order=True).agg(
                tie=value.filter(is_pair).abs().max().fill_null(0)
            )
            description = "columns, those most strongly correlated"
            top_rows = select_top_rows(
                strengths.with_row_index(), "tie", top, side_notes, description
            ).sort("index")
            axes.append(HeatmapAxis("Column", top_rows[side].to_list()))
        cells = pairs.filter(
            value.is_finite(),
            pl.col("row").is_in(axes[0].labels),
            pl.col("column").is_in(axes[1].labels),
        )
        is_bounded = measure == "correlation"
        cell_texts = [f"{x:z.2f}" if is_bounded else text.format_number(x) for x in cells["value"]]
        color_limit = 1.0 if is_bounded else cells.select(value.abs().max()).item() or 1.0
        tooltip = [
            alt.Tooltip("row:N", title="Column"),
            alt.Tooltip("column:N", title="With"),
            alt.Tooltip("value:Q", title=title, format=".4~g"),
            alt.Tooltip("count:Q", title="Rows", format=","),
        ]
        cells = cells.with_columns(text=pl.Series(cell_texts, dtype=pl.String))
        return draw_heatmap(
            cells, axes[0], axes[1], encode_diverging_color("value", title, color_limit), tooltip
        )

    return draw_panels(
        frame,
        f"{title} matrix",
        draw_panel,
        required_columns=sides,
        optional_columns=(measure, "count"),
        by=by,
    )
