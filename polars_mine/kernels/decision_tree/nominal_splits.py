"""Binary and multiway splits of a nominal feature.

A binary split orders the categories and cuts the order. For regression or two classes, the order by
mean or by class fraction contains the optimal split (Breiman, Friedman, Olshen and Stone, 1984).
Otherwise all subsets of up to 10 categories are tried, and more categories are ordered by the
fraction of each of the 8 largest classes.
"""

import math

from polars_mine.kernels.common.arrays import fill_array
from polars_mine.kernels.common.impurity import compute_x_log_x
from polars_mine.kernels.common.sorting import sort_pairs
from polars_mine.kernels.decision_tree.ordered_splits import find_best_cut
from polars_mine.kernels.decision_tree.state import (
    MISSING,
    VARIANCE,
    CategoryWorkspace,
    ClassCounts,
    NodeStatistics,
    Record,
)
from polars_mine.kernels.decision_tree.weighted_splits import (
    compute_branch_cost,
    get_bucket_weight,
    move_bucket_left,
    start_weighted_sweep,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.types import RecordArray

_MAX_EXHAUSTIVE_CATEGORIES = 10
_MAX_ORDERINGS = 8


@jit_inline
def get_side_index(value: float) -> int:
    """Return the index of `value` within its feature's range of `sides`."""
    return 0 if value == MISSING else int(value) + 1


@jit_no_alloc
def _merge_buckets(buckets: RecordArray, categories: CategoryWorkspace) -> int:
    """Keep one bucket per category and label, fill `starts`, and return the category count."""
    category_count = bucket_count = 0
    key = -1.0
    for i in range(len(buckets)):
        bucket = buckets[i]
        if bucket.key != key:
            key = bucket.key
            categories.starts[category_count] = bucket_count
            category_count += 1
        index = categories.last_bucket[bucket.label]
        if (
            categories.starts[category_count - 1] <= index < bucket_count
            and buckets[index].label == bucket.label
        ):
            buckets[index].count += bucket.count
            buckets[index].total += bucket.total
            buckets[index].weight += bucket.weight
        else:
            categories.last_bucket[bucket.label] = bucket_count
            buckets[bucket_count] = bucket
            bucket_count += 1
    categories.starts[category_count] = bucket_count
    return category_count


@jit_inline
def _compute_sort_key(
    category_buckets: RecordArray, label: int, statistics: NodeStatistics
) -> float:
    if statistics.criterion == VARIANCE:
        return float(category_buckets[0].total / get_bucket_weight(category_buckets[0], statistics))
    label_weight = total_weight = 0.0
    for i in range(len(category_buckets)):
        weight = get_bucket_weight(category_buckets[i], statistics)
        total_weight += weight
        if category_buckets[i].label == label:
            label_weight = weight
    return label_weight / total_weight


@jit_inline
def _uses_exhaustive_search(category_count: int, statistics: NodeStatistics) -> bool:
    # `min_leaf_size` may exclude the best cut of the order, in which case it is not optimal.
    return category_count <= _MAX_EXHAUSTIVE_CATEGORIES and (
        statistics.label_count > 2 or statistics.min_leaf_size > 1
    )


@jit_no_alloc
def _order_categories(
    buckets: RecordArray,
    category_count: int,
    ordering: int,
    statistics: NodeStatistics,
    categories: CategoryWorkspace,
    scratch: RecordArray,
) -> None:
    """Copy `buckets` to `scratch`, with the categories in the order numbered `ordering`."""
    is_exhaustive = _uses_exhaustive_search(category_count, statistics)
    for category in range(category_count):
        category_buckets = buckets[categories.starts[category] : categories.starts[category + 1]]
        categories.order[category] = category
        categories.sort_keys[category] = (
            (ordering + 1) >> category & 1
            if is_exhaustive
            else _compute_sort_key(category_buckets, ordering, statistics)
        )
    sort_pairs(categories.sort_keys[:category_count], categories.order[:category_count])
    index = 0
    for category in categories.order[:category_count]:
        for i in range(categories.starts[category], categories.starts[category + 1]):
            scratch[index] = buckets[i]
            index += 1


@jit_no_alloc
def find_nominal_split(
    buckets: RecordArray,
    scratch: RecordArray,
    statistics: NodeStatistics,
    counts: ClassCounts,
    categories: CategoryWorkspace,
    side_offset: int,
) -> tuple[float, int]:
    """Write the best split to `sides`, smaller child left. Return its gain and left row count."""
    category_count = _merge_buckets(buckets, categories)
    ordered_buckets = scratch[: categories.starts[category_count]]
    ordering_count = (
        min(statistics.label_count, _MAX_ORDERINGS) if statistics.label_count > 2 else 1
    )
    if _uses_exhaustive_search(category_count, statistics):
        ordering_count = (1 << (category_count - 1)) - 1
    best_gain, best_left_count = -math.inf, 0
    categories.sides[side_offset] = False
    for ordering in range(ordering_count):
        _order_categories(
            buckets, category_count, ordering, statistics, categories, ordered_buckets
        )
        gain, index, left_count = find_best_cut(ordered_buckets, statistics, counts)
        if gain > best_gain + statistics.tolerance:
            best_gain, best_left_count = gain, min(left_count, statistics.row_count - left_count)
            for i in range(len(ordered_buckets)):
                side = side_offset + get_side_index(ordered_buckets[i].key)
                categories.sides[side] = (i <= index) == (left_count == best_left_count)
    return best_gain, best_left_count


@jit_no_alloc
def find_multiway_split(
    buckets: RecordArray,
    statistics: NodeStatistics,
    counts: ClassCounts,
    categories: CategoryWorkspace,
    side_offset: int,
    split: Record,
) -> None:
    """Write the gain of a branch per category to `split`, and the first branch to `sides`.

    The last branch has the largest category, and those with fewer than `min_leaf_size` rows.
    """
    category_count, largest = _merge_buckets(buckets, categories), 0
    starts, sizes = categories.starts, categories.order
    for category in range(category_count):
        sizes[category] = 0
        for i in range(starts[category], starts[category + 1]):
            sizes[category] += buckets[i].count
        largest = category if sizes[category] >= sizes[largest] else largest
    gain, branch_count = start_weighted_sweep(statistics, counts), 0
    information, last_weight, last_total = (
        compute_x_log_x(statistics.weight),
        statistics.weight,
        0.0,
    )
    categories.sides[side_offset] = False
    for category in range(category_count):
        is_branch = category != largest and sizes[category] >= statistics.min_leaf_size
        is_first = is_branch and branch_count == 0
        categories.sides[side_offset + get_side_index(buckets[starts[category]].key)] = is_first
        if is_first:
            split.left_count = sizes[category]
        if is_branch:
            weight = total = 0.0
            for i in range(starts[category], starts[category + 1]):
                move_bucket_left(buckets[i], statistics, counts)
                weight += get_bucket_weight(buckets[i], statistics)
                total += buckets[i].total
            gain -= compute_branch_cost(counts.left_weights, total, statistics)
            fill_array(counts.left_weights[: statistics.label_count], 0.0)
            information -= compute_x_log_x(weight)
            last_weight, last_total = last_weight - weight, last_total - total
            branch_count += 1
    gain -= compute_branch_cost(counts.right_weights, last_total, statistics)
    split.gain, split.has_more_branches = gain if branch_count else -math.inf, branch_count > 1
    split.information = information - compute_x_log_x(last_weight)
