"""Subgroup discovery from its definition: list every conjunction and score its rows.

Every distinct value of a numeric column is a possible bound.
"""

import math
from fractions import Fraction
from itertools import combinations, product


def list_conditions(values):
    """Map each condition to its rows. A condition is None, a label, or a pair of level indices."""
    levels = sorted({value for value in values if value is not None})
    if any(isinstance(value, str) for value in levels):
        accepted = {level: [level] for level in levels}
    else:
        bounds = combinations(range(len(levels) + 1), 2)
        accepted = {(start, end): levels[start:end] for start, end in bounds}
    accepted[None] = [None]
    return {
        condition: frozenset(row for row, value in enumerate(values) if value in members)
        for condition, members in accepted.items()
    }


def compute_score(rows, targets, rank_by):
    """Return an exact number that increases with the score."""
    excess = sum(Fraction(targets[row]) for row in rows) / len(rows)
    excess -= sum(map(Fraction, targets)) / len(targets)
    if rank_by == "z_score":
        return excess * abs(excess) * len(rows)
    return excess * len(rows) if rank_by == "wracc" else excess


def list_conjunctions(columns, max_len, min_count):
    """Map each conjunction, a tuple of (column, condition), to its rows."""
    conditions = {
        name: {
            key: rows for key, rows in list_conditions(values).items() if len(rows) < len(values)
        }
        for name, values in columns.items()
    }
    conjunctions = {}
    for length in range(1, max_len + 1):
        for names in combinations(columns, length):
            for keys in product(*(conditions[name] for name in names)):
                conjunction = tuple(zip(names, keys))
                rows = frozenset.intersection(*(conditions[name][key] for name, key in conjunction))
                if len(rows) >= min_count:
                    conjunctions[conjunction] = rows
    return conjunctions


def iterate_neighbors(conjunction):
    """Yield each adjacent conjunction, and whether it is the more general one."""
    for length in range(1, len(conjunction)):
        for subset in combinations(conjunction, length):
            yield subset, True
    for index, (name, key) in enumerate(conjunction):
        if isinstance(key, tuple):
            for start_step, end_step in ((-1, 0), (0, 1), (1, 0), (0, -1)):
                moved = name, (key[0] + start_step, key[1] + end_step)
                yield (
                    (*conjunction[:index], moved, *conjunction[index + 1 :]),
                    end_step > start_step,
                )


def restates_rows(rows, better_rows, targets):
    shared_count = len(rows & better_rows)
    if 2 * shared_count > len(rows | better_rows):
        return True
    contains_most = 2 * shared_count > len(better_rows)
    return contains_most and compute_score(rows - better_rows, targets, "wracc") <= 0


def find_subgroups(columns, targets, top_k, max_len, min_count, rank_by, diverse):
    """Return the row sets of the best subgroups."""
    conjunctions = list_conjunctions(columns, max_len, min_count)
    row_scores = {rows: compute_score(rows, targets, rank_by) for rows in {*conjunctions.values()}}
    scores = {conjunction: row_scores[rows] for conjunction, rows in conjunctions.items()}
    selected = []
    for conjunction in sorted(scores, key=scores.get, reverse=True):
        rows, score = conjunctions[conjunction], scores[conjunction]
        if score <= 0 or len(selected) == top_k:
            break
        is_restatement = any(
            scores.get(other, 0) > score or (is_general and scores.get(other) == score)
            for other, is_general in iterate_neighbors(conjunction)
        ) or any(restates_rows(rows, other, targets) for other in selected)
        if not (diverse and is_restatement):
            selected.append(rows)
    return selected


def compute_permutation_p_value(rows, targets):
    """Return the fraction of row sets of the same size whose sum is at least that of `rows`."""
    total = sum(targets[row] for row in rows)
    extreme_count = sum(sum(other) >= total for other in combinations(targets, len(rows)))
    return extreme_count / math.comb(len(targets), len(rows))
