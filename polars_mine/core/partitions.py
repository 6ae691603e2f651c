"""Partitioned data, the abstraction on which the out-of-core algorithms are written.

A batch is small enough to process in memory, and a partition is a sequence of batches. One process
iterates over a partition in order; different partitions may be on different machines. An algorithm
maps batches or partitions, and reduces the results:

    total = data.map_batches(count_rows).reduce(operator.add)

A callback must be deterministic and must not modify its batch, since it may be run again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import polars as pl

Stage = Callable[[Iterator[Any]], Iterable[Any]]

_BYTES_PER_STRING_VIEW = 16  # omitted from Polars' `estimated_size`


@dataclass(frozen=True)
class MemoryBudget:
    """The memory limit of one process. Each fraction leaves space for temporary copies."""

    total_bytes: int

    @property
    def batch_bytes(self) -> int:
        return self.total_bytes // 32

    @property
    def cache_bytes(self) -> int:
        """The bytes that one `persist` keeps in memory."""
        return self.total_bytes // 8

    @property
    def max_in_memory_bytes(self) -> int:
        """The largest input that is passed to an in-memory algorithm."""
        return self.total_bytes // 4


@dataclass(frozen=True, kw_only=True)
class PartitionedData[T](ABC):
    """Partitions of batches. Every partition has at least one batch, which may be empty."""

    partitions: Sequence[Any]
    budget: MemoryBudget
    parallelism: int = 1  # the number of partitions that can be processed concurrently
    stages: tuple[Stage, ...] = ()  # pending transformations of each partition

    def map_partitions[U](self, stage: Callable[[Iterator[T]], Iterable[U]]) -> PartitionedData[U]:
        """Transform each partition's batch iterator, lazily: `persist` or `reduce` runs it."""
        return cast("PartitionedData[U]", replace(self, stages=(*self.stages, stage)))

    def map_batches[U](self, callback: Callable[[T], U]) -> PartitionedData[U]:
        return self.map_partitions(partial(map, callback))

    @abstractmethod
    def persist(self) -> PartitionedData[T]:
        """Run one pass, and store each batch where it is produced, for later passes."""

    @abstractmethod
    def reduce(self, merge: Callable[[T, T], T]) -> T:
        """Run one pass, and merge the batches in order. `merge` must be associative."""

    @abstractmethod
    def shuffle[Shard, U](
        self, select_shard: Callable[[Shard, T], U], shards: Sequence[Shard]
    ) -> PartitionedData[U]:
        """Return a partition per shard, of `select_shard(shard, batch)`. Call `persist` first."""

    def plan_shards(self, sizes: np.typing.NDArray[Any]) -> list[tuple[int, int]]:
        """Split entries of `sizes` bytes into index ranges that fit the budget and occupy all
        workers.
        """
        cumulative_bytes = np.cumsum(sizes, dtype=np.float64)
        total = cumulative_bytes[-1] if len(cumulative_bytes) else 0.0
        # A range exceeds its target by less than its last entry, so target half of the limit.
        shard_count = max(
            int(2 * total / self.budget.max_in_memory_bytes) + 1,
            4 * self.parallelism * (self.parallelism > 1),
        )
        split_indices = (
            np.searchsorted(cumulative_bytes, np.arange(1, shard_count) * total / shard_count) + 1
        )
        bounds = np.unique([0, *np.minimum(split_indices, len(sizes)), len(sizes)]).tolist()
        return list(zip(bounds, bounds[1:] or bounds))


def apply_stages(stages: Sequence[Stage], batches: Iterable[Any]) -> Iterator[Any]:
    for stage in stages:
        batches = stage(iter(batches))
    return iter(batches)


def estimate_bytes(batch: object) -> int:
    """Estimate the memory of arrays and frames, alone or in tuples."""
    if isinstance(batch, np.ndarray):
        return batch.nbytes
    if isinstance(batch, pl.DataFrame):
        return int(batch.estimated_size()) + _BYTES_PER_STRING_VIEW * sum(
            map(_count_strings, batch)
        )
    return sum(map(estimate_bytes, batch)) if isinstance(batch, tuple | list) else 0


def _count_strings(series: pl.Series) -> int:
    if series.dtype == pl.List(pl.String):
        return int(series.list.len().sum())
    return len(series) if series.dtype == pl.String else 0
