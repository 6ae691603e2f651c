import polars as pl

import polars_mine as pm
from tests.contract.cases import ContractCase, make_baskets, make_table

MIXED = (["x", "y", "colour"],)
XY = (["x", "y"],)
WEIGHTED_TABLE = make_table().with_columns(w=pl.int_range(pl.len()) % 4)

CASES = [
    ContractCase("kprototypes", make_table(), MIXED, {"k": 3, "distance": "distance"}),
    ContractCase("gaussian_mixture", make_table(), XY, {"k": 3, "log_density": "log_density"}),
    ContractCase("dbscan", WEIGHTED_TABLE, XY, {"eps": 1.5, "weight": "w"}, tag="weight"),
    ContractCase(
        "describe_clusters",
        make_baskets().with_columns(cluster=pl.col("items").list.contains("c")),
        ("items",),
        keeps_rows=False,
        tag="items",
    ),
    ContractCase(
        "measure_stability",
        make_table(),
        (pm.KMeans(["x", "y"], k=3),),
        {"n_resamples": 2},
        keeps_rows=False,
    ),
    ContractCase(
        "measure_drift", make_table(), (make_table(60), ["x", "colour"]), keeps_rows=False
    ),
]
