"""Cluster or class labels of a chart, with their colors and stratified sampling."""

from dataclasses import dataclass
from itertools import cycle
from typing import Any, Self

import altair as alt
import numpy as np
import polars as pl

from polars_mine.cluster.metrics.labels import NOISE, check_labels
from polars_mine.cluster.sampling import check_sample
from polars_mine.core.columns import ColumnNames, ColumnSelection, resolve_columns, resolve_keys
from polars_mine.core.numeric import check_numeric_columns
from polars_mine.core.validation import check_integer
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.plot import text
from polars_mine.plot.color_scales import PALETTE
from polars_mine.plot.figure import GRAY, MAX_ROWS, Chart, Notes, cast_bins_to_enum, select_top_rows

_MIN_SAMPLES_PER_CLUSTER = 10


def resolve_labeled_columns(
    frame: pl.LazyFrame, columns: ColumnSelection, cluster: str | None, by: ColumnNames | None
) -> tuple[str, ...]:
    """Validate `cluster` and `by`, and resolve `columns` among the remaining columns."""
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    if cluster is not None:
        check_labels(schema, cluster, "cluster", keys)
    return resolve_columns(schema, columns, exclude=(*keys, cluster))


def resolve_numeric_columns(
    frame: pl.LazyFrame,
    chart: str,
    columns: ColumnSelection,
    cluster: str | None,
    by: ColumnNames | None,
) -> tuple[str, ...]:
    """Like `resolve_labeled_columns`, for a `chart` that requires numbers."""
    names = resolve_labeled_columns(frame, columns, cluster, by)
    check_numeric_columns(frame.collect_schema(), names, f"plot.{chart}")
    return names


def check_sample_size(sample: int, seed: int) -> None:
    check_integer("sample", sample, minimum=2)
    check_sample(sample, seed)
    if sample > MAX_ROWS:
        raise ValueError(f"`sample` must be at most {MAX_ROWS}, Altair's limit; got {sample}.")


@dataclass(frozen=True)
class ChartLabels:
    title: str | None  # None without a `cluster` column
    row_labels: pl.Series  # an Enum named "cluster"; null for omitted clusters

    @classmethod
    def from_frame(
        cls,
        rows: pl.DataFrame,
        cluster: str | None,
        notes: Notes,
        max_clusters: int = len(PALETTE),
        *,
        has_noise: bool = True,
    ) -> Self:
        """Label the rows of the `max_clusters` largest clusters, in sorted label order.

        With `has_noise`, the integer label -1 is shown as "noise".
        """
        if cluster is None:
            constant_labels = pl.repeat("all", rows.height, dtype=pl.Enum(["all"]), eager=True)
            return cls(None, constant_labels.alias("cluster"))
        labels = cast_bins_to_enum(rows[cluster].to_frame("cluster")).to_series()
        sizes = labels.value_counts().sort("cluster")
        sizes = select_top_rows(
            sizes, "count", max_clusters, notes, f"values of {cluster}, the most frequent"
        )
        values = sizes["cluster"].sort()
        names = values.cast(pl.String)
        if has_noise and values.dtype.is_signed_integer():
            names = names.replace(str(NOISE), "noise")
        row_labels = labels.replace_strict(values, names.cast(pl.Enum(names)), default=None)
        return cls(text.escape_label(cluster), row_labels)

    @property
    def names(self) -> list[str]:
        assert isinstance(self.row_labels.dtype, pl.Enum)
        return self.row_labels.dtype.categories.to_list()

    def encode_color(self, notes: Notes) -> alt.Color:
        """Return the color encoding of the field "cluster"."""
        names = [name for name in self.names if name != "noise"]
        colors = dict(zip(names, cycle(PALETTE)))
        scale = alt.Scale(domain=self.names, range=[colors.get(name, GRAY) for name in self.names])
        if len(names) > len(PALETTE):
            notes.append(f"Colors repeat among the {len(names):,} values of {self.title}")
        has_legend = self.title is not None and len(names) <= len(PALETTE)
        legend = alt.Legend(title=self.title, symbolOpacity=1) if has_legend else None
        return alt.Color("cluster:N", scale=scale, legend=legend)

    def facet_chart(self, chart: alt.Chart | alt.LayerChart, **size: Any) -> Chart:
        """Repeat `chart`, at `size`, for each value of its field "cluster" if there are labels."""
        if self.title is None:
            return chart
        # Sorted by a field, since Vega-Lite would paste a list of names into an expression.
        assert isinstance(chart.data, pl.DataFrame)
        table = chart.data.with_columns(cluster_index=pl.col("cluster").to_physical())
        order = alt.EncodingSortField("cluster_index", "min")
        facet = alt.Facet("cluster:N", sort=order, title=self.title)
        return chart.properties(data=table, **size).facet(facet, columns=3)

    def build_tooltip(self) -> list[alt.Tooltip]:
        return [] if self.title is None else [text.build_tooltip("cluster:N", self.title)]

    def count_bins(self, **bins: Int64Array) -> pl.DataFrame:
        """Count rows per cluster and combination of `bins`, skipping the bin index -1."""
        rows = pl.DataFrame({**bins, "cluster": self.row_labels}).drop_nulls()
        visible_rows = rows.filter(pl.col(name) >= 0 for name in bins)
        return visible_rows.group_by(rows.columns).len("count").sort(rows.columns)

    def sample_rows(self, size: int, seed: int, notes: Notes) -> Int64Array:
        """Return `size` random labeled row indices, ascending, with a minimum per cluster."""
        rows = np.flatnonzero(self.row_labels.is_not_null())
        if len(rows) <= size:
            return rows
        notes.append(f"A sample of {size:,} of {len(rows):,} rows")
        shuffled_indices = np.random.default_rng(seed).permutation(rows)
        reserved_count = min(_MIN_SAMPLES_PER_CLUSTER, max(size // (4 * len(self.names)), 1))
        is_reserved = pl.int_range(pl.len()).over("cluster") < reserved_count
        reserved_mask = (
            self.row_labels.gather(shuffled_indices)
            .to_frame()
            .select(is_reserved)
            .to_series()
            .to_numpy()
        )
        return np.sort(
            np.concatenate([shuffled_indices[reserved_mask], shuffled_indices[~reserved_mask]])[
                :size
            ]
        )
