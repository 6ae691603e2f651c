"""Weighted voting for k-nearest-neighbor classification."""

from typing import NamedTuple

from polars_mine.kernels.runtime.decorators import kernel_no_alloc
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array


class NeighborVotes(NamedTuple):
    """The votes of all queries, in CSR layout."""

    offsets: Int64Array  # shape (query_count + 1,)
    classes: UInt32Array
    weights: Float64Array


@kernel_no_alloc
def merge_votes(
    votes: NeighborVotes,
    index_by_class: Int64Array,
    merged_offsets: Int64Array,
    predictions: UInt32Array,
) -> None:
    """Sum each query's votes by class, in place, and write its class to `predictions`.

    Votes of weight zero are dropped. `merged_offsets`, of shape (query_count + 1,), receives the
    offsets of the merged votes. The class with the maximum weight wins, and ties go to the first.
    `index_by_class`, of shape (class_count,), is a workspace that must be -1 on entry.
    """
    offsets, classes, weights = votes
    vote_count = 0
    for query in range(len(predictions)):
        query_start = vote_count
        for vote in range(offsets[query], offsets[query + 1]):
            class_id, weight = classes[vote], weights[vote]
            if index_by_class[class_id] >= query_start:
                weights[index_by_class[class_id]] += weight
            elif weight > 0.0:
                index_by_class[class_id] = vote_count
                classes[vote_count], weights[vote_count] = class_id, weight
                vote_count += 1
        merged_offsets[query + 1], max_weight = vote_count, 0.0
        for vote in range(query_start, vote_count):
            if weights[vote] > max_weight:
                predictions[query], max_weight = classes[vote], weights[vote]
