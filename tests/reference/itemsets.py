"""Reference implementations of itemsets and rules, by exhaustive enumeration."""

from collections import Counter
from itertools import combinations


def list_subsets(items):
    return [
        frozenset(combination)
        for length in range(1, len(items) + 1)
        for combination in combinations(sorted(items), length)
    ]


def count_all_itemsets(baskets, weights=None):
    """Return the count of every itemset that occurs, and the number of baskets."""
    counts, basket_count = Counter(), 0
    for basket, weight in zip(baskets, weights or [1] * len(baskets)):
        if basket is not None and weight:
            basket_count += weight
            for subset in list_subsets(set(basket) - {None}):
                counts[subset] += weight
    return counts, basket_count


def mine_itemsets(
    baskets,
    *,
    weights=None,
    min_support=0,
    min_count=1,
    top_k=None,
    kind="all",
    min_len=1,
    max_len=99,
    containing=(),
    exclude=(),
    min_all_confidence=0,
    min_cross_support=0,
    ancestors=None,
):
    """Return {itemset: count}. `ancestors` maps an item to all of its ancestors."""

    def get_ancestors(items):
        return {parent for item in items for parent in (ancestors or {}).get(item, ())}

    extended_baskets = [
        basket if basket is None else ({*basket} | get_ancestors(basket)) - set(exclude)
        for basket in baskets
    ]
    counts, basket_count = count_all_itemsets(extended_baskets, weights)
    frequent_counts = {
        itemset: count
        for itemset, count in counts.items()
        if count >= min_count and count / basket_count >= min_support
    }
    is_of_kind = {
        "all": lambda itemset, count: not itemset & get_ancestors(itemset),
        "closed": lambda itemset, count: (
            not any(
                itemset < superset and superset_count == count
                for superset, superset_count in frequent_counts.items()
            )
        ),
        "maximal": lambda itemset, count: (
            not any(itemset < superset for superset in frequent_counts)
        ),
        "generators": lambda itemset, count: all(
            counts.get(itemset - {item}, basket_count) > count for item in itemset
        ),
    }[kind]
    results = {
        itemset - get_ancestors(itemset): count
        for itemset, count in frequent_counts.items()
        if is_of_kind(itemset, count)
    }

    def is_within_limits(itemset, count):
        supports = [counts[frozenset([item])] for item in itemset]
        return (
            min_len <= len(itemset) <= max_len
            and itemset >= set(containing)
            and count / max(supports) >= min_all_confidence
            and min(supports) / max(supports) >= min_cross_support
        )

    selected_itemsets = [
        (itemset, count) for itemset, count in results.items() if is_within_limits(itemset, count)
    ]
    return dict(
        sorted(selected_itemsets, key=lambda pair: (-pair[1], len(pair[0]), sorted(pair[0])))[
            :top_k
        ]
    )


def mine_rules(
    baskets,
    *,
    min_confidence=0.5,
    min_lift=0,
    max_consequent_len=99,
    antecedent=None,
    consequent=None,
    **options,
):
    """Return {(antecedent, consequent): (count, antecedent's, consequent's, confidence, lift)}."""
    counts, basket_count = count_all_itemsets(baskets, options.get("weights"))
    results = {}
    for itemset, count in mine_itemsets(baskets, **options).items():
        for right in list_subsets(itemset)[:-1]:
            left = itemset - right
            confidence, lift = (
                count / counts[left],
                count * basket_count / (counts[left] * counts[right]),
            )
            if (
                confidence >= min_confidence
                and lift >= min_lift
                and len(right) <= max_consequent_len
                and (antecedent is None or left <= set(antecedent))
                and (consequent is None or right <= set(consequent))
            ):
                results[left, right] = count, counts[left], counts[right], confidence, lift
    return results
