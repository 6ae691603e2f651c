"""The growable per-thread buffers of PrefixSpan, and the decoding of its pattern tree."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, claim_task
from polars_mine.kernels.runtime.types import (
    Int64Array,
    RecordArray,
    UInt32Array,
    make_record_dtype,
)
from polars_mine.kernels.sequences.projection import Projection

# A pattern on the search stack. Its projection is projections[start:stop], and its frequent
# extensions are within the first `block_count` blocks (see `suffix_bitmaps`).
PENDING_PATTERN_DTYPE = make_record_dtype("extension support length start stop block_count")
# A node of the pattern tree. A node with `support == 0` is only a prefix of results.
PATTERN_NODE_DTYPE = make_record_dtype(
    "parent item_id is_itemset_extension support length", np.uint32
)
NO_PARENT = 2**32 - 1
_STATE_DTYPE = make_record_dtype("group pending_count node_count score_count unreported_count")


class DatabaseDimensions(NamedTuple):
    position_count: int  # in the largest group
    item_count: int  # in the group with the most frequent items
    event_count: int  # in the longest sequence


class PrefixSpanWorkspace(NamedTuple):
    projections: Projection  # a stack; index 0 is unused
    pending: RecordArray  # a stack of PENDING_PATTERN_DTYPE
    extensions: UInt32Array  # the current pattern
    prefix_nodes: UInt32Array  # the node of each of its prefixes, or NO_PARENT if not yet recorded
    nodes: RecordArray
    scores: Int64Array  # a min-heap of the `top_k` best scores
    state: RecordArray


def create_workspace(dimensions: DatabaseDimensions) -> PrefixSpanWorkspace:
    empty_uint32, empty_int64 = np.empty(0, np.uint32), np.empty(0, np.int64)
    pending, nodes, state = (
        np.empty(0, PENDING_PATTERN_DTYPE),
        np.empty(0, PATTERN_NODE_DTYPE),
        np.zeros(1, _STATE_DTYPE),
    )
    return grow_workspace(
        PrefixSpanWorkspace(
            Projection(empty_uint32, empty_uint32),
            pending,
            empty_uint32,
            empty_uint32,
            nodes,
            empty_int64,
            state,
        ),
        dimensions,
    )


@jit_inline
def _compute_required_sizes(
    workspace: PrefixSpanWorkspace, dimensions: DatabaseDimensions
) -> tuple[int, int, int, int, int]:
    """Return the sizes of projections, pending, extensions, nodes and scores for one visit."""
    state, occurrence_count, length = workspace.state[0], 1, 1
    if state.pending_count:
        occurrence_count = workspace.pending[state.pending_count - 1].stop
        length = workspace.pending[state.pending_count - 1].length
    return (
        occurrence_count + 2 * dimensions.position_count,
        state.pending_count + 2 * dimensions.item_count,
        length,
        state.node_count + length,
        state.score_count + 1,
    )


@jit_inline
def has_capacity(workspace: PrefixSpanWorkspace, dimensions: DatabaseDimensions) -> bool:
    occurrence_count, pending_count, length, node_count, score_count = _compute_required_sizes(
        workspace, dimensions
    )
    return (
        occurrence_count <= len(workspace.projections.positions)
        and pending_count <= len(workspace.pending)
        and length <= len(workspace.extensions)
        and node_count <= len(workspace.nodes)
        and score_count <= len(workspace.scores)
    )


def grow_workspace(
    workspace: PrefixSpanWorkspace, dimensions: DatabaseDimensions
) -> PrefixSpanWorkspace:
    occurrence_count, pending_count, length, node_count, score_count = _compute_required_sizes(
        workspace, dimensions
    )
    # Copy only the used part of the projection stack.
    used_size = occurrence_count - 2 * dimensions.position_count
    return PrefixSpanWorkspace(
        Projection(
            *(_grow_array(array, occurrence_count, used_size) for array in workspace.projections)
        ),
        _grow_array(workspace.pending, pending_count, pending_count),
        _grow_array(workspace.extensions, length, length),
        _grow_array(workspace.prefix_nodes, length, length),
        _grow_array(workspace.nodes, node_count, node_count),
        _grow_array(workspace.scores, score_count, score_count),
        workspace.state,
    )


def _grow_array(array: NDArray[Any], size: int, used_size: int) -> NDArray[Any]:
    if size <= len(array):
        return array
    grown_array, used_values = np.empty(2 * size + 14, array.dtype), array[:used_size]
    grown_array[: len(used_values)] = used_values
    return grown_array


@jit_inline
def push_pattern(
    workspace: PrefixSpanWorkspace,
    extension: int,
    count: int,
    length: int,
    occurrence_range: tuple[int, int],
    block_count: int,
) -> None:
    state = workspace.state[0]
    pattern = workspace.pending[state.pending_count]
    pattern.extension, pattern.support, pattern.length = extension, count, length
    pattern.start, pattern.stop, pattern.block_count = (
        occurrence_range[0],
        occurrence_range[1],
        block_count,
    )
    state.pending_count += 1


@jit_no_alloc
def record_pattern(
    workspace: PrefixSpanWorkspace, item_offset: int, count: int, length: int
) -> None:
    """Append the current pattern to `nodes`, after any prefixes that are not yet recorded."""
    state, recorded_length = workspace.state[0], length - 1
    while recorded_length and workspace.prefix_nodes[recorded_length - 1] == NO_PARENT:
        recorded_length -= 1
    for i in range(recorded_length, length):
        pattern = workspace.nodes[state.node_count]
        pattern.parent = workspace.prefix_nodes[i - 1] if i else NO_PARENT
        pattern.item_id, pattern.is_itemset_extension = (
            item_offset + (workspace.extensions[i] >> 1),
            workspace.extensions[i] & 1,
        )
        pattern.support, pattern.length = count if i == length - 1 else 0, i + 1
        workspace.prefix_nodes[i] = state.node_count
        state.node_count += 1
    state.unreported_count += 1


@jit_no_alloc
def push_score(workspace: PrefixSpanWorkspace, score: int, top_k: int) -> None:
    """Insert `score` into the heap, replacing the minimum if it has `top_k` elements."""
    heap, size = workspace.scores, workspace.state[0].score_count
    if size < top_k:
        workspace.state[0].score_count, index = size + 1, size
        while index and heap[(index - 1) >> 1] > score:
            heap[index], index = heap[(index - 1) >> 1], (index - 1) >> 1
    else:
        index, child = 0, 1
        while child < size:
            child += int(child + 1 < size and heap[child + 1] < heap[child])
            if heap[child] >= score:
                break
            heap[index], index, child = heap[child], child, 2 * child + 1
    heap[index] = score


PATTERNS_PER_TASK = 16_384


class DecodedPatterns(NamedTuple):
    item_offsets: Int64Array  # shape (pattern_count + 1,)
    event_offsets: Int64Array  # shape (pattern_count + 1,)
    event_starts: Int64Array  # output of shape (event_count + 1,), into the output `item_ids`
    item_ids: UInt32Array


@kernel_no_alloc
def decode_patterns(
    nodes: RecordArray, selected_indices: Int64Array, out: DecodedPatterns, task_queue: TaskQueue
) -> None:
    """Write the patterns at `selected_indices` to `out` in nested CSR layout.

    Each pattern is written backward, following `parent` from its node to the root.
    """
    task = claim_task(task_queue)
    while task >= 0:
        for row in range(
            task * PATTERNS_PER_TASK, min((task + 1) * PATTERNS_PER_TASK, len(selected_indices))
        ):
            node_index, event = np.uint32(selected_indices[row]), out.event_offsets[row + 1]
            for position in range(out.item_offsets[row + 1] - 1, out.item_offsets[row] - 1, -1):
                node = nodes[node_index]
                out.item_ids[position] = node.item_id
                if not node.is_itemset_extension:
                    event -= 1
                    out.event_starts[event] = position
                node_index = node.parent
        task = claim_task(task_queue)
