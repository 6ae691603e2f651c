"""Parses a frame of rules into CSR arrays, and indexes the rules by consequent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.arrays import argsort_stable, compute_offsets, flatten_lists
from polars_mine.core.encoding import encode_values
from polars_mine.core.groups import Groups
from polars_mine.core.parallel import map_tasks, run_on_threads, use_single_thread
from polars_mine.kernels.itemsets.hash_table import ItemsetHashTable, insert_itemsets
from polars_mine.kernels.itemsets.lists import sort_unique_lists
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.patterns.items import get_item_dtype
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray, union_itemsets
from polars_mine.patterns.support_counting import ItemsetIndex, resolve_common_item_dtype

_RULES_PER_HASH_TABLE = 2**14


@dataclass(frozen=True)
class RulesByConsequent:
    """Rules sorted into classes that share a group and a consequent, and hashed by antecedent.

    Rules are compared only within a class, so each hash table covers a few whole classes and fits
    in the CPU cache. A rule index is a position in this order.
    """

    rows: UInt32Array  # the frame row of each rule index
    antecedents: ItemsetArray  # `group_ids` holds the class of each rule
    hash_tables: list[
        tuple[slice, ItemsetHashTable]
    ]  # a range of rule indices and its table, whose rows start at 0

    @classmethod
    def from_sides(
        cls, antecedents: ItemsetArray, consequents: ItemsetArray, group_count: int, code_count: int
    ) -> tuple[Self, int]:
        """Return the index, and the first row that duplicates an earlier rule (-1 if none)."""
        class_ids = ItemsetIndex.from_itemsets(consequents, group_count, code_count).node_ids
        class_offsets = compute_offsets(np.bincount(class_ids))
        rows = argsort_stable(class_ids)
        sorted_antecedents = replace(antecedents, group_ids=class_ids).take_rows(rows)
        boundaries = class_offsets[
            np.searchsorted(class_offsets, np.arange(0, len(rows), _RULES_PER_HASH_TABLE))
        ]
        tables = []
        for start, stop in pairwise(np.union1d(boundaries, class_offsets[-1:]).tolist()):
            local_class_ids = (
                sorted_antecedents.group_ids[start:stop] - sorted_antecedents.group_ids[start]
            )
            table = ItemsetHashTable.from_lists(
                sorted_antecedents.offsets[start : stop + 1],
                sorted_antecedents.codes,
                local_class_ids,
            )
            tables.append((slice(start, stop), table))
        by_consequent = cls(rows, sorted_antecedents, tables)
        duplicate_indices = by_consequent.map_tables(
            lambda _, table, task_queue: insert_itemsets(table, task_queue)
        )
        duplicate_rows = (
            int(rows[rule_range][index])
            for (rule_range, _), index in zip(tables, duplicate_indices)
            if index >= 0
        )
        return by_consequent, min(duplicate_rows, default=-1)

    def map_tables[R](self, callback: Callable[[slice, ItemsetHashTable, TaskQueue], R]) -> list[R]:
        """Call `callback(rule_range, table, task_queue)` for each hash table, in parallel."""

        def run_task(entry: tuple[slice, ItemsetHashTable], task_queue: TaskQueue) -> R:
            with use_single_thread():
                return callback(*entry, task_queue)

        return map_tasks(run_task, self.hash_tables, cost=20 * len(self.antecedents.codes))


SIDES = ("antecedent", "consequent")


def check_rules(schema: pl.Schema, verb: str, numeric_columns: tuple[str, ...] = ()) -> pl.DataType:
    """Check that `schema` has both sides and `numeric_columns`, and return the item dtype."""
    if missing_columns := [name for name in (*SIDES, *numeric_columns) if name not in schema]:
        raise ValueError(
            f"`{verb}` needs rules with the columns {missing_columns}; got {schema.names()}. "
            "Pass the result of .mine.rules() or .mine.score_rules()."
        )
    lhs_dtype, rhs_dtype = (get_item_dtype(schema[side], side, verb) for side in SIDES)
    return resolve_common_item_dtype(lhs_dtype, rhs_dtype, "the antecedents and the consequents")


def _normalize_side(
    offsets: Int64Array, codes: UInt32Array, group_ids: UInt32Array, null_code: int
) -> ItemsetArray:
    # Mined sides are already sorted and unique. Checking that is ten times faster than sorting.
    is_ascending = np.ones(len(codes) + 1, np.bool_)
    np.less(codes[:-1], codes[1:], out=is_ascending[1:-1])
    is_ascending[offsets] = True
    if not is_ascending.all() or codes.max(initial=0) == null_code:
        run_on_threads(sort_unique_lists, offsets, codes, null_code, cost=len(codes))
    return ItemsetArray(
        offsets, codes[: offsets[-1]], np.zeros(len(group_ids), np.int64), group_ids
    )


def _get_row_group_ids(groups: Groups) -> UInt32Array:
    group_ids = np.empty(groups.row_count, np.uint32)
    group_ids[groups.row_indices] = groups.ids
    return group_ids


def parse_itemsets(
    frame: pl.DataFrame, by: tuple[str, ...]
) -> tuple[ItemsetArray, pl.Series, Groups]:
    """Return the column "itemset" in frame order, its vocabulary and the groups."""
    groups, (offsets, items) = Groups.from_frame(frame, by), flatten_lists(frame["itemset"])
    codes, vocabulary = encode_values(items)
    codes = np.require(codes, requirements="W")
    itemsets = _normalize_side(offsets, codes, _get_row_group_ids(groups), len(vocabulary))
    if not itemsets.lengths.all():
        raise ValueError("Every `itemset` needs an item, but one is null or empty. Filter it out.")
    if (row := itemsets.build_hash_table()[1]) >= 0:
        raise ValueError(
            f"The itemsets repeat {itemsets.get_items(row, vocabulary)}"
            f"{groups.format_group(int(itemsets.group_ids[row]))}, so they come from several "
            "groups. Pass the same `by=` that they were mined with."
        )
    return itemsets, vocabulary, groups


@dataclass(frozen=True)
class RuleSet:
    """Rules in frame order. The `counts` of the sides are zero."""

    antecedents: ItemsetArray
    consequents: ItemsetArray
    vocabulary: pl.Series
    groups: Groups
    by_consequent: RulesByConsequent

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, by: tuple[str, ...]) -> Self:
        """Parse `frame`. Raise if a group has duplicate rules or several `n_baskets` values."""
        groups = Groups.from_frame(frame, by)
        group_ids = _get_row_group_ids(groups)
        (lhs_offsets, lhs_items), (rhs_offsets, rhs_items) = (
            flatten_lists(frame[side]) for side in SIDES
        )
        dtype = resolve_common_item_dtype(
            lhs_items.dtype, rhs_items.dtype, "the antecedents and the consequents"
        )
        codes, vocabulary = encode_values(pl.concat([lhs_items.cast(dtype), rhs_items.cast(dtype)]))
        codes, null_code = np.require(codes, requirements="W"), len(vocabulary)
        antecedents = _normalize_side(lhs_offsets, codes[: len(lhs_items)], group_ids, null_code)
        consequents = _normalize_side(rhs_offsets, codes[len(lhs_items) :], group_ids, null_code)
        if not (antecedents.lengths.all() and consequents.lengths.all()):
            raise ValueError(
                "Every rule needs an item on each side, but some side is null or empty. "
                "Filter those rows out."
            )
        rules = cls._from_sides(antecedents, consequents, vocabulary, groups)
        if "n_baskets" in frame:
            totals = frame["n_baskets"].cast(pl.Int64, strict=False).fill_null(0).to_numpy()
            for row in np.flatnonzero(rules.get_group_values(totals)[group_ids] != totals)[:1]:
                raise rules._make_mixed_groups_error("differ in `n_baskets`", int(row))
        return rules

    @classmethod
    def _from_sides(
        cls,
        antecedents: ItemsetArray,
        consequents: ItemsetArray,
        vocabulary: pl.Series,
        groups: Groups,
    ) -> Self:
        by_consequent, duplicate_row = RulesByConsequent.from_sides(
            antecedents, consequents, len(groups), len(vocabulary) + 1
        )
        rules = cls(antecedents, consequents, vocabulary, groups, by_consequent)
        if duplicate_row >= 0:
            raise rules._make_mixed_groups_error(
                f"repeat {rules.format_rule(duplicate_row)}", duplicate_row
            )
        return rules

    def swap_sides(self) -> Self:
        """Return the rules with antecedent and consequent exchanged."""
        return self._from_sides(self.consequents, self.antecedents, self.vocabulary, self.groups)

    @property
    def group_ids(self) -> UInt32Array:
        return self.antecedents.group_ids

    def get_group_values(self, values: NDArray[Any]) -> Int64Array:
        """Return, for each group, the element of `values` at its first rule."""
        if not len(values):
            return np.zeros(len(self.groups), np.int64)
        first_rows = self.groups.row_indices[self.groups.offsets[:-1]]
        return np.asarray(values[first_rows], np.int64)

    def collect_itemsets(self) -> ItemsetArray:
        """Return the union of each rule's sides, then the antecedents, then the consequents."""
        unions = union_itemsets(self.antecedents, self.consequents)
        return unions.concat_with(self.antecedents, self.consequents)

    def format_rule(self, row: int) -> str:
        sides = (
            side.get_items(row, self.vocabulary) for side in (self.antecedents, self.consequents)
        )
        return " => ".join(map(str, sides))

    def _make_mixed_groups_error(self, problem: str, row: int) -> ValueError:
        return ValueError(
            f"The rules {problem}{self.groups.format_group(int(self.group_ids[row]))}, so they "
            "come from several groups. Pass the same `by=` that they were mined with."
        )
