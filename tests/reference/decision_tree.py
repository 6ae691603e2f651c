"""Decision trees from their definition: try every split, and recurse."""

import math
from collections import Counter
from itertools import combinations, pairwise
from statistics import fmean, pvariance

TIE_TOLERANCE = 1e-9


def compute_class_fractions(targets):
    return [count / len(targets) for count in Counter(targets).values()]


def compute_entropy(targets):
    return -sum(p * math.log2(p) for p in compute_class_fractions(targets))


IMPURITIES = {
    "gini": lambda targets: 1 - sum(p * p for p in compute_class_fractions(targets)),
    "entropy": compute_entropy,
    "gain_ratio": compute_entropy,
    "error": lambda targets: 1 - max(compute_class_fractions(targets)),
    "squared_error": pvariance,
}


def compute_gain(criterion, targets, goes_left):
    sides = [[y for y, left in zip(targets, goes_left) if left == side] for side in (True, False)]
    impurity = IMPURITIES[criterion]
    return impurity(targets) - sum(len(side) / len(targets) * impurity(side) for side in sides)


def iterate_threshold_splits(values):
    """Yield left masks: ascending thresholds with None on the right, then on the left."""
    levels = sorted({x for x in values if x is not None})
    cuts = [(low + high) / 2 for low, high in pairwise(levels)]
    for cut in [*cuts, math.inf]:
        yield [x is not None and x <= cut for x in values]
    for cut in cuts:
        yield [x is None or x <= cut for x in values]


def iterate_subset_splits(values):
    categories = list(dict.fromkeys(values))
    for size in range(1, len(categories)):
        for subset in combinations(categories, size):
            yield [x in subset for x in values]


def find_first_best(candidates, compute_score):
    best = max(map(compute_score, candidates))
    return next(
        candidate for candidate in candidates if compute_score(candidate) >= best - TIE_TOLERANCE
    )


def compute_margin(values, goes_left, span):
    """Return the gap between the two children's values, as a fraction of `span`."""
    left, right = (
        [x for x, left in zip(values, goes_left) if left == side and isinstance(x, int | float)]
        for side in (True, False)
    )
    return (min(right) - max(left)) / span if left and right else 0


def compute_span(values):
    numbers = [x for x in values if isinstance(x, int | float)]
    return max(numbers, default=0) - min(numbers, default=0)


def find_best_split(columns, targets, criterion, min_leaf_size, spans=None):
    """Return the best column and its left mask, or None."""

    def compute_score(goes_left):
        tie_break = (
            compute_gain("gini", targets, goes_left) / len(targets) if criterion == "error" else 0
        )
        return compute_gain(criterion, targets, goes_left) + tie_break

    best = {}
    for name, values in columns.items():
        splits = (
            iterate_subset_splits
            if any(isinstance(x, str) for x in values)
            else iterate_threshold_splits
        )
        valid_splits = [
            left
            for left in splits(values)
            if min_leaf_size <= sum(left) <= len(targets) - min_leaf_size
        ]
        if valid_splits:
            best[name] = find_first_best(valid_splits, compute_score)
    if not best:
        return None
    gains = {name: compute_score(left) for name, left in best.items()}
    if criterion == "gain_ratio":
        eligible_columns = [
            name for name in best if gains[name] >= fmean(gains.values()) - TIE_TOLERANCE
        ]
        gains = {name: gains[name] / compute_entropy(best[name]) for name in eligible_columns}
    tied_columns = [name for name in gains if gains[name] >= max(gains.values()) - TIE_TOLERANCE]
    name = max(
        tied_columns,
        key=lambda name: compute_margin(columns[name], best[name], spans[name]) if spans else 0,
    )
    return name, best[name]


def grow_tree(
    columns, targets, criterion, max_depth=math.inf, min_leaf_size=1, min_gain=0.0, spans=None
):
    """Return (column, rows, prediction) of each node, in preorder."""
    prediction = (
        fmean(targets) if criterion == "squared_error" else max(sorted(targets), key=targets.count)
    )
    spans = spans or {name: compute_span(values) for name, values in columns.items()}
    may_split = max_depth > 0 and len(set(targets)) > 1
    split = may_split and find_best_split(columns, targets, criterion, min_leaf_size, spans)
    if not split or compute_gain(criterion, targets, split[1]) < min_gain - TIE_TOLERANCE:
        return [(None, len(targets), prediction)]
    nodes = [(split[0], len(targets), prediction)]
    for side in (True, False):
        rows = [row for row, left in enumerate(split[1]) if left == side]
        child_columns = {name: [values[row] for row in rows] for name, values in columns.items()}
        nodes += grow_tree(
            child_columns,
            [targets[row] for row in rows],
            criterion,
            max_depth - 1,
            min_leaf_size,
            min_gain,
            spans,
        )
    return nodes


def grow_multiway_tree(columns, targets, criterion, min_leaf_size=1):
    """Return (column, rows) of each node in preorder, for nominal columns: ID3, with C4.5's ratio.

    The last branch has the largest category, and those with fewer than `min_leaf_size` rows.
    """
    impurity, branches, gains = IMPURITIES[criterion], {}, {}
    for name, values in columns.items():
        categories = sorted(set(values), key=lambda value: (value is None, value))
        largest = max(reversed(categories), key=values.count)
        split_values = [x for x in categories if x != largest and values.count(x) >= min_leaf_size]
        if split_values and len(set(targets)) > 1:
            indices = [
                split_values.index(value) if value in split_values else len(split_values)
                for value in values
            ]
            branches[name] = indices
            parts = [[y for y, i in zip(targets, indices) if i == index] for index in set(indices)]
            gains[name] = impurity(targets) - sum(
                len(y) / len(targets) * impurity(y) for y in parts
            )
    if not gains:
        return [(None, len(targets))]
    if criterion == "gain_ratio" and max(gains.values()) > TIE_TOLERANCE:
        gains = {
            name: gain / compute_entropy(branches[name])
            for name, gain in gains.items()
            if gain >= fmean(gains.values()) - TIE_TOLERANCE
        }
    name = find_first_best(gains, gains.get)
    nodes = [(name, len(targets))]
    for index in sorted(set(branches[name])):
        rows = [row for row, branch in enumerate(branches[name]) if branch == index]
        child_columns = {key: [values[row] for row in rows] for key, values in columns.items()}
        child_targets = [targets[row] for row in rows]
        nodes += grow_multiway_tree(child_columns, child_targets, criterion, min_leaf_size)
    return nodes
