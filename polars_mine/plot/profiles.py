"""Charts of each cluster's means: a heatmap, parallel coordinates and star coordinates."""

from collections.abc import Sequence

import altair as alt
import numpy as np
import polars as pl

from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_dtypes,
    require_column,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import is_number, is_text
from polars_mine.core.validation import check_integer
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.plot import text
from polars_mine.plot.cluster_labels import (
    ChartLabels,
    check_sample_size,
    resolve_labeled_columns,
    resolve_numeric_columns,
)
from polars_mine.plot.figure import (
    GRAY,
    MAX_ROWS,
    WIDTH,
    Chart,
    Notes,
    draw_panels,
    layer_charts,
    select_top_rows,
)
from polars_mine.plot.heatmaps import HeatmapAxis, draw_heatmap, encode_diverging_color
from polars_mine.plot.variables import ChartVariable

_MAX_CATEGORY_COUNT = 8
_STAR_SIDE = 340  # pixels
_STAR_MIN_RADIUS = 0.1


@include_parameter_docs()
def profile(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    cluster: str = "cluster",
    top: int = 30,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw a heatmap of each cluster's means, colored by their distance from the overall mean.

    The color is in standard deviations, and the text is in the column's units. Rows with a missing
    value or cluster are omitted.

    Parameters
    ----------
    columns
        Numeric or nominal columns. A nominal one shows the fraction of rows with each of its eight
        most frequent values.
    cluster
        A label column.
    top
        The maximum number of columns. Those whose variance the clusters explain best are shown.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A heatmap with one row per column and one column per cluster.

    Examples
    --------
    >>> points = pl.DataFrame({"spend": [10, 30, 70, 90], "cluster": [0, 0, 1, 1]})
    >>> points.mine.plot.profile("spend").data.select("row", "column", "mean").rows()
    [('spend', '0', 20.0), ('spend', '1', 80.0)]
    """
    require_column(frame.collect_schema(), cluster, "cluster")
    names = _resolve_profile_columns(frame, "profile", columns, cluster, by)
    check_integer("top", top)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels = ChartLabels.from_frame(rows, cluster, notes)
        variables, mean_table = _compute_cluster_means(
            _build_profile_variables(rows, names, notes), labels, top, notes
        )
        mean_table = mean_table.rename({"variable": "row", "cluster": "column"})
        color_limit = max(1.0, min(float(np.abs(mean_table["gap"].to_numpy()).max()), 3.0))
        tooltip = [
            text.build_tooltip("column:N", cluster),
            alt.Tooltip("size:Q", title="Rows", format=","),
            alt.Tooltip("row:N", title="Column"),
            alt.Tooltip("text:N", title="Mean"),
            alt.Tooltip("gap:Q", title="Standard deviations", format="+.2f"),
        ]
        color = encode_diverging_color(
            "gap", ["Standard deviations", "from the overall mean"], color_limit
        )
        row_axis = HeatmapAxis("Column", [variable.name for variable in variables])
        return draw_heatmap(
            mean_table, row_axis, HeatmapAxis(cluster, labels.names), color, tooltip
        )

    return draw_panels(
        frame, f"Means by {cluster}", draw_panel, required_columns=(*names, cluster), by=by
    )


def _resolve_profile_columns(
    frame: pl.LazyFrame, chart: str, columns: ColumnSelection, cluster: str, by: ColumnNames | None
) -> tuple[str, ...]:
    names = resolve_labeled_columns(frame, columns, cluster, by)
    check_dtypes(
        frame.collect_schema(),
        names,
        lambda dtype: is_number(dtype) or is_text(dtype),
        requirement=f"`plot.{chart}` requires numbers or categories",
        error_hint="Cast or exclude it.",
    )
    return names


def _build_profile_variables(
    rows: pl.DataFrame, names: Sequence[str], notes: Notes
) -> list[ChartVariable]:
    """Return the numeric columns, and an indicator for each frequent value of the nominal ones."""
    variables = []
    for name in names:
        if not is_text(rows.schema[name]):
            variables += ChartVariable.from_columns(rows, [name])
            continue
        categories = ChartLabels.from_frame(rows, name, notes, _MAX_CATEGORY_COUNT)
        variables += [
            ChartVariable(
                f"{name}={category}",
                categories.row_labels.eq_missing(category).cast(pl.Float64).to_numpy(),
                is_indicator=True,
            )
            for category in categories.names
        ]
    return variables


def _compute_cluster_means(
    variables: list[ChartVariable], labels: ChartLabels, top: int, notes: Notes
) -> tuple[list[ChartVariable], pl.DataFrame]:
    """Return the `top` variables by explained variance, and their mean in each cluster."""
    cluster_count = len(labels.names)
    codes = labels.row_labels.to_physical().cast(pl.Int64).fill_null(cluster_count).to_numpy()
    cluster_sizes = np.bincount(codes)
    sizes, first_rows = cluster_sizes[:cluster_count], np.zeros(len(cluster_sizes), np.int64)
    first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
    means, z_scores = np.zeros((2, len(variables), cluster_count))
    for variable, mean, z_score in zip(variables, means, z_scores):
        low, high = variable.limits
        # One origin per cluster, so an outlier does not reduce the other means' precision.
        origins = variable.values[first_rows]
        mean[:] = (origins + np.bincount(codes, variable.values - origins[codes]) / cluster_sizes)[
            :cluster_count
        ]
        if high > low:
            positions = _compute_axis_positions(
                variable, variable.values
            )  # squares cannot overflow
            z_score[:] = (
                _compute_axis_positions(variable, mean) - positions.mean()
            ) / positions.std()
    explained_variance = pl.DataFrame({"squares": z_scores**2 @ sizes}).with_row_index()
    top_indices = select_top_rows(
        explained_variance, "squares", top, notes, "columns, those that differ most"
    )["index"]
    tables = [
        pl.DataFrame({"cluster": labels.names, "size": sizes, "mean": means[i], "gap": z_scores[i]})
        .with_columns(variable=pl.lit(variables[i].name))
        .with_columns(text=pl.Series([variables[i].format_value(mean) for mean in means[i]]))
        for i in top_indices.sort()
    ]
    return [variables[i] for i in top_indices.sort()], pl.concat(tables)


@include_parameter_docs()
def parallel(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    cluster: str | None = "cluster",
    top: int = 12,
    sample: int = 300,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw parallel coordinates: a thin line per row, and a thick line per cluster mean.

    Each axis spans its column's range. Rows with a missing value or cluster are omitted.

    Parameters
    ----------
    columns
    cluster
        A label column, or None for a single color.
    top
        The maximum number of columns. Those whose variance the clusters explain best are shown.
    sample
        The maximum number of rows to draw. Means are computed from all rows.
    seed
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A line chart with one axis per column.

    Examples
    --------
    >>> points = pl.DataFrame({"a": [0, 1, 4], "b": [30, 20, 10], "cluster": [0, 0, 1]})
    >>> points.mine.plot.parallel(["a", "b"]).data["position"].to_list()
    [0.0, 0.25, 1.0, 1.0, 0.5, 0.0]
    """
    names = resolve_numeric_columns(frame, "parallel", columns, cluster, by)
    check_integer("top", top)
    check_sample_size(sample, seed)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels = ChartLabels.from_frame(rows, cluster, notes)
        variables, means = _compute_cluster_means(
            ChartVariable.from_columns(rows, names), labels, top, notes
        )
        sample_indices = labels.sample_rows(
            min(sample, max(MAX_ROWS // len(variables), 1)), seed, notes
        )
        mean_matrix = means["mean"].to_numpy().reshape(len(variables), -1)
        means = means.with_columns(
            position=np.concatenate(list(map(_compute_axis_positions, variables, mean_matrix)))
        )
        lines = pl.concat(
            _build_axis_points(variable, variable.values[sample_indices]).with_columns(
                labels.row_labels[sample_indices], line=sample_indices
            )
            for variable in variables
        )
        axis_limits = pl.concat(
            _build_axis_points(variable, np.array(variable.limits)) for variable in variables
        )
        axis_order = [variable.name for variable in variables]
        step = max(WIDTH / len(axis_order), text.estimate_text_width(axis_limits["text"]) + 10)
        x_axis = alt.Axis(
            title="Column",
            grid=True,
            gridColor=GRAY,
            domain=False,
            ticks=False,
            labelPadding=22,
            **text.choose_label_angle(axis_order, step),
        )
        base_chart = alt.Chart().encode(
            x=alt.X("variable:N", scale=alt.Scale(type="point", domain=axis_order), axis=x_axis),
            y=alt.Y("position:Q", title="From least to greatest")
            .scale(domain=[0, 1])
            .axis(labels=False, ticks=False, grid=False, domain=False),
        )
        tooltip = [*labels.build_tooltip(), alt.Tooltip("variable:N", title="Column")]
        colored_chart = base_chart.encode(color=labels.encode_color(notes))
        limit_labels = base_chart.encode(text="text:N")
        return layer_charts(
            lines,
            colored_chart.mark_line(strokeWidth=0.7, opacity=0.25).encode(
                detail="line:N", tooltip=labels.build_tooltip()
            ),
            colored_chart.mark_line(strokeWidth=3).properties(data=means),
            colored_chart.mark_circle(size=60, opacity=1)
            .encode(tooltip=[*tooltip, alt.Tooltip("text:N", title="Mean")])
            .properties(data=means),
            limit_labels.mark_text(dy=10, fontSize=10).properties(
                data=axis_limits[::2].with_columns(position=0)
            ),
            limit_labels.mark_text(dy=-9, fontSize=10).properties(
                data=axis_limits[1::2].with_columns(position=1)
            ),
            width=alt.Step(step),
        ).properties(view=alt.ViewBackground(stroke=None))

    return draw_panels(
        frame, "Parallel coordinates", draw_panel, required_columns=(*names, cluster), by=by
    )


@include_parameter_docs()
def star(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    cluster: str = "cluster",
    top: int = 12,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw each cluster's means as a polygon, on one spoke for each column.

    A spoke runs from the lowest cluster mean, near the center, to the highest. Rows with a missing
    value or cluster are omitted.

    Parameters
    ----------
    columns
        Numeric or nominal columns, as in `plot.profile`.
    cluster
        A label column.
    top
        The maximum number of spokes. Those whose variance the clusters explain best are shown.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A star plot.

    Examples
    --------
    >>> points = pl.DataFrame({"a": [0, 4], "b": [30, 10], "c": [1, 2], "cluster": [0, 1]})
    >>> points.mine.plot.star(["a", "b", "c"]).data["radius"].to_list()
    [0.1, 1.0, 1.0, 0.1, 0.1, 1.0]
    """
    require_column(frame.collect_schema(), cluster, "cluster")
    names = _resolve_profile_columns(frame, "star", columns, cluster, by)
    check_integer("top", top)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels = ChartLabels.from_frame(rows, cluster, notes)
        variables, means = _compute_cluster_means(
            _build_profile_variables(rows, names, notes), labels, top, notes
        )
        notes.append("Each spoke runs from the lowest to the highest cluster mean")
        gap, radius = pl.col("gap"), pl.col("radius")
        position = ((gap - gap.min()) / (gap.max() - gap.min())).fill_nan(0.5).over("spoke")
        angle = pl.col("spoke") * (2 * np.pi / len(variables))
        coordinates = {"x": radius * angle.sin(), "y": radius * angle.cos()}
        means = (
            means.with_columns(spoke=pl.int_range(pl.len()) // len(labels.names))
            .with_columns(radius=_STAR_MIN_RADIUS + (1 - _STAR_MIN_RADIUS) * position)
            .with_columns(**coordinates)
        )
        spokes = means.select("spoke", "variable", radius=1.05).unique(maintain_order=True)
        spokes = spokes.with_columns(**coordinates, origin=0)
        scale = alt.Scale(domain=[-1.2, 1.2], nice=False)
        base = alt.Chart().encode(
            x=alt.X("x:Q", scale=scale, axis=None), y=alt.Y("y:Q", scale=scale, axis=None)
        )
        colored = base.encode(color=labels.encode_color(notes))
        tooltip = [alt.Tooltip("variable:N", title="Column"), alt.Tooltip("text:N", title="Mean")]
        align = alt.ExprRef("datum.x > 0.1 ? 'left' : datum.x < -0.1 ? 'right' : 'center'")
        baseline = alt.ExprRef("datum.y > 0 ? 'bottom' : 'top'")
        return layer_charts(
            means,
            base.mark_rule(color=GRAY).encode(x2="origin", y2="origin").properties(data=spokes),
            base.mark_text(limit=160, align=align, baseline=baseline)
            .encode(text="variable:N")
            .properties(data=spokes),
            colored.mark_line(interpolate="linear-closed").encode(order="spoke:Q"),
            colored.mark_circle(size=40, opacity=1).encode(
                tooltip=[*labels.build_tooltip(), *tooltip]
            ),
            width=_STAR_SIDE,
            height=_STAR_SIDE,
        ).properties(view=alt.ViewBackground(stroke=None))

    return draw_panels(
        frame, f"Means by {cluster}", draw_panel, required_columns=(*names, cluster), by=by
    )


def _compute_axis_positions(variable: ChartVariable, values: Float64Array) -> Float64Array:
    low, high = variable.limits
    return (values - low) / (high - low) if high > low else np.full(len(values), 0.5)


def _build_axis_points(variable: ChartVariable, values: Float64Array) -> pl.DataFrame:
    table = pl.DataFrame(
        {"variable": variable.name, "position": _compute_axis_positions(variable, values)}
    )
    return table.with_columns(text=pl.Series([variable.format_value(value) for value in values]))
