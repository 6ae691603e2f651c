"""Agglomerative clustering: the seven linkages, and the `linkage` verb."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from polars_mine.cluster.spanning_tree import build_spanning_tree
from polars_mine.core.columns import ColumnNames, ColumnSelection
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.dtypes import is_number
from polars_mine.core.groups import Groups, compute_group_ids, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import get_thread_count, run_on_threads
from polars_mine.core.validation import check_choice
from polars_mine.kernels.cluster.centroid_linkage import (
    CENTROID,
    MEDIAN,
    WARD,
    WeightedPoints,
    compute_centroid_linkage,
)
from polars_mine.kernels.cluster.dendrogram import (
    Dendrogram,
    MergeEdges,
    allocate_edges,
    cut_dendrogram,
    number_nodes,
)
from polars_mine.kernels.cluster.nn_chain import (
    AVERAGE,
    COMPLETE,
    WEIGHTED,
    RowBuffer,
    compute_chain_linkage,
    count_cached_rows,
)
from polars_mine.kernels.neighbors.points import Points
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int32Array, Int64Array
from polars_mine.neighbors.inputs import MetricInput, resolve_metric_input
from polars_mine.neighbors.metrics import (
    METRIC_PARAMETER_DOCS,
    ColumnWeights,
    MetricName,
    MetricOptions,
)
from polars_mine.neighbors.pairwise import (
    build_distance_matrix,
    check_finite_distances,
    estimate_all_pairs_cost,
)
from polars_mine.neighbors.precision import get_coordinate_scale
from polars_mine.statistics.scaling import Scale

Linkage = Literal["single", "complete", "average", "weighted", "centroid", "median", "ward"]

_MERGE_DTYPES = {"left": pl.Int64, "right": pl.Int64, "height": pl.Float64, "size": pl.Int64}


def _find_single_merges(points: Points, _: Groups) -> MergeEdges:
    return build_spanning_tree(points, min_samples=1)


def _find_chain_merges(method_code: int, points: Points, groups: Groups) -> MergeEdges:
    sizes, edges = np.diff(points.group_offsets), allocate_edges(len(points.rows))
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 1)]
    if not len(order):
        return edges
    buffer_size = sum(
        row_count * count_cached_rows(row_count)
        for row_count in sizes[order[: get_thread_count()]].tolist()
    )
    check_memory(
        8 * buffer_size,
        f"The distances between {sizes[order[0]]:,} rows{groups.format_group(int(order[0]))}",
        'Use the "ward" or "single" linkage, which needs no matrix, a sample, or .mine.birch().',
    )
    distance_matrix = build_distance_matrix(points, pass_count=1, reserved_bytes=8 * buffer_size)
    row_buffer = RowBuffer(np.empty(buffer_size), np.zeros(1, np.int64), order)
    run_on_threads(
        compute_chain_linkage,
        distance_matrix,
        method_code,
        row_buffer,
        edges,
        task_count=len(order),
        cost=estimate_all_pairs_cost(points),
    )
    return edges


def _find_geometric_merges(method_code: int, points: Points, _: Groups) -> MergeEdges:
    edges = _find_weighted_merges(
        method_code, points.rows, np.ones(len(points.rows)), points.group_offsets
    )
    return edges._replace(height=edges.height / get_coordinate_scale(points))


def _find_weighted_merges(
    method_code: int, rows: Float64Array, weights: Float64Array, offsets: Int64Array
) -> MergeEdges:
    check_finite_distances(np.array([float(rows.max(initial=0)) - float(rows.min(initial=0))]))
    weighted_points = WeightedPoints(np.array(rows, order="C"), weights.astype(np.float64), offsets)
    edges, cost = allocate_edges(len(rows)), 500 * rows.size
    run_on_threads(
        compute_centroid_linkage,
        weighted_points,
        method_code,
        edges,
        task_count=len(offsets) - 1,
        cost=cost,
    )
    return edges


class _LinkageDefinition(NamedTuple):
    find_merges: Callable[[Points, Groups], MergeEdges]
    needs_centers: bool = False
    has_inversions: bool = False  # heights may decrease, so the edges come in merge order


LINKAGES = {
    "single": _LinkageDefinition(_find_single_merges),
    "complete": _LinkageDefinition(partial(_find_chain_merges, COMPLETE)),
    "average": _LinkageDefinition(partial(_find_chain_merges, AVERAGE)),
    "weighted": _LinkageDefinition(partial(_find_chain_merges, WEIGHTED)),
    "centroid": _LinkageDefinition(
        partial(_find_geometric_merges, CENTROID), needs_centers=True, has_inversions=True
    ),
    "median": _LinkageDefinition(
        partial(_find_geometric_merges, MEDIAN), needs_centers=True, has_inversions=True
    ),
    "ward": _LinkageDefinition(partial(_find_geometric_merges, WARD), needs_centers=True),
}


def check_linkage(
    argument: str,
    method: Linkage,
    metric_options: MetricOptions,
    dtypes: Iterable[pl.DataType] = (),
) -> None:
    """Raise unless `method` is a linkage that supports `metric_options` and `dtypes`."""
    check_choice(argument, method, LINKAGES)
    is_euclidean = metric_options.canonical_name in ("euclidean", "mahalanobis")
    if LINKAGES[method].needs_centers and not (is_euclidean and all(map(is_number, dtypes))):
        actual = "a List column" if is_euclidean else f'metric="{metric_options.metric}"'
        raise ValueError(
            f'{argument}="{method}" requires numeric columns and the "euclidean" or "mahalanobis" '
            f'metric; got {actual}. Pass {argument}="average", "complete", "weighted" or "single".'
        )


def build_dendrogram(points: Points, method: Linkage, groups: Groups) -> Dendrogram:
    """Build each group's dendrogram. `groups` is used only in error messages."""
    definition = LINKAGES[method]
    return assemble_dendrogram(
        definition.find_merges(points, groups), points.group_offsets, definition.has_inversions
    )


def assemble_dendrogram(
    edges: MergeEdges, offsets: Int64Array, is_in_order: bool = False
) -> Dendrogram:
    """Build dendrograms from `edges`, which are first sorted by height unless `is_in_order`."""
    row_count, group_count = len(edges.height), len(offsets) - 1
    check_finite_distances(edges.height[_mask_merge_slots(offsets)])
    if not is_in_order:
        order = _argsort_heights(edges.height, offsets)
        edges = MergeEdges._make(field.take(order) for field in edges)
    left, right, size = np.zeros((3, row_count), np.int64)
    tree = Dendrogram(left, right, edges.height, size)
    run_on_threads(number_nodes, edges, offsets, tree, task_count=group_count, cost=20 * row_count)
    return tree


def _argsort_heights(heights: Float64Array, offsets: Int64Array) -> Int64Array:
    """Sort each group's slots by height. The sort is stable, so children precede parents."""
    # Two vectorized unstable sorts are several times faster than one stable sort.
    bits = heights.view(np.int64)
    unstable_order = np.argsort(bits)
    ranks = np.cumsum(np.diff(bits.take(unstable_order), prepend=0) != 0)
    order: Int64Array = np.sort(ranks << 32 | unstable_order) & 0xFFFF_FFFF
    if len(offsets) > 2:
        order = order[np.argsort(compute_group_ids(offsets)[order], kind="stable")]
    return order


def _mask_merge_slots(offsets: Int64Array) -> BoolArray:
    """Return the mask of slots that hold a merge: all but the last of each group."""
    mask = np.ones(offsets[-1], np.bool_)
    mask[offsets[1:][np.diff(offsets) > 0] - 1] = False
    return mask


def cut_labels(
    tree: Dendrogram, offsets: Int64Array, k: int = 1, height: float = np.inf
) -> Int32Array:
    """Return the row labels after cutting the last `k` - 1 merges and those above `height`."""
    labels = np.empty(len(tree.height), np.int32)
    task_count, cost = len(offsets) - 1, 10 * len(labels)
    run_on_threads(
        cut_dendrogram,
        tree,
        offsets,
        int(k),
        float(height),
        labels,
        task_count=task_count,
        cost=cost,
    )
    return labels


def compute_ward_labels(
    rows: Float64Array, weights: Float64Array, offsets: Int64Array, k: int
) -> Int32Array:
    """Return Ward labels from 0 to at most `k` - 1 per group. `weights` must be positive."""
    return cut_labels(
        assemble_dendrogram(_find_weighted_merges(WARD, rows, weights, offsets), offsets),
        offsets,
        k,
    )


def build_merge_table(tree: Dendrogram, offsets: Int64Array) -> pl.DataFrame:
    """Return one row per merge: "group", then the fields of `tree`."""
    merge_mask = _mask_merge_slots(offsets)
    fields = {"group": compute_group_ids(offsets), **tree._asdict()}
    return pl.DataFrame({name: values[merge_mask] for name, values in fields.items()})


@include_parameter_docs(METRIC_PARAMETER_DOCS)
def linkage(
    frame: pl.LazyFrame,
    columns: ColumnSelection,
    *,
    method: Linkage = "ward",
    metric: MetricName = "euclidean",
    scale: Scale | None = None,
    column_weights: ColumnWeights | None = None,
    p: float | None = None,
    window: int | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Merge the two closest clusters until one remains, and return one row per merge.

    Parameters
    ----------
    columns
    method
        The distance between two clusters.

        - "single", "complete", "average": the minimum, maximum or mean distance between their rows.
        - "weighted": the mean of the distances to the two children of the newer cluster.
        - "centroid": the distance between their means.
        - "median": the same, where a merged center is the midpoint of its children's centers.
        - "ward": the square root of twice the increase in the sum of squared errors.

        The last three require a Euclidean `metric`. "complete", "average" and "weighted" store up
        to half a distance matrix, and raise `LimitError` if it does not fit. The others use linear
        memory.
    metric
    scale
    column_weights
    p
    window
    by

    Returns
    -------
    SciPy's linkage matrix, as the columns `left`, `right`, `height` and `size`. With n rows, nodes
    0 to
    n - 1 are the rows, and merge i creates node n + i. Row indices are relative to the group, and
    skip
    rows with a missing value.

    Examples
    --------
    >>> pl.DataFrame({"x": [0, 1, 5, 11]}).mine.linkage("x", method="average")
    shape: (3, 4)
    ┌──────┬───────┬────────┬──────┐
    │ left ┆ right ┆ height ┆ size │
    │ ---  ┆ ---   ┆ ---    ┆ ---  │
    │ i64  ┆ i64   ┆ f64    ┆ i64  │
    ╞══════╪═══════╪════════╪══════╡
    │ 0    ┆ 1     ┆ 1.0    ┆ 2    │
    │ 2    ┆ 4     ┆ 4.5    ┆ 3    │
    │ 3    ┆ 5     ┆ 9.0    ┆ 4    │
    └──────┴───────┴────────┴──────┘
    """
    schema = frame.collect_schema()
    metric_options = MetricOptions(metric, scale, column_weights, p, window)
    metric_input = resolve_metric_input("linkage", schema, columns, metric_options, by)
    check_linkage("method", method, metric_options, [schema[name] for name in metric_input.names])
    callback = partial(_compute_merges, metric_input, method)
    outputs = build_keyed_schema(schema, metric_input.keys, _MERGE_DTYPES)
    return map_frame(
        frame, "linkage", metric_input.input_columns, callback, outputs, by=metric_input.keys
    )


def _compute_merges(metric_input: MetricInput, method: Linkage, rows: pl.DataFrame) -> pl.DataFrame:
    points, groups = metric_input.prepare_points(rows)
    merges = build_merge_table(build_dendrogram(points, method, groups), points.group_offsets)
    return prepend_group_keys(groups.keys, merges["group"].to_numpy(), merges.drop("group"))
