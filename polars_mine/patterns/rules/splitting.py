"""Splits itemsets into rules, and counts the sides that are not among those itemsets."""

from dataclasses import dataclass, replace

import polars as pl

from polars_mine.core.groups import Groups
from polars_mine.kernels.itemsets.hash_table import ItemsetHashTable
from polars_mine.kernels.rules.generation import RuleConstraints
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray
from polars_mine.patterns.itemsets.source import TransactionSource
from polars_mine.patterns.rules.count_bound import compute_rule_count_bounds
from polars_mine.patterns.rules.generation import build_side_index, check_rule_count, generate_rules


@dataclass
class ItemsetSplitter:
    """Generates rules from `itemsets`. Counted sides are appended, so row indices stay valid."""

    itemsets: ItemsetArray
    hash_table: ItemsetHashTable
    vocabulary: pl.Series
    groups: Groups
    transactions: TransactionSource | None  # without them, a missing side is an error
    max_results: int

    def __post_init__(self) -> None:
        self._side_index = build_side_index(self.hash_table, self.itemsets.counts)

    def split_itemsets(self, rows: Int64Array, constraints: RuleConstraints) -> UInt32Array:
        """Return the rules of the itemsets at `rows`, as `GeneratedRules.rules`."""
        is_first_pass = True
        while True:
            constraints = constraints._replace(counts=self.itemsets.counts)
            rules, missing_sides = generate_rules(
                self._side_index, constraints, rows, self.groups, self.max_results
            )
            if not len(missing_sides):
                return rules
            if self.transactions is None:
                raise self._build_missing_side_error(missing_sides)
            if is_first_pass:  # check `max_results` before counting the missing sides
                rule_counts = compute_rule_count_bounds(
                    self.transactions, self.itemsets, rows, constraints
                )
                check_rule_count(rule_counts, self.groups, self.max_results)
            missing_sides, is_first_pass = missing_sides.drop_duplicates(), False
            self.itemsets = self.itemsets.concat_with(
                replace(missing_sides, counts=self.transactions.count_supports(missing_sides))
            )
            self.hash_table = self.itemsets.build_hash_table()[0]
            self._side_index = build_side_index(self.hash_table, self.itemsets.counts)

    def _build_missing_side_error(self, missing_sides: ItemsetArray) -> ValueError:
        return ValueError(
            f"A rule needs the count of {missing_sides.get_items(0, self.vocabulary)}"
            f"{self.groups.format_group(int(missing_sides.group_ids[0]))}, which is not among "
            "these itemsets. Filter after .mine.rules() rather than before it, or call "
            ".mine.rules() on the baskets with the same options. For closed itemsets, call "
            ".mine.expand_itemsets() first."
        )
