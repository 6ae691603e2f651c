"""Enumerates the lexicographically first subsets of given itemsets, to break ties in `top_k`."""

from typing import Any, NamedTuple

from polars_mine.kernels.itemsets.ancestry import is_related
from polars_mine.kernels.itemsets.search_state import AncestorLists
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import (
    Int64Array,
    RecordArray,
    UInt32Array,
    make_record_dtype,
)

# The unread suffix of one superset, and the number of its items compatible with the prefix.
SUFFIX = make_record_dtype("start end item_count")
_EXHAUSTED = 2**32


class SubsetProblem(NamedTuple):
    offsets: Int64Array  # superset i is codes[offsets[i]:offsets[i + 1]]
    codes: UInt32Array  # ascending within a superset
    supports: Int64Array  # aligned with `codes`
    group_offsets: Int64Array  # shape (group_count + 1,): the supersets of each group
    subset_lengths: Int64Array  # shape (group_count,)
    max_subset_count: int  # for each group
    min_cross_support: float
    ancestors: AncestorLists


class SubsetBuffers(NamedTuple):
    suffixes: RecordArray  # of SUFFIX: a stack with one entry for each code and each superset
    stack_offsets: Int64Array  # shape (max length + 2,): the suffixes of each depth
    conflict_depths: (
        Int64Array  # aligned with `codes`: the first prefix index that excludes the item
    )
    prefix: UInt32Array  # shape (max length,)
    output_codes: UInt32Array  # the subsets, concatenated
    output_counts: Int64Array  # shape (group_count,): the number of subsets; initially zeros


@jit_no_alloc
def _count_compatible(
    problem: SubsetProblem, conflict_depths: Int64Array, suffix: Any, depth: int
) -> int:
    """Mark the items of `suffix` that conflict with its first item, and count the others."""
    code, support, count = problem.codes[suffix.start], problem.supports[suffix.start], 0
    for index in range(suffix.start + 1, suffix.end):
        if conflict_depths[index] >= depth:
            other_support = problem.supports[index]
            has_conflict = (
                min(support, other_support) / max(support, other_support)
                < problem.min_cross_support
            )
            if len(problem.ancestors.codes):
                has_conflict |= is_related(problem.ancestors, code, problem.codes[index])
            conflict_depths[index] = depth if has_conflict else _EXHAUSTED
            count += not has_conflict
    return count


@jit_inline
def _advance_prefix(
    problem: SubsetProblem, buffers: SubsetBuffers, depth: int, length: int
) -> bool:
    """Set `prefix[depth]` to its next value and push its suffixes. Return False if none is left."""
    stack_top = buffers.stack_offsets[depth + 1]
    suffixes, code = buffers.suffixes[buffers.stack_offsets[depth] : stack_top], _EXHAUSTED
    for suffix in suffixes:
        if suffix.item_count >= length - depth:
            while buffers.conflict_depths[suffix.start] < depth:
                suffix.start += 1
            code = min(code, int(problem.codes[suffix.start]))
    if code == _EXHAUSTED:
        return False
    buffers.prefix[depth] = code
    for suffix in suffixes:
        if suffix.item_count >= length - depth and problem.codes[suffix.start] == code:
            if depth + 1 < length:
                child = buffers.suffixes[stack_top]
                child.start, child.end = suffix.start + 1, suffix.end
                child.item_count = _count_compatible(
                    problem, buffers.conflict_depths, suffix, depth
                )
                stack_top += 1
            suffix.start += 1
            suffix.item_count -= 1
    buffers.stack_offsets[depth + 2] = stack_top
    return True


@kernel_no_alloc
def write_first_subsets(
    problem: SubsetProblem, buffers: SubsetBuffers, task_queue: TaskQueue
) -> None:
    """Write each group's first distinct subsets of its length, in lexicographic order.

    A subset holds no two related items, and no two whose supports fail `min_cross_support`.
    """
    output_index = 0
    for group in range(len(problem.subset_lengths)):
        first_row, end_row = problem.group_offsets[group], problem.group_offsets[group + 1]
        for row in range(first_row, end_row):
            suffix = buffers.suffixes[row - first_row]
            suffix.start, suffix.end = problem.offsets[row], problem.offsets[row + 1]
            suffix.item_count = suffix.end - suffix.start
        buffers.stack_offsets[0], buffers.stack_offsets[1] = 0, end_row - first_row
        depth, length = 0, problem.subset_lengths[group]
        while depth >= 0 and buffers.output_counts[group] < problem.max_subset_count:
            if is_cancelled(task_queue):
                return
            if not _advance_prefix(problem, buffers, depth, length):
                depth -= 1
            elif depth + 1 < length:
                depth += 1
            else:
                for code in buffers.prefix[:length]:
                    buffers.output_codes[output_index] = code
                    output_index += 1
                buffers.output_counts[group] += 1
