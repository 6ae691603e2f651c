"""Resampling methods, which split rows into training and test sets."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from polars_mine.core.arrays import compute_offsets
from polars_mine.core.groups import Groups
from polars_mine.core.memory import check_memory
from polars_mine.exceptions import LimitError
from polars_mine.kernels.common.random import GOLDEN_GAMMA, mix_bits
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, UInt32Array, UInt64Array

ResamplingMethod = Literal["kfold", "holdout", "subsampling", "leave_one_out", "bootstrap"]

MAX_LEAVE_ONE_OUT_ROWS = 10_000


class Fold(NamedTuple):
    train: Int64Array  # row indices, ascending; a bootstrap sample has duplicates
    test: Int64Array


class FoldSampler(NamedTuple):
    """Samples rows that are ordered by group. Each group's sample is independent of the others."""

    groups: Groups
    strata: UInt32Array  # each row's class code, or all zero
    seed: int

    @property
    def group_starts(self) -> Int64Array:
        """The first row of each row's group."""
        return self.groups.offsets[self.groups.ids]

    @property
    def group_sizes(self) -> Int64Array:
        """The size of each row's group."""
        return self.groups.sizes[self.groups.ids]

    @property
    def indices_in_group(self) -> Int64Array:
        return np.arange(len(self.strata)) - self.group_starts

    def generate_random_bits(self, draw_index: int) -> UInt64Array:
        stream_seed = mix_bits(mix_bits(np.array([self.seed], np.uint64)) + np.uint64(draw_index))
        random_bits: UInt64Array = np.asarray(
            mix_bits(stream_seed + (self.indices_in_group.astype(np.uint64) + 1) * GOLDEN_GAMMA)
        )
        return random_bits

    def shuffle_indices(self, draw_index: int) -> Int64Array:
        """Return each row's index in its group, ordered by stratum and then at random."""
        order = np.argsort(self.generate_random_bits(draw_index))
        stratum_keys = self.groups.ids.astype(np.int64) << 32 | self.strata
        indices = np.empty(len(order), np.int64)
        indices[order[np.argsort(stratum_keys[order], kind="stable")]] = self.indices_in_group
        return indices

    def sample_stratified(self, sample_sizes: Int64Array, draw_index: int) -> BoolArray:
        """Return the mask of a stratified sample of `sample_sizes[g]` rows of each group g."""
        indices, group_sizes, sample_size = (
            self.shuffle_indices(draw_index),
            self.group_sizes,
            sample_sizes[self.groups.ids],
        )
        # Systematic sampling: select the indices at which the cumulative quota crosses an integer.
        quota_before = indices * sample_size + group_sizes // 2
        is_sampled: BoolArray = (
            quota_before + sample_size
        ) // group_sizes > quota_before // group_sizes
        return is_sampled


class ResamplingOptions(NamedTuple):
    fold_count: int
    test_size: float


def _build_fold(sampler: FoldSampler, is_test: BoolArray) -> Fold:
    """Return the fold that tests on `is_test`. Groups without test rows get no training rows."""
    has_test_rows = np.bincount(sampler.groups.ids[is_test], minlength=len(sampler.groups)) > 0
    return Fold(
        np.flatnonzero(has_test_rows[sampler.groups.ids] & ~is_test), np.flatnonzero(is_test)
    )


def _split_kfold(sampler: FoldSampler, options: ResamplingOptions) -> Iterator[Fold]:
    fold_indices = sampler.shuffle_indices(0) % options.fold_count
    for fold_index in range(min(options.fold_count, int(sampler.groups.sizes.max()))):
        yield _build_fold(sampler, fold_indices == fold_index)


def _split_subsampling(sampler: FoldSampler, options: ResamplingOptions) -> Iterator[Fold]:
    group_sizes = sampler.groups.sizes
    sample_sizes = (
        np.rint(group_sizes * options.test_size)
        .astype(np.int64)
        .clip(1, np.maximum(group_sizes - 1, 1))
    )
    for draw_index in range(options.fold_count):
        yield _build_fold(sampler, sampler.sample_stratified(sample_sizes, draw_index))


def _split_leave_one_out(sampler: FoldSampler, options: ResamplingOptions) -> Iterator[Fold]:
    largest_group = int(sampler.groups.sizes.argmax())
    if (row_count := sampler.groups.sizes[largest_group]) > MAX_LEAVE_ONE_OUT_ROWS:
        raise LimitError(
            f'method="leave_one_out" would fit {row_count:,} models'
            f"{sampler.groups.format_group(largest_group)}, but the limit is "
            f'{MAX_LEAVE_ONE_OUT_ROWS:,}. Use method="kfold".'
        )
    indices = sampler.indices_in_group
    for index in range(row_count):
        yield _build_fold(sampler, indices == index)


def _split_bootstrap(sampler: FoldSampler, options: ResamplingOptions) -> Iterator[Fold]:
    for draw_index in range(options.fold_count):
        sampled_indices = (
            sampler.generate_random_bits(draw_index) % sampler.group_sizes.astype(np.uint64)
        ).astype(np.int64)
        train_rows = np.sort(sampler.group_starts + sampled_indices)
        yield Fold(
            train_rows, np.flatnonzero(np.bincount(train_rows, minlength=len(train_rows)) == 0)
        )


SPLITTERS: dict[str, Callable[[FoldSampler, ResamplingOptions], Iterator[Fold]]] = {
    "kfold": _split_kfold,
    "holdout": lambda sampler, options: _split_subsampling(sampler, options._replace(fold_count=1)),
    "subsampling": _split_subsampling,
    "leave_one_out": _split_leave_one_out,
    "bootstrap": _split_bootstrap,
}


def list_kfolds(sampler: FoldSampler, fold_count: int) -> list[Fold]:
    """Return all folds at once, after checking that their row indices fit in memory."""
    index_count = len(sampler.strata) * min(fold_count, int(sampler.groups.sizes.max()))
    check_memory(16 * index_count, "The row indices of all folds", "Lower `folds`.")
    return list(_split_kfold(sampler, ResamplingOptions(fold_count, 0.0)))


def filter_fold(fold: Fold, keep_mask: BoolArray) -> Fold:
    """Return `fold` restricted to the rows in `keep_mask`."""
    return Fold(fold.train[keep_mask[fold.train]], fold.test[keep_mask[fold.test]])


def sample_training_rows(
    sampler: FoldSampler, rows: Int64Array, sample_sizes: Int64Array, draw_index: int
) -> Int64Array:
    """Return a stratified sample of at most `sample_sizes[g]` of the `rows` of each group g."""
    available_counts = np.bincount(sampler.groups.ids[rows], minlength=len(sampler.groups))
    subset_sampler = FoldSampler(
        Groups.from_offsets(compute_offsets(available_counts)), sampler.strata[rows], sampler.seed
    )
    return rows[
        subset_sampler.sample_stratified(np.minimum(sample_sizes, available_counts), draw_index)
    ]
