"""Atomic operations, bit counting and prefetching, as LLVM instructions."""

import threading
from typing import Any

from numpy.typing import NDArray
lazy from llvmlite import ir

from polars_mine.kernels.runtime.decorators import intrinsic
from polars_mine.kernels.runtime.types import Index, Int64Array

_interpreter_lock = threading.Lock()


def emit_element_pointer(
    context: Any, builder: Any, value_type: Any, array: Any, index: Any
) -> Any:
    """Emit the address of `array[index]`, for a contiguous array of Numba type `value_type`."""
    return builder.gep(context.make_array(value_type)(context, builder, array).data, [index])


def _emit_indexed_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    index = context.cast(builder, arguments[1], signature.args[1], signature.return_type)
    return emit_element_pointer(context, builder, signature.args[0], arguments[0], index)


def _emit_atomic_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load_atomic(
        _emit_indexed_pointer(context, builder, signature, arguments), "monotonic", 8
    )


def _emit_fetch_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    amount = context.cast(builder, arguments[2], signature.args[2], signature.return_type)
    pointer = _emit_indexed_pointer(context, builder, signature, arguments)
    return builder.atomic_rmw("add", pointer, amount, "monotonic")


def _emit_popcount(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ctpop(arguments[0])


def _emit_trailing_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    zero_is_undefined = ir.IntType(1)(0)
    return builder.cttz(arguments[0], zero_is_undefined)


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address, setting = ir.IntType(8).as_pointer(), ir.IntType(32)
    value_type = ir.FunctionType(ir.VoidType(), [address, setting, setting, setting])
    fetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=value_type)
    pointer = builder.bitcast(
        _emit_indexed_pointer(context, builder, signature, arguments), address
    )
    builder.call(fetch, [pointer, setting(0), setting(3), setting(1)])  # read, high locality, data
    return context.get_constant(signature.return_type, 0)


@intrinsic(_emit_prefetch, "int64")
def prefetch_element(array: NDArray[Any], index: Index) -> int:
    """Start loading `array.flat[index]` into the cache. An index out of bounds is safe."""
    return 0


@intrinsic(_emit_atomic_load, "int64")
def atomic_load(array: Int64Array, index: int) -> int:
    """Read `array[index]`, which other threads write. A plain read is hoisted out of a loop."""
    return int(array[index])


@intrinsic(_emit_fetch_add, "int64")
def atomic_fetch_add(array: Int64Array, index: int, amount: int) -> int:
    """Add `amount` to `array[index]` atomically, and return the previous value."""
    with _interpreter_lock:
        array[index] += amount
        return int(array[index] - amount)


@intrinsic(_emit_popcount, "int64")
def count_set_bits(word: Any) -> int:
    """Count the set bits of a 64-bit word."""
    return int(word).bit_count()


@intrinsic(_emit_trailing_zeros, "int64")
def count_trailing_zeros(word: Any) -> int:
    """Return the position of the lowest set bit of a 64-bit word, or 64 when it has none."""
    return (int(word) & -int(word)).bit_length() - 1 if word else 64
