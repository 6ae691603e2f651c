"""Means of geographic coordinates that are correct across the date line."""

import re

import numpy as np
import polars as pl

from polars_mine.kernels.runtime.types import Float64Array, UInt32Array

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def convert_to_degrees(vectors: Float64Array) -> Float64Array:
    """Return the (latitude, longitude) of each (x, y, z) row of `vectors`."""
    x, y, z = vectors.T
    radians: Float64Array = np.stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)], axis=1)
    return np.degrees(radians)


def find_longitude_columns(schema: pl.Schema) -> tuple[str, ...]:
    """Return the numeric columns whose names contain a word for longitude.

    The ambiguous word "long" counts only if the same name with "lat" is a column too.
    """
    words = {name: [word.lower() for word in _WORD.findall(name)] for name in schema}

    def is_longitude(name: str) -> bool:
        if "long" in words[name]:
            return ["lat" if word == "long" else word for word in words[name]] in words.values()
        return not {"lon", "lng", "longitude"}.isdisjoint(words[name])

    return tuple(name for name in schema if schema[name].is_numeric() and is_longitude(name))


def unwrap_longitudes(longitudes: Float64Array, cluster_ids: UInt32Array) -> Float64Array:
    """Shift each longitude by a multiple of 360 to within 180 of its cluster's circular mean.

    A cluster with a value outside [-180, 360] does not hold degrees, and stays unchanged.
    """
    radians = np.radians(np.nan_to_num(longitudes))
    is_present = ~np.isnan(longitudes)
    y, x = (
        np.bincount(cluster_ids, function(radians) * is_present) for function in (np.sin, np.cos)
    )
    is_invalid = np.bincount(cluster_ids, (longitudes < -180) | (longitudes > 360)) > 0
    centers = np.degrees(np.arctan2(y, x))
    centers = _match_longitude_range(centers, longitudes, cluster_ids)
    period_counts = np.round((centers[cluster_ids] - longitudes) / 360)
    return np.where(is_invalid[cluster_ids], longitudes, longitudes + 360 * period_counts)


def _match_longitude_range(
    centers: Float64Array, longitudes: Float64Array, cluster_ids: UInt32Array
) -> Float64Array:
    """Move `centers` from [-180, 180] to [0, 360) in the clusters that use that range."""
    exceeds_180 = np.bincount(cluster_ids, longitudes > 180) > 0
    return np.where(exceeds_180, centers % 360, centers)
