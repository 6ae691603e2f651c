"""Shared chart code: collecting rows, one panel per group, titles and subtitles."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import altair as alt
import polars as pl

from polars_mine.core.bins import is_indexed_bins, strip_bin_index
from polars_mine.core.columns import ColumnNames, resolve_keys, select_column
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import compute_complete_mask
from polars_mine.plot import color_scales
from polars_mine.plot.escaping import escape_strings

type Chart = alt.Chart | alt.LayerChart | alt.FacetChart | alt.ConcatChart
type Notes = list[str]  # subtitle lines, which report omitted data
type PanelDrawer = Callable[[pl.DataFrame, Notes], Chart]

MAX_ROWS = 5000  # Altair's row limit per table
MAX_PANELS = 12
WIDTH, HEIGHT = 440, 300
BLUE, RED, GRAY, DARK_GRAY = "#4c78a8", "#d62728", color_scales.GRAY, "#333333"


def draw_panels(
    frame: pl.LazyFrame,
    title: str,
    draw: PanelDrawer,
    *,
    required_columns: Iterable[str | None],
    optional_columns: Iterable[str | None] = (),
    by: ColumnNames | None,
) -> Chart:
    """Draw one panel per group, with a shared color scale.

    `draw` receives at least one row, and no row with a missing value in `required_columns`.
    """
    keys = resolve_keys(frame.collect_schema(), by)
    required_names = [name for name in required_columns if name is not None]
    names = dict.fromkeys(
        name for name in (*keys, *required_names, *optional_columns) if name is not None
    )
    rows = frame.select(map(select_column, names)).collect()
    if not keys or rows.is_empty():
        return _draw_panel(rows, title, draw, required_names)
    groups = Groups.from_frame(rows, keys)

    def draw_group(group: int) -> Chart:
        row_indices = groups.row_indices[groups.offsets[group] : groups.offsets[group + 1]]
        panel_title = f"{title}: {_format_group_key(groups.keys[group])}"
        return _draw_panel(rows[row_indices], panel_title, draw, required_names)

    panels = [draw_group(group) for group in range(min(len(groups), MAX_PANELS))]
    color_scales.share_color_scales(panels)
    return concat_panels(panels.__getitem__, len(groups), "groups")


def _format_group_key(key: pl.DataFrame) -> str:
    """Format the single row of `key` as `store = Leeds, year = 2024`."""
    return ", ".join(
        f"{name} = {'null' if value is None else '""' if value == '' else value}"
        for name, value in cast_bins_to_enum(key).row(0, named=True).items()
    )


def _draw_panel(
    rows: pl.DataFrame, title: str, draw: PanelDrawer, required_names: Sequence[str]
) -> Chart:
    notes = []
    if (is_complete := compute_complete_mask(rows, required_names)) is not None:
        notes.append(
            f"Leaves out {format_count(int((~is_complete).sum()), 'row')} with a missing value"
        )
        rows = rows.filter(is_complete)
    if rows.is_empty():
        chart: Chart = alt.Chart(pl.DataFrame(), width=WIDTH, height=20).mark_point()
        notes.append("No rows to draw")
    else:
        chart = draw(rows, notes)
    escaped: Chart = escape_strings(_add_title(chart, title, notes))
    return escaped


def cast_bins_to_enum(rows: pl.DataFrame) -> pl.DataFrame:
    """Cast the bins of a lazy `discretize` to one Enum in bin order, without index prefixes."""
    columns = [series for series in rows if is_indexed_bins(series.dtype)]
    if not columns:
        return rows
    labels = pl.concat(series.alias("").drop_nulls().unique() for series in columns).sort()
    dtype = pl.Enum(strip_bin_index(labels).unique(maintain_order=True))
    return rows.with_columns(strip_bin_index(series).cast(dtype) for series in columns)


def concat_panels(draw_panel: Callable[[int], Chart], count: int, noun: str) -> Chart:
    """Arrange up to `MAX_PANELS` of `count` panels in two columns, with independent scales."""
    if count == 1:
        return draw_panel(0)
    panels = [draw_panel(index) for index in range(min(count, MAX_PANELS))]
    independent_scales = alt.Resolve(scale={"color": "independent", "size": "independent"})
    grid = alt.ConcatChart(concat=panels, columns=2, spacing=30, resolve=independent_scales)
    if count <= MAX_PANELS:
        return grid
    return _add_title(grid, f"The first {MAX_PANELS} of {count:,} {noun}", [])


def _add_title(chart: Chart, title: str, notes: Notes) -> Chart:
    subtitle = notes or alt.Undefined
    return chart.properties(
        title=alt.Title(title, subtitle=subtitle, anchor="start", subtitleColor="#666666", offset=8)
    )


def layer_charts(
    table: pl.DataFrame, *layers: alt.Chart, width: Any = WIDTH, height: Any = HEIGHT
) -> alt.LayerChart:
    """Combine `layers`. A layer without data uses `table`, which is the chart's `data`."""
    return alt.LayerChart(data=table, layer=list(layers), width=width, height=height)


def check_result_columns(
    frame: pl.LazyFrame,
    chart: str,
    source: str,
    numeric_columns: Sequence[str],
    other_columns: Sequence[str] = (),
) -> None:
    """Raise unless `frame` has the columns that the call `source` returns."""
    schema = frame.collect_schema()
    error_hint = f"`plot.{chart}` draws the result of {source}"
    if missing_columns := [
        name for name in (*other_columns, *numeric_columns) if name not in schema
    ]:
        raise ValueError(f"{error_hint}, but this frame lacks the columns {missing_columns}.")
    for name in numeric_columns:
        if not schema[name].is_numeric():
            raise TypeError(f'{error_hint}, where "{name}" is numeric; got {schema[name]}.')


def check_one_group(key_columns: pl.DataFrame, description: str) -> None:
    """Raise if `key_columns` has duplicate rows, which indicates several groups."""
    if key_columns.is_duplicated().any():
        raise ValueError(
            f"The {description} contain duplicates, so they come from several groups. "
            "Pass the `by=` that produced this frame, or filter to one group."
        )


def select_top_rows(
    table: pl.DataFrame, key: str, count: int, notes: Notes, description: str
) -> pl.DataFrame:
    """Return the `count` rows with the largest `key`, in stable order, and report truncation."""
    if table.height > count:
        notes.append(f"Shows {count:,} of {table.height:,} {description}")
    ranking = table.select(pl.arg_sort_by(key, descending=True, maintain_order=True).head(count))
    return table[ranking.to_series()]


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
