import polars as pl

import polars_mine as pm
from tests.contract.cases import ContractCase, make_table

TABLE = make_table().with_columns(pl.when(pl.int_range(pl.len()) != 7).then("label"))
NUMBERS = ["x", "y", "z"]
MIXED = ["x", "y", "colour"]
TREE = pm.DecisionTree(MIXED, target="label", max_depth=3)
REGRESSION = pm.DecisionTree(MIXED, target="z", max_depth=2)


def make_summary_case(verb, args, tag="", **options):
    return ContractCase(verb, TABLE, args, options, keeps_rows=False, tag=tag)


CASES = [
    ContractCase("decision_tree", TABLE, (MIXED,), {"target": "label"}),
    ContractCase(
        "decision_tree", TABLE, (MIXED,), {"target": "z", "ccp_alpha": 0.1}, tag="regression"
    ),
    ContractCase(
        "decision_tree",
        TABLE,
        (["y", "label"],),
        {"target": "colour", "pessimistic": True, "probabilities": True},
        tag="probabilities",
    ),
    ContractCase("pca", TABLE, (NUMBERS,), {"n_components": 2}),
    ContractCase("pca", TABLE, (NUMBERS,), {"scale": "zscore", "center": False}, tag="uncentred"),
    make_summary_case(
        "evaluate", (pm.PCA(["x", "y"]), pm.DecisionTree("pc1", target="label")), folds=2
    ),
    make_summary_case("evaluate", (REGRESSION,), "holdout", method="holdout"),
    make_summary_case("evaluate", (TREE,), "bootstrap", method="bootstrap", folds=1),
    make_summary_case("learning_curve", (TREE,), folds=2, start=12, factor=4),
    make_summary_case("select_features", (MIXED,), target="label", k=2),
    make_summary_case(
        "select_features", (MIXED,), "redundancy", method="redundancy", max_correlation=0.3
    ),
    make_summary_case("select_features", (["x", "y"],), "wrapper", predictor=TREE, folds=2),
    make_summary_case("confusion", ("label", "colour")),
]
