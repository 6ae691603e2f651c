import polars as pl

from tests.contract.cases import ContractCase, make_baskets, make_table

TABLE = make_table()
NUMBERS = ["x", "y", "z"]
MIXED = ["x", "y", "colour"]
OTHER = make_table(30).drop("shop").join(TABLE.select("shop").head(3), how="cross")
LABELED = TABLE.with_columns(pl.when(pl.int_range(pl.len()) != 7).then("label"))

CASES = [
    ContractCase("distances", TABLE, (NUMBERS,), {"scale": "zscore"}, keeps_rows=False),
    ContractCase(
        "distances", make_baskets(), ("items",), {"metric": "jaccard"}, keeps_rows=False, tag="sets"
    ),
    ContractCase("neighbors", TABLE, (NUMBERS,), {"k": 3, "metric": "mahalanobis"}),
    ContractCase(
        "neighbors",
        TABLE,
        (NUMBERS,),
        {"radius": 2, "other": OTHER.lazy()},
        always_grouped=True,
        tag="other",
    ),
    ContractCase("dbscan", TABLE, (NUMBERS,), {"eps": 2, "role": "role", "distance": "distance"}),
    ContractCase(
        "dbscan", TABLE, (MIXED,), {"eps": 0.1, "metric": "gower", "min_samples": 3}, tag="gower"
    ),
    ContractCase("k_distances", TABLE, (NUMBERS,), keeps_rows=False),
    ContractCase("impute", TABLE, (NUMBERS,), {"method": "knn", "scale": "zscore"}, tag="knn"),
    ContractCase("knn", LABELED, (NUMBERS,), {"target": "label", "probabilities": True}),
    ContractCase(
        "knn", TABLE, (["x", "y"],), {"target": "z", "weights": "distance"}, tag="regression"
    ),
    ContractCase("duplicates", TABLE, (NUMBERS,), {"radius": 1}),
    ContractCase("duplicates", TABLE, (MIXED,), {"radius": 0.05, "metric": "gower"}, tag="gower"),
    ContractCase(
        "outliers", TABLE, (NUMBERS,), {"method": "lof", "k": 5, "scale": "zscore"}, tag="lof"
    ),
    ContractCase("outliers", TABLE, (NUMBERS,), {"contamination": 0.1}, tag="zscore"),
    ContractCase("outliers", TABLE, (NUMBERS,), {"method": "cluster", "k": 3}, tag="cluster"),
]
