import polars as pl

from tests.contract.cases import ContractCase, make_table

XYZ = ["x", "y", "z"]
# Three clusters that cut across the blobs, some noise, and a row with no label.
LABELED = make_table().with_columns(
    cluster=pl.when(pl.int_range(pl.len()) != 7).then(
        (pl.col("z") / 3).floor().clip(-1, 2).cast(pl.Int32)
    )
)


def make_summary_case(verb, *args, tag="", **options):
    return ContractCase(verb, LABELED, args, options, keeps_rows=False, tag=tag)


CASES = [
    make_summary_case("compare_clusters", "label"),
    make_summary_case(
        "compare_clusters", "label", per_cluster=True, noise="exclude", tag="per_cluster"
    ),
    make_summary_case("describe_clusters", [*XYZ, "colour"]),
    ContractCase("silhouette", LABELED, (XYZ,), {"scale": "zscore", "neighbor": "next"}),
    ContractCase(
        "silhouette", LABELED, ([*XYZ, "colour"],), {"metric": "gower", "sample": 20}, tag="sample"
    ),
    make_summary_case("cluster_quality", XYZ, trials=3),
    make_summary_case("cluster_quality", XYZ, per_cluster=True, sample=20, tag="per_cluster"),
    make_summary_case("cluster_quality", ["x", "colour"], metric="gower", tag="gower"),
    make_summary_case("linkage_quality", XYZ, method=["ward", "average"], truth="label"),
    make_summary_case("hopkins", XYZ, sample=20),
]
