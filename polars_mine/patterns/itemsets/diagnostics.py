"""Errors and warnings that compare the mining options with the baskets."""

import warnings
from collections.abc import Mapping

import numpy as np
import polars as pl

from polars_mine.core.dtypes import is_text
from polars_mine.core.validation import suggest_name
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.patterns.items import ItemsLike, to_item_list
from polars_mine.patterns.itemsets.database import TransactionDatabase
from polars_mine.patterns.itemsets.source import TransactionSource
from polars_mine.patterns.taxonomy import (
    EDGE_LIST_HINT,
    build_unused_taxonomy_error,
    find_inner_nodes,
)

_MAX_LISTED_VALUES = 5
_LOW_MIN_COUNT = 10
_MAX_SUGGESTION_CANDIDATES = 50_000


def get_present_items(database: TransactionDatabase) -> pl.Series:
    """Return the items that occur in a basket, by descending support."""
    item_count = len(database.vocabulary)
    supports = np.bincount(database.item_codes, database.supports, item_count)[:item_count]
    codes = np.argsort(-supports, kind="stable")[: np.count_nonzero(supports)]
    return database.vocabulary.gather(codes)


def warn_unknown_items(
    arguments: Mapping[str, ItemsLike], present_items: pl.Series, container: str
) -> None:
    """Warn about arguments that name items outside `present_items`, and suggest a spelling."""
    known_items = set(present_items)
    candidates = present_items.head(
        _MAX_SUGGESTION_CANDIDATES if is_text(present_items.dtype) else 0
    ).to_list()
    for argument, items in arguments.items():
        unknown_items = [
            item for item in dict.fromkeys(to_item_list(items)) if item not in known_items
        ]
        if unknown_items and known_items:
            listed_items = unknown_items[:_MAX_LISTED_VALUES]
            remainder = (
                f" and {len(unknown_items) - len(listed_items):,} more"
                if listed_items != unknown_items
                else ""
            )
            suggestions = "".join(suggest_name(item, candidates) for item in listed_items)
            warnings.warn(
                f"`{argument}` names {listed_items}{remainder}, which no {container} holds."
                f"{suggestions}",
                stacklevel=2,
            )


def check_taxonomy_applies(source: TransactionSource, taxonomy: pl.DataFrame) -> None:
    """Raise if `taxonomy` adds nothing to the baskets, or may be an unlabeled edge list."""
    database = source.database
    present_items = get_present_items(database).cast(pl.String)
    if present_items.is_empty():
        return
    has_parent = np.diff(source.ancestors.offsets) > 0
    if not has_parent[database.item_codes[database.supports > 0]].any():
        raise build_unused_taxonomy_error(taxonomy.schema)
    inner_nodes = find_inner_nodes(taxonomy)
    if len(inner_nodes) and not inner_nodes.is_in(present_items.implode()).any():
        raise ValueError(
            f"`taxonomy` is ambiguous: {inner_nodes[0]!r} is in both columns and in no basket. "
            f"{EDGE_LIST_HINT} If it is also an item, remove its row."
        )


def describe_large_group(
    source: TransactionSource, group: int | None, min_counts: Int64Array, items_column: str
) -> str:
    """Describe the baskets of the `group` that exceeded a limit, and a filter on their length.

    If `group` is None, choose the one with the most item pairs relative to its minimum count.
    """
    database, histogram = source.database, source.count_basket_lengths()
    group_ids, lengths, basket_counts = (column.to_numpy() for column in histogram)
    if not len(lengths):
        return ""
    if group is None:
        pair_counts = np.bincount(group_ids, basket_counts * lengths**2.0, len(min_counts))
        group = int(np.argmax(pair_counts / min_counts))
    lengths = np.sort(np.repeat(lengths[group_ids == group], basket_counts[group_ids == group]))
    basket_count, min_count = int(database.basket_counts[group]), int(min_counts[group])
    is_grouped = len(database.groups) > 1
    location = database.groups.format_group(group) or (" in that group" if is_grouped else "")
    is_low = min_count < min(_LOW_MIN_COUNT, int(min_counts.max()))
    error_hint = f"; `min_count={_LOW_MIN_COUNT}` raises it in such small groups" if is_low else ""
    longest_lengths = ", ".join(map(str, lengths[::-1][:_MAX_LISTED_VALUES]))
    description = (
        f"There are {basket_count:,} baskets{location}, so the effective minimum count is "
        f"{min_count:,}{error_hint}. The longest baskets have {longest_lengths} items"
    )
    max_length = _suggest_max_length(lengths, min_count * len(lengths) / max(basket_count, 1))
    removed_count = int((lengths > max_length).sum())
    if removed_count == 0 or (removed_count == len(lengths) and not is_grouped):
        return f"{description}."
    predicate = f'pl.col("{items_column}").list.len() <= {max_length}'
    return f"{description}; .filter({predicate}) removes {removed_count:,} of them."


def _suggest_max_length(lengths: Int64Array, min_count: float) -> int:
    """Return the length above which baskets are likely to cause the excess. `lengths` ascend."""
    lower_quartile, upper_quartile = np.quantile(lengths, [0.25, 0.75])
    outer_fence = int(upper_quartile + 3 * (upper_quartile - lower_quartile))  # Tukey's rule
    if min_count >= _LOW_MIN_COUNT and (lengths > outer_fence).sum() >= min_count:
        return outer_fence
    # Otherwise few baskets can make all their subsets frequent. One of 12 items has 523,250 rules.
    return 12
