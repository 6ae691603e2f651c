"""Supervised bins by exhaustive search, and target encodings by their definitions."""

import math
from fractions import Fraction
from itertools import combinations, pairwise


def compute_evidence(events, all_events):
    """Return the weight of evidence and information value of one bin's Boolean targets."""
    event_count, non_event_count = sum(events), len(events) - sum(events)
    if not event_count or not non_event_count:
        event_count, non_event_count = event_count + 0.5, non_event_count + 0.5
    event_share = event_count / sum(all_events)
    non_event_share = non_event_count / (len(all_events) - sum(all_events))
    woe = math.log(event_share / non_event_share)
    return woe, (event_share - non_event_share) * woe


def split_events(values, events, cuts):
    return [
        [event for value, event in zip(values, events) if value is not None and low <= value < high]
        for low, high in pairwise([-math.inf, *cuts, math.inf])
    ]


def is_monotonic(bins, monotonic):
    rates = [Fraction(sum(events), len(events)) for events in bins]
    ascends, descends = (
        all(a < b for a, b in pairwise(rates)),
        all(a > b for a, b in pairwise(rates)),
    )
    return {False: True, True: ascends or descends, "ascending": ascends, "descending": descends}[
        monotonic
    ]


def find_max_information_value(values, events, bin_count, min_size, monotonic):
    """Try every set of cuts. A single bin is always admissible, and None is in no bin."""
    distinct_values = sorted(set(values) - {None})
    scores = []
    for cut_count in range(bin_count):
        for cuts in combinations(distinct_values[1:], cut_count):
            bins = split_events(values, events, cuts)
            if not cuts or (min(map(len, bins)) >= min_size and is_monotonic(bins, monotonic)):
                scores.append(sum(compute_evidence(members, events)[1] for members in bins))
    return max(scores)


def find_entropy_cut(values, classes, min_size):
    """Return the lowest entropy, in bits, of two bins of at least `min_size` rows, or None."""
    splits = (split_events(values, classes, [cut]) for cut in sorted(set(values))[1:])
    costs = [
        sum(map(compute_entropy_cost, bins)) for bins in splits if min(map(len, bins)) >= min_size
    ]
    return min(costs, default=None)


def compute_entropy_cost(classes):
    return -sum(math.log2(classes.count(label) / len(classes)) for label in classes)


def encode_category(category, categories, targets, method, smoothing):
    """Return the encoding of `category` from the labeled rows `categories` and `targets`."""
    members = [target for value, target in zip(categories, targets) if value == category]
    prior = sum(targets) / len(targets)
    if method == "mean":
        return (sum(members) + smoothing * prior) / (len(members) + smoothing) if members else prior
    if not members or prior in (0, 1):
        return 0.0
    if not smoothing:
        return compute_evidence(members, targets)[0]
    rate = (sum(members) + smoothing * prior) / (len(members) + smoothing)
    return math.log(rate / (1 - rate)) - math.log(prior / (1 - prior))
