"""The series of each cluster."""

import math

import altair as alt
import numpy as np
import polars as pl

from polars_mine.core.arrays import build_list_series
from polars_mine.core.columns import ColumnNames, require_column
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.neighbors.metrics import MetricOptions
from polars_mine.neighbors.ragged import encode_series
from polars_mine.plot import text
from polars_mine.plot.cluster_labels import ChartLabels, check_sample_size, resolve_labeled_columns
from polars_mine.plot.figure import (
    HEIGHT,
    MAX_PANELS,
    WIDTH,
    Chart,
    Notes,
    draw_panels,
    format_count,
)
from polars_mine.statistics.scaling import Scale

_MAX_POINT_COUNT = 400  # in one line


@include_parameter_docs()
def series(
    frame: pl.LazyFrame,
    column: str,
    *,
    cluster: str | None = "cluster",
    scale: Scale | None = None,
    sample: int = 120,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw each cluster's series as thin lines, and their median at each index as a thick one.

    A series that is empty or has a missing value is omitted.

    Parameters
    ----------
    column
        A List or Array column of numbers.
    cluster
        A label column, or None for a single panel.
    scale
        A `normalize` method to apply to each series. Pass the one used for clustering.
    sample
        The maximum number of series to draw. Medians are computed from all series.
    seed
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A line chart for each cluster, on shared axes.

    Examples
    --------
    >>> sales = pl.DataFrame({"weekly": [[1, 9], [3, 5]]})
    >>> chart = sales.mine.plot.series("weekly", cluster=None)
    >>> chart.data.filter("is_median")["value"].to_list()
    [[2.0, 7.0]]
    """
    require_column(frame.collect_schema(), column, "column")
    options = MetricOptions("dtw", scale)
    names = resolve_labeled_columns(frame, column, cluster, by)
    options.check_schema(frame.collect_schema(), names, "plot.series")
    check_sample_size(sample, seed)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        if (is_usable := options.find_usable_rows(rows[[column]])) is not None:
            omitted = format_count(int((~is_usable).sum()), "row")
            notes.append(f"Leaves out {omitted} with an empty or incomplete series")
            rows = rows.filter(is_usable)
        labels = ChartLabels.from_frame(rows, cluster, notes, MAX_PANELS)
        ragged = encode_series(rows[column], scale)
        stride = math.ceil(np.diff(ragged.offsets).max(initial=1) / _MAX_POINT_COUNT)
        if stride > 1:
            notes.append(f"Shows one value in every {stride:,}")
        value = pl.col("value")
        lines = (
            pl.DataFrame([labels.row_labels])
            .with_columns(value=build_list_series(ragged.offsets, ragged.values))
            .with_columns(value.list.gather_every(stride))
            .with_columns(index=pl.int_ranges(0, value.list.len() * stride, stride))
        )
        medians = (
            lines.drop_nulls()
            .explode("value", "index")
            .group_by("cluster", "index")
            .median()
            .sort("cluster", "index")
            .group_by("cluster", maintain_order=True)
            .agg("value", "index")
        )
        table = pl.concat(
            [
                lines[labels.sample_rows(sample, seed, notes)].with_columns(is_median=False),
                medians.with_columns(is_median=True),
            ]
        ).with_row_index("line")
        value_title = text.escape_label(column if scale is None else f"{column} ({scale})")
        is_median = alt.when(alt.datum.is_median)
        chart = (
            alt.Chart(table, width=WIDTH, height=HEIGHT)
            .mark_line()
            .encode(
                x=alt.X("x:Q", title="Index").axis(tickMinStep=1, format=",d"),
                y=alt.Y("y:Q", title=value_title).scale(zero=False),
                detail="line:N",
                color=labels.encode_color(notes).legend(None),
                strokeWidth=is_median.then(alt.value(3)).otherwise(alt.value(0.7)),
                opacity=is_median.then(alt.value(1)).otherwise(alt.value(0.3)),
                tooltip=[*labels.build_tooltip(), alt.Tooltip("y:Q", title="Value", format=".4~g")],
            )
        )
        # One table row for each line keeps the table within Altair's row limit.
        return labels.facet_chart(chart, width=240, height=150).transform_flatten(
            ["value", "index"], as_=["y", "x"]
        )

    title = column if cluster is None else f"{column} by {cluster}"
    return draw_panels(frame, title, draw_panel, required_columns=(column, cluster), by=by)
