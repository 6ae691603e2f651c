"""Matches given patterns against sequences, and the expression `contains_sequence`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.core.arrays import build_list_series, compute_offsets, flatten_lists
from polars_mine.core.groups import Groups, compute_group_ids, compute_ranks_within_groups
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import get_thread_count, open_job, run_on_threads
from polars_mine.core.validation import check_integer
from polars_mine.kernels.runtime.task_queue import TaskQueue
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.kernels.sequences.database import (
    GapBounds,
    SequenceDatabase,
    build_sequence_database,
)
from polars_mine.kernels.sequences.matching import (
    PATTERNS_PER_TASK,
    EventLists,
    MatchProblem,
    Occurrences,
    PatternTokens,
    match_patterns,
)
from polars_mine.patterns.items import ItemsLike, parse_item_argument, to_item_list
from polars_mine.patterns.itemsets.itemset_array import gather_lists
from polars_mine.patterns.sequences.events import SequenceInput, read_sequences, resolve_events
from polars_mine.patterns.sequences.gaps import GapConstraints
from polars_mine.patterns.support_counting import encode_with_vocabulary

MAX_OCCURRENCES = 2**22  # in memory at once
_NO_OCCURRENCES = Occurrences(np.empty(0, np.int64), *np.empty((2, 0), np.uint32))


def flatten_patterns(patterns: pl.Series) -> tuple[Int64Array, pl.Series]:
    """Return the offsets of each pattern's events, and the events as Lists without null items."""
    offsets, events = flatten_lists(patterns.alias(""))
    if not events.dtype.is_nested():
        events = events.to_frame("item").select(pl.list("item")).to_series()
    events = (events.arr.to_list() if events.dtype == pl.Array else events).list.drop_nulls()
    if not np.diff(offsets).all() or (events.list.len().fill_null(0) == 0).any():
        raise ValueError(
            f'Every pattern and each of its events needs an item, but "{patterns.name}" has one '
            "that is null or empty. Filter it out."
        )
    return offsets, events


@dataclass(frozen=True)
class PatternMatcher:
    """An inverted index of sequences. An item id stands for one item in one group."""

    sequences: SequenceInput
    database: SequenceDatabase
    gap_bounds: GapBounds
    item_keys: Int64Array  # by item id, ascending: group << 32 | code; the last id has no events
    position_keys: Int64Array  # for each position of `database`: item id << 32
    event_lists: EventLists

    @classmethod
    def from_sequences(cls, sequences: SequenceInput, gaps: GapConstraints) -> Self:
        encoded = sequences.encoded
        min_counts = np.ones(len(sequences.groups), np.int64)
        [(database, items)] = run_on_threads(
            build_sequence_database, encoded, min_counts, cost=len(encoded.codes)
        )
        item_keys = compute_group_ids(items.starts).astype(np.int64) << 32 | items.codes
        group_positions = database.event_starts[encoded.sequence_starts[encoded.group_starts]]
        item_ids = np.repeat(items.starts[:-1], np.diff(group_positions)) + database.items
        offsets = compute_offsets(np.bincount(item_ids, minlength=len(item_keys) + 1))
        event_lists = EventLists(offsets, _sort_events(item_ids << 32, database.event_ids))
        gap_bounds = gaps.compute_bounds(database, sequences.times)
        item_keys = np.append(item_keys, 2**63 - 1)
        return cls(sequences, database, gap_bounds, item_keys, item_ids << 32, event_lists)

    def shuffle_events(self, rng: np.random.Generator) -> Self:
        """Permute the events within each sequence. The times keep their order."""
        sequence_ids = self.database.sequence_ids
        # Every group reads the same random stream, so no group depends on another.
        ranks = compute_ranks_within_groups(self.sequences.groups.ids[sequence_ids])
        random_keys = rng.integers(0, 2**32, ranks.max(initial=0) + 1)[ranks]
        permutation = np.argsort(sequence_ids.astype(np.int64) << 32 | random_keys)
        events = _sort_events(self.position_keys, permutation[self.database.event_ids])
        return replace(self, event_lists=self.event_lists._replace(events=events))

    def find_item_ids(
        self, lists: pl.Series, group_ids: NDArray[Any]
    ) -> tuple[Int64Array, Int64Array]:
        """Return the offsets and item ids of `lists`, given the group of each list."""
        offsets, codes = encode_with_vocabulary(self.sequences.vocabulary, lists, None)
        keys = np.repeat(group_ids.astype(np.int64) << 32, np.diff(offsets)) | codes
        item_ids = np.searchsorted(self.item_keys, keys)
        return offsets, np.where(
            self.item_keys[item_ids] == keys, item_ids, len(self.item_keys) - 1
        )

    def encode_patterns(
        self, patterns: pl.Series, group_ids: NDArray[Any]
    ) -> tuple[PatternTokens, Int64Array]:
        """Return the patterns sorted to share prefixes, and the sorted index of each row."""
        pattern_offsets, events = flatten_patterns(patterns)
        offsets, item_ids = self.find_item_ids(
            events, np.repeat(group_ids, np.diff(pattern_offsets))
        )
        tokens = (2 * item_ids + 1).astype(np.uint32)
        tokens[offsets[:-1]] -= 1
        offsets = offsets[pattern_offsets]
        order = build_list_series(offsets, tokens).arg_sort().to_numpy()
        return PatternTokens(*gather_lists(offsets, tokens, order)), np.argsort(order)

    def count_sequences(self, patterns: PatternTokens) -> Int64Array:
        """Return the number of sequences that contain each pattern."""
        return self._run_kernel(patterns, _NO_OCCURRENCES, False)

    def find_occurrences(
        self, patterns: PatternTokens, counts: Int64Array, *, keeps_last: bool
    ) -> Occurrences:
        """Return each pattern's first or last occurrence in each of its `counts` sequences."""
        offsets = compute_offsets(counts)
        output = Occurrences(offsets, *np.empty((2, offsets[-1]), np.uint32))
        self._run_kernel(patterns, output, keeps_last)
        return output

    def _run_kernel(
        self, patterns: PatternTokens, output: Occurrences, keeps_last: bool
    ) -> Int64Array:
        problem = MatchProblem(
            self.event_lists, self.gap_bounds, self.database.sequence_ids, keeps_last
        )
        offsets, tokens = patterns
        list_sizes = np.diff(self.event_lists.offsets)[tokens[offsets[0] : offsets[-1]] // 2]
        stack_sizes = np.diff(compute_offsets(list_sizes)[offsets - offsets[0]])
        stack_size, counts = int(stack_sizes.max(initial=0)), np.zeros(len(stack_sizes), np.int64)
        check_memory(
            8 * stack_size * get_thread_count(), "Matching the patterns", "Use shorter patterns."
        )

        def match_on_thread(task_queue: TaskQueue) -> None:
            stack_offsets = np.zeros(np.diff(offsets).max(initial=0) + 1, np.int64)
            stack = Occurrences(stack_offsets, *np.empty((2, stack_size), np.uint32))
            match_patterns(problem, patterns, stack, counts, output, task_queue)

        task_count = -(-len(counts) // PATTERNS_PER_TASK)
        run_on_threads(match_on_thread, task_count=task_count, cost=stack_sizes.sum())
        return counts


def _sort_events(position_keys: Int64Array, events: NDArray[Any]) -> UInt32Array:
    """Return `events` sorted by item id, and then in ascending order."""
    sorted_events: UInt32Array = np.sort(position_keys | events).astype(np.uint32)
    return sorted_events


def contains_sequence(
    sequences: pl.Expr,
    pattern: ItemsLike | Sequence[ItemsLike],
    *,
    min_gap: int | None = None,
    max_gap: int | None = None,
    window: int | None = None,
) -> pl.Expr:
    """Test whether each sequence contains `pattern`, as `sequential_patterns` counts it.

    Parameters
    ----------
    pattern
        A list of events in order. An event is an item, or a list of items that occur together.
    min_gap, max_gap, window
        Inclusive limits in steps, as for `sequential_patterns`.

    Returns
    -------
    A Boolean per sequence, or null for a null sequence.

    Examples
    --------
    >>> pages = pl.Series([["home", "faq", "cart"], ["cart", "home"], None])
    >>> pages.mine.contains_sequence(["home", "cart"]).to_list()
    [True, False, None]
    >>> pages.mine.contains_sequence(["home", "cart"], max_gap=1).to_list()
    [False, False, None]
    """
    if isinstance(pattern, pl.Expr | set | frozenset) or pattern is None:
        raise TypeError(f"`pattern` must be a list of events in order; got {pattern!r}.")
    events = [to_item_list(event) for event in to_item_list(cast(Any, pattern))]
    if not events or not all(events):
        raise ValueError(f"`pattern` and each of its events need an item; got {events!r}.")
    for name, gap in {"min_gap": min_gap, "max_gap": max_gap, "window": window}.items():
        check_integer(name, gap, minimum=0, optional=True)
    gaps = GapConstraints.from_options(pl.Schema(), None, min_gap, max_gap, window)
    return sequences.pipe_with_dtype(partial(_build_sequence_test, events, gaps))


def _build_sequence_test(
    events: list[list[Any]], gaps: GapConstraints, sequences: pl.Expr, dtype: pl.DataType
) -> pl.Expr:
    _, item_dtype = resolve_events(pl.Schema({"events": dtype}), "events", "contains_sequence")
    parsed_events = [parse_item_argument("pattern", event, item_dtype) for event in events]
    # An item outside the range of the dtype is null, and no sequence contains it.
    is_possible = not any(event is None or event.has_nulls() for event in parsed_events)
    pattern = pl.Series(parsed_events).implode() if is_possible else None
    return sequences.map_batches(
        partial(_test_sequences, pattern, gaps), pl.Boolean, is_elementwise=True
    )


def _test_sequences(pattern: pl.Series | None, gaps: GapConstraints, lists: pl.Series) -> pl.Series:
    frame, is_match = lists.to_frame("events"), np.zeros(len(lists), np.bool_)
    if pattern is not None:
        with open_job("contains_sequence"):
            sequences = read_sequences(frame, "events", None, Groups.from_frame(frame, ()))
            matcher = PatternMatcher.from_sequences(sequences, gaps)
            tokens, _ = matcher.encode_patterns(pattern, np.zeros(1, np.int64))
            matches = matcher.find_occurrences(
                tokens, matcher.count_sequences(tokens), keeps_last=False
            )
        is_match[
            sequences.groups.row_indices[matcher.database.sequence_ids[matches.last_events]]
        ] = True
    return frame.select(
        pl.when(pl.col("events").is_not_null()).then(pl.Series(is_match))
    ).to_series()
