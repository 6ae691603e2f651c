"""Conversion of pandas, Arrow and DuckDB data to Polars."""

from typing import Any, Protocol

import polars as pl
lazy import pyarrow as pa

from polars_mine.core.arrays import compute_offsets


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


type FrameLike = pl.DataFrame | pl.LazyFrame | ArrowStream


def convert_frame(argument: str, value: Any) -> pl.DataFrame | pl.LazyFrame:
    """Return a frame argument as a Polars frame. An Arrow stream is read once, immediately."""
    if isinstance(value, pl.DataFrame | pl.LazyFrame):
        return value
    if is_arrow_data(value) and isinstance(frame := convert_arrow_data(value), pl.DataFrame):
        return frame
    raise TypeError(
        f"`{argument}` must be a Polars DataFrame or LazyFrame, or a pandas or Arrow frame; "
        f"got {type(value).__name__}."
    )


def is_arrow_data(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def convert_arrow_data(data: Any) -> pl.DataFrame | pl.Series:
    """Read tabular data into a DataFrame, and a single column into a Series."""
    if hasattr(data, "iloc"):  # the Arrow export of pandas would add the index as a column
        converted: pl.DataFrame | pl.Series = pl.from_pandas(data)
        return converted
    chunks = pa.chunked_array(data if hasattr(data, "__arrow_c_stream__") else [pa.array(data)])
    arrays = chunks.chunks or [pa.nulls(0, chunks.type)]
    chunks = pa.chunked_array(list(map(_replace_list_views, arrays)))
    series = pl.Series(chunks)
    return series.struct.unnest() if pa.types.is_struct(chunks.type) else series


def _has_list_views(dtype: Any) -> bool:
    return isinstance(dtype, pa.ListViewType | pa.LargeListViewType) or any(
        _has_list_views(dtype.field(index).type) for index in range(dtype.num_fields)
    )


def _replace_list_views(array: Any) -> Any:
    """Rebuild `list_view` arrays, which Polars cannot import, as `large_list` at any depth."""
    if not _has_list_views(array.type):
        return array
    mask = array.is_null()
    if pa.types.is_struct(array.type):
        children = list(map(_replace_list_views, array.flatten()))
        fields = [field.with_type(child.type) for field, child in zip(array.type, children)]
        return pa.StructArray.from_arrays(children, fields=fields, mask=mask)
    offsets = compute_offsets(array.value_lengths().fill_null(0).to_numpy())
    return pa.LargeListArray.from_arrays(offsets, _replace_list_views(array.flatten()), mask=mask)
