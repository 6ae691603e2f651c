"""The k-distance curve, whose knee suggests DBSCAN's `eps`."""

from functools import partial

import numpy as np
import polars as pl

from polars_mine.core.arrays import build_list_series, compute_offsets, flatten_lists
from polars_mine.core.columns import ColumnNames, ColumnSelection
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.validation import check_integer
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.inputs import MetricInput, resolve_metric_input
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    ColumnWeights,
    MetricName,
    MetricOptions,
)
from polars_mine.statistics.scaling import Scale

_OUTPUT_DTYPES = {"rank": pl.UInt32, "distance": pl.Float64, "eps": pl.Float64}
_ROWS_PER_TRIMMED_ROW = 100


@include_parameter_docs(METRIC_PARAMETER_DOCS)
def k_distances(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    k: int = 4,
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    p: float | None = None,
    window: int | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """List each row's distance to its `k`-th nearest neighbor, ascending, and suggest an `eps`.

    Parameters
    ----------
    columns
    k
        The neighbor's rank, excluding the row itself. With `min_samples=k + 1`, a row is core in
        `dbscan` exactly if its distance is at most `eps`.
    metric
    scale
    column_weights
    p
    window
    by

    Returns
    -------
    The columns `rank` (from 1), `distance` and `eps`. `eps` is constant within a group and is the
    knee
    of the curve: the point farthest below the line from its start to its 99th percentile. Rows with
    a
    missing value or with fewer than `k` neighbors are omitted.

    Examples
    --------
    >>> pl.DataFrame({"x": [0, 1, 3, 20]}).mine.k_distances("x", k=1)
    shape: (4, 3)
    ┌──────┬──────────┬─────┐
    │ rank ┆ distance ┆ eps │
    │ ---  ┆ ---      ┆ --- │
    │ u32  ┆ f64      ┆ f64 │
    ╞══════╪══════════╪═════╡
    │ 1    ┆ 1.0      ┆ 2.0 │
    │ 2    ┆ 1.0      ┆ 2.0 │
    │ 3    ┆ 2.0      ┆ 2.0 │
    │ 4    ┆ 17.0     ┆ 2.0 │
    └──────┴──────────┴─────┘
    """
    check_integer("k", k)
    schema = frame.collect_schema()
    metric_options = MetricOptions(metric, scale, column_weights, p, window)
    metric_input = resolve_metric_input("k_distances", schema, columns, metric_options, by)
    outputs = build_keyed_schema(schema, metric_input.keys, _OUTPUT_DTYPES)
    return map_frame(
        frame,
        "k_distances",
        metric_input.input_columns,
        partial(_compute_curves, metric_input, k),
        outputs,
        by=metric_input.keys,
    )


def _compute_curves(metric_input: MetricInput, k: int, rows: pl.DataFrame) -> pl.DataFrame:
    points, groups = metric_input.prepare_points(rows)
    neighbors = NeighborIndex(points).find_nearest(k)
    has_k_neighbors = neighbors.counts == k
    kth_distances = neighbors.max_distances[has_k_neighbors]
    offsets, sorted_distances = flatten_lists(
        build_list_series(
            compute_offsets(has_k_neighbors)[groups.offsets], kth_distances
        ).list.sort()
    )
    group = groups.ids[has_k_neighbors]
    ranks = np.arange(len(group)) - offsets[group]
    eps = _find_knees(sorted_distances.to_numpy(), ranks)
    curves = pl.DataFrame(
        {"rank": ranks + 1, "distance": sorted_distances, "eps": eps}, _OUTPUT_DTYPES
    )
    return prepend_group_keys(groups.keys, group, curves)


def _find_knees(values: Float64Array, ranks: Int64Array) -> Float64Array:
    """Return the knee of the curve that each value belongs to. `ranks` restart at 0 per curve."""
    starts = np.flatnonzero(ranks == 0)
    sizes = np.diff(starts, append=len(values))
    # End the line at the 99th percentile; otherwise one outlier moves the knee to the last row.
    spans = sizes - 1 - sizes // _ROWS_PER_TRIMMED_ROW
    slopes = (values[starts + spans] - values[starts]) / np.maximum(spans, 1)
    depths = ranks * np.repeat(slopes, sizes) - (values - np.repeat(values[starts], sizes))
    depths[ranks > np.repeat(spans, sizes)] = -np.inf
    knee_ranks = (
        build_list_series(compute_offsets(sizes), depths).list.arg_max().cast(pl.Int64).to_numpy()
    )
    return np.repeat(values[starts + knee_ranks], sizes)
