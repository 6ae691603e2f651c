"""Reference implementations of center-based clustering, written from the definitions."""

from itertools import product

import numpy as np


def compute_losses(x, centers, manhattan=False):
    differences = np.abs(np.asarray(x, float)[:, None] - np.asarray(centers, float))
    return (differences if manhattan else differences**2).sum(axis=2)


def compute_means(x, labels, weights=None):
    x, labels = np.asarray(x, float), np.asarray(labels)
    weights = np.ones(len(x)) if weights is None else np.asarray(weights)
    cluster_masks = [labels == label for label in np.unique(labels)]
    return np.array(
        [np.average(x[members], axis=0, weights=weights[members]) for members in cluster_masks]
    )


def compute_sse(x, labels):
    cluster_indices = np.unique(np.asarray(labels), return_inverse=True)[1]
    return ((np.asarray(x, float) - compute_means(x, labels)[cluster_indices]) ** 2).sum()


def run_lloyd(x, centers, iteration_count, metric="euclidean"):
    """Return the labels and centers after `iteration_count` iterations. No cluster may be empty."""
    if metric == "cosine":
        x, centers = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (x, centers))
    compute_center = np.median if metric == "manhattan" else np.mean
    for _ in range(iteration_count):
        labels = compute_losses(x, centers, metric == "manhattan").argmin(axis=1)
        centers = np.array(
            [compute_center(x[labels == cluster], axis=0) for cluster in range(len(centers))]
        )
        if metric == "cosine":
            centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    return compute_losses(x, centers, metric == "manhattan").argmin(axis=1), centers


def enumerate_labelings(row_count, k, must_link=(), cannot_link=()):
    """Yield every labeling that satisfies the constraints and starts with 0."""
    for other_labels in product(range(k), repeat=row_count - 1):
        labels = (0, *other_labels)
        if all(labels[left] == labels[right] for left, right in must_link) and all(
            labels[left] != labels[right] for left, right in cannot_link
        ):
            yield labels


def run_seeded_lloyd(x, classes, iteration_count=100):
    """Start from the class means, with labeled rows fixed. Class -1 means unlabeled."""
    labels = classes
    for _ in range(iteration_count):
        nearest = compute_losses(x, compute_means(x[labels >= 0], labels[labels >= 0])).argmin(
            axis=1
        )
        labels = np.where(classes >= 0, classes, nearest)
    return labels


def compute_memberships(x, centers, fuzziness):
    affinities = compute_losses(x, centers) ** (-1 / (fuzziness - 1))
    return affinities / affinities.sum(axis=1, keepdims=True)


def run_fuzzy_cmeans(x, centers, fuzziness, iteration_count, weights=1.0):
    for _ in range(iteration_count):
        row_weights = (compute_memberships(x, centers, fuzziness) ** fuzziness).T * weights
        centers = row_weights @ x / row_weights.sum(axis=1, keepdims=True)
    return centers


def build_subclusters(x, threshold):
    """Return the rows of each subcluster that BIRCH finds with a tree of one node."""
    subclusters = []
    for row in x:
        nearest = min(
            subclusters,
            key=lambda members: ((np.mean(members, axis=0) - row) ** 2).sum(),
            default=[],
        )
        if nearest and np.sqrt(np.var([*nearest, row], axis=0).sum()) <= threshold:
            nearest.append(row)
        else:
            subclusters.append([row])
    return subclusters


def compute_agreement(base_labels, labels):
    """Return each row's mean co-association with its cluster, from the full matrix."""
    base_labels, labels = np.asarray(base_labels), np.asarray(labels)
    coassociation = ((base_labels[:, None] == base_labels) & (base_labels != -1)).mean(axis=2)
    return np.array([row[labels == label].mean() for row, label in zip(coassociation, labels)])


def to_partition(labels):
    """Return the clusters as sets of row indices, ignoring their labels."""
    labels = np.asarray(labels)
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in np.unique(labels)}
