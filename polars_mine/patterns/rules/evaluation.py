"""The verb `evaluate_recommendations`: a leave-one-out test of rules against popularity."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_mine.core.arrays import compute_offsets, flatten_lists
from polars_mine.core.columns import ColumnNames, make_unique_name, resolve_keys
from polars_mine.core.encoding import encode_values
from polars_mine.core.groups import Groups, compute_ranks_within_groups, prepend_group_keys
from polars_mine.core.interop import FrameLike, convert_frame
from polars_mine.core.lazy import build_keyed_schema, map_frame
from polars_mine.core.parallel import run_on_threads
from polars_mine.core.validation import check_integer
from polars_mine.kernels.itemsets.lists import sort_unique_lists
from polars_mine.kernels.runtime.types import Int64Array
from polars_mine.patterns.items import decode_items, get_item_dtype, resolve_list_column
from polars_mine.patterns.rules.ranking import Ranking
from polars_mine.patterns.rules.recommendation import build_entry_dtype, recommend
from polars_mine.patterns.rules.recommendation_index import (
    OUTPUT_MEASURES,
    FallbackIndex,
    Recommendations,
)
from polars_mine.patterns.rules.rule_set import check_rules
from polars_mine.patterns.support_counting import encode_with_vocabulary

_VERB = "evaluate_recommendations"
_METRICS = ("hit_rate", "mrr", "ndcg", "coverage", "basket_coverage")
_OUTPUTS = {"method": pl.String(), **dict.fromkeys(_METRICS, pl.Float64()), "n_baskets": pl.Int64()}


def evaluate_recommendations(
    frame: pl.LazyFrame,
    rules: FrameLike,
    items: str | None = None,
    *,
    top_k: int = 10,
    seed: int = 0,
    rank_by: Ranking = "confidence",
    fallback: FrameLike | None = None,
    taxonomy: FrameLike | None = None,
    by: ColumnNames | None = None,
) -> pl.LazyFrame:
    """Hide one item of each basket, and measure how often `recommend` finds it.

    Call it on baskets that the rules were not mined from. A basket with fewer than two distinct
    items is excluded.

    Parameters
    ----------
    rules, items, rank_by, fallback, taxonomy
        As for `recommend`.
    top_k
        The number of recommendations per basket.
    seed
        The seed that selects the hidden items. The same seed hides the same items for any rules.
    by
        Key columns of both frames. Each group is evaluated separately, with its own rules.

    Returns
    -------
    The `by` columns and a row for each `method`: "rules", and "popularity", which recommends the
    most frequent visible items of these baskets. With r as the rank of the hidden item, the means
    over the `n_baskets` are `hit_rate` (1), `mrr` (1 / r) and `ndcg` (1 / log2(r + 1)), where a
    miss counts 0. `coverage` is the fraction of the distinct items of these baskets that were
    recommended, and `basket_coverage` the fraction of baskets with a recommendation.

    Examples
    --------
    >>> carts = pl.DataFrame({"items": 9 * [["milk", "tea"], ["gin", "tonic"], ["ham", "eggs"]]})
    >>> rules = carts.head(18).mine.rules(min_count=2)
    >>> scores = carts.tail(9).mine.evaluate_recommendations(rules, top_k=1)
    >>> scores.select("method", "hit_rate", "n_baskets").row(0)
    ('rules', 1.0, 9)
    """
    schema, rules = frame.collect_schema(), convert_frame("rules", rules)
    keys, items = resolve_keys(schema, by), resolve_list_column(schema, items, _VERB)
    item_dtype = get_item_dtype(schema[items], items, _VERB)
    check_rules(rules.collect_schema(), _VERB, OUTPUT_MEASURES)
    check_integer("top_k", top_k)
    check_integer("seed", seed, minimum=0)
    names = (make_unique_name(keys, name) for name in ("visible", "hidden", "recommended"))
    test = _LeaveOneOutTest(items, keys, int(top_k), int(seed), *names)
    split_dtypes = {test.visible: pl.List(item_dtype), test.hidden: item_dtype}
    split_schema = build_keyed_schema(schema, keys, split_dtypes)
    split_baskets = map_frame(frame, _VERB, (*keys, items), test.hide_items, split_schema, by=keys)
    recommendations = recommend(
        split_baskets,
        rules,
        test.visible,
        top=top_k,
        rank_by=rank_by,
        fallback=fallback,
        taxonomy=taxonomy,
        by=keys,
        name=test.recommended,
    )
    recommended_items = pl.col(test.recommended).list.eval(pl.element().struct["item"])
    return map_frame(
        recommendations.with_columns(recommended_items),
        _VERB,
        (*split_schema, test.recommended),
        test.compute_metrics,
        build_keyed_schema(schema, keys, _OUTPUTS),
        by=keys,
    )


@dataclass(frozen=True)
class _LeaveOneOutTest:
    items: str
    by: tuple[str, ...]
    top_k: int
    seed: int
    visible: str  # the name of a temporary column, like the next two fields
    hidden: str
    recommended: str

    def hide_items(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the keys, the visible items and the hidden item of each basket that has both."""
        groups = Groups.from_frame(frame, self.by)
        offsets, values = flatten_lists(groups.sort_by_group(frame)[self.items])
        codes, vocabulary = encode_values(values)
        codes = np.require(codes, requirements="W")
        run_on_threads(sort_unique_lists, offsets, codes, len(vocabulary), cost=len(codes))
        lengths = np.diff(offsets)
        rows, is_visible = np.flatnonzero(lengths > 1), np.repeat(lengths > 1, lengths)
        group_ids = groups.ids[rows]
        # Every group starts the same random stream, so no group depends on another.
        ranks = compute_ranks_within_groups(group_ids)
        fractions = np.random.default_rng(self.seed).random(ranks.max(initial=0) + 1)[ranks]
        hidden_positions = offsets[rows] + (fractions * lengths[rows]).astype(np.int64)
        is_visible[hidden_positions] = False
        visible_codes = codes[: offsets[-1]][is_visible]
        columns = {
            self.visible: decode_items(
                compute_offsets(lengths[rows] - 1), visible_codes, vocabulary
            ),
            self.hidden: vocabulary.gather(codes[hidden_positions]),
        }
        return prepend_group_keys(groups.keys, group_ids, pl.DataFrame(columns))

    def compute_metrics(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Score the recommended items and the popularity baseline, for each group."""
        groups = Groups.from_frame(frame, self.by)
        rows = groups.sort_by_group(frame)
        offsets, visible_items = flatten_lists(rows[self.visible])
        codes, vocabulary = encode_values(pl.concat([visible_items, rows[self.hidden]]))
        group_keys = groups.ids.astype(np.int64) << 32
        item_keys = np.append(np.repeat(group_keys, np.diff(offsets)), group_keys) | codes
        visible_keys, hidden_keys = np.split(item_keys, [len(visible_items)])
        catalog_keys = np.unique(item_keys)
        popular_items = self._recommend_popular_items(rows, groups, visible_keys, vocabulary)

        def count_by_group(keys: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(keys >> 32, weights, len(groups))

        results = []
        for method, lists in (("rules", rows[self.recommended]), ("popularity", popular_items)):
            offsets, codes = encode_with_vocabulary(vocabulary, lists, None)
            lengths = np.diff(offsets)
            keys = np.repeat(group_keys, lengths) | codes
            hit_positions = np.flatnonzero(keys == np.repeat(hidden_keys, lengths))
            ranks = hit_positions - np.repeat(offsets[:-1], lengths)[hit_positions] + 1
            gains = (np.ones(len(ranks)), 1 / ranks, 1 / np.log2(ranks + 1))
            totals = (
                *(count_by_group(keys[hit_positions], gain) for gain in gains),
                count_by_group(np.intersect1d(keys, catalog_keys)),
                count_by_group(group_keys[lengths > 0]),
            )
            sizes = (*3 * [groups.sizes], count_by_group(catalog_keys), groups.sizes)
            metrics = {
                name: total / np.maximum(size, 1)
                for name, total, size in zip(_METRICS, totals, sizes)
            }
            columns = {"method": [method] * len(groups), **metrics, "n_baskets": groups.sizes}
            results.append(pl.DataFrame(columns, _OUTPUTS))
        group_ids = np.repeat(np.flatnonzero(groups.sizes), 2)
        result = pl.concat(results)[group_ids + np.arange(len(group_ids)) % 2 * len(groups)]
        return prepend_group_keys(groups.keys, group_ids, result)

    def _recommend_popular_items(
        self, rows: pl.DataFrame, groups: Groups, visible_keys: Int64Array, vocabulary: pl.Series
    ) -> pl.Series:
        item_keys, counts = np.unique(visible_keys, return_counts=True)
        group_ids, codes = np.divmod(item_keys, 2**32)
        lists = decode_items(np.arange(len(codes) + 1), codes.astype(np.uint32), vocabulary)
        itemsets = pl.DataFrame(
            {
                "group": group_ids,
                "itemset": lists,
                "count": counts,
                "n_baskets": groups.sizes[group_ids],
            }
        )
        entry_dtype = build_entry_dtype(vocabulary.dtype, lists.dtype)
        index = FallbackIndex.from_itemsets(itemsets, ("group",), None, entry_dtype)
        baskets = pl.DataFrame({"group": groups.ids, "items": rows[self.visible]})
        empty_lists = Recommendations.create_empty(rows.height, index.ranked_entries)
        return index.fill_lists(baskets, "items", empty_lists, self.top_k).to_item_lists()
