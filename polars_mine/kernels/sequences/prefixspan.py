"""The depth-first search of PrefixSpan (Pei et al., 2001). A task covers one first item."""

from typing import NamedTuple

import numpy as np

from polars_mine.kernels.common.sorting import sort_keys
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.intrinsics import atomic_fetch_add
from polars_mine.kernels.runtime.task_queue import TaskQueue, cancel_tasks, claim_task, is_cancelled
from polars_mine.kernels.runtime.types import Int64Array, RecordArray, UInt32Array
from polars_mine.kernels.sequences.closure import (
    EVERY_OCCURRENCE,
    ClosureWorkspace,
    create_closure_workspace,
    has_backward_extension,
    has_last_event_extension,
)
from polars_mine.kernels.sequences.database import GapBounds, RootProjections, SequenceDatabase
from polars_mine.kernels.sequences.projection import (
    ExtensionBounds,
    ExtensionCounts,
    Projection,
    count_extensible_sequences,
    count_extensions,
    project_extensions,
)
from polars_mine.kernels.sequences.suffix_bitmaps import (
    LANE_COUNT,
    MAX_BLOCK_COUNT,
    SuffixBitmaps,
    count_bitmap_extensions,
    project_lane_items,
    project_rare_items,
)
from polars_mine.kernels.sequences.workspace import (
    NO_PARENT,
    DatabaseDimensions,
    PrefixSpanWorkspace,
    create_workspace,
    grow_workspace,
    has_capacity,
    push_pattern,
    push_score,
    record_pattern,
)

ALL, CLOSED, MAXIMAL = range(3)
_REPORT_INTERVAL = 1024


class SequenceIndex(NamedTuple):
    database: SequenceDatabase
    gap_bounds: GapBounds
    suffixes: SuffixBitmaps  # empty if bitmap counting does not apply
    roots: RootProjections
    dimensions: DatabaseDimensions
    has_upper_bound: bool  # whether `max_gap` or `window` is set
    extension_bounds: ExtensionBounds  # prunes for `min_len`


class PrefixSpanParameters(NamedTuple):
    kind: int
    root_item_ids: Int64Array  # shape (task_count,)
    min_counts: Int64Array  # shape (group_count,): the minimum count of a relevant extension
    count_thresholds: Int64Array  # the same for a result; higher in early `top_k` rounds
    min_len: int
    max_len: int
    top_k: int  # 0 for no limit
    max_results: int
    max_distinct_items: int  # a pattern with more has over `max_results` subpatterns
    max_bytes: int  # per thread


class PrefixSpanStatus(NamedTuple):
    """Shared by all threads, which stop as soon as a limit is exceeded."""

    result_counts: Int64Array  # shape (group_count + 1,): per group, then the total
    out_of_memory: Int64Array  # shape (group_count,): nonzero if the group exceeded `max_bytes`


def search_patterns(
    index: SequenceIndex,
    parameters: PrefixSpanParameters,
    status: PrefixSpanStatus,
    task_queue: TaskQueue,
) -> RecordArray:
    """Run tasks on this thread, growing its buffers as needed. Return its pattern nodes."""
    dimensions, workspace, closure_workspace = (
        index.dimensions,
        create_workspace(index.dimensions),
        None,
    )
    counter_arrays = np.zeros(
        (6, max(2 * dimensions.item_count + 1, MAX_BLOCK_COUNT * LANE_COUNT)), np.uint32
    )
    counters = ExtensionCounts(*counter_arrays)
    event_count = dimensions.event_count if index.has_upper_bound else 0
    while not is_cancelled(task_queue):
        byte_count = sum(
            array.nbytes for array in (*workspace.projections, workspace.pending, workspace.nodes)
        )
        if parameters.kind != ALL:
            byte_count += len(workspace.extensions) * (8 * event_count + 32 * dimensions.item_count)
        if byte_count > parameters.max_bytes:
            status.out_of_memory[workspace.state[0].group] = 1
            cancel_tasks(task_queue)
            break
        if parameters.kind != ALL and (
            closure_workspace is None or len(closure_workspace.items) < len(workspace.extensions)
        ):
            closure_workspace = create_closure_workspace(
                len(workspace.extensions), dimensions.item_count, event_count
            )
        if _visit_patterns(
            index, parameters, workspace, counters, closure_workspace, status, task_queue
        ):
            break
        workspace = grow_workspace(workspace, dimensions)
    return workspace.nodes[: workspace.state[0].node_count]


@kernel_no_alloc
def _visit_patterns(
    index: SequenceIndex,
    parameters: PrefixSpanParameters,
    workspace: PrefixSpanWorkspace,
    counters: ExtensionCounts,
    closure_workspace: ClosureWorkspace | None,
    status: PrefixSpanStatus,
    task_queue: TaskQueue,
) -> bool:
    """Visit patterns until `workspace` must grow (False) or no task remains (True).

    The arrays of `counters` have at least `2 * item_count + 1` elements. `closure_workspace` is
    None for `kind == ALL`, so that Numba does not compile the closure tests.
    """
    database, gap_bounds, state = index.database, index.gap_bounds, workspace.state[0]
    while has_capacity(workspace, index.dimensions) and not is_cancelled(task_queue):
        if state.unreported_count >= _REPORT_INTERVAL or not state.pending_count:
            _report_results(parameters, state.group, state.unreported_count, status, task_queue)
            state.unreported_count = 0
        if not state.pending_count:
            task = claim_task(task_queue)
            if task < 0:
                return True
            _push_root(database, gap_bounds, index.roots, parameters.root_item_ids[task], workspace)
            continue

        state.pending_count -= 1
        pattern = workspace.pending[state.pending_count]
        count, length, missing_length = (
            pattern.support,
            pattern.length,
            parameters.min_len - pattern.length,
        )
        workspace.extensions[length - 1], workspace.prefix_nodes[length - 1] = (
            pattern.extension,
            NO_PARENT,
        )
        extensions, occurrence_range = (
            workspace.extensions[:length],
            slice(pattern.start, pattern.stop),
        )
        projection = Projection(
            workspace.projections.positions[occurrence_range],
            workspace.projections.window_stops[occurrence_range],
        )
        if not _can_enter_top_k(parameters, workspace, count, max(length, parameters.min_len)) or (
            missing_length > 0
            and count_extensible_sequences(
                database, gap_bounds, index.extension_bounds, projection, missing_length
            )
            < parameters.count_thresholds[state.group]
        ):
            continue
        # BackScan pruning: an insertion that preserves the projection is valid for every
        # descendant.
        if closure_workspace is not None and (
            has_last_event_extension(database, extensions, projection, closure_workspace)
            or has_backward_extension(
                database, gap_bounds, extensions, projection, EVERY_OCCURRENCE, closure_workspace
            )
        ):
            continue

        needs_extensions = parameters.kind != ALL or length < parameters.max_len
        max_count = (
            _extend_pattern(index, parameters, workspace, counters, projection)
            if needs_extensions
            else 0
        )
        max_misses = count - parameters.min_counts[state.group] if parameters.kind == MAXIMAL else 0
        if missing_length > 0 or (
            closure_workspace is not None
            and (
                max_count + max_misses >= count
                or has_backward_extension(
                    database, gap_bounds, extensions, projection, max_misses, closure_workspace
                )
            )
        ):
            continue
        record_pattern(workspace, index.roots.item_offsets[state.group], count, length)
        if parameters.top_k:
            push_score(workspace, _compute_score(count, length), parameters.top_k)
        if (
            length > parameters.max_distinct_items
            and _count_distinct_items(extensions, counters.counts) > parameters.max_distinct_items
        ):
            state.unreported_count += parameters.max_results
    return False


@jit_no_alloc
def _push_root(
    database: SequenceDatabase,
    gap_bounds: GapBounds,
    roots: RootProjections,
    item_id: int,
    workspace: PrefixSpanWorkspace,
) -> None:
    """Push the one-item pattern `item_id`. Index 0 of the projection stack stays unused."""
    state = workspace.state[0]
    if state.group != roots.group_ids[item_id]:
        state.group, state.score_count = roots.group_ids[item_id], 0
    positions = roots.positions[roots.starts[item_id] : roots.starts[item_id + 1]]
    for i in range(len(positions)):
        workspace.projections.positions[i + 1] = positions[i]
        workspace.projections.window_stops[i + 1] = gap_bounds.window_stop[
            database.event_ids[positions[i]]
        ]
    first_item_id, stop = roots.item_offsets[state.group], roots.item_offsets[state.group + 1]
    block_count = (stop - first_item_id + LANE_COUNT - 1) // LANE_COUNT
    push_pattern(
        workspace,
        2 * (item_id - first_item_id),
        roots.counts[item_id],
        1,
        (1, len(positions) + 1),
        block_count,
    )


@jit_inline
def _extend_pattern(
    index: SequenceIndex,
    parameters: PrefixSpanParameters,
    workspace: PrefixSpanWorkspace,
    counters: ExtensionCounts,
    projection: Projection,
) -> int:
    """Push the extensions of the pattern just popped. Return the highest count, if frequent."""
    state, suffixes, items = workspace.state[0], index.suffixes, index.database.items
    first_child, item_offsets = state.pending_count, index.roots.item_offsets[state.group :]
    lane_items, min_count = (
        suffixes.lane_items[item_offsets[0] : item_offsets[1]],
        parameters.min_counts[state.group],
    )
    length, block_count = (
        workspace.pending[first_child].length + 1,
        workspace.pending[first_child].block_count,
    )
    if len(lane_items):
        active_count, block_count = count_bitmap_extensions(
            items, suffixes, lane_items, projection, block_count, min_count, counters
        )
    else:
        active_count = count_extensions(index.database, index.gap_bounds, projection, counters)
    if length <= parameters.max_len:
        _push_extensions(parameters, workspace, counters, active_count, block_count)
    if state.pending_count > first_child and (
        parameters.kind != ALL or length < parameters.max_len
    ):
        if len(lane_items):
            project_lane_items(
                suffixes,
                lane_items[: block_count * LANE_COUNT],
                projection,
                counters.cursors,
                workspace.projections,
            )
            if block_count > len(suffixes.bitmaps):
                project_rare_items(
                    items, suffixes, projection, counters.cursors, workspace.projections
                )
        else:
            project_extensions(
                index.database,
                index.gap_bounds,
                projection,
                counters.cursors,
                workspace.projections,
            )
    max_count = 0
    for extension in counters.active_extensions[:active_count]:
        max_count = max(max_count, int(np.int64(counters.counts[extension])))
        counters.counts[extension] = counters.sizes[extension] = 0
        counters.last_sequences[extension] = counters.cursors[extension] = 0
    return max_count


@jit_no_alloc
def _push_extensions(
    parameters: PrefixSpanParameters,
    workspace: PrefixSpanWorkspace,
    counters: ExtensionCounts,
    active_count: int,
    block_count: int,
) -> None:
    """Push the frequent extensions, and set their cursors above the current projection."""
    state, frequent_count = workspace.state[0], 0
    length, stack_top = (
        workspace.pending[state.pending_count].length + 1,
        workspace.pending[state.pending_count].stop,
    )
    for i in range(active_count):
        extension = counters.active_extensions[i]
        if counters.counts[extension] >= parameters.count_thresholds[state.group]:
            counters.active_extensions[i], counters.active_extensions[frequent_count] = (
                counters.active_extensions[frequent_count],
                extension,
            )
            frequent_count += 1
    # Without `top_k`, keep the order of discovery, which reaches long patterns early.
    if parameters.top_k:
        _sort_extensions(counters.active_extensions[:frequent_count])
    for i in range(frequent_count - 1, -1, -1):
        extension = counters.active_extensions[i]
        count, size = (
            int(np.int64(counters.counts[extension])),
            int(np.int64(counters.sizes[extension])),
        )
        if _can_enter_top_k(parameters, workspace, count, length):
            push_pattern(
                workspace,
                int(np.int64(extension)),
                count,
                length,
                (stack_top, stack_top + size),
                block_count,
            )
            counters.cursors[extension] = stack_top
            stack_top += size


@jit_no_alloc
def _sort_extensions(extensions: UInt32Array) -> None:
    """Sort in result order: sequence extensions first, then by item."""
    for i in range(len(extensions)):
        extensions[i] = (extensions[i] & 1) << 31 | extensions[i] >> 1
    sort_keys(extensions)
    for i in range(len(extensions)):
        extensions[i] = (extensions[i] & 0x7FFFFFFF) << 1 | extensions[i] >> 31


@jit_inline
def _compute_score(count: int, length: int) -> int:
    """Return a key that is higher for a higher `count`, then for a smaller `length`."""
    return (count << 31) - length


@jit_inline
def _can_enter_top_k(
    parameters: PrefixSpanParameters, workspace: PrefixSpanWorkspace, count: int, length: int
) -> bool:
    # Under `top_k`, patterns are visited in ascending order, so a later tie ranks lower.
    is_heap_full = parameters.top_k > 0 and workspace.state[0].score_count == parameters.top_k
    return not is_heap_full or _compute_score(count, length) > workspace.scores[0]


@jit_no_alloc
def _report_results(
    parameters: PrefixSpanParameters,
    group: int,
    new_count: int,
    status: PrefixSpanStatus,
    task_queue: TaskQueue,
) -> None:
    atomic_fetch_add(status.result_counts, group, new_count)
    if (
        atomic_fetch_add(status.result_counts, len(status.result_counts) - 1, new_count) + new_count
        > parameters.max_results
    ):
        cancel_tasks(task_queue)


@jit_no_alloc
def _count_distinct_items(extensions: UInt32Array, is_seen: UInt32Array) -> int:
    """Count the distinct items in `extensions`. `is_seen` is all zero on entry and exit."""
    distinct_count = 0
    for extension in extensions:
        distinct_count += int(is_seen[extension >> 1] == 0)
        is_seen[extension >> 1] = 1
    for extension in extensions:
        is_seen[extension >> 1] = 0
    return distinct_count
