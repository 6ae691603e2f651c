"""Union-find on a 1-D array `parents`, initialized to `np.arange(element_count)`.

A set's root is its smallest element, so the roots do not depend on the order of the unions. Threads
may call `find_root` and `union_sets` concurrently (Anderson and Woll, 1991).
"""

import threading
from typing import Any

from polars_mine.kernels.runtime.decorators import intrinsic, jit_inline, jit_no_alloc, kernel
from polars_mine.kernels.runtime.types import BoolArray, Int64Array

_interpreter_lock = threading.Lock()


def _emit_compare_and_swap(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, index, expected, value = arguments
    pointer = builder.gep(
        context.make_array(signature.args[0])(context, builder, array).data, [index]
    )
    return builder.extract_value(builder.cmpxchg(pointer, expected, value, "monotonic"), 1)


@intrinsic(_emit_compare_and_swap, "boolean")
def compare_and_swap(array: Int64Array, index: int, expected: int, value: int) -> bool:
    """Set `array[index]` to `value` if it equals `expected`, atomically. Return whether it did."""
    with _interpreter_lock:
        if is_unchanged := bool(array[index] == expected):
            array[index] = value
        return is_unchanged


@jit_inline
def find_root(parents: Int64Array, element: int) -> int:
    """Return the root of the set of `element`, with path halving."""
    parent = parents[element]
    while parents[parent] != parent:
        parents[element] = parents[parent]
        element = parents[parent]
        parent = parents[element]
    return int(parent)


@jit_no_alloc
def union_sets(parents: Int64Array, left: int, right: int) -> bool:
    """Merge the sets of `left` and `right`, and return whether they were different."""
    while True:
        left, right = find_root(parents, left), find_root(parents, right)
        if left == right:
            return False
        larger_root = max(left, right)
        if compare_and_swap(parents, larger_root, larger_root, min(left, right)):
            return True


@kernel
def compress_paths(parents: Int64Array) -> None:
    """Set each entry of `parents`, of shape (element_count,), to its root."""
    for element in range(len(parents)):
        parents[element] = parents[parents[element]]


@kernel
def union_pairs(
    parents: Int64Array, left: Int64Array, right: Int64Array, is_new: BoolArray
) -> None:
    """Merge the sets of each pair in order, and set `is_new` where they were different."""
    for pair in range(len(left)):
        is_new[pair] = union_sets(parents, left[pair], right[pair])
