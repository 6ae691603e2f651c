"""A lower bound on the number of rules, computed from the counts of a few antecedents."""

import numpy as np

from polars_mine.core.arrays import compute_offsets
from polars_mine.kernels.rules.generation import RuleConstraints
from polars_mine.kernels.runtime.types import Float64Array, Int64Array
from polars_mine.patterns.itemsets.itemset_array import ItemsetArray, gather_lists
from polars_mine.patterns.itemsets.source import TransactionSource

_MIN_LENGTH_FOR_BOUND = 16  # shorter itemsets have too few rules to need a bound
_MAX_PROBE_ITEMS = 2**22


def compute_rule_count_bounds(
    source: TransactionSource,
    itemsets: ItemsetArray,
    rows: Int64Array,
    constraints: RuleConstraints,
) -> Float64Array:
    """Return, for each group, a lower bound on the number of rules from these `rows` of `itemsets`.

    The items of a long itemset are ordered by support, and each prefix is counted. If a prefix is
    a confident antecedent, then so is every superset of it, with the other items as consequent.
    """
    database, lengths = source.database, itemsets.lengths[rows]
    rows = rows[np.argsort(-lengths, kind="stable")[: (lengths >= _MIN_LENGTH_FOR_BOUND).sum()]]
    itemsets = itemsets.take_rows(rows[np.cumsum(itemsets.lengths[rows] ** 2) <= _MAX_PROBE_ITEMS])
    if not len(itemsets):
        return np.zeros(len(database.basket_counts))
    itemset_indices = np.repeat(np.arange(len(itemsets)), itemsets.lengths)
    group_ids, counts = itemsets.group_ids[itemset_indices], itemsets.counts[itemset_indices]
    supports = database.get_item_supports(itemsets)

    # Probe i is the prefix that ends at item i, so there is one probe for each item of `itemsets`.
    ranks = np.empty(len(itemset_indices), np.int64)
    ranks[np.lexsort((supports, itemset_indices))] = np.arange(len(itemset_indices))
    probe_offsets, item_indices = gather_lists(
        itemsets.offsets, np.arange(len(itemset_indices), dtype=np.uint32), itemset_indices
    )
    probe_indices = np.repeat(np.arange(len(itemset_indices)), np.diff(probe_offsets))
    in_prefix = ranks[item_indices] <= ranks[probe_indices]
    codes = itemsets.codes[item_indices]
    prefixes = ItemsetArray(
        compute_offsets(in_prefix)[probe_offsets], codes[in_prefix], counts, group_ids
    )
    prefix_counts = source.count_supports(prefixes)

    # A consequent is at most as frequent as any of its items, which bounds the lift from below.
    scaled_counts = counts * database.basket_counts[group_ids].astype(float)
    min_lifts = scaled_counts[probe_indices] / (
        prefix_counts[probe_indices] * supports[item_indices].astype(float)
    )
    fits_consequent = (
        ~in_prefix & constraints.consequent_mask[codes] & (min_lifts >= constraints.min_lift)
    )
    fits_antecedent = constraints.antecedent_mask[codes]
    optional_counts, forced_counts, invalid_counts = (
        np.bincount(probe_indices, flags)
        for flags in (
            fits_consequent & fits_antecedent,
            fits_consequent & ~fits_antecedent,
            ~fits_consequent & ~fits_antecedent,
        )
    )
    remaining_length = constraints.max_consequent_length - forced_counts
    is_valid = (counts / prefix_counts >= constraints.min_confidence) & (invalid_counts == 0)
    # Sum the binomial coefficients over the consequent lengths; 64 terms exceed any limit.
    sizes = np.arange(1, 65)
    binomials = np.cumprod(np.maximum(optional_counts[:, None] - sizes + 1, 0) / sizes, axis=1)
    rule_counts = (binomials * (sizes <= remaining_length[:, None])).sum(axis=1) * is_valid
    best_counts = np.maximum.reduceat(np.floor(rule_counts), itemsets.offsets[:-1])
    return np.bincount(itemsets.group_ids, best_counts, len(database.basket_counts)).astype(
        np.float64
    )
