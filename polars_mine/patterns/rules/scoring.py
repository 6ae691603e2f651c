"""The verb `score_rules`, which recounts given rules or itemsets on baskets."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_mine.core.columns import ColumnNames, make_unique_name, resolve_keys, select_column
from polars_mine.core.groups import (
    Groups,
    add_group_ids,
    compute_ranks_within_groups,
    prepend_group_keys,
)
from polars_mine.core.interop import FrameLike
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.memory import check_memory
from polars_mine.kernels.runtime.types import Int64Array, UInt32Array
from polars_mine.patterns.items import get_item_dtype
from polars_mine.patterns.itemsets.expansion import RANK_COLUMN
from polars_mine.patterns.itemsets.itemset_array import (
    ItemsetArray,
    add_support_columns,
    build_itemset_schema,
)
from polars_mine.patterns.rules.contingency import COUNT_COLUMNS
from polars_mine.patterns.rules.formulas import RULE_MEASURES
from polars_mine.patterns.rules.generation import build_rule_schema
from polars_mine.patterns.rules.measures import ITEMSET_MEASURES, build_rule_measures
from polars_mine.patterns.rules.rule_set import SIDES, RuleSet, check_rules, parse_itemsets
from polars_mine.patterns.support_counting import BasketSource, to_lazy_frame

_BYTES_PER_ITEM = 100  # in the result frame, the itemsets and their trie


def score_rules(
    frame: pl.LazyFrame,
    rules: FrameLike,
    items: str | None = None,
    *,
    weight: str | None = None,
    taxonomy: FrameLike | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Recount rules or itemsets on these baskets, to validate them on held-out data.

    Parameters
    ----------
    rules
        A frame with `antecedent` and `consequent`, or with `itemset`.
    items, weight, taxonomy
        How to read the baskets, as for `itemsets`. They are read in batches, so they need not fit
        in memory.
    by
        Columns whose groups are counted separately. If the rules have such a column, each group
        uses its own rules; otherwise every group uses all of them.

    Returns
    -------
    The `by` columns, the columns that `rules` or `itemsets` returns, and then the other columns of
    the given frame, in its order within each group. No rule is dropped for low support: one whose
    antecedent never occurs has a null confidence. Columns that `measures` added to rules are
    recomputed. The measures of itemsets and `closed_rank` describe the mined baskets, and are
    dropped.

    Examples
    --------
    >>> rules = pl.DataFrame({"antecedent": [["tea"]], "consequent": [["milk"]]})
    >>> carts = pl.DataFrame({"month": [6, 6, 7], "items": [["tea", "milk"], ["tea"], ["tea"]]})
    >>> carts.mine.score_rules(rules, by="month").select("month", "count", "confidence")
    shape: (2, 3)
    ┌───────┬───────┬────────────┐
    │ month ┆ count ┆ confidence │
    │ ---   ┆ ---   ┆ ---        │
    │ i64   ┆ i64   ┆ f64        │
    ╞═══════╪═══════╪════════════╡
    │ 6     ┆ 1     ┆ 0.5        │
    │ 7     ┆ 0     ┆ 0.0        │
    └───────┴───────┴────────────┘
    """
    return build_recount_plan(frame, rules, items, weight, taxonomy, by, "score_rules")


def build_recount_plan(
    frame: pl.LazyFrame,
    rules: FrameLike,
    items: str | None,
    weight: str | None,
    taxonomy: FrameLike | None,
    by: ColumnNames | None,
    verb: str,
) -> pl.LazyFrame:
    """Return the plan of `score_rules`. Errors name `verb`."""
    schema, patterns = frame.collect_schema(), to_lazy_frame(rules, "rules")
    pattern_schema, keys = patterns.collect_schema(), resolve_keys(schema, by)
    if is_itemset_input := "itemset" in pattern_schema and SIDES[0] not in pattern_schema:
        item_dtype = get_item_dtype(pattern_schema["itemset"], "itemset", verb)
        outputs = build_itemset_schema(item_dtype) | {"itemset": pattern_schema["itemset"]}
        excluded_names = {*keys, *outputs, *ITEMSET_MEASURES, RANK_COLUMN}
    else:
        item_dtype = check_rules(pattern_schema, verb)
        outputs = build_rule_schema(item_dtype) | {side: pattern_schema[side] for side in SIDES}
        excluded_names = {*keys, *outputs}
    source = BasketSource.from_frame(
        frame, items, weight, taxonomy, keys, pattern_schema, item_dtype, verb
    )
    outputs |= {name: dtype for name, dtype in pattern_schema.items() if name not in excluded_names}
    shared_keys = tuple(key for key in keys if key in pattern_schema)
    counter = _PatternCounter(source, keys, shared_keys, is_itemset_input, tuple(outputs))
    result_schema = build_keyed_schema(schema, keys, outputs)
    return map_frame(patterns, verb, pattern_schema, counter, result_schema, by=shared_keys)


def replicate_patterns(
    keys: pl.DataFrame, pattern_groups: Groups, byte_counts: Int64Array
) -> tuple[Int64Array, UInt32Array]:
    """Pair each row of `keys` with the patterns of the matching group of `pattern_groups`.

    Return the pattern row and the index in `keys` of each pair. `byte_counts` has the memory that a
    copy of each pattern needs.
    """
    name = make_unique_name(keys.columns, "group")
    matches = add_group_ids(keys.lazy(), pattern_groups.keys, name).collect()[name]
    matched_groups = matches.fill_null(len(pattern_groups)).to_numpy()[: keys.height]
    group_byte_counts = np.bincount(
        pattern_groups.ids, byte_counts[pattern_groups.row_indices], len(pattern_groups) + 1
    )
    check_memory(
        group_byte_counts[matched_groups].sum(),
        f"Patterns for {keys.height:,} groups",
        "Score fewer patterns or groups.",
    )
    sizes = np.append(pattern_groups.sizes, 0)[matched_groups]
    group_ids = np.repeat(np.arange(keys.height, dtype=np.uint32), sizes)
    starts = pattern_groups.offsets[matched_groups[group_ids]]
    rows = pattern_groups.row_indices[starts + compute_ranks_within_groups(group_ids)]
    return rows.astype(np.int64), group_ids


@dataclass(frozen=True)
class _PatternCounter:
    """Calling it with a frame of rules or itemsets returns the keys and `output_names`."""

    source: BasketSource
    by: tuple[str, ...]
    shared_keys: tuple[str, ...]
    is_itemset_input: bool
    output_names: tuple[str, ...]

    def __call__(self, patterns: pl.DataFrame) -> pl.DataFrame:
        itemsets, vocabulary, groups = self._parse_patterns(patterns)
        count_names = COUNT_COLUMNS[: 1 if self.is_itemset_input else 3]
        measures = {} if self.is_itemset_input else _find_measures(patterns)
        keys, group_ids = groups.keys, itemsets.group_ids[: patterns.height]
        if self.by:
            key_columns = [select_column(key) for key in self.by]
            unique_keys = self.source.frame.select(key_columns).unique()
            keys = unique_keys.sort(key_columns, nulls_last=True).collect()
            item_counts = itemsets.lengths.reshape(len(count_names), -1).sum(axis=0)
            rows, group_ids = replicate_patterns(keys, groups, _BYTES_PER_ITEM * item_counts)
            part_starts = patterns.height * np.arange(len(count_names))
            itemsets = replace(
                itemsets.take_rows((part_starts[:, None] + rows).ravel()),
                group_ids=np.tile(group_ids, len(count_names)),
            )
            patterns = patterns[rows]
        recount = self.source.count_supports(itemsets, vocabulary, keys)
        if self.by and not recount.has_rows.all():
            group = Groups.from_frame(keys, self.by).format_group(int(recount.has_rows.argmin()))
            raise ValueError(
                f"The baskets{group} were missing when read a second time. `by` needs two passes: "
                "collect or save a source that changes or can be read only once."
            )
        counts = dict(zip(count_names, recount.counts.reshape(len(count_names), patterns.height)))
        with np.errstate(invalid="ignore"):
            scores = add_support_columns(pl.DataFrame(counts), recount.basket_counts, group_ids)
        scores = scores.with_columns(pl.col("support").fill_nan(None), **measures)
        result = pl.DataFrame(
            [(scores if name in scores else patterns)[name] for name in self.output_names]
        )
        result = prepend_group_keys(keys, group_ids, result)
        return result if recount.has_rows.any() else result.clear()

    def _parse_patterns(self, patterns: pl.DataFrame) -> tuple[ItemsetArray, pl.Series, Groups]:
        """Return the itemsets to count: for rules, all unions, antecedents and then consequents."""
        if self.is_itemset_input:
            return parse_itemsets(patterns, self.shared_keys)
        rules = RuleSet.from_frame(patterns, self.shared_keys)
        return rules.collect_itemsets(), rules.vocabulary, rules.groups


def _find_measures(rules: pl.DataFrame) -> dict[str, pl.Expr]:
    """Return the measures to recompute, including each column that `measures` added to `rules`.

    A column of the user's may have a name such as "importance", so the values must match too.
    """
    measures = build_rule_measures(["confidence", "lift"], ())
    if all(name in rules and rules[name].dtype.is_integer() for name in COUNT_COLUMNS):
        for name in RULE_MEASURES.keys() - {"support", *measures}:
            if rules.schema.get(name) == pl.Float64:
                expr = build_rule_measures(name, ())[name]
                if rules.select(
                    (pl.col(name).is_close(expr) | pl.col(name).eq_missing(expr)).all(
                        ignore_nulls=False
                    )
                ).item():
                    measures[name] = expr
    return measures
