"""The verb `measures`, which adds interest measures to rules or itemsets."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import polars as pl

from polars_mine.core.arrays import build_list_series
from polars_mine.core.columns import (
    ColumnNames,
    check_name_conflicts,
    resolve_keys,
    to_name_tuple,
)
from polars_mine.core.groups import Groups
from polars_mine.core.interop import FrameLike
from polars_mine.core.lazy import add_columns
from polars_mine.core.validation import check_choice, check_option_applies
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.patterns.items import get_item_dtype
from polars_mine.patterns.itemsets.itemset_array import (
    ITEMSET_COLUMNS,
    ItemsetArray,
    ItemsetTable,
    has_itemset_columns,
)
from polars_mine.patterns.rules.contingency import (
    COUNT_COLUMNS,
    ContingencyTable,
    RuleCounts,
    check_count_dtypes,
)
from polars_mine.patterns.rules.formulas import RULE_MEASURES
from polars_mine.patterns.support_counting import BasketSource, check_baskets_given

# Each function takes an itemset's count and the List of its items' counts.
ITEMSET_MEASURES: dict[str, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    "all_confidence": lambda count, items: count / items.list.max(),
    "cross_support": lambda count, items: items.list.min() / items.list.max(),
}
_DEFAULT_MEASURES = ("support", "confidence", "lift")


def measures(
    frame: pl.LazyFrame,
    names: ColumnNames | None = None,
    *,
    baskets: FrameLike | None = None,
    items: str | None = None,
    weight: str | None = None,
    taxonomy: FrameLike | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Add interest measures to rules or itemsets.

    Parameters
    ----------
    names
        A measure or a list of them; all by default. docs/measures.md gives each formula. Rule
        measures include "leverage", "conviction", "jaccard", "kulczynski", "odds_ratio", "phi" and
        "fisher_p". Itemsets have "all_confidence" and "cross_support".
    baskets
        The baskets that were mined. Itemsets need them if the frame lacks a single-item row for one
        of their items, as closed itemsets may.
    items, weight, taxonomy
        How to read `baskets`, as for `itemsets`.
    by
        The columns that the itemsets were grouped by. Rules need none.

    Returns
    -------
    The frame with one Float64 column per measure. A rule's measures are computed from its four
    counts: 0/0 is null, x/0 is infinity, and a null count gives null. Counts that no baskets can
    produce, such as a `count` above `antecedent_count`, raise an error.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": [["tea", "milk"], ["tea"], ["milk", "tea", "jam"], []]})
    >>> rules = carts.mine.rules(min_support=0.5).mine.measures(["leverage", "conviction"])
    >>> rules.select("antecedent", "consequent", "leverage", "conviction")
    shape: (2, 4)
    ┌────────────┬────────────┬──────────┬────────────┐
    │ antecedent ┆ consequent ┆ leverage ┆ conviction │
    │ ---        ┆ ---        ┆ ---      ┆ ---        │
    │ list[str]  ┆ list[str]  ┆ f64      ┆ f64        │
    ╞════════════╪════════════╪══════════╪════════════╡
    │ ["tea"]    ┆ ["milk"]   ┆ 0.125    ┆ 1.5        │
    │ ["milk"]   ┆ ["tea"]    ┆ 0.125    ┆ inf        │
    └────────────┴────────────┴──────────┴────────────┘
    """
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    check_baskets_given(baskets, items, weight, taxonomy)
    if all(name in schema for name in COUNT_COLUMNS):
        check_count_dtypes(schema, COUNT_COLUMNS, "measures")
        requires = "itemsets (to recount rules, call baskets.mine.score_rules(rules) first)"
        check_option_applies("baskets", baskets, applies=False, requires=requires)
        return add_rule_measures(frame, build_rule_measures(names, schema))
    if not has_itemset_columns(schema):
        raise ValueError(
            f"`measures` needs rules, with the columns {list(COUNT_COLUMNS)}, or itemsets, with "
            f"{list(ITEMSET_COLUMNS)}; got {schema.names()}. To count rules that lack them, call "
            "baskets.mine.score_rules(rules)."
        )
    check_count_dtypes(schema, ITEMSET_COLUMNS[1:], "measures")
    item_dtype = get_item_dtype(schema["itemset"], "itemset", "measures")
    source = None
    if baskets is not None:
        source = BasketSource.from_frame(
            baskets, items, weight, taxonomy, keys, schema, item_dtype, "measures"
        )
    outputs = dict.fromkeys(
        _resolve_measure_names(names, ITEMSET_MEASURES, schema, "names"), pl.Float64
    )
    callback = partial(_measure_itemsets, tuple(outputs), keys, source)
    input_columns = (*keys, *ITEMSET_COLUMNS)
    return (
        add_columns(frame, "measures", input_columns, callback, outputs, by=keys)
        if outputs
        else frame
    )


def add_rule_measures(rules: pl.LazyFrame, expressions: dict[str, pl.Expr]) -> pl.LazyFrame:
    """Add the result of `build_rule_measures`. The plan raises for inconsistent counts."""
    # Every measure depends on `count`, so the optimizer cannot drop the check that returns it.
    checked_count = pl.struct(COUNT_COLUMNS).map_batches(
        _check_rule_counts, rules.collect_schema()["count"], is_elementwise=True
    )
    return rules.with_columns(count=checked_count).with_columns(**expressions)


def _check_rule_counts(counts: pl.Series) -> pl.Series:
    RuleCounts.from_frame(counts.struct.unnest().drop_nulls())
    return counts.struct["count"]


def build_rule_measures(
    names: ColumnNames | None, columns: Collection[str], argument: str = "names"
) -> dict[str, pl.Expr]:
    """Return an expression for each measure in `names` (all for None) to add to `columns`."""
    return {
        name: _build_rule_measure(name)
        for name in _resolve_measure_names(names, RULE_MEASURES, columns, argument)
    }


def _resolve_measure_names(
    names: ColumnNames | None,
    supported_names: Collection[str],
    columns: Collection[str],
    argument: str,
) -> list[str]:
    requested_names = tuple(supported_names) if names is None else to_name_tuple(names, argument)
    for name in requested_names:
        check_choice(argument, name, supported_names)
    new_names = [
        name for name in requested_names if not (name in _DEFAULT_MEASURES and name in columns)
    ]
    check_name_conflicts(columns, new_names, "Use .rename()")
    return new_names


def _build_rule_measure(name: str) -> pl.Expr:
    has_counts = pl.all_horizontal(pl.col(COUNT_COLUMNS).is_not_null())
    return pl.when(has_counts).then(
        RULE_MEASURES[name](ContingencyTable.from_count_columns()).fill_nan(None)
    )


def _measure_itemsets(
    names: tuple[str, ...], keys: tuple[str, ...], source: BasketSource | None, rows: pl.DataFrame
) -> pl.DataFrame:
    groups = Groups.from_frame(rows, keys)
    itemset_table = ItemsetTable.from_frame(groups.sort_by_group(rows), groups)
    item_counts = build_list_series(
        itemset_table.itemsets.offsets, _get_item_counts(itemset_table, groups, source)
    )
    counts = pl.DataFrame({"count": itemset_table.itemsets.counts, "items": item_counts})
    for row in (counts["count"] > item_counts.list.min()).arg_true().head(1):
        raise ValueError(
            f"The itemset {itemset_table.itemsets.get_items(row, itemset_table.vocabulary)} has "
            f"inconsistent counts: its `count` is {counts['count'][row]}, but one of its items has "
            f"the count {item_counts[row].min()!r}. Pass the result of .mine.itemsets()."
        )
    expressions = (ITEMSET_MEASURES[name](pl.col("count"), pl.col("items")) for name in names)
    return groups.restore_row_order(counts.select(**dict(zip(names, expressions))))


def _get_item_counts(
    itemset_table: ItemsetTable, groups: Groups, source: BasketSource | None
) -> Int64Array:
    """Return the support count of each item occurrence, aligned with the itemsets' `codes`."""
    itemsets, vocabulary = itemset_table.itemsets, itemset_table.vocabulary
    group_item_keys = pl.Series(
        np.repeat(itemsets.group_ids.astype(np.int64) << 32, itemsets.lengths) | itemsets.codes
    )
    unique_keys = group_item_keys.unique().sort().to_numpy()
    group_ids, codes = (key_half.astype(np.uint32) for key_half in np.divmod(unique_keys, 2**32))
    singletons = ItemsetArray(
        np.arange(len(codes) + 1), codes, np.zeros(len(codes), np.int64), group_ids
    )
    key_indices = np.searchsorted(unique_keys, group_item_keys.to_numpy())
    singleton_rows = np.flatnonzero(itemsets.lengths == 1)
    singleton_indices = key_indices[itemsets.offsets[singleton_rows]]
    singletons.counts[singleton_indices] = itemsets.counts[singleton_rows]
    if len(singleton_rows) == len(singletons):
        return singletons.counts[key_indices]
    if source is None:
        missing_index = int(singletons.counts.argmin())
        raise ValueError(
            f"These measures need the count of {singletons.get_items(missing_index, vocabulary)}"
            f"{groups.format_group(int(group_ids[missing_index]))}, which is not among the "
            "itemsets. Pass the baskets that were mined as `baskets=`, or measure before filtering."
        )
    return source.count_in_mined_baskets(
        singletons, vocabulary, groups, itemset_table.basket_counts
    )[key_indices]
