"""Ancestor tests that prune the itemset search under a taxonomy."""

from typing import Any

from polars_mine.kernels.itemsets.search_state import AncestorLists, ItemsetProblem
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.types import RecordArray, UInt32Array


@jit_no_alloc
def _has_ancestor(ancestors: AncestorLists, code: int, ancestor: int) -> bool:
    has_ancestor = False
    for index in range(ancestors.offsets[code], ancestors.offsets[code + 1]):
        has_ancestor |= ancestors.codes[index] == ancestor
    return has_ancestor


@jit_inline
def is_related(ancestors: AncestorLists, first: Any, second: Any) -> bool:
    """Return whether one item code is an ancestor of the other."""
    return _has_ancestor(ancestors, int(first), int(second)) or _has_ancestor(
        ancestors, int(second), int(first)
    )


@jit_no_alloc
def discard_relatives(problem: ItemsetProblem, code: int, candidates: RecordArray) -> None:
    """Set to 0 the count of each candidate that is an ancestor or a descendant of `code`."""
    for candidate in candidates:
        if is_related(problem.ancestors, code, problem.items[candidate.rank].code):
            candidate.count = 0


@jit_inline
def _get_added_range(path: RecordArray, depth: int) -> tuple[int, int]:
    """Return the start and end, in the recorded codes, of the items that a node adds."""
    start = path[depth].item_start
    return start, start + path[depth].fixed_count - path[depth - 1].fixed_count


@jit_no_alloc
def _has_descendant(
    ancestors: AncestorLists, path: RecordArray, codes: UInt32Array, ancestor: int
) -> bool:
    for depth in range(1, len(path)):
        start, end = _get_added_range(path, depth)
        for code in codes[start:end]:
            if _has_ancestor(ancestors, int(code), ancestor):
                return True
    return False


@jit_no_alloc
def exceeds_reduced_length(problem: ItemsetProblem, path: RecordArray, codes: UInt32Array) -> bool:
    """Return whether every superset of the itemset on `path` exceeds `max_reduced_length`.

    The reduced length counts the items that have no descendant in the itemset. A superset may
    replace such an item by a descendant, but never two `is_unmergeable` items by the same one.
    """
    length = 0
    for depth in range(1, len(path)):
        start, end = _get_added_range(path, depth)
        for code in codes[start:end]:
            if problem.is_unmergeable[code]:
                length += not _has_descendant(problem.ancestors, path, codes, int(code))
                if length > problem.limits.max_reduced_length:
                    return True
    return False
