"""Reference implementations of the metrics, and of algorithms on a full distance matrix."""

import math
from collections import Counter
from functools import cache
from statistics import fmean

import numpy as np


def compute_levenshtein(left, right):
    current_row = list(range(len(right) + 1))
    for i, a in enumerate(left, 1):
        previous_row, current_row = current_row, [i]
        for j, b in enumerate(right, 1):
            current_row.append(
                min(previous_row[j] + 1, current_row[-1] + 1, previous_row[j - 1] + (a != b))
            )
    return current_row[-1]


def compute_dtw(left, right):
    @cache
    def compute_cost(i, j):
        if i < 0 or j < 0:
            return 0.0 if i == j else math.inf
        return (left[i] - right[j]) ** 2 + min(
            compute_cost(i - 1, j), compute_cost(i, j - 1), compute_cost(i - 1, j - 1)
        )

    return math.sqrt(compute_cost(len(left) - 1, len(right) - 1))


def compute_haversine(left, right):
    (latitude, longitude), (other_latitude, other_longitude) = np.radians([left, right])
    longitude_term = (
        math.cos(latitude)
        * math.cos(other_latitude)
        * math.sin((longitude - other_longitude) / 2) ** 2
    )
    return (
        2
        * 6371.0088
        * math.asin(math.sqrt(math.sin((latitude - other_latitude) / 2) ** 2 + longitude_term))
    )


def compute_tanimoto(left, right):
    dot_product = np.dot(left, right)
    union = np.dot(left, left) + np.dot(right, right) - dot_product
    return 1 - dot_product / union if union else 0.0


def compute_gower(left, right, ranges, weights):
    """`ranges` has None for a nominal column. Missing values are None."""
    terms = [
        (weight, float(a != b) if value_range is None else abs(a - b) / (value_range or 1))
        for a, b, value_range, weight in zip(left, right, ranges, weights)
        if a is not None and b is not None
    ]
    total = sum(weight for weight, _ in terms)
    return sum(weight * difference for weight, difference in terms) / total if total else None


def find_nearest(row, k=None, radius=math.inf):
    """Return the indices of the distances in `row` in ascending order, excluding NaN."""
    return sorted(np.flatnonzero(row <= radius).tolist(), key=lambda index: row[index])[:k]


def find_components(matrix, radius, members):
    """Map each of `members` to the lowest member of its connected component at `radius`."""
    components = {}
    for seed_row in members:
        frontier = [seed_row]
        while frontier:
            row = frontier.pop()
            if row not in components and row in members:
                components[row] = seed_row
                frontier += find_nearest(matrix[row], radius=radius)
    return components


def run_dbscan(matrix, eps, min_samples):
    """Return each row's lowest core row, or -1, and the core rows. The diagonal is NaN."""
    neighbors = [find_nearest(row, radius=eps) for row in matrix]
    cores = [
        row
        for row, neighbor_indices in enumerate(neighbors)
        if len(neighbor_indices) + 1 >= min_samples
    ]
    components = find_components(matrix, eps, cores)
    labels = (
        next((components[core] for core in (row, *neighbor_indices) if core in components), -1)
        for row, neighbor_indices in enumerate(neighbors)
    )
    return list(labels), cores


def renumber_by_first_row(labels):
    """Renumber labels in order of appearance, leaving noise as it is."""
    new_labels = {-1: -1}
    return [new_labels.setdefault(label, len(new_labels) - 1) for label in labels]


def compute_vote_fractions(row, targets, k, weighted):
    """Return each class's fraction of the vote, nearest class first."""
    neighbors = find_nearest(row, k)
    weights = [1.0] * len(neighbors)
    if weighted:
        is_matched = row[neighbors[0]] == 0
        weights = [float(row[i] == 0) if is_matched else 1 / row[i] for i in neighbors]
    class_weights = Counter()
    for index, weight in zip(neighbors, weights):
        class_weights[targets[index]] += weight
    return {
        target: class_weight / sum(weights)
        for target, class_weight in class_weights.items()
        if class_weight
    }


def compute_local_outlier_factors(matrix, k):
    neighbors = [find_nearest(row, k) for row in matrix]
    k_distances = [row[neighbor_indices[-1]] for row, neighbor_indices in zip(matrix, neighbors)]
    density = [
        1 / fmean(max(row[other], k_distances[other]) for other in neighbor_indices)
        for row, neighbor_indices in zip(matrix, neighbors)
    ]
    return [
        fmean(density[other] for other in neighbor_indices) / row_density
        for row_density, neighbor_indices in zip(density, neighbors)
    ]
