"""Operations on one SEARCH_NODE record of the depth-first itemset search."""

from typing import Any

from polars_mine.kernels.itemsets.records import NO_BUCKET, RecordBuffers, count_record_itemsets
from polars_mine.kernels.itemsets.search_state import (
    ItemsetLimits,
    ItemsetProblem,
)
from polars_mine.kernels.runtime.decorators import jit_inline
from polars_mine.kernels.runtime.types import Int64Array


@jit_inline
def copy_parent_state(parent: Any, node: Any) -> None:
    node.group, node.min_count = parent.group, parent.min_count
    node.fixed_count, node.free_count = parent.fixed_count, parent.free_count
    node.min_support, node.max_support = parent.min_support, parent.max_support
    node.first = node.next = node.tail = node.end = parent.end
    node.row_top, node.rank_top, node.word_top = parent.row_top, parent.rank_top, parent.word_top
    node.word_count, node.shifts = parent.word_count, parent.shifts


@jit_inline
def add_fixed_item(node: Any, item: Any) -> None:
    node.fixed_count += 1
    node.min_support = min(node.min_support, item.support)
    node.max_support = max(node.max_support, item.retained_support)


@jit_inline
def set_count(problem: ItemsetProblem, node: Any, count: int) -> None:
    group = problem.groups[node.group]
    node.count, node.min_count, node.cutoff = count, group.min_count, group.cutoff
    node.max_length = group.max_tie_length if count == group.cutoff else problem.limits.max_length


@jit_inline
def has_ratio_limits(limits: ItemsetLimits) -> bool:
    return limits.min_all_confidence > 0 or limits.min_cross_support > 0


@jit_inline
def is_within_limits(limits: ItemsetLimits, node: Any) -> bool:
    """Test the anti-monotone constraints: if `node` fails one, so does every superset."""
    if max(node.fixed_count, limits.min_length) > node.max_length or node.count < node.cutoff:
        return False
    return not has_ratio_limits(limits) or bool(
        node.count / node.max_support >= limits.min_all_confidence
        and node.min_support / node.max_support >= limits.min_cross_support
    )


@jit_inline
def append_record(
    limits: ItemsetLimits,
    cursor: Any,
    node: Any,
    depth: int,
    is_reported: bool,
    output: RecordBuffers,
    bucket_cache: Int64Array,
) -> None:
    """Append the record of `node`, and add its sizes to the bucket of its group and count."""
    node.record, entry = cursor.record_count, output.records[cursor.record_count]
    cursor.record_count += 1
    entry.bucket, entry.depth, entry.fixed_count, entry.free_count = (
        NO_BUCKET,
        depth,
        node.fixed_count,
        node.free_count,
    )
    cursor.max_depth = max(cursor.max_depth, depth + min(node.free_count, node.max_length))
    cursor.max_length = max(cursor.max_length, node.fixed_count + node.free_count)
    itemset_count, item_count = count_record_itemsets(
        node.fixed_count, node.free_count, limits.min_length, node.max_length
    )
    if not is_reported or not itemset_count:
        return
    slot = node.count & (len(bucket_cache) - 1)
    bucket = output.buckets[min(bucket_cache[slot], cursor.bucket_count)]
    if (
        bucket_cache[slot] >= cursor.bucket_count
        or bucket.count != node.count
        or bucket.group != node.group
    ):
        bucket_cache[slot], bucket = cursor.bucket_count, output.buckets[cursor.bucket_count]
        cursor.bucket_count += 1
        bucket.group, bucket.count, bucket.max_length = node.group, node.count, node.max_length
        bucket.itemset_count = bucket.item_count = 0
    entry.bucket = bucket_cache[slot]
    bucket.itemset_count += itemset_count
    bucket.item_count += item_count
    cursor.unreported_count += itemset_count
