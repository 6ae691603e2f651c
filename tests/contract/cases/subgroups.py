import polars as pl

from tests.contract.cases import ContractCase, make_table

TABLE = make_table().with_columns(pl.when(pl.int_range(pl.len()) != 7).then("label"))
MIXED = ["x", "y", "colour"]

CASES = [
    ContractCase(
        "find_subgroups", TABLE, (MIXED,), {"target": "label", "positive": "a"}, keeps_rows=False
    ),
    ContractCase("rule_classifier", TABLE, (["x", "y", "label"],), {"target": "colour"}),
    ContractCase(
        "decision_tree",
        TABLE.with_columns(w=pl.int_range(pl.len()) % 5),
        (MIXED,),
        {"target": "z", "split": "multiway", "weight": "w", "max_depth": 4},
        tag="weighted-multiway",
    ),
    ContractCase(
        "decision_tree",
        TABLE.with_columns(i=pl.int_range(pl.len()) % 7, j=pl.int_range(pl.len()) % 11),
        (["x", "y", "z", "i", "j"],),
        {"target": "colour", "split": "oblique", "max_depth": 3},
        tag="oblique",
    ),
]
