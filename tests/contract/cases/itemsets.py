from tests.contract.cases import ContractCase, make_baskets, make_table

LINES = make_baskets().with_row_index("order").explode("items").rename({"items": "product"})
ITEMSETS = make_baskets().mine.itemsets(min_count=3, by="shop")
CLOSED = make_baskets().mine.itemsets(min_count=3, kind="closed", by="shop")
SUMMARY = {"keeps_rows": False}

CASES = [
    ContractCase("baskets", LINES, ("product",), {"per": "order"}, **SUMMARY),
    ContractCase("itemize", make_table(), (["colour", "label"],)),
    ContractCase("itemsets", make_baskets(), (), {"min_support": 0.1}, **SUMMARY),
    ContractCase(
        "itemsets",
        make_baskets(),
        (),
        {"min_count": 2, "kind": "maximal"},
        **SUMMARY,
        tag="maximal",
    ),
    ContractCase(
        "itemsets", make_baskets(), (), {"top_k": 9, "kind": "generators"}, **SUMMARY, tag="top"
    ),
    ContractCase("expand_itemsets", CLOSED, always_grouped=True, **SUMMARY),
    ContractCase("rules", ITEMSETS, always_grouped=True, **SUMMARY),
    ContractCase(
        "rules", make_baskets(), (), {"min_count": 3, "consequent": "a"}, **SUMMARY, tag="baskets"
    ),
]
