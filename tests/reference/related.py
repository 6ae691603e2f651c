"""Related items, substitutes and high-utility itemsets, by enumeration."""

import math
from collections import Counter, defaultdict
from itertools import combinations, permutations


def count_items_and_pairs(baskets):
    sets = [set(basket) - {None} for basket in baskets if basket is not None]
    supports = Counter(item for basket in sets for item in basket)
    return supports, Counter(pair for basket in sets for pair in permutations(basket, 2)), len(sets)


def compute_log_likelihood(joint, lhs, rhs, total):
    cells = [
        (joint, lhs * rhs),
        (lhs - joint, lhs * (total - rhs)),
        (rhs - joint, (total - lhs) * rhs),
        (total - lhs - rhs + joint, (total - lhs) * (total - rhs)),
    ]
    statistic = 2 * sum(cell * math.log(cell * total / margins) for cell, margins in cells if cell)
    return math.copysign(statistic, joint * total - lhs * rhs)


MEASURES = {
    "log_likelihood": compute_log_likelihood,
    "count": lambda joint, lhs, rhs, total: joint,
    "lift": lambda joint, lhs, rhs, total: joint * total / (lhs * rhs),
    "cosine": lambda joint, lhs, rhs, total: joint / math.sqrt(lhs * rhs),
    "jaccard": lambda joint, lhs, rhs, total: joint / (lhs + rhs - joint),
}


def find_related_items(baskets, top_k, rank_by, min_count):
    """Return rows of item, related item, rank, score and the four counts."""
    supports, pair_counts, total = count_items_and_pairs(baskets)
    rows = []
    for item in sorted(supports):
        candidates = []
        for other in supports:
            counts = (pair_counts[item, other], supports[item], supports[other], total)
            if counts[0] >= min_count:
                candidates.append((other, MEASURES[rank_by](*counts), *counts))
        candidates.sort(key=lambda row: (-round(row[1], 9), row[0]))
        rows += [(item, row[0], rank, *row[1:]) for rank, row in enumerate(candidates[:top_k], 1)]
    return rows


def score_substitutes(baskets, min_count, max_companions):
    """Return the score, count, expected count and p-value of every pair with a positive score."""
    supports, pair_counts, total = count_items_and_pairs(baskets)
    profiles = defaultdict(dict)
    for item, companion, _, score, *_ in find_related_items(
        baskets, max_companions, "log_likelihood", min_count
    ):
        if score > 0:
            profiles[item][companion] = math.sqrt(score)
    result = {}
    for (item, left), (other, right) in permutations(profiles.items(), 2):
        lhs, rhs, count = supports[item], supports[other], pair_counts[item, other]
        similarity = sum(weight * right.get(key, 0) for key, weight in left.items())
        similarity /= math.hypot(*left.values()) * math.hypot(*right.values())
        expected = lhs * rhs / total
        if similarity and count < expected:
            tail = sum(
                math.comb(lhs, k) * math.comb(total - lhs, rhs - k) for k in range(count + 1)
            )
            score = similarity * (expected - count) / (expected + 1)
            result[item, other] = (score, count, expected, tail / math.comb(total, rhs))
    return result


def find_utility_itemsets(baskets, top_k=None, min_utility=None, min_len=1, max_len=None):
    """Return rows of itemset, utility and count. A basket is a list of (item, utility) pairs."""
    utilities, counts = Counter(), Counter()
    for basket in baskets:
        items = sorted({item for item, _ in basket} - {None})
        for length in range(min_len, (max_len or len(items)) + 1):
            for itemset in combinations(items, length):
                utilities[itemset] += sum(value or 0 for item, value in basket if item in itemset)
                counts[itemset] += 1
    rows = [
        (list(itemset), utility, counts[itemset])
        for itemset, utility in utilities.items()
        if utility > 0 and utility >= (min_utility or 0)
    ]
    return sorted(rows, key=lambda row: (-row[1], len(row[0]), row[0]))[:top_k]
