"""Heatmaps of rows or of their similarities, ordered by label or by their dendrogram."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import numpy as np
import polars as pl
from scipy.cluster.hierarchy import leaves_list

from polars_mine.cluster.linkage import linkage
from polars_mine.core.columns import (
    ColumnNames,
    ColumnSelection,
)
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.numeric import to_matrix
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.neighbors.distances import distances
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    ColumnWeights,
    MetricName,
    MetricOptions,
)
from polars_mine.plot import text
from polars_mine.plot.cluster_labels import (
    ChartLabels,
    check_sample_size,
    resolve_labeled_columns,
    resolve_numeric_columns,
)
from polars_mine.plot.figure import (
    WIDTH,
    Chart,
    Notes,
    draw_panels,
)
from polars_mine.plot.heatmaps import encode_diverging_color
from polars_mine.plot.variables import ChartVariable
from polars_mine.preprocessing.normalize import Normalize
from polars_mine.statistics.scaling import Scale

_MAX_COLUMN_COUNT = 100


@include_parameter_docs(METRIC_PARAMETER_DOCS)
def similarity(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    cluster: str | None = "cluster",
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    p: float | None = None,
    window: int | None = None,
    sample: int = 100,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the pairwise similarity of rows ordered by cluster. Compact clusters are dark blocks.

    Similarity is `1 - distance / max_distance`. Rows with a missing cluster are omitted, as are
    rows with a missing value unless `metric` is "gower".

    Parameters
    ----------
    columns
    cluster
        A label column. With None, or if the default is not a column, the rows are ordered by their
        average-linkage dendrogram.
    metric
    scale
    column_weights
    p
    window
    sample
        The maximum number of rows. Scales are fitted on this sample.
    seed
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A square heatmap.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [10, 0, 1], "cluster": [1, 0, 0]})
    >>> points.mine.plot.similarity("x").data["similarity"].to_list()
    [[1.0, 0.9, 0.0], [0.9, 1.0, 0.1], [0.0, 0.1, 1.0]]
    """
    cluster = _resolve_optional_cluster(frame, cluster)
    names = resolve_labeled_columns(frame, columns, cluster, by)
    check_sample_size(sample, seed)

    options: dict[str, Any] = {"metric": metric, "scale": scale, "p": p, "window": window}
    options["column_weights"] = column_weights
    distances(frame, names, **options)  # validates the options before any row is read

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels = ChartLabels.from_frame(rows, cluster, notes)
        sample_indices = _order_rows(
            rows, names, labels, labels.sample_rows(sample, seed, notes), options
        )
        sampled_rows = rows[sample_indices].lazy()
        distance, count = pl.col("distance"), len(sample_indices)
        table = (
            distances(sampled_rows, names, other=sampled_rows, **options)
            .with_columns(similarity=(1 - distance / distance.max()).fill_nan(1).round(3))
            .group_by(row="left", maintain_order=True)
            .agg("similarity", column="right")
            .collect()
            .with_columns(labels.row_labels[sample_indices])
        )
        side_length = max(400 // count, 1) * count  # whole pixels per cell, to avoid aliasing
        color_scale = alt.Scale(domain=[0, 1], scheme="blues")
        chart: Chart = (
            # One table row per matrix row keeps the table within Altair's row limit.
            alt.Chart(table, width=side_length, height=side_length)
            .transform_flatten(["similarity", "column"])
            .mark_rect(aria=False)
            .encode(
                x=alt.X("column:O", axis=_build_row_axis(table, labels, is_horizontal=True)),
                y=alt.Y("row:O", axis=_build_row_axis(table, labels)),
                color=alt.Color("similarity:Q", title="Similarity", scale=color_scale),
                tooltip=[*labels.build_tooltip(), alt.Tooltip("similarity:Q", title="Similarity")],
            )
        )
        return chart

    required_columns = (cluster,) if metric == "gower" else (*names, cluster)
    return draw_panels(
        frame,
        "Similarity matrix",
        draw_panel,
        required_columns=required_columns,
        optional_columns=names,
        by=by,
    )


@include_parameter_docs()
def heatmap(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    cluster: str | None = "cluster",
    sample: int = 200,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the data matrix in z-scores, with similar rows and similar columns next to each other.

    Columns are ordered by their average-linkage dendrogram. Rows with a missing value or cluster
    are omitted.

    Parameters
    ----------
    columns
        Numeric or temporal columns. The first 100 are drawn.
    cluster
        A label column by which to order the rows. With None, or if the default is not a column,
        the rows are ordered by their dendrogram too.
    sample
        The maximum number of rows to draw. Z-scores are computed from all rows.
    seed
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A heatmap with a line for each sampled row.

    Examples
    --------
    >>> pl.DataFrame({"x": [0, 10, 1, 11]}).mine.plot.heatmap("x").data["index"].to_list()
    [0, 2, 1, 3]
    """
    cluster = _resolve_optional_cluster(frame, cluster)
    names = resolve_numeric_columns(frame, "heatmap", columns, cluster, by)
    check_sample_size(sample, seed)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        labels = ChartLabels.from_frame(rows, cluster, notes)
        variables = ChartVariable.from_columns(rows, names)
        if len(variables) > _MAX_COLUMN_COUNT:
            notes.append(f"Shows the first {_MAX_COLUMN_COUNT} of {len(variables):,} columns")
            variables = variables[:_MAX_COLUMN_COUNT]
        values = pl.DataFrame([variable.values for variable in variables], orient="col")
        z_scores = Normalize(values.columns).bind_schema(values.schema).fit_transform_eager(values)
        sample_indices = _order_rows(
            z_scores, z_scores.columns, labels, labels.sample_rows(sample, seed, notes), {}
        )
        matrix = to_matrix(z_scores[sample_indices])
        column_order = _order_leaves(pl.DataFrame({"values": matrix.T}), ["values"], {})
        column_names = [variables[index].name for index in column_order]
        table = pl.DataFrame({"index": sample_indices, "z": matrix[:, column_order].round(2)})
        table = table.with_row_index("row").with_columns(
            labels.row_labels[sample_indices],
            pl.col("z").arr.to_list(),
            column=pl.int_ranges(len(column_names)),
        )
        step = max(WIDTH // len(column_names), 11)
        column_axis = text.build_labeled_axis(
            range(len(column_names)),
            column_names,
            "Column",
            **text.choose_label_angle(column_names, step),
        )
        chart: Chart = (
            alt.Chart(table, width=alt.Step(step), height=alt.Step(max(400 // table.height, 1)))
            .transform_flatten(["z", "column"])
            .mark_rect(aria=False)
            .encode(
                x=alt.X("column:O", axis=column_axis),
                y=alt.Y("row:O", axis=_build_row_axis(table, labels)),
                color=encode_diverging_color("z", "Z-score", 2.5),
                tooltip=[*labels.build_tooltip(), alt.Tooltip("z:Q", title="Z-score")],
            )
        )
        return chart

    return draw_panels(frame, "Data matrix", draw_panel, required_columns=(*names, cluster), by=by)


def _resolve_optional_cluster(frame: pl.LazyFrame, cluster: str | None) -> str | None:
    return None if cluster == "cluster" and cluster not in frame.collect_schema() else cluster


def _order_rows(
    rows: pl.DataFrame,
    names: Sequence[str],
    labels: ChartLabels,
    sample_indices: Int64Array,
    metric_options: dict[str, Any],
) -> Int64Array:
    """Sort `sample_indices` by label, or without labels by the leaves of their dendrogram."""
    if labels.title is not None:
        codes = labels.row_labels[sample_indices].to_physical().to_numpy()
        order: Int64Array = np.argsort(codes, kind="stable")
        return sample_indices[order]
    is_usable = MetricOptions(**metric_options).find_usable_rows(rows[sample_indices, list(names)])
    usable_indices = sample_indices if is_usable is None else sample_indices[is_usable]
    return usable_indices[_order_leaves(rows[usable_indices], names, metric_options)]


def _order_leaves(
    rows: pl.DataFrame, names: Sequence[str], metric_options: dict[str, Any]
) -> Int64Array:
    if rows.height < 2:
        return np.arange(rows.height)
    merges = linkage(rows.lazy(), names, method="average", **metric_options).collect()
    order: Int64Array = leaves_list(merges.to_numpy(order="c")).astype(np.int64)
    return order


def _build_row_axis(
    table: pl.DataFrame, labels: ChartLabels, *, is_horizontal: bool = False
) -> alt.Axis:
    """Return an axis for the field "row" that names each block of equal labels."""
    if labels.title is None:
        return alt.Axis(title="Rows in dendrogram order", labels=False, ticks=False)
    blocks = table.group_by("cluster", maintain_order=True).agg(pl.median("row").cast(int))
    texts = blocks["cluster"].to_list()
    is_rotated = is_horizontal and text.estimate_text_width(texts) >= 35
    return text.build_labeled_axis(
        blocks["row"].to_list(),
        texts,
        f"Rows by {labels.title}",
        labelOverlap="greedy",
        labelAngle=-90 if is_rotated else 0,
    )
