"""Finds the best partners of each item, without holding the table of all pair counts.

The pair counts are the product of the transposed basket matrix and the basket matrix. Its rows are
computed in blocks, and each block is reduced to its best entries at once. Out of core, the items
are sharded, and a shard adds up its rows of the product over the batches.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from polars_mine.core.arrays import argsort_stable, gather_values
from polars_mine.core.groups import compute_group_ids
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import map_tasks
from polars_mine.core.partitions import PartitionedData
from polars_mine.kernels.related.selection import CUTOFF_COUNT, PartnerQuery, select_partners
from polars_mine.kernels.related.sparse_product import SparseMatrix
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, UInt32Array
from polars_mine.patterns.items import sort_code_lists
from polars_mine.patterns.itemsets.partitioned import PartitionedTransactionSource
from polars_mine.patterns.itemsets.source import IndexedBaskets, TransactionSource
from polars_mine.patterns.related.matrices import (
    UNIT_VALUES,
    SparseProduct,
    build_matrix,
    split_rows,
    stack_matrices,
)

_BYTES_PER_RESULT_ROW = 160
_BYTES_PER_SHARD_ENTRY = 48  # a merge holds both operands, their stack and their sum


class Partners(NamedTuple):
    """Pairs of item indices, sorted by item and then by descending score."""

    items: UInt32Array
    partners: UInt32Array
    scores: Float64Array
    counts: Float64Array


class _BasketMatrix(NamedTuple):
    matrix: SparseMatrix  # a row per basket, with distinct item indices as columns
    weights: Float64Array  # shape (basket_count,), or empty if every weight is 1


class _Selection(NamedTuple):
    query: PartnerQuery
    min_count: int
    similarities: SparseProduct | None  # the candidates; the default is all counted pairs


@dataclass(frozen=True)
class PairCounter:
    """The baskets of the items that reach a minimum count, indexed by group and then by item."""

    baskets: PartitionedData[_BasketMatrix]
    group_ids: UInt32Array  # shape (item_count,), like the next three fields
    codes: UInt32Array
    supports: Int64Array
    basket_counts: Int64Array
    group_ranges: Int64Array  # shape (item_count, 2): the item indices of each item's group
    shards: list[tuple[int, int]] | None  # ranges of item indices; None in memory

    @classmethod
    def from_source(cls, source: TransactionSource, min_count: int) -> Self:
        database = source.database
        is_item = database.item_codes < len(database.vocabulary)
        ids = np.flatnonzero(is_item & (database.supports >= min_count))
        ids = ids[argsort_stable(database.group_ids[ids], database.item_codes[ids])]
        group_ids = database.group_ids[ids]
        group_ranges = np.column_stack(
            [np.searchsorted(group_ids, group_ids, side) for side in ("left", "right")]
        )
        baskets = source.index_items(ids).map_batches(partial(_index_baskets, len(ids))).persist()
        shards = None
        if isinstance(source, PartitionedTransactionSource):
            costs = baskets.map_batches(partial(_count_updates, len(ids))).reduce(np.add)
            max_lengths = np.minimum(costs, group_ranges[:, 1] - group_ranges[:, 0])
            shards = baskets.plan_shards(max_lengths * _BYTES_PER_SHARD_ENTRY)
        return cls(
            baskets,
            group_ids,
            database.item_codes[ids],
            database.supports[ids],
            database.basket_counts[group_ids],
            group_ranges,
            shards,
        )

    def find_partners(
        self, measure: int, top_k: int, min_count: int, similarities: SparseProduct | None = None
    ) -> Partners:
        """Return the `top_k` partners of each item by `measure`, a constant of `selection`."""
        counts = (self.supports.astype(np.float64), self.basket_counts.astype(np.float64))
        selection = _Selection(PartnerQuery(measure, int(top_k), *counts), min_count, similarities)
        if self.shards is None:
            blocks = self.baskets.map_batches(
                partial(_select_in_memory, selection, self.group_ranges)
            )
        else:
            shards = self.baskets.shuffle(
                partial(_count_shard_pairs, self.group_ranges), self.shards
            )
            blocks = shards.map_partitions(partial(_select_in_shard, selection, self.group_ranges))
        return Partners._make(map(np.concatenate, zip(*blocks.reduce(_concat_blocks))))


def _index_baskets(item_count: int, batch: IndexedBaskets) -> _BasketMatrix:
    offsets, weights = batch.baskets.offsets, batch.baskets.weights
    items = gather_values(
        np.minimum(batch.item_indices, item_count), batch.baskets.items[: offsets[-1]]
    )
    if not weights.all():
        items[np.repeat(weights == 0, np.diff(offsets))] = item_count
    matrix = SparseMatrix(*sort_code_lists(offsets, items, item_count), UNIT_VALUES)
    return _BasketMatrix(matrix, weights.astype(np.float64))


def _count_updates(item_count: int, baskets: _BasketMatrix) -> Float64Array:
    """Return, for each item, the total length of the baskets that contain it."""
    lengths = np.diff(baskets.matrix.offsets)
    totals = np.bincount(baskets.matrix.columns, np.repeat(lengths, lengths), item_count)
    return totals.astype(np.float64)


def _multiply_baskets(
    group_ranges: Int64Array, start: int, stop: int, baskets: _BasketMatrix
) -> SparseProduct:
    """Return the pair counts of the items `start:stop`."""
    items, rows = baskets.matrix.columns, compute_group_ids(baskets.matrix.offsets)
    if stop - start < len(group_ranges):
        entries = np.flatnonzero((items >= start) & (items < stop))
        items, rows = items[entries] - np.uint32(start), rows[entries]
    weights = baskets.weights[rows] if len(baskets.weights) else UNIT_VALUES
    occurrences = build_matrix(items, rows, weights, stop - start)
    return SparseProduct.from_factors(occurrences, baskets.matrix, group_ranges[start:stop])


def _select_in_memory(
    selection: _Selection, group_ranges: Int64Array, baskets: _BasketMatrix
) -> list[Partners]:
    pair_counts = _multiply_baskets(group_ranges, 0, len(group_ranges), baskets)
    return _select_blocks(selection, 0, pair_counts)


def _evaluate_product(product: SparseProduct) -> SparseMatrix:
    return stack_matrices(
        map_tasks(
            lambda rows, task_queue: product.compute_rows(*rows, task_queue),
            split_rows(product.max_lengths, product.column_count),
            cost=product.cost,
        )
    )


def _count_shard_pairs(
    group_ranges: Int64Array, shard: tuple[int, int], baskets: _BasketMatrix
) -> tuple[tuple[int, int], SparseMatrix]:
    return shard, _evaluate_product(_multiply_baskets(group_ranges, *shard, baskets))


def _add_matrices(column_ranges: Int64Array, matrices: list[SparseMatrix]) -> SparseProduct:
    """Return the sum of `matrices`, as a row of identity matrices times their stack."""
    row_count, term_count = len(column_ranges), len(matrices)
    columns = np.arange(term_count * row_count, dtype=np.uint32).reshape(term_count, -1).T.ravel()
    identities = SparseMatrix(np.arange(row_count + 1) * term_count, columns, UNIT_VALUES)
    return SparseProduct.from_factors(identities, stack_matrices(matrices), column_ranges)


def _select_in_shard(
    selection: _Selection,
    group_ranges: Int64Array,
    partition: Iterator[tuple[tuple[int, int], SparseMatrix]],
) -> Iterator[list[Partners]]:
    (start, stop), first_counts = next(partition)
    add_matrices = partial(_add_matrices, group_ranges[start:stop])
    terms = [first_counts]
    for _, counts in partition:
        terms.append(counts)
        # Merging only when the new terms outgrow the sum keeps the total cost linear.
        if sum(len(term.columns) + len(term.offsets) for term in terms[1:]) > len(terms[0].columns):
            terms = [_evaluate_product(add_matrices(terms))]
    yield _select_blocks(selection, start, add_matrices(terms))


def _select_blocks(
    selection: _Selection, first_item: int, pair_counts: SparseProduct
) -> list[Partners]:
    """Select the partners in each row of `pair_counts`, whose first row is `first_item`."""
    query, min_count, similarities = selection
    block_sizes: list[int] = []

    def select_block(rows: tuple[int, int], task_queue: TaskQueue) -> Partners:
        start, stop = first_item + rows[0], first_item + rows[1]
        counts = pair_counts.compute_rows(*rows, task_queue, min_count)
        candidates = similarities.compute_rows(start, stop, task_queue) if similarities else counts
        capacity = int(np.minimum(np.diff(candidates.offsets), query.top_k).sum())
        offsets, partners, keys = output = SparseMatrix(
            np.zeros(stop - start + 1, np.int64), np.empty(capacity, np.uint32), np.empty(capacity)
        )
        workspace = np.zeros(len(query.supports)), np.empty(CUTOFF_COUNT)
        selected_counts = np.empty(capacity)
        select_partners(query, start, candidates, counts, workspace, output, selected_counts)
        block_sizes.append(size := int(offsets[-1]))
        _check_result_size(sum(block_sizes))
        items = compute_group_ids(offsets) + np.uint32(start)
        return Partners(items, partners[:size], 0.0 - keys[:size], selected_counts[:size])

    entry_counts, cost = pair_counts.max_lengths, pair_counts.cost
    if similarities:
        entry_counts = entry_counts + similarities.max_lengths[first_item:][: len(entry_counts)]
        cost += similarities.cost
    return map_tasks(select_block, split_rows(entry_counts, len(query.supports)), cost=cost)


def _concat_blocks(left: list[Partners], right: list[Partners]) -> list[Partners]:
    blocks = left + right
    _check_result_size(sum(len(block.items) for block in blocks))
    return blocks


def _check_result_size(row_count: int) -> None:
    check_memory(
        row_count * _BYTES_PER_RESULT_ROW, f"{row_count:,} or more pairs", "Lower `top_k`."
    )
