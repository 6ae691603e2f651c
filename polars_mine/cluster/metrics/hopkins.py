"""The Hopkins statistic of clustering tendency."""

from functools import partial

import numpy as np
import polars as pl

from polars_mine.cluster.metrics.uniform import check_uniform_sampling, draw_uniform_rows
from polars_mine.cluster.sampling import check_sample, sample_row_indices
from polars_mine.core.columns import ColumnNames, ColumnSelection
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import compute_group_ids, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.validation import check_number
from polars_mine.neighbors.index import NeighborIndex
from polars_mine.neighbors.inputs import MetricInput, resolve_metric_input
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    ColumnWeights,
    MetricName,
    MetricOptions,
)
from polars_mine.neighbors.points import build_dense_points, gather_points
from polars_mine.statistics.scaling import Scale


@include_parameter_docs(METRIC_PARAMETER_DOCS)
def hopkins(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    p: float | None = None,
    power: float = 1.0,
    sample: int | None = None,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Measure clustering tendency: near 1 if clustered, 0.5 if uniform, and lower for a grid.

    Parameters
    ----------
    columns
    metric
    scale
    column_weights
    p
    power
        The exponent applied to each distance. Some authors use the number of columns.
    sample
        Use this many rows and random points per group as queries, instead of all rows.
    seed
    by

    Returns
    -------
    One row per group with `hopkins`, which is U / (U + W). W sums each row's distance to its
    nearest
    neighbor. U sums the distance to the nearest row from as many uniform random points in the
    bounding
    box. Rows with a missing value are omitted, and the result is null if all rows are equal.

    Examples
    --------
    >>> points = pl.DataFrame({"x": [0, 1, 2, 3, 1000, 1001, 1002, 1003]})
    >>> points.mine.hopkins("x").select(pl.col("hopkins").round(1))
    shape: (1, 1)
    ┌─────────┐
    │ hopkins │
    │ ---     │
    │ f64     │
    ╞═════════╡
    │ 1.0     │
    └─────────┘
    """
    check_number("power", power, above=0)
    check_sample(sample, seed, minimum=1)
    schema, metric_options = frame.collect_schema(), MetricOptions(metric, scale, column_weights, p)
    metric_input = resolve_metric_input("hopkins", schema, columns, metric_options, by)
    check_uniform_sampling(metric_options, schema, metric_input.names, "hopkins")
    callback = partial(_compute_hopkins, metric_input, power, sample, seed)
    outputs = build_keyed_schema(schema, metric_input.keys, {"hopkins": pl.Float64})
    return map_frame(
        frame, "hopkins", metric_input.input_columns, callback, outputs, by=metric_input.keys
    )


def _compute_hopkins(
    metric_input: MetricInput, power: float, sample: int | None, seed: int, rows: pl.DataFrame
) -> pl.DataFrame:
    points, groups = metric_input.prepare_points(rows)
    index, sample_points = (
        NeighborIndex(points),
        gather_points(points, sample_row_indices(points.group_offsets, sample, seed)),
    )
    # Use a child stream, so that data generated with the same seed is not reproduced.
    rng = np.random.default_rng(seed).spawn(1)[0]
    probes = build_dense_points(
        draw_uniform_rows(points, sample_points.group_offsets, rng),
        sample_points.group_offsets,
        points.metric,
    )
    # Each sampled row finds itself first, so take the second neighbor.
    row_neighbors, probe_neighbors = (
        index.find_nearest(2, sample_points),
        index.find_nearest(1, probes),
    )
    distances = pl.DataFrame(
        {
            "group": compute_group_ids(sample_points.group_offsets),
            "w": row_neighbors.get_last(row_neighbors.distances, np.nan),
            "u": probe_neighbors.get_last(probe_neighbors.distances, np.nan),
        }
    )
    # Divide by the maximum, so that a large `power` does not overflow.
    max_distance = pl.max_horizontal(pl.max("u"), pl.max("w"))
    u, w = (((pl.col(name) / max_distance) ** power).sum() for name in "uw")
    scores = (
        distances.group_by("group", maintain_order=True).agg(hopkins=u / (u + w)).fill_nan(None)
    )
    return prepend_group_keys(groups.keys, scores["group"].to_numpy(), scores.drop("group"))
