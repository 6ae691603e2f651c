"""The "batches" backend: one process, which spills data over the budget to temporary files."""

import errno
import mmap
import os
import pickle
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from polars_mine.backends.reading import (
    RowChecksum,
    compact_strings,
    hash_rows,
    rebatch_frames,
    stream_frames,
)
from polars_mine.core.parallel import open_job
from polars_mine.core.partitions import MemoryBudget, PartitionedData, apply_stages, estimate_bytes
from polars_mine.core.validation import check_number
from polars_mine.exceptions import LimitError

SpillDirectory = str | os.PathLike[str] | None
_ALIGNMENT = 64


@dataclass(frozen=True)
class Batches:
    """The "batches" backend, with a custom memory budget and spill directory.

    Parameters
    ----------
    memory
        The budget in bytes for the rows and intermediate data. It excludes the result, and
        tables with an entry for each distinct item or group.
    folder
        The directory for temporary files. The default is the system's temporary directory.

    Returns
    -------
    Batches
        A value for the `backend` parameter.

    Examples
    --------
    >>> baskets = pl.LazyFrame({"items": [["tea", "milk"], ["tea"], ["jam"]]})
    >>> plan = baskets.mine.itemsets(min_count=2, backend=pm.Batches(memory=200e6))
    >>> plan.collect()["itemset"].to_list()
    [['tea']]
    """

    memory: float = 1e9
    folder: SpillDirectory = None

    def __post_init__(self) -> None:
        check_number(
            "memory", self.memory, minimum=1000, error_hint="It is in bytes, so 2 GB is 2e9."
        )
        if self.folder is not None and not Path(self.folder).is_dir():
            raise ValueError(f"`folder` must be an existing directory; got {self.folder!r}.")

    def partition_frame(
        self, frame: pl.LazyFrame, is_single_pass: bool
    ) -> pl.DataFrame | LocalPartitions[pl.DataFrame]:
        """Start reading `frame`. Return a DataFrame if all rows fit the in-memory limit."""
        budget, frames = MemoryBudget(int(self.memory)), stream_frames(frame)
        buffered_frames: deque[pl.DataFrame] = deque()
        byte_count = 0
        for rows in _iterate_interruptibly(frames):
            buffered_frames.append(rows)
            if (byte_count := byte_count + estimate_bytes(rows)) > budget.max_in_memory_bytes:
                break
        else:
            return pl.concat(buffered_frames)
        drained_frames = (buffered_frames.popleft() for _ in range(len(buffered_frames)))
        first_read = rebatch_frames(chain(drained_frames, frames), budget.batch_bytes)
        partition = (
            first_read
            if is_single_pass
            else _RepeatableSource(first_read, frame, budget.batch_bytes)
        )
        return LocalPartitions(partitions=[partition], budget=budget, directory=self.folder)


@dataclass(frozen=True, kw_only=True)
class LocalPartitions[T](PartitionedData[T]):
    """Partitions in this process. Each partition is an iterable of batches."""

    directory: SpillDirectory = None

    def persist(self) -> PartitionedData[T]:
        return replace(
            self,
            partitions=[SpillBuffer(self, self.budget.cache_bytes, self.directory)],
            stages=(),
        )

    def reduce(self, merge: Callable[[T, T], T]) -> T:
        return reduce(merge, self)

    def shuffle[Shard, U](
        self, select_shard: Callable[[Shard, T], U], shards: Sequence[Shard]
    ) -> PartitionedData[U]:
        partitions = [self.map_batches(partial(select_shard, shard)) for shard in shards]
        return LocalPartitions(partitions=partitions, budget=self.budget, directory=self.directory)

    def __iter__(self) -> Iterator[T]:
        for partition in self.partitions:
            yield from apply_stages(self.stages, _iterate_interruptibly(partition))


def wrap_single_batch[T](batch: T) -> PartitionedData[T]:
    """Return `batch` as partitioned data with an unlimited budget."""
    return LocalPartitions(partitions=[[batch]], budget=MemoryBudget(2**62))


def _iterate_interruptibly[T](batches: Iterable[T]) -> Iterator[T]:
    """Yield `batches`, raising a pending Ctrl-C before each."""
    for batch in batches:
        with open_job("polars_mine") as active_job:
            active_job.update_progress(0, 1)
        yield batch


class _RepeatableSource:
    """A source that is read again for each pass, and must return the same rows."""

    def __init__(
        self, first_read: Iterator[pl.DataFrame], frame: pl.LazyFrame, batch_bytes: int
    ) -> None:
        self._pending_reads, self._frame, self._batch_bytes = [first_read], frame, batch_bytes
        self._first_checksum: RowChecksum | None = None

    def __iter__(self) -> Iterator[pl.DataFrame]:
        batches = (
            self._pending_reads.pop()
            if self._pending_reads
            else rebatch_frames(stream_frames(self._frame), self._batch_bytes)
        )
        checksum = RowChecksum()
        for batch in batches:
            checksum.add_hashes(hash_rows(batch))
            yield batch
        self._first_checksum = self._first_checksum or checksum
        checksum.check_equal(self._first_checksum)


class SpillBuffer:
    """Stores batches in order: up to `available_bytes` in memory, the rest in an unnamed file."""

    def __init__(
        self, batches: Iterable[Any], available_bytes: int, directory: SpillDirectory
    ) -> None:
        self._directory = directory
        self._cached_batches: list[Any] = []
        self._spilled_spans: list[
            list[slice]
        ] = []  # per batch: its pickle, then its out-of-band buffers
        for batch in batches:
            if (available_bytes := available_bytes - estimate_bytes(batch)) >= 0:
                self._cached_batches.append(batch)
            else:
                self._spilled_spans.append(self._spill_batch(batch))

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _spill_batch(self, batch: object) -> list[slice]:
        arrays: list[pickle.PickleBuffer] = []
        batch = compact_strings(batch) if isinstance(batch, pl.DataFrame) else batch
        header = pickle.dumps(batch, protocol=5, buffer_callback=arrays.append)
        spans = []
        try:
            for block in (memoryview(header), *(array.raw() for array in arrays)):
                self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
                start = self._file.tell()
                spans.append(slice(start, start + self._file.write(block)))
            self._file.flush()
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise LimitError(
                f'The temporary files have filled "{self._directory or tempfile.gettempdir()}". '
                "Pass a directory with more free space: backend=pm.Batches(folder=...)."
            ) from error
        return spans

    def __iter__(self) -> Iterator[Any]:
        return map(self.read_batch, range(len(self._cached_batches) + len(self._spilled_spans)))

    def read_batch(self, index: int) -> Any:
        if index < len(self._cached_batches):
            return self._cached_batches[index]
        spans = self._spilled_spans[index - len(self._cached_batches)]
        # With a memory map, a pass reads only the pages that it uses, and releases them afterward.
        start = spans[0].start - spans[0].start % mmap.ALLOCATIONGRANULARITY
        size, fileno = spans[-1].stop - start, self._file.fileno()
        view = memoryview(mmap.mmap(fileno, size, access=mmap.ACCESS_READ, offset=start))
        header, *arrays = (view[span.start - start : span.stop - start] for span in spans)
        return pickle.loads(header, buffers=arrays)
