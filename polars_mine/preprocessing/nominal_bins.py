"""Groups the categories of a text column by their event rate."""

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import Groups
from polars_mine.kernels.common.segments import search_segments
from polars_mine.preprocessing.bin_edges import EdgeOptions, EncodedTarget, fit_edges
from polars_mine.preprocessing.categories import encode_categories

_MAX_LABEL_VALUES = 8
CATEGORY_COLUMNS = ("group", "column", "value", "bin", "count", "event_count")


def fit_nominal_bins(
    rows: pl.DataFrame, groups: Groups, options: EdgeOptions, target: EncodedTarget
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the bins, for `label_nominal_bins`, and the "categories" table. `target` is binary.

    Each row is replaced by the event rate of its category, which is then binned as a number.
    """
    labeled_rows = slice(None) if target.has_class is None else target.has_class
    sign = -1.0 if options.directions == (-1,) else 1.0
    tables, row_keys = [], {}
    for values in rows:
        categories, codes = encode_categories(values, groups, is_compiler_loaded=True)
        cells = (2 * codes.astype(np.int64) + target.classes)[labeled_rows]
        class_counts = np.bincount(cells, minlength=2 * categories.height).reshape(-1, 2)
        counts, event_counts = class_counts.sum(axis=1), class_counts[:, 1]
        is_fitted = (counts > 0) & categories["value"].is_not_null().to_numpy()
        keys = np.divide(
            sign * event_counts, counts, out=np.full(len(counts), np.nan), where=is_fitted
        )
        row_keys[values.name] = keys.take(codes)
        statistics = {"count": counts, "event_count": event_counts, "key": keys}
        tables.append(categories.hstack(pl.DataFrame(statistics)))
    # Any bins of the rates are monotonic.
    options = options._replace(directions=(0,), is_right_closed=False)
    column_edges = fit_edges(pl.DataFrame(row_keys), groups, options, target)

    # One search serves all columns, with a segment of edges for each column and group.
    categories, column_indices = (
        pl.concat(tables),
        np.repeat(np.arange(rows.width), list(map(len, tables))),
    )
    segments = column_indices * len(groups) + categories["group"].to_numpy()
    offsets = compute_offsets(
        np.concatenate([np.bincount(edges.group, minlength=len(groups)) for edges in column_edges])
    )
    left_edges, end_indices = (
        np.concatenate([edges.left for edges in column_edges]),
        np.empty_like(segments),
    )
    search_segments(left_edges, offsets, segments, categories["key"].to_numpy(), end_indices)
    categories = (
        categories.with_columns(
            column=pl.Series(rows.columns).gather(column_indices),
            bin=pl.Series(end_indices - 1 - offsets[segments], dtype=pl.Int32),
            edge_index=end_indices,
        )
        .filter(pl.col("key").is_not_nan())
        .sort("edge_index", "value")
    )
    bins = categories.group_by("group", "column", "bin", maintain_order=True).agg("value")
    labeled_bins = bins.select("group", "column", "bin", text=format_value_sets(pl.col("value")))
    return labeled_bins, categories.select(CATEGORY_COLUMNS)


def format_value_sets(value_lists: pl.Expr) -> pl.Expr:
    """Return labels such as "{a, b}". Disjoint lists have distinct labels."""
    value = pl.element()
    quoted = pl.format('"{}"', value.str.replace_all('"', '""'))
    needs_quotes = value.str.contains(r'^$|[,"{}]|^\s|\s$')
    texts = value_lists.list.head(_MAX_LABEL_VALUES).list.eval(
        pl.when(needs_quotes).then(quoted).otherwise(value)
    )
    omitted_count = value_lists.list.len().cast(pl.Int64) - _MAX_LABEL_VALUES
    suffix = pl.when(omitted_count > 0).then(pl.format(", and {} more", omitted_count))
    return pl.concat_str(pl.lit("{"), texts.list.join(", "), suffix, pl.lit("}"), ignore_nulls=True)
