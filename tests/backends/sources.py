"""Test sources that record their reads or change between reads, and a configurable partitioner."""

from itertools import pairwise

import polars as pl
from polars.io.plugins import register_io_source

from polars_mine.backends.batches import LocalPartitions
from polars_mine.core.partitions import MemoryBudget


def make_recording_source(*frames):
    """Return a source that yields `frames` on successive reads, and a log of its reads.

    The last frame is repeated for all later reads.
    """
    reads = []

    def read_source(columns, predicate, row_count, batch_size):
        frame = frames[min(len(reads), len(frames) - 1)]
        reads.append(columns or frame.columns)
        yield from frame.select(reads[-1]).iter_slices(500)

    return register_io_source(read_source, schema=frames[0].schema), reads


def make_single_use_stream(frame):
    return pl.scan_arrow_c_stream(frame.to_arrow().to_reader(max_chunksize=500))


def write_and_scan(frame, directory):
    """Write `frame` to Parquet files of uneven sizes, some of them empty, and scan them."""
    split_indices = [0, 0, frame.height // 10, frame.height // 10, frame.height]
    for index, (start, end) in enumerate(pairwise(split_indices)):
        frame[start:end].write_parquet(directory / f"{index}.parquet", row_group_size=700)
    return pl.scan_parquet(directory / "*.parquet")


def make_partitioner(split_indices, budget=10**6):
    """Return a fake `partition_frame` that makes two partitions, split at `split_indices`."""

    def partition_frame(frame, backend, is_single_pass=False):
        rows = frame.collect()
        batches = [
            rows[start:end] for start, end in pairwise([0, 0, *sorted(split_indices), rows.height])
        ]
        middle = len(batches) // 2
        return LocalPartitions(
            partitions=[batches[:middle], batches[middle:]],
            budget=MemoryBudget(budget),
            parallelism=2,
        )

    return partition_frame
