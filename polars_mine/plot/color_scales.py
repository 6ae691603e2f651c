"""Gives the panels of a grouped chart one color scale. Each panel keeps its own legend."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import altair as alt
import polars as pl

GRAY = "#b8b8b8"
# Tableau's saturated and then light hues. Gray is reserved for noise and merged values.
PALETTE = (
    *("#4c78a8", "#f58518", "#54a24b", "#e45756", "#b279a2", "#72b7b2", "#eeca3b", "#9d755d"),
    *("#ff9da6", "#17406d", "#9ecae9", "#ffbf79", "#88d27a", "#8c1c1c", "#6a3d9a", "#1b6b63"),
    *("#b79a20", "#d8b5a5", "#e7298a", "#d6a5e9"),
)


class _ColorEncoding(NamedTuple):
    scale: Any  # an alt.Scale
    legend: Any
    values: pl.Series


def share_color_scales(panels: Sequence[Any]) -> None:
    """Modify the scales of `panels` in place, so that a value has the same color in each."""
    encodings_by_field = defaultdict(list)
    for panel in panels:
        for field, encoding in _find_color_encodings(panel, None):
            encodings_by_field[field].append(encoding)
    for field, encodings in encodings_by_field.items():
        if field.endswith(":Q"):
            _share_domain(encodings)
        else:
            _share_palette(encodings)


def compute_legend_ticks(
    low: float, high: float, scale_type: str, *, is_integer: bool
) -> dict[str, Any]:
    """Return the legend options for ticks at both limits and the midpoint."""
    middle = low**0.5 * high**0.5 if scale_type == "log" else (low + high) / 2
    return {
        "values": sorted({low, round(middle) if is_integer else middle, high}),
        "format": ",d" if is_integer else ",.3~r" if 1e-4 < high < 1e7 else ".3~g",
    }


def _find_color_encodings(chart: Any, table: Any) -> Iterator[tuple[str, _ColorEncoding]]:
    if isinstance(chart._get("data"), pl.DataFrame):
        table = chart.data
    for child in [*chart._get("layer", []), *chart._get("concat", [])]:
        yield from _find_color_encodings(child, table)
    if (spec := chart._get("spec", None)) is not None:
        yield from _find_color_encodings(spec, table)
    encoding = chart._get("encoding", None)
    color = None if encoding is None else encoding._get("color", None)
    if color is not None and isinstance(scale := color._get("scale"), alt.Scale):
        field = color._get("shorthand")
        values = table[field.partition(":")[0]]
        yield field, _ColorEncoding(scale, color._get("legend"), values)


def _share_domain(encodings: Sequence[_ColorEncoding]) -> None:
    """Set each quantitative domain to the union of them all."""
    domains = [
        encoding.scale._get("domain", [encoding.values.min(), encoding.values.max()])
        for encoding in encodings
    ]
    limits = [float(limit) for domain in domains for limit in domain if limit is not None]
    low, high = min(limits, default=0.0), max(limits, default=0.0)
    is_log = low > 0 and any(encoding.scale._get("type") == "log" for encoding in encodings)
    scale_type = "log" if is_log else "linear"
    for (scale, legend, values), domain in zip(encodings, domains):
        scale["domain"], scale["type"] = [low, *domain[1:-1], high], scale_type
        if legend not in (None, alt.Undefined) and legend._get("values", None):
            ticks = compute_legend_ticks(
                low, high, scale_type, is_integer=values.dtype.is_integer()
            )
            legend["values"], legend["format"] = ticks["values"], ticks["format"]


def _share_palette(encodings: Sequence[_ColorEncoding]) -> None:
    """Give each category one color. If `PALETTE` runs out, avoid repeats within a panel."""
    domains = [_get_categories(encoding) for encoding in encodings]
    colors = {
        category: GRAY
        for encoding, domain in zip(encodings, domains)
        for category, color in zip(domain, encoding.scale["range"])
        if color == GRAY
    }
    domain_indices = defaultdict(list)
    for index, domain in enumerate(domains):
        for category in domain:
            domain_indices[category].append(index)
    panel_counts: list[Counter[str]] = [Counter() for _ in domains]
    total_counts: Counter[str] = Counter()
    for category, indices in domain_indices.items():
        if category not in colors:
            costs = {
                color: (sum(panel_counts[index][color] for index in indices), total_counts[color])
                for color in PALETTE
            }
            colors[category] = min(costs, key=costs.__getitem__)
            for counts in (total_counts, *(panel_counts[index] for index in indices)):
                counts[colors[category]] += 1
    for encoding, domain in zip(encodings, domains):
        encoding.scale["range"] = [colors[category] for category in domain]


def _get_categories(encoding: _ColorEncoding) -> list[str]:
    """Return the domain. A curve's label includes its area, so its class is the category."""
    labels: list[str] = encoding.scale["domain"]
    if encoding.values.name != "curve":
        return labels
    return [label.rpartition(" (")[0] or label for label in labels]
