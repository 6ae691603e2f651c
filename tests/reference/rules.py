"""Brute-force pruning, recounting and recommendation."""

from collections import Counter
from fractions import Fraction
from math import log2

from tests.reference.measures import compute_fisher_p


def count_rule(baskets, antecedent, consequent, weights=None):
    """Return the joint, antecedent, consequent and total counts, weighted by `weights`."""
    pairs = list(zip(baskets, weights or [1] * len(baskets)))
    return tuple(
        sum(weight for basket, weight in pairs if basket is not None and {*items} <= {*basket})
        for items in ([*antecedent, *consequent], antecedent, consequent, [])
    )


def select_nonredundant(baskets, rules):
    confidence = [Fraction(*count_rule(baskets, *rule)[:2]) for rule in rules]
    return [
        (antecedent, consequent)
        for (antecedent, consequent), rule_confidence in zip(rules, confidence)
        if not any(
            consequent == other_consequent
            and {*other_antecedent} < {*antecedent}
            and other_confidence >= rule_confidence
            for (other_antecedent, other_consequent), other_confidence in zip(rules, confidence)
        )
    ]


def compute_max_p_value(baskets, antecedent, consequent):
    """Test each antecedent item among the baskets that contain the other items."""

    def select_conditional_baskets(item):
        other_items = {*antecedent} - {item}
        return [basket for basket in baskets if basket is not None and other_items <= {*basket}]

    return max(
        compute_fisher_p(*count_rule(select_conditional_baskets(item), [item], consequent))
        for item in antecedent
    )


def apply_correction(p_values, alpha, correction, n_tests):
    ranked = list(enumerate(sorted(p_values), 1))
    if correction == "holm":
        failures = (p_value for rank, p_value in ranked if p_value > alpha / (n_tests - rank + 1))
        first_failure = next(failures, 2)
        return [p_value < first_failure for p_value in p_values]
    if correction == "bh":
        threshold = max(
            (p_value for rank, p_value in ranked if p_value <= alpha * rank / n_tests), default=-1
        )
    else:
        threshold = alpha / n_tests if correction == "bonferroni" and n_tests else alpha
    return [p_value <= threshold for p_value in p_values]


def recommend_items(basket, rules, top, rank_by):
    """`rules` is a list of dicts."""
    if basket is None:
        return None
    candidates = sorted(
        (
            *(-rule[name] for name in (rank_by, "confidence", "lift")),
            item,
            len(rule["antecedent"]),
            rule["antecedent"],
        )
        for rule in rules
        if {*rule["antecedent"]} <= {*basket}
        for item in {*rule["consequent"]} - {*basket}
    )
    best_entries = {}
    for _, confidence, lift, item, _, antecedent in candidates:
        entry = {"item": item, "confidence": -confidence, "lift": -lift, "because": antecedent}
        best_entries.setdefault(item, entry)
    return list(best_entries.values())[:top]


def select_top_rules(rules, basket_count, top_k, rank_by):
    """Rank the result of `mine_rules`, and return the sides of the best rules."""

    def build_sort_key(sides):
        count, lhs_count, rhs_count = rules[sides][:3]
        confidence = Fraction(count, lhs_count)
        scores = {
            "count": count,
            "confidence": confidence,
            "lift": confidence / Fraction(rhs_count, basket_count),
            "leverage": Fraction(count, basket_count)
            - Fraction(lhs_count * rhs_count, basket_count**2),
        }
        return -scores[rank_by], -count, sum(map(len, sides)), -confidence, *map(sorted, sides)

    return [tuple(map(sorted, sides)) for sides in sorted(rules, key=build_sort_key)[:top_k]]


def summarize_rules(baskets, rules, merges_by_baskets):
    """Return (best rule, items, rule count) for each family of `rules`, a ranked list of sides."""
    families = []  # of (leader items, core items, member rules)
    for rule in rules:
        items = {*rule[0], *rule[1]}
        joint, lhs, rhs, total = count_rule(baskets, *rule)
        variance = lhs * rhs * (total - lhs) * (total - rhs)
        is_cohesive = variance and (joint * total - lhs * rhs) / variance**0.5 >= 0.4
        candidates = [
            (leader, core, members)
            for leader, core, members in families
            if 2 * len(items & core) >= len(items) or 2 * len(items & leader) > len(leader)
        ]
        if candidates:
            _, core, members = max(candidates, key=lambda family: len(items & family[1]))
            members.append(rule)
            core |= items if is_cohesive else set()
        else:
            families.append((items, set(items), [rule]))
    merged_families = []  # of (basket indices, member rules)
    for leader, _, members in families:
        cover = {index for index, basket in enumerate(baskets) if leader <= {*(basket or ())}}
        for other_cover, other_members in merged_families:
            if merges_by_baskets and 2 * len(cover & other_cover) > len(cover | other_cover):
                other_members.extend(members)
                break
        else:
            merged_families.append((cover, members))
    return [
        (members[0], sorted({item for lhs, rhs in members for item in lhs + rhs}), len(members))
        for _, members in merged_families
    ]


def rank_items(baskets):
    """Return the distinct items by descending count, and then in ascending order."""
    counts = Counter(item for basket in baskets for item in {*(basket or ())} - {None})
    return sorted(counts, key=lambda item: (-counts[item], item))


def compute_ranking_metrics(hidden_items, item_lists, catalog_size):
    """Return the hit rate, MRR, NDCG, catalog coverage, basket coverage and basket count."""
    ranks = [
        items.index(item) + 1 for item, items in zip(hidden_items, item_lists) if item in items
    ]
    gains = (len(ranks), sum(1 / rank for rank in ranks), sum(1 / log2(rank + 1) for rank in ranks))
    return (
        *(gain / len(item_lists) for gain in gains),
        len({item for items in item_lists for item in items}) / catalog_size,
        sum(map(bool, item_lists)) / len(item_lists),
        len(item_lists),
    )
