"""The backward-extension test of BIDE (Wang and Han, 2004): can an item be inserted?

BIDE searches between a pattern's earliest and latest occurrence. Under `max_gap` or `window` that
is not sufficient, so a forward and a backward pass find every valid insertion. Slot `2 * i` is a
new event before event `i` of the pattern, and slot `2 * i + 1` is event `i` itself.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.arrays import bisect_right, fill_array
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.kernels.sequences.database import GapBounds, SequenceDatabase
from polars_mine.kernels.sequences.projection import Projection

EVERY_OCCURRENCE = -1
_UNREACHABLE = 2**32 - 1

EventRange = tuple[int, int]  # the first and the last event, inclusive


class ClosureWorkspace(NamedTuple):
    """Per-thread scratch arrays. A scan covers one event range, and a test runs many scans."""

    items: UInt32Array  # the pattern in CSR layout, with `event_offsets`
    event_offsets: Int64Array
    # For pattern event i matched at event k of the range, over its best prefix match:
    window_stops: UInt32Array  # [i, k]: the end of the window, or 0 if no prefix matches
    gap_stops: UInt32Array  # [i, k]: the end of the gap allowed after pattern event i - 1
    earliest_ends: UInt32Array  # [k]: the earliest event at which the pattern's suffix can end
    earliest_events: Int64Array  # [i]: without upper bounds, the earliest match of event i
    insertion_counts: Int64Array  # [slot, item]: the scans of this test that allow the insertion
    last_scans: Int64Array  # [slot, item]: the latest scan that allowed it
    max_counts: Int64Array  # [slot]: the maximum of `insertion_counts`
    scan_ids: Int64Array  # the first scan of this test, and the current scan


def create_closure_workspace(length: int, item_count: int, event_count: int) -> ClosureWorkspace:
    """Allocate for patterns of `length` items. `event_count` is 0 without upper gap bounds."""
    return ClosureWorkspace(
        np.empty(length, np.uint32),
        np.empty(length + 1, np.int64),
        np.empty((length, event_count), np.uint32),
        np.empty((length, event_count), np.uint32),
        np.empty(event_count, np.uint32),
        np.empty(length, np.int64),
        np.zeros((2 * length, item_count), np.int64),
        np.zeros((2 * length, item_count), np.int64),
        np.zeros(2 * length, np.int64),
        np.zeros(2, np.int64),
    )


@jit_no_alloc
def _load_pattern(extensions: UInt32Array, workspace: ClosureWorkspace) -> int:
    """Load `extensions`, reset the insertion counts, and return the pattern's event count."""
    workspace.scan_ids[0] = workspace.scan_ids[1] + 1
    fill_array(workspace.max_counts[: 2 * len(extensions)], 0)
    event_count = 0
    for i in range(len(extensions)):
        workspace.items[i] = extensions[i] >> 1
        if extensions[i] & 1 == 0:
            workspace.event_offsets[event_count] = i
            event_count += 1
    workspace.event_offsets[event_count] = len(extensions)
    return event_count


@jit_inline
def _contains_items(database: SequenceDatabase, event: int, required_items: UInt32Array) -> bool:
    match_count = 0
    for item in database.items[database.event_starts[event] : database.event_starts[event + 1]]:
        match_count += int(item == required_items[match_count])
        if match_count == len(required_items):
            return True
    return False


@jit_no_alloc
def _count_insertions(
    workspace: ClosureWorkspace, slot: int, items: UInt32Array, pattern_items: UInt32Array
) -> None:
    """Count, once per scan, each of `items` not in `pattern_items` as insertable at `slot`."""
    insertion_counts, last_scans, max_count, skipped_count = (
        workspace.insertion_counts[slot],
        workspace.last_scans[slot],
        workspace.max_counts[slot],
        0,
    )
    first_scan, current_scan = workspace.scan_ids[0], workspace.scan_ids[1]
    for item in items:
        if skipped_count < len(pattern_items) and item == pattern_items[skipped_count]:
            skipped_count += 1
        else:
            count = insertion_counts[item] * (last_scans[item] >= first_scan) + (
                last_scans[item] < current_scan
            )
            insertion_counts[item], last_scans[item], max_count = (
                count,
                current_scan,
                max(max_count, count),
            )
    workspace.max_counts[slot] = max_count


@jit_no_alloc
def _scan_unbounded_range(
    database: SequenceDatabase,
    gap_bounds: GapBounds,
    workspace: ClosureWorkspace,
    event_count: int,
    event_range: EventRange,
    min_count: int,
) -> None:
    """Count the insertions in `event_range`, in slots whose count has reached `min_count`."""
    event, latest_event = event_range
    event_starts = database.event_starts
    for i in range(event_count):
        workspace.earliest_events[i] = event
        required_items = workspace.items[
            workspace.event_offsets[i] : workspace.event_offsets[i + 1]
        ]
        while i < event_count - 1 and not _contains_items(database, event, required_items):
            event += 1
        event = int(np.int64(gap_bounds.next_start[event]))
    for i in range(event_count - 1, -1, -1):
        required_items, earliest_event = (
            workspace.items[workspace.event_offsets[i] : workspace.event_offsets[i + 1]],
            workspace.earliest_events[i],
        )
        while not _contains_items(database, latest_event, required_items):
            latest_event -= 1
        for event in range(
            earliest_event, latest_event + 1 if workspace.max_counts[2 * i + 1] >= min_count else 0
        ):
            items = database.items[event_starts[event] : event_starts[event + 1]]
            if len(items) > len(required_items) and _contains_items(
                database, event, required_items
            ):
                _count_insertions(workspace, 2 * i + 1, items, required_items)
        matched_event = latest_event
        while (
            latest_event >= event_range[0] and gap_bounds.next_start[latest_event] > matched_event
        ):
            latest_event -= 1
        if workspace.max_counts[2 * i] >= min_count:
            _count_insertions(
                workspace,
                2 * i,
                database.items[event_starts[earliest_event] : event_starts[latest_event + 1]],
                required_items[:0],
            )


@jit_no_alloc
def _run_forward_pass(
    database: SequenceDatabase,
    gap_bounds: GapBounds,
    workspace: ClosureWorkspace,
    event_count: int,
    first_event: int,
    width: int,
) -> None:
    for k in range(width):
        workspace.window_stops[0, k], workspace.gap_stops[0, k] = (
            gap_bounds.window_stop[first_event + k],
            _UNREACHABLE,
        )
    for i in range(event_count - 1):
        required_items = workspace.items[
            workspace.event_offsets[i] : workspace.event_offsets[i + 1]
        ]
        # The latest valid predecessor maximizes both the window and the gap.
        predecessor, window_stop, gap_stop = first_event, np.uint32(0), np.uint32(0)
        for k in range(width):
            while gap_bounds.next_start[predecessor] <= first_event + k:
                if predecessor < workspace.window_stops[
                    i, predecessor - first_event
                ] and _contains_items(database, predecessor, required_items):
                    window_stop, gap_stop = (
                        workspace.window_stops[i, predecessor - first_event],
                        gap_bounds.next_stop[predecessor],
                    )
                predecessor += 1
            workspace.window_stops[i + 1, k] = (
                window_stop if first_event + k < gap_stop else np.uint32(0)
            )
            workspace.gap_stops[i + 1, k] = gap_stop


@jit_no_alloc
def _scan_bounded_range(
    database: SequenceDatabase,
    gap_bounds: GapBounds,
    workspace: ClosureWorkspace,
    event_count: int,
    event_range: EventRange,
    has_fixed_end: bool,
) -> None:
    """Count the insertions into any occurrence, or only those that end at the range's end."""
    first_event, width = event_range[0], event_range[1] + 1 - event_range[0]
    _run_forward_pass(database, gap_bounds, workspace, event_count, first_event, width)
    earliest_ends, event_starts = workspace.earliest_ends, database.event_starts[first_event:]
    for k in range(width):
        earliest_ends[k] = _UNREACHABLE if has_fixed_end and k < width - 1 else first_event + k
    for i in range(event_count - 1, -1, -1):
        required_items = workspace.items[
            workspace.event_offsets[i] : workspace.event_offsets[i + 1]
        ]
        for k in range(width):
            if earliest_ends[k] >= workspace.window_stops[i, k] or not _contains_items(
                database, first_event + k, required_items
            ):
                earliest_ends[k] = _UNREACHABLE
            else:
                _count_insertions(
                    workspace,
                    2 * i + 1,
                    database.items[event_starts[k] : event_starts[k + 1]],
                    required_items,
                )
        successor = 0
        for k in range(width):
            successor = max(successor, gap_bounds.next_start[first_event + k] - first_event)
            while successor < width and earliest_ends[successor] == _UNREACHABLE:
                successor += 1
            is_reachable = (
                successor < width
                and first_event + successor < gap_bounds.next_stop[first_event + k]
            )
            earliest_ends[k] = earliest_ends[successor] if is_reachable else _UNREACHABLE
            if (
                earliest_ends[k] < workspace.window_stops[i, k]
                and first_event + successor < workspace.gap_stops[i, k]
            ):
                _count_insertions(
                    workspace,
                    2 * i,
                    database.items[event_starts[k] : event_starts[k + 1]],
                    required_items[:0],
                )


@jit_inline
def _find_prefix_range(
    database: SequenceDatabase, gap_bounds: GapBounds, end: int, window_stop: int, event_count: int
) -> EventRange:
    """Return the range of events from which `end` is reachable with this `window_stop`."""
    start, first_event = database.sequence_starts[database.sequence_ids[end]], end
    for _ in range(event_count):
        first_event = start + bisect_right(gap_bounds.next_stop[start:first_event], first_event)
    return first_event + bisect_right(gap_bounds.window_stop[first_event:end], window_stop - 1), end


@jit_no_alloc
def has_backward_extension(
    database: SequenceDatabase,
    gap_bounds: GapBounds,
    extensions: UInt32Array,
    projection: Projection,
    max_misses: int,
    workspace: ClosureWorkspace,
) -> bool:
    """Return whether one insertion is valid in all but `max_misses` of the pattern's sequences.

    With `EVERY_OCCURRENCE`, return whether one insertion before the last event is valid for every
    occurrence in `projection`. Without upper gap bounds, an insertion that is valid for a
    sequence's first occurrence is valid for the later ones.
    """
    event_count, has_upper_bound, has_fixed_end = (
        _load_pattern(extensions, workspace),
        len(workspace.earliest_ends) > 0,
        max_misses == EVERY_OCCURRENCE,
    )
    scan_count, previous_sequence, max_misses = 0, -1, max(max_misses, 0)
    for i in range(len(projection.positions)):
        end = int(np.int64(database.event_ids[projection.positions[i]]))
        sequence = int(np.int64(database.sequence_ids[end]))
        if sequence == previous_sequence and not (has_fixed_end and has_upper_bound):
            continue
        event_range = database.sequence_starts[sequence], database.sequence_starts[sequence + 1] - 1
        if has_fixed_end:
            event_range = _find_prefix_range(
                database, gap_bounds, end, int(np.int64(projection.window_stops[i])), event_count
            )
        workspace.scan_ids[1] += 1
        if has_upper_bound:
            _scan_bounded_range(
                database, gap_bounds, workspace, event_count, event_range, has_fixed_end
            )
        else:
            _scan_unbounded_range(
                database, gap_bounds, workspace, event_count, event_range, scan_count - max_misses
            )
        scan_count, previous_sequence, max_count = scan_count + 1, sequence, 0
        for slot in range(2 * event_count - int(has_fixed_end)):
            max_count = max(max_count, workspace.max_counts[slot])
        if scan_count - max_count > max_misses:
            return False
    return True


@jit_no_alloc
def has_last_event_extension(
    database: SequenceDatabase,
    extensions: UInt32Array,
    projection: Projection,
    workspace: ClosureWorkspace,
) -> bool:
    """Return whether every occurrence's last event has the same extra item below the last item."""
    pattern_items = workspace.items[
        workspace.event_offsets[_load_pattern(extensions, workspace) - 1] : len(extensions)
    ]
    for i in range(len(projection.positions)):
        end = projection.positions[i]
        workspace.scan_ids[1] += 1
        _count_insertions(
            workspace,
            0,
            database.items[database.event_starts[database.event_ids[end]] : end],
            pattern_items,
        )
        if workspace.max_counts[0] <= i:
            return False
    return True
