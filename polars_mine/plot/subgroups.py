"""The chart of subgroups."""

import altair as alt
import polars as pl

from polars_mine.core.columns import ColumnNames
from polars_mine.core.validation import check_integer
from polars_mine.plot import text
from polars_mine.plot.figure import (
    BLUE,
    DARK_GRAY,
    GRAY,
    MAX_ROWS,
    Chart,
    Notes,
    check_one_group,
    check_result_columns,
    draw_panels,
    format_count,
    layer_charts,
    select_top_rows,
)

_SIGNIFICANCE_LEVEL = 0.05
_SIGNIFICANCE_LABELS = [f"p < {_SIGNIFICANCE_LEVEL}", "not significant"]


def subgroups(frame: pl.LazyFrame, *, top: int = 20, by: ColumnNames | None = None) -> Chart:
    """Draw the result of `find_subgroups`: each subgroup's target mean against the overall mean.

    Parameters
    ----------
    top
        The number of bars, taken from the top of the frame.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A bar chart, in which a subgroup that is not significant is gray.

    Examples
    --------
    >>> loans = pl.DataFrame({"age": range(20, 36), "late": [True] * 8 + [False] * 8})
    >>> chart = loans.mine.find_subgroups("age", target="late").mine.plot.subgroups()
    >>> chart.data.select("conditions", "text").rows()
    [('age <= 27', '1 (8 rows)')]
    """
    measures = ("count", "target_mean", "p_value")
    source = ".mine.find_subgroups()"
    check_result_columns(frame, "subgroups", source, (*measures, "lift"), ["conditions"])
    check_integer("top", top)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        check_one_group(rows.select("conditions"), "subgroups")
        rows = rows.select("conditions", *measures, "lift", order=-pl.row_index().cast(pl.Int64))
        bars = select_top_rows(rows, "order", min(top, MAX_ROWS), notes, "subgroups")
        labels = [
            f"{text.format_number(mean)} ({format_count(count, 'row')})"
            for mean, count in bars.select("target_mean", "count").iter_rows()
        ]
        is_insignificant = (bars["p_value"] >= _SIGNIFICANCE_LEVEL).cast(pl.UInt32)
        bars = bars.with_columns(
            text=pl.Series(labels),
            significance=pl.Series(_SIGNIFICANCE_LABELS).gather(is_insignificant),
            label_x=pl.col("target_mean").clip(0),
        )
        y_axis = alt.Axis(title="Subgroup", ticks=False, labelLimit=600, maxExtent=620)
        x_axis = alt.Axis(title="Mean of the target", tickCount=6)
        bar = alt.Chart().encode(
            x=alt.X("target_mean:Q", stack=None, axis=x_axis),
            y=alt.Y("conditions:N", sort=None, axis=y_axis),
            tooltip=[
                alt.Tooltip("conditions:N", title="Subgroup"),
                alt.Tooltip("text:N", title="Mean"),
                alt.Tooltip("p_value:Q", title="p-value", format=".2~g"),
            ],
        )
        scale = alt.Scale(domain=_SIGNIFICANCE_LABELS, range=[BLUE, GRAY])
        color = alt.Color("significance:N", scale=scale).legend(title=None, orient="bottom")
        values = bar.mark_text(align="left", dx=3, fontSize=10)
        layers = [
            bar.mark_bar().encode(color=color),
            values.encode(x=alt.X("label_x:Q", axis=x_axis), text="text:N"),
        ]
        overall_means = (bars["target_mean"] / bars["lift"]).drop_nulls().drop_nans()
        if len(overall_means):
            notes.append(
                f"The dashed line is the overall mean, {text.format_number(overall_means[0])}"
            )
            rule = alt.Chart(overall_means[:1].to_frame()).mark_rule(
                color=DARK_GRAY, strokeDash=[5, 3]
            )
            layers.append(rule.encode(x=alt.X("target_mean:Q", axis=x_axis)))
        return layer_charts(bars, *layers, width=300, height=alt.Step(18))

    return draw_panels(
        frame,
        "Subgroups",
        draw_panel,
        required_columns=("conditions", *measures),
        optional_columns=["lift"],
        by=by,
    )
