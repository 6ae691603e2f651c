"""Finds the first rule of a rule list that each row satisfies."""

from typing import NamedTuple

from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.types import Int32Array, Int64Array


class RuleArrays(NamedTuple):
    """Condition `i` requires `lower[i] < keys[feature[i], row] <= upper[i]`."""

    offsets: Int64Array  # rule r has the conditions offsets[r]:offsets[r + 1]
    feature: Int64Array
    lower: Int64Array
    upper: Int64Array


@kernel_no_alloc
def find_first_rules(rules: RuleArrays, keys: Int32Array, rule_indices: Int64Array) -> None:
    """Advance each of `rule_indices` to the first rule that its row satisfies; -1 stays -1.

    `keys` has shape (features, rows). Each rule list must end with a rule without conditions.
    """
    for row in range(len(rule_indices)):
        rule = rule_indices[row]
        if rule < 0:
            continue
        condition = rules.offsets[rule]
        while condition < rules.offsets[rule + 1]:
            key = keys[rules.feature[condition], row]
            if rules.lower[condition] < key <= rules.upper[condition]:
                condition += 1
            else:
                rule += 1
                condition = rules.offsets[rule]
        rule_indices[row] = rule
