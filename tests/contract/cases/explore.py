import polars as pl

from tests.contract.cases import ContractCase, make_table

NUMBERS = (["x", "y", "z"],)
SAMPLES = {"keeps_rows": False, "keeps_columns": True}
TOTALS = (["colour", "label"], pl.col("z").median(), pl.len())

CASES = [
    ContractCase("summary", make_table(), (["x", "y", "colour"],), keeps_rows=False),
    *(
        ContractCase(
            "correlation", make_table(), NUMBERS, {"method": method}, keeps_rows=False, tag=method
        )
        for method in ("pearson", "spearman")
    ),
    ContractCase("sample", make_table(), (12,), {"stratify": "label"}, **SAMPLES, tag="stratified"),
    ContractCase(
        "sample", make_table(), (40,), {"with_replacement": True}, **SAMPLES, tag="replaced"
    ),
    ContractCase("cube", make_table(), TOTALS, keeps_rows=False),
]
