from tests.contract.cases import ContractCase, make_baskets

CASES = [
    ContractCase("tf_idf", make_baskets(), ("items",)),
    ContractCase("pca", make_baskets(), ("items",), {"n_components": 2}, tag="sparse"),
]
