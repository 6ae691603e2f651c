"""The dtype predicates that every verb shares.

Use these in place of `dtype == pl.Categorical`, which is false for a named Categorical.
"""

import polars as pl

from polars_mine.core.bins import is_indexed_bins

# The dtype of `pl.len()`, ranks and row indices: UInt32, or UInt64 on `polars-runtime-64`.
INDEX_DTYPE: pl.DataType = pl.Series(dtype=pl.get_index_type()).dtype


def get_inner_dtype(dtype: pl.List | pl.Array) -> pl.DataType:
    """Return the element dtype as an instance, even if it was given as a class."""
    return dtype.inner() if isinstance(dtype.inner, type) else dtype.inner


def get_leaf_dtype(dtype: pl.DataType) -> pl.DataType:
    """Return the dtype below all List and Array levels."""
    while isinstance(dtype, pl.List | pl.Array):
        dtype = get_inner_dtype(dtype)
    return dtype


def is_categorical(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is a Categorical, named or not. An Enum is not one."""
    return dtype.base_type() is pl.Categorical


def is_enum(dtype: pl.DataType) -> bool:
    return dtype.base_type() is pl.Enum


def is_text(dtype: pl.DataType) -> bool:
    """Return whether the values are strings: String, any Categorical, or Enum."""
    return dtype.base_type() in (pl.String, pl.Categorical, pl.Enum)


def is_ordinal(dtype: pl.DataType) -> bool:
    """Return whether the values are ordered labels. `Series.sort` gives their order."""
    return is_enum(dtype) or is_indexed_bins(dtype)


def is_nominal(dtype: pl.DataType) -> bool:
    """Return whether the values are unordered labels: String, or a Categorical not ordinal."""
    return is_text(dtype) and not is_ordinal(dtype)


def is_time(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is Date, Datetime or Duration, which are measured in days."""
    return dtype.base_type() in (pl.Date, pl.Datetime, pl.Duration)


def is_number(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is numeric, Boolean, a time, or an Array of these."""
    if isinstance(dtype, pl.Array):
        return is_number(get_inner_dtype(dtype))
    return dtype.is_numeric() or dtype == pl.Boolean or is_time(dtype)
