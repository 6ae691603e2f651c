"""Reference implementations of Ward linkage, HDBSCAN and medoid swaps, from their definitions."""

from itertools import combinations

import numpy as np


def to_partition(labels):
    """Return the clusters as sets of row indices, omitting noise."""
    labels = list(labels)
    return {
        frozenset(row for row, label in enumerate(labels) if label == cluster)
        for cluster in set(labels) - {-1}
    }


def compute_ward_partition(points, weights, k):
    """Merge the pair with the minimum increase in weighted SSE until `k` clusters remain."""

    def compute_sse(rows):
        rows = list(rows)
        center = np.average(points[rows], axis=0, weights=weights[rows])
        return weights[rows] @ ((points[rows] - center) ** 2).sum(axis=1)

    clusters = {frozenset([row]) for row in range(len(points))}
    while len(clusters) > k:
        a, b = min(
            combinations(clusters, 2),
            key=lambda p: compute_sse(p[0] | p[1]) - compute_sse(p[0]) - compute_sse(p[1]),
        )
        clusters = clusters - {a, b} | {a | b}
    return clusters


def compute_min_ward_heights(points, tree):
    """Replay the merges of `tree`, and return the minimum possible height before each."""
    members, min_heights = {row: [row] for row in range(len(points))}, []
    for node, (left, right, *_) in enumerate(tree, len(points)):
        centers = np.array([points[rows].mean(axis=0) for rows in members.values()])
        inverse_sizes = np.array([1 / len(rows) for rows in members.values()])
        sse_increases = ((centers[:, None] - centers) ** 2).sum(axis=2) / np.add.outer(
            inverse_sizes, inverse_sizes
        )
        min_heights.append(np.sqrt(2 * sse_increases[np.triu_indices(len(sse_increases), 1)].min()))
        members[node] = members.pop(left) + members.pop(right)
    return min_heights


def _find_components(rows, is_adjacent):
    unvisited, components = set(rows), []
    while unvisited:
        component = [unvisited.pop()]
        for row in component:
            neighbors = {other for other in unvisited if is_adjacent[row, other]}
            unvisited -= neighbors
            component += neighbors
        components.append(frozenset(component))
    return components


def run_hdbscan(distances, min_cluster_size, min_samples, selects_leaves=False):
    """Decrease the radius through every distinct level, and return the most stable clusters."""
    core_distances = np.sort(distances, axis=1)[:, min_samples - 1]
    reachability = np.maximum(distances, np.maximum.outer(core_distances, core_distances))

    def select_clusters(rows, birth, is_root=False):
        stability, active_rows = 0.0, rows
        for level in np.unique(reachability[reachability < birth])[::-1]:
            components = [
                p
                for p in _find_components(active_rows, reachability < level)
                if len(p) >= min_cluster_size
            ]
            remaining_rows = components[0] if len(components) == 1 else frozenset()
            if exit_count := len(active_rows) - len(remaining_rows):
                stability += exit_count * ((1 / level if level else np.inf) - 1 / birth)
            if not remaining_rows:
                break
            active_rows = remaining_rows
        children = [select_clusters(component, level) for component in components]
        child_stability = sum(score for score, _ in children)
        if is_root or (children if selects_leaves else child_stability > stability):
            return child_stability, set().union(*(selected for _, selected in children))
        return stability, {rows}

    return select_clusters(frozenset(range(len(distances))), np.inf, is_root=True)[1]


def compute_total_distance(distances, medoids):
    return distances[:, list(medoids)].min(axis=1).sum()


def find_best_swap(distances, medoids):
    """Return the minimum total distance after replacing one of `medoids`."""
    return min(
        compute_total_distance(distances, set(medoids) - {old_medoid} | {new_medoid})
        for old_medoid in medoids
        for new_medoid in range(len(distances))
    )
