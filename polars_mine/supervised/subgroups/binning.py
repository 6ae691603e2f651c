"""Bins the features of one group, and lists the conditions on each as ranges of bins."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.dtypes import is_text
from polars_mine.core.encoding import encode_values
from polars_mine.core.numeric import to_floats
from polars_mine.core.parallel import map_tasks
from polars_mine.core.validation import check_integer, check_number
from polars_mine.exceptions import LimitError
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array
from polars_mine.supervised.decision_tree.thresholds import iterate_features

_MAX_NUMERIC_BINS = 256
_MAX_CATEGORIES = 2**16 - 2


def check_max_bins(max_bins: int) -> None:
    check_integer("max_bins", max_bins, minimum=2)
    check_number("max_bins", max_bins, maximum=_MAX_NUMERIC_BINS)


def has_intervals(dtype: pl.DataType) -> bool:
    """Return whether the conditions on a feature are intervals, as opposed to single values."""
    return not is_text(dtype) and dtype != pl.Boolean


class EncodedFeature(NamedTuple):
    """A feature of all groups, as keys that sort as its values do. Missing values sort last."""

    name: str
    keys: NDArray[Any]  # floats, or indices into `vocabulary`
    vocabulary: pl.Series | None
    is_ordered: bool

    @property
    def missing_key(self) -> float:
        return np.inf if self.vocabulary is None else len(self.vocabulary)

    def decode_keys(self, keys: Float64Array) -> pl.Series:
        if self.vocabulary is None:
            return pl.Series(keys)
        return self.vocabulary[keys.astype(np.uint32)] if len(keys) else self.vocabulary.clear()


class BinnedFeature(NamedTuple):
    """A feature of one group. The bins of values are followed by two: missing, and rare values."""

    codes: NDArray[np.uint16]  # (rows,): bin indices
    max_keys: Float64Array  # the largest key in each bin of values
    is_ordered: bool
    ranges: Int64Array  # (conditions, 2): the start and end bin of each condition

    @property
    def bin_count(self) -> int:
        return len(self.max_keys) + 2

    def compute_mask(self, start: int, end: int) -> BoolArray:
        """Return which rows are in the bins `start:end`."""
        return (self.codes >= int(start)) & (self.codes < int(end))


def encode_features(rows: pl.DataFrame) -> list[EncodedFeature]:
    # Text columns share a vocabulary, since one large call is faster than many small ones.
    texts = [column.cast(pl.String) for column in rows if is_text(column.dtype)]
    text_keys = {}
    if texts:
        codes, labels = encode_values(pl.concat(texts))
        text_keys = {column.name: keys for column, keys in zip(texts, np.split(codes, len(texts)))}
    features = []
    for column in rows:
        if column.name in text_keys:
            features.append(EncodedFeature(column.name, text_keys[column.name], labels, False))
            continue
        for series in iterate_features(column):
            keys, vocabulary = (
                (np.fmin(to_floats(series)[:, 0], np.inf), None)
                if series.dtype.is_float()
                else encode_values(series)
            )
            features.append(
                EncodedFeature(series.name, keys, vocabulary, has_intervals(series.dtype))
            )
    return features


def bin_features(
    features: Sequence[EncodedFeature], rows: slice, max_bins: int, min_count: int
) -> list[BinnedFeature]:
    """Bin `rows` of each feature, and list the conditions that at least `min_count` satisfy."""
    tasks = [(feature, feature.missing_key) for feature in features]
    cost = 20 * len(features) * (rows.stop - rows.start)
    return map_tasks(partial(_bin_feature, rows, max_bins, min_count), tasks, cost=cost)


def _bin_feature(
    rows: slice, max_bins: int, min_count: int, task: tuple[EncodedFeature, float], _: TaskQueue
) -> BinnedFeature:
    feature, missing_key = task
    keys = feature.keys[rows]
    uses_lookup = missing_key <= len(keys)
    if uses_lookup:
        counts = np.bincount(keys)
        distinct_keys = np.flatnonzero(counts)
        counts = counts[distinct_keys]
    else:
        distinct_keys, counts = np.unique(keys, return_counts=True)
    present_count = len(distinct_keys) - int(distinct_keys[-1] == missing_key)
    if feature.is_ordered:
        selected = _select_bin_ends(counts[:present_count], max_bins)
    else:
        selected = np.flatnonzero(counts[:present_count] >= min_count)
        if len(selected) > _MAX_CATEGORIES:
            raise LimitError(
                f'"{feature.name}" has {len(selected):,} values with at least `min_count` rows, '
                f"and the limit is {_MAX_CATEGORIES:,}. Raise `min_count`, or exclude the column."
            )
    max_keys = distinct_keys[selected]

    def find_bins(values: NDArray[Any]) -> NDArray[np.uint16]:
        bins = np.searchsorted(max_keys, values).astype(np.uint16)
        if not feature.is_ordered:
            is_rare = np.append(max_keys, missing_key)[bins] != values
            bins[is_rare] = len(max_keys) + 1
        return bins

    codes = find_bins(np.arange(missing_key + 1)).take(keys) if uses_lookup else find_bins(keys)
    bin_sizes = np.bincount(find_bins(distinct_keys), counts, len(max_keys) + 2).astype(np.int64)
    ranges = _list_ranges(bin_sizes, feature.is_ordered, min_count)
    return BinnedFeature(codes, max_keys.astype(np.float64), feature.is_ordered, ranges)


def _select_bin_ends(counts: Int64Array, max_bins: int) -> Int64Array:
    """Return the index of the last distinct value in each of up to `max_bins` equal bins.

    A value counts as at most one bin, so that a column of mostly zeros still gets all its bins.
    """
    if len(counts) <= max_bins:
        return np.arange(len(counts))
    largest = -np.sort(-counts)[:max_bins]
    bin_sizes = (counts.sum() - compute_offsets(largest)[:-1]) / np.arange(max_bins, 0, -1)
    bin_size = bin_sizes[np.argmax(largest <= bin_sizes)]
    cumulative_counts = np.cumsum(np.minimum(counts, bin_size))
    ends = np.searchsorted(cumulative_counts, bin_size * (np.arange(1, max_bins) - 1e-9))
    return np.unique(np.append(ends, len(counts) - 1))


def _list_ranges(bin_sizes: Int64Array, is_ordered: bool, min_count: int) -> Int64Array:
    """Return the conditions in the order that decides ties: one-sided first, then larger first."""
    missing_bin, offsets = len(bin_sizes) - 2, compute_offsets(bin_sizes)
    if is_ordered:
        starts, ends = np.nonzero(np.less.outer(*[np.arange(missing_bin + 1)] * 2))
        starts, ends = np.append(starts, missing_bin), np.append(ends, missing_bin + 1)
    else:
        starts, ends = np.arange(missing_bin + 1), np.arange(1, missing_bin + 2)
    sizes = offsets[ends] - offsets[starts]
    order = np.lexsort((-sizes, is_ordered & (starts > 0) & (ends < missing_bin)))
    order = order[(sizes[order] >= min_count) & (sizes[order] < offsets[-1])]
    return np.column_stack([starts[order], ends[order]])
