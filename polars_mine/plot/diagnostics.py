"""Charts for choosing a cluster count, a radius or a component count."""

import altair as alt
import numpy as np
import polars as pl

from polars_mine.core.columns import ColumnNames, require_column
from polars_mine.core.validation import check_choice, check_integer, check_string
from polars_mine.plot import text
from polars_mine.plot.cluster_labels import ChartLabels, resolve_labeled_columns
from polars_mine.plot.figure import (
    BLUE,
    DARK_GRAY,
    HEIGHT,
    RED,
    WIDTH,
    Chart,
    Notes,
    check_one_group,
    check_result_columns,
    draw_panels,
    layer_charts,
)
from polars_mine.plot.variables import ChartVariable

_MEASURE_TITLES = {
    "sse": "Sum of squared errors",
    "silhouette": "Mean silhouette",
    "calinski_harabasz": "Calinski-Harabasz index",
    "davies_bouldin": "Davies-Bouldin index",
    "cost": "Total cost",
    "log_likelihood": "Log-likelihood",
    "bic": "BIC",
    "aic": "AIC",
}
_MAX_CURVE_POINTS = 1000
_MIN_BAND_HEIGHT, _BAND_GAP = 10, 5  # pixels


def silhouette(
    frame: pl.LazyFrame,
    *,
    cluster: str = "cluster",
    name: str = "silhouette",
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the result of `silhouette`: each cluster's scores, descending, and the overall mean.

    A cluster's band is proportional to its row count, with a minimum height.

    Parameters
    ----------
    cluster
        The label column.
    name
        The score column. Rows with a missing score are omitted.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        An area chart with one band per cluster.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [0, 1, 9, 10], "cluster": [0, 0, 1, 1]})
    >>> points.mine.silhouette("x").mine.plot.silhouette().data["mean"].round(2).unique().to_list()
    [0.89]
    """
    check_string("name", name)
    check_result_columns(frame, "silhouette", ".mine.silhouette()", [name])
    require_column(frame.collect_schema(), cluster, "cluster")
    resolve_labeled_columns(frame, name, cluster, by)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels, (scores,) = (
            ChartLabels.from_frame(rows, cluster, notes),
            ChartVariable.from_columns(rows, [name]),
        )
        table = pl.DataFrame({"score": scores.values, "cluster": labels.row_labels}).drop_nulls()
        bands, label_positions, y_offset = [], [], 0
        for cluster_rows in table.sort("cluster").partition_by("cluster"):
            band_height = max(round(HEIGHT * cluster_rows.height / table.height), _MIN_BAND_HEIGHT)
            values = cluster_rows["score"].to_numpy()
            quantiles = np.quantile(
                values, np.linspace(1, 0, band_height + 1), method="inverted_cdf"
            )
            band = pl.DataFrame({"y": y_offset + np.arange(band_height + 1), "score": quantiles})
            band_fields = {
                "cluster": cluster_rows["cluster"][0],
                "size": cluster_rows.height,
                "mean": values.mean(),
            }
            bands.append(
                band.with_columns(
                    pl.lit(value).alias(field) for field, value in band_fields.items()
                )
            )
            label_positions.append(y_offset + band_height // 2)
            y_offset += band_height + _BAND_GAP
        mean = float(scores.values.mean())
        notes.append(f"The dashed line is the mean, {mean:.3f}")
        x_scale = alt.Scale(domain=[min(float(scores.values.min()), 0), 1], nice=True)
        areas = alt.Chart().mark_area(orient="horizontal", opacity=1)
        areas = areas.encode(
            x=alt.X("score:Q", title="Silhouette", scale=x_scale, stack=None),
            y=alt.Y(
                "y:Q", axis=text.build_labeled_axis(label_positions, labels.names, cluster)
            ).scale(domain=[y_offset, -_BAND_GAP], nice=False),
            color=labels.encode_color(notes).legend(None),
            tooltip=[
                *labels.build_tooltip(),
                alt.Tooltip("size:Q", title="Rows", format=","),
                alt.Tooltip("mean:Q", title="Mean silhouette", format=".3f"),
            ],
        )
        line = _draw_dashed_rule(pl.DataFrame({"score": [mean]}), DARK_GRAY).encode(x="score:Q")
        return layer_charts(pl.concat(bands), areas, line, height=y_offset + _BAND_GAP)

    return draw_panels(frame, "Silhouettes", draw_panel, required_columns=(name, cluster), by=by)


def elbow(
    frame: pl.LazyFrame, measure: str | None = None, *, by: ColumnNames | None = None
) -> Chart:
    """Draw the result of `choose_k`: one measure for each k, with the elbow marked.

    Parameters
    ----------
    measure
        A score column, such as "silhouette". The default is "sse", "cost" or "bic", whichever
        exists. A k whose value is missing or infinite has no point.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A line chart.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [0, 1, 10, 11, 30, 31]})
    >>> points.mine.choose_k("x", k=range(2, 5)).mine.plot.elbow().data.select("k", "sse").rows()
    [(2, 101.5), (3, 1.5), (4, 1.0)]
    """
    if measure is None:
        measure = next((name for name in ("cost", "bic") if name in frame.collect_schema()), "sse")
    check_choice("measure", measure, _MEASURE_TITLES)
    check_result_columns(frame, "elbow", ".mine.choose_k()", ["k", measure], ["elbow"])
    measure_names = [name for name in _MEASURE_TITLES if name in frame.collect_schema()]

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        check_one_group(rows.select("k"), "values of k")
        finite_measures = (pl.when(pl.col(name).is_finite()).then(name) for name in measure_names)
        table = rows.select("k", *finite_measures, "elbow")
        x_axis = alt.Axis(title="Number of clusters, k", format="d", tickMinStep=1)
        tooltip = [
            alt.Tooltip(f"{name}:Q", title=_MEASURE_TITLES[name], format=",.4~g")
            for name in measure_names
        ]
        curve = alt.Chart().encode(
            x=alt.X("k:Q", axis=x_axis).scale(zero=False, nice=False, padding=12),
            y=alt.Y(f"{measure}:Q", title=_MEASURE_TITLES[measure])
            .scale(zero=measure == "sse")
            .axis(format=",.6~g"),
            tooltip=["k:Q", *tooltip],
        )
        elbow_marker = curve.transform_filter("datum.elbow")
        notes += [f"The ring marks the elbow, at k = {k}" for k in table.filter("elbow")["k"]]
        return layer_charts(
            table,
            curve.mark_line(color=BLUE),
            curve.mark_circle(color=BLUE, size=45, opacity=1),
            elbow_marker.mark_point(color=RED, size=220, opacity=1),
        )

    return draw_panels(
        frame,
        "Choice of k",
        draw_panel,
        required_columns=["k"],
        optional_columns=(*measure_names, "elbow"),
        by=by,
    )


def k_distances(frame: pl.LazyFrame, *, by: ColumnNames | None = None) -> Chart:
    """Draw the result of `k_distances`: the sorted distances, and the suggested `eps`.

    A long curve is downsampled to 1,000 evenly spaced rows. Extreme distances that would flatten
    the curve are hidden.

    Parameters
    ----------
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A line chart.

    Examples
    --------
    >>> curve = pl.DataFrame({"x": [0, 1, 3, 20]}).mine.k_distances("x", k=1)
    >>> curve.mine.plot.k_distances().data["distance"].to_list()
    [1.0, 1.0, 2.0, 17.0]
    """
    columns = ("rank", "distance", "eps")
    check_result_columns(frame, "k_distances", ".mine.k_distances()", columns)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        check_one_group(rows.select("rank"), "ranks")
        (distance,), eps = ChartVariable.from_columns(rows, ["distance"]), rows["eps"][0]
        curve = rows.select("rank", "distance").sort("rank")
        curve = curve.filter(
            pl.col("distance") <= distance.compute_visible_range(notes, must_include=(0, eps))[1]
        )
        if curve.height > _MAX_CURVE_POINTS:
            notes.append(f"Drawn through {_MAX_CURVE_POINTS:,} of {curve.height:,} rows")
            curve = curve[
                np.linspace(0, curve.height - 1, _MAX_CURVE_POINTS).round().astype(np.int64)
            ]
        line = alt.Chart().mark_line(color=BLUE, point="transparent")
        line = line.encode(
            x=alt.X("rank:Q", title="Rows, nearest first")
            .scale(nice=False)
            .axis(tickCount=6, tickMinStep=1, format=",d"),
            y=alt.Y("distance:Q", title="Distance to the k-th neighbor"),
            tooltip=[
                alt.Tooltip("rank:Q", title="Rank", format=","),
                distance.build_tooltip("distance"),
            ],
        )
        knee = pl.DataFrame({"distance": [eps], "text": f"eps = {eps:.4g}"})
        rule = _draw_dashed_rule(knee, RED).encode(y="distance:Q")
        label = rule.mark_text(color=RED, align="left", x=6, dy=-8).encode(text="text:N")
        return layer_charts(curve, line, rule, label)

    return draw_panels(frame, "k-distances", draw_panel, required_columns=columns, by=by)


def scree(frame: pl.LazyFrame, *, top: int = 20, by: ColumnNames | None = None) -> Chart:
    """Draw a PCA model's `summary()`: the explained variance ratios and their cumulative sum.

    Parameters
    ----------
    top
        The number of leading components to show.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A bar chart with a line.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [-3, 3, 0, 0], "y": [0, 0, -1, 1]})
    >>> summary = points.mine.fit(pm.PCA(["x", "y"])).summary()
    >>> summary.mine.plot.scree().data["explained_ratio"].round(2).to_list()
    [0.9, 0.1]
    """
    ratio_columns = ("explained_ratio", "cumulative_ratio")
    check_result_columns(
        frame, "scree", ".mine.fit(pm.PCA(...)).summary()", ratio_columns, ["component"]
    )
    check_integer("top", top)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        check_one_group(rows.select("component"), "components")
        if rows.height > top:
            notes.append(f"Shows the first {top:,} of {rows.height:,} components")
        notes.append("The line is the running sum")
        table = rows.select("component", *ratio_columns).head(top)
        width = max(WIDTH, 18 * table.height)
        x_axis = alt.Axis(**text.choose_label_angle(table["component"], width / table.height))
        base = alt.Chart().encode(
            x=alt.X("component:N", title="Component", sort=None, axis=x_axis),
            tooltip=[
                alt.Tooltip("component:N", title="Component"),
                alt.Tooltip("explained_ratio:Q", title="Share", format=".1%"),
                alt.Tooltip("cumulative_ratio:Q", title="Running sum", format=".1%"),
            ],
        )
        ratio_encoding, cumulative_encoding = (
            alt.Y(f"{ratio_column}:Q", title="Share of the variance")
            .scale(domain=[0, 1])
            .axis(format="%")
            for ratio_column in ratio_columns
        )
        line = base.mark_line(color=DARK_GRAY, point=alt.OverlayMarkDef(color=DARK_GRAY)).encode(
            y=cumulative_encoding
        )
        return layer_charts(
            table, base.mark_bar(color=BLUE).encode(y=ratio_encoding), line, width=width
        )

    return draw_panels(
        frame, "Scree plot", draw_panel, required_columns=("component", *ratio_columns), by=by
    )


def _draw_dashed_rule(table: pl.DataFrame, color: str) -> alt.Chart:
    return alt.Chart(table, mark=alt.MarkDef("rule", color=color, strokeDash=[5, 3]))
