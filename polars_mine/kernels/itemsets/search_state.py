"""The input of the depth-first itemset search, and the resumable state of each thread."""

from typing import NamedTuple

from polars_mine.kernels.itemsets.records import RecordBuffers
from polars_mine.kernels.itemsets.transactions import RankedRows, SortBuffers
from polars_mine.kernels.runtime.decorators import jit_inline
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Int64Array,
    RecordArray,
    UInt8Array,
    UInt32Array,
    UInt64Array,
    make_record_dtype,
)

ALL, CLOSED, MAXIMAL, GENERATORS = range(4)
AUTO, ECLAT, FPGROWTH = range(3)

# One record per rank. `retained_support` is `support`, or 1 if the item may be removed from the
# result as the ancestor of another item.
ITEM = make_record_dtype("code group support retained_support is_required")
# `min_count` is the minimum count of a frequent itemset, and `cutoff` that of a reported one.
# Itemsets whose count equals `cutoff` have at most `max_tie_length` items, for top-k ties.
GROUP = make_record_dtype("min_count cutoff max_tie_length")
# `start:end` is the item's occurrence list in `links`, or `start` is the offset of its bitset.
CANDIDATE = make_record_dtype("rank count start end")
# A node on the current search path. Its candidates are `first:end`: those in `first:tail` may
# extend it, and the others belong to other branches. Each `*_top` is the stack offset at which its
# children's storage begins. `word_count` is 0 while the node stores rows instead of bitsets.
# `min_support` and `max_support` are the extreme counts of its single items.
SEARCH_NODE = make_record_dtype(
    "rank group count min_count cutoff max_length fixed_count free_count min_support max_support "
    "first next tail end row_top rank_top word_top word_count shifts shares_prefixes record "
    "item_start"
)
# `start` is the path's offset in the rows, and `first` its offset in the PathBuffer.
PATH = make_record_dtype("start length weight first")
SEARCH_CURSOR = make_record_dtype(
    "depth record_count item_count bucket_count unreported_count max_depth max_length"
)


class ItemsetLimits(NamedTuple):
    kind: int
    algorithm: int
    min_length: int
    max_length: int
    max_reduced_length: int  # applies to closed and maximal itemsets without their ancestors
    min_all_confidence: float
    min_cross_support: float
    required_count: int
    group_limit: int  # the search skips the rest of a group that has more itemsets
    total_limit: int  # the search stops when all groups together have more itemsets


class AncestorLists(NamedTuple):
    """The ancestors of item `i` are `codes[offsets[i]:offsets[i + 1]]`."""

    offsets: Int64Array  # shape (code_count + 1,)
    codes: UInt32Array  # empty when there is no taxonomy


class ItemsetProblem(NamedTuple):
    limits: ItemsetLimits
    items: RecordArray  # of ITEM; shape (rank_count,)
    groups: RecordArray  # of GROUP; shape (group_count,)
    roots: RecordArray  # of CANDIDATE: the items that may start an itemset
    rows: RankedRows
    ancestors: AncestorLists
    is_unmergeable: BoolArray  # shape (code_count,); see `exceeds_reduced_length`
    itemset_counts: Int64Array  # shape (group_count + 1,): atomic counters; the last is the sum


class PathBuffer(NamedTuple):
    """Concatenated conditional paths, which a single branch-free loop can scan."""

    ranks: UInt32Array
    path_indices: UInt32Array  # aligned with `ranks`
    paths: RecordArray  # of PATH, followed by a sentinel
    path_count: Int64Array  # shape (1,)


class ProjectionScratch(NamedTuple):
    # Shape (rank_count + 1,). Counts are relative to the last element, so raising it resets them.
    rank_counts: Int64Array
    frequent_ranks: UInt32Array
    is_candidate: UInt8Array  # shape (rank_count,); zero between calls
    rank_offsets: Int64Array  # shape (rank_count,); zero between calls
    sort_buffers: SortBuffers
    path_buffer: PathBuffer
    row_cache: Int64Array
    digit_counts: Int64Array


class ItemsetWorkspace(NamedTuple):
    cursor: RecordArray  # of SEARCH_CURSOR; shape (1,)
    requested_sizes: Int64Array  # indexed by the *_BUFFER constants
    nodes: RecordArray  # of SEARCH_NODE; indexed by depth
    candidates: RecordArray  # of CANDIDATE
    words: UInt64Array
    rows: RankedRows
    output: RecordBuffers
    bucket_cache: Int64Array
    scratch: ProjectionScratch


(
    NODE_BUFFER,
    CANDIDATE_BUFFER,
    WORD_BUFFER,
    ROW_BUFFER,
    RANK_BUFFER,
    RECORD_BUFFER,
    ITEM_BUFFER,
    BUCKET_BUFFER,
) = range(8)


@jit_inline
def request_capacity(requested_sizes: Int64Array, buffer_id: int, size: int, capacity: int) -> bool:
    """If `size` exceeds `capacity`, record it in `requested_sizes` and return True."""
    if size > capacity:
        requested_sizes[buffer_id] = size
    return size > capacity
