"""The `find_related_items` and `find_substitutes` verbs."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_mine.backends.dispatch import (
    Backend,
    build_deferred_plan,
    check_backend,
    partition_frame,
)
from polars_mine.core.columns import ColumnNames, resolve_keys, select_column, select_schema
from polars_mine.core.docstrings import include_parameter_docs
from polars_mine.core.groups import Groups, compute_ranks_within_groups, prepend_group_keys
from polars_mine.core.lazy import Dtypes, build_keyed_schema, map_frame
from polars_mine.core.partitions import PartitionedData
from polars_mine.core.validation import check_choice, check_integer
from polars_mine.kernels.related import selection
from polars_mine.patterns.items import get_item_dtype, resolve_list_column
from polars_mine.patterns.itemsets.database import check_weight_column
from polars_mine.patterns.itemsets.options import MINING_PARAMETER_DOCS
from polars_mine.patterns.itemsets.partitioned import PartitionedTransactionSource
from polars_mine.patterns.itemsets.source import TransactionColumns, TransactionSource
from polars_mine.patterns.related.matrices import SparseProduct, build_matrix, transpose_matrix
from polars_mine.patterns.related.partners import PairCounter, Partners
from polars_mine.patterns.rules.contingency import compute_hypergeometric

RelatedMeasure = Literal["log_likelihood", "count", "lift", "cosine", "jaccard"]

_MEASURES = {
    "log_likelihood": selection.LOG_LIKELIHOOD,
    "count": selection.COUNT,
    "lift": selection.LIFT,
    "cosine": selection.COSINE,
    "jaccard": selection.JACCARD,
}
_RELATED_COLUMNS = {
    **dict.fromkeys(("item_count", "related_count", "n_baskets"), pl.Int64()),
    **dict.fromkeys(("confidence", "lift"), pl.Float64()),
}
_SUBSTITUTE_COLUMNS = dict.fromkeys(("expected_count", "p_value"), pl.Float64())


class _PairSearch(NamedTuple):
    """What distinguishes the two verbs."""

    verb: str
    min_count: int
    # Returns the pairs, and an array for each of `extra_columns`.
    find_pairs: Callable[[PairCounter], tuple[Partners, list[NDArray[Any]]]]
    extra_columns: Dtypes


@include_parameter_docs(MINING_PARAMETER_DOCS)
def find_related_items(
    frame: pl.LazyFrame,
    items: str | None = None,
    *,
    top_k: int = 10,
    rank_by: RelatedMeasure = "log_likelihood",
    min_count: int = 2,
    weight: str | None = None,
    by: ColumnNames | None = None,
    backend: Backend = "memory",
) -> pl.LazyFrame:
    """Find the items that are most often bought with each item, rare items included.

    No support threshold is needed, and the table of all pairs is never held in memory. Baskets are
    counted as in `itemsets`.

    Parameters
    ----------
    items
    top_k
        The maximum number of related items for each item. Ties go to the lower related item.
    rank_by
        The `score`. "log_likelihood" is the G statistic of the pair's 2x2 table (Dunning, 1993),
        negated if the pair is less frequent than chance; it favors neither best sellers, as
        "count" does, nor rare coincidences, as "lift" does. Also "cosine" and "jaccard".
    min_count
        The minimum number of baskets that contain both items.
    weight
    by
    backend

    Returns
    -------
    DataFrame or LazyFrame
        The `by` columns, `item`, `related_item`, `rank` (from 1), `score`, the basket counts
        `count` (both items), `item_count`, `related_count` and `n_baskets`, and the `confidence`
        and `lift` of the rule from `item` to `related_item`. Sorted by `item`, then `rank`.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": [["tea", "milk"], ["tea", "milk"], ["tea", "jam"], ["jam"]]})
    >>> carts.mine.find_related_items().select("item", "related_item", "count", "confidence")
    shape: (2, 4)
    ┌──────┬──────────────┬───────┬────────────┐
    │ item ┆ related_item ┆ count ┆ confidence │
    │ ---  ┆ ---          ┆ ---   ┆ ---        │
    │ str  ┆ str          ┆ i64   ┆ f64        │
    ╞══════╪══════════════╪═══════╪════════════╡
    │ milk ┆ tea          ┆ 2     ┆ 1.0        │
    │ tea  ┆ milk         ┆ 2     ┆ 0.666667   │
    └──────┴──────────────┴───────┴────────────┘
    """
    check_integer("top_k", top_k)
    check_choice("rank_by", rank_by, _MEASURES)
    check_integer("min_count", min_count)
    find_pairs = partial(_find_related_pairs, _MEASURES[rank_by], top_k, min_count)
    search = _PairSearch("find_related_items", min_count, find_pairs, _RELATED_COLUMNS)
    return _build_plan(frame, search, items, weight, by, backend)


@include_parameter_docs(MINING_PARAMETER_DOCS)
def find_substitutes(
    frame: pl.LazyFrame,
    items: str | None = None,
    *,
    top_k: int = 10,
    min_count: int = 2,
    max_companions: int = 50,
    weight: str | None = None,
    by: ColumnNames | None = None,
    backend: Backend = "memory",
) -> pl.LazyFrame:
    """Find items that are bought with the same companions, but together less often than chance.

    An item's companions are its related items with a positive log-likelihood score, each weighted
    by the square root of that score. The `score` of a pair is the cosine similarity of their
    companions, times `(expected_count - count) / (expected_count + 1)`, which is near 1 only if
    many meetings were expected and few occurred. Pairs that never occur together are included.

    Parameters
    ----------
    items
    top_k
        The maximum number of substitutes for each item. Ties go to the lower substitute.
    min_count
        The minimum number of baskets that contain both an item and one of its companions.
    max_companions
        The number of best companions that describe an item.
    weight
    by
    backend

    Returns
    -------
    DataFrame or LazyFrame
        The `by` columns, `item`, `related_item`, `rank` (from 1), `score` (above 0 and below 1),
        `count`, its `expected_count` for independent items, and `p_value`, the uncorrected
        probability of so low a count by Fisher's exact test. Sorted by `item`, then `rank`.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": [["tea", "milk"], ["coffee", "milk"], ["soap"]] * 12})
    >>> carts.mine.find_substitutes().select("item", "related_item", "score", "expected_count")
    shape: (2, 4)
    ┌────────┬──────────────┬───────┬────────────────┐
    │ item   ┆ related_item ┆ score ┆ expected_count │
    │ ---    ┆ ---          ┆ ---   ┆ ---            │
    │ str    ┆ str          ┆ f64   ┆ f64            │
    ╞════════╪══════════════╪═══════╪════════════════╡
    │ coffee ┆ tea          ┆ 0.8   ┆ 4.0            │
    │ tea    ┆ coffee       ┆ 0.8   ┆ 4.0            │
    └────────┴──────────────┴───────┴────────────────┘
    """
    check_integer("top_k", top_k)
    check_integer("min_count", min_count)
    check_integer("max_companions", max_companions)
    find_pairs = partial(_find_substitute_pairs, top_k, min_count, max_companions)
    search = _PairSearch("find_substitutes", min_count, find_pairs, _SUBSTITUTE_COLUMNS)
    return _build_plan(frame, search, items, weight, by, backend)


def _find_related_pairs(
    measure: int, top_k: int, min_count: int, counter: PairCounter
) -> tuple[Partners, list[NDArray[Any]]]:
    pairs = counter.find_partners(measure, top_k, min_count)
    lhs, rhs = counter.supports[pairs.items], counter.supports[pairs.partners]
    total = counter.basket_counts[pairs.items]
    lift = pairs.counts * total / (lhs.astype(np.float64) * rhs)
    return pairs, [lhs, rhs, total, pairs.counts / lhs, lift]


def _find_substitute_pairs(
    top_k: int, min_count: int, max_companions: int, counter: PairCounter
) -> tuple[Partners, list[NDArray[Any]]]:
    related = counter.find_partners(selection.LOG_LIKELIHOOD, max_companions, min_count)
    items, companions, scores, _ = Partners._make(array[related.scores > 0] for array in related)
    item_count = len(counter.supports)
    unit_weights = np.sqrt(scores / np.bincount(items, scores)[items])
    profiles = build_matrix(items, companions, unit_weights, item_count)
    similarities = SparseProduct.from_factors(
        profiles, transpose_matrix(profiles, item_count), counter.group_ranges
    )
    pairs = counter.find_partners(selection.SUBSTITUTION, top_k, 1, similarities)
    lhs, rhs = counter.supports[pairs.items], counter.supports[pairs.partners]
    total = counter.basket_counts[pairs.items]
    # The lower tail of the pair's count is the upper tail of the count of the item alone.
    p_values = compute_hypergeometric(lhs - pairs.counts, lhs, total - rhs, total)
    return pairs, [lhs.astype(np.float64) * rhs / total, p_values]


def _build_plan(
    frame: pl.LazyFrame,
    search: _PairSearch,
    items: str | None,
    weight: str | None,
    by: ColumnNames | None,
    backend: Backend,
) -> pl.LazyFrame:
    schema = frame.collect_schema()
    keys = resolve_keys(schema, by)
    non_key_schema = select_schema(schema, (name for name in schema if name not in keys))
    items = resolve_list_column(non_key_schema, items, search.verb)
    dtype = get_item_dtype(schema[items], items, search.verb)
    check_weight_column(schema, weight)
    outputs = {"item": dtype, "related_item": dtype, "rank": pl.Int64(), "score": pl.Float64()}
    result_schema = build_keyed_schema(
        schema, keys, {**outputs, "count": pl.Int64(), **search.extra_columns}
    )
    input_columns = dict.fromkeys([*keys, items, *([] if weight is None else [weight])])
    callback = partial(_search_rows, search, TransactionColumns(items, weight, None), keys)
    if backend == "memory":
        return map_frame(frame, search.verb, input_columns, callback, result_schema, by=keys)
    source = frame.select(map(select_column, input_columns))
    check_backend(backend, source)
    search_source = partial(_search_source, callback, backend)
    return build_deferred_plan(source, search.verb, search_source, result_schema, keys)


def _search_source(
    callback: Callable[[pl.DataFrame | PartitionedData[pl.DataFrame]], pl.DataFrame],
    backend: Backend,
    source: pl.LazyFrame,
) -> pl.DataFrame:
    return callback(partition_frame(source, backend, is_single_pass=True))


def _search_rows(
    search: _PairSearch,
    columns: TransactionColumns,
    keys: tuple[str, ...],
    rows: pl.DataFrame | PartitionedData[pl.DataFrame],
) -> pl.DataFrame:
    source = (
        TransactionSource.from_frame(columns, rows, Groups.from_frame(rows, keys))
        if isinstance(rows, pl.DataFrame)
        else PartitionedTransactionSource(columns, keys, rows)
    )
    counter = PairCounter.from_source(source, search.min_count)
    pairs, extra_arrays = search.find_pairs(counter)
    vocabulary = source.database.vocabulary
    result = pl.DataFrame(
        {
            "item": vocabulary.gather(counter.codes[pairs.items]),
            "related_item": vocabulary.gather(counter.codes[pairs.partners]),
            "rank": compute_ranks_within_groups(pairs.items) + 1,
            "score": pairs.scores,
            "count": pairs.counts.astype(np.int64),
            **dict(zip(search.extra_columns, extra_arrays)),
        }
    )
    return prepend_group_keys(source.database.groups.keys, counter.group_ids[pairs.items], result)
