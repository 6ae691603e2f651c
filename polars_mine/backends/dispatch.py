"""Validates the `backend` option and partitions a frame for the selected backend."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

import polars as pl
from polars.io.plugins import register_io_source
lazy from distributed import Client

from polars_mine.backends.batches import Batches
from polars_mine.backends.reading import SourceChangedError
from polars_mine.backends.sorting import iter_complete_groups
from polars_mine.core.columns import select_column
from polars_mine.core.lazy import Dtypes, FrameFunction, PackedLayout, map_frame
from polars_mine.core.parallel import open_job
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.validation import suggest_name
lazy from polars_mine.backends.dask import check_client, distribute_frame

type LocalBackend = Literal["memory", "batches"] | Batches
type Backend = Literal["memory", "batches"] | Batches | Client
_BACKEND_NAMES = ("memory", "batches")


def check_backend(backend: Backend, frame: pl.LazyFrame) -> None:
    """Raise unless `backend` is valid and can read `frame`."""
    if isinstance(backend, Batches) or (isinstance(backend, str) and backend in _BACKEND_NAMES):
        return
    # A Client implies that Dask is imported. Other callers must not pay for that import.
    if "distributed" in sys.modules and isinstance(backend, Client):
        check_client(backend, frame)
        return
    raise (ValueError if isinstance(backend, str) else TypeError)(
        '`backend` must be "memory", "batches", a pm.Batches or a dask.distributed.Client; '
        f"got {backend!r}.{suggest_name(backend, _BACKEND_NAMES)}"
    )


def resolve_local_backend(backend: LocalBackend) -> Batches | None:
    """Validate the `backend` of a verb that does not run on Dask. Return None for "memory"."""
    if isinstance(backend, Batches):
        return backend
    if isinstance(backend, str) and backend in _BACKEND_NAMES:
        return Batches() if backend == "batches" else None
    raise (ValueError if isinstance(backend, str) else TypeError)(
        '`backend` must be "memory", "batches" or a pm.Batches; '
        f"got {backend!r}.{suggest_name(backend, _BACKEND_NAMES)}"
    )


def partition_frame(
    frame: pl.LazyFrame, backend: Backend, *, is_single_pass: bool = False
) -> pl.DataFrame | PartitionedData[pl.DataFrame]:
    """Return the rows of `frame` as partitions, or as a DataFrame for in-memory processing.

    With `is_single_pass`, the caller makes only one pass, so the source is not checksummed.
    """
    if isinstance(backend, str):
        return (
            frame.collect()
            if backend == "memory"
            else Batches().partition_frame(frame, is_single_pass)
        )
    if isinstance(backend, Batches):
        return backend.partition_frame(frame, is_single_pass)
    return distribute_frame(backend, frame)


def run_partitioned[R](
    frame: pl.LazyFrame,
    backend: Backend,
    callback: Callable[[pl.DataFrame | PartitionedData[pl.DataFrame]], R],
) -> R:
    """Return the result of `callback` on the partitioned rows, which it may read repeatedly.

    If the values of `frame` differ between reads, `callback` restarts on a stored copy of one read.
    """
    try:
        return callback(partition_frame(frame, backend))
    except SourceChangedError as error:
        if not error.has_same_row_count:
            raise
    rows = partition_frame(frame, backend, is_single_pass=True)
    return callback(rows if isinstance(rows, pl.DataFrame) else rows.persist())


def build_deferred_plan(
    source: pl.LazyFrame,
    verb: str,
    callback: Callable[[pl.LazyFrame], pl.DataFrame],
    schema: Dtypes,
    by: Sequence[str],
) -> pl.LazyFrame:
    """Return a plan that calls `callback`, which reads `source` itself, at `collect`.

    A later filter on the columns `by` is applied to `source` instead.
    """
    collect_result = partial(_collect_result, verb, callback, schema)
    if not by:
        return _build_callback_plan(verb, partial(collect_result, source), schema)
    return _build_streaming_plan(source, verb, partial(_yield_result, collect_result), schema, by)


def map_complete_groups(
    frame: pl.LazyFrame,
    verb: str,
    input_columns: Iterable[str],
    callback: FrameFunction,
    schema: Dtypes,
    by: Sequence[str],
    backend: Batches,
) -> pl.LazyFrame:
    """Like `map_frame`, but call `callback` on batches of whole groups, by ascending keys."""
    source = frame.select(map(select_column, dict.fromkeys(input_columns)))
    iter_results = partial(_iter_group_results, verb, callback, by, backend)
    return _build_streaming_plan(source, verb, iter_results, schema, by)


def _iter_group_results(
    verb: str, callback: FrameFunction, by: Sequence[str], backend: Batches, source: pl.LazyFrame
) -> Iterator[pl.DataFrame]:
    for rows in iter_complete_groups(source, by, backend):
        with open_job(verb):
            result = callback(rows)
        yield result


def _build_streaming_plan(
    source: pl.LazyFrame,
    verb: str,
    callback: Callable[[pl.LazyFrame], Iterator[pl.DataFrame]],
    schema: Dtypes,
    by: Sequence[str],
) -> pl.LazyFrame:
    """Like `build_deferred_plan`, for a `callback` that yields batches. `by` must not be empty."""
    # Only an IO source receives the pushed filter as an expression.
    layout = PackedLayout.from_schema(verb, schema, by)
    read_batches = partial(_iter_packed_batches, callback, source, layout)
    return layout.unpack_plan(
        register_io_source(read_batches, schema=layout.packed_schema, is_pure=True)
    )


def _iter_packed_batches(
    callback: Callable[[pl.LazyFrame], Iterator[pl.DataFrame]],
    source: pl.LazyFrame,
    layout: PackedLayout,
    columns: list[str] | None,
    predicate: pl.Expr | None,
    row_limit: int | None,
    batch_size: int | None,
) -> Iterator[pl.DataFrame]:
    assert row_limit is None  # `layout` blocks slices
    for result in callback(source if predicate is None else source.filter(predicate)):
        packed_result = layout.pack_result(result)
        yield packed_result[columns] if columns else packed_result


def _yield_result(
    callback: Callable[[pl.LazyFrame], pl.DataFrame], source: pl.LazyFrame
) -> Iterator[pl.DataFrame]:
    yield callback(source)


def _collect_result(
    verb: str,
    callback: Callable[[pl.LazyFrame], pl.DataFrame],
    schema: Dtypes,
    source: pl.LazyFrame,
) -> pl.DataFrame:
    # The in-memory engine runs callbacks on the threads that reading needs, and would deadlock.
    return _build_callback_plan(verb, partial(callback, source), schema).collect(engine="streaming")


def _build_callback_plan(
    verb: str, callback: Callable[[], pl.DataFrame], schema: Dtypes
) -> pl.LazyFrame:
    return map_frame(
        pl.LazyFrame({"_": [0]}), verb, ["_"], partial(_call_without_input, callback), schema
    )


def _call_without_input(callback: Callable[[], pl.DataFrame], _: pl.DataFrame) -> pl.DataFrame:
    return callback()
