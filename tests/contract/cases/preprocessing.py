import polars as pl

from tests.contract.cases import ContractCase, make_table

NUMBERS = (["x", "y", "z"],)
COLORS = make_table().cast({"colour": pl.Enum(["red", "green", "blue"])})
TABLE_WITH_NULLS = make_table().with_columns(pl.when(pl.col("z") > -1).then("colour"))

CASES = [
    *(
        ContractCase("normalize", make_table(), NUMBERS, {"method": method}, tag=method)
        for method in ("zscore", "robust", "log", "rank", "l2")
    ),
    ContractCase(
        "normalize", make_table(), NUMBERS, {"method": "minmax", "suffix": "_s"}, tag="suffix"
    ),
    *(
        ContractCase("discretize", make_table(), NUMBERS, options, tag=tag)
        for tag, options in {
            "quantile": {},
            "width": {"method": "width", "labels": ["low", "middle", "high"]},
            "kmeans": {"method": "kmeans", "labels": False, "suffix": "_bin"},
            "mdl": {"method": "mdl", "target": "label"},
            "edges": {"bins": [0, 4.5]},
        }.items()
    ),
    ContractCase(
        "discretize",
        make_table(),
        (["x", "z", "colour"],),
        {"target": "label", "positive": "a", "closed": "right", "special_values": ["red"]},
        tag="optimal",
    ),
    ContractCase("impute", make_table(), NUMBERS, tag="mean"),
    ContractCase("impute", make_table(), NUMBERS, {"method": "interpolate"}, tag="interpolate"),
    ContractCase("impute", TABLE_WITH_NULLS, (["x", "colour"],), {"method": "mode"}, tag="mode"),
    ContractCase("binarize", COLORS, ("colour",), tag="onehot"),
    ContractCase("binarize", COLORS, ("colour",), {"method": "binary"}, tag="binary"),
]
