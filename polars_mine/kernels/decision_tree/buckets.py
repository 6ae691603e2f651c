"""Builds a node's buckets in ascending order of one feature, from a histogram or a sort order."""

import numpy as np

from polars_mine.kernels.decision_tree.state import (
    VARIANCE,
    NodeStatistics,
    NodeWorkspace,
    TreeTarget,
)
from polars_mine.kernels.runtime.decorators import jit_inline, jit_no_alloc
from polars_mine.kernels.runtime.intrinsics import count_trailing_zeros
from polars_mine.kernels.runtime.types import Float64Array, RecordArray, UInt8Array, UInt32Array

_ONE = np.uint64(1)


@jit_inline
def compute_residual(target: TreeTarget, row: np.uint32, statistics: NodeStatistics) -> float:
    return float((target.values[row] - statistics.origin) - statistics.mean_offset)


@jit_no_alloc
def read_sorted_buckets(
    values: Float64Array,
    order: UInt32Array,
    target: TreeTarget,
    statistics: NodeStatistics,
    class_labels: UInt32Array,
    buckets: RecordArray,
) -> int:
    """Write one bucket per row of `order`, and return the bucket count."""
    for i in range(len(order)):
        row, bucket = order[i], buckets[i]
        bucket.key, bucket.count = values[row], 1
        if statistics.criterion == VARIANCE:
            bucket.label, bucket.total = 0, compute_residual(target, row, statistics)
        else:
            bucket.label = class_labels[target.classes[row]]
    if statistics.is_weighted:
        for i in range(len(order)):
            buckets[i].weight = target.weights[order[i]]
            buckets[i].total *= buckets[i].weight
    return len(order)


@jit_inline
def build_histogram(
    bins: UInt8Array,
    band_bits: int,
    rows: UInt32Array,
    target: TreeTarget,
    statistics: NodeStatistics,
    buffers: NodeWorkspace,
) -> np.uint64:
    """Count `rows` by level and label, and return a bit mask of the nonempty bands."""
    histogram, labels, label_count = (
        buffers.histogram,
        buffers.labels,
        np.uint64(statistics.label_count),
    )
    band_mask = np.uint64(0)
    for i in range(len(rows)):
        level = np.uint64(bins[rows[i]])
        histogram[level * label_count + labels[i]] += 1
        band_mask |= _ONE << (level >> np.uint64(band_bits))
    if statistics.criterion == VARIANCE:
        for row in rows:
            buffers.residual_sums[bins[row]] += compute_residual(target, row, statistics)
    return band_mask


@jit_inline
def read_histogram_buckets(
    levels: Float64Array,
    band_bits: int,
    band_mask: np.uint64,
    label_count: int,
    buffers: NodeWorkspace,
) -> np.int64:
    """Move the histogram into one bucket per level and label, and return the bucket count."""
    histogram, bucket_count = buffers.histogram, np.uint64(0)
    while band_mask:
        band = count_trailing_zeros(band_mask)
        band_mask &= band_mask - _ONE
        for level in range(band << band_bits, (band + 1) << band_bits):
            key, total = levels[level], buffers.residual_sums[level]
            buffers.residual_sums[level] = 0.0
            for label in range(label_count):
                index = np.uint64(level * label_count + label)
                # Write always and advance conditionally, which avoids an unpredictable branch.
                bucket, count = buffers.buckets[bucket_count], histogram[index]
                bucket.key, bucket.total, bucket.label, bucket.count = key, total, label, count
                bucket_count += np.uint64(count > 0)
                histogram[index] = 0
    return np.int64(bucket_count)
