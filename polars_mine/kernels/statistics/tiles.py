"""Copies short segments of many columns into a cache-resident tile.

Columns are passed by address, so one compiled signature serves any column count without a copy.
"""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.runtime.decorators import intrinsic, jit, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import prefetch_element
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

TILE_LENGTH = 256
_VALUES_PER_CACHE_LINE = 8


class ColumnPointers(NamedTuple):
    """Addresses of Float64 columns. The caller keeps the arrays alive."""

    addresses: Int64Array
    strides: Int64Array  # in elements


class RowRanges(NamedTuple):
    """Row ranges `starts[i]:ends[i]`, each within one group."""

    group_ids: Int64Array
    starts: Int64Array
    ends: Int64Array


def _emit_float_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = context.get_value_type(signature.return_type).as_pointer()
    return builder.load(builder.gep(builder.inttoptr(arguments[0], pointer), [arguments[1]]))


@intrinsic(_emit_float_load, "float64")
def load_float(address: int, index: int) -> float:
    return ctypes.c_double.from_address(int(address + 8 * index)).value


def _emit_vector_width_attribute(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    # llvmlite's own `add` takes only the attributes that it knows by name.
    set.add(builder.function.attributes, '"prefer-vector-width"="512"')
    return context.get_constant(signature.return_type, 0)


@intrinsic(_emit_vector_width_attribute, "int64")
def set_wide_vectors() -> int:
    """Let the calling function use 512-bit vectors, which LLVM avoids even where they exist."""
    return 0


@jit
def allocate_tile(column_count: int) -> Float64Array:
    """Return a zeroed tile whose rows are cache-line aligned, and padded against set conflicts."""
    length = TILE_LENGTH + _VALUES_PER_CACHE_LINE
    buffer = np.zeros(column_count * length + _VALUES_PER_CACHE_LINE)
    alignment_offset = -(int(np.int64(buffer.ctypes.data)) // 8) % _VALUES_PER_CACHE_LINE
    return buffer[alignment_offset : alignment_offset + column_count * length].reshape(
        column_count, length
    )


@jit_no_alloc
def read_segment(
    columns: ColumnPointers, column: int, start: int, origin: float, segment: Float64Array
) -> None:
    """Fill `segment` with the values of `column` from row `start`, minus `origin`."""
    address, stride = columns.addresses[column], columns.strides[column]
    if stride == 1:  # a separate loop, so that it is vectorized
        # Prefetch the next column: the processor's prefetcher cannot follow hundreds of streams.
        if column + 1 < len(columns.addresses):
            offset = (columns.addresses[column + 1] - np.int64(segment.ctypes.data)) // 8 + start
            for i in range(0, len(segment), _VALUES_PER_CACHE_LINE):
                prefetch_element(segment, offset + i)
        for i in range(len(segment)):
            segment[i] = load_float(address, start + i) - origin
    else:
        for i in range(len(segment)):
            segment[i] = load_float(address, (start + i) * stride) - origin
