"""Z-scores of ordinary columns in NumPy: the fast path of `normalize` on a DataFrame.

A column is ordinary if its statistics need no origin, rescaling or error. Each column is summed in
a fixed order, so the result does not depend on the threads or chunks.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.arrays import allocate_array
from polars_mine.core.groups import encode_keys
from polars_mine.core.origins import MAX_EXACT_INTEGER
from polars_mine.core.parallel import map_tasks
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.preprocessing.linear_scales import is_ordinary_scale

_BLOCK_LENGTH = 2**16  # a block stays in the cache between NumPy calls
_NUMPY_DTYPES = (
    *(pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8),
    *(pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8),
)


def compute_ordinary_zscores(
    frame: pl.DataFrame, names: Sequence[str], keys: Sequence[str], ddof: int
) -> dict[str, pl.Series]:
    """Return the z-scores of the ordinary columns among `names`, within the groups of `keys`."""
    # Without groups, Polars is faster on a column with nulls.
    candidates = [
        series
        for series in map(frame.get_column, names)
        if series.dtype in _NUMPY_DTYPES and (keys or not series.has_nulls())
    ]
    if not candidates or frame.is_empty():
        return {}
    standardize = partial(_standardize_column, ddof)
    if keys:
        group_ids = encode_keys(frame[list(keys)]).astype(np.int64)
        standardize = partial(_standardize_groups, ddof, group_ids, int(group_ids.max()) + 1)
    columns = [
        [chunk.to_numpy() for chunk in (series.get_chunks() if not keys else [series])]
        for series in (
            series.cast(pl.Float64) if series.has_nulls() else series for series in candidates
        )
    ]
    results = map_tasks(standardize, columns, cost=frame.height * len(columns))
    return {
        series.name: pl.Series(scores, nan_to_null=bool(keys))
        for series, scores in zip(candidates, results)
        if scores is not None
    }


@np.errstate(all="ignore")
def _standardize_column(
    ddof: int, chunks: list[NDArray[Any]], task_queue: TaskQueue
) -> Float64Array | None:
    scores = allocate_array(row_count := sum(map(len, chunks)), np.float64)
    is_contiguous = len(chunks) == 1 and chunks[0].dtype == np.float64
    values = chunks[0] if is_contiguous else np.concatenate(chunks, out=scores)
    blocks = [slice(start, start + _BLOCK_LENGTH) for start in range(0, row_count, _BLOCK_LENGTH)]
    # The first block's mean is near enough to the mean for one pass to give the variance.
    origin, buffer = values[blocks[0]].mean(), np.empty(min(row_count, _BLOCK_LENGTH))
    total = square_total = np.float64(0)
    for block in blocks:
        deviations = np.subtract(values[block], origin, out=buffer[: len(values[block])])
        total += np.einsum("i->", deviations)
        square_total += np.einsum("i,i->", deviations, deviations)  # BLAS would use threads
        if not np.isfinite(square_total):
            return None
    center = origin + total / row_count
    scale = np.sqrt((square_total - total * total / row_count) / (row_count - ddof))
    if not is_ordinary_scale(center, scale):
        return None
    for block in blocks:
        deviations = np.subtract(values[block], center, out=buffer[: len(values[block])])
        np.multiply(deviations, 1 / scale, out=scores[block])
    return scores


@np.errstate(all="ignore")
def _standardize_groups(
    ddof: int,
    group_ids: Int64Array,
    group_count: int,
    chunks: list[NDArray[Any]],
    task_queue: TaskQueue,
) -> Float64Array | None:
    values = np.asarray(chunks[0], np.float64)
    if (is_missing := np.isnan(values)).any():
        group_ids = np.where(is_missing, group_count, group_ids)  # an extra group, of NaN

    def sum_groups(weights: NDArray[Any] | None) -> NDArray[Any]:
        return np.bincount(group_ids, weights, group_count + 1)

    # Subtracting one of a group's values first gives a constant group deviations of exactly 0.
    counts, origins = sum_groups(None), np.zeros(group_count + 1)
    origins[group_ids] = values
    deviations = values - origins.take(group_ids)
    offsets = sum_groups(deviations) / counts
    deviations -= offsets.take(group_ids)
    scales = np.sqrt(sum_groups(deviations * deviations) / (counts - ddof))
    is_unusual = ~is_ordinary_scale(origins + offsets, scales) & (counts > 0)
    if is_unusual[:-1].any():
        is_constant = (sum_groups(deviations != 0) == 0) & (np.abs(origins) < MAX_EXACT_INTEGER)
        if (is_unusual & ~is_constant)[:-1].any():
            return None
        scales[is_constant] = 1
    deviations /= scales.take(group_ids)
    return deviations
