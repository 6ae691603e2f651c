"""The verb `recommend_next`, which predicts the next items of sequences from sequential rules."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, flatten_lists
from polars_mine.core.columns import ColumnNames, check_name_conflicts, resolve_keys
from polars_mine.core.encoding import encode_values
from polars_mine.core.groups import Groups, compute_group_ids
from polars_mine.core.interop import FrameLike, convert_frame
from polars_mine.core.memory import check_memory
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.validation import check_integer, check_string
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.kernels.sequences.matching import (
    NextItems,
    Occurrences,
    RankedEntries,
    select_next_items,
)
from polars_mine.patterns.indexed_plan import IndexedVerb, IndexSource
from polars_mine.patterns.items import decode_items
from polars_mine.patterns.rules.ranking import Ranking
from polars_mine.patterns.rules.recommendation import (
    build_entry_dtype,
    check_rule_keys,
    select_ranked_rules,
)
from polars_mine.patterns.rules.recommendation_index import OUTPUT_MEASURES, Recommendations
from polars_mine.patterns.rules.rule_set import SIDES
from polars_mine.patterns.sequences.events import read_sequences, resolve_events
from polars_mine.patterns.sequences.gaps import Gap, GapConstraints
from polars_mine.patterns.sequences.matching import (
    MAX_OCCURRENCES,
    PatternMatcher,
    flatten_patterns,
)
from polars_mine.patterns.support_counting import check_keys_match, resolve_common_item_dtype

_BYTES_PER_RECOMMENDATION = 200


def recommend_next(
    frame: pl.LazyFrame,
    rules: FrameLike,
    events: str | None = None,
    *,
    top_k: int | None = 5,
    rank_by: Ranking = "confidence",
    min_gap: Gap | None = None,
    max_gap: Gap | None = None,
    window: Gap | None = None,
    times: str | None = None,
    by: ColumnNames | None = None,
    name: str = "recommendations",
) -> pl.LazyFrame:
    """Recommend the next items of each sequence from sequential rules.

    A rule recommends the items of its consequent's first event, if the sequence contains its
    antecedent and the item has not followed the antecedent's last occurrence.

    Parameters
    ----------
    rules
        The result of `sequential_rules`, optionally filtered.
    events, times
        As for `sequential_patterns`. The sequences are read in batches.
    top_k
        The maximum number of items per sequence, or None for all.
    rank_by
        Numeric columns of the rules, or expressions over them. The highest value ranks first and a
        missing value last. Ties are broken by higher confidence, higher lift, lower item, and then
        row order.
    min_gap, max_gap, window
        The limits that the patterns were mined with. The next event must still be able to meet the
        last two, so under `max_gap=1` the antecedent must end the sequence.
    by
        Key columns of both frames. A sequence is matched against the rules of its group.
    name
        The name of the output column.

    Returns
    -------
    The frame with the column `name`, as for `recommend`: a List of structs of `item`, `confidence`,
    `lift` and `because`. A null sequence gives null, and one that matches no rule gives [].

    Examples
    --------
    >>> visits = pl.DataFrame({"pages": [["home", "faq", "cart"], ["home", "cart"], ["faq"]]})
    >>> rules = visits.mine.sequential_patterns(min_count=2).mine.sequential_rules()
    >>> pl.DataFrame({"pages": [["home"]]}).mine.recommend_next(rules)["recommendations"].to_list()
    [[{'item': 'cart', 'confidence': 1.0, 'lift': 1.5, 'because': [['home']]}]]
    """
    schema, rules = frame.collect_schema(), convert_frame("rules", rules)
    rule_schema, keys = rules.collect_schema(), resolve_keys(schema, by)
    required_columns = [*SIDES, *OUTPUT_MEASURES]
    if any(column not in rule_schema for column in required_columns) or "n_baskets" in rule_schema:
        raise ValueError(
            f"`recommend_next` needs sequential rules, with the columns {required_columns}; got "
            f"{rule_schema.names()}. Pass the result of .mine.sequential_rules(), or call "
            ".mine.recommend() for association rules."
        )
    events, sequence_dtype = resolve_events(schema, events, "recommend_next")
    for side in SIDES:
        _, item_dtype = resolve_events(rule_schema, side, "recommend_next")
        resolve_common_item_dtype(sequence_dtype, item_dtype, "the sequences and the rules")
    check_rule_keys(rule_schema, keys)
    check_keys_match(keys, schema, rule_schema)
    check_integer("top_k", top_k, optional=True)
    check_string("name", name)
    check_name_conflicts(schema, [name])
    gaps = GapConstraints.from_options(schema, times, min_gap, max_gap, window)
    ranked_rules, ranking_columns = select_ranked_rules(
        rules.lazy(), keys, rank_by, "recommend_next"
    )
    index_rules = partial(_SequentialRuleIndex.from_rules, by=keys, ranking_columns=ranking_columns)
    verb = IndexedVerb(
        "recommend_next",
        (*keys, events, *([] if gaps.times is None else [gaps.times])),
        pl.Schema({name: pl.List(build_entry_dtype(item_dtype, rule_schema["antecedent"]))}),
        partial(_recommend_batch, events, gaps, top_k),
    )
    source = IndexSource(ranked_rules, isinstance(rules, pl.LazyFrame), index_rules)
    return verb.build_plan(frame, {"rules": source})


@dataclass(frozen=True)
class _SequentialRuleIndex:
    """The distinct antecedents of each group, and the entries: one per rule and next item."""

    keys: pl.DataFrame
    antecedents: pl.Series
    antecedent_groups: UInt32Array
    ranked_entries: pl.Series  # the output Structs, best first; the next three fields align with it
    entry_antecedents: Int64Array  # indices into `antecedents`
    item_lists: pl.Series  # each entry's item, as a List
    item_codes: Int64Array

    @classmethod
    def from_rules(
        cls, frame: pl.DataFrame, by: tuple[str, ...], ranking_columns: tuple[str, ...]
    ) -> Self:
        groups = Groups.from_frame(frame, by)
        rules = groups.sort_by_group(frame)
        flatten_patterns(rules["antecedent"])  # raises for a null or empty antecedent
        sides = rules.select(*SIDES, group=groups.ids).with_row_index()
        if sides.drop("index").is_duplicated().any():
            raise ValueError(
                "The rules contain duplicates, so they come from several groups. Pass the same "
                "`by=` that they were mined with."
            )
        first_rows = (
            sides.select(pl.min("index").over("group", "antecedent")).to_series().to_numpy()
        )
        antecedent_rows, antecedent_ids = np.unique(first_rows, return_inverse=True)
        event_offsets, events = flatten_patterns(rules["consequent"])
        item_offsets, items = flatten_lists(events.gather(event_offsets[:-1]))
        (codes, vocabulary), rows = encode_values(items), compute_group_ids(item_offsets)
        ranking = pl.arg_sort_by(
            *ranking_columns, "item", descending=True, nulls_last=True, maintain_order=True
        )
        sort_keys = rules.select(ranking_columns)[rows].with_columns(item=-codes.astype(np.int64))
        order = sort_keys.select(ranking).to_series().to_numpy()
        rows, codes = rows[order], codes[order]
        entries = rules[rows].select(
            items.gather(order).alias("item"),
            pl.col(OUTPUT_MEASURES).cast(pl.Float64),
            because="antecedent",
        )
        return cls(
            groups.keys,
            rules["antecedent"].gather(antecedent_rows),
            groups.ids[antecedent_rows],
            entries.to_struct(),
            antecedent_ids[rows],
            decode_items(np.arange(len(codes) + 1), codes, vocabulary),
            codes.astype(np.int64),
        )


def _recommend_batch(
    events: str,
    gaps: GapConstraints,
    top_k: int | None,
    rows: pl.DataFrame,
    rules: _SequentialRuleIndex,
) -> pl.Series:
    sequences = read_sequences(rows, events, gaps.times, Groups.from_known_keys(rows, rules.keys))
    matcher = PatternMatcher.from_sequences(sequences, gaps)
    tokens, sorted_indices = matcher.encode_patterns(rules.antecedents, rules.antecedent_groups)
    counts = matcher.count_sequences(tokens)
    if counts.sum() > max(MAX_OCCURRENCES, len(counts)):
        halves = rows.iter_slices((rows.height + 1) // 2)
        return pl.concat(_recommend_batch(events, gaps, top_k, half, rules) for half in halves)
    matches = matcher.find_occurrences(tokens, counts, keeps_last=True)
    _, item_ids = matcher.find_item_ids(
        rules.item_lists, rules.antecedent_groups[rules.entry_antecedents]
    )
    entries = RankedEntries(sorted_indices[rules.entry_antecedents], item_ids, rules.item_codes)

    row_indices = sequences.groups.row_indices
    max_size = min(top_k or 2**32, int(rules.item_codes.max(initial=0)) + 1)
    check_memory(4 * len(row_indices) * max_size, "These recommendations", "Lower `top_k`.")
    output = NextItems(
        np.zeros(len(row_indices), np.int64), np.empty((len(row_indices), max_size), np.uint32)
    )
    run_on_threads(
        select_next_items,
        matcher.event_lists,
        matcher.database.sequence_ids,
        _select_extensible(matches, matcher, gaps),
        entries,
        output,
        cost=int(counts[entries.antecedents].sum()),
    )
    check_memory(
        _BYTES_PER_RECOMMENDATION * int(output.sizes.sum()),
        "These recommendations",
        "Lower `top_k`.",
    )
    order, sizes = np.argsort(row_indices), np.zeros(rows.height, np.int64)
    sizes[row_indices] = output.sizes
    indices = output.entries[order][np.arange(max_size) < output.sizes[order, None]]
    return Recommendations(compute_offsets(sizes), indices, rules.ranked_entries).to_series(
        rows[events]
    )


def _select_extensible(
    matches: Occurrences, matcher: PatternMatcher, gaps: GapConstraints
) -> Occurrences:
    """Keep the matches that one more event, at the sequence's last time, could extend."""
    database, bounds = matcher.database, matcher.gap_bounds
    sequence_stops = database.sequence_starts[1:][database.sequence_ids[matches.last_events]]
    is_extensible = np.ones(len(sequence_stops), np.bool_)
    for limit, events, event_stops in (
        (gaps.max_gap, matches.last_events, bounds.next_stop),
        (gaps.window, matches.first_events, bounds.window_stop),
    ):
        if limit is not None and limit.in_steps:
            is_extensible &= sequence_stops - events <= int(limit.amount)
        elif limit is not None:
            is_extensible &= event_stops[events] == sequence_stops
    offsets = compute_offsets(is_extensible)[matches.offsets]
    return Occurrences(
        offsets, matches.first_events[is_extensible], matches.last_events[is_extensible]
    )
