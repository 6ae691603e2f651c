"""An int16 prefilter that excludes most Euclidean pairs at eight times the Float64 throughput.

Points are scaled, projected into a ball and rounded. The projection is non-expansive, and rounding
moves a point by at most half the diagonal of a grid cell. The exact distance between two quantized
points therefore gives a lower bound on the true distance.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from llvmlite import ir

from polars_mine.kernels.neighbors.kd_tree import LEAVES_PER_TASK, KDForest
from polars_mine.kernels.runtime.decorators import intrinsic, jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.simd import (
    LANES,
    SimdVector,
    choose_lane_count,
    emit_element_load,
    emit_reduction_loop,
    pack_bits,
    unpack_arguments,
)
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, Int64Array

QUANTIZATION_RADIUS = 32_000.0  # dot products of quantized points then fit in int32
SCREEN_BATCH_SIZE = 4  # queries per batch, enough to saturate the multipliers
_MIN_SCORE = -(2.0**31)

Int16Array = NDArray[np.int16]


class QuantizedPoints(NamedTuple):
    """The int16 coordinates of each leaf. The arrays have no leaves if quantization is off."""

    coordinates: (
        Int16Array  # shape (leaf_count, axis_pair_count, LANES, 2), the layout of `pmaddwd`
    )
    half_norms: Int32Array  # shape (leaf_count, LANES); floor(squared norm / 2)
    origin: Float64Array
    scale: float


@kernel
def quantize_points(quantized: QuantizedPoints, forest: KDForest, task_queue: TaskQueue) -> None:
    """Fill the zeroed arrays of `quantized` from `forest`. A task is `LEAVES_PER_TASK` leaves."""
    task = claim_task(task_queue)
    while task >= 0:
        for leaf_index in range(
            task * LEAVES_PER_TASK, min((task + 1) * LEAVES_PER_TASK, len(forest.leaves))
        ):
            node = forest.leaves[leaf_index]
            _quantize_leaf(
                quantized,
                leaf_index,
                forest.rows[forest.nodes.start[node] : forest.nodes.stop[node]],
            )
        task = claim_task(task_queue)


@jit_no_alloc
def _quantize_leaf(quantized: QuantizedPoints, leaf_index: int, rows: Float64Array) -> None:
    origin, coordinates = quantized.origin, quantized.coordinates[leaf_index]
    for lane in range(len(rows)):
        row, squared_length, squared_norm = rows[lane], 0.0, 0
        for axis in range(len(row)):
            squared_length += (row[axis] - origin[axis]) * (row[axis] - origin[axis])
        scale = quantized.scale / max(
            math.sqrt(squared_length) * quantized.scale / QUANTIZATION_RADIUS, 1.0
        )
        for axis in range(len(row)):
            level = math.floor((row[axis] - origin[axis]) * scale + 0.5)
            coordinates[axis >> 1, lane, axis & 1] = level
            squared_norm += level * level
        quantized.half_norms[leaf_index, lane] = squared_norm >> 1


@jit_inline
def compute_min_score(quantized: QuantizedPoints, leaf_index: int, lane: int, rdist: float) -> int:
    """Return the minimum of `x . y - half_norm(y)` over the points y within `rdist` of query x."""
    radius = math.sqrt(rdist) * quantized.scale + math.sqrt(len(quantized.origin)) + 1.0
    return math.floor(
        max(quantized.half_norms[leaf_index, lane] - 0.5 * radius * radius, _MIN_SCORE)
    )


def emit_multiply_add(left: SimdVector, right: SimdVector) -> Any:
    """Emit the dot product of the two int16 values in each int32 lane of `left` and `right`."""
    # LLVM lowers this pattern to a single multiply-add instruction where one exists.
    builder, element_count = left.builder, 2 * left.lane_count
    narrow_type, wide_type = (ir.VectorType(ir.IntType(bits), element_count) for bits in (16, 32))
    x, y = (
        builder.sext(builder.bitcast(side.vector, narrow_type), wide_type) for side in (left, right)
    )
    products = builder.mul(x, y)
    selectors = (left.vector.type(list(range(first, element_count, 2))) for first in (0, 1))
    return builder.add(
        *(builder.shuffle_vector(products, products, selector) for selector in selectors)
    )


def _emit_screen_batch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    queries, lanes, coordinates, half_norms, min_scores, masks = unpack_arguments(
        context, builder, signature, arguments
    )
    int32, int64 = ir.IntType(32), ir.IntType(64)
    lane_count = choose_lane_count(context, 4 * SCREEN_BATCH_SIZE)
    broadcast = partial(SimdVector.from_scalar, builder, lane_count=lane_count)
    query_lanes = [emit_element_load(builder, lanes, int64(i)) for i in range(SCREEN_BATCH_SIZE)]

    def get_pair_pointer(array: Any, pair: Any, lane: Any) -> Any:
        position = builder.add(builder.mul(pair, int64(LANES)), lane)
        return builder.gep(builder.bitcast(array.data, int32.as_pointer()), [position])

    def add_pair(first_lane: Any, pair: Any, totals: list[SimdVector]) -> list[SimdVector]:
        y = SimdVector.from_pointer(
            builder, get_pair_pointer(coordinates, pair, first_lane), lane_count
        )
        xs = (
            broadcast(builder.load(get_pair_pointer(queries, pair, selector)))
            for selector in query_lanes
        )
        sums = (
            builder.add(squared_norm.vector, emit_multiply_add(x, y))
            for squared_norm, x in zip(totals, xs)
        )
        return [SimdVector(builder, vector) for vector in sums]

    pair_count, bitmasks = (
        builder.extract_value(coordinates.shape, 0),
        [int64(0)] * SCREEN_BATCH_SIZE,
    )
    for first_lane in map(int64, range(0, LANES, lane_count)):
        half_norm = SimdVector.from_pointer(
            builder, builder.gep(half_norms.data, [first_lane]), lane_count
        )
        initial_scores = [SimdVector(builder, builder.neg(half_norm.vector))] * SCREEN_BATCH_SIZE
        for i, score in enumerate(
            emit_reduction_loop(builder, pair_count, initial_scores, partial(add_pair, first_lane))
        ):
            min_score = broadcast(emit_element_load(builder, min_scores, query_lanes[i]))
            is_candidate = SimdVector(
                builder, builder.icmp_signed(">=", score.vector, min_score.vector)
            )
            bitmasks[i] = builder.or_(
                bitmasks[i], builder.shl(is_candidate.to_bitmask(), first_lane)
            )
    for lane, bitmask in zip(query_lanes, bitmasks):
        builder.store(bitmask, builder.gep(masks.data, [lane]))
    return context.get_dummy_value()


@intrinsic(_emit_screen_batch, "void")
def screen_batch(
    queries: Int16Array,
    lanes: Int64Array,
    coordinates: Int16Array,
    half_norms: Int32Array,
    min_scores: Int32Array,
    masks: Int64Array,
) -> None:
    """Set `masks` to the points that reach `min_scores`, for `lanes[:SCREEN_BATCH_SIZE]`."""
    for lane in lanes[:SCREEN_BATCH_SIZE]:
        products = coordinates.astype(np.int64) * queries[:, lane : lane + 1]
        masks[lane] = pack_bits(products.sum(axis=(0, 2)) - half_norms >= min_scores[lane])
