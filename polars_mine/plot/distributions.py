"""`plot.distribution`, with its box plots, cumulative distributions and 2-D histograms."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import altair as alt
import polars as pl

from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_dtypes,
    select_column,
    to_name_tuple,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import get_inner_dtype
from polars_mine.core.validation import check_choice, check_integer, check_option_applies
from polars_mine.plot import text
from polars_mine.plot.cluster_labels import ChartLabels, resolve_labeled_columns
from polars_mine.plot.figure import (
    DARK_GRAY,
    HEIGHT,
    MAX_PANELS,
    MAX_ROWS,
    WIDTH,
    Chart,
    Notes,
    concat_panels,
    draw_panels,
    layer_charts,
)
from polars_mine.plot.frequencies import draw_pareto, draw_pie, draw_stem_and_leaf
from polars_mine.plot.heatmaps import DEEP_BLUES, encode_sequential_color
from polars_mine.plot.histogram import check_scalar_numbers
from polars_mine.plot.variables import ChartVariable

_MAX_MARKS_PER_CLUSTER = 240  # keeps 20 clusters within Altair's row limit


@include_parameter_docs()
def distribution(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    kind: Literal["box", "ecdf", "pareto", "pie", "stem", "histogram2d"] = "box",
    *,
    cluster: str | None = None,
    bins: int = 40,
    top: int = 20,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the distribution of each column, or the joint distribution of two.

    All rows are counted, and missing values are omitted. Extreme values that would compress the
    axis are hidden.

    Parameters
    ----------
    columns
    kind
        - "box": the quartiles, with whiskers to the last values within 1.5 IQR of them.
        - "ecdf": the fraction of rows at or below each value.
        - "pareto": the most frequent values, or list items, with their cumulative fraction.
        - "pie": the same values as sectors, with the rest as one more.
        - "stem": a stem-and-leaf display, which shows the leading digits of the values.
        - "histogram2d": the row count in each cell of a grid over two columns.
    cluster
        A label column by which to split the chart.
    bins
        The approximate maximum number of bins per axis, for "histogram2d".
    top
        The number of values, for "pareto" and "pie".
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        One panel per column, or a single panel for "histogram2d".

    Examples
    --------
    >>> waits = pl.DataFrame({"minutes": [1, 2, 3, 4, 50]})
    >>> waits.mine.plot.distribution("minutes").data.select("low", "median", "high").rows()
    [(1.0, 3.0, 4.0)]
    """
    check_choice("kind", kind, ("box", "ecdf", "pareto", "pie", "stem", "histogram2d"))
    check_integer("bins", bins)
    check_integer("top", top)
    is_grid, counts_values = kind == "histogram2d", kind in ("pareto", "pie")
    check_option_applies("bins", bins, default=40, applies=is_grid, requires='kind="histogram2d"')
    check_option_applies(
        "top", top, default=20, applies=counts_values, requires='kind="pareto" or "pie"'
    )
    names = resolve_labeled_columns(frame, columns, cluster, by)
    if counts_values:
        requirement = f'kind="{kind}" requires scalar or List columns'
        check_dtypes(frame.collect_schema(), names, _is_countable, requirement=requirement)
    elif kind == "stem":
        requirement = 'kind="stem" requires numeric columns'
        check_dtypes(
            frame.collect_schema(), names, lambda dtype: dtype.is_numeric(), requirement=requirement
        )
    else:
        check_scalar_numbers(frame, names, "distribution")
    if kind == "histogram2d":
        if len(names) != 2:
            raise ValueError(f'kind="histogram2d" requires two columns; got {list(names)}.')
        draw_panel = partial(_draw_histogram2d, bins, names, cluster)
        return draw_panels(
            frame, " and ".join(names), draw_panel, required_columns=(*names, cluster), by=by
        )
    draw_functions: dict[str, Callable[[str, str | None, pl.DataFrame, Notes], Chart]]
    draw_functions = {
        "box": _draw_box_plot,
        "ecdf": _draw_ecdf,
        "pareto": partial(draw_pareto, top),
        "pie": partial(draw_pie, top),
        "stem": draw_stem_and_leaf,
    }
    input_columns = (*to_name_tuple(by), *names[:MAX_PANELS], *to_name_tuple(cluster))
    rows = frame.select(map(select_column, input_columns)).collect().lazy()

    def draw_column(index: int) -> Chart:
        name = names[index]
        draw_panel = partial(draw_functions[kind], name, cluster)
        return draw_panels(
            rows, f"Distribution of {name}", draw_panel, required_columns=(name, cluster), by=by
        )

    return concat_panels(draw_column, len(names), "columns")


def _is_countable(dtype: pl.DataType) -> bool:
    element_dtype = get_inner_dtype(dtype) if isinstance(dtype, pl.List) else dtype
    return not element_dtype.is_nested() and element_dtype not in (
        pl.Object,
        pl.Binary,
        pl.Duration,
    )


def _draw_box_plot(name: str, cluster: str | None, rows: pl.DataFrame, notes: Notes) -> Chart:
    labels, (variable,) = (
        ChartLabels.from_frame(rows, cluster, notes),
        ChartVariable.from_columns(rows, [name]),
    )
    values = pl.DataFrame({"x": variable.values, "cluster": labels.row_labels}).drop_nulls()
    x = pl.col("x")
    q1, q3 = x.quantile(0.25, "linear"), x.quantile(0.75, "linear")
    is_inside = x.is_between(q1 - 1.5 * (q3 - q1), q3 + 1.5 * (q3 - q1))
    boxes = values.group_by("cluster").agg(
        count=pl.len(),
        low=x.filter(is_inside).min(),
        q1=q1,
        median=x.median(),
        q3=q3,
        high=x.filter(is_inside).max(),
        x=x.filter(~is_inside).sort(),
    )
    boxes = boxes.sort("cluster")
    outliers = boxes.select("cluster", "x").explode("x").drop_nulls()
    whiskers = boxes.select(pl.min("low"), pl.max("high")).row(0)
    low, high = variable.compute_visible_range(notes, must_include=whiskers)
    outliers = outliers.filter(x.is_between(low, high))
    if outliers.height > _MAX_MARKS_PER_CLUSTER:
        notes.append("Outliers that overlap are drawn as one")
        position = ((x - low) / (high - low) * _MAX_MARKS_PER_CLUSTER).round()
        outliers = outliers.filter(pl.struct("cluster", position).is_first_distinct())
    y_axis = None if cluster is None else alt.Axis(title=labels.title, **text.LONG_LABELS)
    field_titles = {"low": "Lower whisker", "q1": "Lower quartile", "median": "Median"}
    field_titles |= {"q3": "Upper quartile", "high": "Upper whisker"}
    tooltip = [*labels.build_tooltip(), alt.Tooltip("count:Q", title="Rows", format=",")]
    tooltip += [variable.build_tooltip(field, title) for field, title in field_titles.items()]

    def build_layer(field: str) -> alt.Chart:
        return alt.Chart().encode(
            x=variable.encode_position(alt.X, field, nice=False, padding=10),
            y=alt.Y("cluster:N", scale=alt.Scale(domain=labels.names), axis=y_axis),
            tooltip=tooltip,
        )

    return layer_charts(
        boxes.drop("x"),
        build_layer("low").mark_rule(color=DARK_GRAY).encode(x2="q1"),
        build_layer("q3").mark_rule(color=DARK_GRAY).encode(x2="high"),
        build_layer("q1")
        .mark_bar(size=18, fillOpacity=0.6)
        .encode(x2="q3", color=labels.encode_color(notes).legend(None)),
        build_layer("median").mark_tick(color=DARK_GRAY, size=18, thickness=2, opacity=1),
        build_layer("x")
        .mark_point(color=DARK_GRAY, size=14, strokeWidth=1)
        .encode(tooltip=[variable.build_tooltip("x")])
        .properties(data=outliers),
        height=alt.Step(30),
    )


def _draw_ecdf(name: str, cluster: str | None, rows: pl.DataFrame, notes: Notes) -> Chart:
    labels, (variable,) = (
        ChartLabels.from_frame(rows, cluster, notes),
        ChartVariable.from_columns(rows, [name]),
    )
    low, high = variable.compute_visible_range(notes)
    values = pl.DataFrame({"x": variable.values, "cluster": labels.row_labels}).drop_nulls()
    x, curves = pl.col("x"), []
    for cluster_rows in values.partition_by("cluster"):
        ranked = cluster_rows.sort("x").with_columns(share=pl.int_range(1, pl.len() + 1) / pl.len())
        steps = ranked.filter(x.ne_missing(x.shift(-1)), x.is_between(low, high))
        if steps.height > _MAX_MARKS_PER_CLUSTER:
            steps = steps.filter(
                (pl.col("share") * _MAX_MARKS_PER_CLUSTER).floor().is_first_distinct()
            )
        # The line starts at the fraction of rows below the visible range.
        start = steps.head(1).with_columns(share=(cluster_rows["x"] < low).mean())
        curves += [start, steps]
    chart: Chart = (
        alt.Chart(pl.concat(curves).sort("cluster", "share"), width=WIDTH, height=HEIGHT)
        .mark_line(interpolate="step-after", point="transparent")
        .encode(
            x=variable.encode_position(alt.X, "x", nice=False, padding=10),
            y=alt.Y("share:Q", title="Share of rows at or below")
            .scale(domain=[0, 1])
            .axis(format="%"),
            order="share:Q",
            color=labels.encode_color(notes),
            tooltip=[
                *labels.build_tooltip(),
                variable.build_tooltip("x"),
                alt.Tooltip("share:Q", title="At or below", format=".1%"),
            ],
        )
    )
    return chart


def _draw_histogram2d(
    bins: int, names: tuple[str, ...], cluster: str | None, rows: pl.DataFrame, notes: Notes
) -> Chart:
    labels, (x, y) = (
        ChartLabels.from_frame(rows, cluster, notes, MAX_PANELS),
        ChartVariable.from_columns(rows, names),
    )
    max_bin_count = min(bins, int((MAX_ROWS / len(labels.names)) ** 0.5) - 2)
    (x_edges, x_bin), (y_edges, y_bin) = (
        x.bin_values(max_bin_count, notes),
        y.bin_values(max_bin_count, notes),
    )
    counts = labels.count_bins(x=x_bin, y=y_bin)
    i, j = counts["x"].to_numpy(), counts["y"].to_numpy()
    grid = counts.with_columns(
        x=x_edges[i],
        x2=x_edges[i + 1],
        y=y_edges[j],
        y2=y_edges[j + 1],
    )
    chart: alt.Chart = alt.Chart(grid, width=WIDTH, height=HEIGHT).mark_rect()
    chart = chart.encode(
        x=x.encode_position(alt.X, "x", nice=False),
        x2="x2",
        y=y.encode_position(alt.Y, "y", nice=False),
        y2="y2",
        color=encode_sequential_color(grid["count"], "Rows", DEEP_BLUES, "log"),
        tooltip=[
            x.build_tooltip("x", f"{x.name} from"),
            y.build_tooltip("y", f"{y.name} from"),
            alt.Tooltip("count:Q", title="Rows", format=","),
        ],
    )
    return labels.facet_chart(chart, width=200, height=160)
