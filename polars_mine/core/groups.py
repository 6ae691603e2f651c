"""Group layout: rows sorted by group, so that one kernel call processes all groups of `by`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.arrays import (
    NUMPY_INTEGER_DTYPES,
    argsort_stable,
    compute_offsets,
)
from polars_mine.core.columns import make_unique_name, select_column
from polars_mine.core.dtypes import is_text
from polars_mine.core.encoding import DictionaryEncoding, encode_values, group_rows_by_code
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, UInt32Array

_MIN_ROWS_FOR_RUNS = 2**16
_RUN_SAMPLE_ROW_COUNT = 2**10
_MIN_MEAN_RUN_LENGTH = 3
_ROWS_PER_SLICE = 2**17


class _Runs(NamedTuple):
    """Consecutive rows with equal keys, such as the lines of an order."""

    keys: pl.DataFrame  # one row per run
    offsets: Int64Array


@dataclass(frozen=True)
class Groups:
    """The groups of a frame, in ascending order of their keys. A group may be empty."""

    keys: pl.DataFrame  # one row per group; no columns without `by`
    offsets: Int64Array  # group g is the sorted rows offsets[g]:offsets[g + 1]
    order: UInt32Array | None  # the frame's row indices, sorted by group; None if in order
    row_count: int  # of the frame, including rows that belong to no group

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, by: Sequence[str]) -> Self:
        """Group `frame` by the columns `by`. Without columns, all rows form one group."""
        if not by:
            return cls.from_offsets(np.array([0, frame.height]))
        keys = frame[list(by)]
        return cls._from_runs(_find_runs(keys)) if _has_long_runs(keys) else cls._from_keys(keys)

    @classmethod
    def _from_keys(cls, keys: pl.DataFrame) -> Self:
        order, offsets = group_rows_by_code(encode_keys(keys))
        first_rows = pl.Series(offsets[:-1] if order is None else order[offsets[:-1]])
        return cls(keys[first_rows], offsets, order, keys.height)

    @classmethod
    def _from_runs(cls, runs: _Runs) -> Self:
        """Group the runs, and expand the result to their rows."""
        row_count = int(runs.offsets[-1])
        first_key = runs.keys.to_series()
        is_integer_key = runs.keys.width == 1 and first_key.dtype.is_integer()
        if is_integer_key and not first_key.has_nulls() and first_key.is_sorted():
            return cls(runs.keys, runs.offsets, None, row_count)
        groups = cls._from_keys(runs.keys)
        if groups.order is None:
            return cls(groups.keys, runs.offsets[groups.offsets], None, row_count)
        lengths = np.diff(runs.offsets)[groups.order]
        offsets = compute_offsets(lengths)
        order = np.repeat((runs.offsets[groups.order] - offsets[:-1]).astype(np.uint32), lengths)
        order += np.arange(row_count, dtype=np.uint32)  # wraps around for a negative shift
        return cls(groups.keys, offsets[groups.offsets], order, row_count)

    @classmethod
    def from_offsets(cls, offsets: Int64Array) -> Self:
        """Return groups without keys, for rows that are already sorted by group."""
        return cls(pl.DataFrame(height=len(offsets) - 1), offsets, None, int(offsets[-1]))

    @classmethod
    def from_known_keys(cls, frame: pl.DataFrame, keys: pl.DataFrame) -> Self:
        """Group `frame` by the rows of `keys`, excluding rows with any other key."""
        if not keys.width:
            return cls.from_frame(frame, ())
        frame_groups = cls.from_frame(frame, keys.columns)
        name = make_unique_name(keys.columns, "group")
        matched_ids = add_group_ids(frame_groups.keys.lazy(), keys, name).collect()[name]
        group_ids = np.repeat(
            matched_ids.cast(pl.Int64).fill_null(-1).to_numpy(), frame_groups.sizes
        )
        matched_rows = np.flatnonzero(group_ids >= 0)
        sorted_rows = matched_rows[argsort_stable(group_ids[matched_rows])]
        offsets = compute_offsets(np.bincount(group_ids[matched_rows], minlength=keys.height))
        order = (
            sorted_rows.astype(np.uint32)
            if frame_groups.order is None
            else frame_groups.order[sorted_rows]
        )
        return cls(keys, offsets, order, frame.height)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Int64Array:
        return np.diff(self.offsets)

    @property
    def ids(self) -> UInt32Array:
        """The group index of each sorted row."""
        return compute_group_ids(self.offsets)

    @property
    def row_indices(self) -> UInt32Array:
        """The index in the original frame of each sorted row."""
        return np.arange(self.row_count, dtype=np.uint32) if self.order is None else self.order

    def filter_rows(self, row_mask: BoolArray | None) -> Self:
        """Exclude the frame's rows where `row_mask` is False. None keeps all rows."""
        if row_mask is None:
            return self
        keep_mask = row_mask[self.row_indices]
        return replace(
            self,
            offsets=compute_offsets(keep_mask)[self.offsets],
            order=self.row_indices[keep_mask],
        )

    def sort_by_group(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of `frame` that belong to a group, stably sorted by group."""
        return frame if self.order is None else frame[pl.Series(self.order)]

    def restore_row_order(self, sorted_frame: pl.DataFrame) -> pl.DataFrame:
        """Invert `sort_by_group` on a result, with null for the excluded rows."""
        if self.order is None:
            return sorted_frame
        indices = np.full(self.row_count, len(self.order), np.uint32)
        indices[self.order] = np.arange(len(self.order), dtype=np.uint32)
        if len(self.order) < self.row_count:
            sorted_frame = pl.concat([sorted_frame, sorted_frame.clear(1)])
        return sorted_frame[pl.Series(indices)]

    def format_group(self, group: int) -> str:
        """Return ` in the group store='north'` for an error message, or "" without keys."""
        if not self.keys.width:
            return ""
        key_values = self.keys.row(group, named=True).items()
        return " in the group " + ", ".join(f"{name}={key!r}" for name, key in key_values)


def _has_long_runs(keys: pl.DataFrame) -> bool:
    if keys.height < _MIN_ROWS_FOR_RUNS or any(dtype.is_nested() for dtype in keys.dtypes):
        return False
    sample = keys.slice(keys.height // 2, _RUN_SAMPLE_ROW_COUNT)
    return bool(_MIN_MEAN_RUN_LENGTH * _mark_run_starts(sample).sum() <= sample.height)


def _find_runs(keys: pl.DataFrame) -> _Runs:
    is_start = _mark_run_starts(keys)
    mask = pl.Series(is_start)
    run_keys = pl.DataFrame([series.filter(mask).rechunk() for series in keys])
    return _Runs(run_keys, np.append(np.flatnonzero(is_start), keys.height))


def _mark_run_starts(keys: pl.DataFrame) -> BoolArray:
    """Return a mask of the rows whose keys differ from those of the previous row."""
    is_start = np.zeros(keys.height, np.bool_)
    is_start[0] = True
    # Comparing shifted chunks copies them into one, so work on slices that stay in the cache.
    for series, start in product(keys, range(1, keys.height, _ROWS_PER_SLICE)):
        values = series.slice(start - 1, _ROWS_PER_SLICE + 1).alias("").rechunk()
        if values.dtype in NUMPY_INTEGER_DTYPES and not values.has_nulls():
            integers = values.to_numpy()
            is_changed = integers[1:] != integers[:-1]
        else:
            is_changed = values[1:].ne_missing(values[:-1]).to_numpy()
        is_start[start : start + _ROWS_PER_SLICE] |= is_changed
    return is_start


def compute_group_offsets(group_ids: NDArray[Any], group_count: int) -> Int64Array:
    """Return the `group_count + 1` row offsets of the groups. `group_ids` must be ascending."""
    return np.searchsorted(group_ids, np.arange(group_count + 1, dtype=np.uint32))


def compute_group_ids(offsets: Int64Array) -> UInt32Array:
    """Return the group of each row. This is the inverse of `compute_group_offsets`."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.uint32), np.diff(offsets))


def compute_ranks_within_groups(group_ids: NDArray[Any]) -> Int64Array:
    """Return each row's index within its group. `group_ids` must be ascending."""
    return np.arange(len(group_ids)) - np.searchsorted(group_ids, group_ids)


def encode_keys(keys: pl.DataFrame) -> UInt32Array:
    """Return a code for each row that sorts as its keys do. The codes may have gaps."""
    return reduce(_combine_codes, map(encode_values, keys)).codes


def _combine_codes(major: DictionaryEncoding, minor: DictionaryEncoding) -> DictionaryEncoding:
    radix = np.uint64(len(minor.vocabulary) + 1)
    return encode_values(pl.Series(major.codes * radix + minor.codes))


def prepend_group_keys(
    keys: pl.DataFrame, group_ids: NDArray[Any], result: pl.DataFrame
) -> pl.DataFrame:
    """Return `result` with the key columns of each row's group in front."""
    return keys[pl.Series(group_ids)].hstack(result) if keys.width else result


def add_group_ids(frame: pl.LazyFrame, keys: pl.DataFrame, name: str) -> pl.LazyFrame:
    """Add the column `name`: the index of the matching row of `keys`, or null.

    The plan streams and preserves the row order.
    """
    if not keys.width:
        return frame.with_columns(pl.lit(0, pl.UInt32).alias(name))
    schema = frame.collect_schema()

    join_keys, temporary_names = (
        [],
        [make_unique_name([*schema, name], f"key{i}") for i in range(keys.width)],
    )
    key_table = pl.DataFrame({name: np.arange(keys.height, dtype=np.uint32)})
    is_representable = np.ones(keys.height, np.bool_)
    for values, temporary_name in zip(keys, temporary_names):
        key, dtype, values = (
            select_column(values.name),
            schema[values.name],
            values.alias(temporary_name),
        )
        if dtype != values.dtype and is_text(dtype):
            # The same labels may have different categories than at fit time.
            key, values = key.cast(pl.String), values.cast(pl.String)
        elif dtype != values.dtype:
            # A key that the frame's dtype cannot represent exactly matches no row.
            cast_values = values.cast(dtype, strict=False)
            round_trip_values = cast_values.cast(values.dtype, strict=False)
            is_representable &= round_trip_values.eq_missing(values).to_numpy()
            values = cast_values
        join_keys.append(key)
        key_table = key_table.with_columns(values)
    key_table = key_table.filter(is_representable)
    joined_frame = frame.join(
        key_table.lazy(),
        left_on=join_keys,
        right_on=temporary_names,
        how="left",
        nulls_equal=True,
        coalesce=False,
        maintain_order="left",
    )
    return joined_frame.drop(temporary_names)
