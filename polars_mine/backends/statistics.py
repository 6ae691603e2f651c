"""Exact statistics of partitioned columns.

A series is one feature in one group. Series are indexed by feature, then by group. Order statistics
use multi-pass selection (Munro and Paterson, 1980): each pass splits the unresolved value ranges
into bins, and records each bin's count, minimum and maximum.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import Groups, compute_group_offsets
from polars_mine.core.numeric import to_floats
from polars_mine.core.parallel import map_tasks
from polars_mine.core.partitions import PartitionedData
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array, RecordArray
from polars_mine.kernels.statistics.histograms import (
    COLUMN_STATISTICS,
    HISTOGRAM_BIN,
    SIGN_BIT,
    KeyRanges,
    accumulate_histogram,
    accumulate_statistics,
)
from polars_mine.statistics.moments import pool_moments

_MAX_BIN_COUNT = 2**18
_MIN_BINS_PER_RANGE = 8


class FeatureBatch(NamedTuple):
    """The features of one batch, sorted by group."""

    columns: list[Float64Array]  # one array per feature, with NaN for missing values
    offsets: Int64Array  # of the groups

    @classmethod
    def from_rows(cls, names: Sequence[str], rows: pl.DataFrame, groups: Groups) -> Self:
        blocks = (to_floats(rows[name]).T for name in names)
        return cls(
            [np.ascontiguousarray(feature) for block in blocks for feature in block], groups.offsets
        )

    @property
    def cost(self) -> float:
        return 4.0 * len(self.columns) * int(self.offsets[-1])

    def combine_series(self, operation: Callable[..., Float64Array], values: Float64Array) -> Self:
        """Replace each element x by `operation(x, value)`. `values` has one value per series."""
        sizes, values = np.diff(self.offsets), values.reshape(len(self.columns), -1)
        return self._replace(
            columns=[operation(x, row.repeat(sizes)) for x, row in zip(self.columns, values)]
        )


def compute_column_statistics(features: PartitionedData[FeatureBatch]) -> RecordArray:
    """Compute `COLUMN_STATISTICS` per series in one pass. An empty series has count 0 and NaN."""
    return reduce_statistics(features.map_batches(compute_batch_statistics))


def reduce_statistics(batch_statistics: PartitionedData[RecordArray]) -> RecordArray:
    """Merge results of `compute_batch_statistics` into that of `compute_column_statistics`."""
    statistics = batch_statistics.reduce(_merge_statistics).flatten()
    statistics[statistics["count"] == 0] = (0, *[np.nan] * (len(COLUMN_STATISTICS.names or ()) - 1))
    return statistics


def compute_batch_statistics(batch: FeatureBatch) -> RecordArray:
    """Return `COLUMN_STATISTICS` of shape (feature_count, group_count)."""
    statistics = np.zeros((len(batch.columns), len(batch.offsets) - 1), COLUMN_STATISTICS)

    def accumulate_feature(feature: int, task_queue: TaskQueue) -> None:
        accumulate_statistics(
            batch.columns[feature], batch.offsets, statistics[feature], task_queue
        )

    map_tasks(accumulate_feature, range(len(statistics)), cost=batch.cost)
    return statistics


@np.errstate(over="ignore", invalid="ignore")  # the caller that uses "squares" reports overflow
def _merge_statistics(left: RecordArray, right: RecordArray) -> RecordArray:
    pair, merged = np.stack([left, right]), np.empty_like(left)
    names = ("count", "origin", "offset", "squares")
    for name, pooled in zip(names, pool_moments(np.zeros(2, int), *(pair[key] for key in names))):
        merged[name] = pooled[0]
    merged["low"], merged["high"] = pair["low"].min(axis=0), pair["high"].max(axis=0)
    return merged


class Histogram(NamedTuple):
    """Nonempty, disjoint bins that cover all values, in ascending order within each series."""

    series_index: Int64Array
    size: Int64Array
    low: Float64Array  # the minimum and the maximum of the values in the bin
    high: Float64Array


def refine_histogram(
    features: PartitionedData[FeatureBatch],
    statistics: RecordArray,
    needs_refinement: Callable[[Histogram], BoolArray],
) -> Histogram:
    """Run passes until each bin for which `needs_refinement` is True has one distinct value."""
    indices = np.flatnonzero(statistics["count"])
    counts, lows, highs = (statistics[name][indices] for name in ("count", "low", "high"))
    histogram = Histogram(indices, counts.astype(np.int64), lows, highs)
    while (is_unresolved := needs_refinement(histogram) & (histogram.low < histogram.high)).any():
        unresolved = Histogram._make(field[is_unresolved] for field in histogram)
        ranges = _plan_key_ranges(unresolved, len(statistics), features.budget.batch_bytes)
        bins = features.map_partitions(partial(_count_bins, ranges)).reduce(_merge_bins)
        indices = np.flatnonzero(bins["count"])
        bins, parents = bins[indices], indices // ranges.bins_per_range
        lows, highs = (_convert_sort_keys(bins[name]).view(np.float64) for name in ("low", "high"))
        refined = Histogram(unresolved.series_index[parents], bins["count"], lows, highs)
        insert_indices = np.cumsum(~is_unresolved)[is_unresolved][parents]
        histogram = Histogram._make(
            np.insert(old_field[~is_unresolved], insert_indices, new_field)
            for old_field, new_field in zip(histogram, refined)
        )
    return histogram


def _plan_key_ranges(histogram: Histogram, series_count: int, batch_bytes: int) -> KeyRanges:
    """Split each bin of `histogram` into the same power-of-two number of equal bins."""
    max_bin_count = min(batch_bytes, _MAX_BIN_COUNT, 1000 * int(histogram.size.sum()))
    bit_count = (max_bin_count // len(histogram.size)).bit_length()
    bins_per_range = max(1 << bit_count >> 1, _MIN_BINS_PER_RANGE)
    lows, highs = (_convert_sort_keys(bound.view(np.int64)) for bound in histogram[2:])
    range_bits = np.frexp((highs - lows).view(np.uint64).astype(np.float64))[1].astype(np.int64)
    shifts = np.maximum(range_bits - bins_per_range.bit_length() + 1, 0)
    offsets = compute_group_offsets(histogram.series_index, series_count)
    return KeyRanges(offsets, lows, highs, shifts, bins_per_range)


def _convert_sort_keys(bits: Int64Array) -> Int64Array:
    """Convert the bits of floats to integers in the same order. It is its own inverse."""
    return np.where(bits >= 0, bits, SIGN_BIT - bits)


def _count_bins(ranges: KeyRanges, partition: Iterator[FeatureBatch]) -> list[RecordArray]:
    bins = np.zeros(len(ranges.lows) * ranges.bins_per_range, HISTOGRAM_BIN)
    bins["low"], bins["high"] = ~SIGN_BIT, SIGN_BIT

    def count_feature(batch: FeatureBatch, feature: int, task_queue: TaskQueue) -> None:
        feature_ranges = ranges._replace(
            offsets=ranges.offsets[feature * (len(batch.offsets) - 1) :]
        )
        accumulate_histogram(
            batch.columns[feature].view(np.int64), batch.offsets, feature_ranges, bins, task_queue
        )

    for batch in partition:
        map_tasks(partial(count_feature, batch), range(len(batch.columns)), cost=batch.cost)
    return [bins]


def _merge_bins(left: RecordArray, right: RecordArray) -> RecordArray:
    merged = np.empty_like(left)
    for name, merge in (("count", np.add), ("low", np.minimum), ("high", np.maximum)):
        merged[name] = merge(left[name], right[name])
    return merged


def compute_quantiles(
    features: PartitionedData[FeatureBatch], statistics: RecordArray, probabilities: Sequence[float]
) -> Float64Array:
    """Return linearly interpolated quantiles, of shape (len(probabilities), series_count).

    The quantiles of an empty series are NaN.
    """
    sizes = statistics["count"].astype(np.int64)
    is_nonempty = sizes > 0
    positions = np.outer(probabilities, sizes[is_nonempty] - 1)
    ranks = np.array([np.floor(positions), np.ceil(positions)], np.int64)
    ranks += compute_offsets(sizes)[:-1][is_nonempty]

    def find_rank_bins(histogram: Histogram) -> Int64Array:
        return np.searchsorted(np.cumsum(histogram.size), ranks, side="right")

    histogram = refine_histogram(
        features, statistics, lambda bins: np.isin(np.arange(len(bins.size)), find_rank_bins(bins))
    )
    lower, upper = histogram.low[find_rank_bins(histogram)]
    quantiles = np.full((len(probabilities), len(sizes)), np.nan)
    quantiles[:, is_nonempty] = lower + (upper - lower) * (positions % 1)
    return quantiles
