"""The chart of rules over periods."""

import altair as alt
import polars as pl

from polars_mine.core.columns import ColumnNames, require_column, select_column, to_name_tuple
from polars_mine.core.validation import check_integer, check_number
from polars_mine.patterns.formatting import format_items
from polars_mine.patterns.rules.rule_set import SIDES
from polars_mine.plot import text
from polars_mine.plot.color_scales import PALETTE
from polars_mine.plot.figure import (
    MAX_ROWS,
    WIDTH,
    Chart,
    Notes,
    check_one_group,
    check_result_columns,
    draw_panels,
    layer_charts,
)

_NUMERIC_COLUMNS = ("confidence", "antecedent_count", "confidence_change", "p_value")


def trend(
    frame: pl.LazyFrame,
    *,
    top: int = 6,
    alpha: float = 0.05,
    period: str | None = None,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the confidence by period of the rules that changed most, from `compare_rules`.

    Parameters
    ----------
    top
        The number of rules: those with the lowest `p_value`, and then the largest change.
    alpha
        A change with a `p_value` of at most this is marked by a triangle that shows its direction.
    period
        The column of periods. By default it is the one before `antecedent`.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A line for each rule.

    Examples
    --------
    >>> rules = pl.DataFrame({"antecedent": [["tea"]], "consequent": [["milk"]]})
    >>> carts = pl.DataFrame({"month": [6, 7] * 5, "items": [["tea", "milk"], ["tea"]] * 5})
    >>> chart = carts.mine.compare_rules(rules, period="month").mine.plot.trend()
    >>> chart.data.select("rule", "period", "confidence", "shape").rows()
    [('tea → milk', '6', 1.0, 'circle'), ('tea → milk', '7', 0.0, 'triangle-down')]
    """
    check_result_columns(frame, "trend", ".mine.compare_rules()", _NUMERIC_COLUMNS, SIDES)
    check_integer("top", top)
    check_number("alpha", alpha, above=0, maximum=1)
    schema = frame.collect_schema()
    leading_names = schema.names()[: schema.names().index("antecedent")]
    candidates = [name for name in leading_names if name not in to_name_tuple(by)]
    if period is None and not candidates:
        raise ValueError("No column before `antecedent` holds the periods. Pass `period`.")
    period_name = candidates[-1] if period is None else period
    require_column(schema, period_name, "period")
    antecedent, consequent = (format_items(side, schema[side]) for side in SIDES)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        table = rows.select(
            pl.col(_NUMERIC_COLUMNS).cast(pl.Float64).fill_nan(None),
            rule=antecedent + " → " + consequent,
            period=select_column(period_name),
        )
        check_one_group(table.select("rule", "period"), "rules of a period")
        return _draw_lines(
            table.sort("period", maintain_order=True), period_name, top, alpha, notes
        )

    return draw_panels(
        frame,
        "Rule trends",
        draw_panel,
        required_columns=(*SIDES, period_name),
        optional_columns=_NUMERIC_COLUMNS,
        by=by,
    )


def _draw_lines(table: pl.DataFrame, period: str, top: int, alpha: float, notes: Notes) -> Chart:
    change, periods = pl.col("confidence_change"), table["period"].unique(maintain_order=True)
    ranking = table.group_by("rule", maintain_order=True).agg(pl.min("p_value"), change.abs().max())
    ranking = ranking.sort("p_value", -change, nulls_last=True, maintain_order=True)
    rule_names = ranking["rule"].head(min(top, MAX_ROWS))
    if len(rule_names) < ranking.height:
        notes.append(
            f"Shows {len(rule_names):,} of {ranking.height:,} rules, the lowest in p-value"
        )
    if len(periods) > (max_period_count := MAX_ROWS // len(rule_names)):
        notes.append(f"Shows the last {max_period_count:,} of {len(periods):,} periods")
        periods = periods.tail(max_period_count)
    notes.append(f"A triangle marks a rise or a fall with a p-value of at most {alpha:g}")

    labels = pl.col("period").cast(pl.String)
    if periods.dtype == pl.Datetime and (periods.dt.truncate("1d") == periods).all():
        labels = pl.col("period").dt.date().cast(pl.String)
    elif periods.dtype == pl.Duration:
        labels = pl.col("period").dt.to_string("polars")
    triangle = pl.when(change > 0).then(pl.lit("triangle-up")).otherwise(pl.lit("triangle-down"))
    is_significant = pl.col("p_value") <= alpha
    points = table.filter(
        pl.col("rule").is_in(rule_names.implode()), pl.col("period").is_in(periods.implode())
    ).with_columns(
        period=labels,
        shape=pl.when(is_significant).then(triangle).otherwise(pl.lit("circle")),
        size=pl.when(is_significant).then(130).otherwise(25),
    )
    period_labels = points["period"].unique(maintain_order=True)
    label_options = text.choose_label_angle(period_labels, WIDTH / len(period_labels))
    x_axis = alt.Axis(title=text.escape_label(period), labelOverlap=True, **label_options)
    color_scale = alt.Scale(domain=rule_names.to_list(), range=list(PALETTE))
    legend = alt.Legend(title="Rule", orient="bottom", direction="vertical", labelLimit=0)
    base = alt.Chart().encode(
        x=alt.X("period:O", sort=None, axis=x_axis),
        y=alt.Y("confidence:Q", title="Confidence"),
        color=alt.Color("rule:N", scale=color_scale, legend=legend),
    )
    markers = base.mark_point(filled=True, opacity=1).encode(
        shape=alt.Shape("shape:N", scale=None),
        size=alt.Size("size:Q", scale=None),
        tooltip=[
            alt.Tooltip("rule:N", title="Rule"),
            text.build_tooltip("period:N", period),
            alt.Tooltip("antecedent_count:Q", title="Baskets with the antecedent", format=","),
            alt.Tooltip("confidence:Q", title="Confidence", format=".3~g"),
            alt.Tooltip("confidence_change:Q", title="Change", format="+.3~g"),
            alt.Tooltip("p_value:Q", title="p-value", format=".2~g"),
        ],
    )
    return layer_charts(points, base.mark_line(), markers)
