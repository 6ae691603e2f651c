"""Reference k-prototypes and Gaussian mixtures, written from the definitions."""

from statistics import fmean, multimode

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def compute_prototype(rows):
    """Return each column's mean or lowest mode, or None if it has no value."""
    prototype = []
    for column in zip(*rows):
        values = [value for value in column if value is not None]
        is_nominal = bool(values) and isinstance(values[0], str)
        prototype.append(
            min(multimode(values)) if is_nominal else fmean(values) if values else None
        )
    return prototype


def compute_dissimilarity(row, prototype, gamma):
    """Return Huang's dissimilarity over the present values, scaled up to all columns."""
    terms = [
        gamma * (value != center) if isinstance(value, str) else (value - center) ** 2
        for value, center in zip(row, prototype)
        if value is not None
    ]
    return sum(terms) * len(row) / len(terms)


def run_expectation_maximization(points, labels, covariance_type, floors, iteration_count):
    """Start from the partition `labels`. Return the memberships and each row's log density."""
    memberships = np.eye(labels.max() + 1)[labels]
    for _ in range(iteration_count + 1):
        log_terms = []
        for weights in memberships.T:
            mean = np.average(points, axis=0, weights=weights)
            deviations = points - mean
            covariance = (deviations.T * weights) @ deviations / weights.sum() + np.diag(floors)
            if covariance_type == "diagonal":
                covariance = np.diag(np.diag(covariance))
            elif covariance_type == "spherical":
                covariance = np.eye(len(mean)) * np.diag(covariance).mean()
            log_terms.append(
                np.log(weights.mean()) + multivariate_normal.logpdf(points, mean, covariance)
            )
        log_densities = logsumexp(log_terms, axis=0)
        memberships = np.exp(log_terms - log_densities).T
    return memberships, log_densities
