"""Contours of a two-dimensional kernel density estimate."""

import altair as alt
import numpy as np
import polars as pl
from scipy.ndimage import gaussian_filter

from polars_mine.core.columns import ColumnNames, ColumnSelection
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.validation import check_number
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.plot.cluster_labels import ChartLabels, resolve_labeled_columns
from polars_mine.plot.figure import WIDTH, Chart, Notes, draw_panels
from polars_mine.plot.histogram import check_scalar_numbers
from polars_mine.plot.variables import ChartVariable

_GRID_SIZE = 96
_GRID_MARGIN = 0.25  # of the visible range, on each side
_ENCLOSED_FRACTIONS = (0.25, 0.5, 0.75, 0.9)
_SEGMENT_FIELDS = ("x", "y", "x2", "y2")


@include_parameter_docs()
def contours(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    cluster: str | None = None,
    bandwidth: float = 1.0,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the contours that enclose the densest 25%, 50%, 75% and 90% of the estimated density.

    The estimate uses every row with no missing value, and a Gaussian kernel.

    Parameters
    ----------
    columns
        Two numeric or temporal columns.
    cluster
        A label column. Each cluster gets its own estimate and color.
    bandwidth
        The kernel width, as a multiple of Scott's rule. Lower values show more detail.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A contour plot.

    Examples
    --------
    >>> points = pl.DataFrame({"a": [0, 1, 2, 9], "b": [5, 6, 4, 0]})
    >>> points.mine.plot.contours(["a", "b"]).data["fraction"].to_list()
    [0.25, 0.5, 0.75, 0.9]
    """
    names = resolve_labeled_columns(frame, columns, cluster, by)
    check_scalar_numbers(frame, names, "contours")
    if len(names) != 2:
        raise ValueError(f"`plot.contours` requires two columns; got {list(names)}.")
    check_number("bandwidth", bandwidth, above=0, maximum=100)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels = ChartLabels.from_frame(rows, cluster, notes)
        x, y = ChartVariable.from_columns(rows, names)
        lows, highs = np.transpose([x.compute_visible_range(notes), y.compute_visible_range(notes)])
        spans = np.where(highs > lows, highs - lows, np.maximum(np.abs(lows), 1.0))
        origin, step = lows - _GRID_MARGIN * spans, spans * (1 + 2 * _GRID_MARGIN) / _GRID_SIZE
        grid_points = (np.stack([x.values, y.values], axis=1) - origin) / step
        curves = []
        for name in labels.names:
            density = _estimate_density(
                grid_points[labels.row_labels.eq_missing(name).to_numpy()], bandwidth
            )
            descending = np.sort(density, axis=None)[::-1]
            ranks = np.searchsorted(
                descending.cumsum(), np.array(_ENCLOSED_FRACTIONS) * density.sum()
            )
            for fraction, level in zip(_ENCLOSED_FRACTIONS, descending[ranks]):
                ends = origin + (trace_contour(density, level) + 0.5) * step
                fields = dict(zip(_SEGMENT_FIELDS, ends.reshape(-1, 4).T.tolist()))
                curves.append({"cluster": name, "fraction": fraction, **fields})
        dtypes = dict.fromkeys(_SEGMENT_FIELDS, pl.List(pl.Float64))
        chart: Chart = (
            # One table row for each contour keeps the table within Altair's row limit.
            alt.Chart(pl.DataFrame(curves, schema_overrides=dtypes), width=WIDTH, height=340)
            .transform_flatten(list(_SEGMENT_FIELDS))
            .mark_rule(aria=False)
            .encode(
                x=x.encode_position(alt.X, "x", nice=False, padding=10),
                y=y.encode_position(alt.Y, "y", nice=False, padding=10),
                x2=alt.X2(field="x2"),
                y2=alt.Y2(field="y2"),
                color=labels.encode_color(notes),
                strokeWidth=alt.StrokeWidth("fraction:O", title="Encloses")
                .scale(range=[3, 2, 1.2, 0.6])
                .legend(format=".0%"),
                tooltip=[
                    *labels.build_tooltip(),
                    alt.Tooltip("fraction:Q", title="Encloses", format=".0%"),
                ],
            )
        )
        return chart

    title = f"Density of {names[0]} and {names[1]}"
    return draw_panels(frame, title, draw_panel, required_columns=(*names, cluster), by=by)


def _estimate_density(grid_points: Float64Array, bandwidth: float) -> Float64Array:
    """Return smoothed counts on the grid, for points in units of grid cells."""
    grid_points = grid_points[((grid_points >= 0) & (grid_points < _GRID_SIZE)).all(axis=1)]
    if not len(grid_points):
        return np.zeros((_GRID_SIZE, _GRID_SIZE))
    counts = np.histogramdd(grid_points, _GRID_SIZE, [(0, _GRID_SIZE)] * 2)[0]
    widths = bandwidth * grid_points.std(axis=0) * len(grid_points) ** (-1 / 6)  # Scott's rule
    density: Float64Array = gaussian_filter(counts, np.maximum(widths, 0.8), mode="constant")
    return density


def trace_contour(grid: Float64Array, level: float) -> Float64Array:
    """Return the segments (segment, end, axis) at `level`, in indices, by marching squares."""
    offsets = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    corners = np.indices(grid[1:, 1:].shape).reshape(2, -1, 1).transpose(1, 2, 0) + offsets
    values = grid[corners[..., 0], corners[..., 1]] - level
    next_corners, next_values = np.roll(corners, -1, axis=1), np.roll(values, -1, axis=1)
    # A cell has two or four crossed edges, so consecutive crossings form its segments.
    is_crossed = (values >= 0) != (next_values >= 0)
    fractions = values[is_crossed] / (values - next_values)[is_crossed]
    crossings = corners[is_crossed] + fractions[:, None] * (next_corners - corners)[is_crossed]
    segments: Float64Array = crossings.reshape(-1, 2, 2)
    return segments
