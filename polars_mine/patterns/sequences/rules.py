"""The verb `sequential_rules`, which splits sequential patterns into rules."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_mine.core.columns import ColumnNames, resolve_keys
from polars_mine.core.groups import Groups, prepend_group_keys
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.memory import check_memory
from polars_mine.core.validation import check_integer
from polars_mine.patterns.rules.contingency import check_count_dtypes
from polars_mine.patterns.rules.generation import build_rule_schema, check_rule_options
from polars_mine.patterns.sequences.events import resolve_events
from polars_mine.patterns.thresholds import MAX_RESULTS, build_result_limit_error

_PATTERN_COLUMNS = ("pattern", "count", "n_sequences")
_LIMIT_HINT = (
    "Raise `min_confidence` or `min_lift`, lower `max_consequent_len`, or mine fewer patterns"
)
_BYTES_PER_EVENT = 128  # in both sides of a rule and in their join keys


def sequential_rules(
    frame: pl.LazyFrame,
    *,
    min_confidence: float = 0.5,
    min_lift: float | None = None,
    max_consequent_len: int | None = 1,
    by: ColumnNames | None = None,
    max_results: int = MAX_RESULTS,
) -> pl.LazyFrame:
    """Split the result of `sequential_patterns` into rules: the antecedent, then the consequent.

    Parameters
    ----------
    min_confidence
        The minimum fraction of the sequences with the antecedent that contain the whole pattern.
    min_lift
        The minimum ratio of the confidence to the consequent's support.
    max_consequent_len
        The maximum number of events in a consequent, or None for every split. By default the
        consequent is the last event.
    by
        The columns that the patterns were grouped by. Each group is processed independently.
    max_results
        More rules than this raise `LimitError`.

    Returns
    -------
    The columns of `rules`, with `n_sequences` instead of `n_baskets`, in the order of the patterns.
    A null pattern is ignored.

    Examples
    --------
    >>> visits = pl.DataFrame({"pages": [["home", "faq", "cart"], ["home", "cart"], ["faq"]]})
    >>> rules = visits.mine.sequential_patterns(min_count=2).mine.sequential_rules()
    >>> rules.select("antecedent", "consequent", "confidence", "lift")
    shape: (1, 4)
    ┌─────────────────┬─────────────────┬────────────┬──────┐
    │ antecedent      ┆ consequent      ┆ confidence ┆ lift │
    │ ---             ┆ ---             ┆ ---        ┆ ---  │
    │ list[list[str]] ┆ list[list[str]] ┆ f64        ┆ f64  │
    ╞═════════════════╪═════════════════╪════════════╪══════╡
    │ [["home"]]      ┆ [["cart"]]      ┆ 1.0        ┆ 1.5  │
    └─────────────────┴─────────────────┴────────────┴──────┘
    """
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    if not all(name in schema for name in _PATTERN_COLUMNS):
        raise ValueError(
            f"`sequential_rules` needs the columns {list(_PATTERN_COLUMNS)}; got {schema.names()}. "
            "Call .mine.sequential_patterns() first."
        )
    resolve_events(schema, "pattern", "sequential_rules")
    check_count_dtypes(schema, _PATTERN_COLUMNS[1:], "sequential_rules")
    check_rule_options(min_confidence, min_lift, max_consequent_len)
    check_integer("max_results", max_results)
    outputs = {
        "n_sequences" if name == "n_baskets" else name: dtype
        for name, dtype in build_rule_schema(pl.Null()).items()
    } | dict.fromkeys(("antecedent", "consequent"), schema["pattern"])
    result_schema = build_keyed_schema(schema, keys, outputs)
    generator = _SequentialRuleGenerator(
        keys, min_confidence, min_lift or 0, max_consequent_len, max_results
    )
    return map_frame(
        frame, "sequential_rules", (*keys, *_PATTERN_COLUMNS), generator, result_schema, by=keys
    )


@dataclass(frozen=True)
class _SequentialRuleGenerator:
    by: tuple[str, ...]
    min_confidence: float
    min_lift: float
    max_consequent_len: int | None
    max_results: int

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        for name in ("count", "n_sequences"):
            counts = frame[name].filter(frame["pattern"].is_not_null())
            is_valid = (counts.cast(pl.Int64, strict=False) >= 0).fill_null(False)
            for value in counts.filter(~is_valid).head(1):
                raise ValueError(
                    f'"{name}" must count sequences, from 0 to below 2**63; got {value}. '
                    "Filter out that pattern, or mine the patterns again."
                )
        groups = Groups.from_frame(frame, self.by)
        patterns = groups.sort_by_group(frame).select(
            "pattern", pl.col("count", "n_sequences").cast(pl.Int64), group=pl.Series(groups.ids)
        )
        patterns = patterns.drop_nulls()
        _check_single_group(patterns, groups)
        rules = self._split_patterns(patterns)
        for side in ("antecedent", "consequent"):
            rules = _join_side_count(rules, side, patterns, groups)
        joint_counts, lhs_counts, rhs_counts, totals = (
            rules[name].to_numpy().astype(np.float64)
            for name in ("count", "antecedent_count", "consequent_count", "n_sequences")
        )
        rules = (
            rules.select(
                "group",
                *("antecedent", "consequent", "count", "antecedent_count", "consequent_count"),
                "n_sequences",
                support=joint_counts / totals,
                confidence=joint_counts / lhs_counts,
                lift=joint_counts * totals / (lhs_counts * rhs_counts),
            )
            .fill_nan(None)
            .filter(pl.col("confidence") >= self.min_confidence, pl.col("lift") >= self.min_lift)
        )
        group_ids = rules["group"].to_numpy()
        if rules.height > self.max_results:
            raise build_result_limit_error(
                "rules", np.bincount(group_ids), groups, self.max_results, _LIMIT_HINT
            )
        return prepend_group_keys(groups.keys, group_ids, rules.drop("group"))

    def _split_patterns(self, patterns: pl.DataFrame) -> pl.DataFrame:
        pattern, split_index = pl.col("pattern"), pl.col("split_index")
        length = pattern.list.len().cast(pl.Int64)
        first_split_index = (length - (self.max_consequent_len or length)).clip(1)
        event_count = patterns.select(((length - first_split_index) * length).sum()).item()
        check_memory(event_count * _BYTES_PER_EVENT, "These sequential rules", f"{_LIMIT_HINT}.")
        splits = patterns.with_columns(split_index=pl.int_ranges(first_split_index, length))
        return splits.explode("split_index", empty_as_null=False).with_columns(
            antecedent=pattern.list.head(split_index), consequent=pattern.list.slice(split_index)
        )


def _check_single_group(patterns: pl.DataFrame, groups: Groups) -> None:
    violations = {
        "repeat": ~pl.struct("group", "pattern").is_first_distinct(),
        "differ in `n_sequences`": (pl.col("n_sequences").diff() != 0)
        & (pl.col("group").diff() == 0),
    }
    for problem, is_invalid in violations.items():
        if (invalid_rows := patterns.filter(is_invalid)).height:
            raise ValueError(
                f"The patterns {problem}{groups.format_group(invalid_rows['group'][0])}, so they "
                "come from several groups. Pass the same `by=` that they were mined with."
            )


def _join_side_count(
    rules: pl.DataFrame, side: str, patterns: pl.DataFrame, groups: Groups
) -> pl.DataFrame:
    name = f"{side}_count"
    counts = patterns.select("group", pl.col("pattern").alias(side), pl.col("count").alias(name))
    rules = rules.join(counts, on=["group", side], how="left", maintain_order="left")
    if rules[name].has_nulls():
        missing_row = rules.filter(pl.col(name).is_null()).row(0, named=True)
        raise ValueError(
            f"A rule needs the count of {missing_row[side]}"
            f"{groups.format_group(missing_row['group'])}, which is not among these patterns. Mine "
            'them with kind="all" and no `min_len`, and filter after .mine.sequential_rules() '
            "rather than before it."
        )
    return rules
