"""Helpers that emit LLVM vector instructions over `LANES` elements at a time.

Each intrinsic also has a NumPy body, which defines its semantics and runs when the JIT is off.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from llvmlite import ir

from polars_mine.kernels.runtime.decorators import intrinsic

LANES = 32  # elements per vector; also the leaf size of the k-d tree

NumericArray = NDArray[Any]


class SimdVector:
    """An LLVM vector of numbers or Booleans, whose operators emit instructions."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector, self.lane_count = builder, vector, vector.type.count

    @classmethod
    def from_scalar(cls, builder: Any, scalar: Any, lane_count: int = LANES) -> SimdVector:
        undefined_vector = ir.VectorType(scalar.type, lane_count)(ir.Undefined)
        single_lane = builder.insert_element(undefined_vector, scalar, ir.IntType(32)(0))
        broadcast_mask = ir.VectorType(ir.IntType(32), lane_count)(None)
        return cls(builder, builder.shuffle_vector(single_lane, undefined_vector, broadcast_mask))

    @classmethod
    def from_pointer(cls, builder: Any, pointer: Any, lane_count: int = LANES) -> SimdVector:
        value_type = ir.VectorType(pointer.type.pointee, lane_count)
        return cls(
            builder, builder.load(builder.bitcast(pointer, value_type.as_pointer()), align=1)
        )

    def store_at(self, pointer: Any) -> None:
        target = self.builder.bitcast(pointer, self.vector.type.as_pointer())
        self.builder.store(self.vector, target, align=1)

    def to_bitmask(self) -> Any:
        """Pack Boolean lanes into an int64, with lane 0 in the least significant bit."""
        packed_bits = self.builder.bitcast(self.vector, ir.IntType(self.lane_count))
        return self.builder.zext(packed_bits, ir.IntType(64))

    def convert_operand(self, other: Any) -> Any:
        return (
            other.vector
            if isinstance(other, SimdVector)
            else self.vector.type([other] * self.lane_count)
        )

    def _emit_binary(self, instruction: Callable[..., Any], other: Any) -> SimdVector:
        return SimdVector(self.builder, instruction(self.vector, self.convert_operand(other)))

    def __add__(self, other: Any) -> SimdVector:
        return self._emit_binary(self.builder.fadd, other)

    def __sub__(self, other: Any) -> SimdVector:
        return self._emit_binary(self.builder.fsub, other)

    def __mul__(self, other: Any) -> SimdVector:
        return self._emit_binary(self.builder.fmul, other)

    def __gt__(self, other: Any) -> SimdVector:
        return self._emit_binary(partial(self.builder.fcmp_ordered, ">"), other)

    def __ge__(self, other: Any) -> SimdVector:
        return self._emit_binary(partial(self.builder.fcmp_ordered, ">="), other)

    def __abs__(self) -> SimdVector:
        value_type, module = self.vector.type, self.builder.module
        name = f"llvm.fabs.v{self.lane_count}{value_type.element.intrinsic_name}"
        fabs = module.globals.get(name) or ir.Function(
            module, ir.FunctionType(value_type, [value_type]), name
        )
        return SimdVector(self.builder, self.builder.call(fabs, [self.vector]))


def choose_lane_count(context: Any, bytes_per_lane: int) -> int:
    """Return the lane count for which the accumulators fill at most half of the registers."""
    triple, _, features = context.codegen().magic_tuple()
    is_narrow = triple.startswith("x86") and "+avx" not in features
    register_bytes = 2048 if "+avx512f" in features else 256 if is_narrow else 512
    return min(register_bytes // 2 // bytes_per_lane, LANES)


def select_lanes(condition: Any, if_true: Any, if_false: Any) -> Any:
    if not isinstance(condition, SimdVector):
        return np.where(condition, if_true, if_false)
    selected = condition.builder.select(
        condition.vector, if_true.vector, if_true.convert_operand(if_false)
    )
    return SimdVector(condition.builder, selected)


def select_maximum(left: Any, right: Any) -> Any:
    return select_lanes(left > right, left, right)


def unpack_arguments(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return the arguments of an intrinsic, with each array as its LLVM struct proxy."""
    return [
        context.make_array(value_type)(context, builder, value)
        if hasattr(value_type, "ndim")
        else value
        for value_type, value in zip(signature.args, arguments)
    ]


def emit_element_load(builder: Any, array: Any, index: Any) -> Any:
    return builder.load(builder.gep(array.data, [index]))


def emit_reduction_loop(
    builder: Any,
    iteration_count: Any,
    totals: list[SimdVector],
    step: Callable[[Any, list[SimdVector]], list[SimdVector]],
) -> list[SimdVector]:
    """Emit the loop `for index in range(count): totals = step(index, totals)`."""
    entry_block = builder.block
    header_block, body_block, exit_block = (builder.append_basic_block() for _ in range(3))
    builder.branch(header_block)
    builder.position_at_end(header_block)
    initial_values = [iteration_count.type(0), *(total.vector for total in totals)]
    index, *vectors = phi_nodes = [builder.phi(value.type) for value in initial_values]
    builder.cbranch(builder.icmp_signed("<", index, iteration_count), body_block, exit_block)
    builder.position_at_end(body_block)
    accumulators = [SimdVector(builder, vector) for vector in vectors]
    next_values = [
        builder.add(index, iteration_count.type(1)),
        *(new.vector for new in step(index, accumulators)),
    ]
    for variable, initial_value, next_value in zip(phi_nodes, initial_values, next_values):
        variable.add_incoming(initial_value, entry_block)
        variable.add_incoming(next_value, builder.block)
    builder.branch(header_block).set_metadata(
        "llvm.loop", _build_no_unroll_metadata(builder.module)
    )
    builder.position_at_end(exit_block)
    return accumulators


def _build_no_unroll_metadata(module: Any) -> Any:
    """Return loop metadata that disables unrolling, which would spill the accumulators."""
    no_unroll = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, no_unroll)  # LLVM requires loop metadata to reference itself first
    return loop


def _emit_mask_at_most(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    values, bound = unpack_arguments(context, builder, signature, arguments)
    word_type = values.nitems.type
    # Process one 256-bit register at a time, because packing a wider mask is slow.
    lane_count, bitmask = choose_lane_count(context, 64), word_type(0)
    for first_lane in map(word_type, range(0, LANES, lane_count)):
        if hasattr(bound, "data"):
            bounds = SimdVector.from_pointer(
                builder, builder.gep(bound.data, [first_lane]), lane_count
            )
        else:
            bounds = SimdVector.from_scalar(builder, bound, lane_count)
        is_within = bounds >= SimdVector.from_pointer(
            builder, builder.gep(values.data, [first_lane]), lane_count
        )
        bitmask = builder.or_(bitmask, builder.shl(is_within.to_bitmask(), first_lane))
    return bitmask


@intrinsic(_emit_mask_at_most, "int64")
def mask_at_most(values: NumericArray, bound: float | NumericArray) -> int:
    """Return the bitmask of `values[:LANES] <= bound`, for a scalar or per-lane `bound`."""
    return pack_bits(values[:LANES] <= bound)


def pack_bits(flags: NumericArray) -> int:
    return int(flags @ (1 << np.arange(len(flags))))
