"""Vertical layout: one bitset per item (Zaki, "Scalable Algorithms for Association Mining", 2000).

A row has one bit for each set binary digit of its weight, and all bits of a word have the same
power of two as their weight. A bitset's weight is the sum of its words' shifted popcounts.
"""

from typing import Any

import numpy as np
lazy from llvmlite import ir

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.runtime.decorators import intrinsic, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import count_trailing_zeros, emit_element_pointer
from polars_mine.kernels.runtime.types import Int64Array, RecordArray, UInt32Array, UInt64Array

WORDS_PER_VECTOR = 8  # the size of a bitset is a positive multiple of this


def _emit_intersection(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    word_type = ir.IntType(64)
    vector_type = ir.VectorType(word_type, WORDS_PER_VECTOR)
    words, *starts, word_count = arguments

    def call_intrinsic(name: str, return_type: Any, argument: Any) -> Any:
        function_type = ir.FunctionType(return_type, [vector_type])
        function = builder.module.declare_intrinsic(
            f"llvm.{name}.v{WORDS_PER_VECTOR}i64", fnty=function_type
        )
        return builder.call(function, [argument])

    def get_vector_pointer(start: Any) -> Any:
        element_pointer = emit_element_pointer(
            context, builder, signature.args[0], words, builder.add(start, offset)
        )
        return builder.bitcast(element_pointer, vector_type.as_pointer())

    entry_block, loop_block, exit_block = (
        builder.block,
        builder.append_basic_block(),
        builder.append_basic_block(),
    )
    builder.branch(loop_block)
    builder.position_at_end(loop_block)
    offset, sums = builder.phi(word_type), builder.phi(vector_type)
    left, right, target, shifts = map(get_vector_pointer, starts)
    intersection = builder.and_(builder.load(left, align=8), builder.load(right, align=8))
    builder.store(intersection, target, align=8)
    weights = builder.shl(
        call_intrinsic("ctpop", vector_type, intersection), builder.load(shifts, align=8)
    )
    next_offset, next_sums = (
        builder.add(offset, word_type(WORDS_PER_VECTOR)),
        builder.add(sums, weights),
    )
    for phi, initial_value, next_value in (
        (offset, word_type(0), next_offset),
        (sums, vector_type(None), next_sums),
    ):
        phi.add_incoming(initial_value, entry_block)
        phi.add_incoming(next_value, loop_block)
    builder.cbranch(builder.icmp_signed("<", next_offset, word_count), loop_block, exit_block)
    builder.position_at_end(exit_block)
    return call_intrinsic("vector.reduce.add", word_type, next_sums)


@intrinsic(_emit_intersection, "int64")
def intersect_bitsets(
    words: UInt64Array, left: int, right: int, target: int, shifts: int, word_count: int
) -> int:
    """Write `left & right` at `target` and return its weight. All are offsets into `words`."""
    intersection = words[left : left + word_count] & words[right : right + word_count]
    words[target : target + word_count] = intersection
    return int((np.bitwise_count(intersection) << words[shifts : shifts + word_count]).sum())


@jit_no_alloc
def compute_bitset_size(table: RecordArray, digit_counts: Int64Array) -> int:
    """Count the rows with each weight digit in `digit_counts`, and return the words per bitset."""
    fill_array(digit_counts, 0)
    for row in range(len(table) - 1):
        weight = table[row].weight
        while weight:
            digit_counts[count_trailing_zeros(weight)] += 1
            weight &= weight - 1
    word_count = 0
    for count in digit_counts:
        word_count += (count + 63) >> 6
    return max((word_count + WORDS_PER_VECTOR - 1) // WORDS_PER_VECTOR, 1) * WORDS_PER_VECTOR


@jit_no_alloc
def write_bitsets(
    table: RecordArray,
    ranks: UInt32Array,
    digit_counts: Int64Array,
    bitset_offsets: Int64Array,
    words: UInt64Array,
) -> None:
    """Write the shifts at the start of `words`, and each bitset at `bitset_offsets[rank]`."""
    fill_array(words, 0)
    word_index = 0
    for digit in range(len(digit_counts)):
        word_count = (digit_counts[digit] + 63) >> 6
        fill_array(words[word_index : word_index + word_count], digit)
        digit_counts[digit] = 64 * word_index  # reused as the digit's next free bit index
        word_index += word_count
    for row in range(len(table) - 1):
        weight = table[row].weight
        while weight:
            position = digit_counts[count_trailing_zeros(weight)]
            digit_counts[count_trailing_zeros(weight)] += 1
            bit = np.uint64(1) << np.uint64(position & 63)
            for index in range(np.uint64(table[row].start), np.uint64(table[row + 1].start)):
                words[np.uint64(bitset_offsets[ranks[index]] + (position >> 6))] |= bit
            weight &= weight - 1
