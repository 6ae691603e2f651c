from tests.contract.cases import ContractCase, make_table

XYZ = ["x", "y", "z"]
MIXED = [*XYZ, "colour"]


def make_clusterer_case(verb, columns, tag="", **options):
    return ContractCase(verb, make_table(), (columns,), options, tag=tag)


CASES = [
    make_clusterer_case("hierarchical", XYZ, k=3, scale="zscore", distance="distance"),
    make_clusterer_case("hierarchical", XYZ, "centroid", height=2.0, linkage="centroid"),
    make_clusterer_case("hierarchical", MIXED, "average", k=4, linkage="average", metric="gower"),
    make_clusterer_case(
        "hdbscan", XYZ, min_cluster_size=4, probability="strength", distance="distance"
    ),
    make_clusterer_case("hdbscan", MIXED, "gower", min_cluster_size=3, metric="gower"),
    make_clusterer_case("kmedoids", XYZ, k=3, scale="minmax", distance="distance"),
    make_clusterer_case("kmedoids", MIXED, "sample", k=3, metric="gower", sample=20),
    *(
        ContractCase(
            "linkage", make_table(), (XYZ,), {"method": method}, keeps_rows=False, tag=method
        )
        for method in ("ward", "single", "complete", "median")
    ),
]
