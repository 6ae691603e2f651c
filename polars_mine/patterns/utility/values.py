"""The dtypes of utilities, and their sums for each item of a basket."""

import numpy as np
import polars as pl

from polars_mine.core.arrays import argsort_stable, gather_list_series
from polars_mine.core.groups import compute_group_ids
from polars_mine.core.numeric import to_floats
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.patterns.items import UTILITIES_COLUMN


def resolve_utility_dtype(dtype: pl.DataType, name: str, argument: str) -> pl.DataType:
    """Return the dtype of sums of `dtype`: Int64, Float64 or the widest Decimal of its scale."""
    if isinstance(dtype, pl.Decimal):
        return pl.Decimal(38, dtype.scale)
    if not dtype.is_numeric() and dtype != pl.Null:
        raise TypeError(
            f'`{argument}` needs numbers, such as revenue, but "{name}" holds {dtype}. Cast it.'
        )
    return pl.Float64() if dtype.is_float() else pl.Int64()


def find_item_runs(offsets: Int64Array, codes: UInt32Array) -> tuple[Int64Array, Int64Array]:
    """Return the order that sorts the codes of each basket, and the offsets of its runs."""
    basket_ids = compute_group_ids(offsets)
    order = argsort_stable(basket_ids, codes)
    sorted_codes = codes[order]
    is_boundary = np.ones(len(codes) + 1, np.bool_)
    is_boundary[1:-1] = (sorted_codes[1:] != sorted_codes[:-1]) | (
        basket_ids[1:] != basket_ids[:-1]
    )
    return order, np.flatnonzero(is_boundary)


def sum_item_utilities(
    offsets: Int64Array, codes: UInt32Array, null_code: int, utilities: pl.Series
) -> pl.Series:
    """Return a list per basket with the sum of `utilities` for each code, in ascending code order.

    `utilities` is aligned with `codes`. Missing values and the rows of `null_code` are skipped.
    """
    name, dtype = utilities.name, resolve_utility_dtype(utilities.dtype, utilities.name, "utility")
    order, run_offsets = find_item_runs(offsets, codes)
    utilities = utilities.alias("")
    if dtype.is_float():
        values = np.nan_to_num(to_floats(utilities.alias(name))[:, 0])
        sums = pl.Series(np.add.reduceat(values[order], run_offsets[:-1]))
    else:
        terms = utilities.cast(pl.Int128 if dtype.is_integer() else dtype).fill_null(0)
        totals = terms.gather(order).cum_sum().gather(run_offsets[1:] - 1)
        sums = (totals - totals.shift(fill_value=0)).cast(dtype, strict=False)
        if sums.has_nulls():
            raise ValueError(f'A sum of `utility` "{name}" overflows {dtype}. Cast it to Float64.')
    item_runs = np.flatnonzero(codes[order[run_offsets[:-1]]] != null_code)
    lists = gather_list_series(np.searchsorted(run_offsets[item_runs], offsets), sums, item_runs)
    return lists.alias(UTILITIES_COLUMN)
