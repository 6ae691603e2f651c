"""Vectorized reduced distances from a query, a block of queries or a box to `LANES` points.

Each reduction step is written once. It runs on `SimdVector` when compiled, and on NumPy arrays when
the JIT is off. Columns are accumulated in order without fused multiply-add, so the results are
bitwise identical on every processor.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from polars_mine.kernels.runtime.decorators import intrinsic
from polars_mine.kernels.runtime.simd import (
    LANES,
    NumericArray,
    SimdVector,
    choose_lane_count,
    emit_element_load,
    emit_reduction_loop,
    select_lanes,
    select_maximum,
    unpack_arguments,
)

ReductionStep = Callable[[Any, Any, Any, Any], Any]


def make_column_reduction(
    step_function: ReductionStep,
) -> Callable[[NumericArray, NumericArray, NumericArray, int, NumericArray], None]:
    """Build an intrinsic that reduces `total = step_function(total, x, y, z)` over the columns.

    `total` starts at zero. For each column `j`, `x` is `point[j]`, `z` is `auxiliary[j]` and `y` is
    `columns[j, start : start + LANES]`. The totals are written to `out[:LANES]`.
    """

    def emit_reduction(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        point, auxiliary, columns, start, out = unpack_arguments(
            context, builder, signature, arguments
        )
        stride = builder.extract_value(columns.shape, 1)

        def add_column(index: Any, totals: list[SimdVector]) -> list[SimdVector]:
            x, z = (
                SimdVector.from_scalar(builder, emit_element_load(builder, row, index))
                for row in (point, auxiliary)
            )
            offset = builder.add(builder.mul(index, stride), start)
            y = SimdVector.from_pointer(builder, builder.gep(columns.data, [offset]))
            return [step_function(totals[0], x, y, z)]

        zero = SimdVector.from_scalar(builder, out.data.type.pointee(0))
        emit_reduction_loop(builder, point.nitems, [zero], add_column)[0].store_at(out.data)
        return context.get_dummy_value()

    def reduce_columns(
        point: NumericArray,
        auxiliary: NumericArray,
        columns: NumericArray,
        start: int,
        out: NumericArray,
    ) -> None:
        total = np.zeros(LANES, out.dtype)
        for x, y, z in zip(point, columns[:, start : start + LANES], auxiliary):
            total = step_function(total, x, y, z)
        out[:LANES] = total

    reduce_columns.__name__, reduce_columns.__module__ = (
        step_function.__name__,
        step_function.__module__,
    )
    return intrinsic(emit_reduction, "void")(reduce_columns)


@make_column_reduction
def sum_squared_differences(total: Any, x: Any, y: Any, _: Any) -> Any:
    return total + (x - y) * (x - y)


@make_column_reduction
def sum_absolute_differences(total: Any, x: Any, y: Any, _: Any) -> Any:
    return total + abs(x - y)


@make_column_reduction
def find_max_difference(total: Any, x: Any, y: Any, _: Any) -> Any:
    return select_maximum(abs(x - y), total)


@make_column_reduction
def sum_products(total: Any, x: Any, y: Any, _: Any) -> Any:
    return total + x * y


@make_column_reduction
def sum_mismatch_weights(total: Any, x: Any, y: Any, weight: Any) -> Any:
    return total + select_lanes(abs(x - y) > 0.0, weight, 0.0)


# In the next three reductions, a comparison with NaN is false, which skips a missing value.


@make_column_reduction
def sum_present_weights(total: Any, x: Any, y: Any, weight: Any) -> Any:
    return total + select_lanes(abs(x - y) >= 0.0, weight, 0.0)


@make_column_reduction
def sum_present_squares(total: Any, x: Any, y: Any, weight: Any) -> Any:
    return total + select_maximum((x - y) * (x - y) * weight, 0.0)


@make_column_reduction
def sum_gower_terms(total: Any, x: Any, y: Any, weight: Any) -> Any:
    return total + select_lanes(abs(x - y) > 1.0, weight, select_maximum(abs(x - y) * weight, 0.0))


def _compute_interval_distance(lower: Any, y: Any, upper: Any) -> Any:
    return select_maximum(select_maximum(lower - y, y - upper), 0.0)


# Reduced distances to the nearest point of a box. Rounding is monotonic, so they are lower bounds
# for every point in the box.


@make_column_reduction
def compute_box_squared_euclidean(total: Any, lower: Any, y: Any, upper: Any) -> Any:
    return total + _compute_interval_distance(lower, y, upper) * _compute_interval_distance(
        lower, y, upper
    )


@make_column_reduction
def compute_box_manhattan(total: Any, lower: Any, y: Any, upper: Any) -> Any:
    return total + _compute_interval_distance(lower, y, upper)


@make_column_reduction
def compute_box_chebyshev(total: Any, lower: Any, y: Any, upper: Any) -> Any:
    return select_maximum(_compute_interval_distance(lower, y, upper), total)


QUERIES_PER_BLOCK = 4  # queries


def _emit_block_squared_euclidean(
    context: Any, builder: Any, signature: Any, arguments: Any
) -> Any:
    queries, columns, start, out, out_start = unpack_arguments(
        context, builder, signature, arguments
    )
    width = builder.extract_value(queries.shape, 1)
    rows, lane_count = (
        [width.type(i) for i in range(QUERIES_PER_BLOCK)],
        choose_lane_count(context, 8 * QUERIES_PER_BLOCK),
    )

    def compute_offset(matrix: Any, row: Any, column: Any) -> Any:
        return builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), column)

    def sum_segment(segment: Any, _: list[SimdVector]) -> list[SimdVector]:
        lane = builder.mul(segment, segment.type(lane_count))
        first_point, out_column = builder.add(start, lane), builder.add(out_start, lane)

        def add_column(axis: Any, totals: list[SimdVector]) -> list[SimdVector]:
            pointer = builder.gep(columns.data, [compute_offset(columns, axis, first_point)])
            y = SimdVector.from_pointer(builder, pointer, lane_count)
            xs = (
                emit_element_load(builder, queries, compute_offset(queries, row, axis))
                for row in rows
            )
            differences = (SimdVector.from_scalar(builder, x, lane_count) - y for x in xs)
            return [
                total + difference * difference for total, difference in zip(totals, differences)
            ]

        zero = SimdVector.from_scalar(builder, out.data.type.pointee(0), lane_count)
        for row, total in zip(
            rows, emit_reduction_loop(builder, width, [zero] * QUERIES_PER_BLOCK, add_column)
        ):
            total.store_at(builder.gep(out.data, [compute_offset(out, row, out_column)]))
        return []

    emit_reduction_loop(builder, width.type(LANES // lane_count), [], sum_segment)
    return context.get_dummy_value()


@intrinsic(_emit_block_squared_euclidean, "void")
def compute_block_squared_euclidean(
    queries: NumericArray, columns: NumericArray, start: int, out: NumericArray, out_start: int
) -> None:
    """Write the squared distances from `QUERIES_PER_BLOCK` queries to `LANES` points.

    Row `i` of `queries` fills `out[i, out_start : out_start + LANES]`. Sharing each load of
    `columns` between the queries hides its latency.
    """
    for i in range(QUERIES_PER_BLOCK):
        sum_squared_differences(queries[i], queries[i], columns, start, out[i, out_start:])
