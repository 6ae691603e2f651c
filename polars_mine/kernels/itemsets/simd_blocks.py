"""SIMD operations on blocks of BLOCK_SIZE item codes.

A scalar loop over a short list mispredicts its exit branch, which costs more than the loop body.
Most baskets and itemsets fit in one block. Every array needs BLOCK_SIZE elements of padding.
"""

from typing import Any

import numpy as np
lazy from llvmlite import ir

from polars_mine.kernels.common.arrays import copy_array
from polars_mine.kernels.runtime.decorators import intrinsic, jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import emit_element_pointer
from polars_mine.kernels.runtime.types import UInt32Array

BLOCK_SIZE = 16
MAX_SHORT_LENGTH = 3 * BLOCK_SIZE  # the maximum input length of `sort_short_list`
NO_CODE = np.uint32(2**32 - 1)


class _BlockEmitter:
    """Emits LLVM vector instructions for an intrinsic, whose arguments are given by index."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.block_type = ir.VectorType(ir.IntType(32), BLOCK_SIZE)
        self.zero = ir.IntType(64)(0)
        self._context, self._argument_types, self._arguments = context, signature.args, arguments

    def get_pointer(self, argument_index: int) -> Any:
        """Return a block pointer into an array argument; the next argument is the start index."""
        operands = (
            self._argument_types[argument_index],
            *self._arguments[argument_index : argument_index + 2],
        )
        element_pointer = emit_element_pointer(self._context, self.builder, *operands)
        return self.builder.bitcast(element_pointer, self.block_type.as_pointer())

    def load_block(self, argument_index: int) -> Any:
        return self.builder.load(self.get_pointer(argument_index), align=4)

    def store_block(self, block: Any, argument_index: int) -> Any:
        self.builder.store(block, self.get_pointer(argument_index), align=4)
        return self.zero

    def broadcast_argument(self, argument_index: int) -> Any:
        lane_type = self.block_type.element
        scalar = self.builder.trunc(self._arguments[argument_index], lane_type)
        first_lane = self.builder.insert_element(self.block_type(None), scalar, lane_type(0))
        return self.builder.shuffle_vector(first_lane, first_lane, self.block_type(None))

    def build_lane_mask(self, size: int) -> Any:
        return self.builder.icmp_signed(
            "<", self.block_type(list(range(BLOCK_SIZE))), self.broadcast_argument(size)
        )

    def select_lanes(self, comparison: str, left: Any, right: Any) -> Any:
        return self.builder.select(self.builder.icmp_unsigned(comparison, left, right), left, right)


def _emit_count_below(*codegen_arguments: Any) -> Any:
    emitter = _BlockEmitter(*codegen_arguments)
    builder = emitter.builder
    is_below = builder.icmp_unsigned("<", emitter.load_block(0), emitter.broadcast_argument(3))
    bits = builder.bitcast(
        builder.and_(is_below, emitter.build_lane_mask(2)), ir.IntType(BLOCK_SIZE)
    )
    return builder.ctpop(builder.zext(bits, emitter.zero.type))


@intrinsic(_emit_count_below, "int64")
def count_below(codes: UInt32Array, start: int, size: int, bound: Any) -> int:
    """Count the codes below `bound` among the first `size` elements of the block at `start`."""
    return int((codes[start : start + min(size, BLOCK_SIZE)] < bound).sum())


def _emit_copy_block(*codegen_arguments: Any) -> Any:
    emitter = _BlockEmitter(*codegen_arguments)
    return emitter.store_block(emitter.load_block(0), 2)


@intrinsic(_emit_copy_block, "int64")
def copy_block(source: UInt32Array, start: int, target: UInt32Array, target_start: int) -> int:
    target[target_start + np.arange(BLOCK_SIZE)] = source[start + np.arange(BLOCK_SIZE)]
    return 0


def _emit_fill_block(*codegen_arguments: Any) -> Any:
    emitter = _BlockEmitter(*codegen_arguments)
    return emitter.store_block(emitter.broadcast_argument(2), 0)


@intrinsic(_emit_fill_block, "int64")
def fill_block(target: UInt32Array, target_start: int, value: Any) -> int:
    target[target_start + np.arange(BLOCK_SIZE)] = value
    return 0


def _emit_copy_prefix(*codegen_arguments: Any) -> Any:
    emitter = _BlockEmitter(*codegen_arguments)
    operands = [
        emitter.load_block(0),
        emitter.get_pointer(2),
        emitter.block_type.element(4),
        emitter.build_lane_mask(4),
    ]
    function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    name = f"llvm.masked.store.v{BLOCK_SIZE}i32.p0"
    emitter.builder.call(
        emitter.builder.module.declare_intrinsic(name, fnty=function_type), operands
    )
    return emitter.zero


@intrinsic(_emit_copy_prefix, "int64")
def copy_block_prefix(
    source: UInt32Array, start: int, target: UInt32Array, target_start: int, size: int
) -> int:
    """Copy the first `size` codes of a block, leaving the other elements of `target` unchanged."""
    target[target_start : target_start + min(size, BLOCK_SIZE)] = source[
        start : start + min(size, BLOCK_SIZE)
    ]
    return 0


def _emit_insert_in_block(*codegen_arguments: Any) -> Any:
    emitter = _BlockEmitter(*codegen_arguments)
    builder, block = emitter.builder, emitter.block_type
    padded_block = builder.select(
        emitter.build_lane_mask(4), emitter.load_block(0), block([int(NO_CODE)] * BLOCK_SIZE)
    )
    shifted_block = builder.shuffle_vector(
        padded_block, block(None), block([BLOCK_SIZE, *range(BLOCK_SIZE - 1)])
    )
    return emitter.store_block(
        emitter.select_lanes(
            "<",
            padded_block,
            emitter.select_lanes(">", shifted_block, emitter.broadcast_argument(5)),
        ),
        2,
    )


@intrinsic(_emit_insert_in_block, "int64")
def _insert_in_block(
    source: UInt32Array, start: int, target: UInt32Array, target_start: int, size: int, code: Any
) -> int:
    """Merge `code` into the first `size` codes of a sorted block, and write the lowest block."""
    merged = np.sort(np.append(source[start : start + min(size, BLOCK_SIZE)], code))[:BLOCK_SIZE]
    target[target_start : target_start + len(merged)] = merged
    return 0


@jit_inline
def insert_code(lists: UInt32Array, start: int, size: int, code: Any, target_start: int) -> None:
    """Copy the sorted list at `start` to `target_start` in whole blocks, inserting `code`."""
    _insert_in_block(lists, start, lists, target_start, size, code)
    for offset in range(BLOCK_SIZE, size + 1, BLOCK_SIZE):
        carry = max(code, lists[start + offset - 1])
        _insert_in_block(lists, start + offset, lists, target_start + offset, size - offset, carry)


@jit_inline
def copy_list(
    source: UInt32Array, start: int, target: UInt32Array, target_start: int, size: int
) -> None:
    """Copy `size` codes. Only `source` needs padding."""
    offset = 0
    while True:
        copy_block_prefix(source, start + offset, target, target_start + offset, size - offset)
        offset += BLOCK_SIZE
        if offset >= size:
            return


@jit_no_alloc
def sort_short_list(codes: UInt32Array, scratch: UInt32Array) -> int:
    """Sort at most MAX_SHORT_LENGTH codes, move the unique ones to the front and count them.

    This is a rank sort: a code's index is the number of smaller codes, so duplicates leave gaps.
    `scratch` has shape (2 * MAX_SHORT_LENGTH,).
    """
    size = len(codes)
    copy_array(scratch, codes)
    for target_start in range(MAX_SHORT_LENGTH, 2 * MAX_SHORT_LENGTH, BLOCK_SIZE):
        fill_block(scratch, target_start, NO_CODE)
    for code in codes:
        index = MAX_SHORT_LENGTH + count_below(scratch, 0, size, code)
        if size > BLOCK_SIZE:
            index += count_below(scratch, BLOCK_SIZE, size - BLOCK_SIZE, code)
            index += count_below(scratch, 2 * BLOCK_SIZE, max(size - 2 * BLOCK_SIZE, 0), code)
        scratch[np.uint64(index)] = code
    unique_count = 0
    for code in scratch[MAX_SHORT_LENGTH : MAX_SHORT_LENGTH + size]:
        codes[np.uint64(unique_count)] = code
        unique_count += int(code != NO_CODE)
    return unique_count
