"""Partitioned rows with `by`: every batch is sorted by the groups of the whole data set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import polars as pl

from polars_mine.core.groups import Groups
from polars_mine.core.partitions import PartitionedData
from polars_mine.kernels.runtime.types import BoolArray

# Returns a mask of the rows to keep, or None for all rows.
RowMaskFunction = Callable[[pl.DataFrame], BoolArray | None]


@dataclass(frozen=True)
class GroupedPartitions:
    rows: PartitionedData[pl.DataFrame]
    keys: pl.DataFrame  # one row per group, as in `Groups`
    compute_valid_mask: RowMaskFunction | None = None

    @classmethod
    def from_partitions(
        cls,
        rows: PartitionedData[pl.DataFrame],
        by: Sequence[str],
        compute_valid_mask: RowMaskFunction | None = None,
    ) -> Self:
        """Find the group keys. This takes one pass unless `by` is empty."""
        keys = (
            rows.map_batches(partial(_find_group_keys, by)).reduce(_merge_group_keys)
            if by
            else pl.DataFrame(height=1)
        )
        return cls(rows, keys, compute_valid_mask)

    def map_batches[U](self, callback: Callable[[pl.DataFrame, Groups], U]) -> PartitionedData[U]:
        """Call `callback` with each batch's valid rows, sorted by group."""
        return self.rows.map_batches(
            partial(_apply_to_groups, callback, self.keys, self.compute_valid_mask)
        )


def _find_group_keys(by: Sequence[str], rows: pl.DataFrame) -> pl.DataFrame:
    return Groups.from_frame(rows, by).keys


def _merge_group_keys(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    return _find_group_keys(left.columns, pl.concat([left, right]))


def _apply_to_groups[U](
    callback: Callable[[pl.DataFrame, Groups], U],
    keys: pl.DataFrame,
    compute_valid_mask: RowMaskFunction | None,
    rows: pl.DataFrame,
) -> U:
    groups = Groups.from_known_keys(rows, keys).filter_rows(
        compute_valid_mask(rows) if compute_valid_mask else None
    )
    return callback(groups.sort_by_group(rows), groups)
