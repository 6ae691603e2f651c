"""The verb `score_patterns`: the support, duration and order lift of given sequential patterns."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from polars_mine.core.arrays import build_list_series, compute_offsets, flatten_lists
from polars_mine.core.columns import ColumnNames, resolve_keys
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.interop import FrameLike
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.validation import check_integer
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.kernels.sequences.matching import PatternTokens
from polars_mine.patterns.rules.scoring import replicate_patterns
from polars_mine.patterns.sequences.events import read_sequences, resolve_events
from polars_mine.patterns.sequences.gaps import (
    Gap,
    GapConstraints,
    get_tick_nanoseconds,
    get_time_dtype,
)
from polars_mine.patterns.sequences.matching import MAX_OCCURRENCES, PatternMatcher
from polars_mine.patterns.support_counting import (
    check_keys_match,
    resolve_common_item_dtype,
    to_lazy_frame,
)

_BYTES_PER_PATTERN_EVENT = 200


def score_patterns(
    frame: pl.LazyFrame,
    patterns: FrameLike,
    events: str | None = None,
    *,
    min_gap: Gap | None = None,
    max_gap: Gap | None = None,
    window: Gap | None = None,
    times: str | None = None,
    n_shuffles: int = 20,
    seed: int = 0,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Count given sequential patterns in these sequences, time them, and compare them with chance.

    Parameters
    ----------
    patterns
        A frame with the column `pattern`, such as a result of `sequential_patterns`.
    events, min_gap, max_gap, window
        As for `sequential_patterns`. Pass the limits that the patterns were mined with.
    times
        A List column with the time of each event; "times" by default, if there is one. If it is
        named here and is numeric, the limits are in its unit.
    n_shuffles
        How many times the events of each sequence are shuffled, for `expected_count`.
    seed
        The seed of the shuffles.
    by
        Columns whose groups are scored separately. If the patterns have such a column, each group
        uses its own patterns; otherwise every group uses all of them.

    Returns
    -------
    The `by` columns, `pattern`, `count`, `n_sequences`, `support`, `median_duration`,
    `expected_count`, `order_lift` and the other columns of `patterns`. A duration is that
    of a sequence's first complete occurrence, from its latest start; without times it is in
    steps. `expected_count` is the mean count over the shuffles, and `order_lift` is `count` divided
    by it: about 1 if the order is random, and null for 0 / 0.

    Examples
    --------
    >>> visits = pl.DataFrame({"pages": 500 * [["home", "faq", "cart"], ["home", "cart"]]})
    >>> patterns = pl.DataFrame({"pattern": [["home", "cart"]]})
    >>> scores = visits.mine.score_patterns(patterns)
    >>> scores.select("count", "median_duration", pl.col("order_lift").round(1)).row(0)
    (1000, 1.5, 2.0)
    """
    schema, lazy_patterns = frame.collect_schema(), to_lazy_frame(patterns, "patterns")
    pattern_schema, keys = lazy_patterns.collect_schema(), resolve_keys(schema, by)
    if "pattern" not in pattern_schema:
        raise ValueError(
            f'`patterns` needs the column "pattern"; got {pattern_schema.names()}. Pass the result '
            "of .mine.sequential_patterns(), or for sequential rules, add "
            'pattern=pl.concat_list("antecedent", "consequent").'
        )
    events, item_dtype = resolve_events(schema, events, "score_patterns")
    _, pattern_dtype = resolve_events(pattern_schema, "pattern", "score_patterns")
    resolve_common_item_dtype(item_dtype, pattern_dtype, "the sequences and the patterns")
    shared_keys = tuple(key for key in keys if key in pattern_schema)
    check_keys_match(shared_keys, schema, pattern_schema)
    check_integer("n_shuffles", n_shuffles)
    check_integer("seed", seed, minimum=0)
    gaps = GapConstraints.from_options(schema, times, min_gap, max_gap, window, needs_times=True)
    if times is None and isinstance(schema.get("times"), pl.List | pl.Array) and events != "times":
        times = "times"
    time_dtype = pl.Int64() if times is None else get_time_dtype(schema, times)
    outputs = {
        "pattern": pattern_schema["pattern"],
        **dict.fromkeys(("count", "n_sequences"), pl.Int64()),
        "support": pl.Float64(),
        "median_duration": _get_duration_dtype(time_dtype),
        **dict.fromkeys(("expected_count", "order_lift"), pl.Float64()),
    }
    outputs |= {
        name: dtype for name, dtype in pattern_schema.items() if name not in {*keys, *outputs}
    }
    scorer = _PatternScorer(
        lazy_patterns,
        events,
        times,
        time_dtype,
        gaps,
        n_shuffles,
        seed,
        keys,
        shared_keys,
        tuple(outputs),
    )
    input_columns = (*keys, events, *([] if times is None else [times]))
    result_schema = build_keyed_schema(schema, keys, outputs)
    return map_frame(frame, "score_patterns", input_columns, scorer, result_schema, by=keys)


def _get_duration_dtype(time_dtype: pl.DataType) -> pl.DataType:
    if not time_dtype.is_temporal():
        return pl.Float64()
    return pl.Duration("ns" if get_tick_nanoseconds(time_dtype) == 1 else "us")


@dataclass(frozen=True)
class _PatternScorer:
    """The validated options of `score_patterns`. Calling it scores a frame of sequences."""

    patterns: pl.LazyFrame
    events: str
    times: str | None
    time_dtype: pl.DataType
    gaps: GapConstraints
    n_shuffles: int
    seed: int
    by: tuple[str, ...]
    shared_keys: tuple[str, ...]
    output_names: tuple[str, ...]

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        groups, patterns = Groups.from_frame(frame, self.by), self.patterns.collect()
        # As in mining, an event without a time is dropped only if a limit is in time.
        sequences = read_sequences(
            frame, self.events, self.times, groups, keeps_untimed=self.gaps.times is None
        )
        patterns = patterns if frame.height else patterns.clear()
        lengths = np.diff(flatten_lists(patterns["pattern"])[0])
        rows, group_ids = replicate_patterns(
            groups.keys,
            Groups.from_frame(patterns, self.shared_keys),
            _BYTES_PER_PATTERN_EVENT * lengths,
        )
        patterns, matcher = patterns[rows], PatternMatcher.from_sequences(sequences, self.gaps)
        tokens, sorted_indices = matcher.encode_patterns(patterns["pattern"], group_ids)
        counts, shuffled_counts = matcher.count_sequences(tokens), np.zeros(len(rows), np.int64)
        for shuffle in range(self.n_shuffles if len(rows) else 0):
            rng = np.random.default_rng([self.seed, shuffle])
            shuffled_counts += matcher.shuffle_events(rng).count_sequences(tokens)
        durations = self._compute_median_durations(matcher, tokens, counts).gather(sorted_indices)
        counts, totals = counts[sorted_indices], sequences.groups.sizes[group_ids]
        expected_counts = shuffled_counts[sorted_indices] / self.n_shuffles
        with np.errstate(divide="ignore", invalid="ignore"):
            columns = {
                "count": counts,
                "n_sequences": totals,
                "support": counts / totals,
                "median_duration": durations,
                "expected_count": expected_counts,
                "order_lift": counts / expected_counts,
            }
        scores = pl.DataFrame(columns, nan_to_null=True)
        result = pl.DataFrame(
            [(scores if name in scores else patterns)[name] for name in self.output_names]
        )
        return prepend_group_keys(groups.keys, group_ids, result)

    def _compute_median_durations(
        self, matcher: PatternMatcher, tokens: PatternTokens, counts: Int64Array
    ) -> pl.Series:
        times = matcher.sequences.times
        if times is None:
            times = pl.int_range(len(matcher.database.sequence_ids), eager=True)
        times = times.cast(pl.Float64 if times.dtype.is_float() else pl.Int128, wrap_numerical=True)
        medians, chunk_ids = (
            np.full(len(counts), np.nan),
            compute_offsets(counts)[:-1] // MAX_OCCURRENCES,
        )
        for start, stop in pairwise([*np.flatnonzero(np.diff(chunk_ids, prepend=-1)), len(counts)]):
            chunk = tokens._replace(offsets=tokens.offsets[start : stop + 1])
            matches = matcher.find_occurrences(chunk, counts[start:stop], keeps_last=False)
            durations = times.gather(matches.last_events) - times.gather(matches.first_events)
            lists = build_list_series(matches.offsets, durations.cast(pl.Float64).to_numpy())
            medians[start:stop] = (
                lists.list.eval(pl.element().fill_nan(None)).list.median().to_numpy()
            )
        dtype = _get_duration_dtype(self.time_dtype)
        if dtype == pl.Duration:
            medians = (
                medians * (get_tick_nanoseconds(self.time_dtype) // get_tick_nanoseconds(dtype))
            ).round()
        elif isinstance(self.time_dtype, pl.Decimal):
            medians /= 10**self.time_dtype.scale
        return pl.Series(medians, nan_to_null=True).cast(dtype)
