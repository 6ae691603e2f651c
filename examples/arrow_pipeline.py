"""Mine rules from Arrow and DuckDB, write them to files, and use them after reading them back.

python examples/arrow_pipeline.py [directory]    # needs duckdb; by default the files are not kept
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import polars_mine as pm

PRODUCTS = ["torch", "batteries", "tent", "pegs", "stove", "gas", "map", "boots"]
SIDES = pl.col("antecedent", "consequent")
SEPARATOR = "|"  # must be in no item's name


def generate_order_lines(order_count: int = 5_000) -> pa.Table:
    """A torch tends to bring batteries, a tent pegs, and a stove gas."""
    rng = np.random.default_rng(0)
    is_bought = rng.random((order_count, len(PRODUCTS))) < 0.15
    is_bought[:, 1:6:2] |= is_bought[:, 0:6:2] & (rng.random((order_count, 3)) < 0.8)
    order, product = np.nonzero(is_bought)
    is_returned = rng.random(len(order)) < 0.03
    return pa.table(
        {"order_id": order, "product": np.take(PRODUCTS, product), "returned": is_returned}
    )


def main(directory: Path) -> None:
    # `pm.mine` takes any Arrow stream: first a pyarrow Table, and then a DuckDB relation.
    lines = generate_order_lines()
    print(f"{pm.mine(lines).baskets('product', per='order_id').height:,} orders came as Arrow")
    unreturned_lines = duckdb.from_arrow(lines).filter("not returned")
    baskets = pm.mine(unreturned_lines).baskets("product", per="order_id")
    rules = pm.mine(baskets).rules(min_support=0.05, min_confidence=0.6)

    # Parquet and Arrow IPC hold lists as they are. CSV has none, so each becomes one string.
    rules.write_parquet(directory / "rules.parquet")
    rules.write_ipc(directory / "rules.arrow")
    joined_sides = SIDES.cast(pl.List(pl.String)).list.join(SEPARATOR)
    rules.with_columns(joined_sides).write_csv(directory / "rules.csv")

    # Rules are plain columns, so other tools can query them and any copy works in the next verb.
    stored_rules = duckdb.read_parquet(str(directory / "rules.parquet"))
    for antecedent, consequent, lift in stored_rules.select(
        "antecedent, consequent, lift"
    ).fetchall():
        print(f"{antecedent} => {consequent}, lift {lift:.1f}")
    copies = {
        "Parquet": pl.DataFrame(pq.read_table(directory / "rules.parquet")),
        "Arrow IPC": pl.read_ipc(directory / "rules.arrow"),
        "CSV": pl.read_csv(directory / "rules.csv").with_columns(SIDES.str.split(SEPARATOR)),
    }
    cart = pa.table({"items": [["tent", "map"]]})
    for file_format, copy in copies.items():
        (recommendations,) = pm.mine(cart).recommend(copy, top=1)["recommendations"]
        item = recommendations[0]["item"]
        print(f"With a tent and a map, the rules from {file_format} recommend {item}")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else temporary_directory)
        folder.mkdir(parents=True, exist_ok=True)
        main(folder)
