"""Draw the manual's pictures from generated data.

python -m docs.draw_pictures    # needs Pillow
"""

from pathlib import Path

import altair as alt
import numpy as np
import polars as pl
from PIL import Image

import polars_mine as pm
from examples.market_basket import generate_order_lines

OUTPUT_DIRECTORY = Path(__file__).parent / "pictures"
FEATURES = ["days since order", "orders a year", "spend", "items an order"]


def generate_customers(customer_count: int = 400) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    centers = np.array([[20, 30, 900, 4], [40, 8, 1200, 14], [150, 4, 150, 3], [45, 12, 300, 6]])
    row_centers = centers[rng.integers(0, len(centers), customer_count)]
    return pl.DataFrame(rng.normal(row_centers, centers.std(axis=0) / 4).clip(1).round(), FEATURES)


def build_figures() -> dict[str, alt.HConcatChart]:
    baskets = pm.mine(generate_order_lines()).baskets("product", per="order")
    rules = pm.mine(baskets).rules(min_support=0.005, min_confidence=0.2, max_consequent_len=1)
    pairs = pm.mine(rules.filter(pl.col("antecedent").list.len() == 1)).plot
    customers = pm.mine(generate_customers()).kmeans(FEATURES, k=4, scale="zscore")
    plot = pm.mine(customers).plot
    linkage = pm.mine(customers).linkage(FEATURES, scale="zscore")
    tree = pm.mine(customers).fit(pm.DecisionTree(FEATURES, target="cluster", max_depth=3))
    binning_step = pm.Discretize("spend", method="mdl", target="cluster")
    rows = {
        "overview": [
            pairs.rules("network", top=14).properties(width=320, height=300),
            plot.scatter(FEATURES, scale="zscore").properties(width=340, height=310),
        ],
        "rules": [pm.mine(rules).plot.rules(), pairs.rules("matrix", top=8)],
        "clusters": [plot.profile(FEATURES), pm.mine(linkage).plot.dendrogram(k=4, max_leaves=16)],
        "columns": [
            plot.histogram("spend", binning_step, cluster="cluster"),
            plot.distribution("spend", cluster="cluster").properties(width=260),
        ],
        "tree": [pm.mine(tree.summary(view="nodes")).plot.tree()],
    }
    return {
        name: alt.hconcat(*charts, spacing=40).resolve_scale(
            color="independent", size="independent"
        )
        for name, charts in rows.items()
    }


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for name, picture in build_figures().items():
        path = OUTPUT_DIRECTORY / f"{name}.png"
        picture.save(path)
        # A palette makes the file several times smaller.
        Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
            path, optimize=True
        )
