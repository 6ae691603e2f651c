"""Sequential pattern mining by enumerating every occurrence."""

import math
from collections import Counter
from itertools import combinations, pairwise, product


def list_subsets(event):
    items = sorted(set(event))
    return [subset for size in range(len(items)) for subset in combinations(items, size + 1)]


def find_occurrences(sequence, times, min_gap=0, max_gap=math.inf, window=math.inf):
    """Return every (pattern, event indices) pair of one sequence."""
    pattern_occurrences = set()
    for size in range(len(sequence)):
        for indices in combinations(range(len(sequence)), size + 1):
            gaps = [times[later] - times[earlier] for earlier, later in pairwise(indices)]
            if all(min_gap <= gap <= max_gap for gap in gaps) and sum(gaps) <= window:
                patterns = product(*(list_subsets(sequence[index]) for index in indices))
                pattern_occurrences.update((pattern, indices) for pattern in patterns)
    return pattern_occurrences


def find_insertions(pattern_occurrences):
    """Return (pattern, slot, item) for each occurrence that extends another by one item."""
    valid_insertions = set()
    for pattern, indices in pattern_occurrences:
        for i, event in enumerate(pattern):
            for item in event:
                remaining = tuple(other for other in event if other != item)
                subpattern = pattern[:i] + (remaining,) * bool(remaining) + pattern[i + 1 :]
                if (
                    subpattern,
                    indices if remaining else indices[:i] + indices[i + 1 :],
                ) in pattern_occurrences:
                    valid_insertions.add((subpattern, (i, bool(remaining)), item))
    return valid_insertions


def count_items(pattern):
    return sum(map(len, pattern))


def mine_patterns(sequences, min_count, kind="all", times=None, **gaps):
    """Return (pattern, count) pairs, most frequent first, then shortest, then ascending."""
    times = times or [range(len(sequence)) for sequence in sequences]
    occurrences_by_sequence = [
        find_occurrences(sequence, event_times, **gaps)
        for sequence, event_times in zip(sequences, times)
    ]
    counts = Counter(
        pattern
        for pattern_occurrences in occurrences_by_sequence
        for pattern in {pattern for pattern, _ in pattern_occurrences}
    )
    excluded_patterns = set()
    if kind != "all":
        valid_insertions = Counter(
            insertion
            for pattern_occurrences in occurrences_by_sequence
            for insertion in find_insertions(pattern_occurrences)
        )
        for (pattern, _, _), count in valid_insertions.items():
            if count >= (counts[pattern] if kind == "closed" else min_count):
                excluded_patterns.add(pattern)
    results = [
        pair for pair in counts.items() if pair[1] >= min_count and pair[0] not in excluded_patterns
    ]
    results.sort(key=lambda pair: (-pair[1], count_items(pair[0]), pair[0]))
    return [([list(event) for event in pattern], count) for pattern, count in results]


def contains_pattern(superpattern, subpattern):
    remaining = iter(superpattern)
    return all(any(set(event) <= set(other) for other in remaining) for event in subpattern)


def find_spans(pattern, sequence, times, **gaps):
    """Return the (first, last) indices of occurrences, by ascending end and descending start."""
    pattern = tuple(map(tuple, pattern))
    occurrences = find_occurrences(sequence, times, **gaps)
    spans = {(indices[0], indices[-1]) for other, indices in occurrences if other == pattern}
    return sorted(spans, key=lambda span: (span[1], -span[0]))


def recommend_next(sequence, times, rules, min_gap=0, max_gap=math.inf, window=math.inf):
    """`rules` is a list of dicts. Without `times`, the limits are in steps."""
    next_time = times[-1] if times else len(sequence)
    times, candidates = times or range(len(sequence)), []
    occurrences = find_occurrences(sequence, times, min_gap, max_gap, window)
    for rule in rules:
        antecedent = tuple(map(tuple, rule["antecedent"]))
        spans = [(indices[-1], indices[0]) for other, indices in occurrences if other == antecedent]
        if not spans:
            continue
        last, first = max(spans)
        if next_time - times[last] <= max_gap and next_time - times[first] <= window:
            candidates += [
                {
                    "item": item,
                    "confidence": rule["confidence"],
                    "lift": rule["lift"],
                    "because": rule["antecedent"],
                }
                for item in rule["consequent"][0]
                if not any(item in event for event in sequence[last + 1 :])
            ]
    candidates.sort(key=lambda entry: (-entry["confidence"], -entry["lift"], entry["item"]))
    best_entries = {}
    for entry in candidates:
        best_entries.setdefault(entry["item"], entry)
    return list(best_entries.values())
