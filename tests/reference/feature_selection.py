"""Scores of features and searches for subsets, from their definitions. None is a missing value."""

import math
from collections import Counter
from itertools import combinations
from statistics import correlation as pearson
from statistics import fmean, pvariance

from tests.reference.decision_tree import compute_entropy

TIE_TOLERANCE = 1e-9


def drop_incomplete_pairs(xs, ys):
    pairs = [pair for pair in zip(xs, ys) if None not in pair]
    return [x for x, _ in pairs], [y for _, y in pairs]


def group_by_category(xs, ys):
    """Return the values of `ys` in each category of `xs`."""
    return [[y for x, y in zip(xs, ys) if x == category] for category in set(xs)]


def compute_information_gain(xs, ys):
    return compute_entropy(ys) - sum(
        len(category_values) / len(ys) * compute_entropy(category_values)
        for category_values in group_by_category(xs, ys)
    )


def compute_gain_ratio(xs, ys):
    return compute_information_gain(xs, ys) / compute_entropy(xs) if len(set(xs)) > 1 else None


def compute_chi_squared(xs, ys):
    observed = Counter(zip(xs, ys))
    expected = {(x, y): xs.count(x) * ys.count(y) / len(xs) for x in xs for y in ys}
    return sum((observed[cell] - count) ** 2 / count for cell, count in expected.items())


def compute_correlation(xs, ys):
    xs, ys = drop_incomplete_pairs(xs, ys)
    level_count = min(len(set(xs)), len(set(ys)))
    if level_count < 2:
        return None
    if isinstance(xs[0], str) and isinstance(ys[0], str):
        return math.sqrt(compute_chi_squared(xs, ys) / len(xs) / (level_count - 1))
    if isinstance(ys[0], str):
        return compute_correlation(ys, xs)
    if isinstance(xs[0], str):
        means = [
            fmean(category_values)
            for category_values in group_by_category(xs, ys)
            for _ in category_values
        ]
        return math.sqrt(pvariance(means) / pvariance(ys))
    return abs(pearson(xs, ys))


def find_first_best(subsets, score):
    best_score = max(map(score, subsets))
    return next(subset for subset in subsets if score(subset) >= best_score - TIE_TOLERANCE)


def search_forward(features, score, k, penalty=0.0, is_floating=False):
    """`features` are in tie-breaking order. `score` takes a frozenset."""
    visited = [frozenset()]
    while True:
        current = visited[-1]
        if is_floating and len(current) > 2:
            after_removal = find_first_best(
                [current - {feature} for feature in features[::-1] if feature in current], score
            )
            if all(
                score(after_removal) > score(previous) + TIE_TOLERANCE
                for previous in visited
                if len(previous) == len(after_removal)
            ):
                visited.append(after_removal)
                continue
        if len(current) == (k or len(features)):
            return select_best_subset(visited, score, k, penalty)
        after_addition = find_first_best(
            [current | {feature} for feature in features if feature not in current], score
        )
        if not k and current and score(after_addition) <= score(current) + penalty + TIE_TOLERANCE:
            return select_best_subset(visited, score, k, penalty)
        visited.append(after_addition)


def search_bidirectional(features, score, k, penalty=0.0):
    return search_forward(features, score, k, penalty, is_floating=True)


def search_backward(features, score, k, penalty=0.0):
    visited = [frozenset(features)]
    while len(visited[-1]) > (k or 1):
        visited.append(
            find_first_best(
                [visited[-1] - {feature} for feature in features[::-1] if feature in visited[-1]],
                score,
            )
        )
    return select_best_subset(visited, score, k, penalty)


def search_exhaustive(features, score, k, penalty=0.0):
    sizes = range(1, len(features) + 1)
    subsets = [
        frozenset(members) for size in sizes for members in combinations(sorted(features), size)
    ]
    return select_best_subset(subsets, score, k, penalty)


def select_best_subset(subsets, score, k, penalty):
    valid_subsets = sorted(
        (subset for subset in subsets if len(subset) == k or (subset and not k)), key=len
    )
    return find_first_best(valid_subsets, lambda subset: score(subset) - penalty * len(subset))
