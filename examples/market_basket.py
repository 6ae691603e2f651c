"""From order lines to a short list of rules, related items, revenue bundles and trends.

python examples/market_basket.py                        # generated grocery orders
python examples/market_basket.py baskets.csv            # one basket a line
python examples/market_basket.py lines.parquet --item Description --per InvoiceNo
python examples/market_basket.py lines.parquet --item StockCode --per InvoiceNo \\
    --names Description --revenue Quantity UnitPrice --exclude DOT POST --time InvoiceDate
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import polars_mine as pm

MEALS = [
    ["pasta", "tomato sauce", "parmesan", "basil"],
    ["tortillas", "avocado", "lime", "black beans"],
    ["flour", "sugar", "butter", "eggs"],
    ["coffee", "milk", "croissants", "jam"],
]
STAPLES = ["milk", "bread", "bananas", "eggs", "apples", "rice", "yogurt", "tea", "butter", "soap"]
RARE_BUNDLE = {"espresso machine": 450.0, "grinder": 120.0}


def generate_order_lines(order_count: int = 20_000) -> pl.DataFrame:
    """Each order has a few staples, some have most of one meal, and a few have a costly bundle."""
    rng = np.random.default_rng(0)
    products = [*STAPLES, *np.ravel(MEALS).tolist(), *RARE_BUNDLE]
    planned_meal = rng.integers(0, 3 * len(MEALS), (order_count, 1))
    probabilities = np.hstack(
        [
            np.tile(0.4 / np.arange(1, len(STAPLES) + 1) ** 0.6, (order_count, 1)),
            np.where(planned_meal == np.arange(len(MEALS)).repeat(4), 0.7, 0.02),
            np.tile(np.arange(order_count)[:, None] % 400 == 0, len(RARE_BUNDLE)),
        ]
    )
    order, product = np.nonzero(rng.random(probabilities.shape) < probabilities)
    lines = pl.DataFrame({"order": order, "product": pl.Series(products).gather(product)})
    return lines.with_columns(price=pl.col("product").replace_strict(RARE_BUNDLE, default=2.5))


def parse_options() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="baskets, or order lines")
    parser.add_argument("--item", help="for order lines: the column of products")
    parser.add_argument("--per", help="for order lines: the column of order numbers")
    parser.add_argument("--names", help="for order lines: the column of product names")
    parser.add_argument("--revenue", nargs="+", help="for order lines: the columns to multiply")
    parser.add_argument("--exclude", nargs="+", help="for order lines: items to skip, as postage")
    parser.add_argument("--time", help="for order lines: the column of dates, for monthly trends")
    parser.add_argument("--header", action=argparse.BooleanOptionalAction, help="for baskets")
    parser.add_argument("--min-support", type=float, default=0.01)
    parser.add_argument("--min-confidence", type=float, default=0.3)
    options = parser.parse_args()
    if (options.item is None) != (options.per is None):
        parser.error("--item and --per go together")
    if options.item is None and any(
        [options.names, options.revenue, options.exclude, options.time]
    ):
        parser.error("--names, --revenue, --exclude and --time need --item and --per")
    if options.file is None:
        options.item, options.per, options.revenue = "product", "order", ["price"]
    return parser, options


def scan_rows(options: argparse.Namespace) -> pl.LazyFrame:
    """Return order lines, or baskets if `options.item` is None."""
    if options.file is None:
        return generate_order_lines().lazy()
    if options.file.suffix == ".parquet":
        return pl.scan_parquet(options.file)
    if options.item is None:
        return pm.scan_baskets(options.file, has_header=options.header)
    return pl.scan_csv(options.file, infer_schema=False)


def build_reports(options: argparse.Namespace) -> dict[str, pl.DataFrame]:
    """Return the tables to print, by title."""
    rows = scan_rows(options)
    item_names = rows.select(options.item, options.names) if options.names else None
    if options.exclude:
        is_excluded = pl.col(options.item).cast(pl.String).is_in(options.exclude)
        rows = rows.remove(is_excluded)
    bundles = None
    if options.revenue:
        factors = pl.col(options.revenue).cast(pl.Float64)
        rows = rows.with_columns(revenue=pl.reduce(pl.Series.__mul__, factors))
        # Returns offset the revenue of a bundle, but do not count as purchases below.
        priced_baskets = pm.mine(rows).baskets(options.item, per=options.per, utility="revenue")
        bundles = pm.mine(priced_baskets).find_utility_itemsets(top_k=10, min_len=2, max_len=3)
        rows = rows.filter((pl.col("revenue") >= 0).fill_null(True))
    monthly_baskets = None
    if options.time:
        times = pl.col(options.time)
        if rows.collect_schema()[options.time] == pl.String:
            times = times.str.to_datetime()
        monthly_lines = rows.with_columns(month=times.dt.strftime("%Y-%m"))
        monthly_baskets = pm.mine(monthly_lines).baskets(options.item, per=options.per, by="month")
    if options.item is not None:
        rows = pm.mine(rows).baskets(options.item, per=options.per)
    baskets = rows.collect()

    rules = pm.mine(baskets).rules(
        min_support=options.min_support, min_confidence=options.min_confidence
    )
    short_list = pm.mine(rules).summarize_rules(baskets=baskets, top_k=10)
    related_items = pm.mine(baskets).find_related_items(top_k=1)
    best_sellers = related_items.sort("item_count", descending=True, maintain_order=True).head(10)
    reports = {
        f"{rules.height:,} rules. The best of each family:": short_list.select(
            "antecedent", "consequent", "count", "confidence", "lift", "rule_count"
        ),
        f"{related_items.height:,} products have a related item. The best sellers:": (
            best_sellers.select("item", "related_item", "count", "confidence", "lift")
        ),
    }
    if bundles is not None:
        revenues = bundles.select("itemset", "count", revenue="utility").collect()
        reports["The bundles with the highest revenue:"] = revenues
    if monthly_baskets is not None:
        trends = pm.mine(monthly_baskets).compare_rules(rules, period="month").collect()
        changes = trends.filter(pl.col("p_value") <= 0.05).sort("p_value", maintain_order=True)
        reports["The most significant changes from one month to the next:"] = changes.select(
            "month", "antecedent", "consequent", "confidence", "confidence_change"
        ).head(10)
    return {
        title: pm.mine(table).format_rules(item_names=item_names)
        for title, table in reports.items()
    }


def main() -> None:
    parser, options = parse_options()
    try:
        reports = build_reports(options)
    except (OSError, TypeError, ValueError, pl.exceptions.PolarsError, pm.LimitError) as error:
        parser.exit(1, f"{error}\n")
    with pl.Config(fmt_str_lengths=120, tbl_width_chars=140, float_precision=2):
        for title, table in reports.items():
            print(title, table, sep="\n")


if __name__ == "__main__":
    main()
