"""One iteration of PrefixSpan (Pei et al., 2001): count a pattern's extensions, then project.

Extension `2 * item` appends a new event (a sequence extension), and `2 * item + 1` adds the item to
the last event (an itemset extension). A projection lists every position at which the pattern can
end, because under `max_gap` or `window`, or with several items per event, a later occurrence may
have extensions that the earliest lacks.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.types import UInt32Array
from polars_mine.kernels.sequences.database import GapBounds, SequenceDatabase


class Projection(NamedTuple):
    positions: UInt32Array  # ascending within one pattern's projection
    window_stops: UInt32Array  # `window_stop` of the latest start of an occurrence that ends there


class ExtensionCounts(NamedTuple):
    """Counters indexed by extension. They are reset to zero after each pattern."""

    counts: UInt32Array  # the number of sequences
    sizes: UInt32Array  # the number of occurrences
    last_sequences: UInt32Array  # the last sequence counted, plus 1
    cursors: UInt32Array  # the next write index in the projection stack; 0 if not projected
    # a list of the extensions with a nonzero count, in order of discovery
    active_extensions: UInt32Array
    lane_counts: UInt32Array  # scratch for `count_bitmap_extensions`


@jit_inline
def _get_successor_range(
    database: SequenceDatabase, gap_bounds: GapBounds, projection: Projection, i: int
) -> tuple[int, int]:
    """Return the positions that can follow occurrence `i` and not occurrence `i + 1`."""
    event = database.event_ids[projection.positions[i]]
    stop = min(gap_bounds.next_stop[event], projection.window_stops[i])
    if i + 1 < len(projection.positions):
        stop = min(stop, gap_bounds.next_start[database.event_ids[projection.positions[i + 1]]])
    return database.event_starts[gap_bounds.next_start[event]], database.event_starts[stop]


@jit_inline
def _count_extension(
    counters: ExtensionCounts, extension: np.uint32, sequence_marker: np.uint32, active_count: int
) -> int:
    counters.active_extensions[active_count] = extension
    active_count += int(counters.counts[extension] == 0)
    counters.counts[extension] += counters.last_sequences[extension] != sequence_marker
    counters.sizes[extension] += 1
    counters.last_sequences[extension] = sequence_marker
    return active_count


@jit_no_alloc
def count_extensions(
    database: SequenceDatabase,
    gap_bounds: GapBounds,
    projection: Projection,
    counters: ExtensionCounts,
) -> int:
    """Count every extension of `projection`, and return the number of distinct ones."""
    active_count = 0
    for i in range(len(projection.positions)):
        position = projection.positions[i]
        event = database.event_ids[position]
        sequence_marker = np.uint32(database.sequence_ids[event] + 1)
        for item in database.items[position + 1 : database.event_starts[event + 1]]:
            active_count = _count_extension(
                counters, np.uint32(2 * item + 1), sequence_marker, active_count
            )
        start, stop = _get_successor_range(database, gap_bounds, projection, i)
        for item in database.items[start:stop]:
            active_count = _count_extension(
                counters, np.uint32(2 * item), sequence_marker, active_count
            )
    return active_count


@jit_inline
def _write_occurrences(
    items: UInt32Array,
    is_itemset_extension: int,
    first_position: int,
    window_stop: int,
    output: Projection,
    cursors: UInt32Array,
) -> None:
    # Extensions with cursor 0 write to the unused index 0, which is cheaper than a branch.
    for offset in range(len(items)):
        extension = np.uint32(2 * items[offset] + is_itemset_extension)
        index = cursors[extension]
        output.positions[index], output.window_stops[index] = first_position + offset, window_stop
        cursors[extension] = index + (index != 0)


@jit_no_alloc
def project_extensions(
    database: SequenceDatabase,
    gap_bounds: GapBounds,
    projection: Projection,
    cursors: UInt32Array,
    output: Projection,
) -> None:
    """Write the projection of each extension to `output` at `cursors[extension]`."""
    for i in range(len(projection.positions)):
        next_position, window_stop = projection.positions[i] + 1, projection.window_stops[i]
        event_stop = database.event_starts[database.event_ids[next_position - 1] + 1]
        _write_occurrences(
            database.items[next_position:event_stop], 1, next_position, window_stop, output, cursors
        )
        start, stop = _get_successor_range(database, gap_bounds, projection, i)
        _write_occurrences(database.items[start:stop], 0, start, window_stop, output, cursors)


class ExtensionBounds(NamedTuple):
    """Upper bounds on the items that a pattern can gain under a gap limit."""

    max_following: UInt32Array  # from `compute_max_following_items`; empty if no bound is needed
    max_event_size: int


@jit_inline
def _can_gain_items(
    database: SequenceDatabase,
    gap_bounds: GapBounds,
    bounds: ExtensionBounds,
    projection: Projection,
    i: int,
    item_count: int,
) -> bool:
    """Return whether the gap limits allow `item_count` more items after occurrence `i`."""
    event = database.event_ids[projection.positions[i]]
    remaining_count = (
        item_count
        + 1
        + np.int64(projection.positions[i])
        - np.int64(database.event_starts[event + 1])
    )
    if remaining_count > bounds.max_following[event]:
        return False
    # Under a minimum gap, the earliest successors fit the most events into the window.
    while remaining_count > 0 and gap_bounds.next_start[event] < projection.window_stops[i]:
        event = gap_bounds.next_start[event]
        remaining_count -= bounds.max_event_size
    return bool(remaining_count <= 0)


@jit_no_alloc
def count_extensible_sequences(
    database: SequenceDatabase,
    gap_bounds: GapBounds,
    bounds: ExtensionBounds,
    projection: Projection,
    item_count: int,
) -> int:
    """Count the sequences in which at least `item_count` items can follow an occurrence."""
    count, last_sequence = 0, -1
    for i in range(len(projection.positions)):
        position = projection.positions[i]
        sequence = int(np.int64(database.sequence_ids[database.event_ids[position]]))
        if (
            sequence != last_sequence
            and position + item_count < database.event_starts[projection.window_stops[i]]
            and (
                len(bounds.max_following) == 0
                or _can_gain_items(database, gap_bounds, bounds, projection, i, item_count)
            )
        ):
            count, last_sequence = count + 1, sequence
    return count
