"""The `distances` verb: the distance between every pair of rows."""

from functools import partial

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.columns import ColumnNames, ColumnSelection
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.memory import check_memory
from polars_mine.core.validation import check_integer
from polars_mine.exceptions import LimitError
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array
from polars_mine.neighbors.inputs import MAX_PAIRS, MetricInput, PreparedRows, resolve_metric_input
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    ColumnWeights,
    MetricName,
    MetricOptions,
)
from polars_mine.neighbors.pairwise import compute_range_distances
from polars_mine.neighbors.points import gather_points
from polars_mine.statistics.scaling import Scale

_OUTPUT_DTYPES = {"left": pl.UInt32, "right": pl.UInt32, "distance": pl.Float64}
_BYTES_PER_PAIR, _BYTES_PER_KEY = 28, 20


@include_parameter_docs(METRIC_PARAMETER_DOCS)
def distances(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    p: float | None = None,
    window: int | None = None,
    other: pl.DataFrame | pl.LazyFrame | None = None,
    by: ColumnNames | None = None,
    max_results: int = MAX_PAIRS,
) -> pl.LazyFrame:
    """Compute the distance between every pair of rows.

    Parameters
    ----------
    columns
    metric
    scale
    column_weights
    p
    window
    other
        Pair each row with every row of this frame, which `right` then indexes. Scales, ranges and
        covariances are fitted on it.
    by
        Pair rows only within each group.
    max_results
        Raise `LimitError` if there are more pairs than this.

    Returns
    -------
    DataFrame or LazyFrame
        The `by` columns, the row indices `left` and `right`, and `distance`. Without `other`, each
        pair appears once, with `left` < `right`. `distance` is null if either row has a missing
        value. "gower" skips missing values, and is null if no column is present in both.

    Examples
    --------
    >>> pl.DataFrame({"x": [0, 3, 0], "y": [0, 4, 1]}).mine.distances(["x", "y"])
    shape: (3, 3)
    ┌──────┬───────┬──────────┐
    │ left ┆ right ┆ distance │
    │ ---  ┆ ---   ┆ ---      │
    │ u32  ┆ u32   ┆ f64      │
    ╞══════╪═══════╪══════════╡
    │ 0    ┆ 1     ┆ 5.0      │
    │ 0    ┆ 2     ┆ 1.0      │
    │ 1    ┆ 2     ┆ 4.242641 │
    └──────┴───────┴──────────┘
    """
    schema = frame.collect_schema()
    metric_options = MetricOptions(metric, scale, column_weights, p, window)
    check_integer("max_results", max_results)
    metric_input = resolve_metric_input("distances", schema, columns, metric_options, by, other)
    callback = partial(_compute_all_pairs, metric_input, max_results)
    output_schema = build_keyed_schema(schema, metric_input.keys, _OUTPUT_DTYPES)
    return map_frame(frame, "distances", metric_input.input_columns, callback, output_schema)


def _compute_all_pairs(
    metric_input: MetricInput, max_results: int, rows: pl.DataFrame
) -> pl.DataFrame:
    left, right = metric_input.prepare_sides(rows)
    groups = left.all_groups
    group_starts, group_stops = (right.all_groups.offsets[shift:][groups.ids] for shift in (0, 1))
    starts = np.arange(1, len(group_stops) + 1) if left is right else group_starts
    counts = group_stops - starts
    offsets = compute_offsets(counts)
    _check_pair_count(groups, np.diff(offsets[groups.offsets]), max_results)
    # Unsigned addition wraps around, which restores the negative differences.
    right_indices = np.repeat((starts - offsets[:-1]).astype(np.uint32), counts)
    right_indices += np.arange(len(right_indices), dtype=np.uint32)
    if len(left.points.rows) and len(right.points.rows):
        (queries, is_left_usable), (points, is_right_usable) = (
            _pad_unusable_rows(left),
            _pad_unusable_rows(right),
        )
        values = compute_range_distances(queries, points, starts, offsets)
        if not (is_left_usable.all() and is_right_usable.all()):
            values[~(np.repeat(is_left_usable, counts) & is_right_usable[right_indices])] = np.nan
    else:
        values = np.full(len(right_indices), np.nan)
    pairs = {
        "left": np.repeat(groups.row_indices, counts),
        "right": right_indices
        if right.all_groups.order is None
        else right.all_groups.order[right_indices],
        "distance": _to_nullable_series(values),
    }
    result = pl.DataFrame(pairs)
    return (
        prepend_group_keys(groups.keys, np.repeat(groups.ids, counts), result)
        if groups.keys.width
        else result
    )


def _pad_unusable_rows(rows: PreparedRows) -> tuple[Points, BoolArray]:
    """Insert a placeholder point for each unusable row, and return the mask of usable rows."""
    is_usable = np.zeros(rows.all_groups.row_count, np.bool_)
    is_usable[rows.usable_groups.row_indices] = True
    is_usable = is_usable[rows.all_groups.row_indices]
    if is_usable.all():
        return rows.points, is_usable
    return gather_points(
        rows.points, np.maximum(np.cumsum(is_usable) - 1, 0), rows.all_groups.offsets
    ), is_usable


def _to_nullable_series(values: Float64Array) -> pl.Series:
    return pl.Series(values, nan_to_null=bool(np.isnan(values.sum())))


def _check_pair_count(groups: Groups, pair_counts: Int64Array, max_results: int) -> None:
    pair_count = int(pair_counts.sum())
    error_hint = "Use .mine.neighbors() to list only the nearest pairs"
    if pair_count > max_results:
        group_label = groups.format_group(int(pair_counts.argmax()))
        raise LimitError(
            f"`distances` would return {pair_count:,} pairs"
            f"{group_label and f', with the largest count{group_label}'}, and "
            f"`max_results` is {max_results:,}. {error_hint}, or raise `max_results`."
        )
    byte_count = pair_count * (_BYTES_PER_PAIR + _BYTES_PER_KEY * groups.keys.width)
    check_memory(byte_count, f"{pair_count:,} distances", f"{error_hint}.")
