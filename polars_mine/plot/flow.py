"""The flow (Sankey) chart of sequences."""

from itertools import cycle

import altair as alt
import polars as pl

from polars_mine.core.columns import ColumnNames, select_column
from polars_mine.core.validation import check_integer
from polars_mine.patterns.formatting import format_items
from polars_mine.patterns.sequences.events import resolve_events
from polars_mine.plot.color_scales import PALETTE
from polars_mine.plot.figure import GRAY, Chart, Notes, draw_panels, format_count, layer_charts
from polars_mine.plot.truncation import shorten_labels

_MAX_LABEL_LENGTH = 24  # characters
_STEP_WIDTH, _MIN_HEIGHT, _NODE_GAP = 170, 340, 12  # pixels
_NODE_HALF_WIDTH = 0.04  # steps
# A band's control points, as fractions of its length. Those near the ends flatten the spline there.
_BAND_FRACTIONS = (0.0, 0.02, 0.98, 1.0)


def flow(
    frame: pl.LazyFrame,
    events: str | None = None,
    *,
    steps: int = 4,
    top: int = 8,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the transitions between the first events of sequences as a flow (Sankey) chart.

    Parameters
    ----------
    events
        The column of sequences, as in `sequential_patterns`: a List of events, each an item or a
        List of items. Null items and empty events are skipped.
    steps
        The number of leading events to draw, at least 2.
    top
        The number of most frequent events at each step. The rest are merged into "other".
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A column of nodes for each step, and bands whose widths are the transition counts. A
        sequence that ends has no outgoing band.

    Examples
    --------
    >>> visits = pl.DataFrame({"events": [["home", "cart"], ["home", "cart"], ["home", "help"]]})
    >>> visits.mine.plot.flow().data.select("step", "source", "target", "count").rows()
    [(1, 'home', 'cart', 2), (1, 'home', 'help', 1)]
    """
    column, _ = resolve_events(frame.collect_schema(), events, "plot.flow")
    check_integer("steps", steps, minimum=2)
    check_integer("top", top)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        event_log = _build_event_log(rows.select(event=select_column(column)), steps + 1)
        if empty_count := rows.height - (event_log["step"] == 1).sum():
            notes.append(f"Leaves out {format_count(int(empty_count), 'empty sequence')}")
        if truncated_count := (event_log["step"] > steps).sum():
            description = format_count(int(truncated_count), "longer sequence")
            notes.append(f"Shows the first {steps:,} events of {description}")
        return _draw_flow(*_count_flows(event_log.filter(pl.col("step") <= steps), top))

    return draw_panels(frame, "Sequence flow", draw_panel, required_columns=[column], by=by)


def _build_event_log(sequences: pl.DataFrame, steps: int) -> pl.DataFrame:
    """Return "sequence", "step" (from 1) and "event" (text) for each sequence's first `steps`."""
    event = pl.col("event")
    event_log = sequences.with_row_index("sequence").explode("event").drop_nulls()
    if isinstance(event_log.schema["event"], pl.Array):
        event_log = event_log.with_columns(event.arr.to_list())
    if is_nested := isinstance(event_log.schema["event"], pl.List):
        event_log = event_log.with_columns(event.list.drop_nulls()).filter(event.list.len() > 0)
    index = pl.int_range(pl.len())
    first_index = pl.when(pl.col("sequence").is_first_distinct()).then(index).forward_fill()
    event_log = event_log.with_columns(step=index - first_index + 1).filter(pl.col("step") <= steps)
    if is_nested:
        event_log = event_log.with_columns(event.list.unique().list.sort())
    return event_log.with_columns(format_items("event", event_log.schema["event"]))


def _count_flows(event_log: pl.DataFrame, top: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the nodes and the transitions. Within a step, "rank" orders the nodes."""
    ranking = (
        event_log.group_by("step", "event")
        .agg(count=pl.len().cast(pl.Int64))
        .sort("step", -pl.col("count"), "event")
        .with_columns(rank=pl.int_range(pl.len()).over("step").clip(upper_bound=top))
    )
    other_label, is_other = "other", pl.col("rank") == top
    while other_label in ranking.filter(~is_other)["event"]:
        other_label = f"({other_label})"
    nodes = (
        ranking.with_columns(event=pl.when(is_other).then(pl.lit(other_label)).otherwise("event"))
        .group_by("step", "rank", "event", maintain_order=True)
        .agg(pl.sum("count"))
        .with_columns(is_other=is_other)
    )
    transitions = (
        event_log.join(ranking, on=["step", "event"], maintain_order="left")
        .with_columns(target_rank=pl.col("rank").shift(-1))
        .filter(pl.col("sequence") == pl.col("sequence").shift(-1))
        .group_by("step", "rank", "target_rank")
        .agg(count=pl.len().cast(pl.Int64))
    )
    return nodes, transitions


def _draw_flow(nodes: pl.DataFrame, transitions: pl.DataFrame) -> Chart:
    count, step = pl.col("count"), pl.col("step")
    step_count = max(nodes["step"].n_unique(), 1)
    total_gap = _NODE_GAP * (nodes["rank"].n_unique() - 1)
    height = max(_MIN_HEIGHT, 2 * total_gap)
    pixels_per_sequence = (height - total_gap) / max(nodes.filter(step=1)["count"].sum(), 1)

    def compute_offset(*keys: str) -> pl.Expr:
        return (count.cum_sum() - count).over(keys) * pixels_per_sequence

    nodes = nodes.with_columns(y=compute_offset("step") + _NODE_GAP * pl.col("rank")).with_columns(
        x=step - _NODE_HALF_WIDTH,
        label=pl.col("event").replace(shorten_labels(nodes["event"], _MAX_LABEL_LENGTH)),
        x2=step + _NODE_HALF_WIDTH,
        y2=pl.col("y") + count * pixels_per_sequence,
        label_y=pl.col("y") + count * pixels_per_sequence / 2,
    )
    sources = nodes.select("step", "rank", source="event", source_y="y")
    targets = nodes.select(step - 1, target_rank="rank", target="event", target_y="y")
    bands = (
        transitions.join(sources, on=["step", "rank"])
        .join(targets, on=["step", "target_rank"])
        .sort("step", "rank", "target_rank")
        .select(
            "step",
            "source",
            "target",
            "count",
            pl.col("source_y") + compute_offset("step", "rank"),
            pl.col("target_y") + compute_offset("step", "target_rank"),
        )
    )
    fraction = pl.col("fraction")
    points = (
        bands.with_row_index("band")
        .join(pl.DataFrame({"fraction": _BAND_FRACTIONS}), how="cross", maintain_order="left_right")
        .with_columns(
            event="source",
            x=step + _NODE_HALF_WIDTH + fraction * (1 - 2 * _NODE_HALF_WIDTH),
            y=pl.when(fraction < 0.5).then("source_y").otherwise("target_y"),
        )
        .with_columns(y2=pl.col("y") + count * pixels_per_sequence)
        .drop("source_y", "target_y", "fraction")
    )

    colors = dict(
        zip(nodes.filter(~pl.col("is_other"))["event"].unique(maintain_order=True), cycle(PALETTE))
    )
    colors |= dict.fromkeys(nodes.filter("is_other")["event"], GRAY)
    color_scale = alt.Scale(domain=list(colors), range=list(colors.values()))
    color = alt.Color("event:N", scale=color_scale, legend=None)
    x_scale = alt.Scale(domain=[1 - _NODE_HALF_WIDTH, step_count + 0.6], nice=False, zero=False)
    x_axis = alt.Axis(
        title="Step", values=list(range(1, step_count + 1)), format="d", grid=False, domain=False
    )
    x = alt.X("x:Q", scale=x_scale, axis=x_axis)
    y_scale = alt.Scale(domain=[0, height], nice=False, reverse=True)
    y = alt.Y("y:Q", scale=y_scale, axis=None, stack=None)
    count_tooltip = alt.Tooltip("count:Q", title="Sequences", format=",")
    band_tooltip = [alt.Tooltip("source:N", title="From"), alt.Tooltip("target:N", title="To")]
    band_layer = (
        alt.Chart(points)
        .mark_area(interpolate="monotone", opacity=0.35, orient="vertical")
        .encode(x, y, color, y2="y2", detail="band:N", tooltip=[*band_tooltip, count_tooltip])
    )
    node_base = alt.Chart(nodes).encode(
        tooltip=[alt.Tooltip("event:N", title="Event"), count_tooltip]
    )
    labels = node_base.mark_text(align="left", dx=3).encode(
        x=alt.X("x2:Q", scale=x_scale, axis=x_axis),
        y=alt.Y("label_y:Q", scale=y_scale, axis=None),
        text="label:N",
    )
    return layer_charts(
        bands.drop("source_y", "target_y"),
        band_layer,
        node_base.mark_rect().encode(x, y, color, x2="x2", y2="y2"),
        labels,
        width=_STEP_WIDTH * (step_count - 0.4),
        height=height,
    ).properties(view=alt.ViewBackground(stroke=None))
