"""A histogram, with the bin edges that `discretize` fitted."""

import altair as alt
import numpy as np
import polars as pl

from polars_mine.core.columns import ColumnNames, check_dtypes, require_column
from polars_mine.core.dtypes import is_number
from polars_mine.core.groups import add_group_ids
from polars_mine.core.validation import check_integer
from polars_mine.models.model import Model, apply, fit
from polars_mine.plot import text
from polars_mine.plot.cluster_labels import ChartLabels, resolve_labeled_columns
from polars_mine.plot.figure import (
    DARK_GRAY,
    MAX_ROWS,
    WIDTH,
    Chart,
    Notes,
    check_one_group,
    draw_panels,
    layer_charts,
)
from polars_mine.plot.variables import ChartVariable
from polars_mine.preprocessing.discretize import Discretize

_MAX_EDGE_COUNT = 200


def histogram(
    frame: pl.LazyFrame,
    column: str,
    edges: Model | Discretize | None = None,
    *,
    cluster: str | None = None,
    bins: int = 60,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the histogram of a numeric or temporal column, with a dashed line at each bin edge.

    Missing values are omitted. Extreme values that would compress the axis are hidden.

    Parameters
    ----------
    column
        The column name.
    edges
        A model with a `Discretize` step for `column`, or such a step, which is fitted on this
        frame. A model's earlier steps are applied first, so the bars show that step's input.
    cluster
        A label column, such as the target, by which to stack the bars.
    bins
        The approximate maximum number of bars. Their width is a round number.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A layered bar chart.

    Examples
    --------
    >>> people = pl.DataFrame({"age": [18, 24, 25, 61]})
    >>> chart = people.mine.plot.histogram("age", pm.Discretize("age", bins=2), bins=3)
    >>> chart.data.select("start", "end", "count").rows()
    [(0.0, 20.0, 1), (20.0, 40.0, 2), (60.0, 80.0, 1)]
    >>> chart.layer[1].data["edge"].to_list()
    [24.5]
    """
    check_integer("bins", bins)
    require_column(frame.collect_schema(), column, "column")
    check_scalar_numbers(frame, resolve_labeled_columns(frame, column, cluster, by), "histogram")
    if isinstance(edges, Discretize):
        edges = fit(frame, edges)
    keys: tuple[str, ...] = ()
    if edges is not None:
        step = _find_discretize_step(edges, column)
        keys = edges.steps[step].key_columns
        frame = apply(frame, Model(edges.steps[:step], edges.learned[:step]))
        for key in keys:
            require_column(frame.collect_schema(), key, "edges")
        fitted_bins = edges.summary(step).filter(column=column).drop_nulls("left")

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels, (variable,) = (
            ChartLabels.from_frame(rows, cluster, notes),
            ChartVariable.from_columns(rows, [column]),
        )
        bar_edges, row_bins = variable.bin_values(
            min(bins, MAX_ROWS // len(labels.names) - 3), notes
        )
        counts = labels.count_bins(bin=row_bins)
        index = counts["bin"].to_numpy()
        table = stack_counts(
            counts.with_columns(start=bar_edges[index], end=bar_edges[index + 1]), "bin"
        )
        bars = alt.Chart().mark_rect(stroke="white", strokeWidth=0.5 * (len(bar_edges) < 150))
        bars = bars.encode(
            x=variable.encode_position(alt.X, "start", nice=False),
            x2="end",
            y=build_count_axis("Rows"),
            y2="bottom",
            color=labels.encode_color(notes),
            tooltip=[
                *labels.build_tooltip(),
                variable.build_tooltip("start", "From"),
                variable.build_tooltip("end", "Below"),
                alt.Tooltip("count:Q", title="Rows", format=","),
            ],
        )
        if edges is None:
            return layer_charts(table, bars)
        group_bins = _select_group_bins(fitted_bins, rows, keys).select(
            "label", edge=variable.convert_to_axis(pl.col("left"))
        )
        return layer_charts(
            table, bars, *_draw_edge_lines(group_bins, variable, bar_edges[0], bar_edges[-1], notes)
        )

    return draw_panels(
        frame,
        f"Histogram of {column}",
        draw_panel,
        required_columns=(column, cluster),
        optional_columns=keys,
        by=by,
    )


def stack_counts(counts: pl.DataFrame, bar: str) -> pl.DataFrame:
    """Add the "bottom" and "top" of each "count", stacked within its `bar`."""
    top = pl.col("count").cum_sum().over(bar)
    return counts.with_columns(bottom=top - pl.col("count"), top=top)


def build_count_axis(title: str) -> alt.Y:
    return alt.Y("top:Q", title=title).scale(zero=True).axis(tickMinStep=1, format=",d")


def check_scalar_numbers(frame: pl.LazyFrame, names: tuple[str, ...], chart: str) -> None:
    check_dtypes(
        frame.collect_schema(),
        names,
        lambda dtype: is_number(dtype) and not dtype.is_nested(),
        requirement=f"`plot.{chart}` requires scalar numeric or temporal columns",
        error_hint='For categories, use plot.distribution(kind="pareto").',
    )


def _find_discretize_step(model: object, column: str) -> int:
    if not isinstance(model, Model):
        raise TypeError(
            f'`edges` must be a Model, or a step such as pm.Discretize("{column}", bins=...); '
            f"got {model!r}."
        )
    for index, step in enumerate(model.steps):
        if isinstance(step, Discretize) and column in step.column_names:
            return index
    raise ValueError(f'`edges` has no Discretize step for "{column}"; got {model!r}.')


def _select_group_bins(
    fitted_bins: pl.DataFrame, rows: pl.DataFrame, keys: tuple[str, ...]
) -> pl.DataFrame:
    """Return the bins of the group that the rows belong to."""
    if keys:
        group_keys = pl.DataFrame([rows[key] for key in keys]).unique()
        bins_with_ids = add_group_ids(fitted_bins.lazy(), group_keys, "__group").collect()
        fitted_bins = bins_with_ids.drop_nulls("__group")
    check_one_group(fitted_bins.select("bin"), "model's bins")
    return fitted_bins


def _draw_edge_lines(
    bins: pl.DataFrame, variable: ChartVariable, low: float, high: float, notes: Notes
) -> list[alt.Chart]:
    inner_edges = bins.filter(pl.col("edge").is_finite())
    visible_edges = inner_edges.filter(pl.col("edge").is_between(low, high)).head(_MAX_EDGE_COUNT)
    if visible_edges.height < inner_edges.height:
        notes.append(f"Shows {visible_edges.height:,} of {inner_edges.height:,} edges")
    # Label an edge only if the label does not overlap the previous one.
    edge_labels, next_free_position = [], -np.inf
    for edge in visible_edges["edge"]:
        has_space = edge >= next_free_position
        edge_labels.append(variable.format_value(edge, 4) if has_space else "")
        if has_space:
            next_free_position = (
                edge + (high - low) * (text.estimate_text_width(edge_labels[-1:]) + 8) / WIDTH
            )
    line = alt.Chart(
        visible_edges.with_columns(text=pl.Series(edge_labels, dtype=pl.String))
    ).encode(
        x=variable.encode_position(alt.X, "edge", nice=False),
        tooltip=[
            variable.build_tooltip("edge", "Edge"),
            alt.Tooltip("label:N", title="Starts the bin"),
        ],
    )
    return [
        line.mark_rule(color=DARK_GRAY, strokeDash=[5, 3], strokeWidth=1.5),
        line.mark_text(y=-8, fontSize=10).encode(text="text:N"),
    ]
