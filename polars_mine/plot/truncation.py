"""Shortens the labels of patterns, so that distinct patterns keep distinct labels."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from polars_mine.plot.text import escape_label, escape_text

MAX_Y_LABEL_LENGTH, MAX_X_LABEL_LENGTH = 64, 36  # characters
# An item, which may be quoted, and the separator that follows it.
_ITEM = re.compile(r'("(?:[^"]|"")*"|.+?)(, | then |\Z)', re.DOTALL)


def shorten_labels(labels: Iterable[str], max_length: int) -> dict[str, str]:
    """Map each label to a distinct one, which exceeds `max_length` only where it has to.

    >>> labels = ["bread, butter, eggs, jam", "bread, butter, eggs, tea"]
    >>> list(shorten_labels(labels, 16).values())
    ['bread, …, jam', 'bread, …, tea']
    """
    tokens = {label: _ITEM.findall(label) for label in labels}
    itemsets = [{item for item, _ in pairs} for pairs in tokens.values()]
    frequencies = Counter(item for itemset in itemsets for item in itemset)
    item_labels = _restore_duplicates(
        {item: _truncate_middle(item, max_length) for item in frequencies}
    )

    def join_items(pairs: list[tuple[str, str]], kept_items: set[str]) -> str:
        parts: list[str] = []
        is_previous_kept = True
        for item, separator in pairs:
            if item in kept_items:
                parts.append(item_labels[item] + separator)
            elif is_previous_kept:
                parts.append("…" + separator)
            else:
                parts[-1] = "…" + separator
            is_previous_kept = item in kept_items
        return "".join(parts)

    def shorten_label(pairs: list[tuple[str, str]]) -> str:
        items = [item for item, _ in pairs]
        rarest_first = sorted(items, key=frequencies.__getitem__)
        kept_items = set(rarest_first[:1])
        for itemset in itemsets:
            if kept_items <= itemset:
                kept_items.update([item for item in rarest_first if item not in itemset][:1])
        for item in items:
            if len(join_items(pairs, kept_items | {item})) <= max_length:
                kept_items.add(item)
        return join_items(pairs, kept_items)

    return _restore_duplicates(
        {
            label: label if len(label) <= max_length else shorten_label(pairs)
            for label, pairs in tokens.items()
        }
    )


def build_axis_label_options(labels: Iterable[str], max_length: int) -> dict[str, Any]:
    """Return axis options that apply `shorten_labels` and disable Vega's own truncation."""
    options: dict[str, Any] = {"labelLimit": 0, "maxExtent": 10_000}
    replacements = {
        label: short_label
        for label, short_label in shorten_labels(labels, max_length).items()
        if short_label != label
    }
    if replacements:
        # The prefix keeps Vega from parsing a label such as "constructor" as a variable.
        keys = json.dumps([f":{escape_text(label)}" for label in replacements])
        values = json.dumps(list(map(escape_label, replacements.values())))
        options["labelExpr"] = f"{values}[indexof({keys}, ':' + datum.value)] || datum.label"
    return options


def _truncate_middle(item: str, max_length: int) -> str:
    half_length = (max_length - 1) // 2
    return item if len(item) <= max_length else f"{item[:half_length]}…{item[-half_length:]}"


def _restore_duplicates(short_labels: dict[str, str]) -> dict[str, str]:
    """Replace colliding values by their keys, until all values are distinct."""
    while len(counts := Counter(short_labels.values())) < len(short_labels):
        short_labels = {
            label: short_label if counts[short_label] == 1 else label
            for label, short_label in short_labels.items()
        }
    return short_labels
