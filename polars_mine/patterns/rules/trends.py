"""The verb `compare_rules`, which tests how the confidence of rules changes between periods."""

from collections.abc import Callable
from typing import Literal

import polars as pl

from polars_mine.core.columns import (
    ColumnNames,
    check_name_conflicts,
    make_unique_name,
    require_column,
    resolve_keys,
    select_column,
)
from polars_mine.core.interop import FrameLike
from polars_mine.core.validation import check_choice
from polars_mine.kernels.rules.hypergeometric import UPPER_TAIL
from polars_mine.patterns.rules.contingency import ContingencyTable
from polars_mine.patterns.rules.rule_set import check_rules
from polars_mine.patterns.rules.scoring import build_recount_plan
from polars_mine.patterns.support_counting import to_lazy_frame

# Each function takes ascending p-values, their 1-based ranks and the number of tests.
_ADJUSTMENTS: dict[str, Callable[[pl.Expr, pl.Expr, pl.Expr], pl.Expr]] = {
    "holm": lambda p_value, rank, test_count: (p_value * (test_count - rank + 1)).cum_max(),
    "bonferroni": lambda p_value, rank, test_count: p_value * test_count,
    "bh": lambda p_value, rank, test_count: (p_value * test_count / rank).cum_min(reverse=True),
    "none": lambda p_value, rank, test_count: p_value,
}
_OUTPUT_COLUMNS = ("confidence_change", "p_value")


def compare_rules(
    frame: pl.LazyFrame,
    rules: FrameLike,
    items: str | None = None,
    *,
    period: str,
    baseline: Literal["previous", "first"] = "previous",
    correction: Literal["holm", "bonferroni", "bh", "none"] = "holm",
    weight: str | None = None,
    taxonomy: FrameLike | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Find rising and fading rules: recount them in each period, and test each change.

    Parameters
    ----------
    rules
        A frame with `antecedent` and `consequent`, best mined on all periods together.
    items, weight, taxonomy
        How to read the baskets, as for `itemsets`. They are read in batches.
    period
        The column of periods, such as months, which are taken in ascending order. Baskets with a
        missing period are excluded.
    baseline
        Compare each period with the "previous" one or with the "first".
    correction
        The multiple-testing correction over all rules and periods of a group: "holm", "bonferroni",
        "bh" (Benjamini-Hochberg) or "none".
    by
        Columns whose groups are compared separately, with the rules as in `score_rules`.

    Returns
    -------
    One row per period and rule: the `by` columns, `period`, the columns of `score_rules`,
    `confidence_change` and the corrected `p_value` of Fisher's exact test, with its smaller tail
    doubled. The last two are null in the first period, and if either period lacks the antecedent.

    Examples
    --------
    >>> rules = pl.DataFrame({"antecedent": [["tea"]], "consequent": [["milk"]]})
    >>> carts = pl.DataFrame({"month": [6, 7] * 5, "items": [["tea", "milk"], ["tea"]] * 5})
    >>> trends = carts.mine.compare_rules(rules, period="month")
    >>> trends.select("month", "confidence", "confidence_change", "p_value")
    shape: (2, 4)
    ┌───────┬────────────┬───────────────────┬──────────┐
    │ month ┆ confidence ┆ confidence_change ┆ p_value  │
    │ ---   ┆ ---        ┆ ---               ┆ ---      │
    │ i64   ┆ f64        ┆ f64               ┆ f64      │
    ╞═══════╪════════════╪═══════════════════╪══════════╡
    │ 6     ┆ 1.0        ┆ null              ┆ null     │
    │ 7     ┆ 0.0        ┆ -1.0              ┆ 0.007937 │
    └───────┴────────────┴───────────────────┴──────────┘
    """
    schema, lazy_rules = frame.collect_schema(), to_lazy_frame(rules, "rules")
    rule_schema, keys = lazy_rules.collect_schema(), resolve_keys(schema, by)
    period_dtype = require_column(schema, period, "period")
    if period in keys or period_dtype.is_nested():
        raise ValueError(
            f'`period` needs a column of sortable values that is not in `by`; got "{period}".'
        )
    if period in rule_schema:
        raise ValueError(
            f'The rules have the column "{period}", but every period is compared on the same '
            "rules. Mine them on all periods together, or drop that column and any repeated rules."
        )
    check_rules(rule_schema, "compare_rules")
    check_choice("baseline", baseline, ("previous", "first"))
    check_choice("correction", correction, _ADJUSTMENTS)
    check_name_conflicts([*keys, period, *rule_schema], _OUTPUT_COLUMNS, "Use .rename()")

    periods = (
        select_column(period).fill_nan(None) if period_dtype.is_float() else select_column(period)
    )
    rule_id, *baseline_names = (
        make_unique_name([*schema, *rule_schema], name) for name in ("rule", "joint", "lhs")
    )
    key_columns = [select_column(key) for key in keys]
    scores = build_recount_plan(
        frame.filter(periods.is_not_null()),
        lazy_rules.with_row_index(rule_id),
        items,
        weight,
        taxonomy,
        (*keys, period),
        "compare_rules",
    )
    joint, lhs = (pl.col(name).cast(pl.Float64) for name in ("count", "antecedent_count"))
    baseline_counts = (
        counts.shift() if baseline == "previous" else counts.shift().first(ignore_nulls=True)
        for counts in (joint, lhs)
    )
    is_later_period = joint.shift().is_not_null()
    scores = scores.with_columns(
        pl.when(is_later_period).then(counts).over(*key_columns, rule_id).alias(name)
        for name, counts in zip(baseline_names, baseline_counts)
    )

    baseline_joint, baseline_lhs = map(pl.col, baseline_names)
    change = (joint / lhs - baseline_joint / baseline_lhs).fill_nan(None)
    filled_joint, filled_lhs = baseline_joint.fill_null(0), baseline_lhs.fill_null(0)
    tails = (
        ContingencyTable(*counts, joint + filled_joint, lhs + filled_lhs).compute_hypergeometric(
            UPPER_TAIL
        )
        for counts in ((joint, lhs), (filled_joint, filled_lhs))
    )
    p_values = pl.when(change.is_not_null()).then((2 * pl.min_horizontal(tails)).clip(0, 1))
    p_value = pl.col("p_value")
    ranks, test_count = p_value.cum_count().cast(pl.Float64), p_value.count().cast(pl.Float64)
    adjusted_p_values = _ADJUSTMENTS[correction](p_value, ranks, test_count).clip(0, 1)
    return (
        scores.with_columns(confidence_change=change, p_value=p_values)
        .with_columns(p_value=adjusted_p_values.over(key_columns or None, order_by="p_value"))
        .drop(rule_id, *baseline_names)
    )
