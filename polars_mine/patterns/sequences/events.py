"""Builds sequences from an event log (`sequences`), and encodes them as CSR arrays."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, flatten_lists, gather_list_series
from polars_mine.core.columns import ColumnNames, check_dtypes, require_column
from polars_mine.core.dtypes import get_inner_dtype
from polars_mine.core.encoding import encode_values
from polars_mine.core.groups import Groups
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.numeric import create_infinity_error
from polars_mine.core.parallel import run_on_threads
from polars_mine.exceptions import LimitError
from polars_mine.kernels.itemsets.lists import sort_unique_lists
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.kernels.sequences.database import EncodedSequences
from polars_mine.patterns.baskets import drop_missing_keys, resolve_basket_keys
from polars_mine.patterns.items import (
    check_item_dtype,
    decode_items,
    get_item_dtype,
    resolve_list_column,
)
from polars_mine.patterns.sequences.gaps import is_time_dtype


def sequences(
    frame: pl.LazyFrame,
    item: str,
    *,
    per: ColumnNames,
    time: str | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Aggregate an event log into one row per sequence.

    Parameters
    ----------
    item
        The column of items: integers, strings, Categorical or Enum. A row with a null item is
        ignored, so a sequence with only such rows is empty.
    per
        The columns that identify a sequence, such as a session or a customer. A row with a null in
        one of them is dropped.
    time
        A column of numbers, dates or times. Rows with equal times form one event, and a row with a
        missing time is ignored. Without it, each row is an event, in row order.
    by
        Additional key columns to keep, such as the site, for `by=` in later verbs. A null key is a
        group.

    Returns
    -------
    One row per sequence, sorted by key: the `by` and `per` columns, `events` (each a List of
    distinct items in ascending order) and, if `time` is given, `times`.

    Examples
    --------
    >>> log = pl.DataFrame({"user": [1, 1, 1, 2], "day": [9, 3, 9, 4], "buy": list("cbab")})
    >>> log.mine.sequences("buy", per="user", time="day")
    shape: (2, 3)
    ┌──────┬─────────────────────┬───────────┐
    │ user ┆ events              ┆ times     │
    │ ---  ┆ ---                 ┆ ---       │
    │ i64  ┆ list[list[str]]     ┆ list[i64] │
    ╞══════╪═════════════════════╪═══════════╡
    │ 1    ┆ [["b"], ["a", "c"]] ┆ [3, 9]    │
    │ 2    ┆ [["b"]]             ┆ [4]       │
    └──────┴─────────────────────┴───────────┘
    """
    schema = frame.collect_schema()
    check_item_dtype(require_column(schema, item, "item"), item, "sequences")
    keys, per_keys = resolve_basket_keys(schema, item, per, by)
    outputs, input_columns = {"events": pl.List(pl.List(schema[item]))}, [*keys, item]
    if time is not None:
        outputs["times"] = pl.List(require_column(schema, time, "time"))
        requirement, error_hint = (
            "`time` needs numbers, dates or times",
            "Parse text with .str.to_datetime().",
        )
        check_dtypes(schema, [time], is_time_dtype, requirement=requirement, error_hint=error_hint)
        input_columns.append(time)
    callback, result_schema = (
        partial(_aggregate_sequences, item, time, keys),
        build_keyed_schema(schema, keys, outputs),
    )
    return map_frame(
        drop_missing_keys(frame, per_keys),
        "sequences",
        input_columns,
        callback,
        result_schema,
        by=keys,
    )


def _aggregate_sequences(
    item: str, time: str | None, keys: tuple[str, ...], event_log: pl.DataFrame
) -> pl.DataFrame:
    items = event_log[item].alias("item")  # a Series treats a name such as "^a$" as a regex
    times = (
        pl.int_range(event_log.height, eager=True)
        if time is None
        else event_log[time].alias("time")
    )
    times = times.fill_nan(None) if times.dtype.is_float() else times
    groups = Groups.from_frame(event_log, keys).filter_rows(
        (items.is_not_null() & times.is_not_null()).to_numpy()
    )
    rows = pl.DataFrame({"owner": groups.ids, "row": groups.row_indices})
    rows = rows.with_columns(time=times.gather(groups.row_indices))
    starts_sequence, previous_time = pl.col("owner").diff().ne_missing(0), pl.col("time").shift()
    if not rows.select((starts_sequence | (pl.col("time") >= previous_time)).all()).item():
        rows = rows.lazy().sort("owner", "time").collect()  # only a lazy sort uses threads here
    starts_event = (
        rows.select(starts_sequence | (pl.col("time") != previous_time)).to_series().to_numpy()
    )
    first_rows, sequence_starts = (
        np.flatnonzero(starts_event),
        compute_offsets(starts_event)[groups.offsets],
    )

    codes, vocabulary = encode_values(items)
    event_offsets, codes = np.append(first_rows, rows.height), codes[rows["row"].to_numpy()]
    run_on_threads(sort_unique_lists, event_offsets, codes, len(vocabulary), cost=10 * len(codes))
    events = decode_items(event_offsets, codes[: event_offsets[-1]], vocabulary)
    columns = {"events": gather_list_series(sequence_starts, events, np.arange(len(events)))}
    if time is not None:
        columns["times"] = gather_list_series(sequence_starts, rows["time"], first_rows)
    return groups.keys.with_columns(**columns)


_MAX_ITEM_COUNT = 2**30


class SequenceInput(NamedTuple):
    encoded: EncodedSequences
    vocabulary: pl.Series
    times: pl.Series | None  # the physical value per event: integers or floats
    groups: Groups  # excludes null sequences


def resolve_events(schema: pl.Schema, name: str | None, verb: str) -> tuple[str, pl.DataType]:
    """Return the name of the sequence column, and the dtype of its items."""
    if name is None and isinstance(schema.get("events"), pl.List | pl.Array):
        name = "events"
    name = resolve_list_column(schema, name, verb, "events")
    dtype = schema[name]
    assert isinstance(dtype, pl.List | pl.Array)
    is_nested = isinstance(dtype.inner, pl.List | pl.Array)
    return name, get_item_dtype(get_inner_dtype(dtype) if is_nested else dtype, name, verb)


def read_sequences(
    frame: pl.DataFrame,
    events: str,
    times: str | None,
    groups: Groups,
    *,
    keeps_untimed: bool = False,
) -> SequenceInput:
    """Encode the sequences in group order, without null events and, by default, untimed ones."""
    lists = frame[events].alias("events")  # a Series treats a name such as "^a$" as a regex
    is_present = lists.is_not_null().to_numpy() if lists.has_nulls() else None
    groups = groups.filter_rows(is_present)
    rows = groups.sort_by_group(frame)
    sequence_starts, flat_events = flatten_lists(rows[events].alias("events"))
    keep_mask, timestamps = flat_events.is_not_null(), None
    if times is not None:
        timestamps = _read_times(rows[times], sequence_starts, groups)
        keep_mask &= timestamps.is_not_null() | keeps_untimed
    if not keep_mask.all():
        sequence_starts = compute_offsets(keep_mask.to_numpy())[sequence_starts]
        flat_events = flat_events.filter(keep_mask)
        timestamps = None if timestamps is None else timestamps.filter(keep_mask)
    if timestamps is not None:
        _check_time_order(timestamps, str(times), sequence_starts, groups)
    if isinstance(flat_events.dtype, pl.List | pl.Array):
        event_starts, items = flatten_lists(flat_events)
    else:
        event_starts, items = np.arange(len(flat_events) + 1), flat_events
    if max(len(items), len(flat_events), rows.height) > _MAX_ITEM_COUNT:
        raise LimitError(
            f"Sequential patterns are mined from at most {_MAX_ITEM_COUNT:,} items at once. "
            "Filter or sample the sequences, or mine one group at a time."
        )
    codes, vocabulary = encode_values(items)
    encoded = EncodedSequences(
        groups.offsets, sequence_starts, event_starts, codes, len(vocabulary)
    )
    return SequenceInput(encoded, vocabulary, timestamps, groups)


def _read_times(lists: pl.Series, sequence_starts: Int64Array, groups: Groups) -> pl.Series:
    time_offsets, times = flatten_lists(lists.alias("times"))
    if not np.array_equal(time_offsets, sequence_starts):
        row = np.flatnonzero(time_offsets != sequence_starts)[0] - 1
        raise ValueError(
            f'"{lists.name}" must hold one time for each event, but row {groups.row_indices[row]} '
            f"has {np.diff(time_offsets)[row]} for {np.diff(sequence_starts)[row]} events."
        )
    if not times.dtype.is_float():
        return times.to_physical()
    if times.is_infinite().any():
        raise create_infinity_error(lists.name)
    return times.fill_nan(None)


def _check_time_order(
    times: pl.Series, name: str, sequence_starts: Int64Array, groups: Groups
) -> None:
    decreasing_indices = (times < times.shift()).arg_true().to_numpy()
    invalid_indices = np.setdiff1d(decreasing_indices, sequence_starts)
    if len(invalid_indices):
        row = groups.row_indices[np.searchsorted(sequence_starts, invalid_indices[0]) - 1]
        raise ValueError(
            f'"{name}" must ascend within a sequence, but it decreases in row {row}. '
            "Build the sequences with .mine.sequences(), which sorts them."
        )
