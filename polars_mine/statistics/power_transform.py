"""The Yeo-Johnson transform, standardized, with its exponent fitted by maximum likelihood.

With s = sign(x) * ln(1 + |x|), the transform has the slope exp(exponent * s) for s >= 0, and
exp((exponent - 2) * s) below. It is integrated from a pivot, the fitted s nearest to 0, and divided
by its slope there. Standardizing removes that shift and factor, and without them the values of a
column far from 0 would overflow or collapse to one number.

Yeo and Johnson, "A New Family of Power Transformations to Improve Normality or Symmetry",
Biometrika 87(4), 2000.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import elementwise

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.parallel import open_job
from polars_mine.kernels.runtime.types import Float64Array, Int64Array

_MAX_LOG_SLOPE = 300.0  # over the range of a segment, so that the transform stays finite
_MIN_RATE = 1e-100  # stands for 0, at which the transform is the identity
_BATCH_SIZE = 2**16  # values; the temporaries of a batch stay in the cache


class PowerParameters(NamedTuple):
    """Arrays that broadcast against the values."""

    exponent: Float64Array
    pivot: Float64Array
    center: Float64Array
    scale: Float64Array


def _compute_signed_logs(values: Float64Array) -> Float64Array:
    return np.copysign(np.log1p(np.abs(values)), values)


def _get_rates(exponent: Float64Array, pivot: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the growth rate of the slope on the pivot's side of 0, and on the other side."""
    rates = np.where(pivot >= 0, [exponent, exponent - 2], [exponent - 2, exponent])
    near_rate, far_rate = np.where(rates == 0, _MIN_RATE, rates)
    return near_rate, far_rate


def _integrate(logs: Float64Array, exponent: Float64Array, pivot: Float64Array) -> Float64Array:
    near_rate, far_rate = _get_rates(exponent, pivot)
    far_logs = np.where(pivot >= 0, np.minimum(logs, 0), np.maximum(logs, 0))
    near_part = np.expm1(near_rate * (logs - far_logs - pivot)) / near_rate
    far_part = np.exp(-near_rate * pivot) * np.expm1(far_rate * far_logs) / far_rate
    return np.where(far_logs == 0, near_part, near_part + far_part)


@np.errstate(all="ignore")
def apply_power_transform(values: Float64Array, parameters: PowerParameters) -> Float64Array:
    exponent, pivot, center, scale = parameters
    return (_integrate(_compute_signed_logs(values), exponent, pivot) - center) / scale


@np.errstate(all="ignore")
def invert_power_transform(values: Float64Array, parameters: PowerParameters) -> Float64Array:
    """Invert `apply_power_transform`, with NaN for a value outside its range."""
    exponent, pivot, center, scale = parameters
    integrals, (near_rate, far_rate) = values * scale + center, _get_rates(exponent, pivot)
    excess = integrals - np.expm1(-near_rate * pivot) / near_rate  # over the integral at s = 0
    logs = np.where(
        np.where(pivot >= 0, excess < 0, excess > 0),
        np.log1p(far_rate * excess * np.exp(near_rate * pivot)) / far_rate,
        pivot + np.log1p(near_rate * integrals) / near_rate,
    )
    return np.copysign(np.expm1(np.abs(logs)), logs)


def fit_power_transforms(values: Float64Array, offsets: Int64Array, ddof: int) -> PowerParameters:
    """Fit each segment of `values`, skipping NaN. An empty segment has NaN parameters.

    A constant segment has the exponent 1, and maps to 0.
    """
    is_present = ~np.isnan(values)
    logs, offsets = _compute_signed_logs(values[is_present]), compute_offsets(is_present)[offsets]
    segments = np.flatnonzero(np.diff(offsets))
    parameters = np.full((len(PowerParameters._fields), len(offsets) - 1), np.nan)
    if not len(segments):
        return PowerParameters(*parameters)
    starts, sizes = offsets[segments], np.diff(offsets)[segments]
    low, high = np.minimum.reduceat(logs, starts), np.maximum.reduceat(logs, starts)
    pivot, exponent = np.clip(0, low, high), np.ones(len(segments))
    mean_distance = np.add.reduceat(logs - np.repeat(pivot, sizes), starts) / sizes
    # The search variable is the change in log slope over the range. It starts from the log
    # transform, or for values of both signs from the identity.
    start_exponent, span = np.select([low >= 0, high <= 0], [0.0, 2.0], 1.0), high - low
    compute_moments = _build_moment_function(logs, starts, sizes, pivot)

    @np.errstate(all="ignore")
    def compute_loss(log_slope: Float64Array, indices: Int64Array) -> Float64Array:
        exponents = start_exponent[indices] + log_slope / span[indices]
        deviations = compute_moments(indices, exponents)[1]
        loss = np.log(deviations / span[indices]) - exponents * mean_distance[indices]
        return np.where(np.isfinite(loss), loss, 1e300)

    if len(varying := np.flatnonzero(span > 1e-100)):
        limit = _MAX_LOG_SLOPE + np.where(start_exponent == 1, span, 0)[varying]
        start = np.zeros(len(varying))
        bracket = elementwise.bracket_minimum(
            compute_loss, start, xmin=-limit, xmax=limit, args=(varying,), maxiter=20
        )
        minimum = elementwise.find_minimum(
            compute_loss, bracket.bracket, args=(varying,), tolerances={"xatol": 1e-7}
        )
        log_slopes = np.where(bracket.success, minimum.x, bracket.bracket[1])
        exponent[varying] = start_exponent[varying] + log_slopes / span[varying]
    center, deviation = compute_moments(np.arange(len(segments)), exponent)
    scale = deviation * np.sqrt(sizes / np.maximum(sizes - ddof, 1))
    parameters[:, segments] = exponent, pivot, center, np.where(scale > 0, scale, 1.0)
    return PowerParameters(*parameters)


def _build_moment_function(
    logs: Float64Array, starts: Int64Array, sizes: Int64Array, pivot: Float64Array
) -> Callable[[Int64Array, Float64Array], Float64Array]:
    """Return a function of segment indices and exponents: the transform's means and deviations."""

    def compute_batch(indices: Int64Array, exponents: Float64Array) -> Float64Array:
        counts = sizes[indices]
        offsets = compute_offsets(counts)
        if len(indices) == 1:
            values = logs[starts[indices[0]] :][: counts[0]]
            distances, parameter_indices = values - pivot[indices], np.zeros(1, np.int64)
        else:
            parameter_indices = np.repeat(np.arange(len(indices)), counts)
            values = logs[
                np.arange(offsets[-1]) + (starts[indices] - offsets[:-1])[parameter_indices]
            ]
            distances = values - pivot[indices][parameter_indices]
        # A fitted value is on the pivot's side of 0, or else the pivot is 0.
        is_negative = (values < 0) | (pivot[indices] < 0)[parameter_indices]
        rates = exponents[parameter_indices] - 2.0 * is_negative
        products = rates * distances
        integrals = np.divide(np.expm1(products), rates, out=distances, where=products != 0)
        means = np.add.reduceat(integrals, offsets[:-1]) / counts
        integrals -= means[parameter_indices]
        # Dividing by the largest magnitude keeps the squares from overflowing or underflowing.
        magnitudes = np.maximum.reduceat(np.abs(integrals), offsets[:-1]).clip(1e-300)
        integrals /= magnitudes[parameter_indices]
        mean_squares = np.add.reduceat(integrals * integrals, offsets[:-1]) / counts
        return np.array([means, np.sqrt(mean_squares) * magnitudes])

    def compute_moments(indices: Int64Array, exponents: Float64Array) -> Float64Array:
        flat_indices = indices.ravel().astype(np.int64)
        batch_ids = compute_offsets(sizes[flat_indices])[:-1] // _BATCH_SIZE
        bounds, moments = np.flatnonzero(np.diff(batch_ids)) + 1, []
        with open_job("yeo_johnson") as job:
            for batch in zip(np.split(flat_indices, bounds), np.split(exponents.ravel(), bounds)):
                moments.append(compute_batch(*batch))
                job.update_progress(len(moments), len(bounds) + 1)
        return np.hstack(moments).reshape(2, *indices.shape)

    return compute_moments
