"""Statistics of exact differences from origins that are chosen after the source has been read.

Float64 rounds times, Decimals and large integers. Each batch therefore records their statistics
relative to an origin of its own. These can be shifted to any other origin without a second read.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_mine.backends.statistics import (
    FeatureBatch,
    compute_batch_statistics,
    reduce_statistics,
)
from polars_mine.core.columns import select_column, select_schema
from polars_mine.core.expressions import split_elements
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.origins import (
    compute_origins,
    get_origin,
    needs_origin,
    subtract_exactly,
    subtract_origins,
)
from polars_mine.core.partitions import PartitionedData
from polars_mine.kernels.runtime.types import RecordArray


class BatchSummary(NamedTuple):
    """The `COLUMN_STATISTICS` of one batch, in arrays of shape (feature_count, group_count)."""

    features: list[str]
    statistics: RecordArray  # of the Float64 values
    tick_features: list[str]  # the features that Float64 may round
    tick_statistics: RecordArray  # of their physical integers minus `tick_origins`
    tick_origins: pl.DataFrame

    @classmethod
    def from_rows(cls, names: Sequence[str], rows: pl.DataFrame, groups: Groups) -> Self:
        ticks = rows.select(
            element.to_physical().alias(feature)
            for name in names
            if needs_origin(rows[name])
            for feature, element in zip(
                list_feature_names(select_schema(rows.schema, [name])),
                split_elements(select_column(name), rows.schema[name]),
            )
        )
        origins = compute_origins(ticks, groups)
        differences = subtract_origins(ticks, origins, groups.ids) if ticks.width else ticks
        return cls(
            list_feature_names(select_schema(rows.schema, names)),
            compute_batch_statistics(FeatureBatch.from_rows(names, rows, groups)),
            ticks.columns,
            compute_batch_statistics(FeatureBatch.from_rows(ticks.columns, differences, groups)),
            origins,
        )


def compute_difference_moments(
    summaries: PartitionedData[BatchSummary], origins: Mapping[str, pl.Series]
) -> RecordArray:
    """Return the `COLUMN_STATISTICS` of each feature in `origins` minus its group's origin.

    An integer origin and its statistics are in physical units (ticks).
    """
    return reduce_statistics(summaries.map_batches(partial(_shift_statistics, origins)))


def _shift_statistics(origins: Mapping[str, pl.Series], summary: BatchSummary) -> RecordArray:
    by_feature = dict(zip(summary.features, summary.statistics))
    by_feature.update(zip(summary.tick_features, summary.tick_statistics))
    shifted = np.stack([by_feature[feature] for feature in origins])
    for statistics, (feature, origin) in zip(shifted, origins.items()):
        batch_origin = get_origin(summary.tick_origins, feature)
        if batch_origin is None:
            shift = -origin.cast(pl.Float64)
        else:
            shift = subtract_exactly(batch_origin, origin)
        for field in ("origin", "low", "high"):
            statistics[field] += shift.fill_null(0.0).to_numpy()
    return shifted
