"""Float16 and Float32 Array columns, which `kmeans` reads without a Float64 copy."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.coordinates import CoordinateTransform, select_origin_rows
from polars_mine.cluster.kmeans.wide_rows import WideRows
from polars_mine.core.groups import Groups
from polars_mine.core.numeric import create_infinity_error, flatten_arrays
from polars_mine.kernels.runtime.types import Float64Array
from polars_mine.neighbors.metrics import MetricOptions, get_feature_widths

_VALUES_PER_BLOCK = 2**20


def is_embedding(features: pl.DataFrame, metric_options: MetricOptions) -> bool:
    """Return whether `read_embeddings` supports `features` under `metric_options`."""
    dtype = features.dtypes[0]
    return (
        features.width == 1
        and isinstance(dtype, pl.Array)
        and dtype.inner in (pl.Float16, pl.Float32)
        and metric_options.metric in ("euclidean", "cosine")
        and not metric_options.depends_on_rows
    )


def read_embeddings(
    features: pl.DataFrame, groups: Groups, metric_options: MetricOptions, weights: Float64Array
) -> tuple[CoordinateTransform, dict[int, WideRows]]:
    """Return the transform of `features`, and the rows of each nonempty group."""
    series = features.to_series()
    elements = flatten_arrays(series)
    if not np.isfinite(float(elements.sum())) and elements.is_infinite().any():  # a sum is faster
        raise create_infinity_error(series.name)
    values = elements.to_numpy().reshape(len(series), -1)
    origin_rows = select_origin_rows(groups).ravel()
    origin_groups = Groups.from_offsets(np.searchsorted(origin_rows, groups.offsets))
    transform, _ = CoordinateTransform.from_rows(
        metric_options, features[origin_rows], origin_groups
    )
    wide_rows = {}
    for group in np.flatnonzero(groups.sizes).tolist():
        span = slice(*groups.offsets[group : group + 2])
        factors = np.full(groups.sizes[group], transform.scale_factors[group])
        rows = WideRows(values[span], transform.origins[group], factors, weights[span])
        if transform.is_spherical:
            origin, labels = np.zeros((1, rows.column_count)), np.zeros(len(rows), np.int32)
            norms = np.sqrt(rows.compute_losses(origin, labels)[0])
            factors[:] = 1 / np.where(norms > 0, norms, np.inf)
        wide_rows[group] = rows
    return transform, wide_rows


def iter_row_blocks(
    features: pl.DataFrame, groups: Groups, extra_width: int = 0
) -> Iterator[tuple[slice, pl.DataFrame, Groups]]:
    """Split `features`, which are sorted by group, so that each block's Float64 copy is small."""
    block_size = _VALUES_PER_BLOCK // (sum(get_feature_widths(features.schema)) + extra_width)
    block_size = max(block_size, 16 * len(groups), 1024)
    for start in range(0, max(features.height, 1), block_size):
        span = slice(start, start + block_size)
        offsets = np.clip(groups.offsets - start, 0, block_size)
        yield span, features[span], Groups.from_offsets(offsets)
