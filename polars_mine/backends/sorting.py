"""An external merge sort, which yields batches that each hold every row of their groups.

Each input batch is sorted and stored as small blocks. The blocks are read in the order of their
first keys, so a group is complete once a block that starts with a higher key has been read.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from polars_mine.backends.batches import Batches, SpillBuffer
from polars_mine.core.groups import Groups
from polars_mine.core.parallel import open_job
from polars_mine.core.partitions import estimate_bytes
from polars_mine.kernels.runtime.types import UInt8Array

# The merge keeps up to one block of each input batch in memory.
_BLOCKS_PER_BATCH = 64
_MIN_ROWS_PER_BLOCK = 4


def iter_complete_groups(
    frame: pl.LazyFrame, keys: Sequence[str], backend: Batches
) -> Iterator[pl.DataFrame]:
    """Read `frame` once, and yield its rows in batches of whole groups, by ascending `keys`."""
    batches = backend.partition_frame(frame, is_single_pass=True)
    if isinstance(batches, pl.DataFrame):
        yield batches
        return
    first_keys: list[pl.DataFrame] = []
    blocks = SpillBuffer(
        chain.from_iterable(map(partial(_sort_into_blocks, keys, first_keys), batches)),
        batches.budget.cache_bytes,
        backend.folder,
    )
    block_keys = pl.concat(first_keys, rechunk=True)
    block_order = Groups.from_frame(block_keys, keys).row_indices.tolist()
    pending: list[pl.DataFrame] = []
    carried_bytes = loaded_bytes = 0
    for index in block_order:
        pending.append(_decompress_rows(blocks.read_batch(index)))
        loaded_bytes += estimate_bytes(pending[-1])
        # Loading at least as much as was carried over keeps the total work linear.
        if loaded_bytes >= max(batches.budget.batch_bytes, carried_bytes):
            complete_rows, carried_rows = _split_at_key(pl.concat(pending), block_keys[index])
            pending, carried_bytes, loaded_bytes = [carried_rows], estimate_bytes(carried_rows), 0
            yield complete_rows
    yield pl.concat(pending)


def _sort_into_blocks(
    keys: Sequence[str], first_keys: list[pl.DataFrame], rows: pl.DataFrame
) -> list[UInt8Array]:
    """Return `rows`, sorted, as compressed blocks. Append their first keys to `first_keys`."""
    rows = Groups.from_frame(rows, keys).sort_by_group(rows)
    block_size = max(-(-rows.height // _BLOCKS_PER_BATCH), _MIN_ROWS_PER_BLOCK)
    first_keys.append(_copy_rows(rows[list(keys)].gather_every(block_size)))
    return [_compress_rows(block) for block in rows.iter_slices(block_size)]


def _compress_rows(rows: pl.DataFrame) -> UInt8Array:
    # The oldest Arrow layout has no string views, so it holds only the referenced bytes.
    buffer = rows.write_ipc_stream(None, compression="lz4", compat_level=pl.CompatLevel.oldest())
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _decompress_rows(block: UInt8Array) -> pl.DataFrame:
    return pl.read_ipc_stream(block.tobytes())


def _copy_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` in buffers of their own, since a slice keeps those of its parent alive."""
    return _decompress_rows(_compress_rows(rows))


def _split_at_key(rows: pl.DataFrame, key: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Sort `rows`, and return those below the one-row `key`, which occurs in them, and the rest."""
    with open_job("polars_mine") as active_job:
        active_job.update_progress(0, 1)
        groups = Groups.from_frame(rows, key.columns)
    is_equal = [
        groups.keys[series.name].alias("").eq_missing(series.alias("")).to_numpy() for series in key
    ]
    rows, end = groups.sort_by_group(rows), groups.offsets[np.all(is_equal, axis=0).argmax()]
    return rows[:end], _copy_rows(rows[end:])
