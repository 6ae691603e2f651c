"""The Pareto, pie and stem-and-leaf kinds of `plot.distribution`."""

import math
from itertools import cycle, islice

import altair as alt
import numpy as np
import polars as pl

from polars_mine.core.columns import make_unique_name
from polars_mine.plot import text
from polars_mine.plot.cluster_labels import ChartLabels
from polars_mine.plot.color_scales import PALETTE
from polars_mine.plot.figure import (
    DARK_GRAY,
    GRAY,
    MAX_PANELS,
    WIDTH,
    Chart,
    Notes,
    cast_bins_to_enum,
    layer_charts,
    select_top_rows,
)
from polars_mine.plot.histogram import build_count_axis, stack_counts
from polars_mine.plot.variables import ChartVariable

_MAX_STEM_COUNT = 25
_MAX_LEAF_COUNT = 60  # on one line
_LEAF_WIDTH = 7.3  # pixels


def _count_values(
    series: pl.Series, labels: ChartLabels, top: int, notes: Notes
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the count of each value in each cluster, and the totals of the `top` values."""
    values = pl.DataFrame({"value": series, "cluster": labels.row_labels})
    is_list = values.schema["value"] == pl.List
    values = cast_bins_to_enum((values.explode("value") if is_list else values).drop_nulls())
    counts = values.group_by("value", "cluster").agg(count=pl.len().cast(pl.Int64))
    totals = counts.group_by("value").agg(pl.sum("count")).sort("value")
    totals = select_top_rows(totals, "count", top, notes, "values, the most frequent")
    return counts, totals


def draw_pareto(
    top: int, name: str, cluster: str | None, rows: pl.DataFrame, notes: Notes
) -> Chart:
    labels = ChartLabels.from_frame(rows, cluster, notes)
    counts, totals = _count_values(rows[name], labels, top, notes)
    as_text, count = pl.col("value").cast(pl.String), pl.col("count")
    bars = totals.select("value").join(counts, on="value").sort("value", "cluster")
    bars = stack_counts(bars.with_columns(as_text), "value")
    cumulative_shares = totals.select(as_text, share=count.cum_sum() / counts["count"].sum())
    order = cumulative_shares["value"].to_list()
    width = max(WIDTH, 18 * len(order))
    x_axis = alt.Axis(
        title=text.escape_label(name), **text.choose_label_angle(order, width / max(len(order), 1))
    )
    base = alt.Chart().encode(x=alt.X("value:N", scale=alt.Scale(domain=order), axis=x_axis))
    value = text.build_tooltip("value:N", name)
    stacks = base.mark_bar().encode(
        y=build_count_axis("Items" if rows.schema[name] == pl.List else "Rows"),
        y2="bottom",
        color=labels.encode_color(notes),
        tooltip=[value, *labels.build_tooltip(), alt.Tooltip("count:Q", title="Count", format=",")],
    )
    line = base.mark_line(color=DARK_GRAY, point=alt.OverlayMarkDef(color=DARK_GRAY)).encode(
        y=alt.Y("share:Q", title="Running share").scale(domain=[0, 1]).axis(format="%"),
        tooltip=[value, alt.Tooltip("share:Q", title="Running share", format=".1%")],
    )
    chart = layer_charts(bars, stacks, line.properties(data=cumulative_shares), width=width)
    return chart.properties(resolve=alt.Resolve(scale={"y": "independent"}))


def draw_pie(top: int, name: str, cluster: str | None, rows: pl.DataFrame, notes: Notes) -> Chart:
    labels = ChartLabels.from_frame(rows, cluster, notes, MAX_PANELS)
    counts, totals = _count_values(rows[name], labels, top, notes)
    names = totals["value"].cast(pl.String).to_list()
    colors = list(islice(cycle(PALETTE), len(names)))
    if counts["value"].n_unique() > len(names):
        other_name = "(other)" if "(other)" not in names else make_unique_name(names, "other")
        names, colors = [*names, other_name], [*colors, GRAY]
    ranks = totals.select("value").with_row_index("rank")
    sectors = (
        counts.join(ranks, on="value", how="left")
        .group_by("cluster", pl.col("rank").fill_null(totals.height))
        .agg(pl.sum("count"))
        .sort("cluster", "rank")
    )
    sectors = sectors.with_columns(
        value=pl.Series(names, dtype=pl.String).gather(sectors["rank"]),
        share=pl.col("count") / pl.sum("count").over("cluster"),
    )
    color_scale = alt.Scale(domain=names, range=colors)
    chart: alt.Chart = (
        alt.Chart(sectors, width=280, height=280)
        .mark_arc(stroke="white")
        .encode(
            theta=alt.Theta("share:Q", stack="normalize", title="Share"),
            order="rank:Q",
            color=alt.Color("value:N", scale=color_scale, title=text.escape_label(name)),
            tooltip=[
                text.build_tooltip("value:N", name),
                alt.Tooltip("count:Q", title="Count", format=","),
                alt.Tooltip("share:Q", title="Share", format=".1%"),
            ],
        )
    )
    return labels.facet_chart(chart, width=160, height=160)


def draw_stem_and_leaf(name: str, cluster: str | None, rows: pl.DataFrame, notes: Notes) -> Chart:
    """Draw Tukey's display: values are truncated toward zero, and -0 is a stem apart from 0."""
    labels = ChartLabels.from_frame(rows, cluster, notes, MAX_PANELS)
    (variable,) = ChartVariable.from_columns(rows, [name])
    low, high = variable.compute_visible_range(notes)
    span = max(high - low, 1e-12 * abs(high)) or abs(high) or 1.0
    exponent = math.ceil(math.log10(span / _MAX_STEM_COUNT)) - 1  # of a leaf's unit
    exponent = max(exponent, 0) if rows.schema[name].is_integer() else exponent
    x, stem = pl.col("x"), pl.col("stem")
    # The factor keeps 0.3 / 0.1, or a Float32 0.7, from being truncated to the digit below.
    digits = (x.abs() / 10.0**exponent * (1 + (2e-7 if variable.is_float32 else 1e-15))).cast(int)
    leaves = (
        pl.DataFrame({"x": variable.values, "cluster": labels.row_labels})
        .drop_nulls()
        .filter(x.is_between(low, high))
        .sort("x")
        .select(
            "cluster",
            stem=pl.when(x < 0).then(-1 - digits // 10).otherwise(digits // 10),
            leaf=digits % 10,
        )
    )
    stem_sizes = leaves.group_by("cluster", "stem").len()["len"].to_numpy()
    stride = math.ceil(stem_sizes.max(initial=1) / _MAX_LEAF_COUNT)
    notes.append(f"1 | 2 stands for {12 * 10.0**exponent:g}")
    if stride > 1:
        notes.append(f"Each leaf stands for up to {stride:,} rows")
    lines = (
        leaves.group_by("cluster", "stem")
        .agg(count=pl.len(), leaves=pl.col("leaf").gather_every(stride).cast(str).str.join(""))
        .sort("cluster", "stem")
    )
    stems = np.arange(*leaves.select(stem.min(), end=stem.max() + 1).fill_null(0).row(0)).tolist()
    stem_labels = [str(value) if value >= 0 else f"-{-1 - value}" for value in stems]
    axis = text.build_labeled_axis(
        stems, stem_labels, variable.name, labelFontSize=12, ticks=False, labelPadding=6
    )
    width = _LEAF_WIDTH * math.ceil(stem_sizes.max(initial=1) / stride) + 10
    chart: alt.Chart = (
        alt.Chart(lines, width=width, height=alt.Step(15), view=alt.ViewBackground(stroke=None))
        .mark_text(align="left", x=5, font="monospace", fontSize=12)
        .encode(
            y=alt.Y("stem:O", scale=alt.Scale(domain=stems), axis=axis),
            text="leaves:N",
            tooltip=[*labels.build_tooltip(), alt.Tooltip("count:Q", title="Rows", format=",")],
        )
    )
    return labels.facet_chart(chart)
