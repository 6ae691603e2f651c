"""`align_series`: the warping path between two series."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, gather_list_series
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import get_thread_count, open_job, run_on_threads
from polars_mine.kernels.neighbors.dtw import trace_warping_paths
from polars_mine.kernels.neighbors.points import RaggedArray
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.neighbors.base import intersect_masks
from polars_mine.neighbors.metrics import METRIC_PARAMETER_DOCS, MetricOptions
from polars_mine.neighbors.ragged import encode_series
from polars_mine.neighbors.rowwise import DistanceOperand, convert_operand, split_operands
from polars_mine.statistics.scaling import Scale

_PATH_DTYPE = pl.List(pl.Struct({"left": pl.UInt32, "right": pl.UInt32}))


@include_parameter_docs(METRIC_PARAMETER_DOCS)
def align_series(
    expr: pl.Expr,
    other: pl.Expr | pl.Series | str | Sequence[float] | Float64Array,
    *,
    scale: Scale | None = None,
    window: int | None = None,
) -> pl.Expr:
    """Align each series with `other` by dynamic time warping.

    Parameters
    ----------
    other
        An expression, a column name or a Series of series, or one series as a list of numbers.
    scale
        A method of `normalize`, such as "zscore", applied to each series separately.
    window

    Returns
    -------
    Expr
        The path with the least sum of squared differences: a List of (`left`, `right`) Structs of
        indices into this series and `other`. Ties prefer to advance both. It is null where either
        series is null, empty or has a missing value.

    Examples
    --------
    >>> pl.Series([[0, 5, 1]]).mine.align_series([0, 0, 5, 1])[0].struct.unnest().rows()
    [(0, 0), (0, 1), (1, 2), (2, 3)]
    """
    options = MetricOptions("dtw", scale, window=window)
    return expr.pipe_with_dtype(partial(_build_path_expression, options, other))


def _build_path_expression(
    options: MetricOptions,
    other: pl.Expr | pl.Series | str | Sequence[float] | Float64Array,
    expr: pl.Expr,
    dtype: pl.DataType,
) -> pl.Expr:
    name = expr.meta.output_name(raise_if_undetermined=False) or "path"
    align_batch = partial(_align_batch, options, name)

    def build_expression(pairs: pl.Expr, pair_dtype: pl.DataType) -> pl.Expr:
        split_operands(options, name, pl.Series(dtype=pair_dtype).struct.unnest(), "align_series")
        return pairs.map_batches(align_batch, _PATH_DTYPE, is_elementwise=True)

    pairs = pl.struct(left=expr, other=convert_operand(cast(DistanceOperand, other), dtype))
    return pairs.pipe_with_dtype(build_expression).alias(name)


def _align_batch(options: MetricOptions, name: str, pairs: pl.Series) -> pl.Series:
    operands = split_operands(options, name, pairs.struct.unnest(), "align_series")
    usable = Groups.from_frame(operands[0], ()).filter_rows(
        intersect_masks(*map(options.find_usable_rows, operands))
    )
    left, right = (
        encode_series(usable.sort_by_group(operand).to_series(), options.scale)
        for operand in operands
    )
    with open_job("align_series"):
        left, right = _normalize_magnitudes(left, right)
        paths = _trace_paths(left, right, options.band_radius)
    return usable.restore_row_order(paths.to_frame()).to_series()


def _normalize_magnitudes(left: RaggedArray, right: RaggedArray) -> list[RaggedArray]:
    """Scale each pair by a power of two, so that its squares neither overflow nor underflow."""
    maxima = [np.maximum.reduceat(np.abs(side.values), side.offsets[:-1]) for side in (left, right)]
    exponents = np.frexp(np.maximum(*maxima))[1]
    return [
        side._replace(values=np.ldexp(side.values, -exponents.repeat(np.diff(side.offsets))))
        for side in (left, right)
    ]


def _trace_paths(left: RaggedArray, right: RaggedArray, window: int) -> pl.Series:
    matrix_sizes = np.diff(left.offsets) * np.diff(right.offsets)
    max_size, pair_count = int(matrix_sizes.max(initial=0)), len(matrix_sizes)
    byte_count = 8.0 * max_size * min(get_thread_count(), pair_count)
    check_memory(byte_count, "The cost matrix of `align_series`", "Shorten or resample the series.")
    offsets = left.offsets + right.offsets
    paths, starts = np.zeros((2, offsets[-1]), np.uint32), np.zeros(pair_count, np.int64)

    def run_worker(task_queue: TaskQueue) -> None:
        trace_warping_paths(window, left, right, np.empty(max_size), paths, starts, task_queue)

    run_on_threads(run_worker, task_count=pair_count, cost=float(matrix_sizes.sum()))
    indices = np.flatnonzero(np.arange(offsets[-1]) >= starts[compute_group_ids(offsets)])
    steps = pl.DataFrame({"left": paths[0], "right": paths[1]}).to_struct()
    return gather_list_series(compute_offsets(offsets[1:] - starts), steps, indices)
