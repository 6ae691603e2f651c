"""Charts of itemsets, sequential patterns and rules."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import altair as alt
import numpy as np
import polars as pl

from polars_mine.core.columns import ColumnNames, check_dtypes, require_column
from polars_mine.core.validation import (
    check_boolean,
    check_choice,
    check_integer,
    check_option_applies,
)
from polars_mine.patterns.rules.contingency import COUNT_COLUMNS
from polars_mine.patterns.rules.families import summarize_rules
from polars_mine.patterns.rules.rule_set import SIDES
from polars_mine.plot import text
from polars_mine.plot.figure import (
    BLUE,
    HEIGHT,
    MAX_ROWS,
    WIDTH,
    Chart,
    Notes,
    check_one_group,
    check_result_columns,
    draw_panels,
    layer_charts,
    select_top_rows,
)
from polars_mine.plot.heatmaps import HeatmapAxis, ScaleType, draw_heatmap, encode_sequential_color
from polars_mine.plot.network import draw_network
from polars_mine.plot.truncation import MAX_Y_LABEL_LENGTH, build_axis_label_options

_GRID_SIZE = int(MAX_ROWS**0.5)
_NETWORK_RULE_COUNT = 15
_MIN_RATIO_FOR_LOG = 10  # maximum / minimum
_WARM_COLORS = ["#fdd879", "#f9883c", "#b5121b"]
_LIGHT_WARM_COLORS = ["#fff3cf", "#fdb863", "#ee6a45"]


def itemsets(
    frame: pl.LazyFrame, *, top: int = 20, measure: str = "support", by: ColumnNames | None = None
) -> Chart:
    """Draw a bar for each of the top itemsets or sequential patterns.

    Parameters
    ----------
    top
        The number of bars.
    measure
        The numeric column to rank by. Rows where it is missing are omitted, and ties keep their row
        order.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A bar chart.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": [["tea", "milk"], ["tea"], ["milk", "tea", "jam"], []]})
    >>> chart = carts.mine.itemsets(min_count=2).mine.plot.itemsets()
    >>> chart.data.select("items", "measure").sort("items").rows()
    [('milk', 0.5), ('milk, tea', 0.5), ('tea', 0.75)]
    """
    schema = frame.collect_schema()
    pattern_column = "pattern" if "pattern" in schema and "itemset" not in schema else "itemset"
    source = ".mine.itemsets() or .mine.sequential_patterns()"
    check_result_columns(frame, "itemsets", source, ["count"], [pattern_column])
    _check_patterns(schema, "itemsets", [pattern_column], measure)
    check_integer("top", top)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        table = rows.select("count", items=pattern_column, measure=rows[measure].cast(pl.Float64))
        top_rows = select_top_rows(
            table, "measure", top, notes, f"{pattern_column}s, the highest in {measure}"
        )
        bars = _format_patterns(top_rows, ["items"], notes)
        check_one_group(bars.select("items"), f"{pattern_column}s")
        label_options = build_axis_label_options(bars["items"], MAX_Y_LABEL_LENGTH)
        y_axis = alt.Axis(title=pattern_column.capitalize(), ticks=False, **label_options)
        bar = alt.Chart().encode(
            x=alt.X(
                "measure:Q",
                stack=None,
                axis=alt.Axis(title=_format_measure_title(measure), tickCount=6),
            ),
            y=alt.Y("items:N", sort=None, axis=y_axis),
            tooltip=[
                alt.Tooltip("items:N", title=pattern_column.capitalize()),
                alt.Tooltip("count:Q", title="Count", format=","),
                text.build_tooltip("text:N", _format_measure_title(measure)),
            ],
        )
        value = bar.mark_text(align="left", dx=3, fontSize=10).encode(text="text:N")
        return layer_charts(bars, bar.mark_bar(color=BLUE), value, width=340, height=alt.Step(18))

    return draw_panels(
        frame,
        f"Top {pattern_column}s",
        draw_panel,
        required_columns=(pattern_column, measure),
        optional_columns=["count"],
        by=by,
    )


def rules(
    frame: pl.LazyFrame,
    kind: Literal["scatter", "matrix", "network"] = "scatter",
    *,
    measure: str = "lift",
    top: int | None = None,
    summarize: bool = True,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw association rules or sequential rules, colored by `measure`.

    Rules with a missing value are omitted, and ties in `measure` keep their row order.

    Parameters
    ----------
    kind
        - "scatter": support against confidence. Above 5,000 rules, it draws the top rule in each
          cell of a grid, which preserves both the outline and the outliers.
        - "matrix": the top antecedents against their top consequents.
        - "network": items on a circle, with lines into each rule and arrows out of it.
    measure
        The column that colors and ranks the rules, such as one that `measures` added.
    top
        The number of rules, or of matrix rows and columns. The default is all for "scatter", 20 for
        "matrix" and 15 for "network".
    summarize
        If a network has more than `top` association rules, draw the best of each family, as
        `summarize_rules` finds them. With False, the top rules may all repeat one another.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A scatter plot, heatmap or network.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": [["tea", "milk"], ["tea"], ["milk", "tea", "jam"], []]})
    >>> chart = carts.mine.rules(min_count=2).mine.plot.rules()
    >>> chart.data.select("antecedent", "consequent", "support", "text").sort("antecedent").rows()
    [('milk', 'tea', 0.5, '1.33'), ('tea', 'milk', 0.5, '1.33')]
    """
    check_choice("kind", kind, _DRAW_FUNCTIONS)
    check_integer("top", top, optional=True)
    check_boolean("summarize", summarize)
    is_network, requires = kind == "network", 'kind="network"'
    check_option_applies(
        "summarize", summarize, default=True, applies=is_network, requires=requires
    )
    measure_columns, schema = ("support", "confidence"), frame.collect_schema()
    summarize = summarize and is_network and all(name in schema for name in COUNT_COLUMNS)
    count_columns = COUNT_COLUMNS if summarize else ()
    check_result_columns(frame, "rules", ".mine.rules()", measure_columns, SIDES)
    _check_patterns(schema, "rules", list(SIDES), measure)
    draw_rules = partial(_DRAW_FUNCTIONS[kind], measure, top)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        table = rows.select(
            *SIDES, *measure_columns, *count_columns, measure=rows[measure].cast(pl.Float64)
        )
        if summarize and table.height > (top or _NETWORK_RULE_COUNT):
            table = summarize_rules(table.lazy(), top_k=None, rank_by="measure").collect()
            notes.append(
                f"Keeps the best of each family of overlapping rules, from {rows.height:,}"
            )
        return draw_rules(table.select(*SIDES, *measure_columns, "measure"), notes)

    required_columns = (*SIDES, *measure_columns, measure)
    return draw_panels(
        frame,
        "Rules",
        draw_panel,
        required_columns=required_columns,
        optional_columns=count_columns,
        by=by,
    )


def _draw_rule_scatter(measure: str, top: int | None, rules: pl.DataFrame, notes: Notes) -> Chart:
    if top is not None:
        rules = _select_top_rules(rules, measure, top, notes)
    scale = _choose_scale_type(rules["support"])
    if rules.height > MAX_ROWS:
        rule_count, rules = rules.height, _select_best_per_cell(rules, scale)
        notes.append(
            f"Shows {rules.height:,} of {rule_count:,} rules: in each grid cell, the best {measure}"
        )
    points = _format_patterns(rules.sort("measure", maintain_order=True), list(SIDES), notes)
    title = "Support (log scale)" if scale == "log" else "Support"
    scale_options: dict[str, Any] = {"zero": False, "nice": False, "padding": 10}
    chart: Chart = (
        alt.Chart(points, width=WIDTH, height=HEIGHT)
        .mark_circle(size=36, opacity=0.85)
        .encode(
            x=alt.X("support:Q", title=title).scale(type=scale, **scale_options).axis(tickCount=6),
            y=alt.Y("confidence:Q", title="Confidence").scale(**scale_options),
            color=_encode_measure_color(points, measure, _WARM_COLORS),
            tooltip=_build_rule_tooltip(measure),
        )
    )
    return chart


def _select_best_per_cell(rules: pl.DataFrame, scale: str) -> pl.DataFrame:
    def compute_grid_index(x: pl.Expr) -> pl.Expr:
        return ((x - x.min()) / (x.max() - x.min()) * (_GRID_SIZE - 1)).fill_nan(0).round()

    support = pl.col("support").log() if scale == "log" else pl.col("support")
    grid_cells = rules.select(
        "measure",
        spot=compute_grid_index(support) * _GRID_SIZE + compute_grid_index(pl.col("confidence")),
    )
    best_index = pl.col("index").get(pl.col("measure").arg_max())
    return rules[grid_cells.with_row_index().group_by("spot").agg(best_index)["index"].sort()]


def _draw_rule_matrix(measure: str, top: int | None, rules: pl.DataFrame, notes: Notes) -> Chart:
    axis_labels, rule_count = [], rules.height
    for side in SIDES:
        side_maxima = rules.group_by(side, maintain_order=True).agg(pl.max("measure"))
        top_rows = select_top_rows(side_maxima, "measure", top or 20, [], side)
        rules = rules.join(top_rows, on=side, how="semi", maintain_order="left")
        axis_labels.append([_format_items(items) for items in top_rows[side].to_list()])
    check_one_group(rules.select(SIDES), "rules")
    if rules.height < rule_count:
        notes.append(
            f"Shows {rules.height:,} of {rule_count:,} rules: the sides with the best {measure}"
        )
    cells = _format_patterns(rules, list(SIDES), notes).with_columns(
        row="antecedent", column="consequent"
    )
    y_axis = HeatmapAxis("Antecedent", [label for label in axis_labels[0] if label in cells["row"]])
    color = _encode_measure_color(cells, measure, _LIGHT_WARM_COLORS)
    return draw_heatmap(
        cells,
        y_axis,
        HeatmapAxis("Consequent", axis_labels[1]),
        color,
        _build_rule_tooltip(measure),
    )


def _draw_rule_network(measure: str, top: int | None, rules: pl.DataFrame, notes: Notes) -> Chart:
    top_rows = _select_top_rules(rules, measure, top or _NETWORK_RULE_COUNT, notes)
    check_one_group(top_rows.select(SIDES), "rules")
    nodes = _format_patterns(top_rows, list(SIDES), notes)
    color = _encode_measure_color(nodes, measure, _WARM_COLORS, orient="bottom")
    return draw_network(top_rows.select(SIDES), nodes, color, _build_rule_tooltip(measure))


_DRAW_FUNCTIONS: dict[str, Callable[[str, int | None, pl.DataFrame, Notes], Chart]] = {
    "scatter": _draw_rule_scatter,
    "matrix": _draw_rule_matrix,
    "network": _draw_rule_network,
}


def _check_patterns(schema: pl.Schema, chart: str, list_columns: list[str], measure: str) -> None:
    require_column(schema, measure, "measure")
    check_dtypes(
        schema,
        [measure],
        lambda dtype: dtype.is_numeric(),
        requirement="`measure` requires a numeric column",
    )
    check_dtypes(
        schema,
        list_columns,
        lambda dtype: dtype == pl.List,
        requirement=f"`plot.{chart}` requires List columns",
    )


def _select_top_rules(rules: pl.DataFrame, measure: str, top: int, notes: Notes) -> pl.DataFrame:
    return select_top_rows(rules, "measure", top, notes, f"rules, the highest in {measure}")


def _format_patterns(table: pl.DataFrame, list_columns: list[str], notes: Notes) -> pl.DataFrame:
    """Format `list_columns` as text, and "measure" as "text". Clip infinity, which JSON lacks."""
    values = table["measure"].to_numpy()
    finite_values = values[np.isfinite(values)]
    if len(finite_values) < len(values):
        notes.append("Infinity is drawn as the farthest finite value")
    limits = (finite_values.min(), finite_values.max()) if len(finite_values) else (1.0, 1.0)
    return table.with_columns(
        *(
            pl.Series(name, [_format_items(items) for items in table[name].to_list()])
            for name in list_columns
        ),
        measure=values.clip(*limits),
        text=pl.Series([text.format_number(value) for value in values]),
    )


def _format_items(items: list[Any]) -> str:
    if items and isinstance(items[0], list):
        return " then ".join(map(_format_items, items))
    return ", ".join(_quote_item(str(item)) for item in items)


def _quote_item(item: str) -> str:
    is_ambiguous = not item or item.startswith('"') or "," in item or " then " in item
    return '"' + item.replace('"', '""') + '"' if is_ambiguous else item


def _choose_scale_type(values: pl.Series) -> ScaleType:
    numbers = values.to_numpy()
    return "log" if 0 < _MIN_RATIO_FOR_LOG * numbers.min() <= numbers.max() else "linear"


def _encode_measure_color(
    table: pl.DataFrame, measure: str, colors: list[str], **legend: Any
) -> alt.Color:
    values = table["measure"]
    return encode_sequential_color(
        values, _format_measure_title(measure), colors, _choose_scale_type(values), **legend
    )


def _build_rule_tooltip(measure: str) -> list[alt.Tooltip]:
    return [
        alt.Tooltip("antecedent:N", title="If"),
        alt.Tooltip("consequent:N", title="Then"),
        alt.Tooltip("support:Q", title="Support", format=".3~g"),
        alt.Tooltip("confidence:Q", title="Confidence", format=".3~g"),
        text.build_tooltip("text:N", _format_measure_title(measure)),
    ]


def _format_measure_title(measure: str) -> str:
    is_builtin = measure in ("count", "support", "confidence", "lift")
    return measure.capitalize() if is_builtin else text.escape_label(measure)
