"""Runs the search for the best conjunctions of one group, one conjunction length at a time."""

import math
from collections.abc import Sequence
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import get_thread_count, run_on_threads
from polars_mine.exceptions import LimitError
from polars_mine.kernels.runtime.task_queue import TaskQueue, allocate_padded
from polars_mine.kernels.runtime.types import BoolArray, Float64Array, Int64Array
from polars_mine.kernels.subgroups.search import (
    AXIS_DTYPE,
    MEAN,
    STANDARDIZED_SUM,
    SUM,
    SearchOptions,
    SearchSpace,
    SearchWorkspace,
    search_column_sets,
)
from polars_mine.supervised.subgroups.binning import BinnedFeature

COUNT_EXPONENTS = {SUM: 0.0, STANDARDIZED_SUM: 0.5, MEAN: 1.0}
_MAX_TABLE_CELLS = 2**26
_MAX_OPERATIONS = 1e13
_MIN_BINS_FOR_MERGE = 20
_MAX_CELLS_PER_ROW = 2  # in the table of all features, for merging equal rows
_ERROR_HINT = "Lower `max_len` or `max_bins`, raise `min_count`, or use fewer columns."


class Conjunctions(NamedTuple):
    """Conjunctions by descending score. Ties go to the shortest, then to the first columns."""

    scores: Float64Array  # in units of the residuals
    conditions: Int64Array  # (conjunctions, max_len, 3): feature, start bin, end bin; or all -1

    def select(self, indices: Int64Array) -> Conjunctions:
        return Conjunctions(self.scores[indices], self.conditions[indices])

    def compute_mask(self, index: int, features: Sequence[BinnedFeature]) -> BoolArray:
        """Return which rows satisfy the conjunction `index`."""
        masks = [
            features[feature].compute_mask(start, end)
            for feature, start, end in self.conditions[index]
            if feature >= 0
        ]
        mask: BoolArray = np.logical_and.reduce(masks)
        return mask


def find_conjunctions(
    features: Sequence[BinnedFeature],
    residuals: Int64Array,
    options: SearchOptions,
    *,
    top_k: int,
    max_len: int,
    min_score: float = 0.0,
    condition_cost: float = 0.0,
) -> Conjunctions:
    """Return the `top_k` conjunctions of up to `max_len` features that exceed `min_score`.

    Each condition after the first lowers the score by `condition_cost`.
    """
    max_len = min(max_len, len(features))
    gains = np.maximum(residuals, 0.0) / options.min_count ** COUNT_EXPONENTS[options.measure]
    bounds = [_compute_range_bounds(feature, gains) for feature in features]
    # The kernel bounds all ranges of the last axis at once, so intervals come last.
    feature_order = sorted(range(len(features)), key=lambda index: features[index].is_ordered)
    best = Conjunctions(np.empty(0), np.empty((0, max_len, 3), np.int64))
    for length in range(1, max_len + 1):
        if len(best.scores) == top_k:
            min_score = best.scores[-1]
        length_cost = condition_cost * (length - 1)
        threshold = min_score + length_cost
        ranges = {
            index: viable_ranges
            for index in feature_order
            if len(viable_ranges := features[index].ranges[bounds[index] > threshold])
        }
        if len(ranges) < length:
            break
        space = _build_space([features[index] for index in ranges], [*ranges.values()], residuals)
        scores, range_indices = _search_length(space, options, length, top_k, threshold)
        range_features = np.repeat(list(ranges), np.diff(space.range_offsets))
        range_table = np.column_stack([range_features, np.concatenate([*ranges.values()])])
        conditions = np.full((len(scores), max_len, 3), -1)
        conditions[:, :length] = range_table[range_indices]
        best = Conjunctions._make(
            map(np.concatenate, zip(best, (scores - length_cost, conditions)))
        )
        best = best.select(np.argsort(-best.scores, kind="stable")[:top_k])
    return best


def count_conjunctions(sizes: Sequence[float], max_len: int) -> Float64Array:
    """Return, for each length from 0, the number of ways to choose from features of `sizes`."""
    counts = np.append(1.0, np.zeros(min(max_len, len(sizes))))
    for size in sizes:
        counts[1:] += size * counts[:-1]
    return counts


def _compute_range_bounds(feature: BinnedFeature, gains: Float64Array) -> Float64Array:
    """Return the optimistic estimate of each condition: the score of its positive rows alone."""
    offsets = np.append(0.0, np.cumsum(np.bincount(feature.codes, gains, feature.bin_count)))
    bounds: Float64Array = offsets[feature.ranges[:, 1]] - offsets[feature.ranges[:, 0]]
    return bounds + 1e-9 * float(offsets[-1])  # covers the rounding of the sums


def _build_space(
    features: Sequence[BinnedFeature], ranges: list[Int64Array], residuals: Int64Array
) -> SearchSpace:
    codes = np.stack([feature.codes for feature in features])
    # The categories that cannot reach the score are merged into one bin.
    merged_bin_counts = [
        feature.bin_count if feature.is_ordered else len(viable_ranges) + 1
        for feature, viable_ranges in zip(features, ranges)
    ]
    merges_rows = math.prod(merged_bin_counts) <= _MAX_CELLS_PER_ROW * len(residuals)
    bin_counts, row_counts = (
        np.array([feature.bin_count for feature in features]),
        np.empty(0, np.int64),
    )
    for index, feature in enumerate(features):
        if not feature.is_ordered and (merges_rows or feature.bin_count >= _MIN_BINS_FOR_MERGE):
            new_bins = np.arange(len(ranges[index]))
            lookup = np.full(feature.bin_count, len(new_bins), np.uint16)
            lookup[ranges[index][:, 0]] = new_bins
            codes[index], bin_counts[index] = lookup.take(codes[index]), len(new_bins) + 1
            ranges[index] = np.column_stack([new_bins, new_bins + 1])
    if merges_rows:
        codes, residuals, row_counts = _merge_equal_rows(codes, residuals, bin_counts)
    return SearchSpace(
        codes,
        residuals,
        row_counts,
        bin_counts,
        np.array([len(feature.max_keys) * feature.is_ordered for feature in features]),
        compute_offsets(np.array([*map(len, ranges)])),
        np.concatenate(ranges),
    )


def _merge_equal_rows(
    codes: NDArray[np.uint16], residuals: Int64Array, bin_counts: Int64Array
) -> tuple[NDArray[np.uint16], Int64Array, Int64Array]:
    """Return the distinct rows of `codes`, with their sums of `residuals` and their counts."""
    cells = np.zeros(len(residuals), np.int64)
    for feature_codes, bin_count in zip(codes, bin_counts):
        cells *= bin_count
        cells += feature_codes
    counts = np.bincount(cells)
    occupied_cells = np.flatnonzero(counts)
    distinct_codes = np.array(np.unravel_index(occupied_cells, bin_counts.tolist()), np.uint16)
    sums = np.bincount(cells, residuals)[occupied_cells]  # exact below 2**53
    return distinct_codes, sums.astype(np.int64), counts[occupied_cells]


def _search_length(
    space: SearchSpace, options: SearchOptions, length: int, top_k: int, min_score: float
) -> tuple[Float64Array, Int64Array]:
    """Return the best scores of `length` conditions, and their indices into `space.ranges`."""
    feature_count, row_count = space.codes.shape
    range_counts, set_count = np.diff(space.range_offsets), math.comb(feature_count, length)
    box_count = count_conjunctions(range_counts.tolist(), length)[length]
    cell_count = math.prod(sorted((space.bin_counts + 1).tolist())[-length:])
    cost = set_count * row_count + box_count
    cost += length * count_conjunctions((space.bin_counts + 1).tolist(), length)[length]
    description = f"The search for conjunctions of {length} conditions"
    if cell_count > _MAX_TABLE_CELLS or cost > _MAX_OPERATIONS:
        raise LimitError(
            f"{description} needs {cost:.1e} operations and a table of {cell_count:,} cells; the "
            f"limits are {_MAX_OPERATIONS:.0e} and {_MAX_TABLE_CELLS:,}. {_ERROR_HINT}"
        )
    top_k = int(min(top_k, box_count))
    thread_bytes = 32 * cell_count + 4 * row_count + 16 * (length + 3) * top_k
    byte_count = get_thread_count() * thread_bytes + 24 * (length + 1) * set_count
    check_memory(byte_count, description, _ERROR_HINT)
    column_sets = np.fromiter(
        chain.from_iterable(combinations(range(feature_count), length)), np.int64
    ).reshape(set_count, length)
    starts_task = (np.diff(column_sets[:, :-1], axis=0, prepend=-1) != 0).any(axis=1) | (
        length == 1
    )
    task_offsets = np.append(np.flatnonzero(starts_task), set_count)
    first_box_ids = compute_offsets(range_counts[column_sets].prod(axis=1))

    def run_worker(task_queue: TaskQueue) -> tuple[Float64Array, Int64Array]:
        workspace = SearchWorkspace(
            axes=allocate_padded(length, AXIS_DTYPE),
            table=np.empty(4 * cell_count, np.int64),
            prefix_cells=np.empty(row_count, np.uint32),
            negated_scores=np.full(top_k, -float(min_score)),
            box_ids=np.full(top_k, -1),
        )
        search_column_sets(
            space, options, column_sets, task_offsets, first_box_ids, workspace, task_queue
        )
        is_filled = workspace.box_ids >= 0
        return -workspace.negated_scores[is_filled], workspace.box_ids[is_filled]

    results = run_on_threads(run_worker, task_count=len(task_offsets) - 1, cost=cost)
    scores, box_ids = map(np.concatenate, zip(*results))
    order = np.lexsort((box_ids, -scores))[:top_k]
    set_indices = np.searchsorted(first_box_ids, box_ids[order], "right") - 1
    columns, remainders = column_sets[set_indices], box_ids[order] - first_box_ids[set_indices]
    range_indices = space.range_offsets[columns]
    for axis in reversed(range(length)):
        remainders, digits = np.divmod(remainders, range_counts[columns[:, axis]])
        range_indices[:, axis] += digits
    return scores[order], range_indices
