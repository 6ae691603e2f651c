"""The interest measures of a rule. docs/measures.md gives each formula and its range."""

from collections.abc import Callable

import polars as pl

from polars_mine.kernels.rules.hypergeometric import LOWER_TAIL, QUANTILE, UPPER_TAIL
from polars_mine.patterns.rules.contingency import ContingencyTable


def _compute_log_term(count: pl.Expr, relative_excess: pl.Expr) -> pl.Expr:
    """Return `count * log(1 + relative_excess)`, defined as 0 where `count` is 0."""
    return pl.when(count == 0).then(0.0).otherwise(count * relative_excess.log1p())


def _compute_row_divergence(table: ContingencyTable) -> pl.Expr:
    """Return the antecedent row's divergence from independence, in nats times `total`."""
    with_right = _compute_log_term(table.joint, table.determinant / (table.lhs * table.rhs))
    return with_right + _compute_log_term(
        table.lhs_only, -table.determinant / (table.lhs * table.not_rhs)
    )


def _compute_entropy(positive_count: pl.Expr, negative_count: pl.Expr) -> pl.Expr:
    return _compute_log_term(positive_count, negative_count / positive_count) + _compute_log_term(
        negative_count, positive_count / negative_count
    )


def _compute_mutual_information(table: ContingencyTable) -> pl.Expr:
    negated_table = ContingencyTable(table.rhs_only, table.not_lhs, table.rhs, table.total)
    entropies = (
        _compute_entropy(table.lhs, table.not_lhs),
        _compute_entropy(table.rhs, table.not_rhs),
    )
    return (
        _compute_row_divergence(table) + _compute_row_divergence(negated_table)
    ) / pl.min_horizontal(entropies)


def _compute_collective_strength(table: ContingencyTable) -> pl.Expr:
    expected_agreement = table.lhs * table.rhs + table.not_lhs * table.not_rhs
    expected_disagreement = table.lhs * table.not_rhs + table.not_lhs * table.rhs
    agreement, disagreement = table.joint + table.neither, table.lhs_only + table.rhs_only
    return agreement * expected_disagreement / (disagreement * expected_agreement)


def _compute_goodman_kruskal_lambda(table: ContingencyTable) -> pl.Expr:
    baseline_errors = pl.min_horizontal(table.rhs, table.not_rhs)
    conditional_errors = pl.min_horizontal(table.joint, table.lhs_only) + pl.min_horizontal(
        table.rhs_only, table.neither
    )
    return (baseline_errors - conditional_errors) / baseline_errors


def _compute_relative_linkage(table: ContingencyTable) -> pl.Expr:
    max_increase, max_decrease = (
        pl.min_horizontal(table.lhs_only, table.rhs_only),
        pl.min_horizontal(table.joint, table.neither),
    )
    max_change = pl.when(table.determinant > 0).then(max_increase).otherwise(max_decrease)
    return table.determinant.abs() / (table.determinant.abs() + table.total * max_change)


def _compute_standardized_lift(table: ContingencyTable) -> pl.Expr:
    min_joint_count = (table.lhs + table.rhs - table.total).clip(1)
    return (table.joint - min_joint_count) / (
        pl.min_horizontal(table.lhs, table.rhs) - min_joint_count
    )


def _compute_yule_coefficient(concordant: pl.Expr, discordant: pl.Expr) -> pl.Expr:
    return (concordant - discordant) / (concordant + discordant)


def _compute_zhang(table: ContingencyTable) -> pl.Expr:
    return table.determinant / pl.max_horizontal(
        table.joint * table.not_lhs, table.rhs_only * table.lhs
    )


# 0/0 evaluates to NaN here. `measures` converts it to null.
RULE_MEASURES: dict[str, Callable[[ContingencyTable], pl.Expr]] = {
    "support": lambda table: table.joint / table.total,
    "confidence": lambda table: table.joint / table.lhs,
    "lift": lambda table: table.joint * table.total / (table.lhs * table.rhs),
    "added_value": lambda table: table.determinant / (table.lhs * table.total),
    "all_confidence": lambda table: table.joint / pl.max_horizontal(table.lhs, table.rhs),
    "causal_confidence": lambda table: (
        (table.joint / table.lhs + table.neither / table.not_rhs) / 2
    ),
    "causal_support": lambda table: (table.joint + table.neither) / table.total,
    "certainty": lambda table: table.determinant / (table.lhs * table.not_rhs),
    "chi_squared": lambda table: table.total * table.determinant**2 / table.margin_product,
    "collective_strength": _compute_collective_strength,
    "confidence_difference": lambda table: table.determinant / (table.lhs * table.not_lhs),
    "confirmed_confidence": lambda table: (table.joint - table.lhs_only) / table.lhs,
    "consequent_support": lambda table: table.rhs / table.total,
    "conviction": lambda table: table.lhs * table.not_rhs / (table.total * table.lhs_only),
    "cosine": lambda table: table.joint / (table.lhs * table.rhs).sqrt(),
    "counterexample_rate": lambda table: (table.joint - table.lhs_only) / table.joint,
    "coverage": lambda table: table.lhs / table.total,
    "fisher_p": lambda table: table.compute_hypergeometric(UPPER_TAIL),
    "gini": lambda table: 2 * (table.determinant / table.total) ** 2 / (table.lhs * table.not_lhs),
    "hyper_confidence": lambda table: table.compute_hypergeometric(LOWER_TAIL),
    "hyper_lift": lambda table: table.joint / table.compute_hypergeometric(QUANTILE),
    "imbalance": lambda table: (table.lhs - table.rhs).abs() / (table.lhs + table.rhs_only),
    "implication_index": lambda table: (
        -table.determinant / (table.total * table.lhs * table.not_rhs).sqrt()
    ),
    "importance": lambda table: (
        (table.joint + 1) * (table.not_lhs + 2) / ((table.rhs_only + 1) * (table.lhs + 2))
    ).log10(),
    "j_measure": lambda table: _compute_row_divergence(table) / table.total,
    "jaccard": lambda table: table.joint / (table.lhs + table.rhs_only),
    "kappa": lambda table: (
        2 * table.determinant / (table.lhs * table.not_rhs + table.rhs * table.not_lhs)
    ),
    "klosgen": lambda table: (
        (table.joint / table.total).sqrt() * table.determinant / (table.lhs * table.total)
    ),
    "kulczynski": lambda table: (table.joint / table.lhs + table.joint / table.rhs) / 2,
    "lambda": _compute_goodman_kruskal_lambda,
    "laplace": lambda table: (table.joint + 1) / (table.lhs + 2),
    "least_contradiction": lambda table: (table.joint - table.lhs_only) / table.rhs,
    "lerman": lambda table: table.determinant / (table.total * table.lhs * table.rhs).sqrt(),
    "leverage": lambda table: table.determinant / table.total**2,
    "max_confidence": lambda table: table.joint / pl.min_horizontal(table.lhs, table.rhs),
    "mutual_information": _compute_mutual_information,
    "odds_ratio": lambda table: table.concordant / table.discordant,
    "phi": lambda table: table.determinant / table.margin_product.sqrt(),
    "ralambondrainy": lambda table: table.lhs_only / table.total,
    "relative_linkage": _compute_relative_linkage,
    "relative_risk": lambda table: table.joint * table.not_lhs / (table.rhs_only * table.lhs),
    "rule_power_factor": lambda table: table.joint**2 / (table.total * table.lhs),
    "sebag": lambda table: table.joint / table.lhs_only,
    "standardized_lift": _compute_standardized_lift,
    "varying_liaison": lambda table: table.determinant / (table.lhs * table.rhs),
    "yule_q": lambda table: _compute_yule_coefficient(table.concordant, table.discordant),
    "yule_y": lambda table: _compute_yule_coefficient(
        table.concordant.sqrt(), table.discordant.sqrt()
    ),
    "zhang": _compute_zhang,
}
