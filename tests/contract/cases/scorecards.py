import polars as pl

import polars_mine as pm
from tests.contract.cases import ContractCase, make_baskets, make_table

CASES = [
    ContractCase(
        "normalize", make_table(), (["x", "y"],), {"method": "yeo_johnson"}, tag="yeo_johnson"
    ),
    ContractCase(
        "impute",
        make_table(),
        (["x", "y"],),
        {"method": "constant", "value": 0},
        tag="constant",
    ),
    ContractCase(
        "binarize",
        make_table().with_columns(make_baskets()["items"].cast(pl.List(pl.Enum(list("abcdef"))))),
        ("items",),
        tag="list",
    ),
    ContractCase("encode_target", make_table(), ("colour",), {"target": "label", "positive": "a"}),
    ContractCase(
        "predict_out_of_fold",
        make_table(),
        (pm.DecisionTree(["x", "y"], target="label", probabilities=True),),
        {"folds": 2},
    ),
]
