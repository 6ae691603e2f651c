"""Build a recommender from rules, and evaluate it on baskets that it has not seen.

python examples/recommender.py                    # generated grocery orders
python examples/recommender.py baskets.csv        # one basket per line

One item of each held-out basket is hidden. It is a hit if it is among the recommendations.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import polars_mine as pm

TOP_K = 3
MEALS = [
    ["pasta", "tomato sauce", "parmesan", "basil"],
    ["tortillas", "avocado", "lime", "black beans"],
    ["flour", "sugar", "butter", "vanilla"],
    ["rice", "curry paste", "coconut milk", "ginger"],
    ["buns", "patties", "pickles", "ketchup"],
]
STAPLES = ["milk", "bread", "bananas", "eggs", "apples"]


def generate_baskets(basket_count: int = 10_000) -> pl.DataFrame:
    """Each basket has most of what one meal needs, and staples that have nothing to do with it."""
    rng = np.random.default_rng(0)
    meals = np.array(MEALS)[rng.integers(0, len(MEALS), basket_count)]
    candidates = np.hstack([meals, np.tile(STAPLES, (basket_count, 1))])
    is_bought = rng.random(candidates.shape) < [0.7] * 4 + [0.5, 0.4, 0.3, 0.2, 0.1]
    lines = pl.DataFrame({"order": is_bought.nonzero()[0], "product": candidates[is_bought]})
    return pm.mine(lines).baskets("product", per="order")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="a text file of baskets")
    parser.add_argument("--min-support", type=float, default=0.002)
    options = parser.parse_args()
    baskets = pm.scan_baskets(options.file).collect() if options.file else generate_baskets()
    shuffled = baskets.sample(fraction=1, shuffle=True, seed=0)
    training_count = baskets.height * 4 // 5
    training_baskets, test_baskets = shuffled[:training_count], shuffled[training_count:]

    # Short rules with low thresholds match most baskets. Best sellers fill the remaining lists.
    rules = pm.mine(training_baskets).rules(
        min_support=options.min_support, min_confidence=0.05, max_len=3, max_consequent_len=1
    )
    best_sellers = pm.mine(training_baskets).itemsets(top_k=100, max_len=1)

    print(f"Hits among the top {TOP_K}, from {rules.height:,} rules")
    hit_rates = {}
    for rank_by in ("confidence", "leverage", "lift"):
        scores = pm.mine(test_baskets).evaluate_recommendations(
            rules, top_k=TOP_K, rank_by=rank_by, fallback=best_sellers
        )
        if scores.is_empty():
            parser.error("no held-out basket has two items, so none can be hidden")
        hit_rates[rank_by], popularity_hit_rate = scores["hit_rate"]
        print(f"  ranked by {rank_by}: {hit_rates[rank_by]:.1%}")
    print(f"  best sellers alone: {popularity_hit_rate:.1%}")

    best_ranking = max(hit_rates, key=hit_rates.__getitem__)
    recommendations = pm.mine(test_baskets.head(2)).recommend(
        rules, top=TOP_K, rank_by=best_ranking, fallback=best_sellers
    )
    print(f"Recommendations for two baskets, ranked by {best_ranking}")
    entries = recommendations.explode("recommendations").unnest("recommendations")
    with pl.Config(fmt_str_lengths=60, tbl_width_chars=160, float_precision=2):
        print(pm.mine(entries).format_rules().select("items", "item", "confidence", "because"))


if __name__ == "__main__":
    main()
