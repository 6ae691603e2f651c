"""Record dtypes, inputs and per-thread workspaces of decision tree growth."""

import math
from typing import Any, NamedTuple

import numpy as np

from polars_mine.kernels.runtime.types import (
    BoolArray,
    Float64Array,
    Int64Array,
    RecordArray,
    UInt8Array,
    UInt32Array,
)

Record = Any  # one element of `Records`
CutPoint = tuple[float, int, int]  # gain, index of the last left bucket, left row count

MISSING = math.inf  # sorts last and, unlike NaN, equals itself
MAX_LEVELS = 256
MAX_TERMS = 16  # of an oblique split
PROJECTED = -1  # the order index of the feature that holds each node's linear combination

# These continue the criterion codes of `kernels.common.impurity`.
GAIN_RATIO, VARIANCE = 3, 4


def _make_aligned_dtype(fields: list[tuple[str, type]]) -> np.dtype[Any]:
    return np.dtype((np.record, np.dtype(fields, align=True)))


NODE_DTYPE = _make_aligned_dtype(
    [
        ("start", np.int64),  # the node's rows are orders[:, start:end]
        ("end", np.int64),
        ("root", np.int64),
        ("parent", np.int64),  # -1 at a root
        ("depth", np.int64),
        ("feature", np.int64),  # -1 at a leaf
        ("errors", np.int64),  # rows outside the majority class
        ("weight", np.float64),
        ("error_weight", np.float64),
        ("value", np.float64),  # the majority class, or the mean
        ("impurity", np.float64),
        ("threshold", np.float64),  # NaN for a split on categories
        ("missing_left", np.bool_),
        ("has_missing", np.bool_),
        # A multiway split is a chain of binary ones. This marks a right child that continues it.
        ("is_continuation", np.bool_),
        ("combination", np.uint32),  # the index of an oblique split's coefficients
    ]
)

# A bucket: rows of one node with equal feature value and class. `total` is their weighted
# residual sum. `weight` is set only for weighted rows.
BUCKET_DTYPE = _make_aligned_dtype(
    [
        ("key", np.float64),
        ("total", np.float64),
        ("weight", np.float64),
        ("label", np.uint32),
        ("count", np.uint32),
    ]
)

# One feature's best split.
SPLIT_DTYPE = _make_aligned_dtype(
    [
        ("gain", np.float64),  # impurity decrease times weight; -inf if no split exists
        ("threshold", np.float64),
        ("gap", np.float64),  # distance from the threshold to the adjacent values, or 0
        ("span", np.float64),  # half the range of the node's values
        ("information", np.float64),  # split entropy times weight; 0 if `left_count` implies it
        ("left_count", np.int64),
        ("missing_left", np.bool_),
        ("has_more_branches", np.bool_),
    ]
)


class TreeFeatures(NamedTuple):
    """Low-cardinality features are split from a histogram; the others are presorted."""

    values: Float64Array  # (features, rows); categories are numbered from 0
    side_offsets: Int64Array  # feature f owns sides[side_offsets[f]:side_offsets[f + 1]]
    levels: Float64Array  # (features, MAX_LEVELS): a histogram feature's values, ascending
    bins: UInt8Array  # (features, rows): indices into `levels`
    is_complete: BoolArray  # (features,): whether a histogram feature has no missing value
    band_bits: Int64Array  # (features,): a band of 2**band_bits levels maps to one bit of a uint64
    order_indices: Int64Array  # (features,): row of `orders`; 0 for a histogram feature
    orders: UInt32Array  # row indices by node: in input order, then by each presorted feature
    linear_features: Int64Array  # the features that oblique splits may combine


class TreeTarget(NamedTuple):
    """Class codes or regression values of shape (rows,). The unused array is empty.

    `class_count` is 1 for regression.
    """

    classes: UInt32Array
    values: Float64Array
    class_count: int
    weights: Float64Array  # positive with a mean of 1 in each group, or empty


class GrowthOptions(NamedTuple):
    criterion: int
    max_depth: int
    min_leaf_size: int
    min_gain: float
    is_multiway: bool


class NodeStatistics(NamedTuple):
    """Statistics of the node being split. Its labels are classes by descending count."""

    row_count: int
    label_count: int
    origin: float  # residual = (value - origin) - mean_offset, which is shift-invariant
    mean_offset: float
    tolerance: float  # maximum difference between tied gains
    criterion: int
    min_leaf_size: int
    weight: float  # the row count, unless `is_weighted`
    is_weighted: bool


class ClassCounts(NamedTuple):
    terms: Float64Array  # the criterion's term for each class size; see `ordered_splits`
    total: UInt32Array  # the node's row count per label
    left: UInt32Array
    weights: Float64Array  # the node's weight per label
    left_weights: Float64Array
    right_weights: Float64Array


class CategoryWorkspace(NamedTuple):
    """Buffers for nominal splits. Category `i` is `buckets[starts[i]:starts[i + 1]]`."""

    starts: Int64Array
    sort_keys: Float64Array
    order: Int64Array
    last_bucket: Int64Array  # index of the latest bucket of each label
    sides: BoolArray  # True for left; per feature, missing values first, then each category


class NodeWorkspace(NamedTuple):
    """Buffers for splitting one node."""

    buckets: RecordArray
    scratch_buckets: RecordArray
    splits: RecordArray  # one for each feature
    class_labels: UInt32Array  # indexed by class code
    class_ranking: Int64Array  # the node's classes
    labels: UInt32Array  # indexed by position in the node
    histogram: UInt32Array  # all zero between uses
    residual_sums: Float64Array  # all zero between uses
    goes_left: UInt8Array  # indexed by row
    right_rows: UInt32Array


class ObliqueWorkspace(NamedTuple):
    """Buffers for oblique splits."""

    coefficients: Float64Array  # (features,)
    sizes: Float64Array  # (features,): magnitudes of the standardized coefficients
    means: Float64Array  # (features,)
    scales: Float64Array  # (features,): factors that give the deviations unit norm
    terms: Int64Array  # feature indices
    term_keys: Float64Array  # aligned with `terms`
    system: Float64Array  # (MAX_TERMS, MAX_TERMS + 1): the normal equations
    keys: Float64Array  # by position in the node: the responses, and then the sorted projections
    offsets: Int64Array
    sorted_rows: Int64Array
    order: UInt32Array


class TreeWorkspace(NamedTuple):
    """All thread-local buffers."""

    node: NodeWorkspace
    categories: CategoryWorkspace
    class_counts: ClassCounts
    oblique: ObliqueWorkspace
    stack: Int64Array


def allocate_workspace(
    features: TreeFeatures, class_count: int, criterion_terms: Float64Array, max_node_size: int
) -> TreeWorkspace:
    """Allocate buffers for nodes of up to `max_node_size` rows. Unused pages cost nothing."""
    feature_count, row_count = features.values.shape
    side_count = int(features.side_offsets[-1])
    node_workspace = NodeWorkspace(
        buckets=np.zeros(max_node_size + 1, BUCKET_DTYPE),
        scratch_buckets=np.empty(max_node_size, BUCKET_DTYPE),
        splits=np.zeros(feature_count, SPLIT_DTYPE),
        class_labels=np.zeros(class_count, np.uint32),
        class_ranking=np.empty(class_count, np.int64),
        labels=np.zeros(max_node_size, np.uint32),
        histogram=np.zeros(MAX_LEVELS * class_count, np.uint32),
        residual_sums=np.zeros(MAX_LEVELS),
        goes_left=np.empty(row_count, np.uint8),
        right_rows=np.empty(max_node_size, np.uint32),
    )
    category_workspace = CategoryWorkspace(
        starts=np.empty(side_count + 1, np.int64),
        sort_keys=np.empty(side_count),
        order=np.empty(side_count, np.int64),
        last_bucket=np.zeros(class_count, np.int64),
        sides=np.empty(side_count, np.bool_),
    )
    class_counts = ClassCounts(
        criterion_terms,
        total=np.empty(class_count, np.uint32),
        left=np.empty(class_count, np.uint32),
        weights=np.empty(class_count),
        left_weights=np.empty(class_count),
        right_weights=np.empty(class_count),
    )
    oblique_size = max_node_size if len(features.linear_features) else 0
    oblique_workspace = ObliqueWorkspace(
        coefficients=np.empty(feature_count),
        sizes=np.zeros(feature_count),
        means=np.empty(feature_count),
        scales=np.empty(feature_count),
        terms=np.empty(feature_count, np.int64),
        term_keys=np.empty(feature_count),
        system=np.empty((MAX_TERMS, MAX_TERMS + 1)),
        keys=np.empty(oblique_size),
        offsets=np.empty(oblique_size, np.int64),
        sorted_rows=np.empty(oblique_size, np.int64),
        order=np.empty(oblique_size, np.uint32),
    )
    return TreeWorkspace(
        node_workspace,
        category_workspace,
        class_counts,
        oblique_workspace,
        np.empty(max_node_size + 1, np.int64),
    )
