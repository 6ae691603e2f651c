import polars as pl

from tests.contract.cases import ContractCase, make_table

BAGS = make_table().with_columns(
    items=pl.concat_list(
        pl.col("label", "colour").cast(pl.String), (pl.int_range(pl.len()) % 5).cast(pl.String)
    )
)

CASES = [
    ContractCase("kmeans", BAGS, ("items", 3), {"metric": "cosine"}, tag="bags"),
    ContractCase("kmeans", BAGS, (["x", "y"], 3), {"overlap": 0.5}, tag="overlap"),
]
