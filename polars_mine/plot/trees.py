"""Dendrograms and decision trees, drawn horizontally so that each label has its own line."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import altair as alt
import numpy as np
import polars as pl

from polars_mine.core.columns import ColumnNames
from polars_mine.core.validation import check_integer, check_number
from polars_mine.plot import text
from polars_mine.plot.cluster_labels import ChartLabels
from polars_mine.plot.color_scales import PALETTE
from polars_mine.plot.figure import (
    DARK_GRAY,
    GRAY,
    MAX_ROWS,
    Chart,
    Notes,
    check_one_group,
    check_result_columns,
    draw_panels,
    format_count,
    layer_charts,
)
from polars_mine.plot.heatmaps import DEEP_BLUES

_MERGE_COLUMNS = ("left", "right", "height", "size")
_LEAF_HEIGHT = 13
_BOX_HEIGHT, _BOX_GAP, _MAX_BOX_WIDTH, _LEVEL_GAP = 34, 8, 300, 28
_LABEL_HEAD, _LABEL_TAIL = 27, 18  # characters


class _DendrogramNode(NamedTuple):
    """The layout of a merge or leaf."""

    y: float
    height: float
    size: int
    is_cut: bool  # contains more than one cluster


def dendrogram(
    frame: pl.LazyFrame,
    labels: Sequence[Any] | pl.Series | None = None,
    *,
    k: int | None = None,
    height: float | None = None,
    max_leaves: int = 50,
    by: ColumnNames | None = None,
) -> Chart:
    """Draw the result of `linkage` as a tree.

    Parameters
    ----------
    labels
        One name per clustered row, in order, excluding rows with a missing value. The default is
        the row index.
    k, height
        Cut the tree as `hierarchical` does, and color each cluster. The colors distinguish adjacent
        clusters, and do not correspond to cluster numbers.
    max_leaves
        Draw only the last merges. A collapsed leaf shows its row count.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A horizontal dendrogram.

    Examples
    --------
    >>> towns = pl.DataFrame({"town": ["Ash", "Elm", "Oak"], "x": [0, 1, 5]})
    >>> chart = towns.mine.linkage("x", method="single").mine.plot.dendrogram(towns["town"], k=2)
    >>> chart.data.select("label", "height", "merged_at").rows()
    [('Oak', 0.0, 4.0), ('Ash', 0.0, 1.0), ('Elm', 0.0, 1.0), ('2 rows', 1.0, 4.0)]
    """
    check_result_columns(frame, "dendrogram", ".mine.linkage()", _MERGE_COLUMNS)
    check_integer("k", k, optional=True)
    check_number("height", height, minimum=0, optional=True)
    check_integer("max_leaves", max_leaves, minimum=2)
    if k is not None and height is not None:
        raise ValueError("Pass `k` or `height`, not both.")
    if isinstance(labels, str) or not (labels is None or hasattr(labels, "__len__")):
        raise TypeError(
            f'`labels` must be a name for each row, such as df["name"]; got {labels!r}.'
        )
    if labels is not None and by:
        raise ValueError(
            "`labels` name the rows of one tree. Filter to it instead of passing `by`."
        )
    if labels is not None and not isinstance(labels, pl.Series):
        labels = list(labels)  # a pandas Series would be indexed by label, not by position

    def draw_panel(merges: pl.DataFrame, notes: Notes) -> Chart:
        leaf_count = merges.height + 1
        _check_tree(merges)
        if labels is not None and len(labels) != leaf_count:
            raise ValueError(
                f"`labels` must name the tree's {leaf_count:,} rows; got {len(labels):,} names. "
                "Exclude the rows with a missing value, as `linkage` does."
            )
        if leaf_count > max_leaves:
            notes.append(f"Shows the last {max_leaves - 1:,} of {leaf_count - 1:,} merges")
        cut = math.inf if height is None else height
        branches = _compute_dendrogram_layout(
            merges.select(_MERGE_COLUMNS), min(leaf_count, max_leaves), k or 1, cut
        )
        names = [
            format_count(size, "row")
            if node >= leaf_count
            else str(node if labels is None else labels[node])
            for node, size in branches.select("node", "size").iter_rows()
        ]
        if k is not None and 1 < k <= leaf_count:
            cut = (
                merges["height"][leaf_count - k]
                + (merges["height"][leaf_count - k - 1] if k < leaf_count else 0)
            ) / 2
        return _draw_branches(branches.with_columns(label=pl.Series(names)), cut, notes)

    return draw_panels(frame, "Dendrogram", draw_panel, required_columns=_MERGE_COLUMNS, by=by)


def _check_tree(merges: pl.DataFrame) -> None:
    children = merges.select("left", "right").to_numpy()
    merge_ids = merges.height + 1 + np.arange(merges.height)
    is_complete = np.array_equal(np.sort(children, axis=None), np.arange(2 * merges.height))
    if not is_complete or (children >= merge_ids[:, None]).any():
        raise ValueError(
            "The merges do not form one tree. Pass the result of .mine.linkage() in its original "
            "order, with the same `by=`; to truncate it, lower `max_leaves`."
        )


def _compute_dendrogram_layout(
    merges: pl.DataFrame, visible_leaf_count: int, k: int, cut: float
) -> pl.DataFrame:
    """Return the position, parent and color of each non-root node, children first."""
    leaf_count = merges.height + 1
    first_visible_node = 2 * leaf_count - visible_leaf_count
    children = {
        node: merges.row(node - leaf_count)[:2]
        for node in range(first_visible_node, 2 * leaf_count - 1)
    }
    preorder, pending = [], [2 * leaf_count - 2]
    while pending:
        preorder.append(pending.pop())
        pending += children.get(preorder[-1], ())
    layout: dict[int, _DendrogramNode] = {}
    next_leaf = iter(range(visible_leaf_count))
    for node in reversed(preorder):
        child_nodes = [layout[child] for child in children.get(node, ())]
        y = (child_nodes[0].y + child_nodes[1].y) / 2 if child_nodes else next(next_leaf)
        _, _, height, size = merges.row(node - leaf_count) if node >= leaf_count else (0, 0, 0.0, 1)
        is_cut = (
            node >= max(leaf_count, 2 * leaf_count - k)
            or height > cut
            or any(child_node.is_cut for child_node in child_nodes)
        )
        layout[node] = _DendrogramNode(float(y), height, size, is_cut)
    parents = {child: node for node, pair in children.items() for child in pair}
    colors, cluster_count, records = {preorder[0]: DARK_GRAY}, 0, []
    for node in preorder[1:]:
        branch, parent = layout[node], layout[parents[node]]
        starts_cluster = parent.is_cut and not branch.is_cut
        colors[node] = PALETTE[cluster_count % 9] if starts_cluster else colors[parents[node]]
        cluster_count += starts_cluster
        is_leaf = node not in children
        records.append((node, is_leaf, *branch[:3], parent.y, parent.height, colors[node]))
    fields = ["node", "is_leaf", "y", "height", "size", "parent_y", "merged_at", "color"]
    return pl.DataFrame(records[::-1], fields, orient="row")


def _draw_branches(branches: pl.DataFrame, cut: float, notes: Notes) -> Chart:
    leaves = branches.filter("is_leaf")
    axis_options = text.LONG_LABELS | {"domain": False, "tickOpacity": 0, "labelOverlap": False}
    y_axis = text.build_labeled_axis(
        leaves["y"].to_list(), leaves["label"].to_list(), "Rows", **axis_options
    )
    start_expression = "datum.is_leaf ? 0 : datum.height"
    line = alt.Chart().mark_rule(strokeWidth=1.5, strokeCap="square")
    line = line.encode(
        x=alt.X(
            "merged_at:Q", title="Height", axis=alt.Axis(grid=False, format=",.6~g", tickCount=6)
        ),
        y=alt.Y("y:Q", axis=y_axis).scale(domain=[leaves.height - 0.3, -0.7], nice=False),
        color=alt.Color("color:N", scale=None),
        tooltip=[
            alt.Tooltip("label:N", title="Branch"),
            alt.Tooltip("merged_at:Q", title="Merged at", format=",.4~g"),
        ],
    )
    layers = [
        line.transform_calculate(start=start_expression).encode(x2="start:Q"),
        line.encode(y2="parent_y:Q"),
    ]
    if cut < math.inf:
        notes.append(f"The dashed line is the cut, at {text.format_number(cut)}")
        rule = alt.Chart(pl.DataFrame({"cut": [cut]})).mark_rule(color=DARK_GRAY, strokeDash=[5, 3])
        layers.append(rule.encode(x=alt.X("cut:Q", title="Height")))
    chart = layer_charts(branches, *layers, height=max(_LEAF_HEIGHT * leaves.height, 100))
    return chart.properties(view=alt.ViewBackground(stroke=None))


def tree(frame: pl.LazyFrame, *, max_depth: int = 3, by: ColumnNames | None = None) -> Chart:
    """Draw a decision tree from its model's `summary(view="nodes")`.

    Each box shows the node's split condition, prediction and training row count.

    Parameters
    ----------
    max_depth
        The deepest level to draw. An ellipsis marks a node with hidden children.
    by
        Draw one panel per group.

    Returns
    -------
    Chart
        A horizontal tree diagram.

    Examples
    --------
    >>> days = pl.DataFrame({"wind": [5, 10, 30], "play": ["yes", "yes", "no"]})
    >>> nodes = days.mine.fit(pm.DecisionTree("wind", target="play")).summary(view="nodes")
    >>> nodes.mine.plot.tree().data["condition"].to_list()
    ['All rows', 'wind <= 20', 'wind > 20']
    """
    source = '.mine.fit(pm.DecisionTree(...)).summary(view="nodes")'
    quality_column = "rmse" if "rmse" in frame.collect_schema() else "confidence"
    numeric_columns, other_columns = (
        ("node", "depth", "count", quality_column),
        ("parent", "condition", "is_leaf", "prediction"),
    )
    check_result_columns(frame, "tree", source, numeric_columns, other_columns)
    check_integer("max_depth", max_depth, minimum=0)

    def draw_panel(rows: pl.DataFrame, notes: Notes) -> Chart:
        check_one_group(rows.select("node"), "nodes")
        nodes = rows.filter(pl.col("depth") <= pl.min("depth") + max_depth).sort("node")
        if nodes.height < rows.height:
            notes.append(f"Shows {nodes.height:,} of {rows.height:,} nodes, to depth {max_depth}")
        if quality_column == "rmse":
            prediction_texts = [
                f"{text.format_number(x)} ± {text.format_number(error)}"
                for x, error in nodes["prediction", quality_column].rows()
            ]
            scale = alt.Scale(range=DEEP_BLUES, interpolate="lab")
            color = alt.Color("mean:Q", title="Prediction", scale=scale).legend(gradientLength=100)
            color_values = nodes["prediction"].alias("mean")
        else:
            classes = nodes.select(Prediction="prediction")
            labels = ChartLabels.from_frame(classes, "Prediction", notes, MAX_ROWS, has_noise=False)
            names = labels.row_labels
            prediction_texts = [
                f"{name}: {confidence:.0%}"
                for name, confidence in zip(names, nodes[quality_column])
            ]
            color, color_values = labels.encode_color(notes), labels.row_labels
        outcome = [
            f"{prediction_text} of {format_count(row_count, 'row')}"
            for prediction_text, row_count in zip(prediction_texts, nodes["count"])
        ]
        boxes = nodes.select(
            "node",
            "parent",
            "depth",
            color_values,
            condition=pl.col("condition").fill_null("All rows"),
            outcome=pl.Series(outcome),
            has_more=~pl.col("is_leaf") & ~pl.col("node").is_in(nodes["parent"].implode()),
        )
        return _draw_boxes(_compute_box_layout(boxes), color)

    return draw_panels(
        frame,
        "Decision tree",
        draw_panel,
        required_columns=numeric_columns,
        optional_columns=other_columns,
        by=by,
    )


def _compute_box_layout(boxes: pl.DataFrame) -> pl.DataFrame:
    """Add the pixel coordinates "left", "right" and "y" to `boxes`, which are in preorder."""
    terminal_count = boxes.height - boxes["parent"].drop_nulls().n_unique()
    child_positions: dict[int | None, list[float]] = {}
    y: dict[int, float] = {}
    for node, parent in reversed(boxes.select("node", "parent").rows()):
        terminal_count -= node not in child_positions
        terminal_y = (terminal_count + 0.5) * (_BOX_HEIGHT + _BOX_GAP)
        y[node] = (
            sum(child_positions[node]) / len(child_positions[node])
            if node in child_positions
            else terminal_y
        )
        child_positions.setdefault(parent, []).append(y[node])
    levels = boxes.group_by("depth").agg(lines=pl.col("condition").append(pl.col("outcome")))
    levels = levels.sort("depth")
    widths = np.array(
        [min(text.estimate_text_width(lines) + 12, _MAX_BOX_WIDTH) for lines in levels["lines"]]
    )
    right = np.cumsum(widths + _LEVEL_GAP) - _LEVEL_GAP
    levels = levels.select("depth", left=right - widths, right=right)
    boxes = boxes.join(levels, on="depth", maintain_order="left")
    return boxes.with_columns(
        y=pl.col("node").replace_strict(y),
        parent_y=pl.col("parent").replace_strict(y, default=None),
    )


def _draw_boxes(boxes: pl.DataFrame, color: alt.Color) -> Chart:
    width = boxes.select(pl.max("right")).item() + _LEVEL_GAP
    height = boxes.select(pl.max("y")).item() + (_BOX_HEIGHT + _BOX_GAP) / 2
    levels = (
        boxes.select("depth", middle=(pl.col("left") + pl.col("right")) / 2).unique().sort("depth")
    )
    label_positions, depths = levels["middle"].to_list(), [str(depth) for depth in levels["depth"]]
    x_axis = text.build_labeled_axis(
        label_positions, depths, "Depth", orient="top", domain=False, ticks=False
    )
    x_scale, y_scale = (
        alt.Scale(domain=[0, width], nice=False),
        alt.Scale(domain=[height, 0], nice=False),
    )

    def build_layer(x: str, y: str = "y") -> alt.Chart:
        return alt.Chart().encode(
            x=alt.X(f"{x}:Q", scale=x_scale, axis=x_axis),
            y=alt.Y(f"{y}:Q", scale=y_scale, axis=None),
        )

    tooltip = [alt.Tooltip("condition:N", title="If"), alt.Tooltip("outcome:N", title="Then")]
    box = build_layer("left").encode(tooltip=tooltip)
    text_options: dict[str, Any] = {"align": "left", "dx": 6, "limit": _MAX_BOX_WIDTH - 10}
    link = build_layer("left").transform_filter("datum.parent_y != null")
    link = link.transform_calculate(parent_x=f"datum.left - {_LEVEL_GAP}")
    # The end of a long condition, such as an oblique one, is what differs between siblings.
    condition = pl.col("condition")
    shortened = condition.str.head(_LABEL_HEAD) + "…" + condition.str.tail(_LABEL_TAIL)
    is_long = condition.str.len_chars() > _LABEL_HEAD + 1 + _LABEL_TAIL
    return layer_charts(
        boxes.with_columns(label=pl.when(is_long).then(shortened).otherwise(condition)),
        link.mark_rule(color=GRAY, strokeWidth=1.5).encode(x2="parent_x:Q", y2="parent_y:Q"),
        box.mark_bar(height=_BOX_HEIGHT, cornerRadius=4, opacity=0.45, orient="horizontal").encode(
            x2="right:Q", color=color
        ),
        box.mark_text(dy=-7, fontWeight="bold", **text_options).encode(text="label:N"),
        box.mark_text(dy=8, **text_options).encode(text="outcome:N"),
        build_layer("right")
        .transform_filter("datum.has_more")
        .mark_text(text="…", align="left", dx=4),
        width=width,
        height=height,
    ).properties(view=alt.ViewBackground(stroke=None))
