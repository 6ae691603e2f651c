"""Segment customers by recency, frequency and spend, and score the following month.

python examples/customer_segments.py                 # generated order lines
python examples/customer_segments.py lines.parquet   # customer, order, time, quantity, price
python examples/customer_segments.py retail.parquet --customer CustomerID --order InvoiceNo \
    --time InvoiceDate --quantity Quantity --price UnitPrice
"""

import argparse
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

import polars_mine as pm

FIELDS = ("customer", "order", "time", "quantity", "price")
RFM = ["recency", "frequency", "spend"]
# Each kind of customer's orders in a year, usual price, and first and last day of ordering.
CUSTOMER_PROFILES = [(40, 30, 0, 365), (40, 1, 0, 365), (3, 200, 310, 333), (2, 3, 0, 120)]


def generate_order_lines(customer_count: int = 1200) -> pl.LazyFrame:
    """A year of orders from regulars, bargain hunters, new big spenders and lapsed customers."""
    rng = np.random.default_rng(0)
    orders, price, first_day, last_day = np.array(CUSTOMER_PROFILES)[
        np.arange(customer_count) % len(CUSTOMER_PROFILES)
    ].T
    customer = np.arange(customer_count).repeat(1 + rng.poisson(orders))
    day = rng.integers(first_day[customer], last_day[customer])
    order = np.arange(len(customer)).repeat(3)
    return pl.LazyFrame(
        {
            "customer": customer[order],
            "order": order,
            "time": np.datetime64("2025-01-01") + day[order],
            "quantity": rng.integers(1, 4, len(order)),
            "price": price[customer[order]] * rng.lognormal(0, 0.3, len(order)),
        }
    )


def read_order_lines(options: argparse.Namespace) -> pl.LazyFrame:
    if options.file is None:
        return generate_order_lines()
    is_parquet = options.file.suffix == ".parquet"
    lines = (
        pl.scan_parquet(options.file)
        if is_parquet
        else pl.scan_csv(options.file, try_parse_dates=True, infer_schema_length=None)
    )
    renamed_lines = lines.select(**{field: getattr(options, field) for field in FIELDS})
    return renamed_lines.drop_nulls().with_columns(pl.col("time").cast(pl.Date))


def aggregate_customers(day: date, lines: pl.LazyFrame) -> pl.DataFrame:
    """Sum up each customer's orders until `day`. Those who returned everything are left out."""
    totals = (
        lines.filter(pl.col("time") <= day)
        .group_by("customer")
        .agg(
            recency=(day - pl.max("time")).dt.total_days(),
            frequency=pl.n_unique("order"),
            spend=(pl.col("quantity") * pl.col("price")).sum().round(2),
        )
    )
    return totals.filter(pl.col("spend") > 0).sort("customer").collect()


def print_report(lines: pl.LazyFrame, path: Path) -> None:
    today = pl.max("time")
    days = lines.select(then=today.dt.offset_by("-1mo"), now=today).collect()
    if (
        days["now"].has_nulls()
        or (customers := aggregate_customers(days["then"][0], lines)).height < 20
    ):
        raise ValueError("Segments need twenty customers with orders before the last month.")

    # Spend and frequency have long tails, which would otherwise get all the clusters.
    log_values = pm.mine(customers).normalize(RFM, method="log")
    k_scores = pm.mine(log_values).choose_k(RFM, k=range(2, 9), scale="zscore", sample=5000)
    k = k_scores.filter("elbow")["k"].first() or 2
    print(k_scores.select("k", "sse", "silhouette", "elbow"))

    steps = pm.Normalize(RFM, method="log", suffix="_log")
    segments = pm.KMeans([f"{name}_log" for name in RFM], k=k, scale="zscore", name="segment")
    model = pm.mine(customers).fit(steps, segments)
    model.save(path)
    before = pm.mine(customers).apply(model)
    print(f"{customers.height:,} customers in {k} segments, saved to {path}:")
    print(pm.mine(before).describe_clusters(RFM, cluster="segment"))
    print("Stability under resampling (above 0.85 is reliable):")
    print(pm.mine(customers).measure_stability(steps, segments))

    after = pm.mine(aggregate_customers(days["now"][0], lines)).apply(pm.load(path))
    transitions = after.join(before.select("customer", was="segment"), on="customer", how="left")
    print("A month later (null is a new customer):")
    print(transitions.group_by("was", "segment").len("customers").sort("was", "segment"))
    print("Drift since the fit (a PSI above 0.25 calls for a new fit):")
    label = pl.col("segment").cast(pl.String)
    current, reference = after.with_columns(label), before.with_columns(label)
    print(pm.mine(current).measure_drift(reference, [*RFM, "segment"]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="order lines, as Parquet or CSV")
    for field in FIELDS:
        parser.add_argument(f"--{field}", default=field, help=f"the column of each line's {field}")
    parser.add_argument("--model", type=Path, default="segments.mine", help="where to save it")
    options = parser.parse_args()
    try:
        with pl.Config(tbl_rows=40, tbl_width_chars=140, fmt_str_lengths=60, float_precision=2):
            print_report(read_order_lines(options), options.model)
    except (OSError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
