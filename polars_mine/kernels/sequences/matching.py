"""Finds given patterns in sequences, by joining the event lists of their items (Zaki, SPADE, 2001).

The occurrences of a prefix are kept as (first event, last event), with one for each last event: the
one that starts latest, which is the most likely to fit a window. Both events then ascend.
"""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.runtime.decorators import jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.kernels.sequences.database import GapBounds

PATTERNS_PER_TASK = 64


class EventLists(NamedTuple):
    """The ascending events that contain each item id, in CSR layout."""

    offsets: Int64Array
    events: UInt32Array


class PatternTokens(NamedTuple):
    """Patterns in CSR layout. A token is 2 * item id, plus 1 if it shares the previous event."""

    offsets: Int64Array
    tokens: UInt32Array


class Occurrences(NamedTuple):
    """Lists of occurrences in CSR layout."""

    offsets: Int64Array
    first_events: UInt32Array
    last_events: UInt32Array


class MatchProblem(NamedTuple):
    event_lists: EventLists
    gap_bounds: GapBounds
    sequence_ids: UInt32Array  # shape (event_count,)
    keeps_last: bool  # whether a sequence reports its last occurrence rather than its first


@jit_no_alloc
def _seek_event(events: UInt32Array, start: int, stop: int, target: int) -> int:
    """Return the first index in `start:stop` with an event of at least `target`, or `stop`."""
    step = 1
    while start + step <= stop and events[start + step - 1] < target:
        start += step
        step *= 2
    while step > 1:
        step //= 2
        if start + step <= stop and events[start + step - 1] < target:
            start += step
    return start


@jit_no_alloc
def _extend_prefix(problem: MatchProblem, stack: Occurrences, depth: int, token: int) -> None:
    """Write list `depth` of `stack`: the occurrences of list `depth - 1`, extended by `token`."""
    events, bounds = problem.event_lists.events, problem.gap_bounds
    cursor, stop = (
        problem.event_lists.offsets[token // 2],
        problem.event_lists.offsets[token // 2 + 1],
    )
    size = parent_stop = stack.offsets[depth]
    if depth == 0:
        for index in range(cursor, stop):
            stack.first_events[size] = stack.last_events[size] = events[index]
            size += 1
    else:
        for parent in range(stack.offsets[depth - 1], parent_stop):
            first_event, last_event = stack.first_events[parent], stack.last_events[parent]
            low, high = np.int64(last_event), np.int64(last_event) + 1
            if token % 2 == 0:
                low = np.int64(bounds.next_start[last_event])
                high = np.int64(min(bounds.next_stop[last_event], bounds.window_stop[first_event]))
                if parent + 1 < parent_stop:  # the next occurrence takes over where it can
                    high = min(high, np.int64(bounds.next_start[stack.last_events[parent + 1]]))
            cursor = _seek_event(events, cursor, stop, int(low))
            while cursor < stop and events[cursor] < high:
                stack.first_events[size], stack.last_events[size] = first_event, events[cursor]
                size += 1
                cursor += 1
    stack.offsets[depth + 1] = size


@kernel_no_alloc
def match_patterns(
    problem: MatchProblem,
    patterns: PatternTokens,
    stack: Occurrences,
    counts: Int64Array,
    output: Occurrences,
    task_queue: TaskQueue,
) -> None:
    """Write the number of sequences with each pattern to `counts`, of shape (pattern_count,).

    Unless `output.offsets` is empty, also write one occurrence per pattern and sequence. `stack`
    has a list for each token of a pattern, and adjacent patterns share the lists of their prefix.
    """
    offsets, tokens = patterns
    task = claim_task(task_queue)
    while task >= 0:
        first_pattern = task * PATTERNS_PER_TASK
        for pattern in range(first_pattern, min(first_pattern + PATTERNS_PER_TASK, len(counts))):
            start, length = offsets[pattern], offsets[pattern + 1] - offsets[pattern]
            previous = offsets[pattern - 1] if pattern > first_pattern else start
            is_shared = True
            for depth in range(length):
                token = np.int64(tokens[start + depth])
                is_shared = (
                    is_shared and previous + depth < start and tokens[previous + depth] == token
                )
                if is_cancelled(task_queue):
                    return
                if not is_shared:
                    _extend_prefix(problem, stack, depth, int(token))
            count, previous_sequence = 0, np.int64(-1)
            for index in range(stack.offsets[length - 1], stack.offsets[length]):
                sequence = np.int64(problem.sequence_ids[stack.last_events[index]])
                is_first, previous_sequence = sequence != previous_sequence, sequence
                count += int(is_first)
                if len(output.offsets) and (is_first or problem.keeps_last):
                    position = output.offsets[pattern] + count - 1
                    output.first_events[position] = stack.first_events[index]
                    output.last_events[position] = stack.last_events[index]
            counts[pattern] = count
        task = claim_task(task_queue)


class RankedEntries(NamedTuple):
    """An entry is one consequent item of one rule. Each array is by entry, best first."""

    antecedents: Int64Array  # an index into the lists of matches
    item_ids: Int64Array
    item_codes: Int64Array  # distinct even for items that occur in no sequence


class NextItems(NamedTuple):
    sizes: Int64Array  # shape (sequence_count,); starts at 0
    entries: UInt32Array  # shape (sequence_count, top_k)


@kernel_no_alloc
def select_next_items(
    event_lists: EventLists,
    sequence_ids: UInt32Array,
    matches: Occurrences,
    entries: RankedEntries,
    output: NextItems,
    task_queue: TaskQueue,
) -> None:
    """Append each entry to the sequences where its item has not followed its antecedent's match."""
    events = event_lists.events
    for entry in range(len(entries.item_ids)):
        if is_cancelled(task_queue):
            return
        antecedent, item_id = entries.antecedents[entry], entries.item_ids[entry]
        cursor, stop = event_lists.offsets[item_id], event_lists.offsets[item_id + 1]
        for match in range(matches.offsets[antecedent], matches.offsets[antecedent + 1]):
            last_event = np.int64(matches.last_events[match])
            sequence = sequence_ids[last_event]
            size = output.sizes[sequence]
            if size == output.entries.shape[1]:
                continue
            cursor = _seek_event(events, cursor, stop, int(last_event + 1))
            is_new = cursor == stop or sequence_ids[events[cursor]] != sequence
            for index in range(size):
                listed_code = entries.item_codes[output.entries[sequence, index]]
                is_new = is_new and listed_code != entries.item_codes[entry]
            if is_new:
                output.entries[sequence, size] = entry
                output.sizes[sequence] += 1
