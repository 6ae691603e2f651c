"""Dynamic time warping by the recurrence on a full matrix."""

import math


def compute_dtw_cost(left, right, window=None):
    radius = math.inf if window is None else max(window, abs(len(left) - len(right)))
    costs = {(-1, -1): 0.0}
    for i, x in enumerate(left):
        for j, y in enumerate(right):
            if abs(i - j) <= radius:
                previous = ((i - 1, j - 1), (i - 1, j), (i, j - 1))
                costs[i, j] = (x - y) ** 2 + min(costs.get(key, math.inf) for key in previous)
    return costs[len(left) - 1, len(right) - 1]
