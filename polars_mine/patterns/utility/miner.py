"""Prepares baskets for the high-utility search, runs it on threads and ranks its results."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_mine.core.arrays import argsort_stable, compute_offsets
from polars_mine.core.encoding import group_rows_by_code
from polars_mine.core.groups import Groups, compute_group_ids, compute_ranks_within_groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import get_thread_count, run_on_threads
from polars_mine.exceptions import LimitError
from polars_mine.kernels.runtime.task_queue import TaskQueue, allocate_padded
from polars_mine.kernels.runtime.types import Float64Array, Int64Array, RecordArray, UInt32Array
from polars_mine.kernels.utility import search
from polars_mine.kernels.utility.search import SearchWorkspace, UtilityProblem
from polars_mine.patterns.items import sort_code_lists
from polars_mine.patterns.itemsets.database import TransactionDatabase
from polars_mine.patterns.itemsets.itemset_array import gather_lists
from polars_mine.patterns.thresholds import build_result_limit_error, get_result_limit
from polars_mine.patterns.utility.values import find_item_runs

_MIN_POSITIVE_UTILITY = 5e-324
_SEED_BASKET_COUNT = 2
_MAX_HEAP_SIZE = 2**22  # a larger top-k raises its threshold only when the workspace is full
_MAX_TIE_COUNT = 2_000_000
_BYTES_PER_RESULT, _BYTES_PER_RESULT_ITEM = 160, 32
_ERROR_HINT = "Set a lower `max_len`, a higher `min_utility` or a lower `top_k`"


class UtilityLimits(NamedTuple):
    min_utility: float | None
    top_k: int | None
    min_len: int
    max_len: int | None
    max_results: int


class UtilityItemsets(NamedTuple):
    records: RecordArray  # of RESULT
    items: UInt32Array  # the concatenated itemsets

    @property
    def offsets(self) -> Int64Array:
        return compute_offsets(self.records["length"])

    def gather_itemsets(self, rows: NDArray[Any]) -> UtilityItemsets:
        return UtilityItemsets(self.records[rows], gather_lists(self.offsets, self.items, rows)[1])


def mine_utility_itemsets(
    database: TransactionDatabase, utilities: Float64Array, limits: UtilityLimits, groups: Groups
) -> UtilityItemsets:
    """Return itemsets of ascending item codes, by group and then by descending utility.

    `utilities` is aligned with `database.baskets.items`, and is 0 for a null item.
    """
    problem, singles, codes = _build_problem(database, utilities, limits)
    chunks = run_on_threads(
        _search_roots,
        problem,
        groups,
        limits,
        len(codes),
        [len(singles.records)],
        task_count=len(problem.roots),
    )
    itemsets = UtilityItemsets._make(map(np.concatenate, zip(singles, *chunks)))
    itemsets = _drop_below_thresholds(itemsets, problem.thresholds, limits.top_k)
    _, item_codes = sort_code_lists(
        itemsets.offsets, codes[itemsets.items], len(database.vocabulary)
    )
    itemsets = itemsets._replace(items=item_codes)
    order = _rank_itemsets(itemsets)
    if limits.top_k is not None:
        order = order[compute_ranks_within_groups(itemsets.records["group"][order]) < limits.top_k]
    _check_result_count(len(order), itemsets.records["group"][order], groups, limits)
    return itemsets.gather_itemsets(order)


def _build_problem(
    database: TransactionDatabase, utilities: Float64Array, limits: UtilityLimits
) -> tuple[UtilityProblem, UtilityItemsets, UInt32Array]:
    """Return the search problem, the qualifying single items, and the item code of each rank."""
    offsets, ids, _ = database.baskets
    ids, id_count, lengths = ids[: offsets[-1]], len(database.supports), np.diff(offsets)
    is_item = database.item_codes < len(database.vocabulary)
    thresholds = np.full(len(database.groups), limits.min_utility or _MIN_POSITIVE_UTILITY, float)

    # Rank the items by ascending transaction-weighted utility, a bound on all their supersets.
    basket_ids = compute_group_ids(offsets)
    basket_totals = np.bincount(basket_ids, np.maximum(utilities, 0), len(lengths))
    bounds = np.bincount(ids, np.repeat(basket_totals, lengths), id_count)
    is_promising = is_item & (bounds * search.BOUND_MARGIN >= thresholds[database.group_ids])
    ranked_ids = np.lexsort((database.item_codes, bounds, database.group_ids))
    ranked_ids = ranked_ids[is_promising[ranked_ids]]
    rank_count = len(ranked_ids)
    id_ranks = np.full(id_count, rank_count, np.uint32)
    id_ranks[ranked_ids] = np.arange(rank_count)

    ranks = id_ranks[ids]
    order, run_offsets = find_item_runs(offsets, ranks)
    run_ranks = ranks[order[run_offsets[:-1]]]
    runs = np.flatnonzero(run_ranks < rank_count)
    entries = np.empty(len(runs), search.ENTRY)
    entries["rank"] = ranks = run_ranks[runs]
    entries["utility"] = np.add.reduceat(utilities[order], run_offsets[:-1])[runs]
    offsets = np.searchsorted(run_offsets[runs], offsets)

    rank_order = group_rows_by_code(ranks)[0]
    positions = np.arange(len(ranks)) if rank_order is None else rank_order.astype(np.int64)
    links = np.empty(len(ranks), search.LINK)
    links["start"], links["utility"] = positions + 1, entries["utility"][positions]
    links["end"] = np.repeat(offsets[1:], np.diff(offsets))[positions]

    records = np.empty(rank_count, search.RESULT)
    records["group"], records["length"] = database.group_ids[ranked_ids], 1
    records["count"] = np.bincount(ranks, minlength=rank_count)
    records["utility"] = np.bincount(ranks, entries["utility"], rank_count)
    singles = UtilityItemsets(records, np.arange(rank_count, dtype=np.uint32))
    if limits.min_len > 1:
        singles = singles.gather_itemsets(np.arange(0))
    singles = _drop_below_thresholds(singles, thresholds, limits.top_k)

    max_length = min(limits.max_len or rank_count, int(np.diff(offsets).max(initial=0)))
    link_offsets = compute_offsets(records["count"])
    roots = np.zeros(rank_count, search.NODE)
    roots["rank"], roots["length"], roots["group"] = np.arange(rank_count), 1, records["group"]
    roots["link_start"], roots["link_end"] = link_offsets[:-1], link_offsets[1:]
    roots["bound"] = bounds[ranked_ids]
    # Two kinds of roots raise a top-k threshold early: those whose subtrees hold a group's most
    # valuable baskets, and then the last ranks, whose subtrees are small and of high utility.
    nonempty_baskets = np.flatnonzero(np.diff(offsets))
    first_ranks = ranks[offsets[nonempty_baskets]]
    seeds = first_ranks[np.lexsort((-basket_totals[nonempty_baskets], roots["group"][first_ranks]))]
    seed_ranks = compute_ranks_within_groups(roots["group"][seeds])
    priorities = np.full(rank_count, _SEED_BASKET_COUNT)
    np.minimum.at(priorities, seeds, seed_ranks)
    roots = roots[argsort_stable(roots["group"], priorities, -roots["rank"])]
    roots = roots[: rank_count if max_length >= max(limits.min_len, 2) else 0]
    problem = UtilityProblem(
        entries, links, roots, thresholds, int(limits.min_len), int(max_length)
    )
    return problem, singles, database.item_codes[ranked_ids]


def _drop_below_thresholds(
    itemsets: UtilityItemsets, thresholds: Float64Array, top_k: int | None
) -> UtilityItemsets:
    """Raise `thresholds` to each group's k-th utility, and keep the itemsets that reach them."""
    groups, utilities = itemsets.records["group"], itemsets.records["utility"]
    if top_k is not None:
        order = np.lexsort((-utilities, groups))
        rows = order[compute_ranks_within_groups(groups[order]) == top_k - 1]
        thresholds[groups[rows]] = np.maximum(thresholds[groups[rows]], utilities[rows])
    is_kept = utilities >= thresholds[groups]
    return itemsets if is_kept.all() else itemsets.gather_itemsets(np.flatnonzero(is_kept))


def _search_roots(
    problem: UtilityProblem,
    groups: Groups,
    limits: UtilityLimits,
    rank_count: int,
    result_counts: list[int],
    task_queue: TaskQueue,
) -> UtilityItemsets:
    """Run one thread's search. `result_counts` is shared, and sums to the count of all threads."""
    heap_size = limits.top_k if limits.top_k and limits.top_k <= _MAX_HEAP_SIZE else 0
    workspace = SearchWorkspace(
        entries=np.empty(1, search.ENTRY),
        links=np.empty(1, search.LINK),
        nodes=np.empty(1, search.NODE),
        results=np.empty(1, search.RESULT),
        result_items=np.empty(0, np.uint32),
        totals=np.zeros(rank_count, search.TOTALS),
        extensions=np.empty(rank_count + 1, np.uint32),
        bounds=np.empty(rank_count),
        path=allocate_padded(problem.max_length + 1, np.int64),
        heap=np.empty(heap_size),
        heap_items=np.zeros(heap_size, np.uint32),
        state=allocate_padded(1, search.STATE),
    )
    state, reported_count = workspace.state[0], 0
    while True:
        is_finished = search.search_utility_itemsets(problem, workspace, task_queue)
        itemsets = _drop_below_thresholds(
            UtilityItemsets(
                workspace.results[: state["result_count"]],
                workspace.result_items[: state["item_count"]],
            ),
            problem.thresholds,
            limits.top_k,
        )
        if is_finished:
            return itemsets
        result_counts.append(len(itemsets.records) - reported_count)
        reported_count = len(itemsets.records)
        # With top-k, the other threads' results may be superseded, and ties are not yet broken.
        result_count = sum(result_counts)
        if limits.top_k is not None:
            group_counts = np.bincount(itemsets.records["group"])
            result_count = int(np.minimum(group_counts, limits.top_k).sum())
            if reported_count - result_count > _MAX_TIE_COUNT:
                raise LimitError(
                    f"More than {_MAX_TIE_COUNT:,} itemsets tie for the last rank of `top_k`. "
                    "Remove the items of zero utility, or set a lower `max_len`."
                )
        _check_result_count(result_count, itemsets.records["group"], groups, limits)
        workspace = _enlarge_workspace(workspace, itemsets)


def _enlarge_workspace(workspace: SearchWorkspace, itemsets: UtilityItemsets) -> SearchWorkspace:
    """Return a workspace that holds `itemsets` as its results, and has room for the next node."""
    state = workspace.state[0]
    node, demand = workspace.nodes[state["node_count"] - 1], int(state["demand"])
    max_extensions = min(demand, len(workspace.totals))
    state["result_count"], state["item_count"] = len(itemsets.records), len(itemsets.items)
    result_bytes = len(itemsets.records) * _BYTES_PER_RESULT
    result_bytes += len(itemsets.items) * _BYTES_PER_RESULT_ITEM
    stack_bytes = (node["entry_top"] + node["link_top"] + 2 * demand) * 2 * search.LINK.itemsize
    check_memory(
        (result_bytes + stack_bytes) * get_thread_count(),
        f"The search, with {len(itemsets.records):,} itemsets so far,",
        f"{_ERROR_HINT}.",
    )

    def reserve_capacity(array: NDArray[Any], used: NDArray[Any], extra_size: int) -> NDArray[Any]:
        if len(array) < (capacity := 2 * (len(used) + int(extra_size))):
            array = np.empty(max(capacity, 2 * len(array), 1024), array.dtype)
        array[: len(used)] = used
        return array

    entries, links, nodes, results, result_items = workspace[:5]
    return workspace._replace(
        entries=reserve_capacity(entries, entries[: node["entry_top"]], demand),
        links=reserve_capacity(links, links[: node["link_top"]], demand),
        nodes=reserve_capacity(nodes, nodes[: state["node_count"]], max_extensions),
        results=reserve_capacity(results, itemsets.records, max_extensions),
        result_items=reserve_capacity(
            result_items, itemsets.items, max_extensions * (node["length"] + 1)
        ),
    )


def _check_result_count(
    result_count: int, group_ids: Int64Array, groups: Groups, limits: UtilityLimits
) -> None:
    if result_count > get_result_limit(limits.max_results):
        counts = np.bincount(group_ids, minlength=1)
        raise build_result_limit_error("itemsets", counts, groups, limits.max_results, _ERROR_HINT)


def _rank_itemsets(itemsets: UtilityItemsets) -> Int64Array:
    """Return the order by group, descending utility, length, and then items."""
    records, offsets = itemsets.records, itemsets.offsets
    keys = (records["length"], -records["utility"], records["group"])
    order = np.lexsort(keys)
    is_first = np.ones(len(order) + 1, np.bool_)
    is_first[1:-1] = np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)
    # Refine the runs of tied itemsets by one item position at a time.
    tied = np.flatnonzero(~(is_first[:-1] & is_first[1:]))
    for position in range(records["length"].max(initial=0)):
        if not len(tied):
            break
        items = itemsets.items[offsets[order[tied]] + position]
        permutation = argsort_stable(np.cumsum(is_first[tied]), items)
        order[tied], items = order[tied[permutation]], items[permutation]
        is_first[tied[1:]] |= items[1:] != items[:-1]
        tied = tied[~(is_first[tied] & is_first[tied + 1])]
    return order
