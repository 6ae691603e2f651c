"""Fits the scalers of `statistics.scaling` on partitioned rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from polars_mine.backends.grouped import GroupedPartitions
from polars_mine.backends.statistics import (
    FeatureBatch,
    compute_column_statistics,
    compute_quantiles,
)
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import list_feature_names
from polars_mine.core.origins import compute_scale_factors
from polars_mine.core.partitions import PartitionedData
from polars_mine.kernels.runtime.types import Float64Array, RecordArray
from polars_mine.statistics.scaling import (
    Scale,
    ScalerOptions,
    check_scale_range,
    fit_scales,
    is_constant,
)


def fit_scales_partitioned(
    scale: Scale | None,
    rows: GroupedPartitions,
    schema: pl.Schema,
    options: ScalerOptions | None = None,
    statistics: RecordArray | None = None,
) -> pl.DataFrame:
    """Return the table of `fit_scales` except for `IN_MEMORY_SCALES`. `statistics` saves a pass."""
    features, options = extract_features(rows, schema.names()), options or ScalerOptions()
    statistics = compute_column_statistics(features) if statistics is None else statistics
    # The bounds of each group determine the other methods, and the scale of a constant column.
    names = list_feature_names(schema)
    bounds = np.column_stack([statistics["low"], statistics["high"]]).reshape(len(names), -1)
    bound_groups = Groups.from_offsets(2 * np.arange(rows.keys.height + 1))
    needs_dispersion = scale in ("zscore", "robust")
    table = fit_scales(
        "minmax" if needs_dispersion else scale,
        pl.DataFrame(dict(zip(names, bounds))),
        bound_groups,
    )
    if not needs_dispersion:
        return table
    fit_dispersion = _fit_zscore if scale == "zscore" else _fit_robust
    center, dispersion = fit_dispersion(features, statistics, options)
    is_variable = pl.Series(
        (statistics["count"] > 0) & ~is_constant(statistics["low"], statistics["high"])
    )
    table = table.with_columns(
        center=pl.Series(center).zip_with(is_variable, table["center"]),
        scale=dispersion.zip_with(is_variable, table["scale"]),
    )
    for name, column_scales in table.group_by("column", maintain_order=True):
        check_scale_range(str(name[0]), column_scales["scale"])
    return table


def extract_features(
    rows: GroupedPartitions, names: Sequence[str]
) -> PartitionedData[FeatureBatch]:
    return rows.map_batches(partial(FeatureBatch.from_rows, names))


def _fit_zscore(
    features: PartitionedData[FeatureBatch], statistics: RecordArray, options: ScalerOptions
) -> tuple[Float64Array, pl.Series]:
    factors = compute_scale_factors(np.nan_to_num(statistics["high"] - statistics["low"]))
    if (factors != 1).any():  # the squares overflowed or underflowed
        features = features.map_batches(lambda batch: batch.combine_series(np.multiply, factors))
        statistics = compute_column_statistics(features)
    divisors = pl.Series(statistics["count"] - options.ddof)
    variances = pl.Series(statistics["squares"]) / divisors.set(divisors <= 0, None)
    means = statistics["origin"] + statistics["offset"]
    return means / factors, variances.sqrt() / pl.Series(factors)


def _fit_robust(
    features: PartitionedData[FeatureBatch], statistics: RecordArray, options: ScalerOptions
) -> tuple[Float64Array, pl.Series]:
    if options.spread == "iqr":
        median, lower, upper = compute_quantiles(features, statistics, [0.5, 0.25, 0.75])
        dispersion = upper - lower
    else:
        [median] = compute_quantiles(features, statistics, [0.5])
        dispersion = np.zeros(len(statistics))
    if ((dispersion == 0) & (statistics["low"] < statistics["high"])).any():
        deviations = compute_column_statistics(
            features.map_batches(lambda batch: batch.combine_series(_compute_deviations, median))
        )
        mean_deviation = deviations["origin"] + deviations["offset"]
        dispersion = np.where(dispersion > 0, dispersion, mean_deviation)
    return median, pl.Series(dispersion)


def _compute_deviations(values: Float64Array, centers: Float64Array) -> Float64Array:
    return np.abs(values - centers)
