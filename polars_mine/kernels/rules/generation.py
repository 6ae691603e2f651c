"""Generates association rules from itemsets (Agrawal and Srikant, 1994).

Moving an item to the consequent cannot increase the confidence, so a consequent is extended only
while its rule meets `min_confidence`. The same holds for the upper bound on lift that results from
giving the consequent the count of the whole itemset.
"""

from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.itemsets.hash_table import hash_item, prefetch_slot
from polars_mine.kernels.rules.digests import (
    SideIndex,
    compute_item_hashes,
    find_by_digest,
    prefetch_digest,
)
from polars_mine.kernels.runtime.decorators import jit_inline, kernel_no_alloc
from polars_mine.kernels.runtime.task_queue import TaskQueue, is_cancelled
from polars_mine.kernels.runtime.types import (
    BoolArray,
    Int64Array,
    RecordArray,
    UInt32Array,
    make_record_dtype,
)

RULE_DTYPE = make_record_dtype("itemset antecedent consequent", np.uint32)  # hash table rows
# A side that is not in the hash table. `end` is its end offset in `missing_items`.
MISSING_SIDE_DTYPE = make_record_dtype("group end")
BUFFER_SIZES_DTYPE = make_record_dtype("rule_count side_count item_count")
_ONE = np.uint64(1)


class RuleConstraints(NamedTuple):
    counts: Int64Array  # shape (itemset_count,)
    totals: Int64Array  # shape (group_count,): the number of baskets
    min_confidence: float
    min_lift: float
    max_consequent_length: int
    antecedent_mask: BoolArray  # shape (code_count,): whether the item is allowed on that side
    consequent_mask: BoolArray


class RuleBuffer(NamedTuple):
    sizes: RecordArray  # shape (1,): the used length of each array below
    rules: RecordArray
    missing_sides: RecordArray
    missing_items: UInt32Array


class RuleWorkspace(NamedTuple):
    """Per-thread scratch arrays of shape (max_itemset_length + 1,)."""

    in_consequent: BoolArray  # by position in the itemset
    position_stack: Int64Array  # the positions that were moved to the consequent


@jit_inline
def _append_missing_side(
    index: SideIndex, row: Any, workspace: RuleWorkspace, in_consequent: bool, buffer: RuleBuffer
) -> None:
    table, sizes = index.table, buffer.sizes[0]
    for position in range(table.offsets[row + 1] - table.offsets[row]):
        if workspace.in_consequent[position] == in_consequent:
            buffer.missing_items[sizes.item_count] = table.items[table.offsets[row] + position]
            sizes.item_count += 1
    entry = buffer.missing_sides[sizes.side_count]
    entry.group, entry.end = table.group_ids[row], sizes.item_count
    sizes.side_count += 1


@jit_inline
def _has_min_lift(
    constraints: RuleConstraints,
    group: Any,
    count: int,
    antecedent_count: int,
    consequent_count: int,
) -> bool:
    count_product = float(antecedent_count) * float(consequent_count)
    return float(count) * float(constraints.totals[group]) / count_product >= constraints.min_lift


@jit_inline
def _evaluate_rule(
    index: SideIndex,
    constraints: RuleConstraints,
    row: Any,
    workspace: RuleWorkspace,
    consequent_sums: tuple[np.uint64, np.uint64],
    buffer: RuleBuffer,
) -> bool:
    """Append the current split to `buffer` if it is a rule. Return whether to extend it.

    `consequent_sums` holds the hash and the checksum of the consequent's items.
    """
    hash_value, checksum = consequent_sums
    digests, group = index.digests, index.table.group_ids[row]
    antecedent_checksum = digests[row].checksum - np.uint64(group) - checksum
    antecedent = find_by_digest(index, group, index.hashes[row] - hash_value, antecedent_checksum)
    if antecedent < 0:
        _append_missing_side(index, np.int64(row), workspace, False, buffer)
        return False
    count, antecedent_count = digests[row].count, digests[np.uint64(antecedent)].count
    if count / antecedent_count < constraints.min_confidence:
        return False
    has_lift_limit = constraints.min_lift > 0
    if has_lift_limit and not _has_min_lift(constraints, group, count, antecedent_count, count):
        return False
    consequent = find_by_digest(index, group, hash_value, checksum)
    if consequent < 0:
        _append_missing_side(index, np.int64(row), workspace, True, buffer)
    elif not has_lift_limit or _has_min_lift(
        constraints, group, count, antecedent_count, digests[consequent].count
    ):
        rule = buffer.rules[np.uint64(buffer.sizes[0].rule_count)]
        rule.itemset, rule.antecedent, rule.consequent = row, antecedent, consequent
        buffer.sizes[0].rule_count += 1
    return True


@jit_inline
def _is_buffer_full(buffer: RuleBuffer, size: int) -> bool:
    sizes = buffer.sizes[0]
    return bool(
        sizes.rule_count == len(buffer.rules)
        or sizes.side_count == len(buffer.missing_sides)
        or sizes.item_count + size > len(buffer.missing_items)
    )


@jit_inline
def _split_itemset(
    index: SideIndex,
    constraints: RuleConstraints,
    row: Any,
    workspace: RuleWorkspace,
    buffer: RuleBuffer,
) -> bool:
    """Enumerate the consequents of `row` depth first. Return False if `buffer` is full."""
    offsets, in_consequent = index.table.offsets, workspace.in_consequent
    items = index.table.items[offsets[row] : offsets[row + _ONE]]
    max_length = min(constraints.max_consequent_length, len(items) - 1)
    hash_value, checksum, forced_count = np.uint64(0), np.uint64(0), 0
    for i in range(len(items)):
        in_consequent[i] = not constraints.antecedent_mask[items[i]]
        if in_consequent[i]:
            if not constraints.consequent_mask[items[i]]:
                return True
            item_hash, item_checksum = compute_item_hashes(items[i])
            hash_value, checksum = hash_value + item_hash, checksum + item_checksum
            forced_count += 1
    if forced_count > max_length or max_length == 0:
        return True
    # Position -1 is the split whose consequent has only the forced items.
    depth, position = 0, -1 if forced_count else 0
    while position < len(items) or depth:
        if position == len(items):
            depth -= 1
            position = workspace.position_stack[depth]
            in_consequent[position] = False
            item_hash, item_checksum = compute_item_hashes(items[position])
            hash_value, checksum = hash_value - item_hash, checksum - item_checksum
        elif position < 0 or (
            not in_consequent[position] and constraints.consequent_mask[items[position]]
        ):
            if _is_buffer_full(buffer, len(items)):
                return False
            sums = hash_value, checksum
            if position >= 0:
                item_hash, item_checksum = compute_item_hashes(items[position])
                sums, in_consequent[position] = (
                    (hash_value + item_hash, checksum + item_checksum),
                    True,
                )
            is_extensible = _evaluate_rule(index, constraints, row, workspace, sums, buffer)
            if position < 0:
                if not is_extensible or forced_count == max_length:
                    break
            elif forced_count + depth + 1 < max_length and is_extensible:
                workspace.position_stack[depth] = position
                hash_value, checksum = sums
                depth += 1
            else:
                in_consequent[position] = False
        position += 1
    return True


@jit_inline
def _prefetch_antecedents(index: SideIndex, slot_row: Any, digest_row: Any) -> None:
    """Prefetch the slots and the digests, respectively, of two rows' subsets with one item less."""
    offsets, items = index.table.offsets, index.table.items
    group, hash_value = index.table.group_ids[slot_row], index.hashes[slot_row]
    for item in items[offsets[slot_row] : offsets[slot_row + _ONE]]:
        prefetch_slot(index.table, group, hash_value - hash_item(item))
    group, hash_value = index.table.group_ids[digest_row], index.hashes[digest_row]
    for item in items[offsets[digest_row] : offsets[digest_row + _ONE]]:
        prefetch_digest(index, group, hash_value - hash_item(item))


@kernel_no_alloc
def split_itemsets(
    index: SideIndex,
    constraints: RuleConstraints,
    rows: Int64Array,
    workspace: RuleWorkspace,
    buffer: RuleBuffer,
    task_queue: TaskQueue,
) -> int:
    """Append the rules of the itemsets at `rows` to `buffer`, until it is full.

    `rows` has shape (task_size,) and indexes `index.table`. Return the number of rows completed;
    the output of an incomplete row is discarded.
    """
    sizes = buffer.sizes[0]
    for completed_count in range(len(rows)):
        _prefetch_antecedents(
            index,
            np.uint64(rows[min(completed_count + 4, len(rows) - 1)]),
            np.uint64(rows[min(completed_count + 2, len(rows) - 1)]),
        )
        saved_sizes = sizes.rule_count, sizes.side_count, sizes.item_count
        if is_cancelled(task_queue) or not _split_itemset(
            index, constraints, np.uint64(rows[completed_count]), workspace, buffer
        ):
            sizes.rule_count, sizes.side_count, sizes.item_count = saved_sizes
            return completed_count
    return len(rows)
