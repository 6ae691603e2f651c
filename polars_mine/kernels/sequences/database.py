"""Builds the sequence database for PrefixSpan: frequent items, gap bounds and root projections.

An item is numbered from 0 within its group. An item id is unique across groups: it is the item plus
the group's offset. A position is an index into `SequenceDatabase.items`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.common.sorting import sort_keys
from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array


class EncodedSequences(NamedTuple):
    """Nested CSR layout: groups index sequences, which index events, which index `codes`."""

    group_starts: Int64Array
    sequence_starts: Int64Array
    event_starts: Int64Array
    codes: UInt32Array  # unsorted, with duplicates; a null is `code_count`
    code_count: int


class FrequentItems(NamedTuple):
    """Item `i` of group `g` has the item id `starts[g] + i` and the code `codes[item_id]`."""

    starts: Int64Array
    codes: UInt32Array


class GapBounds(NamedTuple):
    """Gap constraints as event indices. Each array is ascending, of shape (event_count,)."""

    next_start: UInt32Array  # the successor of event e is in next_start[e]:next_stop[e]
    next_stop: UInt32Array
    window_stop: UInt32Array  # an occurrence that starts at e ends before window_stop[e]


class SequenceDatabase(NamedTuple):
    items: UInt32Array  # shape (position_count,); ascending and unique within an event
    event_ids: UInt32Array  # shape (position_count,)
    event_starts: UInt32Array
    sequence_ids: UInt32Array  # shape (event_count,)
    sequence_starts: Int64Array


@jit_no_alloc
def _find_frequent_codes(
    encoded: EncodedSequences,
    group: int,
    min_count: int,
    workspace: UInt32Array,
    frequent_codes: UInt32Array,
) -> int:
    """Write the codes with at least `min_count` sequences in ascending order; return their number.

    `workspace` may hold values from an earlier group.
    """
    first_sequence = encoded.group_starts[group]
    last_sequences, counts = workspace[0], workspace[1]
    size = 0
    for sequence in range(first_sequence, encoded.group_starts[group + 1]):
        start = encoded.event_starts[encoded.sequence_starts[sequence]]
        for code in encoded.codes[
            start : encoded.event_starts[encoded.sequence_starts[sequence + 1]]
        ]:
            if last_sequences[code] <= sequence and code < encoded.code_count:
                counts[code] = counts[code] + 1 if last_sequences[code] > first_sequence else 1
                last_sequences[code] = sequence + 1
                if counts[code] == min_count:
                    frequent_codes[size] = code
                    size += 1
    sort_keys(frequent_codes[:size])
    return size


@jit_no_alloc
def _copy_sequence(
    encoded: EncodedSequences, sequence: int, item_numbers: UInt32Array, database: SequenceDatabase
) -> None:
    """Append the frequent items of `sequence`. `item_numbers[code]` is item + 1, or 0 if rare."""
    items = database.items
    for event in range(encoded.sequence_starts[sequence], encoded.sequence_starts[sequence + 1]):
        start = stop = np.int64(database.event_starts[event])
        for code in encoded.codes[encoded.event_starts[event] : encoded.event_starts[event + 1]]:
            items[stop] = item_numbers[code] - 1
            stop += item_numbers[code] != 0
        if stop - start > 1:
            sort_keys(items[start:stop])
        size = start
        for position in range(start, stop):
            if position == start or items[position] != items[size - 1]:
                items[size], database.event_ids[size] = items[position], event
                size += 1
        database.event_starts[event + 1] = size
        database.sequence_ids[event] = sequence


def build_sequence_database(
    encoded: EncodedSequences, min_counts: Int64Array, task_queue: TaskQueue
) -> tuple[SequenceDatabase, FrequentItems]:
    """Keep the items in at least `min_counts[group]` sequences, and number them per group."""
    event_count = len(encoded.event_starts) - 1
    items, event_ids, codes = (np.empty(len(encoded.codes) + 1, np.uint32) for _ in range(3))
    event_starts, sequence_ids = (
        np.zeros(event_count + 1, np.uint32),
        np.empty(event_count, np.uint32),
    )
    database = SequenceDatabase(
        items, event_ids, event_starts, sequence_ids, encoded.sequence_starts
    )
    starts, workspace = (
        np.zeros(len(min_counts) + 1, np.int64),
        np.zeros((3, encoded.code_count + 1), np.uint32),
    )
    _fill_database(
        encoded, min_counts, workspace, database, FrequentItems(starts, codes), task_queue
    )
    used_range = slice(event_starts[-1])
    database = database._replace(items=items[used_range], event_ids=event_ids[used_range])
    return database, FrequentItems(starts, codes[: starts[-1]])


@kernel_no_alloc
def _fill_database(
    encoded: EncodedSequences,
    min_counts: Int64Array,
    workspace: UInt32Array,
    database: SequenceDatabase,
    frequent_items: FrequentItems,
    task_queue: TaskQueue,
) -> None:
    """Fill `database` and `frequent_items`. `workspace` is zeroed, of shape (3, code_count + 1)."""
    starts, item_numbers = frequent_items.starts, workspace[2]
    for group in range(len(min_counts)):
        frequent_codes = frequent_items.codes[starts[group] :]
        size = _find_frequent_codes(encoded, group, min_counts[group], workspace, frequent_codes)
        starts[group + 1] = starts[group] + size
        for item in range(size):
            item_numbers[frequent_codes[item]] = item + 1
        for sequence in range(encoded.group_starts[group], encoded.group_starts[group + 1]):
            if not is_cancelled(task_queue):
                _copy_sequence(encoded, sequence, item_numbers, database)
        for item in range(size):
            item_numbers[frequent_codes[item]] = 0


@kernel
def find_gap_ends(
    times: NDArray[Any], sequence_starts: Int64Array, gap: Any, tolerances: Float64Array | None
) -> UInt32Array:
    """Return, per event, the first later event more than `gap` away, or the sequence's end.

    `times`, `tolerances` and the result have shape (event_count,). Integer times are passed as
    UInt64, so that differences cannot overflow. For float times, the `tolerances` of both events
    are added to `gap`.
    """
    gap_ends = np.empty(len(times), np.uint32)
    for sequence in range(len(sequence_starts) - 1):
        start, stop = sequence_starts[sequence], sequence_starts[sequence + 1]
        fill_array(gap_ends[start:stop], stop)
        source_event = start
        for target_event in range(start, stop):
            while source_event < target_event:
                limit = gap
                if tolerances is not None:
                    limit = gap + (tolerances[target_event] + tolerances[source_event])
                if times[target_event] - times[source_event] <= limit:
                    break
                gap_ends[source_event] = target_event
                source_event += 1
    return gap_ends


@kernel
def compute_max_following_items(event_starts: UInt32Array, gap_bounds: GapBounds) -> UInt32Array:
    """Return an upper bound on the items that can follow each event; shape (event_count,)."""
    event_count = len(gap_bounds.next_start)
    max_following = np.zeros(event_count, np.uint32)
    # The same bound for a pattern that starts at this event or a later one, with no gap between
    # consecutive events above the maximum.
    max_from_event = np.zeros(event_count, np.uint32)
    for event in range(event_count - 1, -1, -1):
        if gap_bounds.next_start[event] < gap_bounds.next_stop[event]:
            max_following[event] = max_from_event[gap_bounds.next_start[event]]
        max_from_event[event] = event_starts[event + 1] - event_starts[event] + max_following[event]
        if event + 1 < gap_bounds.next_stop[event]:
            max_from_event[event] = max(max_from_event[event], max_from_event[event + 1])
    return max_following


class RootProjections(NamedTuple):
    """The projections of the one-item patterns. Fields are indexed by item id unless noted."""

    item_offsets: Int64Array  # shape (group_count + 1,): the first item id of each group
    group_ids: Int64Array
    counts: Int64Array
    suffix_sizes: Int64Array  # the number of items after its first occurrences: a cost estimate
    starts: Int64Array  # CSR offsets into `positions`
    positions: UInt32Array


@kernel_no_alloc
def _scan_occurrences(
    database: SequenceDatabase,
    group_starts: Int64Array,
    roots: RootProjections,
    first_only: bool,
    cursors: Int64Array,
) -> None:
    """Count each item's occurrences while `roots.starts` is zero; otherwise write them.

    `cursors` is zeroed, of shape (2, item_count): the last sequence seen, and the occurrence count.
    """
    last_sequences, cursor = cursors[0], cursors[1]
    is_counting_pass = roots.starts[-1] == 0
    for group in range(len(group_starts) - 1):
        for sequence in range(group_starts[group], group_starts[group + 1]):
            start = database.event_starts[database.sequence_starts[sequence]]
            stop = database.event_starts[database.sequence_starts[sequence + 1]]
            for position in range(start, stop):
                item_id = np.uint32(roots.item_offsets[group] + database.items[position])
                is_first = last_sequences[item_id] != sequence + 1
                last_sequences[item_id] = sequence + 1
                if is_counting_pass:
                    roots.group_ids[item_id] = group
                    roots.counts[item_id] += is_first
                    roots.suffix_sizes[item_id] += is_first * (np.int64(stop) - np.int64(position))
                elif is_first or not first_only:
                    roots.positions[roots.starts[item_id] + cursor[item_id]] = position
                cursor[item_id] += is_first or not first_only


def build_root_projections(
    database: SequenceDatabase, group_starts: Int64Array, item_offsets: Int64Array, first_only: bool
) -> RootProjections:
    """Project on every item id. With `first_only`, keep one occurrence per sequence."""
    item_count = item_offsets[-1]
    table, starts = np.zeros((3, item_count), np.int64), np.zeros(item_count + 1, np.int64)
    positions = np.empty(len(database.items), np.uint32)
    roots = RootProjections(item_offsets, table[0], table[1], table[2], starts, positions)
    cursors = np.zeros((2, item_count), np.int64)
    _scan_occurrences(database, group_starts, roots, first_only, cursors)
    np.cumsum(cursors[1], out=starts[1:])
    _scan_occurrences(database, group_starts, roots, first_only, np.zeros_like(cursors))
    return roots
