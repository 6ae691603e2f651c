"""Generated baskets. Rows are drawn independently, not tiled."""

import numpy as np
import polars as pl

from polars_mine.core.arrays import build_list_series, compute_offsets


def generate_baskets(basket_count: int, item_count: int = 2000, seed: int = 0) -> pl.DataFrame:
    """Return baskets of about ten items: skewed single items, and most of one of 500 bundles."""
    bundle_rng = np.random.default_rng(0)  # the same for every seed, so that parts can be joined
    bundles = bundle_rng.integers(0, min(item_count, 2000), (500, 4))
    rng = np.random.default_rng([seed, 1])
    lengths = 4 + rng.poisson(6, basket_count)
    offsets = compute_offsets(lengths)
    items = (item_count * rng.random(offsets[-1]) ** 3).astype(np.uint32)
    basket_bundles = bundles[(500 * rng.random(basket_count) ** 2).astype(np.int64)]
    is_bought = rng.random(basket_bundles.shape) < 0.8
    items[(offsets[:-1, None] + np.arange(4))[is_bought]] = basket_bundles[is_bought]
    return build_list_series(offsets, items).to_frame("items")
