"""Runs rule generation in parallel, and builds the frame of rules."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.arrays import allocate_array, gather_values
from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import get_thread_count, map_tasks, run_on_threads
from polars_mine.core.validation import check_integer, check_number
from polars_mine.kernels.itemsets.hash_table import ItemsetHashTable
from polars_mine.kernels.itemsets.lists import sum_list_lengths
from polars_mine.kernels.rules.digests import (
    DIGEST_DTYPE,
    DIGESTS_PER_TASK,
    SideIndex,
    compute_digests,
)
from polars_mine.kernels.rules.generation import (
    BUFFER_SIZES_DTYPE,
    MISSING_SIDE_DTYPE,
    RULE_DTYPE,
    RuleBuffer,
    RuleConstraints,
    RuleWorkspace,
    split_itemsets,
)
from polars_mine.kernels.runtime.intrinsics import atomic_fetch_add
from polars_mine.kernels.runtime.task_queue import (
    TaskQueue,
    allocate_padded,
    cancel_tasks,
    is_cancelled,
)
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array
from polars_mine.patterns.items import decode_items, get_bytes_per_item
from polars_mine.patterns.itemsets.itemset_array import (
    ItemsetArray,
    gather_lists,
)
from polars_mine.patterns.rules.contingency import COUNT_COLUMNS
from polars_mine.patterns.rules.rule_set import SIDES
from polars_mine.patterns.thresholds import build_result_limit_error, get_result_limit

_LIMIT_HINT = (
    "Raise `min_confidence` or `min_lift`, set `max_consequent_len`, or mine fewer itemsets"
)
_RATIO_COLUMNS = ("support", "confidence", "lift")
_ITEMSETS_PER_TASK = 2000
_RULES_PER_TASK = 2**15
_BYTES_PER_RULE = 100  # in the result frame, excluding items
_BYTES_PER_MISSING_ITEM = 60  # per item of a side that must still be counted, including indexes


class GeneratedRules(NamedTuple):
    rules: UInt32Array  # shape (3, rule_count): the table rows of itemset, antecedent, consequent
    missing_sides: ItemsetArray  # not in the table, and uncounted; their rules are omitted


def check_rule_options(
    min_confidence: float, min_lift: float | None, max_consequent_len: int | None
) -> None:
    check_number(
        "min_confidence", min_confidence, minimum=0, maximum=1, error_hint="It is a fraction."
    )
    check_number("min_lift", min_lift, minimum=0, optional=True)
    check_integer("max_consequent_len", max_consequent_len, optional=True)


def check_rule_count(rule_counts: Float64Array, groups: Groups, max_results: int) -> None:
    """Raise `LimitError` if the `rule_counts` of all groups exceed `max_results`."""
    if rule_counts.sum() > get_result_limit(max_results):
        raise build_result_limit_error("rules", rule_counts, groups, max_results, _LIMIT_HINT)


def build_side_index(table: ItemsetHashTable, counts: Int64Array) -> SideIndex:
    """Return the index in which `generate_rules` finds the itemsets of `table`."""
    arrays = (allocate_array(len(counts), dtype) for dtype in (np.uint64, DIGEST_DTYPE))
    index, task_count = SideIndex(table, *arrays), -(-len(counts) // DIGESTS_PER_TASK)
    run_on_threads(compute_digests, index, counts, task_count=task_count, cost=len(table.items))
    return index


def generate_rules(
    index: SideIndex,
    constraints: RuleConstraints,
    rows: Int64Array,
    groups: Groups,
    max_results: int,
) -> GeneratedRules:
    """Generate the rules of the itemsets at `rows` of `index.table`, in the order of `rows`."""
    table = index.table
    max_length = int(np.diff(table.offsets).max(initial=0)) + 1
    result_count, max_count = np.zeros(1, np.int64), get_result_limit(max_results)
    missing_item_count = np.zeros(1, np.int64)

    def fill_buffers(rows: Int64Array, task_queue: TaskQueue) -> list[RuleBuffer]:
        workspace = RuleWorkspace(
            allocate_padded(max_length, np.bool_), allocate_padded(max_length, np.int64)
        )
        buffers, capacity = [], 4 * len(rows) + max_length
        while len(rows) and not is_cancelled(task_queue):
            check_memory(
                _BYTES_PER_RULE * result_count[0],
                f"{result_count[0]:,} rules or more",
                f"{_LIMIT_HINT}.",
            )
            missing_sides = (
                allocate_array(capacity // 8 + 1, MISSING_SIDE_DTYPE),
                allocate_array(capacity, np.uint32),
            )
            buffers.append(
                RuleBuffer(
                    allocate_padded(1, BUFFER_SIZES_DTYPE),
                    allocate_array(capacity, RULE_DTYPE),
                    *missing_sides,
                )
            )
            rows = rows[
                split_itemsets(index, constraints, rows, workspace, buffers[-1], task_queue) :
            ]
            capacity *= 2
            atomic_fetch_add(missing_item_count, 0, buffers[-1].sizes[0].item_count)
            byte_count = _BYTES_PER_MISSING_ITEM * missing_item_count[0]
            check_memory(byte_count, "Counting the sides of the rules", f"{_LIMIT_HINT}.")
            new_count = buffers[-1].sizes[0].rule_count + buffers[-1].sizes[0].side_count // 4
            if atomic_fetch_add(result_count, 0, new_count) + new_count > max_count:
                cancel_tasks(task_queue)
        return buffers

    row_chunks = np.array_split(
        rows, min(len(rows) // _ITEMSETS_PER_TASK + 1, 16 * get_thread_count())
    )
    task_buffers = map_tasks(fill_buffers, row_chunks, cost=len(rows) * 2.0 ** min(max_length, 40))
    buffers = [buffer for buffers in task_buffers for buffer in buffers]
    rule_chunks = [
        buffer.rules[: buffer.sizes[0].rule_count].view(np.uint32).reshape(-1, 3).T
        for buffer in buffers
    ]
    if result_count[0] > max_count:
        counts = (
            np.bincount(table.group_ids[chunk[0]], minlength=len(groups)) for chunk in rule_chunks
        )
        raise build_result_limit_error(
            "rules", reduce(np.add, counts), groups, max_results, _LIMIT_HINT
        )
    rule_count = sum(chunk.shape[1] for chunk in rule_chunks)
    rules = allocate_array(3 * rule_count, np.uint32).reshape(3, -1)
    np.concatenate([rules[:, :0], *rule_chunks], axis=1, out=rules)
    empty_itemsets = ItemsetArray(
        np.zeros(1, np.int64), table.items[:0], constraints.counts[:0], table.group_ids[:0]
    )
    return GeneratedRules(
        rules,
        empty_itemsets.concat_with(
            *(_get_missing_sides(buffer) for buffer in buffers if buffer.sizes[0].side_count)
        ),
    )


def _get_missing_sides(buffer: RuleBuffer) -> ItemsetArray:
    missing_sides = buffer.missing_sides[: buffer.sizes[0].side_count]
    offsets, zero_counts = (
        np.concatenate([[0], missing_sides["end"]]),
        np.zeros(len(missing_sides), np.int64),
    )
    return ItemsetArray(
        offsets,
        buffer.missing_items[: offsets[-1]],
        zero_counts,
        missing_sides["group"].astype(np.uint32),
    )


def build_rule_schema(item_dtype: pl.DataType) -> dict[str, pl.DataType]:
    return {
        **dict.fromkeys(SIDES, pl.List(item_dtype)),
        **dict.fromkeys(COUNT_COLUMNS, pl.Int64()),
        **dict.fromkeys(_RATIO_COLUMNS, pl.Float64()),
    }


def build_rule_frame(
    rules: UInt32Array, itemsets: ItemsetArray, vocabulary: pl.Series, totals: Int64Array
) -> tuple[pl.DataFrame, UInt32Array]:
    """Return the result frame for `GeneratedRules.rules`, and the group id of each rule."""
    itemset_rows, antecedent_rows, consequent_rows = rules
    item_count = sum_list_lengths(itemsets.offsets, np.ascontiguousarray(itemset_rows, np.uint32))
    byte_count = (
        _BYTES_PER_RULE * len(itemset_rows)
        + (4 + get_bytes_per_item(vocabulary.dtype)) * item_count
    )
    check_memory(byte_count, f"{len(itemset_rows):,} rules", f"{_LIMIT_HINT}.")
    sides = {
        name: decode_items(*gather_lists(itemsets.offsets, itemsets.codes, rows), vocabulary)
        for name, rows in zip(SIDES, (antecedent_rows, consequent_rows))
    }
    group_ids = gather_values(itemsets.group_ids, itemset_rows)
    counts = [allocate_array(len(itemset_rows), np.int64) for _ in COUNT_COLUMNS]
    ratios = [allocate_array(len(itemset_rows), np.float64) for _ in _RATIO_COLUMNS]

    def compute_chunk(start: int, task_queue: TaskQueue) -> None:
        chunk = slice(start, start + _RULES_PER_TASK)
        count, antecedent_count, consequent_count, basket_count = (array[chunk] for array in counts)
        support, confidence, lift = (array[chunk] for array in ratios)
        for rows, output in zip(rules, (count, antecedent_count, consequent_count)):
            itemsets.counts.take(rows[chunk], out=output, mode="wrap")
        basket_count[:] = totals[0] if len(totals) == 1 else totals[group_ids[chunk]]
        float_count, float_total = count.astype(float), basket_count.astype(float)
        np.divide(float_count, float_total, support)
        np.divide(float_count, antecedent_count, confidence)
        np.multiply(float_count, float_total, lift)
        lift /= np.multiply(antecedent_count, consequent_count, dtype=float)

    map_tasks(compute_chunk, range(0, len(group_ids), _RULES_PER_TASK), cost=4 * len(group_ids))
    columns = dict(zip((*COUNT_COLUMNS, *_RATIO_COLUMNS), (*counts, *ratios)))
    return pl.DataFrame(sides | columns), group_ids
