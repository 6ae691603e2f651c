"""Reference implementations of the cluster metrics, from their definitions."""

from collections import Counter
from itertools import combinations
from math import log2

import numpy as np


def compute_entropy(labels):
    return -sum(n / len(labels) * log2(n / len(labels)) for n in Counter(labels).values())


def compute_ratio(numerator, denominator):
    return numerator / denominator if denominator else None


def compute_f_measure(truth, clusters):
    """Each class's best F over `clusters`, which are sets of rows, weighted by its size."""
    classes = [{row for row, label in enumerate(truth) if label == value} for value in set(truth)]
    return sum(
        len(rows) * max(2 * len(rows & other) / (len(rows) + len(other)) for other in clusters)
        for rows in classes
    ) / len(truth)


def compute_agreement(truth, cluster):
    n = len(truth)
    pairs = Counter(
        (truth[i] == truth[j], cluster[i] == cluster[j]) for i, j in combinations(range(n), 2)
    )
    pair_count, same_both = pairs.total(), pairs[True, True]
    same_class, same_cluster = same_both + pairs[True, False], same_both + pairs[False, True]
    members = [{row for row in range(n) if cluster[row] == value} for value in set(cluster)]
    classes = [[truth[row] for row in rows] for rows in members]
    conditional_entropy = sum(len(labels) * compute_entropy(labels) for labels in classes) / n
    return {
        "rand": compute_ratio(same_both + pairs[False, False], pair_count),
        "adjusted_rand": compute_ratio(
            same_both * pair_count - same_class * same_cluster,
            (same_class + same_cluster) * pair_count / 2 - same_class * same_cluster,
        ),
        "jaccard": compute_ratio(same_both, pair_count - pairs[False, False]),
        "nmi": compute_ratio(
            2 * (compute_entropy(truth) - conditional_entropy),
            compute_entropy(truth) + compute_entropy(cluster),
        ),
        "purity": sum(max(Counter(labels).values()) for labels in classes) / n,
        "entropy": conditional_entropy,
        "f_measure": compute_f_measure(truth, members),
    }


def compute_silhouettes(distances, labels):
    labels, scores = np.asarray(labels), []
    for row, label in zip(distances, labels):
        within_distances = row[labels == label]
        a = within_distances.sum() / max(len(within_distances) - 1, 1)
        b = min(row[labels == other].mean() for other in set(labels) - {label})
        scores.append(0.0 if len(within_distances) == 1 or a == b else (b - a) / max(a, b))
    return np.array(scores)
