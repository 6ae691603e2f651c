import polars as pl

from tests.contract.cases import ContractCase, make_baskets

UTILITIES = pl.col("items").list.eval(pl.int_range(pl.len()) * 3 - 2)
PRICED_BASKETS = make_baskets().with_columns(utilities=UTILITIES)
PRICED_LINES = PRICED_BASKETS.with_row_index("order").explode("items", "utilities")
PRICED_LINES = PRICED_LINES.rename({"items": "product", "utilities": "revenue"})
SUMMARY = {"keeps_rows": False}

CASES = [
    ContractCase("find_related_items", make_baskets(), **SUMMARY),
    ContractCase("find_substitutes", make_baskets(), **SUMMARY),
    ContractCase("find_utility_itemsets", PRICED_BASKETS, (), {"top_k": 9}, **SUMMARY),
    ContractCase(
        "baskets",
        PRICED_LINES,
        ("product",),
        {"per": "order", "utility": "revenue"},
        **SUMMARY,
        tag="utility",
    ),
]
