"""Rules as a network. Items lie on a circle, evenly spaced vertically so labels do not overlap."""

from collections.abc import Sequence
from typing import Literal

import altair as alt
import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.plot.figure import DARK_GRAY, GRAY, Chart, layer_charts
from polars_mine.plot.truncation import shorten_labels

_MIN_SIZE, _LINE_HEIGHT, _PIXELS_PER_RULE = 380, 18, 60
_MAX_LABEL_LENGTH = 40  # characters
_GOLDEN_ANGLE = np.pi * (3 - 5**0.5)
_ARROW_GAP = 10  # pixels from an arrowhead to its item


def draw_network(
    sides: pl.DataFrame, rules: pl.DataFrame, color: alt.Color, tooltip: Sequence[alt.Tooltip]
) -> Chart:
    """Draw `rules` as nodes. `sides` holds their antecedents and consequents as lists."""
    links = pl.concat(_build_links(sides[side]) for side in sides.columns)
    names, item_ids = np.unique(links["item"].to_numpy(), return_inverse=True)
    rule_ids = links["rule"].to_numpy().astype(np.int64)
    size = max(_MIN_SIZE, _LINE_HEIGHT * len(names) / 2, _PIXELS_PER_RULE * rules.height**0.5)
    item_positions = _compute_item_positions(item_ids, rule_ids, len(names), rules.height)
    rule_positions = _compute_rule_positions(item_positions[item_ids], rule_ids, rules.height)

    link_vectors = item_positions[item_ids] - rule_positions[rule_ids]
    arrow_positions = (
        item_positions[item_ids]
        - link_vectors / np.hypot(*link_vectors.T)[:, None] * 2 * _ARROW_GAP / size
    )
    links = links.with_columns(
        **_to_coordinate_columns(rule_positions[rule_ids]),
        **_to_coordinate_columns(item_positions[item_ids], "2"),
        angle=np.degrees(np.arctan2(*link_vectors.T)) % 360,
    )
    is_outgoing = pl.col("side") == "consequent"
    arrows = links.with_columns(**_to_coordinate_columns(arrow_positions)).filter(is_outgoing)
    items = pl.DataFrame(
        {
            "item": names.tolist(),
            "label": list(shorten_labels(names.tolist(), _MAX_LABEL_LENGTH).values()),
            "rules": np.bincount(item_ids),
            **_to_coordinate_columns(item_positions),
        }
    )

    def build_layer(table: pl.DataFrame) -> alt.Chart:
        scale = alt.Scale(domain=[-1, 1])
        return alt.Chart(table).encode(
            x=alt.X("x:Q", scale=scale, axis=None), y=alt.Y("y:Q", scale=scale, axis=None)
        )

    def draw_labels(keep: pl.Expr, align: Literal["left", "right"], dx: int) -> alt.Chart:
        mark: alt.Chart = build_layer(items.filter(keep)).mark_text(align=align, dx=dx)
        return mark.encode(text="label:N", tooltip=item_tooltip)

    item_tooltip = [alt.Tooltip("item:N", title="Item"), alt.Tooltip("rules:Q", title="Rules")]
    size_encoding = alt.Size("support:Q", title="Support").scale(range=[60, 360], zero=False)
    rules = rules.with_columns(**_to_coordinate_columns(rule_positions))
    return layer_charts(
        rules,
        build_layer(links.filter(~is_outgoing)).mark_rule(color=GRAY).encode(x2="x2", y2="y2"),
        build_layer(links.filter(is_outgoing)).mark_rule(color=DARK_GRAY).encode(x2="x2", y2="y2"),
        build_layer(arrows)
        .mark_point(shape="triangle", filled=True, color=DARK_GRAY, size=60, opacity=1)
        .encode(angle=alt.Angle("angle:Q", scale=None)),
        build_layer(items)
        .mark_square(color=DARK_GRAY, size=30, opacity=1)
        .encode(tooltip=item_tooltip),
        draw_labels(pl.col("x") < 0, "right", -8),
        draw_labels(pl.col("x") > 0, "left", 8),
        build_layer(rules)
        .mark_circle(opacity=1, stroke=DARK_GRAY, strokeWidth=0.5)
        .encode(
            color=color,
            size=size_encoding.legend(orient="bottom", tickCount=3, format=".3~g"),
            tooltip=list(tooltip),
        ),
        width=size,
        height=size,
    ).properties(view=alt.ViewBackground(stroke=None))


def _build_links(side: pl.Series) -> pl.DataFrame:
    links = side.to_frame("item").with_row_index("rule")
    while links.schema["item"] == pl.List:  # twice for a sequence of events
        links = links.explode("item")
    links = links.drop_nulls().unique(maintain_order=True)
    return links.with_columns(pl.col("item").cast(pl.String), side=pl.lit(side.name))


def _compute_item_positions(
    item_ids: Int64Array, rule_ids: Int64Array, item_count: int, rule_count: int
) -> Float64Array:
    """Return item positions on the unit circle, in reverse Cuthill-McKee order.

    That order keeps the items of a rule adjacent.
    """
    incidence_matrix = coo_array(
        (np.ones(len(item_ids)), (item_ids, rule_ids)), shape=(item_count, rule_count)
    ).tocsr()
    ring_index = np.argsort(
        reverse_cuthill_mckee(incidence_matrix @ incidence_matrix.T, symmetric_mode=True)
    )
    items_per_side = (item_count + 1) // 2
    direction = np.where(ring_index < items_per_side, 1, -1)
    y = direction * (1 - (2 * (ring_index % items_per_side) + 1) / items_per_side)
    return np.column_stack([direction * np.sqrt(1 - y**2), y])


def _compute_rule_positions(
    linked_positions: Float64Array, rule_ids: Int64Array, rule_count: int
) -> Float64Array:
    """Assign each rule a distinct point of a Fermat spiral, near the centroid of its items."""
    spiral_index = np.arange(max(2 * rule_count, 40)) + 0.5
    spiral_points = (
        0.75 * np.sqrt(spiral_index / len(spiral_index)) * np.exp(1j * _GOLDEN_ANGLE * spiral_index)
    )
    centroids = np.zeros(rule_count, np.complex128)
    np.add.at(centroids, rule_ids, linked_positions @ [1, 1j] / np.bincount(rule_ids)[rule_ids])
    assigned_points = spiral_points[
        linear_sum_assignment(np.abs(0.8 * centroids[:, None] - spiral_points) ** 2)[1]
    ]
    return np.column_stack([assigned_points.real, assigned_points.imag])


def _to_coordinate_columns(points: Float64Array, suffix: str = "") -> dict[str, pl.Series]:
    return {f"x{suffix}": pl.Series(points[:, 0]), f"y{suffix}": pl.Series(points[:, 1])}
