import polars as pl

from tests.contract.cases import ContractCase, make_table

XY = (["x", "y"],)
XYZ = (["x", "y", "z"],)
WEIGHTED_TABLE = make_table().with_columns(w=pl.int_range(pl.len()) % 4)
CENTERS = pl.DataFrame({"cluster": [7, 2], "x": [0.0, 8.0], "y": [4.0, 0.0]})
LABELED_TABLE = make_table().with_columns(
    label=pl.when(pl.int_range(pl.len()) % 4 == 0).then("label")
)
CLUSTERINGS = make_table().with_columns(
    high=pl.col("x") > 4, third=(pl.col("z") // 5).cast(pl.Int8)
)

CASES = [
    ContractCase("kmeans", make_table(), XY, {"k": 4, "scale": "zscore", "distance": "distance"}),
    ContractCase("kmeans", WEIGHTED_TABLE, XY, {"k": 3, "weight": "w", "n_init": 2}, tag="weight"),
    ContractCase("kmeans", make_table(), XY, {"init": CENTERS}, tag="given"),
    ContractCase(
        "kmeans", make_table(), XY, {"k": 3, "init": "hierarchical", "refine": False}, tag="ward"
    ),
    ContractCase("kmeans", make_table(), XY, {"k": 3, "metric": "manhattan"}, tag="manhattan"),
    ContractCase("kmeans", make_table(), XYZ, {"k": 3, "metric": "cosine"}, tag="cosine"),
    ContractCase("kmeans", LABELED_TABLE, XY, {"k": 4, "labels": "label"}, tag="labels"),
    ContractCase("bisecting_kmeans", make_table(), XY, {"k": 4, "distance": "distance"}),
    ContractCase("birch", make_table(), XY, {"k": 3, "threshold": 0.5, "distance": "distance"}),
    ContractCase(
        "birch", make_table(), XY, {"max_subclusters": 8, "branching_factor": 3}, tag="rebuilt"
    ),
    ContractCase("choose_k", make_table(), XYZ, {"k": 4}, keeps_rows=False),
    ContractCase("fuzzy_cmeans", make_table(), XY, {"k": 3, "distance": "distance"}),
    ContractCase(
        "fuzzy_cmeans",
        WEIGHTED_TABLE,
        XY,
        {"init": CENTERS, "weight": "w", "fuzziness": 1.5},
        tag="w",
    ),
    ContractCase("consensus", CLUSTERINGS, (["label", "high", "third"],), {"k": 3}),
    ContractCase("bicluster", make_table(), XYZ, {"k": 3}),
]
