"""The verb `sequential_patterns`: runs the PrefixSpan kernel and decodes its pattern tree."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Literal, cast

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, flatten_lists, gather_list_series
from polars_mine.core.columns import ColumnNames, resolve_keys, select_column
from polars_mine.core.dtypes import get_inner_dtype
from polars_mine.core.groups import Groups, compute_ranks_within_groups, prepend_group_keys
from polars_mine.core.lazy import Dtypes, FrameFunction, build_keyed_schema, map_frame
from polars_mine.core.memory import check_memory, get_available_bytes
from polars_mine.core.parallel import get_thread_count, run_on_threads
from polars_mine.core.validation import check_choice, check_integer
from polars_mine.exceptions import LimitError
from polars_mine.kernels.runtime.types import BoolArray, Int64Array, RecordArray
from polars_mine.kernels.sequences.database import (
    FrequentItems,
    build_root_projections,
    build_sequence_database,
    compute_max_following_items,
)
from polars_mine.kernels.sequences.prefixspan import (
    ALL,
    CLOSED,
    MAXIMAL,
    PrefixSpanParameters,
    PrefixSpanStatus,
    SequenceIndex,
    search_patterns,
)
from polars_mine.kernels.sequences.projection import ExtensionBounds
from polars_mine.kernels.sequences.suffix_bitmaps import (
    allocate_suffix_bitmaps,
    build_suffix_bitmaps,
)
from polars_mine.kernels.sequences.workspace import (
    NO_PARENT,
    PATTERN_NODE_DTYPE,
    PATTERNS_PER_TASK,
    DatabaseDimensions,
    DecodedPatterns,
    decode_patterns,
)
from polars_mine.patterns.items import ItemsLike, parse_item_argument
from polars_mine.patterns.sequences.events import SequenceInput, read_sequences, resolve_events
from polars_mine.patterns.sequences.gaps import Gap, GapConstraints
from polars_mine.patterns.thresholds import (
    MAX_RESULTS,
    build_result_limit_error,
    check_thresholds,
    compute_min_counts,
)

_LIMIT_HINT = "Raise `min_support` or `min_count`, set `max_len`, `top_k` or `kind`"
_BYTES_PER_PATTERN_ITEM = 64  # item id, event offset and value, copied once while nesting


def _merge_nodes(chunks: list[RecordArray]) -> RecordArray:
    """Concatenate the threads' pattern nodes, adjusting `parent` indices."""
    for chunk, start in zip(chunks, compute_offsets(np.array([len(chunk) for chunk in chunks]))):
        parents = chunk["parent"]
        np.add(parents, np.uint32(start), out=parents, where=parents != NO_PARENT)
    return np.concatenate([chunk.view(np.uint32) for chunk in chunks]).view(PATTERN_NODE_DTYPE)


def _sort_nodes(nodes: RecordArray) -> tuple[Int64Array, Int64Array]:
    """Return the node order (by length, then by items), and the event count of each node."""
    order = pl.Series(nodes["length"]).arg_sort().to_numpy().astype(np.int64)
    ranks, event_counts = np.empty(len(order), np.int64), np.ones(len(order), np.int64)
    level_offsets = compute_offsets(np.bincount(nodes["length"])[1:])
    for start, stop in pairwise(level_offsets):
        level = order[start:stop]
        sort_keys = nodes["item_id"][level].astype(np.int64)
        if start:
            parents, is_itemset_extension = (
                nodes["parent"][level],
                nodes["is_itemset_extension"][level],
            )
            sort_keys |= (2 * ranks[parents] + is_itemset_extension) << 30
            event_counts[level] = event_counts[parents] + 1 - is_itemset_extension
        level[:] = level[np.argsort(sort_keys)]
        ranks[level] = np.arange(start, stop)
    return order, event_counts


def _build_pattern_series(
    nodes: RecordArray,
    selected_indices: Int64Array,
    event_counts: Int64Array,
    item_values: pl.Series,
) -> pl.Series:
    """Decode the nodes at `selected_indices`. `item_values` maps item ids to items."""
    item_offsets, event_offsets = (
        compute_offsets(nodes["length"][selected_indices]),
        compute_offsets(event_counts[selected_indices]),
    )
    item_count = int(item_offsets[-1])
    check_memory(
        item_count * _BYTES_PER_PATTERN_ITEM,
        f"{len(selected_indices):,} sequential patterns",
        f"{_LIMIT_HINT}.",
    )
    event_starts = np.full(event_offsets[-1] + 1, item_count)
    decoded = DecodedPatterns(
        item_offsets, event_offsets, event_starts, np.empty(item_count, np.uint32)
    )
    run_on_threads(
        decode_patterns,
        nodes,
        selected_indices,
        decoded,
        task_count=-(-len(selected_indices) // PATTERNS_PER_TASK),
        cost=item_count,
    )
    events = gather_list_series(event_starts, item_values, decoded.item_ids)
    return gather_list_series(event_offsets, events, np.arange(len(events), dtype=np.uint32))


PATTERN_KINDS = {"all": ALL, "closed": CLOSED, "maximal": MAXIMAL}
_UNLIMITED = 2**30  # exceeds any pattern length and any result height
_MAX_BYTES_PER_THREAD = 2**34  # a thread's arrays have 32-bit indices


@dataclass(frozen=True)
class SequenceMiner:
    """The validated options of `sequential_patterns`. Calling it mines a frame."""

    events: str
    by: tuple[str, ...]
    gaps: GapConstraints
    min_support: float | None
    min_count: int | None
    top_k: int | None
    kind: str
    min_len: int
    max_len: int | None
    max_results: int

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        sequences = read_sequences(
            frame, self.events, self.gaps.times, Groups.from_frame(frame, self.by)
        )
        groups = sequences.groups
        min_counts = compute_min_counts(self.min_support, self.min_count, groups.sizes)
        index, frequent_items = self._build_index(sequences, min_counts)
        nodes = _merge_nodes(self._find_patterns(index, min_counts, groups))
        order, event_counts = _sort_nodes(nodes)
        selected_indices = order[nodes["support"][order] > 0]
        group_ids = index.roots.group_ids[nodes["item_id"][selected_indices]]
        ranking = (
            pl.Series((group_ids << 32) - nodes["support"][selected_indices]).arg_sort().to_numpy()
        )
        selected_indices, group_ids = selected_indices[ranking], group_ids[ranking]
        if self.top_k is not None:
            is_top_k = compute_ranks_within_groups(group_ids) < self.top_k
            selected_indices, group_ids = selected_indices[is_top_k], group_ids[is_top_k]
        if len(selected_indices) > self.max_results:
            raise self._make_limit_error(groups, np.bincount(group_ids))
        item_values = sequences.vocabulary.gather(frequent_items.codes)
        counts, totals = (
            nodes["support"][selected_indices].astype(np.int64),
            groups.sizes[group_ids],
        )
        result = {
            "pattern": _build_pattern_series(nodes, selected_indices, event_counts, item_values),
            "count": counts,
            "n_sequences": totals,
            "support": counts / totals,
        }
        return prepend_group_keys(groups.keys, group_ids, pl.DataFrame(result))

    def _build_index(
        self, sequences: SequenceInput, min_counts: Int64Array
    ) -> tuple[SequenceIndex, FrequentItems]:
        encoded = sequences.encoded
        [(database, frequent_items)] = run_on_threads(
            build_sequence_database, encoded, min_counts, cost=len(encoded.codes)
        )
        group_positions = database.event_starts[encoded.sequence_starts[encoded.group_starts]]
        dimensions = DatabaseDimensions(
            *(
                int(np.diff(offsets).max(initial=0))
                for offsets in (group_positions, frequent_items.starts, encoded.sequence_starts)
            )
        )
        max_event_size = int(np.diff(database.event_starts).max(initial=0))
        uses_bitmaps = bool(
            max_event_size <= 1 and not self.gaps.has_upper_bound and not self.gaps.min_gap
        )
        roots = build_root_projections(
            database, encoded.group_starts, frequent_items.starts, uses_bitmaps
        )
        bitmaps = (
            build_suffix_bitmaps(database, encoded.group_starts, roots)
            if uses_bitmaps
            else allocate_suffix_bitmaps()
        )
        gap_bounds = self.gaps.compute_bounds(database, sequences.times)
        max_following = np.empty(0, np.uint32)
        if self.min_len > 1 and (self.gaps.min_gap or self.gaps.max_gap):
            max_following = compute_max_following_items(database.event_starts, gap_bounds)
        bounds = ExtensionBounds(max_following, max_event_size)
        return SequenceIndex(
            database, gap_bounds, bitmaps, roots, dimensions, self.gaps.has_upper_bound, bounds
        ), frequent_items

    def _find_patterns(
        self, index: SequenceIndex, min_counts: Int64Array, groups: Groups
    ) -> list[RecordArray]:
        if self.top_k is None:
            return self._run_search(index, min_counts, min_counts, groups)[0]
        # A low threshold would visit many rare patterns before the heap fills. Start high and halve
        # it.
        count_thresholds, is_finished = (
            np.maximum(groups.sizes // 2, min_counts),
            np.zeros(len(groups), bool),
        )
        while True:
            records, result_counts = self._run_search(index, min_counts, count_thresholds, groups)
            is_finished |= (result_counts >= self.top_k) | (count_thresholds == min_counts)
            if is_finished.all():
                return records
            count_thresholds = np.where(
                is_finished, count_thresholds, np.maximum(count_thresholds // 2, min_counts)
            )

    def _run_search(
        self,
        index: SequenceIndex,
        min_counts: Int64Array,
        count_thresholds: Int64Array,
        groups: Groups,
    ) -> tuple[list[RecordArray], Int64Array]:
        """Return each thread's pattern nodes, and the number of results in each group."""
        roots = index.roots
        root_item_ids = np.flatnonzero(roots.counts >= count_thresholds[roots.group_ids])
        # The node buffer also keeps patterns evicted from the heap, so `max_results` cannot apply.
        uses_top_k_heap = self.top_k is not None and self.top_k <= self.max_results
        if not uses_top_k_heap:
            root_item_ids = root_item_ids[
                np.argsort(-roots.suffix_sizes[root_item_ids], kind="stable")
            ]
        parameters = PrefixSpanParameters(
            PATTERN_KINDS[self.kind],
            root_item_ids,
            min_counts if self.kind == "maximal" else count_thresholds,
            count_thresholds,
            min(self.min_len, _UNLIMITED),
            min(self.max_len or _UNLIMITED, _UNLIMITED),
            (self.top_k or 0) if uses_top_k_heap else 0,
            _UNLIMITED if uses_top_k_heap else min(self.max_results, _UNLIMITED),
            _UNLIMITED if uses_top_k_heap else self._compute_max_distinct_items(),
            min(get_available_bytes() // (2 * get_thread_count()), _MAX_BYTES_PER_THREAD),
        )
        status = PrefixSpanStatus(
            np.zeros(len(groups) + 1, np.int64), np.zeros(len(groups), np.int64)
        )
        # A few short sequences can contain millions of patterns.
        cost = 2.0 ** min(index.dimensions.position_count, 64) * len(groups)
        records = run_on_threads(
            search_patterns, index, parameters, status, task_count=len(root_item_ids), cost=cost
        )
        if status.result_counts[-1] > parameters.max_results:
            raise self._make_limit_error(groups, status.result_counts[:-1])
        if status.out_of_memory.any():
            raise LimitError(
                "The search for sequential patterns would run out of memory"
                f"{groups.format_group(int(status.out_of_memory.argmax()))}. "
                "Raise `min_support` or `min_count`, or set `max_len`."
            )
        return records, status.result_counts[:-1]

    def _compute_max_distinct_items(self) -> int:
        """Return the most distinct items for which a pattern's subpatterns fit `max_results`."""
        if self.kind != "all" or self.gaps.max_gap:
            return _UNLIMITED
        for size in range(self.min_len, min(self.max_len or _UNLIMITED, self.min_len + 64) + 1):
            if sum(math.comb(size, k) for k in range(self.min_len, size + 1)) > self.max_results:
                return size - 1
        return _UNLIMITED

    def _make_limit_error(self, groups: Groups, result_counts: Int64Array) -> LimitError:
        return build_result_limit_error(
            "sequential patterns", result_counts, groups, self.max_results, _LIMIT_HINT
        )


def _find_rows_containing(sequences: pl.Series, items: pl.Series) -> BoolArray:
    """Return a mask of the sequences or patterns that contain all of `items`."""
    offsets, values = flatten_lists(sequences.alias("events"))
    if isinstance(values.dtype, pl.List | pl.Array):
        event_offsets, values = flatten_lists(values)
        offsets = event_offsets[offsets]
    values = values.cast(items.dtype)
    row_mask = np.ones(len(sequences), np.bool_)
    for item in items.to_list():
        is_match = values.eq_missing(item).to_numpy() & (item is not None)
        row_mask &= np.diff(compute_offsets(is_match)[offsets]) > 0
    return row_mask


def _mine_containing(miner: SequenceMiner, items: pl.Series, frame: pl.DataFrame) -> pl.DataFrame:
    """Mine the patterns that contain `items`, which only sequences with those items support."""
    is_kept = pl.Series(_find_rows_containing(frame[miner.events], items))
    # The other sequences are emptied, so that they still count toward `n_sequences`.
    names = [miner.events, *([miner.gaps.times] if miner.gaps.times is not None else [])]
    dtypes = {name: cast(pl.List | pl.Array, frame.schema[name]) for name in names}
    frame = frame.with_columns(
        select_column(name)
        .cast(pl.List(get_inner_dtype(dtype)))
        .list.head(pl.when(is_kept).then(_UNLIMITED).otherwise(0))
        for name, dtype in dtypes.items()
    )
    top_k = miner.top_k
    while True:
        candidates = miner(frame)
        is_selected = _find_rows_containing(candidates["pattern"], items)
        if top_k is None or miner.top_k is None or candidates.is_empty():
            return candidates.filter(is_selected)
        group_sizes = Groups.from_frame(candidates, miner.by).sizes
        group_ids = np.repeat(np.arange(len(group_sizes)), group_sizes)  # sorted by group
        is_exhausted = group_sizes < miner.top_k
        if (is_exhausted | (np.bincount(group_ids, is_selected) >= top_k)).all():
            ranks = compute_ranks_within_groups(group_ids[is_selected])
            return candidates.filter(is_selected).filter(ranks < top_k)
        miner = replace(miner, top_k=4 * miner.top_k)


def sequential_patterns(
    frame: pl.LazyFrame,
    events: str | None = None,
    *,
    min_support: float | None = None,
    min_count: int | None = None,
    top_k: int | None = None,
    kind: Literal["all", "closed", "maximal"] = "all",
    min_len: int = 1,
    max_len: int | None = None,
    containing: ItemsLike | None = None,
    min_gap: Gap | None = None,
    max_gap: Gap | None = None,
    window: Gap | None = None,
    times: str | None = None,
    by: ColumnNames | None = None,
    max_results: int = MAX_RESULTS,
) -> pl.LazyFrame:
    """Find frequent sequential patterns.

    Parameters
    ----------
    events
        A List(List(item)) column, or a flat List with one item per event. By default it is
        "events", or the only List column. Null sequences, events and items are ignored. An empty
        sequence counts toward `n_sequences`, and an empty event counts as a step.
    min_support, min_count
        The minimum fraction and the minimum number of sequences. If both are given, the stricter
        applies.
    top_k
        Keep the first k rows of each group. No threshold is then required.
    kind
        "all"; "closed" (no item can be inserted into the pattern's occurrences in all its
        sequences); or "maximal" (nor in enough of them to be frequent). The length limits apply
        afterward.
    min_len, max_len
        Bounds on the number of items in a pattern.
    containing
        Items that every pattern must contain, in any of its events. Only the sequences with all of
        them are searched, and `max_results` counts all the patterns of those sequences.
    min_gap, max_gap, window
        Inclusive limits on the distance between consecutive matched events, and from the first to
        the last. A number counts steps, so `max_gap=1` finds contiguous patterns. A timedelta, or a
        string such as "30m", is measured on `times`.
    times
        A List column with the time of each event; "times" by default. If it is named here and is
        numeric, the limits are in its unit.
    by
        Columns whose groups are mined separately.
    max_results
        More patterns than this raise `LimitError`.

    Returns
    -------
    The `by` columns, `pattern`, `count`, `n_sequences` and `support`, sorted by descending count,
    then by length, then by items. A sequence supports a pattern if each event of the pattern is a
    subset of one of its events, in the same order. It counts at most once.

    Examples
    --------
    >>> visits = pl.DataFrame({"pages": [["home", "faq", "cart"], ["home", "cart"], ["faq"]]})
    >>> visits.mine.sequential_patterns(min_count=2).select("pattern", "count")
    shape: (4, 2)
    ┌──────────────────────┬───────┐
    │ pattern              ┆ count │
    │ ---                  ┆ ---   │
    │ list[list[str]]      ┆ i64   │
    ╞══════════════════════╪═══════╡
    │ [["cart"]]           ┆ 2     │
    │ [["faq"]]            ┆ 2     │
    │ [["home"]]           ┆ 2     │
    │ [["home"], ["cart"]] ┆ 2     │
    └──────────────────────┴───────┘
    """
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    name, item_dtype = resolve_events(schema, events, "sequential_patterns")
    check_thresholds(min_support, min_count, top_k, max_results)
    check_choice("kind", kind, PATTERN_KINDS)
    check_integer("min_len", min_len)
    check_integer("max_len", max_len, minimum=min_len, optional=True)
    gaps = GapConstraints.from_options(schema, times, min_gap, max_gap, window)
    miner = SequenceMiner(
        name, keys, gaps, min_support, min_count, top_k, kind, min_len, max_len, max_results
    )
    required_items = parse_item_argument("containing", containing, item_dtype)
    callback: FrameFunction = miner
    if required_items is not None and len(required_items):
        callback = partial(_mine_containing, miner, required_items)
    outputs: Dtypes = {
        "pattern": pl.List(pl.List(item_dtype)),
        "count": pl.Int64,
        "n_sequences": pl.Int64,
        "support": pl.Float64,
    }
    input_columns = (*keys, name, *([gaps.times] if gaps.times is not None else []))
    return map_frame(
        frame,
        "sequential_patterns",
        input_columns,
        callback,
        build_keyed_schema(schema, keys, outputs),
        by=keys,
    )
