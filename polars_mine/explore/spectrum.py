"""The `spectrum` expression: Fourier magnitudes of signals."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from polars_mine.core.arrays import build_list_series, compute_offsets, flatten_lists
from polars_mine.core.dtypes import get_inner_dtype, is_number
from polars_mine.core.memory import check_memory
from polars_mine.core.numeric import to_floats, to_floats_unchecked
from polars_mine.core.origins import check_exact_in_float64
from polars_mine.core.parallel import map_tasks
from polars_mine.core.validation import check_integer
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

_VALUES_PER_BLOCK = 2**16  # a block and its transform fit in the cache


def spectrum(signals: pl.Expr, *, length: int | None = None) -> pl.Expr:
    """Compute the unscaled magnitudes of each row's discrete Fourier transform.

    The magnitudes are invariant to circular shifts of the signal, which makes them useful features.

    Parameters
    ----------
    length
        Truncate or zero-pad each signal to this length.

    Returns
    -------
    Expr
        The n // 2 + 1 magnitudes of each List or Array of n numbers, from frequency 0 upward. With
        `length` or an Array input it is an Array, which verbs such as `kmeans` accept, and
        otherwise a List. A signal that is null or contains null or NaN gives null.

    Examples
    --------
    >>> waves = pl.DataFrame({"wave": [[1, 0, -1, 0], [0, 1, 0, -1], [2, 2, 2, 2]]})
    >>> waves.select(pl.col("wave").mine.spectrum())
    shape: (3, 1)
    ┌─────────────────┐
    │ wave            │
    │ ---             │
    │ list[f64]       │
    ╞═════════════════╡
    │ [0.0, 2.0, 0.0] │
    │ [0.0, 2.0, 0.0] │
    │ [8.0, 0.0, 0.0] │
    └─────────────────┘
    """
    check_integer("length", length, optional=True)
    return signals.pipe_with_dtype(partial(_build_spectrum_expression, length))


def _build_spectrum_expression(length: int | None, signals: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    name = signals.meta.output_name(raise_if_undetermined=False) or ""
    inner_dtype = get_inner_dtype(dtype) if isinstance(dtype, pl.List | pl.Array) else None
    if (
        inner_dtype is None
        or inner_dtype.is_nested()
        or not (is_number(inner_dtype) or inner_dtype == pl.Null)
    ):
        raise TypeError(
            f'`spectrum` needs a List or Array of numbers, but "{name}" is {dtype}. '
            "If each row is one sample, collect them with .implode() or group_by().agg() first."
        )
    if length is None and isinstance(dtype, pl.Array):
        length = dtype.size or None
    result = pl.List(pl.Float64) if length is None else pl.Array(pl.Float64, length // 2 + 1)
    return signals.map_batches(partial(_compute_spectra, name, length), result, is_elementwise=True)


def _compute_spectra(name: str, length: int | None, signals: pl.Series) -> pl.Series:
    signals = signals.alias("")  # Series methods read a name such as "^a$" as a pattern
    lists = signals.arr.to_list() if signals.dtype == pl.Array else signals
    offsets, samples = flatten_lists(lists if length is None else _truncate_lists(lists, length))
    sizes = np.diff(offsets)
    if length is None:
        output_offsets = compute_offsets((sizes // 2 + 1) * (sizes > 0))
    else:
        check_memory(8.0 * length * (len(sizes) / 2 + 4), "`spectrum`", "Lower `length`.")
        output_offsets = np.arange(len(offsets)) * (length // 2 + 1)
    if samples.dtype.is_integer():
        check_exact_in_float64(
            samples.alias(name), "Subtract an offset, or cast it to Float64 to accept rounding."
        )
    magnitudes = _compute_magnitudes(
        to_floats_unchecked(samples.alias(name)).ravel(), offsets, output_offsets, length
    )
    if length is None:
        result = build_list_series(output_offsets, magnitudes)
    else:
        result = pl.Series(magnitudes).reshape((len(sizes), length // 2 + 1))
    if np.isfinite(magnitudes.max(initial=0.0)) and not signals.has_nulls():
        return result
    if samples.dtype.is_float():
        to_floats(samples.alias(name))  # raises for infinity, and for values whose sums overflow
    # The first magnitude is that of the sum, so it is NaN if any sample is missing.
    sums = magnitudes[output_offsets[:-1][sizes > 0]]
    is_complete = signals.is_not_null().to_numpy(writable=True)
    is_complete[sizes > 0] = ~np.isnan(sums)
    return result.zip_with(pl.Series(is_complete), result.clear(1))


def _truncate_lists(lists: pl.Series, length: int) -> pl.Series:
    return lists.list.head(length) if (lists.list.len() > length).any() else lists


def _compute_magnitudes(
    values: Float64Array, offsets: Int64Array, output_offsets: Int64Array, length: int | None
) -> Float64Array:
    """Return the concatenated magnitudes of all signals, laid out by `output_offsets`."""
    magnitudes, sizes = np.zeros(output_offsets[-1]), np.diff(offsets)

    @np.errstate(all="ignore")
    def transform_block(rows: Int64Array, task_queue: TaskQueue) -> None:
        first_row, stop_row = rows[0], rows[-1] + 1
        if stop_row - first_row == len(rows):  # contiguous rows need no gather
            signals = values[offsets[first_row] : offsets[stop_row]].reshape(len(rows), -1)
            block_magnitudes = magnitudes[
                output_offsets[first_row] : output_offsets[stop_row]
            ].reshape(len(rows), -1)
            np.abs(np.fft.rfft(signals, length), out=block_magnitudes)
        else:
            signals = sliding_window_view(values, sizes[first_row])[offsets[rows]]
            block_magnitudes = np.abs(np.fft.rfft(signals, length))
            sliding_window_view(magnitudes, block_magnitudes.shape[1], writeable=True)[
                output_offsets[rows]
            ] = block_magnitudes

    map_tasks(transform_block, list(_iter_blocks(sizes, length)), cost=5 * len(magnitudes))
    return magnitudes


def _iter_blocks(sizes: Int64Array, length: int | None) -> Iterator[Int64Array]:
    """Yield the indices of the non-empty signals, in blocks of equal signal length."""
    order = np.flatnonzero(sizes)
    order = order[np.argsort(sizes[order], kind="stable")]
    for rows in np.split(order, np.flatnonzero(np.diff(sizes[order], prepend=0)))[1:]:
        block_size = max(_VALUES_PER_BLOCK // (length or sizes[rows[0]]), 1)
        yield from (rows[start : start + block_size] for start in range(0, len(rows), block_size))
