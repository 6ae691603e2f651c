"""Fits the bin edges of every column and group."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.encoding import encode_labels
from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.kernels.common import segments
from polars_mine.kernels.preprocessing.entropy_bins import (
    LabeledValues,
    build_cost_table,
    mark_entropy_cuts,
)
from polars_mine.kernels.preprocessing.kmeans_bins import mark_kmeans_cuts
from polars_mine.kernels.preprocessing.quantile_bins import mark_quantiles
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, UInt32Array
from polars_mine.preprocessing.kmeans_bins import find_optimal_cuts
from polars_mine.preprocessing.optimal_bins import BinConstraints, find_optimal_bin_starts
from polars_mine.preprocessing.quantile_selection import select_quantiles
from polars_mine.statistics.sorting import drop_missing_values, sort_segments, sort_with_tags

NarrowFloat = type[np.float32 | np.float16]
NARROW_FLOATS: dict[object, NarrowFloat] = {pl.Float32(): np.float32, pl.Float16(): np.float16}

DEFAULT_MAX_CANDIDATES = 128
_MAX_DIRECT_CLASSES = 16
_MIN_ROWS_FOR_OPTIMAL_THREADS = 2**16
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")
_NO_CLASSES = np.empty(0, np.uint32)


class EdgeOptions(NamedTuple):
    method: str
    bin_count: int
    quantiles: tuple[float, ...] = ()  # if any, they replace `bin_count`
    min_bin_size: int | float = 1  # a row count, or a fraction of the group's labeled rows
    directions: tuple[int, ...] = (0,)  # see `BinConstraints`
    max_candidates: int = DEFAULT_MAX_CANDIDATES
    is_right_closed: bool = False


class BinEdges(NamedTuple):
    """The bins of one column, ordered by group. A group without values has no bins.

    For right-closed bins, a value equal to the edge counts as below it.
    """

    group: Int64Array
    left: Float64Array  # -inf for a group's first bin
    value_below: Float64Array  # the largest fitted value below the edge
    value_above: Float64Array  # the smallest fitted value at or above the edge
    min_adjacent_width: Float64Array  # of the two adjacent bins, clipped to the value range


class EncodedTarget(NamedTuple):
    classes: UInt32Array
    has_class: BoolArray | None  # None when every row has a class
    class_count: int
    costs: Int64Array
    class_totals: Int64Array  # shape (group_count, 2): the rows of class 0, and of all others


class _SortedColumn(NamedTuple):
    values: Float64Array  # without NaN, and ascending within each group
    offsets: Int64Array
    classes: UInt32Array  # empty when there is no target
    target: EncodedTarget | None
    narrow_float: NarrowFloat | None = None  # the source dtype, if it is Float32 or Float16


def parse_shortest_decimal(values: NDArray[Any], narrow_float: NarrowFloat) -> Float64Array:
    """Return the Float64 that each narrow float prints as: 0.7 for the Float32 0.699999988."""
    return values.astype(narrow_float).astype(str).astype(np.float64)


def encode_classes(labels: pl.Series, groups: Groups) -> EncodedTarget:
    """Encode `labels`, which are ordered by group, as class codes. A Boolean gives 0 and 1."""
    labels = labels.alias("").fill_nan(None) if labels.dtype.is_float() else labels.alias("")
    labels = labels.cast(pl.UInt32) if labels.dtype == pl.Boolean else labels
    minimum, maximum = -1, 0
    if labels.dtype.is_integer() and labels.count():
        minimum, maximum = cast(int, labels.min()), cast(int, labels.max())
    if minimum >= 0 and maximum < _MAX_DIRECT_CLASSES:  # the labels can serve as codes
        classes, class_count = labels.cast(pl.UInt32).fill_null(0).to_numpy(), maximum + 1
    else:
        distinct, classes = encode_labels(labels)
        class_count = len(distinct)
    has_class = labels.is_not_null().to_numpy() if labels.has_nulls() else None
    offsets = groups.offsets if has_class is None else compute_offsets(has_class)[groups.offsets]
    zero_rows = np.flatnonzero((classes if has_class is None else classes[has_class]) == 0)
    zero_counts = np.diff(np.searchsorted(zero_rows, offsets))
    class_totals = np.column_stack([zero_counts, np.diff(offsets) - zero_counts])
    costs = build_cost_table(int(groups.sizes.max(initial=0)))
    return EncodedTarget(classes, has_class, class_count, costs, class_totals)


def fit_edges(
    numbers: pl.DataFrame, groups: Groups, options: EdgeOptions, target: EncodedTarget | None
) -> list[BinEdges]:
    """Return the edges of each float column of `numbers`, whose rows are ordered by group."""
    arrays = [
        (series.name, series.cast(pl.Float64).to_numpy(), NARROW_FLOATS.get(series.dtype))
        for series in numbers
    ]
    job = _EdgeFitJob(arrays, groups.offsets, options, target)
    cost = 50 * numbers.height * numbers.width
    # The short steps of "optimal" on a short column would contend for the GIL.
    is_serial = options.method == "optimal" and numbers.height < _MIN_ROWS_FOR_OPTIMAL_THREADS
    if is_serial and options.max_candidates <= DEFAULT_MAX_CANDIDATES and len(groups) == 1:
        cost = 0
    worker_results = run_on_threads(_run_edge_worker, job, task_count=len(arrays), cost=cost)
    edges_by_task = {
        task: edges for worker_result in worker_results for task, edges in worker_result.items()
    }
    return [edges_by_task[task] for task in range(len(arrays))]


class _EdgeFitJob(NamedTuple):
    columns: Sequence[tuple[str, Float64Array, NarrowFloat | None]]
    offsets: Int64Array
    options: EdgeOptions
    target: EncodedTarget | None


def _run_edge_worker(job: _EdgeFitJob, task_queue: TaskQueue) -> dict[int, BinEdges]:
    # NumPy's sort releases the GIL, as the kernels do, so each task is one column.
    edges_by_task = {}
    while (task := claim_task(task_queue)) >= 0:
        with np.errstate(over="ignore"):  # a width beyond the Float64 range is infinite
            edges_by_task[task] = _fit_column_edges(*job.columns[task], job, task_queue)
    return edges_by_task


def _fit_column_edges(
    name: str,
    values: Float64Array,
    narrow_float: NarrowFloat | None,
    job: _EdgeFitJob,
    task_queue: TaskQueue,
) -> BinEdges:
    options = job.options
    if options.is_right_closed:  # these are the left-closed bins of the negated values
        mirrored_options = options._replace(
            quantiles=tuple(1 - quantile for quantile in options.quantiles),
            directions=tuple(-direction for direction in options.directions),
            is_right_closed=False,
        )
        job = job._replace(options=mirrored_options)
        return _mirror_edges(_fit_column_edges(name, -values, narrow_float, job, task_queue))
    can_use_selection = (
        options.method == "quantile" and not options.quantiles and len(job.offsets) == 2
    )
    if can_use_selection and (selection := select_quantiles(values, options.bin_count)) is not None:
        candidate_values, is_bin_start = selection
        return _build_midpoint_edges(
            _SortedColumn(
                candidate_values, np.array([0, len(candidate_values)]), _NO_CLASSES, None
            ),
            is_bin_start,
        )
    column = _sort_column(name, values, job)._replace(narrow_float=narrow_float)
    return EDGE_METHODS[options.method](column, options, task_queue)


def _mirror_edges(edges: BinEdges) -> BinEdges:
    """Negate the edges, which reverses the inner edges of each group."""
    start, stop = (np.searchsorted(edges.group, edges.group, side) for side in _SIDES)
    order = start + (stop - np.arange(len(start))) % (stop - start)
    left = np.where(order == start, -np.inf, -edges.left[order])
    value_below, value_above = -edges.value_above[order], -edges.value_below[order]
    return BinEdges(edges.group, left, value_below, value_above, edges.min_adjacent_width[order])


def _sort_column(name: str, values: Float64Array, job: _EdgeFitJob) -> _SortedColumn:
    if (target := job.target) is None:
        values, offsets, _ = drop_missing_values(name, values, job.offsets)
        sort_segments(values, offsets)
        return _SortedColumn(values, offsets, _NO_CLASSES, None)
    values, offsets, keep_mask = drop_missing_values(name, values, job.offsets, target.has_class)
    classes = target.classes.copy() if keep_mask is None else target.classes[keep_mask]
    sort_with_tags(values, classes, offsets, target.class_count)
    return _SortedColumn(values, offsets, classes, target)


def _build_edges(
    column: _SortedColumn, group: Int64Array, left: Float64Array, row_indices: Int64Array
) -> BinEdges:
    """Build `BinEdges` from the `left` edges and the index of each bin's first row."""
    values, offsets = column.values, column.offsets
    clipped_edges = np.maximum(left, values[offsets[group]])
    is_last_bin = np.diff(group, append=-1) != 0
    widths = (
        np.where(is_last_bin, values[offsets[group + 1] - 1], np.roll(clipped_edges, -1))
        - clipped_edges
    )
    return BinEdges(
        group,
        left,
        values[row_indices - 1],
        values[row_indices],
        np.minimum(widths, np.roll(widths, 1)),
    )


def _build_midpoint_edges(column: _SortedColumn, is_bin_start: BoolArray) -> BinEdges:
    """Return edges at the midpoints between each bin's first value and its predecessor."""
    values, offsets = column.values, column.offsets
    is_bin_start[offsets[offsets < len(values)]] = True
    row_indices = np.flatnonzero(is_bin_start)
    group = np.searchsorted(offsets, row_indices, side="right") - 1
    value_below, value_above = values[row_indices - 1], values[row_indices]
    midpoints = value_below / 2 + value_above / 2
    left = np.where(
        row_indices == offsets[group],
        -np.inf,
        np.where(midpoints > value_below, midpoints, value_above),
    )
    return _build_edges(column, group, left, row_indices)


def _fit_quantile_edges(
    column: _SortedColumn, options: EdgeOptions, task_queue: TaskQueue
) -> BinEdges:
    values, offsets = column.values, column.offsets
    is_bin_start = np.zeros(len(values), np.bool_)
    if not options.quantiles:
        mark_quantiles(values, np.empty(0, np.int64), offsets, options.bin_count, is_bin_start)
        return _build_midpoint_edges(column, is_bin_start)
    # A bin starts at the first value that reaches the linearly interpolated quantile.
    nonempty_groups = np.flatnonzero(np.diff(offsets))
    positions = np.outer(np.diff(offsets)[nonempty_groups] - 1, np.array(options.quantiles) - 4e-16)
    rows = (offsets[nonempty_groups, None] + np.ceil(positions).astype(np.int64)).ravel()
    group, tie_starts = np.repeat(nonempty_groups, len(options.quantiles)), np.empty_like(rows)
    segments.search_segments(
        values, offsets, group, np.nextafter(values[rows], -np.inf), tie_starts
    )
    is_bin_start[tie_starts] = True
    return _build_midpoint_edges(column, is_bin_start)


def _fit_kmeans_edges(
    column: _SortedColumn, options: EdgeOptions, task_queue: TaskQueue
) -> BinEdges:
    values, offsets, bin_count = column.values, column.offsets, options.bin_count
    is_bin_start = np.zeros(len(values), np.bool_)
    for group in np.flatnonzero(
        mark_kmeans_cuts(values, offsets, bin_count, is_bin_start, task_queue)
    ):
        segment = slice(offsets[group], offsets[group + 1])
        group_values, group_bin_starts = values[segment], is_bin_start[segment]
        group_bin_starts[1:] = group_values[1:] != group_values[:-1]
        if np.count_nonzero(group_bin_starts) >= bin_count:
            group_bin_starts[:] = False
            group_bin_starts[find_optimal_cuts(group_values, bin_count, task_queue)] = True
    return _build_midpoint_edges(column, is_bin_start)


def _compute_min_sizes(target: EncodedTarget, min_bin_size: float) -> Int64Array:
    """Return the minimum row count of a bin in each group."""
    row_counts = target.class_totals.sum(axis=1)
    # 0.07 * 100 is just above 7, and must not round up to 8.
    sizes = np.ceil(min_bin_size * row_counts * (1 - 1e-15)) if min_bin_size < 1 else min_bin_size
    min_sizes: Int64Array = np.minimum(sizes, row_counts).clip(1).astype(np.int64)
    return min_sizes


def _fit_entropy_edges(
    column: _SortedColumn, options: EdgeOptions, task_queue: TaskQueue, use_mdl: bool = False
) -> BinEdges:
    target, is_bin_start = column.target, np.zeros(len(column.values), np.bool_)
    assert target is not None
    min_sizes = _compute_min_sizes(target, options.min_bin_size)
    rows = LabeledValues(
        column.values, column.classes, column.offsets, target.class_count, min_sizes
    )
    mark_entropy_cuts(rows, target.costs, options.bin_count, use_mdl, is_bin_start, task_queue)
    return _build_midpoint_edges(column, is_bin_start)


def _fit_optimal_edges(
    column: _SortedColumn, options: EdgeOptions, task_queue: TaskQueue
) -> BinEdges:
    target = column.target
    assert target is not None
    min_sizes = _compute_min_sizes(target, options.min_bin_size)
    constraints = BinConstraints(
        options.bin_count, min_sizes, options.directions, options.max_candidates
    )
    is_bin_start = find_optimal_bin_starts(
        column.values, column.classes, column.offsets, target.class_totals, constraints, task_queue
    )
    return _build_midpoint_edges(column, is_bin_start)


def _fit_width_edges(
    column: _SortedColumn, options: EdgeOptions, task_queue: TaskQueue
) -> BinEdges:
    values, offsets, bin_count = column.values, column.offsets, options.bin_count
    nonempty_groups = np.flatnonzero(np.diff(offsets))
    check_memory(
        400.0 * bin_count * max(len(nonempty_groups), 1),
        f"{bin_count:,} bins",
        "Reduce `bins`.",
    )
    minimum, maximum = (
        values[offsets[nonempty_groups], None],
        values[offsets[nonempty_groups + 1] - 1, None],
    )
    grid, rounding_error = _compute_width_grid(minimum, maximum, bin_count)
    if narrow_float := column.narrow_float:
        # A Float32 0.7 is less than 0.7, but belongs to the bin whose edge prints as 0.7.
        low, high = (parse_shortest_decimal(end, narrow_float) for end in (minimum, maximum))
        decimal_grid, _ = _compute_width_grid(low, high, bin_count)
        nearest_floats = decimal_grid.astype(narrow_float)
        is_on_edge = (
            np.abs(parse_shortest_decimal(nearest_floats, narrow_float) - decimal_grid)
            <= rounding_error
        )
        grid = np.maximum.accumulate(
            np.where(is_on_edge, np.minimum(grid, nearest_floats), grid), axis=1
        )
    is_distinct = np.diff(grid, prepend=-np.inf) > 0
    group, left = np.repeat(nonempty_groups, is_distinct.sum(axis=1)), grid[is_distinct]
    row_indices = np.empty(len(left), np.int64)
    segments.search_segments(
        values,
        offsets,
        group,
        np.nextafter(grid - rounding_error, -np.inf)[is_distinct],
        row_indices,
    )
    left = np.where(np.diff(group, prepend=-1), -np.inf, np.minimum(left, values[row_indices]))
    edges = _build_edges(column, group, left, row_indices)
    if narrow_float:  # a label may use the shortest decimal form
        decimal_values = parse_shortest_decimal(edges.value_above, narrow_float)
        return edges._replace(value_above=np.maximum(edges.value_above, decimal_values))
    return edges


def _compute_width_grid(
    minimum: Float64Array, maximum: Float64Array, bin_count: int
) -> tuple[Float64Array, Float64Array]:
    """Return the left edges, of shape (group_count, bins), and a bound on their rounding error."""
    half_range = maximum / 2 - minimum / 2  # the full range could overflow
    half_offsets = half_range * (np.arange(bin_count) / bin_count)
    # Rounding can move an edge just above a value that equals it: 3 * 0.1 > 0.3.
    rounding_error = np.minimum(
        4 * np.spacing(np.maximum(-minimum, maximum)), half_range / bin_count / 1e6
    )
    return minimum + half_offsets + half_offsets, rounding_error


EDGE_METHODS: dict[str, Callable[[_SortedColumn, EdgeOptions, TaskQueue], BinEdges]] = {
    "quantile": _fit_quantile_edges,
    "width": _fit_width_edges,
    "kmeans": _fit_kmeans_edges,
    "optimal": _fit_optimal_edges,
    "entropy": _fit_entropy_edges,
    "mdl": partial(_fit_entropy_edges, use_mdl=True),
}
