"""Nearest-center search in Float32 SIMD registers, with a Float64 fallback.

Each SIMD lane holds one row, so no comparison crosses lanes. The Float32 result is accepted if its
margin over the second nearest center exceeds the rounding error bound. Other rows are recomputed in
Float64.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from llvmlite import ir

from polars_mine.kernels.kmeans.points import (
    compute_loss,
    convert_loss_to_distance,
    find_nearest_row,
)
from polars_mine.kernels.runtime.decorators import intrinsic, jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.simd import (
    LANES,
    SimdVector,
    choose_lane_count,
    emit_element_load,
    emit_reduction_loop,
    select_lanes,
    unpack_arguments,
)
from polars_mine.kernels.runtime.types import Float64Array, Int32Array, UInt32Array

Float32Array = NDArray[np.float32]

CENTERS_PER_BATCH = 4  # enough independent sums to hide the latency of addition
_MAX_FLOAT32_LOSS = 1e36  # reported for larger losses and for padding centers
_ROWS_PER_GATHER = 8


def _emit_gather_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    values, rows, tile = unpack_arguments(context, builder, signature, arguments)
    column_count = builder.extract_value(values.shape, 1)
    index_type, last_lane = column_count.type, builder.sub(rows.nitems, column_count.type(1))
    float64_vector, float32_vector = (
        ir.VectorType(element_type, _ROWS_PER_GATHER)
        for element_type in (ir.DoubleType(), ir.FloatType())
    )

    def emit_row_pointer(lane: Any) -> Any:
        row = emit_element_load(
            builder,
            rows,
            builder.select(builder.icmp_signed("<", lane, last_lane), lane, last_lane),
        )
        return builder.gep(values.data, [builder.mul(builder.zext(row, index_type), column_count)])

    def emit_copy_lanes(lane_block: Any, _: list[SimdVector]) -> list[SimdVector]:
        first_index = builder.mul(lane_block, index_type(_ROWS_PER_GATHER))
        row_pointers = [
            emit_row_pointer(builder.add(first_index, index_type(offset)))
            for offset in range(_ROWS_PER_GATHER)
        ]

        def emit_copy_column(column: Any, _: list[SimdVector]) -> list[SimdVector]:
            vector = float64_vector(ir.Undefined)
            for offset, start in enumerate(row_pointers):
                value = builder.load(builder.gep(start, [column]))
                vector = builder.insert_element(vector, value, index_type(offset))
            target = builder.gep(
                tile.data, [builder.add(builder.mul(column, index_type(LANES)), first_index)]
            )
            SimdVector(builder, builder.fptrunc(vector, float32_vector)).store_at(target)
            return []

        return emit_reduction_loop(builder, column_count, [], emit_copy_column)

    emit_reduction_loop(builder, index_type(LANES // _ROWS_PER_GATHER), [], emit_copy_lanes)
    return context.get_dummy_value()


@intrinsic(_emit_gather_tile, "void")
def gather_tile(values: Float64Array, rows: UInt32Array, tile: Float32Array) -> None:
    """Transpose `values[rows]` into `tile`, of shape (column_count, LANES).

    The last row is repeated as padding. A plain loop would compile to scatter instructions, which
    are several times slower.
    """
    tile[:] = values[rows[np.minimum(np.arange(LANES), len(rows) - 1)]].T


def _emit_add_square(total: SimdVector, difference: SimdVector) -> SimdVector:
    # Fused multiply-add is safe: labels that depend on rounding are recomputed in Float64.
    square = total.builder.fmul(difference.vector, difference.vector, flags=["contract"])
    return SimdVector(total.builder, total.builder.fadd(total.vector, square, flags=["contract"]))


def _emit_rank_centers(
    builder: Any, first_lane: Any, lane_count: int, centers: Any, is_manhattan: bool
) -> list[SimdVector]:
    """Emit loops that return the minimum loss, second loss and nearest center per lane."""
    center_count, column_count = (builder.extract_value(centers.shape, axis) for axis in range(2))
    repeat = partial(SimdVector.from_scalar, builder, lane_count=lane_count)
    zero, max_loss = (repeat(ir.FloatType()(value)) for value in (0.0, _MAX_FLOAT32_LOSS))

    def emit_rank_batch(batch: Any, ranking: list[SimdVector]) -> list[SimdVector]:
        first_index = builder.mul(batch, center_count.type(CENTERS_PER_BATCH))
        center_indices = [
            builder.add(first_index, center_count.type(offset))
            for offset in range(CENTERS_PER_BATCH)
        ]

        def emit_add_column(column: Any, totals: list[SimdVector]) -> list[SimdVector]:
            start = builder.mul(column, center_count.type(LANES))
            rows = SimdVector.from_pointer(builder, builder.gep(first_lane, [start]), lane_count)
            element_indices = [
                builder.add(builder.mul(center, column_count), column) for center in center_indices
            ]
            differences = (
                rows - repeat(emit_element_load(builder, centers, index))
                for index in element_indices
            )
            return [
                total + abs(difference) if is_manhattan else _emit_add_square(total, difference)
                for total, difference in zip(totals, differences)
            ]

        min_losses, second_losses, nearest_centers = ranking
        for center, loss in zip(
            center_indices,
            emit_reduction_loop(builder, column_count, [zero] * CENTERS_PER_BATCH, emit_add_column),
        ):
            is_nearer = min_losses > loss
            larger_loss = select_lanes(is_nearer, min_losses, loss)
            label = repeat(builder.trunc(center, ir.IntType(32)))
            min_losses, nearest_centers = (
                select_lanes(is_nearer, loss, min_losses),
                select_lanes(is_nearer, label, nearest_centers),
            )
            second_losses = select_lanes(second_losses > larger_loss, larger_loss, second_losses)
        return [min_losses, second_losses, nearest_centers]

    start = [max_loss, max_loss, repeat(ir.IntType(32)(0))]
    return emit_reduction_loop(
        builder,
        builder.udiv(center_count, center_count.type(CENTERS_PER_BATCH)),
        start,
        emit_rank_batch,
    )


def _emit_find_two_nearest(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    tile, centers, manhattan_flag, *outputs = unpack_arguments(
        context, builder, signature, arguments
    )
    lane_count = choose_lane_count(context, 4 * CENTERS_PER_BATCH)

    def emit_rank_lanes(
        is_manhattan: bool, lane_block: Any, _: list[SimdVector]
    ) -> list[SimdVector]:
        lane = [builder.mul(lane_block, lane_block.type(lane_count))]
        ranking = _emit_rank_centers(
            builder, builder.gep(tile.data, lane), lane_count, centers, is_manhattan
        )
        for vector, output in zip(ranking, outputs):
            vector.store_at(builder.gep(output.data, lane))
        return []

    with builder.if_else(manhattan_flag) as branches:
        for branch, is_manhattan in zip(branches, (True, False)):
            with branch:
                lane_block_count = tile.nitems.type(LANES // lane_count)
                emit_reduction_loop(
                    builder, lane_block_count, [], partial(emit_rank_lanes, is_manhattan)
                )
    return context.get_dummy_value()


@intrinsic(_emit_find_two_nearest, "void")
def find_two_nearest(
    tile: Float32Array,
    centers: Float32Array,
    is_manhattan: bool,
    min_losses: Float32Array,
    second_losses: Float32Array,
    labels: Int32Array,
) -> None:
    """Write each row's two smallest losses and its nearest center, all of shape (LANES,).

    `tile` has shape (column_count, LANES). `centers` has shape (center_count, column_count), padded
    to a multiple of `CENTERS_PER_BATCH` rows.
    """
    differences = tile - centers[:, :, None]
    losses = (np.abs(differences) if is_manhattan else differences**2).sum(axis=1)
    labels[:] = losses.argmin(axis=0)
    min_losses[:], second_losses[:] = np.fmin(np.sort(losses, axis=0)[:2], _MAX_FLOAT32_LOSS)


CHUNK_ROWS = 1024  # rows whose drift bounds are tested together

_FLOAT32_EPSILON = 2.0**-23  # twice the relative error of one Float32 operation
_UNDERFLOW_DISTANCE = 2.0**-55  # the square of a smaller distance may underflow Float32


class NearestCenterWorkspace(NamedTuple):
    """One thread's buffers. The last four have shape (LANES,)."""

    pending_rows: UInt32Array  # the rows of a chunk that need reassignment
    centers: Float32Array
    rounding_errors: Float64Array  # per center: distance error caused by the cast to Float32
    tile: Float32Array
    min_losses: Float32Array
    second_losses: Float32Array
    labels: Int32Array
    distance_margins: Float64Array  # lower bound on second nearest minus nearest distance


def allocate_workspace(capacity: int, column_count: int) -> NearestCenterWorkspace:
    return NearestCenterWorkspace(
        np.empty(CHUNK_ROWS, np.uint32),
        np.empty((capacity + CENTERS_PER_BATCH, column_count), np.float32),
        np.empty(capacity + CENTERS_PER_BATCH, np.float64),
        np.empty((column_count, LANES), np.float32),
        np.empty(LANES, np.float32),
        np.empty(LANES, np.float32),
        np.empty(LANES, np.int32),
        np.empty(LANES, np.float64),
    )


@jit_no_alloc
def load_float32_centers(workspace: NearestCenterWorkspace, centers: Float64Array) -> None:
    for center in range(len(centers)):
        magnitude = 0.0
        for column in range(centers.shape[1]):
            workspace.centers[center, column] = centers[center, column]
            magnitude += abs(centers[center, column])
        workspace.rounding_errors[center] = 4 * _FLOAT32_EPSILON * magnitude + _UNDERFLOW_DISTANCE
    for padding_center in range(len(centers), len(centers) + CENTERS_PER_BATCH):
        workspace.rounding_errors[padding_center] = np.inf
        for column in range(centers.shape[1]):
            workspace.centers[padding_center, column] = np.inf


@jit_inline
def _find_nearest_float64(
    row: Float64Array, centers: Float64Array, is_manhattan: bool
) -> tuple[int, float]:
    nearest_center, min_loss, second_loss = 0, np.inf, np.inf
    for center in range(len(centers)):
        loss = compute_loss(row, centers[center], is_manhattan)
        second_loss = min(second_loss, max(min_loss, loss))
        if loss < min_loss:
            nearest_center, min_loss = center, loss
    if second_loss <= min_loss * (1 + 1e-10):
        nearest_center = find_nearest_row(centers, row, -1, is_manhattan)
    second_distance = convert_loss_to_distance(second_loss, is_manhattan) * (1 - 1e-10)
    return nearest_center, second_distance - convert_loss_to_distance(min_loss, is_manhattan)


@jit_no_alloc
def assign_tile(
    workspace: NearestCenterWorkspace,
    values: Float64Array,
    rows: UInt32Array,
    centers: Float64Array,
    is_manhattan: bool,
) -> None:
    """Write the labels and margins of at most `LANES` `rows` to `workspace`.

    Call `load_float32_centers` first.
    """
    tile, labels, distance_margins = workspace.tile, workspace.labels, workspace.distance_margins
    gather_tile(values, rows, tile)
    batch_count = (len(centers) + CENTERS_PER_BATCH - 1) // CENTERS_PER_BATCH
    find_two_nearest(
        tile,
        workspace.centers[: batch_count * CENTERS_PER_BATCH],
        is_manhattan,
        workspace.min_losses,
        workspace.second_losses,
        labels,
    )
    relative_error = (values.shape[1] + 8) * _FLOAT32_EPSILON
    for lane in range(len(labels)):
        min_distance = convert_loss_to_distance(workspace.min_losses[lane], is_manhattan)
        second_distance = convert_loss_to_distance(workspace.second_losses[lane], is_manhattan)
        distance_margins[lane] = second_distance * (1 - relative_error) - min_distance * (
            1 + relative_error
        )
    for lane in range(len(rows)):
        distance_margins[lane] -= workspace.rounding_errors[np.uint32(labels[lane])]
        if not distance_margins[lane] > 0:
            labels[lane], distance_margins[lane] = _find_nearest_float64(
                values[rows[lane]], centers, is_manhattan
            )
