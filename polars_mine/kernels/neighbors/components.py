"""Connected components of the radius graph, computed without visiting every edge.

Two caches prune the search: which points of a leaf are in one component, and which nodes lie in a
single component. Components only merge, so an entry never becomes invalid, and threads share both
caches without locks.
"""

from typing import NamedTuple

from polars_mine.kernels.common.union_find import find_root, union_sets
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import count_trailing_zeros
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array

MIXED_COMPONENTS, EMPTY_NODE = -1, -2


class ComponentState(NamedTuple):
    """A union-find structure and its caches, indexed in tree order."""

    parents: Int64Array  # shape (point_count,)
    component_masks: UInt32Array  # per point, the bitmask of its leaf's points in its component
    representatives: Int64Array  # per node, a point of its only component, or MIXED_COMPONENTS


@jit_no_alloc
def link_within_leaf(components: ComponentState, start: int, lanes: int, masks: Int64Array) -> None:
    """Union the points of one leaf. `masks[lane]` is the neighbor bitmask of each of `lanes`."""
    while lanes:
        first_lane = count_trailing_zeros(lanes)
        reached_mask, visited_mask = 1 << first_lane, 0
        while reached_mask != visited_mask:
            lane = count_trailing_zeros(reached_mask & ~visited_mask)
            visited_mask |= 1 << lane
            reached_mask |= masks[lane]
            union_sets(components.parents, start + first_lane, start + lane)
        lanes &= ~reached_mask
        while visited_mask:
            components.component_masks[start + count_trailing_zeros(visited_mask)] = reached_mask
            visited_mask &= visited_mask - 1


@jit_no_alloc
def link_across_leaves(
    components: ComponentState, start: int, lanes: int, masks: Int64Array, other_start: int
) -> None:
    """Union the points of one leaf with their neighbors, given by `masks`, in another leaf."""
    while lanes:
        first_lane = count_trailing_zeros(lanes)
        component_mask, reached_mask = _get_component_mask(components, start, first_lane) & lanes, 0
        lanes &= ~component_mask
        while component_mask:
            reached_mask |= masks[count_trailing_zeros(component_mask)]
            component_mask &= component_mask - 1
        while reached_mask:
            other_lane = count_trailing_zeros(reached_mask)
            union_sets(components.parents, start + first_lane, other_start + other_lane)
            reached_mask &= ~_get_component_mask(components, other_start, other_lane)


@jit_inline
def _get_component_mask(components: ComponentState, start: int, lane: int) -> int:
    return int(components.component_masks[start + lane]) | 1 << lane


@jit_no_alloc
def find_unlinked_lanes(
    components: ComponentState, start: int, lanes: int, representative: int
) -> int:
    """Return the subset of `lanes` that is not in the component of `representative`."""
    root, pending_lanes = find_root(components.parents, representative), lanes
    while pending_lanes:
        lane = count_trailing_zeros(pending_lanes)
        component_mask = _get_component_mask(components, start, lane)
        if find_root(components.parents, start + lane) == root:
            lanes &= ~component_mask
        pending_lanes &= ~component_mask
    return lanes


@jit_inline
def find_leaf_representative(components: ComponentState, start: int, lanes: int) -> int:
    if not lanes:
        return EMPTY_NODE
    first_position = start + count_trailing_zeros(lanes)
    return (
        MIXED_COMPONENTS
        if find_unlinked_lanes(components, start, lanes, first_position)
        else first_position
    )


@jit_inline
def merge_representatives(components: ComponentState, left: int, right: int) -> int:
    """Return the representative of a node, given those of its children."""
    if left == MIXED_COMPONENTS or right == MIXED_COMPONENTS:
        return MIXED_COMPONENTS
    if left == EMPTY_NODE or right == EMPTY_NODE:
        return max(left, right)
    return (
        left
        if find_root(components.parents, left) == find_root(components.parents, right)
        else MIXED_COMPONENTS
    )
