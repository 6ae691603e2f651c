"""Recovers all frequent itemsets from the closed itemsets."""

from functools import partial

import numpy as np
import polars as pl

from polars_mine.core.arrays import argsort_stable
from polars_mine.core.columns import ColumnNames, resolve_keys
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.validation import check_boolean, check_integer, check_option_applies
from polars_mine.kernels.itemsets.hash_table import (
    ItemsetHashTable,
    insert_itemsets,
    insert_parents,
)
from polars_mine.kernels.itemsets.lists import find_first_non_subset
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.patterns.items import get_bytes_per_item
from polars_mine.patterns.itemsets.itemset_array import (
    ITEMSET_COLUMNS,
    ItemsetArray,
    ItemsetTable,
    build_itemset_schema,
    check_itemset_schema,
)
from polars_mine.patterns.thresholds import MAX_RESULTS, build_result_limit_error, get_result_limit

RANK_COLUMN = "closed_rank"
_LIMIT_HINT = "Mine the closed itemsets with a higher `min_support` or `min_count`"


def expand_itemsets(
    frame: pl.LazyFrame,
    *,
    assume_complete: bool = False,
    by: ColumnNames | None = None,
    max_results: int = MAX_RESULTS,
) -> pl.LazyFrame:
    """Recover all frequent itemsets, with their counts, from all the closed ones.

    An itemset's count is the maximum count of its closed supersets. The frame must be the complete
    result of `itemsets(kind="closed")`, optionally filtered by a minimum count; the column
    `closed_rank` verifies this.

    Parameters
    ----------
    assume_complete
        Accept a frame without `closed_rank`, such as all the closed itemsets from another program.
    by
        The columns that the itemsets were mined by.
    max_results
        The maximum number of itemsets. A larger result raises `LimitError`.

    Returns
    -------
    DataFrame or LazyFrame
        The `by` columns, `itemset`, `count`, `n_baskets` and `support`, by descending count.

    Examples
    --------
    >>> baskets = pl.DataFrame({"items": [["tea", "milk"], ["tea"], ["milk", "tea", "jam"], []]})
    >>> baskets.mine.itemsets(min_count=2, kind="closed").mine.expand_itemsets()
    shape: (3, 4)
    ┌─────────────────┬───────┬───────────┬─────────┐
    │ itemset         ┆ count ┆ n_baskets ┆ support │
    │ ---             ┆ ---   ┆ ---       ┆ ---     │
    │ list[str]       ┆ i64   ┆ i64       ┆ f64     │
    ╞═════════════════╪═══════╪═══════════╪═════════╡
    │ ["tea"]         ┆ 3     ┆ 4         ┆ 0.75    │
    │ ["milk"]        ┆ 2     ┆ 4         ┆ 0.5     │
    │ ["milk", "tea"] ┆ 2     ┆ 4         ┆ 0.5     │
    └─────────────────┴───────┴───────────┴─────────┘
    """
    schema = frame.collect_schema()
    item_dtype = check_itemset_schema(schema, "expand_itemsets")
    check_integer("max_results", max_results)
    keys = resolve_keys(schema, by)
    output_schema = build_keyed_schema(schema, keys, build_itemset_schema(item_dtype))
    check_boolean("assume_complete", assume_complete)
    check_option_applies(
        "assume_complete",
        assume_complete,
        default=False,
        applies=RANK_COLUMN not in schema,
        requires=f'a frame without "{RANK_COLUMN}"',
    )
    if not assume_complete and RANK_COLUMN not in schema:
        raise ValueError(
            f'`expand_itemsets` needs all closed itemsets, but the frame lacks "{RANK_COLUMN}". '
            'Pass the result of .mine.itemsets(kind="closed") with no `taxonomy` and no limit '
            "other than `min_support`, `min_count` and `exclude`. For all the closed itemsets "
            "from another source, set `assume_complete=True`."
        )
    input_columns = [*keys, *ITEMSET_COLUMNS, *([] if assume_complete else [RANK_COLUMN])]
    return map_frame(
        frame,
        "expand_itemsets",
        input_columns,
        partial(_expand_frame, keys, max_results),
        output_schema,
        by=keys,
    )


def rank_by_count(counts: Int64Array, group_ids: UInt32Array) -> Int64Array:
    """Return how many rows of its group have at least each row's count.

    The rows are sorted by group, and then by descending count.
    """
    is_last = np.ones(len(counts), np.bool_)
    is_last[:-1] = (counts[:-1] != counts[1:]) | (group_ids[:-1] != group_ids[1:])
    ends = np.flatnonzero(is_last) + 1
    ranks = ends - np.searchsorted(group_ids, group_ids[ends - 1])
    return np.repeat(ranks, np.diff(ends, prepend=0))


def _check_complete(closed_itemsets: ItemsetArray, ranks: pl.Series, groups: Groups) -> None:
    """Require that no row was removed, other than all those below some count."""
    order = argsort_stable(closed_itemsets.group_ids, -closed_itemsets.counts)
    actual = rank_by_count(closed_itemsets.counts[order], closed_itemsets.group_ids[order])
    expected = ranks.cast(pl.Int64, strict=False).fill_null(0).to_numpy()[order]
    for row in order[actual != expected][:1]:
        raise ValueError(
            f"The closed itemsets with a count of at least {closed_itemsets.counts[row]:,}"
            f"{groups.format_group(int(closed_itemsets.group_ids[row]))} do not match "
            f'"{RANK_COLUMN}". Filter after .mine.expand_itemsets(), and pass the `by=` that they '
            "were mined with."
        )


def _expand_frame(keys: tuple[str, ...], max_results: int, rows: pl.DataFrame) -> pl.DataFrame:
    groups = Groups.from_frame(rows, keys)
    rows = groups.sort_by_group(rows)
    itemset_table = ItemsetTable.from_frame(rows, groups)
    if RANK_COLUMN in rows.columns[len(keys) :]:
        _check_complete(itemset_table.itemsets, rows[RANK_COLUMN], groups)
    closed_itemsets, lengths = itemset_table.itemsets, itemset_table.itemsets.lengths
    itemset_counts, result_limit = np.zeros(len(groups), np.int64), get_result_limit(max_results)
    max_length = int(lengths.max(initial=0))
    if 2**max_length - 1 > result_limit:
        itemset_counts[closed_itemsets.group_ids[lengths.argmax()]] = 1
        raise build_result_limit_error("itemsets", itemset_counts, groups, max_results, _LIMIT_HINT)
    # Each level has the itemsets of one length; `closure_rows` are the rows of their closures.
    levels, closure_rows = [closed_itemsets.take_rows(np.empty(0, np.int64))], np.empty(0, np.int64)
    for length in range(max_length, 0, -1):
        closed_rows, remaining_capacity = (
            np.flatnonzero(lengths == length),
            result_limit - int(itemset_counts.sum()),
        )
        level, closure_rows = _build_next_level(
            itemset_table, closed_rows, length, levels[-1], closure_rows, remaining_capacity, groups
        )
        levels.append(level)
        itemset_counts += np.bincount(level.group_ids, minlength=len(groups))
        if itemset_counts.sum() > result_limit:
            raise build_result_limit_error(
                "itemsets", itemset_counts, groups, max_results, _LIMIT_HINT
            )
    item_count = sum(len(level.codes) for level in levels)
    byte_count = (
        70 * int(itemset_counts.sum())
        + (8 + get_bytes_per_item(itemset_table.vocabulary.dtype)) * item_count
    )
    check_memory(byte_count, f"{itemset_counts.sum():,} itemsets", f"{_LIMIT_HINT}.")
    itemsets = levels[0].concat_with(*levels[:0:-1])
    itemsets = itemsets.take_rows(np.lexsort((-itemsets.counts, itemsets.group_ids)))
    return prepend_group_keys(
        groups.keys,
        itemsets.group_ids,
        itemsets.to_frame(itemset_table.vocabulary, itemset_table.basket_counts),
    )


def _build_next_level(
    itemset_table: ItemsetTable,
    closed_rows: Int64Array,
    length: int,
    previous_level: ItemsetArray,
    closure_rows: Int64Array,
    remaining_capacity: int,
    groups: Groups,
) -> tuple[ItemsetArray, Int64Array]:
    """Return the `closed_rows` plus the subsets of `previous_level`, and their closure rows."""
    closed_itemsets = itemset_table.itemsets
    closed_level = closed_itemsets.take_rows(closed_rows)
    capacity = len(closed_rows) + min(len(previous_level.codes), remaining_capacity) + 1
    check_memory(
        capacity * (4 * length + 44) + 32 * len(previous_level.codes),
        "Expanding the itemsets",
        f"{_LIMIT_HINT}.",
    )
    codes, group_ids = np.empty(capacity * length, np.uint32), np.empty(capacity, np.uint32)
    codes[: len(closed_level.codes)], group_ids[: len(closed_level)] = (
        closed_level.codes,
        closed_level.group_ids,
    )
    hash_table = ItemsetHashTable.from_lists(np.arange(capacity + 1) * length, codes, group_ids)
    run_on_threads(
        insert_itemsets,
        hash_table._replace(group_ids=group_ids[: len(closed_level)]),
        cost=len(closed_level.codes),
    )
    keyed_supersets = np.column_stack(
        [previous_level.group_ids, previous_level.codes.reshape(-1, length + 1)]
    )
    parents = np.zeros(len(previous_level.codes), np.int64)
    [row_count] = run_on_threads(
        insert_parents,
        keyed_supersets,
        hash_table,
        len(closed_level),
        parents,
        cost=20 * len(parents),
    )

    candidate_closures = np.repeat(closure_rows, length + 1)
    counts = np.zeros(row_count, np.int64)
    np.maximum.at(counts, parents, closed_itemsets.counts[candidate_closures])
    best_closures = np.zeros(row_count, np.int64)
    has_max_count = closed_itemsets.counts[candidate_closures] == counts[parents]
    best_closures[parents[has_max_count]] = candidate_closures[has_max_count]
    best_closures[: len(closed_level)], counts[: len(closed_level)] = (
        closed_rows,
        closed_level.counts,
    )
    level = ItemsetArray(
        hash_table.offsets[: row_count + 1],
        codes[: row_count * length],
        counts,
        group_ids[:row_count],
    )

    # An itemset's closure must be a subset of each of its closed supersets.
    unverified_indices = np.flatnonzero(
        (best_closures[parents] != candidate_closures) & (parents >= len(closed_level))
    )
    pairs = best_closures[parents[unverified_indices]], candidate_closures[unverified_indices]
    [violation_index] = run_on_threads(
        find_first_non_subset,
        closed_itemsets.offsets,
        closed_itemsets.codes,
        *pairs,
        cost=20 * len(unverified_indices),
    )
    if violation_index >= 0 and row_count < capacity:
        row = int(parents[unverified_indices[violation_index]])
        raise ValueError(
            f"The count of {level.get_items(row, itemset_table.vocabulary)}"
            f"{groups.format_group(int(level.group_ids[row]))} cannot be recovered, because a "
            'closed itemset is missing. Pass the whole result of .mine.itemsets(kind="closed").'
        )
    return level, best_closures
