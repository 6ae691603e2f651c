"""The verb `prune_rules`, and its corrections for multiple testing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_mine.core.columns import ColumnNames, make_unique_name, resolve_keys
from polars_mine.core.interop import FrameLike
from polars_mine.core.lazy import add_columns
from polars_mine.core.validation import (
    check_boolean,
    check_choice,
    check_integer,
    check_number,
    check_option_applies,
)
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, NamedArrays, UInt32Array
from polars_mine.patterns.rules.contingency import (
    COUNT_COLUMNS,
    RuleCounts,
    check_count_dtypes,
    compute_hypergeometric,
)
from polars_mine.patterns.rules.redundancy import find_productive_rules, find_redundant_rules
from polars_mine.patterns.rules.rule_set import SIDES, RuleSet, check_rules
from polars_mine.patterns.support_counting import (
    BasketSource,
    build_basket_mismatch_error,
    check_baskets_given,
)

PRUNING_METHODS = ("redundant", "significant", "productive")
_CHECKED_RULE_COUNT = 64

# Each function takes p-values, their 1-based ranks within the group, the number of tests and
# `alpha`, as arrays or expressions, and returns whether each p-value is within its threshold.
CORRECTIONS: dict[str, Callable[[Any, Any, Any, float], Any]] = {
    "holm": lambda p_value, rank, test_count, alpha: p_value * (test_count - rank + 1) <= alpha,
    "bonferroni": lambda p_value, rank, test_count, alpha: p_value * test_count <= alpha,
    "bh": lambda p_value, rank, test_count, alpha: p_value * test_count <= alpha * rank,
    "none": lambda p_value, rank, test_count, alpha: p_value <= alpha,
}


def prune_rules(
    frame: pl.LazyFrame,
    method: Literal["redundant", "significant", "productive"] = "redundant",
    *,
    baskets: FrameLike | None = None,
    items: str | None = None,
    weight: str | None = None,
    taxonomy: FrameLike | None = None,
    alpha: float = 0.05,
    correction: Literal["holm", "bonferroni", "bh", "none"] = "holm",
    n_tests: int | None = None,
    both_sides: bool = False,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Remove redundant, insignificant or unproductive rules.

    Parameters
    ----------
    method
        "redundant" drops a rule if another in the frame has the same consequent, a proper subset of
        its antecedent, and at least its confidence. "significant" keeps a rule whose sides are
        positively associated by Fisher's one-sided exact test. "productive" keeps a rule if every
        antecedent item passes that test among the baskets that contain the other items.
    baskets
        The baskets that were mined, for counts that the rules lack, as they usually do for
        "productive". To test rules on other baskets, recount them with `score_rules` first.
    items, weight, taxonomy
        How to read `baskets`, as for `itemsets`.
    alpha
        The significance level, for "significant" and "productive".
    correction
        The multiple-testing correction: "holm", "bonferroni", "bh" (Benjamini-Hochberg) or "none".
    n_tests
        The number of tests in each group; by default, its number of rules. Pass the number of
        candidate rules to correct for those that mining has already dropped.
    both_sides
        Under "productive", also test each consequent item. This drops a => {b, c} where c is
        frequent but independent.
    by
        The columns that the rules were grouped by. Each group is pruned independently.

    Returns
    -------
    The rules that pass, in their order and with all their columns. A null side or a null count
    raises an error.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": [["tea", "milk", "jam"], ["tea", "milk"], ["jam"]]})
    >>> rules = carts.mine.rules(min_count=1, consequent="milk")
    >>> rules.mine.prune_rules("redundant").select("antecedent", "consequent", "confidence")
    shape: (2, 3)
    ┌────────────┬────────────┬────────────┐
    │ antecedent ┆ consequent ┆ confidence │
    │ ---        ┆ ---        ┆ ---        │
    │ list[str]  ┆ list[str]  ┆ f64        │
    ╞════════════╪════════════╪════════════╡
    │ ["tea"]    ┆ ["milk"]   ┆ 1.0        │
    │ ["jam"]    ┆ ["milk"]   ┆ 0.5        │
    └────────────┴────────────┴────────────┘
    """
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    check_baskets_given(baskets, items, weight, taxonomy)
    check_choice("method", method, PRUNING_METHODS)
    check_choice("correction", correction, CORRECTIONS)
    check_number("alpha", alpha, above=0, maximum=1, error_hint="It is a fraction, so 5% is 0.05.")
    check_integer("n_tests", n_tests, optional=True)
    check_boolean("both_sides", both_sides)
    is_test, requires = method != "redundant", 'method="significant" or "productive"'
    check_option_applies("alpha", alpha, default=0.05, applies=is_test, requires=requires)
    check_option_applies(
        "correction", correction, default="holm", applies=is_test, requires=requires
    )
    is_corrected = is_test and correction != "none"
    requires += ', and a `correction` other than "none"'
    check_option_applies("n_tests", n_tests, applies=is_corrected, requires=requires)
    is_productive, requires = method == "productive", 'method="productive"'
    check_option_applies(
        "both_sides", both_sides, default=False, applies=is_productive, requires=requires
    )
    item_dtype = check_rules(schema, "prune_rules")
    source = None
    if baskets is not None:
        source = BasketSource.from_frame(
            baskets, items, weight, taxonomy, keys, schema, item_dtype, "prune_rules"
        )
    count_names = [name for name in COUNT_COLUMNS if name in schema]
    check_count_dtypes(schema, count_names, "prune_rules")
    if len(count_names) < len(COUNT_COLUMNS) and source is None:
        raise ValueError(
            f"`prune_rules` needs the columns {list(COUNT_COLUMNS)}; got {schema.names()}. "
            "Keep them, or pass the baskets that were mined as `baskets=`."
        )
    mask_name = make_unique_name(schema, "keep_mask")
    pruner = _RulePruner(
        method, source, float(alpha), correction, n_tests, both_sides, keys, mask_name
    )
    with_mask = add_columns(
        frame,
        "prune_rules",
        (*keys, *SIDES, *count_names),
        pruner,
        {mask_name: pl.Boolean},
        by=keys,
    )
    return with_mask.filter(mask_name).drop(mask_name)


def _check_mined_baskets(source: BasketSource, rules: RuleSet, counts: RuleCounts) -> None:
    """Recount a sample of consequents, and raise if `source` is not the mined data."""
    rows = np.arange(0, len(counts.rhs), len(counts.rhs) // _CHECKED_RULE_COUNT + 1)
    consequents, totals = rules.consequents.take_rows(rows), rules.get_group_values(counts.total)
    actual_counts = source.count_in_mined_baskets(
        consequents, rules.vocabulary, rules.groups, totals
    )
    for row in rows[actual_counts != counts.rhs[rows]][:1]:
        raise build_basket_mismatch_error(
            f"the counts of {rules.format_rule(int(row))} do not match them"
        )


@dataclass(frozen=True)
class _RulePruner:
    """The validated options of `prune_rules`. Calling it returns the Boolean column `mask_name`."""

    method: str
    source: BasketSource | None
    alpha: float
    correction: str
    n_tests: int | None
    both_sides: bool
    by: tuple[str, ...]
    mask_name: str

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        rules = RuleSet.from_frame(frame, self.by)
        counts = self._get_counts(frame, rules)
        if self.method == "redundant":
            keep_mask = ~find_redundant_rules(rules, counts)
        elif self.method == "significant":
            keep_mask = self._apply_correction(
                rules, rules.group_ids, compute_hypergeometric(*counts)
            )
        else:
            keep_mask = self._select_productive(rules, counts)
        return pl.DataFrame({self.mask_name: keep_mask})

    def _select_productive(self, rules: RuleSet, counts: RuleCounts) -> BoolArray:
        max_p_values = np.zeros(len(counts.joint))

        def is_accepted(rows: UInt32Array, p_values: Float64Array) -> BoolArray:
            return self._apply_correction(
                rules, rules.group_ids[rows], np.maximum(p_values, max_p_values[rows])
            )

        rows, p_values = find_productive_rules(rules, counts, self.source, self.alpha, is_accepted)
        if self.both_sides:
            max_p_values.fill(np.inf)
            max_p_values[rows] = p_values
            rows, _ = find_productive_rules(
                rules.swap_sides(), counts.swap_sides(), self.source, self.alpha, is_accepted
            )
        keep_mask = np.zeros(len(max_p_values), np.bool_)
        keep_mask[rows] = True
        return keep_mask

    def _get_counts(self, frame: pl.DataFrame, rules: RuleSet) -> RuleCounts:
        if self.source is not None and not set(COUNT_COLUMNS) <= set(frame.columns):
            recount = self.source.count_supports(
                rules.collect_itemsets(), rules.vocabulary, rules.groups.keys
            )
            joint_counts, lhs_counts, rhs_counts = recount.counts.reshape(3, frame.height)
            return RuleCounts(
                joint_counts, lhs_counts, rhs_counts, recount.basket_counts[rules.group_ids]
            )
        counts = RuleCounts.from_frame(frame)
        if self.source is not None and self.method != "productive":
            _check_mined_baskets(self.source, rules, counts)
        return counts

    def _apply_correction(
        self, rules: RuleSet, group_ids: UInt32Array, p_values: Float64Array
    ) -> BoolArray:
        """Return a mask of the `p_values` that pass `correction`. Omitted rules count as failed."""
        rule_counts = rules.groups.sizes
        if self.n_tests is not None and self.n_tests < rule_counts.max(initial=0):
            raise ValueError(
                f"`n_tests` must be at least the {rule_counts.max():,} rules"
                f"{rules.groups.format_group(int(rule_counts.argmax()))}; got {self.n_tests}."
            )
        test_counts = (
            rule_counts if self.n_tests is None else np.full(len(rule_counts), self.n_tests)
        )
        is_significant, rows = CORRECTIONS[self.correction], np.flatnonzero(p_values <= self.alpha)
        candidate_p_values, candidate_groups = p_values[rows], group_ids[rows]
        # Sort only the p-values that fail at rank 1 and pass at their group's last rank.
        test_count, last_ranks = (
            test_counts[candidate_groups],
            np.bincount(candidate_groups)[candidate_groups],
        )
        always_passes = is_significant(candidate_p_values, 1, test_count, self.alpha)
        undecided_indices = np.flatnonzero(
            is_significant(candidate_p_values, last_ranks, test_count, self.alpha) & ~always_passes
        )
        rank_offsets = np.bincount(candidate_groups[always_passes], minlength=len(rule_counts))[
            candidate_groups[undecided_indices]
        ]
        columns: NamedArrays = {
            "row": rows,
            "group": candidate_groups,
            "p_value": candidate_p_values,
            "test_count": test_count,
        }
        tests = pl.DataFrame({name: values[undecided_indices] for name, values in columns.items()})
        rank = pl.col("rank_offset") + pl.col("p_value").cum_count()
        is_below_threshold = is_significant(
            pl.col("p_value"), rank, pl.col("test_count"), self.alpha
        )
        # Benjamini-Hochberg is a step-up procedure, and Holm is a step-down procedure.
        passes = (
            is_below_threshold.cum_max(reverse=True)
            if self.correction == "bh"
            else is_below_threshold.cum_min()
        )
        accepted_tests = (
            tests.with_columns(rank_offset=rank_offsets)
            .sort("p_value")
            .filter(passes.over("group"))
        )
        keep_mask = np.zeros(len(p_values), np.bool_)
        keep_mask[rows[always_passes]] = keep_mask[accepted_tests["row"].to_numpy()] = True
        return keep_mask
