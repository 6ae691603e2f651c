"""The chart of the target in each bin of a `Discretize` model."""

import altair as alt
import polars as pl

from polars_mine.core.columns import ColumnNames
from polars_mine.plot import text
from polars_mine.plot.figure import (
    BLUE,
    DARK_GRAY,
    RED,
    WIDTH,
    Chart,
    Notes,
    check_one_group,
    check_result_columns,
    draw_panels,
    layer_charts,
)

_NUMERIC_COLUMNS = ("count", "event_rate", "woe", "information_value")
_MAX_LINE_COUNT = 120
_LINE_HEIGHT = 16  # pixels


def bins(frame: pl.LazyFrame, *, by: ColumnNames | None = None) -> Chart:
    """Draw the summary of a `Discretize` model with a `target`: each bin's weight of evidence.

    The columns come in descending order of information value. Filter the summary to draw fewer.

    Parameters
    ----------
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A bar chart with one line per bin, which also shows its event rate and row count.

    Examples
    --------
    >>> loans = pl.DataFrame({"age": range(8), "bad": [1, 1, 0, 1, 0, 0, 1, 0]})
    >>> summary = loans.mine.fit(pm.Discretize("age", bins=[4], target="bad")).summary()
    >>> summary.mine.plot.bins().data["rate_text"].to_list()
    ['75.0% of 4', '25.0% of 4']
    """
    source = ".mine.fit(pm.Discretize(..., target=...)).summary()"
    check_result_columns(frame, "bins", source, _NUMERIC_COLUMNS, ("column", "bin", "label"))

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        check_one_group(rows.select("column", "bin"), "bins")
        table = rows.with_columns(total=pl.col("information_value").sum().over("column")).sort(
            "total", "column", "bin", descending=[True, False, False], nulls_last=True
        )
        if table.height > _MAX_LINE_COUNT:
            notes.append(f"Shows {_MAX_LINE_COUNT} of {table.height:,} bins")
        table = table.head(_MAX_LINE_COUNT)
        rate_texts = [
            "no rows" if rate is None else f"{rate:.1%} of {count:,}"
            for rate, count in table.select("event_rate", "count").iter_rows()
        ]
        table = table.select(
            "column",
            "total",
            *_NUMERIC_COLUMNS,
            label=pl.col("label").fill_null("missing"),
            rate_text=pl.Series(rate_texts),
            y=pl.int_range(pl.len()) + 1.5 * pl.col("column").rle_id() + 1,  # after each heading
        )
        headings = table.unique("column", keep="first", maintain_order=True)
        heading_texts = [
            f"{name} (information value {total:.3f})"
            for name, total in headings.select("column", "total").iter_rows()
        ]
        headings = headings.select(y=pl.col("y") - 1, heading=pl.Series(heading_texts))
        axis = text.build_labeled_axis(
            table["y"].to_list(), table["label"].to_list(), "Bin", labelLimit=260
        )
        line_count = table["y"][-1] + 1.5
        y = alt.Y("y:Q", axis=axis, scale=alt.Scale(domain=[line_count - 0.75, -0.75], nice=False))
        bars = (
            alt.Chart()
            .mark_bar(orient="horizontal", size=_LINE_HEIGHT - 4)
            .encode(
                x=alt.X("woe:Q", title="Weight of evidence", stack=None),
                y=y,
                color=alt.condition("datum.woe > 0", alt.value(RED), alt.value(BLUE)),
                tooltip=[
                    alt.Tooltip("column:N", title="Column"),
                    alt.Tooltip("label:N", title="Bin"),
                    alt.Tooltip("count:Q", title="Rows", format=","),
                    alt.Tooltip("event_rate:Q", title="Event rate", format=".2%"),
                    alt.Tooltip("woe:Q", title="Weight of evidence", format=".3f"),
                    alt.Tooltip("information_value:Q", title="Information value", format=".4f"),
                ],
            )
        )
        rates = alt.Chart().mark_text(x=WIDTH + 8, align="left", fontSize=10, color=DARK_GRAY)
        titles = alt.Chart(headings).mark_text(x=4, align="left", fontWeight="bold")
        notes.append("On the right, the event rate and the row count")
        layers = (bars, rates.encode(y=y, text="rate_text:N"), titles.encode(y=y, text="heading:N"))
        return layer_charts(table, *layers, height=round(_LINE_HEIGHT * line_count))

    optional_columns = ("bin", "label", *_NUMERIC_COLUMNS)
    return draw_panels(
        frame,
        "Weight of evidence by bin",
        draw_panel,
        required_columns=("column", "woe"),
        optional_columns=optional_columns,
        by=by,
    )
