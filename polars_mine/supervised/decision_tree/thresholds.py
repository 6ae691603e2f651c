"""Exact thresholds for the features that Float64 rounds: times, and long integers and Decimals.

A tick is the physical integer of such a value. Trees grow on Float64 keys that preserve the order
and distinctness of the ticks. Each threshold is then stored in ticks, and compared in ticks.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from polars_mine.core.dtypes import get_leaf_dtype
from polars_mine.core.encoding import encode_values
from polars_mine.core.numeric import flatten_arrays, list_feature_names, to_floats
from polars_mine.core.origins import MAX_EXACT_INTEGER, can_exceed_float64, get_ticks_per_unit
from polars_mine.kernels.decision_tree.state import MISSING, TreeFeatures
from polars_mine.kernels.runtime.types import Float64Array, RecordArray

# Below this, a tick count survives division by its unit and multiplication back.
_MAX_ROUND_TRIP_TICKS = 2**51
_LOW, _HIGH = pl.col("low"), pl.col("high")
_MIDPOINT = _LOW // 2 + _HIGH // 2 + (_LOW % 2 + _HIGH % 2) // 2  # `low + high` may overflow


class TickKeys(NamedTuple):
    """The mapping from one feature's Float64 keys back to its ticks."""

    ticks_per_unit: int
    keys: Float64Array | None = (
        None  # ascending; None if `key * ticks_per_unit` rounds to the ticks
    )
    ticks: pl.Series | None = None  # aligned with `keys`


def iterate_features(series: pl.Series) -> Iterator[pl.Series]:
    """Yield a column, or each position of an Array column, under its feature name."""
    names, elements = (
        list_feature_names(pl.Schema({series.name: series.dtype})),
        flatten_arrays(series),
    )
    for index, name in enumerate(names):
        yield (elements.gather_every(len(names), index) if len(names) > 1 else elements).alias(name)


def make_keys_distinct(rows: pl.DataFrame, values: Float64Array) -> dict[int, TickKeys]:
    """Make `values`, of shape (features, rows), distinct wherever `rows` are, in place.

    Return the mapping of each feature that needs exact thresholds, by feature index.
    """
    names, mappings = list_feature_names(rows.schema), {}
    for column in (series for series in rows if can_exceed_float64(series.dtype)):
        for series in iterate_features(column):
            index, ticks = names.index(series.name), series.alias("").to_physical()
            ticks_per_unit = get_ticks_per_unit(series.dtype)
            magnitude = max(abs(cast(int, bound or 0)) for bound in (ticks.min(), ticks.max()))
            if magnitude >= _MAX_ROUND_TRIP_TICKS:
                mappings[index] = _assign_distinct_keys(ticks, ticks_per_unit, values[index])
            elif series.dtype.is_temporal():
                mappings[index] = TickKeys(ticks_per_unit)
    return mappings


def _assign_distinct_keys(ticks: pl.Series, ticks_per_unit: int, values: Float64Array) -> TickKeys:
    """Where two ticks round to one Float64, move the larger to the next Float64."""
    codes, distinct_ticks = encode_values(ticks)
    rounded_values = distinct_ticks.cast(pl.Float64).to_numpy() / float(ticks_per_unit)
    # Consecutive Float64 magnitudes have consecutive bit patterns.
    ordinals = np.abs(rounded_values).view(np.int64) * np.sign(rounded_values).astype(np.int64)
    indices = np.arange(len(ordinals))
    ordinals = np.maximum.accumulate(ordinals - indices) + indices
    keys = np.abs(ordinals).view(np.float64) * np.sign(ordinals)
    values[:] = np.append(keys, MISSING)[codes]
    return TickKeys(ticks_per_unit, keys, distinct_ticks)


def compute_tick_thresholds(
    nodes: RecordArray, features: TreeFeatures, mappings: Mapping[int, TickKeys]
) -> pl.Series:
    """Return the floor of each split's midpoint in ticks, or null if its feature has no mapping."""
    thresholds = pl.repeat(None, len(nodes), dtype=pl.Int128, eager=True)
    for feature, mapping in mappings.items():
        parents = np.flatnonzero((nodes["feature"] == feature) & np.isfinite(nodes["threshold"]))
        if not len(parents):
            continue
        keys = np.append(features.values[feature, features.orders[0]], MISSING)
        keys[keys == MISSING] = np.nan
        start, middle = nodes["start"][parents], nodes["end"][parents + 1]
        bounds = np.column_stack([start, middle, nodes["end"][parents]]).ravel()
        low = _convert_keys_to_ticks(np.fmax.reduceat(keys, bounds)[0::3], mapping)
        high = _convert_keys_to_ticks(np.fmin.reduceat(keys, bounds)[1::3], mapping)
        midpoints = pl.DataFrame({"low": low, "high": high}).select(_MIDPOINT).to_series()
        midpoint_indices = np.full(len(nodes), len(parents))
        midpoint_indices[parents] = np.arange(len(parents))
        node_midpoints = pl.concat([midpoints, midpoints.clear(1)]).gather(midpoint_indices)
        thresholds = node_midpoints.zip_with(node_midpoints.is_not_null(), thresholds)
    return thresholds.alias("tick_threshold")


def _convert_keys_to_ticks(keys: Float64Array, mapping: TickKeys) -> pl.Series:
    if mapping.keys is None or mapping.ticks is None:
        return pl.Series(np.rint(keys * mapping.ticks_per_unit)).cast(pl.Int128)
    return mapping.ticks.gather(np.searchsorted(mapping.keys, keys)).cast(pl.Int128)


def convert_to_ticks(series: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return `series` in the ticks of `dtype`, rounded up, which preserves `x <= threshold`."""
    ticks_per_unit, source_ticks_per_unit = (
        get_ticks_per_unit(get_leaf_dtype(dtype)),
        get_ticks_per_unit(series.dtype),
    )
    if series.dtype.is_float():
        scaled_values = np.ceil(to_floats(series)[:, 0] * float(ticks_per_unit)).clip(-1e38, 1e38)
        return pl.Series(scaled_values, nan_to_null=True).cast(pl.Int128)
    ticks = series.alias("").to_physical()
    if ticks_per_unit == source_ticks_per_unit:
        return ticks
    ratio = pl.lit(
        max(ticks_per_unit, source_ticks_per_unit) // min(ticks_per_unit, source_ticks_per_unit),
        pl.Int128,
    )
    wide_ticks = pl.first().cast(pl.Int128)
    converted_ticks = (
        wide_ticks * ratio
        if ticks_per_unit > source_ticks_per_unit
        else (wide_ticks + ratio - 1) // ratio
    )
    return ticks.to_frame().select(converted_ticks).to_series()


def convert_to_comparable(ticks: pl.Series, thresholds: pl.Series) -> Float64Array:
    """Return Float64 keys that compare to the keys of `thresholds` as the ticks do.

    `thresholds` are ascending and distinct. A null becomes `MISSING`.
    """
    if max(abs(thresholds[0]), abs(thresholds[-1])) < MAX_EXACT_INTEGER:
        keys = ticks.cast(pl.Float64).to_numpy()
    else:
        keys = thresholds.search_sorted(ticks.cast(pl.Int128), "left").to_numpy()
    return np.where(ticks.is_null().to_numpy(), MISSING, keys) if ticks.has_nulls() else keys


def convert_from_ticks(ticks: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return Int128 `ticks` as times or Decimals of `dtype`. Integers stay Int128."""
    if isinstance(dtype, pl.Decimal):
        tick = pl.Series([f"1e-{dtype.scale}"]).cast(pl.Decimal(38, dtype.scale))
        return ticks.cast(pl.Decimal(38, 0)) * tick
    return ticks.cast(pl.Int64).cast(dtype) if dtype.is_temporal() else ticks


def format_ticks(ticks: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return Int128 `ticks` as the text of values of `dtype`."""
    values = convert_from_ticks(ticks, dtype)
    if dtype.is_temporal():
        return values.dt.to_string("polars" if dtype == pl.Duration else "iso")
    return values.cast(pl.String)
