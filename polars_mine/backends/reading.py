"""Reads a LazyFrame in batches, and detects a source that changes between reads."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from polars_mine.core.dtypes import get_inner_dtype, get_leaf_dtype, is_categorical
from polars_mine.core.partitions import estimate_bytes
from polars_mine.kernels.runtime.types import UInt64Array


def rebatch_frames(frames: Iterable[pl.DataFrame], batch_bytes: int) -> Iterator[pl.DataFrame]:
    """Yield batches of about `batch_bytes`. A batch is empty only if it is the only one."""
    pending_frames: list[pl.DataFrame] = []
    pending_bytes = 0
    for frame in frames:
        row_bytes = max(estimate_bytes(frame) / max(frame.height, 1), 1)
        for rows in (
            frame.iter_slices(max(int(batch_bytes / row_bytes), 1)) if frame.height else [frame]
        ):
            slice_bytes = int(row_bytes * rows.height)
            if pending_bytes and slice_bytes and pending_bytes + slice_bytes > batch_bytes:
                yield pl.concat(pending_frames)
                pending_frames, pending_bytes = [], 0
            pending_frames.append(rows)
            pending_bytes += slice_bytes
    yield pl.concat(pending_frames)


def stream_frames(frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Yield the rows as Polars produces them, after an empty frame that carries the schema."""
    yield pl.DataFrame(schema=frame.collect_schema())
    yield from frame.collect_batches(engine="streaming")


def hash_rows(rows: pl.DataFrame) -> UInt64Array:
    """Hash each row the same way in every process."""
    hashable_rows = pl.DataFrame(
        [series.cast(_get_hashable_dtype(series.dtype)) for series in rows]
    )
    return hashable_rows.hash_rows().to_numpy()


def _get_hashable_dtype(dtype: pl.DataType) -> pl.DataType:
    # Inside a list, Polars hashes a Categorical's codes, which depend on the process.
    if isinstance(dtype, pl.List | pl.Array) and is_categorical(get_inner_dtype(dtype)):
        return pl.List(pl.String)
    return dtype


def compact_strings(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy nested strings into buffers of their own, since a slice pickles its parent's buffers."""
    names = [
        name
        for name, dtype in rows.schema.items()
        if dtype.is_nested() and get_leaf_dtype(dtype) in (pl.String, pl.Binary, pl.Struct)
    ]
    if not names:
        return rows
    # The oldest Arrow layout has no string views, so it holds only the referenced bytes.
    buffer = rows[names].write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
    return rows.with_columns(pl.read_ipc_stream(buffer.getvalue()))


class RowChecksum:
    """A row count and a sum of row hashes, independent of row order and batch boundaries."""

    def __init__(self) -> None:
        self.row_count = self._digest = 0

    def add_hashes(self, hashes: UInt64Array) -> None:
        self.row_count += len(hashes)
        self._digest = (self._digest + int(hashes.sum(dtype=np.uint64))) % 2**64

    def check_equal(self, expected: RowChecksum) -> None:
        """Raise `SourceChangedError` unless this checksum equals `expected`."""
        if vars(self) != vars(expected):
            raise SourceChangedError(expected.row_count, self.row_count)


class SourceChangedError(ValueError):
    """Two reads of a source differ. The arguments are their row counts."""

    @property
    def has_same_row_count(self) -> bool:
        """Whether only values differ, as Polars' float sums do between runs."""
        return bool(self.args[0] == self.args[1])

    def __str__(self) -> str:
        first_count, second_count = self.args
        difference = (
            "with other values" if self.has_same_row_count else f"and then {second_count:,}"
        )
        return (
            f"The source changed between passes: it gave {first_count:,} rows, {difference}. This "
            "backend reads it more than once, so it cannot be a one-shot stream or a file that is "
            "being written. Save it with .sink_parquet() and scan that."
        )
