"""The Dask backend. Each partition is a future, which Dask schedules, moves and recomputes."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from threading import Event
from typing import Any

import cloudpickle
import polars as pl
from distributed import Client, Future

from polars_mine.backends.plans import is_in_memory, may_use_relative_paths, supports_slice_pushdown
from polars_mine.backends.reading import (
    RowChecksum,
    SourceChangedError,
    compact_strings,
    hash_rows,
    rebatch_frames,
    stream_frames,
)
from polars_mine.core.parallel import open_job, use_single_thread
from polars_mine.core.partitions import (
    MemoryBudget,
    PartitionedData,
    Stage,
    apply_stages,
    estimate_bytes,
)

_DEFAULT_BUDGET_BYTES = 10**9
_BATCHES_PER_PARTITION = 8
_REDUCE_FAN_IN = 8
_SAMPLE_ROW_COUNT = 1000
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class _Partition:
    batches: list[Any]
    checksum: RowChecksum | None = None  # of the source rows that were read

    def __sizeof__(self) -> int:
        # Dask uses this size to decide transfers and spills.
        return estimate_bytes(self.batches)


@dataclass(frozen=True, kw_only=True)
class DaskPartitions[T](PartitionedData[T]):
    client: Client

    def persist(self) -> PartitionedData[T]:
        return replace(
            self,
            partitions=self._submit_per_partition(partial(_run_stages, self.stages)),
            stages=(),
        )

    def reduce(self, merge: Callable[[T, T], T]) -> T:
        reduced_partitions = level = self._submit_per_partition(
            partial(_run_stages, (*self.stages, partial(_reduce_batches, merge)))
        )
        while len(level) > 1:
            starts = range(0, len(level), _REDUCE_FAN_IN)
            level = [
                self._submit_merge(level[start : start + _REDUCE_FAN_IN], merge) for start in starts
            ]
        result: T = _gather_results(self.client, level, reduced_partitions)[0].batches[0]
        return result

    def shuffle[Shard, U](
        self, select_shard: Callable[[Shard, T], U], shards: Sequence[Shard]
    ) -> PartitionedData[U]:
        shard_partitions = (
            self.map_batches(partial(select_shard, shard)).persist().partitions for shard in shards
        )
        partitions = [self._submit_merge(shard_futures) for shard_futures in shard_partitions]
        return DaskPartitions(
            partitions=partitions,
            budget=self.budget,
            parallelism=self.parallelism,
            client=self.client,
        )

    def _submit_per_partition(self, task: Callable[[_Partition], _Partition]) -> list[Future]:
        return _submit_tasks(self.client, task, self.partitions)

    def _submit_merge(
        self, partitions: Sequence[Future], merge: Callable[[T, T], T] | None = None
    ) -> Future:
        stages = () if merge is None else (partial(_reduce_batches, merge),)
        future: Future = self.client.submit(partial(_run_stages, stages), *partitions, pure=False)
        return future


def _run_stages(stages: Sequence[Stage], *partitions: _Partition) -> _Partition:
    with use_single_thread():  # Dask already runs one task per worker thread
        return _Partition(
            list(
                apply_stages(
                    stages, (batch for partition in partitions for batch in partition.batches)
                )
            )
        )


def _reduce_batches[T](merge: Callable[[T, T], T], batches: Iterable[T]) -> list[T]:
    return [reduce(merge, batches)]


def _submit_tasks(
    client: Client, task: Callable[..., Any], *arguments: Sequence[Any]
) -> list[Future]:
    return list(client.map(task, *arguments, pure=False))


def _gather_results(
    client: Client, futures: list[Future], progress_futures: Sequence[Future]
) -> list[Any]:
    """Wait for `futures`, handling Ctrl-C and reporting finished `progress_futures` as progress."""
    with open_job("polars_mine") as active_job:
        try:
            for future in futures:
                # Timeouts of `distributed.wait` leave reference cycles that keep the data alive.
                finished_event = Event()
                future.add_done_callback(partial(_set_event, finished_event))
                while not finished_event.wait(_POLL_SECONDS):
                    active_job.update_progress(
                        sum(task.done() for task in progress_futures), len(progress_futures)
                    )
            return list(client.gather(futures))
        except BaseException:
            client.cancel([*futures, *progress_futures])
            raise


def _set_event(finished_event: Event, _: Future) -> None:
    finished_event.set()


def check_client(client: Client, frame: pl.LazyFrame) -> None:
    if client.asynchronous or client.status != "running":
        raise ValueError(
            f"`backend` needs a Dask client that is open and not asynchronous; got {client!r}."
        )
    if not is_in_memory(frame):
        try:
            cloudpickle.dumps(frame)
        except Exception as error:
            raise TypeError(
                f"Dask workers cannot read this source: its plan cannot be pickled ({error}). "
                'Save it with .sink_parquet() and scan that, or pass backend="batches".'
            ) from error


def distribute_frame(client: Client, frame: pl.LazyFrame) -> PartitionedData[pl.DataFrame]:
    """Load the rows onto the workers."""
    parallelism, budget = max(sum(client.nthreads().values()), 1), _compute_budget(client)
    if is_in_memory(frame):
        rows = frame.collect()
        row_ranges = _split_row_ranges(rows.height, estimate_bytes(rows), parallelism, budget)
        slices = [compact_strings(rows[start:end]) for start, end in row_ranges]
        partitions = _submit_tasks(client, partial(_build_partition, budget), slices)
    elif may_use_relative_paths(frame) and _has_other_working_directory(client):
        # The workers would resolve the paths to other files, so the client reads and sends them.
        batches = map(
            compact_strings, rebatch_frames(stream_frames(frame), _get_batch_bytes(budget))
        )
        partitions = [client.scatter([_Partition([batch])], hash=False)[0] for batch in batches]
    else:
        load_partitions = _load_slices if supports_slice_pushdown(frame) else _load_hash_partitions
        partitions = load_partitions(client, frame, parallelism, budget)
    return DaskPartitions(
        partitions=partitions, budget=budget, parallelism=parallelism, client=client
    )


def _compute_budget(client: Client) -> MemoryBudget:
    """Return the budget per thread, leaving most worker memory for persisted data."""
    workers = client.scheduler_info()["workers"].values()
    thread_budgets = [
        (worker["memory_limit"] or 4 * _DEFAULT_BUDGET_BYTES) // (4 * worker["nthreads"])
        for worker in workers
    ]
    return MemoryBudget(min(thread_budgets, default=_DEFAULT_BUDGET_BYTES))


def _has_other_working_directory(client: Client) -> bool:
    return any(directory != os.getcwd() for directory in client.run(os.getcwd).values())  # noqa: PTH109


def _get_batch_bytes(budget: MemoryBudget) -> int:
    return min(budget.batch_bytes, MemoryBudget(_DEFAULT_BUDGET_BYTES).batch_bytes)


def _split_row_ranges(
    row_count: int, byte_count: int, parallelism: int, budget: MemoryBudget
) -> list[tuple[int, int]]:
    """Split the rows into equal ranges, the same number for each worker thread."""
    partition_count = parallelism * (
        byte_count // (parallelism * _BATCHES_PER_PARTITION * _get_batch_bytes(budget)) + 1
    )
    return list(
        pairwise(row_count * index // partition_count for index in range(partition_count + 1))
    )


def _load_slices(
    client: Client, frame: pl.LazyFrame, parallelism: int, budget: MemoryBudget
) -> list[Future]:
    """Load one row range per partition, so that each worker reads only its own rows."""
    size_futures = [client.submit(partial(_measure_frame, frame), pure=False)]
    [(row_count, byte_count)] = _gather_results(client, size_futures, size_futures)
    slices = [
        frame.slice(start, end - start)
        for start, end in _split_row_ranges(row_count, byte_count, parallelism, budget)
    ]
    loaded_partitions = _submit_tasks(client, partial(_read_partition, budget, 1, 0), slices)
    checksums = _gather_checksums(client, loaded_partitions)
    if (read_count := sum(checksum.row_count for checksum in checksums)) != row_count:
        raise SourceChangedError(row_count, read_count)
    # If a worker is lost, another reads its rows again, and the checksum must match.
    return _submit_tasks(client, _verify_checksum, loaded_partitions, checksums)


def _load_hash_partitions(
    client: Client, frame: pl.LazyFrame, parallelism: int, budget: MemoryBudget
) -> list[Future]:
    """Run the plan on every thread and partition by row hash, since row order may vary."""
    loaded_partitions = _submit_tasks(
        client,
        partial(_read_partition, budget, parallelism),
        range(parallelism),
        [frame] * parallelism,
    )
    checksums = _gather_checksums(client, loaded_partitions)
    try:
        for checksum in checksums:
            checksum.check_equal(checksums[0])
    except SourceChangedError as error:
        if not error.has_same_row_count:
            raise
    else:
        return _submit_tasks(client, _verify_checksum, loaded_partitions, checksums)
    del loaded_partitions  # frees the partitions on the workers
    return _load_once(client, frame, parallelism, budget)


def _load_once(
    client: Client, frame: pl.LazyFrame, parallelism: int, budget: MemoryBudget
) -> list[Future]:
    """Run a plan whose values vary between runs on one worker, and split its result."""
    loaded_partitions = _submit_tasks(client, partial(_read_partition, budget, 1, 0), [frame])
    verified_partitions = _submit_tasks(
        client, _verify_checksum, loaded_partitions, _gather_checksums(client, loaded_partitions)
    )
    return _submit_tasks(
        client,
        partial(_slice_partition, parallelism),
        range(parallelism),
        verified_partitions * parallelism,
    )


def _slice_partition(
    partition_count: int, partition_index: int, partition: _Partition
) -> _Partition:
    def slice_batch(rows: pl.DataFrame) -> pl.DataFrame:
        start, end = (
            rows.height * index // partition_count
            for index in (partition_index, partition_index + 1)
        )
        return compact_strings(rows[start:end])

    return _Partition(list(map(slice_batch, partition.batches)))


def _gather_checksums(client: Client, loaded_partitions: list[Future]) -> list[RowChecksum]:
    return _gather_results(
        client, _submit_tasks(client, _get_checksum, loaded_partitions), loaded_partitions
    )


def _measure_frame(frame: pl.LazyFrame) -> tuple[int, int]:
    row_count = frame.select(pl.len()).collect(engine="streaming").item()
    sample = frame.head(_SAMPLE_ROW_COUNT).collect(engine="streaming")
    return row_count, row_count * estimate_bytes(sample) // max(sample.height, 1)


def _build_partition(budget: MemoryBudget, rows: pl.DataFrame) -> _Partition:
    return _Partition(list(rebatch_frames([rows], _get_batch_bytes(budget))))


def _read_partition(
    budget: MemoryBudget, partition_count: int, partition_index: int, frame: pl.LazyFrame
) -> _Partition:
    checksum = RowChecksum()

    def filter_partition(rows: pl.DataFrame) -> pl.DataFrame:
        checksum.add_hashes(hashes := hash_rows(rows))
        return (
            rows
            if partition_count == 1
            else rows.filter((hashes >> 32) % partition_count == partition_index)
        )

    return _Partition(
        list(rebatch_frames(map(filter_partition, stream_frames(frame)), _get_batch_bytes(budget))),
        checksum,
    )


def _get_checksum(partition: _Partition) -> RowChecksum | None:
    return partition.checksum


def _verify_checksum(partition: _Partition, expected: RowChecksum) -> _Partition:
    assert partition.checksum is not None
    partition.checksum.check_equal(expected)
    return partition
