"""Scatter plots of labeled rows: on two axes, as a matrix, and on a map."""

from dataclasses import replace

import altair as alt
import numpy as np
import polars as pl

from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
    check_dtypes,
    require_column,
    select_schema,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.numeric import check_numeric_columns, list_feature_names, to_matrix
from polars_mine.core.sparse import is_bag
from polars_mine.decomposition.pca import PCA
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.models.model import apply, fit
from polars_mine.plot import text
from polars_mine.plot.cluster_labels import (
    ChartLabels,
    check_sample_size,
    resolve_labeled_columns,
    resolve_numeric_columns,
)
from polars_mine.plot.figure import (
    MAX_ROWS,
    WIDTH,
    Chart,
    Notes,
    draw_panels,
)
from polars_mine.plot.variables import ChartVariable
from polars_mine.preprocessing.normalize import Normalize
from polars_mine.statistics.scaling import Scale, check_scale

_MATRIX_SIDE = 720  # pixels
_MAX_MATRIX_COLUMNS = 8


@include_parameter_docs()
def scatter(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    cluster: str | None = "cluster",
    scale: Scale | None = None,
    label: str | None = None,
    sample: int = MAX_ROWS,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the rows colored by cluster, on two columns or on two principal components of more.

    Noise is gray. Rows with a missing value or cluster are omitted.

    Parameters
    ----------
    columns
        Numeric columns, or one column of bags of words or item lists.
    cluster
        A label column, or None for a single color.
    scale
        A `normalize` method to apply first. Pass the one used for clustering.
    label
        A column that identifies each row in its tooltip.
    sample
        The maximum number of rows to draw. The sample is random, with a minimum per cluster.
        Components are computed from all rows.
    seed
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A scatter plot.

    Examples
    --------
    >>> points = pl.DataFrame({"a": [0, 1, 9], "b": [5, 6, 0], "cluster": [0, 0, -1]})
    >>> points.mine.plot.scatter(["a", "b"]).data.rows()
    [(9.0, 0.0, 'noise'), (0.0, 5.0, '0'), (1.0, 6.0, '0')]
    """
    names, schema = resolve_labeled_columns(frame, columns, cluster, by), frame.collect_schema()
    is_sparse = len(names) == 1 and is_bag(schema[names[0]])
    if not is_sparse:
        check_numeric_columns(schema, names, "plot.scatter")
    features = list_feature_names(select_schema(schema, names))
    if len(features) < 2 and not is_sparse:
        raise ValueError(
            f"`plot.scatter` requires at least two columns; got {list(names)}. "
            "For one, use plot.histogram or plot.distribution."
        )
    check_scale(scale)
    check_sample_size(sample, seed)
    _check_label_column(schema, label)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels = ChartLabels.from_frame(rows, cluster, notes, max_clusters=MAX_ROWS)
        sample_indices = labels.sample_rows(sample, seed, notes)
        # This raises for infinity, by column name.
        variables = [] if is_sparse else ChartVariable.from_columns(rows, names)
        # Numbered names cannot collide with the output columns of `PCA`.
        feature_frame = pl.DataFrame({str(index): rows[name] for index, name in enumerate(names)})
        if len(features) != 2:
            x, y = _compute_components(feature_frame, sample_indices, scale)
        elif scale is None:
            x, y = (
                replace(column_values, values=column_values.values[sample_indices])
                for column_values in variables
            )
        else:
            model = fit(feature_frame.lazy(), Normalize(feature_frame.columns, method=scale))
            scaled = to_matrix(apply(feature_frame[sample_indices].lazy(), model).collect())
            x, y = (
                ChartVariable(f"{name} ({scale})", column_values)
                for name, column_values in zip(features, scaled.T)
            )
        return _draw_points(rows, sample_indices, x, y, labels, label, notes)

    title = "Rows" if cluster is None else f"Rows by {cluster}"
    return draw_panels(
        frame,
        title,
        draw_panel,
        required_columns=(*names, cluster),
        optional_columns=[label],
        by=by,
    )


def _draw_points(
    rows: pl.DataFrame,
    sample_indices: Int64Array,
    x: ChartVariable,
    y: ChartVariable,
    labels: ChartLabels,
    label: str | None,
    notes: Notes,
) -> alt.Chart:
    """Draw `rows[sample_indices]`, whose coordinates are `x` and `y`, with noise underneath."""
    points = pl.DataFrame(
        {"x": x.values, "y": y.values, "cluster": labels.row_labels[sample_indices]}
    )
    tooltip = [*labels.build_tooltip(), x.build_tooltip("x"), y.build_tooltip("y")]
    if label is not None:
        points = points.with_columns(label=rows[label][sample_indices].cast(pl.String))
        tooltip.insert(0, text.build_tooltip("label:N", label))
    points = points.sort(pl.col("cluster").cast(pl.String) != "noise", maintain_order=True)
    chart: alt.Chart = (
        alt.Chart(points, width=WIDTH, height=340)
        .mark_circle(size=40 if points.height <= 500 else 12, opacity=0.75)
        .encode(
            x=x.encode_position(alt.X, "x", nice=False, padding=10),
            y=y.encode_position(alt.Y, "y", nice=False, padding=10),
            color=labels.encode_color(notes),
            tooltip=tooltip,
        )
    )
    return chart


def _check_label_column(schema: pl.Schema, label: str | None) -> None:
    if label is not None:
        require_column(schema, label, "label")
        check_dtypes(
            schema,
            [label],
            lambda dtype: not dtype.is_nested(),
            requirement="`label` requires a scalar column",
        )


def _compute_components(
    feature_frame: pl.DataFrame, sample_indices: Int64Array, scale: Scale | None
) -> list[ChartVariable]:
    model = fit(feature_frame.lazy(), PCA(feature_frame.columns, n_components=2, scale=scale))
    scores = (
        apply(feature_frame[sample_indices].lazy(), model)
        .select("pc1", "pc2")
        .fill_null(0)
        .collect()
    )
    variance_ratios = [*model.summary()["explained_ratio"].fill_null(0), 0]
    return [
        ChartVariable(
            f"{score.name.upper()} ({variance_ratio:.0%} of the variance)", score.to_numpy()
        )
        for score, variance_ratio in zip(scores, variance_ratios)
    ]


@include_parameter_docs()
def scatter_matrix(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    cluster: str | None = None,
    sample: int = 1000,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw a scatter plot for every pair of columns. Rows with a missing value are omitted.

    Parameters
    ----------
    columns
        Two or more numeric or temporal columns. The first eight are drawn.
    cluster
        A label column by which to color the rows.
    sample
        The maximum number of rows to draw. The sample is random, with a minimum per cluster.
    seed
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        The lower triangle of a grid, whose rows share a y axis and whose columns share an x axis.

    Examples
    --------
    >>> points = pl.DataFrame({"a": [0, 1], "b": [5, 6], "c": [3, 2]})
    >>> chart = points.mine.plot.scatter_matrix(["a", "b", "c"])
    >>> [len(row.concat) for row in chart.concat]
    [1, 2]
    """
    names = resolve_numeric_columns(frame, "scatter_matrix", columns, cluster, by)
    if len(list_feature_names(select_schema(frame.collect_schema(), names))) < 2:
        raise ValueError(f"`plot.scatter_matrix` requires two or more columns; got {list(names)}.")
    check_sample_size(sample, seed)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels = ChartLabels.from_frame(rows, cluster, notes)
        sample_indices = labels.sample_rows(sample, seed, notes)
        variables = ChartVariable.from_columns(rows, names)
        if len(variables) > _MAX_MATRIX_COLUMNS:
            notes.append(f"Shows the first {_MAX_MATRIX_COLUMNS} of {len(variables):,} columns")
            variables = variables[:_MAX_MATRIX_COLUMNS]
        points = pl.DataFrame(
            {f"v{index}": each.values[sample_indices] for index, each in enumerate(variables)}
        ).with_columns(labels.row_labels[sample_indices])
        side, color = min(_MATRIX_SIDE // len(variables), 200), labels.encode_color(notes)

        def draw_pair(row: int, column: int) -> alt.Chart:
            x, y = variables[column], variables[row]
            x_channel = x.encode_position(alt.X, f"v{column}", nice=False, padding=6)
            y_channel = y.encode_position(alt.Y, f"v{row}", nice=False, padding=6)
            inner_axis = alt.Axis(title=None, labels=False, ticks=False)
            chart: alt.Chart = (
                alt.Chart(width=side, height=side)
                .mark_circle(size=12, opacity=0.7)
                .encode(
                    x=x_channel if row == len(variables) - 1 else x_channel.axis(inner_axis),
                    y=y_channel.axis(inner_axis) if column else y_channel,
                    color=color,
                    tooltip=[
                        *labels.build_tooltip(),
                        x.build_tooltip(f"v{column}"),
                        y.build_tooltip(f"v{row}"),
                    ],
                )
            )
            return chart

        grid_rows = [
            alt.ConcatChart(concat=[draw_pair(row, column) for column in range(row)], spacing=8)
            for row in range(1, len(variables))
        ]
        return alt.ConcatChart(data=points, concat=grid_rows, columns=1, spacing=8)

    return draw_panels(
        frame, "Scatter matrix", draw_panel, required_columns=(*names, cluster), by=by
    )


@include_parameter_docs()
def locations(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    cluster: str | None = "cluster",
    label: str | None = None,
    sample: int = MAX_ROWS,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw geographic rows colored by cluster, with longitude across and north up.

    Distances are to scale at the middle latitude. The map is cut at the widest range of longitudes
    without a row, so a cluster across the date line stays together.

    Parameters
    ----------
    columns
        Latitude and then longitude in degrees, as for `metric="haversine"`.
    cluster
        A label column, or None for a single color.
    label
        A column that identifies each row in its tooltip.
    sample
        The maximum number of rows to draw. The sample is random, with a minimum per cluster.
    seed
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A scatter plot in the equirectangular projection.

    Examples
    --------
    >>> islands = pl.DataFrame({"lat": [-17, -16], "lon": [179, -179], "cluster": 0})
    >>> islands.mine.plot.locations(["lat", "lon"]).data["x"].to_list()
    [179.0, 181.0]
    """
    names = resolve_numeric_columns(frame, "locations", columns, cluster, by)
    schema = frame.collect_schema()
    if len(list_feature_names(select_schema(schema, names))) != 2:
        raise ValueError(
            f"`plot.locations` requires two columns, latitude then longitude; got {list(names)}."
        )
    check_sample_size(sample, seed)
    _check_label_column(schema, label)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels = ChartLabels.from_frame(rows, cluster, notes, max_clusters=MAX_ROWS)
        sample_indices = labels.sample_rows(sample, seed, notes)
        latitude, longitude = ChartVariable.from_columns(rows, names)
        if max(map(abs, latitude.limits)) > 90:
            raise ValueError(
                f'"{latitude.name}" must hold latitudes from -90 to 90; got {latitude.limits}. '
                "Pass latitude first, then longitude."
            )
        y = replace(latitude, values=latitude.values[sample_indices])
        x = replace(longitude, values=_unwrap_at_widest_gap(longitude.values[sample_indices]))
        x_span, y_span = (np.ptp(variable.limits) or 1e-9 for variable in (x, y))
        aspect_ratio = np.clip(x_span * np.cos(np.radians(np.mean(y.limits))) / y_span, 0.2, 5)
        width, height = min(640, 440 * aspect_ratio), min(440, 640 / aspect_ratio)
        chart = _draw_points(rows, sample_indices, x, y, labels, label, notes)
        wrapped_label = "format(datum.value > 180 ? datum.value - 360 : datum.value, '~f')"
        chart.encoding.x["axis"]["labelExpr"] = wrapped_label
        return chart.properties(width=round(width), height=round(height))

    return draw_panels(
        frame,
        "Locations" if cluster is None else f"Locations by {cluster}",
        draw_panel,
        required_columns=(*names, cluster),
        optional_columns=[label],
        by=by,
    )


def _unwrap_at_widest_gap(longitudes: Float64Array) -> Float64Array:
    """Add 360 to the longitudes west of the widest gap between consecutive ones."""
    wrapped = np.where(np.abs(longitudes) > 180, (longitudes + 180) % 360 - 180, longitudes)
    ascending = np.sort(wrapped)
    gaps = np.diff(ascending, prepend=ascending[-1] - 360)
    return np.where(wrapped < ascending[gaps.argmax()], wrapped + 360, wrapped)
