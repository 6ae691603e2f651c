"""The `overlap` option of `kmeans`: every cluster whose center is nearly the nearest."""

import numpy as np
import polars as pl

from polars_mine.cluster.kmeans.centers import gather_or_null
from polars_mine.cluster.kmeans.coordinates import CoordinateTransform
from polars_mine.cluster.kmeans.embeddings import iter_row_blocks
from polars_mine.core.arrays import build_list_series, compute_offsets
from polars_mine.core.groups import Groups, compute_group_offsets
from polars_mine.core.memory import check_memory


def list_near_clusters(
    transform: CoordinateTransform,
    features: pl.DataFrame,
    groups: Groups,
    table: pl.DataFrame,
    overlap: float,
) -> pl.Series:
    """Return the clusters of a model's center `table` within `overlap`, nearest first."""
    offsets = compute_group_offsets(table["group"].to_numpy(), len(groups))
    centers, numbers = table["center"].to_numpy(), table["cluster"].to_numpy()
    capacity, lists = int(np.diff(offsets).max(initial=1)), []
    for _, block, block_groups in iter_row_blocks(features, groups, capacity):
        check_memory(48.0 * block.height * capacity, "`overlap`", "Lower `k` or `overlap`.")
        points = transform.transform_rows(block, block_groups)
        indices = offsets[block_groups.ids] + np.arange(capacity)[:, None]
        indices[indices >= offsets[block_groups.ids + 1]] = -1
        distances = np.stack([transform.compute_distances(points, centers, row) for row in indices])
        is_near = distances <= np.fmin.reduce(distances) * (1 + overlap)
        ranks, rows = np.nonzero(is_near)
        order, counts = np.lexsort((distances[ranks, rows], rows)), is_near.sum(axis=0)
        block_lists = build_list_series(
            compute_offsets(counts), numbers[indices[ranks, rows][order]]
        )
        lists.append(gather_or_null(block_lists, np.where(counts, np.arange(len(counts)), -1)))
    return pl.concat(lists)
