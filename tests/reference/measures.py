"""The textbook formulas for the measures of a rule X => Y, in exact probabilities."""

import math
from fractions import Fraction
from itertools import accumulate


def divide_counts(numerator, denominator):
    if denominator:
        return numerator / denominator
    return math.copysign(math.inf, numerator) if numerator else math.nan


def compute_pmf(lhs_count, rhs_count, total):
    """Return the probability of each joint count from 0, for independent sides."""
    combination_counts = (
        math.comb(lhs_count, k) * math.comb(total - lhs_count, rhs_count - k)
        for k in range(rhs_count + 1)
    )
    return [Fraction(n, math.comb(total, rhs_count)) for n in combination_counts]


def compute_fisher_p(joint_count, lhs_count, rhs_count, total):
    return sum(compute_pmf(lhs_count, rhs_count, total)[joint_count:])


def compute_divergence(*pairs):
    return sum(p * math.log(p / expected) for p, expected in pairs if p)


def compute_measures(joint_count, lhs_count, rhs_count, total):
    """Return every measure by name. Both side counts must be strictly between 0 and `total`."""
    a, x, y = Fraction(joint_count, total), Fraction(lhs_count, total), Fraction(rhs_count, total)
    b, c, d = x - a, y - a, 1 - x - y + a
    cells = [(a, x * y), (b, x * (1 - y)), (c, (1 - x) * y), (d, (1 - x) * (1 - y))]
    confidence, complement_confidence, lift, leverage = a / x, c / (1 - x), a / (x * y), a - x * y
    agreement = x * y + (1 - x) * (1 - y)
    entropies = (-compute_divergence((p, 1), (1 - p, 1)) for p in (x, y))
    cdf = accumulate(compute_pmf(lhs_count, rhs_count, total))
    quantile = next(k for k, probability in enumerate(cdf) if probability >= Fraction(99, 100))
    min_lift, max_lift = max(x + y - 1, Fraction(1, total)) / (x * y), 1 / max(x, y)
    laplace = Fraction(joint_count + 1, lhs_count + 2)

    def compute_purity(p):
        return p**2 + (1 - p) ** 2

    return {
        "support": a,
        "confidence": confidence,
        "lift": lift,
        "added_value": confidence - y,
        "all_confidence": min(a / x, a / y),
        "causal_confidence": (confidence + d / (1 - y)) / 2,
        "causal_support": a + d,
        "certainty": (confidence - y) / (1 - y),
        "chi_squared": total * sum((p - expected) ** 2 / expected for p, expected in cells),
        "collective_strength": divide_counts((a + d) / agreement * (1 - agreement), 1 - a - d),
        "confidence_difference": confidence - complement_confidence,
        "confirmed_confidence": confidence - b / x,
        "consequent_support": y,
        "conviction": divide_counts(1 - y, 1 - confidence),
        "cosine": a / math.sqrt(x * y),
        "counterexample_rate": divide_counts(a - b, a),
        "coverage": x,
        "fisher_p": compute_fisher_p(joint_count, lhs_count, rhs_count, total),
        "gini": x * compute_purity(confidence)
        + (1 - x) * compute_purity(complement_confidence)
        - compute_purity(y),
        "hyper_confidence": 1 - compute_fisher_p(joint_count, lhs_count, rhs_count, total),
        "hyper_lift": divide_counts(joint_count, quantile),
        "imbalance": abs(x - y) / (x + y - a),
        "implication_index": math.sqrt(total) * (b - x * (1 - y)) / math.sqrt(x * (1 - y)),
        "importance": math.log10(
            laplace / Fraction(rhs_count - joint_count + 1, total - lhs_count + 2)
        ),
        "j_measure": compute_divergence(*cells[:2]),
        "jaccard": a / (x + y - a),
        "kappa": (a + d - agreement) / (1 - agreement),
        "klosgen": math.sqrt(a) * (confidence - y),
        "kulczynski": (a / x + a / y) / 2,
        "lambda": (max(a, b) + max(c, d) - max(y, 1 - y)) / (1 - max(y, 1 - y)),
        "laplace": laplace,
        "least_contradiction": (a - b) / y,
        "lerman": math.sqrt(total) * leverage / math.sqrt(x * y),
        "leverage": leverage,
        "max_confidence": max(a / x, a / y),
        "mutual_information": compute_divergence(*cells) / min(entropies),
        "odds_ratio": divide_counts(a * d, b * c),
        "phi": leverage / math.sqrt(x * (1 - x) * y * (1 - y)),
        "ralambondrainy": b,
        "relative_linkage": leverage / (leverage + (min(b, c) if leverage > 0 else -min(a, d))),
        "relative_risk": divide_counts(confidence, complement_confidence),
        "rule_power_factor": a * confidence,
        "sebag": divide_counts(a, b),
        "standardized_lift": divide_counts(lift - min_lift, max_lift - min_lift),
        "varying_liaison": lift - 1,
        "yule_q": (a * d - b * c) / (a * d + b * c),
        "yule_y": (math.sqrt(a * d) - math.sqrt(b * c)) / (math.sqrt(a * d) + math.sqrt(b * c)),
        "zhang": leverage / max(a * (1 - x), x * (y - a)),
    }
