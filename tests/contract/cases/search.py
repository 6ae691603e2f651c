import polars as pl

from tests.contract.cases import ContractCase, make_table

TABLE = make_table()
NUMBERS = ["x", "y", "z"]
WEIGHTED = TABLE.with_columns(w=pl.int_range(pl.len()) % 4 + 1)

CASES = [
    ContractCase("duplicates", TABLE, (NUMBERS,), {"radius": 1, "target": "colour"}, tag="target"),
    ContractCase(
        "hdbscan", WEIGHTED, (NUMBERS,), {"weight": "w", "min_cluster_size": 9}, tag="weight"
    ),
]
