"""Bitmap counting for single-item events without gaps, where only the earliest match matters.

Each of a group's most frequent items has a lane, in blocks of 64. For each block and position, one
word has a bit for each lane that occurs later in the sequence, so one vector addition counts a
whole block. LLVM splits the vectors on processors with fewer lanes.

The remaining, rare items form one last block. Such an item follows a position exactly when its last
occurrence does (LAPIN: Yang, Wang and Kitsuregawa, 2007). A trailing block with no frequent
extension of a pattern has none for its descendants, so deep patterns scan few blocks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from llvmlite import ir

from polars_mine.kernels.runtime.decorators import (
    intrinsic,
    jit_inline,
    jit_no_alloc,
    kernel_no_alloc,
)
from polars_mine.kernels.runtime.intrinsics import (
    count_trailing_zeros,
    emit_element_pointer,
    prefetch_element,
)
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array, UInt64Array
from polars_mine.kernels.sequences.database import RootProjections, SequenceDatabase
from polars_mine.kernels.sequences.projection import ExtensionCounts, Projection

LANE_COUNT = 64


def _emit_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any
) -> Any:
    pointer = emit_element_pointer(context, builder, array_type, array, index)
    return builder.bitcast(
        pointer, ir.VectorType(context.get_data_type(array_type.dtype), LANE_COUNT).as_pointer()
    )


def _emit_count_bits(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    words, indices, counts = zip(signature.args, arguments)
    size = context.make_array(indices[0])(context, builder, indices[1]).nitems
    zero, sum_type = size.type(0), ir.VectorType(ir.IntType(32), LANE_COUNT)
    entry_block, loop_block = builder.block, builder.append_basic_block()
    builder.branch(loop_block)
    builder.position_at_end(loop_block)
    i, total = builder.phi(size.type), builder.phi(sum_type)
    index = builder.zext(
        builder.load(emit_element_pointer(context, builder, *indices, i)), size.type
    )
    word = builder.load(emit_element_pointer(context, builder, *words, index))
    bits = builder.bitcast(word, ir.VectorType(ir.IntType(1), LANE_COUNT))
    next_i, next_total = (
        builder.add(i, size.type(1)),
        builder.add(total, builder.zext(bits, sum_type)),
    )
    for phi_node, initial_value, next_value in (
        (i, zero, next_i),
        (total, sum_type(None), next_total),
    ):
        phi_node.add_incoming(initial_value, entry_block)
        phi_node.add_incoming(next_value, builder.block)
    exit_block = builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", next_i, size), loop_block, exit_block)
    builder.position_at_end(exit_block)
    builder.store(next_total, _emit_vector_pointer(context, builder, *counts, zero), align=4)
    return zero


def _emit_compare_lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, start, value = arguments
    vector = builder.load(
        _emit_vector_pointer(context, builder, signature.args[0], array, start), align=1
    )
    index_type = ir.IntType(32)
    inserted = builder.insert_element(
        vector, builder.trunc(value, vector.type.element), index_type(0)
    )
    broadcast = builder.shuffle_vector(
        inserted, inserted, ir.VectorType(index_type, LANE_COUNT)(None)
    )
    return builder.bitcast(builder.icmp_unsigned("==", vector, broadcast), ir.IntType(LANE_COUNT))


@intrinsic(_emit_count_bits, "int64")
def count_bits_by_lane(words: UInt64Array, indices: UInt32Array, counts: UInt32Array) -> int:
    """Set `counts[b]` to the number of `words[indices]` with bit b. `indices` is not empty."""
    for bit in range(LANE_COUNT):
        counts[bit] = sum(int(word) >> bit & 1 for word in words[indices])
    return 0


@intrinsic(_emit_compare_lanes, "uint64")
def compare_lanes(array: NDArray[Any], start: int, value: int) -> int:
    """Return a mask whose bit k is `array[start + k] == value`. All 64 elements must exist."""
    return sum(1 << k for k in range(LANE_COUNT) if array[start + k] == value)


MAX_BLOCK_COUNT = 8
_MAX_WORD_COUNT = 2**25  # over all blocks; one block is always allowed
_PREFETCH_DISTANCE = 8  # in occurrences
LaneArray = NDArray[np.uint16]


class SuffixBitmaps(NamedTuple):
    lane_items: UInt32Array  # lane k of group g is the item lane_items[item_offsets[g] + k]
    lanes: LaneArray  # shape (position_count + LANE_COUNT,): the lane at each position
    bitmaps: UInt64Array  # shape (block_count, position_count)
    rare_ranges: UInt32Array  # shape (position_count, 2): the `rare_positions` that follow
    rare_positions: UInt32Array  # the last occurrence of each rare item in each sequence
    previous_positions: UInt32Array  # per rare position: the same item's previous position, or 0


def allocate_suffix_bitmaps(position_count: int = 0, block_count: int = 0) -> SuffixBitmaps:
    return SuffixBitmaps(
        np.empty(0, np.uint32),
        np.zeros(position_count + LANE_COUNT, np.uint16),
        np.empty((block_count, position_count), np.uint64),
        np.empty((position_count, 2), np.uint32),
        np.empty(position_count, np.uint32),
        np.zeros(position_count, np.uint32),
    )


def build_suffix_bitmaps(
    database: SequenceDatabase, group_starts: Int64Array, roots: RootProjections
) -> SuffixBitmaps:
    position_count = len(database.items)
    local_indices = np.arange(len(roots.group_ids)) - roots.item_offsets[roots.group_ids]
    max_block_count = max(min(MAX_BLOCK_COUNT, _MAX_WORD_COUNT // max(position_count, 1)), 1)
    block_count = min(int(local_indices.max(initial=0)) // LANE_COUNT + 1, max_block_count)
    blocks, item_lanes = np.empty_like(local_indices), np.empty(len(local_indices), np.uint16)
    blocks[np.lexsort((-roots.counts, roots.group_ids))] = local_indices // LANE_COUNT
    # Lanes are visited in order. Items with long suffixes come first, to reach long patterns early.
    lane_order = np.lexsort((-roots.suffix_sizes, blocks, roots.group_ids))
    item_lanes[lane_order] = np.minimum(local_indices, block_count * LANE_COUNT)
    out = allocate_suffix_bitmaps(position_count, block_count)._replace(
        lane_items=local_indices[lane_order].astype(np.uint32)
    )
    next_positions = np.full(len(local_indices), position_count)
    _fill_bitmaps(database, group_starts, roots.item_offsets, item_lanes, next_positions, out)
    return out


@kernel_no_alloc
def _fill_bitmaps(
    database: SequenceDatabase,
    group_starts: Int64Array,
    item_offsets: Int64Array,
    item_lanes: LaneArray,
    next_positions: Int64Array,
    out: SuffixBitmaps,
) -> None:
    """Fill `out`. `item_lanes` and the scratch `next_positions` are indexed by item id."""
    rare_count = 0
    for group in range(len(group_starts) - 1):
        for sequence in range(group_starts[group], group_starts[group + 1]):
            start = np.int64(database.event_starts[database.sequence_starts[sequence]])
            stop = np.int64(database.event_starts[database.sequence_starts[sequence + 1]])
            rare_start = rare_count
            for position in range(stop - 1, start - 1, -1):
                item_id = item_offsets[group] + database.items[position]
                out.lanes[position] = item_lanes[item_id]
                out.rare_ranges[position, 0], out.rare_ranges[position, 1] = rare_start, rare_count
                if item_lanes[item_id] == len(out.bitmaps) * LANE_COUNT:
                    if position < next_positions[item_id] < stop:
                        out.previous_positions[next_positions[item_id]] = position
                    else:
                        out.rare_positions[rare_count] = position
                        rare_count += 1
                    next_positions[item_id] = position
            for block in range(len(out.bitmaps)):
                word = np.uint64(0)
                for position in range(stop - 1, start - 1, -1):
                    out.bitmaps[block, position], lane = word, out.lanes[position]
                    word |= np.uint64(lane // LANE_COUNT == block) << np.uint64(lane % LANE_COUNT)


@jit_no_alloc
def count_bitmap_extensions(
    items: UInt32Array,
    suffixes: SuffixBitmaps,
    lane_items: UInt32Array,
    projection: Projection,
    block_count: int,
    min_count: int,
    counters: ExtensionCounts,
) -> tuple[int, int]:
    """Count the extensions by the items of the first `block_count` blocks.

    Return the number of active extensions, and the number of leading blocks that cover all
    extensions with at least `min_count` sequences.
    """
    active_count, frequent_block_count = 0, 0
    for block in range(min(block_count, len(suffixes.bitmaps))):
        count_bits_by_lane(
            suffixes.bitmaps[block],
            projection.positions,
            counters.lane_counts[block * LANE_COUNT :],
        )
        for lane in range(block * LANE_COUNT, (block + 1) * LANE_COUNT):
            if counters.lane_counts[lane] >= min_count:
                extension = 2 * lane_items[lane]
                counters.counts[extension] = counters.sizes[extension] = counters.lane_counts[lane]
                counters.active_extensions[active_count] = extension
                active_count, frequent_block_count = active_count + 1, block + 1
    if block_count <= len(suffixes.bitmaps):
        return active_count, frequent_block_count
    for end in projection.positions:
        for last_position in suffixes.rare_positions[
            suffixes.rare_ranges[end, 0] : suffixes.rare_ranges[end, 1]
        ]:
            extension = 2 * items[last_position]
            count = counters.counts[extension] + 1
            counters.counts[extension] = counters.sizes[extension] = count
            counters.active_extensions[active_count] = extension
            active_count, frequent_block_count = (
                active_count + int(count == 1),
                block_count if count == min_count else frequent_block_count,
            )
    return active_count, frequent_block_count


@jit_inline
def _find_next_in_lane(lanes: LaneArray, end: int, lane: int) -> int:
    """Return the first position after `end` with the item of `lane`. It must exist."""
    start = end + 1
    match_mask = compare_lanes(lanes, start, lane)
    while not match_mask:
        start += LANE_COUNT
        match_mask = compare_lanes(lanes, start, lane)
    return start + count_trailing_zeros(match_mask)


@jit_no_alloc
def project_lane_items(
    suffixes: SuffixBitmaps,
    lane_items: UInt32Array,
    projection: Projection,
    cursors: UInt32Array,
    output: Projection,
) -> None:
    """Write the projection on each of `lane_items` whose extension has a nonzero cursor."""
    positions, last_index = projection.positions, len(projection.positions) - 1
    for block in range(
        min((len(lane_items) + LANE_COUNT - 1) // LANE_COUNT, len(suffixes.bitmaps))
    ):
        items, bitmap = (
            lane_items[block * LANE_COUNT : (block + 1) * LANE_COUNT],
            suffixes.bitmaps[block],
        )
        lane_mask = np.uint64(0)
        for lane in range(len(items)):
            lane_mask |= np.uint64(cursors[2 * items[lane]] != 0) << np.uint64(lane)
        # Project all lanes in one pass, because occurrences are far apart in memory.
        for i in range(len(positions) if lane_mask else 0):
            prefetch_position = positions[np.uint64(min(i + _PREFETCH_DISTANCE, last_index))]
            prefetch_element(bitmap, prefetch_position)
            prefetch_element(suffixes.lanes, prefetch_position)
            prefetch_element(suffixes.lanes, prefetch_position + LANE_COUNT // 2)
            prefetch_element(suffixes.lanes, prefetch_position + LANE_COUNT)
            word = bitmap[positions[i]] & lane_mask
            while word:
                lane, word = count_trailing_zeros(word), word & (word - np.uint64(1))
                extension = np.uint32(2 * items[np.uint64(lane)])
                next_position = _find_next_in_lane(
                    suffixes.lanes, positions[i], block * LANE_COUNT + lane
                )
                output.positions[cursors[extension]], output.window_stops[cursors[extension]] = (
                    next_position,
                    projection.window_stops[i],
                )
                cursors[extension] += 1


@jit_no_alloc
def project_rare_items(
    items: UInt32Array,
    suffixes: SuffixBitmaps,
    projection: Projection,
    cursors: UInt32Array,
    output: Projection,
) -> None:
    """Write the projection on each rare item whose extension has a nonzero cursor."""
    for i in range(len(projection.positions)):
        end = projection.positions[i]
        for last_position in suffixes.rare_positions[
            suffixes.rare_ranges[end, 0] : suffixes.rare_ranges[end, 1]
        ]:
            extension = np.uint32(2 * items[last_position])
            if cursors[extension]:
                next_position = last_position
                while suffixes.previous_positions[next_position] > end:
                    next_position = suffixes.previous_positions[next_position]
                output.positions[cursors[extension]], output.window_stops[cursors[extension]] = (
                    next_position,
                    projection.window_stops[i],
                )
                cursors[extension] += 1
